//! Notices that a table or a column has another name than it is remembered by. Settings go by name, so a new one could take a
//! table out from under the rules that hide its values, or make an outbox look new. Pure.

use std::collections::HashSet;

use super::catalog_scan::{CatalogScan, ScannedTable};
use super::streamed::missed_rows;
use crate::config::Settings;
use crate::error::Result;
use crate::model::{OutboxSnapshot, TableName, TableState, TableStates};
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

/// To be called before the catalog scan is absorbed. An outbox under a new name would be taken for a new one, and have its
/// events published again.
pub fn carry_outboxes(states: &mut TableStates, scan: &CatalogScan, settings: &Settings) {
    let is_outbox = |name: &TableName| settings.table(name).outbox.is_some();
    for ScannedTable { name, storage, matches, .. } in &scan.tables {
        let is_new = *matches && states.get(name).is_none_or(|state| !state.followed);
        let former = (is_new && is_outbox(name)).then(|| former_name(states, storage.id, name)).flatten();
        let Some(former) = former.filter(is_outbox).and_then(|former| states.get(&former)) else { continue };
        // Its first copy is due, and nothing of it has been published.
        if former.placement.is_none() && former.snapshot.is_some() {
            continue;
        }
        let next = match &former.outbox_snapshot {
            Some(OutboxSnapshot::Due(_)) => Some(OutboxSnapshot::Untraceable),
            other => other.clone(),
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
    let had_it =
        |state: &TableState| state.storage.as_ref().is_some_and(|at| at.id != id && at.files.contains_key(&id));
    let parent = states.iter().find(|(_, state)| had_it(state));
    parent.map_or(Ok(()), |(parent, _)| require_rules(parent, "has detached its partition", name, settings))
}
