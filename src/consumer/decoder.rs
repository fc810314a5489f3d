//! Tells from a message alone how it is encoded, so that topics written under earlier settings can be read too.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value as Json, json};

use super::avro::Writer;
use crate::error::Result;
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
    writers: HashMap<u32, Result<Writer, String>>,
}

impl Decoder {
    pub fn new(registry: Registry) -> Self {
        Self { registry, writers: HashMap::new() }
    }

    /// Fails only if the registry cannot be asked.
    pub fn decode<'r>(&mut self, record: &'r Record) -> Result<Decoded<'r>> {
        let mut error = None;
        let mut part = |bytes: Option<&[u8]>, header| -> Result<_> {
            let Some(bytes) = bytes else { return Ok(None) };
            Ok(Some(match self.avro(bytes, record.header(header))? {
                Some(Ok(json)) => raw(&json),
                Some(Err(why)) => {
                    error = Some(why);
                    raw(&base64(bytes))
                }
                None => verbatim(bytes).unwrap_or_else(|| raw(&text(bytes))),
            }))
        };
        let (key, value) = (part(record.key(), "cdc.key_schema")?, part(record.value(), "cdc.schema")?);
        let headers =
            record.headers().map(|(name, value)| (String::from_utf8_lossy(name).into(), text(value))).collect();
        Ok(Decoded {
            topic: record.topic(),
            partition: record.partition(),
            offset: record.offset(),
            key,
            headers,
            value,
            error,
        })
    }

    /// Takes a schema that is not to be looked up.
    pub fn learn(&mut self, id: u32, text: &str) {
        self.writers.insert(id, writer(id, text));
    }

    /// A message's key and value: null if it is not there, and a string if it is neither Avro nor JSON.
    pub fn parts(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], &[u8])],
    ) -> Result<(Json, Json)> {
        let mut part = |bytes: Option<&[u8]>, name: &str| -> Result<Json> {
            let Some(bytes) = bytes else { return Ok(Json::Null) };
            let id = headers.iter().rfind(|header| header.0 == name.as_bytes()).map(|header| header.1);
            let json = self.avro(bytes, id)?.map_or_else(|| serde_json::from_slice(bytes).ok(), Result::ok);
            Ok(json.unwrap_or_else(|| String::from_utf8_lossy(bytes).into()))
        };
        Ok((part(key, "cdc.key_schema")?, part(value, "cdc.schema")?))
    }

    /// None if nothing says that the bytes are Avro.
    fn avro(&mut self, bytes: &[u8], id_header: Option<&[u8]>) -> Result<Option<Result<Json, String>>> {
        let (id, datum) = match (id_header.and_then(|id| str::from_utf8(id).ok()?.parse().ok()), bytes) {
            (Some(id), datum) => (id, datum),
            (None, &[0, a, b, c, d, ref datum @ ..]) => (u32::from_be_bytes([a, b, c, d]), datum),
            (None, _) => return Ok(None),
        };
        let writer = match self.writers.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(match self.registry.schema(id)? {
                Some(text) => writer(id, &text),
                None => Err(format!("the registry has no schema {id}")),
            }),
        };
        Ok(Some(writer.as_ref().map_err(String::clone).and_then(|writer| {
            let as_json = datum.starts_with(b"{").then(|| writer.read_json(datum)).flatten();
            as_json.or_else(|| writer.read_binary(datum)).ok_or_else(|| format!("the bytes do not fit schema {id}"))
        })))
    }
}

fn writer(id: u32, text: &str) -> Result<Writer, String> {
    Writer::parse(text).ok_or_else(|| format!("schema {id} is no Avro schema"))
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

fn raw(json: &Json) -> Box<RawValue> {
    to_raw_value(json).expect("JSON serializes")
}
