//! The schemas and bytes that Connect's Avro converters write. A registry gives equal schemas one id, so their
//! properties keep the converters' order.

use std::collections::HashSet;

use serde_json::{Map, Value as Json, json};

use super::schema::{DATE, DECIMAL, Datum, Kind, MAP_ENTRY, Schema, TIME, TIMESTAMP};
use super::{java, names};
use crate::formatter::encoding::Encoding;

/// Gives every record and field a name that Avro takes.
pub fn legalise(schema: &mut Schema) {
    match &mut schema.kind {
        Kind::Array(part) | Kind::Map(part) => legalise(part),
        Kind::Struct(fields) => {
            schema.name = schema.name.as_deref().map(names::legal_record);
            for (name, field) in fields {
                *name = names::legal_field(name);
                legalise(field);
            }
        }
        _ => {}
    }
}

pub fn schema(of: &Schema) -> Json {
    nullable(of, None, &mut HashSet::new())
}

/// What a union calls the type.
pub fn type_name(schema: &Schema) -> &str {
    match schema.kind {
        Kind::Int8 | Kind::Int16 | Kind::Int32 => "int",
        Kind::Int64 => "long",
        Kind::Struct(_) => schema.name.as_deref().unwrap_or("io.confluent.connect.avro.ConnectDefault"),
        Kind::Entries(_) => "array",
        ref kind => kind.word(),
    }
}

/// A field's default has to be of its union's first type.
fn nullable<'a>(of: &'a Schema, within: Option<&str>, defined: &mut HashSet<&'a str>) -> Json {
    let own = not_null(of, within, defined);
    match (of.optional, &of.default) {
        (false, _) => own,
        (true, None) => json!(["null", own]),
        (true, Some(_)) => json!([own, "null"]),
    }
}

/// `within` is the namespace of the record around it, which names leave out.
fn not_null<'a>(of: &'a Schema, within: Option<&str>, defined: &mut HashSet<&'a str>) -> Json {
    let (name, mut avro) = (type_name(of), Map::new());
    let mut put = |key: &str, value: Option<Json>| avro.extend(value.map(|value| (key.to_owned(), value)));
    put("type", Some(if matches!(of.kind, Kind::Struct(_)) { "record" } else { name }.into()));
    match &of.kind {
        Kind::Struct(fields) => {
            let (namespace, short) = name.rsplit_once('.').map_or((None, name), |(space, short)| (Some(space), short));
            if !defined.insert(name) {
                return if namespace == within { short } else { name }.into();
            }
            put("name", Some(short.into()));
            put("namespace", (namespace != within).then(|| namespace.unwrap_or_default().into()));
            let field = |(name, schema): &'a (String, Schema)| {
                let mut field = json!({"name": name, "type": nullable(schema, namespace, defined)});
                if schema.optional || schema.default.is_some() {
                    field["default"] = schema.default.as_ref().map_or(Json::Null, default);
                }
                field
            };
            put("fields", Some(fields.iter().map(field).collect()));
        }
        Kind::Array(element) | Kind::Entries(element) => put("items", Some(nullable(element, within, defined))),
        Kind::Map(value) => put("values", Some(nullable(value, within, defined))),
        Kind::Bytes if of.is(DECIMAL) => {
            put("scale", of.parameter("scale").map(Json::from));
            put("precision", Some(of.parameter("connect.decimal.precision").unwrap_or(64).into()));
        }
        _ => {}
    }
    let parameters = of.parameters.iter().map(|(name, value)| (&**name, value.as_str()));
    put("connect.doc", of.doc.as_deref().map(Json::from));
    put("connect.version", of.version.map(Json::from));
    put("connect.parameters", (!of.parameters.is_empty()).then(|| parameters.collect()));
    put("connect.default", of.default.as_ref().map(default));
    put(if of.is(MAP_ENTRY) { "connect.internal.type" } else { "connect.name" }, of.name.as_deref().map(connect_name));
    put("connect.type", matches!(of.kind, Kind::Int8 | Kind::Int16).then(|| of.kind.word().into()));
    let logical = [(DECIMAL, "decimal"), (DATE, "date"), (TIME, "time-millis"), (TIMESTAMP, "timestamp-millis")];
    put("logicalType", logical.iter().find(|(name, _)| of.is(name)).map(|&(_, logical)| logical.into()));
    if avro.len() == 1 { name.into() } else { avro.into() }
}

fn connect_name(name: &str) -> Json {
    (if name == MAP_ENTRY { "MapEntry" } else { name }).into()
}

fn default(datum: &Datum) -> Json {
    let characters = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>().into();
    match datum {
        &Datum::Bool(value) => value.into(),
        &Datum::Int(value) => value.into(),
        Datum::Float(value) => value.to_string().parse::<f64>().ok().into(),
        &Datum::Double(value) => value.into(),
        Datum::Text(text) => String::from_utf8_lossy(text).into(),
        Datum::Bytes(bytes) => characters(bytes),
        Datum::Decimal(digits) => characters(&java::unscaled(digits)),
        _ => unreachable!("only scalars have defaults"),
    }
}

/// `BINARY` says whether `E` numbers a union's branches.
pub fn datum<E: Encoding, const BINARY: bool>(schema: &Schema, value: &Datum, out: &mut Vec<u8>) {
    let null_is_first = schema.default.is_none();
    let value = match value.own() {
        Datum::Null if BINARY && !null_is_first => return E::branch(out, 1, "null"),
        Datum::Null => return E::null(out),
        value => value,
    };
    if schema.optional {
        E::branch(out, null_is_first.into(), type_name(schema));
    }
    match (value, &schema.kind) {
        (&Datum::Bool(value), _) => E::boolean(out, value),
        (&Datum::Int(value), _) => E::long(out, value),
        (&Datum::Float(value), _) => E::float(out, value),
        (&Datum::Double(value), _) => E::double(out, value),
        (Datum::Text(text), _) => E::string(out, text),
        (Datum::Bytes(bytes), _) => E::bytes(out, bytes),
        (Datum::Decimal(digits), _) => E::bytes(out, &java::unscaled(digits)),
        (Datum::List(items), Kind::Struct(fields)) => {
            E::record(out);
            for ((name, field), item) in fields.iter().zip(items) {
                E::field(out, name);
                datum::<E, BINARY>(field, item, out);
            }
            E::end_record(out);
        }
        (Datum::List(items), _) => {
            let start = E::array(out);
            for item in items {
                E::item(out);
                datum::<E, BINARY>(schema.part(0), item, out);
            }
            E::end_array(out, start, items.len());
        }
        (Datum::Map(entries), _) => {
            let start = E::map(out);
            for (key, value) in entries {
                E::entry(out, key);
                datum::<E, BINARY>(schema.part(0), value, out);
            }
            E::end_map(out, start, entries.len());
        }
        (Datum::Null | Datum::Shared(_) | Datum::Json(_), _) => unreachable!("only JSON holds JSON as it stands"),
    }
    if schema.optional {
        E::end_branch(out);
    }
}
