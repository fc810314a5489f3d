//! Removes old snapshots, and the files that nothing refers to.
//!
//! Invariant: a file is deleted only after a commit of this run, and only if no snapshot of that commit's metadata reaches it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::manifest_list::{self, Manifest};
use super::metadata::{number, text};
use super::{IcebergTable, manifest};
use crate::cancel::locked;
use crate::crash::crash_point;
use crate::error::Result;
use crate::target::lake::workspace::{Workspace, in_parallel};

type Manifests = BTreeMap<Arc<str>, Manifest>;

/// Reads several files at once. The store is shared between threads, and the workspace is not.
fn each_file<T: Sync>(
    workspace: &Workspace,
    files: Vec<(&str, &T)>,
    visit: impl Fn(&str, &T, &[u8]) -> Result<()> + Sync,
) -> Result<()> {
    let files = files.into_iter().map(|(url, it)| Ok((url, workspace.path(url)?, it))).collect::<Result<Vec<_>>>()?;
    let (store, cancel) = (&workspace.store, &workspace.cancel);
    in_parallel(files, |(url, path, it)| {
        cancel.check()?;
        visit(url, it, &store.read(path)?.ok_or_else(|| crate::target::lake::workspace::missing(url))?)
    })
}

fn manifests_of<'s>(workspace: &Workspace, snapshots: impl IntoIterator<Item = &'s Json>) -> Result<Manifests> {
    let (lists, all) =
        (snapshots.into_iter().map(|it| (text(&it["manifest-list"]), &())), Mutex::new(Manifests::new()));
    each_file(workspace, lists.collect(), |url, (), bytes| {
        manifest_list::read(url, bytes)
            .map(|found| locked(&all).extend(found.into_iter().map(|it| (it.url.clone(), it))))
    })?;
    Ok(std::mem::take(&mut locked(&all)))
}

fn each_live_file<'m>(
    workspace: &Workspace,
    manifests: impl Iterator<Item = &'m Manifest>,
    visit: impl FnMut(Arc<str>) + Send,
) -> Result<()> {
    let visit = Mutex::new(visit);
    each_file(workspace, manifests.map(|it| (&*it.url, it)).collect(), |_, it, bytes| {
        manifest::read(it, bytes)
            .map(|entries| entries.into_iter().map(|entry| entry.url).for_each(&mut *locked(&visit)))
    })
}

impl IcebergTable {
    /// The main line's snapshots that are too old or too many, oldest last. They go a tenth at a time, which saves commits.
    fn expired(&self, workspace: &Workspace) -> Vec<Json> {
        let (most, keep) = (workspace.target.max_snapshots, workspace.target.keep_snapshots.as_millis() as i64);
        let (line, now) =
            (self.metadata.ancestors(&self.metadata.0["current-snapshot-id"]), Timestamp::now().as_millisecond());
        let refs = self.metadata.0["refs"].as_object().into_iter().flatten().filter(|(name, _)| *name != "main");
        let reach = |it: &Json| if it["type"] == "tag" { 1 } else { usize::MAX };
        let held: BTreeSet<_> = refs
            .flat_map(|(_, it)| self.metadata.ancestors(&it["snapshot-id"]).into_iter().take(reach(it)))
            .map(|it| number(&it["snapshot-id"]))
            .collect();
        // A query may have begun on a snapshot until the next one came.
        let beyond = |most: usize, keep: i64| {
            let is_over = |place: &usize| *place >= most || now - number(&line[place - 1]["timestamp-ms"]) > keep;
            let old = (1..line.len()).skip_while(|place| !is_over(place)).map(|place| line[place]);
            old.filter(|it| !held.contains(&number(&it["snapshot-id"]))).cloned().collect::<Vec<_>>()
        };
        if beyond(most + most / 10, keep + keep / 10).is_empty() { Vec::new() } else { beyond(most, keep) }
    }

    pub(super) fn expire(&mut self, workspace: &Workspace) -> Result<()> {
        let mut expired = self.expired(workspace);
        if expired.is_empty() || self.metadata.property("gc.enabled").is_some_and(|it| it.eq_ignore_ascii_case("false"))
        {
            return Ok(());
        }
        let ids: Vec<_> = expired.iter().map(|it| &it["snapshot-id"]).collect();
        self.catalog.commit(
            workspace,
            &self.name,
            &mut self.metadata,
            vec![json!({"action": "remove-snapshots", "snapshot-ids": ids})],
        )?;
        crash_point("lake-expired");
        let (kept, line) =
            (self.metadata.list("snapshots"), self.metadata.ancestors(&self.metadata.0["current-snapshot-id"]));
        expired.retain(|gone| kept.iter().all(|it| it["snapshot-id"] != gone["snapshot-id"]));
        // On one line of snapshots, what the oldest does not have never comes back.
        let is_one_line = line.len() == kept.len();
        let alive =
            if is_one_line { manifests_of(workspace, line.last().copied())? } else { manifests_of(workspace, kept)? };
        let (mut dead, unchanged) = (manifests_of(workspace, &expired)?, manifests_of(workspace, expired.last())?);
        dead.retain(|url, _| !alive.contains_key(url));
        let mut files = BTreeSet::new();
        each_live_file(workspace, dead.values(), |url| _ = files.insert(url))?;
        // A manifest that has been there all along has no file of another, but the vectors of one Puffin file can be in several.
        let may_have_them = |it: &&Manifest| !is_one_line || it.has_deletes || !unchanged.contains_key(&it.url);
        each_live_file(workspace, alive.values().filter(may_have_them), |url| _ = files.remove(&url))?;
        let urls = files
            .iter()
            .chain(dead.keys())
            .map(|url| &**url)
            .chain(expired.iter().map(|it| text(&it["manifest-list"])));
        let folder = format!("{}/", self.folder);
        let paths = urls.filter_map(|url| workspace.path(url).ok()).filter(|path| path.starts_with(&folder));
        workspace.store.delete(&paths.map(Into::into).collect::<Vec<_>>())
    }

    /// Those of this target's earlier runs. Other programs' files are never taken for orphans.
    pub(super) fn remove_orphans(&self, workspace: &Workspace) -> Result<()> {
        let prefix = format!("cdc-{}-", workspace.name);
        let name_of = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let is_earlier = |name: &str| {
            let generation = name.strip_prefix(&prefix).and_then(|rest| rest.split_once('-')?.0.parse::<u64>().ok());
            generation.is_some_and(|generation| generation < workspace.generation)
        };
        let mut orphans = BTreeMap::new();
        for folder in ["data", "metadata"] {
            let files = workspace.store.list(&format!("{}/{folder}", self.folder))?.into_iter();
            orphans.extend(files.map(|file| (name_of(&file.path), file.path)).filter(|(name, _)| is_earlier(name)));
        }
        if orphans.is_empty() {
            return Ok(());
        }
        let (snapshots, mut keep) = (self.metadata.list("snapshots"), |url: &str| _ = orphans.remove(&name_of(url)));
        let manifests = manifests_of(workspace, snapshots)?;
        snapshots
            .iter()
            .map(|it| text(&it["manifest-list"]))
            .chain(manifests.keys().map(|url| &**url))
            .for_each(&mut keep);
        each_live_file(workspace, manifests.values(), |url| keep(&url))?;
        workspace.store.delete(&Vec::from_iter(orphans.into_values()))
    }
}
