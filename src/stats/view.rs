//! One moment of a publisher, as `stats --json` prints it. It holds no row data and no secret.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Counts;
use crate::model::{AuditResult, Lsn, Position};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub name: String,
    /// It writes a database. Its counts, its lag and its commits are those in that database.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_target: bool,
    pub version: String,
    pub pid: u32,
    pub at: Timestamp,
    pub started_at: Timestamp,
    pub uptime_seconds: f64,
    pub state: State,
    /// Whether start-up has ever succeeded in this process.
    pub ready: bool,
    /// For how long it has been neither streaming nor a standby.
    pub interrupted_seconds: Option<f64>,
    pub failures: u64,
    pub last_error: Option<Failure>,
    pub notices: Vec<Notice>,
    /// Warnings that are not among `notices`.
    #[serde(default)]
    pub acknowledged: Vec<Acknowledged>,
    pub lag: Lag,
    pub source: Option<SourceView>,
    pub source_silent_seconds: f64,
    pub kafka_silent_seconds: f64,
    pub kafka_commits: u64,
    pub seconds_since_commit: f64,
    pub checkpoint: Option<Checkpoint>,
    pub queue: Queue,
    pub latency: Latency,
    pub total: Traffic,
    pub topics: BTreeMap<String, Traffic>,
    pub tables: BTreeMap<String, Traffic>,
    pub routes: Vec<Route>,
    pub snapshots: Vec<SnapshotView>,
    /// One for each published table.
    #[serde(default)]
    pub audits: Vec<AuditView>,
}

/// For the work of a publisher, or of a target.
pub struct Words {
    pub doing: &'static str,
    pub done: &'static str,
    /// Where the work goes.
    pub place: &'static str,
}

impl View {
    pub fn words(&self) -> Words {
        match self.is_target {
            true => Words { doing: "applying", done: "applied", place: "the target" },
            false => Words { doing: "publishing", done: "published", place: "Kafka" },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Starting,
    Standby,
    Streaming,
    Retrying,
    Stopping,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Starting, Self::Standby, Self::Streaming, Self::Retrying, Self::Stopping];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Standby => "standby",
            Self::Streaming => "streaming",
            Self::Retrying => "retrying",
            Self::Stopping => "stopping",
        }
    }
}

/// Its number is a monitoring plug-in's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok = 0,
    Warning = 1,
    Critical = 2,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub level: Level,
    pub cause: String,
    pub fix: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acknowledged {
    pub id: String,
    pub cause: String,
    pub until: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub at: Timestamp,
    pub cause: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lag {
    /// The age of the oldest change that is read and not yet in Kafka.
    pub seconds: f64,
    /// The log that is written and not yet confirmed.
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SourceView {
    pub current: Lsn,
    pub confirmed: Lsn,
    /// Bytes of log that the server keeps for the slot.
    pub wal_held: u64,
    /// Bytes that can still be written before the server gives the slot up. None if it never does.
    pub margin: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub lsn: Lsn,
    pub position: Option<Position>,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    /// Of the last one to two minutes.
    pub recent: Option<Percentiles>,
    pub since_start: Option<Percentiles>,
    pub sum_seconds: f64,
    /// Upper bounds in seconds, each with the transactions between it and the bound before.
    pub buckets: Vec<(f64, u64)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Percentiles {
    pub transactions: u64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    #[serde(flatten)]
    pub counts: Counts,
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
    pub last_message_at: Option<Timestamp>,
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, more: &Self) {
        self.counts += &more.counts;
        self.messages_per_second += more.messages_per_second;
        self.bytes_per_second += more.bytes_per_second;
        self.last_message_at = self.last_message_at.max(more.last_message_at);
    }
}

/// What one table sent to one topic. Messages of no single table have none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub topic: String,
    pub table: Option<String>,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotView {
    pub table: String,
    pub rows: u64,
    pub rows_estimated: Option<u64>,
    pub rows_per_second: f64,
    pub seconds_left: Option<f64>,
    pub finished: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditView {
    pub table: String,
    /// Why the topic may differ from the table.
    pub suspect: Option<String>,
    /// Why its changes are dropped.
    #[serde(default)]
    pub set_aside: Option<String>,
    /// It is suspect, and its audit or repair is not done yet.
    pub due: bool,
    pub running: bool,
    /// Of the last audit.
    pub result: Option<AuditResult>,
    pub detail: Option<String>,
    pub audited_at: Option<Timestamp>,
    /// When the topic was last proved equal to the table.
    pub proved_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sample {
    /// Milliseconds since 1970.
    pub at_ms: i64,
    pub messages_per_second: f64,
    pub lag_seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Schema {
    pub topic: String,
    pub id: u32,
    pub text: String,
}
