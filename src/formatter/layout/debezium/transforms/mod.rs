//! Connect's transforms, applied to the shape of a message: by a publisher once for each kind, and by a target to each.

mod debezium;
mod edit;
mod literal;

pub use debezium::added_name;
use edit::Coordinates;

use super::dates;
use super::envelope::Case;
use super::node::{Fact, Mismatch, Node, Record, Side, Slot};
use super::schema::Datum;
use crate::config::TransformStep;

pub struct Chain<'a> {
    steps: &'a [TransformStep],
    /// What `times` gave for the message.
    times: &'a [String],
    coordinates: Coordinates,
    /// The value of the column that an outbox is routed by.
    pub routed: &'a str,
    /// That column, once an outbox has been met.
    pub route_by: Option<usize>,
    /// Whether a step has acted on the key, and on the value.
    pub edited: [bool; 2],
}

/// A time as each of the steps that route by it writes it.
pub fn times(steps: &[TransformStep], millis: i64) -> Vec<String> {
    steps.iter().filter_map(|step| Some(dates::format(&step.route_by_time.as_ref()?.format, millis))).collect()
}

impl<'a> Chain<'a> {
    pub fn new(steps: &'a [TransformStep], times: &'a [String]) -> Self {
        let coordinates = Coordinates { place: None, timestamp: Slot::Constant(Datum::Null) };
        Self { steps, times, coordinates, routed: "", route_by: None, edited: [false; 2] }
    }

    /// For a message that has been read from this partition and offset.
    pub fn at(self, place: (i32, i64), timestamp: Option<i64>) -> Self {
        let timestamp = Slot::Constant(timestamp.map_or(Datum::Null, Datum::Int));
        Self { coordinates: Coordinates { place: Some(place), timestamp }, ..self }
    }

    /// None for a message that is dropped. `case` is None for one that is no table's.
    pub fn apply(&mut self, mut record: Record, case: Option<Case>) -> Result<Option<Record>, Mismatch> {
        let (mut case, mut times, mut coordinates) =
            (case.map(Case::plain), self.times.iter(), self.coordinates.clone());
        for step in self.steps {
            let time = step.route_by_time.as_ref().map(|route| (route, times.next()));
            if !is_for(step, &record)? {
                continue;
            }
            // Debezium's own transforms leave alone what is not, or no longer, an envelope.
            case.take_if(|_| record.value.as_ref().is_some_and(|value| !value.is_envelope()));
            if step.drop || !self.of_debezium(step, &mut record, &mut case, &mut coordinates)? {
                return Ok(None);
            }
            if let Some(route) = &step.route {
                record.topic = route.pattern.replace_all(&record.topic, &route.with).into_owned();
            }
            if let Some((route, time)) = time {
                let time = time.ok_or("it has no timestamp to be routed by")?;
                record.topic = route.topic.replace("{topic}", &record.topic).replace("{timestamp}", time);
            }
            record.headers.retain(|(name, _)| !step.drop_headers.contains(name));
            record.headers.extend(step.add_headers.iter().map(|(name, text)| (name.clone(), literal::parse(text))));
            if let Some(names) = &step.value_to_key {
                record.key = Some(key_of(&mut record.value, names)?);
                self.edited[0] = true;
            }
            let parts = [(&mut record.key, &step.key), (&mut record.value, &step.value)];
            for ((part, settings), edited) in parts.into_iter().zip(&mut self.edited) {
                let Some(settings) = settings else { continue };
                edit::apply(part, settings, (&record.topic, &coordinates), &mut record.headers)?;
                *edited = true;
            }
        }
        Ok(Some(record))
    }

    /// Returns whether the message is kept.
    fn of_debezium(
        &mut self,
        step: &TransformStep,
        record: &mut Record,
        case: &mut Option<Case>,
        coordinates: &mut Coordinates,
    ) -> Result<bool, Mismatch> {
        if let Some(settings) = &step.route_table
            && debezium::route_table(record, case.is_some(), settings)?
        {
            self.edited = [true; 2];
        }
        if let Some(envelope) = record.value.as_mut().filter(|_| case.is_some()) {
            step.time_zone.iter().for_each(|zone| debezium::put_in_zone(envelope, &zone.rules));
            if step.reads_as_inserts {
                debezium::read_as_insert(envelope);
            }
            self.edited[1] |= step.time_zone.is_some() || step.reads_as_inserts;
        }
        if let Some(settings) = &step.unwrap
            && let Some(case) = case.take()
        {
            self.edited[1] = true;
            return debezium::unwrap(record, case, settings);
        }
        if let Some(settings) = &step.outbox
            && let Some(case) = case.take()
        {
            if case != Case::Insert {
                return Ok(false);
            }
            let made = record.value.as_ref().and_then(|envelope| envelope.field("ts_ms"));
            coordinates.timestamp = match made {
                Some(Node::Leaf(_, slot)) => slot.clone(),
                _ => Slot::Fact(Fact::Now(1_000_000)),
            };
            (self.route_by, self.edited) = (debezium::outbox(record, self.routed, settings)?, [true; 2]);
        }
        Ok(true)
    }
}

fn is_for(step: &TransformStep, record: &Record) -> Result<bool, Mismatch> {
    let has = |name: &String| record.headers.iter().any(|(known, _)| known == name);
    let is_excluded = step.topics.as_ref().is_some_and(|topics| !topics.matches(&record.topic))
        || step.except_topics.as_ref().is_some_and(|topics| topics.matches(&record.topic))
        || step.header.as_ref().is_some_and(|name| !has(name))
        || step.except_header.as_ref().is_some_and(has);
    match (step.tombstones, &record.value) {
        _ if is_excluded => Ok(false),
        (None, _) => Ok(true),
        (Some(_), Some(value)) if value.varies_in_nullness() || record.emptied_by.is_some() => {
            Err("whether it is a tombstone depends on a column's value, which no predicate can test".into())
        }
        (Some(wanted), value) => Ok(wanted == value.as_ref().is_none_or(Node::is_null)),
    }
}

fn key_of(value: &mut Option<Node>, names: &[String]) -> Result<Node, Mismatch> {
    let value = value.as_mut().filter(|value| !value.is_null()).ok_or("a tombstone has no value to take a key from")?;
    let fields =
        names.iter().map(|name| Ok((name, edit::field(value, name)?))).collect::<Result<Vec<_>, Mismatch>>()?;
    let mut key = Node::of_fields(None, None, fields);
    key.head().is_inferred = value.head().is_inferred;
    Ok(key)
}

/// The columns of the old row that the key is made of.
pub fn old_key_columns(record: &Record) -> impl Iterator<Item = usize> {
    let columns = record.key.iter().flat_map(Node::columns).collect::<Vec<_>>();
    columns.into_iter().filter(|&(side, _)| side == Side::Old).map(|(_, place)| place)
}
