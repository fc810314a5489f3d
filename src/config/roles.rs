//! A file describes a publisher or a target. A key that only the other takes is refused, never ignored.

use serde_json::{Value as Json, json};

use super::origins::Origins;
use crate::error::Result;

/// Sections, and keys of `[[table]]`.
const FOR_PUBLISHERS: [&str; 10] = [
    "reader",
    "poll",
    "snapshot",
    "audit",
    "formatter",
    "informatica",
    "arcion",
    "outbox",
    "debezium",
    "schema_changes",
];
const TABLE_KEYS_FOR_TARGETS: [&str; 4] = ["target_table", "mode", "partition_by", "text_columns"];
const TABLE_KEYS_FOR_BOTH: [&str; 5] = ["match", "key_columns", "columns", "exclude_columns", "rename"];

/// Whether the section has no meaning in a file of this kind.
pub fn is_foreign(section: &str, is_target: bool) -> bool {
    if is_target { FOR_PUBLISHERS.contains(&section) } else { ["consumer", "target"].contains(&section) }
}

/// Gives a target's file the empty `[reader]` that the types ask for.
pub fn settle(values: &mut Json, origins: &Origins) -> Result<()> {
    let is_target = values["target"].is_object();
    let (other, fix) = match is_target {
        true => (
            "publisher, and this file has [target]",
            "remove it; a publisher and a target each need a file of their own",
        ),
        false => ("target, and this file has no [target]", "remove it, or put it into the file of a target"),
    };
    for key in origins.given.keys() {
        let mut parts = key.split(['.', '[', ']']).filter(|part| !part.is_empty());
        let is_misplaced = match (parts.next(), parts.nth(1)) {
            (Some("table"), Some(own)) if !TABLE_KEYS_FOR_BOTH.contains(&own) => {
                TABLE_KEYS_FOR_TARGETS.contains(&own) != is_target
            }
            // A target must know what stands for a value that Debezium did not send.
            _ if key == "debezium.placeholder" => false,
            (section, _) => is_foreign(section.unwrap_or_default(), is_target),
        };
        if is_misplaced {
            return Err(origins.error(key, format!("{key} is a setting of a {other}"), fix));
        }
    }
    if is_target {
        values["reader"] = json!({"url": ""});
    }
    Ok(())
}
