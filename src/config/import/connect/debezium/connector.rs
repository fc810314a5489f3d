//! Debezium's own keys: the tables, their topics, and what the messages hold.

use serde_json::json;

use super::lists::take_list;
use super::{Class, columns, snapshot};
use crate::config::import::connect::keys::{checked, choose, copy_flag};
use crate::config::import::{Entry, Import};

/// Returns the topic prefix.
pub fn translate(import: &mut Import, class: Class) -> String {
    if class == Class::Postgres {
        slot(import);
    }
    snapshot::translate(import, class);
    tables(import, class);
    columns::translate(import);
    let prefix = topics(import);
    values(import);
    events(import);
    prefix
}

fn slot(import: &mut Import) {
    for (key, setting, usual) in
        [("slot.name", "reader.slot", "debezium"), ("publication.name", "reader.publication", "dbz_publication")]
    {
        match import.take(key) {
            Some(entry) => import.honour(&entry, setting, &*entry.value),
            None => import.assume(setting, usual),
        }
    }
    import.assume("reader.failover", false);
    copy_flag(import, "slot.failover", "reader.failover");
    import.assume("reader.keyless", "inserts-only");
}

fn tables(import: &mut Import, class: Class) {
    let [included, excluded] = match class {
        Class::Postgres => [["schema.include.list", "schema.whitelist"], ["schema.exclude.list", "schema.blacklist"]],
        _ => [["database.include.list", "database.whitelist"], ["database.exclude.list", "database.blacklist"]],
    };
    let tables = take_list(import, &["table.include.list", "table.whitelist"]);
    let mut exclude = Vec::new();
    if let Some((entry, tables)) = &tables {
        import.honour(entry, "reader.tables", json!([format!("/{tables}/")]));
    }
    if let Some((entry, schemas)) = take_list(import, &included) {
        match tables {
            Some(_) => exclude.push((entry, format!(r"!/{schemas}\..*/"))),
            None => import.honour(&entry, "reader.tables", json!([format!(r"/{schemas}\..*/")])),
        }
    }
    let schemas = take_list(import, &excluded);
    exclude.extend(schemas.map(|(entry, schemas)| (entry, format!(r"/{schemas}\..*/"))));
    let tables = take_list(import, &["table.exclude.list", "table.blacklist"]);
    exclude.extend(tables.map(|(entry, tables)| (entry, format!("/{tables}/"))));
    let patterns: Vec<_> = exclude.iter().map(|(_, pattern)| pattern.as_str()).collect();
    exclude.iter().for_each(|(entry, _)| import.honour(entry, "reader.exclude", patterns.clone()));

    let Some(entry) = import.take("message.key.columns") else { return };
    for rule in entry.value.split(';').map(str::trim).filter(|rule| !rule.is_empty()) {
        let parts = rule.rsplit_once(':').filter(|(_, columns)| !columns.contains(['*', '(', '[', '|', '\\']));
        let Some((table, columns)) = parts else {
            return import.refuse(&entry, "each key's columns have to be named", "write schema.table:column,column;…");
        };
        if let Some(table) = checked(import, &entry, format!("(?i:{})", table.trim())) {
            let columns: Vec<_> = columns.split(',').map(str::trim).collect();
            import.honour_for_table(&entry, &format!("/{table}/"), "key_columns", columns);
        }
    }
}

fn values(import: &mut Import) {
    let decimals = [("precise", "decimal"), ("double", "double"), ("string", "string")];
    choose(import, "decimal.handling.mode", "formatter.decimals", &decimals);
    let adjustments = &["none", "avro", "avro_unicode"][..];
    let times = ["adaptive", "adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds"];
    for (key, setting, words) in [
        ("time.precision.mode", "debezium.times", &times[..]),
        ("binary.handling.mode", "debezium.binary", &["bytes", "base64", "base64-url-safe", "hex"]),
        ("interval.handling.mode", "debezium.intervals", &["numeric", "string"]),
        ("hstore.handling.mode", "debezium.hstore", &["json", "map"]),
        ("schema.name.adjustment.mode", "debezium.schema_names", adjustments),
        ("field.name.adjustment.mode", "debezium.field_names", adjustments),
    ] {
        choose(import, key, setting, &words.iter().map(|&word| (word, word)).collect::<Vec<_>>());
    }
    choose(import, "sanitize.field.names", "debezium.field_names", &[("true", "avro"), ("false", "none")]);
    choose(import, "include.unknown.datatypes", "debezium.unknown_types", &[("true", "bytes"), ("false", "text")]);
    if let Some(entry) = import.take_any(&["unavailable.value.placeholder", "toasted.value.placeholder"]) {
        match entry.value.starts_with("hex:") {
            true => import.refuse(&entry, "a placeholder is text here", "write it without hex:"),
            false => import.honour(&entry, "debezium.placeholder", &*entry.value),
        }
    }
}

