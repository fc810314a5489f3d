//! Reads a table in key order, a chunk at a time, each in a short transaction of its own.
//!
//! The table is locked before the snapshot is taken, or a rewrite could make it look empty. The log position is taken
//! after the snapshot, so that the stream has carried every commit that the snapshot sees once it gets there.

pub(super) mod full_scan;
mod read;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::catalog::{Catalog, KeyColumn, LEAVES, Operators, TableDescription};
use super::server::Server;
use super::{lock, retention};
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::database::postgres::connection::{Purpose, Row};
use crate::database::postgres::server_error::ServerError;
use crate::database::postgres::sql::{self, identifier, list, literal};
use crate::error::Result;
use crate::model::{Lsn, RowKey, Table, TableName};
use crate::reader::snapshot::{ChunkQuery, Database, Read, Tables, Visit, WriteCounter};

/// A statement that sorts or filters a large table can be silent for long.
const TIMEOUT: Duration = Duration::from_secs(3600);

/// The tables of one server, with the columns and rows that one publication lets through.
pub struct Published {
    server: Server,
    settings: Settings,
}

impl Published {
    pub fn new(server: &Server, settings: &Settings) -> Self {
        Self { server: server.clone(), settings: settings.clone() }
    }

    /// A connection for reading tables.
    pub(super) fn catalog(&self, cancel: &Cancel) -> Result<Catalog> {
        let mut connection = self.server.connect(Purpose::Sql, cancel)?;
        connection.query("SET lock_timeout = '2s'")?;
        connection.timeout = TIMEOUT;
        Ok(Catalog::new(connection, &self.settings))
    }
}

impl Database for Published {
    fn connect(&self, cancel: &Cancel) -> Result<Box<dyn Tables>> {
        Ok(Box::new(Reading { catalog: self.catalog(cancel)?, known: None }))
    }

    fn is_streamed(&self, cancel: &Cancel) -> Result<bool> {
        lock::is_held(&self.server, cancel)
    }
}

struct Reading {
    catalog: Catalog,
    known: Option<read::Known>,
}

impl Tables for Reading {
    fn describe(&mut self, table: &TableName) -> Result<Option<Arc<Table>>> {
        Ok(self.catalog.describe(&[table])?.pop().map(|described| described.table))
    }

    /// Waits for the transactions that are writing the table now. The stream may have carried one of them already,
    /// since a commit is in the log before it is visible, or may never carry what it wrote before the table was added.
    fn await_writers(&mut self, table: &TableName, cancel: &Cancel) -> Result<()> {
        self.catalog.connection.push_log()?;
        let running = "SELECT string_agg(x.transactionid::text, ',') FROM pg_locks x
            WHERE x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock' AND x.granted";
        let mut writers: Option<String> = self
            .catalog
            .connection
            .row(&format!(
                "{running} AND x.virtualtransaction IN (
                    SELECT l.virtualtransaction FROM pg_locks l, pg_class c, pg_namespace n, pg_database d
                    WHERE n.oid = c.relnamespace AND n.nspname = {} AND c.relname = {}
                    AND d.datname = current_database() AND l.database = d.oid AND l.granted
                    AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                    AND (l.relation = c.oid OR l.relation IN ({LEAVES})))",
                literal(&table.schema),
                literal(&table.table)
            ))?
            .optional(0)?;
        let (start, mut told) = (Instant::now(), false);
        while let Some(ids) = writers {
            if start.elapsed() > Duration::from_secs(10) && !std::mem::replace(&mut told, true) {
                tracing::info!("reading {table} waits for the transactions that are writing it: {ids}");
            }
            cancel.sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(500)))?;
            let still = format!("{running} AND x.transactionid = ANY ({})", literal(&format!("{{{ids}}}")));
            writers = self.catalog.connection.row(&still)?.optional(0)?;
        }
        Ok(())
    }

    fn push_log(&mut self) -> Result<()> {
        self.catalog.connection.push_log()
    }

    fn scan(&mut self, table: &TableName, visit: Visit<'_>) -> Result<Option<Lsn>> {
        full_scan::rows(&mut self.catalog, table, visit)
    }

    fn count(&mut self, table: &TableName) -> Result<Option<u64>> {
        full_scan::count(&mut self.catalog, table)
    }

    fn retired(&mut self, table: &TableName, keys: &[RowKey], _: Option<&str>) -> Result<Option<Vec<bool>>> {
        retention::retired(&mut self.catalog, table, keys)
    }

    fn log_end(&mut self) -> Result<Lsn> {
        self.catalog.connection.visible_end()
    }

    fn write_counters(&mut self) -> Result<BTreeMap<TableName, WriteCounter>> {
        full_scan::write_counters(&mut self.catalog)
    }

    fn read_chunk(&mut self, table: &TableName, query: &ChunkQuery<'_>, most_bytes: usize) -> Result<Read> {
        read::chunk(&mut self.catalog, &mut self.known, table, query, most_bytes)
    }
}

impl Catalog {
    /// Begins a transaction that has the table locked and sees all its rows, and selects `values` in it. None, and no
    /// transaction, if the table is locked or gone.
    pub(super) fn begin_reading(&mut self, table: &TableName, values: &str) -> Result<Option<Row>> {
        let lock = self.lock_statement(table)?;
        let mut rows = match self.connection.try_query(&beginning(table, &lock, values))? {
            Ok(rows) => rows,
            Err(server_error) => return self.give_up(server_error).map(|_| None),
        };
        match (rows.pop(), rows.pop()) {
            (Some(files), Some(row)) if files.flag(0) => Ok(Some(row)),
            _ => self.connection.query("ROLLBACK").map(|_| None),
        }
    }

