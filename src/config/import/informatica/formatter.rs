//! The `Formatter.*` keys: what a message looks like.

use crate::config::import::{Entry, Import};

pub fn translate(import: &mut Import, has_registry: bool) {
    if let Some(entry) = import.take("Formatter.formatterType")
        && import.word(&entry, &[("Avro", ())]).is_some()
    {
        import.honoured(&entry, "messages are Avro");
    }
    import.assume("formatter.layout", "flat");
    let layouts = [
        ("avroFlatSchemaFormatV1", "flat"),
        ("avroNestedSchemaFormatV1", "nested"),
        ("avroGenericSchemaFormatV1", "generic"),
    ];
    if let Some(entry) = import.take("Formatter.avroSchemaFormat")
        && let Some(layout) = import.word(&entry, &layouts)
    {
        import.honour(&entry, "formatter.layout", layout);
    }
    import.assume("formatter.framing", if has_registry { "registry" } else { "none" });
    let encodings = [
        ("binary", ("formatter.encoding", "avro")),
        ("json", ("formatter.encoding", "avro-json")),
        ("none", ("formatter.framing", "registry")),
    ];
    if let Some(entry) = import.take("Formatter.avroEncodingType")
        && let Some((key, value)) = import.word(&entry, &encodings)
    {
        import.honour(&entry, key, value);
    }
    if let Some(entry) = import.take("Formatter.avroWrapperSchemaFormat")
        && let Some(wrapper) = import.word(&entry, &[("avroWrapperSchemaFormatV1", true), ("none", false)])
    {
        import.honour(&entry, "informatica.wrapper", wrapper);
    }
    if let Some((entry, included)) = import.take_flag("Formatter.avroIncludeBeforeImage") {
        import.honour(&entry, "informatica.before_fields", included);
    }
    if let Some((entry, excluded)) = import.take_flag("Formatter.avroExcludeDTLColumns") {
        import.honour(&entry, "informatica.dtl_fields", !excluded);
    }
    binary(import);
    logical_types(import);
    commits(import);
    let of_reports = ["formatter.avroschemaprint", "formatter.avrodisplayschemawithescapedquotes"];
    for entry in import.take_where(|key| of_reports.iter().any(|start| key.starts_with(start))) {
        import.no_effect(&entry, "schemas are always reported whole, as JSON");
    }
}

fn binary(import: &mut Import) {
    let as_text = import.take_flag("Formatter.avroBinaryAsString");
    if let Some((entry, as_text)) = &as_text {
        import.honour(entry, "informatica.binary", if *as_text { "base64" } else { "bytes" });
    }
    let Some(entry) = import.take("Formatter.avroBinaryStringRepresentationType") else { return };
    match (import.word(&entry, &[("base64", "base64"), ("hexadecimal", "hex")]), as_text) {
        (Some(form), Some((_, true))) => import.honour(&entry, "informatica.binary", form),
        (Some(_), _) => import.no_effect(&entry, "Formatter.avroBinaryAsString is not true"),
        (None, _) => {}
    }
}

fn logical_types(import: &mut Import) {
    let types = [
        ("Date", "date"),
        ("Decimal", "decimal"),
        ("TimeMillis", "time-millis"),
        ("TimeMicros", "time-micros"),
        ("TimestampMillis", "timestamp-millis"),
        ("TimestampMicros", "timestamp-micros"),
    ];
    let mut chosen = vec![];
    for (name, logical) in types {
        let key = format!("Formatter.avroUseLogical{name}");
        let Some(entry) = import.take_any(&[&key, &format!("{key}Type")]) else { continue };
        if let Some(used) = import.flag(&entry) {
            chosen.extend(used.then_some(logical));
            import.honour(&entry, "informatica.logical_types", chosen.clone());
        }
    }
}

fn commits(import: &mut Import) {
    let kinds = [("ALL_TABLES", "per-topic"), ("LAST_TABLE", "last-table"), ("NONE", "off"), ("false", "off")];
    let wanted = import.take_any(&["Formatter.generateCommitDML", "Formatter.generate.CommitDML"]);
    let wanted: Option<(&str, Entry)> = wanted.and_then(|entry| Some((import.word(&entry, &kinds)?, entry)));
    if let Some((kind, entry)) = &wanted {
        import.honour(entry, "formatter.commits", *kind);
    }
    let Some(entry) = import.take("Connector.kafkaCommitDmlTopicFiltering") else { return };
    match (import.word(&entry, &[("MAX_ONE_PER_TOPIC", "per-topic"), ("none", "per-table")]), wanted) {
        (Some(kind), Some(("per-topic", _))) => import.honour(&entry, "formatter.commits", kind),
        (Some(_), _) => import.no_effect(&entry, "Formatter.generateCommitDML is not ALL_TABLES"),
        (None, _) => {}
    }
}
