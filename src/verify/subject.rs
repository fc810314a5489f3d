//! One table under check. It passes rows through the publisher's own rules and plan, and reads the messages back.

use std::sync::Arc;

use super::debezium::Debezium;
use super::judge::History;
use super::layout::{Event, KeyValues, Reading, Shown};
use crate::config::{Layout, Operation, Settings};
use crate::consumer::Decoder;
use crate::error::Result;
use crate::formatter::{Bindings, Formatter, SchemaWant, TopicWant};
use crate::model::{Change, Messages, Op, Position, Route, RouteId, RowKey, Table, Value};
use crate::pipeline::Bound;
use crate::registry::Registry;
use crate::transform::Scratch;

pub struct Subject {
    pub reading: Reading,
    /// That of the stream, then that of snapshots if it is another.
    pub topics: Vec<TopicWant>,
    /// As the published key has them.
    pub key_columns: Vec<String>,
    pub history: History,
    pub table: Arc<Table>,
    bound: Bound,
    formatter: Formatter,
    local: Local,
    scratch: Scratch,
    out: Messages,
}

/// Gives topics and schemas ids that only this table's decoder knows, so that nothing is made or registered.
struct Local {
    decoder: Decoder,
    schemas: u32,
    topics: Vec<TopicWant>,
}

impl Bindings for Local {
    fn route(&mut self, want: &TopicWant) -> Result<Route> {
        if want.table.is_some() && self.topics.iter().all(|known| known.topic != want.topic) {
            self.topics.push(want.clone());
        }
        Ok(Route { id: RouteId(0), partitions: u16::MAX.into(), compacted: want.compact })
    }

    fn schema_id(&mut self, want: &SchemaWant) -> Result<u32> {
        self.schemas += 1;
        self.decoder.learn(self.schemas, &want.text);
        Ok(self.schemas)
    }
}

impl Subject {
    /// The inner error says why the table's settings leave nothing to compare.
    pub fn new(table: Arc<Table>, settings: &Settings, registry: &Registry) -> Result<Result<Self, String>> {
        let own = settings.table(&table.name);
        let truncates_alone = own.skip.iter().all(|&skipped| skipped == Operation::Truncate);
        let obstacles = [
            (table.key.is_empty(), "it has no key"),
            (own.outbox.is_some(), "it is an outbox"),
            (!truncates_alone, "`skip` leaves out some of its changes"),
            (
                !own.when_changed.is_empty() || !own.when_all_changed.is_empty(),
                "only some of its updates are published",
            ),
        ];
        if let Some((_, why)) = obstacles.into_iter().find(|&(holds, _)| holds) {
            return Ok(Err(why.into()));
        }
        let mut local = Local { decoder: Decoder::new(registry.clone()), schemas: 0, topics: Vec::new() };
        let bound = Bound::new(&table, settings, &mut local)?;
        let published = bound.transform.table();
        let reading = match own.layout {
            Layout::Debezium => Debezium::new(&published, &own, &local.topics, settings)
                .map(|debezium| Reading::of_debezium(&published, debezium)),
            _ => Reading::new(&published, &own),
        };
        Ok(reading.map(|reading| Self {
            reading,
            topics: local.topics.clone(),
            key_columns: published.key.iter().map(|&place| published.columns[place].name.clone()).collect(),
            history: History { two_topics: local.topics.len() > 1, ..History::default() },
            table,
            bound,
            formatter: Formatter::new(settings),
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

    /// What a copy would publish of the row. None if it is filtered out.
    pub fn copied(&mut self, row: &[Value]) -> Result<Option<Event>> {
        self.publish(Op::Snapshot, None, Some(row))
    }

    /// Whether the delete that a repair makes of `source` comes out under `key`.
    pub fn can_delete(&mut self, source: &RowKey, key: &KeyValues) -> bool {
        let row = self.table.key_row(source);
        matches!(self.publish(Op::Delete, Some(&row), None), Ok(Some(Event::Deleted(deleted))) if deleted == *key)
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
        let (key, value) = local.decoder.parts(key, value, &headers)?;
        Ok(self.reading.events(&Shown { key, value, headers }).pop())
    }
}
