//! A table, a view or a query, with the columns that it is polled by.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use sha2::{Digest, Sha256};

use super::database::{Connection, Relation};
use crate::config::{Operation, Settings, TablePoll, TableSettings};
use crate::error::{Error, Result};
use crate::model::{ColumnType, Table, TableName, Value, is_spelled_like};

/// One step of an order: the first of these columns that is not NULL.
pub type Term = Vec<usize>;

/// What tells a new row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Number,
    Time { tick: Duration },
    Nothing,
}

pub struct Subject {
    pub relation: Relation,
    /// As it is published: a view's key comes from the settings.
    pub table: Arc<Table>,
    pub own: TableSettings,
    pub poll: TablePoll,
    pub time: Term,
    pub number: Option<usize>,
}

impl Subject {
    /// None if it is gone, or locked for now.
    pub fn describe(connection: &mut dyn Connection, name: &TableName, settings: &Settings) -> Result<Option<Self>> {
        let own = settings.table(name);
        let described = connection.describe(name, own.poll.as_ref().and_then(TablePoll::statement));
        let subject = described.map_err(|error| failed(name, error))?.map(|it| Self::new(it, own)).transpose()?;
        match subject.as_ref().filter(|_| settings.poll.require_not_null).and_then(Self::nullable_cursor) {
            Some(error) => Err(error.with_fix(
                "make it NOT NULL; to do without those rows, set poll.require_not_null, or a connector's \
                 validate.non.null, to false",
            )),
            None => Ok(subject),
        }
    }

    pub fn nullable_cursor(&self) -> Option<Error> {
        let is_nullable = |term: &Term| term.iter().all(|&it| self.relation.fields[it].is_nullable == Some(true));
        let cursor = self.column_names(&self.cursor().into_iter().find(is_nullable)?);
        Some(Error::stop(
            format!("the cursor {cursor} of {} may be NULL, and no poll finds such a row", self.name()),
            "make it NOT NULL; else only a snapshot or the audit publishes those rows",
        ))
    }

    pub fn column_names(&self, places: &[usize]) -> String {
        Vec::from_iter(places.iter().map(|&it| format!("{:?}", self.table.columns[it].name))).join(", ")
    }

    fn new(relation: Relation, own: TableSettings) -> Result<Self> {
        let (mut table, poll) = (Table::clone(&relation.table), own.poll.clone().unwrap_or_default());
        require_distinct_names(&table)?;
        let time = poll.timestamp.iter().map(|name| find(&table, "timestamp", name)).collect::<Result<Term>>()?;
        let number = poll.incrementing.as_ref().map(|name| find(&table, "incrementing", name)).transpose()?;
        require_types(&table, &time, number)?;
        if !time.is_empty() && own.outbox.is_none() && own.skip.contains(&Operation::Update) {
            return Err(Error::settings(
                format!(
                    "`skip` would drop new rows of {}: a poll by `timestamp` may take one for an update",
                    table.name
                ),
                "remove \"update\" from `skip`, or poll by `incrementing` alone",
            ));
        }
        if let Some(names) = &own.key_columns {
            table.key = names.iter().map(|name| find(&table, "key_columns", name)).collect::<Result<_>>()?;
            table.key.sort_unstable();
            table.key.dedup();
        } else if table.key.is_empty() {
            table.key.extend(number.filter(|&place| table.columns[place].kind != ColumnType::Bytes));
        }
        for (place, column) in table.columns.iter_mut().enumerate() {
            column.in_identity = table.key.contains(&place);
        }
        Ok(Self { relation, table: Arc::new(table), own, poll, time, number })
    }

    pub fn name(&self) -> &TableName {
        &self.table.name
    }

    /// Whether the database still describes it so.
    pub fn is_current(&self, connection: &mut dyn Connection) -> Result<bool> {
        let (now, estimated_rows) =
            (connection.describe(self.name(), self.poll.statement())?, self.relation.estimated_rows);
        Ok(now.is_some_and(|now| Relation { estimated_rows, ..now } == self.relation))
    }

    pub fn by(&self) -> By {
        match self.time.iter().map(|&place| self.relation.fields[place].tick).max() {
            Some(tick) => By::Time { tick },
            None if self.number.is_some() => By::Number,
            None => By::Nothing,
        }
    }

    /// The time, and then the number. Empty for a table that is read whole.
    pub fn cursor(&self) -> Vec<Term> {
        let terms = [self.time.clone(), Vec::from_iter(self.number)];
        terms.into_iter().filter(|term| !term.is_empty()).collect()
    }

    /// The order of a poll, and whether it leaves no two rows level.
    pub fn poll_order(&self) -> (Vec<Term>, bool) {
        let Relation { key_order, key_hint, .. } = &self.relation;
        let (mut order, is_unique) = (self.cursor(), !key_order.is_empty() && key_hint.is_none());
        let rest: Vec<_> = self.key_order().into_iter().filter(|term| is_unique && !order.contains(term)).collect();
        order.extend(rest);
        (order, is_unique)
    }

