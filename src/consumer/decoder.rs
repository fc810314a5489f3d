//! Tells from a message alone how it is encoded, so that topics written under earlier settings can be read too.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::fast::RandomState;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value as Json, json};

use crate::error::Result;
use crate::formatter::decode::{Datum, Parts, WriterSchema};
use crate::kafka::Record;
use crate::registry::Registry;

/// A message as JSON. Bytes that are not text are shown as `{"base64": …}`.
#[derive(Serialize)]
pub struct Decoded<'r> {
    pub topic: &'r str,
    pub partition: i32,
    pub offset: i64,
    pub key: Option<Box<RawValue>>,
    pub headers: Map<String, Json>,
    pub value: Option<Box<RawValue>>,
    /// Why a key or a value that looks like Avro is shown undecoded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

pub struct Decoder {
    registry: Registry,
    /// A schema is stored before its first message, so one that is missing stays missing.
    schemas: HashMap<u32, Result<WriterSchema, String>, RandomState>,
}

/// A key or a value, with the id of its schema if something says that it is Avro.
#[derive(Clone, Copy)]
struct Framed<'m> {
    bytes: &'m [u8],
    avro: Option<(u32, &'m [u8])>,
}

impl Decoder {
    pub fn new(registry: Registry) -> Self {
        Self { registry, schemas: HashMap::default() }
    }

    /// Fails only if the registry cannot be asked.
    pub fn decode<'r>(&mut self, record: &'r Record) -> Result<Decoded<'r>> {
        let headers: Vec<_> = record.headers().collect();
        let mut error = None;
        let [key, value] = self.unframe(record.key(), record.value(), &headers)?.map(|part| {
            let Framed { bytes, avro } = part?;
            Some(match avro.map(|avro| self.avro(avro)) {
                Some(Ok(datum)) => raw(&datum),
                Some(Err(why)) => {
                    error = Some(why);
                    raw(&base64(bytes))
                }
                None => verbatim(bytes).unwrap_or_else(|| raw(&text(bytes))),
            })
        });
        let headers = headers.iter().map(|(name, value)| (String::from_utf8_lossy(name).into(), text(value))).collect();
        let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
        Ok(Decoded { topic, partition, offset, key, headers, value, error })
    }

    /// Takes a schema that is not to be looked up.
    pub fn learn(&mut self, id: u32, text: &str) {
        self.schemas.insert(id, parse(id, text));
    }

    /// For a layout's decoder. A key or a value that is neither Avro nor JSON is text.
    pub fn parts<'m>(
        &'m mut self,
        key: Option<&'m [u8]>,
        value: Option<&'m [u8]>,
        headers: &'m [(&'m [u8], &'m [u8])],
    ) -> Result<Parts<'m>> {
        let framed = self.unframe(key, value, headers)?;
        let this = &*self;
        let [key, value] = framed.map(|part| {
            let Some(Framed { bytes, avro }) = part else { return Datum::Null };
            let datum = avro.map_or_else(|| Datum::from_json(bytes), |avro| this.avro(avro).ok());
            datum.unwrap_or_else(|| Datum::Text(String::from_utf8_lossy(bytes)))
        });
        Ok(Parts::new(key, value, headers))
    }

    /// As `parts`, with every digit of JSON's numbers. The inner error says why the message cannot be read.
    pub fn exact_parts<'m>(
        &'m mut self,
        key: Option<&'m [u8]>,
        value: Option<&'m [u8]>,
        headers: &'m [(&'m [u8], &'m [u8])],
    ) -> Result<Result<Parts<'m>, String>> {
        let [datum, value] = self.exact_datums(key, value, headers)?;
        let as_text = || Datum::Text(String::from_utf8_lossy(key.unwrap_or_default()));
        let value = value.and_then(|value| value.ok_or_else(|| "its value is neither Avro nor JSON".into()));
        Ok(value.map(|value| Parts::new(datum.ok().flatten().unwrap_or_else(as_text), value, headers)))
    }

    /// The key and the value. None stands for one that is neither Avro nor JSON.
    pub fn exact_datums<'m>(
        &'m mut self,
        key: Option<&'m [u8]>,
        value: Option<&'m [u8]>,
        headers: &[(&[u8], &[u8])],
    ) -> Result<[Result<Option<Datum<'m>>, String>; 2]> {
        let framed = self.unframe(key, value, headers)?;
        let this = &*self;
        Ok(framed.map(|part| match part {
            Some(Framed { avro: Some(avro), .. }) => this.avro(avro).map(Some),
            Some(Framed { bytes, .. }) => Ok(Datum::from_exact_json(bytes)),
            None => Ok(Some(Datum::Null)),
        }))
    }

    /// The ids of the key's schema and the value's, for those that say that they are Avro.
    pub fn schema_ids(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[(&[u8], &[u8])]) -> [Option<u32>; 2] {
        frames(key, value, headers).map(|part| Some(part?.avro?.0))
    }

    /// Finds the schemas' ids, and looks up those that are new.
    fn unframe<'m>(
        &mut self,
        key: Option<&'m [u8]>,
        value: Option<&'m [u8]>,
        headers: &[(&[u8], &[u8])],
    ) -> Result<[Option<Framed<'m>>; 2]> {
        let framed = frames(key, value, headers);
        for (id, _) in framed.iter().filter_map(|part| part.as_ref()?.avro) {
            if let Entry::Vacant(new) = self.schemas.entry(id) {
                let text = self.registry.schema(id)?.ok_or_else(|| format!("the registry has no schema {id}"));
                new.insert(text.and_then(|text| parse(id, &text)));
            }
        }
        Ok(framed)
    }

    fn avro<'m>(&'m self, (id, datum): (u32, &'m [u8])) -> Result<Datum<'m>, String> {
        let schema = self.schemas[&id].as_ref().map_err(String::clone)?;
        schema.read(datum).ok_or_else(|| format!("the bytes do not fit schema {id}"))
    }
}

