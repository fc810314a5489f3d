//! Publishes batches of messages in Kafka transactions, each with its checkpoint.

mod limits;
mod pace;
mod producer;
mod repeats;
mod reports;
mod stage;
mod topics;
mod transactions;
mod tuning;
mod window;

use std::sync::Arc;

use crossbeam_channel::Sender;
pub use limits::{Limits, RetryState};
pub use producer::Producer;
pub use topics::Topics;
pub use transactions::Connector;

use crate::budget::Share;
use crate::checkpoint::ResumeToken;
use crate::checkpoint::Tables;
use crate::kafka::TopicInfo;
use crate::model::{Cursor, Messages};
use crate::stats::CounterId;

/// A Kafka transaction may end after any batch: its cursor and tables describe exactly the messages up to there.
#[derive(Default)]
pub struct Batch {
    pub messages: Messages,
    /// The routes that are new with this batch, in the order of their ids.
    pub routes: Vec<(Arc<TopicInfo>, CounterId)>,
    pub cursor: Cursor,
    /// None if it is as in the batch before.
    pub token: Option<ResumeToken>,
    /// Those whose state has changed.
    pub tables: Tables,
    /// The commit times of the source transactions that end in it.
    pub commits: Vec<i64>,
    /// The commit time of its first change.
    pub oldest: Option<i64>,
    pub end: End,
    /// A copy is running or due, and needs its part of the memory.
    pub copying: bool,
    /// Told when Kafka has committed the batch.
    pub waiters: Vec<Sender<()>>,
    pub share: Option<Share>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// Between source transactions, and the source has nothing more for now.
    #[default]
    Idle,
    /// Between source transactions, and the reader waits until the batch is confirmed.
    Awaited,
    Between,
    /// In the middle of a source transaction.
    Inside,
}
