//! Makes the first checkpoint of the offset that a stopped Debezium connector has left.
//!
//! Invariant: nothing is passed over but what the offset says is published.

use std::sync::Arc;

use serde_json::Value as Json;

use super::Requirements;
use crate::checkpoint::{Found, Saved};
use crate::config::{Encoding, Form, Key, KeyEncoding, SchemaId, Settings, TakeOver};
use crate::error::{Error, Result};
use crate::formatter::debezium;
use crate::kafka::{Cluster, Record};
use crate::model::{Table, TableState};
use crate::reader::{Predecessor, Session};

/// Does nothing if a checkpoint has been found, or there is no connector to go on from. It stores nothing.
pub fn fill_in(
    found: &mut Found,
    tables: &[Arc<Table>],
    session: &dyn Session<'_>,
    cluster: &Cluster,
    settings: &Settings,
) -> Result<()> {
    let is_unclaimed = found.saved.is_none() && found.last_published.checkpoint.is_none() && !session.was_torn_down();
    let Some(from) = settings.debezium.take_over.as_ref().filter(|_| is_unclaimed) else { return Ok(()) };
    session.require_fit_tables()?;
    let checkpoint = session.take_over(&Connector { from, tables, cluster, settings })?;
    if checkpoint.is_some() {
        name_differing_types(tables, settings);
    }
    let has_snapshot =
        |table: &Arc<Table>| (table.name.clone(), TableState { has_snapshot: true, ..TableState::default() });
    found.saved = checkpoint.map(|checkpoint| Saved::new(checkpoint, tables.iter().map(has_snapshot).collect()));
    Ok(())
}

fn name_differing_types(tables: &[Arc<Table>], settings: &Settings) {
    for table in tables {
        for column in debezium::differing(table, &settings.for_formatter()) {
            let (table, name, kind) = (&table.name, &column.name, &column.source_type.name);
            tracing::warn!(
                "column {name:?} of {table} has the type {kind}, whose field may differ from Debezium's: see \
                 docs/debezium.md, and `cdcPublisher tail`"
            );
        }
    }
}

struct Connector<'a> {
    from: &'a TakeOver,
    tables: &'a [Arc<Table>],
    cluster: &'a Cluster,
    settings: &'a Settings,
}

impl Predecessor for Connector<'_> {
    fn settings(&self) -> &TakeOver {
        self.from
    }

    fn place(&self) -> String {
        let from = self.from;
        from.offsets_file.as_ref().map_or(format!("topic {}", from.offsets_topic), |path| path.display().to_string())
    }

    fn offset(&self) -> Result<Option<Json>> {
        find(self.from, &self.settings.debezium.server, self.cluster)
    }

    fn written_topic(&self) -> Result<Option<String>> {
        written_topic(self.tables, self.cluster, self.settings)
    }

    fn check_forms(&self) -> Result<()> {
        check_forms(self.tables, self.cluster, self.settings)
    }
}

/// A file that is not JSON gives an offset that no connector has.
fn find(from: &TakeOver, server: &str, cluster: &Cluster) -> Result<Option<Json>> {
    let (connector, topic) = (&from.connector, &from.offsets_topic);
    let mut found = Json::Null;
    if let Some(path) = &from.offsets_file {
        let text = crate::config::read_text(path, "save Connect's answer to GET /connectors/NAME/offsets there")?;
        let Ok(answer) = serde_json::from_str::<Json>(&text) else { return Ok(Some(text.into())) };
        let ours =
            answer["offsets"].as_array().into_iter().flatten().find(|entry| entry["partition"]["server"] == server);
        found = ours.map_or(found, |entry| entry["offset"].clone());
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
    }
    Ok(Some(found).filter(|found| !found.is_null()))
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
    // These may begin with any byte.
    if style.schema_id == SchemaId::Header || [style.key_form, style.value_form].contains(&Form::Number) {
        return Ok(());
    }
    let value_form = if style.cloud_events.is_some() { Form::Plain } else { style.value_form };
    let wanted = [
        ("key", wanted(settings.connector.key_encoding == KeyEncoding::Avro, style.key_form)),
        ("value", wanted(settings.formatter.encoding == Encoding::Avro, value_form)),
    ];
    let keyed = tables.iter().filter(|table| settings.table(&table.name).key == Key::Row && !table.key.is_empty());
    let wants =
        keyed.filter_map(|table| Requirements::of(table, settings).ok()).flat_map(|requirements| requirements.topics);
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

fn written_topic(tables: &[Arc<Table>], cluster: &Cluster, settings: &Settings) -> Result<Option<String>> {
    let wants = tables
        .iter()
        .filter_map(|table| Requirements::of(table, settings).ok())
        .flat_map(|requirements| requirements.topics);
    let names: Vec<_> = wants.map(|want| want.topic).collect();
    for topic in cluster.describe(&names.iter().map(String::as_str).collect::<Vec<_>>())?.into_iter().flatten() {
        for partition in 0..topic.partitions {
            if cluster.last_committed(&topic.name, partition, |_| Some(()))?.is_some() {
                return Ok(Some(topic.name));
            }
        }
    }
    Ok(None)
}
