//! The snapshot of a polled table, and the rows that a repair has it read again.
//!
//! Invariant: a snapshot takes only the rows up to a place of the polls, which take all later ones. For a table's first
//! snapshot that is the place that the polls began at, so the two share no row.

use std::collections::BTreeSet;
use std::time::Instant;

use super::context::{Context, limits};
use super::published::Aim;
use super::select::{Sql, all, any, predicate};
use super::subject::By;
use super::turn::Polled;
use super::walk::{Walk, Walked};
use crate::config::Mode;
use crate::error::Result;
use crate::model::{Op, PollCopy, RowKey, TableState};
use crate::reader::Sink;

const KEYS_A_QUERY: usize = 256;

impl Polled {
    pub(super) fn snapshot(&mut self, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Walked> {
        let round_of = |state: &TableState| state.snapshot.as_ref().map(|_| state.round);
        let Some(round) = self.state(sink).and_then(round_of) else { return Ok(Walked::Wholly) };
        let mut walk = match self.copy.take().filter(|(_, begun)| *begun == round) {
            Some((walk, _)) => walk,
            None => match self.begin_copy(context, sink)? {
                Some(walk) => walk,
                None => return Ok(Walked::Partly),
            },
        };
        if self.state(sink).and_then(round_of) != Some(round) {
            return Ok(Walked::Partly);
        }
        let walked = self.walk(&mut walk, Aim::Copy, context, sink)?;
        if walked == Walked::Partly {
            self.copy = Some((walk, round));
        }
        if walked != Walked::Wholly || self.state(sink).and_then(round_of) != Some(round) {
            return Ok(walked);
        }
        let (name, by_cursor) = (self.subject.name(), self.copies_by_cursor());
        sink.states().edit(name, |state| {
            let copy = state.poll.as_mut().and_then(|poll| poll.copy.as_mut());
            let is_at_nulls = |copy: &PollCopy| copy.after.as_ref().is_some_and(|place| place.values.is_empty());
            if let Some(copy) = copy.filter(|copy| by_cursor && !is_at_nulls(copy)) {
                return copy.after = Some(Walk::first_digest());
            }
            context.stats.snapshot_progress(name, state.snapshot.as_ref().map_or(0, |it| it.rows), None, true);
            state.poll.iter_mut().for_each(|poll| (poll.copy, poll.began) = (None, 0));
            state.finish_snapshot();
        });
        if self.subject.by() == By::Nothing {
            (self.reached, self.taken) = (self.copied_at.take(), context.rounds.latest().map_or(0, |it| it.serial));
        }
        sink.settle().map(|()| Walked::Partly)
    }

    /// Without a key to go by, the rows that have a cursor come first, and then those that have none.
    fn copies_by_cursor(&self) -> bool {
        self.subject.relation.key_order.is_empty() && self.subject.by() != By::Nothing
    }

    /// Begins the snapshot, or goes on with one. None if it is no longer wanted.
    fn begin_copy(&mut self, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Option<Walk>> {
        sink.admit(&self.subject.table)?;
        let Some(TableState { snapshot: Some(snapshot), poll: Some(poll), round, gap, .. }) = self.state(sink).cloned()
        else {
            return sink.settle().map(|()| None);
        };
        let is_resumable = !self.subject.relation.key_order.is_empty() || self.copies_by_cursor();
        let truncates = gap && snapshot.filter.is_none();
        let goes_on = |copy: &PollCopy| copy.round == round && is_resumable && (copy.after.is_some() || !truncates);
        let copy = match poll.copy.filter(goes_on) {
            Some(copy) => copy,
            None => {
                if snapshot.filter.is_none() && (gap || self.subject.table.key.is_empty()) {
                    self.empty(gap || poll.has_rows, sink)?;
                }
                self.copied_at = context.rounds.latest().map(|round| round.at()).filter(|_| snapshot.filter.is_none());
                let copy = PollCopy::up_to(poll.after.as_ref(), round);
                sink.states().edit(self.subject.name(), |state| {
                    state.gap &= snapshot.filter.is_some();
                    state.snapshot.iter_mut().for_each(|snapshot| snapshot.rows = 0);
                    state.poll.iter_mut().for_each(|poll| poll.copy = Some(copy.clone()));
                });
                copy
            }
        };
        sink.settle()?;
        let (subject, by_cursor) = (&self.subject, self.copies_by_cursor());
        let takes_all = context.settings.reader.mode == Mode::Snapshot || subject.by() == By::Nothing;
        context.link.ask(sink, |connection| {
            let sql = Sql { connection, subject };
            let passed = if takes_all { sql.has_cursor() } else { sql.bounded("<=", copy.until.as_deref()) };
            let only = |rows| all([rows, predicate(snapshot.filter.as_deref())]);
            Ok(Some(match copy.after {
                Some(place) if place.values.is_empty() => {
                    Walk::ordered(only(sql.lacks_cursor()), (vec![], false), Some(place))
                }
                after if by_cursor => Walk::ordered(only(passed), subject.poll_order(), after),
                after if is_resumable => {
                    Walk::ordered(only(any([passed, sql.lacks_cursor()])), (subject.key_order(), true), after)
                }
                _ => Walk::at_once(only(passed)),
            }))
        })?
    }

    pub(super) fn reread(
        &mut self,
        state: &TableState,
        context: &mut Context<'_>,
        sink: &mut dyn Sink,
    ) -> Result<Walked> {
        let keys = Vec::from_iter(state.reread_keys.iter().take(KEYS_A_QUERY).cloned());
        let (subject, table) = (&self.subject, self.subject.table.clone());
        let condition = context.link.ask(sink, |connection| Ok(Sql { connection, subject }.keys(&keys)))??;
        let (mut missing, limits) = (BTreeSet::from_iter(keys.iter().cloned()), limits(context, None));
        let is_suspect = |key: &RowKey| state.suspect_keys.contains(key);
        let walked = context.link.read(
            sink,
            |connection, deliver| Walk::at_once(condition).run(connection, subject, (limits, Instant::now()), deliver),
            |sink, page| {
                page.each(|row| {
                    // The table's `where` may leave the row out, which the topic has.
                    let key = table.key_of(row).filter(|key| missing.remove(key));
                    if let Some(key) = key.filter(|key| is_suspect(key) && subject.own.filter.is_some()) {
                        sink.snapshot_row(&table, Op::Delete, Some(&table.key_row(&key)))?;
                    }
                    Ok(())
                })?;
                self.rows.publish(subject, &page, Aim::All, sink)?;
                sink.settle()
            },
        )?;
        if walked != Ok(Walked::Wholly) {
            return self.conclude(walked, Aim::All, sink);
        }
        for key in &missing {
            let was_known = self.rows.known.as_mut().is_some_and(|known| known.remove(key));
            if was_known || is_suspect(key) {
                sink.snapshot_row(&table, Op::Delete, Some(&table.key_row(key)))?;
            }
        }
        sink.states().edit(&table.name, |state| {
            keys.iter().for_each(|key| _ = (state.reread_keys.remove(key), state.suspect_keys.remove(key)));
            state.poll.iter_mut().zip(&self.rows.known).for_each(|(poll, known)| poll.sum = known.sum);
        });
        sink.settle().map(|()| Walked::Partly)
    }
}
