//! What the target commits with a table's rows, as the table's property `cdc.state`. It is a stored format.
//!
//! A property outlives other engines' snapshots and their expiry, which a snapshot's summary does not.

use serde::{Deserialize, Serialize};

use super::metadata::{Metadata, number};
use crate::error::Result;
use crate::model::{Offsets, TableName};
use crate::target::lake::state::{self, offset_list};
use crate::target::state::TableRecord;

pub const PROPERTY: &str = "cdc.state";

#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub version: u32,
    /// The name, the generation and the epoch of the writer.
    pub target: String,
    pub generation: u64,
    pub epoch: u64,
    /// The snapshot that it was committed with, and the rows in that.
    pub snapshot: i64,
    pub sequence: i64,
    pub rows: u64,
    /// The table has all its messages below these.
    #[serde(with = "offset_list")]
    pub offsets: Offsets,
    pub record: TableRecord,
}

/// What other programs have done since the target's last commit.
#[derive(PartialEq, Eq)]
pub enum Since {
    /// At most they have rewritten files.
    SameRows,
    ChangedRows,
    /// The table no longer descends from that commit.
    RolledBack,
}

impl Progress {
    pub fn of(metadata: &Metadata, name: &TableName) -> Result<Option<Self>> {
        let place = format!("property {PROPERTY} of table {name}");
        metadata.property(PROPERTY).map(|text| state::parse(text.as_bytes(), &place)).transpose()
    }

    pub fn since(&self, metadata: &Metadata, rows: u64) -> Since {
        let line = metadata.ancestors(&metadata.0["current-snapshot-id"]);
        let later = line.iter().take_while(|it| number(&it["sequence-number"]) > self.sequence).count();
        let is_kept = metadata.list("snapshots").iter().any(|it| it["snapshot-id"] == self.snapshot);
        let descends = match (line.get(later), line.last()) {
            (Some(snapshot), _) => snapshot["snapshot-id"] == self.snapshot,
            // Those before have expired, unless the table has been replaced.
            (None, Some(oldest)) => !is_kept || !oldest["parent-snapshot-id"].is_null(),
            (None, None) => false,
        };
        match descends {
            false => Since::RolledBack,
            true if rows == self.rows && line[..later].iter().all(|it| it["summary"]["operation"] == "replace") => {
                Since::SameRows
            }
            true => Since::ChangedRows,
        }
    }
}
