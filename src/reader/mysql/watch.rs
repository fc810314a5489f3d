//! Decides when the catalog is scanned, and reports the tables that are not published whole.
//!
//! Invariant: a catalog scan counts only once the stream has passed it, and only for the tables that no DDL named while it was
//! taken. So DDL on one table never keeps another from being followed or copied.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::cascade::{Cascades, unknown_keys};
use super::catalog::Catalog;
use super::catalog_scan::{self, CatalogScan, Scope};
use super::definition::Definition;
use super::effect::{Effect, ForeignKey};
use super::retention::Partitions;
use super::stream::Log;
use super::transaction::TransactionBody;
use super::{schema_drift, schema_events};
use crate::database::mysql::server_error::GRANT;
use crate::database::mysql::sql;
use crate::error::{Error, Result};
use crate::model::{LogOffset, SchemaEvent, TableName, TableStates};
use crate::reader::notices::Notices;
use crate::stats::Stats;

/// DDL is in the binlog a moment before the catalog shows it.
const AFTER_DDL: Duration = Duration::from_millis(100);
/// For a table that could not be described.
const AFTER_LOCK: Duration = Duration::from_secs(5);
/// For what the binlog does not have, catalog scans take a hundredth of the time, with pauses within these limits.
const ANYWAY: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));
/// The stream stands still during a catalog scan, so it then runs for at least so many times as long.
const STREAM_SHARE: u32 = 3;
/// A table whose columns wait for a catalog scan is suspect once DDL has spoilt so many.
const MOST_MISSES: u32 = 5;

/// DDL for one table that no catalog scan has seen.
struct Unseen {
    /// Where the last statement ended, and when the stream carried it.
    place: LogOffset,
    at: Instant,
    /// When the table last came or went.
    moved_at: Option<Instant>,
    misses: u32,
}

/// A catalog scan that waits for the stream.
struct Taken {
    scan: CatalogScan,
    keys: BTreeSet<ForeignKey>,
    /// Of the tables whose dropped partitions are retention.
    partitions: Vec<(TableName, Partitions)>,
    events: Vec<SchemaEvent>,
    /// The tables that it may show as they were before some DDL, each with whether that DDL made or removed the table.
    spoilt: BTreeMap<TableName, bool>,
}

pub struct Watch<'a> {
    log: Log<'a>,
    stats: &'a Stats,
    pub scope: Scope,
    pub cascades: Cascades,
    /// What the last catalog scan has to tell the topic of schema changes, before the next transaction.
    pub events: Vec<SchemaEvent>,
    taken: Option<Taken>,
    next: Instant,
    earliest: Instant,
    unseen: BTreeMap<TableName, Unseen>,
    has_scanned: bool,
    /// Each table's foreign keys take a statement to read, so they are kept until DDL names it, or until `keys_expire`.
    keys: BTreeMap<TableName, Vec<ForeignKey>>,
    keys_expire: Instant,
    /// The tables that the binlog has rows of, and no catalog scan had.
    strangers: BTreeSet<TableName>,
    notices: Notices,
}

impl<'a> Watch<'a> {
    pub fn new(log: Log<'a>, stats: &'a Stats, states: &TableStates) -> Self {
        let ((unseen, keys, strangers, notices), now) = (Default::default(), Instant::now());
        Self {
            log,
            stats,
            scope: Scope::new(log.server, log.settings),
            cascades: Cascades::load(states),
            events: Vec::new(),
            taken: None,
            next: now,
            earliest: now,
            unseen,
            has_scanned: false,
            keys,
            keys_expire: now,
            strangers,
            notices,
        }
    }

    /// No snapshot starts before that, so that none waits for a backlog.
    pub fn has_scanned(&self) -> bool {
        self.has_scanned
    }

    /// Whether the tables' states tell of all DDL up to `place`, but for tables that have had more since.
    pub fn is_current(&self, place: LogOffset) -> bool {
        self.has_scanned && self.unseen.values().all(|unseen| unseen.place > place)
    }

    /// To be called for each transaction, which ends at `place`.
    #[inline]
    pub fn note(&mut self, body: &TransactionBody, effects: &[Effect], place: LogOffset, states: &mut TableStates) {
        effects.iter().for_each(|effect| self.note_effect(effect, place, states));
        for table in body.tables().filter(|table| !states.get(table).is_some_and(|state| state.followed)) {
            if !self.strangers.contains(table) && self.strangers.insert(table.clone()) {
                self.scan_soon();
            }
        }
    }

