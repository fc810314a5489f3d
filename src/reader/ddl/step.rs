//! What a statement would do, and what it takes of a kind of database to work that out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::statement::Clause;
use super::tokens::Context;
use super::words::Words;
use crate::error::Result;
use crate::model::{Column, Outline, OutlineColumn, Table, TableName};

/// One effect on a table that the settings choose. A statement without any is known to leave all topics alone.
#[derive(Clone, Debug)]
pub enum Step {
    /// Rows change, and the log has them. None if the statement's own table is not published.
    Rows(Option<TableName>),
    Truncated(TableName),
    /// With whether it has rows that are to be copied.
    Created(Arc<Table>, bool),
    Dropped(TableName),
    /// Before and after. A renamed column has its former names.
    Changed(Arc<Table>, Arc<Table>),
    /// Rows change with no trace in the log.
    Suspect(TableName, String),
    /// A partition is dropped or detached.
    Retired(TableName),
    /// A partition comes, perhaps with rows.
    Attached(TableName),
    Unpublished(TableName, &'static str),
    /// `heir` gets the rows of `from`. `how` joins the two names in a sentence.
    Inherits {
        heir: TableName,
        from: TableName,
        how: &'static str,
    },
    /// The values of these columns may be written into `into`.
    Copies {
        from: TableName,
        columns: Vec<String>,
        into: TableName,
    },
    Unknown(String),
}

/// The database's tables, as the statements so far would leave them.
#[derive(Default)]
pub struct Catalog {
    /// Those that the settings choose.
    pub tables: BTreeMap<TableName, Arc<Table>>,
    /// All others, and views. A partition of PostgreSQL's has the name of its root.
    pub others: BTreeMap<TableName, Option<TableName>>,
    /// Those that the script has made, and has written no row to.
    pub empty: BTreeSet<TableName>,
}

pub struct Alteration<'a> {
    pub text: &'a str,
    pub clauses: &'a [Clause],
    pub before: &'a Table,
    pub after: &'a Table,
    /// That of `after`, with the columns that the log would not carry.
    pub outline: &'a Outline,
}

pub trait Server {
    fn context(&self) -> Context<'_>;

    /// Whether a table of this name would be published.
    fn chooses(&self, table: &TableName, catalog: &Catalog) -> bool;

    /// None if the type is not known.
    fn column(&mut self, column: &OutlineColumn) -> Result<Option<Column>>;

    /// Whether the log carries a generated column.
    fn logs_generated(&self) -> bool;

    /// Whether the constraint gives the table its key.
    fn is_key(&self, table: &TableName, constraint: &str) -> bool;

    /// What an ALTER TABLE does beside changing the columns.
    fn altered(&mut self, alteration: &Alteration<'_>, catalog: &mut Catalog) -> Vec<Step>;

    /// What follows when rows of the table are updated or deleted, beside those changes.
    fn cascades(&self, _: &TableName) -> Vec<Step> {
        Vec::new()
    }

    /// For a statement that neither defines a table nor writes rows.
    fn other(&mut self, text: &str, words: Words<'_>, catalog: &mut Catalog) -> Vec<Step>;
}

impl Step {
    pub fn unknown(why: impl Into<String>) -> Vec<Self> {
        vec![Self::Unknown(why.into())]
    }
}
