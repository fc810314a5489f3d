//! Turns messages into changes of rows: those of a publisher, of Debezium, and of any other Connect source.

mod connect_schema;
mod inferred;
mod jdbc_sink;
mod key_changes;
mod readers;
mod records;
mod row_reader;
mod row_schema;
mod text;
mod transforms;

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use jdbc_sink::Sink;
use jiff::Timestamp;
use key_changes::KeyChanges;
use readers::{Readers, Schemas};
use records::Records;
pub use row_schema::shape_of_schema;
use transforms::{Outcome, Transforms};

use super::Decoder;
use crate::config::{OnError, Settings, Target, TargetMode};
use crate::error::Result;
use crate::formatter::debezium;
use crate::formatter::decode::{Cell, Datum, DecodedChange, LayoutDecoder, Parts, is_vendor_layout, payload, table_of};
use crate::model::{
    self, ColumnShape, Consumed, Content, Dialect, Op, Origin, Received, Row, RowChange, Stamp, TableName, TableShape,
};
use crate::registry::Registry;

pub struct ChangeDecoder<'a> {
    decoder: Decoder,
    transforms: Option<Transforms<'a>>,
    records: Option<Records<'a>>,
    tables: Tables<'a>,
    key_changes: KeyChanges,
    keeps_messages: bool,
}

/// What is known of the tables and topics so far.
struct Tables<'a> {
    settings: &'a Settings,
    default_mode: TargetMode,
    /// For a message that names no table.
    default_schema: String,
    debezium: LayoutDecoder,
    readers: Readers,
    jdbc: Option<Sink<'a>>,
    topics: HashMap<String, Topic, RandomState>,
    rules: HashMap<TableName, Rules, RandomState>,
    /// The tables whose schema has a `.` in its name, by the text that messages have for them.
    dotted: HashMap<String, TableName>,
    /// For each table of the source whose messages are routed: its latest shape, and the same under the new name.
    routed: HashMap<TableName, [Arc<TableShape>; 2]>,
}

struct Topic {
    /// That of its last message, or else the one named after it.
    table: TableName,
    /// Its deletes have messages of their own, which tombstones only repeat.
    has_envelopes: bool,
    /// Set if its messages are not decoded.
    raw: Option<Arc<TableShape>>,
}

#[derive(Clone)]
struct Rules {
    mode: TargetMode,
    key_columns: Vec<String>,
}

/// A change, with what `KeyChanges` must know of it.
pub(super) struct Decoded {
    change: RowChange,
    mode: TargetMode,
    is_tombstone: bool,
}

impl<'a> ChangeDecoder<'a> {
    pub fn new(settings: &'a Settings, target: &Target, registry: Registry, default_schema: &str) -> Self {
        let jdbc = settings.consumer.jdbc.as_ref().map(|own| Sink::new(own, default_schema));
        let decoder = if jdbc.is_some() { debezium::Decoder::literal } else { debezium::Decoder::new };
        let tables = Tables {
            settings,
            default_mode: target.mode,
            default_schema: default_schema.into(),
            debezium: LayoutDecoder::Debezium(decoder(&settings.debezium)),
            readers: Readers::new(registry.clone(), jdbc.is_some()),
            jdbc,
            topics: HashMap::default(),
            rules: HashMap::default(),
            dotted: HashMap::new(),
            routed: HashMap::new(),
        };
        let keeps_messages = target.on_error == OnError::DeadLetter;
        let transforms = Transforms::new(settings, registry.clone());
        let records = settings.consumer.records.then(|| Records::new(settings, registry.clone(), default_schema));
        Self {
            decoder: Decoder::new(registry),
            transforms,
            records,
            tables,
            key_changes: KeyChanges::default(),
            keeps_messages,
        }
    }

    /// Has each item keep its message, as a dead letter needs.
    pub fn keep_messages(&mut self) {
        self.keeps_messages = true;
    }

