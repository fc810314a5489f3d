//! The changes that wait for their data files. Only each key's last row is written, and its row in an older file is deleted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use foldhash::fast::RandomState;
use roaring::RoaringBitmap;

use super::output::Output;
use super::{IcebergTable, source};
use crate::error::Result;
use crate::target::Write;
use crate::target::lake::index::Location;
use crate::target::lake::record::{self, Slot};
use crate::target::lake::spool::StreamId;
use crate::target::lake::table::Outcome;
use crate::target::lake::text;
use crate::target::lake::workspace::Workspace;

/// What they take in memory, with their share of the flush.
const KEY_BYTES: usize = 96;
const PARTITION_BYTES: usize = 1024;

#[derive(Default)]
pub struct Batch {
    partitions: Vec<Open>,
    numbers: HashMap<Arc<[u8]>, u32, RandomState>,
    /// Each key's last row.
    keys: HashMap<u128, Waiting, RandomState>,
    /// In place of `keys` for a table that has none.
    equal_rows: HashMap<u128, Vec<Waiting>, RandomState>,
    /// Buffers for a row, the row before it, and a partition.
    scratch: [Vec<u8>; 3],
}

struct Open {
    partition: Arc<[u8]>,
    stream: StreamId,
    rows: u32,
    /// The rows that a later change has replaced.
    dead: RoaringBitmap,
    /// For a row with absent values, the row in a data file that has them.
    bases: HashMap<u32, Location, RandomState>,
}

/// A row in the spool.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Waiting {
    partition: u32,
    ordinal: u32,
    offset: u64,
}

const DELETED: Waiting = Waiting { partition: u32::MAX, ordinal: 0, offset: 0 };

impl Batch {
    #[inline]
    fn append(&mut self, workspace: &mut Workspace, partition: &[u8], row: &[u8]) -> Result<Waiting> {
        let number = self.numbers.get(partition).copied().unwrap_or_else(|| {
            let (partition, number) = (Arc::<[u8]>::from(partition), self.partitions.len() as u32);
            let (dead, bases) = Default::default();
            workspace.held += PARTITION_BYTES + partition.len();
            self.partitions.push(Open {
                partition: partition.clone(),
                stream: workspace.spool.open(),
                rows: 0,
                dead,
                bases,
            });
            self.numbers.insert(partition, number);
            number
        });
        let open = &mut self.partitions[number as usize];
        open.rows += 1;
        Ok(Waiting { partition: number, ordinal: open.rows - 1, offset: workspace.spool.append(open.stream, row)? })
    }

    #[inline]
    fn set(&mut self, workspace: &mut Workspace, key: u128, row: Waiting) {
        match self.keys.insert(key, row) {
            Some(earlier) => self.kill(earlier),
            None => workspace.held += KEY_BYTES,
        }
    }

    fn kill(&mut self, row: Waiting) {
        if let Some(open) = self.partitions.get_mut(row.partition as usize) {
            open.dead.insert(row.ordinal);
            open.bases.remove(&row.ordinal);
        }
    }
}

fn has_absent(record: &[u8]) -> bool {
    record::slots(record).any(|slot| slot == Slot::Absent)
}

impl IcebergTable {
    #[inline]
    pub(super) fn add_to_batch(&mut self, workspace: &mut Workspace, write: &Write) -> Result<Outcome> {
        let mut scratch = std::mem::take(&mut self.batch.scratch);
        let outcome = self.add(workspace, write, &mut scratch);
        self.batch.scratch = scratch;
        outcome
    }

