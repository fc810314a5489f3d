//! Takes the reader's changes through their table's rules and plan, into batches.
//!
//! Invariant: a change ends as its messages, as a notice, in a table that is set aside, or as an error that the cursor
//! does not pass. A replayed change is formatted and then dropped, so that commit messages count it all the same.

mod early_events;
mod schema_changes;
mod unpublished;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::absent_columns::AbsentColumns;
use super::batcher::Batcher;
use super::binder::Binder;
use super::column_guard::ColumnGuard;
use super::drain::DrainTarget;
use super::dropped::Dropped;
use super::outlines::Outlines;
use super::plans::{Bound, Plans};
use super::report::report;
use super::{Handle, TableRequest, outbox_snapshot, placement};
use crate::checkpoint::Checkpoint;
use crate::config::{OnTableError, Settings};
use crate::connector::End;
use crate::error::{Error, Kind, Result};
use crate::formatter::{Formatter, Outcome, Reason};
use crate::model::{
    Change, Cursor, Lsn, Op, Position, Provenance, SchemaEvent, Table, TableName, TableStates, Transaction, Value,
};
use crate::reader::{ChangeSink, Control, LiveToken, RunRequest, Sealed};
use crate::stats::Stats;
use crate::transform::Scratch;

pub struct Publishing<'a> {
    settings: &'a Settings,
    stats: &'a Stats,
    handle: &'a Handle,
    binder: Binder<'a>,
    batcher: Batcher,
    states: TableStates,
    plans: Plans,
    columns: ColumnGuard<'a>,
    absent: AbsentColumns<'a>,
    dropped: Dropped,
    outlines: Outlines<'a>,
    early_events: outbox_snapshot::Ledger,
    formatter: Formatter<'a>,
    scratch: Scratch,
    /// Up to here an earlier run has published.
    published: Option<Position>,
    skip: BTreeSet<Position>,
    next_heartbeat: Option<Instant>,
    drain: DrainTarget,
    is_flushed: bool,
}

/// The lengths of the batch's lists before a change was written.
#[derive(Clone, Copy)]
struct Mark {
    list: usize,
    headers: usize,
    bytes: usize,
}

