//! The checkpoint's stored format, which is JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::token::{LogPlace, ResumeToken, TokenFormat};
use crate::config;
use crate::error::{Error, Result};
use crate::model::{Cursor, Forgotten, Position, TableName, TableState};

pub const VERSION: u32 = 1;
pub const HEADER: &str = "cdc.checkpoint";
/// It stands before the header's JSON. Kafka Connect's default header converter takes text that begins with `{` for a
/// map, which sinks then fail on. Release 0.2.0 wrote the JSON alone.
const HEADER_PREFIX: &str = "json:";
/// Room that every message leaves for the header.
pub const LARGEST_HEADER: usize = 1024;

pub type Tables = BTreeMap<TableName, TableState>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: u32,
    pub store: config::Store,
    pub source: SourceId,
    pub phase: Phase,
    #[serde(flatten)]
    pub cursor: Cursor,
    /// For a source whose cursor is no place in its log.
    #[serde(rename = "binlog", default, skip_serializing_if = "Option::is_none")]
    pub token: Option<ResumeToken>,
    /// Counts the checkpoints of an epoch.
    pub sequence: u64,
    /// The `sequence` at which a table's state last changed.
    pub tables_at: u64,
    /// Whether the tables have been scanned, so that one without a state is a new one.
    #[serde(rename = "surveyed")]
    pub scanned: bool,
    /// Whether a snapshot was due or under way. Until it ends, a target's foreign keys may not hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copying: bool,
    /// The changes that `checkpoint skip` has named.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub skip: BTreeSet<Position>,
}

/// The log that the cursor points into.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceId {
    /// PostgreSQL's id of the cluster, or `MySQL` or `MariaDB`, which have no slot and no timeline.
    pub system: String,
    pub database: String,
    pub slot: String,
    pub timeline: u32,
    /// The log was read on a standby, whose stream goes on into later timelines without a word.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// Snapshots are taken, and the log is not read.
    Copying,
    /// The start in the log is yet to be chosen. It is recorded first, so that whatever a source has made for the start,
    /// such as a slot, is known to be ours after a crash.
    #[serde(rename = "making-slot")]
    ChoosingStart,
    Streaming,
}

impl Checkpoint {
    pub const MOST_SKIPS: usize = 8;

    pub fn new(store: config::Store, source: SourceId, phase: Phase, cursor: Cursor) -> Self {
        Self {
            version: VERSION,
            store,
            source,
            phase,
            cursor,
            token: None,
            sequence: 0,
            tables_at: 0,
            scanned: false,
            copying: false,
            skip: BTreeSet::new(),
        }
    }

    pub fn place(&self, format: &dyn TokenFormat) -> LogPlace {
        let of_cursor = || LogPlace { server: None, offset: self.cursor.lsn, text: format.name(self.cursor.lsn) };
        self.token.as_ref().and_then(|token| format.place(token)).unwrap_or_else(of_cursor)
    }

    /// The token is shortened if there is no room for all of it.
    pub fn header(&self, format: &dyn TokenFormat) -> String {
        let whole = self.whole_header();
        if HEADER.len() + whole.len() < LARGEST_HEADER {
            return whole;
        }
        let token = self.token.as_ref().and_then(|token| format.shorten(token));
        Self { token, skip: BTreeSet::new(), ..self.clone() }.whole_header()
    }

    pub fn whole_header(&self) -> String {
        format!("{HEADER_PREFIX}{}", encode(self))
    }

    /// `place` says where it was found.
    pub fn from_header(header: &[u8], place: impl fmt::Display) -> Result<Self> {
        decode(header.strip_prefix(HEADER_PREFIX.as_bytes()).unwrap_or(header), place)
    }

    /// Later checkpoints have a higher one.
    pub fn rank(&self) -> (u16, u64) {
        (self.cursor.epoch, self.sequence)
    }
}

