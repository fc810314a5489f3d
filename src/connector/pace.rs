//! Decides when to commit. Pure.

use std::time::{Duration, Instant};

use super::End;
use crate::config::{Delivery, ProducerSettings};

/// The brokers write a commit's markers after they have answered it, and the client waits 20 ms if its next transaction
/// begins before that. So within these bounds, nothing is sent for a third of the time that the commit took.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(10);
/// The length of a Kafka transaction while there is a backlog. Each commit stalls the stream and writes a marker to
/// every partition, so within these bounds a transaction may take a quarter of the time that its changes are late,
/// or five times as long as the last commit.
const BUSY: Duration = Duration::from_millis(250);
const BUSIEST: Duration = Duration::from_secs(2);
/// For each partition, a transaction costs a broker about a sixth of this. With thousands of them, the upper bound follows.
const A_PARTITION: Duration = Duration::from_millis(3);
/// How often progress without messages is checkpointed, so that the database can drop its log.
const QUIET: Duration = Duration::from_secs(2);
const LONGEST_PART: Duration = Duration::from_secs(5);

/// How long a Kafka transaction takes in messages, at most.
pub fn longest_part(transaction_timeout: Duration) -> Duration {
    LONGEST_PART.min(allowed(transaction_timeout))
}

/// The rest of the time-out is for sending and committing.
fn allowed(transaction_timeout: Duration) -> Duration {
    transaction_timeout / 4
}

pub struct Pace {
    /// The message count and the time between checkpoints, when there are no transactions.
    every: Option<(u64, Duration)>,
    /// A source transaction that takes longer than this is split.
    longest_part: Duration,
    /// The upper bound of a transaction's length during a backlog, and what the time-out allows of that.
    busiest: Duration,
    allowed: Duration,
    committed: Instant,
    pause: Duration,
    commit_time: Duration,
    /// When the first batch came that has more to commit than a cursor.
    opened: Option<Instant>,
    /// When the source transaction that the last batch ended in began to come.
    inside: Option<Instant>,
    end: End,
    lag: Duration,
    messages: u64,
    moved: bool,
}

impl Pace {
    pub fn new(settings: ProducerSettings<'_>, transaction_timeout: Duration, now: Instant) -> Self {
        let every = (settings.checkpoint.every_messages, settings.checkpoint.every);
        Self {
            every: (settings.connector.delivery == Delivery::AtLeastOnce).then_some(every),
            longest_part: longest_part(transaction_timeout),
            busiest: BUSIEST,
            allowed: allowed(transaction_timeout),
            committed: now,
            pause: Duration::ZERO,
            commit_time: Duration::ZERO,
            opened: None,
            inside: None,
            end: End::Idle,
            lag: Duration::ZERO,
            messages: 0,
            moved: false,
        }
    }

    /// `urgent` says that the batch has messages, states or waiters, and `moved` that the cursor has changed.
    pub fn took(&mut self, messages: usize, urgent: bool, moved: bool, end: End, now: Instant) {
        self.messages += messages as u64;
        self.moved |= moved;
        self.opened = self.opened.or(urgent.then_some(now));
        self.inside = (end == End::Inside).then(|| self.inside.unwrap_or(now));
        self.end = end;
    }

    /// How long ago the first change of this Kafka transaction was committed.
    pub fn late_by(&mut self, lag: Duration) {
        self.lag = lag;
    }

    pub fn writes_to(&mut self, partitions: usize) {
        self.busiest = BUSIEST.max(A_PARTITION.saturating_mul(partitions as u32));
    }

    /// None while there is nothing to commit.
    pub fn due(&self) -> Option<Instant> {
        if self.end == End::Awaited {
            return (self.opened.is_some() || self.moved).then_some(self.committed);
        }
        let Some(opened) = self.opened else { return self.moved.then(|| self.committed + QUIET) };
        Some(match (self.every, self.inside, self.end) {
            (Some((most, _)), ..) if self.messages >= most => opened,
            (Some((_, time)), ..) => self.committed + time,
            (None, Some(inside), _) => inside.max(opened) + self.longest_part,
            (None, None, End::Idle) => self.committed + self.pause,
            (None, None, _) => {
                opened + (self.lag / 4).max(self.commit_time * 5).clamp(BUSY, self.busiest).min(self.allowed)
            }
        })
    }

    /// Whether the open transaction has no time left for more batches, even if they are at hand.
    pub fn is_full(&self, now: Instant) -> bool {
        self.opened.is_some_and(|opened| now >= opened + self.longest_part)
    }