impl<'a> Publishing<'a> {
    pub fn new(
        (settings, stats, handle): (&'a Settings, &'a Stats, &'a Handle),
        binder: Binder<'a>,
        (columns, absent, dropped): (ColumnGuard<'a>, AbsentColumns<'a>, Dropped),
        batcher: Batcher,
        checkpoint: &Checkpoint,
        states: TableStates,
    ) -> Self {
        states.iter().for_each(|(table, state)| report(table, state, stats, handle));
        let mut formatter = Formatter::new(settings.for_formatter());
        if checkpoint.cursor.last.is_some() {
            formatter.resume(checkpoint.cursor.lsn);
        }
        Self {
            settings,
            stats,
            handle,
            binder,
            batcher,
            states,
            plans: Plans::default(),
            columns,
            absent,
            dropped,
            outlines: Outlines::new(settings, checkpoint.cursor.lsn),
            early_events: outbox_snapshot::Ledger::default(),
            formatter,
            scratch: Scratch::default(),
            published: checkpoint.cursor.last,
            skip: checkpoint.skip.clone(),
            next_heartbeat: settings.debezium.heartbeat_topic.as_ref().map(|_| Instant::now()),
            drain: DrainTarget::new(handle),
            is_flushed: false,
        }
    }

    /// Whether the reader was told to stop although nobody has asked for that.
    pub fn ends_for_dropped_tables(&self) -> bool {
        self.dropped.is_ending()
    }

    /// Sends the last batch. After an error that is what came before the failed transaction.
    pub fn finish(mut self, failed: bool) -> Result<()> {
        if failed {
            self.batcher.roll_back();
            self.early_events.roll_back(&mut self.states);
        }
        self.send(End::Idle)
    }

    fn send(&mut self, end: End) -> Result<()> {
        self.early_events.settle();
        let batch = &mut self.batcher.batch;
        batch.routes = std::mem::take(&mut self.binder.unannounced);
        batch.copying = self.states.due().next().is_some();
        batch.tables = self.states.take_unsaved();
        for (table, state) in &batch.tables {
            report(table, state, self.stats, self.handle);
            self.absent.note(table, state);
            self.dropped.note(table, state);
        }
        self.batcher.send(end)
    }

    /// Writes a heartbeat, if one is due and no transaction or copy is under way.
    fn beat(&mut self) -> Result<()> {
        let due = self.next_heartbeat.is_some_and(|at| at <= Instant::now()) && !self.batcher.is_inside();
        let Some(position) = self.cursor().next_snapshot_row().filter(|_| due) else { return Ok(()) };
        self.next_heartbeat = Instant::now().checked_add(self.settings.debezium.heartbeat_every);
        self.formatter.heartbeat(position, &mut self.binder, &mut self.batcher.batch.messages)?;
        self.batcher.passed(position);
        self.settle()
    }

    /// None while the table is set aside.
    #[inline]
    fn bound(&mut self, table: &Arc<Table>, replayed: bool) -> Result<Option<Rc<Bound>>> {
        let bound = match self.plans.get(table) {
            Some(bound) => bound,
            None if self.states.get(&table.name).is_some_and(|state| state.quarantined.is_some()) => return Ok(None),
            None => self.plans.bind(table, || {
                let table = &self.columns.trace(table, &self.states)?;
                Bound::without(self.columns.withheld(table, &self.states), table, self.settings, &mut self.binder)
            })?,
        };
        // A replayed change may be older than the columns and the placement that are remembered.
        if !bound.admitted.get() && !replayed {
            self.columns.admit(table, &mut self.states)?;
            self.place(&table.name, &bound)?;
            bound.admitted.set(true);
        }
        Ok(Some(bound))
    }

    #[cold]
    fn place(&mut self, table: &TableName, bound: &Bound) -> Result<()> {
        let topics: Vec<_> = bound.plan.routes().iter().map(|route| &self.binder.target(route.id).0).collect();
        let names: Vec<_> = topics.iter().map(|topic| topic.name.as_str()).collect();
        let mut new = bound.placement(&names, self.settings);
        new.topics = topics.iter().map(|topic| (topic.name.clone(), placement::mark_of(topic))).collect();
        self.states.revise(table, |state| {
            state.placement.iter().for_each(|old| placement::warn_of_scales(table, old, &new, self.stats));
            if bound.plan.is_outbox() {
                outbox_snapshot::begin(state);
            }
            placement::place(table, state, new, self.settings)
        })
    }

    #[inline]
    fn mark(&self) -> Mark {
        let messages = &self.batcher.batch.messages;
        Mark { list: messages.list.len(), headers: messages.headers.len(), bytes: messages.bytes.len() }
    }

    fn undo(&mut self, mark: Mark) {
        let messages = &mut self.batcher.batch.messages;
        messages.list.truncate(mark.list);
        messages.headers.truncate(mark.headers);
        messages.bytes.truncate(mark.bytes);
    }

    /// Writes one change with `write`, and moves the cursor past it.
    #[inline]
    fn pass(&mut self, position: Position, write: impl FnOnce(&mut Self, bool) -> Result<()>) -> Result<()> {
        let mark = self.mark();
        if Some(position) <= self.published {
            // Whatever stopped it then has been dealt with.
            let outcome = write(self, true).or_else(|error| if needs_a_person(&error) { Ok(()) } else { Err(error) });
            self.undo(mark);
            return outcome;
        }
        write(self, false)?;
        self.batcher.passed(position);
        Ok(())
    }

    #[inline]
    fn write(&mut self, table: &Arc<Table>, change: &Change<'_>, replayed: bool) -> Result<()> {
        if self.skip.contains(&change.position) {
            if !replayed {
                self.mark_incomplete(&table.name, "a change has been passed over with `checkpoint skip`", change);
            }
            return self.skipped(Some(table), Some(change), change.position);
        }
        let Some(bound) = self.bound(table, replayed)? else {
            if !replayed && matches!(change.op, Op::Update | Op::Delete | Op::Truncate) {
                self.note_early_event(table, change);
            }
            return Ok(());
        };
        if !bound.announced.get() {
            self.announce_row(table, &bound, change)?;
        }
        if bound.plan.is_outbox() && !replayed && self.awaits_early_events(table) {
            return self.write_early_event(table, &bound, change);
        }
        let (mark, name) = (self.mark(), &table.name);
        self.format(table, &bound, change, replayed)?;
        if change.op == Op::Truncate && !replayed {
            self.check_truncate(name, mark, change);
        }
        Ok(())
    }

    #[inline]
    fn format(&mut self, table: &Table, bound: &Bound, change: &Change<'_>, replayed: bool) -> Result<()> {
        let mark = self.mark();
        let Self { formatter, binder, batcher, scratch, .. } = self;
        let format = |shaped: &Change<'_>| formatter.change(&bound.plan, shaped, binder, &mut batcher.batch.messages);
        let Some(mut outcome) = bound.transform.apply(change, scratch, format)?.transpose()? else { return Ok(()) };
        if let Some(excess) = self.excess(mark) {
            self.formatter.withdraw();
            let key = self.key_text(bound, change);
            self.oversize(mark, excess, Some(&table.name), key, change)?;
            if !replayed {
                self.mark_too_large(&table.name, change);
            }
            return Ok(());
        }
        // Whatever the messages are keyed by, a row with a new key may have moved to where the snapshot has been.
        outcome.reread |= is_rekeyed_in_part(table, change)
            && self.states.get(&table.name).is_some_and(|state| state.snapshot.is_some());
        if outcome != Outcome::default() && !replayed {
            self.follow_up(outcome, table, change)?;
        }
        Ok(())
    }

    #[cold]
    fn follow_up(&mut self, outcome: Outcome, table: &Table, change: &Change<'_>) -> Result<()> {
        if let Some(row) = change.after.filter(|_| outcome.reread) {
            self.states.edit(&table.name, |state| match table.key_of(row) {
                Some(key) => state.reread(key),
                // Its messages are keyed by `key_columns`.
                None => {
                    state.mark_suspect("an update lacked a large value, and it has no key to read the row by", false)
                }
            });
        }
        if outcome.unpublishable {
            self.notice(Reason::Truncate, Some(&table.name), None, change.position, None)?;
        }
        Ok(())
    }

    #[inline]
    fn table_change(&mut self, table: &Arc<Table>, change: &Change<'_>) -> Result<()> {
        self.pass(change.position, |this, replayed| match this.write(table, change, replayed) {
            Err(error) if !replayed => this.table_failed(&table.name, error),
            other => other,
        })
    }
}

impl ChangeSink for Publishing<'_> {
    #[inline]
    fn change(&mut self, table: &Arc<Table>, change: &Change<'_>) -> Result<()> {
        self.table_change(table, change)?;
        let batch = &mut self.batcher.batch;
        batch.oldest = batch.oldest.or(change.transaction.map(|transaction| transaction.committed_at));
        if self.batcher.overflows() { self.send(End::Inside) } else { Ok(()) }
    }

