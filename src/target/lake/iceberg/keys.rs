//! Reduces a mirror's rows to the keys of the index, and brings the index up to the table's files.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{IcebergTable, source};
use crate::error::{Error, Result};
use crate::target::lake::field::{Field, Scalar};
use crate::target::lake::index::{Location, Section};
use crate::target::lake::record::{self, Slot};
use crate::target::lake::table::Identity;
use crate::target::lake::workspace::Workspace;

/// A rebuild of so many rows is worth a line in the log.
const MANY: u64 = 2_000_000;

pub struct Keys {
    pub identity: Identity,
    pub section: Section,
    /// In the table's order.
    places: Vec<usize>,
    fields: Vec<Field>,
    /// The values fit into a key as they are, so that rising ids stay together in the index.
    is_inline: bool,
}

impl Keys {
    pub fn new(folder: &str, identity: Identity, all: &[Field]) -> Self {
        let (Identity::Key(places) | Identity::Values(places)) = &identity;
        let fields: Vec<_> = places.iter().map(|&place| all[place].clone()).collect();
        let width = |field: &Field| match field.scalar {
            _ if field.is_list() => usize::MAX,
            Scalar::String | Scalar::Binary => usize::MAX,
            Scalar::Uuid | Scalar::Decimal(..) => 16,
            _ => 8,
        };
        let is_inline = fields.iter().map(width).fold(0, usize::saturating_add) <= 16;
        Self { places: places.clone(), section: Section::new(folder), identity, fields, is_inline }
    }

    pub fn is_unique(&self) -> bool {
        matches!(self.identity, Identity::Key(_))
    }

    #[inline]
    pub fn of(&self, row: &[u8]) -> u128 {
        let mut slots = record::slots(row).enumerate();
        self.of_values(
            self.places.iter().map(move |place| slots.find(|(own, _)| own == place).map_or(Slot::Null, |it| it.1)),
        )
    }

    /// Two different rows have the same digest once in 2^128 pairs.
    #[inline]
    fn of_values<'v>(&self, values: impl Iterator<Item = Slot<'v>> + Clone) -> u128 {
        let join = |key: u128, slot: Slot<'_>| {
            let value = slot.value()?;
            Some(if value.len() == 8 {
                key << 64 | u128::from(record::int(value) as u64)
            } else {
                u128::from_be_bytes(value.try_into().ok()?)
            })
        };
        self.is_inline.then(|| values.clone().try_fold(0, join)).flatten().unwrap_or_else(|| {
            let mut digest = Sha256::new();
            for value in values.map(Slot::value) {
                digest.update(value.map_or(u32::MAX, |value| value.len() as u32).to_le_bytes());
                digest.update(value.unwrap_or_default());
            }
            u128::from_le_bytes(*digest.finalize().first_chunk().expect("a digest has 32 bytes"))
        })
    }
}

impl IcebergTable {
    /// Enters the files that the index lacks: all if it was lost, and else those of a compaction, another engine or a crashed run.
    pub(super) fn update_index(&mut self, workspace: &mut Workspace) -> Result<()> {
        self.contents.numbered.clear();
        self.contents.data.values_mut().for_each(|file| file.number = None);
        let Some(keys) = &self.keys else { return Ok(()) };
        let types = Vec::from_iter(keys.fields.iter().map(|field| (field.id, field.scalar)));
        let signature =
            serde_json::json!([self.metadata.0["table-uuid"], workspace.epoch, keys.is_unique(), types]).to_string();
        for (url, number) in workspace.index.files(&keys.section, &signature, self.contents.live_rows())? {
            match self.contents.data.get(&*url).map(|file| file.url.clone()) {
                Some(url) => self.contents.set_number(&url, number),
                None => workspace.index.remove_file(&keys.section, &url)?,
            }
        }
        let lacking = self.contents.data.values().filter(|file| file.number.is_none());
        if lacking.clone().map(|file| file.live_rows()).sum::<u64>() > MANY {
            tracing::info!("table {}: reading its keys into the index", self.name);
        }
        let mut lacking: Vec<_> = lacking.map(|file| file.url.clone()).collect();
        lacking.sort_by_key(|url| !is_ours(url));
        workspace.finish_uploads()?;
        let (mut entries, most) = (Vec::new(), workspace.memory / 128);
        for url in lacking {
            let keys = self.keys.as_ref().expect("checked above");
            let (number, fields) = (workspace.index.add_file(&keys.section, &url)?, keys.fields.clone());
            self.contents.set_number(&url, number);
            let file = &self.contents.data[&url];
            let (source, wanted) = (source(workspace, file)?, file.live_positions());
            source.read(&fields, &wanted, &mut |position, row| {
                let key = self.keys.as_ref().expect("checked above").of_values(record::slots(row));
                entries.push((key, Location { file: number, position }));
                if entries.len() < most { Ok(()) } else { self.enter(workspace, &mut entries) }
            })?;
        }
        self.enter(workspace, &mut entries)
    }

    fn enter(&mut self, workspace: &mut Workspace, entries: &mut Vec<(u128, Location)>) -> Result<()> {
        workspace.cancel.check()?;
        entries.sort_unstable();
        let (keys, mut repeats) = (self.keys.as_ref().expect("the table is a mirror"), Vec::new());
        if !keys.is_unique() {
            return workspace.index.add_digests(&keys.section, entries.drain(..));
        }
        workspace.index.update(&keys.section, entries.drain(..).map(|(key, new)| (key, Some(new))), |old, new| {
            let is_repeat = self.contents.alive(old).is_some();
            repeats.extend(new.filter(|_| is_repeat));
            !is_repeat
        })?;
        if repeats.iter().any(|&repeat| self.contents.alive(repeat).is_some_and(|file| is_ours(&file.url))) {
            return Err(Error::stop(
                format!("table {} has several rows with the same key", self.name),
                "correct `key_columns`; or drop the table, and fill it anew with `cdcPublisher checkpoint reset --from earliest`",
            ));
        } else if !repeats.is_empty() {
            let cause = "another program has added rows with keys that it had already, and they have been removed";
            workspace.warnings.push((self.name.to_string(), cause.into()));
        }
        self.contents.delete(repeats);
        Ok(())
    }
}

fn is_ours(url: &Arc<str>) -> bool {
    url.rsplit('/').next().is_some_and(|name| name.starts_with("cdc-"))
}
