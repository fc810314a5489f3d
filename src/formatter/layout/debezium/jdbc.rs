//! The schema that Confluent's JDBC source gives each column, and its datum for each value.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::modes::{decimal, exact_number};
use super::schema::{Datum, Kind, Schema};
use super::temporal::{Temporal, Unit};
use super::{Mapping, Reading};
use crate::config::{Decimals, JdbcNumbers, JdbcSource, JdbcTimestamps};
use crate::formatter::value::{Fit, decode_bytes};
use crate::model::{Column, ColumnType, Dialect, SqlType};

/// The scale that it gives a number whose type fixes none.
const FREE_SCALE: usize = 127;

pub enum Scalar {
    Bool,
    /// A boolean as 0 or 1.
    Bit,
    Int,
    Float,
    Double,
    /// With the digits after its point.
    Money(u8),
    Decimal(usize),
    Text,
    Bytes,
    Year,
    Date,
    /// With the milliseconds by which the zone was ahead of UTC in 1970.
    Time(i64),
    Timestamp(JdbcTimestamps, TimeZone),
}

fn integer(min: i128, max: i128) -> Kind {
    [(Kind::Int8, 7), (Kind::Int16, 15), (Kind::Int32, 31)]
        .into_iter()
        .find(|(_, bits)| min >= -(1 << bits) && max < 1 << bits)
        .map_or(Kind::Int64, |(kind, _)| kind)
}

/// `numeric.mapping` is for JDBC's NUMERIC, and MySQL has only DECIMAL.
fn number(limits: Option<(i32, i32)>, mode: JdbcNumbers) -> (Scalar, Schema) {
    let Some((digits, scale)) = limits else {
        return (Scalar::Decimal(FREE_SCALE), decimal(Decimals::Decimal, Some((0, FREE_SCALE))));
    };
    let (is_short, whole_digits) = (digits <= 18, digits - scale.min(0));
    match mode {
        JdbcNumbers::BestFit if is_short && scale > 0 => (Scalar::Double, Kind::Double.required()),
        JdbcNumbers::BestFitEagerDouble if scale > 0 => (Scalar::Double, Kind::Double.required()),
        _ if mode != JdbcNumbers::Decimal
            && whole_digits <= 18
            && (scale == 0 || scale < 0 && mode != JdbcNumbers::PrecisionOnly) =>
        {
            (Scalar::Int, integer(0, 10_i128.pow(whole_digits.unsigned_abs()) - 1).required())
        }
        _ => {
            let (digits, scale) =
                (whole_digits.max(scale).unsigned_abs() as usize, scale.max(0).unsigned_abs() as usize);
            (Scalar::Decimal(scale), decimal(Decimals::Decimal, Some((digits, scale))))
        }
    }
}

pub fn mapping(column: &Column, dialect: Dialect, style: &JdbcSource) -> Mapping {
    let (scalar, schema) = of(column, dialect, style);
    Mapping { schema, filler: Datum::Null, placeholder: None, reading: Reading::Jdbc(scalar) }
}

fn of(column: &Column, dialect: Dialect, style: &JdbcSource) -> (Scalar, Schema) {
    let declared = column.declared.as_deref();
    let sql = declared.map_or("text", |it| it.base_type.as_ref().unwrap_or(&column.source_type.name));
    let (own, is_mysql) = (SqlType::parse(sql, dialect), dialect == Dialect::Mysql);
    let zone = style.time_zone.as_ref().map_or(TimeZone::UTC, |zone| zone.rules.clone());
    let numbers = if is_mysql { JdbcNumbers::Decimal } else { style.numbers };
    let (scalar, schema) = match (&column.kind, own) {
        (ColumnType::Bool, _) if is_mysql => (Scalar::Bit, Kind::Int8.required()),
        (ColumnType::Bool, _) => (Scalar::Bool, Kind::Boolean.required()),
        (_, SqlType::Year) => (Scalar::Year, Temporal::Date(Unit::Connect).schema()),
        (_, SqlType::Integer { min, max }) => (Scalar::Int, integer(min, max).required()),
        (ColumnType::Int, _) => (Scalar::Int, Kind::Int32.required()),
        (ColumnType::Long, _) => (Scalar::Int, Kind::Int64.required()),
        (ColumnType::Float, _) => (Scalar::Float, Kind::Float.required()),
        (ColumnType::Double, _) => (Scalar::Double, Kind::Double.required()),
        (&ColumnType::Money { scale }, _) => (Scalar::Money(scale), Kind::Double.required()),
        (&ColumnType::Decimal { precision, scale }, _) => number(Some((precision.into(), scale.into())), numbers),
        (ColumnType::Numeric, SqlType::Decimal(limits)) => number(limits, numbers),
        (ColumnType::Numeric, _) => number(None, numbers),
        (ColumnType::Bytes, _) => (Scalar::Bytes, Kind::Bytes.required()),
        (ColumnType::Date, _) => (Scalar::Date, Temporal::Date(Unit::Connect).schema()),
        (ColumnType::Time, _) => {
            let ahead = i64::from(zone.to_offset(Timestamp::UNIX_EPOCH).seconds()) * 1000;
            (Scalar::Time(ahead), Temporal::Time(Unit::Connect).schema())
        }
        (ColumnType::Timestamp | ColumnType::TimestampTz, _) => {
            let schema = match style.timestamps {
                JdbcTimestamps::Connect => Temporal::Timestamp(Unit::Connect).schema(),
                JdbcTimestamps::Micros | JdbcTimestamps::Nanos => Kind::Int64.required(),
                _ => Kind::String.required(),
            };
            (Scalar::Timestamp(style.timestamps, zone), schema)
        }
        // The connector leaves these columns out, so its readers must be able to do without them.
        (ColumnType::Array { .. } | ColumnType::Interval, _) | (_, SqlType::Other) => {
            return (Scalar::Text, Kind::String.optional());
        }
        (ColumnType::Text | ColumnType::Uuid, _) => (Scalar::Text, Kind::String.required()),
    };
    (scalar, schema.optional(!declared.is_some_and(|it| it.required)))
}

