//! One plain file on the local disk, in any format.

use std::fs::File;

use tempfile::TempPath;

use super::lines::Lines;
use crate::config::{LakeFormat, Target};
use crate::error::Result;
use crate::target::lake::avro::{self, Container};
use crate::target::lake::field::Field;
use crate::target::lake::local::local_error;
use crate::target::lake::workspace::Workspace;
use crate::target::lake::{parquet, record};

pub struct Output {
    writer: Writer,
    rows: u64,
    in_millis: bool,
    /// Of its first message and of its last.
    pub offsets: [i64; 2],
}

enum Writer {
    Parquet(Box<parquet::Writer>),
    Avro(Container<File>, TempPath),
    Json(Box<Lines>, TempPath),
}

impl Output {
    pub fn new(workspace: &Workspace, table: &str, fields: &[Field]) -> Result<Self> {
        let writer = if workspace.target.format == LakeFormat::Avro {
            let (file, path) = workspace.scratch_file()?;
            // Hive asks for each column in lower case, and would get NULL for one that is spelled otherwise.
            let schema = avro::row_schema(table, fields, workspace.in_millis, workspace.target.hive.is_some());
            Writer::Avro(Container::new(file, &schema, &[]).map_err(|it| local_error(&path, &it))?, path)
        } else if workspace.target.format == LakeFormat::Json {
            let (file, path) = workspace.scratch_file()?;
            Writer::Json(Lines::new(file, fields, workspace.target.gzip).into(), path)
        } else {
            Writer::Parquet(parquet::Writer::new(workspace, fields)?.into())
        };
        Ok(Self { writer, rows: 0, in_millis: workspace.in_millis, offsets: [0; 2] })
    }

    /// The row has its message's offset as a last cell.
    pub fn push(&mut self, fields: &[Field], row: &[u8]) -> Result<()> {
        let offset = record::int(&row[row.len() - 8..]);
        (self.offsets, self.rows) = ([if self.rows == 0 { offset } else { self.offsets[0] }, offset], self.rows + 1);
        match &mut self.writer {
            Writer::Parquet(writer) => writer.push(row),
            Writer::Json(file, path) => file.push(fields, row).map_err(|error| local_error(path, &error)),
            Writer::Avro(file, path) => {
                file.push(|out| avro::row(out, fields, row, self.in_millis)).map_err(|error| local_error(path, &error))
            }
        }
    }

    pub fn is_full(&self, target: &Target) -> bool {
        let size = match &self.writer {
            Writer::Parquet(writer) => writer.size(),
            Writer::Avro(file, _) => file.size(),
            Writer::Json(file, _) => file.size(),
        };
        size >= target.file_size || Some(self.rows) == target.file_rows
    }

    /// Returns its size too.
    pub fn finish(self) -> Result<(TempPath, u64)> {
        match self.writer {
            Writer::Parquet(writer) => writer.finish().map(|written| (written.path, written.size)),
            Writer::Json(file, path) => {
                file.finish().map_err(|error| local_error(&path, &error)).map(|size| (path, size))
            }
            Writer::Avro(file, path) => {
                file.finish().map_err(|error| local_error(&path, &error)).map(|(_, size)| (path, size))
            }
        }
    }
}
