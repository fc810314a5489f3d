//! How a reader learns which schema a key or a value was written with.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::bindings::{Bindings, SchemaRequirement, TopicRequirement};
use crate::config::{self, Encoding, Framing};
use crate::error::Result;
use crate::model::Messages;

#[derive(Clone, Copy, Debug)]
pub enum Frame {
    /// Plain JSON has no schema.
    Bare,
    /// A zero byte and the id come before the datum.
    Prefix(u32),
    Header(&'static str, u32),
    /// As `Prefix`, with eight bytes for the id.
    LongPrefix(u32),
    /// The headers of Apicurio's serializer.
    Apicurio {
        is_key: bool,
        is_global: bool,
        id: u32,
    },
}

impl Frame {
    pub fn for_value(
        schema: &serde_json::Value,
        topic: &TopicRequirement,
        style: &config::Formatter,
        bindings: &mut dyn Bindings,
    ) -> Result<Self> {
        if style.encoding == Encoding::Json {
            return Ok(Self::Bare);
        }
        let id = bindings.schema_id(&want(schema, topic, false))?;
        let prefixed = style.encoding == Encoding::Avro && style.framing == Framing::Registry;
        Ok(if prefixed { Self::Prefix(id) } else { Self::Header("cdc.schema", id) })
    }

    pub fn for_avro_key(
        schema: &serde_json::Value,
        topic: &TopicRequirement,
        style: &config::Formatter,
        bindings: &mut dyn Bindings,
    ) -> Result<Self> {
        let id = bindings.schema_id(&want(schema, topic, true))?;
        Ok(if style.framing == Framing::Registry { Self::Prefix(id) } else { Self::Header("cdc.key_schema", id) })
    }

    /// Begins a key or a value, and returns where its bytes start.
    #[inline]
    pub fn open(self, out: &mut Messages) -> usize {
        if let Self::Header(name, id) = self {
            header(out, name, itoa::Buffer::new().format(id).as_bytes());
        }
        if let Self::Apicurio { is_key, is_global, id } = self {
            let (part, kind) = (if is_key { "key" } else { "value" }, if is_global { "global" } else { "content" });
            header(out, &format!("apicurio.{part}.{kind}Id"), &u64::from(id).to_be_bytes());
            header(out, &format!("apicurio.{part}.encoding"), b"BINARY");
        }
        let start = out.bytes.len();
        if let Self::LongPrefix(id) = self {
            out.bytes.push(0);
            out.bytes.extend(u64::from(id).to_be_bytes());
        }
        if let Self::Prefix(id) = self {
            let [a, b, c, d] = id.to_be_bytes();
            out.bytes.extend_from_slice(&[0, a, b, c, d]);
        }
        start
    }
}

/// Plain JSON names no schema, so the first message of a plan in each partition carries the row's.
pub struct RowSchemaHeader {
    text: String,
    is_sent: Vec<AtomicBool>,
}

impl RowSchemaHeader {
    pub const NAME: &str = "cdc.row_schema";
    /// Kafka Connect's default header converter takes text that begins with `{` for a map, which sinks then fail on.
    pub const PREFIX: &str = "json:";
    /// A longer one is left out, or it could make its message too large.
    const LONGEST: usize = 64 << 10;

    pub fn new(schema: &serde_json::Value, partitions: i32) -> Self {
        let text = format!("{}{schema}", Self::PREFIX);
        Self { is_sent: (0..partitions).map(|_| AtomicBool::new(text.len() > Self::LONGEST)).collect(), text }
    }

    #[inline]
    pub fn write(&self, partition: i32, out: &mut Messages) {
        if self.is_sent.get(partition as usize).is_some_and(|is_sent| !is_sent.swap(true, Relaxed)) {
            header(out, Self::NAME, self.text.as_bytes());
        }
    }
}

/// Adds a header to the message that is being written.
pub fn header(out: &mut Messages, name: &str, value: &[u8]) {
    let header = (out.append(name.as_bytes()), out.append(value));
    out.headers.push(header);
}

fn want(schema: &serde_json::Value, topic: &TopicRequirement, is_key: bool) -> SchemaRequirement {
    SchemaRequirement {
        topic: topic.topic.clone(),
        shared: topic.shared,
        is_key,
        record_name: schema["name"].as_str().expect("every schema is a named record").to_owned(),
        text: schema.to_string(),
    }
}
