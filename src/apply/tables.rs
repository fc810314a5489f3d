//! What a run knows of the target's tables, and which binding each version of a source's table has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Binding, Fitting, Mapping};
use crate::config::{Settings, TargetMode};
use crate::error::{Error, Result};
use crate::model::{Op, Partition, Position, RowChange, Stamp, TableName, TableShape};
use crate::stats::{CounterId, Level, Stats};
use crate::target::state::TableRecord;
use crate::target::{Catalog, Destination, Entry, Write};

/// Somebody may alter a table by hand, so that it would round what it used to take.
const DESCRIBE_EVERY: Duration = Duration::from_secs(30);
/// A record is stored whole at each change.
const MOST_MISSING: usize = 2048;
/// How long a row that an update has not found may take to follow, if no checkpoint tells of a snapshot.
pub const MISSING_GRACE: Duration = Duration::from_secs(10);
pub const MISSING: &str = "updates or deletes have not found their rows";

pub struct Bound {
    /// None for a delete or a truncate of a table that the target does not have.
    pub binding: Option<Binding>,
    pub table: TableName,
    pub counter: CounterId,
    /// It was made for a message that is older than the table, and holds only below this position.
    until: Option<Position>,
    /// They keep their addresses from being used again.
    _of: (Arc<TableShape>, Arc<Partition>),
}

/// The shape, the partition, whether the shape is partial, and whether the change is a truncate.
type Version = (*const TableShape, *const Partition, bool, bool);

pub struct Tables<'a> {
    settings: &'a Settings,
    stats: &'a Stats,
    pub records: BTreeMap<TableName, TableRecord>,
    /// The records that differ from those stored.
    unsaved: BTreeSet<TableName>,
    destinations: HashMap<TableName, Rc<Destination>>,
    bound: HashMap<Version, Rc<Bound>>,
    last: Option<(Version, Rc<Bound>)>,
    described_at: Instant,
    /// Whether any record has missing rows.
    has_missing: bool,
}

fn version(change: &RowChange, stamp: &Stamp) -> Version {
    (Arc::as_ptr(&change.shape), Arc::as_ptr(&stamp.partition), change.is_partial, change.op == Op::Truncate)
}

impl<'a> Tables<'a> {
    pub fn new(settings: &'a Settings, stats: &'a Stats, records: Vec<TableRecord>) -> Self {
        let records: BTreeMap<_, _> = records.into_iter().map(|it| (it.table.clone(), it)).collect();
        let has_missing = records.values().any(|record| !record.missing.is_empty());
        let (unsaved, destinations, bound) = Default::default();
        Self {
            settings,
            stats,
            records,
            unsaved,
            destinations,
            bound,
            last: None,
            described_at: Instant::now(),
            has_missing,
        }
    }

    /// For a table that keeps its record itself, which may be later than the one that the run began with.
    #[cfg(feature = "lake")]
    pub fn adopt(&mut self, record: TableRecord) {
        self.has_missing |= !record.missing.is_empty();
        self.records.insert(record.table.clone(), record);
    }

    #[inline]
    pub fn bound(&mut self, change: &RowChange, stamp: &Stamp) -> Option<Rc<Bound>> {
        let version = version(change, stamp);
        if self.last.as_ref().is_none_or(|(last, _)| *last != version) {
            self.last = Some((version, self.bound.get(&version)?.clone()));
        }
        let (_, bound) = self.last.as_ref()?;
        (bound.until.is_none() || stamp.position < bound.until).then(|| bound.clone())
    }

