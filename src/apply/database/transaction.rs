//! The open transaction in the target: its rows, its offsets, and its dead letters.
//!
//! Invariant: an item's offset is noted only with its effect, and `commit` is the only way in which either gets out.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::parking::{Parked, Parking, Sorting};
use super::pending::{Pending, Work};
use crate::apply::refusal::refused;
use crate::apply::tables::Tables;
use crate::crash::crash_point;
use crate::error::{Error, Result};
use crate::model::{Offsets, Op, Partition, Position, Progress, TableName};
use crate::stats::{Stats, Tally};
use crate::target::state::Store;
use crate::target::{Entry, Refusal, Session, batch};

/// After inserts have met rows that were there, so many runs do not count on free keys.
const CAUTIOUS_RUNS: u32 = 16;
/// Each pass over the parked changes may free only one of a chain.
const MOST_PASSES: usize = 8;

pub struct Transaction<'a> {
    pub session: Box<dyn Session>,
    pub tables: Tables<'a>,
    store: &'a Store,
    stats: &'a Stats,
    keeps_dead_letters: bool,
    /// For parked changes.
    memory: usize,
    pub is_open: bool,
    /// As committed.
    pub offsets: Offsets,
    progress: BTreeMap<Arc<Partition>, Progress>,
    tally: Tally,
    pub touched: BTreeSet<TableName>,
    pub parking: Parking,
    has_snapshot_rows: bool,
    cautious_runs: u32,
    /// Since when a deferred or suspended constraint has not held.
    broken_since: Option<Instant>,
}

