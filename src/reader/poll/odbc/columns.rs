//! Describes a column that is read through ODBC as the nearest of PostgreSQL's, which all layouts and targets know. Pure.

use std::sync::Arc;
use std::time::Duration;

use super::super::database::Field;
use crate::database::odbc::catalog::Index;
use crate::database::odbc::{self, Dialect, Product};
use crate::model::{Column, ColumnType, Declared, SourceType, SqlType};

/// Its form, and PostgreSQL's name, short name, id and modifier.
fn nearest(kind: &SqlType) -> (ColumnType, String, &'static str, u32, i32) {
    let plain = |form, name: &str, short, id| (form, name.into(), short, id, -1);
    let clock = |form, name: &str, zone: &str, short, id, digits: u32| match digits {
        0..6 => (form, format!("{name}({digits}) {zone} time zone"), short, id, digits as i32),
        _ => (form, format!("{name} {zone} time zone"), short, id, -1),
    };
    match *kind {
        SqlType::Bool => plain(ColumnType::Bool, "boolean", "bool", 16),
        SqlType::Year | SqlType::Integer { max: ..=32_767, .. } => plain(ColumnType::Int, "smallint", "int2", 21),
        SqlType::Integer { max, .. } if max <= i32::MAX.into() => plain(ColumnType::Int, "integer", "int4", 23),
        SqlType::Integer { max, .. } if max <= i64::MAX.into() => plain(ColumnType::Long, "bigint", "int8", 20),
        SqlType::Integer { .. } => nearest(&SqlType::Decimal(Some((20, 0)))),
        SqlType::Bits(bits) => nearest(&SqlType::integer(bits, true)),
        SqlType::Decimal(Some((digits, scale))) if (0..=digits).contains(&scale) => {
            let form = if digits <= 38 {
                ColumnType::Decimal { precision: digits as u8, scale: scale as u8 }
            } else {
                ColumnType::Numeric
            };
            (form, format!("numeric({digits},{scale})"), "numeric", 1700, (digits << 16 | scale) + 4)
        }
        SqlType::Decimal(_) => plain(ColumnType::Numeric, "numeric", "numeric", 1700),
        SqlType::Float { is_double: false, .. } => plain(ColumnType::Float, "real", "float4", 700),
        SqlType::Float { .. } => plain(ColumnType::Double, "double precision", "float8", 701),
        SqlType::Text { length: Some(most @ ..=16_383), is_padded } => {
            let (name, short, id) =
                if is_padded { ("character", "bpchar", 1042) } else { ("character varying", "varchar", 1043) };
            (ColumnType::Text, format!("{name}({most})"), short, id, most as i32 + 4)
        }
        SqlType::Binary { .. } => plain(ColumnType::Bytes, "bytea", "bytea", 17),
        SqlType::Date => plain(ColumnType::Date, "date", "date", 1082),
        SqlType::Time(digits) => clock(ColumnType::Time, "time", "without", "time", 1083, digits),
        SqlType::Timestamp(digits) => clock(ColumnType::Timestamp, "timestamp", "without", "timestamp", 1114, digits),
        SqlType::TimestampTz(digits) => {
            clock(ColumnType::TimestampTz, "timestamp", "with", "timestamptz", 1184, digits)
        }
        SqlType::Interval => plain(ColumnType::Interval, "interval", "interval", 1186),
        SqlType::Uuid => plain(ColumnType::Uuid, "uuid", "uuid", 2950),
        SqlType::Json { is_verbatim: true } => plain(ColumnType::Text, "json", "json", 114),
        SqlType::Json { .. } => plain(ColumnType::Text, "jsonb", "jsonb", 3802),
        SqlType::Array(ref element) if **element != SqlType::Other => {
            let (form, name, short, _, modifier) = nearest(element);
            (ColumnType::Array { element: form.into(), delimiter: b',' }, name + "[]", short, 0, modifier)
        }
        _ => plain(ColumnType::Text, "text", "text", 25),
    }
}

/// `key_place` is its place in the primary key, with the number of columns there.
pub fn published(column: &odbc::Column, key_place: Option<(usize, usize)>) -> Column {
    let (kind, name, short, id, modifier) = nearest(&column.kind);
    let declared =
        Declared { type_name: short.into(), modifier, required: column.required, key_place, ..Declared::default() };
    Column {
        name: column.name.clone(),
        kind,
        source_type: SourceType { name, id, modifier },
        in_identity: false,
        declared: Some(Arc::new(declared)),
        former_names: Vec::new(),
    }
}

/// SQLite has a moment in whichever spelling it was given, and compares it as text.
pub fn comparable(column: &odbc::Column, sql: String, product: Product) -> String {
    let is_moment = matches!(column.kind, SqlType::Timestamp(_) | SqlType::TimestampTz(_));
    if product != Product::Sqlite || !is_moment {
        return sql;
    }
    // Its functions round to milliseconds, so the fraction goes around them.
    let zone = format!("ltrim(substr({sql}, 21), '0123456789')");
    format!(
        "CASE substr({sql}, 20, 1) WHEN '.' THEN datetime(substr({sql}, 1, 19) || {zone}) \
         || rtrim(substr({sql}, 20, length({sql}) - 19 - length({zone})), '0') ELSE datetime({sql}) || '.' END"
    )
}

pub fn field(column: &odbc::Column, indexes: &[Index], dialect: Dialect) -> Field {
    let (product, name) = (dialect.product, column.reference(dialect));
    let operand = comparable(column, name.clone(), product);
    let leads = |index: &Index| !index.is_partial && index.columns.first() == Some(&column.name);
    let tick = match (&column.kind, product, &*column.sql_type) {
        (_, Product::SqlServer, "smalldatetime") => Duration::from_secs(60),
        (_, Product::SqlServer, "datetime") => Duration::from_millis(10),
        (_, Product::Sqlite | Product::Generic, _) => Duration::from_secs(1),
        (&SqlType::Timestamp(digits) | &SqlType::TimestampTz(digits), ..) => {
            Duration::from_micros(10_u64.pow(6_u32.saturating_sub(digits)))
        }
        _ => Duration::from_secs(1),
    };
    // A view and a query have no indexes, and their columns may be said to take NULL although none is.
    let is_table = !indexes.is_empty();
    Field {
        selected: column.selection(dialect).0,
        is_nullable: (is_table || column.required).then_some(!column.required),
        is_indexed: (is_table && operand == name).then(|| indexes.iter().any(leads)),
        tick,
        settled: column.is_rowversion(product).then(|| format!("{name} < MIN_ACTIVE_ROWVERSION()")),
        ..Field::named(operand)
    }
}
