//! Keeps the error that ended a run, so that `status` can say why nothing runs.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::error::Error;
use crate::stats::Failure;

/// It is only a hint, so a file that cannot be written or read counts as none.
pub struct LastFailure(PathBuf);

impl LastFailure {
    pub fn of(dir: &Path) -> Self {
        Self(dir.join("failure.json"))
    }

    pub fn keep(&self, error: &Error) {
        let failure = Failure { at: Timestamp::now(), cause: error.cause.clone(), fix: error.fix.clone() };
        let _ = serde_json::to_vec(&failure).map(|text| fs::write(&self.0, text));
    }

    pub fn clear(&self) {
        let _ = fs::remove_file(&self.0);
    }

    pub fn read(&self) -> Option<Failure> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }
}
