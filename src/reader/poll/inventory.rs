//! For `init`: the tables, and a guess at the columns to poll each by.

use super::catalog;
use super::database::{Connection, Relation};
use crate::config::{Settings, TablePoll};
use crate::error::{Kind, Result};
use crate::model::{ColumnType, TableName};
use crate::reader::InventoryTable;

/// A table with more rows is not read whole at each poll, if it has an id.
const MOST_ROWS: u64 = 10_000;
/// Parts of the names of columns that hold the time of a row's last write.
const WRITTEN: [&str; 4] = ["updat", "modif", "chang", "edit"];

pub fn tables(connection: &mut dyn Connection, settings: &Settings) -> Result<Vec<InventoryTable>> {
    let names = catalog::list(connection, settings)?;
    catalog::unmatched(&names, settings).next().map_or(Ok(()), Err)?;
    let listed = |name: TableName| {
        let (relation, hindrance) = match connection.describe(&name, None) {
            Ok(relation) => (relation, None),
            Err(error) if error.kind == Kind::Stop => (None, Some("this account cannot read it")),
            Err(error) => return Err(error),
        };
        let has_key = relation.as_ref().is_some_and(|it| !it.table.key.is_empty());
        Ok(InventoryTable { name, has_key, hindrance, poll: relation.as_ref().map(guess) })
    };
    names.into_iter().map(listed).collect()
}

/// Reading the whole table is right for any table, so a cursor is chosen only where it promises as much, or the table is large.
fn guess(Relation { table, fields, estimated_rows, .. }: &Relation) -> TablePoll {
    let time = table.columns.iter().zip(fields).find(|(column, field)| {
        matches!(column.kind, ColumnType::Timestamp | ColumnType::TimestampTz)
            && field.is_nullable != Some(true)
            && WRITTEN.iter().any(|part| column.name.to_lowercase().contains(part))
    });
    let timestamp = Vec::from_iter(time.map(|(column, _)| column.name.clone()));
    let wants_id = !timestamp.is_empty() || estimated_rows.is_some_and(|rows| rows > MOST_ROWS);
    let id =
        table.key.first().map(|&place| &table.columns[place]).filter(|column| {
            wants_id && table.key.len() == 1 && matches!(column.kind, ColumnType::Int | ColumnType::Long)
        });
    let poll = TablePoll { incrementing: id.map(|column| column.name.clone()), timestamp, ..TablePoll::default() };
    TablePoll { only_changes: poll.is_whole(), ..poll }
}
