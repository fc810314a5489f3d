//! Decimals and bytes, in each form that Debezium's handling modes give them.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

use super::java;
use super::schema::{DECIMAL, Datum, Kind, Schema};
use crate::config::{BinaryMode, Decimals};

/// `size` is the precision and the scale, if the type fixes them.
pub fn decimal(mode: Decimals, size: Option<(usize, usize)>) -> Schema {
    match (mode, size) {
        (Decimals::Double, _) => Kind::Double.required(),
        (Decimals::String, _) => Kind::String.required(),
        (Decimals::Decimal, Some((precision, scale))) => {
            Kind::Bytes.named(DECIMAL).with("scale", scale).with("connect.decimal.precision", precision)
        }
        (Decimals::Decimal, None) => {
            let fields = Kind::of_fields([("scale", Kind::Int32.required()), ("value", Kind::Bytes.required())]);
            Schema {
                doc: Some("Variable scaled decimal".into()),
                ..fields.named("io.debezium.data.VariableScaleDecimal")
            }
        }
    }
}

pub fn binary(mode: BinaryMode) -> Schema {
    if mode == BinaryMode::Bytes { Kind::Bytes.required() } else { Kind::String.required() }
}

pub fn encode(bytes: Cow<'_, [u8]>, mode: BinaryMode) -> Datum<'_> {
    match mode {
        BinaryMode::Bytes => Datum::Bytes(bytes),
        BinaryMode::Base64 => Datum::text(BASE64_STANDARD.encode(bytes)),
        BinaryMode::Base64UrlSafe => Datum::text(BASE64_URL_SAFE.encode(bytes)),
        BinaryMode::Hex => Datum::text(hex::encode(bytes)),
    }
}

pub fn exact_number(bytes: &[u8], mode: Decimals, scale: Option<usize>) -> Option<Datum<'_>> {
    let text = str::from_utf8(bytes).ok()?;
    match (mode, text) {
        (Decimals::Double, _) => return text.parse().ok().map(Datum::Double),
        (Decimals::String, "NaN") => return Some(Datum::text("NAN")),
        (Decimals::String, "Infinity") => return Some(Datum::text("POSITIVE_INFINITY")),
        (Decimals::String, "-Infinity") => return Some(Datum::text("NEGATIVE_INFINITY")),
        _ => {}
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let size = whole.strip_prefix('-').unwrap_or(whole);
    if size.is_empty() || !size.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = fraction.trim_end_matches('0');
    let digits: Cow<[u8]> = match scale {
        Some(scale) if significant.len() > scale => return None,
        Some(0) => whole.as_bytes().into(),
        Some(scale) if fraction.len() != scale => format!("{whole}.{significant:0<scale$}").into_bytes().into(),
        _ => bytes.into(),
    };
    Some(match (mode, scale) {
        (Decimals::String, _) => Datum::Text(digits),
        (_, Some(_)) => Datum::Decimal(digits),
        (_, None) => {
            let unscaled = java::unscaled(&bytes[..bytes.len() - (fraction.len() - significant.len())]);
            Datum::List(vec![Datum::Int(significant.len() as i64), Datum::Bytes(unscaled.into())])
        }
    })
}
