//! An Iceberg table, of format version 2 or 3.
//!
//! Invariant: a commit holds the rows together with the offsets that they come from, and succeeds only on the metadata that it was
//! made for. After a conflict nothing is merged: the run starts again from the offsets, on the table as it then is.

mod alter;
mod batch;
pub mod catalog;
mod commit;
mod compaction;
mod contents;
mod decoded;
mod deletes;
mod expiry;
mod keys;
mod manifest;
mod manifest_list;
mod metadata;
mod output;
mod progress;
mod spec;

use std::rc::Rc;

use batch::Batch;
use catalog::Catalog;
use contents::{Contents, DataFile, DeleteFile};
use keys::Keys;
use manifest::Content;
use metadata::{Metadata, items, text};
pub use progress::{Progress, Since};
use serde_json::{Value as Json, json};
use spec::Spec;

use super::field::Field;
use super::state::{Move, TableState};
use super::table::{Identity, Origin, Outcome, Partitioning, Table, taken_name};
use super::workspace::Workspace;
use super::{names, parquet};
use crate::config::DeleteFiles;
use crate::error::{Error, Result};
use crate::model::{Offsets, Row, TableName};
use crate::target::{Alteration, Refusal, Write};

pub struct IcebergTable {
    name: TableName,
    catalog: Rc<dyn Catalog>,
    /// As committed.
    metadata: Metadata,
    pub progress: Option<Progress>,
    /// In the store.
    folder: String,
    /// These three are as the next commit will have them.
    fields: Vec<Field>,
    last_field_id: i32,
    spec: Spec,
    contents: Contents,
    /// Set for a mirror.
    keys: Option<Keys>,
    batch: Batch,
    /// A commit of this run has made sure that no earlier writer can commit.
    has_committed: bool,
}

fn unsupported(name: &TableName, what: impl std::fmt::Display) -> Error {
    Error::stop(
        format!("table {name} has {what}, which the target cannot write"),
        "have another engine alter or rewrite the table; or name another with `target_table` in a [[table]] block",
    )
}

fn require_fitting_rules(name: &TableName, partitioning: &Partitioning, fields: &[Field]) -> Result<()> {
    let unfit =
        partitioning.iter().find(|(rule, place)| place.is_some_and(|it| !spec::takes(&rule.transform, &fields[it])));
    unfit.map_or(Ok(()), |(rule, _)| Err(super::table::unfit_rule(name, rule)))
}

impl IcebergTable {
    /// It reads no more than the metadata, until `read_contents`.
    pub fn load(workspace: &Workspace, catalog: &Rc<dyn Catalog>, name: &TableName) -> Result<Option<Self>> {
        catalog.load(workspace, name)?.map(|metadata| Self::new(workspace, catalog, name, metadata)).transpose()
    }

    pub fn create(
        workspace: &Workspace,
        catalog: &Rc<dyn Catalog>,
        name: &TableName,
        (fields, partitioning): (&[Field], &Partitioning),
    ) -> Result<Self> {
        require_fitting_rules(name, partitioning, fields)?;
        spec::clash(fields, [].iter()).map_or(Ok(()), |column| Err(taken_name(name, &column)))?;
        let request = json!({
            "name": name.table,
            "location": workspace.url(&names::folder(name)),
            "schema": metadata::schema(0, fields, &Json::Null),
            "partition-spec": spec::for_rules(partitioning, fields, None).unwrap_or(json!({"spec-id": 0, "fields": []})),
            "properties": {
                "format-version": if workspace.target.deletes == DeleteFiles::Vectors { "3" } else { "2" },
                "write.parquet.compression-codec": "zstd",
                "write.metadata.delete-after-commit.enabled": "true",
            },
        });
        Self::new(workspace, catalog, name, catalog.create(workspace, name, request)?)
    }

    fn new(workspace: &Workspace, catalog: &Rc<dyn Catalog>, name: &TableName, metadata: Metadata) -> Result<Self> {
        if !(2..=3).contains(&metadata.version()) {
            return Err(unsupported(name, format!("format version {}", metadata.version())));
        }
        let field = |json: &Json| {
            metadata::field_of(json)
                .ok_or_else(|| unsupported(name, format!("the type or the default of column {}", json["name"])))
        };
        let fields = items(&metadata.schema()["fields"]).iter().map(field).collect::<Result<Vec<_>>>()?;
        let spec = metadata.list("partition-specs").iter().find(|it| it["spec-id"] == metadata.0["default-spec-id"]);
        Ok(Self {
            spec: spec
                .and_then(|it| Spec::new(it, &fields, &metadata))
                .ok_or_else(|| unsupported(name, "a partition spec"))?,
            name: name.clone(),
            catalog: catalog.clone(),
            progress: Progress::of(&metadata, name)?,
            folder: workspace.path(text(&metadata.0["location"]).trim_end_matches('/'))?.into(),
            last_field_id: metadata.number("last-column-id") as i32,
            fields,
            metadata,
            contents: Contents::default(),
            keys: None,
            batch: Batch::default(),
            has_committed: false,
        })
    }

