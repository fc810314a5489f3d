//! Reads and writes the marks of deleted rows: position files, and from format version 3 on deletion vectors.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::json;

use super::IcebergTable;
use super::contents::{Partition, worth_merging};
use super::manifest::{Content, Entry};
use crate::error::{Error, Result};
use crate::target::lake::field::{Field, Scalar};
use crate::target::lake::local::local_error;
use crate::target::lake::parquet;
use crate::target::lake::record::{self, Slot};
use crate::target::lake::workspace::Workspace;

const PUFFIN: &[u8] = b"PFA1";
const VECTOR: &[u8] = &[0xd1, 0xd3, 0x39, 0x64];
/// The field id of a row's position, for a vector.
const POSITION: i32 = 2_147_483_645;

type Positions = BTreeMap<Arc<str>, RoaringBitmap>;

fn fields() -> [Field; 2] {
    [Field::required(2_147_483_546, "file_path", Scalar::String), Field::required(2_147_483_545, "pos", Scalar::Long)]
}

pub fn read(workspace: &Workspace, entry: &Entry) -> Result<Positions> {
    let path = workspace.path(&entry.url)?;
    let damaged = || Error::stop(format!("delete file {} is damaged", entry.url), "put it back from a backup");
    if let Some(((offset, length), url)) = entry.blob.zip(entry.referenced.clone()) {
        let blob = workspace.store.read_range(path, offset as u64..(offset + length) as u64)?;
        let (body, sum) = blob.get(4..).and_then(<[u8]>::split_last_chunk).ok_or_else(damaged)?;
        let vector = body.strip_prefix(VECTOR).filter(|_| crc32fast::hash(body) == u32::from_be_bytes(*sum));
        let vector = vector.and_then(|bytes| RoaringTreemap::deserialize_from(bytes).ok()).ok_or_else(damaged)?;
        let low = vector.bitmaps().find(|(high, _)| *high == 0).map(|(_, low)| low.clone());
        return Ok([(url, low.unwrap_or_default())].into());
    }
    let (mut positions, mut all) = (Positions::new(), RoaringBitmap::new());
    all.insert_range(..entry.rows as u32);
    let source = parquet::Source { store: workspace.store.clone(), path: path.into(), size: entry.size as u64 };
    source.read(&fields(), &all, &mut |_, row| {
        let url = record::slot(row, 0).value().and_then(|url| str::from_utf8(url).ok()).ok_or_else(damaged)?;
        let position = record::int(record::slot(row, 1).value().ok_or_else(damaged)?) as u32;
        match positions.get_mut(url) {
            Some(known) => _ = known.insert(position),
            None => _ = positions.insert(url.into(), [position].into()),
        }
        Ok(())
    })?;
    Ok(positions)
}

impl IcebergTable {
    /// Puts the rows that have been deleted since the last commit into files, and removes the files that have lost their use.
    pub(super) fn write_deletes(&mut self, workspace: &mut Workspace) -> Result<()> {
        let has_vectors = self.version(workspace) > 2;
        let contents = &mut self.contents;
        let empty: Vec<_> =
            contents.data.values().filter(|file| file.live_rows() == 0).map(|file| file.url.clone()).collect();
        empty.iter().for_each(|url| contents.remove(url));
        let mut partitions = BTreeMap::<Partition, Vec<(u64, Arc<str>)>>::new();
        let (mut new, mut useless) = (BTreeMap::<Partition, Positions>::new(), Vec::new());
        for (key, file) in &mut contents.deletes {
            // A new vector takes the place of all that is known of its file.
            file.positions
                .retain(|url, _| contents.data.get(url).is_some_and(|it| !has_vectors || it.newly_deleted.is_empty()));
            if !has_vectors && file.live_rows() * 2 < file.rows {
                merge(new.entry(file.partition.clone()).or_default(), std::mem::take(&mut file.positions));
            }
            match file.positions.is_empty() {
                true => useless.push(key.clone()),
                false => partitions.entry(file.partition.clone()).or_default().push((file.rows, key.clone())),
            }
        }
        useless.iter().for_each(|key| contents.remove(key));
        for file in contents.data.values_mut().filter(|file| !file.newly_deleted.is_empty()) {
            let positions = std::mem::take(&mut file.newly_deleted);
            let positions = if has_vectors { file.deleted.clone() } else { positions };
            merge(new.entry(file.partition.clone()).or_default(), [(file.url.clone(), positions)].into());
        }
        new.retain(|_, positions| !positions.is_empty());
        if has_vectors {
            return if new.is_empty() { Ok(()) } else { self.write_vectors(workspace, new) };
        }
        for (partition, mut positions) in new {
            for key in worth_merging(partitions.remove(&partition).unwrap_or_default()) {
                merge(&mut positions, self.contents.deletes[&key].positions.clone());
                self.contents.remove(&key);
            }
            self.write_positions(workspace, partition, positions)?;
        }
        Ok(())
    }