    fn note_effect(&mut self, effect: &Effect, place: LogOffset, states: &mut TableStates) {
        let is_followed = |table: &TableName| states.get(table).is_some_and(|state| state.followed);
        match effect {
            Effect::Truncated(_) | Effect::Temporary(_) | Effect::AllSuspect(_) => {}
            Effect::MaybeCreated(table) if is_followed(table) => {}
            Effect::Created(table) | Effect::MaybeCreated(table) | Effect::Dropped(table) | Effect::MovedIn(table) => {
                self.note_ddl(table, place, true);
            }
            Effect::Altered(table, _) | Effect::Suspect { table, .. } => self.note_ddl(table, place, false),
            Effect::DroppedDatabase(database) => {
                let scanned = self.taken.iter().flat_map(|taken| taken.scan.tables.keys());
                let known = states.iter().map(|(name, _)| name).chain(scanned);
                let tables: Vec<_> = known.filter(|name| name.schema == *database).cloned().collect();
                tables.iter().for_each(|table| self.note_ddl(table, place, true));
            }
            Effect::Inherits { heir, from, .. } => {
                if self.cascades.is_parent(from) {
                    self.keys.clear();
                    let children = self.cascades.keys().filter(|key| key.parent.as_ref() == Some(from));
                    let children: Vec<_> = children.map(|key| key.child.clone()).collect();
                    children.iter().for_each(|child| self.note_ddl(child, place, false));
                }
                self.cascades.rename(from, heir, states);
            }
            Effect::References(key) if self.matters(&key.child) => {
                let is_known = |parent: &&TableName| is_followed(parent) || self.keys.contains_key(parent);
                let above = key.parent.as_ref().filter(|parent| !is_known(parent)).map(unknown_keys);
                self.cascades.extend(above.into_iter().chain([key.clone()]), states);
            }
            Effect::References(_) => {}
        }
    }

    fn matters(&self, table: &TableName) -> bool {
        self.scope.matches(table) || self.cascades.is_parent(table)
    }

    fn note_ddl(&mut self, table: &TableName, place: LogOffset, moves: bool) {
        self.keys.remove(table);
        if !self.matters(table) {
            return;
        }
        let at = Instant::now();
        let unseen = self.unseen.entry(table.clone()).or_insert(Unseen { place, at, moved_at: None, misses: 0 });
        (unseen.place, unseen.at, unseen.moved_at) = (place, at, moves.then_some(at).or(unseen.moved_at));
        match &mut self.taken {
            Some(taken) if taken.scan.from < place => *taken.spoilt.entry(table.clone()).or_default() |= moves,
            Some(_) => {}
            None => self.scan_soon(),
        }
    }

    fn scan_soon(&mut self) {
        self.next = self.next.min(self.earliest.max(Instant::now() + AFTER_DDL));
    }

    /// Takes a catalog scan if one is due.
    pub fn scan_if_due(&mut self, catalog: &mut Catalog, place: LogOffset, states: &mut TableStates) -> Result<()> {
        let start = Instant::now();
        if self.taken.is_none() && self.next <= start {
            let is_recent = |at: Instant| start.duration_since(at) < AFTER_DDL;
            let recent = self.unseen.iter().filter(|(_, unseen)| is_recent(unseen.at));
            let spoilt =
                recent.map(|(table, unseen)| (table.clone(), unseen.moved_at.is_some_and(is_recent))).collect();
            let mut scan = CatalogScan::take(catalog, self.log.server, self.log.settings)?;
            let followed = states.iter().filter(|(table, state)| state.followed && self.scope.matches(table));
            scan.confirm_missing(followed.map(|(table, _)| table), &mut catalog.connection)?;
            let keys = self.read_keys(&scan, catalog)?;
            self.cascades.extend(keys.iter().cloned(), states);
            self.report(&scan, catalog, states)?;
            let (mut partitions, mut events) = (Vec::new(), Vec::new());
            for table in scan.tables.keys().filter(|table| self.log.settings.retains(table)) {
                partitions.extend(Partitions::read(&mut catalog.connection, table)?.map(|read| (table.clone(), read)));
            }
            if self.scope.wants_ddl {
                events = schema_events::of_scan(&scan, states, &self.scope, &mut catalog.connection)?;
            }
            let (took, now) = (start.elapsed(), Instant::now());
            let pause = if scan.locked.is_empty() { (took * 100).clamp(ANYWAY.0, ANYWAY.1) } else { AFTER_LOCK };
            (self.next, self.earliest) = (now + pause, now + (took * STREAM_SHARE).min(pause));
            self.taken = Some(Taken { scan, keys, partitions, events, spoilt });
        }
        self.pass(place, states);
        Ok(())
    }

