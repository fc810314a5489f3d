//! Reads Avro's own JSON encoding, in which a union names its branch and bytes are the characters up to U+00FF.

use apache_avro::schema::{InnerDecimalSchema, UuidSchema};
use apache_avro::types::Value;
use apache_avro::{Decimal, Schema};
use serde_json::Value as Json;

use super::avro::Writer;

/// None if the JSON does not fit the schema.
pub fn read(writer: &Writer, json: Json, schema: &Schema) -> Option<Value> {
    let int = |json: &Json| i32::try_from(json.as_i64()?).ok();
    let float = |json: &Json| json.as_f64().or_else(|| json.as_str()?.parse().ok());
    let bytes = |text: &str| text.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<_>>>();
    Some(match (writer.resolve(schema)?, json) {
        (Schema::Union(union), json) => {
            let (name, json) = match json {
                Json::Null => ("null".into(), Json::Null),
                Json::Object(branch) if branch.len() == 1 => branch.into_iter().next()?,
                _ => return None,
            };
            let index = union.variants().iter().position(|variant| branch_name(variant) == name)?;
            Value::Union(index as u32, Box::new(read(writer, json, &union.variants()[index])?))
        }
        (Schema::Record(record), Json::Object(mut values)) => {
            let fields = record.fields.iter().map(|field| {
                Some((field.name.clone(), read(writer, values.get_mut(&field.name)?.take(), &field.schema)?))
            });
            Value::Record(fields.collect::<Option<_>>()?)
        }
        (Schema::Array(array), Json::Array(items)) => {
            Value::Array(items.into_iter().map(|item| read(writer, item, &array.items)).collect::<Option<_>>()?)
        }
        (Schema::Map(map), Json::Object(entries)) => Value::Map(
            entries
                .into_iter()
                .map(|(key, json)| Some((key, read(writer, json, &map.types)?)))
                .collect::<Option<_>>()?,
        ),
        (Schema::Null, Json::Null) => Value::Null,
        (Schema::Boolean, Json::Bool(flag)) => Value::Boolean(flag),
        (Schema::String | Schema::Enum(_) | Schema::Uuid(UuidSchema::String), Json::String(text)) => {
            Value::String(text)
        }
        (Schema::Bytes | Schema::Fixed(_), Json::String(text)) => Value::Bytes(bytes(&text)?),
        (Schema::Decimal(_), Json::String(text)) => Value::Decimal(Decimal::new(bytes(&text)?).ok()?),
        (Schema::Int, json) => Value::Int(int(&json)?),
        (Schema::Long, json) => Value::Long(json.as_i64()?),
        (Schema::Float, json) => Value::Float(float(&json)? as f32),
        (Schema::Double, json) => Value::Double(float(&json)?),
        (Schema::Date, json) => Value::Date(int(&json)?),
        (Schema::TimeMillis, json) => Value::TimeMillis(int(&json)?),
        (Schema::TimeMicros, json) => Value::TimeMicros(json.as_i64()?),
        (Schema::TimestampMillis, json) => Value::TimestampMillis(json.as_i64()?),
        (Schema::TimestampMicros, json) => Value::TimestampMicros(json.as_i64()?),
        (Schema::LocalTimestampMillis, json) => Value::LocalTimestampMillis(json.as_i64()?),
        (Schema::LocalTimestampMicros, json) => Value::LocalTimestampMicros(json.as_i64()?),
        _ => return None,
    })
}

/// A logical type goes by the name of the type that carries it.
fn branch_name(schema: &Schema) -> String {
    let name = match schema {
        Schema::Null => "null",
        Schema::Boolean => "boolean",
        Schema::Int | Schema::Date | Schema::TimeMillis => "int",
        Schema::Long
        | Schema::TimeMicros
        | Schema::TimestampMillis
        | Schema::TimestampMicros
        | Schema::LocalTimestampMillis
        | Schema::LocalTimestampMicros => "long",
        Schema::Float => "float",
        Schema::Double => "double",
        Schema::Bytes => "bytes",
        Schema::Decimal(decimal) if matches!(decimal.inner, InnerDecimalSchema::Bytes) => "bytes",
        Schema::String | Schema::Uuid(UuidSchema::String) => "string",
        Schema::Array(_) => "array",
        Schema::Map(_) => "map",
        named => return named.name().map(|name| name.fullname(None)).unwrap_or_default(),
    };
    name.into()
}
