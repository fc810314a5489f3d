//! A table's columns as the topic of schema changes tells of them. `Outline` is a stored format, as part of `TableState`.

use serde::{Deserialize, Serialize};

use super::{Lsn, Position, Table, TableName, Transaction};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    pub columns: Vec<OutlineColumn>,
    pub key: Vec<String>,
    /// MySQL's default for the table, where a statement has named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    /// A statement that was not understood has come since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_outdated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutlineColumn {
    pub name: String,
    /// As in `SourceType::name`.
    #[serde(rename = "type")]
    pub sql_type: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// See `ColumnNumbers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
    /// The type as a statement of MySQL's has it, in lower case and without labels. The fields below come with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<String>,
    /// As SQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    /// The server numbers the rows in it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_counter: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_generated: bool,
    /// A rule has hidden it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_hidden: bool,
    /// Its name before the change in hand, if it is known to have been there.
    #[serde(skip)]
    pub was: Option<String>,
}

impl Outline {
    pub fn of(table: &Table) -> Self {
        let columns = table.columns.iter().map(|column| OutlineColumn {
            name: column.name.clone(),
            sql_type: column.source_type.name.clone(),
            required: column.declared.as_ref().is_some_and(|declared| declared.required),
            ..OutlineColumn::default()
        });
        let mut key: Vec<_> = table.key.iter().map(|&place| &table.columns[place]).collect();
        key.sort_by_key(|column| column.declared.as_ref().and_then(|declared| declared.key_place));
        Self {
            columns: columns.collect(),
            key: key.iter().map(|column| column.name.clone()).collect(),
            ..Self::default()
        }
    }

    pub fn column(&self, name: &str) -> Option<&OutlineColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Compares all that the log says of every row: the names, the types and the key.
    pub fn has_rows_like(&self, other: &Self) -> bool {
        let is_same =
            |(own, other): (&OutlineColumn, &OutlineColumn)| own.name == other.name && own.sql_type == other.sql_type;
        (self.columns.len(), self.key.len()) == (other.columns.len(), other.key.len())
            && self.columns.iter().zip(&other.columns).all(is_same)
            && self.key.iter().all(|name| other.key.contains(name))
    }

    /// Takes what a statement has said of those columns that are still as it left them.
    pub fn with_details_of(mut self, known: &Self) -> Self {
        for column in self.columns.iter_mut().filter(|column| column.written.is_none()) {
            if let Some(known) =
                known.column(&column.name).filter(|it| it.sql_type == column.sql_type && it.written.is_some())
            {
                *column = OutlineColumn { required: column.required, was: column.was.take(), ..known.clone() };
            }
        }
        self.charset = self.charset.or_else(|| known.charset.clone());
        self
    }
}

/// What a reader has learnt of a table's definition.
#[derive(Clone, Debug)]
pub struct SchemaEvent {
    pub table: TableName,
    /// Its name until now, if that was another.
    pub former: Option<TableName>,
    pub columns: Columns,
    /// None where it may hold values, or a login.
    pub statement: Option<String>,
    pub evidence: Evidence,
}

#[derive(Clone, Debug)]
pub enum Columns {
    Known(Outline),
    Unknown,
    /// The table is gone.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// A statement in the log, with whether it makes the table.
    Statement { position: Position, transaction: Transaction, creates: bool },
    /// A reading of the catalog that the stream has passed, and that saw all commits below this.
    Catalog { since: Lsn },
    /// A row that is about to be published.
    Row { position: Position, transaction: Option<Transaction> },
}

/// One message of the topic of schema changes. The tables' rules have been applied to it.
#[derive(Clone, Debug)]
pub struct SchemaChange {
    pub kind: SchemaChangeKind,
    pub table: TableName,
    pub former: Option<TableName>,
    pub before: Option<Outline>,
    pub after: Option<Outline>,
    pub statement: Option<String>,
    pub position: Position,
    pub transaction: Option<Transaction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaChangeKind {
    /// The table as it was first seen.
    Snapshot,
    Create,
    Alter,
    Drop,
}

impl SchemaChangeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Create => "create",
            Self::Alter => "alter",
            Self::Drop => "drop",
        }
    }
}

impl SchemaChange {
    /// Its value is the kind. It tells consumers that the message is no row's.
    pub const HEADER: &str = "cdc.schema_change";
}
