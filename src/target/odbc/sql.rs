//! The pieces of a step's statements: names, parameters, and the conditions that find a row. Pure.

use crate::database::odbc::{Column, Dialect, DriverError, Parameter, Product, value};
use crate::error::Error;
use crate::model::{Row, SqlType};
use crate::target::Refusal;
use crate::target::step::Step;

/// What ends a write early.
pub enum Halt {
    Refused(Refusal),
    Driver(DriverError),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<DriverError> for Halt {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

pub fn refused(cause: String) -> Halt {
    Halt::Refused(Refusal { cause, is_conflict: false })
}

pub struct Sql<'s> {
    pub step: &'s Step<'s>,
    pub dialect: Dialect,
    pub table: String,
    pub columns: Vec<Column>,
}

impl Sql<'_> {
    pub fn name(&self, place: usize) -> String {
        self.dialect.identifier(&self.columns[place].name)
    }

    fn parameter(&self, row: &Row, place: usize) -> Result<Parameter, Halt> {
        let (column, text) = (&self.columns[place], row.get(place).text());
        // SQLite compares moments as text, so each must have one spelling.
        let is_moment = matches!(column.kind, SqlType::Time(_) | SqlType::Timestamp(_) | SqlType::TimestampTz(_));
        let spelled = text
            .filter(|_| is_moment && self.dialect.product == Product::Sqlite)
            .and_then(|text| value::normal(text, &column.kind));
        let unfit = |why| refused(format!("column {:?} ({}) cannot hold a value: {why}", column.name, column.sql_type));
        column.parameter(spelled.as_deref().or(text), self.dialect.product).map_err(unfit)
    }

    pub fn parameters(&self, row: &Row, places: &[usize]) -> Result<Vec<Parameter>, Halt> {
        places.iter().map(|&place| self.parameter(row, place)).collect()
    }

    /// That the row has these very values, whatever the columns' collations.
    pub fn condition(&self, row: &Row, places: &[usize]) -> Result<(String, Vec<Parameter>), Halt> {
        use Product::*;
        let (mut parts, mut parameters, product) = (Vec::new(), Vec::new(), self.dialect.product);
        for &place in places {
            let (column, name) = (&self.columns[place], self.name(place));
            let (is_loose, marker) = (self.step.to.table.columns[place].compares_loosely, column.marker(product));
            let is_large =
                matches!(column.kind, SqlType::Text { length: None, .. } | SqlType::Binary { length: None, .. });
            let (part, count) = match product {
                _ if row.get(place).text().is_none() => (format!("{name} IS NULL"), 0),
                // Not every type has `=`, and 1.0 would equal 1.00.
                Postgres if self.step.to.key.is_empty() => {
                    (format!("CAST({name} AS text) = CAST(CAST({marker} AS {}) AS text)", column.sql_type), 1)
                }
                Mysql if is_loose => {
                    (format!("{name} = ? AND CAST(CONVERT({name} USING utf8mb4) AS BINARY) = CAST(? AS BINARY)"), 2)
                }
                Mysql if matches!(column.kind, SqlType::Json { .. }) => (format!("{name} = CAST(? AS JSON)"), 1),
                Sqlite if is_loose => (format!("{name} = ? AND {name} = ? COLLATE BINARY"), 2),
                SqlServer if is_loose => {
                    let bytes = |of: &str| format!("CONVERT(varbinary(max), CONVERT(nvarchar(max), {of}))");
                    (format!("{name} = CONVERT(nvarchar(max), ?) AND {} = {}", bytes(&name), bytes("?")), 2)
                }
                Oracle if is_large => (format!("DBMS_LOB.COMPARE({name}, ?) = 0"), 1),
                _ => (format!("{name} = {marker}"), 1),
            };
            parameters.extend(std::iter::repeat_n(self.parameter(row, place)?, count));
            parts.push(part);
        }
        Ok((if parts.is_empty() { "1 = 1".into() } else { parts.join(" AND ") }, parameters))
    }
}
