//! Applies a table's `[[table]]` rules to its changes: which rows and columns are published, and as what.
//!
//! Invariant: the formatter sees only the shaped table and the shaped change, so a value that is masked or left out
//! here can reach no message and no notice. Rules name columns as the database does.

mod columns;
mod compare;
mod lexer;
mod mask;
mod parser;
mod predicate;
mod rows;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use lexer::is_self_contained;

use crate::config::{Operation, TableSettings, TransformSettings};
use crate::error::{Error, Result};
use crate::model::{Change, Table, Value};

pub struct Transform {
    table: Arc<Table>,
    /// None where the table has no rule of that kind.
    rows: Option<rows::Selection>,
    columns: Option<columns::Projection>,
}

/// Memory that one change after another is shaped in.
#[derive(Default)]
pub struct Scratch {
    /// Always empty: only its capacity is kept.
    values: Vec<Value<'static>>,
    digests: Vec<mask::Digest>,
}

impl Transform {
    pub fn new(table: &Table, own: &TableSettings, settings: TransformSettings<'_>) -> Result<Self> {
        let rules = Rules { table, own, polls: settings.polls };
        let key = rules.key()?;
        let rows = rows::Selection::new(rules, &key)?;
        let (shaped, columns) = columns::Projection::new(rules, &key, settings)?;
        Ok(Self { table: Arc::new(shaped), rows, columns })
    }

    /// The table as it is published.
    pub fn table(&self) -> Arc<Table> {
        self.table.clone()
    }

    /// Hands the shaped change to `publish`, unless the rules drop it.
    #[inline]
    pub fn apply<R>(
        &self,
        change: &Change,
        scratch: &mut Scratch,
        publish: impl FnOnce(&Change) -> R,
    ) -> Result<Option<R>> {
        let selected = match &self.rows {
            Some(rows) => rows.select(change)?,
            None => Some(*change),
        };
        Ok(selected.map(|change| match &self.columns {
            Some(columns) => columns.project(&change, scratch, publish),
            None => publish(&change),
        }))
    }
}

/// A table's settings beside the columns that they speak of.
#[derive(Clone, Copy)]
struct Rules<'a> {
    table: &'a Table,
    own: &'a TableSettings,
    polls: bool,
}

impl Rules<'_> {
    /// The place of a column that the setting `rule` names.
    fn column(self, rule: &str, name: &str) -> Result<usize> {
        self.table.columns.iter().position(|column| column.name == name).ok_or_else(|| {
            let names: Vec<_> = self.table.columns.iter().map(|column| column.name.as_str()).collect();
            Error::settings(
                format!("`{rule}` names the column {name:?}, which {} does not have", self.table.name),
                format!("correct its [[table]] block; the columns are {}", names.join(", ")),
            )
        })
    }

    /// As `column`, for a rule that needs the column's old value.
    fn identity_column(self, rule: &str, name: &str) -> Result<usize> {
        let place = self.column(rule, name)?;
        // A polled row that leaves the `where` is deleted by the audit.
        if self.table.columns[place].in_identity || self.polls || self.only_inserts() {
            return Ok(place);
        }
        let table = &self.table.name;
        Err(Error::settings(
            format!("`{rule}` needs the old value of {name:?}, which updates and deletes of {table} do not carry"),
            format!("ALTER TABLE {table} REPLICA IDENTITY FULL;   or use only columns of the replica identity"),
        ))
    }

    fn only_inserts(self) -> bool {
        self.own.outbox.is_some()
            || self.table.columns.iter().all(|column| !column.in_identity)
            || [Operation::Update, Operation::Delete].iter().all(|operation| self.own.skip.contains(operation))
    }

    /// The places of the published key in the source's table, rising.
    fn key(self) -> Result<Vec<usize>> {
        let Some(names) = &self.own.key_columns else { return Ok(self.table.key.clone()) };
        let mut key = names.iter().map(|name| self.identity_column("key_columns", name)).collect::<Result<Vec<_>>>()?;
        key.sort_unstable();
        key.dedup();
        Ok(key)
    }
}
