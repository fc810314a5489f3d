//! Reads a table in key order, a chunk at a time, each in a short transaction of its own that locks no row.
//!
//! A chunk sees at least the commits below a place that is found before it is read, and at most those below the binlog's
//! end after that. Row events hold whole rows, so applying all changes between the two gives the right rows, whichever
//! of them the chunk had seen.

pub(super) mod full_scan;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::catalog::{Catalog, TableDescription, unless_unavailable};
use super::key_order::{self, KeyOrder};
use super::low_watermark::LowWatermark;
use super::server::Server;
use super::types::Field;
use super::{retention, value};
use crate::cancel::Cancel;
use crate::config::{Mode, Settings};
use crate::database::mysql::connection::{MAY_IDLE, MAY_NOT_IDLE};
use crate::database::mysql::sql::{self, identifier};
use crate::database::mysql::wire::Fields;
use crate::error::{Error, Result};
use crate::model::{LogOffset, RowKey, Table, TableName};
use crate::reader::snapshot::{Chunk, ChunkQuery, Database, Read, Rows, Seen, Tables, Visit, WriteCounter};

/// A statement that sorts or filters a large table can be silent for long.
pub const TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Chunks {
    server: Server,
    has_stream: bool,
}

impl Chunks {
    pub fn new(server: &Server, settings: &Settings) -> Self {
        Self { server: server.clone(), has_stream: settings.reader.mode != Mode::Snapshot }
    }
}

impl Database for Chunks {
    fn connect(&self, cancel: &Cancel) -> Result<Box<dyn Tables>> {
        let mut catalog = Catalog::open(&self.server, cancel)?;
        catalog.connection.timeout = TIMEOUT;
        Ok(Box::new(Reading {
            server: self.server.clone(),
            cancel: cancel.clone(),
            catalog,
            low_watermark: self.has_stream.then(LowWatermark::default),
        }))
    }

    fn is_streamed(&self, cancel: &Cancel) -> Result<bool> {
        let held = format!("SELECT IS_USED_LOCK({})", sql::literal(&self.server.application));
        Ok(self.server.connect(cancel)?.row(&held)?.flag(0))
    }
}

struct Reading {
    server: Server,
    cancel: Cancel,
    catalog: Catalog,
    /// None if no stream has to meet the chunks.
    low_watermark: Option<LowWatermark>,
}

impl Tables for Reading {
    fn describe(&mut self, table: &TableName) -> Result<Option<Arc<Table>>> {
        Ok(self.catalog.describe_one(table)?.map(|described| described.table))
    }

    fn await_writers(&mut self, _: &TableName, cancel: &Cancel) -> Result<()> {
        self.low_watermark
            .as_mut()
            .map_or(Ok(()), |low_watermark| low_watermark.catch_up(&mut self.catalog.connection, cancel))
    }

    fn scan(&mut self, table: &TableName, visit: Visit<'_>) -> Result<Option<LogOffset>> {
        full_scan::rows(&mut self.catalog, table, visit, self.low_watermark.is_some())
    }

    fn count(&mut self, table: &TableName) -> Result<Option<u64>> {
        full_scan::count(&mut self.catalog, table)
    }

    fn retired(
        &mut self,
        table: &TableName,
        keys: &[RowKey],
        dropped_below: Option<&str>,
    ) -> Result<Option<Vec<bool>>> {
        retention::retired(&mut self.catalog, table, keys, dropped_below)
    }

    fn log_end(&mut self) -> Result<LogOffset> {
        self.catalog.connection.binlog_end()
    }

    fn write_counters(&mut self) -> Result<BTreeMap<TableName, WriteCounter>> {
        full_scan::write_counters(&mut self.catalog)
    }

