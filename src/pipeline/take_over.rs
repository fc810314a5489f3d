//! Makes the first checkpoint of the offset that a stopped Debezium connector has left.
//!
//! Invariant: nothing is passed over but what the offset says is published. Change positions are compared only within
//! the one transaction that it names, since those of different transactions are in no order.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;

use super::Sketch;
use crate::checkpoint::{Checkpoint, Phase, Saved};
use crate::config::{Encoding, Form, Key, KeyEncoding, Settings, TakeOver};
use crate::error::{Error, Result};
use crate::kafka::{Cluster, Record};
use crate::model::{Cursor, Lsn, Position, Table, TableState};
use crate::reader::postgres::session::Session;

const OR_ANEW: &str = "or drop the slot, so that the tables are copied anew";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Offset {
    /// The last change that was handled.
    lsn: Option<u64>,
    lsn_proc: Option<u64>,
    /// The end of the last transaction that was handled whole.
    lsn_commit: Option<u64>,
    /// How many changes at `lsn` were handled. Before version 3.7 only the first is sure.
    lsn_events_processed: Option<u32>,
    #[serde(rename = "txId")]
    xid: Option<u64>,
    #[serde(rename = "messageType")]
    message_type: String,
    snapshot: Json,
    last_snapshot_record: bool,
    snapshot_completed: Option<bool>,
    incremental_snapshot_collections: Option<String>,
}

pub fn checkpoint(
    from: &TakeOver,
    tables: &[Arc<Table>],
    session: &Session<'_>,
    cluster: &Cluster,
    settings: &Settings,
) -> Result<Saved> {
    let (connector, slot) = (&from.connector, &settings.reader.slot);
    let oldest = session.slot_start()?;
    let offset = find(from, &settings.debezium.server, cluster)?;
    let lsn = offset.start(connector)?;
    if oldest > lsn && !from.trust_slot {
        return Err(Error::stop(
            format!(
                "slot {slot} is at {oldest}, past the offset {lsn} of connector {connector}, so changes may be missing"
            ),
            "if only Debezium has read the slot, its driver has moved it over a quiet stretch of the log: set \
             debezium.take_over.trust_slot = true; else drop the slot, so that the tables are copied anew",
        ));
    }
    check_forms(tables, cluster, settings)?;
    let mut checkpoint =
        Checkpoint::new(settings.checkpoint.store, session.source(), Phase::Streaming, Cursor::default());
    checkpoint.cursor.lsn = lsn.max(oldest);
    session.require_continuity(&checkpoint)?;
    if let Some((xid, change, index)) = offset.last_change() {
        let next = session.next_transaction(checkpoint.cursor.lsn)?.filter(|&(next, _)| next == xid);
        checkpoint.cursor.last = next.map(|(_, commit)| Position { epoch: 0, commit, change, index, part: u16::MAX });
    }
    tracing::info!("taking over slot {slot} from Debezium's connector {connector}, at {}", checkpoint.cursor.lsn);
    let copied = |table: &Arc<Table>| (table.name.clone(), TableState { copied: true, ..TableState::default() });
    Ok(Saved { checkpoint, tables: tables.iter().map(copied).collect() })
}

impl Offset {
    fn is_of_snapshot(&self) -> bool {
        !matches!(self.snapshot, Json::Null | Json::Bool(false))
    }

    /// Every transaction that commits below this is published.
    fn start(&self, connector: &str) -> Result<Lsn> {
        let finished = !self.is_of_snapshot() || self.snapshot_completed.unwrap_or(self.last_snapshot_record);
        if !finished
            || self.incremental_snapshot_collections.as_ref().is_some_and(|left| !["", "[]"].contains(&&**left))
        {
            return Err(Error::stop(
                format!("connector {connector} was stopped in the middle of a snapshot"),
                format!("resume it until the snapshot is finished, {OR_ANEW}"),
            ));
        }
        self.lsn_commit.or(self.lsn_proc).or(self.lsn).map(Lsn).ok_or_else(|| unreadable(connector))
    }