    #[inline]
    fn add(
        &mut self,
        workspace: &mut Workspace,
        write: &Write,
        [row, old, partition]: &mut [Vec<u8>; 3],
    ) -> Result<Outcome> {
        let (from, to, is_whole) = match write {
            Write::Insert(to) | Write::Upsert(to) => (None, Some(to), true),
            Write::Patch(to) => (None, Some(to), false),
            Write::Delete(from) => (Some(from), None, true),
            Write::Move { from, to, is_whole } => (Some(from), Some(to), *is_whole),
        };
        if let Some(Err((place, why))) = to.map(|to| text::encode(&self.fields, to, row)) {
            return Ok(Outcome::Refused(place, why));
        }
        let lacks = |slot: Slot<'_>| slot == Slot::Null || (is_whole && slot == Slot::Absent);
        let mut required = self.fields.iter().enumerate().filter(|(_, field)| field.required && to.is_some());
        if let Some((place, _)) = required.find(|(place, _)| lacks(record::slot(row, *place))) {
            return Ok(Outcome::Refused(place, "it takes no NULL"));
        }
        // No row of the table has a value that its column cannot hold.
        let from = from.map(|from| text::encode(&self.fields, from, old).ok());
        let Some(keys) = &self.keys else { return self.put(workspace, row, partition).map(|_| Outcome::Written) };
        let old_key = from.flatten().map(|()| keys.of(old));
        if !keys.is_unique() {
            if from.is_some() && !old_key.map_or(Ok(false), |digest| self.remove_equal_row(workspace, digest))? {
                return Ok(Outcome::Missing);
            } else if to.is_some() {
                let row = if from.is_some() { &record::over(row, old) } else { &*row };
                let (waiting, keys) =
                    (self.put(workspace, row, partition)?, self.keys.as_ref().expect("checked above"));
                self.batch.equal_rows.entry(keys.of(row)).or_default().push(waiting);
                workspace.held += 2 * KEY_BYTES;
            }
            return Ok(Outcome::Written);
        }
        let new_key = to.map(|_| keys.of(row));
        let waiting = match (new_key, is_whole) {
            (None, _) => None,
            (Some(_), true) => Some(self.put(workspace, row, partition)?),
            (Some(key), false) => {
                let mut tries = old_key.into_iter().chain([key]).map(|key| self.patch(workspace, key, row, partition));
                let Some(waiting) = tries.find_map(Result::transpose) else { return Ok(Outcome::Missing) };
                Some(waiting?)
            }
        };
        old_key.into_iter().for_each(|key| self.batch.set(workspace, key, DELETED));
        new_key.zip(waiting).into_iter().for_each(|(key, waiting)| self.batch.set(workspace, key, waiting));
        Ok(Outcome::Written)
    }

    /// A value that is absent from this row is NULL.
    #[inline]
    fn put(&mut self, workspace: &mut Workspace, row: &[u8], partition: &mut Vec<u8>) -> Result<Waiting> {
        self.spec.partition_of(row, partition);
        if has_absent(partition) {
            let slots =
                record::slots(&partition.clone()).map(|slot| slot.value().map(<[u8]>::to_vec)).collect::<Vec<_>>();
            partition.clear();
            slots.iter().for_each(|value| record::push(partition, value.as_deref().map_or(Slot::Null, Slot::Value)));
        }
        self.batch.append(workspace, partition, row)
    }

    /// Adds the row with the values that the row of `key` has where it lacks them. None if there is no such row.
    fn patch(
        &mut self,
        workspace: &mut Workspace,
        key: u128,
        row: &[u8],
        partition: &mut Vec<u8>,
    ) -> Result<Option<Waiting>> {
        let (mut row, earlier_partition, base) = match self.batch.keys.get(&key).copied() {
            Some(DELETED) => return Ok(None),
            Some(Waiting { partition, ordinal, offset }) => {
                let open = &self.batch.partitions[partition as usize];
                let row = record::over(row, &workspace.spool.get(open.stream, offset)?);
                (row, (self.spec.id, open.partition.clone()), open.bases.get(&ordinal).copied())
            }
            None => {
                let found = workspace.index.find(&self.keys.as_ref().expect("the table is a mirror").section, key)?;
                let Some(file) = found.and_then(|location| self.contents.alive(location)) else { return Ok(None) };
                (row.to_vec(), file.partition.clone(), found)
            }
        };
        self.spec.partition_of(&row, partition);
        if let Some(base) = base.filter(|_| has_absent(partition) && earlier_partition.0 != self.spec.id) {
            self.read_bases(workspace, vec![base], |_, _, earlier| {
                row = record::over(&row, earlier);
                Ok(())
            })?;
            self.spec.partition_of(&row, partition);
        } else if has_absent(partition) {
            *partition = record::over(partition, &earlier_partition.1);
        }
        let waiting = self.batch.append(workspace, partition, &row)?;
        if let Some(base) = base.filter(|_| has_absent(&row)) {
            self.batch.partitions[waiting.partition as usize].bases.insert(waiting.ordinal, base);
            workspace.held += KEY_BYTES;
        }
        Ok(Some(waiting))
    }

