//! What a running publisher knows of itself. The pipeline writes here, and every display reads one `View`.
//!
//! Invariant: a message is counted only after Kafka has committed it, so the counts are a `read_committed` consumer's.
//! The lock is taken by the batch, never by the message, and nothing blocks while it is held.

mod acknowledged;
pub mod alike;
mod audits;
mod forgetting;
pub mod health;
mod history;
mod latency;
mod snapshots;
mod tally;
pub mod units;
mod view;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use jiff::Timestamp;

pub use acknowledged::Acknowledgements;
pub use tally::{CounterId, Counts, Tally};
pub use view::{
    AuditView, Checkpoint, Failure, Lag, Level, Notice, Queue, Route, Sample, Schema, SnapshotView, SourceView, State,
    Traffic, View,
};

use crate::error::Error;
use crate::model::{Lsn, Position, TableName};
use audits::Audits;
use history::{History, Rate};
use latency::Latencies;
use snapshots::SnapshotStats;

pub struct Stats {
    name: String,
    started_at: Timestamp,
    started: Instant,
    inner: Mutex<Inner>,
}

struct Inner {
    is_target: bool,
    state: State,
    ready: bool,
    /// Since when it has been neither streaming nor a standby.
    interrupted: Option<Instant>,
    failures: u64,
    last_error: Option<Failure>,
    ids: HashMap<(String, Option<TableName>), CounterId>,
    counters: Vec<Counter>,
    /// What the counters of forgotten tables had: in all, and in the topics that other tables still write.
    forgotten: Counts,
    forgotten_by_topic: BTreeMap<String, Counts>,
    latencies: Latencies,
    history: History,
    checkpoint: Option<Checkpoint>,
    waiting_since: Option<i64>,
    replica_behind_since: Option<i64>,
    source: Option<SourceView>,
    source_answered: Instant,
    kafka_answered: Instant,
    kafka_commits: u64,
    last_commit: Instant,
    queue: Queue,
    notices: BTreeMap<String, Notice>,
    acknowledgements: Acknowledgements,
    schemas: BTreeMap<String, Vec<Schema>>,
    snapshots: BTreeMap<TableName, SnapshotStats>,
    audits: Audits,
}

struct Counter {
    topic: String,
    table: Option<String>,
    counts: Counts,
    last_message_at: Option<Timestamp>,
    rate: Rate,
}

