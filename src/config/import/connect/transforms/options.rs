//! Takes the keys of one transform or predicate.

use regex::Regex;
use serde_json::{Value as Json, json};

use super::super::keys::checked;
use crate::config::DatePattern;
use crate::config::import::{Entry, Import};

const SETTING: &str = "a step of the transforms";

pub struct Options<'a> {
    pub import: &'a mut Import,
    /// What its keys begin with.
    pub start: String,
}

impl Options<'_> {
    /// For keys whose work cannot be done here. Each comes with the value that asks for none.
    pub fn refuse(&mut self, keys: &[(&str, &str)]) {
        for (key, harmless) in keys {
            match self.import.take(&format!("{}{key}", self.start)) {
                Some(entry) if entry.is(harmless) => self.import.no_effect(&entry, "it asks for what is done anyway"),
                Some(entry) => self.import.refuse(&entry, "this transform cannot do that here", "remove it"),
                None => {}
            }
        }
    }

    pub fn list(&mut self, key: &str) -> Option<Json> {
        self.required(key).map(|entry| entry.items().collect())
    }

    pub fn date_pattern(&mut self, entry: &Entry) -> Option<Json> {
        match DatePattern::try_from(entry.value.clone()) {
            Ok(_) => return Some(entry.value.as_str().into()),
            Err(fix) => self.import.refuse(entry, "it is no pattern of a time", fix),
        }
        None
    }

    /// Java's pattern has to match the whole name, and its `$1` ends with the last digit that still names a group.
    pub fn route(&mut self, entry: &Entry, pattern: &str, with: &str) -> Option<Json> {
        let pattern = format!("^(?:{})$", checked(self.import, entry, pattern.into())?);
        let regex = Regex::new(&pattern).ok()?;
        let (mut ours, mut rest) = (String::new(), with.chars().peekable());
        while let Some(c) = rest.next() {
            if c != '$' {
                ours += &(if c == '\\' { rest.next().unwrap_or(c) } else { c }).to_string().replace('$', "$$");
                continue;
            }
            let mut group = String::new();
            if rest.next_if_eq(&'{').is_some() {
                group.extend(rest.by_ref().take_while(|&c| c != '}'));
            } else {
                let is_group = |number: String| number.parse().is_ok_and(|number: usize| number < regex.captures_len());
                while let Some(digit) = rest.next_if(|digit| is_group(format!("{group}{digit}"))) {
                    group.push(digit);
                }
            }
            if group.parse::<usize>().is_err() && !regex.capture_names().any(|name| name == Some(&group)) {
                self.import.refuse(
                    entry,
                    "the replacement names a group that the expression lacks",
                    "correct one of them",
                );
                return None;
            }
            ours += &format!("${{{group}}}");
        }
        Some(json!({"pattern": pattern, "with": ours}))
    }

    pub fn take(&mut self, spellings: &[&str]) -> Option<Entry> {
        let keys: Vec<_> = spellings.iter().map(|key| format!("{}{key}", self.start)).collect();
        let entry = self.import.take_any(&keys.iter().map(String::as_str).collect::<Vec<_>>());
        entry.inspect(|entry| self.import.honoured(entry, SETTING))
    }

    pub fn take_even_empty(&mut self, key: &str) -> Option<Entry> {
        let key = format!("{}{key}", self.start).to_lowercase();
        let entries = self.import.take_where(|known| known == key);
        entries.into_iter().inspect(|entry| self.import.honoured(entry, SETTING)).last()
    }

    pub fn required(&mut self, key: &str) -> Option<Entry> {
        let entry = self.take(&[key]);
        if entry.is_none() {
            self.import.require(&format!("{}{key}", self.start), "add it, as Connect needs it too");
        }
        entry
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        self.take(&[key]).and_then(|entry| self.import.flag(&entry))
    }

    pub fn word<T: Clone>(&mut self, key: &str, words: &[(&str, T)]) -> Option<T> {
        self.take(&[key]).and_then(|entry| self.import.word(&entry, words))
    }
}

/// A section of the settings that are set.
pub fn section<const N: usize>(settings: [(&str, Option<Json>); N]) -> Json {
    settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

pub fn text(entry: Entry) -> Json {
    entry.value.into()
}
