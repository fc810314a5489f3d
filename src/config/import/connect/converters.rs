//! The converters, which turn a record's key, value and headers into bytes, and back.

use super::keys::{choose, copy_flag, is_class};
use super::registries::{self, Shared};
use crate::config::import::{Entry, Import};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Json,
    Avro,
    Apicurio,
    ApicurioJson,
    CloudEvents,
    Text,
    Bytes,
    Number,
}

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const AVRO: &str = "io.confluent.connect.avro.AvroConverter";
const TEXT: &str = "org.apache.kafka.connect.storage.StringConverter";
const SIMPLE: &str = "org.apache.kafka.connect.storage.SimpleHeaderConverter";
const CLASSES: [(&str, Class); 14] = [
    (JSON, Class::Json),
    (AVRO, Class::Avro),
    ("io.apicurio.registry.utils.converter.AvroConverter", Class::Apicurio),
    ("io.apicurio.registry.utils.converter.ExtJsonConverter", Class::ApicurioJson),
    ("io.debezium.converters.CloudEventsConverter", Class::CloudEvents),
    (TEXT, Class::Text),
    ("org.apache.kafka.connect.converters.ByteArrayConverter", Class::Bytes),
    ("io.debezium.converters.BinaryDataConverter", Class::Bytes),
    ("io.debezium.converters.ByteArrayConverter", Class::Bytes),
    ("org.apache.kafka.connect.converters.ShortConverter", Class::Number),
    ("org.apache.kafka.connect.converters.IntegerConverter", Class::Number),
    ("org.apache.kafka.connect.converters.LongConverter", Class::Number),
    ("org.apache.kafka.connect.converters.FloatConverter", Class::Number),
    ("org.apache.kafka.connect.converters.DoubleConverter", Class::Number),
];

fn class(entry: &Entry) -> Option<Class> {
    CLASSES.into_iter().find(|(name, _)| is_class(entry, name)).map(|(_, class)| class)
}

pub fn for_source(import: &mut Import) {
    let mut shared = Shared::new();
    converter(import, "value", "formatter.encoding", &mut shared);
    converter(import, "key", "connector.key_encoding", &mut shared);
    header_converter(import);
}

/// A target tells each message's encoding from its bytes, so it needs only the registry. Transforms also have to know
/// whether text that reads as JSON is meant as such.
pub fn for_sink(import: &mut Import, has_transforms: bool) {
    const TOLD: &str = "each message tells its encoding";
    let mut shared = Shared::new();
    for part in ["value", "key"] {
        let key = format!("{part}.converter");
        let Some(entry) = import.take(&key) else { continue };
        match class(&entry) {
            Some(Class::Text) if has_transforms => {
                import.honour(&entry, &format!("consumer.text_{part}s"), true);
                continue;
            }
            Some(Class::Avro) => registries::confluent(import, &key, &mut shared),
            Some(Class::Apicurio) => _ = registries::apicurio(import, &key, &mut shared),
            Some(Class::Json) => {}
            Some(Class::Text | Class::Bytes) if part == "key" => {}
            _ => {
                import.refuse(&entry, "its bytes cannot be read as rows here", format!("write {JSON} or {AVRO}"));
                continue;
            }
        }
        import.honoured(&entry, TOLD);
    }
    let starts = ["key.converter", "value.converter", "header.converter"];
    for entry in import.take_where(|key| starts.iter().any(|start| key.starts_with(start))) {
        import.no_effect(&entry, TOLD);
    }
}

