//! Debezium's schema for each of PostgreSQL's types, and its datum for each of their values.

use openssl::hash::{MessageDigest, hash};

use super::super::Mapping;
use super::super::geometry::Shape;
use super::super::modes::{binary, decimal, encode, exact_number};
use super::super::schema::{Datum, Kind, Schema};
use super::super::temporal::{Temporal, Unit};
use super::super::{java, json};
use super::defaults;
use crate::config::{BinaryMode, Decimals, FormatSettings, Hstore, Intervals, UnknownTypes};
use crate::formatter::value::{Fit, decode_bytes, integer, money};
use crate::model::read_array;
use crate::model::{Column, ColumnType, Declared};

pub struct Reading {
    scalar: Scalar,
    /// Set for an array of `scalar`.
    delimiter: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
enum Scalar {
    Bool,
    Int,
    Float,
    Double,
    Text,
    Bits,
    Bytes(BinaryMode),
    /// The bytes of the database's text.
    Opaque(BinaryMode),
    /// With its scale, if the type fixes one.
    Number(Decimals, Option<usize>),
    Money(Decimals, u8),
    Temporal(Temporal),
    Hstore(Hstore),
    Shape(Shape),
    /// Of pgvector: of doubles, or else of floats.
    Vector(bool),
    SparseVector,
}

/// Debezium knows these types, but not their arrays.
const NOT_IN_ARRAYS: [&str; 6] = ["money", "name", "interval", "varbit", "xml", "point"];

/// Whether Debezium leaves the column out, or loses its values.
pub fn differs(column: &Column, settings: &FormatSettings<'_>) -> bool {
    let Some(declared) = &column.declared else { return false };
    let is_unknown = |kind| known(kind, declared, settings).is_none();
    let writes_unknown = settings.debezium.unknown_types == UnknownTypes::Bytes;
    match &column.kind {
        ColumnType::Array { element, .. } => is_unknown(element) || NOT_IN_ARRAYS.contains(&&*declared.type_name),
        kind => (is_unknown(kind) && !writes_unknown) || declared.type_name == "name",
    }
}

pub fn mapping(column: &Column, settings: &FormatSettings<'_>) -> Mapping {
    let (kind, delimiter) = match &column.kind {
        ColumnType::Array { element, delimiter } => (&**element, Some(*delimiter)),
        kind => (kind, None),
    };
    let undeclared = Declared { type_name: "text".into(), modifier: -1, ..Declared::default() };
    let declared = column.declared.as_deref().unwrap_or(&undeclared);
    let known = known(kind, declared, settings);
    // Debezium leaves these columns out, so its readers must be able to do without them.
    let is_extra = known.is_none() || (delimiter.is_some() && NOT_IN_ARRAYS.contains(&&*declared.type_name));
    let (scalar, mut schema) = known.unwrap_or_else(|| match settings.debezium.unknown_types {
        UnknownTypes::Text => (Scalar::Text, Kind::String.required()),
        UnknownTypes::Bytes => (Scalar::Opaque(settings.debezium.binary), binary(settings.debezium.binary)),
    });
    let placeholder = placeholder(scalar, &schema, delimiter.is_some(), &settings.debezium.placeholder);
    let zero = if delimiter.is_some() { Some(Datum::List(Vec::new())) } else { scalar.zero() };
    if delimiter.is_some() {
        schema = Kind::Array(schema.optional(declared.type_name != "enum").into()).required();
    } else if !declared.is_domain && !matches!(schema.kind, Kind::Struct(_)) {
        let text = declared.default.as_ref().and_then(|default| defaults::text(default, &declared.type_name));
        schema.default = text.and_then(|text| Some(scalar.read(text.as_bytes())?.0.into_owned()));
        // Avro has no way to write these in a schema.
        schema.default.take_if(|default| match *default {
            Datum::Float(value) => !value.is_finite(),
            Datum::Double(value) => !value.is_finite(),
            _ => false,
        });
    }
    schema.optional = is_extra || !declared.required;
    let filler = schema.default.clone().or(zero.filter(|_| !schema.optional)).unwrap_or(Datum::Null);
    Mapping { schema, filler, placeholder, reading: super::super::Reading::Postgres(Reading { scalar, delimiter }) }
}

impl Reading {
    pub fn read<'a>(&self, text: &'a [u8]) -> (Datum<'a>, Fit) {
        let read = |text| self.scalar.read(text).unwrap_or((Datum::Null, Fit::Nearest));
        let Some(delimiter) = self.delimiter else { return read(text) };
        let (mut items, mut exact) = (Vec::new(), true);
        let is_flat = read_array(text, delimiter, &mut Vec::new(), |element| {
            let (item, fit) = match element {
                Some(text) => self.scalar.read(text).unwrap_or((Datum::Null, Fit::Nearest)),
                None => (Datum::Null, Fit::Exact),
            };
            exact &= fit == Fit::Exact;
            items.push(item.into_owned());
        });
        let fit = |is_flat| if exact && is_flat { Fit::Exact } else { Fit::Nearest };
        is_flat.map_or((Datum::Null, Fit::Nearest), |is_flat| (Datum::List(items), fit(is_flat)))
    }
}