    fn write_positions(&mut self, workspace: &mut Workspace, partition: Partition, positions: Positions) -> Result<()> {
        let (mut writer, mut row) = (parquet::Writer::new(workspace, &fields())?, Vec::new());
        for (url, position) in positions.iter().flat_map(|(url, all)| all.iter().map(move |position| (url, position))) {
            row.clear();
            record::push(&mut row, Slot::Value(url.as_bytes()));
            record::push_int(&mut row, position.into());
            writer.push(&row)?;
        }
        let (written, path) = (writer.finish()?, self.new_path(workspace, "data", "-deletes.parquet"));
        let entry = Entry::of_parquet(Content::Positions, &workspace.url(&path), &partition.1, &fields(), &written);
        self.contents.add_deletes(entry, partition, positions);
        workspace.upload(path, written.path, written.size)
    }

    fn write_vectors(&mut self, workspace: &mut Workspace, new: BTreeMap<Partition, Positions>) -> Result<()> {
        let (mut bytes, mut blobs, mut vectors) = (PUFFIN.to_vec(), Vec::new(), Vec::new());
        for (partition, positions) in new {
            for (url, positions) in positions {
                let mut body = VECTOR.to_vec();
                RoaringTreemap::from_bitmaps([(0, positions.clone())])
                    .serialize_into(&mut body)
                    .expect("it is written to memory");
                let blob = (bytes.len() as i64, body.len() as i64 + 8);
                bytes.extend(
                    [&(body.len() as u32).to_be_bytes(), &body[..], &crc32fast::hash(&body).to_be_bytes()].concat(),
                );
                blobs.push(json!({
                    "type": "deletion-vector-v1", "fields": [POSITION], "snapshot-id": -1, "sequence-number": -1,
                    "offset": blob.0, "length": blob.1,
                    "properties": {"referenced-data-file": url, "cardinality": positions.len().to_string()},
                }));
                vectors.push((partition.clone(), url, positions, blob));
            }
        }
        let footer = json!({"blobs": blobs}).to_string();
        bytes.extend([PUFFIN, footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &[0; 4], PUFFIN].concat());
        let ((mut file, local), path) =
            (workspace.scratch_file()?, self.new_path(workspace, "data", "-deletes.puffin"));
        file.write_all(&bytes).map_err(|error| local_error(&local, &error))?;
        let (file_url, size) = (workspace.url(&path), bytes.len() as u64);
        for (partition, url, positions, blob) in vectors {
            let mut entry = Entry::new(Content::Positions, (&file_url, "PUFFIN"), &partition.1, positions.len(), size);
            (entry.referenced, entry.blob) = (Some(url.clone()), Some(blob));
            self.contents.add_deletes(entry, partition, [(url, positions)].into());
        }
        workspace.upload(path, local, size)
    }
}

fn merge(all: &mut Positions, more: Positions) {
    more.into_iter().for_each(|(url, positions)| *all.entry(url).or_default() |= positions);
}
