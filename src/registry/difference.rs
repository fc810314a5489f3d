//! Tells, by column, how one schema differs from another.

use std::collections::BTreeMap;

use apache_avro::Schema;
use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use serde_json::Value as Json;

pub struct Change {
    pub phrase: String,
    /// Whether the column under a new name would be compatible, as one optional field gone and another added.
    pub is_cured_by_renaming: bool,
}

/// The changes that can make a registry refuse `new` after `old`.
pub fn breaking_changes(old: &str, new: &str) -> Vec<Change> {
    let (breaking, widening) = changes(old, new);
    // The second kind is refused only where old readers must read new data, so it is blamed only for want of the first.
    if breaking.is_empty() { widening } else { breaking }
}

/// Those after which `new` cannot read what `old` wrote, and those after which only `old` cannot read what `new` writes.
pub fn changes(old: &str, new: &str) -> (Vec<Change>, Vec<Change>) {
    let (Ok(old), Ok(new)) = (serde_json::from_str(old), serde_json::from_str(new)) else { return Default::default() };
    let (old, new) = (columns(&old), columns(&new));
    let required = |field: &Json| field.get("default").is_none();
    let of_required = |column: &str, how: &str| Change {
        phrase: format!("column {column} was {how}, which is a required field"),
        is_cured_by_renaming: false,
    };
    let (mut breaking, mut widening) = (Vec::new(), Vec::new());
    for (name, &field) in &new {
        let column = source_name(field);
        match old.get(name) {
            Some(&was) if was["type"] != field["type"] => {
                let list = if can_read(&was["type"], &field["type"]) { &mut widening } else { &mut breaking };
                let phrase = match (type_name(was), type_name(field)) {
                    (from, to) if from == to && required(field) => format!("column {column} became a required field"),
                    (from, to) if from == to && required(was) => format!("column {column} became an optional field"),
                    (from, to) => format!("column {column} changed from {from} to {to}"),
                };
                list.push(Change { phrase, is_cured_by_renaming: !required(was) && !required(field) });
            }
            None if required(field) => breaking.push(of_required(column, "added")),
            _ => {}
        }
    }
    let gone = old.iter().filter(|(name, field)| !new.contains_key(*name) && required(field));
    widening.extend(gone.map(|(_, field)| of_required(source_name(field), "removed")));
    (breaking, widening)
}

/// Every change of a column, each once. None unless both are JSON.
pub fn all_changes(old: &str, new: &str) -> Option<Vec<String>> {
    let (old, new): (Json, Json) = (serde_json::from_str(old).ok()?, serde_json::from_str(new).ok()?);
    let (mut old, mut phrases) = (columns(&old), Vec::new());
    let (kept, added): (Vec<_>, Vec<_>) = columns(&new).into_iter().partition(|(path, _)| old.contains_key(path));
    for (path, field) in kept.into_iter().chain(added) {
        let (column, start) = (source_name(field), path.rfind('.').map_or("", |at| &path[..=at]));
        let mut aliases = field["aliases"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let Some(was) = old.remove(&path).or_else(|| aliases.find_map(|name| old.remove(&format!("{start}{name}"))))
        else {
            phrases.push(format!("added {column} ({})", type_name(field)));
            continue;
        };
        phrases.extend((source_name(was) != column).then(|| format!("renamed {} to {column}", source_name(was))));
        phrases.extend(match (type_name(was), type_name(field)) {
            (from, to) if from != to => Some(format!("changed {column} from {from} to {to}")),
            _ => (was["type"] != field["type"]).then(|| format!("changed how {column} is published")),
        });
    }
    phrases.extend(old.values().map(|field| format!("removed {}", source_name(field))));
    Some(phrases)
}

/// The fields that hold no record, by their path.
fn columns(schema: &Json) -> BTreeMap<String, &Json> {
    let mut found = BTreeMap::new();
    for field in schema["fields"].as_array().into_iter().flatten() {
        let name = field["name"].as_str().unwrap_or_default();
        match branches(&field["type"]).iter().find(|branch| branch["type"] == "record") {
            Some(record) => {
                found.extend(columns(record).into_iter().map(|(path, field)| (format!("{name}.{path}"), field)))
            }
            None => drop(found.insert(name.to_owned(), field)),
        }
    }
    found
}

fn branches(kind: &Json) -> &[Json] {
    kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice)
}

fn can_read(written: &Json, read: &Json) -> bool {
    let (Ok(written), Ok(read)) = (Schema::parse(written.clone()), Schema::parse(read.clone())) else { return false };
    matches!(SchemaCompatibility::can_read(&written, &read), Ok(Compatibility::Full))
}

fn source_name(field: &Json) -> &str {
    field["source_name"].as_str().or(field["name"].as_str()).unwrap_or_default()
}

fn type_name(field: &Json) -> String {
    let avro = branches(&field["type"]).iter().find(|branch| *branch != "null").unwrap_or(&Json::Null);
    let name = field["source_type"].as_str().or(avro.as_str()).or(avro["logicalType"].as_str());
    name.map_or_else(|| avro.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn phrases(old: &str, new: &str) -> Vec<String> {
        breaking_changes(old, new).into_iter().map(|change| change.phrase).collect()
    }

    fn envelope(columns: &[(&str, &str, &str)]) -> String {
        let field = |(name, avro, source): &(&str, &str, &str)| json!({"name": name, "type": ["null", avro], "default": null, "source_name": name.to_uppercase(), "source_type": source});
        let row = json!({"type": "record", "name": "Row", "fields": columns.iter().map(field).collect::<Vec<_>>()});
        let fields = json!([{"name": "before", "type": ["null", row]}, {"name": "after", "type": ["null", "Row"]}]);
        json!({"type": "record", "name": "Envelope", "fields": fields}).to_string()
    }

    #[test]
    fn only_the_column_that_breaks_readers_is_named() {
        let old = envelope(&[("id", "int", "integer"), ("v", "string", "text"), ("gone", "int", "integer")]);
        let new = envelope(&[("id", "long", "bigint"), ("v", "int", "integer"), ("new", "int", "integer")]);
        assert_eq!(phrases(&old, &new), ["column V changed from text to integer"]);
    }

    #[test]
    fn a_widened_column_is_named_when_nothing_else_changed() {
        let (old, new) = (envelope(&[("id", "int", "integer")]), envelope(&[("id", "long", "bigint")]));
        assert_eq!(phrases(&old, &new), ["column ID changed from integer to bigint"]);
        assert!(phrases(&old, &old).is_empty() && phrases("syntax = \"proto3\";", &old).is_empty());
    }
}
