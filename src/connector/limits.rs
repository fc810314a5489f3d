//! What a producer can take, and what one producer's end teaches the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, Kind, Result};
use crate::kafka::TopicInfo;

pub struct Lessons {
    largest_batch: AtomicUsize,
    fenced: AtomicBool,
}

impl Default for Lessons {
    fn default() -> Self {
        Self { largest_batch: AtomicUsize::new(usize::MAX), fenced: AtomicBool::new(false) }
    }
}

impl Lessons {
    pub(super) fn largest_batch(&self) -> usize {
        self.largest_batch.load(Relaxed)
    }

    pub(super) fn fenced(&self) {
        self.fenced.store(true, Relaxed);
    }

    /// Whether another producer has shut out one of ours since the last call.
    pub fn take_fenced(&self) -> bool {
        self.fenced.swap(false, Relaxed)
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
