//! A message that is ready to be written.

use std::rc::Rc;

use crate::model::{Op, Received, Stamp};
use crate::stats::CounterId;
use crate::target::{Destination, Entry};

pub enum Work {
    Nothing,
    Write(Entry),
    Truncate(Rc<Destination>),
    /// A dead letter, with its cause.
    Reject(String),
    /// A lasting warning, with its subject and its cause.
    Warn(String, String),
}

pub struct Pending {
    pub stamp: Stamp,
    pub work: Work,
    pub follows_whole: bool,
    /// Its counter, its operation and its length.
    pub counted: Option<(CounterId, Option<Op>, usize)>,
    /// When it was committed at the source, or else written to Kafka.
    pub since: Option<i64>,
    pub received: Option<Box<Received>>,
    /// In memory.
    pub size: usize,
}

impl Pending {
    pub fn entry(&self) -> Option<&Entry> {
        if let Work::Write(entry) = &self.work { Some(entry) } else { None }
    }
}
