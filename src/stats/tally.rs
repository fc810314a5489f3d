//! Counts of the messages of one Kafka transaction, kept without a lock until it has been committed.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::model::Op;

/// Stands for a pair of a topic and a table (or no table).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterId(pub(super) usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Tombstones and notices are counted here and in `bytes` alone.
    pub messages: u64,
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    pub truncates: u64,
    pub snapshots: u64,
    pub commits: u64,
    pub bytes: u64,
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, more: &Self) {
        self.messages += more.messages;
        self.inserts += more.inserts;
        self.updates += more.updates;
        self.deletes += more.deletes;
        self.truncates += more.truncates;
        self.snapshots += more.snapshots;
        self.commits += more.commits;
        self.bytes += more.bytes;
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    counts: Vec<Counts>,
    /// The entries of `counts` that are not zero, so that a commit costs the same however many tables there are.
    touched: Vec<CounterId>,
    commit_times: Vec<i64>,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, id: CounterId, op: Option<Op>, bytes: usize) {
        if id.0 >= self.counts.len() {
            self.counts.resize(id.0 + 1, Counts::default());
        }
        let counts = &mut self.counts[id.0];
        if counts.messages == 0 {
            self.touched.push(id);
        }
        counts.messages += 1;
        counts.bytes += bytes as u64;
        match op {
            Some(Op::Insert) => counts.inserts += 1,
            Some(Op::Update) => counts.updates += 1,
            Some(Op::Delete) => counts.deletes += 1,
            Some(Op::Truncate) => counts.truncates += 1,
            Some(Op::Snapshot) => counts.snapshots += 1,
            Some(Op::Commit) => counts.commits += 1,
            None => {}
        }
    }

    /// Notes a source transaction that ends in this Kafka transaction, by its commit time in microseconds since 1970.
    #[inline]
    pub fn source_commit(&mut self, committed_at: i64) {
        self.commit_times.push(committed_at);
    }

    pub fn clear(&mut self) {
        for id in self.touched.drain(..) {
            self.counts[id.0] = Counts::default();
        }
        self.commit_times.clear();
    }

    pub(super) fn counts(&self) -> impl Iterator<Item = (CounterId, &Counts)> {
        self.touched.iter().map(|&id| (id, &self.counts[id.0]))
    }

    pub(super) fn commit_times(&self) -> &[i64] {
        &self.commit_times
    }
}
