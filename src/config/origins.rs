//! Where each value came from, and errors that point there.

use std::collections::BTreeMap;

use super::redact;
use crate::error::Error;

/// The keys that were set, by full name: `table[0].mask.email`.
pub struct Origins {
    pub file: String,
    pub given: BTreeMap<String, Given>,
}

#[derive(Clone)]
pub struct Given {
    /// `file:line`, a variable's name, or `--set`.
    pub origin: String,
    /// The scalar as it was written, before any `${...}` was read.
    pub written: Option<String>,
    pub in_properties_file: bool,
}

impl Origins {
    /// The origins of a value and of its parts, without repeats.
    pub fn of(&self, key: &str) -> Vec<&str> {
        if let Some(given) = self.given.get(key) {
            return vec![&given.origin];
        }
        let prefix = format!("{key}.");
        let parts = self.given.range(prefix.clone()..).take_while(|(part, _)| part.starts_with(&prefix));
        let mut origins: Vec<&str> = parts.map(|(_, given)| &*given.origin).collect();
        origins.sort_unstable();
        origins.dedup();
        origins
    }

    /// An error that begins with the place where `key` was set.
    pub fn error(&self, key: &str, cause: impl AsRef<str>, fix: impl Into<String>) -> Error {
        let place = self.of(key).first().copied().unwrap_or(&self.file);
        Error::settings(format!("{place}: {}", cause.as_ref()), fix)
    }

    /// Quotes the value only if it cannot hold a secret.
    pub fn wrong_value(&self, key: &str, fix: impl Into<String>) -> Error {
        match self.given.get(key).and_then(|given| given.written.as_deref()) {
            Some(text) if redact::may_quote(key, text) => self.error(key, format!("{key} cannot be {text:?}"), fix),
            _ => self.error(key, format!("{key} has a value that is not allowed"), fix),
        }
    }
}
