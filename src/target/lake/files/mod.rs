//! A table of plain Parquet, Avro or JSON files.
//!
//! Invariant: a file is written below `_cdc/`, and moved into the table only after a state lists that move. A move that a crash has
//! cut short is made again, and a file that no state lists is deleted. So each change is in the table once, in a whole file.

mod folders;
mod lines;
pub mod metastore;
mod output;

use std::collections::HashMap;
use std::fmt::Write as _;

use folders::Folders;
use foldhash::fast::RandomState;
use output::Output;

use super::field::{self, Field};
use super::spool::StreamId;
use super::state::{self, Move, TableState};
use super::table::{Identity, Origin, Outcome, Partitioning, Table};
use super::workspace::{Workspace, in_parallel};
use super::{record, text};
use crate::config::{Compatibility, FileNames, LakeFormat};
use crate::crash::crash_point;
use crate::error::{Error, Result};
use crate::model::{Offsets, Row, TableName};
use crate::target::{Alteration, Refusal, Write};

/// What an open file takes in memory.
const FILE_BYTES: usize = 1024;

pub struct FileTable {
    name: TableName,
    fields: Vec<Field>,
    folders: Option<Folders>,
    /// By their folders, and what their names begin with. Each with its number of rows.
    open: HashMap<String, (StreamId, u64), RandomState>,
    has_full_file: bool,
    staged: Vec<Move>,
    /// Of the files that this run has written.
    count: u64,
    scratch: (Vec<u8>, String),
}

fn staging(workspace: &Workspace) -> String {
    format!("{}/staging", state::folder(&workspace.name))
}

/// With `is_repeated`, an earlier run may have made the moves, and a reader may have taken the files away since.
pub fn publish(workspace: &Workspace, moves: &[Move], is_repeated: bool) -> Result<()> {
    let store = &workspace.store;
    in_parallel(moves.iter().collect(), |Move { from, to }| {
        if !store.rename(from, to)? && !is_repeated && !store.exists(to)? {
            return Err(Error::stop(
                format!("file {from} was removed before it reached its table"),
                "let nothing else delete below _cdc/, and write its rows again with `cdcPublisher checkpoint reset --from 1h`",
            ));
        }
        crash_point("lake-moved");
        Ok(())
    })
}

/// To be called when the moves of the last state have been made. A later writer's files stay, since this one may have been frozen.
pub fn remove_uncommitted(workspace: &Workspace) -> Result<()> {
    let is_earlier = |path: &String| {
        let generation = path.rsplit('/').next().and_then(|name| name.split_once('-')?.0.parse::<u64>().ok());
        generation.is_some_and(|generation| generation < workspace.generation)
    };
    let staged = workspace.store.list(&staging(workspace))?.into_iter().map(|file| file.path);
    workspace.store.delete(&staged.filter(is_earlier).collect::<Vec<_>>())
}

/// Whether a new table's folder has files that may hold messages from `starts` on. A sink's files tell that by their names.
pub fn may_have_rows(workspace: &Workspace, table: &TableName, starts: &Offsets) -> Result<bool> {
    let is_earlier = |path: &str| {
        let mut parts = path.rsplit('/').next()?.split('+');
        let partition = (parts.next()?.to_owned(), parts.next()?.parse().ok()?);
        let offset: i64 = parts.next_back()?.split('.').next()?.parse().ok()?;
        starts.get(&partition).map(|(start, _)| offset < start.next)
    };
    let files = workspace.store.list(&workspace.folder(table))?;
    Ok(files.iter().any(|file| is_earlier(&file.path) != Some(true)))
}

impl FileTable {
    pub fn new(name: &TableName, fields: Vec<Field>) -> Self {
        let (open, staged, scratch) = Default::default();
        Self { name: name.clone(), fields, folders: None, open, has_full_file: false, staged, count: 0, scratch }
    }

    /// Each column is nullable, so adding one or dropping one is compatible in both directions.
    fn require_compatible(&self, workspace: &Workspace, alteration: &Alteration, widens: bool) -> Result<()> {
        match workspace.target.compatibility {
            Compatibility::None => Ok(()),
            Compatibility::Backward if widens => Ok(()),
            rule => Err(Error::stop(
                format!("target.compatibility = \"{rule}\" forbids this in table {}: {alteration}", self.name),
                "start once with --set target.compatibility=none; or begin a new table with `target_table` in a [[table]] block",
            )),
        }
    }

