//! One pass over a table, or over some of its keys: publishes the chunks that its worker reads, in that order.
//!
//! Invariant: a chunk is published only between transactions, once the stream has carried all that its snapshot saw,
//! and in the same Kafka transaction as the bookmark or the set of keys that it moves on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::Chunk;
use super::patch::{Patch, Recent};
use super::stalls::Obstacle;
use super::worker::{Context, Delivery, Task, Worker};
use crate::crash::crash_point;
use crate::error::{Error, Kind, Result};
use crate::model::{Change, Lsn, Op, RowKey, Table, TableName, TableState};
use crate::reader::Sink;
use crate::stats::Stats;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Snapshot,
    Keys,
}

pub struct Job {
    pub pass: Pass,
    pub recent: Recent,
    pub worker: Worker,
    pub started: Instant,
    /// The table's `round` when the job began.
    round: u32,
    /// It publishes only the truncate that comes before the snapshot.
    truncates: bool,
    next: Option<Delivery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobProgress {
    Waiting,
    Published,
    /// What remains to be done is a new job's.
    Over,
    /// As `Over`, and its rows were read in vain.
    Spoiled(Obstacle),
    NotNow,
    Keyless,
}

impl Job {
    pub fn start(context: &Arc<Context>, table: &TableName, state: &TableState, pass: Pass) -> Self {
        let task = match (pass, &state.snapshot) {
            // The truncate must come before the changes are noted, or it would remove rows that no chunk has.
            (Pass::Snapshot, Some(snapshot)) if state.gap && snapshot.after.is_none() && snapshot.filter.is_none() => {
                Task::Probe
            }
            (Pass::Snapshot, Some(snapshot)) => Task::Rows(snapshot.clone()),
            _ => Task::Keys(state.reread_keys.iter().cloned().collect()),
        };
        let truncates = matches!(task, Task::Probe);
        let worker = Worker::start(context, table, task);
        Self {
            pass,
            recent: Recent::default(),
            worker,
            started: Instant::now(),
            round: state.round,
            truncates,
            next: None,
        }
    }

    /// The place that the stream must reach for the next chunk.
    pub fn awaited(&self) -> Option<Lsn> {
        match &self.next {
            Some(Delivery::Chunk { chunk, .. }) => Some(chunk.ready_at),
            _ => None,
        }
    }

    /// Whether a chunk has been read that can be published at `lsn`.
    pub fn is_ready(&mut self, lsn: Lsn) -> bool {
        self.receive();
        self.awaited().is_some_and(|awaited| awaited <= lsn)
    }

    fn receive(&mut self) {
        self.next = self.next.take().or_else(|| self.worker.deliveries.try_recv().ok());
    }

    pub fn obstacle(&self) -> Obstacle {
        match self.awaited() {
            Some(_) => Obstacle::Stream,
            None if self.worker.awaits_writers() => Obstacle::Writers,
            None => Obstacle::SlowRead,
        }
    }

    #[inline]
    pub fn note(&mut self, table: &Arc<Table>, change: &Change<'_>) {
        let next = match &self.next {
            Some(Delivery::Chunk { chunk, .. }) => Some(&chunk.seen),
            _ => None,
        };
        self.recent.note(table, change, next);
    }

    /// Publishes one chunk, if one is ready at `lsn`.
    pub fn step(&mut self, table: &TableName, lsn: Lsn, stats: &Stats, sink: &mut dyn Sink) -> Result<JobProgress> {
        self.receive();
        if !is_wanted(table, self.round, sink) {
            return Ok(JobProgress::Spoiled(Obstacle::Redefinition));
        }
        let ready = self.awaited().is_none_or(|awaited| awaited <= lsn) && sink.cursor().next_snapshot_row().is_some();
        match self.next.take_if(|_| ready) {
            None => Ok(JobProgress::Waiting),
            Some(Delivery::Chunk { chunk, keys, last, .. }) => self.publish(&chunk, keys, last, stats, sink),
            Some(Delivery::NotNow) => Ok(JobProgress::NotNow),
            Some(Delivery::Keyless) => Ok(JobProgress::Keyless),
            Some(Delivery::Failed(error)) => self.fail(table, error, sink).map(|()| JobProgress::Over),
        }
    }

