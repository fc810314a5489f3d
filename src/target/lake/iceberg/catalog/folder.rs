//! Tables without a catalog, laid out as Iceberg's Hadoop catalog has them.
//!
//! Invariant: a commit is the creation of `metadata/v{n}.metadata.json`, which only one writer can do. `version-hint.text` follows.

use std::cell::RefCell;
use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::{Catalog, conflict};
use crate::crash::crash_point;
use crate::error::{Error, Result};
use crate::model::TableName;
use crate::target::lake::iceberg::metadata::Metadata;
use crate::target::lake::names;
use crate::target::lake::workspace::Workspace;

/// A reader that has just read the hint still finds its file.
const KEPT: usize = 20;

/// The versions that each table has, in rising order.
#[derive(Default)]
pub struct Folders(RefCell<HashMap<TableName, Vec<u64>>>);

struct Folder<'a> {
    workspace: &'a Workspace,
    path: String,
}

impl<'a> Folder<'a> {
    fn of(workspace: &'a Workspace, name: &TableName) -> Self {
        Self { workspace, path: format!("{}/metadata", names::folder(name)) }
    }

    fn file(&self, version: u64) -> String {
        format!("{}/v{version}.metadata.json", self.path)
    }

    fn versions(&self) -> Result<Vec<u64>> {
        let mut versions = Vec::new();
        for file in self.workspace.store.list(&self.path)? {
            let Some(stem) = file.path.rsplit('/').next().and_then(|name| name.strip_suffix(".metadata.json")) else {
                continue;
            };
            versions.push(stem.strip_prefix('v').and_then(|number| number.parse().ok()).ok_or_else(|| {
                Error::stop(
                    format!("{} has been written through a catalog, or compressed", self.workspace.url(&file.path)),
                    "name the table's catalog in target.catalog; a table without one must be written only as a Hadoop table",
                )
            })?);
        }
        versions.sort_unstable();
        Ok(versions)
    }

    fn hint_file(&self) -> String {
        format!("{}/version-hint.text", self.path)
    }

    fn hint(&self) -> Result<Option<u64>> {
        Ok(self
            .workspace
            .store
            .read(&self.hint_file())?
            .and_then(|bytes| str::from_utf8(&bytes).ok()?.trim().parse().ok()))
    }

    /// A writer that was frozen on its way here would set the hint back, so it looks again afterwards.
    fn set_hint(&self, mut version: u64) -> Result<()> {
        let store = &self.workspace.store;
        loop {
            store.put(&self.hint_file(), version.to_string().into())?;
            if !store.exists(&self.file(version + 1))? && store.exists(&self.file(version))? {
                return Ok(());
            }
            let Some(latest) = self.versions()?.pop() else { return Ok(()) };
            version = latest;
        }
    }

    fn write(&self, name: &TableName, version: u64, metadata: &Metadata) -> Result<()> {
        // After a long freeze the version may be free again, since old ones are removed.
        if !self.workspace.store.create(&self.file(version), metadata.0.to_string().into())?
            || self.hint()? > Some(version)
        {
            return Err(conflict(name));
        }
        crash_point("lake-before-hint");
        self.set_hint(version)
    }
}

impl Catalog for Folders {
    fn load(&self, workspace: &Workspace, name: &TableName) -> Result<Option<Metadata>> {
        let folder = Folder::of(workspace, name);
        let versions = folder.versions()?;
        let Some(&version) = versions.last() else { return Ok(None) };
        let url = workspace.url(&folder.file(version));
        let json = serde_json::from_slice(&workspace.read(&url)?).ok().filter(Json::is_object);
        let damaged = || Error::stop(format!("table metadata {url} is damaged"), "put it back from a backup");
        if workspace.generation > 0 && folder.hint()? != Some(version) {
            folder.set_hint(version)?;
        }
        self.0.borrow_mut().insert(name.clone(), versions);
        Ok(Some(Metadata(json.ok_or_else(damaged)?)))
    }

    fn create(&self, workspace: &Workspace, name: &TableName, request: Json) -> Result<Metadata> {
        let (mut metadata, folder) = (Metadata::new(&request), Folder::of(workspace, name));
        metadata.0["properties"].as_object_mut().map(|properties| properties.remove("format-version"));
        if request["properties"]["format-version"] == "3" {
            metadata.apply(&json!({"action": "upgrade-format-version", "format-version": 3}));
        }
        // That of a table whose files have been removed.
        workspace.store.delete(&[folder.hint_file()])?;
        folder.write(name, 1, &metadata)?;
        self.0.borrow_mut().insert(name.clone(), vec![1]);
        Ok(metadata)
    }

    fn commit(
        &self,
        workspace: &Workspace,
        name: &TableName,
        metadata: &mut Metadata,
        updates: Vec<Json>,
    ) -> Result<()> {
        let (folder, mut all) = (Folder::of(workspace, name), self.0.borrow_mut());
        let versions = all.get_mut(name).expect("the table has been loaded");
        let base = *versions.last().expect("it has a version");
        // The table may have been removed, or put back from a backup.
        if !workspace.store.exists(&folder.file(base))? {
            return Err(conflict(name));
        }
        let updated_at = metadata.number("last-updated-ms");
        metadata.push(
            "metadata-log",
            json!({"timestamp-ms": updated_at, "metadata-file": workspace.url(&folder.file(base))}),
        );
        let mut extra = metadata.list("metadata-log").len().saturating_sub(KEPT - 1);
        metadata.retain("metadata-log", |_| extra.checked_sub(1).map(|left| extra = left).is_none());
        updates.iter().for_each(|update| metadata.apply(update));
        metadata.0["last-updated-ms"] =
            metadata.number("last-updated-ms").max(Timestamp::now().as_millisecond()).into();
        folder.write(name, base + 1, metadata)?;
        versions.push(base + 1);
        let old = versions.drain(..versions.len().saturating_sub(KEPT)).map(|version| folder.file(version));
        workspace.store.delete(&old.collect::<Vec<_>>())
    }
}
