//! Reads the schemas of messages that others wrote, as Connect's converters do. None stands for one that they cannot.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::schema::{DATE, DECIMAL, Datum, Kind, MAP_ENTRY, Schema, TIME, TIMESTAMP};
use crate::formatter::decode::Datum as Read;

/// Avro's `timestamp-micros`, for which neither Connect nor Debezium has a name.
pub const UTC_MICROS: &str = "cdc.MicroTimestampUtc";
/// Each use of a name spells its record out again, so a short schema can stand for a vast one.
const MOST_FIELDS: usize = 100_000;

fn scalar(word: &str) -> Option<Kind> {
    Some(match word {
        "boolean" => Kind::Boolean,
        "int8" => Kind::Int8,
        "int16" => Kind::Int16,
        "int32" | "int" => Kind::Int32,
        "int64" | "long" => Kind::Int64,
        "float" | "float32" => Kind::Float,
        "double" | "float64" => Kind::Double,
        "string" | "enum" => Kind::String,
        "bytes" | "fixed" => Kind::Bytes,
        _ => return None,
    })
}

/// `default` reads a value of a schema.
pub fn of_json(json: &Read<'_>, default: &dyn Fn(&Schema, &Read<'_>) -> Option<Datum<'static>>) -> Option<Schema> {
    let part = |name: &str| of_json(&json[name], default);
    let kind = match json["type"].as_str()? {
        "array" => Kind::Array(part("items")?.into()),
        "map" if json["keys"]["type"].as_str() == Some("string") => Kind::Map(part("values")?.into()),
        "map" => Kind::of_entries(part("keys")?, part("values")?),
        "struct" => {
            let field = |field: &Read<'_>| Some((field["field"].as_str()?.into(), of_json(field, default)?));
            Kind::Struct(json["fields"].items().iter().map(field).collect::<Option<_>>()?)
        }
        word => scalar(word)?,
    };
    let parameters = json["parameters"].fields().unwrap_or_default().iter();
    let parameters = parameters.map(|(name, text)| Some((name.to_string().into(), text.as_str()?.into())));
    let mut schema = Schema {
        optional: matches!(json["optional"], Read::Bool(true)),
        name: json["name"].as_str().map(Into::into),
        version: if let Read::Integer(version) = json["version"] { version.try_into().ok() } else { None },
        doc: json["doc"].as_str().map(|doc| doc.to_owned().into()),
        parameters: parameters.collect::<Option<_>>()?,
        ..kind.required()
    };
    schema.default = default(&schema, &json["default"]).filter(|datum| *datum != Datum::Null);
    Some(schema)
}

pub fn of_avro(json: &Json) -> Option<Schema> {
    Avro { named: HashMap::new(), fields: 0 }.schema(json, "")
}

struct Avro {
    /// By their full names, each with the number of fields in it.
    named: HashMap<String, (Schema, usize)>,
    fields: usize,
}

impl Avro {
    fn schema(&mut self, json: &Json, namespace: &str) -> Option<Schema> {
        if let Json::Array(branches) = json {
            let [only] = branches.iter().filter(|branch| *branch != "null").collect::<Vec<_>>()[..] else {
                return None;
            };
            return Some(self.schema(only, namespace)?.optional(branches.len() > 1));
        }
        let Some(word) = json.get("connect.type").or(json.get("type")).unwrap_or(json).as_str() else {
            return self.schema(json.get("type")?, namespace);
        };
        let qualified = |name: &str, namespace: &str| match namespace.is_empty() || name.contains('.') {
            true => name.to_owned(),
            false => format!("{namespace}.{name}"),
        };
        let full = json["name"].as_str().map(|name| qualified(name, json["namespace"].as_str().unwrap_or(namespace)));
        let before = self.fields;
        let kind = match word {
            "array" => match self.schema(&json["items"], namespace)? {
                entry if entry.is(MAP_ENTRY) && json["items"]["fields"][1].is_object() => Kind::Entries(entry.into()),
                element => Kind::Array(element.into()),
            },
            "map" => Kind::Map(self.schema(&json["values"], namespace)?.into()),
            "record" => {
                let namespace = full.as_ref()?.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let fields = json["fields"].as_array()?;
                self.fields += fields.len();
                let field =
                    |field: &Json| Some((field["name"].as_str()?.into(), self.schema(&field["type"], namespace)?));
                Kind::Struct(fields.iter().map(field).collect::<Option<_>>()?)
            }
            _ if json["logicalType"] == "uuid" => Kind::String,
            "null" => return Some(Kind::String.optional()),
            _ => match scalar(word) {
                Some(kind) => kind,
                None => {
                    let (schema, fields) = self.named.get(&qualified(word, namespace)).or(self.named.get(word))?;
                    self.fields += fields;
                    return (self.fields <= MOST_FIELDS).then(|| schema.clone());
                }
            },
        };
        let schema = described(kind, json, full.as_deref());
        self.named.extend(full.map(|name| (name, (schema.clone(), self.fields - before))));
        Some(schema)
    }
}

fn described(kind: Kind, json: &Json, full_name: Option<&str>) -> Schema {
    let logical = match json["logicalType"].as_str().unwrap_or_default() {
        "decimal" => Some(DECIMAL),
        "date" => Some(DATE),
        "time-millis" => Some(TIME),
        "timestamp-millis" | "local-timestamp-millis" => Some(TIMESTAMP),
        "time-micros" => Some("io.debezium.time.MicroTime"),
        "local-timestamp-micros" => Some("io.debezium.time.MicroTimestamp"),
        "timestamp-micros" => Some(UTC_MICROS),
        "uuid" => Some("io.debezium.data.Uuid"),
        _ => None,
    };
    let parameters = json["connect.parameters"].as_object().into_iter().flatten();
    let mut schema = Schema {
        name: json["connect.name"].as_str().or(logical).or(full_name).map(Into::into),
        version: json["connect.version"].as_i64().and_then(|version| version.try_into().ok()).or(logical.map(|_| 1)),
        doc: json["connect.doc"].as_str().map(|doc| doc.to_owned().into()),
        parameters: parameters.filter_map(|(name, text)| Some((name.clone().into(), text.as_str()?.into()))).collect(),
        ..kind.required()
    };
    if logical == Some(DECIMAL) && schema.parameter("scale").is_none() {
        let scale = json["scale"].as_u64().unwrap_or(0);
        schema = schema.with("scale", scale).with("connect.decimal.precision", &json["precision"]);
    }
    schema
}
