//! Puts each message through `consumer.transform`, and gives one that can be decoded as any other.

use super::super::Decoder;
use crate::config::{Consumer, Settings};
use crate::error::Result;
use crate::formatter::debezium::{Incoming, Transformed, Transformer};
use crate::formatter::decode::Datum;
use crate::model::{Op, Received, Stamp};
use crate::registry::Registry;

/// For the key and for the value: what the names of the headers begin with that tell of its former bytes.
const OF_THE_BYTES: [&[&str]; 2] =
    [&["cdc.key_schema", "apicurio.key."], &["cdc.schema", "cdc.row_schema", "apicurio.value."]];

pub struct Transforms<'a> {
    settings: &'a Consumer,
    registry: Registry,
    transformer: Transformer,
    /// Avro is to become Connect's JSON, even if no step changes it.
    wants_json: bool,
    has_steps: bool,
}

pub enum Outcome {
    Unchanged,
    Dropped,
    /// With its new topic, if it has one.
    Changed(Received, Option<String>),
    /// With the cause.
    Unfit(String),
}

impl<'a> Transforms<'a> {
    /// None if the settings leave every message as it is.
    pub fn new(settings: &'a Settings, registry: Registry) -> Option<Self> {
        let (wants_json, settings) = (settings.writes_whole_values(), &settings.consumer);
        let has_steps = !settings.transforms.is_empty() || settings.text_keys || settings.text_values;
        (has_steps || wants_json).then(|| Self {
            settings,
            registry,
            transformer: Transformer::default(),
            wants_json,
            has_steps,
        })
    }

    /// Fails only if the registry cannot be asked.
    pub fn apply(&mut self, decoder: &mut Decoder, stamp: &Stamp, received: &Received) -> Result<Outcome> {
        let headers: Vec<_> = received.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let (bytes, is_text) = ([&received.key, &received.value], [self.settings.text_keys, self.settings.text_values]);
        let [key, value] = [0, 1].map(|part| bytes[part].as_deref().filter(|_| !is_text[part]));
        let ids = Decoder::schema_ids(key, value, &headers);
        let rewrites = [is_text[0], is_text[1] || (self.wants_json && ids[1].is_some())];
        if !self.has_steps && !rewrites[1] {
            return Ok(Outcome::Unchanged);
        }
        for id in ids.into_iter().flatten() {
            if !self.transformer.knows(id) {
                self.transformer.learn(id, &self.registry.schema(id)?.unwrap_or_default());
            }
        }
        let datums = match decoder.exact_datums(key, value, &headers)? {
            [_, Err(why)] => return Ok(Outcome::Unfit(why)),
            datums => datums.map(|datum| datum.ok().flatten()),
        };
        let opens_ours = stamp.position.is_some() && !self.settings.records;
        let ours = datums[1].as_ref().filter(|value| opens_ours && value.get("absent").is_some());
        if ours.is_some_and(|value| value["op"].as_str() == Some(Op::Commit.name())) {
            return Ok(Outcome::Unchanged);
        }
        let parts = [0, 1].map(|part| match (&datums[part], bytes[part]) {
            (Some(datum), bytes) if bytes.is_none() || !is_text[part] => Ok((datum, ids[part])),
            (_, bytes) => Err(bytes.as_deref().unwrap_or_default()),
        });
        let (topic, place) = (&stamp.partition.topic, (stamp.partition.number, stamp.offset));
        let message = Incoming { topic, place, timestamp: received.timestamp, parts, rewrites, headers: &headers };
        let has = |name: &[u8]| headers.iter().any(|header| header.0 == name);
        Ok(match self.transformer.apply(&self.settings.transforms, &message) {
            Ok(Some(new))
                if new.parts[1].is_some()
                    && (ours.is_some_and(has_notes) || (opens_ours && has(b"cdc.op") && has(b"cdc.exact"))) =>
            {
                Outcome::Unfit(
                    "consumer.transform changes its value, and would lose what it says of absent or inexact columns"
                        .into(),
                )
            }
            Ok(Some(new)) => changed(new, topic, received),
            Ok(None) => Outcome::Dropped,
            Err(why) => Outcome::Unfit(format!("consumer.transform does not fit it: {why}")),
        })
    }
}

/// Whether a publisher's envelope has columns whose fields do not hold their values.
fn has_notes(envelope: &Datum<'_>) -> bool {
    !envelope["absent"].items().is_empty() || envelope["exact"].fields().is_some_and(|notes| !notes.is_empty())
}

fn changed(Transformed { topic, parts, mut headers }: Transformed, former_topic: &str, former: &Received) -> Outcome {
    for (part, starts) in parts.iter().zip(OF_THE_BYTES) {
        headers.retain(|(name, _)| part.is_none() || !starts.iter().any(|start| name.starts_with(start)));
    }
    let headers = headers.into_iter().map(|(name, value)| (name.into_bytes().into(), value.into())).collect();
    let [key, value] = parts.map(|part| part.map(|bytes| bytes.map(Into::into)));
    let (key, value) = (key.unwrap_or_else(|| former.key.clone()), value.unwrap_or_else(|| former.value.clone()));
    let received = Received { timestamp: former.timestamp, key, value, headers };
    Outcome::Changed(received, Some(topic).filter(|topic| topic != former_topic))
}