impl Scalar {
    /// None for a value that the type cannot hold.
    pub fn read<'a>(&self, bytes: &'a [u8]) -> Option<(Datum<'a>, Fit)> {
        let text = || str::from_utf8(bytes).ok();
        let datum = match self {
            Self::Bool => Datum::Bool(bytes == b"t"),
            Self::Bit => Datum::Int((bytes == b"t").into()),
            Self::Int => Datum::Int(text()?.parse().ok()?),
            Self::Float => Datum::Float(text()?.parse().ok()?),
            Self::Double => Datum::Double(text()?.parse().ok()?),
            Self::Money(scale) => {
                Datum::Double(format!("{}e-{scale}", text()?.replace(['$', ',', '.'], "")).parse().ok()?)
            }
            Self::Decimal(scale) => exact_number(bytes, Decimals::Decimal, Some(*scale))?,
            Self::Text => Datum::Text(bytes.into()),
            Self::Bytes => {
                let mut decoded = Vec::new();
                decode_bytes(bytes, &mut decoded)?;
                Datum::Bytes(decoded.into())
            }
            Self::Year => return Temporal::Date(Unit::Connect).read(&format!("{:0>4}-01-01", text()?)),
            Self::Date => return Temporal::Date(Unit::Connect).read(text()?),
            Self::Time(ahead) => match Temporal::Time(Unit::Connect).read_span(text()?)? {
                (Datum::Int(millis), Fit::Exact) => Datum::Int((millis - ahead).rem_euclid(86_400_000)),
                _ => return None,
            },
            Self::Timestamp(form, zone) => return timestamp(text()?, *form, zone),
        };
        Some((datum, Fit::Exact))
    }
}

fn timestamp(text: &str, form: JdbcTimestamps, zone: &TimeZone) -> Option<(Datum<'static>, Fit)> {
    let (wall, is_utc) = (text.replace("+00", ""), text.contains("+00"));
    let moment = wall.parse::<DateTime>().ok().filter(|_| !text.ends_with("BC"));
    let Some(moment) = moment else {
        return Temporal::Timestamp(Unit::Connect).read(&wall).filter(|_| form == JdbcTimestamps::Connect);
    };
    // Java takes the later of two moments with one wall time.
    let offset = match zone.to_ambiguous_timestamp(moment).offset() {
        _ if is_utc => 0,
        jiff::tz::AmbiguousOffset::Unambiguous { offset } => offset.seconds(),
        jiff::tz::AmbiguousOffset::Gap { before, .. } => before.seconds(),
        jiff::tz::AmbiguousOffset::Fold { after, .. } => after.seconds(),
    };
    let since =
        moment.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)) - SignedDuration::from_secs(offset.into());
    let (nanos, local) = (since.as_nanos(), || {
        if is_utc { Timestamp::from_duration(since).ok().map(|it| zone.to_datetime(it)) } else { Some(moment) }
    });
    let datum = match form {
        JdbcTimestamps::Connect => Datum::Int(nanos.div_euclid(1_000_000).try_into().ok()?),
        JdbcTimestamps::Micros => Datum::Int(nanos.div_euclid(1000).try_into().ok()?),
        JdbcTimestamps::Nanos => Datum::Int(nanos.try_into().ok()?),
        JdbcTimestamps::MicrosText => Datum::text(nanos.div_euclid(1000).to_string()),
        JdbcTimestamps::NanosText => Datum::text(nanos.to_string()),
        JdbcTimestamps::MicrosIso => Datum::text(format!("{:.6}", local()?)),
        JdbcTimestamps::NanosIso => Datum::text(format!("{:.9}", local()?)),
    };
    Some((datum, Fit::Exact))
}
