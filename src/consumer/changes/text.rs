//! Turns a field's value into the text that `ColumnType` describes. Pure.

use std::borrow::Cow;
use std::fmt::Write;

use apache_avro::BigDecimal;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::civil::Date;
use jiff::{Span, Timestamp};
use num_bigint::{BigInt, BigUint};

use crate::formatter::decode::{Datum, write_source_text};
use crate::model::{ColumnType, moment_text, write_array};

/// The calendar repeats itself every 400 years.
const DAYS_IN_CYCLE: i64 = 146_097;
/// Beyond what any database has. A decimal is spelled out in full.
const LARGEST_SCALE: u32 = 20_000;
/// Debezium writes a timestamp's infinities as numbers near the ends of 64 bits, whatever the unit.
const INFINITE: u64 = 9_223_372_036_000_000_000;

/// What is left of those in the 32 bits of a date.
const INFINITE_DAYS: [(i64, &str); 3] =
    [(2_146_033_979, "infinity"), (-2_147_472_692, "infinity"), (-2_147_472_691, "-infinity")];

/// How a field holds its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// As the `envelope` layout does.
    Published,
    /// As any JSON.
    Json,
    Decimal {
        scale: i32,
    },
    VariableDecimal,
    Days,
    /// A count of seconds, with so many digits of fraction.
    Time {
        digits: u32,
    },
    Timestamp {
        digits: u32,
    },
    /// ISO 8601, with a zone and with a signed year.
    Iso,
    /// Microseconds.
    Duration,
    /// The lowest byte first.
    Bits {
        length: Option<i32>,
    },
    Array(Box<Self>),
}

impl Form {
    /// None if the value is not of this form.
    #[inline]
    pub fn write(&self, kind: &ColumnType, value: &Datum<'_>, out: &mut String) -> Option<()> {
        match (self, value) {
            (Self::Published, Datum::Clock(..)) if *kind == ColumnType::Long => {
                write!(out, "{}", count(value)?).ok()?
            }
            (Self::Published, _)
            | (Self::Decimal { .. }, Datum::Decimal { .. } | Datum::Numeral(_) | Datum::Integer(_)) => {
                return write_source_text(kind, value, out);
            }
            (Self::Json, Datum::Bool(_)) if *kind == ColumnType::Bool => return write_source_text(kind, value, out),
            (Self::Json, Datum::Text(text)) => out.push_str(text),
            (Self::Json, _) => out.push_str(&serde_json::to_string(value).ok()?),
            (Self::Decimal { scale }, _) => out.push_str(&decimal(value, (*scale).into())?),
            (Self::VariableDecimal, _) => out.push_str(&decimal(&value["value"], count(&value["scale"])?)?),
            (Self::Days, _) => {
                let infinity =
                    |days| INFINITE_DAYS.iter().find(|(own, _)| *own == days).map(|&(_, text)| (text.into(), ""));
                let (day, era) = count(value).and_then(|days| infinity(days).or_else(|| day(days)))?;
                out.extend([&day, era]);
            }
            (Self::Time { digits }, _) => time(count(value)?, *digits, out)?,
            (Self::Timestamp { digits }, _) => timestamp(count(value)?, *digits, zone(kind), out)?,
            (Self::Iso, _) => iso(kind, value.as_str()?, out)?,
            (Self::Duration, _) => {
                write!(out, "PT{}S", BigDecimal::new(count(value)?.into(), 6).to_plain_string()).ok()?
            }
            (Self::Bits { length }, _) => {
                let bytes = bytes(value)?;
                let digits =
                    if bytes.is_empty() { String::new() } else { BigUint::from_bytes_le(&bytes).to_str_radix(2) };
                let width = length.map_or(0, |length| length.unsigned_abs() as usize);
                out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())).chain(digits.chars()));
            }
            (Self::Array(form), Datum::Array(items)) => {
                let ColumnType::Array { element, delimiter } = kind else { return None };
                let text = |item: &Datum<'_>| {
                    let mut text = String::new();
                    if item.is_null() { Some(None) } else { form.write(element, item, &mut text).map(|()| Some(text)) }
                };
                write_array(&items.iter().map(text).collect::<Option<Vec<_>>>()?, *delimiter, out);
            }
            (Self::Array(_), _) => return None,
        }
        Some(())
    }
}

/// Avro knows Connect's own types of time, which count milliseconds.
fn count(value: &Datum<'_>) -> Option<i64> {
    match *value {
        Datum::Integer(integer) => integer.try_into().ok(),
        Datum::Date(days) => Some(days.into()),
        Datum::Clock(_, unit, micros) => Some(unit.count(micros)),
        _ => None,
    }
}

