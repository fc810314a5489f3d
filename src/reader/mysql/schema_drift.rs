//! Keeps the tables' states in step with DDL and with scans of the catalog: tables that come and go, and whatever may
//! change rows without a row event.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::catalog::TableDescription;
use super::catalog_scan::{CatalogScan, Scope};
use super::definition::Definition;
use super::effect::{ColumnChange, Effect};
use super::names;
use super::transaction::TransactionBody;
use crate::config::Settings;
use crate::error::Result;
use crate::model::{Lineage, Table, TableName, TableState, TableStates};
use crate::reader::hiding;

const REPEAT_EVERY: Duration = Duration::from_secs(5);

/// `first` says that no catalog scan came before, so that its tables are not new ones.
pub fn apply_scan(states: &mut TableStates, scan: &CatalogScan, settings: &Settings, first: bool) {
    for described in scan.published() {
        let name = &described.table.name;
        states.revise(name, |state| {
            state.follow(first, settings.copies_at_start(name));
            compare(state, described, !scan.altered.contains(name));
        });
    }
    let is_gone =
        |name: &TableName| scan.tables.get(name).map_or(!scan.locked.contains(name), |table| table.obstacle.is_some());
    for (name, _) in states.iter().filter(|(name, state)| state.followed && names::is_shadow(name) && is_gone(name)) {
        tracing::warn!(
            "table {name} is no longer published: a name like those of gh-ost's and pt-online-schema-change's tables \
             must stand in reader.tables in full"
        );
    }
    forget(states, is_gone);
}

/// `is_settled` says that no DDL came for the table while it was described.
fn compare(state: &mut TableState, described: &TableDescription, is_settled: bool) {
    let key = key_names(&described.table);
    let has_other_key = state.key != key;
    let (cause, is_replaced) = Definition::edit(state, |definition| {
        let rekeyed = (has_other_key && !definition.columns.is_empty()).then_some("its key has changed");
        let is_replaced = definition.is_replaced;
        definition.is_replaced &= !is_settled;
        let cause =
            is_settled.then(|| definition.compare(&described.columns, &described.fields, &described.engine)).flatten();
        (cause.or(rekeyed), is_replaced)
    });
    state.set_key(&key);
    match cause {
        Some(_) if is_replaced && state.is_published() => {
            state.gap = true;
            state.snapshot_whole();
        }
        Some(cause) => state.mark_suspect(cause, true),
        None if is_replaced && is_settled => state.may_move &= state.snapshot.is_some(),
        None => {}
    }
}

fn key_names(table: &Table) -> Vec<String> {
    table.key.iter().map(|&place| table.columns[place].name.clone()).collect()
}

