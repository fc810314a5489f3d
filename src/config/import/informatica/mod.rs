//! An instance of Informatica PowerExchange CDC Publisher: a folder whose `config/` holds four `.cfg` files.

mod connector;
mod extract;
mod formatter;

use std::path::{Path, PathBuf};

use super::{Entry, Import, listing};
use crate::config::text_file;
use crate::error::{Error, Result};

const FILES: [&str; 5] = [
    "cdcPublisherCommon.cfg",
    "cdcPublisherPowerExchange.cfg",
    "cdcPowerExchange.cfg",
    "cdcPublisherAvro.cfg",
    "cdcPublisherKafka.cfg",
];

/// Takes the instance's folder, or its `config`.
pub fn read_folder(path: &Path) -> Result<Option<Import>> {
    for folder in [path.join("config"), path.into()] {
        let files = files_in(&folder)?;
        if !files.is_empty() {
            return read(&folder, &files).map(Some);
        }
    }
    Ok(None)
}

/// One file stands for the instance. If it has a name of its own, it is read after the usual ones.
pub fn read_file(path: &Path) -> Result<Import> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut files = files_in(folder)?;
    if !files.iter().any(|file| file.file_name() == path.file_name()) {
        files.push(path.into());
    }
    read(folder, &files)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let usual =
        |file: &PathBuf| FILES.iter().any(|name| file.file_name().is_some_and(|it| it.eq_ignore_ascii_case(name)));
    Ok(listing(folder)?.into_iter().filter(usual).collect())
}

fn read(folder: &Path, files: &[PathBuf]) -> Result<Import> {
    let mut import = Import::new("Informatica", folder)?;
    for file in files {
        let text = text_file::read(file, "check the path, and who may read it")?;
        if text.is_empty() {
            import.warn(&Entry::new("the file", "", file.display().to_string()), "it is empty");
        }
        import.add(entries(file, &text)?);
    }
    import.assume("reader.mode", "realtime");
    extract::translate(&mut import);
    let has_registry = connector::translate(&mut import, folder);
    formatter::translate(&mut import, has_registry);
    listener(&mut import);
    Ok(import)
}

/// Unlike in Java's properties, a backslash is data, and so is a `#` after the start of a line.
fn entries(path: &Path, text: &str) -> Result<Vec<Entry>> {
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim()).zip(1..);
    let entry = |(line, number): (&str, usize)| {
        let origin = format!("{}:{number}", path.display());
        let is_key = |key: &str| key.trim().chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let Some((key, value)) = line.split_once('=').filter(|(key, _)| is_key(key)) else {
            let cause = format!("{origin}: this is neither key=value nor a comment");
            return Err(Error::settings(cause, "write it as key=value, or begin it with #"));
        };
        let value = value.trim();
        let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        Ok(Entry::new(key, unquoted.unwrap_or(value), origin))
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(entry).collect()
}

fn listener(import: &mut Import) {
    let host = import.take("Common.pwxCDCPublisherHost");
    let port = import.take("Common.pwxCDCPublisherPort");
    match (port.and_then(|entry| Some((import.number(&entry, 0..=65_535)?, entry))), host) {
        (Some((port, entry)), host) => {
            let address = format!("{}:{port}", host.as_ref().map_or("127.0.0.1", |host| &host.value));
            import.honour(&entry, "http.listen", address);
            host.iter().for_each(|host| import.honoured(host, "http.listen"));
        }
        (None, Some(host)) => import.no_effect(&host, "Common.pwxCDCPublisherPort is not set"),
        (None, None) => {}
    }
}
