//! A lake in a folder. A file is written and flushed under a temporary name, renamed, and then its folder is flushed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::TempPath;

use super::{Listed, Store, names};
use crate::cancel::Cancel;
use crate::error::{Error, Result};

pub struct Folder {
    root: String,
    base: String,
    cancel: Cancel,
}

impl Folder {
    pub fn new(path: PathBuf, cancel: &Cancel) -> Self {
        let base = path.to_string_lossy().into_owned();
        Self { root: format!("file://{base}"), base, cancel: cancel.clone() }
    }

    fn with<T>(&self, verb: &str, path: &str, work: impl FnOnce(&str) -> io::Result<T>) -> Result<T> {
        self.cancel.check()?;
        let path = names::below(&self.base, path)?;
        work(&path).map_err(|error| {
            let what = format!("cannot {verb} {}: {error}", names::without_values(&path));
            match error.kind() {
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Error::stop(
                    format!("the lake's folder is closed to this user: {what}"),
                    "let this user read and write the folder of target.url; under systemd, add it to ReadWritePaths",
                ),
                ErrorKind::NotADirectory | ErrorKind::IsADirectory | ErrorKind::InvalidFilename => Error::stop(
                    format!("the lake's folder cannot have this path: {what}"),
                    "move away what is in its place; if a name is too long, change target_table or partition_by",
                ),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::retry(what).with_fix("make room there"),
                _ => Error::retry(what),
            }
        })
    }
}

impl Store for Folder {
    fn root(&self) -> &str {
        &self.root
    }

    fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.with("read", path, |path| if_found(fs::read(path).map(Bytes::from)))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let read = |path: &str| {
            let file = File::open(path)?;
            if file.metadata()?.len() < range.end {
                return Err(ErrorKind::NotFound.into());
            }
            let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
        };
        self.with("read", path, |path| if_found(read(path)))?.ok_or_else(|| names::missing(&self.root, path))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        self.with("look for", path, |path| fs::exists(path))
    }

    fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.with("write", path, |path| replace(path, |file| file.write_all(&bytes)))
    }

    fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        self.with("write", path, |path| {
            let is_ours = match write_temporary(path, |file| file.write_all(&bytes))?.persist_noclobber(path) {
                Ok(()) => true,
                // On NFS this is a link, and a request that was sent twice is refused because of its own first copy.
                Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => {
                    refused.path.metadata()?.nlink() > 1
                }
                Err(failed) => return Err(failed.error),
            };
            flush_parent(path).map(|()| is_ours)
        })
    }

    fn upload(&self, path: &str, local: &Path) -> Result<()> {
        // A copy gets the rights that the lake's folder hands down, which a file that is moved there does not.
        let mut local = File::open(local).map_err(names::unreadable_local)?;
        self.with("write", path, |path| replace(path, |file| io::copy(&mut local, file).map(drop)))
    }

    fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let from = names::below(&self.base, from)?;
        self.with("rename a file to", to, |to| {
            if !fs::exists(&from)? {
                return Ok(false);
            }
            make_folder(Path::new(names::parent(to)))?;
            match fs::rename(&from, to) {
                Err(error) if error.kind() == ErrorKind::NotFound && !fs::exists(&from)? => Ok(false),
                done => done.and_then(|()| flush_parent(to)).and_then(|()| flush_parent(&from)).map(|()| true),
            }
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let (mut found, mut folders) = (vec![], vec![folder.to_owned()]);
        while let Some(folder) = folders.pop() {
            self.with("list", &folder, |whole| {
                for entry in if_found(fs::read_dir(whole))?.into_iter().flatten() {
                    let entry = entry?;
                    // What has such a name is not ours, and no table can refer to it.
                    let name = entry.file_name().into_string().ok();
                    let Some(path) = name.and_then(|name| names::below(folder.trim_end_matches('/'), &name).ok())
                    else {
                        continue;
                    };
                    let Some(status) = if_found(fs::metadata(entry.path()))? else { continue };
                    if status.is_dir() {
                        folders.push(path);
                    } else if !names::is_temporary(&path) {
                        found.push(Listed { path, size: status.len() });
                    } else if status.modified().is_ok_and(names::is_abandoned) {
                        let _ = fs::remove_file(entry.path());
                    }
                }
                Ok(())
            })?;
        }
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        let remove = |path: &str| if_found(fs::remove_file(path)).and_then(|_| remove_checksum(path));
        paths.iter().try_for_each(|path| self.with("delete", path, remove))
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn replace(path: &str, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let temporary = write_temporary(path, fill)?;
    remove_checksum(path)?;
    temporary.persist(path)?;
    flush_parent(path)
}

fn write_temporary(beside: &str, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<TempPath> {
    make_folder(Path::new(names::parent(beside)))?;
    let path = names::temporary_beside(beside);
    let mut file = File::create_new(&path)?;
    let path = TempPath::try_from_path(path)?;
    fill(&mut file)?;
    file.sync_all().map(|()| path)
}

/// Hadoop keeps one beside each file that it writes to a folder, and refuses the file once the two differ.
fn remove_checksum(path: &str) -> io::Result<()> {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    match fs::remove_file(format!("{folder}/.{name}.crc")) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => Ok(()),
        other => other,
    }
}

/// Makes each missing level durable in the one above it.
fn make_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    make_folder(parent)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if !folder.is_dir() => Err(ErrorKind::NotADirectory.into()),
        _ => File::open(parent)?.sync_all(),
    }
}

fn flush_parent(path: &str) -> io::Result<()> {
    File::open(names::parent(path))?.sync_all()
}