fn converter(import: &mut Import, part: &str, encoding: &str, shared: &mut Shared) {
    let (key, form) = (format!("{part}.converter"), format!("debezium.{part}_form"));
    import.assume(encoding, "json");
    let Some(entry) = import.take(&key) else { return json(import, &key, part) };
    match class(&entry) {
        Some(Class::Json) => {
            import.honoured(&entry, encoding);
            json(import, &key, part);
        }
        Some(Class::Avro) => {
            import.honour(&entry, encoding, "avro");
            registries::confluent(import, &key, shared);
            registries::agrees(import, &entry, Entry::new("registry.apicurio", "", ""), shared);
        }
        Some(Class::Apicurio) => {
            import.honour(&entry, encoding, "avro");
            let place = registries::apicurio(import, &key, shared);
            if registries::agrees(import, &entry, Entry::new("debezium.schema_id", place, ""), shared) {
                import.honour(&entry, "debezium.schema_id", place);
            }
        }
        Some(Class::ApicurioJson) => {
            import.honour(&entry, &form, "with-schema-id");
            registries::apicurio(import, &key, shared);
        }
        Some(Class::CloudEvents) if part == "value" => cloud_events(import, &entry, shared),
        Some(Class::Text | Class::Bytes) => import.honour(&entry, &form, "text"),
        Some(Class::Number) => import.honour(&entry, &form, "number"),
        _ => import.refuse(&entry, "its bytes cannot be written here", format!("write {JSON}, {AVRO} or {TEXT}")),
    }
    pass_over(import, &key);
}

fn pass_over(import: &mut Import, key: &str) {
    for entry in import.take_where(|known| known.starts_with(&format!("{key}.delegate."))) {
        import.warn(&entry, "there is no delegate: what is not bytes, such as a heartbeat, is written as text");
    }
    for entry in import.take_where(|known| known.starts_with(&format!("{key}."))) {
        import.no_effect(&entry, "it does not change what this converter writes");
    }
}

fn json(import: &mut Import, key: &str, part: &str) {
    let (form, numbers) = (format!("debezium.{part}_form"), format!("debezium.{part}_numbers"));
    choose(import, &format!("{key}.schemas.enable"), &form, &[("true", "with-schema"), ("false", "plain")]);
    choose(import, &format!("{key}.decimal.format"), &numbers, &[("BASE64", "false"), ("NUMERIC", "true")]);
    match import.take_flag(&format!("{key}.replace.null.with.default")) {
        Some((entry, true)) => import.warn(&entry, "NULL is never replaced by a column's default"),
        Some((entry, false)) => import.honoured(&entry, "NULL stays null"),
        None => {}
    }
    pass_over(import, key);
}

fn cloud_events(import: &mut Import, class: &Entry, shared: &mut Shared) {
    let (key, setting) =
        (|name: &str| format!("value.converter.{name}"), |name: &str| format!("debezium.cloud_events.{name}"));
    import.honour(class, &setting("extensions"), true);
    copy_flag(import, &key("extension.attributes.enable"), &setting("extensions"));
    choose(import, &key("serializer.type"), "formatter.encoding", &[("json", "json"), ("avro", "avro")]);
    choose(import, &key("data.serializer.type"), &setting("avro_data"), &[("json", "false"), ("avro", "true")]);
    if let Some(entry) = import.take(&key("schema.cloudevents.name")) {
        import.honour(&entry, &setting("schema_name"), &*entry.value);
    }
    for (name, usual) in [
        (
            "metadata.source",
            "value value,id:generate,type:generate value,id:generate,type:generate,traceparent:header,dataSchemaName:generate",
        ),
        ("opentelemetry.tracing.attributes.enable", "false"),
        ("schema.data.name.source.header.enable", "false"),
    ] {
        match import.take(&key(name)) {
            Some(entry) if usual.split(' ').any(|value| entry.is(value)) => import.honoured(&entry, "it is always so"),
            Some(entry) => import.refuse(&entry, "an event's attributes are made of the envelope alone", "remove it"),
            None => {}
        }
    }
    json(import, &key("json"), "value");
    let address = import.take(&key("avro.apicurio.registry.url"));
    if let Some(entry) = &address {
        import.honour(entry, &setting("registry"), &*entry.value);
        import.add([entry.clone()]);
        // The converter gives Apicurio's no headers to write to.
        import.add([Entry::new(&key("avro.apicurio.registry.headers.enabled"), "false", "the converter")]);
        let place = registries::apicurio(import, &key("avro"), shared);
        if registries::agrees(import, entry, Entry::new("debezium.schema_id", place, ""), shared) {
            import.honour(entry, "debezium.schema_id", place);
        }
    } else {
        registries::confluent(import, &key("avro"), shared);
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