    /// `LOCK` needs a right on the whole table. A role with rights on columns locks it by a query, whose snapshot is
    /// older than its lock.
    pub(super) fn lock_statement(&mut self, table: &TableName) -> Result<String> {
        let name = sql::table(table);
        Ok(match self.has_only_columns(table)? {
            true => format!("SELECT FROM {name} LIMIT 0"),
            false => format!("LOCK TABLE {name} IN ACCESS SHARE MODE"),
        })
    }

    pub(super) fn has_only_columns(&mut self, table: &TableName) -> Result<bool> {
        let name = literal(&sql::table(table));
        Ok(self.connection.row(&format!("SELECT NOT has_table_privilege(to_regclass({name}), 'SELECT')"))?.flag(0))
    }

    fn give_up(&mut self, server_error: ServerError) -> Result<Read> {
        if !server_error.is_lock_timeout() && !server_error.is_missing_table() {
            return Err(server_error.into());
        }
        self.connection.query("ROLLBACK").map(|_| Read::NotNow)
    }
}

/// Gives two rows: `values`, and that of `has_its_files`.
fn beginning(table: &TableName, lock: &str, values: &str) -> String {
    format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {lock}; SELECT {values}; {}", has_its_files(table))
}

/// Selects whether the table's files are still those that the transaction's snapshot sees, and its id.
pub(super) fn has_its_files(table: &TableName) -> String {
    format!(
        "SELECT NOT EXISTS (SELECT FROM ({LEAVES}) leaf JOIN pg_class l USING (oid)
                            WHERE l.relfilenode IS DISTINCT FROM pg_relation_filenode(l.oid)), c.oid
         FROM pg_class c WHERE c.oid = {}::regclass",
        literal(&sql::table(table))
    )
}

fn order(described: &TableDescription) -> String {
    let columns = list(described.order.iter().map(|key| format!("{} {} {}", key.name, key.cast, key.collation)));
    format!("{} ({columns})", described.id)
}

/// Selects the columns and rows that the log carries. More conditions can follow, each after `AND`.
pub(super) fn select(described: &TableDescription) -> String {
    format!(
        "SELECT {} FROM {}{} WHERE ({})",
        list(described.table.columns.iter().map(|column| identifier(&column.name))),
        // A table's heirs are published under their own names.
        if described.partitioned { "" } else { "ONLY " },
        sql::table(&described.table.name),
        described.filter.as_deref().unwrap_or("true")
    )
}

fn statement(described: &TableDescription, query: &ChunkQuery<'_>) -> String {
    let keys = &described.order;
    let columns = list(keys.iter().map(|key| identifier(&key.name)));
    // A row's key is in the table's column order, and the index may have another.
    let values = |row: &RowKey| -> Vec<String> {
        let names = described.table.key.iter().map(|&place| &described.table.columns[place].name);
        let value = |key: &KeyColumn| names.clone().zip(row).find(|(name, _)| **name == key.name).map(|(_, text)| text);
        keys.iter()
            .map(|key| format!("{}::{}", value(key).map_or("NULL".into(), |text| literal(text)), key.cast))
            .collect()
    };
    let select = select(described);
    match query {
        ChunkQuery::After { bookmark, filter, limit } => {
            let bookmark = bookmark.filter(|bookmark| bookmark.order == order(described));
            let after = bookmark.map_or("true".into(), |bookmark| after(keys, &values(&bookmark.key)));
            format!("{select} AND ({}\n) AND {after} ORDER BY {columns} LIMIT {limit}", filter.unwrap_or("true"))
        }
        ChunkQuery::Keys(wanted) => {
            let same = |row| {
                let terms: Vec<_> = keys
                    .iter()
                    .zip(values(row))
                    .map(|(key, value)| compare(key, &key.operators.equal, &value))
                    .collect();
                terms.join(" AND ")
            };
            let any: Vec<_> = wanted.iter().map(same).chain(["false".into()]).collect();
            format!("{select} AND ({})", any.join(" OR "))
        }
    }
}

fn compare(key: &KeyColumn, operator: &str, value: &str) -> String {
    format!("{} OPERATOR({operator}) {value}", operand(key))
}

/// A domain over an enum has no operators.
fn operand(key: &KeyColumn) -> String {
    if key.is_enum { format!("{}::{}", identifier(&key.name), key.cast) } else { identifier(&key.name) }
}

fn after(keys: &[KeyColumn], values: &[String]) -> String {
    let (Some((first, keys_left)), Some((value, values_left))) = (keys.split_first(), values.split_first()) else {
        return "false".into();
    };
    let Operators { at_least, greater, .. } = &first.operators;
    if keys.iter().all(|key| key.operators.greater == *greater) {
        return format!("({}) OPERATOR({greater}) ({})", list(keys.iter().map(operand)), list(values));
    }
    let (at_least, greater) = (compare(first, at_least, value), compare(first, greater, value));
    format!("{at_least} AND ({greater} OR {})", after(keys_left, values_left))
}
