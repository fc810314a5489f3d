//! One table's share of the work: rows to read again, a poll, and a snapshot, each for a short while.
//!
//! Invariant: all reads go through one connection, and are published in their order, so no row goes back to an older
//! value. A page reaches Kafka in the same transaction as the place after it. A snapshot takes only the rows up to the
//! place that the polls had at its start, so the two share none.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::catalog::suspect;
use super::known::Known;
use super::link::Link;
use super::rounds::{Round, Rounds, lowest_offset, micros, repeated_time};
use super::select::{ALWAYS, Sql, all, any, predicate};
use super::subject::{By, Subject, failed};
use super::walk::{Limits, Page, Walk, Walked, row_digest};
use crate::cancel::Cancel;
use crate::config::{Layout, Mode, Operation, Settings};
use crate::crash::crash_point;
use crate::error::{Error, Kind, Result};
use crate::model::{ColumnType, Op, PollCopy, PollState, RowKey, TableState, Value};
use crate::rate::RateLimit;
use crate::reader::Sink;
use crate::stats::Stats;

/// How long one table keeps the others waiting, unless a single statement takes longer.
const TURN: Duration = Duration::from_millis(500);
const KEYS_A_QUERY: usize = 256;
const DELETES_A_PAGE: usize = 10_000;

/// What the turns of all tables share.
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub stats: &'a Stats,
    pub link: Link<'a>,
    pub rounds: Rounds,
    pub rate: Option<RateLimit>,
    /// The time that someone waits for all tables to reach.
    pub goal: Option<i64>,
    /// What the other tables' digests take.
    pub known_bytes: usize,
}

pub struct Polled {
    pub subject: Subject,
    /// The database's time up to which all its changes are published.
    pub reached: Option<i64>,
    pub described: Instant,
    /// The last round that it has been polled by.
    taken: u64,
    pass: Option<Pass>,
    /// The walk of a snapshot, and the `round` of the table's state that it is for.
    copy: Option<(Walk, u32)>,
    /// For a table that is read whole: the time that its snapshot stands for.
    copied_at: Option<i64>,
    rows: Published,
}

/// What is remembered of the published rows, beside the table's state.
#[derive(Default)]
pub struct Published {
    /// None until it is known what the topic has.
    known: Option<Known>,
    sum: u64,
    packed: Vec<u8>,
}

struct Pass {
    walk: Walk,
    aim: Aim,
    reaches: i64,
}

/// What becomes of the rows that a walk reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    /// Inserts and updates. A row with an id above this one is an insert.
    News(Option<i64>),
    Copy,
    /// A whole table's poll.
    All,
    Differences,
    /// Nothing is published: the digests are taken after a start.
    Baseline,
    /// Nor is here: the rows of a table without a key are added up, to see whether any has changed.
    Probe,
}

impl Polled {
    pub fn new(subject: Subject, earlier: Option<Self>) -> Self {
        let earlier = earlier.filter(|it| it.subject.order_name() == subject.order_name());
        let (reached, rows) = earlier.map(|it| (it.reached, it.rows)).unwrap_or_default();
        Self { subject, reached, described: Instant::now(), taken: 0, pass: None, copy: None, copied_at: None, rows }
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
        let may_copy = poll.began == 0 || self.reached >= Some(poll.began);
        if state.snapshot.is_some() && may_copy && steps.iter().all(|&step| step != Walked::Changed) {
            steps.push(self.snapshot(context, sink)?);
        }
        let worst = [Walked::Changed, Walked::NotNow, Walked::Partly].into_iter().find(|it| steps.contains(it));
        Ok(worst.unwrap_or(Walked::Wholly))
    }

