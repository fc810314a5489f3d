//! Publishes the rows that are written so often that their time always lies beyond a poll's bound.
//!
//! Invariant: a row that is published here is noted in the table's state, in the same transaction, until the polls have
//! passed its time. A poll that meets it unchanged leaves it out.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use super::context::{Context, limits};
use super::published::{note, whole_number};
use super::select::{Sql, all};
use super::subject::Subject;
use super::walk::{Walk, Walked};
use crate::error::Result;
use crate::model::{Op, PollState, RowKey};
use crate::reader::Sink;

/// So many of the newest rows are looked at, and so many may be noted at a time.
const MOST_ROWS: usize = 1000;

/// The times to look between, once a poll has read all rows before the first.
pub struct Look {
    pub bound: String,
    /// Later rows are not being written now, but dated ahead.
    pub end: String,
}

/// The rows that the last look found, each with the time that it had when it was first found.
#[derive(Default)]
pub struct Ahead(HashMap<RowKey, String>);

impl Ahead {
    /// If the poll `is_awaited`, as by `verify`, any update that it has left out may hide an earlier one, and is published.
    pub fn publish(
        &mut self,
        subject: &Subject,
        (Look { bound, end }, is_awaited): (&Look, bool),
        context: &mut Context<'_>,
        sink: &mut dyn Sink,
    ) -> Result<Result<Walked>> {
        let (table, id_column, limits) = (&subject.table, subject.id_column(), limits(context, None));
        let state = sink.states().get(&table.name).and_then(|state| state.poll.as_ref());
        let Some(PollState { mut early, highest, .. }) = state.cloned() else { return Ok(Ok(Walked::Wholly)) };
        // The texts of times sort as the times do.
        early.retain(|(time, _)| time >= bound);
        let store = |early: &BTreeSet<_>, sink: &mut dyn Sink| {
            sink.states().revise(&table.name, |state| state.poll.iter_mut().for_each(|it| it.early.clone_from(early)));
        };
        store(&early, sink);
        let (mut found, mut packed) = (HashMap::new(), Vec::new());
        let walked = context.link.read(
            sink,
            |connection, deliver| {
                let sql = Sql { connection, subject };
                let between = all([sql.bounded(">=", Some(bound)), sql.compare(&subject.time, "<", end)]);
                Walk::newest(between, subject.time.clone(), MOST_ROWS).run(
                    connection,
                    subject,
                    (limits, Instant::now()),
                    deliver,
                )
            },
            |sink, page| {
                page.each(|row| {
                    let Some(key) = table.key_of(row) else { return Ok(()) };
                    let noted = note(subject, row, &mut packed);
                    let first = self.0.get(&key).unwrap_or(&noted.0).clone();
                    let is_new = id_column.is_some_and(|place| whole_number(row[place]) > highest);
                    if (first < *bound || is_awaited && !is_new) && early.len() < MOST_ROWS && !early.contains(&noted) {
                        found.insert(key, noted.0.clone());
                        early.insert(noted);
                        return sink.snapshot_row(table, Op::Update, Some(row));
                    }
                    found.insert(key, first);
                    Ok(())
                })?;
                store(&early, sink);
                sink.settle()
            },
        )?;
        self.0 = found;
        Ok(walked.map(|walked| if walked == Walked::Partly { Walked::Wholly } else { walked }))
    }
}
