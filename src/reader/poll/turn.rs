//! One table's share of the work: rows to read again, a poll, and a snapshot, each for a short while.
//!
//! Invariant: all reads go through one connection, and are published in their order, so no row goes back to an older
//! value. A page reaches Kafka in the same transaction as the place after it.

use std::time::{Duration, Instant};

use super::ahead::{Ahead, Look};
use super::catalog::suspect;
use super::context::{Context, limits};
use super::known::Known;
use super::published::{Aim, Published};
use super::rounds::{Round, lowest_offset, micros, repeated_time};
use super::select::{ALWAYS, Sql};
use super::subject::{By, Subject, failed};
use super::walk::{Page, Walk, Walked};
use crate::config::{Layout, Mode, Operation};
use crate::crash::crash_point;
use crate::error::{Error, Kind, Result};
use crate::model::{Op, PollState, TableState};
use crate::reader::Sink;
use crate::stats::Stats;

/// How long one table keeps the others waiting, unless a single statement takes longer.
const TURN: Duration = Duration::from_millis(500);
/// A poll that takes longer is followed by no look at the rows that are being written.
const LONGEST_POLL: Duration = Duration::from_secs(60);
const DELETES_A_PAGE: usize = 10_000;

pub struct Polled {
    pub subject: Subject,
    /// The database's time up to which all its changes are published.
    pub reached: Option<i64>,
    pub described: Instant,
    /// The last round that it has been polled by.
    pub(super) taken: u64,
    pass: Option<Pass>,
    /// The walk of a snapshot, and the `round` of the table's state that it is for.
    pub(super) copy: Option<(Walk, u32)>,
    /// For a table that is read whole: the time that its snapshot stands for.
    pub(super) copied_at: Option<i64>,
    pub(super) rows: Published,
    ahead: Ahead,
}

struct Pass {
    walk: Walk,
    aim: Aim,
    reaches: i64,
    look: Option<Look>,
}

impl Polled {
    pub fn new(subject: Subject, earlier: Option<Self>) -> Self {
        let earlier = earlier.filter(|it| it.subject.order_name() == subject.order_name());
        let (reached, rows) = earlier.map(|it| (it.reached, it.rows)).unwrap_or_default();
        Self {
            subject,
            reached,
            described: Instant::now(),
            taken: 0,
            pass: None,
            copy: None,
            copied_at: None,
            rows,
            ahead: Ahead::default(),
        }
    }

    pub fn known_bytes(&self) -> usize {
        self.rows.known.as_ref().map_or(0, |known| known.bytes)
    }

    /// Whether it is done with the round.
    pub fn has_taken(&self, round: Option<&Round>) -> bool {
        !self.is_polling() && round.is_some_and(|round| round.serial == self.taken)
    }

    pub fn is_polling(&self) -> bool {
        self.pass.is_some()
    }

