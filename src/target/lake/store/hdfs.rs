//! A lake in HDFS. Each file is written under a new temporary name and then renamed, so no write ever waits for the lease
//! of a writer that has crashed.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use hdfs_native::file::FileReader;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};

use super::location::Remote;
use super::runtime::Runtime;
use super::{CHUNK, Listed, Store, names};
use crate::cancel::Cancel;
use crate::config;
use crate::error::{Error, Result};
use crate::target::lake::kerberos;

pub struct Hdfs {
    root: String,
    base: String,
    client: Client,
    /// The principal, and its keytab.
    login: Option<(String, Option<String>)>,
    timeout: Duration,
    runtime: Runtime,
}

impl Hdfs {
    pub fn open(place: Remote, target: &config::Target, folder: &Path, cancel: &Cancel) -> Result<Self> {
        let (settings, runtime) = (&target.hdfs, Runtime::new(cancel)?);
        let mut builder = ClientBuilder::new().with_url(format!("hdfs://{}", place.authority));
        let mut properties = settings.properties.clone();
        if let Some(conf_dir) = settings.conf_dir.as_ref().map(|path| folder.join(path)) {
            if !["core-site.xml", "hdfs-site.xml"].iter().any(|name| conf_dir.join(name).is_file()) {
                let cause = format!("{} has neither core-site.xml nor hdfs-site.xml", conf_dir.display());
                return Err(Error::settings(cause, "correct target.hdfs.conf_dir"));
            }
            builder = builder.with_config_dir(conf_dir.to_string_lossy());
        }
        if let Some(user) = &settings.user {
            builder = builder.with_user(user);
        }
        let keytab = kerberos::keytab(&target.kerberos, folder)?;
        if let Some(keytab) = &keytab {
            builder = builder.with_kerberos_keytab(keytab);
        }
        if let Some(principal) = &target.kerberos.principal {
            builder = builder.with_kerberos_principal(principal);
            properties.entry("hadoop.security.authentication".into()).or_insert("kerberos".into());
        }
        let client = builder.with_config(properties).with_io_runtime(runtime.handle.clone()).build();
        let client = client.map_err(|failure| explain(&failure, "open", &place.root))?;
        let base = format!("/{}", place.prefix).trim_end_matches('/').into();
        let login = target.kerberos.principal.clone().map(|principal| (principal, keytab));
        Ok(Self { root: place.root, base, client, login, timeout: settings.timeout, runtime })
    }

    fn whole(&self, path: &str) -> Result<String> {
        Ok(format!("/{}", names::below(self.base.trim_start_matches('/'), path)?))
    }

    fn attempt<T>(&self, work: impl Future<Output = hdfs_native::Result<T>>) -> Result<hdfs_native::Result<T>> {
        let late = || Error::retry(format!("{} has not answered within target.hdfs.timeout", self.root));
        let answer = self.runtime.wait_for(self.timeout, work)?.ok_or_else(late)?;
        // The client does not say why it has no ticket.
        if let (Err(HdfsError::NoSASLMechanism), Some((principal, keytab))) = (&answer, &self.login) {
            kerberos::require_ticket(principal, keytab.as_deref())?;
        }
        Ok(answer)
    }

    fn run<T>(&self, verb: &str, whole: &str, work: impl Future<Output = hdfs_native::Result<T>>) -> Result<T> {
        self.attempt(work)?.map_err(|failure| explain(&failure, verb, whole))
    }

    fn if_found<T>(&self, whole: &str, work: impl Future<Output = hdfs_native::Result<T>>) -> Result<Option<T>> {
        match self.attempt(work)? {
            Err(HdfsError::FileNotFound(_)) => Ok(None),
            other => other.map(Some).map_err(|failure| explain(&failure, "read", whole)),
        }
    }

    fn has(&self, whole: &str) -> Result<bool> {
        Ok(self.if_found(whole, self.client.get_file_info(whole))?.is_some())
    }

    fn read_from(&self, file: &FileReader, whole: &str, range: Range<usize>) -> Result<Bytes> {
        let mut bytes = BytesMut::zeroed(range.len());
        for (chunk, offset) in bytes.chunks_mut(CHUNK).zip(range.step_by(CHUNK)) {
            self.run("read", whole, file.read_range_buf(chunk, offset))?;
        }
        Ok(bytes.freeze())
    }

    /// `next` ends with an empty chunk. False if the file exists and is not to be replaced.
    fn write(&self, path: &str, replace: bool, mut next: impl FnMut() -> Result<Bytes>) -> Result<bool> {
        let whole = self.whole(path)?;
        let temporary = names::temporary_beside(&whole);
        let mut write = || {
            let mut file = self.run("write", &whole, self.client.create(&temporary, WriteOptions::default()))?;
            while let Some(chunk) = Some(next()?).filter(|chunk| !chunk.is_empty()) {
                self.run("write", &whole, file.write_bytes(chunk))?;
            }
            match self.attempt(file.hsync())? {
                // Erasure-coded files cannot be flushed to disk.
                Ok(()) | Err(HdfsError::UnsupportedFeature(_)) => self.run("write", &whole, file.close())?,
                Err(failure) => return Err(explain(&failure, "write", &whole)),
            }
            match self.attempt(self.client.rename(&temporary, &whole, replace))? {
                Ok(()) => Ok(true),
                // While the temporary file is there, no repeat of this request has renamed it.
                Err(HdfsError::AlreadyExists(_)) if !replace && self.has(&temporary)? => Ok(false),
                Err(failure) => Err(explain(&failure, "write", &whole)),
            }
        };
        let outcome = write();
        if outcome != Ok(true) {
            let _ = self.runtime.wait_for(Duration::from_secs(5), self.client.delete(&temporary, false));
        }
        outcome
    }
}