    /// Takes what an earlier run knew of a table, which plain JSON and tombstones do not say again.
    pub fn remember<'t>(&mut self, shape: &TableShape, topics: impl Iterator<Item = &'t String>) {
        if let Some(records) = &mut self.records {
            return records.remember(shape);
        }
        // What a JDBC sink has stored is the target's table, and not the source's.
        if self.tables.jdbc.is_some() {
            return;
        }
        self.tables.readers.remember(shape);
        self.tables
            .dotted
            .extend(shape.name.schema.contains('.').then(|| (shape.name.to_string(), shape.name.clone())));
        for name in topics {
            let topic = self.tables.topic(name);
            topic.has_envelopes = topic.table != shape.name;
            topic.table = shape.name.clone();
        }
    }

    /// `is_alone` says that the topic has no other partition.
    pub fn decode(
        &mut self,
        (stamp, mut received): (Stamp, Received),
        follows_whole: bool,
        is_alone: bool,
        out: &mut Vec<Consumed>,
    ) -> Result<()> {
        if received.headers.iter().any(|(name, _)| **name == *model::SchemaChange::HEADER.as_bytes()) {
            self.pass(stamp, follows_whole, out);
            return Ok(());
        }
        let begins_key_change = is_alone && received.headers.iter().any(|(name, _)| **name == *b"__debezium.newkey");
        let outcome = match self.tables.jdbc.as_ref().map(|sink| sink.read_key(&mut received.key)) {
            Some(Err(cause)) => Some(Ok(Outcome::Unfit(cause))),
            _ => self.transforms.as_mut().map(|transforms| transforms.apply(&mut self.decoder, &stamp, &received)),
        };
        let decoded = match outcome.transpose()? {
            None | Some(Outcome::Unchanged) => self.change(&stamp, &received, None)?,
            Some(Outcome::Changed(changed, topic)) => self.change(&stamp, &changed, topic.as_deref())?,
            Some(Outcome::Dropped) => Ok(None),
            Some(Outcome::Unfit(cause)) => Err(cause),
        };
        let (content, mode, is_tombstone) = match decoded {
            Ok(Some(Decoded { change, mode, is_tombstone })) => (Content::Change(change), mode, is_tombstone),
            Ok(None) => (Content::Nothing, TargetMode::Mirror, false),
            Err(cause) => (Content::Poison(cause), TargetMode::Mirror, false),
        };
        let committed_at = if let Content::Change(change) = &content { change.committed_at } else { None };
        let since = committed_at.or(received.timestamp.map(|millis| millis.saturating_mul(1000)));
        let (length, is_kept) = (received.length(), self.keeps_messages || matches!(content, Content::Poison(_)));
        let item =
            Consumed { stamp, content, length, since, received: is_kept.then(|| received.into()), follows_whole };
        self.key_changes.push(item, (mode == TargetMode::Mirror, is_tombstone, begins_key_change), out);
        Ok(())
    }

    /// Moves a partition's offset without a change.
    pub fn pass(&mut self, stamp: Stamp, follows_whole: bool, out: &mut Vec<Consumed>) {
        self.key_changes.push(Consumed::nothing(stamp, follows_whole), (false, false, false), out);
    }

    /// To be called when all that has been decoded are whole transactions.
    pub fn flush(&mut self, out: &mut Vec<Consumed>) {
        self.key_changes.flush(out);
    }

    /// None for a message that tells of no row. The inner error says why the message cannot be read.
    /// `routed` is the topic that a transform has given it, which then names its table.
    fn change(
        &mut self,
        stamp: &Stamp,
        received: &Received,
        routed: Option<&str>,
    ) -> Result<Result<Option<Decoded>, String>> {
        let topic = self.tables.topic(routed.unwrap_or(&stamp.partition.topic));
        if let Some(shape) = topic.raw.clone() {
            return Ok(Ok(Some(raw(shape, stamp, received))));
        }
        let headers = &received.headers.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>();
        let (key, value) = (received.key.as_deref(), received.value.as_deref());
        if let Some(records) = &mut self.records {
            let [_, id] = Decoder::schema_ids(None, value, headers);
            let change = match self.decoder.exact_parts(None, value, headers)? {
                Ok(parts) => records.change(routed.unwrap_or(&stamp.partition.topic), &parts.value, id)?,
                Err(why) => Err(why),
            };
            let decoded = |change| Decoded { change, mode: TargetMode::History, is_tombstone: false };
            return Ok(change.map(|change| change.map(decoded)));
        }
        let routed_topic = routed.unwrap_or(&stamp.partition.topic);
        let routed = routed.filter(|_| self.tables.jdbc.is_none()).map(|topic| self.tables.named_after(topic));
        let key = key.filter(|_| self.tables.jdbc.as_ref().is_none_or(Sink::reads_keys));
        let schemas = self.tables.readers.schemas(Decoder::schema_ids(key, value, headers))?;
        // A schema that names the key leaves the message's key nothing to add, but for a delete without an old row.
        let mut decode = |key| -> Result<_> {
            Ok(self
                .decoder
                .exact_parts(key, value, headers)?
                .and_then(|parts| self.tables.change(stamp, routed.as_ref(), &parts, &schemas)))
        };
        let decoded = match decode(key.filter(|_| !schemas.says_all()))? {
            Err(_) if schemas.says_all() => decode(key)?,
            decoded => decoded,
        };
        Ok(match decoded {
            Ok(Some(Decoded { change, mode: TargetMode::Raw, .. })) => {
                Ok(Some(raw(raw_shape(change.shape.name.clone()), stamp, received)))
            }
            Ok(Some(mut decoded)) => match &mut self.tables.jdbc {
                Some(sink) => sink.apply(&mut decoded.change, routed_topic, stamp).map(|()| Some(decoded)),
                None => Ok(Some(decoded)),
            },
            other => other,
        })
    }
}