    fn read_chunk(&mut self, table: &TableName, query: &ChunkQuery<'_>, most_bytes: usize) -> Result<Read> {
        let connection = &mut self.catalog.connection;
        let visible = self
            .low_watermark
            .as_mut()
            .map_or(Ok(LogOffset::default()), |low_watermark| low_watermark.advance(connection))?;
        connection.query(MAY_NOT_IDLE)?;
        connection.query("START TRANSACTION")?;
        let mut read = match self.catalog.lock_table(table)? {
            None => Read::NotNow,
            Some(described) if described.order.is_empty() => Read::Keyless,
            Some(described) => self.select(described, query, most_bytes, Seen::Below(visible))?,
        };
        if matches!(&read, Read::Chunk(chunk) if chunk.cut_short) {
            self.catalog.connection.terminate();
            self.catalog = Catalog::open(&self.server, &self.cancel)?;
        }
        let connection = &mut self.catalog.connection;
        connection.query("COMMIT")?;
        connection.query(MAY_IDLE)?;
        if let (Read::Chunk(chunk), Some(_)) = (&mut read, &self.low_watermark) {
            chunk.ready_at = connection.binlog_end()?;
        }
        Ok(read)
    }
}

impl Reading {
    fn select(
        &mut self,
        described: TableDescription,
        query: &ChunkQuery<'_>,
        most_bytes: usize,
        seen: Seen,
    ) -> Result<Read> {
        let (mut rows, mut last, mut cut_short) = (Rows::default(), Vec::new(), false);
        let order = KeyOrder::of(&described, &mut self.catalog.connection)?;
        let outcome = self.catalog.connection.scan(&statement(&described, &order, query), |row| {
            cut_short = rows.size() >= most_bytes;
            if cut_short {
                return Err(Error::cancelled());
            }
            last.clear();
            last.extend_from_slice(row.0);
            push(&mut rows, &described.fields, row)
        });
        if !cut_short && unless_unavailable(outcome?)?.is_none() {
            return Ok(Read::NotNow);
        }
        let bookmark = (rows.count() > 0).then(|| order.bookmark(Fields(&last))).transpose()?;
        let TableDescription { table, estimated_rows, .. } = described;
        Ok(Read::Chunk(Box::new(Chunk {
            table,
            estimated_rows,
            rows,
            seen,
            ready_at: LogOffset::default(),
            bookmark,
            cut_short,
        })))
    }
}

impl Catalog {
    /// Keeps DDL off the table until the transaction ends, and describes it. None if it is locked or gone.
    pub(super) fn lock_table(&mut self, table: &TableName) -> Result<Option<TableDescription>> {
        let opened = self.connection.try_query(&format!("SELECT * FROM {} LIMIT 0", sql::table(table)))?;
        let Some(_) = unless_unavailable(opened)? else { return Ok(None) };
        self.describe_one(table)?.map(|described| described.obstacle.clone().map_or(Ok(described), Err)).transpose()
    }
}

#[inline]
pub(super) fn push(rows: &mut Rows, fields: &[Field], mut row: Fields<'_>) -> Result<()> {
    rows.push_with(fields, |field, out| match row.nullable()? {
        Some(sent) => value::from_select(&field.form, sent, out).map(|()| true),
        None => Ok(false),
    })
}

/// An ENUM or a SET sorts by its number, so the numbers of those in the key are selected too, after the columns.
pub(super) fn select(described: &TableDescription) -> String {
    let numbers = key_order::keys(described).filter_map(key_order::number);
    let columns: Vec<_> = described.fields.iter().map(value::selection).chain(numbers).collect();
    format!("SELECT {} FROM {}", columns.join(", "), sql::table(&described.table.name))
}

fn statement(described: &TableDescription, order: &KeyOrder<'_>, query: &ChunkQuery<'_>) -> String {
    let select = select(described);
    match query {
        ChunkQuery::After { bookmark, filter, limit } => {
            format!("{select} {} LIMIT {limit}", order.clauses(*bookmark, *filter))
        }
        ChunkQuery::Keys(wanted) => {
            let same = |row: &RowKey| {
                let fields = described.table.key.iter().map(|&place| &described.fields[place]);
                let term = |(key, text): (&Field, &String)| {
                    format!("{} = {}", identifier(&key.name), value::constant(&key.form, text))
                };
                fields.zip(row).map(term).collect::<Vec<_>>().join(" AND ")
            };
            format!(
                "{select} WHERE {}",
                wanted.iter().map(same).chain(["false".into()]).collect::<Vec<_>>().join(" OR ")
            )
        }
    }
}
