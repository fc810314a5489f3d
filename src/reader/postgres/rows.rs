//! Rows read with SELECT, kept as the server sent them.

use super::catalog::Described;
use super::sql::{self, identifier, list};
use super::wire::Fields;
use crate::error::Result;
use crate::model::Value;

#[derive(Debug, Default)]
pub struct Rows {
    bytes: Vec<u8>,
    count: usize,
    /// Where the last row starts.
    last: usize,
}

impl Rows {
    pub(super) fn push(&mut self, row: Fields<'_>) {
        self.last = self.bytes.len();
        self.bytes.extend_from_slice(row.0);
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn each<'a>(&'a self, visit: impl FnMut(&mut [Value<'a>]) -> Result<()>) -> Result<()> {
        self.each_from(0, visit)
    }

    pub(super) fn last<'a>(&'a self, visit: impl FnMut(&mut [Value<'a>]) -> Result<()>) -> Result<()> {
        self.each_from(self.last, visit)
    }

    fn each_from<'a>(&'a self, start: usize, mut visit: impl FnMut(&mut [Value<'a>]) -> Result<()>) -> Result<()> {
        let (mut fields, mut values) = (Fields(&self.bytes[start..]), Vec::new());
        while !fields.0.is_empty() {
            values.clear();
            for _ in 0..fields.u16()? {
                values.push(fields.counted()?.map_or(Value::Null, Value::Text));
            }
            visit(&mut values)?;
        }
        Ok(())
    }
}

/// Selects the columns and rows that the log carries. More conditions can follow, each after `AND`.
pub(super) fn select(described: &Described) -> String {
    format!(
        "SELECT {} FROM {}{} WHERE ({})",
        list(described.table.columns.iter().map(|column| identifier(&column.name))),
        // A table's heirs are published under their own names.
        if described.partitioned { "" } else { "ONLY " },
        sql::table(&described.table.name),
        described.filter.as_deref().unwrap_or("true")
    )
}
