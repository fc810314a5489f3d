//! The bytes that Connect's `JsonConverter` writes. A key's partition follows from them.

use super::java;
use super::schema::{Datum, Kind, Schema};
use crate::formatter::encoding::{Encoding, Json};

/// `numbers` has decimals written as numbers.
pub fn datum(schema: &Schema, value: &Datum, numbers: bool, out: &mut Vec<u8>) {
    match value {
        Datum::Shared(value) => datum(schema, value, numbers, out),
        Datum::Null => Json::null(out),
        &Datum::Bool(value) => Json::boolean(out, value),
        &Datum::Int(value) => Json::long(out, value),
        &Datum::Float(value) if value.is_finite() => java::float(value, out),
        &Datum::Double(value) if value.is_finite() => java::float(value, out),
        &Datum::Float(value) => Json::float(out, value),
        &Datum::Double(value) => Json::double(out, value),
        Datum::Text(text) => string(text, out),
        Datum::Bytes(bytes) => Json::bytes(out, bytes),
        Datum::Decimal(digits) if numbers => java::decimal(digits, out),
        Datum::Decimal(digits) => Json::bytes(out, &java::unscaled(digits)),
        Datum::Json(text) => out.extend_from_slice(text),
        Datum::Map(entries) => {
            out.push(b'{');
            for (key, value) in entries {
                member(key, out);
                datum(schema.part(0), value, numbers, out);
            }
            out.push(b'}');
        }
        Datum::List(entries) if matches!(schema.kind, Kind::Entries(_)) => {
            out.push(b'[');
            for entry in entries {
                let Datum::List(pair) = entry.own() else { unreachable!("an entry has a key and a value") };
                for (place, (item, lead)) in pair.iter().zip([b'[', b',']).enumerate() {
                    out.extend((place == 0 && out.last() != Some(&b'[')).then_some(b',').into_iter().chain([lead]));
                    datum(schema.part(0).part(place), item, numbers, out);
                }
                out.push(b']');
            }
            out.push(b']');
        }
        Datum::List(items) => {
            let fields = if let Kind::Struct(fields) = &schema.kind { Some(fields) } else { None };
            out.push(if fields.is_some() { b'{' } else { b'[' });
            for (place, item) in items.iter().enumerate() {
                match fields {
                    Some(fields) => member(&fields[place].0, out),
                    None => Json::item(out),
                }
                datum(schema.part(place), item, numbers, out);
            }
            out.push(if fields.is_some() { b'}' } else { b']' });
        }
    }
}

/// All that comes before the payload in a message that carries its schema.
pub fn opening(of: &Schema, numbers: bool) -> Vec<u8> {
    let mut out = br#"{"schema":"#.to_vec();
    if of.is_inferred {
        Json::null(&mut out)
    } else {
        schema(of, None, numbers, &mut out)
    }
    member("payload", &mut out);
    out
}

pub fn schema(of: &Schema, field: Option<&str>, numbers: bool, out: &mut Vec<u8>) {
    let text = |name: &str, text: Option<&str>, out: &mut Vec<u8>| {
        if let Some(text) = text {
            member(name, out);
            string(text.as_bytes(), out);
        }
    };
    let part = |name: &str, part: &Schema, out: &mut Vec<u8>| {
        member(name, out);
        schema(part, None, numbers, out);
    };
    out.push(b'{');
    text("type", Some(of.kind.word()), out);
    match &of.kind {
        Kind::Array(element) => part("items", element, out),
        Kind::Map(value) => {
            part("keys", &Kind::String.required(), out);
            part("values", value, out);
        }
        Kind::Entries(entry) => {
            part("keys", entry.part(0), out);
            part("values", entry.part(1), out);
        }
        Kind::Struct(fields) => {
            member("fields", out);
            out.push(b'[');
            for (name, field) in fields {
                Json::item(out);
                schema(field, Some(name), numbers, out);
            }
            out.push(b']');
        }
        _ => {}
    }
    member("optional", out);
    Json::boolean(out, of.optional);
    text("name", of.name.as_deref(), out);
    if let Some(version) = of.version {
        member("version", out);
        Json::long(out, version.into());
    }
    text("doc", of.doc.as_deref(), out);
    if !of.parameters.is_empty() {
        member("parameters", out);
        out.push(b'{');
        of.parameters.iter().for_each(|(name, value)| text(name, Some(value), out));
        out.push(b'}');
    }
    if let Some(default) = &of.default {
        member("default", out);
        datum(of, default, numbers, out);
    }
    text("field", field, out);
    out.push(b'}');
}

/// An outbox's payload as Debezium expands it: compact, and without its null members. None if it is not JSON.
pub fn expanded(text: &[u8]) -> Option<Vec<u8>> {
    use serde_json::value::RawValue;

    struct Members<'a>(Vec<(String, &'a RawValue)>);

    impl<'de> serde::de::Visitor<'de> for Members<'de> {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<Map: serde::de::MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
            self.0.extend(std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<Vec<_>, _>>()?);
            Ok(self)
        }
    }

    // Numbers are copied as they stand, so that none loses a digit.
    fn write(json: &RawValue, depth: u8, out: &mut Vec<u8>) -> Option<()> {
        let (json, depth) = (json.get(), depth.checked_sub(1)?);
        match json.as_bytes().first()? {
            b'"' => string(serde_json::from_str::<String>(json).ok()?.as_bytes(), out),
            b'[' => {
                out.push(b'[');
                for item in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
                    Json::item(out);
                    write(item, depth, out)?;
                }
                out.push(b']');
            }
            b'{' => {
                let mut reader = serde_json::Deserializer::from_str(json);
                let members = serde::Deserializer::deserialize_map(&mut reader, Members(Vec::new())).ok()?;
                out.push(b'{');
                for (name, value) in members.0.into_iter().filter(|(_, value)| value.get() != "null") {
                    member(&name, out);
                    write(value, depth, out)?;
                }
                out.push(b'}');
            }
            _ => out.extend_from_slice(json.as_bytes()),
        }
        Some(())
    }

    let json: &RawValue = serde_json::from_slice(text).ok()?;
    let mut out = Vec::with_capacity(text.len());
    write(json, 64, &mut out).filter(|()| json.get().starts_with(['{', '[']))?;
    Some(out)
}

fn member(name: &str, out: &mut Vec<u8>) {
    Json::item(out);
    string(name.as_bytes(), out);
    out.push(b':');
}

/// Jackson writes hexadecimal digits in upper case, and escapes the characters that take two UTF-16 units.
fn string(mut utf8: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    while let Some(at) = utf8.iter().position(|&byte| !(0x20..0xf0).contains(&byte) || byte == b'"' || byte == b'\\') {
        out.extend_from_slice(&utf8[..at]);
        let end = utf8.len().min(at + if utf8[at] < 0x80 { 1 } else { 4 });
        match utf8[at] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            b'\x08' => out.extend_from_slice(b"\\b"),
            b'\x0c' => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => {
                let character = String::from_utf8_lossy(&utf8[at..end]);
                character.encode_utf16().for_each(|unit| out.extend_from_slice(format!("\\u{unit:04X}").as_bytes()));
            }
        }
        utf8 = &utf8[end..];
    }
    out.extend_from_slice(utf8);
    out.push(b'"');
}