    fn emitted(&mut self, content: &[u8], position: Position, transaction: Option<Transaction>) -> Result<()> {
        self.pass(position, |this, _| {
            if this.skip.contains(&position) {
                return this.skipped(None, None, position);
            }
            let mark = this.mark();
            this.formatter.outbox_message(content, position, &mut this.binder, &mut this.batcher.batch.messages)?;
            let change = Change { op: Op::Insert, position, transaction, before: None, after: None };
            this.excess(mark).map_or(Ok(()), |excess| this.oversize(mark, excess, None, None, &change))
        })?;
        if self.batcher.overflows() { self.send(End::Inside) } else { Ok(()) }
    }

    fn schema_event(&mut self, event: SchemaEvent) -> Result<()> {
        self.take_schema_event(event)
    }

    #[inline]
    fn seal(&mut self, transaction: Transaction, position: Position, end: Lsn) -> Result<Sealed<'_>> {
        self.pass(position, |this, _| {
            this.formatter.end((transaction, position, end), &mut this.binder, &mut this.batcher.batch.messages)?;
            this.formatter.commit(transaction, position, &mut this.binder, &mut this.batcher.batch.messages)
        })?;
        if self.batcher.has_written() {
            self.batcher.batch.commits.push(transaction.committed_at);
        }
        Ok(Sealed::new(self, end))
    }

    fn track(&mut self, token: Rc<dyn LiveToken>) {
        self.batcher.track(token);
    }

    #[inline]
    fn provenance(&mut self) -> &mut Provenance {
        self.formatter.provenance()
    }

    fn progress(&mut self, lsn: Lsn) {
        self.batcher.reach(lsn);
    }

    fn admit(&mut self, table: &Arc<Table>) -> Result<()> {
        match self.bound(table, false) {
            Ok(Some(bound)) if bound.plan.is_outbox() => {
                self.states.revise(&table.name, |state| outbox_snapshot::admit(state, table));
            }
            Ok(_) => {}
            Err(error) => return self.table_failed(&table.name, error),
        }
        Ok(())
    }

    #[inline]
    fn snapshot_row(&mut self, table: &Arc<Table>, op: Op, row: Option<&[Value<'_>]>) -> Result<()> {
        let position = self
            .cursor()
            .next_snapshot_row()
            .ok_or_else(|| Error::retry("a copy met a transaction that is published in part"))?;
        let (before, after) = if op == Op::Delete { (row, None) } else { (None, row) };
        self.table_change(table, &Change { op, position, transaction: None, before, after })
    }

    #[inline]
    fn settle(&mut self) -> Result<()> {
        self.columns.settle(&mut self.states);
        self.outlines.settle(&mut self.states);
        self.early_events.settle();
        self.batcher.at_boundary().map_or(Ok(()), |end| self.send(end))
    }

    fn cursor(&self) -> Cursor {
        self.batcher.batch.cursor
    }
}

