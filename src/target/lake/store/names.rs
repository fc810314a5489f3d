//! The paths of a lake's files, and of the temporary files from which they are renamed.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use regex::Regex;

use crate::error::{Error, Result};

const TEMPORARY: (&str, &str) = (".cdc-", ".tmp");
/// Removing a file that is still being written only makes that write fail.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// `path` below `prefix`. Either can be empty. No path leads out of the lake.
pub fn below(prefix: &str, path: &str) -> Result<String> {
    let path = path.trim_end_matches('/');
    if path.is_empty() {
        return Ok(prefix.into());
    }
    if path.split('/').any(|part| ["", ".", ".."].contains(&part) || part.contains(|c: char| c.is_ascii_control())) {
        return Err(Error::stop(
            format!("{:?} is not a path within the lake", without_values(path)),
            "give the table another name with target_table; if another program has written this path, restore the table",
        ));
    }
    Ok(if prefix.is_empty() { path.into() } else { format!("{prefix}/{path}") })
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// A new name in the same folder, so that the file gets that folder's rights, device and encryption zone.
pub fn temporary_beside(path: &str) -> String {
    format!("{}/{}{}{}", parent(path), TEMPORARY.0, uuid::Uuid::new_v4().simple(), TEMPORARY.1)
}

pub fn is_temporary(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with(TEMPORARY.0) && name.ends_with(TEMPORARY.1))
}

pub fn is_abandoned(modified: SystemTime) -> bool {
    modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
}

/// The folder of a partition is named after a row's value, which no error may show.
pub fn without_values(text: &str) -> String {
    static PARTITION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(/[^/=\s]+)(=|%3D)[^/]*").expect("it is valid"));
    PARTITION.replace_all(text, "$1=…").into()
}

pub fn missing(root: &str, path: &str) -> Error {
    Error::retry(without_values(&format!("{root}/{path} is missing, or shorter than it should be")))
        .with_fix("if this lasts, another program has removed a file that the table needs")
}

pub fn unreadable_local(error: std::io::Error) -> Error {
    Error::retry(format!("cannot read a local file that is to go into the lake: {error}"))
}
