//! What an operator can ask to have published again. Pure.

use serde::{Deserialize, Serialize};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::config::{Mode, Pattern, Settings};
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
    pub(super) fn grant(&self, states: &mut TableStates, settings: &Settings) -> Result<Vec<TableName>> {
        match self {
            Self::Copy { tables, filter } => {
                filter.as_deref().map(require_predicate).transpose()?;
                copy(&published(tables, states)?, filter.as_deref(), states, settings)
            }
        }
    }
}

/// Text that reached out of its brackets would undo the condition that moves a copy on.
fn require_predicate(sql: &str) -> Result<()> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize().unwrap_or_default();
    let depth = tokens.iter().try_fold(0_usize, |depth, token| match token {
        Token::LParen => Some(depth + 1),
        Token::RParen => depth.checked_sub(1),
        Token::SemiColon => None,
        _ => Some(depth),
    });
    if depth == Some(0) && tokens.iter().any(|token| !matches!(token, Token::Whitespace(_))) {
        return Ok(());
    }
    Err(Error::settings(
        "--where is not one SQL predicate",
        "write what would follow WHERE, as in --where \"id < 100\"",
    ))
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

fn copy(
    tables: &[TableName],
    filter: Option<&str>,
    states: &mut TableStates,
    settings: &Settings,
) -> Result<Vec<TableName>> {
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
            None => {
                // Without a stream, nothing has told of the rows that were deleted since.
                state.gap |= settings.reader.mode == Mode::Snapshot && state.copied;
                state.copy_whole();
            }
        });
    }
    Ok(tables.into())
}
