//! What transforms and converters do to single values, with Java's rules for numbers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, civil};

use super::dates::{self, DAY};
use super::schema::{DATE, Datum, Kind, Schema, TIME, TIMESTAMP};
use super::{avro, java, json};
use crate::config::{CastType, TimeConversion, TimeForm, UnixUnit};
use crate::formatter::encoding::Avro;

#[derive(Clone, Debug)]
pub enum Conversion {
    Cast(CastType),
    Time(TimeConversion),
    Zone(TimeZone),
    /// Of an op.
    ReadAsInsert,
    /// To JSON beside its schema, which `opening` holds.
    Json {
        opening: Vec<u8>,
        numbers: bool,
    },
    /// To the bytes of Avro, after this prefix.
    Avro(Vec<u8>),
}

impl Conversion {
    /// The error says what is wrong with the value, and does not quote it.
    pub fn apply<'a>(&self, from: &Schema, datum: Datum<'a>) -> Result<Datum<'a>, &'static str> {
        match (self, datum.own()) {
            (_, Datum::Null) => Ok(Datum::Null),
            (Self::Cast(to), own) => cast(from, own, *to).ok_or("its value cannot be cast to that type"),
            (Self::Time(settings), own) => time(from, own, settings),
            (Self::Zone(zone), own) => in_zone(from, own, zone).ok_or("its time cannot be put into that zone"),
            (Self::ReadAsInsert, Datum::Text(op)) if **op == *b"r" => Ok(Datum::text("c")),
            (Self::ReadAsInsert, _) => Ok(datum),
            (Self::Json { opening, numbers }, own) => {
                let mut out = opening.clone();
                json::datum(from, own, *numbers, &mut out);
                out.push(b'}');
                Ok(Datum::Json(out))
            }
            (Self::Avro(prefix), own) => {
                let mut out = prefix.clone();
                avro::datum::<Avro, true>(from, own, &mut out);
                Ok(Datum::Bytes(out.into()))
            }
        }
    }
}

pub fn cast_kind(to: CastType) -> Kind {
    match to {
        CastType::String => Kind::String,
        CastType::Boolean => Kind::Boolean,
        CastType::Int8 => Kind::Int8,
        CastType::Int16 => Kind::Int16,
        CastType::Int32 => Kind::Int32,
        CastType::Int64 => Kind::Int64,
        CastType::Float32 => Kind::Float,
        CastType::Float64 => Kind::Double,
    }
}

pub fn time_schema(to: TimeForm) -> Schema {
    match to {
        TimeForm::String => Kind::String.required(),
        TimeForm::Unix => Kind::Int64.required(),
        TimeForm::Date => Kind::Int32.named(DATE),
        TimeForm::Time => Kind::Int32.named(TIME),
        TimeForm::Timestamp => Kind::Int64.named(TIMESTAMP),
    }
}

fn cast(from: &Schema, datum: &Datum, to: CastType) -> Option<Datum<'static>> {
    // Java keeps the low bits of an integer, and takes the nearest `int` or `long` for a float.
    let narrowed = |long: i64, int: i32, float: f32, double: f64| {
        Some(match to {
            CastType::Boolean => Datum::Bool(long != 0),
            CastType::Int8 => Datum::Int((int as i8).into()),
            CastType::Int16 => Datum::Int((int as i16).into()),
            CastType::Int32 => Datum::Int(int.into()),
            CastType::Int64 => Datum::Int(long),
            CastType::Float32 => Datum::Float(float),
            CastType::Float64 => Datum::Double(double),
            CastType::String => return None,
        })
    };
    match *datum {
        // A number of JSON without a schema.
        Datum::Json(ref digits) => cast(from, &Datum::Double(str::from_utf8(digits).ok()?.parse().ok()?), to),
        _ if to == CastType::String => to_string(from, datum).map(|text| Datum::Text(text.into())),
        Datum::Bool(flag) => cast(from, &Datum::Int(flag.into()), to),
        Datum::Int(number) => narrowed(number, number as i32, number as f32, number as f64),
        Datum::Float(number) => narrowed(number as i64, number as i32, number, number.into()),
        Datum::Double(number) => narrowed(number as i64, number as i32, number as f32, number),
        Datum::Decimal(ref digits) => {
            let text = str::from_utf8(digits).ok()?;
            let whole = digits.iter().take_while(|&&byte| byte != b'.').filter(|byte| byte.is_ascii_digit());
            let size = whole.fold(0_i64, |sum, digit| sum.wrapping_mul(10).wrapping_add((digit - b'0').into()));
            let long = if text.starts_with('-') { size.wrapping_neg() } else { size };
            narrowed(long, long as i32, text.parse().ok()?, text.parse().ok()?)
        }
        Datum::Text(ref text) => parse(str::from_utf8(text).ok()?, to),
        _ => None,
    }
}