impl Tables<'_> {
    fn named_after(&self, topic: &str) -> TableName {
        TableName::new(&self.default_schema, model::table_for_topic(topic))
    }

    /// A publisher's schema names its table itself.
    fn renamed(&mut self, shape: &Arc<TableShape>, name: &TableName) -> Arc<TableShape> {
        let is_current = |[own, new]: &&[Arc<TableShape>; 2]| Arc::ptr_eq(own, shape) && new.name == *name;
        if let Some([_, new]) = self.routed.get(&shape.name).filter(is_current) {
            return new.clone();
        }
        let new = Arc::new(TableShape { name: name.clone(), ..TableShape::clone(shape) });
        self.routed.insert(shape.name.clone(), [shape.clone(), new.clone()]);
        new
    }

    fn topic(&mut self, name: &str) -> &mut Topic {
        if !self.topics.contains_key(name) {
            let table = self.named_after(name);
            // A publisher's topic ends in its table's name.
            let mut ending = name.rsplit('.');
            let ending = ending.next().zip(ending.next()).map(|(table, schema)| TableName::new(schema, table));
            let own = ending.iter().chain([&table]).find_map(|name| Some((name, self.settings.table(name).mode?)));
            let (named, mode) = own.unwrap_or((&table, self.default_mode));
            let raw = (mode == TargetMode::Raw).then(|| raw_shape(named.clone()));
            self.topics.insert(name.into(), Topic { table, has_envelopes: false, raw });
        }
        self.topics.get_mut(name).expect("inserted above")
    }

    fn rules(&mut self, table: &TableName) -> Rules {
        if !self.rules.contains_key(table) {
            let own = self.settings.table(table);
            let (mode, key_columns) = (own.mode.unwrap_or(self.default_mode), own.key_columns.unwrap_or_default());
            self.rules.insert(table.clone(), Rules { mode, key_columns });
        }
        self.rules[table].clone()
    }

    fn change(
        &mut self,
        stamp: &Stamp,
        routed: Option<&TableName>,
        parts: &Parts<'_>,
        schemas: &Schemas,
    ) -> Result<Option<Decoded>, String> {
        let (value, is_ours) = (payload(&parts.value), stamp.position.is_some());
        let is_envelope = is_ours && value.get("absent").is_some() && value.get("position").is_some();
        let layout = match parts.header("cdc.op") {
            Some(_) => &LayoutDecoder::Row,
            None if is_envelope => &LayoutDecoder::Envelope,
            None if is_ours && is_vendor_layout(value) => {
                return Err("it has one of Informatica's or Arcion's layouts, which a target does not take".into());
            }
            None if is_bookkeeping(payload(&parts.key), value) => return Ok(None),
            None => &self.debezium,
        };
        let change = layout.change(parts).ok_or("its value is no record of a row")?;
        if self.jdbc.is_some()
            && !matches!(layout, LayoutDecoder::Debezium(_))
            && !value.is_null()
            && !schemas.says_all()
        {
            return Err("it is JSON in a publisher's own layout, which a JDBC sink's settings do not take".into());
        }
        if change.op == Op::Commit {
            return Ok(None);
        }
        let (key, has_envelope) = (
            self.debezium.key(parts),
            is_envelope || value["source"].get("table").is_some() && value.get("op").is_some(),
        );
        let named = match schemas.table() {
            Some(_) => None,
            // A plain record may well have a field called `table`.
            None if !has_envelope && !value.is_null() => parts.header("cdc.table").map(Into::into),
            None => table_of(parts),
        };
        let split = |name: &str| name.split_once('.').map(|(schema, table)| TableName::new(schema, table));
        let named = named.and_then(|name| self.dotted.get(&*name).cloned().or_else(|| split(&name)));
        let topic = self.topic(&stamp.partition.topic);
        if let Some(table) = schemas.table().or(named.as_ref()).filter(|table| **table != topic.table) {
            topic.table = table.clone();
        }
        topic.has_envelopes = if value.is_null() { topic.has_envelopes } else { has_envelope };
        let is_tombstone = value.is_null() && topic.has_envelopes && parts.header("cdc.op").is_none();
        let table = if let Some(table) = routed.or(schemas.table()) { table } else { &topic.table.clone() };
        let Rules { mode, key_columns } = self.rules(table);
        if is_tombstone && (mode == TargetMode::History || parts.key.is_null()) {
            return Ok(None);
        }
        if self.jdbc.as_ref().is_some_and(|sink| !sink.takes(change.op, is_tombstone)) {
            return Ok(None);
        }
        let jdbc_key = self.settings.consumer.jdbc.as_ref().map(|it| &it.key_fields).filter(|it| !it.is_empty());
        let key = match (key, payload(&parts.key), &jdbc_key.unwrap_or(&key_columns)[..]) {
            (Some(cells), ..) => cells,
            (None, Datum::Null, _) => Vec::new(),
            (None, ..) if is_ours => Vec::new(),
            (None, single, [name]) => vec![Cell { name, value: Some(single), exact: None }],
            (None, _, []) if mode == TargetMode::Mirror => {
                return Err("its key is no record, so `key_columns` in a [[table]] block must name its column".into());
            }
            (None, ..) => Vec::new(),
        };
        let mut change = self.row_change(table, change, &key, parts, schemas)?;
        if routed.is_some() && change.shape.name != *table {
            change.shape = self.renamed(&change.shape, table);
        }
        change.committed_at = commit_time(value).filter(|_| has_envelope);
        change.transaction = transaction_id(value).filter(|_| has_envelope && mode == TargetMode::History);
        Ok(Some(Decoded { change, mode, is_tombstone }))
    }

    fn row_change(
        &mut self,
        table: &TableName,
        DecodedChange { op, before, after }: DecodedChange<'_>,
        key: &[Cell<'_>],
        parts: &Parts<'_>,
        schemas: &Schemas,
    ) -> Result<RowChange, String> {
        let key = if op == Op::Truncate { &[] } else { key };
        let (reader, is_partial) = match after.as_ref().or(before.as_ref()) {
            Some(cells) => (self.readers.of_row(table, (cells, key), parts, schemas)?, false),
            None if op == Op::Truncate => (self.readers.of_key(table, key, parts, schemas), true),
            None if key.is_empty() => return Err("it is a delete that has neither a key nor an old row".into()),
            None => (self.readers.of_key(table, key, parts, schemas), true),
        };
        let read = |cells: Option<Vec<Cell<'_>>>| cells.map(|cells| reader.read(&cells, key)).transpose();
        let before = read(before.or_else(|| (op == Op::Delete).then(|| key.to_vec())))?;
        let (shape, after) = (reader.shape.clone(), read(after)?);
        Ok(RowChange { shape, is_partial, op, before, after, transaction: None, committed_at: None })
    }
}

