//! Puts a message that a target has read through Connect's transforms.
//!
//! The message becomes Connect's data, as its converters would make it. What the transforms change is written again as
//! Connect's JSON, which targets read.

use std::collections::HashMap;

use apache_avro::BigDecimal;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;

use super::envelope::Case;
use super::node::{Event, Mismatch, Node, Record, Slot, When};
use super::schema::{DECIMAL, Datum, Kind, Schema};
use super::transforms::{self, Chain};
use super::{foreign_schema, json, text};
use crate::config::TransformStep;
use crate::formatter::decode::Datum as Read;

/// Beyond what any database has. A decimal is spelled out in full.
const LARGEST_SCALE: u32 = 20_000;

/// One that is Avro comes with the id of its schema, and one that is plain text is `Err`.
type Part<'m> = Result<(&'m Read<'m>, Option<u32>), &'m [u8]>;

pub struct Incoming<'m> {
    pub topic: &'m str,
    /// The partition and the offset.
    pub place: (i32, i64),
    pub timestamp: Option<i64>,
    /// The key and the value.
    pub parts: [Part<'m>; 2],
    /// For each: it is to be written as JSON, even if no step changes it.
    pub rewrites: [bool; 2],
    pub headers: &'m [(&'m [u8], &'m [u8])],
}

pub struct Transformed {
    pub topic: String,
    /// The key and the value. The outer None stands for one that is as it was.
    pub parts: [Option<Option<Vec<u8>>>; 2],
    pub headers: Vec<(String, Vec<u8>)>,
}

#[derive(Default)]
pub struct Transformer {
    avro: HashMap<u32, Result<Schema, Mismatch>>,
}

impl Transformer {
    pub fn knows(&self, id: u32) -> bool {
        self.avro.contains_key(&id)
    }

    pub fn learn(&mut self, id: u32, text: &str) {
        let schema = serde_json::from_str(text).ok().and_then(|json| foreign_schema::of_avro(&json));
        self.avro
            .insert(id, schema.ok_or_else(|| format!("schema {id} has a union of several types, or holds itself")));
    }

    /// None for a message that is dropped.
    pub fn apply(&self, steps: &[TransformStep], message: &Incoming<'_>) -> Result<Option<Transformed>, Mismatch> {
        let [key, value] = message.parts.map(|part| self.node(part));
        let header = |&(name, value): &(&[u8], &[u8])| {
            let text = Node::Leaf(Kind::String.required(), Slot::Constant(Datum::Text(value.to_vec().into())));
            (String::from_utf8_lossy(name).into(), text)
        };
        let headers = message.headers.iter().map(header).collect();
        let record = Record { topic: message.topic.into(), key: key?, value: value?, headers, emptied_by: None };
        let times = message.timestamp.map_or_else(Vec::new, |millis| transforms::times(steps, millis));
        let (case, mut chain) = (case(&record), Chain::new(steps, &times).at(message.place, message.timestamp));
        let Some(Record { topic, key, value, headers, .. }) = chain.apply(record, case)? else { return Ok(None) };

        let (event, mut parts) = (Event::default(), [None, None]);
        for (place, node) in [key, value].iter().enumerate() {
            if chain.edited[place] || message.rewrites[place] {
                parts[place] = Some(node.as_ref().map(|node| write(node, &event)).transpose()?);
            }
        }
        let mut written = Vec::new();
        for (name, node) in headers {
            let (datum, mut out) = (node.datum(&event)?, Vec::new());
            if *datum.own() != Datum::Null {
                text::header(&node.schema(), &datum, &mut out);
                written.push((name, out));
            }
        }
        Ok(Some(Transformed { topic, parts, headers: written }))
    }

