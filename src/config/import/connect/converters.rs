//! The converters, which turn a record's key, value and headers into bytes, and back.

use super::keys::{choose, is_class};
use crate::config::import::{Entry, Import, client};

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const AVRO: &str = "io.confluent.connect.avro.AvroConverter";
const SIMPLE: &str = "org.apache.kafka.connect.storage.SimpleHeaderConverter";
const VERBATIM: [&str; 4] = [
    "org.apache.kafka.connect.storage.StringConverter",
    "org.apache.kafka.connect.converters.ByteArrayConverter",
    "io.debezium.converters.BinaryDataConverter",
    "io.debezium.converters.ByteArrayConverter",
];

pub fn for_source(import: &mut Import) {
    let mut registry = Vec::new();
    converter(import, "value", "formatter.encoding", &mut registry);
    converter(import, "key", "connector.key_encoding", &mut registry);
    header_converter(import);
}

/// A target tells each message's encoding from its bytes, so it needs only the registry.
pub fn for_sink(import: &mut Import) {
    let mut registry = Vec::new();
    for key in ["value.converter", "key.converter"] {
        let is_read = |entry: &Entry| {
            is_class(entry, JSON) || (key == "key.converter" && VERBATIM.iter().any(|class| is_class(entry, class)))
        };
        match import.take(key) {
            Some(entry) if is_class(&entry, AVRO) => {
                import.honoured(&entry, "Avro is read with the registry's schemas");
                avro(import, key, &mut registry);
            }
            Some(entry) if is_read(&entry) => import.honoured(&entry, "each message tells its encoding"),
            Some(entry) => import.refuse(&entry, "its bytes cannot be read here", format!("write {JSON} or {AVRO}")),
            None => {}
        }
    }
    for entry in import
        .take_where(|key| ["key.", "value.", "header."].iter().any(|it| key.starts_with(&format!("{it}converter"))))
    {
        import.no_effect(&entry, "each message tells its encoding");
    }
}

/// `registry` gathers the registry's settings, which keys and values have to agree on.
fn converter(import: &mut Import, part: &str, encoding: &str, registry: &mut Vec<Entry>) {
    let (key, form) = (format!("{part}.converter"), format!("debezium.{part}_form"));
    import.assume(encoding, "json");
    match import.take(&key) {
        Some(entry) if is_class(&entry, AVRO) => {
            import.honour(&entry, encoding, "avro");
            return avro(import, &key, registry);
        }
        Some(entry) if VERBATIM.iter().any(|class| is_class(&entry, class)) => import.honour(&entry, &form, "text"),
        Some(entry) if !is_class(&entry, JSON) => {
            import.refuse(
                &entry,
                "its bytes cannot be written here",
                format!("write {JSON}, {AVRO} or {}", VERBATIM[0]),
            );
        }
        entry => {
            entry.iter().for_each(|entry| import.honoured(entry, encoding));
            choose(import, &format!("{key}.schemas.enable"), &form, &[("true", "with-schema"), ("false", "plain")]);
            let numbers = format!("debezium.{part}_numbers");
            choose(import, &format!("{key}.decimal.format"), &numbers, &[("BASE64", "false"), ("NUMERIC", "true")]);
            match import.take_flag(&format!("{key}.replace.null.with.default")) {
                Some((entry, true)) => import.warn(&entry, "NULL is never replaced by a column's default"),
                Some((entry, false)) => import.honoured(&entry, "NULL stays null"),
                None => {}
            }
        }
    }
    for entry in import.take_where(|known| known.starts_with(&format!("{key}.delegate."))) {
        import.warn(&entry, "there is no delegate: what is not bytes, such as a heartbeat, is written as text");
    }
    for entry in import.take_where(|known| known.starts_with(&format!("{key}."))) {
        import.no_effect(&entry, "it does not change what this converter writes");
    }
}

fn avro(import: &mut Import, key: &str, registry: &mut Vec<Entry>) {
    for entry in import.take_where(|known| known.starts_with(&format!("{key}."))) {
        let name = entry.key[key.len() + 1..].to_lowercase().replace("key.subject", "value.subject");
        let other = |known: &&Entry| known.key == name;
        match name.as_str() {
            "schemas.enable" | "schemas.cache.config" | "max.schemas.per.subject" | "enhanced.avro.schema.support" => {
                import.no_effect(&entry, "it does not change the Avro that is written");
            }
            "ignore.default.for.nullables" => import.no_effect(&entry, "NULL is never replaced by a column's default"),
            "scrub.invalid.names" => import.no_effect(&entry, "names that Avro forbids are always adjusted"),
            "connect.meta.data" | "auto.register.schemas" if entry.is("true") => {
                import.honoured(&entry, "it is always so")
            }
            "use.latest.version" | "normalize.schemas" if entry.is("false") => {
                import.honoured(&entry, "it is always so")
            }
            "connect.meta.data" | "use.latest.version" | "use.schema.id" | "normalize.schemas" => {
                import.refuse(&entry, "each message has the schema that the converter makes by default", "remove it");
            }
            _ if name.contains("ssl.") => {
                import
                    .warn(&entry, "give the registry's certificates as PEM: registry.ca_file, cert_file and key_file");
            }
            _ if registry.iter().find(other).is_some_and(|known| known.value != entry.value) => {
                import.refuse(
                    &entry,
                    "keys and values share one registry and its settings",
                    "give both the same value",
                );
            }
            _ => {
                client::translate_as(import, &entry, &name);
                registry.push(Entry { key: name, ..entry });
            }
        }
    }
}

fn header_converter(import: &mut Import) {
    match import.take("header.converter") {
        Some(entry) if is_class(&entry, JSON) => {
            import.honour(&entry, "debezium.header_form", "with-schema");
            let forms = [("true", "with-schema"), ("false", "plain")];
            choose(import, "header.converter.schemas.enable", "debezium.header_form", &forms);
        }
        Some(entry) if is_class(&entry, SIMPLE) => import.honour(&entry, "debezium.header_form", "text"),
        Some(entry) => import.refuse(&entry, "its bytes cannot be written here", format!("write {SIMPLE} or {JSON}")),
        None => {}
    }
}
