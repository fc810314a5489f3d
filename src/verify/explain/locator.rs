//! Reads one row, and formats it as the publisher would, which tells its key and its partitions.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::cells::{self, Cells};
use crate::config::{Key, Settings, TableSettings};
use crate::consumer::KeyQuery;
use crate::error::{Error, Kind, Result};
use crate::formatter::decode::{Datum, source_text};
use crate::formatter::{Formatter, Plan};
use crate::model::{
    Change, ColumnType, LogOffset, Messages, Op, Position, RowKey, Table, TableName, TableState, Transaction, Value,
};
use crate::reader::snapshot::{ChunkQuery, Rows};
use crate::registry::Registry;
use crate::transform::{Scratch, Transform};
use crate::verify::Hidden;
use crate::verify::events::{Event, EventReader, KeyValues};
use crate::verify::local::Local;
use crate::verify::rows::Source;

pub struct Locator<'a> {
    pub table: Arc<Table>,
    pub reader: EventReader,
    pub hidden: Hidden,
    own: TableSettings,
    /// With the table's rules for columns, and without those for rows.
    projection: Transform,
    /// With its `where` too.
    selection: Transform,
    plan: Plan,
    formatter: Formatter<'a>,
    local: Local,
}

/// The row that is asked for.
pub struct Sought {
    pub table: TableName,
    pub source_key: Option<RowKey>,
    /// In the source's text. The outer None is a value that is not known, since there is no such row.
    pub values: Vec<Option<Option<Vec<u8>>>>,
    /// None if the table has no such row.
    pub published: Option<Cells>,
    pub is_filtered: bool,
    pub key: KeyValues,
    /// As a dead letter has it.
    pub key_json: Json,
    /// What the key of its messages holds. Empty if that is not the row's key.
    pub in_key: Map<String, Json>,
    /// Each with whether other tables write it too, and the partition if it can be only one.
    pub topics: BTreeSet<(String, bool, Option<i32>)>,
}

pub fn borrowed(values: &[Option<Option<Vec<u8>>>]) -> Vec<Value<'_>> {
    values
        .iter()
        .map(|it| it.as_ref().map_or(Value::Absent, |it| it.as_deref().map_or(Value::Null, Value::Text)))
        .collect()
}

/// Other spellings of a value are turned into the database's, so that the messages of a deleted row are found too.
fn source_form(kind: &ColumnType, value: &Datum<'_>) -> Option<String> {
    let text = value.as_str();
    match kind {
        ColumnType::Bytes if text.is_some_and(|text| text.starts_with("\\x")) => text.map(str::to_lowercase),
        ColumnType::Uuid => text.map(str::to_lowercase),
        ColumnType::Bool if text.is_some() => Some(if text?.starts_with(['t', 'T', '1']) { "t" } else { "f" }.into()),
        ColumnType::Int | ColumnType::Long if text.is_some() => {
            text?.trim().parse::<i64>().ok().map(|it| it.to_string())
        }
        ColumnType::Decimal { scale, .. } => {
            let digits = source_text(kind, value)?;
            let (whole, fraction) = digits.trim().split_once('.').unwrap_or((digits.trim(), ""));
            let padded = format!("{whole}.{:0<1$}", fraction.trim_end_matches('0'), usize::from(*scale));
            Some(if whole == "NaN" { whole } else { padded.trim_end_matches('.') }.into())
        }
        ColumnType::TimestampTz => {
            let moment = text?.parse::<jiff::Timestamp>().or_else(|_| format!("{}Z", text.unwrap_or_default()).parse());
            source_text(kind, &moment.map_or_else(|_| value.clone(), |it| Datum::Text(it.to_string().into())))
        }
        _ => source_text(kind, value),
    }
}

/// As a cast to the column's type may have done on the way to the row that was found.
fn is_cut_or_rounded(kind: &ColumnType, given: &str, stored: &str) -> bool {
    let number = |text: &str| text.trim().parse::<apache_avro::BigDecimal>().ok();
    match kind {
        ColumnType::Decimal { .. } | ColumnType::Numeric => {
            number(given).zip(number(stored)).is_some_and(|(a, b)| a != b)
        }
        ColumnType::Text => given.trim_end().strip_prefix(stored).is_some_and(|rest| !rest.is_empty()),
        _ => false,
    }
}

