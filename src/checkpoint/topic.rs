//! The checkpoint topic: one compacted partition, with a record for the checkpoint and one for each table.
//!
//! No record has a null value, since compaction would take it for a deletion.

use serde::{Deserialize, Serialize};

use super::record::{Checkpoint, HEADER, Saved, Tables, VERSION, damaged, decode, encode};
use crate::error::Result;
use crate::kafka::{Cluster, Isolation, Place, Record};
use crate::model::{TableName, TableState};

/// The topic is read whole at each start, and the markers of its transactions outlive compaction by
/// `delete.retention.ms`.
pub const CONFIG: [(&str, &str); 4] = [
    ("segment.bytes", "1048576"),
    ("segment.ms", "600000"),
    ("delete.retention.ms", "600000"),
    ("min.cleanable.dirty.ratio", "0.1"),
];

const CHECKPOINT_KEY: &str = "checkpoint";

#[derive(Serialize, Deserialize)]
struct TableRecord {
    version: u32,
    /// A table's record counts only in the epoch of the checkpoint, so a reset leaves no older one in force.
    epoch: u16,
    table: TableName,
    state: TableState,
}

/// A record to write.
pub struct Entry {
    pub key: String,
    pub value: String,
    /// The value goes into the `cdc.checkpoint` header too.
    pub is_checkpoint: bool,
}

/// The checkpoint comes last: without transactions, it must not get ahead of the tables.
pub fn entries(next: &Saved) -> impl Iterator<Item = Entry> {
    let epoch = next.checkpoint.cursor.epoch;
    let tables = next.tables.iter().map(move |(table, state)| Entry {
        key: encode(table),
        value: encode(&TableRecord { version: VERSION, epoch, table: table.clone(), state: state.clone() }),
        is_checkpoint: false,
    });
    tables.chain([Entry { key: CHECKPOINT_KEY.into(), value: encode(&next.checkpoint), is_checkpoint: true }])
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Waits for the outcome of open transactions, so it is for after the fence.
    All,
    /// Up to the first open transaction.
    Settled,
}

pub fn read(cluster: &Cluster, topic: &str, reach: Reach) -> Result<Option<Saved>> {
    // Only the last record of each key is parsed: it alone counts, and mends damage before it.
    let mut last = std::collections::HashMap::new();
    let visit = |record: &Record| {
        let key = record.key().unwrap_or_default();
        let value = if key == CHECKPOINT_KEY.as_bytes() { record.header(HEADER) } else { record.value() };
        last.insert(key.to_vec(), (record.offset(), value.unwrap_or_default().to_vec()));
        Ok(())
    };
    if reach == Reach::All {
        cluster.read_whole(topic, 0, visit)?;
    } else {
        let offset = |place| cluster.offset(topic, 0, place, Isolation::Committed);
        cluster.read_committed(topic, 0, offset(Place::Earliest)?, offset(Place::Latest)?, visit)?;
    }
    let place = format!("topic {topic}");
    let Some((checkpoint_at, checkpoint)) = last.remove(CHECKPOINT_KEY.as_bytes()) else { return Ok(None) };
    let checkpoint: Checkpoint = decode(&checkpoint, &place)?;
    let mut tables = Tables::new();
    for (key, (offset, value)) in last {
        match serde_json::from_slice::<TableName>(&key) {
            Ok(_) => {
                let record: TableRecord = decode(&value, &place)?;
                tables.extend((record.epoch == checkpoint.cursor.epoch).then_some((record.table, record.state)));
            }
            Err(_) if offset < checkpoint_at => {}
            Err(_) => return Err(damaged(&place)),
        }
    }
    Ok(Some(Saved { checkpoint, tables }))
}
