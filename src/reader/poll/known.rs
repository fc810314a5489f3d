//! The digest of each row that a topic has, for polls that publish only what has changed. Pure.

use std::collections::HashMap;

use super::walk::row_digest;
use crate::error::{Error, Result};
use crate::model::{Op, RowKey, Table, Value};

/// What an entry costs beside its key's text, in a map that has just doubled.
const ENTRY: usize = 96;

#[derive(Default)]
pub struct Known {
    /// By the key as JSON: the row's digest, and the last pass that has met it.
    rows: HashMap<Box<[u8]>, (u64, u32)>,
    pass: u32,
    /// Of all the digests.
    pub sum: u64,
    pub bytes: usize,
    packed: Vec<u8>,
}

impl Known {
    pub fn begin_pass(&mut self) {
        self.pass = self.pass.wrapping_add(1);
    }

    /// Notes a row of the present pass, and says what has happened to it.
    pub fn compare(&mut self, table: &Table, row: &[Value<'_>]) -> Result<Option<Op>> {
        match self.note(table, row)? {
            None => Ok(Some(Op::Insert)),
            Some((_, pass)) if pass == self.pass => Err(no_key(table)),
            Some((is_same, _)) => Ok((!is_same).then_some(Op::Update)),
        }
    }

    /// If the key was known: whether its row was the same, and the pass that last met it.
    pub fn note(&mut self, table: &Table, row: &[Value<'_>]) -> Result<Option<(bool, u32)>> {
        let (key, digest) = (json(&table.key_of(row).ok_or_else(|| no_key(table))?), row_digest(row, &mut self.packed));
        let size = key.len() + ENTRY;
        let old = self.rows.insert(key, (digest, self.pass));
        self.bytes += if old.is_none() { size } else { 0 };
        self.sum = self.sum.wrapping_add(digest).wrapping_sub(old.unwrap_or_default().0);
        Ok(old.map(|(old, pass)| (old == digest, pass)))
    }

    /// Returns whether the key was known.
    pub fn remove(&mut self, key: &RowKey) -> bool {
        let key = json(key);
        let Some((digest, _)) = self.rows.remove(&key) else { return false };
        (self.sum, self.bytes) = (self.sum.wrapping_sub(digest), self.bytes - key.len() - ENTRY);
        true
    }

    /// Some of the keys that the pass has not met.
    pub fn missed(&self, most: usize) -> Vec<RowKey> {
        let missed = self.rows.iter().filter(|(_, (_, pass))| *pass != self.pass).take(most);
        missed.map(|(key, _)| serde_json::from_slice(key).expect("written above")).collect()
    }
}

fn json(key: &RowKey) -> Box<[u8]> {
    serde_json::to_vec(key).expect("text serializes").into()
}

fn no_key(table: &Table) -> Error {
    Error::stop(
        format!("`only_changes` cannot tell the rows of {} apart: a key is NULL, or two rows share one", table.name),
        "name columns in `key_columns` that are unique and never NULL",
    )
}