impl<'a> Locator<'a> {
    pub fn new(table: Arc<Table>, state: &TableState, settings: &'a Settings, registry: &Registry) -> Result<Self> {
        let own = settings.table(&table.name);
        let (skip, when_changed, when_all_changed) = Default::default();
        let unwatched = TableSettings { skip, when_changed, when_all_changed, ..own.clone() };
        let selection = Transform::new(&table, &unwatched, settings.for_transform())?;
        let projection =
            Transform::new(&table, &TableSettings { filter: None, ..unwatched }, settings.for_transform())?;
        if own.outbox.is_some() || projection.table().key.is_empty() {
            return Err(Error::settings(
                format!("{} is an outbox or has no key, so its messages cannot be told by row", table.name),
                format!("`cdcPublisher consume --table {}` prints all of them", table.name.shell_word()),
            ));
        }
        let marks = state.placement.iter().flat_map(|placement| &placement.topics);
        let mut local =
            Local::new(registry, &own, marks.map(|(topic, mark)| (topic.clone(), mark.partitions)).collect());
        Ok(Self {
            plan: Plan::new(projection.table(), &settings.for_formatter(), &mut local)?,
            reader: EventReader::new(&projection.table(), &own, settings),
            hidden: Hidden::new(&table, settings),
            formatter: Formatter::new(settings.for_formatter()),
            table,
            own,
            projection,
            selection,
            local,
        })
    }

    /// The places of the columns that the query gives, each with its text: those of the table's key, or else of `key_columns`.
    fn given(&self, query: &KeyQuery) -> Result<Vec<(usize, String)>> {
        let columns = &self.table.columns;
        let is_chosen = |place: &usize| self.own.key_columns.iter().flatten().any(|name| *name == columns[*place].name);
        let keys = [self.table.key.clone(), (0..columns.len()).filter(is_chosen).collect()];
        let by = |key: &Vec<usize>, is_renamed: bool| {
            let name = |&place: &usize| {
                let name = &columns[place].name;
                self.own.rename.get(name).filter(|_| is_renamed).unwrap_or(name).as_str()
            };
            let values = query.values(&Vec::from_iter(key.iter().map(name)))?;
            key.iter()
                .zip(values)
                .map(|(&place, it)| Some((place, source_form(&columns[place].kind, &it?)?)))
                .collect::<Option<Vec<_>>>()
        };
        keys.iter().find_map(|key| by(key, false).or_else(|| by(key, true))).ok_or_else(|| {
            let key = keys.iter().find(|key| !key.is_empty()).into_iter().flatten();
            let words: Vec<_> = key.map(|&place| format!("{}=…", columns[place].name)).collect();
            Error::settings(
                format!("that is no key of {}", self.table.name),
                format!("write it as {}", words.join(" ")),
            )
        })
    }

