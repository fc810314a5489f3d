//! The loop: it looks for new tables, begins rounds, and gives each table its turn.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::catalog;
use super::context::Context;
use super::database::{Clock, Connection, Driver, OpenTransaction};
use super::link::Link;
use super::rounds::{Rounds, micros};
use super::select::Sql;
use super::subject::{By, Subject, failed};
use super::turn::Polled;
use super::walk::{Walked, top};
use crate::cancel::Cancel;
use crate::config::{Mode, Settings};
use crate::error::Result;
use crate::model::{Lsn, Place, TableName};
use crate::rate::RateLimit;
use crate::reader::{RunRequest, Sink};
use crate::stats::{Level, Stats, units};

/// A large catalog is listed less often, so that this takes a twentieth of the time at most.
const LIST_EVERY: Duration = Duration::from_secs(2);
/// The database is asked for its time this often, to show that it answers.
const PING: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_millis(20);
/// Between the rounds that someone waits for, and before a locked table is tried again.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const HELD_BACK: &str = "polling held back";

pub struct Poller<'a> {
    context: Context<'a>,
    tables: BTreeMap<TableName, Polled>,
    /// The tables that are to be described, and when.
    undescribed: BTreeMap<TableName, Instant>,
    postponed: HashMap<TableName, Instant>,
    next_list: Instant,
    next_round: Instant,
    last_round: Option<Instant>,
    /// The database's time, and when it was told.
    clock: (i64, Instant),
    started: Instant,
    /// Someone waits for all that is committed now, and the next round is to set the goal.
    is_asked: bool,
    /// A drain has been asked for.
    drains: bool,
}

impl<'a> Poller<'a> {
    pub fn new(driver: &'static dyn Driver, settings: &'a Settings, stats: &'a Stats, cancel: &'a Cancel) -> Self {
        let (link, rounds, now) =
            (Link::new(driver, settings, stats, cancel), Rounds::new(&settings.poll), Instant::now());
        let rate = settings.snapshot.max_rows_per_second.map(RateLimit::new);
        Self {
            context: Context { settings, stats, link, rounds, rate, goal: None, known_bytes: 0 },
            tables: BTreeMap::new(),
            undescribed: BTreeMap::new(),
            postponed: HashMap::new(),
            next_list: now,
            next_round: now,
            last_round: None,
            clock: (0, now),
            started: now,
            is_asked: false,
            drains: false,
        }
    }

    pub fn run(mut self, sink: &mut dyn Sink) -> Result<()> {
        let outcome = self.poll(sink);
        self.context.stats.forget_notice(HELD_BACK);
        if self.context.link.is_stopped { Ok(()) } else { outcome }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let only_copies = self.context.settings.reader.mode == Mode::Snapshot;
        loop {
            let drains = self.context.link.heed(sink)? == RunRequest::Drain;
            self.is_asked |= drains && !std::mem::replace(&mut self.drains, drains);
            self.is_asked |= sink.take_flush() && self.context.goal.is_none();
            if Instant::now() >= self.next_list {
                self.list(sink)?;
            }
            self.describe(sink)?;
            if !only_copies {
                self.watch_clock(sink)?;
            }
            let is_busy = self.give_turns(sink)?;
            if only_copies && sink.states().due().next().is_none() {
                return Ok(());
            }
            if !only_copies && self.report(sink) && self.drains && sink.is_drained() {
                return Ok(());
            }
            sink.pause(!is_busy)?;
            if !is_busy {
                self.context.link.ended.sleep(NAP)?;
            }
        }
    }

    fn list(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let (settings, began) = (self.context.settings, Instant::now());
        let names = self.context.link.ask(sink, |connection| catalog::list(connection, settings))??;
        catalog::follow(&names, sink.states(), false, settings);
        self.tables.retain(|name, _| names.contains(name));
        self.undescribed.retain(|name, _| names.contains(name));
        for name in names.into_iter().filter(|name| !self.tables.contains_key(name)) {
            self.undescribed.entry(name).or_insert(began);
        }
        self.next_list = began + settings.poll.every.max(LIST_EVERY).max(began.elapsed() * 20);
        Ok(())
    }

    fn describe(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let (settings, now) = (self.context.settings, Instant::now());
        let due = self.undescribed.iter().filter(|(name, at)| **at <= now && is_published(name, sink));
        for name in Vec::from_iter(due.map(|(name, _)| name.clone())) {
            let order = sink.states().get(&name).and_then(|state| Some(state.poll.as_ref()?.order.clone()));
            let described = self.context.link.ask(sink, |connection| {
                let Some(subject) = Subject::describe(connection, &name, settings)? else { return Ok(None) };
                if order == Some(subject.order_name()) {
                    return Ok(Some((subject, None)));
                }
                Ok(catalog::first_place(connection, &subject, settings)?.map(|place| (subject, Some(place))))
            })?;
            match described {
                Ok(Some((subject, place))) => {
                    sink.states().revise(&name, |state| catalog::admit(&subject, place, state));
                    let polled = Polled::new(subject, self.tables.remove(&name));
                    self.undescribed.remove(&name);
                    self.tables.insert(name, polled);
                }
                Ok(None) => drop(self.undescribed.insert(name, Instant::now() + SHORTEST_PAUSE)),
                Err(error) => sink.table_failed(&name, error)?,
            }
        }
        Ok(())
    }

