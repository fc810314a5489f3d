//! Writes the messages of the topic of schema changes.
//!
//! Invariant: a table's message comes before the first row that has its new columns. A transaction that is published in
//! part is judged again from its start, and its earlier messages are dropped like those of its rows.

use super::Publishing;
use crate::error::Result;
use crate::model::{Change, Columns, Evidence, Op, Outline, Position, SchemaEvent, Table};
use crate::publish::plans::Bound;
use crate::reader::{ChangeSink, Control};

impl Publishing<'_> {
    pub(super) fn take_schema_event(&mut self, event: SchemaEvent) -> Result<()> {
        let (position, is_between) = match event.evidence {
            Evidence::Statement { position, .. } | Evidence::Row { position, .. } => (Some(position), false),
            Evidence::Catalog { .. } => (self.cursor().next_snapshot_row(), true),
        };
        let Some(position) = position.filter(|&position| !self.is_before_states(position)) else { return Ok(()) };
        let table = event.table.clone();
        let (mark, is_replayed) = (self.mark(), Some(position) <= self.published);
        if self.skip.contains(&position) {
            return self.pass(position, |this, _| this.skipped(None, None, position));
        }
        if let Err(error) = self.announce(event, position) {
            self.table_failed(&table, error)?;
        }
        if is_replayed {
            self.undo(mark);
        } else if self.mark().list > mark.list {
            self.batcher.passed(position);
        }
        if is_between { self.settle() } else { Ok(()) }
    }

    /// To be called before the first row of each version of a table.
    #[cold]
    pub(super) fn announce_row(&mut self, table: &Table, bound: &Bound, change: &Change<'_>) -> Result<()> {
        let Change { position, transaction, .. } = *change;
        // MySQL's truncate may be described by today's catalog, and a snapshot's comes before its table is admitted.
        if self.is_before_states(position) || change.op == Op::Truncate {
            return Ok(());
        }
        if self.settings.schema_changes.topic.is_some() {
            let mut outline = Outline::of(table);
            for (column, traced) in outline.columns.iter_mut().zip(&bound.former_names) {
                column.was.clone_from(traced);
            }
            let (columns, evidence) = (Columns::Known(outline), Evidence::Row { position, transaction });
            self.announce(
                SchemaEvent { table: table.name.clone(), former: None, columns, statement: None, evidence },
                position,
            )?;
        }
        bound.announced.set(true);
        Ok(())
    }

    /// Whether the tables' states were stored after the end of the position's transaction.
    fn is_before_states(&self, position: Position) -> bool {
        position.commit < self.cursor().lsn
    }

    fn announce(&mut self, event: SchemaEvent, position: Position) -> Result<()> {
        let Some(update) = self.outlines.judge(event, position, &self.states)? else { return Ok(()) };
        if let Some(change) = &update.change {
            let mark = self.mark();
            self.formatter.schema_change(change, &mut self.binder, &mut self.batcher.batch.messages)?;
            if let Some(excess) = self.excess(mark) {
                let change =
                    Change { op: Op::Insert, position, transaction: change.transaction, before: None, after: None };
                self.oversize(mark, excess, None, None, &change)?;
            }
        }
        self.outlines.remember(update);
        Ok(())
    }
}
