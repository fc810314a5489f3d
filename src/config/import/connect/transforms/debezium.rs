//! The keys of Debezium's own transforms.

use serde_json::{Map, Value as Json, json};

use super::options::{Options, section, text};

/// The key of the step and its value, which is None after a refusal. The outer None is for a class that is not known.
pub fn step(class: &str, keys: &mut Options) -> Option<(&'static str, Option<Json>)> {
    Some(match class {
        "ExtractNewRecordState" => ("unwrap", unwrap(keys, false)),
        "UnwrapFromEnvelope" => ("unwrap", unwrap(keys, true)),
        "EventRouter" => ("outbox", outbox(keys)),
        "ByLogicalTableRouter" => ("route_table", route_table(keys, "__dbz__physicalTableIdentifier")),
        "ToLogicalTopicRouter" => ("route_table", route_table(keys, "__dbz__sourceIdentifier")),
        "ReadToInsertEvent" => ("reads_as_inserts", Some(true.into())),
        "TimezoneConverter" => {
            keys.refuse(&[("include.list", ""), ("exclude.list", "")]);
            ("time_zone", keys.required("converted.timezone").map(text))
        }
        _ => return None,
    })
}

fn route_table(keys: &mut Options, usual_field: &str) -> Option<Json> {
    let (pattern, with) = (keys.required("topic.regex"), keys.required("topic.replacement"));
    let topic = pattern.zip(with).and_then(|(pattern, with)| keys.route(&pattern, &pattern.value, &with.value));
    let field = keys.take(&["key.field.name"]).map_or(usual_field.into(), text);
    let key_value = keys.take(&["key.field.regex"]).and_then(|pattern| {
        let with = keys.required("key.field.replacement")?;
        keys.route(&pattern, &pattern.value, &with.value)
    });
    let modes = ["none", "avro", "avro_unicode"].map(|mode| (mode, Json::from(mode)));
    let names = keys.word("schema.name.adjustment.mode", &modes);
    let field = (keys.flag("key.enforce.uniqueness") != Some(false)).then_some(field);
    keys.take(&["logical.table.cache.size", "logical.destination.cache.size"]);
    Some(section([("topic", Some(topic?)), ("key_field", field), ("key_value", key_value), ("schema_names", names)]))
}

/// `is_old` is for the class of the releases before 1.0.
fn unwrap(keys: &mut Options, is_old: bool) -> Option<Json> {
    let mut settings = Map::new();
    let modes = [
        ("tombstone", ("null", false)),
        ("delete-to-tombstone", ("tombstone", false)),
        ("drop", ("drop", false)),
        ("rewrite", ("rewrite", false)),
        ("rewrite-with-tombstone", ("rewrite", true)),
    ];
    // Before version 2.5 there were two keys, and deletes were dropped unless they said otherwise.
    let old_deletes = keys.word("delete.handling.mode", &[("drop", "drop"), ("none", "null"), ("rewrite", "rewrite")]);
    let old_tombstones = keys.flag("drop.tombstones").map(|dropped| !dropped);
    let old = (is_old || old_deletes.is_some() || old_tombstones.is_some())
        .then(|| (old_deletes.unwrap_or("drop"), old_tombstones.unwrap_or(false)));
    if let Some((deletes, tombstones)) = keys.word("delete.tombstone.handling.mode", &modes).or(old) {
        settings.extend([("deletes".into(), deletes.into()), ("tombstones".into(), tombstones.into())]);
    }
    for part in ["fields", "headers"] {
        let added = keys.take(&[&format!("add.{part}")]);
        settings.extend(added.map(|entry| (format!("add_{part}"), entry.items().collect())));
        let prefix = keys.take_even_empty(&format!("add.{part}.prefix"));
        settings.extend(prefix.map(|entry| (format!("{part}_prefix"), entry.value.into())));
    }
    keys.refuse(&[("route.by.field", ""), ("drop.fields.header.name", "")]);
    Some(settings.into())
}

fn outbox(keys: &mut Options) -> Option<Json> {
    let mut settings = Map::new();
    // The name of the key's column before Debezium 1.9.
    settings.extend(keys.take(&["table.field.event.payload.id"]).map(|entry| ("key".into(), text(entry))));
    let columns = [
        ("table.field.event.id", "id"),
        ("table.field.event.key", "key"),
        ("table.field.event.payload", "payload"),
        ("route.by.field", "route_by"),
    ];
    for (key, setting) in columns {
        settings.extend(keys.take(&[key]).map(|entry| (setting.into(), entry.value.into())));
    }
    for (key, setting) in
        [("table.expand.json.payload", "expand"), ("route.tombstone.on.empty.payload", "tombstone_if_empty")]
    {
        settings.extend(keys.flag(key).map(|on| (setting.into(), on.into())));
    }
    let (pattern, with) = (keys.take(&["route.topic.regex"]), keys.take(&["route.topic.replacement"]));
    if let Some(entry) = pattern.as_ref().or(with.as_ref()) {
        let pattern = pattern.as_ref().map_or("(?<routedByValue>.*)", |entry| &entry.value);
        let with = with.as_ref().map_or("outbox.event.${routedByValue}", |entry| &entry.value);
        settings.insert("topic".into(), keys.route(entry, pattern, with)?);
    }
    keys.word("table.json.payload.null.behavior", &[("ignore", ())]);
    keys.refuse(&[
        ("table.field.event.schema.version", ""),
        ("table.field.additional.missing", "error"),
        ("table.fields.additional.error.on.missing", "true"),
    ]);
    if let Some(entry) = keys.import.take(&format!("{}table.field.event.timestamp", keys.start)) {
        keys.import.warn(&entry, "a message's own timestamp is never taken from a column");
    }
    keys.word("table.op.invalid.behavior", &[("warn", ()), ("error", ())]);
    if let Some(entry) = keys.take(&["table.fields.additional.placement"]) {
        for placement in entry.items() {
            let (column, setting, name) = match placement.split(':').collect::<Vec<_>>()[..] {
                [column, "header", ref name @ ..] => (column, "add_headers", name.first().copied()),
                [column, "envelope", ref name @ ..] => (column, "add_fields", name.first().copied()),
                _ => {
                    keys.import.refuse(
                        &entry,
                        "a column can go to a header or into the value",
                        "write column:header or column:envelope",
                    );
                    return None;
                }
            };
            let spec = name.map_or(column.into(), |name| format!("{column}:{name}"));
            settings.entry(setting).or_insert(json!([])).as_array_mut()?.push(spec.into());
        }
    }
    Some(settings.into())
}
