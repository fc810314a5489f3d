//! Merges small data files, and rewrites those that have many deleted rows, so that reading the table stays quick.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::contents::{DataFile, worth_merging};
use super::output::{MOST_MIRRORED_ROWS, Output};
use super::{IcebergTable, source};
use crate::crash::crash_point;
use crate::error::Result;
use crate::target::lake::field::Field;
use crate::target::lake::state::TableState;
use crate::target::lake::workspace::Workspace;

/// A file is rewritten when one in so many of its rows is deleted. Behind a backlog, more of them would be deleted soon anyway.
const DELETED_WHEN_IDLE: u64 = 20;
const DELETED_WHEN_BUSY: u64 = 2;
/// One step holds up the stream for about as long as it takes to write so many rows. A file counts as some rows more.
const STEP_ROWS: u64 = 2_000_000;
const FILE_ROWS: u64 = 50;

impl IcebergTable {
    /// Groups of files to be rewritten together, with the most useful first.
    fn plan(&self, workspace: &Workspace, is_idle: bool) -> Vec<Vec<Arc<str>>> {
        let most_rows = if self.keys.is_some() { MOST_MIRRORED_ROWS } else { u64::MAX };
        let is_small =
            |file: &DataFile| file.size < workspace.target.file_size / 2 && u64::from(file.rows) < most_rows / 2;
        let share = if is_idle { DELETED_WHEN_IDLE } else { DELETED_WHEN_BUSY };
        let mut partitions = BTreeMap::<_, Vec<&DataFile>>::new();
        self.contents.data.values().for_each(|file| partitions.entry(&file.partition).or_default().push(file));
        let mut groups = Vec::new();
        for files in partitions.into_values() {
            let is_worn = |file: &&DataFile| file.deleted.len() * share >= file.rows.into();
            let mut small = worth_merging(
                files.iter().filter(|file| is_small(file)).map(|&file| (file.live_rows(), file)).collect(),
            );
            let is_merged = |file: &&DataFile| small.iter().any(|it| it.url == file.url);
            let (worn_small, worn): (Vec<_>, Vec<_>) =
                files.into_iter().filter(is_worn).filter(|file| !is_merged(file)).partition(|file| is_small(file));
            small.extend(worn_small);
            groups.extend(
                [small].into_iter().chain(worn.into_iter().map(|file| vec![file])).filter(|group| !group.is_empty()),
            );
        }
        groups.sort_by_cached_key(|group| std::cmp::Reverse((group.len(), group[0].deleted.len())));
        groups.iter().map(|group| group.iter().map(|file| file.url.clone()).collect()).collect()
    }

    /// Returns whether there was anything to do.
    pub(super) fn compact(&mut self, workspace: &mut Workspace, state: &mut TableState, is_idle: bool) -> Result<bool> {
        let (mut rows, fields) = (0, self.fields.clone());
        for group in self.plan(workspace, is_idle) {
            rows += group.iter().map(|url| self.contents.data[url].live_rows() + FILE_ROWS).sum::<u64>();
            self.rewrite(workspace, &group, &fields, |row, out| out.extend_from_slice(row))?;
            if rows >= STEP_ROWS {
                break;
            }
        }
        if rows > 0 {
            self.update_index(workspace)?;
            crash_point("lake-compacted");
            let offsets = self.progress.as_ref().map(|progress| progress.offsets.clone()).unwrap_or_default();
            self.commit_snapshot(workspace, offsets, state, true)?;
        }
        Ok(rows > 0)
    }

    /// Replaces files of one partition by new ones with their live rows. `convert` turns a row of `fields` into one of the table's.
    pub(super) fn rewrite(
        &mut self,
        workspace: &mut Workspace,
        urls: &[Arc<str>],
        fields: &[Field],
        convert: impl Fn(&[u8], &mut Vec<u8>),
    ) -> Result<()> {
        let (mut output, mut converted) = (Output::new(self.contents.data[&urls[0]].partition.clone()), Vec::new());
        for url in urls {
            let file = &self.contents.data[url];
            source(workspace, file)?.read(fields, &file.live_positions(), &mut |_, row| {
                converted.clear();
                convert(row, &mut converted);
                output.push(self, workspace, &converted)
            })?;
            self.contents.remove(url);
        }
        output.finish(self, workspace).map(drop)
    }
}
