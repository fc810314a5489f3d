//! Copies whole tables under one exported snapshot, in parallel, while the stream waits at the snapshot's point.
//!
//! Invariant: such a snapshot cannot be resumed, so a table counts as having a gap from its first row to its last. The snapshot
//! that follows an interrupted one therefore starts with a truncate.

use std::ops::Range;
use std::thread;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::stalls;
use super::{ConsistentSnapshot, Context, Rows, Whole};
use crate::cancel::{Cancel, TICK};
use crate::crash::crash_point;
use crate::error::{Error, Result};
use crate::model::{Op, TableName, TableState};
use crate::reader::{RunRequest, Sink};
use crate::stats::Stats;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// No change has been streamed yet.
    First,
    Later,
}

/// Names its table by its place among those copied.
enum Piece {
    Rows(usize, Rows),
    /// Whether the range could be read.
    End(usize, Result<bool>),
}

#[derive(Default)]
struct Progress {
    ranges_left: usize,
    rows: u64,
    /// The table's `round` when its first row was published.
    round: Option<u32>,
    failed: bool,
}

pub fn snapshot(
    context: &Context,
    consistent: &impl ConsistentSnapshot,
    tables: &[TableName],
    start: Start,
    stats: &Stats,
    sink: &mut dyn Sink,
) -> Result<()> {
    let due = |table: &&TableName| {
        sink.states().get(table).is_some_and(|state| state.is_published() && state.snapshot.is_some())
    };
    let tables: Vec<_> = tables.iter().filter(due).collect();
    if tables.is_empty() {
        return Ok(());
    }
    let described = consistent.plan(&tables, &context.cancel)?;
    let ((queue, tasks), mut progress) = (crossbeam_channel::unbounded(), Vec::new());
    for (place, table) in described.iter().enumerate() {
        progress.push(Progress { ranges_left: table.ranges.len(), ..Progress::default() });
        table.ranges.iter().cloned().for_each(|range| drop(queue.send((place, range))));
    }
    drop(queue);

    let (threads, ended) = (context.settings.threads.min(tasks.len()), Cancel::default());
    let (out, pieces) = crossbeam_channel::bounded(threads);
    thread::scope(|scope| {
        for _ in 0..threads {
            let reader = RangeReader { context, consistent, described: &described, out: out.clone(), ended: &ended };
            let tasks = &tasks;
            scope.spawn(move || reader.run(tasks));
        }
        drop(out);
        let outcome = RowPublisher { described: &described, progress, start, stats, sink }.run(pieces, &context.cancel);
        ended.cancel();
        outcome
    })
}

struct RangeReader<'a, F: ConsistentSnapshot> {
    context: &'a Context,
    consistent: &'a F,
    described: &'a [Whole<F::Detail>],
    out: Sender<Piece>,
    ended: &'a Cancel,
}

impl<F: ConsistentSnapshot> RangeReader<'_, F> {
    fn run(&self, tasks: &Receiver<(usize, Range<u64>)>) {
        let mut kept = F::Kept::default();
        for (place, pages) in tasks {
            if self.out.send(Piece::End(place, self.read(&mut kept, place, &pages))).is_err() {
                return;
            }
        }
    }

    fn read(&self, kept: &mut F::Kept, place: usize, pages: &Range<u64>) -> Result<bool> {
        let most_rows = self.context.most_rows();
        let full = |rows: &Rows| rows.is_full() || rows.count() >= most_rows;
        let deliver = |rows: Rows| {
            let count = rows.count();
            self.out.send(Piece::Rows(place, rows)).map_err(|_| Error::cancelled())?;
            self.context.pay(count, self.ended)
        };
        self.consistent.read(kept, &self.described[place].detail, pages, full, deliver, self.ended)
    }
}

struct RowPublisher<'a, D> {
    described: &'a [Whole<D>],
    progress: Vec<Progress>,
    start: Start,
    stats: &'a Stats,
    sink: &'a mut dyn Sink,
}

impl<D> RowPublisher<'_, D> {
    fn run(mut self, pieces: Receiver<Piece>, cancel: &Cancel) -> Result<()> {
        while self.sink.poll_requests()? != RunRequest::Stop {
            cancel.check()?;
            match pieces.recv_timeout(TICK) {
                Ok(Piece::Rows(place, rows)) => self.rows(place, &rows)?,
                Ok(Piece::End(place, whole)) => self.end(place, whole)?,
                Err(RecvTimeoutError::Timeout) => self.sink.pause(true)?,
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(())
    }

    fn rows(&mut self, place: usize, rows: &Rows) -> Result<()> {
        let (Whole { table, estimated_rows, .. }, progress) = (&self.described[place], &mut self.progress[place]);
        if progress.failed {
            return Ok(());
        }
        if progress.round.is_none() {
            self.stats.clear_notice(stalls::notice_key(&table.name));
            self.sink.admit(table)?;
            let has_rows = |state: &TableState| state.gap || state.has_snapshot;
            if self.start == Start::Later || self.sink.states().get(&table.name).is_some_and(has_rows) {
                self.sink.snapshot_row(table, Op::Truncate, None)?;
            }
            progress.round = Some(self.sink.states().edit(&table.name, |state| {
                // The sink ends the snapshot of an outbox that has nothing to publish.
                state.gap |= state.snapshot.is_some();
                state.round
            }));
        }
        rows.each(|row| self.sink.snapshot_row(table, Op::Snapshot, Some(row)))?;
        progress.rows += rows.count() as u64;
        self.stats.snapshot_progress(&table.name, progress.rows, *estimated_rows, false);
        self.sink.settle()?;
        crash_point("chunk-published");
        Ok(())
    }

    fn end(&mut self, place: usize, whole: Result<bool>) -> Result<()> {
        let (name, progress) = (&self.described[place].table.name, &mut self.progress[place]);
        progress.ranges_left -= 1;
        progress.failed |= whole != Ok(true);
        if let Err(error) = whole {
            return self.sink.table_failed(name, error.context(format_args!("reading table {name}")));
        }
        if progress.ranges_left > 0 || progress.failed {
            return Ok(());
        }
        self.sink.states().edit(name, |state| {
            if state.is_published() && Some(state.round) == progress.round {
                state.gap = false;
                state.reread_keys.clone_from(&state.suspect_keys);
                state.finish_snapshot();
                self.stats.snapshot_progress(name, progress.rows, None, true);
            }
        });
        self.sink.settle()
    }
}
