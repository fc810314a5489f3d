//! No bytes may cause a panic, an overflow or a hang. Each target says what else must hold.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::catalog::Catalog;
use crate::config::{Decimals, Outbox, Reader, Settings, Timestamps};
use crate::decoder::{Decoder, Event, Listener};
use crate::encoding::{Avro, AvroJson, Json};
use crate::error::{Error, Result};
use crate::model::{ColumnType, Lsn, Op, Position};
use crate::record::{self, Checkpoint, Saved};
use crate::refusal::Refusal;
use crate::socket::Socket;
use crate::value::{Codec, Scratch};
use crate::wire::{Fields, Filled, Inbox};

/// The messages are the same however the network cuts the bytes.
pub fn protocol(bytes: &[u8]) {
    let Some((&step, bytes)) = bytes.split_first() else { return };
    assert_eq!(frames(bytes, usize::from(step) + 1), frames(bytes, usize::MAX));
}

/// The messages, and whether a malformed one came after them.
fn frames(bytes: &[u8], step: usize) -> (Vec<(u8, Vec<u8>)>, bool) {
    let socket = Socket { bytes: bytes.into(), at: 0.into(), step };
    let (mut inbox, mut found) = (Inbox::default(), Vec::new());
    while inbox.fill(&socket, Duration::ZERO).unwrap() != Filled::Nothing {
        loop {
            match inbox.take() {
                Ok(Some((tag, fields))) => {
                    if tag == b'E' {
                        let _ = Refusal::parse(fields).map(Error::from);
                    }
                    found.push((tag, fields.0.to_vec()));
                }
                Ok(None) => break,
                Err(_) => return (found, true),
            }
        }
    }
    (found, false)
}

/// Rows are as wide as their table, and positions rise within a transaction. The input is a series of messages, each
/// after a byte for its length and one for its place in the log.
pub fn pgoutput(mut bytes: &[u8]) {
    let settings = Settings { reader: Reader, outbox: Outbox { prefix: Some("o".into()) } };
    let (mut decoder, mut last) = (Decoder::new(Catalog, &settings, 0), Last(None));
    while let [length, lsn, rest @ ..] = bytes {
        let message;
        (message, bytes) = rest.split_at(rest.len().min(usize::from(*length)));
        if decoder.decode(Lsn(u64::from(*lsn)), Fields(message), &mut last).is_err() {
            return;
        }
    }
}

struct Last(Option<Position>);

impl Listener for Last {
    fn hear(&mut self, event: Event<'_>) -> Result<ControlFlow<()>> {
        let position = match event {
            Event::Change(table, change) => {
                assert!(change.before.iter().chain(&change.after).all(|row| row.len() == table.columns.len()));
                assert_eq!(change.after.is_some(), matches!(change.op, Op::Insert | Op::Update));
                Some(change.position)
            }
            Event::Emitted { position, .. } => Some(position),
            _ => None,
        };
        assert!(position.is_none() || position > self.0);
        self.0 = position;
        Ok(ControlFlow::Continue(()))
    }
}

/// Every text gives valid JSON, and fits its type equally well in each encoding. Three bytes choose the type.
pub fn value(bytes: &[u8]) {
    use ColumnType::*;
    let [kind, style, size, text @ ..] = bytes else { return };
    if str::from_utf8(text).is_err() {
        return;
    }
    let precision = size % 38 + 1;
    let (decimal, money) = (Decimal { precision, scale: size / 7 % (precision + 1) }, Money { scale: size % 11 });
    let kinds = [
        Bool,
        Int,
        Long,
        Float,
        Double,
        decimal,
        Numeric,
        money,
        Bytes,
        Date,
        Time,
        Timestamp,
        TimestampTz,
        Uuid,
        Interval,
        Text,
    ];
    let element = kinds[usize::from(kind % 16)].clone();
    let kind = match kind / 16 % 4 {
        0 => Array { element: element.into(), delimiter: b',' },
        1 => Array { element: element.into(), delimiter: b';' },
        _ => element,
    };
    let timestamps = [Timestamps::Micros, Timestamps::Millis, Timestamps::String][usize::from(style % 3)];
    let decimals = [Decimals::Decimal, Decimals::String, Decimals::Double][usize::from(style / 3 % 3)];
    let (codec, scratch) = (Codec::new(&kind, timestamps, decimals), &mut Scratch::default());
    let (mut json, mut avro_json) = (Vec::new(), Vec::new());
    let fit = codec.write::<Avro>(text, scratch, &mut Vec::new());
    assert_eq!(codec.write::<Json>(text, scratch, &mut json), fit);
    assert_eq!(codec.write::<AvroJson>(text, scratch, &mut avro_json), fit);
    for written in [json, avro_json] {
        let read = serde_json::from_slice::<serde::de::IgnoredAny>(&written);
        assert!(read.is_ok() && str::from_utf8(&written).is_ok(), "{kind:?}: {}", written.escape_ascii());
    }
}

/// Whatever is read is written so that it reads the same again.
pub fn checkpoint(bytes: &[u8]) {
    if let Ok(checkpoint) = record::decode::<Checkpoint>(bytes, "") {
        assert_eq!(record::decode(record::encode(&checkpoint).as_bytes(), ""), Ok(checkpoint));
    }
    if let Ok(saved) = serde_json::from_slice::<Saved>(bytes) {
        assert_eq!(serde_json::from_str::<Saved>(&record::encode(&saved)).unwrap(), saved);
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Ok(position) = text.parse::<Position>() {
        assert_eq!(position.to_string().parse().ok(), Some(position));
    }
    if let Ok(lsn) = text.parse::<Lsn>() {
        assert_eq!(lsn.to_string().parse().ok(), Some(lsn));
    }
}

pub fn jaas(bytes: &[u8]) {
    if let Ok(text) = str::from_utf8(bytes) {
        let _ = crate::jaas::parse(text);
    }
}

pub fn jks(bytes: &[u8]) {
    crate::jks::is_sealed_with(bytes, "secret");
    crate::jks::parse(bytes);
    crate::jks::decrypt(bytes, "secret");
}
