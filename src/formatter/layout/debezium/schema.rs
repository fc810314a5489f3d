//! Kafka Connect's model of data, in which Debezium describes its messages.

use std::borrow::Cow;

pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub const DATE: &str = "org.apache.kafka.connect.data.Date";
pub const TIME: &str = "org.apache.kafka.connect.data.Time";
pub const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";
pub const MAP_ENTRY: &str = "io.confluent.connect.avro.MapEntry";

#[derive(Clone, Debug)]
pub struct Schema {
    pub kind: Kind,
    pub optional: bool,
    pub name: Option<String>,
    pub version: Option<i32>,
    pub doc: Option<Cow<'static, str>>,
    pub parameters: Vec<(Cow<'static, str>, String)>,
    pub default: Option<Datum<'static>>,
    /// The data has no schema, and this one only fits its present value.
    pub is_inferred: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Bytes,
    Array(Box<Schema>),
    /// Its keys are strings.
    Map(Box<Schema>),
    /// A map with other keys. It is a list of structs, each of a key and a value.
    Entries(Box<Schema>),
    Struct(Vec<(String, Schema)>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    Text(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    /// Plain digits, with as many after the point as the schema's scale.
    Decimal(Cow<'a, [u8]>),
    /// An array's elements, or a struct's fields.
    List(Vec<Datum<'a>>),
    Map(Vec<(String, Datum<'a>)>),
    /// JSON that is written as it stands, whatever the schema.
    Json(Vec<u8>),
    Shared(&'a Datum<'a>),
}

impl Kind {
    pub fn required(self) -> Schema {
        Schema {
            kind: self,
            optional: false,
            name: None,
            version: None,
            doc: None,
            parameters: vec![],
            default: None,
            is_inferred: false,
        }
    }

    pub fn optional(self) -> Schema {
        self.required().optional(true)
    }

    /// A type with a meaning, in its first version.
    pub fn named(self, name: &str) -> Schema {
        Schema { name: Some(name.into()), version: Some(1), ..self.required() }
    }

    pub fn of_fields<const N: usize>(fields: [(&str, Schema); N]) -> Self {
        Self::Struct(fields.map(|(name, schema)| (name.into(), schema)).into())
    }

    pub fn of_entries(key: Schema, value: Schema) -> Self {
        let entry = Self::of_fields([("key", key), ("value", value)]).required();
        Self::Entries(Schema { name: Some(MAP_ENTRY.into()), ..entry }.into())
    }

    pub fn is_container(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(_) | Self::Entries(_) | Self::Struct(_))
    }

    /// As Connect's JSON schemas spell it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Array(_) => "array",
            Self::Map(_) | Self::Entries(_) => "map",
            Self::Struct(_) => "struct",
        }
    }
}

impl Schema {
    pub fn optional(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    pub fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.parameters.push((parameter.into(), value.to_string()));
        self
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }

    pub fn parameter(&self, name: &str) -> Option<u32> {
        self.parameters.iter().find(|(known, _)| *known == name)?.1.parse().ok()
    }

    /// What a number stands for in milliseconds since 1970, if this is one of Connect's own types of time.
    pub fn millis(&self, number: i64) -> Option<i64> {
        match self.name.as_deref()? {
            DATE => Some(number.saturating_mul(86_400_000)),
            TIME | TIMESTAMP => Some(number),
            _ => None,
        }
    }

    /// The schema of the element, entry or field at this place.
    pub fn part(&self, place: usize) -> &Self {
        match &self.kind {
            Kind::Array(element) | Kind::Map(element) | Kind::Entries(element) => element,
            Kind::Struct(fields) => &fields[place].1,
            _ => unreachable!("only a container has parts"),
        }
    }

    /// Whether the datum, and each of its elements, is null only where that is allowed.
    pub fn admits(&self, datum: &Datum) -> bool {
        match (datum.own(), &self.kind) {
            (Datum::Null, _) => self.optional,
            (Datum::List(elements), Kind::Array(element)) => element.optional || !elements.contains(&Datum::Null),
            _ => true,
        }
    }

    /// One that admits everything.
    pub fn relaxed(mut self) -> Self {
        if let Kind::Array(element) = &mut self.kind {
            element.optional = true;
        }
        self.optional(true)
    }
}

impl<'a> Datum<'a> {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into().into_bytes().into())
    }

    /// The datum itself, if it is shared.
    pub fn own(&self) -> &Self {
        match self {
            Self::Shared(datum) => datum.own(),
            datum => datum,
        }
    }

    /// Whether an outbox takes it for no payload.
    pub fn is_empty(&self) -> bool {
        match self.own() {
            Self::Text(bytes) | Self::Bytes(bytes) => bytes.is_empty(),
            other => *other == Self::Null,
        }
    }

    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Null => Datum::Null,
            Self::Bool(value) => Datum::Bool(value),
            Self::Int(value) => Datum::Int(value),
            Self::Float(value) => Datum::Float(value),
            Self::Double(value) => Datum::Double(value),
            Self::Text(text) => Datum::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Datum::Bytes(bytes.into_owned().into()),
            Self::Decimal(digits) => Datum::Decimal(digits.into_owned().into()),
            Self::List(items) => Datum::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Map(entries) => {
                Datum::Map(entries.into_iter().map(|(key, value)| (key, value.into_owned())).collect())
            }
            Self::Json(text) => Datum::Json(text),
            Self::Shared(datum) => datum.clone().into_owned(),
        }
    }
}
