//! Takes the changes and the rows of an outbox whose first copy has not ended.

use super::Publishing;
use crate::error::{Kind, Result};
use crate::model::{Change, Op, Table};
use crate::publish::outbox_snapshot;
use crate::publish::plans::Bound;

impl Publishing<'_> {
    pub(super) fn awaits_early_events(&self, table: &Table) -> bool {
        self.states.get(&table.name).is_some_and(outbox_snapshot::is_due)
    }

    #[cold]
    pub(super) fn write_early_event(&mut self, table: &Table, bound: &Bound, change: &Change<'_>) -> Result<()> {
        let name = &table.name;
        match (change.op, change.after, self.states.get(name)) {
            (Op::Snapshot, Some(row), Some(state)) if outbox_snapshot::is_new(state, table, row) => {
                let published = self.format(table, bound, &Change { op: Op::Insert, ..*change }, false);
                // It has no place in the log that `checkpoint skip` could name.
                published.map_err(|error| match error.kind {
                    Kind::Stop => error.with_fix(format!("correct or delete that row of {name}")),
                    _ => error,
                })?;
            }
            (Op::Snapshot, ..) => {}
            _ => self.format(table, bound, change, false)?,
        }
        self.note_early_event(table, change);
        Ok(())
    }

    /// Its rows also change while the table is set aside.
    pub(super) fn note_early_event(&mut self, table: &Table, change: &Change<'_>) {
        if self.awaits_early_events(table) {
            self.states.edit(&table.name, |state| self.early_events.note(state, table, change));
        }
    }
}
