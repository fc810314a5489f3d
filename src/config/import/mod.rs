//! Translates the settings of other products into ours.
//!
//! Invariant: every key of a foreign file gets a verdict. A reader adds a file's entries to an [`Import`] and takes
//! out those that it knows, and whatever is left over is reported as unknown.

mod arcion;
mod client;
mod connect;
mod entry;
mod informatica;
mod name;
mod report;
mod translation;

#[cfg(test)]
mod tests;

use std::path::Path;

pub use entry::Entry;
pub use report::{Report, Verdict};
pub use translation::Import;

use crate::error::{Error, Result};

/// Beside foreign files, our own settings of this name override them.
const COMPANION: &str = "cdcPublisher.toml";

/// Tells the product by the file's ending, or by what the folder holds. `None` stands for our own TOML.
pub fn read(path: &Path) -> Result<Option<Import>> {
    let import = match ending(path).as_str() {
        _ if path.is_dir() => match informatica::read_folder(path)? {
            Some(import) => import,
            None => arcion::read(path)?,
        },
        "cfg" => informatica::read_file(path)?,
        "json" | "properties" => connect::read(path)?,
        "yaml" | "yml" => arcion::read(path)?,
        _ => return Ok(None),
    };
    Ok(Some(import.finish()))
}

fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What a folder holds, in the order of the names. A folder that is not there holds nothing.
fn listing(folder: &Path) -> Result<Vec<std::path::PathBuf>> {
    let paths = match std::fs::read_dir(folder) {
        Err(_) if !folder.is_dir() => return Ok(vec![]),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut paths: Vec<_> = paths.map_err(|error| {
        Error::settings(format!("cannot read {}: {error}", folder.display()), "check who may read the folder")
    })?;
    paths.sort();
    Ok(paths)
}