impl<'a> Transaction<'a> {
    pub fn new(
        session: Box<dyn Session>,
        (tables, offsets): (Tables<'a>, Offsets),
        (store, stats): (&'a Store, &'a Stats),
        keeps_dead_letters: bool,
        memory: usize,
    ) -> Self {
        let (progress, tally, touched, parking) = Default::default();
        Self {
            session,
            tables,
            store,
            stats,
            keeps_dead_letters,
            memory,
            is_open: false,
            offsets,
            progress,
            tally,
            touched,
            parking,
            has_snapshot_rows: false,
            cautious_runs: 0,
            broken_since: None,
        }
    }

    pub fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_open, true) { Ok(()) } else { self.session.begin() }
    }

    pub fn save(&mut self, entries: &[Entry]) -> Result<()> {
        self.begin()?;
        if entries.is_empty() { Ok(()) } else { self.store.save(&mut *self.session, entries) }
    }

    /// Truncates that follow each other are run together, as the source ran them.
    pub fn write(&mut self, items: impl Iterator<Item = Pending>) -> Result<()> {
        self.begin()?;
        let (mut run, mut truncates) = (Vec::with_capacity(items.size_hint().0), Vec::new());
        for item in items {
            self.has_snapshot_rows |= item.stamp.position.is_some_and(|position| position.is_snapshot_row());
            match item.work {
                Work::Truncate(_) => {
                    self.write_run(std::mem::take(&mut run))?;
                    truncates.push(item);
                }
                Work::Nothing if !truncates.is_empty() => truncates.push(item),
                _ => {
                    self.truncate(std::mem::take(&mut truncates))?;
                    run.push(item);
                }
            }
        }
        self.write_run(run)?;
        self.truncate(truncates)?;
        crash_point("target-written");
        Ok(())
    }

    fn truncate(&mut self, items: Vec<Pending>) -> Result<()> {
        let mut tables = BTreeMap::new();
        for item in &items {
            let Work::Truncate(to) = &item.work else { continue };
            let (name, position) = (&to.table.name, item.stamp.position.map(|it| Position { part: u16::MAX, ..it }));
            self.tables.edit(name, |record| (record.truncated, record.missing) = (position, BTreeSet::new()));
            self.store.clear_warning(&mut *self.session, &name.to_string(), None)?;
            self.touched.insert(name.clone());
            tables.insert(name, &to.table);
        }
        if !tables.is_empty() {
            let is_kept =
                |parked: &Parked| parked.item.entry().is_none_or(|entry| !tables.contains_key(&entry.to.table.name));
            let (kept, void): (Vec<_>, Vec<_>) = self.parking.take().into_iter().partition(is_kept);
            kept.into_iter().for_each(|parked| self.parking.push(parked));
            self.note(void.iter().map(|parked| &parked.item))?;
            self.session.truncate(&Vec::from_iter(tables.into_values()))?;
        }
        self.note(items.iter())
    }

    fn write_run(&mut self, items: Vec<Pending>) -> Result<()> {
        let entries: Vec<_> = items.iter().filter_map(Pending::entry).collect();
        for run in entries.chunk_by(|one, next| Rc::ptr_eq(&one.to, &next.to)) {
            if !self.touched.contains(&run[0].to.table.name) {
                self.touched.insert(run[0].to.table.name.clone());
            }
        }
        if self.parking.all.is_empty() {
            let expects_rows = self.cautious_runs > 0;
            self.cautious_runs = self.cautious_runs.saturating_sub(1);
            match batch::write(&mut *self.session, &entries, expects_rows)? {
                Ok(mut missing) => {
                    missing.sort_unstable();
                    self.tables.note_missing(&entries, &missing);
                    return self.note(items.iter());
                }
                Err(refusal) if refusal.is_conflict => self.cautious_runs = CAUTIOUS_RUNS,
                Err(_) => {}
            }
        }
        let mut items: Vec<_> =
            items.into_iter().map(|item| Parked { item, refusal: None, since: Instant::now() }).collect();
        while !items.is_empty() {
            items = self.sift(items, self.parking.all.is_empty())?;
            if self.parking.is_full(self.memory) {
                self.clear_parking()?;
            }
        }
        Ok(())
    }

    /// Writes what the database takes, and parks or rejects the others. Returns the items that it has not come to.
    /// With `may_commit`, a stop first commits the whole transactions before the refused change.
    fn sift(&mut self, mut items: Vec<Parked>, may_commit: bool) -> Result<Vec<Parked>> {
        let places: Vec<_> = (0..items.len()).filter(|&place| items[place].item.entry().is_some()).collect();
        let entries: Vec<_> = items.iter().filter_map(|parked| parked.item.entry()).collect();
        let mut sorting = Sorting::new(&self.parking, !self.keeps_dead_letters);
        self.session.execute("SAVEPOINT cdc_sift")?;
        let (mut missing, done) = batch::sift(&mut *self.session, &entries, &mut sorting)?;
        let Sorting { parked, refused: rejected, .. } = sorting;
        if let Some((number, refusal)) = rejected.first().filter(|_| !self.keeps_dead_letters) {
            let error = refused(&entries[*number].to.table.name, &items[places[*number]].item.stamp, &refusal.cause);
            if let Some(whole) =
                items[..=places[*number]].iter().rposition(|it| it.item.follows_whole).filter(|_| may_commit)
            {
                self.session.execute("ROLLBACK TO SAVEPOINT cdc_sift")?;
                self.write_run(items.into_iter().take(whole).map(|parked| parked.item).collect())?;
                if self.settle(None)? {
                    self.commit()?;
                }
            }
            return Err(error);
        }
        self.session.execute("RELEASE SAVEPOINT cdc_sift")?;
        missing.sort_unstable();
        self.tables.note_missing(&entries[..done], &missing);
        let rest = items.split_off(places.get(done).copied().unwrap_or(items.len()));
        rejected.into_iter().for_each(|(number, refusal)| reject(&mut items[places[number]].item, &refusal));
        let mut parked: BTreeMap<_, _> =
            parked.into_iter().map(|(number, refusal)| (places[number], refusal)).collect();
        let mut written = Vec::new();
        for (place, item) in items.into_iter().enumerate() {
            match parked.remove(&place) {
                Some(refusal) => self.parking.push(Parked { refusal, ..item }),
                None => written.push(item.item),
            }
        }
        self.note(written.iter()).map(|()| rest)
    }

    /// Tries the parked changes again, for as long as that helps. Returns whether it has stopped helping.
    fn retry_parked(&mut self) -> Result<bool> {
        for _ in 0..MOST_PASSES {
            let mut items = self.parking.take();
            let count = items.len();
            while !items.is_empty() {
                items = self.sift(items, false)?;
            }
            if self.parking.all.is_empty() || self.parking.all.len() == count {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Leaves no change parked: their tables' foreign keys are suspended, and what is refused even then is so for good.
    pub fn clear_parking(&mut self) -> Result<()> {
        if !self.parking.all.is_empty() {
            self.session.suspend_foreign_keys(&Vec::from_iter(&self.parking.tables()))?;
            self.retry_parked()?;
            while !self.parking.all.is_empty() {
                self.reject_parked(Instant::now())?;
            }
        }
        Ok(())
    }

    /// Those that have been refused since before this moment.
    fn reject_parked(&mut self, before: Instant) -> Result<()> {
        let mut has_rejected = false;
        for mut parked in self.parking.take() {
            let Some(refusal) = parked.refusal.as_ref().filter(|_| parked.since <= before) else {
                self.parking.push(parked);
                continue;
            };
            if let Some(entry) = parked.item.entry().filter(|_| !self.keeps_dead_letters) {
                return Err(refused(&entry.to.table.name, &parked.item.stamp, &refusal.cause));
            }
            reject(&mut parked.item, refusal);
            self.note([&parked.item].into_iter())?;
            has_rejected = true;
        }
        if has_rejected { self.retry_parked().map(drop) } else { Ok(()) }
    }

    /// Whether all constraints hold, so that the transaction can be committed. What has not held since before `deadline` is
    /// refused for good.
    pub fn settle(&mut self, deadline: Option<Instant>) -> Result<bool> {
        if !self.parking.all.is_empty() && !self.retry_parked()? {
            self.clear_parking()?;
        }
        // A row may refer to one that was deleted before its table's snapshot. Only the change that waits behind it mends that.
        let is_blocking = |parked: &Parked| parked.refusal.is_none() && parked.item.stamp.position.is_some();
        if (self.has_snapshot_rows || !self.keeps_dead_letters) && self.parking.all.iter().any(is_blocking) {
            self.session.suspend_foreign_keys(&Vec::from_iter(&self.parking.tables()))?;
            self.retry_parked()?;
        }
        deadline.map(|deadline| self.reject_parked(deadline)).transpose()?;
        if !self.parking.all.is_empty() {
            return Ok(false);
        }
        match self.session.check_constraints()? {
            Ok(()) => Ok(true),
            Err(refusal) if Some(*self.broken_since.get_or_insert_with(Instant::now)) <= deadline => Err(Error::stop(
                format!("the target's constraints do not hold for all that the topics have: {}", refusal.cause),
                "add the table that it refers to to consumer.topics, or insert the rows that are missing, or drop the constraint",
            )),
            Err(_) => Ok(false),
        }
    }

    /// Counts items whose effect is in the transaction, and stores their dead letters and warnings.
    fn note<'i>(&mut self, items: impl Iterator<Item = &'i Pending>) -> Result<()> {
        let (mut own, mut last) = (Vec::new(), None::<(&Arc<Partition>, Progress)>);
        let mut advance = |(partition, progress): (&Arc<Partition>, Progress)| {
            let stored = || {
                self.offsets
                    .get(&(partition.topic.clone(), partition.number))
                    .filter(|(_, id)| *id == partition.topic_id)
            };
            let first = || Progress { next: 0, position: stored().and_then(|(stored, _)| stored.position) };
            let known = self.progress.entry(partition.clone()).or_insert_with(first);
            *known = Progress { next: known.next.max(progress.next), position: known.position.max(progress.position) };
        };
        for Pending { stamp, work, counted, since, received, follows_whole, .. } in items {
            let progress = Progress { next: stamp.offset + 1, position: stamp.position };
            let earlier = last.replace((&stamp.partition, progress));
            let is_passed = |(partition, earlier): &(&Arc<Partition>, Progress)| {
                Arc::ptr_eq(partition, &stamp.partition)
                    && earlier.next <= progress.next
                    && earlier.position <= progress.position
            };
            earlier.filter(|earlier| !is_passed(earlier)).into_iter().for_each(&mut advance);
            if let Some((counter, op, length)) = *counted {
                self.tally.add(counter, op.filter(|_| !matches!(work, Work::Reject(_))), length);
                since
                    .iter()
                    .filter(|_| *follows_whole && op != Some(Op::Snapshot))
                    .for_each(|&at| self.tally.source_commit(at));
            }
            match work {
                Work::Reject(cause) => {
                    self.stats.renew_notice(crate::target::state::REJECTED);
                    own.push(self.store.rejected_entry(stamp, cause, received.as_deref()));
                }
                Work::Warn(subject, cause) => own.push(self.store.warning_entry(subject, cause)),
                _ => {}
            }
        }
        last.into_iter().for_each(advance);
        self.save(&own)
    }

    /// To be called only after `settle` has agreed.
    pub fn commit(&mut self) -> Result<()> {
        let mut entries: Vec<_> = self.tables.take_unsaved().map(|record| self.store.record_entry(record)).collect();
        let progress = std::mem::take(&mut self.progress);
        entries.extend(
            progress
                .iter()
                .map(|(it, &progress)| self.store.offset_entry((&it.topic, it.number), progress, &it.topic_id)),
        );
        self.save(&entries)?;
        crash_point("target-before-commit");
        self.session.execute("COMMIT")?;
        crash_point("target-after-commit");
        let position = progress.values().filter_map(|progress| progress.position).max();
        self.offsets.extend(
            progress.into_iter().map(|(it, progress)| ((it.topic.clone(), it.number), (progress, it.topic_id.clone()))),
        );
        (self.is_open, self.touched, self.broken_since, self.has_snapshot_rows) = (false, BTreeSet::new(), None, false);
        self.stats.committed(&mut self.tally);
        position.iter().for_each(|position| self.stats.checkpointed(position.commit, Some(*position)));
        Ok(())
    }

    /// How long a constraint may wait for a message that has not been published yet.
    pub const GRACE: Duration = Duration::from_secs(3);
}

fn reject(item: &mut Pending, refusal: &Refusal) {
    let table = item.entry().map(|entry| entry.to.table.name.to_string()).unwrap_or_default();
    item.work = Work::Reject(format!("table {table} does not take it: {}", refusal.cause));
}
