//! What a snapshot asks of a database.
//!
//! Places in the log are the server's own here. They compare with `Checkpoint::reached`, and not with positions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Rows, Seen};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::model::{Bookmark, LogOffset, RowKey, Table, TableName};

pub trait Database: Send + Sync {
    fn connect(&self, cancel: &Cancel) -> Result<Box<dyn Tables>>;

    /// Whether the database can tell that an instance of this publisher is reading its log.
    fn is_streamed(&self, _cancel: &Cancel) -> Result<bool> {
        Ok(false)
    }
}

/// One connection, which reads a table in key order, each chunk in a short transaction of its own.
pub trait Tables: Send {
    /// The table as it is now, if it exists.
    fn describe(&mut self, table: &TableName) -> Result<Option<Arc<Table>>>;

    /// Returns once later chunks will see every change of the table that a stream can have carried before this call.
    fn await_writers(&mut self, table: &TableName, cancel: &Cancel) -> Result<()>;

    /// False for a table with a key that cannot be read in that key's order, as a view cannot.
    fn has_key_order(&mut self, _: &TableName) -> Result<bool> {
        Ok(true)
    }

    /// Reads at least one row if there is any, and stops reading at `most_bytes`.
    fn read_chunk(&mut self, table: &TableName, query: &ChunkQuery<'_>, most_bytes: usize) -> Result<Read>;

    /// Reads all rows in one statement, in no order. Returns the place at which the stream has carried all that they
    /// show, or None if the table is locked or gone.
    fn scan(&mut self, table: &TableName, visit: Visit<'_>) -> Result<Option<LogOffset>>;

    /// The number of rows that `scan` would read. None if the table is locked or gone, or the count takes longer than
    /// `COUNT_TIMEOUT`: it keeps DDL waiting.
    fn count(&mut self, table: &TableName) -> Result<Option<u64>>;

    /// All tables that could be published, each with what the server has noted of writes to it.
    fn write_counters(&mut self) -> Result<BTreeMap<TableName, WriteCounter>>;

    /// For each key of a row that the table does not have, whether it lies where a partition has been dropped. None if
    /// a key does not tell that. `dropped_below` is that of the table's `Retention`.
    fn retired(&mut self, _: &TableName, _: &[RowKey], _dropped_below: Option<&str>) -> Result<Option<Vec<bool>>> {
        Ok(None)
    }

    /// The place that a stream must reach to have carried all that is committed now.
    fn log_end(&mut self) -> Result<LogOffset>;

    /// Lets a quiet stream pass the places of the chunks read so far.
    fn push_log(&mut self) -> Result<()> {
        Ok(())
    }
}

pub const COUNT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteCounter {
    /// The rows inserted, updated and deleted.
    Rows(u64),
    /// Seconds since 1970.
    LastWrite(u64),
}

pub type Visit<'a> = &'a mut dyn FnMut(&Arc<Table>, &Rows) -> Result<()>;

pub enum ChunkQuery<'a> {
    /// A bookmark from another order of the table counts as none.
    After {
        bookmark: Option<&'a Bookmark>,
        filter: Option<&'a str>,
        limit: usize,
    },
    Keys(&'a [RowKey]),
}

pub struct Chunk {
    pub table: Arc<Table>,
    pub estimated_rows: Option<u64>,
    pub rows: Rows,
    pub seen: Seen,
    /// The stream has carried all that the rows show once it is here.
    pub ready_at: LogOffset,
    /// That of the last row.
    pub bookmark: Option<Bookmark>,
    /// The rows reached the byte limit, and the rest was left unread. The connection is of no more use.
    pub cut_short: bool,
}

pub enum Read {
    Chunk(Box<Chunk>),
    /// The table is locked or gone.
    NotNow,
    Keyless,
}

/// Tables as they were at one place in the log, for several threads to read.
pub trait ConsistentSnapshot: Sync {
    /// What the database needs to know to read a table.
    type Detail: Sync;
    /// What a thread keeps from one range to the next.
    type Kept: Default;

    /// Those of the tables that exist.
    fn plan(&self, tables: &[&TableName], cancel: &Cancel) -> Result<Vec<Whole<Self::Detail>>>;

    /// Hands over the rows whenever `full` says so. Returns false if the table can no longer be read as it was.
    fn read(
        &self,
        kept: &mut Self::Kept,
        table: &Self::Detail,
        range: &Range<u64>,
        full: impl Fn(&Rows) -> bool,
        deliver: impl FnMut(Rows) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<bool>;
}

pub struct Whole<Detail> {
    pub table: Arc<Table>,
    pub estimated_rows: Option<u64>,
    /// The parts that can be read apart. There is at least one.
    pub ranges: Vec<Range<u64>>,
    pub detail: Detail,
}
