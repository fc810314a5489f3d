//! The keys of Kafka's own transforms.

use serde_json::{Value as Json, json};

use super::options::{Options, section, text};
use crate::config::import::Entry;

const CAST_TYPES: [&str; 8] = ["int8", "int16", "int32", "int64", "float32", "float64", "boolean", "string"];

/// The key of the step and its value, which is None after a refusal. The outer None is for a class that is not known.
pub fn step(class: &str, keys: &mut Options) -> Option<(&'static str, Option<Json>)> {
    Some(match class.split_once('$') {
        Some((name, "Key")) => ("key", edit(name, keys)?),
        Some((name, "Value")) => ("value", edit(name, keys)?),
        _ => match class {
            "Filter" => ("drop", Some(true.into())),
            "ValueToKey" => ("value_to_key", keys.list("fields")),
            "DropHeaders" => ("drop_headers", keys.list("headers")),
            "InsertHeader" => ("add_headers", constant(keys.required("header"), "value.literal", keys)),
            "RegexRouter" => {
                let pair = keys.required("regex").zip(keys.required("replacement"));
                ("route", pair.and_then(|(pattern, with)| keys.route(&pattern, &pattern.value, &with.value)))
            }
            "TimestampRouter" => {
                let topic = keys.take(&["topic.format"]).map_or("${topic}-${timestamp}".into(), |entry| entry.value);
                let topic = topic.replace("${topic}", "{topic}").replace("${timestamp}", "{timestamp}");
                let format =
                    keys.take(&["timestamp.format"]).map_or(Some("yyyyMMdd".into()), |it| keys.date_pattern(&it));
                ("route_by_time", format.map(|format| json!({"topic": topic, "format": format})))
            }
            _ => return None,
        },
    })
}

fn edit(class: &str, keys: &mut Options) -> Option<Option<Json>> {
    let list = |entry: Entry| entry.items().collect::<Json>();
    let settings = match class {
        "ReplaceField" => section([
            ("include", keys.take(&["include", "whitelist"]).map(list)),
            ("exclude", keys.take(&["exclude", "blacklist"]).map(list)),
            ("rename", keys.take(&["renames"]).and_then(|entry| renames(&entry, keys))),
        ]),
        "MaskField" => section([("hide", keys.list("fields")), ("hide_with", keys.take(&["replacement"]).map(text))]),
        "InsertField" => section([
            ("topic_field", keys.take(&["topic.field"]).map(text)),
            ("partition_field", keys.take(&["partition.field"]).map(text)),
            ("offset_field", keys.take(&["offset.field"]).map(text)),
            ("timestamp_field", keys.take(&["timestamp.field"]).map(text)),
            ("add", constant(keys.take(&["static.field"]), "static.value", keys)),
        ]),
        "ExtractField" => return Some(extract(keys)),
        "HoistField" => section([("hoist", keys.required("field").map(text))]),
        "Flatten" => json!({"flatten": keys.take_even_empty("delimiter").map_or(".".into(), text)}),
        "Cast" => return Some(cast(keys)),
        "TimestampConverter" => section([("timestamp", timestamp(keys))]),
        "HeaderFrom" => section([("to_headers", to_headers(keys))]),
        "SetSchemaMetadata" => {
            let version = keys.take(&["schema.version"]);
            let name = if version.is_some() { keys.take(&["schema.name"]) } else { keys.required("schema.name") };
            let version = version.and_then(|entry| keys.import.number(&entry, 0..=i32::MAX.into()));
            section([("schema_name", name.map(text)), ("schema_version", version.map(Json::from))])
        }
        _ => return None,
    };
    Some(Some(settings))
}

/// The text may be empty.
fn constant(name: Option<Entry>, key: &str, keys: &mut Options) -> Option<Json> {
    let name = name?.value;
    Some(json!({ name: keys.take_even_empty(key).or_else(|| keys.required(key))?.value }))
}

