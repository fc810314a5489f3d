//! A column's type as Debezium's connectors know it, which follows their JDBC drivers.

use crate::config::{DebeziumConnector, FormatSettings};
use crate::model::{Column, Declared};

/// The length that PostgreSQL's driver gives a type without one.
const UNLIMITED: usize = i32::MAX as usize;

pub struct SourceType {
    pub name: String,
    pub length: Option<usize>,
    scale: Option<usize>,
}

impl SourceType {
    pub fn parameters(&self, column: &str) -> Vec<(&'static str, String)> {
        let parameters = [
            ("__debezium.source.column.type", Some(self.name.to_uppercase())),
            ("__debezium.source.column.length", self.length.map(|length| length.to_string())),
            ("__debezium.source.column.scale", self.scale.map(|scale| scale.to_string())),
            ("__debezium.source.column.name", Some(column.into())),
        ];
        parameters.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
    }
}

pub fn of(column: &Column, settings: &FormatSettings<'_>) -> SourceType {
    match column.declared.as_deref() {
        Some(declared) if settings.debezium_connector == DebeziumConnector::Postgresql => of_postgres(declared),
        Some(declared) => of_mysql(declared),
        None => SourceType { name: column.source_type.name.clone(), length: None, scale: None },
    }
}

fn of_postgres(declared: &Declared) -> SourceType {
    let modifier = usize::try_from(declared.modifier).ok();
    // The longest text of a time: its whole seconds, and its fraction with the point.
    let clock = |whole: usize| modifier.map_or((whole + 7, 6), |digits| (whole + digits + digits.min(1), digits));
    let (length, scale) = match (&*declared.type_name, modifier) {
        ("bool" | "char", _) => (1, 0),
        ("int2", _) => (5, 0),
        ("int4" | "oid", _) => (10, 0),
        ("int8", _) => (19, 0),
        ("float4", _) => (8, 8),
        ("float8", _) => (17, 17),
        ("numeric", Some(packed @ 4..)) => ((packed - 4) >> 16, (packed - 4) & 0xffff),
        ("numeric", _) => (131_089, 0),
        ("bpchar" | "varchar", Some(bytes @ 4..)) => (bytes - 4, 0),
        ("bit" | "varbit" | "vector" | "halfvec" | "sparsevec", Some(length)) => (length, 0),
        ("date", _) => (13, 0),
        ("time", _) => clock(8),
        ("timetz", _) => clock(14),
        ("timestamp", _) => clock(22),
        ("timestamptz", _) => clock(28),
        ("interval", _) => (49, modifier.map_or(6, |packed| packed & 0xffff)),
        _ => (UNLIMITED, 0),
    };
    let counts = declared.default.as_ref().is_some_and(|sql| sql.contains("nextval("));
    let name = match &*declared.own_type_name {
        "int2" if counts => "smallserial",
        "int4" if counts => "serial",
        "int8" if counts => "bigserial",
        own => own,
    };
    SourceType { name: name.into(), length: Some(length), scale: Some(scale) }
}

fn of_mysql(declared: &Declared) -> SourceType {
    let (name, sql) = (&declared.type_name, &declared.own_type_name);
    let (length, scale) = match &**name {
        "enum" => (Some(1), None),
        "set" => (Some((2 * declared.labels.len()).saturating_sub(1)), None),
        _ => (declared.modifier.try_into().ok(), sql.split([',', ')']).nth(1).and_then(|scale| scale.parse().ok())),
    };
    let is_padded = declared.labels.is_empty() && sql.ends_with(" zerofill");
    SourceType { name: if is_padded { format!("{name} zerofill") } else { name.clone() }, length, scale }
}
