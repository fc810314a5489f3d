//! One row's messages, and the row that replaying them gives.

use jiff::Timestamp;
use serde_json::{Map, Value as Json};

use super::cells::{Cells, cells, shown};
use super::locator::{Locator, Sought};
use super::report::{InTopic, Message};
use crate::cancel::TICK;
use crate::consumer::Decoder;
use crate::error::Result;
use crate::formatter::decode::{Cell, Datum, Parts, payload, table_of};
use crate::kafka::{Cluster, Isolation, Place, Record};
use crate::model::{Op, Position, TableName};
use crate::registry::Registry;
use crate::verify::Hidden;
use crate::verify::events::Event;
use crate::verify::fields::Field;
use crate::verify::hidden::json_of;

/// Older ones are folded into the row that they leave.
const MOST_KEPT: usize = 2000;

struct Entry {
    /// Without its changed columns.
    message: Message,
    position: Position,
    /// None if it removes the row.
    after: Option<Cells>,
    /// The row keeps the values that it lacks.
    is_update: bool,
}

struct Partition {
    topic: String,
    number: i32,
    is_shared: bool,
    next: i64,
    /// The highest so far, so that it keeps its order whatever its headers say.
    position: Position,
}

pub struct History {
    decoder: Decoder,
    partitions: Vec<Partition>,
    entries: Vec<Entry>,
    /// How many have been folded, and the row that they leave.
    folded: (usize, Option<Cells>),
    /// The last notice of a change that was not published, with its position.
    notice: Option<(Position, String)>,
    /// Retention has removed the partition's first messages.
    pub is_cut: bool,
}

fn apply(row: Option<Cells>, entry: &Entry) -> Option<Cells> {
    let (mut after, old) = (entry.after.clone()?, row.filter(|_| entry.is_update).unwrap_or_default());
    for cell in old {
        match after.iter_mut().find(|(name, ..)| *name == cell.0) {
            Some(own) if own.2.is_none() => *own = cell,
            _ => {}
        }
    }
    Some(after)
}

impl History {
    pub fn new(sought: &Sought, cluster: &Cluster, registry: &Registry) -> Result<Self> {
        let (mut partitions, mut expires) = (Vec::new(), false);
        for (topic, is_shared, only) in &sought.topics {
            let Some(info) = cluster.describe(&[topic])?.remove(0) else { continue };
            expires |= info.config.get("cleanup.policy").is_none_or(|policy| policy.contains("delete"));
            let (is_shared, position) = (*is_shared, Position::default());
            let numbers = (0..info.partitions).filter(|number| only.is_none_or(|only| only == *number));
            partitions.extend(numbers.map(|number| Partition {
                topic: topic.clone(),
                number,
                is_shared,
                next: 0,
                position,
            }));
        }
        let (entries, folded, notice) = Default::default();
        let mut history =
            Self { decoder: Decoder::new(registry.clone()), partitions, entries, folded, notice, is_cut: false };
        let starts = history.offsets(cluster, Place::Earliest)?;
        history.is_cut = expires && starts.iter().any(|&start| start > 0);
        history.partitions.iter_mut().zip(starts).for_each(|(partition, start)| partition.next = start);
        Ok(history)
    }

    /// Open transactions count, because a commit reaches its partitions one after the other.
    fn offsets(&self, cluster: &Cluster, place: Place) -> Result<Vec<i64>> {
        let partitions: Vec<_> = self.partitions.iter().map(|it| (&*it.topic, it.number)).collect();
        cluster.offsets(&partitions, place, Isolation::Uncommitted)
    }

    /// Reads up to where the partitions end now.
    pub fn read_on(&mut self, locator: &Locator<'_>, sought: &Sought, cluster: &Cluster) -> Result<()> {
        let (ends, mut reader) = (self.offsets(cluster, Place::Latest)?, cluster.reader(Isolation::Committed)?);
        let mut scan = reader.scan();
        for (partition, end) in self.partitions.iter_mut().zip(ends) {
            scan.add(&partition.topic, partition.number, std::mem::replace(&mut partition.next, end), Some(end))?;
        }
        while !scan.is_done() {
            scan.next(TICK)?.map_or(Ok(()), |record| self.take(&record, locator, sought))?;
        }
        self.entries.sort_by_key(|entry| entry.position);
        Ok(())
    }