    fn now(&self) -> i64 {
        self.clock.0 + micros(self.clock.1.elapsed())
    }

    /// Begins a round if one is due, and else sees whether one has become ripe.
    fn watch_clock(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let is_regular = Instant::now() >= self.next_round;
        let has_rested = self.last_round.is_none_or(|at| at.elapsed() >= SHORTEST_PAUSE);
        if is_regular || has_rested && (self.is_asked || self.is_round_awaited(sink)) {
            return self.begin_round(is_regular, sink);
        }
        let is_waiting = self.tables.values().any(|table| self.context.rounds.is_waiting(table.subject.by()));
        let waited = self.last_round.map_or(Duration::ZERO, |at| at.elapsed());
        let pause = if is_waiting { (waited / 4).clamp(NAP, SHORTEST_PAUSE) } else { PING };
        if self.clock.1.elapsed() >= pause {
            let settings = self.context.settings;
            let look = |connection: &mut dyn Connection| Ok((connection.clock()?, open(connection, settings)?));
            let (clock, open) = self.context.link.ask(sink, look)??;
            self.note(&clock);
            self.context.rounds.update(&clock, open.as_deref());
        }
        Ok(())
    }

    fn note(&mut self, clock: &Clock) {
        self.clock = (clock.now.as_microsecond(), Instant::now());
    }

    /// Whether a round that began now would take a table to where a snapshot or an operator waits for it, as no earlier
    /// round will.
    fn is_round_awaited(&self, sink: &mut dyn Sink) -> bool {
        let (rounds, now) = (&self.context.rounds, self.now());
        self.tables.iter().any(|(name, table)| {
            let Some(state) = sink.states().get(name).filter(|state| state.is_published()) else { return false };
            let began = state.snapshot.as_ref().and(state.poll.as_ref()).map(|poll| poll.began).filter(|&at| at > 0);
            let (by, promised) = (table.subject.by(), rounds.promised(name, table.subject.by()));
            // A round that came during a table's snapshot is passed over.
            let is_spent = by == By::Nothing && state.snapshot.is_none() && table.has_taken(rounds.latest());
            let promised = promised.filter(|_| !is_spent).max(table.reached);
            began
                .into_iter()
                .chain(self.context.goal)
                .any(|at| promised < Some(at) && now - rounds.timing.setback(by) >= at)
        })
    }

    fn begin_round(&mut self, is_regular: bool, sink: &mut dyn Sink) -> Result<()> {
        let (settings, began) = (self.context.settings, Instant::now());
        let is_numbered = |(name, table): &(&TableName, &Polled)| {
            table.subject.by() == By::Number && !self.undescribed.contains_key(name) && is_published(name, sink)
        };
        let numbered = Vec::from_iter(self.tables.iter().filter(is_numbered).map(|(_, table)| &table.subject));
        let (clock, tops, open) = self.context.link.ask(sink, |connection| {
            let clock = connection.clock()?;
            let mut highest = |subject: &Subject| {
                let (condition, mut found) = (Sql { connection, subject }.has_cursor(), None);
                let walked = top(connection, subject, (&subject.cursor()[0], &condition), &mut found);
                (subject.name().clone(), walked, found)
            };
            let tops = Vec::from_iter(numbered.into_iter().map(&mut highest));
            Ok((clock, tops, open(connection, settings)?))
        })??;
        let mut highest = HashMap::new();
        for (name, walked, found) in tops {
            match walked {
                Ok(Walked::Wholly) => {
                    self.go_back(&name, found.as_deref(), sink);
                    highest.insert(name, found);
                }
                Ok(Walked::Changed) => drop(self.undescribed.insert(name, began)),
                Ok(Walked::NotNow | Walked::Partly) => {}
                Err(error) => sink.table_failed(&name, failed(&name, error))?,
            }
        }
        if std::mem::take(&mut self.is_asked) {
            self.context.goal = self.context.goal.max(Some(clock.now.as_microsecond()));
        }
        self.clock = (clock.now.as_microsecond(), began);
        self.context.rounds.begin((clock, is_regular), highest, open);
        let mut kinds = Vec::from_iter(self.tables.values().map(|table| table.subject.by()));
        kinds.dedup();
        self.context.rounds.prune(&kinds);
        self.last_round = Some(Instant::now());
        if is_regular {
            self.next_round = began + settings.poll.every;
        }
        Ok(())
    }

