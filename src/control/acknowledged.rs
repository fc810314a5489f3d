//! Keeps the acknowledged warnings over a restart.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lock::unusable;
use crate::error::Result;
use crate::stats::Acknowledgements;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    until: Acknowledgements,
}

pub struct AcknowledgedFile(PathBuf);

impl AcknowledgedFile {
    pub fn of(dir: &Path) -> Self {
        Self(dir.join("acknowledged.json"))
    }

    /// If it cannot be read, the warnings count again.
    pub fn read(&self) -> Acknowledgements {
        let stored = fs::read(&self.0).ok().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
        stored.filter(|stored| stored.version == VERSION).map(|stored| stored.until).unwrap_or_default()
    }

    pub fn write(&self, until: Acknowledgements) -> Result<()> {
        let text = serde_json::to_vec(&Stored { version: VERSION, until }).expect("its keys are text");
        fs::write(&self.0, text).map_err(|error| unusable(&self.0, error))
    }
}
