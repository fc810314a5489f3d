//! What a reader hands its changes to, and takes its requests from. A call may block while Kafka is slow.
//!
//! A change costs one indirect call.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;

use crate::checkpoint::ResumeToken;
use crate::error::{Error, Result};
use crate::model::{
    Change, Cursor, Lsn, Op, Position, Provenance, SchemaEvent, Table, TableName, TableStates, Transaction, Value,
};

pub trait Sink: ChangeSink + Control {}

impl<S: ChangeSink + Control> Sink for S {}

/// Takes what has been read, in the order of publishing.
pub trait ChangeSink {
    fn change(&mut self, table: &Arc<Table>, change: &Change<'_>) -> Result<()>;

    /// A change with the `offset` and the `row` of its provenance.
    fn change_at(&mut self, table: &Arc<Table>, change: &Change<'_>, at: (u64, u32)) -> Result<()> {
        let provenance = self.provenance();
        (provenance.offset, provenance.row) = at;
        self.change(table, change)
    }

    /// A message that the application wrote straight into the log.
    fn emitted(&mut self, content: &[u8], position: Position, transaction: Option<Transaction>) -> Result<()>;

    /// For the topic of schema changes. What the catalog has shown is told between transactions.
    fn schema_event(&mut self, _: SchemaEvent) -> Result<()> {
        Ok(())
    }

    /// Follows a transaction's last change. The next transaction commits at or after `end`.
    fn seal(&mut self, transaction: Transaction, position: Position, end: Lsn) -> Result<Sealed<'_>>;

    /// Between transactions: every one that commits below `lsn` has been handed over.
    fn progress(&mut self, lsn: Lsn);

    /// To be called before a table's snapshot rows, once the stream has reached their version of the table. It may
    /// quarantine the table, end its snapshot, or start that anew.
    fn admit(&mut self, table: &Arc<Table>) -> Result<()>;

    /// Between transactions: a snapshot row, a truncate or delete that a snapshot makes up, or what a poll has found.
    fn snapshot_row(&mut self, table: &Arc<Table>, op: Op, row: Option<&[Value<'_>]>) -> Result<()>;

    /// The snapshot rows since the last call, and the tables' states and the token as they are now, reach Kafka together
    /// or not at all.
    fn settle(&mut self) -> Result<()>;

    /// Has the token checkpointed with the cursor from now on. The reader must move the two together.
    fn track(&mut self, token: Rc<dyn LiveToken>);

    /// Where in the log the next change or snapshot row comes from, for a source whose positions do not tell that.
    fn provenance(&mut self) -> &mut Provenance;

    fn cursor(&self) -> Cursor;
}

/// Steers a reader, and keeps the tables' states for it.
pub trait Control {
    /// Called after each read. `idle` says that the source has nothing more for now.
    fn pause(&mut self, idle: bool) -> Result<()>;

    /// Between transactions: has all that was handed over checkpointed and confirmed without delay.
    fn checkpoint(&mut self) -> Result<()>;

    /// Takes in the operator's requests.
    fn poll_requests(&mut self) -> Result<RunRequest>;

    /// Whether anyone has asked for a checkpoint since the last call, and so waits for the reader.
    fn take_flush(&mut self) -> bool {
        false
    }

    /// To be asked once the stream has caught up: whether all else that a drain waits for is done.
    fn is_drained(&mut self) -> bool;

    /// Quarantines the table if the settings allow that, and else returns the error.
    fn table_failed(&mut self, table: &TableName, error: Error) -> Result<()>;

    fn states(&mut self) -> &mut TableStates;
}

/// What the operator wants of the reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunRequest {
    Continue,
    /// Catch up, then stop.
    Drain,
    Stop,
}

/// A transaction whose messages are all written. It holds the sink, so that no batch can end before `settle`: this is the
/// moment to move the resume token past the transaction.
#[must_use = "the cursor passes the transaction only at `settle`"]
pub struct Sealed<'a> {
    sink: &'a mut dyn ChangeSink,
    end: Lsn,
}

impl<'a> Sealed<'a> {
    pub fn new(sink: &'a mut dyn ChangeSink, end: Lsn) -> Self {
        Self { sink, end }
    }

    #[inline]
    pub fn settle(self) -> Result<()> {
        self.sink.progress(self.end);
        self.sink.settle()
    }
}

/// A resume token that its reader keeps moving. It is encoded only when a batch ends.
pub trait LiveToken {
    fn has_moved(&self) -> bool;

    /// None if it has not moved since the last call.
    fn take(&self) -> Option<ResumeToken>;
}

pub struct TokenCell<T> {
    contents: RefCell<T>,
    has_moved: Cell<bool>,
}

impl<T> TokenCell<T> {
    pub fn new(contents: T) -> Rc<Self> {
        Rc::new(Self { contents: RefCell::new(contents), has_moved: Cell::new(true) })
    }

    /// The result must be dropped before the sink is called.
    #[inline]
    pub fn edit(&self) -> RefMut<'_, T> {
        self.has_moved.set(true);
        self.contents.borrow_mut()
    }
}

impl<T: Serialize> LiveToken for TokenCell<T> {
    fn has_moved(&self) -> bool {
        self.has_moved.get()
    }

    fn take(&self) -> Option<ResumeToken> {
        self.has_moved.take().then(|| ResumeToken::new(&*self.contents.borrow()))
    }
}
