//! The checkpoint topic: one compacted partition, with a record for the checkpoint and one for each table.
//!
//! Every commit adds a record, and a cluster may wait for a gigabyte of them before it compacts any. So now and then
//! all tables' records are written again, after a mark, and a reader goes back only as far as the last mark. A table
//! is forgotten by writing a mark that its record does not follow.
//!
//! No record has a null value, since compaction would take it for a deletion.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::record::{Checkpoint, HEADER, Saved, Tables, VERSION, damaged, decode, encode};
use crate::error::Result;
use crate::kafka::{Cluster, Isolation, Place, Record};
use crate::model::{Forgotten, TableName, TableState};

/// They keep the topic small, on the clusters that allow them. The markers of its transactions outlive compaction by
/// `delete.retention.ms`.
pub const CONFIG: [(&str, &str); 4] = [
    ("segment.bytes", "1048576"),
    ("segment.ms", "600000"),
    ("delete.retention.ms", "600000"),
    ("min.cleanable.dirty.ratio", "0.1"),
];

const CHECKPOINT_KEY: &str = "checkpoint";
const FORGOTTEN_KEY: &str = "forgotten-tables";
const MARK_KEY: &str = "all-tables";
/// The commits between two marks: at least so many, and so many for each table.
const MARK_EVERY: usize = 1024;
const MARK_EVERY_PER_TABLE: usize = 16;

#[derive(Serialize, Deserialize)]
struct TableRecord {
    version: u32,
    /// A table's record counts only in the epoch of the checkpoint, so a reset leaves no older one in force.
    epoch: u16,
    table: TableName,
    state: TableState,
}

#[derive(Serialize, Deserialize)]
struct ForgottenRecord {
    version: u32,
    names: Forgotten,
}

/// A record to write.
pub struct Entry {
    pub key: String,
    pub value: String,
    /// The value of its `cdc.checkpoint` header.
    pub header: Option<String>,
}

/// `stored` is what came before `next`, unless that `is_first` of its run and so lists all tables. The checkpoint comes last:
/// without transactions, it must not get ahead of the tables.
pub fn entries(next: &Saved, stored: &Saved, is_first: bool) -> Vec<Entry> {
    let (Saved { checkpoint, tables: changed, .. }, Saved { tables: stored, forgotten, .. }) = (next, stored);
    let every = MARK_EVERY.max(stored.len() * MARK_EVERY_PER_TABLE).next_power_of_two();
    let mut entries = Vec::new();
    let table_entry = |(table, state): (&TableName, &TableState)| {
        let (epoch, table, state) = (checkpoint.cursor.epoch, table.clone(), state.clone());
        Entry {
            key: encode(&table),
            value: encode(&TableRecord { version: VERSION, epoch, table, state }),
            header: None,
        }
    };
    if checkpoint.sequence.is_multiple_of(every as u64) || (is_first && !forgotten.is_empty()) {
        entries.push(Entry { key: MARK_KEY.into(), value: checkpoint.sequence.to_string(), header: None });
        if !forgotten.is_empty() {
            let value = encode(&ForgottenRecord { version: VERSION, names: forgotten.clone() });
            entries.push(Entry { key: FORGOTTEN_KEY.into(), value, header: None });
        }
        entries.extend(stored.iter().filter(|(table, _)| !changed.contains_key(table)).map(table_entry));
    }
    entries.extend(changed.iter().map(table_entry));
    entries.push(Entry {
        key: CHECKPOINT_KEY.into(),
        value: encode(checkpoint),
        header: Some(checkpoint.whole_header()),
    });
    entries
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Waits for the outcome of open transactions, so it is for after the fence.
    All,
    /// Up to the first open transaction.
    Settled,
}

/// The offset and the contents of the last record of each key.
type Latest = HashMap<Vec<u8>, (i64, Vec<u8>)>;

/// Reads growing ranges back from the end, up to a mark that a checkpoint follows. Without transactions a crash can
/// leave a mark that only some of the tables follow.
fn latest(cluster: &Cluster, topic: &str, reach: Reach) -> Result<Latest> {
    let isolation = if reach == Reach::All { Isolation::Uncommitted } else { Isolation::Committed };
    let offset = |place| cluster.offset(topic, 0, place, isolation);
    let (start, mut end) = (offset(Place::Earliest)?, offset(Place::Latest)?);
    let (mut latest, mut length) = (Latest::new(), MARK_EVERY as i64);
    while end > start {
        let (from, mut earlier) = ((end - length).max(start), Latest::new());
        cluster.read_committed(topic, 0, from, end, |record: &Record| {
            let key = record.key().unwrap_or_default();
            let value = if key == CHECKPOINT_KEY.as_bytes() { record.header(HEADER) } else { record.value() };
            earlier.insert(key.to_vec(), (record.offset(), value.unwrap_or_default().to_vec()));
            Ok(())
        })?;
        earlier.extend(latest);
        latest = earlier;
        let [mark, checkpoint] = [MARK_KEY, CHECKPOINT_KEY].map(|key| latest.get(key.as_bytes()).map(|last| last.0));
        if let Some(mark) = mark.filter(|_| mark < checkpoint) {
            latest.retain(|_, (offset, _)| *offset > mark);
            break;
        }
        (end, length) = (from, length * 2);
    }
    latest.remove(MARK_KEY.as_bytes());
    Ok(latest)
}

pub fn read(cluster: &Cluster, topic: &str, reach: Reach) -> Result<Option<Saved>> {
    // Only the last record of each key is parsed: it alone counts, and mends damage before it.
    let mut last = latest(cluster, topic, reach)?;
    let place = format!("topic {topic}");
    let Some((checkpoint_at, checkpoint)) = last.remove(CHECKPOINT_KEY.as_bytes()) else { return Ok(None) };
    let checkpoint = Checkpoint::from_header(&checkpoint, &place)?;
    let forgotten = last.remove(FORGOTTEN_KEY.as_bytes()).map(|(_, value)| decode::<ForgottenRecord>(&value, &place));
    let forgotten = forgotten.transpose()?.map(|record| record.names).unwrap_or_default();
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
    Ok(Some(Saved { checkpoint, tables, forgotten }))
}