impl SourceId {
    /// The timeline changes at each failover.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.system, &self.database, &self.slot) == (&other.system, &other.database, &other.slot)
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.slot.is_empty() {
            return write!(f, "database {} of {}", self.database, self.system);
        }
        write!(f, "slot {} of database {} in cluster {}", self.slot, self.database, self.system)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    pub checkpoint: Checkpoint,
    #[serde(with = "pairs")]
    pub tables: Tables,
    /// It changes only at a start, so a later checkpoint comes without it.
    #[serde(default, skip_serializing_if = "Forgotten::is_empty")]
    pub forgotten: Forgotten,
}

impl Saved {
    pub fn new(checkpoint: Checkpoint, tables: Tables) -> Self {
        Self { checkpoint, tables, forgotten: Forgotten::default() }
    }

    /// Takes on a later checkpoint, which lists only the tables that have changed.
    pub fn advance(&mut self, later: Self) {
        self.checkpoint = later.checkpoint;
        self.tables.extend(later.tables);
    }
}

/// JSON's keys are strings, and a table's name has two parts.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Tables;

    pub fn serialize<S: Serializer>(tables: &Tables, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(tables)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tables, D::Error> {
        Vec::deserialize(deserializer).map(Tables::from_iter)
    }
}

pub fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a checkpoint's maps have keys that JSON takes")
}

/// Reads anything that has a `version`. `place` says where it was found.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], place: impl fmt::Display) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice::<Versioned>(bytes) {
        Ok(Versioned { version: VERSION }) => serde_json::from_slice(bytes).map_err(|_| damaged(&place)),
        Ok(Versioned { version }) => Err(Error::stop(
            format!("the checkpoint in {place} has format version {version}, and this release reads version {VERSION}"),
            "run the release of cdcPublisher that wrote it, or a later one",
        )),
        Err(_) => Err(damaged(&place)),
    }
}

pub fn damaged(place: &impl fmt::Display) -> Error {
    Error::stop(
        format!("the checkpoint in {place} is damaged"),
        "`cdcPublisher checkpoint reset --from headers` takes it from the last published message",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::NoToken;
    use crate::model::Lsn;

    #[test]
    fn the_largest_checkpoint_fits_its_header() {
        let name = "n".repeat(63);
        let source = SourceId {
            system: u64::MAX.to_string(),
            database: name.clone(),
            slot: name,
            timeline: u32::MAX,
            standby: true,
        };
        let cursor = Cursor { epoch: u16::MAX, lsn: Lsn(u64::MAX), last: Some(Position::default()) };
        let mut checkpoint = Checkpoint::new(config::Store::Kafka, source, Phase::ChoosingStart, cursor);
        (checkpoint.sequence, checkpoint.tables_at, checkpoint.copying) = (u64::MAX, u64::MAX, true);
        checkpoint.skip =
            (0..Checkpoint::MOST_SKIPS as u32).map(|index| Position { index, ..Position::default() }).collect();
        assert!(HEADER.len() + checkpoint.whole_header().len() < LARGEST_HEADER);
        assert_eq!(decode(encode(&checkpoint).as_bytes(), "a test"), Ok(checkpoint));
    }

    #[test]
    fn format_version_1_is_read_and_written() {
        let text = r#"{"version":1,"store":"kafka","source":{"system":"7","database":"shop","slot":"cdc_shop","timeline":2},"phase":"streaming","epoch":1,"lsn":"1/A0","last":"0001-0000000100000070-FFFFFFFFFFFFFFFF-00000000-0000","sequence":9,"tables_at":3,"surveyed":true}"#;
        let checkpoint: Checkpoint = decode(text.as_bytes(), "a test").unwrap();
        assert_eq!(checkpoint.cursor.last, Some(Position::of_commit(1, Lsn(0x1_0000_0070))));
        assert_eq!(encode(&checkpoint), text);
        assert_eq!(checkpoint.header(&NoToken), format!("json:{text}"));
        for header in [checkpoint.header(&NoToken), text.into()] {
            assert_eq!(Checkpoint::from_header(header.as_bytes(), "a test").as_ref(), Ok(&checkpoint));
        }
        let later = decode::<Checkpoint>(text.replace(r#""version":1"#, r#""version":2"#).as_bytes(), "a test");
        assert!(later.unwrap_err().cause.contains("format version 2"));
    }
}
