//! Tables whose dropped partitions are retention: which rows have gone with those.
//!
//! The first range takes all values below its bound, those of dropped partitions too. So the bounds are remembered.

use super::catalog::Catalog;
use super::value;
use crate::database::mysql::connection::Connection;
use crate::database::mysql::sql::{self, identifier, literal};
use crate::error::Result;
use crate::model::{Retention, RowKey, TableName, TableState};

/// The first so many bounds of a table are remembered.
const MOST_BOUNDS: usize = 400;
const UNKNOWN_COLUMN: u16 = 1054;

/// A table's partitions by range or by list. All but the names are SQL.
pub struct Partitions {
    is_range: bool,
    expression: String,
    /// Each name, with its bound or its list.
    list: Vec<(String, String)>,
}

impl Partitions {
    pub fn read(connection: &mut Connection, table: &TableName) -> Result<Option<Self>> {
        let statement = format!(
            "SELECT PARTITION_METHOD, PARTITION_EXPRESSION, PARTITION_NAME, PARTITION_DESCRIPTION \
             FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} \
             AND PARTITION_DESCRIPTION IS NOT NULL AND coalesce(SUBPARTITION_ORDINAL_POSITION, 1) = 1 \
             ORDER BY PARTITION_ORDINAL_POSITION",
            literal(&table.schema),
            literal(&table.table)
        );
        let rows = super::catalog::unless_unavailable(connection.try_query(&statement)?)?.unwrap_or_default();
        Ok(rows.first().map(|first| Self {
            is_range: first.text(0).starts_with("RANGE"),
            expression: first.text(1).into(),
            list: rows.iter().map(|row| (row.text(2).into(), row.text(3).into())).collect(),
        }))
    }

    pub fn remember(&self, state: &mut TableState) {
        let bounds = self.list.iter().map(|(_, bound)| bound.clone()).take(if self.is_range { MOST_BOUNDS } else { 0 });
        let bounds: Vec<_> = bounds.collect();
        let old = state.retention.take().filter(|old| old.expression == self.expression).unwrap_or_default();
        let dropped = old.bounds.windows(2).find(|pair| Some(&pair[1]) == bounds.first()).map(|pair| pair[0].clone());
        let dropped_below = dropped.filter(|bound| !bound.contains("MAXVALUE")).or(old.dropped_below);
        state.retention = Some(Retention { expression: self.expression.clone(), bounds, dropped_below });
    }

    /// Where no drop has been seen, as before the table was declared, the table's oldest row marks the edge.
    fn condition(&self, table: &TableName, dropped_below: Option<&str>) -> String {
        let Self { expression, list, .. } = self;
        if !self.is_range {
            let lists = list.iter().map(|(_, values)| values).filter(|values| *values != "DEFAULT");
            return lists
                .fold("true".into(), |all, values| format!("{all} AND (({expression}) IN ({values})) IS NOT TRUE"));
        }
        let below = |bound: &str| {
            if bound.contains("MAXVALUE") { "true".into() } else { format!("({expression}) < ({bound})") }
        };
        let (first, bound) = &list[0];
        let oldest = format!(
            "SELECT {expression} FROM {} PARTITION ({}) ORDER BY {expression} LIMIT 1",
            sql::table(table),
            identifier(first)
        );
        format!(
            "{} AND ({} OR coalesce(({expression}) < ({oldest}), true))",
            below(bound),
            dropped_below.map_or("false".into(), below)
        )
    }
}

/// See `Tables::retired`.
pub fn retired(
    catalog: &mut Catalog,
    table: &TableName,
    keys: &[RowKey],
    dropped_below: Option<&str>,
) -> Result<Option<Vec<bool>>> {
    let mut retired = vec![false; keys.len()];
    let found = catalog.describe_one(table)?.zip(Partitions::read(&mut catalog.connection, table)?);
    let Some((described, partitions)) = found.filter(|_| !keys.is_empty()) else { return Ok(Some(retired)) };
    let rows = keys.iter().enumerate().map(|(place, key)| {
        let fields = described.table.key.iter().map(|&place| &described.fields[place]).zip(key);
        fields.fold(format!("SELECT {place} AS `cdc.place`"), |row, (field, text)| {
            format!("{row}, {} AS {}", value::constant(&field.form, text), identifier(&field.name))
        })
    });
    let (rows, condition) = (rows.collect::<Vec<_>>().join(" UNION ALL "), partitions.condition(table, dropped_below));
    let rows =
        match catalog.connection.try_query(&format!("SELECT `cdc.place` FROM ({rows}) AS wanted WHERE {condition}"))? {
            Err(server_error) if server_error.code == UNKNOWN_COLUMN => return Ok(None),
            rows => rows?,
        };
    for row in rows {
        retired.get_mut(row.get::<usize>(0)?).into_iter().for_each(|is_retired| *is_retired = true);
    }
    Ok(Some(retired))
}