    fn stage(&mut self, workspace: &mut Workspace, start: &str, output: Output) -> Result<()> {
        let (Workspace { name, generation, target, .. }, [first, last]) = (&*workspace, output.offsets);
        self.count += 1;
        let end = match target.file_names {
            FileNames::Numbered => format!("{name}-{generation}-{:08}", self.count),
            FileNames::HdfsSink => format!("{first:010}+{last:010}"),
            FileNames::S3Sink => format!("{first:010}"),
        };
        let extension = match (target.format, target.file_names) {
            (LakeFormat::Json, _) if target.gzip => "json.gz".into(),
            (LakeFormat::Parquet, FileNames::S3Sink) => "snappy.parquet".into(),
            (format, _) => format.to_string(),
        };
        // With no extension, so that no reader's pattern finds it.
        let from = format!("{}/{generation}-{}", staging(workspace), uuid::Uuid::new_v4().simple());
        let named = |end: &str| format!("{}/{start}{end}.{extension}", workspace.folder(&self.name));
        // Offsets come again after a reset, and in a topic that has been made again.
        let is_taken = target.file_names != FileNames::Numbered && workspace.store.exists(&named(&end))?;
        let to = named(&if is_taken { format!("{end}-{generation}") } else { end });
        self.staged.push(Move { from: from.clone(), to });
        let (path, size) = output.finish()?;
        workspace.upload(from, path, size)
    }
}

impl Table for FileTable {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn alter(&mut self, workspace: &mut Workspace, alteration: &Alteration) -> Result<Result<(), Refusal>> {
        self.flush(workspace)?;
        let mut last_id = self.fields.iter().map(|field| field.element_id.unwrap_or(field.id)).max().unwrap_or(0);
        match alteration {
            Alteration::Rename(renames) => {
                self.require_compatible(workspace, alteration, false)?;
                field::rename(&mut self.fields, renames);
            }
            Alteration::Add { column, sql_type } => self.fields.push(Field::next(column, sql_type, &mut last_id)),
            Alteration::Retype { column, sql_type } => {
                let place = self.fields.iter().position(|field| field.name == *column).expect("it has been described");
                let new = Field::next(column, sql_type, &mut last_id);
                let widens = self.fields[place].widens_to(&new);
                self.require_compatible(workspace, alteration, widens)?;
                self.fields[place] =
                    if widens { Field { scalar: new.scalar, ..self.fields[place].clone() } } else { new };
            }
            // These are for mirrors.
            Alteration::AllowNull(_) | Alteration::Clear(_) | Alteration::Key(_) => {}
        }
        Ok(Ok(()))
    }

    fn prepare(&mut self, workspace: &mut Workspace, _: Option<Identity>, partitioning: &Partitioning) -> Result<()> {
        self.folders = Some(Folders::new(&self.name, partitioning, &self.fields, &workspace.target)?);
        Ok(())
    }

    fn write(&mut self, workspace: &mut Workspace, write: &Write, origin: Origin<'_>) -> Result<Outcome> {
        let (Write::Insert(values), (row, start)) = (write, &mut self.scratch) else {
            unreachable!("plain files are no mirror")
        };
        if let Err((place, why)) = text::encode(&self.fields, values, row) {
            return Ok(Outcome::Refused(place, why));
        } else if let Err(place) = self.folders.as_ref().expect("it has been prepared").of(row, origin, start) {
            return Ok(Outcome::Refused(place, "it is too long for a folder's name"));
        }
        if workspace.target.file_names != FileNames::Numbered {
            let _ = write!(start, "{}+{}+", origin.stamp.partition.topic, origin.stamp.partition.number);
        }
        record::push_int(row, origin.stamp.offset);
        if !self.open.contains_key(start) {
            workspace.held += FILE_BYTES + start.len();
            self.open.insert(start.clone(), (workspace.spool.open(), 0));
        }
        let (stream, rows) = self.open.get_mut(start).expect("inserted above");
        *rows += 1;
        self.has_full_file |= Some(*rows) == workspace.target.file_rows;
        workspace.spool.append(*stream, row).map(|_| Outcome::Written)
    }

    fn truncate(&mut self, _: &mut Workspace) -> Result<()> {
        unreachable!("plain files are no mirror")
    }

    fn has_full_file(&self) -> bool {
        self.has_full_file
    }

    fn flush(&mut self, workspace: &mut Workspace) -> Result<()> {
        let spool = workspace.spool.lend();
        for (start, (stream, _)) in std::mem::take(&mut self.open) {
            let mut open = None::<Output>;
            spool.each(stream, |row| {
                let output = match &mut open {
                    Some(output) => output,
                    None => open.insert(Output::new(workspace, &self.name.table, &self.fields)?),
                };
                output.push(&self.fields, row)?;
                open.take_if(|it| it.is_full(&workspace.target))
                    .map_or(Ok(()), |full| self.stage(workspace, &start, full))
            })?;
            open.map(|last| self.stage(workspace, &start, last)).transpose()?;
            workspace.cancel.check()?;
        }
        workspace.spool = spool;
        Ok(())
    }

    fn commit(&mut self, workspace: &mut Workspace, _: &Offsets, state: &mut TableState) -> Result<Vec<Move>> {
        workspace.finish_uploads()?;
        crash_point("lake-files-written");
        state.fields.clone_from(&self.fields);
        self.folders.iter().for_each(|folders| state.partition_keys = folders.keys());
        self.has_full_file = false;
        Ok(std::mem::take(&mut self.staged))
    }

    fn scan(&mut self, _: &mut Workspace, _: &[usize], _: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        unreachable!("only a mirror is compared")
    }
}
