//! What all tables of a lake share: the store, the local files, and the uploads that are still to be made.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use tempfile::TempPath;

use super::index::Index;
use super::local::local_error;
use super::names;
use super::spool::Spool;
use super::store::{self, Store};
use crate::cancel::{Cancel, locked};
use crate::config::{Settings, Target};
use crate::error::{Error, Result};
use crate::model::TableName;

/// A request to a store mostly waits.
const AT_ONCE: usize = 8;
const MOST_QUEUED: usize = 64;

pub struct Workspace {
    /// The target's.
    pub name: String,
    pub target: Target,
    /// The rows are Connect's records, whose timestamps count milliseconds. Those in Avro files then do so too.
    pub in_millis: bool,
    pub store: Arc<dyn Store>,
    pub cancel: Cancel,
    pub memory: usize,
    /// Nothing in it needs a backup.
    local: PathBuf,
    pub index: Index,
    pub spool: Spool,
    /// Rises with each start of a writer, and is part of its files' names. Zero for a reader.
    pub generation: u64,
    /// Rises with each `checkpoint reset`.
    pub epoch: u64,
    /// Lasting warnings that are still to be stored, each with its subject and its cause.
    pub warnings: Vec<(String, String)>,
    /// What the rows in the spool keep in memory, in bytes.
    pub held: usize,
    uploads: Vec<(String, TempPath)>,
    queued_bytes: u64,
}

pub fn in_parallel<T: Send>(items: Vec<T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    if items.len() < 2 {
        return items.into_iter().try_for_each(work);
    }
    let (count, queue) = (items.len().min(AT_ONCE), Mutex::new(items));
    let next = || locked(&queue).pop();
    let run = || std::iter::from_fn(next).try_for_each(&work).inspect_err(|_| locked(&queue).clear());
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(run)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a panic ends the program"))
    })
}

impl Workspace {
    /// Of a table of plain files.
    pub fn folder(&self, table: &TableName) -> String {
        if self.target.schema_folders { names::folder(table) } else { names::segment(&table.table) }
    }

    pub fn new(settings: &Settings, target: &Target, cancel: &Cancel) -> Result<Self> {
        let local = settings.state_dir().join("lake");
        Ok(Self {
            name: settings.name.clone(),
            target: target.clone(),
            in_millis: settings.consumer.records,
            store: store::open(target, &settings.folder, cancel)?,
            cancel: cancel.clone(),
            memory: settings.memory_limit,
            spool: Spool::new(local.join("scratch"), settings.memory_limit / 8),
            index: Index::new(local.join("index.redb"), settings.memory_limit / 2),
            local,
            generation: 0,
            epoch: 0,
            warnings: Vec::new(),
            held: 0,
            uploads: Vec::new(),
            queued_bytes: 0,
        })
    }

    /// Removes what a crash has left.
    pub fn clear_scratch(&self) -> Result<()> {
        let scratch = self.local.join("scratch");
        let _ = std::fs::remove_dir_all(&scratch);
        std::fs::create_dir_all(&scratch).map_err(|error| local_error(&scratch, &error))
    }

    pub fn remove_local_files(&self) {
        let _ = std::fs::remove_dir_all(&self.local);
    }

    pub fn scratch_file(&self) -> Result<(File, TempPath)> {
        let scratch = self.local.join("scratch");
        tempfile::NamedTempFile::new_in(&scratch)
            .map(|it| it.into_parts())
            .map_err(|error| local_error(&scratch, &error))
    }

    /// The file is in the store only after `finish_uploads`.
    pub fn upload(&mut self, path: String, local: TempPath, size: u64) -> Result<()> {
        self.uploads.push((path, local));
        self.queued_bytes += size;
        if self.uploads.len() < MOST_QUEUED && self.queued_bytes < self.target.file_size {
            return Ok(());
        }
        self.finish_uploads()
    }

    pub fn finish_uploads(&mut self) -> Result<()> {
        self.queued_bytes = 0;
        let store = &*self.store;
        in_parallel(std::mem::take(&mut self.uploads), |(path, local)| store.upload(&path, &local))
    }

    /// As other engines name the file.
    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.store.root())
    }

    /// The path in the store of a file that a table's metadata names.
    pub fn path<'u>(&self, url: &'u str) -> Result<&'u str> {
        // Engines write `s3a://` for `s3://`, and `file:/` or nothing for `file:///`.
        fn place(url: &str) -> &str {
            url.split_once(":/").map_or(url, |(_, rest)| rest).trim_start_matches('/')
        }
        place(url).strip_prefix(place(self.store.root())).and_then(|rest| rest.strip_prefix('/')).ok_or_else(|| {
            Error::stop(
                format!("a table has {url}, which is not below target.url"),
                "set target.url to the place where the table was made, or to a folder above it; a table cannot be moved",
            )
        })
    }

    /// A file that the metadata names must be there.
    pub fn read(&self, url: &str) -> Result<bytes::Bytes> {
        self.store.read(self.path(url)?)?.ok_or_else(|| missing(url))
    }
}

/// Another program may just have expired it.
pub fn missing(url: &str) -> Error {
    Error::retry(format!("file {url} is missing")).with_fix("put it back; a table's files must not be removed by hand")
}