    /// Those of the published tables, of their parents, and so on.
    fn read_keys(&mut self, scan: &CatalogScan, catalog: &mut Catalog) -> Result<BTreeSet<ForeignKey>> {
        if self.keys_expire <= Instant::now() {
            self.keys.clear();
            self.keys_expire = Instant::now() + ANYWAY.1;
        }
        let mut met: BTreeSet<_> = scan.tables.keys().chain(&scan.locked).cloned().collect();
        let (mut waiting, mut all) = (Vec::from_iter(met.iter().cloned()), BTreeSet::new());
        while let Some(table) = waiting.pop() {
            if !self.keys.contains_key(&table) && !scan.locked.contains(&table) {
                let keys = match catalog_scan::foreign_keys(&mut catalog.connection, &table)? {
                    Ok(keys) => Some(keys),
                    Err(server_error) if server_error.is_denied() && !scan.tables.contains_key(&table) => {
                        Some(vec![unknown_keys(&table)])
                    }
                    Err(server_error) if server_error.is_denied() || server_error.is_table_unavailable() => None,
                    Err(server_error) => return Err(server_error.into()),
                };
                self.keys.extend(keys.map(|keys| (table.clone(), keys)));
            }
            let earlier = || self.cascades.keys().filter(|key| key.child == table).cloned().collect();
            let keys: Vec<_> = self.keys.get(&table).cloned().unwrap_or_else(earlier);
            waiting
                .extend(keys.iter().filter_map(|key| key.parent.clone()).filter(|parent| met.insert(parent.clone())));
            all.extend(keys);
        }
        Ok(all)
    }

    #[inline]
    pub fn pass(&mut self, place: LogOffset, states: &mut TableStates) {
        if let Some(taken) = self.taken.take_if(|taken| taken.scan.at <= place) {
            self.apply_scan(taken, states);
        }
    }

    fn apply_scan(
        &mut self,
        Taken { mut scan, mut keys, partitions, events, spoilt }: Taken,
        states: &mut TableStates,
    ) {
        self.unseen.retain(|table, _| spoilt.contains_key(table));
        for (table, unseen) in &mut self.unseen {
            unseen.misses += 1;
            if unseen.misses == MOST_MISSES
                && states.get(table).is_some_and(|state| Definition::of(state).awaits_scan())
            {
                unseen.misses = 0;
                schema_drift::suspect(states, table, "an ALTER TABLE may have rewritten its rows", true);
            }
        }
        if !spoilt.is_empty() {
            keys.extend(self.cascades.keys().cloned());
            self.scan_soon();
        }
        self.events.extend(events.into_iter().filter(|event| !spoilt.contains_key(&event.table)));
        for (table, partitions) in partitions.iter().filter(|(table, _)| !spoilt.contains_key(table)) {
            states.revise(table, |state| partitions.remember(state));
        }
        for (table, has_moved) in spoilt {
            self.keys.remove(&table);
            if has_moved {
                scan.tables.remove(&table);
                scan.locked.push(table);
            } else {
                scan.altered.insert(table);
            }
        }
        schema_drift::apply_scan(states, &scan, self.log.settings, false);
        self.cascades.replace(keys, states);
        self.has_scanned = true;
    }

    fn report(&mut self, scan: &CatalogScan, catalog: &mut Catalog, states: &TableStates) -> Result<()> {
        let mut problems = scan.table_errors(self.log.settings);
        let once_followed = states.iter().filter(|(_, state)| state.followed || state.gap || state.placement.is_some());
        for (table, _) in once_followed.filter(|(table, _)| self.scope.is_left_out_as_shadow(table)) {
            if catalog_scan::may_exist(&mut catalog.connection, table)? {
                problems.push(Error::settings(
                    format!(
                        "table {table} is no longer published, since its name is like those of gh-ost's and \
                         pt-online-schema-change's tables"
                    ),
                    format!(
                        "name {:?} in full in reader.tables, beside the other tables, or add it to reader.exclude",
                        table.to_string()
                    ),
                ));
            }
        }
        for table in std::mem::take(&mut self.strangers).into_iter().filter(|table| !scan.tables.contains_key(table)) {
            let asked = catalog.connection.try_query(&format!("SHOW COLUMNS FROM {}", sql::table(&table)))?;
            if asked.is_err_and(|server_error| server_error.is_denied()) {
                let cause = format!("the account may not read table {table}, so only its changes are published");
                problems.push(Error::stop(cause, GRANT));
                self.strangers.insert(table);
            }
        }
        self.notices.replace(problems.into_iter().map(|error| (error.cause.clone(), error)).collect(), self.stats);
        Ok(())
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.notices.forget(self.stats);
    }
}
