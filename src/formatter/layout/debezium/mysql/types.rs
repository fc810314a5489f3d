//! Debezium's schema for each type of MySQL and MariaDB.

use super::super::geometry::Shape;
use super::super::modes::{binary, decimal};
use super::super::schema::{Kind, Schema};
use super::super::temporal::{Temporal, Unit};
use super::super::{Mapping, Reading};
use super::defaults;
use super::values::Scalar;
use crate::config::{Booleans, Decimals, FormatSettings, Times, Unsigned};
use crate::model::{Column, ColumnType, Declared};

/// `full_name` is `database.table.column`.
pub fn mapping(column: &Column, full_name: &str, settings: &FormatSettings<'_>) -> Mapping {
    let undeclared = Declared { modifier: -1, ..Declared::default() };
    let declared = column.declared.as_deref().unwrap_or(&undeclared);
    let is_flag = |rule: &Booleans| rule.columns.matches(full_name) && (rule.any_width || declared.modifier == 1);
    let (scalar, mut schema) =
        match declared.type_name.starts_with("tinyint") && settings.debezium.booleans.iter().any(is_flag) {
            true => (Scalar::Flag, Kind::Boolean.required()),
            false => known(column, declared, settings),
        };
    schema.optional = !declared.required;
    schema.default = declared.default.as_ref().and_then(|sql| defaults::datum(sql, scalar, declared));
    let filler =
        schema.default.clone().filter(|_| declared.required).unwrap_or_else(|| scalar.filler(declared.required));
    Mapping { schema, filler, placeholder: None, reading: Reading::Mysql(scalar) }
}

/// Whether Debezium's snapshots spell the column's values otherwise, or no comparison has shown how it writes them.
pub fn differs(column: &Column) -> bool {
    column
        .declared
        .as_ref()
        .is_some_and(|declared| ["json", "vector", "inet4", "inet6"].contains(&&*declared.type_name))
}

fn known(column: &Column, declared: &Declared, settings: &FormatSettings<'_>) -> (Scalar, Schema) {
    let (style, width) = (settings.debezium, usize::try_from(declared.modifier).ok());
    let number = |mode, (precision, scale)| (Scalar::Number(mode, scale), decimal(mode, Some((precision, scale))));
    // These connectors have no mode in which a TIME counts milliseconds.
    let times = if style.times == Times::Adaptive { Times::AdaptiveTimeMicroseconds } else { style.times };
    let unit = |is_time| Unit::of(times, is_time, width.unwrap_or(0));
    let dated = |temporal: Temporal| (Scalar::Dated(temporal), temporal.schema());
    let whole = |kind: Kind| (Scalar::Int, kind.required());
    let text = |name: &str| Kind::String.named(&format!("io.debezium.data.{name}"));
    let choice = |name| (Scalar::Text, text(name).with("allowed", allowed(&declared.labels)));
    match (&column.kind, &*declared.type_name) {
        (ColumnType::Bool, _) => (Scalar::Bit, Kind::Boolean.required()),
        (ColumnType::Int, "year") => (Scalar::Int, Kind::Int32.named("io.debezium.time.Year")),
        (ColumnType::Int, "tinyint") if style.version.number >= (3, 7) => whole(Kind::Int8),
        (ColumnType::Int, "tinyint" | "tinyint unsigned" | "smallint") => whole(Kind::Int16),
        (ColumnType::Int, _) => whole(Kind::Int32),
        (ColumnType::Long, _) => whole(Kind::Int64),
        _ if column.is_wide_integer() => match style.unsigned_bigints {
            Unsigned::Long => (Scalar::Wrapped, Kind::Int64.required()),
            Unsigned::Precise => number(Decimals::Decimal, (20, 0)),
        },
        (ColumnType::Float, _) if width.is_some() => (Scalar::Widened, Kind::Double.required()),
        (ColumnType::Float, _) => (Scalar::Float, Kind::Float.required()),
        (ColumnType::Double, _) => (Scalar::Double, Kind::Double.required()),
        (ColumnType::Decimal { .. } | ColumnType::Numeric, _) => match size(&column.source_type.name) {
            Some(size) => number(settings.formatter.decimals, size),
            None => (Scalar::Text, Kind::String.required()),
        },
        (ColumnType::Date, _) => dated(Temporal::Date(unit(false))),
        (ColumnType::Timestamp, _) => dated(Temporal::Timestamp(unit(false))),
        (ColumnType::TimestampTz, _) => dated(Temporal::Zoned(width.unwrap_or(0))),
        (ColumnType::Time, _) => (Scalar::Span(Temporal::Time(unit(true))), Temporal::Time(unit(true)).schema()),
        (ColumnType::Bytes, "bit") => {
            let bits = width.unwrap_or(64);
            (Scalar::Bits(bits.div_ceil(8)), Kind::Bytes.named("io.debezium.data.Bits").with("length", bits))
        }
        (ColumnType::Bytes, "point") => (Scalar::Shape(Shape::Point), Shape::Point.schema()),
        (ColumnType::Bytes, _) if column.source_type.name == "geometry" => {
            (Scalar::Shape(Shape::Geometry), Shape::Geometry.schema())
        }
        (ColumnType::Bytes, "vector") => {
            (Scalar::Vector, Kind::Array(Kind::Float.required().into()).named("io.debezium.data.FloatVector"))
        }
        (ColumnType::Bytes, _) => (Scalar::Bytes(style.binary), binary(style.binary)),
        (ColumnType::Uuid, _) => (Scalar::Text, text("Uuid")),
        (_, "json") => (Scalar::Json, text("Json")),
        (_, "enum") => choice("Enum"),
        (_, "set") => choice("EnumSet"),
        _ => (Scalar::Text, Kind::String.required()),
    }
}

/// Of `decimal(9,2)`.
fn size(sql: &str) -> Option<(usize, usize)> {
    let (precision, scale) = sql.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    precision.parse().ok().zip(scale.parse().ok())
}

/// Debezium escapes the labels as SQL has them, so a backslash is doubled twice.
fn allowed(labels: &[String]) -> String {
    labels.iter().map(|label| label.replace('\\', r"\\\\").replace(',', r"\,")).collect::<Vec<_>>().join(",")
}