fn renames(entry: &Entry, keys: &mut Options) -> Option<Json> {
    let pairs: Option<Json> = entry.items().map(|pair| pair.split_once(':')).collect();
    if pairs.is_none() {
        keys.import.refuse(entry, "it is not a list of pairs", "write old:new,old:new");
    }
    pairs
}

fn extract(keys: &mut Options) -> Option<Json> {
    let is_path = keys.word("field.syntax.version", &[("V1", false), ("V2", true)]) == Some(true);
    let entry = keys.required("field")?;
    let mut steps = if is_path { path(&entry.value) } else { Some(vec![entry.value.clone()]) }.unwrap_or_default();
    let Some(last) = steps.pop() else {
        keys.import.refuse(
            &entry,
            "a backtick in it is not closed",
            "write a name that has dots between two backticks",
        );
        return None;
    };
    Some(json!({"extract": last, "extract_within": steps}))
}

/// Dots part the names. A name between backticks may have dots, and a backtick before one if a backslash precedes it.
fn path(mut text: &str) -> Option<Vec<String>> {
    let mut steps = Vec::new();
    loop {
        let (step, rest) = match text.strip_prefix('`') {
            Some(quoted) => {
                let closes = |&end: &usize| {
                    !quoted[..end].ends_with('\\') && quoted[end + 1..].chars().next().is_none_or(|next| next == '.')
                };
                let end = quoted.match_indices('`').map(|(end, _)| end).find(closes)?;
                (quoted[..end].replace("\\`.", "`."), quoted.get(end + 2..))
            }
            None => text.split_once('.').map_or((text.into(), None), |(step, rest)| (step.into(), Some(rest))),
        };
        steps.push(step);
        let Some(rest) = rest else { return Some(steps) };
        text = rest;
    }
}

fn cast(keys: &mut Options) -> Option<Json> {
    let entry = keys.required("spec")?;
    let kind = |word: &str| CAST_TYPES.into_iter().find(|kind| kind.eq_ignore_ascii_case(word.trim()));
    let field = |item: &str| item.split_once(':').and_then(|(name, word)| Some((name.trim().to_owned(), kind(word)?)));
    let settings = match kind(&entry.value) {
        Some(whole) => Some(json!({"cast_to": whole})),
        None => entry.items().map(field).collect::<Option<Json>>().map(|fields| json!({"cast": fields})),
    };
    if settings.is_none() {
        let fix = format!("write field:type,field:type or only a type, which is one of {}", CAST_TYPES.join(", "));
        keys.import.refuse(&entry, "it is no list of fields and types", fix);
    }
    settings
}

fn timestamp(keys: &mut Options) -> Option<Json> {
    let words = |words: &[&'static str]| words.iter().map(|&word| (word, word.to_lowercase())).collect::<Vec<_>>();
    let to = keys.required("target.type");
    let to = to.and_then(|entry| keys.import.word(&entry, &words(&["string", "unix", "Date", "Time", "Timestamp"])));
    let format = if to.as_deref() == Some("string") { keys.required("format") } else { keys.take(&["format"]) };
    let unit = keys.word("unix.precision", &words(&["seconds", "milliseconds", "microseconds", "nanoseconds"]));
    Some(section([
        ("field", keys.take(&["field"]).map(text)),
        ("format", format.and_then(|entry| keys.date_pattern(&entry))),
        ("unit", unit.map(Json::from)),
        ("to", Some(to?.into())),
    ]))
}

fn to_headers(keys: &mut Options) -> Option<Json> {
    let (fields, headers, operation) = (keys.list("fields"), keys.required("headers"), keys.required("operation"));
    let remove = keys.import.word(&operation?, &[("move", true), ("copy", false)])?;
    let (fields, entry) = fields.zip(headers)?;
    if fields.as_array()?.len() != entry.items().count() {
        keys.import.refuse(&entry, "it is not as long as `fields`", "name one header for each field");
    }
    Some(json!({"fields": fields, "headers": entry.items().collect::<Json>(), "remove": remove}))
}