fn known(kind: &ColumnType, declared: &Declared, settings: &FormatSettings<'_>) -> Option<(Scalar, Schema)> {
    let (style, decimals) = (settings.debezium, settings.formatter.decimals);
    let modifier = usize::try_from(declared.modifier).ok();
    let temporal = |temporal: Temporal| (Scalar::Temporal(temporal), temporal.schema());
    let unit = |is_time| Unit::of(style.times, is_time, modifier.unwrap_or(6));
    let shape = |shape: Shape| (Scalar::Shape(shape), shape.schema());
    let text = |name: &str| Kind::String.named(&format!("io.debezium.data.{name}"));
    let vector = |element: Kind, name: &str| Kind::Array(element.required().into()).named(name);
    Some(match (kind, &*declared.type_name) {
        (ColumnType::Bool, _) => (Scalar::Bool, Kind::Boolean.required()),
        (ColumnType::Int, "int2") => (Scalar::Int, Kind::Int16.required()),
        (ColumnType::Int, _) => (Scalar::Int, Kind::Int32.required()),
        (ColumnType::Long, _) => (Scalar::Int, Kind::Int64.required()),
        (ColumnType::Float, _) => (Scalar::Float, Kind::Float.required()),
        (ColumnType::Double, _) => (Scalar::Double, Kind::Double.required()),
        (&ColumnType::Decimal { precision, scale }, _) => number(decimals, Some((precision.into(), scale.into()))),
        (ColumnType::Numeric, _) => {
            // The modifier is 4 more than the precision in its high half and an 11-bit signed scale in its low half.
            let size = modifier.and_then(|packed| packed.checked_sub(4)).map(|packed| (packed >> 16, packed & 0x7ff));
            number(decimals, size.filter(|(precision, scale)| scale <= precision))
        }
        (&ColumnType::Money { scale }, _) => {
            let mut schema = number(decimals, Some((0, scale.into()))).1;
            schema.parameters.truncate(1);
            (Scalar::Money(decimals, scale), schema)
        }
        (ColumnType::Bytes, _) => (Scalar::Bytes(style.binary), binary(style.binary)),
        (ColumnType::Date, _) => temporal(Temporal::Date(unit(false))),
        (ColumnType::Time, _) => temporal(Temporal::Time(unit(true))),
        (ColumnType::Timestamp, _) => temporal(Temporal::Timestamp(unit(false))),
        (ColumnType::TimestampTz, _) => temporal(Temporal::Zoned(modifier.unwrap_or(6))),
        (ColumnType::Interval, _) if style.intervals == Intervals::Numeric => temporal(Temporal::Interval),
        (ColumnType::Interval, _) => temporal(Temporal::IntervalText),
        (ColumnType::Uuid, _) => (Scalar::Text, text("Uuid")),
        (_, "timetz") => temporal(Temporal::ZonedTime),
        (_, "bit" | "varbit") if modifier == Some(1) => (Scalar::Bool, Kind::Boolean.required()),
        (_, "bit" | "varbit") => {
            let length = modifier.unwrap_or(i32::MAX as usize);
            (Scalar::Bits, Kind::Bytes.named("io.debezium.data.Bits").with("length", length))
        }
        (_, "json" | "jsonb") => (Scalar::Text, text("Json")),
        (_, "xml") => (Scalar::Text, text("Xml")),
        (_, "ltree") => (Scalar::Text, text("Ltree")),
        (_, "tsvector") => (Scalar::Text, text("Tsvector")),
        (_, "enum") => (Scalar::Text, text("Enum").with("allowed", declared.labels.join(","))),
        (_, "hstore") if style.hstore == Hstore::Json => (Scalar::Hstore(Hstore::Json), text("Json")),
        (_, "hstore") => (Scalar::Hstore(Hstore::Map), Kind::Map(Kind::String.optional().into()).required()),
        (_, "point") => shape(Shape::Point),
        (_, "box") => shape(Shape::Box),
        (_, "lseg") => shape(Shape::Segment),
        (_, "path") => shape(Shape::Path),
        (_, "polygon") => shape(Shape::Polygon),
        (_, "circle") => shape(Shape::Circle),
        (_, "line") => shape(Shape::Line),
        (_, "geometry") => shape(Shape::Geometry),
        (_, "geography") => shape(Shape::Geography),
        (_, "vector") => (Scalar::Vector(true), vector(Kind::Double, "io.debezium.data.DoubleVector")),
        (_, "halfvec") => (Scalar::Vector(false), vector(Kind::Float, "io.debezium.data.FloatVector")),
        (_, "sparsevec") => {
            let entries = Kind::of_entries(Kind::Int16.required(), Kind::Double.required()).required();
            let fields = Kind::of_fields([("dimensions", Kind::Int16.required()), ("vector", entries)]);
            let schema = fields.named("io.debezium.data.SparseDoubleVector");
            (Scalar::SparseVector, Schema { doc: Some("Sparse double vector".into()), ..schema })
        }
        (
            _,
            "text" | "varchar" | "bpchar" | "char" | "name" | "citext" | "isbn" | "inet" | "cidr" | "macaddr"
            | "macaddr8" | "int4range" | "int8range" | "numrange" | "tsrange" | "tstzrange" | "daterange",
        ) => (Scalar::Text, Kind::String.required()),
        _ => return None,
    })
}