    fn state<'s>(&self, sink: &'s mut dyn Sink) -> Option<&'s TableState> {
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
        let walked = self.walk(&mut pass.walk, pass.aim, context, sink)?;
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
        self.taken = round.serial;
        let (operator, bound) = match by {
            By::Number => ("<=", round.highest.get(subject.name()).cloned().flatten()),
            By::Time { .. } => {
                let (back, poll) = (timing.delay(by), &context.settings.poll);
                let moment = round.at() - micros(back);
                reaches -= if subject.has_local_time() { repeated_time(&round.clock, back, poll) } else { 0 };
                ("<", Some(subject.time_text(moment, lowest_offset(&round.clock, back, poll))))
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
                return Ok(Some(Pass { walk: self.whole_walk(), aim, reaches }));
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
        Ok(Some(Pass { walk, aim: Aim::News(state.highest), reaches }))
    }

    /// Makes way for all rows of a table without a key. A topic that takes no truncates only grows.
    fn replace_rows(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let own = &self.subject.own;
        let is_skipped = [Operation::Delete, Operation::Truncate].iter().any(|it| own.skip.contains(it));
        let has_rows = self.state(sink).and_then(|state| state.poll.as_ref()).is_some_and(|poll| poll.has_rows);
        self.empty(has_rows && !is_skipped && own.layout != Layout::Row, sink)?;
        sink.settle()
    }

    fn empty(&mut self, truncates: bool, sink: &mut dyn Sink) -> Result<()> {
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

    fn snapshot(&mut self, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Walked> {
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
        let copy = match poll.copy.filter(|copy| copy.round == round && is_resumable) {
            Some(copy) => copy,
            None => {
                if snapshot.filter.is_none() && (gap || self.subject.table.key.is_empty()) {
                    self.empty(gap || poll.has_rows, sink)?;
                }
                self.copied_at = context.rounds.latest().map(|round| round.at()).filter(|_| snapshot.filter.is_none());
                let until = poll.after.and_then(|place| place.values.into_iter().next());
                let copy = PollCopy { round, until, after: None };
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

    fn reread(&mut self, state: &TableState, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Walked> {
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

    fn walk(&mut self, walk: &mut Walk, aim: Aim, context: &mut Context<'_>, sink: &mut dyn Sink) -> Result<Walked> {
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
    fn conclude(&mut self, walked: Result<Walked>, aim: Aim, sink: &mut dyn Sink) -> Result<Walked> {
        let (name, Err(error)) = (self.subject.name(), walked.clone()) else { return walked };
        let is_filtered = |state: &TableState| state.snapshot.as_ref().is_some_and(|it| it.filter.is_some());
        if error.kind == Kind::Stop && aim == Aim::Copy && self.state(sink).is_some_and(is_filtered) {
            sink.states().edit(name, |state| {
                state.finish_snapshot();
                state.mark_suspect(format!("its copy with --where was given up ({})", error.cause), false);
            });
        } else {
            sink.table_failed(name, failed(name, error))?;
        }
        Ok(Walked::NotNow)
    }
}

impl Published {
    fn publish(&mut self, subject: &Subject, page: &Page, aim: Aim, sink: &mut dyn Sink) -> Result<()> {
        let (table, id_column, mut highest) = (&subject.table, subject.id_column(), None);
        let adds_up = subject.poll.only_changes && table.key.is_empty();
        let is_version = subject.number.is_some_and(|place| table.columns[place].kind == ColumnType::Bytes);
        let only_inserts =
            table.key.is_empty() || subject.time.is_empty() && !is_version || subject.own.outbox.is_some();
        let (mut has_rows, mut fault) = (false, None);
        page.each(|row| {
            let id = id_column.and_then(|place| whole_number(row[place]));
            highest = highest.max(id);
            if adds_up {
                self.sum = self.sum.wrapping_add(row_digest(row, &mut self.packed));
            }
            let op = match (aim, &mut self.known) {
                (Aim::News(floor), _) => Ok(Some(if only_inserts || id > floor { Op::Insert } else { Op::Update })),
                (Aim::Differences, Some(known)) => known.compare(table, row),
                (Aim::Baseline, Some(known)) => known.note(table, row).map(|_| None),
                (Aim::Copy | Aim::All, Some(known)) => known.note(table, row).map(|_| Some(Op::Snapshot)),
                (Aim::Copy | Aim::All, None) => Ok(Some(Op::Snapshot)),
                (Aim::Differences | Aim::Baseline | Aim::Probe, _) => Ok(None),
            };
            let Ok(Some(op)) = op.map_err(|error| fault = Some(error)) else { return Ok(()) };
            has_rows = true;
            sink.snapshot_row(table, op, Some(row))
        })?;
        if let Some(error) = fault {
            sink.table_failed(&table.name, error)?;
        }
        let sum = self.known.as_ref().map_or(self.sum, |known| known.sum);
        sink.states().revise(&table.name, |state| {
            let Some(poll) = state.poll.as_mut().filter(|_| has_rows) else { return };
            (poll.highest, poll.sum, poll.has_rows) = (poll.highest.max(highest), sum, true);
        });
        Ok(())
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

fn limits<'a>(context: &Context<'_>, rate: Option<(&'a RateLimit, &'a Cancel)>) -> Limits<'a> {
    let rows = context.settings.snapshot.chunk_rows.min(rate.map_or(usize::MAX, |(rate, _)| rate.burst()));
    Limits { rows, bytes: context.settings.memory_limit / 32, rate }
}

fn whole_number(value: Value<'_>) -> Option<i64> {
    if let Value::Text(text) = value { str::from_utf8(text).ok()?.parse().ok() } else { None }
}

fn too_many_rows(subject: &Subject) -> Error {
    Error::stop(
        format!("with those of {}, the digests of `only_changes` take more than half of memory_limit", subject.name()),
        "raise memory_limit by about 250 bytes for each row, or poll the table by `incrementing` or `timestamp`",
    )
}
