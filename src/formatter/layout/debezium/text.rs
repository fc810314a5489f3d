//! Connect's two ways to write a datum as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::schema::{DATE, Datum, Kind, Schema, TIME, TIMESTAMP};
use super::{dates, java, json};
use crate::formatter::value::{Clock, Iso, Unit};

/// As `StringConverter`, which gives `Struct{id=1}`. Bytes are written as they are, as by `ByteArrayConverter`.
pub fn plain(schema: &Schema, datum: &Datum, out: &mut Vec<u8>) {
    let clock = |clock, millis: i64| Iso::clock(clock, Unit::Millis, millis.saturating_mul(1000));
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
        (&Datum::Int(days), _) if schema.is(DATE) => out.extend_from_slice(Iso::date(days as i32).text()),
        (&Datum::Int(millis), _) if schema.is(TIME) => out.extend([clock(Clock::Time, millis).text(), b"Z"].concat()),
        (&Datum::Int(millis), _) if schema.is(TIMESTAMP) => out.extend_from_slice(clock(Clock::Utc, millis).text()),
        _ => header(schema, datum, out),
    }
}

/// As `IntegerConverter` and its kin: the bytes of a number, highest first.
pub fn number(schema: &Schema, datum: &Datum, out: &mut Vec<u8>) {
    match (datum.own(), &schema.kind) {
        (&Datum::Int(number), Kind::Int16) => out.extend((number as i16).to_be_bytes()),
        (&Datum::Int(number), Kind::Int32) => out.extend((number as i32).to_be_bytes()),
        (Datum::Int(number), _) => out.extend(number.to_be_bytes()),
        (Datum::Float(number), _) => out.extend(number.to_be_bytes()),
        (Datum::Double(number), _) => out.extend(number.to_be_bytes()),
        _ => unreachable!("the converter is bound only to numbers"),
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
    match (datum.own(), &schema.kind) {
        (Datum::Text(bytes), _) => text(bytes, out),
        (Datum::Bytes(bytes), _) => text(BASE64_STANDARD.encode(bytes).as_bytes(), out),
        (&Datum::Float(value), _) => java::float(value, out),
        (&Datum::Double(value), _) => java::float(value, out),
        (&Datum::Int(number), _) => {
            out.extend(schema.millis(number).map_or_else(|| number.to_string(), dates::connect_text).bytes())
        }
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
        (Datum::List(entries), Kind::Entries(entry)) => {
            out.push(b'{');
            for (place, pair) in entries.iter().enumerate() {
                let Datum::List(pair) = pair.own() else { unreachable!("an entry has a key and a value") };
                out.extend((place > 0).then_some(b','));
                write(entry.part(0), &pair[0], true, out);
                out.push(b':');
                write(entry.part(1), &pair[1], true, out);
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
