//! Compact JSON: the plain kind that people expect, and Avro's own, which names each union branch.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Encoding, ListStart, shortest};
use crate::formatter::value::{Clock, Iso, Unit};

pub struct Dialect<const AVRO: bool>;

pub type Json = Dialect<false>;
pub type AvroJson = Dialect<true>;

impl<const AVRO: bool> Encoding for Dialect<AVRO> {
    fn null(out: &mut Vec<u8>) {
        out.extend_from_slice(b"null");
    }

    fn branch(out: &mut Vec<u8>, _place: u8, name: &str) {
        if AVRO {
            Self::record(out);
            Self::field(out, name);
        }
    }

    fn end_branch(out: &mut Vec<u8>) {
        if AVRO {
            Self::end_record(out);
        }
    }

    fn record(out: &mut Vec<u8>) {
        out.push(b'{');
    }

    #[inline]
    fn field(out: &mut Vec<u8>, name: &str) {
        Self::item(out);
        out.push(b'"');
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b"\":");
    }

    fn end_record(out: &mut Vec<u8>) {
        out.push(b'}');
    }

    fn array(out: &mut Vec<u8>) -> ListStart {
        out.push(b'[');
        ListStart(out.len())
    }

    /// No value ends in an opening bracket, so the last byte tells whether this item is the first.
    #[inline]
    fn item(out: &mut Vec<u8>) {
        if !matches!(out.last(), Some(b'{' | b'[')) {
            out.push(b',');
        }
    }

    fn end_array(out: &mut Vec<u8>, _: ListStart, _items: usize) {
        out.push(b']');
    }

    fn map(out: &mut Vec<u8>) -> ListStart {
        Self::record(out);
        ListStart(out.len())
    }

    fn entry(out: &mut Vec<u8>, key: &str) {
        Self::item(out);
        Self::string(out, key.as_bytes());
        out.push(b':');
    }

    fn end_map(out: &mut Vec<u8>, _: ListStart, _entries: usize) {
        Self::end_record(out);
    }

    fn boolean(out: &mut Vec<u8>, value: bool) {
        out.extend_from_slice(if value { b"true" } else { b"false" });
    }

    fn long(out: &mut Vec<u8>, value: i64) {
        out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }

    fn float(out: &mut Vec<u8>, value: f32) {
        if value.is_finite() {
            serde_json::to_writer(out, &value).expect("a Vec takes every write");
        } else {
            Self::double(out, value.into());
        }
    }

    fn double(out: &mut Vec<u8>, value: f64) {
        match value {
            f64::INFINITY => Self::string(out, b"Infinity"),
            f64::NEG_INFINITY => Self::string(out, b"-Infinity"),
            _ if value.is_nan() => Self::string(out, b"NaN"),
            _ => serde_json::to_writer(out, &value).expect("a Vec takes every write"),
        }
    }

    fn string(out: &mut Vec<u8>, mut utf8: &[u8]) {
        out.push(b'"');
        while let Some(at) = utf8.iter().position(|&byte| needs_escape(byte)) {
            out.extend_from_slice(&utf8[..at]);
            escape(out, utf8[at]);
            utf8 = &utf8[at + 1..];
        }
        out.extend_from_slice(utf8);
        out.push(b'"');
    }

    /// Avro spells each byte as the character of that number.
    fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
        out.push(b'"');
        if AVRO {
            for &byte in bytes {
                if needs_escape(byte) || !byte.is_ascii() { escape(out, byte) } else { out.push(byte) }
            }
        } else {
            let start = out.len();
            out.resize(start + bytes.len().div_ceil(3) * 4, 0);
            STANDARD.encode_slice(bytes, &mut out[start..]).expect("the room was made above");
        }
        out.push(b'"');
    }

    fn decimal(out: &mut Vec<u8>, unscaled: i128, text: &[u8]) {
        if AVRO { Self::bytes(out, shortest(&unscaled.to_be_bytes())) } else { Self::string(out, text) }
    }

    fn date(out: &mut Vec<u8>, days: i32) {
        if AVRO { Self::long(out, days.into()) } else { Self::string(out, Iso::date(days).text()) }
    }

    fn clock(out: &mut Vec<u8>, clock: Clock, unit: Unit, micros: i64) {
        if AVRO {
            Self::long(out, unit.count(micros));
        } else {
            Self::string(out, Iso::clock(clock, unit, micros).text());
        }
    }
}

fn needs_escape(byte: u8) -> bool {
    byte < 0x20 || byte == b'"' || byte == b'\\'
}

fn escape(out: &mut Vec<u8>, byte: u8) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b'\x08' => out.extend_from_slice(b"\\b"),
        b'\x0c' => out.extend_from_slice(b"\\f"),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        _ => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', digit(byte >> 4), digit(byte & 15)]),
    }
}