    /// How long nothing is to be sent yet.
    pub fn pause_left(&self, now: Instant) -> Duration {
        (self.committed + self.pause).saturating_duration_since(now)
    }

    pub fn committed(&mut self, began: Instant, now: Instant) {
        if self.every.is_none() {
            self.pause = ((now - began) / 3).clamp(SHORTEST_PAUSE, PAUSE);
        }
        (self.committed, self.opened, self.messages, self.moved) = (now, None, 0, false);
        (self.lag, self.commit_time) = (Duration::ZERO, now - began);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn pace(toml: &str) -> (Pace, Instant) {
        let start = Instant::now();
        (Pace::new(Settings::from_toml(toml).for_producer(), Duration::from_secs(60), start), start)
    }

    #[test]
    fn a_commit_waits_for_the_end_of_a_source_transaction_but_not_for_ever() {
        let (mut pace, start) = pace("");
        assert_eq!(pace.due(), None);
        pace.took(9, true, true, End::Between, start);
        assert_eq!(pace.due(), Some(start + BUSY));
        pace.took(9, true, true, End::Inside, start + PAUSE);
        pace.took(9, true, true, End::Inside, start + QUIET);
        assert_eq!(pace.due(), Some(start + PAUSE + LONGEST_PART));
        pace.took(9, true, true, End::Idle, start + QUIET);
        assert_eq!(pace.due(), Some(start));
    }

    #[test]
    fn the_slower_a_commit_the_longer_the_pause_after_it() {
        let ((mut pace, start), millis) = (pace(""), Duration::from_millis);
        for (took, pause) in [(0, 1), (12, 4), (900, 10)].map(|(took, pause)| (millis(took), millis(pause))) {
            pace.committed(start, start + took);
            pace.took(9, true, true, End::Idle, start + took);
            assert_eq!((pace.pause_left(start + took), pace.due()), (pause, Some(start + took + pause)));
            assert_eq!(pace.pause_left(start + QUIET), Duration::ZERO);
        }
    }

    #[test]
    fn the_later_the_changes_the_longer_a_transaction() {
        let (mut pace, start) = pace("");
        pace.took(9, true, true, End::Between, start);
        for (lag, length) in [(0, BUSY), (4, Duration::from_secs(1)), (3600, BUSIEST)] {
            pace.late_by(Duration::from_secs(lag));
            assert_eq!(pace.due(), Some(start + length));
        }
    }

    #[test]
    fn thousands_of_partitions_lengthen_a_late_transaction_as_far_as_its_time_out_allows() {
        let (mut pace, start) = pace("");
        pace.took(9, true, true, End::Between, start);
        for (partitions, lag, length) in [(500, 3600, 2), (2000, 3600, 6), (2000, 12, 3), (50_000, 3600, 15)] {
            pace.writes_to(partitions);
            pace.late_by(Duration::from_secs(lag));
            assert_eq!(pace.due(), Some(start + Duration::from_secs(length)));
        }
    }

    #[test]
    fn the_slower_a_commit_the_longer_the_next_transaction() {
        let (mut pace, start) = pace("");
        pace.committed(start, start + BUSY);
        pace.took(9, true, true, End::Between, start + BUSY);
        assert_eq!(pace.due(), Some(start + BUSY * 6));
    }

    #[test]
    fn progress_alone_is_committed_seldom() {
        let (mut pace, start) = pace("");
        pace.took(0, false, true, End::Idle, start);
        assert_eq!(pace.due(), Some(start + QUIET));
        pace.committed(start, start + QUIET);
        assert_eq!(pace.due(), None);
    }

    #[test]
    fn a_reader_that_waits_gets_its_commit_at_once() {
        for toml in ["", "connector.delivery = 'at-least-once'"] {
            let (mut pace, start) = pace(toml);
            pace.took(0, false, true, End::Awaited, start + PAUSE);
            assert_eq!(pace.due(), Some(start));
            pace.committed(start, start + PAUSE);
            assert_eq!(pace.due(), None);
        }
    }

    #[test]
    fn without_transactions_a_count_or_a_time_decides() {
        let (mut pace, start) =
            pace("connector.delivery = 'at-least-once'\ncheckpoint = { every = '7s', every_messages = 10 }");
        pace.took(9, true, true, End::Idle, start);
        assert_eq!(pace.due(), Some(start + Duration::from_secs(7)));
        pace.took(1, true, true, End::Inside, start + PAUSE);
        assert_eq!(pace.due(), Some(start));
    }
}
