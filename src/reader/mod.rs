//! Reads a database: its log, and copies of its tables, merged into one ordered sequence of calls to a `Sink`.

pub mod postgres;
mod session;
pub mod snapshot;

use std::sync::Arc;

pub use session::{Hold, Reader, Session, database, describe, tail};

use crate::error::{Error, Result};
use crate::model::{Change, Cursor, Lsn, Op, Position, Table, TableName, TableStates, Transaction, Value};

/// What the operator wants of the reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    GoOn,
    /// Catch up, then stop.
    Drain,
    Stop,
}

/// Takes what the reader has read. A call may block while Kafka is slow.
pub trait Sink {
    fn change(&mut self, table: &Arc<Table>, change: &Change<'_>) -> Result<()>;

    /// A message that the application wrote straight into the log.
    fn emitted(&mut self, content: &[u8], position: Position, transaction: Option<Transaction>) -> Result<()>;

    fn commit(&mut self, transaction: Transaction, position: Position, end: Lsn) -> Result<()>;

    /// Between transactions: every one that commits below `lsn` has been handed over.
    fn progress(&mut self, lsn: Lsn);

    /// To be called before a table's rows are copied. It may set the table aside, or start its copy anew.
    fn admit(&mut self, table: &Arc<Table>) -> Result<()>;

    /// Between transactions: a snapshot row, or a truncate or delete that a copy makes up. All that is handed over
    /// before the next `settle`, and the states as they are then, reach Kafka together or not at all.
    fn copied(&mut self, table: &Arc<Table>, op: Op, row: Option<&[Value<'_>]>) -> Result<()>;

    fn settle(&mut self) -> Result<()>;

    /// Called after each read. `idle` says that the source has nothing more for now.
    fn pause(&mut self, idle: bool) -> Result<()>;

    /// Takes in the operator's requests.
    fn attend(&mut self) -> Result<Order>;

    /// Sets the table aside if the settings allow that, and else returns the error.
    fn table_failed(&mut self, table: &TableName, error: Error) -> Result<()>;

    fn states(&mut self) -> &mut TableStates;

    fn cursor(&self) -> Cursor;
}