    fn take(&mut self, record: &Record, Locator { reader, .. }: &Locator<'_>, sought: &Sought) -> Result<()> {
        let headers: Vec<_> = record.headers().collect();
        let is_others =
            |cell: &Cell<'_>| sought.in_key.get(cell.name).is_some_and(|own| json_of(cell).as_ref() != Some(own));
        let only_key = self.decoder.parts(record.key(), None, &headers)?;
        if reader.decoder.key(&only_key).is_some_and(|key| key.iter().any(is_others)) {
            return Ok(());
        }
        let message = self.decoder.parts(record.key(), record.value(), &headers)?;
        let is_it = |it: &&mut Partition| it.number == record.partition() && it.topic == record.topic();
        let partition = self.partitions.iter_mut().find(is_it).expect("no other is read");
        partition.position = partition.position.max(message.position().unwrap_or_default());
        if partition.is_shared && table_of(&message).is_none_or(|label| label != reader.label) {
            return Ok(());
        }
        for event in reader.events(&message) {
            let change = reader.decoder.change(&message);
            let (op, after, is_update) = match event {
                Event::Set { key, is_update, .. } if key == sought.key => {
                    let (op, row) = change.map_or((Op::Insert, None), |change| (change.op, change.after));
                    let mut row = cells(&row.unwrap_or_default());
                    let omitted = reader.names.iter().filter(|_| is_update && reader.decoder.omits_absent());
                    let omitted: Vec<_> =
                        omitted.filter(|[name, ..]| row.iter().all(|(own, ..)| own != name)).collect();
                    row.extend(omitted.into_iter().map(|[name, ..]| (name.clone(), Field::absent(name).value, None)));
                    (op, Some(row), is_update)
                }
                Event::Deleted(key) if key == sought.key => (Op::Delete, None, false),
                Event::Truncated => (Op::Truncate, None, false),
                _ => continue,
            };
            self.entries.push(Entry {
                message: describe(record, &message, op),
                position: partition.position,
                after,
                is_update,
            });
        }
        // With several partitions, an older message may be still to come.
        if self.entries.len() > 2 * MOST_KEPT && self.partitions.len() == 1 {
            let row = self.entries.drain(..MOST_KEPT).fold(self.folded.1.take(), |row, entry| apply(row, &entry));
            self.folded = (self.folded.0 + MOST_KEPT, row);
        }
        Ok(())
    }

    pub fn read_dead_letters(
        &mut self,
        table: &TableName,
        sought: &Sought,
        topic: &str,
        cluster: &Cluster,
    ) -> Result<()> {
        for partition in 0..cluster.list()?.get(topic).copied().unwrap_or(0) {
            cluster.read_whole(topic, partition, |record| {
                let notice: Json = serde_json::from_slice(record.value().unwrap_or_default()).unwrap_or_default();
                let position = notice["position"].as_str().and_then(|text| text.parse().ok());
                let is_truncate = notice["reason"] == "truncate";
                if notice["table"] == table.to_string() && (notice["key"] == sought.key_json || is_truncate) {
                    let why = match notice["reason"].as_str() {
                        Some("oversize") => format!("a message of {} bytes was too large", notice["size"]),
                        Some("skipped") => "`checkpoint skip` has passed over a change".into(),
                        _ => "the table was truncated, which its messages cannot say".into(),
                    };
                    let found = position
                        .map(|at: Position| (at, format!("{why}, as offset {} of {topic} says", record.offset())));
                    self.notice = self.notice.take().max(found);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Of a change after the row's last whole message.
    pub fn dead_letter(&self) -> Option<String> {
        let last = self.entries.iter().rfind(|entry| !entry.is_update).map(|entry| entry.position);
        self.notice.clone().filter(|(position, _)| Some(*position) > last).map(|(_, text)| text)
    }

    pub fn row(&self) -> Option<Cells> {
        self.entries.iter().fold(self.folded.1.clone(), apply)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.iter().all(|entry| entry.message.op == Op::Truncate.name())
    }

    /// Oldest first.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.entries.iter().map(|entry| &entry.message)
    }

    /// Those that the row's present values come from.
    pub fn last_messages(&self) -> impl Iterator<Item = &Message> {
        let is_whole = |entry: &Entry| entry.after.as_ref().is_some_and(|row| row.iter().all(|cell| cell.2.is_some()));
        self.messages().skip(self.entries.iter().rposition(is_whole).unwrap_or(0))
    }

    pub fn report(&self, hidden: &Hidden, most: usize) -> InTopic {
        let (mut row, mut history) = (self.folded.1.clone(), Vec::new());
        for entry in &self.entries {
            let after = apply(row.clone(), entry);
            let mut changed = after.clone().unwrap_or_default();
            changed.retain(|cell| row.as_ref().is_none_or(|old| !old.contains(cell)));
            // A truncate, and the tombstone after a delete, are of the row's history only if they remove it.
            let is_idle =
                row.is_none() && after.is_none() && (!history.is_empty() || entry.message.op == Op::Truncate.name());
            history.extend((!is_idle).then(|| Message { changed: shown(&changed, hidden), ..entry.message.clone() }));
            row = after;
        }
        let messages = self.folded.0 + history.len();
        history.drain(..history.len().saturating_sub(most));
        let read = self.partitions.iter().map(|it| format!("{}:{}", it.topic, it.number)).collect();
        InTopic { read, messages, history, row: row.map(|row| shown(&row, hidden)) }
    }
}

fn describe(record: &Record, message: &Parts<'_>, op: Op) -> Message {
    let (own, debeziums) = (&message.value["transaction"], &payload(&message.value)["source"]);
    let text = |value: &Datum<'_>| match serde_json::to_value(value).ok()? {
        Json::String(text) => Some(text),
        Json::Null => None,
        other => Some(other.to_string()),
    };
    let millis = text(&debeziums["ts_ms"]).and_then(|text| text.parse().ok()).or(record.timestamp());
    let committed_at = text(&own["committed_at"]).and_then(|text| text.parse().ok());
    Message {
        time: committed_at.or_else(|| Timestamp::from_millisecond(millis?).ok()),
        op: op.name(),
        transaction: [&own["id"], &debeziums["txId"], &debeziums["gtid"]].into_iter().find_map(text),
        topic: record.topic().into(),
        partition: record.partition(),
        offset: record.offset(),
        changed: Map::new(),
    }
}