fn parse(text: &str, to: CastType) -> Option<Datum<'static>> {
    let float = || {
        let text = text.trim_matches(|c| c <= ' ');
        let is_word = ["NaN", "Infinity"].contains(&text.strip_prefix(['+', '-']).unwrap_or(text));
        let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
        (is_word || digits.bytes().all(|byte| b"0123456789+-.eE".contains(&byte))).then_some(digits)
    };
    Some(match to {
        CastType::String => Datum::text(text),
        CastType::Boolean => Datum::Bool(text.eq_ignore_ascii_case("true")),
        CastType::Int8 => Datum::Int(text.parse::<i8>().ok()?.into()),
        CastType::Int16 => Datum::Int(text.parse::<i16>().ok()?.into()),
        CastType::Int32 => Datum::Int(text.parse::<i32>().ok()?.into()),
        CastType::Int64 => Datum::Int(text.parse().ok()?),
        CastType::Float32 => Datum::Float(float()?.parse().ok()?),
        CastType::Float64 => Datum::Double(float()?.parse().ok()?),
    })
}

fn to_string(from: &Schema, datum: &Datum) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    match *datum {
        Datum::Text(ref text) => out.extend_from_slice(text),
        Datum::Bytes(ref bytes) => out = BASE64_STANDARD.encode(bytes).into(),
        Datum::Bool(flag) => out = flag.to_string().into(),
        Datum::Int(number) => out = from.millis(number).map_or_else(|| number.to_string(), dates::connect_text).into(),
        Datum::Float(number) => java::float(number, &mut out),
        Datum::Double(number) => java::float(number, &mut out),
        Datum::Decimal(ref digits) => java::decimal(digits, &mut out),
        _ => return None,
    }
    Some(out)
}

fn time(from: &Schema, datum: &Datum, settings: &TimeConversion) -> Result<Datum<'static>, &'static str> {
    let format = || settings.format.as_ref().ok_or("a time as text needs a format");
    let millis = match *datum {
        Datum::Int(number) => from.millis(number).unwrap_or(match settings.unit {
            UnixUnit::Seconds => number.saturating_mul(1000),
            UnixUnit::Milliseconds => number,
            UnixUnit::Microseconds => number / 1000,
            UnixUnit::Nanoseconds => number / 1_000_000,
        }),
        Datum::Text(ref text) => {
            dates::parse(format()?, &String::from_utf8_lossy(text)).ok_or("its text does not fit the format")?
        }
        _ => return Err("its value is no time"),
    };
    Ok(Datum::Int(match (settings.to, settings.unit) {
        (TimeForm::String, _) => return Ok(Datum::text(dates::format(format()?, millis))),
        (TimeForm::Date, _) => (millis.div_euclid(DAY) as i32).into(),
        (TimeForm::Time, _) => millis.rem_euclid(DAY),
        (TimeForm::Timestamp, _) | (TimeForm::Unix, UnixUnit::Milliseconds) => millis,
        (TimeForm::Unix, UnixUnit::Seconds) => millis / 1000,
        (TimeForm::Unix, UnixUnit::Microseconds) => millis.saturating_mul(1000),
        (TimeForm::Unix, UnixUnit::Nanoseconds) => millis.saturating_mul(1_000_000),
    }))
}

/// The types that a time zone changes. Those that are numbers come with how many of them make a second.
pub fn zoned_unit(schema: &Schema) -> Option<i64> {
    match schema.name.as_deref()? {
        "io.debezium.time.ZonedTimestamp" | "io.debezium.time.ZonedTime" => Some(0),
        "io.debezium.time.Timestamp" | TIMESTAMP => Some(1000),
        "io.debezium.time.MicroTimestamp" => Some(1_000_000),
        "io.debezium.time.NanoTimestamp" => Some(1_000_000_000),
        _ => None,
    }
}

/// Debezium takes a number for a local time of the zone. It finds the offset of a time with a zone in the same way.
fn in_zone(from: &Schema, datum: &Datum, zone: &TimeZone) -> Option<Datum<'static>> {
    let offset = |utc: Timestamp| match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(utc)).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
    };
    let suffix = |offset: Offset| match (offset.seconds().abs(), if offset.is_negative() { '-' } else { '+' }) {
        (0, _) => "Z".into(),
        (size, sign) if size % 60 == 0 => format!("{sign}{:02}:{:02}", size / 3600, size / 60 % 60),
        (size, sign) => format!("{sign}{:02}:{:02}:{:02}", size / 3600, size / 60 % 60, size % 60),
    };
    match *datum {
        Datum::Int(count) => {
            let unit = zoned_unit(from)?;
            let seconds = offset(Timestamp::from_second(count.checked_div_euclid(unit)?).ok()?).seconds();
            count.checked_sub(i64::from(seconds) * unit).map(Datum::Int)
        }
        Datum::Text(ref text) if from.is("io.debezium.time.ZonedTime") => {
            let utc: civil::Time = str::from_utf8(text).ok()?.strip_suffix('Z')?.parse().ok()?;
            let offset = zone.to_offset(Timestamp::now());
            Some(Datum::text(format!("{}{}", utc.wrapping_add(offset.duration_since(Offset::UTC)), suffix(offset))))
        }
        Datum::Text(ref text) => {
            let utc = str::from_utf8(text).ok()?.parse().ok()?;
            Some(Datum::text(format!("{}{}", offset(utc).to_datetime(utc), suffix(offset(utc)))))
        }
        _ => None,
    }
}
