//! The error of a local file.

use std::path::Path;

use crate::error::Error;

pub fn local_error(path: &Path, error: &dyn std::fmt::Display) -> Error {
    Error::retry(format!("the local files in {} cannot be written or read: {error}", path.display()))
        .with_fix("make room on that disk, or choose another with checkpoint.dir")
}
