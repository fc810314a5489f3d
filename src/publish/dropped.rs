//! Keeps the tables that are gone from piling up.
//!
//! Invariant: a state is forgotten only at a start, and only if all that it would still do is have a later table of its name
//! begin with a truncate, which the filter of forgotten names then does. A run in which many tables have gone ends by
//! itself, so that the next start frees their plans, routes and topic handles too.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::{Settings, SnapshotMethod};
use crate::model::{OutboxSnapshot, Table, TableName, TableState, TableStates};
use crate::reader::hiding::ColumnRules;
use crate::stats::Stats;

/// Fewer tables are not worth forgetting.
const MANY: usize = 100;
/// A run lasts at least so many times as long as its start took.
const RUN_PER_START: u32 = 10;
/// With so many times the usual number, not even a snapshot that can be resumed is waited for.
const OVERDUE: usize = 10;

pub struct Dropped {
    /// Those that have gone and are not forgotten yet, without the ones that the start had to keep.
    names: HashSet<TableName>,
    kept: HashSet<TableName>,
    limit: usize,
    began: Instant,
    start_took: Option<Duration>,
    is_ending: bool,
}

impl Dropped {
    /// At a start that `began` then. `tables` are those that are there today.
    pub fn forget(
        began: Instant,
        tables: &[Arc<Table>],
        states: &mut TableStates,
        (settings, stats): (&Settings, &Stats),
    ) -> Self {
        let there: HashSet<_> = tables.iter().map(|table| &table.name).collect();
        let gone = states.iter().filter(|(name, state)| state.is_gone() && !there.contains(name));
        let (mut names, mut kept) = (HashSet::new(), HashSet::new());
        for (name, state) in gone {
            if must_stay(name, state, settings) { &mut kept } else { &mut names }.insert(name.clone());
        }
        if names.len() + kept.len() >= MANY {
            stats.forget_tables(&names.iter().chain(&kept).cloned().collect::<BTreeSet<_>>());
        }
        if names.len() >= MANY {
            tracing::info!("forgetting {} tables that are gone; their topics stay", names.len());
            names.drain().for_each(|name| states.forget(&name));
        }
        Self { names, kept, limit: MANY.max(tables.len() / 4), began, start_took: None, is_ending: false }
    }

    /// To be called with each state that has changed.
    pub fn note(&mut self, table: &TableName, state: &TableState) {
        if !state.is_gone() {
            self.names.remove(table);
            self.kept.remove(table);
        } else if !self.kept.contains(table) {
            self.names.insert(table.clone());
        }
    }

    /// To be asked between transactions: whether the run is to end now. A snapshot that cannot be resumed is waited for.
    pub fn ends_run(&mut self, states: &TableStates, settings: &Settings) -> bool {
        let start_took = *self.start_took.get_or_insert_with(|| self.began.elapsed());
        if !self.is_ending && self.names.len() >= self.limit && self.began.elapsed() > start_took * RUN_PER_START {
            let may_interrupt = self.names.len() >= self.limit * OVERDUE
                && settings.snapshot.method == SnapshotMethod::Chunks
                && !settings.reader.polls();
            self.is_ending = states.due().all(|(_, state)| may_interrupt && !state.key.is_empty());
        }
        self.is_ending
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending
    }
}

/// Whether the state of a table that is gone guards more than its topic's old rows.
fn must_stay(name: &TableName, state: &TableState, settings: &Settings) -> bool {
    let rules = ColumnRules::new(name, settings);
    // If the table comes back, its hidden columns may have other names.
    let hid_values = state.columns.as_ref().is_some_and(|known| {
        !known.hidden.is_empty() || known.is_presumed || known.names.iter().any(|column| rules.hides(column))
    });
    // An outbox that comes back must not have its events published again.
    let is_outbox = settings.table(name).outbox.is_some()
        || state.outbox_snapshot.as_ref().is_some_and(|snapshot| *snapshot != OutboxSnapshot::Interrupted);
    let is_drop_untold =
        state.outline.is_some() && settings.schema_changes.topic.is_some() && settings.reader.matches(name);
    hid_values || is_outbox || is_drop_untold
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{KnownColumns, Storage};

    fn name(table: &str) -> TableName {
        TableName::new("s", table)
    }

    fn with_gone(count: usize) -> TableStates {
        let mut states = TableStates::default();
        (0..count).for_each(|number| states.edit(&name(&format!("t{number}")), |state| state.unfollow(None)));
        states
    }

    fn start(states: &mut TableStates, tables: &[Arc<Table>], settings: &Settings) -> Dropped {
        Dropped::forget(Instant::now(), tables, states, (settings, &Stats::new("shop")))
    }

    #[test]
    fn only_the_states_that_guard_nothing_else_are_forgotten() {
        let settings = Settings::from_toml(
            "[[table]]\nmatch = 's.outbox'\noutbox = {}\n[[table]]\nmatch = 's.ruled'\nexclude_columns = ['ssn']",
        );
        let mut states = with_gone(MANY);
        let columns = KnownColumns { names: vec!["ssn".into()], ..KnownColumns::default() };
        let hidden = KnownColumns { hidden: ["ssn".into()].into(), ..columns.clone() };
        states.edit(&name("aside"), |state| state.unfollow(Some("it is no longer in the publication".into())));
        states.edit(&name("back"), |state| state.unfollow(None));
        states.edit(&name("excluded"), |state| state.storage = Some(Storage::default()));
        states.edit(&name("followed"), |state| state.followed = true);
        states.edit(&name("hid"), |state| state.columns = Some(hidden));
        states.edit(&name("outbox"), |state| state.unfollow(None));
        states.edit(&name("ruled"), |state| state.columns = Some(columns));
        start(&mut states, &[Arc::new(Table { name: name("back"), columns: vec![], key: vec![] })], &settings);
        let left: Vec<_> = states.iter().map(|(name, _)| &*name.table).collect();
        assert_eq!(left, ["aside", "back", "excluded", "followed", "hid", "outbox", "ruled"]);

        states.revise(&name("t7"), |_| ());
        assert!(states.get(&name("t7")).is_none());
        let has_gap = ["t7", "new"].map(|table| states.revise(&name(table), |state| state.gap));
        assert_eq!(has_gap, [true, false]);
    }

    #[test]
    fn a_run_ends_for_many_tables_but_not_during_a_snapshot() {
        let (settings, mut states) = (Settings::from_toml(""), with_gone(MANY - 1));
        let mut dropped = Dropped { start_took: Some(Duration::ZERO), ..start(&mut states, &[], &settings) };
        assert_eq!(states.iter().count(), MANY - 1);
        assert!(!dropped.ends_run(&states, &settings));
        dropped.note(&name("last"), &TableState::default());
        states.edit(&name("large"), |state| state.follow(false, true));
        assert!(!dropped.ends_run(&states, &settings));
        states.edit(&name("large"), TableState::finish_snapshot);
        assert!(dropped.ends_run(&states, &settings));
    }
}