impl Stats {
    pub fn new(name: impl Into<String>) -> Arc<Self> {
        let now = Instant::now();
        let inner = Inner {
            is_target: false,
            state: State::Starting,
            ready: false,
            interrupted: Some(now),
            failures: 0,
            last_error: None,
            ids: HashMap::new(),
            counters: Vec::new(),
            forgotten: Counts::default(),
            forgotten_by_topic: BTreeMap::new(),
            latencies: Latencies::default(),
            history: History::new(now),
            checkpoint: None,
            waiting_since: None,
            replica_behind_since: None,
            source: None,
            source_answered: now,
            kafka_answered: now,
            kafka_commits: 0,
            last_commit: now,
            queue: Queue::default(),
            notices: BTreeMap::new(),
            acknowledgements: BTreeMap::new(),
            schemas: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            audits: Audits::default(),
        };
        Arc::new(Self { name: name.into(), started_at: Timestamp::now(), started: now, inner: Mutex::new(inner) })
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on, what is said of commits to Kafka holds for commits to a target's database.
    pub fn count_for_target(&self) {
        self.lock().is_target = true;
    }

    pub fn set_state(&self, state: State) {
        let (mut inner, now) = (self.lock(), Instant::now());
        if state == State::Streaming && inner.state != state {
            // Reaching this state took an answer from both.
            (inner.source_answered, inner.kafka_answered) = (now, now);
        }
        let working = matches!(state, State::Streaming | State::Standby);
        inner.ready |= working;
        inner.interrupted = if working { None } else { inner.interrupted.or(Some(now)) };
        inner.state = state;
    }

    pub fn failed(&self, error: &Error) {
        let mut inner = self.lock();
        inner.failures += 1;
        inner.last_error = Some(Failure { at: Timestamp::now(), cause: error.cause.clone(), fix: error.fix.clone() });
    }

    /// The same pair always gets the same id.
    pub fn counter(&self, topic: &str, table: Option<&TableName>) -> CounterId {
        let Inner { ids, counters, .. } = &mut *self.lock();
        *ids.entry((topic.to_owned(), table.cloned())).or_insert_with(|| {
            counters.push(Counter {
                topic: topic.to_owned(),
                table: table.map(TableName::to_string),
                counts: Counts::default(),
                last_message_at: None,
                rate: Rate::default(),
            });
            CounterId(counters.len() - 1)
        })
    }

    /// Counts what Kafka has just committed, and empties the tally.
    pub fn committed(&self, tally: &mut Tally) {
        let (mut inner, now) = (self.lock(), Timestamp::now());
        for (id, counts) in tally.counts() {
            let counter = &mut inner.counters[id.0];
            counter.counts += counts;
            counter.last_message_at = Some(now);
        }
        for &committed_at in tally.commit_times() {
            inner.latencies.record(micros_between(committed_at, now));
        }
        inner.kafka_commits += 1;
        inner.last_commit = Instant::now();
        if !inner.is_target {
            inner.kafka_answered = inner.last_commit;
        }
        tally.clear();
    }

    pub fn checkpointed(&self, lsn: Lsn, position: Option<Position>) {
        self.lock().checkpoint = Some(Checkpoint { lsn, position, at: Timestamp::now() });
    }

    /// The commit time, in microseconds since 1970, of the oldest change that is read and not yet in Kafka.
    pub fn waiting_since(&self, committed_at: Option<i64>) {
        self.lock().waiting_since = committed_at;
    }

    /// For a database that is a replica: since when, in microseconds since 1970, it lacks its own source's commits.
    pub fn replica_behind_since(&self, since: Option<i64>) {
        self.lock().replica_behind_since = since;
    }

    pub fn source(&self, source: SourceView) {
        let mut inner = self.lock();
        inner.source = Some(source);
        inner.source_answered = Instant::now();
    }

    /// For a publisher that has no slot to report on.
    pub fn source_answered(&self) {
        self.lock().source_answered = Instant::now();
    }

    pub fn kafka_answered(&self) {
        self.lock().kafka_answered = Instant::now();
    }

    pub fn queue(&self, used: usize, limit: usize) {
        self.lock().queue = Queue { used_bytes: used as u64, limit_bytes: limit as u64 };
    }

    /// Raises a condition that lasts until `clear_notice`. It is logged when it is new or has changed.
    pub fn notice(&self, key: impl Into<String>, level: Level, cause: impl Into<String>, fix: impl Into<String>) {
        let notice = Notice { level, cause: cause.into(), fix: fix.into() };
        let before = self.lock().notices.insert(key.into(), notice.clone());
        if before.as_ref() != Some(&notice) {
            before.filter(|it| it.cause != notice.cause).iter().for_each(|it| self.lock().drop_acknowledgement(it));
            match level {
                Level::Critical => tracing::error!("{}; fix: {}", notice.cause, notice.fix),
                Level::Warning | Level::Ok => tracing::warn!("{}; fix: {}", notice.cause, notice.fix),
            }
        }
    }

    pub fn clear_notice(&self, key: impl AsRef<str>) {
        let cleared = self.lock().notices.remove(key.as_ref());
        if let Some(notice) = cleared {
            self.lock().drop_acknowledgement(&notice);
            tracing::info!("no longer so: {}", notice.cause);
        }
    }

    /// Drops a condition that is no longer being watched, and may still hold.
    pub fn forget_notice(&self, key: impl AsRef<str>) {
        self.lock().notices.remove(key.as_ref());
    }

    /// Remembers a schema that a topic's messages are written with.
    pub fn schema(&self, topic: &str, id: u32, text: &str) {
        const KEPT_PER_TOPIC: usize = 100;
        let mut inner = self.lock();
        let schemas = inner.schemas.entry(topic.to_owned()).or_default();
        schemas.retain(|schema| schema.id != id);
        if schemas.len() == KEPT_PER_TOPIC {
            schemas.remove(0);
        }
        schemas.push(Schema { topic: topic.to_owned(), id, text: text.to_owned() });
    }

    /// Takes a reading for the rates and the charts. To be called about once a second.
    pub fn sample(&self) {
        let (mut inner, now) = (self.lock(), Instant::now());
        let lag_seconds = inner.lag(Timestamp::now()).seconds;
        let mut total = inner.forgotten;
        let elapsed = inner.history.elapsed(now);
        for counter in &mut inner.counters {
            counter.rate.sample(elapsed, &counter.counts);
            total += &counter.counts;
        }
        inner.history.sample(now, total.messages, lag_seconds);
        inner.latencies.age(now);
    }

    /// The last ten minutes, oldest first.
    pub fn history(&self) -> Vec<Sample> {
        self.lock().history.samples()
    }

    /// By topic, and oldest first within one.
    pub fn schemas(&self) -> Vec<Schema> {
        self.lock().schemas.values().flatten().cloned().collect()
    }

    pub fn view(&self) -> View {
        let (inner, now) = (self.lock(), Timestamp::now());
        let routes: Vec<Route> = inner.counters.iter().map(Counter::route).collect();
        let past = |counts| Traffic { counts, ..Traffic::default() };
        let (mut total, mut tables) = (past(inner.forgotten), BTreeMap::<_, Traffic>::new());
        let mut topics: BTreeMap<_, _> =
            inner.forgotten_by_topic.iter().map(|(topic, &counts)| (topic.clone(), past(counts))).collect();
        for route in &routes {
            total += &route.traffic;
            *topics.entry(route.topic.clone()).or_default() += &route.traffic;
            if let Some(table) = &route.table {
                *tables.entry(table.clone()).or_default() += &route.traffic;
            }
        }
        let (notices, acknowledged) = inner.sorted_notices(now);
        View {
            name: self.name.clone(),
            is_target: inner.is_target,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            at: now,
            started_at: self.started_at,
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            state: inner.state,
            ready: inner.ready,
            interrupted_seconds: inner.interrupted.map(|since| since.elapsed().as_secs_f64()),
            failures: inner.failures,
            last_error: inner.last_error.clone(),
            notices,
            acknowledged,
            lag: inner.lag(now),
            source: inner.source,
            source_silent_seconds: inner.source_answered.elapsed().as_secs_f64(),
            kafka_silent_seconds: inner.kafka_answered.elapsed().as_secs_f64(),
            kafka_commits: inner.kafka_commits,
            seconds_since_commit: inner.last_commit.elapsed().as_secs_f64(),
            checkpoint: inner.checkpoint,
            queue: inner.queue,
            latency: inner.latencies.view(),
            total,
            topics,
            tables,
            routes,
            snapshots: inner.snapshots.iter().map(|(table, snapshot)| snapshot.view(table)).collect(),
            audits: inner.audits.view(),
        }
    }
}

impl Inner {
    fn lag(&self, now: Timestamp) -> Lag {
        let since = self.waiting_since.into_iter().chain(self.replica_behind_since).min();
        Lag {
            seconds: since.map_or(0.0, |since| micros_between(since, now) as f64 / 1e6),
            bytes: self.source.map(|source| source.current.0.saturating_sub(source.confirmed.0)),
        }
    }
}

impl Counter {
    fn route(&self) -> Route {
        let (messages_per_second, bytes_per_second) = self.rate.per_second();
        let traffic = Traffic {
            counts: self.counts,
            messages_per_second,
            bytes_per_second,
            last_message_at: self.last_message_at,
        };
        Route { topic: self.topic.clone(), table: self.table.clone(), traffic }
    }
}

/// The database's clock may be ahead of ours, and then no time has passed.
fn micros_between(then: i64, now: Timestamp) -> u64 {
    now.as_microsecond().saturating_sub(then).max(0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Op;

    #[test]
    fn only_what_was_committed_is_counted() {
        let stats = Stats::new("shop");
        let (orders, items) = (TableName::new("public", "orders"), TableName::new("public", "items"));
        let ids = [Some(&orders), Some(&items), None].map(|table| stats.counter("all", table));
        assert_eq!(stats.counter("all", Some(&orders)), ids[0]);

        let mut tally = Tally::default();
        tally.add(ids[0], Some(Op::Insert), 10);
        tally.clear();
        tally.add(ids[0], Some(Op::Delete), 20);
        tally.add(ids[0], None, 3);
        tally.add(ids[1], Some(Op::Update), 100);
        tally.add(ids[2], Some(Op::Commit), 1000);
        assert_eq!(stats.view().total.counts, Counts::default());
        stats.committed(&mut tally);
        stats.committed(&mut tally);

        let view = stats.view();
        let all = Counts { messages: 4, bytes: 1123, updates: 1, deletes: 1, commits: 1, ..Counts::default() };
        assert_eq!(view.topics["all"].counts, all);
        assert_eq!(
            view.tables["public.orders"].counts,
            Counts { messages: 2, bytes: 23, deletes: 1, ..Counts::default() }
        );
        assert_eq!(view.tables.len(), 2);
    }
}
