//! Tables whose dropped partitions are retention: which rows have gone with those, and which tables are such partitions.

use super::catalog::{Catalog, LEAVES};
use crate::database::postgres::sql::{identifier, list, literal};
use crate::error::Result;
use crate::model::{RowKey, TableName};

const UNDEFINED_COLUMN: &str = "42703";

/// For each key, whether no partition but a default one would take its row. None if the key does not tell.
pub fn retired(catalog: &mut Catalog, table: &TableName, keys: &[RowKey]) -> Result<Option<Vec<bool>>> {
    let mut retired = vec![false; keys.len()];
    let Some(described) = catalog.describe(&[table])?.pop().filter(|it| it.partitioned && !keys.is_empty()) else {
        return Ok(Some(retired));
    };
    let bounds = catalog.connection.row(&format!(
        "SELECT string_agg('(' || pg_get_partition_constraintdef(l.oid) || ')', ' OR ')
        FROM pg_class c, LATERAL ({LEAVES}) leaf JOIN pg_class l USING (oid) JOIN pg_inherits h ON h.inhrelid = l.oid
        WHERE c.oid = {} AND NOT h.inhdetachpending AND pg_get_expr(l.relpartbound, l.oid) <> 'DEFAULT'",
        described.id
    ))?;
    let names = described.table.key.iter().map(|&place| &described.table.columns[place].name);
    let columns: Vec<_> = names.filter_map(|name| described.order.iter().find(|key| key.name == *name)).collect();
    let rows = keys.iter().enumerate().map(|(place, key)| {
        let values = columns.iter().zip(key).map(|(column, text)| match &*column.collation {
            "-" => format!("{}::{}", literal(text), column.cast),
            collation => format!("{}::{} COLLATE {collation}", literal(text), column.cast),
        });
        format!("({place}, {})", list(values))
    });
    let statement = format!(
        "SELECT \"cdc.place\" FROM (VALUES {}) keys (\"cdc.place\", {}) WHERE ({}) IS NOT TRUE",
        list(rows),
        list(columns.iter().map(|column| identifier(&column.name))),
        bounds.optional::<String>(0)?.as_deref().unwrap_or("false"),
    );
    let rows = match catalog.connection.try_query(&statement)? {
        Err(server_error) if &*server_error.code == UNDEFINED_COLUMN => return Ok(None),
        rows => rows?,
    };
    for row in rows {
        retired.get_mut(row.get::<usize>(0)?).into_iter().for_each(|is_retired| *is_retired = true);
    }
    Ok(Some(retired))
}

/// Whether it has the parent's name and a date, as `events_p20240131` and `events_y2024m01` have.
pub fn is_named_like_partition(table: &TableName, parent: &TableName) -> bool {
    let Some(ending) = table.table.strip_prefix(&parent.table).and_then(|rest| rest.strip_prefix('_')) else {
        return false;
    };
    let mut words = ending.split(|c: char| c.is_ascii_digit() || c == '_');
    table.schema == parent.schema
        && ending.bytes().filter(u8::is_ascii_digit).count() >= 4
        && words.all(|word| word.len() <= 1)
}