fn events(import: &mut Import) {
    copy_flag(import, "tombstones.on.delete", "debezium.tombstones");
    copy_flag(import, "extended.headers.enabled", "debezium.context_headers");
    copy_flag(import, "skip.messages.without.change", "debezium.skip_unchanged");
    let Some(entry) = import.take("skipped.operations") else {
        return import.assume_for_table("*", "skip", json!(["truncate"]));
    };
    let operations =
        [("c", Some("insert")), ("u", Some("update")), ("d", Some("delete")), ("t", Some("truncate")), ("none", None)];
    let operation = |item: &str| import.word(&Entry { value: item.into(), ..entry.clone() }, &operations);
    if let Some(skipped) = entry.items().map(operation).collect::<Option<Vec<_>>>() {
        import.honour_for_table(&entry, "*", "skip", skipped.into_iter().flatten().collect::<Vec<_>>());
    }
}

fn topics(import: &mut Import) -> String {
    let Some(entry) = import.take_any(&["topic.prefix", "database.server.name"]) else {
        import.require("topic.prefix", "write what the names of the topics begin with");
        return "debezium".into();
    };
    if entry.key.eq_ignore_ascii_case("database.server.name") {
        // Only releases before 2.0 have this key, and they adjust the names of schemas unless told not to.
        import.assume("debezium.schema_names", "avro");
    }
    let prefix = entry.value.clone();
    if !prefix.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        import.refuse(&entry, "no topic can begin so", "write only letters, digits, `.`, `_` and `-`");
    }
    let delimiter = import.take("topic.delimiter");
    let between = delimiter.as_ref().map_or(".", |entry| &entry.value);
    for entry in delimiter.iter().chain([&entry]) {
        import.honour(entry, "connector.topic", [&prefix, "{schema}", "{table}"].join(between));
    }
    delimiter.iter().for_each(|entry| import.honour(entry, "debezium.delimiter", between));
    import.honour(&entry, "debezium.server", &*prefix);

    let ending = import.take("topic.transaction");
    let wanted = import.take_flag("provide.transaction.metadata").and_then(|(entry, on)| when(import, entry, on));
    let topic = format!("{prefix}{between}{}", ending.as_ref().map_or("transaction", |entry| &entry.value));
    name_topic(import, "debezium.transaction_topic", topic, wanted, ending);

    let start = import.take_any(&["topic.heartbeat.prefix", "heartbeat.topics.prefix"]);
    let wanted = import.take_number("heartbeat.interval.ms", 0..=i32::MAX.into()).and_then(|(entry, millis)| {
        when(import, entry, millis > 0)
            .inspect(|entry| import.honour(entry, "debezium.heartbeat_every", format!("{millis}ms")))
    });
    let topic = format!("{}{between}{prefix}", start.as_ref().map_or("__debezium-heartbeat", |entry| &entry.value));
    match import.take("topic.heartbeat.name") {
        Some(whole) => {
            start.iter().for_each(|entry| import.no_effect(entry, "topic.heartbeat.name names the topic"));
            name_topic(import, "debezium.heartbeat_topic", whole.value.clone(), wanted, Some(whole));
        }
        None => name_topic(import, "debezium.heartbeat_topic", topic, wanted, start),
    }
    prefix
}

fn when(import: &mut Import, entry: Entry, on: bool) -> Option<Entry> {
    if !on {
        import.honoured(&entry, "there is no such topic");
    }
    on.then_some(entry)
}

/// `wanted` turns the topic on, and `part` gives a part of its name.
fn name_topic(import: &mut Import, setting: &str, topic: String, wanted: Option<Entry>, part: Option<Entry>) {
    match wanted {
        Some(entry) => part.iter().chain([&entry]).for_each(|entry| import.honour(entry, setting, &*topic)),
        None => part.iter().for_each(|entry| import.no_effect(entry, "that topic is not turned on")),
    }
}
