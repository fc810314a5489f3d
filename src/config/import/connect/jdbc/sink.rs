//! The keys of Confluent's and Debezium's JDBC sink connectors.

use super::super::keys::{choose, copy_flag, is_class, judge_by};
use super::super::sink;
use super::url::{self, Server};
use crate::config::import::{Entry, Import};

const KEYS: [(&str, &str); 4] =
    [("none", "none"), ("kafka", "offset"), ("record_key", "key"), ("record_value", "value")];
const BATCHES: (&str, &str) =
    ("batch.size use.reduction.buffer", "batches are sized by memory_limit, and folded where that is safe");
const UTC: &str = "UTC Z Etc/UTC GMT Etc/GMT +00:00";
const IN_UTC: (&str, &str) =
    ("times are written in UTC only", "remove it, and give the columns a type with a time zone");

pub fn confluent(import: &mut Import) {
    let is_unquoted = import
        .take("quote.sql.identifiers")
        .and_then(|entry| Some((import.word(&entry, &[("always", false), ("never", true)])?, entry)));
    shared(import, ["pk.mode", "pk.fields"], &["table.name.format"], is_unquoted, false);
    copy_flag(import, "auto.create", "target.create");
    copy_flag(import, "auto.evolve", "target.evolve");
    if let Some(entry) = import.take("fields.whitelist") {
        import.honour(&entry, "consumer.jdbc.fields", entry.items().collect::<Vec<_>>());
    }
    match import.take_flag("replace.null.with.default") {
        Some((entry, true)) => import.warn(&entry, "NULL is never replaced by a default"),
        Some((entry, false)) => import.honoured(&entry, "NULL stays NULL"),
        None => {}
    }
    let refused = [
        ("db.timezone", UTC, IN_UTC.0, IN_UTC.1),
        (
            "timestamp.fields.list",
            "",
            "no field is turned into a timestamp by its name",
            "use the transform TimestampConverter",
        ),
    ];
    let no_effect = [
        BATCHES,
        ("table.types", "the catalog tells a table's kind"),
        ("date.timezone timestamp.precision.mode", "dates and times are written as the messages have them"),
        ("mssql.use.merge.holdlock", "no MERGE is used"),
    ];
    judge_by(
        import,
        &refused,
        &no_effect,
        &[("string.output.value.column.name", "a value must be a record: the transform HoistField makes one")],
    );
    rest(import);
}

pub fn debezium(import: &mut Import) {
    let is_unquoted = import.take_flag("quote.identifiers").map(|(entry, quotes)| (!quotes, entry));
    shared(
        import,
        ["primary.key.mode", "primary.key.fields"],
        &["table.name.format", "collection.name.format"],
        is_unquoted,
        true,
    );
    if let Some(entry) = import.take("schema.evolution")
        && let Some(evolves) = import.word(&entry, &[("none", false), ("basic", true)])
    {
        import.honour(&entry, "target.create", evolves);
        import.honour(&entry, "target.evolve", evolves);
    }
    copy_flag(import, "truncate.enabled", "consumer.jdbc.truncates");
    for (key, setting) in
        [("field.include.list", "consumer.jdbc.fields"), ("field.exclude.list", "consumer.jdbc.except_fields")]
    {
        import.take(key).iter().for_each(|entry| import.honour(entry, setting, entry.items().collect::<Vec<_>>()));
    }
    let usual = "io.debezium.sink.naming.DefaultCollectionNamingStrategy io.debezium.connector.jdbc.naming.DefaultTableNamingStrategy \
        io.debezium.connector.jdbc.naming.DefaultColumnNamingStrategy io.debezium.sink.naming.DefaultColumnNamingStrategy";
    let refused = [
        ("database.time_zone use.time.zone", UTC, IN_UTC.0, IN_UTC.1),
        (
            "table.naming.strategy collection.naming.strategy column.naming.strategy",
            usual,
            "no Java class can be run here",
            "remove it, and use `target_table` or `rename` in a [[table]] block",
        ),
    ];
    judge_by(import, &refused, &[BATCHES, ("dialect.", "the target chooses its own statements and types")], &[]);
    rest(import);
}

