//! Makes a snapshot of what has changed: its manifests, their list, and the update of the table's metadata.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::contents::worth_merging;
use super::manifest::{self, Commit, Content, Entry, Status};
use super::manifest_list::{self, Manifest};
use super::progress::{PROPERTY, Progress};
use super::{IcebergTable, metadata};
use crate::crash::crash_point;
use crate::error::Result;
use crate::model::Offsets;
use crate::target::lake::state::{TableState, VERSION};
use crate::target::lake::workspace::Workspace;

/// Removing one file rewrites its manifest.
const MOST_ENTRIES: usize = 1000;

/// The summary's counts, by their names.
type Counts = BTreeMap<&'static str, i64>;

impl IcebergTable {
    pub(super) fn commit_rows(
        &mut self,
        workspace: &mut Workspace,
        all: &Offsets,
        state: &mut TableState,
    ) -> Result<()> {
        let mut offsets =
            self.progress.take().filter(|it| it.epoch >= workspace.epoch).map(|it| it.offsets).unwrap_or_default();
        for (partition, now) in all.iter().filter(|((topic, _), _)| state.record.topics.contains(topic)) {
            // After a crash the table can be ahead of the run.
            if offsets.get(partition).is_none_or(|(known, id)| *id != now.1 || known.next < now.0.next) {
                offsets.insert(partition.clone(), now.clone());
            }
        }
        self.commit_snapshot(workspace, offsets, state, false)
    }

    /// With `is_rewrite`, the table has the same rows as before.
    pub(super) fn commit_snapshot(
        &mut self,
        workspace: &mut Workspace,
        offsets: Offsets,
        state: &mut TableState,
        is_rewrite: bool,
    ) -> Result<()> {
        self.write_deletes(workspace)?;
        workspace.finish_uploads()?;
        crash_point("lake-files-written");
        let (mut updates, version) = (Vec::new(), self.version(workspace));
        updates.extend(
            (version > self.metadata.version())
                .then(|| json!({"action": "upgrade-format-version", "format-version": version})),
        );
        let schema = self.update_schema(&mut updates);
        let (id, sequence) =
            ((uuid::Uuid::new_v4().as_u64_pair().0 >> 1) as i64, self.metadata.number("last-sequence-number") + 1);
        let counts = self.write_manifests(workspace, &Commit { version, snapshot: id, sequence, schema: &schema })?;

        let mut snapshot = json!({
            "snapshot-id": id,
            "sequence-number": sequence,
            "timestamp-ms": Timestamp::now().as_millisecond().max(self.metadata.number("last-updated-ms") + 1),
            "schema-id": schema["schema-id"],
            "summary": self.summary(counts, &offsets, is_rewrite),
        });
        let mut header = vec![
            ("snapshot-id", id.to_string()),
            ("sequence-number", sequence.to_string()),
            ("format-version", version.to_string()),
        ];
        if let Some(parent) = self.metadata.current() {
            snapshot["parent-snapshot-id"] = parent["snapshot-id"].clone();
            header.push(("parent-snapshot-id", parent["snapshot-id"].to_string()));
        }
        if version > 2 {
            let (first, mut count) = (self.metadata.number("next-row-id"), 0);
            for it in self.contents.manifests.iter_mut().filter(|it| !it.has_deletes && it.first_row_id.is_none()) {
                (it.first_row_id, count) = (Some(first + count), count + it.rows[0] + it.rows[1]);
            }
            (snapshot["first-row-id"], snapshot["added-rows"]) = (first.into(), count.into());
            header.push(("first-row-id", first.to_string()));
        }
        let list = self.new_path(workspace, "metadata", "-snap.avro");
        workspace.store.put(&list, manifest_list::write(&self.contents.manifests, version, &header).into())?;
        snapshot["manifest-list"] = workspace.url(&list).into();

        let Workspace { name, generation, epoch, .. } = &*workspace;
        let (target, rows, record) = (name.clone(), self.contents.live_rows(), state.record.clone());
        let progress = Progress {
            version: VERSION,
            target,
            generation: *generation,
            epoch: *epoch,
            snapshot: id,
            sequence,
            rows,
            offsets,
            record,
        };
        let mut main = self.metadata.0["refs"]["main"].as_object().cloned().unwrap_or_default();
        main.extend(
            [("action", "set-snapshot-ref"), ("ref-name", "main"), ("type", "branch")]
                .map(|(key, it)| (key.into(), it.into())),
        );
        main.insert("snapshot-id".into(), id.into());
        updates.extend([
            json!({"action": "add-snapshot", "snapshot": snapshot}),
            main.into(),
            json!({"action": "set-properties", "updates": {PROPERTY: json!(progress).to_string()}}),
        ]);
        crash_point("lake-before-commit");
        workspace.cancel.check()?;
        self.catalog.commit(workspace, &self.name, &mut self.metadata, updates)?;
        crash_point("lake-after-commit");
        (self.progress, self.has_committed, state.sequence) = (Some(progress), true, sequence);
        let discarded = std::mem::take(&mut self.contents.discarded);
        workspace
            .store
            .delete(&discarded.iter().map(|url| workspace.path(url).map(Into::into)).collect::<Result<Vec<_>>>()?)
    }

