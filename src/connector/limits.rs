//! What a producer can take, and what one producer's end teaches the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::error::{Error, Kind, Result};
use crate::kafka::TopicInfo;

pub struct Lessons {
    largest_batch: AtomicUsize,
    slow_commits: AtomicU32,
}

impl Default for Lessons {
    fn default() -> Self {
        Self { largest_batch: AtomicUsize::new(usize::MAX), slow_commits: AtomicU32::new(0) }
    }
}

impl Lessons {
    pub(super) fn largest_batch(&self) -> usize {
        self.largest_batch.load(Relaxed)
    }

    /// How long the client waits before it repeats a request. A commit that takes nearly as long ends the producer, so
    /// it grows until a slow link's ordinary commits stay below it.
    pub(super) fn backoff(&self) -> Duration {
        Duration::from_secs(1 << (self.slow_commits.load(Relaxed) / 2).min(2))
    }

    pub(super) fn slow_commit(&self) {
        self.slow_commits.fetch_add(1, Relaxed);
    }
}

/// In bytes, before compression.
#[derive(Clone)]
pub struct Limits {
    pub(super) message: usize,
    pub(super) batch: usize,
    pub(super) lessons: Arc<Lessons>,
}

impl Limits {
    /// The largest message that can be written to the topic. A broker refuses a larger batch as a whole, so a topic
    /// that takes less than this producer's batches needs a new producer.
    pub fn admit(&self, topic: &TopicInfo) -> Result<usize> {
        let batch = (topic.max_message_bytes / 16 * 15).max(1);
        if batch < self.batch {
            self.lessons.largest_batch.fetch_min(batch, Relaxed);
            return Err(Error::new(Kind::Cancelled, format!("topic {} needs smaller batches", topic.name)));
        }
        Ok(topic.max_message_bytes.min(self.message))
    }
}
