//! One key of a foreign file.

use std::path::Path;

use crate::config::properties_file;
use crate::error::Result;

#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    /// As it was written, with dots between the levels of a nested file.
    pub key: String,
    /// It may be a secret.
    pub value: String,
    /// `file:line`, or just the file.
    pub origin: String,
}

impl Entry {
    pub fn new(key: &str, value: &str, origin: impl Into<String>) -> Self {
        Self { key: key.trim().into(), value: value.into(), origin: origin.into() }
    }

    /// The entries of a Java properties file.
    pub fn of_properties(path: &Path, text: &str) -> Result<Vec<Self>> {
        let lines = properties_file::parse(path, text)?;
        Ok(lines.into_iter().map(|line| Self::new(&line.key, &line.value, line.origin)).collect())
    }

    /// Whether the value is this word, in any letter case.
    pub fn is(&self, word: &str) -> bool {
        self.value.trim().eq_ignore_ascii_case(word)
    }

    /// The parts of a value with commas.
    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}
