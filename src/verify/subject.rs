//! One table under check. It passes rows through the publisher's own rules and plan, and reads the messages back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::entry::{Fact, Place};
use super::events::{Event, EventReader};
use super::fields::{ABSENT, Field, row_digest, value_of};
use super::local::Local;
use super::obstacles;
use super::replay::History;
use crate::config::Settings;
use crate::error::Result;
use crate::formatter::decode::{Datum, Parts, source_text};
use crate::formatter::{Formatter, TopicRequirement};
use crate::model::{Change, Messages, Op, Position, RowKey, Table, Value};
use crate::publish::Bound;
use crate::registry::Registry;
use crate::transform::Scratch;

pub struct Subject<'a> {
    pub reader: EventReader,
    /// That of the stream, then that of snapshots if it is another.
    pub topics: Vec<TopicRequirement>,
    /// As the published key has them.
    pub key_columns: Vec<String>,
    pub history: History,
    /// Its dropped partitions are retention.
    pub retains: bool,
    pub table: Arc<Table>,
    /// The published columns by the digest of each name that a layout may give them. A field that a transform has
    /// added or renamed stands for no column.
    columns: HashMap<u64, Option<String>>,
    bound: Bound,
    formatter: Formatter<'a>,
    local: Local,
    scratch: Scratch,
    out: Messages,
}

impl<'a> Subject<'a> {
    /// The inner error says why the table's settings leave nothing to compare.
    pub fn new(table: Arc<Table>, settings: &'a Settings, registry: &Registry) -> Result<Result<Self, String>> {
        let own = settings.table(&table.name);
        let mut local = Local::new(registry, &own, BTreeMap::new());
        let bound = Bound::new(&table, settings, &mut local)?;
        let published = bound.transform.table();
        if let Some(why) = obstacles::find(&published, &own, &local.topics, settings) {
            return Ok(Err(why.into()));
        }
        let reader = EventReader::new(&published, &own, settings);
        let fields = reader.names.iter().flat_map(|names| names.iter().map(|field| (field, &names[0])));
        Ok(Ok(Self {
            columns: fields.map(|(field, column)| (Field::absent(field).name, Some(column.clone()))).collect(),
            reader,
            topics: local.topics.clone(),
            key_columns: published.key.iter().map(|&place| published.columns[place].name.clone()).collect(),
            history: History { two_topics: local.topics.len() > 1, ..History::default() },
            retains: settings.retains(&table.name),
            table,
            bound,
            formatter: Formatter::new(settings.for_formatter()),
            local,
            scratch: Scratch::default(),
            out: Messages::default(),
        }))
    }

    /// To be called with each chunk's version of the table.
    pub fn follow(&mut self, table: &Arc<Table>, settings: &Settings) -> Result<()> {
        if *table != self.table {
            self.bound = Bound::new(table, settings, &mut self.local)?;
            self.table = table.clone();
        }
        Ok(())
    }

    /// What a snapshot would publish of the row, under its key in the sort. None if the row is filtered out.
    pub fn stored(&mut self, row: &[Value]) -> Result<Option<(Vec<u8>, Fact)>> {
        let source_key = super::json(&self.table.key_of(row));
        Ok(match self.publish(Op::Snapshot, None, Some(row))? {
            Some(Event::Set { key, fields, .. }) => Some((key, Fact::Stored { source_key, fields })),
            Some(Event::Keyless { new: Some(row), .. }) => {
                for field in &row {
                    self.columns.entry(field.name).or_default();
                }
                Some((self.digest(&row), Fact::Stored { source_key, fields: Vec::new() }))
            }
            _ => None,
        })
    }

    /// What a message says of rows, under their keys in the sort. All rows must have been `stored` before.
    pub fn published(&mut self, message: &Parts<'_>, at: Place) -> Vec<(Vec<u8>, Fact)> {
        let mut facts = Vec::new();
        for event in self.reader.events(message) {
            self.history.recent += u64::from(at.recent);
            match event {
                Event::Set { key, is_update, fields } => {
                    facts.push((key, Fact::Set { at, is_update, fields }));
                }
                Event::Deleted(key) => facts.push((key, Fact::Deleted { at })),
                Event::Truncated => self.history.truncated(at),
                Event::Keyless { old, mut new } => {
                    for (place, field) in
                        new.iter_mut().flatten().enumerate().filter(|(_, field)| field.value == ABSENT)
                    {
                        field.value = old.as_ref().map_or(ABSENT, |old| value_of(old, field.name, place));
                    }
                    let (old, new) = (old.map(|row| self.digest(&row)), new.map(|row| self.digest(&row)));
                    if old != new {
                        facts.extend(old.map(|key| (key, Fact::Deleted { at })));
                        facts.extend(new.map(|key| (key, Fact::Set { at, is_update: false, fields: Vec::new() })));
                    }
                }
            }
        }
        facts
    }

    /// Columns that the table no longer has do not count.
    fn digest(&self, row: &[Field]) -> Vec<u8> {
        row_digest(row, |name| self.columns.contains_key(&name))
    }

    pub fn column_of(&self, field: u64) -> Option<&String> {
        self.columns.get(&field)?.as_ref()
    }

    /// Whether the log has only the table's inserts, as `reader.keyless = "inserts-only"` asks.
    pub fn has_only_inserts(&self) -> bool {
        self.table.columns.iter().all(|column| !column.in_identity)
    }

    pub fn has_truncate(&mut self) -> bool {
        matches!(self.publish(Op::Truncate, None, None), Ok(Some(Event::Truncated)))
    }

    /// The source's key of a row that only the topic has, if the delete that a repair makes of it comes out under `key`.
    pub fn deletable(&mut self, key: &[u8]) -> Option<RowKey> {
        let (values, table) = (Datum::from_json(key)?, self.table.clone());
        let text = |(&place, value): (&usize, _)| source_text(&table.columns[place].kind, value);
        let source: RowKey = table.key.iter().zip(values.items()).map(text).collect::<Option<_>>()?;
        let deleted = self.publish(Op::Delete, Some(&table.key_row(&source)), None);
        (source.len() == table.key.len() && matches!(deleted, Ok(Some(Event::Deleted(same))) if same == key))
            .then_some(source)
    }

    fn publish(&mut self, op: Op, before: Option<&[Value]>, after: Option<&[Value]>) -> Result<Option<Event>> {
        let Self { bound, formatter, local, scratch, out, .. } = self;
        out.list.clear();
        out.headers.clear();
        out.bytes.clear();
        let change = Change { op, position: Position::default(), transaction: None, before, after };
        let format = |shaped: &Change| formatter.change(&bound.plan, shaped, local, out);
        bound.transform.apply(&change, scratch, format)?.transpose()?;
        let Some(message) = out.list.first() else { return Ok(None) };
        let [key, value] = [message.key, message.value].map(|span| span.map(|span| out.slice(span)));
        let headers: Vec<_> = out.headers_of(message).collect();
        Ok(self.reader.events(&local.decoder.parts(key, value, &headers)?).pop())
    }
}