fn number(mode: Decimals, size: Option<(usize, usize)>) -> (Scalar, Schema) {
    (Scalar::Number(mode, size.map(|(_, scale)| scale)), decimal(mode, size))
}

/// Each form that the placeholder takes in JSON.
pub fn placeholders(text: &str) -> Vec<String> {
    let types = [
        (Scalar::Text, Kind::String.required()),
        (Scalar::Text, Kind::String.named("io.debezium.data.Uuid")),
        (Scalar::Int, Kind::Int32.required()),
        (Scalar::Bytes(BinaryMode::Bytes), Kind::Bytes.required()),
        (Scalar::Hstore(Hstore::Json), Kind::String.required()),
        (Scalar::Hstore(Hstore::Map), Kind::Map(Kind::String.optional().into()).required()),
    ];
    let form = |(scalar, schema): &(Scalar, Schema), is_array| {
        let (datum, mut written) = (placeholder(*scalar, schema, is_array, text)?, Vec::new());
        let schema = if is_array { Kind::Array(schema.clone().into()).required() } else { schema.clone() };
        json::datum(&schema, &datum, false, &mut written);
        String::from_utf8(written).ok()
    };
    types.iter().flat_map(|kind| [form(kind, false), form(kind, true)]).flatten().collect()
}

fn placeholder(scalar: Scalar, schema: &Schema, is_array: bool, text: &str) -> Option<Datum<'static>> {
    let own = match (scalar, &schema.kind) {
        (Scalar::Int, Kind::Int32 | Kind::Int64) if is_array => {
            return Some(Datum::List(text.bytes().map(|byte| Datum::Int((byte as i8).into())).collect()));
        }
        (Scalar::Text, _) if is_array && schema.is("io.debezium.data.Uuid") => {
            Datum::text(java::uuid(*hash(MessageDigest::md5(), text.as_bytes()).ok()?.first_chunk()?, 3))
        }
        (Scalar::Hstore(mode), _) => hstore(vec![(text.into(), Some(text.into()))], mode),
        (Scalar::Text | Scalar::Bytes(_) | Scalar::Opaque(_), Kind::String) => Datum::text(text),
        (Scalar::Bytes(_) | Scalar::Opaque(_), _) => Datum::Bytes(text.as_bytes().to_vec().into()),
        _ => return None,
    };
    Some(if is_array { Datum::List(vec![own]) } else { own })
}

