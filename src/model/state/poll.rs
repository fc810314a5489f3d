//! How far a table has been polled. A stored format, as part of `TableState`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PollState {
    /// The columns that give a `Place` its meaning.
    pub order: String,
    /// A digest of what else decides the rows: the table's id, its columns, and the query.
    pub origin: u64,
    /// The last row that a poll has published, or the last that the table had at its first start.
    pub after: Option<Place>,
    /// The database's time of that start, in microseconds since 1970. No snapshot begins before all that was written
    /// until then is committed.
    pub began: i64,
    /// The highest id published. A row with a higher one is an insert.
    pub highest: Option<i64>,
    /// For `only_changes`: the sum of the digests of the rows that the topic has.
    pub sum: u64,
    /// Whether the topic has had any row.
    pub has_rows: bool,
    pub copy: Option<PollCopy>,
    /// The time and the digest of each row that has been published before the polls got to it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub early: BTreeSet<(String, u64)>,
}

/// A place among a table's rows, in some order of columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Of the first columns of that order, or of all.
    pub values: Vec<String>,
    /// None if all rows with those values are passed.
    pub tie: Option<Tie>,
}

/// A place among rows that the database cannot order. They go by their digests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tie {
    pub digest: u64,
    /// How many rows with that very digest are passed.
    pub count: u64,
}

/// The snapshot of a polled table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PollCopy {
    /// The table's `round` when it began.
    pub round: u32,
    /// The id or time that the polls had reached then. Later rows are left to them.
    pub until: Option<String>,
    pub after: Option<Place>,
}

impl PollCopy {
    pub fn up_to(place: Option<&Place>, round: u32) -> Self {
        Self { round, until: place.and_then(|place| place.values.first().cloned()), after: None }
    }
}

impl Place {
    pub fn at(value: String) -> Self {
        Self { values: vec![value], tie: None }
    }
}