fn rest(import: &mut Import) {
    sink::translate(import);
    super::judge_shared(import);
}

/// `is_unquoted` is what the file says of the quoting of names.
fn shared(
    import: &mut Import,
    [mode, fields]: [&str; 2],
    formats: &[&str],
    is_unquoted: Option<(bool, Entry)>,
    is_debezium: bool,
) {
    let connection = url::translate(import, "target");
    import.assume("target.create", false);
    import.assume("target.evolve", false);
    import.assume("target.table", "{schema}.{table}");
    import.assume("consumer.jdbc.qualified", !is_debezium);
    if let Some(schema) = &connection.schema {
        import.assume("consumer.jdbc.schema", &**schema);
    }
    let case = match connection.server {
        _ if !is_unquoted.as_ref().map_or(is_debezium, |(is_unquoted, _)| *is_unquoted) => "kept",
        Server::Postgres => "lower",
        Server::Oracle | Server::Db2 => "upper",
        _ => "kept",
    };
    import.assume("consumer.jdbc.case", case);
    is_unquoted.iter().for_each(|(_, entry)| import.honour(entry, "consumer.jdbc.case", case));
    if let Some(entry) = import.take_any(formats) {
        let fields = [("${topic}", "{topic}"), ("${source.schema}", "{schema}"), ("${source.table}", "{table}")];
        let template =
            fields.iter().fold(entry.value.trim().to_owned(), |text, (theirs, ours)| text.replace(theirs, ours));
        match template.contains("${") {
            true => import.refuse(
                &entry,
                "it has a placeholder that is not known here",
                "use ${topic}, ${source.schema} or ${source.table}",
            ),
            false => import.honour(&entry, "consumer.jdbc.table", template),
        }
    }
    let key = import.take(mode).and_then(|entry| Some((import.word(&entry, &KEYS)?, entry)));
    key.iter().for_each(|(key, entry)| import.honour(entry, "consumer.jdbc.key", *key));
    let key = key.map_or("none", |(key, _)| key);
    key_converter(import, key == "key");
    match import.take(fields) {
        Some(entry) if key == "none" => import.no_effect(&entry, format!("{mode} is none")),
        Some(entry) if key == "offset" && entry.items().count() != 3 => {
            import.refuse(
                &entry,
                "it does not name three columns",
                "name those of the topic, the partition and the offset",
            );
        }
        Some(entry) => import.honour(&entry, "consumer.jdbc.key_fields", entry.items().collect::<Vec<_>>()),
        None => {}
    }
    let needs_key = |import: &mut Import, entry: &Entry| {
        import.refuse(entry, "it needs a key, and the connector refuses it too", format!("set {mode} to record_key"));
    };
    match import.take("insert.mode") {
        Some(entry) if key == "none" && (entry.is("upsert") || entry.is("update")) => needs_key(import, &entry),
        entry => {
            import.add(entry);
            choose(
                import,
                "insert.mode",
                "consumer.jdbc.only_updates",
                &[("insert", "false"), ("upsert", "false"), ("update", "true")],
            );
        }
    }
    match import.take_flag("delete.enabled") {
        Some((entry, true)) if key != "key" && !(is_debezium && key == "value") => needs_key(import, &entry),
        Some((entry, deletes)) => import.honour(&entry, "consumer.jdbc.deletes", deletes),
        None => {}
    }
}

/// Takes the converters that matter only to a JDBC sink, whose key may be a single value.
fn key_converter(import: &mut Import, is_used: bool) {
    let Some(entry) = import.take("key.converter") else { return };
    let is = |class: &str| is_class(&entry, &format!("org.apache.kafka.connect.{class}Converter"));
    if !is_used && !entry.value.contains("Avro") && !is("storage.String") {
        import.no_effect(&entry, "the message's key is not used");
    } else if ["converters.Short", "converters.Integer", "converters.Long"].into_iter().any(is) {
        import.honour(&entry, "consumer.jdbc.integer_keys", true);
    } else {
        // A key of digits is still text.
        import.assume("consumer.text_keys", is_used && is("storage.String"));
        import.add([entry]);
    }
}