fn frames<'m>(key: Option<&'m [u8]>, value: Option<&'m [u8]>, headers: &[(&[u8], &[u8])]) -> [Option<Framed<'m>>; 2] {
    let names = [
        ["cdc.key_schema", "apicurio.key.globalId", "apicurio.key.contentId"],
        ["cdc.schema", "apicurio.value.globalId", "apicurio.value.contentId"],
    ];
    [(key, names[0]), (value, names[1])].map(|(bytes, [ours, global, content])| {
        let id = headers.iter().rev().find_map(|&(name, id)| match id {
            _ if name == ours.as_bytes() => str::from_utf8(id).ok()?.parse().ok(),
            &[0, 0, 0, 0, a, b, c, d] if name == global.as_bytes() || name == content.as_bytes() => {
                Some(u32::from_be_bytes([a, b, c, d]))
            }
            _ => None,
        });
        let avro = match (id, bytes?) {
            (Some(id), datum) => Some((id, datum)),
            // No schema has the id 0, so this is Apicurio's prefix, which has eight bytes for the id.
            (None, &[0, 0, 0, 0, 0, a, b, c, d, ref datum @ ..]) => Some((u32::from_be_bytes([a, b, c, d]), datum)),
            (None, &[0, a, b, c, d, ref datum @ ..]) => Some((u32::from_be_bytes([a, b, c, d]), datum)),
            (None, _) => None,
        };
        Some(Framed { bytes: bytes?, avro })
    })
}

fn parse(id: u32, text: &str) -> Result<WriterSchema, String> {
    WriterSchema::parse(text).ok_or_else(|| format!("schema {id} is no Avro schema"))
}

/// A JSON object or array as it stands, to the last digit, but on one line. JSON has line breaks only between tokens.
fn verbatim(bytes: &[u8]) -> Option<Box<RawValue>> {
    let json: &RawValue = serde_json::from_slice(bytes).ok()?;
    json.get().starts_with(['{', '[']).then(|| RawValue::from_string(json.get().replace(['\n', '\r'], " ")).ok())?
}

fn text(bytes: &[u8]) -> Json {
    str::from_utf8(bytes).map_or_else(|_| base64(bytes), Json::from)
}

fn base64(bytes: &[u8]) -> Json {
    json!({"base64": BASE64_STANDARD.encode(bytes)})
}

fn raw(json: &impl Serialize) -> Box<RawValue> {
    to_raw_value(json).expect("JSON serializes")
}