/// Fails if the effect takes values out from under the rules that hide them. A shadow table counts as its original.
pub fn require_hiding(effect: &Effect, states: &TableStates, scope: &Scope, settings: &Settings) -> Result<()> {
    let with_originals = |table: &TableName| {
        names::originals(table, states.iter().map(|(name, _)| name)).into_iter().chain([table.clone()])
    };
    match effect {
        Effect::Inherits { heir, from, how } if scope.matches(heir) => {
            with_originals(from).try_for_each(|from| hiding::require_rules(&from, how, heir, settings))
        }
        Effect::Altered(table, changes) => {
            for table in with_originals(table).filter(|table| scope.matches(table)) {
                for change in changes {
                    if let ColumnChange::Renamed(old, new) = change {
                        hiding::require_column_rules(&table, old, new, settings)?;
                    }
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// For an effect on tables that are to be published.
pub fn apply(states: &mut TableStates, effect: &Effect, repeats: &mut Repeats) {
    match effect {
        Effect::Truncated(_) | Effect::MaybeCreated(_) | Effect::Inherits { .. } | Effect::References(_) => {}
        Effect::Altered(_, changes) if changes.is_empty() => {}
        Effect::Altered(table, changes) => states.revise(table, |state| {
            state.accept_new_columns();
            state.lineage.iter_mut().for_each(|lineage| follow_names(lineage, changes));
            if state.followed
                && let Some(cause) = Definition::edit(state, |definition| definition.alter(changes))
            {
                state.mark_suspect(cause, true);
            }
        }),
        Effect::Suspect { table, cause, gap } => suspect(states, table, cause, *gap),
        Effect::AllSuspect(cause) => {
            let all: Vec<_> = states.iter().map(|(name, _)| name.clone()).collect();
            all.iter().for_each(|table| repeats.suspect(states, table, || cause.to_string()));
        }
        Effect::Temporary(table) => note_twin(states, table),
        Effect::Dropped(table) if states.get(table).is_some_and(TableState::is_known) => {
            states.revise(table, |state| state.unfollow(None));
        }
        Effect::Dropped(_) => {}
        Effect::DroppedDatabase(database) => forget(states, |name| name.schema == *database),
        Effect::Created(table) => states.revise(table, |state| {
            state.accept_new_columns();
            if state.followed && state.placement.is_some() {
                replace(state, "it has been dropped and made again");
            } else if state.gap {
                state.follow(false, true);
            } else {
                (state.has_snapshot, state.followed) = (state.has_snapshot || !state.followed, true);
            }
        }),
        // The next catalog scan tells a table under a new name from a view.
        Effect::MovedIn(table) => states.revise(table, |state| {
            if state.followed {
                replace(state, "another table has been renamed to its name");
            }
        }),
    }
}

fn follow_names(lineage: &mut Lineage, changes: &[ColumnChange]) {
    let (mut dropped, mut renamed) = (Vec::new(), Vec::new());
    for change in changes {
        match change {
            ColumnChange::Dropped(name) => dropped.push(name),
            ColumnChange::Renamed(old, new) => renamed.push((old, new)),
            _ => {}
        }
    }
    lineage.alter(&dropped, &renamed);
}

/// The effects that count in place of the transaction's own, if those may have been on a temporary table.
pub fn unsure_effects(body: &TransactionBody, states: &mut TableStates) -> Option<Vec<Effect>> {
    if !body.may_mean_temporary {
        return None;
    }
    let has_twin = |table| states.get(table).is_some_and(|state| Definition::of(state).has_temporary_twin);
    let is_unsure = body.effects.iter().filter_map(Effect::table).any(has_twin);
    for effect in &body.effects {
        // What has taken the name may be a temporary table.
        if let Effect::MovedIn(table) = effect {
            note_twin(states, table);
        }
    }
    is_unsure.then(|| body.effects.iter().flat_map(Effect::without_acting).collect())
}

fn note_twin(states: &mut TableStates, table: &TableName) {
    if states.get(table).is_some_and(|state| state.followed) {
        states.revise(table, |state| Definition::edit(state, |definition| definition.has_temporary_twin = true));
    }
}

pub fn suspect(states: &mut TableStates, table: &TableName, cause: &str, gap: bool) {
    if states.get(table).is_some_and(|state| state.followed) {
        states.edit(table, |state| state.mark_suspect(cause, gap));
    }
}

/// A truncate may be described by today's catalog, and so with the key of a table that has the name later on.
pub fn allow_later_key(states: &mut TableStates, truncated: &Table) {
    states.revise(&truncated.name, |state| {
        let known = Definition::of(state).columns;
        let is_known = |&place: &usize| {
            let column = &truncated.columns[place];
            known.iter().any(|old| old.name == column.name && old.declared == column.source_type.name)
        };
        if !known.is_empty() && (state.key != key_names(truncated) || !truncated.key.iter().all(is_known)) {
            allow_other_key(state);
        }
    });
}

fn replace(state: &mut TableState, cause: &str) {
    state.mark_suspect(cause, true);
    allow_other_key(state);
}

/// Until the next catalog scan, which has the table copied if its key or its values are others.
fn allow_other_key(state: &mut TableState) {
    state.may_move = true;
    Definition::edit(state, |definition| definition.is_replaced = true);
}

fn forget(states: &mut TableStates, is_gone: impl Fn(&TableName) -> bool) {
    let known = states.iter().filter(|(_, state)| state.is_known());
    let gone: Vec<_> = known.map(|(name, _)| name).filter(|name| is_gone(name)).cloned().collect();
    gone.iter().for_each(|name| states.revise(name, |state| state.unfollow(None)));
}

/// Bounds the changes of a table's state for causes that can come with every transaction. A cause that finds the table
/// suspect is stored, and counts after `REPEAT_EVERY`, or at once if the table is cleared.
pub struct Repeats {
    /// Since when each table has such a cause.
    deferred: BTreeMap<TableName, Instant>,
}

impl Repeats {
    pub fn load(states: &TableStates) -> Self {
        let deferred = states.iter().filter(|(_, state)| Definition::of(state).deferred.is_some());
        Self { deferred: deferred.map(|(name, _)| (name.clone(), Instant::now())).collect() }
    }

    pub fn suspect(&mut self, states: &mut TableStates, table: &TableName, cause: impl FnOnce() -> String) {
        match states.get(table).filter(|state| state.followed).map(|state| state.suspect.is_some()) {
            Some(false) => states.edit(table, |state| state.mark_suspect(cause(), true)),
            Some(true) if !self.deferred.contains_key(table) => {
                self.deferred.insert(table.clone(), Instant::now());
                states.edit(table, |state| Definition::edit(state, |definition| definition.deferred = Some(cause())));
            }
            Some(true) | None => {}
        }
    }

    /// Has the stored causes count that are due, or `all`.
    pub fn release(&mut self, states: &mut TableStates, all: bool) {
        self.deferred.retain(|table, since| {
            let is_suspect = states.get(table).is_some_and(|state| state.suspect.is_some());
            let waits = !all && is_suspect && since.elapsed() < REPEAT_EVERY;
            if !waits {
                states.edit(table, |state| {
                    let cause = Definition::edit(state, |definition| definition.deferred.take());
                    cause.into_iter().for_each(|cause| state.mark_suspect(cause, true));
                });
            }
            waits
        });
    }
}
