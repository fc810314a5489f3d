//! Warns of the rules that would hide a column that is not there: a mistyped name leaves the values in the clear.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cancel::Cancel;
use crate::config::{Layout, Settings, WholeMatch};
use crate::error::{Error, Result};
use crate::model::{Storage, Table, TableName, TableState, TableStates};
use crate::reader::{self, hiding::ColumnRules};
use crate::stats::{Level, Stats};

/// The least time between two readings of the catalog.
const PAUSE: Duration = Duration::from_secs(1);

/// `tables` are all that are published.
pub fn absent_columns<'a>(tables: impl Iterator<Item = &'a Arc<Table>>, settings: &Settings) -> Vec<Error> {
    const FIX: &str = "correct the name if it is mistyped; keep the rule of a column that is still to come, and remove \
                       that of a dropped one once the publisher has caught up";
    let (mut causes, mut patterns) = (Vec::new(), debezium_patterns(settings));
    for table in tables {
        let (name, rules) = (&table.name, ColumnRules::new(&table.name, settings));
        let absent = rules.absent(table).into_iter();
        causes.extend(
            absent.map(|(rule, column)| format!("`{rule}` names the column {column:?}, which {name} does not have")),
        );
        patterns.retain(|(_, pattern)| {
            !table.columns.iter().any(|column| pattern.matches_in_any_case(&rules.debezium_name(&column.name)))
        });
    }
    causes.extend(patterns.into_iter().map(|(rule, pattern)| {
        format!("`{rule}` names '{}', which matches no column of a published table", String::from(pattern))
    }));
    causes.into_iter().map(|cause| Error::settings(cause, FIX)).collect()
}

fn debezium_patterns(settings: &Settings) -> Vec<(&'static str, WholeMatch)> {
    let style = &settings.debezium;
    let all = (style.columns.iter().map(|pattern| ("debezium.columns", pattern)))
        .chain(style.exclude_columns.iter().map(|pattern| ("debezium.exclude_columns", pattern)))
        .chain(style.stars.iter().map(|rule| ("debezium.stars", &rule.columns)))
        .chain(style.hashes.iter().map(|rule| ("debezium.hashes", &rule.columns)))
        .chain(style.cut.iter().map(|rule| ("debezium.cut", &rule.columns)))
        .filter(|_| settings.uses_layout(Layout::Debezium));
    all.flat_map(|(rule, pattern)| pattern.alternatives().into_iter().map(move |one| (rule, one))).collect()
}

/// Keeps those warnings in `status`. It describes a table again when a catalog scan has found it changed.
pub struct AbsentColumns<'a> {
    settings: &'a Settings,
    stats: &'a Stats,
    cancel: &'a Cancel,
    has_patterns: bool,
    /// Only those that a rule speaks of.
    tables: BTreeMap<TableName, Arc<Table>>,
    scanned: BTreeMap<TableName, Option<Storage>>,
    outdated: BTreeSet<TableName>,
    described_at: Instant,
    notices: BTreeSet<String>,
}

impl<'a> AbsentColumns<'a> {
    pub fn new(
        (settings, stats, cancel): (&'a Settings, &'a Stats, &'a Cancel),
        tables: &[Arc<Table>],
        states: &TableStates,
    ) -> Self {
        let (scanned, outdated, notices) = Default::default();
        let (has_patterns, described_at) = (!debezium_patterns(settings).is_empty(), Instant::now());
        let mut this = Self {
            settings,
            stats,
            cancel,
            has_patterns,
            tables: BTreeMap::new(),
            scanned,
            outdated,
            described_at,
            notices,
        };
        let ruled = tables.iter().filter(|table| this.has_rules(&table.name));
        this.tables = ruled.map(|table| (table.name.clone(), table.clone())).collect();
        this.scanned = this
            .tables
            .keys()
            .map(|name| (name.clone(), states.get(name).and_then(|state| state.storage.clone())))
            .collect();
        this.report();
        this
    }

    fn has_rules(&self, table: &TableName) -> bool {
        self.settings.reader.matches(table)
            && (self.has_patterns || ColumnRules::new(table, self.settings).names_columns())
    }

    /// To be called with each state that has changed.
    pub fn note(&mut self, table: &TableName, state: &TableState) {
        if self.scanned.get(table) != Some(&state.storage) && self.has_rules(table) {
            self.scanned.insert(table.clone(), state.storage.clone());
            self.outdated.insert(table.clone());
        }
    }

    #[inline]
    pub fn refresh(&mut self) {
        if self.outdated.is_empty() || self.described_at.elapsed() < PAUSE {
            return;
        }
        // A warning is no reason to interrupt the stream, and the tables stay outdated.
        if let Err(error) = self.describe() {
            tracing::debug!("cannot compare the rules with the tables' columns: {}", error.cause);
        }
        self.described_at = Instant::now();
        self.report();
    }

    fn describe(&mut self) -> Result<()> {
        let mut catalog = reader::database(self.settings, self.cancel)?.connect(self.cancel)?;
        while let Some(name) = self.outdated.first().cloned() {
            match catalog.describe(&name)? {
                Some(table) => self.tables.insert(name.clone(), table),
                None => self.tables.remove(&name),
            };
            self.outdated.remove(&name);
        }
        Ok(())
    }

    fn report(&mut self) {
        let problems = absent_columns(self.tables.values(), self.settings);
        let raised: BTreeSet<_> = problems.iter().map(|error| error.cause.clone()).collect();
        self.notices.difference(&raised).for_each(|key| self.stats.clear_notice(key));
        self.notices = raised;
        for Error { cause, fix, .. } in problems {
            self.stats.notice(cause.clone(), Level::Warning, cause, fix.unwrap_or_default());
        }
    }
}

impl Drop for AbsentColumns<'_> {
    fn drop(&mut self) {
        self.notices.iter().for_each(|key| self.stats.forget_notice(key));
    }
}
