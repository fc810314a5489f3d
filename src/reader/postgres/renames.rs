//! Notices that a table or a column has another name than it is remembered by. Settings go by name, so a new one could take a
//! table out from under the rules that hide its values. Pure.

use std::collections::HashSet;

use super::catalog_scan::CatalogScan;
use super::streamed::missed_rows;
use crate::config::Settings;
use crate::error::Result;
use crate::model::{TableName, TableState, TableStates};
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
