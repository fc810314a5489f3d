//! Writes the rows of one partition into as many data files as they need.

use super::IcebergTable;
use super::contents::Partition;
use super::manifest::{Content, Entry};
use crate::error::Result;
use crate::target::lake::parquet::Writer;
use crate::target::lake::workspace::Workspace;

/// Rewriting a mirror's file moves each of its keys in the index, and holds up the stream meanwhile.
pub const MOST_MIRRORED_ROWS: u64 = 1 << 20;
/// A position has 32 bits.
const MOST_ROWS: u64 = 1 << 30;

pub struct Output {
    partition: Partition,
    writer: Option<Writer>,
    /// The files that are complete, each with its number of rows.
    files: Vec<(std::sync::Arc<str>, u32)>,
}

impl Output {
    pub fn new(partition: Partition) -> Self {
        Self { partition, writer: None, files: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, table: &mut IcebergTable, workspace: &mut Workspace, row: &[u8]) -> Result<()> {
        if self.writer.is_none() {
            self.writer = Some(Writer::new(workspace, &table.fields)?);
        }
        let writer = self.writer.as_mut().expect("made above");
        writer.push(row)?;
        if writer.rows.is_multiple_of(4096) {
            workspace.cancel.check()?;
        }
        let most_rows = if table.keys.is_some() { MOST_MIRRORED_ROWS } else { MOST_ROWS };
        if writer.rows < most_rows && writer.size() < workspace.target.file_size {
            Ok(())
        } else {
            self.close(table, workspace)
        }
    }

    fn close(&mut self, table: &mut IcebergTable, workspace: &mut Workspace) -> Result<()> {
        let Some(writer) = self.writer.take() else { return Ok(()) };
        let (written, path) = (writer.finish()?, table.new_path(workspace, "data", ".parquet"));
        let entry = Entry::of_parquet(Content::Data, &workspace.url(&path), &self.partition.1, &table.fields, &written);
        self.files.push((entry.url.clone(), written.rows as u32));
        table.contents.add_data(entry, self.partition.0);
        workspace.upload(path, written.path, written.size)
    }

    /// Returns the files, each with its number of rows.
    pub fn finish(
        mut self,
        table: &mut IcebergTable,
        workspace: &mut Workspace,
    ) -> Result<Vec<(std::sync::Arc<str>, u32)>> {
        self.close(table, workspace).map(|()| self.files)
    }
}
