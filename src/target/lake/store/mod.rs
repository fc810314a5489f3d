//! Where a lake's files are kept: a folder, an S3 bucket or HDFS.
//!
//! Invariant: a file appears under its name whole or not at all. Paths are relative to the lake's root, have `/` between
//! their parts, and are literal: nothing here encodes or decodes them.

mod folder;
mod hdfs;
mod location;
mod names;
mod runtime;
mod s3;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::cancel::Cancel;
use crate::config;
use crate::error::Result;
use location::Location;
pub use names::without_values;

/// The most that one request or step carries, so that a timeout means the same for a file of any size.
const CHUNK: usize = 8 << 20;

/// Asks nothing of the store yet. Relative paths in the settings begin at `folder`.
pub fn open(target: &config::Target, folder: &Path, cancel: &Cancel) -> Result<Arc<dyn Store>> {
    Ok(match Location::parse(target.url.expose(), folder)? {
        Location::Folder(path) => Arc::new(folder::Folder::new(path, cancel)),
        Location::S3(place) => Arc::new(s3::Bucket::open(place, &target.s3, folder, cancel)?),
        Location::Hdfs(place) => Arc::new(hdfs::Hdfs::open(place, target, folder, cancel)?),
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub path: String,
    pub size: u64,
}

/// Folders are made as they are needed. A write that has returned is durable; one that has failed may still have happened.
pub trait Store: Send + Sync {
    /// The URL as other engines read it, with no secret and no slash at its end.
    fn root(&self) -> &str;

    /// None only if the file surely does not exist.
    fn read(&self, path: &str) -> Result<Option<Bytes>>;

    /// Fails unless the file has all of the range.
    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes>;

    fn exists(&self, path: &str) -> Result<bool>;

    /// Makes or replaces the file.
    fn put(&self, path: &str, bytes: Bytes) -> Result<()>;

    /// Makes the file only if there is none. False means that another call has made it.
    fn create(&self, path: &str, bytes: Bytes) -> Result<bool>;

    /// Like `put`, from a local file and in bounded memory. The local file stays.
    fn upload(&self, path: &str, local: &Path) -> Result<()>;

    /// Replaces `to`. False if `from` is gone. A crash can leave both, and the call can then be repeated.
    fn rename(&self, from: &str, to: &str) -> Result<bool>;

    /// All files below the folder, ordered by path. It also removes the temporary files that a crash has left there.
    fn list(&self, folder: &str) -> Result<Vec<Listed>>;

    /// A missing file is no error.
    fn delete(&self, paths: &[String]) -> Result<()>;
}
