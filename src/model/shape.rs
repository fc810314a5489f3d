//! A table as its messages describe it. A stored format, as part of what a target remembers of each table.

use serde::{Deserialize, Serialize};

use super::{ColumnType, Dialect, SqlType, TableName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableShape {
    pub name: TableName,
    pub origin: Origin,
    /// That of the columns' `sql_type`.
    pub dialect: Dialect,
    pub columns: Vec<ColumnShape>,
    /// The names of the key's columns.
    pub key: Vec<String>,
}

/// How much a shape can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// A publisher's schema, with the source's own types.
    Source,
    /// A schema of Kafka Connect's, whose types are the nearest ones.
    Connect,
    /// The values of JSON without a schema. Text may stand for bytes, a time or anything else.
    Inferred,
    /// The fixed columns of messages that are not decoded.
    Raw,
}

/// The name of the table for a topic whose messages name none.
pub fn table_for_topic(topic: &str) -> String {
    topic.replace(['.', '-'], "_")
}

/// The column that holds all of a record, for a file of JSON lines.
pub const WHOLE_VALUE: &str = "_cdc_value";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnShape {
    pub name: String,
    /// The form of its values' text.
    pub kind: ColumnType,
    /// Empty if only nulls have been seen.
    pub sql_type: String,
    /// What is beneath a domain. For an enum it is `enum`, or `enum[]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_type: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(default)]
    pub required: bool,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
}

impl ColumnShape {
    /// A nullable column of one of PostgreSQL's own types.
    pub fn new(name: &str, sql_type: &str) -> Self {
        Self {
            name: name.into(),
            kind: SqlType::parse(sql_type, Dialect::Postgres).kind(),
            sql_type: sql_type.into(),
            base_type: None,
            labels: Vec::new(),
            required: false,
            former_names: Vec::new(),
        }
    }

    /// The type beneath any domain, as SQL.
    pub fn plain_type(&self) -> &str {
        self.base_type.as_ref().unwrap_or(&self.sql_type)
    }

    pub fn has_type(&self) -> bool {
        !self.sql_type.is_empty()
    }

    /// Whether it is `earlier`, under that name or a later one.
    pub fn descends_from(&self, earlier: &Self) -> bool {
        let mut own = self.former_names.iter().chain([&self.name]);
        earlier.former_names.iter().chain([&earlier.name]).all(|name| own.next() == Some(name))
    }
}
