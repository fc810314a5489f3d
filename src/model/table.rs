//! A table as it was at one moment of the log.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Value;

/// The text of a row's key columns, in the table's column order.
pub type RowKey = Vec<String>;

/// Spelled as the database spells it, without quotes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }

    /// As an argument of a command that a message suggests.
    pub fn shell_word(&self) -> String {
        crate::shell::shell_word(&self.to_string())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

/// MySQL ignores letter case in the names of columns.
pub fn is_same_column(one: &str, other: &str, ignores_case: bool) -> bool {
    one == other || (ignores_case && one.to_lowercase() == other.to_lowercase())
}

/// Whether two names differ at most in letter case and spaces.
pub fn is_spelled_like(one: &str, other: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace(char::is_whitespace, "");
    plain(one) == plain(other)
}

/// One version of a table. Rows hold one value for each of `columns`, in that order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The key's places in `columns`, rising. Empty for a table without a key.
    pub key: Vec<usize>,
}

impl Table {
    /// Whether the name in a hiding rule stands for the column. If no column has exactly that name, letter case and
    /// spaces do not count, so that such a slip hides the values all the same.
    pub fn is_hidden_by(&self, rule: &str, column: &str) -> bool {
        rule == column || (is_spelled_like(rule, column) && self.columns.iter().all(|other| other.name != rule))
    }

    /// None if the table has no key, or the row does not carry all of it.
    pub fn key_of(&self, row: &[Value<'_>]) -> Option<RowKey> {
        let text = |&column: &usize| match row.get(column)? {
            Value::Text(text) => Some(String::from_utf8_lossy(text).into_owned()),
            Value::Null | Value::Absent => None,
        };
        self.key.iter().map(text).collect::<Option<RowKey>>().filter(|key| !key.is_empty())
    }

    /// A row of which only the key is known.
    pub fn key_row<'a>(&self, key: &'a RowKey) -> Vec<Value<'a>> {
        let mut row = vec![Value::Absent; self.columns.len()];
        self.key.iter().zip(key).for_each(|(&place, text)| row[place] = Value::Text(text.as_bytes()));
        row
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub source_type: SourceType,
    /// Whether the old row of a delete always carries this column.
    pub in_identity: bool,
    /// None if the published values are not the column's own.
    pub declared: Option<Arc<Declared>>,
    /// The names that it has been published under before, oldest first.
    pub former_names: Vec<String>,
}

/// What the catalog says of a column today, which need not hold for an older row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Declared {
    /// The source's short name for the type beneath any domain or array, or `enum`.
    pub type_name: String,
    /// That type's. In MySQL it is the first number in its brackets. -1 if there is none.
    pub modifier: i32,
    /// The catalog's name for the column's own type: `_int4` or a domain's, and in MySQL `int(5) unsigned zerofill`.
    pub own_type_name: String,
    pub is_domain: bool,
    /// For a domain, or an array of one: the type beneath, as SQL.
    pub base_type: Option<String>,
    /// Those of an enum.
    pub labels: Vec<String>,
    pub required: bool,
    /// As SQL.
    pub default: Option<String>,
    /// Its place in the primary key, or else in a unique index, and the number of columns there.
    pub key_place: Option<(usize, usize)>,
}

impl Column {
    /// MySQL's widest integers fit only a decimal, but key and shard a row as the narrower ones do.
    pub fn is_wide_integer(&self) -> bool {
        matches!(self.kind, ColumnType::Decimal { .. }) && self.source_type.name == "bigint unsigned"
    }
}

/// The type as the source declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceType {
    /// For people: `numeric(9,2)`.
    pub name: String,
    pub id: u32,
    pub modifier: i32,
}

/// How to read the text of a column's values. A reader delivers each type in the form given here. Targets store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ColumnType {
    /// `t` or `f`.
    Bool,
    /// A whole number that fits 32 bits.
    Int,
    /// A whole number that fits 64 bits.
    Long,
    /// Digits that read back exactly, `NaN`, `Infinity` or `-Infinity`.
    Float,
    Double,
    /// Plain digits or `NaN`, with `0 <= scale <= precision <= 38`.
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Any other exact number: plain digits, `NaN`, `Infinity` or `-Infinity`.
    Numeric,
    /// As in `-$1,234.50`. Its digits together count the currency's smallest unit, whose real scale is `scale`.
    Money {
        scale: u8,
    },
    /// `\x` and hexadecimal digits.
    Bytes,
    /// `2024-02-03`, `0044-03-15 BC`, `infinity`.
    Date,
    /// `04:05:06.5`, up to `24:00:00`.
    Time,
    /// `2024-02-03 04:05:06.5`, with the eras and infinities of `Date`.
    Timestamp,
    /// As `Timestamp`, in UTC: `2024-02-03 04:05:06.5+00`.
    TimestampTz,
    Uuid,
    /// ISO 8601, with months, days and time kept apart: `P1M-3DT0.5S`.
    Interval,
    /// PostgreSQL's array literal: `[0:1]={1,NULL}`. `element` is never itself an array.
    Array {
        element: Box<ColumnType>,
        delimiter: u8,
    },
    /// Every other type, as the source's own text.
    Text,
}