    pub fn key_order(&self) -> Vec<Term> {
        self.relation.key_order.iter().map(|&place| vec![place]).collect()
    }

    /// The column whose rising numbers tell an insert from an update.
    pub fn id_column(&self) -> Option<usize> {
        let only_key = self.table.key.first().copied().filter(|_| self.table.key.len() == 1);
        let is_whole = |&place: &usize| {
            matches!(
                self.table.columns[place].kind,
                ColumnType::Int | ColumnType::Long | ColumnType::Decimal { scale: 0, .. } | ColumnType::Numeric
            )
        };
        self.number.or(only_key).filter(is_whole).filter(|_| !self.time.is_empty())
    }

    /// A stored place means nothing in an order of another name.
    pub fn order_name(&self) -> String {
        let column = |&place: &usize| {
            let column = &self.table.columns[place];
            match column.kind {
                ColumnType::TimestampTz => format!("{} in UTC", column.name),
                _ => column.name.clone(),
            }
        };
        let names = |places: &[usize]| places.iter().map(column).collect::<Vec<_>>().join(", ");
        let (time, number, key) = (names(&self.time), names(self.number.as_slice()), names(&self.relation.key_order));
        let hinted = if self.relation.key_hint.is_some() { " by its index" } else { "" };
        let changes = if self.poll.only_changes { "; only changes" } else { "" };
        format!("time ({time}); number ({number}); key ({key}){hinted}{changes}")
    }

    /// Differs when rows may have changed without a new id or time.
    pub fn origin(&self) -> u64 {
        let columns = self.table.columns.iter().map(|column| format!("{} {}\0", column.name, column.source_type.name));
        let (id, query) = (self.relation.id, self.poll.statement().unwrap_or_default());
        digest(format!("{id}\0{query}\0{}", String::from_iter(columns)).as_bytes())
    }

    /// Whether its times are those of a wall clock, and say nothing of their zone.
    pub fn has_local_time(&self) -> bool {
        self.time.first().is_some_and(|&place| self.table.columns[place].kind == ColumnType::Timestamp)
    }

    /// The moment as a value of the time column, rounded down to what that can hold.
    pub fn time_text(&self, micros: i64, offset: Offset) -> String {
        let By::Time { tick } = self.by() else { return String::new() };
        let shift = if self.has_local_time() { i64::from(offset.seconds()) * 1_000_000 } else { 0 };
        let (local, tick) = (micros.saturating_add(shift), (tick.as_micros() as i64).max(1));
        let moment = Timestamp::from_microsecond(local - local.rem_euclid(tick)).unwrap_or_default();
        format!("{}{}", moment.strftime("%Y-%m-%d %H:%M:%S%.f"), if self.has_local_time() { "" } else { "+00" })
    }
}

/// The row's value for the term.
pub fn value_of<'a>(term: &Term, row: &[Value<'a>]) -> Option<&'a [u8]> {
    term.iter().find_map(|&place| if let Value::Text(text) = row[place] { Some(text) } else { None })
}

/// It is stored, so it must stay the same in later releases.
pub fn digest(bytes: &[u8]) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

pub fn failed(table: &TableName, error: Error) -> Error {
    error.context(format_args!("polling {table}"))
}

fn find(table: &Table, key: &str, name: &str) -> Result<usize> {
    let names = || table.columns.iter().map(|column| column.name.as_str());
    let found = names().position(|own| own == name).or_else(|| names().position(|own| is_spelled_like(own, name)));
    found.ok_or_else(|| {
        Error::settings(
            format!("`{key}` names the column {name:?}, which {} does not have", table.name),
            format!("correct its [[table]] block; the columns are {}", Vec::from_iter(names()).join(", ")),
        )
    })
}

fn require_distinct_names(table: &Table) -> Result<()> {
    let mut names: Vec<_> = table.columns.iter().map(|column| &column.name).collect();
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::settings(
            format!("the query of {} gives two columns the name {:?}", table.name, pair[0]),
            "rename one with AS, or leave it out",
        )),
        None => Ok(()),
    }
}

fn require_types(table: &Table, time: &[usize], number: Option<usize>) -> Result<()> {
    use ColumnType::{Bytes, Decimal, Int, Long, Numeric, Timestamp, TimestampTz};
    let kind = |place: usize| &table.columns[place].kind;
    let unfit = |key: &str, place: usize, fix: &str| {
        let (column, table) = (&table.columns[place], &table.name);
        let (name, declared) = (&column.name, &column.source_type.name);
        Err(Error::settings(format!("`{key}` cannot poll {table} by {name:?}, whose type is {declared}"), fix))
    };
    if let Some(&place) =
        time.iter().find(|&&it| !matches!(kind(it), Timestamp | TimestampTz) || kind(it) != kind(time[0]))
    {
        return unfit("timestamp", place, "name columns with a date and a time, all with a time zone or all without");
    }
    match number.filter(|&place| !matches!(kind(place), Int | Long | Decimal { .. } | Numeric | Bytes)) {
        Some(place) => unfit("incrementing", place, "name a column of whole numbers"),
        None => Ok(()),
    }
}
