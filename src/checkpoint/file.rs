//! The checkpoint file, which is the `file` store and the `kafka` store's backup. It is replaced atomically.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::commit_probe::CommitProbe;
use super::record::{Saved, VERSION, damaged, decode, encode};
use crate::config::StoreSettings;
use crate::error::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    pub saved: Saved,
    /// What holds if the commit probe was committed. It lists only the tables that change.
    pub pending: Option<(Saved, CommitProbe)>,
    /// That of the checkpoint topic, which this file is a backup of.
    pub topic_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Sealed {
    version: u32,
    crc32: u32,
    contents: Box<RawValue>,
}

pub fn path(settings: StoreSettings<'_>) -> PathBuf {
    settings.state_dir().join(&settings.checkpoint.file)
}

pub fn read(settings: StoreSettings<'_>) -> Result<Option<Contents>> {
    let path = path(settings);
    let place = path.display();
    let bytes = match fs::read(&path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Error::stop(format!("cannot read {place}: {error}"), "let this user read the file")),
    };
    let sealed: Sealed = decode(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes), &place)?;
    let text = sealed.contents.get();
    let contents = serde_json::from_str(text).ok().filter(|_| crc32fast::hash(text.as_bytes()) == sealed.crc32);
    contents.map(Some).ok_or_else(|| damaged(&place))
}

pub fn write(path: &Path, contents: &Contents) -> Result<()> {
    write_text(path, &encode(contents))
}

/// A write on a thread of its own. Dropping it waits for the thread, so that no later write or read meets it.
pub struct Writing(Option<JoinHandle<Result<()>>>);

impl Writing {
    pub fn start(path: &Path, contents: &Contents) -> Self {
        let (path, text) = (path.to_owned(), encode(contents));
        Self(Some(std::thread::spawn(move || write_text(&path, &text))))
    }

    pub fn is_done(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn outcome(mut self) -> Result<()> {
        self.0.take().and_then(|thread| thread.join().ok()).unwrap_or_else(|| Err(Error::cancelled()))
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

fn write_text(path: &Path, text: &str) -> Result<()> {
    let crc32 = crc32fast::hash(text.as_bytes());
    replace(path, [&format!("{{\"version\":{VERSION},\"crc32\":{crc32},\"contents\":"), text, "}\n"]).map_err(|error| {
        Error::retry(format!("cannot write {}: {error}", path.display()))
            .with_fix("free some space there, or let this user write to checkpoint.dir")
    })
}

fn replace(path: &Path, parts: [&str; 3]) -> io::Result<()> {
    let (folder, draft) = (path.parent().unwrap_or(Path::new(".")), path.with_extension("new"));
    fs::create_dir_all(folder)?;
    let mut file = File::create(&draft)?;
    parts.iter().try_for_each(|part| file.write_all(part.as_bytes()))?;
    file.sync_all()?;
    crate::crash::crash_point("file-drafted");
    fs::rename(&draft, path)?;
    File::open(folder)?.sync_all()
}

pub fn remove(settings: StoreSettings<'_>) -> Result<()> {
    let path = path(settings);
    match fs::remove_file(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(Error::stop(format!("cannot remove {}: {error}", path.display()), "remove it by hand"))
        }
        _ => Ok(()),
    }
}
