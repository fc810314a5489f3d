//! Gathers messages into batches, and decides when one goes to the connector.
//!
//! Invariant: a batch's cursor and states describe exactly the messages up to its end.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use crate::budget::Budget;
use crate::cancel::Cancel;
use crate::connector::{Batch, End};
use crate::error::{Error, Result};
use crate::model::{Cursor, Lsn, Messages, Position};
use crate::reader::LiveToken;

/// The size at which a batch ends between source transactions. It ends inside one at twice this.
const FULL: usize = 256 << 10;
/// How long a batch that is not full waits, while the source has more.
const LINGER: Duration = Duration::from_millis(50);
/// How long it waits for the end of a source transaction.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub struct Batcher {
    pub batch: Batch,
    /// The number of messages and the cursor at the last place where the batch could have ended between transactions.
    boundary: (usize, Cursor),
    inside: bool,
    token: Option<Rc<dyn LiveToken>>,
    /// How the batch is to end at the next boundary, whatever its size.
    hurry: Option<End>,
    sent: (Cursor, End, Instant),
    batches: Sender<Batch>,
    spare: Receiver<Messages>,
    budget: Arc<Budget>,
    cancel: Cancel,
}

impl Batcher {
    pub fn new(
        cursor: Cursor,
        batches: Sender<Batch>,
        spare: Receiver<Messages>,
        budget: Arc<Budget>,
        cancel: Cancel,
    ) -> Self {
        let (batch, sent) = (Batch { cursor, ..Batch::default() }, (cursor, End::Idle, Instant::now()));
        Self {
            batch,
            boundary: (0, cursor),
            inside: false,
            token: None,
            hurry: None,
            sent,
            batches,
            spare,
            budget,
            cancel,
        }
    }

    /// Moves the cursor past a change, and the messages made of it.
    #[inline]
    pub fn passed(&mut self, position: Position) {
        let last = self.batch.messages.list.last().map_or(position, |message| message.position.max(position));
        self.batch.cursor.last = Some(last);
        self.inside = true;
    }

    pub fn reach(&mut self, lsn: Lsn) {
        self.batch.cursor.lsn = self.batch.cursor.lsn.max(lsn);
        self.boundary.1.lsn = self.batch.cursor.lsn;
    }

    pub fn is_inside(&self) -> bool {
        self.inside
    }

    pub fn track(&mut self, token: Rc<dyn LiveToken>) {
        self.token = Some(token);
    }

    /// Whether anything has been written since the last boundary.
    pub fn has_written(&self) -> bool {
        self.batch.messages.list.len() > self.boundary.0 || self.sent.1 == End::Inside
    }

    /// Marks a boundary, and says how the batch is to end if it is to end here.
    #[inline]
    pub fn at_boundary(&mut self) -> Option<End> {
        (self.inside, self.boundary) = (false, (self.batch.messages.list.len(), self.batch.cursor));
        self.hurry.or((self.sent.1 == End::Inside || self.size() >= FULL).then_some(End::Between))
    }

    #[inline]
    pub fn overflows(&self) -> bool {
        self.size() >= 2 * FULL
    }

    #[inline]
    fn size(&self) -> usize {
        self.batch.messages.size()
    }

    /// After a read: says how the batch is to end, if it is to end now. `unsaved` says that a state has changed.
    pub fn after_read(&mut self, idle: bool, unsaved: bool) -> Option<End> {
        let (batch, (cursor, end, at)) = (&self.batch, self.sent);
        let has_moved = self.token.as_ref().is_some_and(|token| token.has_moved());
        let has_news = unsaved || has_moved || batch.cursor != cursor || !batch.waiters.is_empty();
        let due = if idle {
            (has_news || matches!(end, End::Between | End::Awaited)).then_some(End::Idle)
        } else {
            (has_news && at.elapsed() >= LINGER).then_some(End::Between)
        };
        if !self.inside {
            return due;
        }
        self.hurry = due;
        (has_news && at.elapsed() >= LONGEST_WAIT).then_some(End::Inside)
    }

    /// Drops what has been written since the last boundary, unless it has been sent.
    pub fn roll_back(&mut self) {
        self.batch.messages.list.truncate(self.boundary.0);
        self.batch.cursor = self.boundary.1;
    }

    /// Waits while the connector's queue is full.
    pub fn send(&mut self, end: End) -> Result<()> {
        let share = self.budget.take(self.size() + size_of::<Batch>(), &self.cancel)?;
        let cursor = self.batch.cursor;
        let mut batch = std::mem::replace(&mut self.batch, Batch { cursor, ..Batch::default() });
        if batch.messages.list.is_empty() {
            std::mem::swap(&mut batch.messages, &mut self.batch.messages);
        } else if let Some(messages) = self.spare.try_recv().ok().filter(|spare| spare.bytes.capacity() <= 16 * FULL) {
            self.batch.messages = messages;
        }
        let Messages { list, headers, bytes } = &mut self.batch.messages;
        list.clear();
        headers.clear();
        bytes.clear();
        (self.boundary, self.hurry, self.sent) = ((0, cursor), None, (cursor, end, Instant::now()));
        let token = self.token.as_ref().and_then(|token| token.take());
        self.batches.send(Batch { end, token, share: Some(share), ..batch }).map_err(|_| Error::cancelled())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reader::TokenCell;

    fn batcher() -> (Batcher, Receiver<Batch>) {
        let (batches, sent) = crossbeam_channel::unbounded();
        let spare = crossbeam_channel::never();
        (Batcher::new(Cursor::default(), batches, spare, Budget::new(1 << 20), Cancel::default()), sent)
    }

    #[test]
    fn a_failed_transaction_leaves_the_cursor_at_the_boundary_before_it() {
        let (mut batcher, _sent) = batcher();
        let first = Position::of_commit(0, Lsn(1));
        batcher.passed(first);
        batcher.reach(Lsn(2));
        assert!(batcher.at_boundary().is_none());
        batcher.passed(Position::of_commit(0, Lsn(2)));
        batcher.roll_back();
        assert_eq!(batcher.batch.cursor, Cursor { epoch: 0, lsn: Lsn(2), last: Some(first) });
    }

    #[test]
    fn a_token_that_has_moved_is_sent_once() {
        let ((mut batcher, sent), token) = (batcher(), TokenCell::new(1));
        batcher.track(token.clone());
        *token.edit() = 2;
        assert!(batcher.after_read(true, false) == Some(End::Idle));
        batcher.send(End::Idle).unwrap();
        assert!(batcher.after_read(true, false).is_none());
        batcher.send(End::Idle).unwrap();
        assert_eq!(Vec::from_iter(sent.try_iter().map(|batch| batch.token?.read())), [Some(2), None]);
    }
}