    /// The transaction that may be published in part, and its last change that is.
    fn last_change(&self) -> Option<(u64, Lsn, u32)> {
        if self.is_of_snapshot() || ["BEGIN", "COMMIT"].contains(&&*self.message_type) {
            return None;
        }
        Some((self.xid? & u64::from(u32::MAX), Lsn(self.lsn?), self.lsn_events_processed.unwrap_or(1).checked_sub(1)?))
    }
}

fn unreadable(connector: &str) -> Error {
    Error::stop(
        format!("the offset of connector {connector} is not one of Debezium's PostgreSQL connector"),
        format!("correct debezium.take_over, {OR_ANEW}"),
    )
}

fn find(from: &TakeOver, server: &str, cluster: &Cluster) -> Result<Offset> {
    let (connector, topic) = (&from.connector, &from.offsets_topic);
    let mut found = Json::Null;
    let place = if let Some(path) = &from.offsets_file {
        let text = crate::config::read_text(path, "save Connect's answer to GET /connectors/NAME/offsets there")?;
        let answer: Json = serde_json::from_str(&text).map_err(|_| unreadable(connector))?;
        let ours =
            answer["offsets"].as_array().into_iter().flatten().find(|entry| entry["partition"]["server"] == server);
        found = ours.map_or(found, |entry| entry["offset"].clone());
        path.display().to_string()
    } else {
        for partition in 0..cluster.describe(&[topic])?.remove(0).map_or(0, |topic| topic.partitions) {
            cluster.read_whole(topic, partition, |record| {
                let key = payload(record.key());
                if key[0] == **connector && key[1]["server"] == server {
                    found = payload(record.value());
                }
                Ok(())
            })?;
        }
        format!("topic {topic}")
    };
    if found.is_null() {
        return Err(Error::stop(
            format!(
                "the slot exists, but {place} has no offset of connector {connector} with the topic prefix {server}"
            ),
            format!("set debezium.take_over.offsets_topic to the workers' offset.storage.topic, {OR_ANEW}"),
        ));
    }
    serde_json::from_value(found).map_err(|_| unreadable(connector))
}

/// Old workers wrap their offsets as they do messages.
fn payload(bytes: Option<&[u8]>) -> Json {
    let mut json: Json = bytes.and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default();
    json.get_mut("payload").map(Json::take).unwrap_or(json)
}

/// A connector's file need not name its converters, which are then its workers'. So the settings are held against a
/// message that the connector wrote.
fn check_forms(tables: &[Arc<Table>], cluster: &Cluster, settings: &Settings) -> Result<()> {
    const FORMS: [&str; 3] = ["Avro", "JSON with schemas", "plain JSON or text"];
    let style = &settings.debezium;
    let wanted = |is_avro, form| {
        FORMS[if is_avro {
            0
        } else if form == Form::WithSchema {
            1
        } else {
            2
        }]
    };
    let seen = |bytes: &[u8]| {
        FORMS[if bytes.starts_with(b"\0") {
            0
        } else if bytes.starts_with(br#"{"schema":"#) {
            1
        } else {
            2
        }]
    };
    let wanted = [
        ("key", wanted(settings.connector.key_encoding == KeyEncoding::Avro, style.key_form)),
        ("value", wanted(settings.formatter.encoding == Encoding::Avro, style.value_form)),
    ];
    let keyed = tables.iter().filter(|table| settings.table(&table.name).key == Key::Row && !table.key.is_empty());
    let wants = keyed.filter_map(|table| Sketch::of(table, settings).ok()).flat_map(|sketch| sketch.topics);
    let names: Vec<_> = wants.map(|want| want.topic).collect();
    for topic in cluster.describe(&names.iter().map(String::as_str).collect::<Vec<_>>())?.into_iter().flatten() {
        let forms = |record: &Record| Some([seen(record.key()?), seen(record.value()?)]);
        let Some(forms) = cluster.last_committed(&topic.name, 0, forms)? else { continue };
        let Some(((part, wanted), seen)) = wanted.into_iter().zip(forms).find(|((_, wanted), seen)| wanted != seen)
        else {
            return Ok(());
        };
        return Err(Error::settings(
            format!("the {part}s in topic {} are {seen}, and the settings would go on with {wanted}", topic.name),
            format!("copy `{part}.converter` and its settings from the workers' file into the connector's"),
        ));
    }
    Ok(())
}