    fn node(&self, part: Result<(&Read<'_>, Option<u32>), &[u8]>) -> Result<Option<Node>, Mismatch> {
        let unfit = || "its data does not fit its schema".to_owned();
        match part {
            Err(text) => Ok(Some(Node::text(&String::from_utf8_lossy(text), true))),
            Ok((Read::Null, _)) => Ok(None),
            Ok((read, Some(id))) => typed(self.avro[&id].as_ref()?, read).ok_or_else(unfit).map(Some),
            Ok((read, None)) => match (read.fields().map(<[_]>::len), read.get("schema"), read.get("payload")) {
                (Some(2), Some(Read::Null), Some(payload)) => self.node(Ok((payload, None))),
                (Some(2), Some(schema), Some(payload)) if schema.get("type").is_some() => {
                    let schema = foreign_schema::of_json(schema, &|schema, default| datum(schema, default));
                    typed(&schema.ok_or("its schema is none of Connect's")?, payload).ok_or_else(unfit).map(Some)
                }
                _ => Ok(Some(inferred(read))),
            },
        }
    }
}

fn case(record: &Record) -> Option<Case> {
    let Some(value) = &record.value else { return Some(Case::Tombstone) };
    let Node::Leaf(_, Slot::Constant(Datum::Text(op))) = value.field("op")? else { return None };
    match &**op {
        b"c" | b"r" => Some(Case::Insert),
        b"u" => Some(Case::Update),
        b"d" => Some(Case::Delete),
        b"t" => Some(Case::Truncate),
        _ => None,
    }
}

fn write(node: &Node, event: &Event<'_>) -> Result<Vec<u8>, Mismatch> {
    let schema = node.schema();
    let mut out = if schema.is_inferred { Vec::new() } else { json::opening(&schema, false) };
    json::datum(&schema, &node.datum(event)?, false, &mut out);
    out.extend((!schema.is_inferred).then_some(b'}'));
    Ok(out)
}

fn typed(schema: &Schema, read: &Read<'_>) -> Option<Node> {
    let Kind::Struct(fields) = &schema.kind else {
        return Some(Node::Leaf(schema.clone(), Slot::Constant(datum(schema, read)?)));
    };
    let when = if read.is_null() { When::Never } else { read.fields().map(|_| When::Always)? };
    let fields = fields.iter().map(|(name, field)| Some((name.clone(), typed(field, &read[name])?)));
    let (name, version, optional) = (schema.name.clone(), schema.version, schema.optional);
    let (doc, parameters) = (schema.doc.clone(), schema.parameters.clone());
    let head = Schema { name, version, optional, doc, parameters, ..Kind::Struct(Vec::new()).required() };
    Some(Node::Struct(head, when, fields.collect::<Option<_>>()?))
}

fn datum(schema: &Schema, read: &Read<'_>) -> Option<Datum<'static>> {
    let list = |items: Option<Vec<_>>| items.map(Datum::List);
    Some(match (&schema.kind, read) {
        (_, Read::Null) => Datum::Null,
        (Kind::Boolean, &Read::Bool(flag)) => Datum::Bool(flag),
        (Kind::Int8 | Kind::Int16 | Kind::Int32 | Kind::Int64, _) => Datum::Int(match *read {
            Read::Integer(number) => number.try_into().ok()?,
            Read::Date(days) => days.into(),
            Read::Clock(_, unit, micros) => unit.count(micros),
            _ => return None,
        }),
        (Kind::Float, &Read::Float(number)) => Datum::Float(number),
        (Kind::Double, &Read::Double(number)) => Datum::Double(number),
        (Kind::Float, _) => Datum::Float(numeral(read)?.parse().ok()?),
        (Kind::Double, _) => Datum::Double(numeral(read)?.parse().ok()?),
        (Kind::String, Read::Text(text)) => Datum::text(&**text),
        (Kind::Bytes, _) => bytes(schema, read)?,
        (Kind::Array(element), Read::Array(items)) => list(items.iter().map(|item| datum(element, item)).collect())?,
        (Kind::Entries(entry), Read::Array(items)) => {
            let pair = |item: &Read<'_>| match item.items() {
                [key, value] => Some(Datum::List(vec![datum(entry.part(0), key)?, datum(entry.part(1), value)?])),
                _ => datum(entry, item),
            };
            list(items.iter().map(pair).collect())?
        }
        (Kind::Map(value), Read::Record(entries)) => {
            let entries = entries.iter().map(|(key, item)| Some((key.to_string(), datum(value, item)?)));
            Datum::Map(entries.collect::<Option<_>>()?)
        }
        (Kind::Struct(fields), Read::Record(_)) => {
            list(fields.iter().map(|(name, field)| datum(field, &read[name])).collect())?
        }
        _ => return None,
    })
}

/// JSON has NaN and the infinities as text.
fn numeral(read: &Read<'_>) -> Option<String> {
    match read {
        Read::Integer(number) => Some(number.to_string()),
        Read::Numeral(digits) => Some((*digits).into()),
        other => other.as_str().map(Into::into),
    }
}

fn bytes(schema: &Schema, read: &Read<'_>) -> Option<Datum<'static>> {
    let scale = schema.parameter("scale").filter(|&scale| schema.is(DECIMAL) && scale <= LARGEST_SCALE).map(i64::from);
    let decimal = |number: BigDecimal| Datum::Decimal(number.to_plain_string().into_bytes().into());
    let bytes = match read {
        Read::Bytes(bytes) | Read::Decimal { unscaled: bytes, .. } => bytes.to_vec(),
        Read::Text(text) => BASE64_STANDARD.decode(&**text).ok()?,
        number => {
            let number: BigDecimal = numeral(number)?.parse().ok()?;
            let is_short = number.fractional_digit_count().abs() <= LARGEST_SCALE.into();
            let scaled = number.with_scale(scale.filter(|_| is_short)?);
            return (scaled == number).then(|| decimal(scaled));
        }
    };
    Some(match scale {
        Some(scale) => decimal(BigDecimal::new(BigInt::from_signed_bytes_be(&bytes), scale)),
        None => Datum::Bytes(bytes.into()),
    })
}

/// Arrays, and numbers that are no integers of 64 bits, stay as they were written.
fn inferred(read: &Read<'_>) -> Node {
    let as_written = || Datum::Json(serde_json::to_vec(read).expect("it was JSON"));
    match read {
        Read::Null => Node::inferred(Kind::String, Datum::Null),
        &Read::Bool(flag) => Node::inferred(Kind::Boolean, Datum::Bool(flag)),
        &Read::Integer(number) if i64::try_from(number).is_ok() => {
            Node::inferred(Kind::Int64, Datum::Int(number as i64))
        }
        Read::Text(text) => Node::inferred(Kind::String, Datum::text(&**text)),
        Read::Array(_) => Node::inferred(Kind::Array(Kind::String.optional().into()), as_written()),
        Read::Record(fields) => {
            let mut node = Node::of_fields(None, None, fields.iter().map(|(name, field)| (&**name, inferred(field))));
            node.head().is_inferred = true;
            node
        }
        _ => Node::inferred(Kind::Double, as_written()),
    }
}

#[cfg(test)]
mod tests;
