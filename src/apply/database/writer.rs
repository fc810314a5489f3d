//! Takes the changes in their order, binds them to the target's tables, and decides when to write and when to commit.
//!
//! Many of the source's transactions share one of the target's. One that is too large for memory is written in parts, after those
//! before it have been committed.

use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::pending::{Pending, Work};
use super::transaction::Transaction;
use crate::apply::attempt::Apply;
use crate::apply::binding::Unfit;
use crate::apply::refusal::{SKIPPED, is_skipped, refused, unreadable};
use crate::apply::tables::{Bound, MISSING, MISSING_GRACE, Tables};
use crate::apply::{Binding, Need, notices};
use crate::cancel::Cancel;
use crate::config::{OnError, Place, Settings, Target, TargetMode};
use crate::error::{Error, Kind, Result};
use crate::model::{Consumed, Content, Delivery, Offsets, Op, Position, RowChange, Stamp, TableName};
use crate::stats::Stats;
use crate::target::state::{Store, TargetState};
use crate::target::{Alteration, Database, Entry, Session, SqlCatalog, TargetTable};

const SAVE_STATE_EVERY: Duration = Duration::from_secs(60);

pub struct Writer<'a> {
    pub settings: &'a Settings,
    pub target: &'a Target,
    pub stats: &'a Stats,
    pub store: &'a Store,
    pub database: &'a dyn Database,
    pub cancel: &'a Cancel,
    pub transaction: Transaction<'a>,
    pub state: TargetState,
    pub waiting: Waiting,
}

/// What has been delivered and not committed.
#[derive(Default)]
pub struct Waiting {
    items: Vec<Pending>,
    bytes: usize,
    /// So many of `items` end in a whole transaction.
    whole: Option<usize>,
    /// The commit time of the oldest change, in microseconds since 1970.
    oldest: Option<i64>,
    /// The last truncate among `items`, or before them.
    truncates: Vec<(TableName, Position)>,
    /// A constraint keeps whole transactions from being committed. It is not tried again before this.
    held_until: Option<Instant>,
    is_copying: bool,
    /// All that the topics held at this moment has been delivered.
    rest: Option<Instant>,
    missing_since: Option<Instant>,
    state_saved_at: Option<Instant>,
    /// For DDL that would end the open transaction.
    side: Option<Box<dyn Session>>,
}

impl Apply for Writer<'_> {
    fn is_full(&self) -> bool {
        self.waiting.bytes >= self.settings.memory_limit / 8
    }

    fn take(&mut self, Delivery { items, is_whole, is_copying, rest }: Delivery) -> Result<()> {
        self.waiting.is_copying = is_copying;
        for item in items {
            self.waiting.whole = item.follows_whole.then_some(self.waiting.items.len()).or(self.waiting.whole);
            if self.waiting.oldest.is_none() && item.since.is_some() {
                self.waiting.oldest = item.since;
                self.stats.waiting_since(item.since);
            }
            let pending = self.admit(item).or_else(|error| {
                // What is whole must not wait for a person.
                if matches!(error.kind, Kind::Stop | Kind::Settings) && !self.transaction.is_open {
                    self.commit_whole()?;
                }
                Err(error)
            })?;
            self.waiting.bytes += pending.size;
            self.waiting.items.push(pending);
        }
        self.waiting.whole = is_whole.then_some(self.waiting.items.len()).or(self.waiting.whole);
        self.waiting.rest = rest.map(|rest| rest.as_of).or(self.waiting.rest);
        Ok(())
    }

    fn advance(&mut self, has_more: bool) -> Result<()> {
        self.commit_whole()?;
        if self.is_full() {
            self.write_all()?;
        }
        if !has_more || self.waiting.oldest.is_some() {
            self.stats.waiting_since(self.waiting.oldest);
        }
        if !self.transaction.is_open && self.waiting.items.is_empty() {
            self.transaction.tables.expire();
        }
        self.keep_books(false)
    }

    fn has_caught_up(&self, moment: Instant) -> Result<bool> {
        let Waiting { rest, held_until, is_copying, .. } = self.waiting;
        if rest >= Some(moment + Transaction::GRACE) && held_until.is_some() && is_copying {
            return Err(Error::stop(
                "the target's constraints do not hold until the publisher's snapshots have ended",
                "let the publisher finish them, and run this again",
            ));
        }
        Ok(rest >= Some(moment) && held_until.is_none())
    }

    fn finish(&mut self, is_drained: bool) -> Result<bool> {
        self.keep_books(is_drained).map(|()| true)
    }

    fn offsets(&self) -> &Offsets {
        &self.transaction.offsets
    }

    fn refresh_notices(&mut self) -> Result<()> {
        notices::of_database(self.store, &mut *self.transaction.session, self.stats)
    }
}