impl Store for Hdfs {
    fn root(&self) -> &str {
        &self.root
    }

    fn read(&self, path: &str) -> Result<Option<Bytes>> {
        let whole = self.whole(path)?;
        let file = self.if_found(&whole, self.client.read(&whole))?;
        file.map(|file| self.read_from(&file, &whole, 0..file.file_length())).transpose()
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let (whole, range) = (self.whole(path)?, range.start as usize..range.end as usize);
        let file = self.if_found(&whole, self.client.read(&whole))?.filter(|file| file.file_length() >= range.end);
        self.read_from(&file.ok_or_else(|| names::missing(&self.root, path))?, &whole, range)
    }

    fn exists(&self, path: &str) -> Result<bool> {
        self.has(&self.whole(path)?)
    }

    fn put(&self, path: &str, mut bytes: Bytes) -> Result<()> {
        self.write(path, true, || Ok(bytes.split_to(bytes.len().min(CHUNK)))).map(drop)
    }

    fn create(&self, path: &str, mut bytes: Bytes) -> Result<bool> {
        self.write(path, false, || Ok(bytes.split_to(bytes.len().min(CHUNK))))
    }

    fn upload(&self, path: &str, local: &Path) -> Result<()> {
        let file = File::open(local).map_err(names::unreadable_local)?;
        let next = || {
            let mut chunk = vec![];
            (&file).take(1 << 20).read_to_end(&mut chunk).map_err(names::unreadable_local)?;
            Ok(chunk.into())
        };
        self.write(path, true, next).map(drop)
    }

    fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let (from, to) = (self.whole(from)?, self.whole(to)?);
        if !self.has(&from)? {
            return Ok(false);
        }
        let folder = Some(names::parent(&to)).filter(|folder| !folder.is_empty()).unwrap_or("/");
        self.run("make", folder, self.client.mkdirs(folder, 0o777, true))?;
        match self.attempt(self.client.rename(&from, &to, true))? {
            Ok(()) => Ok(true),
            Err(_) if !self.has(&from)? => Ok(false),
            Err(failure) => Err(explain(&failure, "rename a file to", &to)),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let (mut found, mut folders) = (vec![], vec![self.whole(folder)?]);
        while let Some(folder) = folders.pop() {
            let entries = self.client.list_status_iter(&folder, false);
            while let Some(entry) = self.if_found(&folder, async { entries.next().await.transpose() })?.flatten() {
                if entry.isdir {
                    folders.push(entry.path);
                } else if !names::is_temporary(&entry.path) {
                    let path = entry.path.strip_prefix(&self.base).unwrap_or_default().trim_start_matches('/');
                    found.push(Listed { path: path.into(), size: entry.length as u64 });
                } else if names::is_abandoned(UNIX_EPOCH + Duration::from_millis(entry.modification_time)) {
                    let _ = self.attempt(self.client.delete(&entry.path, false))?;
                }
            }
        }
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        paths.iter().try_for_each(|path| {
            let whole = self.whole(path)?;
            self.run("delete", &whole, self.client.delete(&whole, false)).map(drop)
        })
    }
}

fn explain(failure: &HdfsError, verb: &str, path: &str) -> Error {
    // A server's message goes on with its stack.
    let answer = failure.to_string();
    let answer = names::without_values(answer.lines().next().unwrap_or_default());
    let what = format!("cannot {verb} {} in HDFS: {answer}", names::without_values(path));
    let is_one_of = |words: &[&str]| words.iter().any(|word| answer.contains(word));
    match failure {
        HdfsError::GSSAPIError(.., message) => kerberos::explain(message),
        _ if is_one_of(&["libgssapi"]) => kerberos::explain(&answer),
        HdfsError::SASLError(_) | HdfsError::NoSASLMechanism => login_refused(&what),
        _ if is_one_of(&["authentication is not enabled", "AuthorizationException", "SaslException"]) => {
            login_refused(&what)
        }
        HdfsError::PermissionDenied(_) => Error::stop(
            format!("HDFS denies access: {what}"),
            "give the folder of target.url to this user (hdfs dfs -chown), or set target.hdfs.user",
        ),
        HdfsError::InvalidArgument(_) | HdfsError::UrlParseError(_) | HdfsError::XmlParseError(_) => {
            Error::settings(what, "check target.url, and the Hadoop properties in target.hdfs.conf_dir")
        }
        _ if is_one_of(&[
            "ParentNotDirectory",
            "InvalidPath",
            "Invalid path",
            "Invalid name",
            "PathComponentTooLong",
        ]) =>
        {
            Error::stop(
                format!("HDFS cannot have this path: {what}"),
                "move away what is in its place; if a name is too long or has a colon, change target_table or partition_by",
            )
        }
        HdfsError::UnsupportedFeature(_) | HdfsError::UnsupportedErasureCodingPolicy(_) => Error::stop(
            format!("this client lacks a feature of HDFS: {what}"),
            "keep the lake in a folder that does not use it, such as one outside an encryption zone",
        ),
        _ => Error::retry(what),
    }
}

fn login_refused(what: &str) -> Error {
    Error::stop(
        format!("HDFS refuses the login: {what}"),
        "set [target.kerberos] if the cluster uses Kerberos, and give target.hdfs.conf_dir the cluster's own files",
    )
}