    /// If the highest id has fallen, the ids may have begun anew, and the next rows would lie behind the place.
    fn go_back(&mut self, name: &TableName, highest: Option<&str>, sink: &mut dyn Sink) {
        let Some(table) = self.tables.get(name).filter(|table| !table.is_polling()) else { return };
        let place = sink.states().get(name).and_then(|state| state.poll.as_ref()?.after.as_ref()?.values.first());
        if !place.is_some_and(|place| highest.is_none_or(|highest| is_lower(highest, place))) {
            return;
        }
        self.context.rounds.forget(name);
        sink.states().edit(name, |state| {
            let Some(poll) = &mut state.poll else { return };
            poll.after = highest.map(|id| Place::at(id.into()));
            catalog::suspect(&table.subject, state, "its highest id has fallen");
        });
    }

    /// Returns whether any table has more to do at once.
    fn give_turns(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        self.postponed.retain(|_, since| since.elapsed() < SHORTEST_PAUSE);
        let (mut is_busy, mut known_bytes) = (false, self.tables.values().map(Polled::known_bytes).sum::<usize>());
        for (name, table) in &mut self.tables {
            if self.undescribed.contains_key(name) || self.postponed.contains_key(name) {
                continue;
            }
            self.context.known_bytes = known_bytes - table.known_bytes();
            let walked = table.take_turn(&mut self.context, sink)?;
            known_bytes = self.context.known_bytes + table.known_bytes();
            match walked {
                Walked::Wholly => {}
                Walked::Partly => is_busy = true,
                Walked::NotNow => drop(self.postponed.insert(name.clone(), Instant::now())),
                Walked::Changed => drop(self.undescribed.insert(name.clone(), Instant::now())),
            }
            // What has set a table aside may be mended by the time that it comes back.
            if !is_published(name, sink) {
                self.undescribed.insert(name.clone(), Instant::now());
            }
        }
        Ok(is_busy)
    }

    /// Tells how far all tables have come. Returns whether that is as far as anyone has asked.
    fn report(&mut self, sink: &mut dyn Sink) -> bool {
        let (Context { rounds, settings, .. }, now) = (&self.context, self.now());
        let Some(latest) = rounds.latest() else { return false };
        let (mut reached, mut latest_table) = (Some(latest.at()), None::<(i64, TableName, By)>);
        for (name, _) in sink.states().iter().filter(|(name, state)| {
            let is_copied = self.tables.get(name).is_some_and(|it| it.subject.by() == By::Nothing);
            state.is_published() && !(is_copied && state.snapshot.is_some())
        }) {
            let table = self.tables.get(name);
            let (by, own) = (table.map_or(By::Nothing, |it| it.subject.by()), table.and_then(|it| it.reached));
            let usual = micros(settings.poll.every + rounds.timing.delay(by))
                .max(micros(settings.poll.every) + rounds.timing.setback(by));
            let since = own.or(table.map(|it| now - micros(it.described.elapsed())));
            let late = since.map_or(micros(self.started.elapsed()), |since| now - since) - usual;
            reached = reached.min(own);
            if latest_table.as_ref().is_none_or(|(most, ..)| late > *most) {
                latest_table = Some((late, name.clone(), by));
            }
        }
        self.report_lag(latest_table.filter(|(late, ..)| *late > 0));
        let Some(reached) = reached else { return false };
        sink.progress(Lsn(reached.max(0) as u64));
        self.context.goal.take_if(|goal| *goal <= reached);
        self.context.goal.is_none() && !self.is_asked
    }

    /// `late` is by how many microseconds the latest table is later than its settings make it.
    fn report_lag(&self, late: Option<(i64, TableName, By)>) {
        let Context { stats, settings, rounds, .. } = &self.context;
        stats.replica_behind_since(late.as_ref().map(|(late, ..)| Timestamp::now().as_microsecond() - late));
        let limit = settings.status.warn_lag;
        let held = late.filter(|(late, ..)| *late > micros(limit));
        match held.and_then(|(_, name, by)| Some((name, rounds.obstacle(by)?))) {
            Some((name, OpenTransaction { owner, .. })) => stats.notice(
                HELD_BACK,
                Level::Warning,
                format!(
                    "the polls of {name} have waited more than {} for the transaction of {owner}",
                    units::time(limit.as_secs_f64())
                ),
                "end that transaction; poll.await_transactions = false waits for none, and leaves late rows to the audit",
            ),
            None => stats.clear_notice(HELD_BACK),
        }
    }
}

fn is_published(table: &TableName, sink: &mut dyn Sink) -> bool {
    sink.states().get(table).is_some_and(|state| state.is_published())
}

fn open(connection: &mut dyn Connection, settings: &Settings) -> Result<Option<Vec<OpenTransaction>>> {
    if settings.poll.await_transactions { connection.open_transactions() } else { Ok(None) }
}

/// For the text of two numbers, or of two strings of bytes that have one length.
fn is_lower(one: &str, other: &str) -> bool {
    match (one.parse::<i128>(), other.parse::<i128>(), one.parse::<f64>(), other.parse::<f64>()) {
        (Ok(one), Ok(other), ..) => one < other,
        (.., Ok(one), Ok(other)) => one < other,
        _ => one < other,
    }
}