    /// Returns what other programs have done since the target's last commit.
    pub fn read_contents(&mut self, workspace: &Workspace) -> Result<Since> {
        let list = self.metadata.current().map(|snapshot| text(&snapshot["manifest-list"]));
        let manifests = list.map(|url| manifest_list::read(url, &workspace.read(url)?)).transpose()?;
        let mut contents = Contents { manifests: manifests.unwrap_or_default(), ..Contents::default() };
        for it in &contents.manifests {
            for entry in manifest::read(it, &workspace.read(&it.url)?)? {
                workspace.cancel.check()?;
                let manifest = Some(it.url.clone());
                match (entry.content, entry.format) {
                    (Content::Data, "PARQUET") => {
                        drop(contents.data.insert(entry.key(), DataFile::new(&entry, it.spec, manifest)))
                    }
                    (Content::Positions, "PARQUET" | "PUFFIN") => {
                        let (partition, positions) =
                            ((it.spec, entry.partition[..].into()), deletes::read(workspace, &entry)?);
                        contents.deletes.insert(
                            entry.key(),
                            DeleteFile { partition, rows: entry.rows as u64, manifest, positions },
                        );
                    }
                    (Content::Equalities, _) => return Err(unsupported(&self.name, "equality deletes")),
                    (_, format) => return Err(unsupported(&self.name, format!("{format} files"))),
                }
            }
        }
        for (url, positions) in contents.deletes.values().flat_map(|file| &file.positions) {
            contents.data.get_mut(url).into_iter().for_each(|file| file.deleted |= positions);
        }
        self.contents = contents;
        Ok(match &self.progress {
            Some(progress) => progress.since(&self.metadata, self.contents.live_rows()),
            None if self.contents.data.is_empty() => Since::SameRows,
            None => Since::ChangedRows,
        })
    }

    /// That of the next commit. A table never goes back to an earlier one.
    fn version(&self, workspace: &Workspace) -> i64 {
        self.metadata.version().max(if workspace.target.deletes == DeleteFiles::Vectors { 3 } else { 2 })
    }

    /// The generation in it tells whether its writer may still commit it.
    fn new_path(&self, workspace: &Workspace, folder: &str, ending: &str) -> String {
        let (Workspace { name, generation, .. }, unique) = (workspace, uuid::Uuid::new_v4().simple());
        format!("{}/{folder}/cdc-{name}-{generation}-{unique}{ending}", self.folder)
    }

    fn spec_of(&self, id: i32) -> Result<Spec> {
        let known =
            self.metadata.list("partition-specs").iter().chain([&self.spec.json]).find(|it| it["spec-id"] == id);
        known
            .and_then(|it| Spec::new(it, &self.fields, &self.metadata))
            .ok_or_else(|| unsupported(&self.name, "a partition spec"))
    }
}

/// The file must have been uploaded.
fn source(workspace: &Workspace, file: &DataFile) -> Result<parquet::Source> {
    Ok(parquet::Source { store: workspace.store.clone(), path: workspace.path(&file.url)?.into(), size: file.size })
}

impl Table for IcebergTable {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn alter(&mut self, workspace: &mut Workspace, alteration: &Alteration) -> Result<Result<(), Refusal>> {
        self.flush_batch(workspace)?;
        self.alter_schema(workspace, alteration)
    }

    fn prepare(
        &mut self,
        workspace: &mut Workspace,
        identity: Option<Identity>,
        partitioning: &Partitioning,
    ) -> Result<()> {
        require_fitting_rules(&self.name, partitioning, &self.fields)?;
        let specs = self.metadata.list("partition-specs").iter().chain([&self.spec.json]);
        spec::clash(&self.fields, specs).map_or(Ok(()), |column| Err(taken_name(&self.name, &column)))?;
        let wanted =
            spec::for_rules(partitioning, &self.fields, Some(&self.metadata)).filter(|_| !partitioning.is_empty());
        if let Some(json) = wanted.filter(|json| json["spec-id"] != self.spec.id) {
            self.flush_batch(workspace)?;
            self.spec.json = json;
        }
        let spec = Spec::new(&self.spec.json, &self.fields, &self.metadata).filter(Spec::is_writable);
        self.spec = spec.ok_or_else(|| unsupported(&self.name, "a partition spec"))?;
        if self.keys.as_ref().map(|keys| &keys.identity) != identity.as_ref() {
            self.flush_batch(workspace)?;
            self.keys = identity.map(|identity| Keys::new(&self.folder, identity, &self.fields));
            self.update_index(workspace)?;
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, workspace: &mut Workspace, write: &Write, _: Origin<'_>) -> Result<Outcome> {
        self.add_to_batch(workspace, write)
    }

    fn truncate(&mut self, workspace: &mut Workspace) -> Result<()> {
        self.batch = Batch::default();
        Vec::from_iter(self.contents.data.keys().cloned()).iter().for_each(|url| self.contents.remove(url));
        workspace.index.clear(&super::index::Section::new(&self.folder))
    }

    fn flush(&mut self, workspace: &mut Workspace) -> Result<()> {
        self.flush_batch(workspace)
    }

    fn commit(&mut self, workspace: &mut Workspace, offsets: &Offsets, state: &mut TableState) -> Result<Vec<Move>> {
        self.commit_rows(workspace, offsets, state).map(|()| Vec::new())
    }

    fn upkeep(&mut self, workspace: &mut Workspace, state: &mut TableState, is_idle: bool) -> Result<bool> {
        if !self.has_committed {
            return Ok(false);
        }
        let has_compacted = self.compact(workspace, state, is_idle)?;
        self.expire(workspace)?;
        if !state.is_swept {
            self.remove_orphans(workspace)?;
            state.is_swept = true;
        }
        Ok(has_compacted)
    }

    fn scan(
        &mut self,
        workspace: &mut Workspace,
        columns: &[usize],
        visit: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.read_contents(workspace)?;
        let fields: Vec<_> = columns.iter().map(|&place| self.fields[place].clone()).collect();
        self.contents.data.values().try_for_each(|file| {
            source(workspace, file)?
                .read(&fields, &file.live_positions(), &mut |_, row| visit(super::text::decode(&fields, row)))
        })
    }
}