/// Debezium's heartbeats, transaction markers, schema changes and logical messages.
fn is_bookkeeping(key: &Datum<'_>, value: &Datum<'_>) -> bool {
    let has = |names: &[&str]| names.iter().all(|name| value.get(name).is_some());
    value.fields().is_some_and(|fields| {
        fields.len() == 1 && has(&["ts_ms"]) && (key.fields().is_none() || key.get("serverName").is_some())
    }) || has(&["status", "id", "event_count", "data_collections"])
        || has(&["source", "ddl", "tableChanges"])
        || (has(&["source", "message"]) && value["op"].as_str() == Some("m"))
}

fn commit_time(envelope: &Datum<'_>) -> Option<i64> {
    match (&envelope["transaction"]["committed_at"], &envelope["source"]["ts_us"], &envelope["source"]["ts_ms"]) {
        (Datum::Clock(.., micros), ..) => Some(*micros),
        (Datum::Text(text), ..) => text.parse::<Timestamp>().ok().map(Timestamp::as_microsecond),
        (_, Datum::Integer(micros), _) => (*micros).try_into().ok(),
        (.., Datum::Integer(millis)) => (millis * 1000).try_into().ok(),
        _ => None,
    }
}

fn transaction_id(envelope: &Datum<'_>) -> Option<Box<str>> {
    [&envelope["source"]["txId"], &envelope["transaction"]["id"], &envelope["source"]["gtid"]].iter().find_map(|id| {
        match id {
            Datum::Integer(number) => Some(number.to_string().into()),
            other => other.as_str().map(Into::into),
        }
    })
}

