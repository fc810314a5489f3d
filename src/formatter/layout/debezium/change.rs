//! Turns one change of a table into Debezium's messages.

use super::envelope::Case;
use super::node::{Event, Row, Side};
use super::plan::{Bound, Plan, Variant};
use super::stream::{Stream, now};
use super::transforms;
use crate::config::{FormatSettings, Operation};
use crate::error::{Error, Kind, Result};
use crate::formatter::Outcome;
use crate::formatter::bindings::Bindings;
use crate::formatter::key::{Marker, MarkerKey};
use crate::formatter::shard::hashed;
use crate::formatter::value::Scratch;
use crate::model::{Change, Messages, Op, Position, Provenance, Value};

pub struct Writer<'a> {
    pub plan: &'a Plan,
    pub stream: &'a mut Stream,
    pub provenance: Option<&'a Provenance>,
    pub settings: &'a FormatSettings<'a>,
    pub bindings: &'a mut dyn Bindings,
    pub scratch: &'a mut Scratch,
    pub out: &'a mut Messages,
}

impl Writer<'_> {
    pub fn change(&mut self, change: &Change) -> Result<Outcome> {
        let (plan, columns) = (self.plan, &self.plan.columns);
        let skips = |operation| plan.own.skip.contains(&operation);
        let cases: &[Case] = match (change.before, change.after) {
            (None, None) => &[Case::Truncate],
            (Some(_), None) => &[Case::Delete, Case::Tombstone],
            (Some(old), Some(new)) if plan.placed_by.iter().any(|&place| old[place] != new[place]) => {
                let moved = &[Case::MovedOut, Case::MovedOutTombstone, Case::MovedIn];
                &moved[if skips(Operation::Delete) { 2 } else { 0 }..if skips(Operation::Insert) { 2 } else { 3 }]
            }
            (Some(old), Some(new)) if self.settings.debezium.skip_unchanged && columns.are_equal(old, new) => &[],
            _ if change.op == Op::Update => &[Case::Update],
            _ => &[Case::Insert],
        };
        if cases.is_empty() {
            return Ok(Outcome::default());
        }
        let (old, new) = (self.row(change, Side::Old)?, self.row(change, Side::New)?);
        let routed = match (plan.route_by, change.before, change.after) {
            (None, ..) => None,
            (Some(place), None, Some(row)) if change.op != Op::Update => Some(self.routed(row[place], change)?),
            (Some(_), ..) => return Ok(Outcome::default()),
        };
        let can_say_unsent = change.after.is_none_or(|row| columns.unsent(row).all(|has_placeholder| has_placeholder));
        let can_wait = !can_say_unsent && !plan.table.key.is_empty();
        let millis = || change.transaction.map_or_else(|| now() / 1_000_000, |it| it.committed_at.div_euclid(1000));
        let variant = Variant {
            snapshot_topic: self.settings.is_copied(change) && self.settings.connector.snapshot_topic.is_some(),
            lenient: !old.iter().chain(new.iter().filter(|_| !can_wait)).all(|row| columns.admit(row)),
            routed,
            times: transforms::times(&self.settings.debezium.transforms, millis()),
        };
        let bound = plan.bound(variant, self.settings, self.bindings).map_err(|error| match error.kind {
            Kind::Stop if plan.route_by.is_some() => error.with_fix(mend_or_skip(change)),
            _ => error,
        })?;
        // Null must not stand for a value, so such a row is published only when it has been read again.
        let cases =
            if can_wait { &cases[..cases.iter().take_while(|case| case.side() == Side::Old).count()] } else { cases };
        self.write(&bound, cases, change, [old.as_ref(), new.as_ref()])?;

        let compacted = bound.destinations.iter().flatten().any(|destination| destination.route.compacted);
        let lacks_value = change.after.is_some_and(|row| columns.unsent(row).next().is_some());
        let must_be_whole = compacted || !cases.contains(&Case::Update);
        Ok(Outcome { reread: lacks_value && must_be_whole && !plan.table.key.is_empty(), unpublishable: false })
    }

    fn write(&mut self, bound: &Bound, cases: &[Case], change: &Change, rows: [Option<&Row>; 2]) -> Result<()> {
        let Self { plan, stream, provenance, settings, bindings, scratch, out } = self;
        let (now, mut position) = (now(), change.position);
        let mut next = || {
            position.part += 1;
            Position { part: position.part - 1, ..position }
        };
        let mut event = match change.transaction {
            Some(transaction) => stream.event(transaction, change.position.change, now),
            None => Event { lsn: change.position.commit.0, committed: now, now, ..Event::default() },
        };
        event.provenance = *provenance;
        event.is_polled = settings.polls && !settings.is_copied(change);
        // In a binlog a truncate is DDL, which belongs to no transaction.
        let is_within = change.transaction.is_some() && (provenance.is_none() || change.op != Op::Truncate);
        let counted = is_within && settings.debezium.transaction_topic.is_some() && !cases.is_empty();
        if counted {
            event.order = Some(stream.counts(&plan.name));
            if stream.is_at_start() {
                stream.begin(&event, next(), settings, *bindings, out)?;
            }
        }
        event.rows = rows;
        let mut events = 0;
        for &case in cases {
            let op = match case.plain() {
                Case::Insert if change.op == Op::Snapshot => Some((Op::Snapshot, "r")),
                Case::Insert => Some((Op::Insert, "c")),
                Case::Update => Some((Op::Update, "u")),
                Case::Delete => Some((Op::Delete, "d")),
                Case::Truncate => Some((Op::Truncate, "t")),
                _ => None,
            };
            if let Some((_, letter)) = op {
                (event.op, events) = (letter, events + 1);
                event.order = event.order.map(|(total, in_table)| (total + 1, in_table + 1));
            }
            let Some(destination) = &bound.destinations[case as usize] else { continue };
            let mut message = destination.write(&event, op.map(|(op, _)| op), change.position, out).map_err(|why| {
                let cause = format!("debezium.transform cannot convert a change of {}: {why}", plan.name);
                Error::stop(cause, mend_or_skip(change))
            })?;
            destination.add_exact(&event, &plan.columns, &mut message, out);
            let partitions = destination.route.partitions;
            let row = if case.side() == Side::Old { change.before } else { change.after };
            let partitions = match (row, &bound.shard) {
                (None, _) => 0..partitions,
                (Some(row), shard) => {
                    let partition = match shard {
                        Some(shard) => shard.partition(row, partitions, out.bytes.len(), scratch, &mut out.bytes),
                        None => message.key.map_or(0, |key| hashed(out.slice(key), partitions)),
                    };
                    partition..partition + 1
                }
            };
            if destination.route.compacted && message.key.is_none() {
                if case != Case::Truncate && destination.has_key() {
                    let cause = format!("a change of {} has a null key, and its topic is compacted", plan.name);
                    return Err(Error::stop(cause, mend_or_skip(change)));
                }
                message.key = Some(MarkerKey::Json.write(Marker::Truncate(&plan.name), out));
            }
            for partition in partitions {
                (message.partition, message.position) = (partition, next());
                out.list.push(message);
            }
        }
        if counted {
            stream.count(&plan.name, events);
        }
        Ok(())
    }

    fn row<'r>(&self, change: &Change<'r>, side: Side) -> Result<Option<Row<'r>>>
    where
        Self: 'r,
    {
        let plan = self.plan;
        let Some(values) = (if side == Side::Old { change.before } else { change.after }) else { return Ok(None) };
        let mut row = plan.columns.convert(values, side);
        let unsent = plan.placed_by.iter().copied().find(|&place| values[place] == Value::Absent);
        let Some(place) = unsent.or_else(|| plan.columns.add_key(&mut row, values).err()) else { return Ok(Some(row)) };
        let (table, column, position) = (&plan.name, &plan.table.columns[place].name, change.position);
        let skip = change
            .transaction
            .map(|_| format!(", or pass over the change with `cdcPublisher checkpoint skip {position}`"));
        Err(Error::stop(
            format!("a change of {table} has no value for {column:?} that Debezium's key can hold"),
            format!(
                "for NaN and infinity set formatter.decimals = \"string\"; else choose another key with `key_columns`{}",
                skip.unwrap_or_default()
            ),
        ))
    }

    fn routed(&self, value: Value, change: &Change) -> Result<String> {
        match value {
            Value::Text(text) => Ok(String::from_utf8_lossy(text).into()),
            _ => {
                Err(Error::stop(format!("a row of the outbox {} names no topic", self.plan.name), mend_or_skip(change)))
            }
        }
    }
}

fn mend_or_skip(change: &Change) -> String {
    match change.transaction {
        Some(_) => format!(
            "mend the application, and pass over this row with `cdcPublisher checkpoint skip {}`",
            change.position
        ),
        None => "correct or delete that row".into(),
    }
}