fn bytes<'d>(value: &'d Datum<'_>) -> Option<Cow<'d, [u8]>> {
    match value {
        Datum::Bytes(bytes) => Some(Cow::Borrowed(bytes)),
        other => BASE64_STANDARD.decode(other.as_str()?).ok().map(Cow::Owned),
    }
}

fn decimal(unscaled: &Datum<'_>, scale: i64) -> Option<String> {
    let number = BigDecimal::new(BigInt::from_signed_bytes_be(&bytes(unscaled)?), scale);
    (scale.unsigned_abs() <= LARGEST_SCALE.into()).then(|| number.to_plain_string())
}

/// The date, and what must follow it and any time of day.
fn day(days: i64) -> Option<(String, &'static str)> {
    let date = Date::constant(1970, 1, 1).checked_add(Span::new().days(days.rem_euclid(DAYS_IN_CYCLE))).ok()?;
    Some(dated(i64::from(date.year()) + 400 * days.div_euclid(DAYS_IN_CYCLE), &date.strftime("%m-%d").to_string()))
}

fn dated(year: i64, rest: &str) -> (String, &'static str) {
    if year > 0 { (format!("{year:04}-{rest}"), "") } else { (format!("{:04}-{rest}", 1 - year), " BC") }
}

/// MySQL's times are spans, which can be negative or longer than a day.
fn time(count: i64, digits: u32, out: &mut String) -> Option<()> {
    let (sign, unit) = (if count < 0 { "-" } else { "" }, 10_u64.pow(digits));
    let (seconds, fraction) = (count.unsigned_abs() / unit, count.unsigned_abs() % unit);
    let fraction = format!(".{fraction:0width$}", width = digits as usize);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    write!(out, "{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60).ok()
}

fn timestamp(count: i64, digits: u32, zone: &str, out: &mut String) -> Option<()> {
    if count.unsigned_abs() > INFINITE {
        out.push_str(if count < 0 { "-infinity" } else { "infinity" });
        return Some(());
    }
    let per_day = 86_400 * 10_i64.pow(digits);
    let (day, era) = day(count.div_euclid(per_day))?;
    out.extend([&day, " "]);
    time(count.rem_euclid(per_day), digits, out).map(|()| out.extend([zone, era]))
}

fn zone(kind: &ColumnType) -> &'static str {
    if *kind == ColumnType::TimestampTz { "+00" } else { "" }
}

fn iso(kind: &ColumnType, text: &str, out: &mut String) -> Option<()> {
    let zone = zone(kind);
    match text.strip_suffix('Z') {
        _ if text.ends_with("infinity") => out.push_str(text),
        Some(local) if *kind == ColumnType::Time => out.push_str(local),
        Some(local) => {
            let end = 1 + local.get(1..)?.find('-')?;
            let (moment, era) = dated(local[..end].parse().ok()?, &local[end + 1..].replace('T', " "));
            out.extend([&moment, zone, era]);
        }
        None => {
            let moment = text.parse::<Timestamp>().ok().filter(|moment| moment.subsec_nanosecond() % 1000 == 0)?;
            out.extend([moment_text(moment.as_microsecond())?.strip_suffix("+00")?, zone]);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debeziums_values_come_out_as_the_database_writes_them() {
        let text = |form: Form, kind: ColumnType, json: &str| {
            let mut text = String::new();
            form.write(&kind, &Datum::from_exact_json(json.as_bytes()).unwrap(), &mut text).map(|()| text).unwrap()
        };
        assert_eq!(text(Form::Days, ColumnType::Date, "-735160"), "0044-03-15 BC");
        assert_eq!(text(Form::Timestamp { digits: 6 }, ColumnType::Timestamp, "-500"), "1969-12-31 23:59:59.9995");
        assert_eq!(text(Form::Time { digits: 6 }, ColumnType::Time, "-3020399000000"), "-838:59:59");
        assert_eq!(text(Form::Iso, ColumnType::TimestampTz, r#""-0043-03-15T12:00:00Z""#), "0044-03-15 12:00:00+00 BC");
        assert_eq!(
            text(Form::Iso, ColumnType::TimestampTz, r#""2024-02-03T04:05:06.5+02:00""#),
            "2024-02-03 02:05:06.5+00"
        );
        assert_eq!(text(Form::Decimal { scale: 2 }, ColumnType::Numeric, r#""/84=""#), "-0.50");
        assert_eq!(text(Form::Bits { length: Some(11) }, ColumnType::Text, r#""AQI=""#), "01000000001");
        assert_eq!(
            text(Form::Json, ColumnType::Text, r#"{"a":[1.10,12345678901234567890123]}"#),
            r#"{"a":[1.10,12345678901234567890123]}"#
        );
    }
}
