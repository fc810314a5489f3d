//! Reads the constant of `InsertHeader`, to which Connect gives the narrowest type that its text allows.

use apache_avro::BigDecimal;

use super::super::dates::{self, DAY};
use super::super::node::{Node, Slot};
use super::super::schema::{DATE, DECIMAL, Datum, Kind, Schema, TIME, TIMESTAMP};

pub fn parse(text: &str) -> Node {
    let token = text.trim();
    let flag = || Some((Kind::Boolean.required(), Datum::Bool(token.parse().ok()?)));
    // Connect reads only as far as the first of these, so that `12:30` is 12.
    let first = token.split([':', ',', '{', '}', '[', ']', '"']).next().unwrap_or_default().trim();
    let found =
        flag().or_else(|| time(token)).or_else(|| time(first)).or_else(|| number(first)).or_else(|| json(token));
    found.map_or_else(|| Node::text(text, false), |(schema, datum)| Node::Leaf(schema, Slot::Constant(datum)))
}

fn time(token: &str) -> Option<(Schema, Datum<'static>)> {
    let (pattern, schema, unit) = match token.len() {
        10 => ("yyyy-MM-dd", Kind::Int32.named(DATE), DAY),
        13 => ("HH:mm:ss.SSS'Z'", Kind::Int32.named(TIME), 1),
        24 => ("yyyy-MM-dd'T'HH:mm:ss.SSS'Z'", Kind::Int64.named(TIMESTAMP), 1),
        _ => return None,
    };
    let millis = dates::parse(&dates::constant(pattern), token).filter(|_| token.as_bytes()[0].is_ascii_digit())?;
    Some((schema, Datum::Int(millis / unit)))
}

fn number(token: &str) -> Option<(Schema, Datum<'static>)> {
    let is_numeral = !token.starts_with('.') && token.bytes().all(|byte| b"0123456789+-.eE".contains(&byte));
    let double = token.parse::<f64>().ok().filter(|double| is_numeral && double.is_finite())?;
    let exact = token.parse::<BigDecimal>().ok().filter(|exact| exact.fractional_digit_count().abs() < 1000)?;
    let whole = exact.is_integer().then(|| exact.with_scale(0).to_plain_string());
    let (kind, datum) = match whole.as_ref().and_then(|digits| digits.parse::<i64>().ok()) {
        Some(number) if i8::try_from(number).is_ok() => (Kind::Int8, Datum::Int(number)),
        Some(number) if i16::try_from(number).is_ok() => (Kind::Int16, Datum::Int(number)),
        Some(number) if i32::try_from(number).is_ok() => (Kind::Int32, Datum::Int(number)),
        Some(number) => (Kind::Int64, Datum::Int(number)),
        None if exact.fractional_digit_count() == 0 => {
            return Some((Kind::Bytes.named(DECIMAL).with("scale", 0), Datum::Decimal(whole?.into_bytes().into())));
        }
        None if (double as f32).is_finite() => (Kind::Float, Datum::Float(token.parse().ok()?)),
        None => (Kind::Double, Datum::Double(double)),
    };
    Some((kind.required(), datum))
}

fn json(token: &str) -> Option<(Schema, Datum<'static>)> {
    let json =
        serde_json::from_str::<serde_json::Value>(token).ok().filter(|json| json.is_array() || json.is_object())?;
    Some((Schema { is_inferred: true, ..Kind::String.required() }, Datum::Json(json.to_string().into())))
}
