//! Reads one topic a page at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tables::Entry;
use crate::cancel::TICK;
use crate::config::{Settings, TableBlock};
use crate::consumer::{Decoder, Filter, KeyQuery, Selection};
use crate::error::{Error, Result};
use crate::formatter::decode::{LayoutDecoder, table_of};
use crate::kafka::{Cluster, Isolation, Place, Record};
use crate::model::{Table, TableName};
use crate::registry::Registry;
use crate::verify::Hidden;

const PAGE: usize = 50;
/// A search for a key goes on with the next page.
const LONGEST_READ: Duration = Duration::from_secs(3);
const LARGEST_MESSAGE: usize = 128 << 10;

#[derive(Deserialize)]
pub struct Query {
    pub topic: String,
    pub partition: Option<i32>,
    /// An offset, or what `consume --from` takes. Without it: the last messages, or for a key the first.
    pub from: Option<String>,
    pub key: Option<String>,
    /// That of the page before.
    pub cursor: Option<String>,
}

#[derive(Serialize)]
pub struct Page {
    /// Oldest first.
    pub messages: Vec<Shown>,
    pub cursor: String,
    pub is_at_end: bool,
}

/// Its key and its value are JSON in text, so that a browser rounds no number.
#[derive(Serialize)]
pub struct Shown {
    pub partition: i32,
    pub offset: i64,
    pub time: Option<Timestamp>,
    pub table: Option<String>,
    pub op: Option<&'static str>,
    pub key: Option<String>,
    pub value: Option<String>,
    pub note: Option<String>,
}

/// The topics that a service writes or reads.
pub fn topics(settings: &Settings, cluster: &Cluster) -> Result<BTreeMap<String, i32>> {
    let (mut listed, own) = (cluster.list()?, Selection::published_by(settings.for_formatter(), &settings.outbox));
    listed.retain(
        |topic, _| if settings.target.is_some() { settings.consumer.has_topic(topic) } else { own.has_topic(topic) },
    );
    Ok(listed)
}

/// `tables` tell whose rules hold for a message that names no table.
pub fn read(
    query: &Query,
    settings: &Settings,
    (cluster, registry): (&Cluster, &Registry),
    tables: &[Entry],
) -> Result<Page> {
    let topic = query.topic.as_str();
    let count = topics(settings, cluster)?.get(topic).copied().unwrap_or(0);
    let partitions: Vec<_> =
        (0..count).filter(|it| query.partition.is_none_or(|only| only == *it)).map(|it| (topic, it)).collect();
    if partitions.is_empty() {
        return Err(Error::settings(
            format!("{} has no such topic or partition", settings.name),
            "choose one from the list",
        ));
    }
    let offsets = |place| cluster.offsets(&partitions, place, Isolation::Committed);
    let (firsts, ends) = (offsets(Place::Earliest)?, offsets(Place::Latest)?);
    let wants_last = query.cursor.is_none() && query.from.is_none() && query.key.is_none();
    let mut next: Vec<i64> = match (&query.cursor, query.from.as_deref().map(str::trim)) {
        (Some(cursor), _) => cursor.split(',').map(|offset| offset.parse().unwrap_or(0)).collect(),
        (None, Some(from)) => match from.parse() {
            Ok(offset) => vec![offset; ends.len()],
            Err(_) => offsets(from.parse().map_err(|fix| Error::settings("that is no time and no offset", fix))?)?,
        },
        // Each transaction's marker takes an offset too.
        (None, None) if wants_last => ends.iter().map(|end| end - 2 * PAGE as i64).collect(),
        (None, None) => Vec::new(),
    };
    next.resize(ends.len(), 0);
    next.iter_mut().zip(firsts).for_each(|(next, first)| *next = first.max(*next));

    let mut filter = Filter::new(query.key.clone().map(|key| KeyQuery(vec![key])), Vec::new(), &BTreeMap::new());
    let own = settings.target.is_none().then(|| Selection::published_by(settings.for_formatter(), &settings.outbox));
    let writers = tables.iter().filter(|it| it.topics.iter().any(|own| own == topic));
    let writers: Vec<_> = writers.filter_map(|it| it.described.as_deref()).collect();
    let (mut messages, mut is_at_end, mut decoder) = (Vec::new(), true, Decoder::new(registry.clone()));
    if next.iter().zip(&ends).any(|(next, end)| next < end) {
        let (mut reader, began) = (cluster.reader(Isolation::Committed)?, Instant::now());
        let mut scan = reader.scan();
        for (&(_, partition), (&from, &end)) in partitions.iter().zip(next.iter().zip(&ends)) {
            scan.add(topic, partition, from, Some(end))?;
        }
        while !scan.is_done() && (wants_last || messages.len() < PAGE) && began.elapsed() < LONGEST_READ {
            let Some(record) = scan.next(TICK)? else { continue };
            next[partitions.iter().position(|it| it.1 == record.partition()).expect("no other is read")] =
                record.offset() + 1;
            if own.as_ref().is_none_or(|own| own.takes(&record)) && filter.takes(&record, &mut decoder)? {
                messages.push(show(&record, &mut decoder, settings, &writers)?);
                messages.sort_by_key(|it| (it.time, it.partition, it.offset));
                messages.drain(..messages.len().saturating_sub(PAGE));
            }
        }
        is_at_end = scan.is_done();
    }
    let cursor = Vec::from_iter(if is_at_end { ends } else { next }.iter().map(i64::to_string)).join(",");
    Ok(Page { messages, cursor, is_at_end })
}