    fn remove_equal_row(&mut self, workspace: &mut Workspace, digest: u128) -> Result<bool> {
        if let Some(waiting) = self.batch.equal_rows.get_mut(&digest).and_then(Vec::pop) {
            self.batch.kill(waiting);
            return Ok(true);
        }
        let section = &self.keys.as_ref().expect("the table is a mirror").section;
        let found = workspace.index.take_digest(section, digest, |location| self.contents.alive(location).is_some())?;
        self.contents.delete(Vec::from_iter(found));
        Ok(found.is_some())
    }

    fn read_bases(
        &self,
        workspace: &mut Workspace,
        bases: Vec<Location>,
        mut visit: impl FnMut(&mut Workspace, Location, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut by_file = BTreeMap::<u32, RoaringBitmap>::new();
        bases.iter().for_each(|base| _ = by_file.entry(base.file).or_default().insert(base.position));
        for (file, wanted) in by_file {
            workspace.finish_uploads()?;
            let source = source(workspace, &self.contents.data[&self.contents.numbered[&file]])?;
            source
                .read(&self.fields, &wanted, &mut |position, row| visit(workspace, Location { file, position }, row))?;
        }
        Ok(())
    }

    pub(super) fn flush_batch(&mut self, workspace: &mut Workspace) -> Result<()> {
        let Batch { partitions, keys: last_rows, equal_rows, .. } = std::mem::take(&mut self.batch);
        let (stream, mut base_offsets) = (workspace.spool.open(), HashMap::<_, _, RandomState>::default());
        let bases = partitions.iter().flat_map(|open| open.bases.values().copied()).collect();
        self.read_bases(workspace, bases, |workspace, base, row| {
            workspace.spool.append(stream, row).map(|offset| _ = base_offsets.insert(base, offset))
        })?;
        // For each partition: its files' numbers, each with the count of the rows before it.
        let (mut starts, spool) = (Vec::new(), workspace.spool.lend());
        for open in &partitions {
            let (mut output, mut ordinals) = (Output::new((self.spec.id, open.partition.clone())), 0..);
            spool.each(open.stream, |row| {
                let ordinal = ordinals.next().expect("it has no end");
                match open.bases.get(&ordinal) {
                    Some(base) => {
                        output.push(self, workspace, &record::over(row, &spool.get(stream, base_offsets[base])?))
                    }
                    None if open.dead.contains(ordinal) => Ok(()),
                    None => output.push(self, workspace, row),
                }
            })?;
            let (mut own, mut before) = (Vec::new(), 0);
            for (url, rows) in output.finish(self, workspace)? {
                let Some(keys) = &self.keys else { break };
                let number = workspace.index.add_file(&keys.section, &url)?;
                self.contents.set_number(&url, number);
                own.push((before, number));
                before += rows;
            }
            starts.push(own);
        }
        workspace.spool = spool;
        let Some(keys) = self.keys.as_ref().filter(|_| !last_rows.is_empty() || !equal_rows.is_empty()) else {
            return Ok(());
        };
        let locate = |Waiting { partition, ordinal, .. }: Waiting| {
            let place = ordinal - partitions.get(partition as usize)?.dead.rank(ordinal) as u32;
            let &(before, file) = starts[partition as usize].iter().rfind(|(before, _)| *before <= place)?;
            Some(Location { file, position: place - before })
        };
        let equal_rows =
            equal_rows.into_iter().flat_map(|(digest, rows)| rows.into_iter().map(move |row| (digest, row)));
        let mut entries: Vec<_> = last_rows.into_iter().chain(equal_rows).collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        let (entries, mut replaced) = (entries.into_iter().map(|(key, row)| (key, locate(row))), Vec::new());
        if !keys.is_unique() {
            return workspace
                .index
                .add_digests(&keys.section, entries.filter_map(|(digest, row)| Some((digest, row?))));
        }
        workspace.index.update(&keys.section, entries, |old, _| {
            replaced.push(old);
            true
        })?;
        self.contents.delete(replaced);
        Ok(())
    }
}
