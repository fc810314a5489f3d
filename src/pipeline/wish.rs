//! What an operator can ask to have published again. Pure.

use serde::{Deserialize, Serialize};

use crate::config::Pattern;
use crate::error::{Error, Result};
use crate::model::{Copy, TableName, TableStates};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "wish", rename_all = "kebab-case")]
pub enum Wish {
    /// `filter` is an SQL predicate.
    Copy { tables: Vec<Pattern>, filter: Option<String> },
}

impl Wish {
    /// Returns the tables concerned. A wish that is refused changes nothing.
    pub(super) fn grant(&self, states: &mut TableStates) -> Result<Vec<TableName>> {
        match self {
            Self::Copy { tables, filter } => copy(&published(tables, states)?, filter.as_deref(), states),
        }
    }
}

fn published(patterns: &[Pattern], states: &TableStates) -> Result<Vec<TableName>> {
    let followed = || states.iter().filter(|(_, state)| state.followed).map(|(name, _)| name);
    if let Some(pattern) = patterns.iter().find(|pattern| !followed().any(|name| pattern.matches(name))) {
        return Err(Error::settings(
            format!("\"{pattern}\" matches no table that is published"),
            "write schema.table as the database spells it; `cdcPublisher check` says why a table is left out",
        ));
    }
    Ok(followed().filter(|name| patterns.iter().any(|pattern| pattern.matches(name))).cloned().collect())
}

fn copy(tables: &[TableName], filter: Option<&str>, states: &mut TableStates) -> Result<Vec<TableName>> {
    for (table, state) in
        tables.iter().filter(|_| filter.is_some()).filter_map(|table| Some((table, states.get(table)?)))
    {
        let whole = format!("copy all of it, with `cdcPublisher snapshot {table}`");
        if state.key.is_empty() {
            return Err(Error::stop(format!("{table} has no key, so some of its rows cannot be replaced"), whole));
        } else if state.aside.is_some() {
            return Err(Error::stop(format!("{table} is set aside"), whole));
        } else if state.copy.is_some() {
            return Err(Error::stop(
                format!("{table} is being copied"),
                "ask again when `cdcPublisher stats` shows that done",
            ));
        }
    }
    for table in tables {
        states.edit(table, |state| match filter {
            Some(filter) => state.start(Copy { filter: Some(filter.into()), ..Copy::default() }),
            None => state.copy_whole(),
        });
    }
    Ok(tables.into())
}