impl Control for Publishing<'_> {
    fn pause(&mut self, idle: bool) -> Result<()> {
        self.beat()?;
        self.columns.close_idle();
        self.absent.refresh();
        self.batcher.after_read(idle, self.states.has_unsaved()).map_or(Ok(()), |end| self.send(end))
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.send(End::Awaited)
    }

    fn poll_requests(&mut self) -> Result<RunRequest> {
        while let Some(pending) = self.handle.next_request() {
            self.is_flushed |= matches!(pending.request, TableRequest::Flush);
            let verdict = pending.request.apply(&mut self.states, self.settings);
            self.batcher.batch.waiters.extend(verdict.is_ok().then_some(pending.saved));
            // The asker may have gone.
            let _ = pending.verdict.send(verdict);
        }
        let order = self.handle.order();
        let may_end = order == RunRequest::Continue && !self.batcher.is_inside();
        let ends = self.dropped.is_ending() || (may_end && self.dropped.ends_run(&self.states, self.settings));
        Ok(if ends { RunRequest::Stop } else { order })
    }

    fn take_flush(&mut self) -> bool {
        std::mem::take(&mut self.is_flushed)
    }

    fn is_drained(&mut self) -> bool {
        self.drain.is_reached(&self.states)
    }

    fn table_failed(&mut self, table: &TableName, error: Error) -> Result<()> {
        self.plans.forget(table);
        quarantine(table, error, self.settings, &mut self.states)
    }

    fn states(&mut self) -> &mut TableStates {
        &mut self.states
    }
}

#[inline]
fn is_rekeyed_in_part(table: &Table, change: &Change<'_>) -> bool {
    let (Some(old), Some(new)) = (change.before, change.after) else { return false };
    table.key.iter().any(|&place| old[place] != new[place]) && new.contains(&Value::Absent)
}

pub fn needs_a_person(error: &Error) -> bool {
    matches!(error.kind, Kind::Stop | Kind::Settings)
}

/// Sets the table aside if the settings allow that, and else returns the error.
pub fn quarantine(table: &TableName, error: Error, settings: &Settings, states: &mut TableStates) -> Result<()> {
    if settings.connector.on_table_error == OnTableError::Stop || !needs_a_person(&error) {
        return Err(error);
    }
    let fix = error.fix.map(|fix| format!(" ({fix})")).unwrap_or_default();
    states.edit(table, |state| state.quarantined = Some(error.cause + &fix));
    Ok(())
}
