//! The files of a table as the next commit will have them, and how that differs from the last. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::fast::RandomState;
use roaring::RoaringBitmap;

use super::manifest::Entry;
use super::manifest_list::Manifest;
use crate::target::lake::index::Location;

/// Readers open so many files of one partition, or manifests, without noticing.
const FEW: usize = 6;

/// The id of a spec, and a record with the values of its fields.
pub type Partition = (i32, Arc<[u8]>);

pub struct DataFile {
    pub url: Arc<str>,
    pub partition: Partition,
    pub rows: u32,
    pub size: u64,
    /// None until it is committed.
    pub manifest: Option<Arc<str>>,
    pub deleted: RoaringBitmap,
    /// Those of `deleted` that no delete file has yet.
    pub newly_deleted: RoaringBitmap,
    /// In the index, if that knows it.
    pub number: Option<u32>,
}

pub struct DeleteFile {
    pub partition: Partition,
    pub rows: u64,
    pub manifest: Option<Arc<str>>,
    /// By data file.
    pub positions: BTreeMap<Arc<str>, RoaringBitmap>,
}

#[derive(Default)]
pub struct Contents {
    pub manifests: Vec<Manifest>,
    /// These two are by `Entry::key`.
    pub data: BTreeMap<Arc<str>, DataFile>,
    pub deletes: BTreeMap<Arc<str>, DeleteFile>,
    /// The data files that the index knows. It is asked for every row.
    pub numbered: std::collections::HashMap<u32, Arc<str>, RandomState>,
    /// Each with the id of its spec.
    pub added: BTreeMap<Arc<str>, (i32, Entry)>,
    /// By manifest.
    pub removed: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
    /// Data files that were added and removed again, and so are in no snapshot.
    pub discarded: Vec<Arc<str>>,
}

impl DataFile {
    pub fn new(entry: &Entry, spec: i32, manifest: Option<Arc<str>>) -> Self {
        let (deleted, newly_deleted) = Default::default();
        let (url, partition) = (entry.url.clone(), (spec, entry.partition[..].into()));
        Self {
            url,
            partition,
            rows: entry.rows as u32,
            size: entry.size as u64,
            manifest,
            deleted,
            newly_deleted,
            number: None,
        }
    }

    pub fn live_rows(&self) -> u64 {
        u64::from(self.rows) - self.deleted.len()
    }

    pub fn live_positions(&self) -> RoaringBitmap {
        let mut all = RoaringBitmap::new();
        all.insert_range(..self.rows);
        all - &self.deleted
    }
}

impl DeleteFile {
    pub fn live_rows(&self) -> u64 {
        self.positions.values().map(RoaringBitmap::len).sum()
    }
}

impl Contents {
    pub fn live_rows(&self) -> u64 {
        self.data.values().map(DataFile::live_rows).sum()
    }

    pub fn add_data(&mut self, entry: Entry, spec: i32) {
        self.data.insert(entry.key(), DataFile::new(&entry, spec, None));
        self.added.insert(entry.key(), (spec, entry));
    }

    pub fn add_deletes(&mut self, entry: Entry, partition: Partition, positions: BTreeMap<Arc<str>, RoaringBitmap>) {
        let spec = partition.0;
        self.deletes.insert(entry.key(), DeleteFile { partition, rows: entry.rows as u64, manifest: None, positions });
        self.added.insert(entry.key(), (spec, entry));
    }

    pub fn set_number(&mut self, url: &Arc<str>, number: u32) {
        self.data.get_mut(url).expect("it is one of the table's").number = Some(number);
        self.numbered.insert(number, url.clone());
    }

    pub fn remove(&mut self, key: &Arc<str>) {
        let data = self.data.remove(key).inspect(|file| _ = file.number.map(|number| self.numbered.remove(&number)));
        match data.map(|file| file.manifest).or_else(|| Some(self.deletes.remove(key)?.manifest)).flatten() {
            Some(manifest) => _ = self.removed.entry(manifest).or_default().insert(key.clone()),
            None => self.discarded.extend(self.added.remove(key).map(|(_, entry)| entry.url)),
        }
    }

    /// The file of a row that has not been deleted.
    pub fn alive(&self, location: Location) -> Option<&DataFile> {
        self.data.get(self.numbered.get(&location.file)?).filter(|file| !file.deleted.contains(location.position))
    }

    /// Rows that are not alive are passed over.
    pub fn delete(&mut self, mut locations: Vec<Location>) {
        locations.sort_unstable();
        for run in locations.chunk_by(|one, next| one.file == next.file) {
            if let Some(file) = self.numbered.get(&run[0].file).and_then(|url| self.data.get_mut(url)) {
                let new = RoaringBitmap::from_iter(run.iter().map(|location| location.position)) - &file.deleted;
                file.deleted |= &new;
                file.newly_deleted |= new;
            }
        }
    }
}

/// Of files with these sizes, the smallest ones that are worth merging. Each is at most twice as large as all before it together,
/// so a row is rewritten about as often as its file can grow by half.
pub fn worth_merging<T>(mut files: Vec<(u64, T)>) -> Vec<T> {
    if files.len() <= FEW {
        return Vec::new();
    }
    files.sort_by_key(|(size, _)| *size);
    let (mut sum, mut count) = (0, 0);
    for (place, (size, _)) in files.iter().enumerate() {
        count = if place > 0 && *size <= 2 * sum { place + 1 } else { count };
        sum += size;
    }
    files.into_iter().take(count).map(|(_, file)| file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_few_files_and_rewrites_each_row_seldom() {
        let (mut files, mut rewritten) = (Vec::new(), 0);
        for _ in 0..10_000 {
            files.push(1);
            let chosen = worth_merging(files.iter().copied().zip(0..).collect::<Vec<(u64, usize)>>());
            let merged: u64 = chosen.iter().map(|&place| files[place]).sum();
            files = (0..files.len()).filter(|place| !chosen.contains(place)).map(|place| files[place]).collect();
            files.extend((merged > 0).then_some(merged));
            rewritten += merged;
            assert!(files.len() <= 10, "{files:?}");
        }
        assert!(rewritten < 12 * 10_000, "{rewritten}");
    }
}