fn raw_shape(name: TableName) -> Arc<TableShape> {
    let columns = [
        ("partition_id", "integer"),
        ("offset", "bigint"),
        ("topic_name", "character varying(249)"),
        ("timestamp", "timestamp with time zone"),
        ("key", "bytea"),
        ("data", "bytea"),
    ];
    let columns = columns.map(|(name, sql_type)| ColumnShape::new(name, sql_type)).into();
    Arc::new(TableShape { name, origin: Origin::Raw, dialect: Dialect::Postgres, columns, key: Vec::new() })
}

fn raw(shape: Arc<TableShape>, stamp: &Stamp, received: &Received) -> Decoded {
    let bytes = |bytes: &Option<Box<[u8]>>| bytes.as_deref().map(model::bytes_text);
    let texts = [
        Some(stamp.partition.number.to_string()),
        Some(stamp.offset.to_string()),
        Some(stamp.partition.topic.clone()),
        received.timestamp.and_then(|millis| model::moment_text(millis.checked_mul(1000)?)),
        bytes(&received.key),
        bytes(&received.value),
    ];
    let after = Some(Row::of(&texts));
    let change = RowChange {
        shape,
        is_partial: false,
        op: Op::Insert,
        before: None,
        after,
        transaction: None,
        committed_at: None,
    };
    Decoded { change, mode: TargetMode::Raw, is_tombstone: false }
}