    /// `Walked::Partly` says that it has more to do at once.
    pub fn take_turn(&mut self, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Walked> {
        let Some(state) = self.state(sink).cloned() else { return Ok(Walked::Wholly) };
        let (is_whole, poll) = (self.subject.by() == By::Nothing, state.poll.clone().unwrap_or_default());
        if self.keeps_digests() && self.rows.known.is_none() {
            if poll.sum != 0 {
                return self.take_baseline(context, sink);
            }
            self.rows.known = Some(Known::default());
        }
        let mut steps = Vec::new();
        if !(state.reread_keys.is_empty() || is_whole && self.is_polling()) {
            steps.push(self.reread(&state, context, sink)?);
        }
        if is_whole && state.snapshot.is_some() {
            self.pass = None;
        } else if context.settings.reader.mode != Mode::Snapshot {
            steps.push(self.poll(&poll, context, sink)?);
        }
        // In the middle of a poll, the place may part rows of one time, which nothing tells apart without a key.
        let is_parted = self.subject.table.key.is_empty()
            && !is_whole
            && context.settings.reader.mode != Mode::Snapshot
            && poll.copy.as_ref().is_none_or(|copy| copy.round != state.round || copy.after.is_none())
            && (self.is_polling() || self.taken == 0);
        let may_copy = !is_parted && (poll.began == 0 || self.reached >= Some(poll.began));
        if state.snapshot.is_some() && may_copy && steps.iter().all(|&step| step != Walked::Changed) {
            steps.push(self.snapshot(context, sink)?);
        }
        let worst = [Walked::Changed, Walked::NotNow, Walked::Partly].into_iter().find(|it| steps.contains(it));
        Ok(worst.unwrap_or(Walked::Wholly))
    }

    pub(super) fn state<'s>(&self, sink: &'s mut dyn Sink) -> Option<&'s TableState> {
        sink.states().get(self.subject.name()).filter(|state| state.is_published() && state.poll.is_some())
    }

    fn keeps_digests(&self) -> bool {
        self.subject.poll.only_changes && !self.subject.table.key.is_empty()
    }

    fn whole_walk(&self) -> Walk {
        match self.subject.key_order() {
            order if order.is_empty() => Walk::at_once(ALWAYS.into()),
            order => Walk::ordered(ALWAYS.into(), (order, true), None),
        }
    }

    /// After a start nothing is known of the topic's rows but the sum of their digests. If the table adds up to another,
    /// the audit finds the rows that have changed, or else a snapshot has them.
    fn take_baseline(&mut self, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Walked> {
        let (mut walk, mut walked) = (self.whole_walk(), Walked::Partly);
        self.rows.known = Some(Known::default());
        while walked == Walked::Partly {
            walked = self.walk(&mut walk, Aim::Baseline, context, sink)?;
        }
        let Some(sum) = self.rows.known.as_ref().map(|known| known.sum).filter(|_| walked == Walked::Wholly) else {
            self.rows.known = None;
            return Ok(walked);
        };
        sink.states().revise(self.subject.name(), |state| {
            if state.poll.as_mut().is_some_and(|poll| std::mem::replace(&mut poll.sum, sum) != sum)
                && !suspect(&self.subject, state, "it has changed while it was not polled")
            {
                state.snapshot_whole();
            }
        });
        sink.settle().map(|()| Walked::Partly)
    }

    fn poll(&mut self, state: &PollState, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Walked> {
        let Some(mut pass) = self.pass.take().map_or_else(|| self.begin(state, context, sink), |it| Ok(Some(it)))?
        else {
            return Ok(Walked::Wholly);
        };
        let mut walked = self.walk(&mut pass.walk, pass.aim, context, sink)?;
        if let (Walked::Wholly, Some(look)) = (walked, &pass.look) {
            let is_awaited = context.goal.is_some_and(|goal| goal <= pass.reaches);
            let looked = self.ahead.publish(&self.subject, (look, is_awaited), context, sink)?;
            walked = self.conclude(looked, pass.aim, sink)?;
        }
        match (walked, pass.aim) {
            (Walked::Partly, _) => self.pass = Some(pass),
            (Walked::NotNow | Walked::Changed, _) => self.taken = 0,
            (Walked::Wholly, Aim::Probe) if self.rows.sum != state.sum => {
                self.replace_rows(sink)?;
                self.pass = Some(Pass { walk: self.whole_walk(), aim: Aim::All, ..pass });
                return Ok(Walked::Partly);
            }
            (Walked::Wholly, aim) => {
                if aim == Aim::Differences {
                    self.delete_missed(sink)?;
                }
                self.reached = self.reached.max(Some(pass.reaches));
            }
        }
        Ok(walked)
    }

    /// The poll that the latest ripe round allows, unless that has been made.
    fn begin(&mut self, state: &PollState, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Option<Pass>> {
        let (subject, by, timing) = (&self.subject, self.subject.by(), context.rounds.timing);
        let Some(round) = context.rounds.ripe(subject.name(), by).filter(|it| it.serial > self.taken) else {
            return Ok(None);
        };
        let mut reaches = round.at() - timing.setback(by);
        let mut look = None;
        self.taken = round.serial;
        let (operator, bound) = match by {
            By::Number => ("<=", round.highest.get(subject.name()).cloned().flatten()),
            By::Time { .. } => {
                let (back, poll) = (timing.delay(by), &context.settings.poll);
                let moment = round.at() - micros(back);
                let repeated = if subject.has_local_time() { repeated_time(&round.clock, back, poll) } else { 0 };
                let text = |moment| subject.time_text(moment, lowest_offset(&round.clock, back, poll));
                let end = context.rounds.latest().unwrap_or(round).at() + repeated + micros(LONGEST_POLL);
                let has_updates = !subject.table.key.is_empty() && subject.own.outbox.is_none();
                look = has_updates.then(|| Look { bound: text(moment), end: text(end) });
                reaches -= repeated;
                ("<", Some(text(moment)))
            }
            By::Nothing if !round.is_regular && self.reached.is_some() && self.reached >= context.goal => {
                return Ok(None);
            }
            By::Nothing => {
                let aim = match &mut self.rows.known {
                    Some(known) => {
                        known.begin_pass();
                        Aim::Differences
                    }
                    None if subject.poll.only_changes => Aim::Probe,
                    None => Aim::All,
                };
                self.rows.sum = 0;
                if aim == Aim::All && subject.table.key.is_empty() {
                    self.replace_rows(sink)?;
                }
                return Ok(Some(Pass { walk: self.whole_walk(), aim, reaches, look: None }));
            }
        };
        let last = state.after.as_ref().filter(|place| place.tie.is_none()).and_then(|place| place.values.first());
        if by == By::Number && (bound.is_none() || bound.as_ref() == last && subject.poll_order().0.len() == 1) {
            self.reached = self.reached.max(Some(reaches));
            return Ok(None);
        }
        let condition = context
            .link
            .ask(sink, |connection| Ok(Sql { connection, subject }.bounded(operator, bound.as_deref())))??;
        let walk = Walk::ordered(condition, subject.poll_order(), state.after.clone());
        Ok(Some(Pass { walk, aim: Aim::News(state.highest), reaches, look }))
    }

    /// Makes way for all rows of a table without a key. A topic that takes no truncates only grows.
    fn replace_rows(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let own = &self.subject.own;
        let is_skipped = [Operation::Delete, Operation::Truncate].iter().any(|it| own.skip.contains(it));
        let has_rows = self.state(sink).and_then(|state| state.poll.as_ref()).is_some_and(|poll| poll.has_rows);
        self.empty(has_rows && !is_skipped && own.layout != Layout::Row, sink)?;
        sink.settle()
    }

    pub(super) fn empty(&mut self, truncates: bool, sink: &mut dyn Sink) -> Result<()> {
        if truncates {
            sink.snapshot_row(&self.subject.table, Op::Truncate, None)?;
        }
        self.rows = Published { known: self.keeps_digests().then(Known::default), ..Published::default() };
        sink.states().revise(self.subject.name(), |state| {
            state.poll.iter_mut().for_each(|poll| (poll.sum, poll.has_rows) = (0, poll.has_rows && !truncates));
        });
        Ok(())
    }

    fn delete_missed(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let (table, Some(known)) = (&self.subject.table, &mut self.rows.known) else { return Ok(()) };
        loop {
            let keys = known.missed(DELETES_A_PAGE);
            if keys.is_empty() {
                return Ok(());
            }
            for key in &keys {
                sink.snapshot_row(table, Op::Delete, Some(&table.key_row(key)))?;
                known.remove(key);
            }
            sink.states().edit(&table.name, |state| state.poll.iter_mut().for_each(|poll| poll.sum = known.sum));
            sink.settle()?;
        }
    }

    pub(super) fn walk(
        &mut self,
        walk: &mut Walk,
        aim: Aim,
        context: &mut Context<'_>,
        sink: &mut dyn Sink,
    ) -> Result<Walked> {
        let (subject, ended, rate) = (&self.subject, context.link.ended.clone(), context.rate.take());
        let limits = limits(context, rate.as_ref().filter(|_| aim == Aim::Copy).map(|rate| (rate, &ended)));
        let (stats, room) = (context.stats, (context.settings.memory_limit / 2).saturating_sub(context.known_bytes));
        let (round, mut is_wanted) = (self.state(sink).map(|state| state.round), true);
        let walked = context.link.read(
            sink,
            |connection, deliver| walk.run(connection, subject, (limits, Instant::now() + TURN), deliver),
            |sink, page| {
                let state = sink.states().get(subject.name()).filter(|state| state.is_published());
                is_wanted &= state.is_some_and(|state| aim != Aim::Copy || Some(state.round) == round);
                if is_wanted {
                    self.rows.publish(subject, &page, aim, sink)?;
                    if self.rows.known.as_ref().is_some_and(|known| known.bytes > room) {
                        self.rows.known = None;
                        sink.table_failed(subject.name(), too_many_rows(subject))?;
                    }
                    sink.states().revise(subject.name(), |state| advance(subject, &page, aim, state, stats));
                    sink.settle()?;
                    crash_point("chunk-published");
                }
                Ok(())
            },
        );
        context.rate = rate;
        self.conclude(walked?.map(|walked| if is_wanted { walked } else { Walked::NotNow }), aim, sink)
    }

    /// A snapshot with a predicate that the database refuses is given up, or no start would get past it.
    pub(super) fn conclude(&mut self, walked: Result<Walked>, aim: Aim, sink: &mut dyn Sink) -> Result<Walked> {
        let (name, Err(error)) = (self.subject.name(), walked.clone()) else { return walked };
        let is_filtered = |state: &TableState| state.snapshot.as_ref().is_some_and(|it| it.filter.is_some());
        if error.kind == Kind::Stop && aim == Aim::Copy && self.state(sink).is_some_and(is_filtered) {
            sink.states().edit(name, |state| {
                state.give_up_snapshot(&error.cause);
            });
        } else {
            sink.table_failed(name, failed(name, error))?;
        }
        Ok(Walked::NotNow)
    }
}

/// Moves the table's state past the page.
fn advance(subject: &Subject, page: &Page, aim: Aim, state: &mut TableState, stats: &Stats) {
    let (true, Some(poll)) = (state.is_published(), &mut state.poll) else { return };
    match (aim, &mut poll.copy, &mut state.snapshot) {
        (Aim::News(_), ..) => poll.after.clone_from(&page.place),
        (Aim::Copy, Some(copy), Some(snapshot)) => {
            copy.after.clone_from(&page.place);
            snapshot.rows += page.count as u64;
            let estimated = subject.relation.estimated_rows.filter(|_| snapshot.filter.is_none());
            stats.snapshot_progress(subject.name(), snapshot.rows, estimated, false);
        }
        _ => {}
    }
}

fn too_many_rows(subject: &Subject) -> Error {
    Error::stop(
        format!("with those of {}, the digests of `only_changes` take more than half of memory_limit", subject.name()),
        "raise memory_limit by about 250 bytes for each row, or poll the table by `incrementing` or `timestamp`",
    )
}