    /// Also returns the place that the publisher must pass to have published all that the read has shown.
    pub fn seek(&mut self, query: &KeyQuery, source: &mut Source<'_>) -> Result<(Sought, LogOffset)> {
        let (given, name, mut found) = (self.given(query)?, self.table.name.clone(), None);
        let is_own_key = given.iter().map(|(place, _)| place).eq(&self.table.key);
        let mut visit = |table: &Arc<Table>, rows: &Rows| {
            if !table.columns.iter().map(|it| &it.name).eq(self.table.columns.iter().map(|it| &it.name)) {
                return Err(Error::stop("its columns have changed during the check", "try again later"));
            }
            rows.each(|row| {
                if is_own_key || given.iter().all(|(place, text)| row[*place] == Value::Text(text.as_bytes())) {
                    let owned = |value: &Value<'_>| {
                        Some(if let Value::Text(text) = value { Some(text.to_vec()) } else { None })
                    };
                    found = Some(row.iter().map(owned).collect::<Vec<_>>());
                }
                Ok(())
            })
        };
        let ready_at = if is_own_key && source.ask(|tables| tables.has_key_order(&name))? {
            let key = given.iter().map(|(_, text)| text.clone()).collect();
            let chunk = source.chunk(&name, &ChunkQuery::Keys(&[key])).map_err(|error| match error.kind {
                Kind::Stop => error.context(format_args!("looking for that key in {name}")),
                _ => error,
            })?;
            visit(&chunk.table, &chunk.rows).map(|()| chunk.ready_at)?
        } else {
            source.visit_whole(&name, &mut visit)?.ready_at
        };
        let is_altered = |(place, text): &(usize, String)| {
            let stored = found.as_ref().and_then(|row| row[*place].clone().flatten()).map(String::from_utf8);
            stored.and_then(Result::ok).is_some_and(|it| is_cut_or_rounded(&self.table.columns[*place].kind, text, &it))
        };
        if let Some((place, _)) = given.iter().find(|it| is_altered(it)) {
            let cause = format!("column {} of {name} cannot hold that value", self.table.columns[*place].name);
            return Err(Error::settings(cause, "write the key as the table has it"));
        }
        let (exists, mut of_key) = (found.is_some(), vec![None; self.table.columns.len()]);
        given.into_iter().for_each(|(place, text)| of_key[place] = Some(Some(text.into_bytes())));
        Ok((self.locate(found.unwrap_or(of_key), exists)?, ready_at))
    }

    fn locate(&mut self, values: Vec<Option<Option<Vec<u8>>>>, exists: bool) -> Result<Sought> {
        // A row with absent values would wait to be read again, and give no message.
        let row =
            Vec::from_iter(borrowed(&values).into_iter().map(|it| if it == Value::Absent { Value::Null } else { it }));
        let (scratch, published) = (&mut Scratch::default(), self.projection.table());
        let is_known = |name: &String| {
            let is_it = |own: &String| own == name || self.own.rename.get(own) == Some(name);
            self.table.columns.iter().zip(&values).any(|(column, value)| is_it(&column.name) && value.is_some())
        };
        if !exists && !published.key.iter().all(|&place| is_known(&published.columns[place].name)) {
            let cause = format!("{} has no such row, and its messages go by `key_columns`", self.table.name);
            return Err(Error::settings(cause, "give the values of those columns, as name=value"));
        }
        // A row that is sharded by another column has been in other partitions before.
        let is_in_key = |name: &String| {
            published
                .key
                .iter()
                .any(|&place| published.columns[place].name == *self.own.rename.get(name).unwrap_or(name))
        };
        let stays = self.own.shard_key.as_ref().is_none_or(is_in_key);
        let change = |op| {
            // Without a transaction, it would go where snapshots do.
            let transaction = (op == Op::Insert).then_some(Transaction { id: 0, committed_at: 0 });
            Change { op, position: Position::default(), transaction, before: None, after: Some(&row) }
        };
        let is_filtered = exists && self.selection.apply(&change(Op::Snapshot), scratch, |_| ())?.is_none();
        let mut sought = Sought {
            table: self.table.name.clone(),
            source_key: self.table.key_of(&row),
            values: values.clone(),
            published: None,
            is_filtered,
            key: Vec::new(),
            key_json: Json::Null,
            in_key: Map::new(),
            topics: BTreeSet::new(),
        };
        for op in [Op::Insert, Op::Snapshot] {
            let (mut out, Self { formatter, plan, local, projection, .. }) = (Messages::default(), &mut *self);
            let format =
                |shaped: &Change| formatter.change(plan, shaped, local, &mut out).map(|_| plan.key_text(shaped));
            let key_text = projection.apply(&change(op), scratch, format)?.transpose()?.flatten();
            sought.key_json = key_text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
            let Some(message) = out.list.first() else { continue };
            let Some(topic) = self.local.topics.get(message.route.0 as usize) else { continue };
            sought.topics.insert((topic.topic.clone(), topic.shared, stays.then_some(message.partition)));
            let [key, value] = [message.key, message.value].map(|span| span.map(|span| out.slice(span)));
            let headers: Vec<_> = out.headers_of(message).collect();
            let parts = self.local.decoder.parts(key, value, &headers)?;
            if let Some(Event::Set { key, .. }) = self.reader.events(&parts).pop() {
                let in_key = self.reader.decoder.key(&parts).filter(|_| self.own.key == Key::Row).unwrap_or_default();
                (sought.key, sought.in_key) = (key, cells::as_json(&in_key));
                let after = self.reader.decoder.change(&parts).and_then(|change| change.after);
                sought.published = after.filter(|_| exists).map(|row| cells::cells(&row));
            }
        }
        if sought.key.is_empty() {
            let cause = format!("the messages of {} cannot be read back as rows", self.table.name);
            return Err(Error::settings(cause, "`cdcPublisher consume --key KEY` prints them as they are"));
        }
        Ok(sought)
    }
}
