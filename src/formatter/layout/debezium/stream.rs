//! What goes beyond one change: the transaction topic, the counts that it reports, and heartbeats.
//!
//! Invariant: the counts depend only on the changes of the open transaction, so a replay gives the same ones.

use std::time::{SystemTime, UNIX_EPOCH};

use super::destination::{Binder, Destination};
use super::java;
use super::node::{Event, Fact, Node, Record};
use super::plan::mismatch;
use super::schema::{Datum, Kind};
use super::transforms::{self, Chain};
use crate::config::{FormatSettings, Key};
use crate::error::Result;
use crate::formatter::bindings::Bindings;
use crate::formatter::shard::hashed;
use crate::formatter::topic;
use crate::model::{Lsn, Messages, Op, Position, Provenance, Transaction};

#[derive(Default)]
pub struct Stream {
    /// Where the last transaction ended.
    pub previous: Option<Lsn>,
    /// The open transaction's changes, by table.
    counts: Vec<(String, i64)>,
    total: i64,
    /// What the latest change added to which of them.
    latest: Option<(usize, i64)>,
    /// By `Note`. Each is bound when it is first needed, and again when its time gives it another topic.
    destinations: [Option<(Vec<String>, Option<Destination>)>; 3],
}

#[derive(Clone, Copy)]
enum Note {
    Begin,
    End,
    Heartbeat,
}

/// Nanoseconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as i64)
}

impl Stream {
    pub(super) fn event<'a>(&self, transaction: Transaction, lsn: Lsn, now: i64) -> Event<'a> {
        let (previous, committed) = (self.previous.map(|lsn| lsn.0), transaction.committed_at.saturating_mul(1000));
        Event { xid: Some(transaction.id), lsn: lsn.0, previous, committed, now, ..Event::default() }
    }

    pub(super) fn is_at_start(&self) -> bool {
        self.total == 0
    }

    /// Those of the whole transaction so far, and of this table in it.
    pub(super) fn counts(&self, table: &str) -> (i64, i64) {
        (self.total, self.counts.iter().rfind(|(name, _)| name == table).map_or(0, |(_, count)| *count))
    }

    pub(super) fn count(&mut self, table: &str, events: i64) {
        let place = self.counts.iter().rposition(|(name, _)| name == table).unwrap_or_else(|| {
            self.counts.push((table.into(), 0));
            self.counts.len() - 1
        });
        self.counts[place].1 += events;
        self.total += events;
        self.latest = Some((place, events));
    }

    /// Makes the latest change final.
    #[inline]
    pub fn settle(&mut self) {
        self.latest = None;
    }

    pub fn withdraw(&mut self) {
        if let Some((place, events)) = self.latest.take() {
            self.counts[place].1 -= events;
            self.total -= events;
        }
    }

    pub(super) fn begin(
        &mut self,
        event: &Event,
        position: Position,
        settings: &FormatSettings<'_>,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        self.write(Note::Begin, event, position, settings, bindings, out)
    }

    /// Writes the END of a transaction that had a BEGIN.
    #[inline]
    pub fn end(
        &mut self,
        (transaction, position, end): (Transaction, Position, Lsn),
        provenance: Option<&Provenance>,
        settings: &FormatSettings<'_>,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        (self.previous, self.latest) = (Some(end), None);
        if self.total == 0 {
            self.counts.clear();
            return Ok(());
        }
        let (total, mut counts) = (std::mem::take(&mut self.total), std::mem::take(&mut self.counts));
        counts.retain(|(_, count)| *count > 0);
        java::hash_order(&mut counts);
        let entry = |(table, count): (String, i64)| Datum::List(vec![Datum::text(table), Datum::Int(count)]);
        let counts = Datum::List(counts.into_iter().map(entry).collect());
        let event =
            Event { order: Some((total, 0)), counts: Some(&counts), provenance, ..self.event(transaction, end, now()) };
        self.write(Note::End, &event, position, settings, bindings, out)
    }

    pub fn heartbeat(
        &mut self,
        position: Position,
        settings: &FormatSettings<'_>,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        self.write(Note::Heartbeat, &Event { now: now(), ..Event::default() }, position, settings, bindings, out)
    }

    fn write(
        &mut self,
        note: Note,
        event: &Event,
        position: Position,
        settings: &FormatSettings<'_>,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        let times = transforms::times(&settings.debezium.transforms, event.now / 1_000_000);
        let whose = || format!("topic {}", record(note, settings).topic);
        self.destinations[note as usize].take_if(|(bound_for, _)| *bound_for != times);
        let (_, destination) = match &mut self.destinations[note as usize] {
            Some(bound) => bound,
            unbound => {
                let record = Chain::new(&settings.debezium.transforms, &times).apply(record(note, settings), None);
                let bind = |record: Record| {
                    let want = topic::other(&record.topic, Some(1), settings);
                    Binder::new(settings, bindings, &Key::Row, false).bind(record, &want)
                };
                let destination = record.map_err(|why| mismatch(&whose(), why))?.map(bind).transpose()?;
                unbound.insert((times, destination))
            }
        };
        let Some(destination) = destination else { return Ok(()) };
        let op = matches!(note, Note::End).then_some(Op::Commit);
        let mut message = destination.write(event, op, position, out).map_err(|why| mismatch(&whose(), why))?;
        message.partition = message.key.map_or(0, |key| hashed(out.slice(key), destination.route.partitions));
        out.list.push(message);
        Ok(())
    }
}

fn record(note: Note, settings: &FormatSettings<'_>) -> Record {
    let style = settings.debezium;
    let named = |name: &str, fields: Vec<(&str, Node)>| {
        Some(Node::of_fields(Some(format!("io.debezium.connector.common.{name}")), Some(1), fields))
    };
    let id = ("id", Node::fact(Kind::String.required(), Fact::TransactionId));
    let (topic, key, value) = match note {
        Note::Heartbeat => (
            &style.heartbeat_topic,
            named("ServerNameKey", vec![("serverName", Node::text(&style.server, false))]),
            named("Heartbeat", vec![("ts_ms", Node::fact(Kind::Int64.required(), Fact::Now(1_000_000)))]),
        ),
        Note::Begin | Note::End => {
            let count = [("data_collection", Kind::String.required()), ("event_count", Kind::Int64.required())];
            let counts = Kind::Array(Kind::of_fields(count).named("event.collection").optional(true).into());
            let (status, total) = match note {
                Note::Begin => ("BEGIN", Node::null(Kind::Int64)),
                _ => ("END", Node::fact(Kind::Int64.optional(), Fact::TotalOrder)),
            };
            let fields = vec![
                ("status", Node::text(status, false)),
                id.clone(),
                ("event_count", total),
                ("data_collections", Node::fact(counts.optional(), Fact::Counts)),
                ("ts_ms", Node::fact(Kind::Int64.required(), Fact::Committed(1_000_000))),
            ];
            (
                &style.transaction_topic,
                named("TransactionMetadataKey", vec![id]),
                named("TransactionMetadataValue", fields),
            )
        }
    };
    Record { topic: topic.clone().unwrap_or_default(), key, value, headers: Vec::new(), emptied_by: None }
}
