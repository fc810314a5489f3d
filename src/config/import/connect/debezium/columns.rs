//! The keys that leave columns out, hide their values, or name their types.

use serde_json::json;

use super::lists::{any_of, take_list};
use crate::config::import::Import;

pub fn translate(import: &mut Import) {
    for (keys, setting) in [
        (["column.include.list", "column.whitelist"], "debezium.columns"),
        (["column.exclude.list", "column.blacklist"], "debezium.exclude_columns"),
    ] {
        if let Some((entry, columns)) = take_list(import, &keys) {
            import.honour(&entry, setting, columns);
        }
    }
    for (key, setting) in [("column", "debezium.typed_columns"), ("datatype", "debezium.typed_types")] {
        if let Some((entry, names)) = take_list(import, &[&format!("{key}.propagate.source.type")]) {
            import.honour(&entry, setting, names);
        }
    }
    hashes(import);
    for (start, setting) in [("column.mask.with.", "debezium.stars"), ("column.truncate.to.", "debezium.cut")] {
        let mut rules = Vec::new();
        for entry in import.take_where(|key| key.starts_with(start)) {
            let key = entry.key.to_lowercase();
            let length = key[start.len()..].strip_suffix(".chars").and_then(|length| length.parse::<u32>().ok());
            let Some(length) = length else {
                import.refuse(&entry, "its name has no length", format!("write {start}8.chars"));
                continue;
            };
            if let Some(columns) = any_of(import, &entry) {
                rules.push(json!({"columns": columns, "length": length}));
                import.honour(&entry, setting, rules.clone());
            }
        }
    }
}

fn hashes(import: &mut Import) {
    let form =
        regex::Regex::new(r"(?is)^column\.mask\.hash\.(v2\.)?(md5|sha|sha-?(?:1|224|256|384|512))\.with\.salt\.(.+)$");
    let (form, mut rules) = (form.expect("the pattern is a constant"), Vec::new());
    for entry in import.take_where(|key| key.starts_with("column.mask.hash.")) {
        let Some(name) = form.captures(&entry.key) else {
            let fix =
                "write column.mask.hash.v2.SHA-256.with.salt.SALT, or with MD5, SHA-1, SHA-224, SHA-384 or SHA-512";
            import.refuse(&entry, "its name lacks a known hash or a salt", fix);
            continue;
        };
        let algorithm =
            if name[2].eq_ignore_ascii_case("sha") { "sha1".into() } else { name[2].to_lowercase().replace('-', "") };
        if let Some(columns) = any_of(import, &entry) {
            rules.push(json!({"columns": columns, "algorithm": algorithm, "salt": name[3], "serialized": name.get(1).is_none()}));
            import.honour(&entry, "debezium.hashes", rules.clone());
        }
    }
}
