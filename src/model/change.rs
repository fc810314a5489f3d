//! One row change, borrowed from the buffer that it was read into.

use serde::{Deserialize, Serialize};

use super::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Insert,
    Update,
    Delete,
    Truncate,
    Snapshot,
    Commit,
}

impl Op {
    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Insert, Self::Update, Self::Delete, Self::Truncate, Self::Snapshot, Self::Commit];
        all.into_iter().find(|op| op.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
            Self::Snapshot => "snapshot",
            Self::Commit => "commit",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    /// The source did not send it: an unchanged large value, or a column outside the replica identity.
    Absent,
    /// UTF-8, in the form that the column's `ColumnType` gives.
    Text(&'a [u8]),
}

/// Empties `values` and keeps their allocation, for values that borrow from somewhere else.
pub fn recycle<'a>(mut values: Vec<Value<'_>>) -> Vec<Value<'a>> {
    values.clear();
    values.into_iter().map(|_| Value::Null).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub id: u64,
    /// Microseconds since 1970.
    pub committed_at: i64,
}

/// An insert or a snapshot row has `after`, a delete has `before`, and a truncate has neither. An update has `after`,
/// and `before` only if the source sent an old row; without one, the columns of the replica identity did not change.
///
/// Whatever `before` can supply has already been filled into `after`.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub op: Op,
    /// Its `part` is 0.
    pub position: Position,
    /// None for snapshot rows, for the truncates and deletes that a snapshot makes up, and for all that is polled.
    pub transaction: Option<Transaction>,
    pub before: Option<&'a [Value<'a>]>,
    pub after: Option<&'a [Value<'a>]>,
}