impl Scalar {
    fn zero(self) -> Option<Datum<'static>> {
        let text = match self {
            Self::Temporal(temporal) => return temporal.zero(),
            Self::Shape(shape) => shape.zero(),
            Self::Bool | Self::Int | Self::Float | Self::Double | Self::Number(..) | Self::Money(..) => "0",
            Self::Text | Self::Bits | Self::Opaque(_) | Self::Hstore(_) | Self::Vector(_) => "",
            Self::SparseVector => "{}/0",
            Self::Bytes(_) => r"\x",
        };
        self.read(text.as_bytes()).map(|(datum, _)| datum)
    }

    fn read(self, bytes: &[u8]) -> Option<(Datum<'_>, Fit)> {
        let text = || str::from_utf8(bytes).ok();
        let datum = match self {
            Self::Text => Datum::Text(bytes.into()),
            Self::Bool => Datum::Bool([b"t", b"1"].iter().any(|yes| bytes == *yes)),
            Self::Int => Datum::Int(integer(bytes)?),
            Self::Float => Datum::Float(text()?.parse().ok()?),
            Self::Double => Datum::Double(text()?.parse().ok()?),
            Self::Bits => {
                let bits = &bytes[bytes.iter().take_while(|&&bit| bit == b'0').count()..];
                let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
                Datum::Bytes(bits.rchunks(8).map(byte).collect())
            }
            Self::Bytes(mode) => {
                let mut decoded = Vec::new();
                decode_bytes(bytes, &mut decoded)?;
                encode(decoded.into(), mode)
            }
            Self::Opaque(mode) => encode(bytes.into(), mode),
            Self::Number(mode, scale) => exact_number(bytes, mode, scale)?,
            Self::Money(mode, scale) => {
                exact_number(money(bytes, scale, &mut Vec::new())?, mode, Some(scale.into()))?.into_owned()
            }
            Self::Temporal(temporal) => return temporal.read(text()?),
            Self::Hstore(mode) => hstore(pairs(text()?)?, mode),
            Self::Shape(shape) => shape.read(text()?)?,
            Self::SparseVector => sparse_vector(text()?)?,
            Self::Vector(wide) => {
                let numbers = text()?.split(['[', ',', ']']).filter(|word| !word.is_empty());
                let element = if wide { Self::Double } else { Self::Float };
                Datum::List(numbers.map(|word| Some(element.read(word.as_bytes())?.0)).collect::<Option<_>>()?)
            }
        };
        Some((datum, Fit::Exact))
    }
}

/// Reads `{1:1.5,3:2}/5`. None if it has more dimensions than Debezium's 16 bits can count.
fn sparse_vector(text: &str) -> Option<Datum<'static>> {
    let (elements, dimensions) = text.strip_prefix('{')?.split_once("}/")?;
    let entry = |element: &str| {
        let (place, number) = element.split_once(':')?;
        Some((place.parse::<i16>().ok()?, number.parse().ok()?))
    };
    let mut entries: Vec<_> = elements.split_terminator(',').map(entry).collect::<Option<_>>()?;
    // In the order of a `HashMap` that was made for so many entries, and grew if they filled three quarters of it.
    let made = entries.len().next_power_of_two();
    let buckets = if entries.len() > made * 3 / 4 { made * 2 } else { made };
    entries.sort_by_key(|&(place, _)| place as usize % buckets);
    let pair = |(place, number): (i16, f64)| Datum::List(vec![Datum::Int(place.into()), Datum::Double(number)]);
    let entries = Datum::List(entries.into_iter().map(pair).collect());
    Some(Datum::List(vec![Datum::Int(dimensions.parse::<i16>().ok()?.into()), entries]))
}

/// Reads `"a"=>"b", "c"=>NULL`.
fn pairs(mut text: &str) -> Option<Vec<(String, Option<String>)>> {
    fn quoted(text: &str) -> Option<(String, &str)> {
        let (mut word, mut rest) = (String::new(), text.strip_prefix('"')?.chars());
        loop {
            match rest.next()? {
                '"' => return Some((word, rest.as_str())),
                '\\' => word.push(rest.next()?),
                other => word.push(other),
            }
        }
    }
    let mut pairs = Vec::new();
    while !text.is_empty() {
        let (key, rest) = quoted(text)?;
        let (value, rest) = match rest.strip_prefix("=>NULL") {
            Some(rest) => (None, rest),
            None => quoted(rest.strip_prefix("=>")?).map(|(value, rest)| (Some(value), rest))?,
        };
        pairs.push((key, value));
        text = rest.trim_start_matches(", ");
    }
    Some(pairs)
}

fn hstore(mut pairs: Vec<(String, Option<String>)>, mode: Hstore) -> Datum<'static> {
    java::hash_order(&mut pairs);
    let pairs = pairs.into_iter();
    match mode {
        Hstore::Json => Datum::text(pairs.collect::<serde_json::Value>().to_string()),
        Hstore::Map => Datum::Map(pairs.map(|(key, value)| (key, value.map_or(Datum::Null, Datum::text))).collect()),
    }
}