    fn publish(
        &mut self,
        chunk: &Chunk,
        keys: Vec<RowKey>,
        last: bool,
        stats: &Stats,
        sink: &mut dyn Sink,
    ) -> Result<JobProgress> {
        let table = &chunk.table;
        // A chunk that cannot be patched may be of an older version of the table than the stream has admitted.
        let Some(patch) = self.recent.patch(&chunk.seen, table) else {
            let obstacle =
                if self.recent.has_forgotten() { Obstacle::LargeTransactions } else { Obstacle::Redefinition };
            return Ok(JobProgress::Spoiled(obstacle));
        };
        sink.admit(table)?;
        if !is_wanted(&table.name, self.round, sink) {
            return sink.settle().map(|()| JobProgress::Over);
        }
        if self.truncates {
            sink.snapshot_row(table, Op::Truncate, None)?;
            sink.states().edit(&table.name, |state| state.gap = false);
            return sink.settle().map(|()| JobProgress::Over);
        }
        match self.pass {
            Pass::Snapshot => publish_rows(chunk, &patch, last, stats, sink)?,
            Pass::Keys => publish_keys(chunk, &patch, keys, sink)?,
        }
        sink.settle()?;
        crash_point("chunk-published");
        Ok(if last { JobProgress::Over } else { JobProgress::Published })
    }

    /// A snapshot with a predicate that the server refuses is given up, or no start would get past it.
    fn fail(&self, table: &TableName, error: Error, sink: &mut dyn Sink) -> Result<()> {
        let filtered = |state: &TableState| state.snapshot.as_ref().is_some_and(|snapshot| snapshot.filter.is_some());
        if error.kind == Kind::Stop && self.pass == Pass::Snapshot && sink.states().get(table).is_some_and(filtered) {
            sink.states().edit(table, |state| {
                state.give_up_snapshot(&error.cause);
            });
            return Ok(());
        }
        sink.table_failed(table, error.context(format_args!("reading table {table}")))
    }
}

fn is_wanted(table: &TableName, round: u32, sink: &mut dyn Sink) -> bool {
    sink.states().get(table).is_some_and(|state| state.is_due() && state.round == round)
}

fn publish_patched(chunk: &Chunk, patch: &Patch<'_>, sink: &mut dyn Sink) -> Result<()> {
    let table = &chunk.table;
    chunk
        .rows
        .each(|row| if patch.apply(table, row) { sink.snapshot_row(table, Op::Snapshot, Some(row)) } else { Ok(()) })
}

fn publish_rows(chunk: &Chunk, patch: &Patch<'_>, last: bool, stats: &Stats, sink: &mut dyn Sink) -> Result<()> {
    let table = &chunk.table;
    publish_patched(chunk, patch, sink)?;
    sink.states().edit(&table.name, |state| {
        let published = state.is_published();
        let Some(snapshot) = state.snapshot.as_mut().filter(|_| published) else { return };
        snapshot.after.clone_from(&chunk.bookmark);
        snapshot.rows += chunk.rows.count() as u64;
        let estimated = chunk.estimated_rows.filter(|_| snapshot.filter.is_none());
        stats.snapshot_progress(&table.name, snapshot.rows, estimated, last);
        if last {
            state.finish_snapshot();
        }
    });
    Ok(())
}

fn publish_keys(chunk: &Chunk, patch: &Patch<'_>, keys: Vec<RowKey>, sink: &mut dyn Sink) -> Result<()> {
    let table = &chunk.table;
    // Keys without a row are known to have none, unless the chunk is incomplete or older than a change of them.
    let mut done: BTreeSet<_> = keys.into_iter().filter(|key| !chunk.cut_short && !patch.touches(key)).collect();
    chunk.rows.each(|row| {
        if patch.apply(table, row) {
            done.extend(table.key_of(row));
        }
        Ok(())
    })?;
    // Even a row that exists is deleted first, since the table's `where` may leave it out.
    let suspect_keys = sink.states().get(&table.name).map(|state| &state.suspect_keys & &done).unwrap_or_default();
    suspect_keys.iter().try_for_each(|key| sink.snapshot_row(table, Op::Delete, Some(&table.key_row(key))))?;
    publish_patched(chunk, patch, sink)?;
    sink.states().edit(&table.name, |state| {
        state.reread_keys.retain(|key| !done.contains(key));
        state.suspect_keys.retain(|key| !done.contains(key));
    });
    Ok(())
}
