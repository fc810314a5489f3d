//! Reads the schemas of Kafka Connect, as its JSON carries them or as its Avro converter registers them. Pure.

use std::sync::Arc;

use serde_json::Value as Json;

use super::row_reader::RowReader;
use super::text::Form;
use crate::formatter::debezium::UTC_MICROS;
use crate::model::{ColumnShape, Dialect, Origin, TableName, TableShape};

/// The branch of an Avro union that is not null.
pub fn non_null(schema: &Json) -> &Json {
    schema.as_array().and_then(|branches| branches.iter().find(|branch| *branch != "null")).unwrap_or(schema)
}

fn field_name(field: &Json) -> Option<&str> {
    field.get("field").unwrap_or(&field["name"]).as_str()
}

/// In Connect's JSON a field is its own schema.
fn schema_of(field: &Json) -> &Json {
    if field.get("field").is_some() { field } else { non_null(&field["type"]) }
}

/// The record of a row: the one in an envelope, or else the whole.
pub fn row_of(schema: &Json) -> Option<&Json> {
    let schema = non_null(schema);
    let fields = schema["fields"].as_array()?;
    let field = |name| fields.iter().find(|field| field_name(field) == Some(name));
    let before = field("before").filter(|_| field("after").is_some() && field("op").is_some());
    Some(before.map(schema_of).filter(|row| row["fields"].is_array()).unwrap_or(schema))
}

/// `whole` is the schema that `row` is part of. With `keeps_marks`, the field that marks a delete is a column.
pub(super) fn reader(row: &Json, whole: &Json, keeps_marks: bool) -> Option<RowReader> {
    let (mut columns, mut fields) = (Vec::new(), Vec::new());
    for field in row["fields"].as_array()?.iter().filter(|field| keeps_marks || field_name(field) != Some("__deleted"))
    {
        let (name, (sql_type, form)) = (field_name(field)?, read_type(schema_of(field), whole));
        let required = field.get("optional").map_or(!field["type"].is_array(), |optional| optional == false);
        columns.push(ColumnShape { required, ..ColumnShape::new(name, &sql_type) });
        fields.push((name.into(), form));
    }
    let (name, key) = (TableName::new("", ""), Vec::new());
    let shape = TableShape { name, origin: Origin::Connect, dialect: Dialect::Postgres, columns, key };
    Some(RowReader { shape: Arc::new(shape), fields })
}

/// Avro spells a record out only once.
fn definition<'s>(name: &str, within: &'s Json) -> Option<&'s Json> {
    match within {
        Json::Object(record) if record.contains_key("fields") && within["name"].as_str() == name.rsplit('.').next() => {
            Some(within)
        }
        Json::Object(record) => record.values().find_map(|inner| definition(name, inner)),
        Json::Array(items) => items.iter().find_map(|inner| definition(name, inner)),
        _ => None,
    }
}

/// The nearest of PostgreSQL's types, and how the values are written.
fn read_type(schema: &Json, whole: &Json) -> (String, Form) {
    let is_reference = |name: &&str| sql_type_of_avro(schema).is_none() && !name.is_empty();
    let schema = schema.as_str().filter(is_reference).and_then(|name| definition(name, whole)).unwrap_or(schema);
    let parameter = |name: &str| {
        let parameters = schema.get("connect.parameters").unwrap_or(&schema["parameters"]);
        parameters[name].as_str().and_then(|text| text.parse::<i32>().ok())
    };
    let logical = schema.get("connect.name").unwrap_or(&schema["name"]).as_str().unwrap_or_default();
    let short = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."]
        .iter()
        .find_map(|it| logical.strip_prefix(it));
    let (sql_type, form) = match short.unwrap_or_default() {
        "Decimal" => {
            let scale = parameter("scale").unwrap_or(0);
            let limits = parameter("connect.decimal.precision")
                .filter(|&digits| (0..=digits).contains(&scale) && digits <= 1000);
            return (
                limits.map_or("numeric".into(), |digits| format!("numeric({digits},{scale})")),
                Form::Decimal { scale },
            );
        }
        _ if logical == UTC_MICROS => ("timestamp with time zone", Form::Timestamp { digits: 6 }),
        "VariableScaleDecimal" => ("numeric", Form::VariableDecimal),
        "Date" => ("date", Form::Days),
        "Time" => ("time(3) without time zone", Form::Time { digits: 3 }),
        "MicroTime" => ("time without time zone", Form::Time { digits: 6 }),
        "NanoTime" => ("time without time zone", Form::Time { digits: 9 }),
        "Timestamp" => ("timestamp(3) without time zone", Form::Timestamp { digits: 3 }),
        "MicroTimestamp" => ("timestamp without time zone", Form::Timestamp { digits: 6 }),
        "NanoTimestamp" => ("timestamp without time zone", Form::Timestamp { digits: 9 }),
        "IsoDate" => ("date", Form::Iso),
        "IsoTime" => ("time without time zone", Form::Iso),
        "IsoTimestamp" => ("timestamp without time zone", Form::Iso),
        "ZonedTimestamp" => ("timestamp with time zone", Form::Iso),
        "ZonedTime" => ("time with time zone", Form::Published),
        "MicroDuration" => ("interval", Form::Duration),
        "Interval" => ("interval", Form::Published),
        "Uuid" => ("uuid", Form::Published),
        "Json" => ("json", Form::Json),
        "Bits" => ("bit varying", Form::Bits { length: parameter("length").filter(|&length| length < i32::MAX) }),
        _ if schema["type"] == "array" => match read_type(non_null(&schema["items"]), whole) {
            (element, form) if !element.ends_with("[]") => return (element + "[]", Form::Array(form.into())),
            _ => ("json", Form::Json),
        },
        _ => {
            return sql_type_of_avro(schema)
                .map_or(("json".into(), Form::Json), |sql_type| (sql_type, Form::Published));
        }
    };
    (sql_type.into(), form)
}

/// The nearest of PostgreSQL's types to one of Avro's or Connect's own. None for a record or a map.
pub fn sql_type_of_avro(schema: &Json) -> Option<String> {
    let word = schema.get("connect.type").or(schema.get("type")).unwrap_or(schema).as_str()?;
    let sql_type = match (word, schema["logicalType"].as_str().unwrap_or_default()) {
        ("array", _) => return Some(sql_type_of_avro(non_null(&schema["items"]))? + "[]"),
        (_, "decimal") => {
            return Some(format!(
                "numeric({},{})",
                schema["precision"].as_u64()?,
                schema["scale"].as_u64().unwrap_or(0)
            ));
        }
        (_, "date") => "date",
        (_, "time-millis" | "time-micros") => "time without time zone",
        (_, "local-timestamp-millis" | "local-timestamp-micros") => "timestamp without time zone",
        (_, "timestamp-millis" | "timestamp-micros") => "timestamp with time zone",
        (_, "uuid") => "uuid",
        ("boolean", _) => "boolean",
        ("int8" | "int16", _) => "smallint",
        ("int" | "int32", _) => "integer",
        ("long" | "int64", _) => "bigint",
        ("float" | "float32", _) => "real",
        ("double" | "float64", _) => "double precision",
        ("string" | "enum", _) => "text",
        ("bytes" | "fixed", _) => "bytea",
        _ => return None,
    };
    Some(sql_type.into())
}
