//! A lake in a bucket of S3, or of a server that is compatible with it.

mod client;
mod failure;
mod profile;
mod signing;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::{
    Attribute, Attributes, GetOptions, MultipartUpload, ObjectStore, ObjectStoreExt, PutMode, PutOptions,
};

use super::location::Remote;
use super::runtime::Runtime;
use super::{CHUNK, Listed, Store, names};
use crate::cancel::Cancel;
use crate::config::S3;
use crate::error::{Error, Result};

/// Marks a file with the call that has made it, since the client repeats a request whose answer was lost.
const WRITE_ID: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("cdc-write-id"));

pub struct Bucket {
    place: Remote,
    client: AmazonS3,
    honours_conditions: AtomicBool,
    runtime: Runtime,
}

impl Bucket {
    pub fn open(place: Remote, settings: &S3, folder: &Path, cancel: &Cancel) -> Result<Self> {
        let client = client::build(&place.authority, settings, folder)?;
        Ok(Self { place, client, honours_conditions: false.into(), runtime: Runtime::new(cancel)? })
    }

    fn key(&self, path: &str) -> Result<Key> {
        Ok(Key::parse(names::below(&self.place.prefix, path)?).expect("`below` and the URL's parser refuse the same"))
    }

    fn explain(&self, failure: &object_store::Error, verb: &str, path: &str) -> Error {
        failure::explain(failure, verb, &format!("{}/{path}", self.place.root))
    }

    fn run<T>(&self, verb: &str, path: &str, work: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.wait(work)?.map_err(|failure| self.explain(&failure, verb, path))
    }

    fn if_found<T>(&self, path: &str, work: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        match self.runtime.wait(work)? {
            Err(failure) if failure::is_missing_file(&failure) => Ok(None),
            other => other.map(Some).map_err(|failure| self.explain(&failure, "read", path)),
        }
    }

    fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let (key, id) = (self.key(path)?, uuid::Uuid::new_v4().to_string());
        let attributes = Attributes::from_iter([(WRITE_ID, id.clone())]);
        let options = PutOptions { mode: PutMode::Create, attributes, ..Default::default() };
        match self.runtime.wait(self.client.put_opts(&key, bytes.into(), options))? {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => {
                match self.if_found(path, self.client.get_opts(&key, GetOptions::default()))? {
                    Some(found) => Ok(found.attributes.get(&WRITE_ID).is_some_and(|theirs| **theirs == *id)),
                    None => Err(Error::retry(names::without_values(&format!("another write of {path} was under way")))),
                }
            }
            Err(failure) => Err(self.explain(&failure, "write", path)),
        }
    }

    /// Some servers ignore `If-None-Match`, and would let two writers overwrite each other's commits.
    fn require_conditions(&self, beside: &str) -> Result<()> {
        if self.honours_conditions.load(Relaxed) {
            return Ok(());
        }
        let probe = names::temporary_beside(beside).trim_start_matches('/').to_owned();
        let outcomes = [self.put_if_absent(&probe, "1".into())?, self.put_if_absent(&probe, "2".into())?];
        self.delete(&[probe])?;
        if outcomes != [true, false] {
            return Err(Error::stop(
                "the S3 server ignores If-None-Match, so a commit could overwrite another",
                "upgrade the server to a release that has conditional writes",
            ));
        }
        self.honours_conditions.store(true, Relaxed);
        Ok(())
    }

    fn put_parts(&self, path: &str, mut next: impl FnMut() -> Result<Bytes>) -> Result<()> {
        let (key, mut part) = (self.key(path)?, next()?);
        if part.len() < CHUNK {
            return self.run("write", path, self.client.put(&key, part.into())).map(drop);
        }
        let mut upload = self.run("write", path, self.client.put_multipart(&key))?;
        let send = || {
            while !part.is_empty() {
                self.run("write", path, upload.put_part(part.into()))?;
                part = next()?;
            }
            self.run("write", path, upload.complete()).map(drop)
        };
        send().inspect_err(|_| drop(self.runtime.wait_for(Duration::from_secs(5), upload.abort())))
    }
}

impl Store for Bucket {
    fn root(&self) -> &str {
        &self.place.root
    }

    fn read(&self, path: &str) -> Result<Option<Bytes>> {
        let key = self.key(path)?;
        self.if_found(path, async { self.client.get(&key).await?.bytes().await })
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = self.if_found(path, self.client.get_range(&self.key(path)?, range.clone()))?;
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == range.end - range.start);
        bytes.ok_or_else(|| names::missing(&self.place.root, path))
    }

    /// The answer to a `HEAD` would not say what is missing. The body is left unread.
    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.if_found(path, self.client.get(&self.key(path)?))?.is_some())
    }

    fn put(&self, path: &str, mut bytes: Bytes) -> Result<()> {
        self.put_parts(path, || Ok(bytes.split_to(bytes.len().min(CHUNK))))
    }

    fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        self.require_conditions(path)?;
        self.put_if_absent(path, bytes)
    }

    fn upload(&self, path: &str, local: &Path) -> Result<()> {
        let file = File::open(local).map_err(names::unreadable_local)?;
        let size = file.metadata().map_err(names::unreadable_local)?.len();
        self.put_parts(path, || {
            let mut part = Vec::with_capacity(CHUNK.min(size as usize));
            (&file).take(CHUNK as u64).read_to_end(&mut part).map_err(names::unreadable_local)?;
            Ok(part.into())
        })
    }

    fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let source = self.key(from)?;
        match self.runtime.wait(self.client.copy(&source, &self.key(to)?))? {
            Ok(()) => self.delete(&[from.into()]).map(|()| true),
            // Servers differ in what they call a missing source.
            Err(_) if !self.exists(from)? => Ok(false),
            Err(failure) => Err(self.explain(&failure, "copy a file to", to)),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let key = self.key(folder)?;
        let (mut found, mut abandoned) = (vec![], vec![]);
        let listing = self.client.list(Some(&key)).try_for_each(|file| {
            let path = file.location.as_ref().strip_prefix(&self.place.prefix).unwrap_or_default();
            let path = path.trim_start_matches('/').to_owned();
            let modified = UNIX_EPOCH + Duration::from_secs(file.last_modified.timestamp().unsigned_abs());
            match names::is_temporary(&path) {
                true => abandoned.extend(names::is_abandoned(modified).then_some(path)),
                false if file.location == key => {}
                false => found.push(Listed { path, size: file.size }),
            }
            async { Ok(()) }
        });
        self.run("list", folder, listing)?;
        let _ = self.delete(&abandoned);
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(without_folder_marks(found))
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        let Some(first) = paths.first() else { return Ok(()) };
        let keys = paths.iter().map(|path| self.key(path)).collect::<Result<Vec<_>>>()?;
        let deleted = self.client.delete_stream(stream::iter(keys).map(Ok).boxed());
        let deleted =
            deleted.filter(|done| std::future::ready(!matches!(done, Err(it) if failure::is_missing_file(it))));
        self.run("delete", first, deleted.try_for_each(|_| async { Ok(()) }))
    }
}

/// Hadoop and consoles mark a folder with an empty object, whose last slash the library drops. `files` are in order.
fn without_folder_marks(files: Vec<Listed>) -> Vec<Listed> {
    let is_folder = |path: &str| {
        let inside = format!("{path}/");
        files.get(files.partition_point(|file| file.path < inside)).is_some_and(|file| file.path.starts_with(&inside))
    };
    files.iter().filter(|file| file.size > 0 || !is_folder(&file.path)).cloned().collect()
}
