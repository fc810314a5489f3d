//! Digests of the settings that decide what a table's messages hold, so that an edit is noticed after a restart. Pure.
//!
//! The digests are stored. A setting with its default value has none, so a new setting does not look like an edit.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use crate::config::{Arcion, Debezium, Informatica, Layout, Mask, Settings};
use crate::model::TableName;

/// By the setting's name.
type Digests = BTreeMap<String, String>;

/// Those of `[debezium]` that change no row's key or fields.
const BESIDE_THE_ROWS: [&str; 7] =
    ["take_over", "heartbeat_topic", "heartbeat_every", "transaction_topic", "context_headers", "database", "version"];

pub fn of(table: &TableName, topics: &[&str], settings: &Settings) -> Digests {
    let (own, style) = (settings.table(table), &settings.formatter);
    if own.outbox.is_some() {
        return Digests::new();
    }
    // It tells no more of the secret than each published hash does.
    let mask_key = style.mask_key.as_ref().filter(|_| own.mask.values().any(|mask| *mask == Mask::Hash));
    let salts = settings.debezium.hashes.iter().filter(|_| own.layout == Layout::Debezium);
    let values = [
        ("topic", json!(topics)),
        ("layout", unless_default(own.layout)),
        ("key", unless_default(own.key)),
        ("columns", unordered(own.columns.unwrap_or_default())),
        ("exclude_columns", unordered(own.exclude_columns)),
        ("rename", unless_default(own.rename)),
        ("mask", unless_default(own.mask)),
        ("add", unless_default(own.add)),
        ("where", json!(own.filter)),
        ("skip", unordered(own.skip)),
        ("when_changed", unordered(own.when_changed)),
        ("when_all_changed", unordered(own.when_all_changed)),
        ("formatter.encoding", unless_default(style.encoding)),
        ("formatter.framing", unless_default(style.framing)),
        ("formatter.timestamps", unless_default(style.timestamps)),
        ("formatter.decimals", unless_default(style.decimals)),
        ("formatter.mask_key", json!(mask_key.map(|secret| secret.expose()))),
        ("debezium.hashes.salt", unless_default(salts.map(|rule| rule.salt.expose()).collect::<Vec<_>>())),
        ("connector.key_encoding", unless_default(settings.connector.key_encoding)),
    ];
    let of_layout = match own.layout {
        Layout::Envelope | Layout::Row => Vec::new(),
        Layout::Debezium => section::<Debezium>("debezium", &settings.debezium, &BESIDE_THE_ROWS),
        Layout::Arcion => section::<Arcion>("arcion", &settings.arcion, &["schema_topic"]),
        Layout::Flat | Layout::Nested | Layout::Generic => {
            section::<Informatica>("informatica", &settings.informatica, &[])
        }
    };
    let all = values.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(of_layout);
    let digest = |value: Json| hex::encode(&Sha256::digest(value.to_string())[..6]);
    all.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, digest(value))).collect()
}

pub fn changed(old: &Digests, new: &Digests) -> Vec<String> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter(|&name| old.get(name) != new.get(name)).cloned().collect()
}

/// Whether, after an edit of the setting, the topic may hold rows that a new snapshot would not replace.
pub fn may_leave_rows(setting: &str) -> bool {
    let only_values = ["columns", "exclude_columns", "rename", "mask", "add", "when_changed", "when_all_changed"];
    !only_values.contains(&setting) && !setting.starts_with("formatter.")
}

fn unless_default<T: Default + PartialEq + Serialize>(value: T) -> Json {
    if value == T::default() { Json::Null } else { json!(value) }
}

fn unordered<T: Serialize>(items: Vec<T>) -> Json {
    unless_default(items.iter().map(|item| json!(item).to_string()).collect::<BTreeSet<_>>())
}

fn section<T: Default + Serialize>(name: &str, section: &T, ignored: &[&str]) -> Vec<(String, Json)> {
    let (values, defaults) = (json!(section), json!(T::default()));
    let set = values.as_object().into_iter().flatten();
    let set = set.filter(|(key, value)| defaults[key.as_str()] != **value && !ignored.contains(&key.as_str()));
    set.map(|(key, value)| (format!("{name}.{key}"), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(old: &str, new: &str) -> Vec<String> {
        let digests = |text| of(&TableName::new("s", "t"), &["topic"], &Settings::from_toml(text));
        changed(&digests(old), &digests(new))
    }

    #[test]
    fn only_edits_that_reach_the_table_count() {
        let block = |pattern, rule| format!("[[table]]\nmatch = '{pattern}'\n{rule}");
        assert_eq!(changes("", &block("s.t", "where = 'a > 1'")), ["where"]);
        assert_eq!(changes("", &block("s.other", "where = 'a > 1'")), [""; 0]);
        assert_eq!(changes(&block("s.t", "columns = ['a', 'b']"), &block("s.*", "columns = ['b', 'a']")), [""; 0]);
        assert_eq!(changes("", "formatter.mask_key = 'unused'\ndebezium.binary = 'hex'"), [""; 0]);
        let hashed = |key| format!("formatter.mask_key = '{key}'\n{}", block("s.t", "mask.a = 'hash'"));
        assert_eq!(changes(&hashed("one"), &hashed("two")), ["formatter.mask_key"]);
    }
}