    pub fn fitting<'f>(&self, change: &'f RowChange, stamp: &Stamp, catalog: &mut dyn Catalog) -> Result<Fitting<'f>>
    where
        'a: 'f,
    {
        let (target, topic) = (super::section(self.settings)?, &stamp.partition.topic);
        let mut mapping = Mapping::new(&change.shape, topic, self.settings, catalog.traits())?;
        // A truncate may carry columns and a key that only fit the table once it is empty.
        if change.op == Op::Truncate {
            mapping.shape.key.clear();
        }
        let name = &mapping.shape.name;
        let mut record = self.records.get(name).cloned();
        if record.as_ref().is_none_or(|record| !record.topics.contains(topic)) {
            catalog.require_sole_writer(name, topic)?;
            // The positions of another publisher's topic do not compare.
            record.iter_mut().for_each(|record| (record.since, record.truncated) = (None, None));
        }
        let table =
            self.destinations.get(name).map_or_else(|| catalog.describe(name), |it| Ok(Some(it.table.clone())))?;
        let is_partial = change.is_partial || change.op == Op::Truncate;
        let mut fitting = Fitting::new(target, (&change.shape, is_partial, stamp.position), mapping, record, table)?;
        fitting.record.topics.insert(topic.clone());
        Ok(fitting)
    }

    pub fn destination(&self, table: &TableName) -> Option<&Rc<Destination>> {
        self.destinations.get(table)
    }

    /// Takes the topic from any other table that the same source's table has gone to. Returns a warning if there was one.
    pub fn take_over(&mut self, record: &TableRecord, topic: &str) -> Option<String> {
        let is_former = |it: &&mut TableRecord| {
            it.table != record.table && it.source.name == record.source.name && it.topics.contains(topic)
        };
        let former = self.records.values_mut().find(is_former)?;
        former.topics.remove(topic);
        self.unsaved.insert(former.table.clone());
        (record.mode == TargetMode::Mirror)
            .then(|| format!("earlier changes of its source went to table {}", former.table))
    }

    /// Takes over the outcome of a fitting.
    pub fn enter(
        &mut self,
        fitting: Fitting<'_>,
        binding: Option<Binding>,
        (change, stamp): (&RowChange, &Stamp),
    ) -> Rc<Bound> {
        let (name, record) = (fitting.record.table.clone(), fitting.record);
        let until = record.since.filter(|_| fitting.is_older);
        if let Some(Binding { to, mode, .. }) = &binding {
            let known = self.records.get(&name);
            let is_other_version = known.is_some_and(|known| known.since != record.since);
            let is_truncate = change.op == Op::Truncate && *mode == TargetMode::Mirror;
            let is_same_table = self.destinations.get(&name).is_some_and(|known| is_truncate || Rc::ptr_eq(known, to));
            self.unsaved.extend((known != Some(&record)).then(|| name.clone()));
            self.records.insert(name.clone(), record);
            if !is_same_table || is_other_version {
                self.forget(&name);
                self.destinations.insert(name.clone(), to.clone());
                self.advise(to);
            }
        }
        let counter = self.stats.counter(&stamp.partition.topic, Some(&change.shape.name));
        let bound = Rc::new(Bound {
            binding,
            table: name,
            counter,
            until,
            _of: (change.shape.clone(), stamp.partition.clone()),
        });
        self.bound.insert(version(change, stamp), bound.clone());
        self.last = None;
        bound
    }

    fn advise(&self, to: &Destination) {
        let name = &to.table.name;
        let [triggers, index] = ["triggers", "index"].map(|what| format!("{what} of {name}"));
        match to.table.triggers() {
            Some(Error { cause, fix, .. }) => {
                self.stats.notice(triggers, Level::Warning, cause, fix.unwrap_or_default())
            }
            None => self.stats.clear_notice(triggers),
        }
        // For a lake, the target keeps the index itself.
        let is_lake = self.settings.target.as_ref().is_some_and(|target| target.is_lake());
        if to.key.is_empty() || to.is_key_indexed() || is_lake {
            self.stats.clear_notice(index);
        } else {
            let cause = format!("table {name} has no index on its key, so each change reads all of it");
            self.stats.notice(index, Level::Ok, cause, "give it a primary key or a unique index");
        }
    }

    /// Has the table described anew.
    pub fn forget(&mut self, table: &TableName) {
        self.destinations.remove(table);
        self.bound.retain(|_, bound| bound.table != *table);
        self.last = None;
    }

    /// To be called when no change is on its way to a table. Returns whether the bindings have been dropped.
    pub fn expire(&mut self) -> bool {
        let is_due = self.described_at.elapsed() > DESCRIBE_EVERY;
        if is_due {
            (self.destinations, self.bound, self.last) = Default::default();
            self.described_at = Instant::now();
        }
        is_due
    }

    pub fn edit<T>(&mut self, table: &TableName, edit: impl FnOnce(&mut TableRecord) -> T) -> Option<T> {
        self.unsaved.insert(table.clone());
        self.records.get_mut(table).map(edit)
    }

    /// Notes which of the entries have not found their rows, and which have made up for that. `missing` is sorted.
    pub fn note_missing(&mut self, entries: &[&Entry], missing: &[usize]) {
        self.has_missing |= !missing.is_empty() && !self.settings.consumer.only_updates();
        for (number, entry) in entries.iter().enumerate().filter(|_| self.has_missing) {
            let is_missing = missing.binary_search(&number).is_ok();
            let mends = !entry.to.key.is_empty()
                && !matches!(entry.write, Write::Patch(_) | Write::Move { is_whole: false, .. });
            let record =
                self.records.get_mut(&entry.to.table.name).filter(|it| is_missing || (mends && !it.missing.is_empty()));
            let Some((record, row)) = record.zip(entry.rows().last()) else { continue };
            // Zero stands for all that have found no room, and is never made up for.
            let has_changed = match is_missing {
                true => record.missing.insert(if record.missing.len() < MOST_MISSING { entry.digest(row) } else { 0 }),
                false => record.missing.remove(&entry.digest(row)),
            };
            self.unsaved.extend(has_changed.then(|| record.table.clone()));
        }
    }

    pub fn has_missing(&self) -> bool {
        self.has_missing
    }

    /// Gives up waiting for the rows that are missing. Returns their tables.
    pub fn take_missing(&mut self) -> Vec<TableName> {
        let lacking = self
            .records
            .values_mut()
            .filter_map(|it| (!std::mem::take(&mut it.missing).is_empty()).then(|| it.table.clone()));
        let tables: Vec<_> = lacking.collect();
        self.unsaved.extend(tables.iter().cloned());
        self.has_missing = false;
        tables
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = &TableRecord> {
        std::mem::take(&mut self.unsaved).into_iter().filter_map(|table| self.records.get(&table))
    }
}
