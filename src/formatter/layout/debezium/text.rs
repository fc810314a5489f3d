//! Connect's two ways to write a datum as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::schema::{DATE, Datum, Kind, Schema, TIME, TIMESTAMP};
use super::{java, json};
use crate::formatter::value::{Clock, Iso, Unit};

/// As `StringConverter`, which gives `Struct{id=1}`. Bytes are written as they are, as by `ByteArrayConverter`.
pub fn plain(schema: &Schema, datum: &Datum, out: &mut Vec<u8>) {
    match (datum.own(), &schema.kind) {
        (Datum::Text(bytes) | Datum::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Datum::List(items), Kind::Struct(fields)) => {
            out.extend_from_slice(b"Struct{");
            let set = fields.iter().zip(items).filter(|(_, item)| *item.own() != Datum::Null);
            for (place, ((name, field), item)) in set.enumerate() {
                out.extend_from_slice(&[if place == 0 { "" } else { "," }, name, "="].concat().into_bytes());
                plain(field, item, out);
            }
            out.push(b'}');
        }
        _ => header(schema, datum, out),
    }
}

/// As `SimpleHeaderConverter`, which gives something close to JSON.
pub fn header(schema: &Schema, datum: &Datum, out: &mut Vec<u8>) {
    write(schema, datum, false, out);
}

fn write(schema: &Schema, datum: &Datum, inside: bool, out: &mut Vec<u8>) {
    let text = |text: &[u8], out: &mut Vec<u8>| {
        if !inside {
            return out.extend_from_slice(text);
        }
        quoted(text, out);
    };
    let clock = |clock, millis: i64| Iso::clock(clock, Unit::Millis, millis.saturating_mul(1000));
    match (datum.own(), &schema.kind) {
        (Datum::Text(bytes), _) => text(bytes, out),
        (Datum::Bytes(bytes), _) => text(BASE64_STANDARD.encode(bytes).as_bytes(), out),
        (&Datum::Float(value), _) => java::float(value, out),
        (&Datum::Double(value), _) => java::float(value, out),
        (&Datum::Int(days), _) if schema.is(DATE) => out.extend_from_slice(Iso::date(days as i32).text()),
        (&Datum::Int(millis), _) if schema.is(TIME) => out.extend([clock(Clock::Time, millis).text(), b"Z"].concat()),
        (&Datum::Int(millis), _) if schema.is(TIMESTAMP) => out.extend_from_slice(clock(Clock::Utc, millis).text()),
        (Datum::List(items), Kind::Struct(fields)) => {
            out.push(b'{');
            for (place, ((name, field), item)) in fields.iter().zip(items).enumerate() {
                out.extend((place > 0).then_some(b','));
                quoted(name.as_bytes(), out);
                out.push(b':');
                write(field, item, true, out);
            }
            out.push(b'}');
        }
        (other, _) => json::datum(schema, other, true, out),
    }
}

fn quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
        out.push(byte);
    }
    out.push(b'"');
}