    /// Returns the schema that the snapshot has.
    fn update_schema(&self, updates: &mut Vec<Json>) -> Json {
        let (known, current) = (self.metadata.list("schemas"), self.metadata.schema());
        let with_id = |id: &Json| metadata::schema(metadata::number(id), &self.fields, current);
        let is_it = |it: &&Json| it["fields"] == with_id(&it["schema-id"])["fields"];
        let schema = [current].into_iter().chain(known).find(is_it).cloned().unwrap_or_else(|| {
            let schema = with_id(&known.iter().map(|it| metadata::number(&it["schema-id"]) + 1).max().into());
            updates.push(json!({"action": "add-schema", "schema": schema, "last-column-id": self.last_field_id}));
            schema
        });
        if schema != *current {
            updates.push(json!({"action": "set-current-schema", "schema-id": schema["schema-id"]}));
        }
        if self.metadata.list("partition-specs").iter().all(|it| it["spec-id"] != self.spec.id) {
            updates.push(json!({"action": "add-spec", "spec": self.spec.json}));
        }
        if self.metadata.0["default-spec-id"] != self.spec.id {
            updates.push(json!({"action": "set-default-spec", "spec-id": self.spec.id}));
        }
        schema
    }

    /// Those that lose a file are rewritten, and small ones are merged. All others stay as they are.
    fn write_manifests(&mut self, workspace: &Workspace, commit: &Commit<'_>) -> Result<Counts> {
        let (removed, mut counts) = (std::mem::take(&mut self.contents.removed), Counts::new());
        let mut groups = BTreeMap::<(bool, i32), (Vec<Manifest>, Vec<Entry>)>::new();
        for it in std::mem::take(&mut self.contents.manifests).into_iter().filter(|it| it.live_files() > 0) {
            groups.entry((it.has_deletes, it.spec)).or_default().0.push(it);
        }
        for (spec, entry) in std::mem::take(&mut self.contents.added).into_values() {
            groups.entry((entry.content != Content::Data, spec)).or_default().1.push(entry);
        }
        for ((_, spec), (manifests, mut entries)) in groups {
            let small = manifests
                .iter()
                .filter(|it| !removed.contains_key(&it.url) && it.live_files() < MOST_ENTRIES as i64 / 2);
            let merged = worth_merging(small.map(|it| (it.live_files() as u64, it.url.clone())).collect());
            // Entries of one partition stay together, so that a query can pass over whole manifests.
            entries.sort_by(|one, other| one.partition.cmp(&other.partition));
            for it in manifests {
                let gone = removed.get(&it.url);
                if gone.is_none() && !merged.contains(&it.url) {
                    self.contents.manifests.push(it);
                    continue;
                }
                for mut entry in manifest::read(&it, &workspace.read(&it.url)?)? {
                    entry.status = if gone.is_some_and(|gone| gone.contains(&entry.key())) {
                        Status::Deleted
                    } else {
                        Status::Existing
                    };
                    entries.push(entry);
                }
                while entries.len() > MOST_ENTRIES {
                    self.write_manifest(
                        workspace,
                        &Vec::from_iter(entries.drain(..MOST_ENTRIES)),
                        spec,
                        commit,
                        &mut counts,
                    )?;
                }
            }
            entries
                .chunks(MOST_ENTRIES)
                .try_for_each(|chunk| self.write_manifest(workspace, chunk, spec, commit, &mut counts))?;
        }
        Ok(counts)
    }

    fn write_manifest(
        &mut self,
        workspace: &Workspace,
        entries: &[Entry],
        spec: i32,
        commit: &Commit<'_>,
        counts: &mut Counts,
    ) -> Result<()> {
        let path = self.new_path(workspace, "metadata", "-m.avro");
        let (manifest, bytes) = manifest::write(&workspace.url(&path), entries, &self.spec_of(spec)?, commit);
        workspace.store.put(&path, bytes.into())?;
        for entry in entries {
            let (key, contents) = (entry.key(), &mut self.contents);
            let place = contents
                .data
                .get_mut(&key)
                .map(|it| &mut it.manifest)
                .or(contents.deletes.get_mut(&key).map(|it| &mut it.manifest));
            place.into_iter().for_each(|place| *place = Some(manifest.url.clone()));
            let [files, rows] = match (entry.status, entry.content) {
                (Status::Existing, _) => continue,
                (Status::Added, Content::Data) => ["added-data-files", "added-records"],
                (Status::Added, _) => ["added-delete-files", "added-position-deletes"],
                (Status::Deleted, Content::Data) => ["deleted-data-files", "deleted-records"],
                (Status::Deleted, _) => ["removed-delete-files", "removed-position-deletes"],
            };
            *counts.entry(files).or_default() += 1;
            *counts.entry(rows).or_default() += entry.rows;
        }
        self.contents.manifests.push(manifest);
        Ok(())
    }

    fn summary(&self, mut counts: Counts, offsets: &Offsets, is_rewrite: bool) -> Json {
        let removes = ["deleted-data-files", "added-delete-files"].iter().any(|name| counts.contains_key(name));
        let operation = match (removes, counts.contains_key("added-data-files")) {
            _ if is_rewrite => "replace",
            (false, _) => "append",
            (true, true) => "overwrite",
            (true, false) => "delete",
        };
        let (data, deletes) = (self.contents.data.values(), self.contents.deletes.values());
        counts.extend([
            ("total-data-files", data.len() as i64),
            ("total-records", data.clone().map(|file| i64::from(file.rows)).sum()),
            ("total-files-size", data.map(|file| file.size as i64).sum()),
            ("total-delete-files", deletes.len() as i64),
            ("total-position-deletes", deletes.map(|file| file.rows as i64).sum()),
            ("total-equality-deletes", 0),
        ]);
        let next: BTreeMap<_, _> =
            offsets.iter().map(|((topic, number), (it, _))| (format!("{topic}:{number}"), it.next)).collect();
        let mut summary = json!({"operation": operation, "cdc.offsets": json!(next).to_string()});
        counts.into_iter().for_each(|(name, count)| summary[name] = count.to_string().into());
        summary
    }
}