/// A message may be older than its table's hiding rules, so they are applied again.
fn show(record: &Record, decoder: &mut Decoder, settings: &Settings, writers: &[&Table]) -> Result<Shown> {
    let time = record.timestamp().and_then(|millis| Timestamp::from_millisecond(millis).ok());
    let (partition, offset) = (record.partition(), record.offset());
    let mut shown = Shown { partition, offset, time, table: None, op: None, key: None, value: None, note: None };
    let size = record.key().into_iter().chain(record.value()).map(<[u8]>::len).sum::<usize>();
    if size > LARGEST_MESSAGE {
        return Ok(Shown { note: Some(format!("It has {size} bytes. `cdcPublisher consume` prints it")), ..shown });
    }
    let (whole, headers) = (decoder.decode(record)?, Vec::from_iter(record.headers()));
    let message = decoder.parts(record.key(), record.value(), &headers)?;
    let label = table_of(&message);
    let is_named = |TableName { schema, table }: &TableName| match label.as_deref() {
        Some(label) => [".", "_"].iter().any(|mark| label == format!("{schema}{mark}{table}")),
        None => writers.len() == 1,
    };
    let table = writers.iter().find(|it| is_named(&it.name));
    let layout = table.map_or(settings.formatter.layout, |table| settings.table(&table.name).layout);
    let decoder = LayoutDecoder::new(layout, &settings.debezium);
    let change = decoder.change(&message);
    (shown.table, shown.op) = (table.map(|it| it.name.to_string()), change.as_ref().map(|change| change.op.name()));
    let hides = |it: &TableBlock| !it.mask.is_empty() || it.columns.is_some() || it.exclude_columns.is_some();
    let has_notices = record.topic() == settings.dead_letter_topic();
    let withheld =
        Some("Rules that hide columns may hold for it, and cannot be applied. `cdcPublisher consume` prints it".into());
    match (table.map(|table| Hidden::new(table, settings)), change) {
        (Some(hidden), Some(change)) if !hidden.hides_nothing() => {
            let [key, before, after] =
                [decoder.key(&message), change.before, change.after].map(|row| row.map(|row| hidden.row(&row)));
            shown.key = key.map(|key| json!(key).to_string());
            shown.value =
                Some(json!({"before": before, "after": after}).to_string()).filter(|_| record.value().is_some());
            shown.note =
                Some("Its table has rules that hide columns, so only its rows are shown, under those rules".into());
        }
        (Some(hidden), None) if !hidden.hides_nothing() => shown.note = withheld,
        (None, change)
            if !has_notices
                && settings.target.is_none()
                && settings.table_blocks.iter().any(hides)
                && change.as_ref().is_none_or(|it| it.before.is_some() || it.after.is_some()) =>
        {
            shown.note = withheld;
        }
        _ => {
            [shown.key, shown.value] = [whole.key, whole.value].map(|json| json.map(|json| json.get().to_owned()));
            shown.note = whole.error;
        }
    }
    Ok(shown)
}
