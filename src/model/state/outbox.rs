//! What is remembered of an outbox table until its next copy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What that copy is to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OutboxSnapshot {
    /// It publishes all other rows.
    Due(PublishedRows),
    /// The published rows cannot be told from the others.
    #[serde(rename = "overflowed")]
    Untraceable,
    /// The settings have left the table out for a time.
    Interrupted,
}

/// They are counted by their digests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PublishedRows {
    /// Those that the copy has yet to meet: of the stream, and of earlier copies that did not end.
    pub streamed: BTreeMap<u64, u32>,
    /// Those that the copy has met.
    pub copied: BTreeMap<u64, u32>,
    /// The id of their table, and the name, type and modifier of each column that a digest is made of.
    pub table: u32,
    pub columns: Vec<(String, u32, i32)>,
    /// A row that is not among them has been deleted, and that has not been reported yet.
    pub has_missed: bool,
}

/// The `rule` in an outbox's `Placement`.
pub const OUTBOX_RULE: &str = "outbox";
