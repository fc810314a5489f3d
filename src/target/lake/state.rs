//! What a target keeps in the lake, below `_cdc/{name}/`. These files are a stored format.
//!
//! Invariant: each state is a new file, which only one writer can create, and the one with the highest number counts. All messages
//! below its offsets are in their tables, or in the files that it lists as still to be moved.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::field::Field;
use super::store::Store;
use crate::config::LakeFormat;
use crate::error::{Error, Kind, Result};
use crate::model::{Offsets, Position, Progress, TableName};
use crate::target::state::{TableRecord, TargetState};

pub const VERSION: u32 = 1;
/// A listing that runs beside a writer still finds one of them.
const KEPT_STATES: u64 = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LakeState {
    pub version: u32,
    pub format: LakeFormat,
    pub generation: u64,
    /// Tables that were last written under a lower one have no offsets of their own.
    pub epoch: u64,
    /// A writer has begun and has not ended in order, so it may have left files that nothing refers to.
    pub is_open: bool,
    pub target: TargetState,
    #[serde(with = "offset_list")]
    pub offsets: Offsets,
    #[serde(with = "table_list")]
    pub tables: BTreeMap<TableName, TableState>,
    /// Plain files that are committed, and may not have reached their folders yet.
    pub moves: Vec<Move>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub record: TableRecord,
    /// For Iceberg: the sequence number of the target's last commit. The table must not fall behind it.
    pub sequence: i64,
    /// For Iceberg: no earlier writer's orphans are left.
    pub is_swept: bool,
    /// For plain files: their columns, the folders' keys with their types in Hive, and the metastore that knows all folders.
    pub fields: Vec<Field>,
    pub partition_keys: Vec<(String, String)>,
    pub metastore: Option<String>,
}

impl TableState {
    pub fn new(record: TableRecord) -> Self {
        Self { record, sequence: 0, is_swept: false, fields: Vec::new(), partition_keys: Vec::new(), metastore: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub from: String,
    pub to: String,
}

pub mod offset_list {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Entry {
        topic: String,
        partition: i32,
        next: i64,
        position: Option<Position>,
        topic_id: Option<String>,
    }

    pub fn serialize<S: serde::Serializer>(offsets: &Offsets, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(offsets.clone().into_iter().map(|((topic, partition), (progress, topic_id))| Entry {
            topic,
            partition,
            next: progress.next,
            position: progress.position,
            topic_id,
        }))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Offsets, D::Error> {
        let offset =
            |it: Entry| ((it.topic, it.partition), (Progress { next: it.next, position: it.position }, it.topic_id));
        Ok(Vec::deserialize(deserializer)?.into_iter().map(offset).collect())
    }
}

mod table_list {
    use super::*;

    pub fn serialize<S: serde::Serializer>(tables: &BTreeMap<TableName, TableState>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(tables.values())
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<BTreeMap<TableName, TableState>, D::Error> {
        Ok(Vec::<TableState>::deserialize(from)?.into_iter().map(|it| (it.record.table.clone(), it)).collect())
    }
}

pub fn folder(name: &str) -> String {
    format!("_cdc/{name}")
}

pub fn numbered(folder: &str, number: u64) -> String {
    format!("{folder}/{number:020}.json")
}

/// Of the files in a folder that `numbered` has named, in rising order.
pub fn numbers<'p>(paths: impl Iterator<Item = &'p str>) -> Vec<u64> {
    let mut numbers: Vec<_> =
        paths.filter_map(|path| path.rsplit('/').next()?.strip_suffix(".json")?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// Reads JSON that has a `version`.
pub fn parse<T: serde::de::DeserializeOwned>(bytes: &[u8], place: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |_| {
        Error::stop(
            format!("the target's state in {place} is damaged"),
            "put it back from a backup, or remove it and choose a restart point with `cdcPublisher checkpoint reset --from earliest`",
        )
    };
    match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.version {
        VERSION => serde_json::from_slice(bytes).map_err(damaged),
        version => Err(Error::stop(
            format!("the target's state has format version {version}, and this release reads version {VERSION}"),
            "run the release of cdcPublisher that wrote it, or a later one",
        )),
    }
}

pub fn overtaken() -> Error {
    Error::new(Kind::Cancelled, "another instance has begun to write")
}

pub struct StateLog {
    folder: String,
    /// Of the state that was last read or written.
    number: u64,
}

impl StateLog {
    pub fn new(name: &str) -> Self {
        Self { folder: format!("{}/state", folder(name)), number: 0 }
    }

    fn list(&self, store: &dyn Store) -> Result<Vec<u64>> {
        Ok(numbers(store.list(&self.folder)?.iter().map(|file| file.path.as_str())))
    }

    pub fn read(&mut self, store: &dyn Store) -> Result<Option<LakeState>> {
        loop {
            self.number = self.list(store)?.pop().unwrap_or(0);
            if self.number == 0 {
                return Ok(None);
            }
            let path = numbered(&self.folder, self.number);
            if let Some(bytes) = store.read(&path)? {
                return parse(&bytes, &path).map(Some);
            }
        }
    }

    /// Fails if another writer has added a state since the last one here.
    pub fn append(&mut self, store: &dyn Store, state: &LakeState) -> Result<()> {
        let bytes = serde_json::to_vec(state).expect("the maps have keys that JSON takes");
        self.number += 1;
        if !store.create(&numbered(&self.folder, self.number), bytes.into())? {
            return Err(overtaken());
        }
        // A writer that was frozen for long finds its number free again.
        let all = self.list(store)?;
        if all.last() != Some(&self.number) {
            return Err(overtaken());
        }
        let old: Vec<_> =
            all.iter().filter(|&it| it + KEPT_STATES <= self.number).map(|&it| numbered(&self.folder, it)).collect();
        if old.len() as u64 >= KEPT_STATES { store.delete(&old) } else { Ok(()) }
    }
}

/// Each is a file, which a person can delete.
pub struct Warnings<'a> {
    pub store: &'a dyn Store,
    pub name: &'a str,
}

impl Warnings<'_> {
    pub fn folder(&self) -> String {
        format!("{}/warnings", folder(self.name))
    }

    pub fn path(&self, subject: &str) -> String {
        format!("{}/{}.json", self.folder(), hex::encode(&Sha256::digest(subject)[..8]))
    }

    fn read(&self, path: &str) -> Result<Option<[String; 3]>> {
        let unreadable = || [path.into(), "this warning cannot be read".into(), String::new()];
        Ok(self.store.read(path)?.map(|bytes| serde_json::from_slice(&bytes).unwrap_or_else(|_| unreadable())))
    }

    pub fn all(&self) -> Result<Vec<[String; 3]>> {
        self.store.list(&self.folder())?.iter().filter_map(|file| self.read(&file.path).transpose()).collect()
    }

    pub fn raise(&self, subject: &str, cause: &str) -> Result<()> {
        let text = serde_json::json!([subject, cause, Timestamp::now()]).to_string();
        self.store.put(&self.path(subject), text.into())
    }

    /// One that has been raised again since stays.
    pub fn clear(&self, subject: &str, raised_at: &str) -> Result<()> {
        let path = self.path(subject);
        match self.read(&path)? {
            Some([_, _, at]) if at == raised_at => self.store.delete(&[path]),
            _ => Ok(()),
        }
    }
}