impl Writer<'_> {
    fn admit(&mut self, item: Consumed) -> Result<Pending> {
        let size = item.size();
        let Consumed { stamp, content, length, since, received, follows_whole } = item;
        let mut counted = None;
        let work = match content {
            Content::Nothing => Work::Nothing,
            Content::Gap(cause) => Work::Warn(format!("topic {}", stamp.partition.topic), cause),
            _ if is_skipped(&self.state, &stamp) => Work::Reject(SKIPPED.into()),
            Content::Poison(cause) if self.target.on_error == OnError::DeadLetter => Work::Reject(cause),
            Content::Poison(cause) => {
                self.commit_whole()?;
                return Err(unreadable(&stamp, &cause));
            }
            Content::Change(mut change) => {
                let (work, bound) = self.work(&mut change, &stamp)?;
                counted = Some((bound.counter, Some(change.op).filter(|_| !matches!(work, Work::Nothing)), length));
                work
            }
        };
        Ok(Pending { stamp, work, follows_whole, counted, since, received, size })
    }

    fn work(&mut self, change: &mut RowChange, stamp: &Stamp) -> Result<(Work, Rc<Bound>)> {
        loop {
            let bound = self.transaction.tables.bound(change, stamp).map_or_else(|| self.bind(change, stamp), Ok)?;
            let Some(binding) = &bound.binding else { return Ok((Work::Nothing, bound)) };
            if change.op == Op::Truncate {
                // Every partition has a copy of it.
                if !self.is_new_truncate(&bound.table, stamp.position) {
                    return Ok((Work::Nothing, bound));
                } else if binding.mode == TargetMode::Mirror {
                    return Ok((Work::Truncate(binding.to.clone()), bound));
                }
            }
            let unfit = match binding.write(change, stamp) {
                Ok(write) => {
                    let write = if self.settings.consumer.only_updates() { write.without_insert() } else { write };
                    return Ok((Work::Write(Entry { to: binding.to.clone(), write }), bound));
                }
                Err(unfit) => unfit,
            };
            if !self.make_room(binding, &unfit, change)? {
                let cause = binding.describe(&unfit);
                if self.target.on_error == OnError::DeadLetter {
                    return Ok((Work::Reject(format!("table {} does not take it: {cause}", bound.table)), bound));
                }
                self.commit_whole()?;
                return Err(refused(&bound.table, stamp, &cause));
            }
        }
    }

    fn is_new_truncate(&mut self, table: &TableName, position: Option<Position>) -> bool {
        let Some(position) = position else { return true };
        let stored = self.transaction.tables.records.get(table).and_then(|record| record.truncated);
        let is_it = |(other, last): &(TableName, Position)| other == table && last.is_same_change(position);
        if Some(position) <= stored || self.waiting.truncates.iter().any(is_it) {
            return false;
        }
        self.waiting.truncates.retain(|(other, _)| other != table);
        self.waiting.truncates.push((table.clone(), position));
        true
    }

    /// The schemas tell of `NOT NULL` and of an enum's labels as the source's catalog had them at some time, which need not
    /// hold for this row. Returns whether the table has been altered for it.
    fn make_room(&mut self, binding: &Binding, unfit: &Unfit, change: &RowChange) -> Result<bool> {
        let table = &binding.to.table;
        let is_own = self.transaction.tables.records.get(&table.name).is_some_and(|record| record.is_own);
        match unfit {
            _ if !self.target.evolve => return Ok(false),
            Unfit::Null(place) if is_own && !table.primary_key().contains(&table.columns[*place].name) => {
                let must_restart = self.make_way(table)?;
                let alteration = Alteration::AllowNull(table.columns[*place].name.clone());
                if self.ddl_session()?.alter(table, &alteration)?.is_err() {
                    return Ok(false);
                }
                tracing::info!("table {}: {alteration}", table.name);
                restart_if(must_restart, &table.name)?;
            }
            Unfit::Labels(place, used) => {
                let source = binding.columns[*place].as_ref().and_then(|(source, _)| change.shape.columns.get(*source));
                let Some(source) = source.filter(|source| !source.labels.is_empty() || is_own) else {
                    return Ok(false);
                };
                let labels: Vec<_> =
                    source.labels.iter().chain(used.iter().filter(|it| !source.labels.contains(it))).cloned().collect();
                if !self.transaction.session.add_labels(&table.columns[*place], &labels)? {
                    return Ok(false);
                }
                self.write_all()?;
            }
            _ => return Ok(false),
        }
        self.transaction.tables.forget(&table.name);
        Ok(true)
    }

    #[cold]
    fn bind(&mut self, change: &RowChange, stamp: &Stamp) -> Result<Rc<Bound>> {
        let store = Some(self.store);
        let catalog = &mut SqlCatalog { session: &mut *self.transaction.session, store };
        let mut fitting = self.transaction.tables.fitting(change, stamp, catalog)?;
        let is_new = fitting.table.is_some() && !self.transaction.tables.records.contains_key(&fitting.record.table);
        if fitting.need(catalog)? != Need::Nothing {
            let must_restart = match &fitting.table {
                Some(table) => self.make_way(table)?,
                None => self.commit_whole().map(|()| false)?,
            };
            // What has been written meanwhile may have changed the record.
            let catalog = &mut SqlCatalog { session: &mut *self.transaction.session, store };
            fitting = self.transaction.tables.fitting(change, stamp, catalog)?;
            fitting.run(&mut SqlCatalog { session: self.ddl_session()?, store })?;
            restart_if(must_restart, &fitting.record.table)?;
        }
        fitting.remember(self.transaction.session.traits());
        let known = self.transaction.tables.destination(&fitting.record.table).cloned();
        let binding = fitting.bind(known.as_ref(), self.transaction.session.traits())?;
        let tables = binding.as_ref().map(|_| &mut self.transaction.tables);
        if let Some(cause) = tables.and_then(|tables| tables.take_over(&fitting.record, &stamp.partition.topic)) {
            self.transaction.save(&[self.store.warning_entry(&fitting.record.table.to_string(), &cause)])?;
        }
        if is_new && let Some(binding) = binding.as_ref().filter(|_| change.op != Op::Truncate) {
            self.warn_of_repeats(binding)?;
        }
        // The changes of one table are folded only if they have the same key.
        if change.op != Op::Truncate
            && known.zip(binding.as_ref()).is_some_and(|(known, new)| !Rc::ptr_eq(&known, &new.to))
        {
            self.write_all()?;
            let written = self.transaction.tables.records.get(&fitting.record.table);
            written
                .iter()
                .for_each(|it| (fitting.record.truncated, fitting.record.missing) = (it.truncated, it.missing.clone()));
        }
        Ok(self.transaction.tables.enter(fitting, binding, (change, stamp)))
    }

    /// For a table that is met for the first time, as all are after `teardown`.
    fn warn_of_repeats(&mut self, Binding { to, mode, .. }: &Binding) -> Result<()> {
        let may_repeat =
            *mode == TargetMode::Mirror && to.key.is_empty() && self.settings.consumer.from == Place::Earliest;
        let has_rows = may_repeat && self.transaction.session.has_rows(&to.table, "1 = 1")?;
        let cause = "it has no key and had rows before its first message, so it may have some twice";
        if has_rows {
            self.transaction.save(&[self.store.warning_entry(&to.table.name.to_string(), cause)])
        } else {
            Ok(())
        }
    }

    /// Before a table is altered. Returns whether the open transaction had to be given up for that.
    fn make_way(&mut self, table: &TargetTable) -> Result<bool> {
        self.commit_whole()?;
        if self.transaction.session.traits().has_transactional_ddl {
            self.write_all()?;
            return self.transaction.clear_parking().map(|()| false);
        }
        let is_for_it = |item: &Pending| match &item.work {
            Work::Write(Entry { to, .. }) | Work::Truncate(to) => to.table.name == table.name,
            _ => false,
        };
        let is_locked = self.transaction.touched.contains(&table.name)
            || (self.transaction.is_open && (table.has_foreign_keys || table.is_referenced));
        if !is_locked && !self.waiting.items.iter().any(is_for_it) {
            return Ok(false);
        }
        self.transaction.session.execute("ROLLBACK")?;
        (self.waiting.whole, self.transaction.is_open) = (None, false);
        self.transaction.tables =
            Tables::new(self.settings, self.stats, self.store.records(&mut *self.transaction.session)?);
        Ok(true)
    }

    fn ddl_session(&mut self) -> Result<&mut dyn Session> {
        if self.transaction.session.traits().has_transactional_ddl {
            self.transaction.begin()?;
        } else if self.transaction.is_open {
            let side = self.waiting.side.take().map_or_else(|| self.database.connect(self.cancel), Ok)?;
            return Ok(&mut **self.waiting.side.insert(side));
        }
        Ok(&mut *self.transaction.session)
    }

    fn write(&mut self, count: usize) -> Result<()> {
        self.waiting.whole = None;
        self.transaction.write(self.waiting.items.drain(..count))?;
        self.waiting.bytes = self.waiting.items.iter().map(|item| item.size).sum();
        Ok(())
    }

    fn write_all(&mut self) -> Result<()> {
        self.commit_whole()?;
        if self.waiting.items.is_empty() { Ok(()) } else { self.write(self.waiting.items.len()) }
    }

    /// Commits the whole transactions that are waiting, if the target's constraints hold for them.
    fn commit_whole(&mut self) -> Result<()> {
        let Some(count) = self.waiting.whole.filter(|&count| count > 0 || self.transaction.is_open) else {
            return Ok(());
        };
        self.write(count)?;
        let began = Instant::now();
        if self.waiting.held_until.is_some_and(|until| began < until) {
            return Ok(());
        }
        let deadline = self
            .waiting
            .rest
            .filter(|_| !self.waiting.is_copying)
            .and_then(|rest| rest.checked_sub(Transaction::GRACE));
        if !self.transaction.settle(deadline)? {
            self.waiting.held_until = Some(Instant::now() + began.elapsed() * 4);
            return Ok(());
        }
        self.transaction.commit()?;
        (self.waiting.held_until, self.waiting.side) = (None, None);
        self.waiting.oldest = self.waiting.items.iter().find_map(|item| item.since);
        Ok(())
    }

    /// Stores what no message brings about. It waits for a moment between transactions.
    fn keep_books(&mut self, is_last: bool) -> Result<()> {
        let Self { waiting, transaction, store, state, .. } = self;
        let Some(rest) = waiting.rest.filter(|_| !transaction.is_open) else { return Ok(()) };
        let is_waiting = transaction.tables.has_missing() && !waiting.is_copying;
        waiting.missing_since = is_waiting.then(|| waiting.missing_since.unwrap_or_else(Instant::now));
        let is_overdue = waiting.missing_since.is_some_and(|since| is_last || rest > since + MISSING_GRACE);
        if !(is_last || is_overdue || waiting.state_saved_at.is_none_or(|at| at.elapsed() > SAVE_STATE_EVERY)) {
            return Ok(());
        }
        let lacking = if is_overdue { transaction.tables.take_missing() } else { Vec::new() };
        let mut entries: Vec<_> =
            lacking.iter().map(|table| store.warning_entry(&table.to_string(), MISSING)).collect();
        state.caught_up_at = Timestamp::now().checked_sub(rest.elapsed()).ok();
        entries.push(store.state_entry(state));
        waiting.state_saved_at = Some(Instant::now());
        transaction.save(&entries)?;
        transaction.commit()
    }
}

fn restart_if(must: bool, table: &TableName) -> Result<()> {
    let cause = || format!("table {table} had to be altered within one of the source's transactions");
    if must { Err(Error::new(Kind::Cancelled, cause())) } else { Ok(()) }
}
