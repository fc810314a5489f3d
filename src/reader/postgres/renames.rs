//! Notices that a table or a column has another name than it is remembered by. Settings go by name, so a new one could take a
//! table out from under the rules that hide its values, or make an outbox look new. Pure.

use std::collections::HashSet;

use super::catalog_scan::{CatalogScan, ScannedTable};
use super::streamed::missed_rows;
use crate::config::Settings;
use crate::error::Result;
use crate::model::{OUTBOX_RULE, OutboxSnapshot, TableName, TableState, TableStates};
use crate::reader::hiding::{require_column_rules, require_rules};

/// To be called before the catalog scan is absorbed, which would have each renamed table copied.
pub fn check_scan(states: &TableStates, scan: &CatalogScan, settings: &Settings) -> Result<()> {
    let stored = states.iter().filter_map(|(_, state)| state.storage.as_ref());
    let known: HashSet<_> = stored.flat_map(|storage| storage.files.keys().chain([&storage.id])).collect();
    scan.tables.iter().filter(|table| known.contains(&table.storage.id)).try_for_each(|table| {
        require_parents_rules(states, table.storage.id, &table.name, settings)?;
        let former = former_name(states, table.storage.id, &table.name);
        let known = states.get(former.as_ref().unwrap_or(&table.name)).and_then(|state| state.storage.as_ref());
        for (number, old) in known.filter(|known| known.id == table.storage.id).iter().flat_map(|it| &it.column_names) {
            if let Some(new) = table.storage.column_names.get(number).filter(|&new| new != old) {
                require_column_rules(&table.name, old, new, settings)?;
            }
        }
        former.map_or(Ok(()), |former| require_rules(&former, "has been renamed to", &table.name, settings))
    })
}

/// To be called before the catalog scan is absorbed. An outbox under a new name, or a partition that it has lost, would be
/// taken for a new outbox, and have its events published again.
pub fn carry_outboxes(states: &mut TableStates, scan: &CatalogScan, settings: &Settings) {
    for ScannedTable { name, storage, matches, .. } in &scan.tables {
        let is_new = *matches && states.get(name).is_none_or(|state| !state.followed);
        if !is_new || settings.table(name).outbox.is_none() {
            continue;
        }
        let as_outbox = |former: &TableName| {
            let state = states.get(former)?;
            // With no placement, nothing has been published. Unless its first copy is due, no row is to be.
            let is_settled = || state.snapshot.is_none() && settings.table(former).outbox.is_some();
            state.placement.as_ref().map_or_else(is_settled, |placement| placement.rule == OUTBOX_RULE).then_some(state)
        };
        let renamed = former_name(states, storage.id, name).and_then(|former| as_outbox(&former));
        let next = match renamed.map(|former| &former.outbox_snapshot) {
            Some(Some(OutboxSnapshot::Due(_))) => Some(OutboxSnapshot::Untraceable),
            Some(other) => other.clone(),
            // It may have taken events since it was detached.
            None if former_parent(states, storage.id).and_then(as_outbox).is_some() => {
                Some(OutboxSnapshot::Untraceable)
            }
            None => continue,
        };
        states.revise(name, |state| (state.outbox_snapshot, state.has_snapshot) = (next, true));
    }
}

/// The log is about to give changes of the table `id` under `name`. If that is undone before the next catalog scan, nothing
/// else tells that the former name's topic lacks them.
pub fn check_log(states: &mut TableStates, id: u32, name: &TableName, settings: &Settings) -> Result<()> {
    require_parents_rules(states, id, name, settings)?;
    let Some(former) = former_name(states, id, name) else { return Ok(()) };
    require_rules(&former, "has been renamed to", name, settings)?;
    missed_rows(states, &former, format!("rows were changed after it had been renamed to {name}"));
    Ok(())
}

pub fn former_name(states: &TableStates, id: u32, name: &TableName) -> Option<TableName> {
    let is_it = |state: &TableState| state.storage.as_ref().is_some_and(|storage| storage.id == id);
    if states.get(name).is_some_and(|state| state.followed && is_it(state)) {
        return None;
    }
    let others = states.iter().filter(|&(former, state)| former != name && is_it(state));
    others.max_by_key(|(_, state)| state.followed).map(|(former, _)| former.clone())
}

/// A detached partition is a table of its own, with its parent's rows.
fn require_parents_rules(states: &TableStates, id: u32, name: &TableName, settings: &Settings) -> Result<()> {
    if states.get(name).is_some_and(|state| state.followed) {
        return Ok(());
    }
    former_parent(states, id)
        .map_or(Ok(()), |parent| require_rules(parent, "has detached its partition", name, settings))
}

fn former_parent(states: &TableStates, id: u32) -> Option<&TableName> {
    let had_it =
        |state: &TableState| state.storage.as_ref().is_some_and(|at| at.id != id && at.files.contains_key(&id));
    states.iter().find(|(_, state)| had_it(state)).map(|(parent, _)| parent)
}
