//! Has the publisher send the rows and deletes that put topics right, as many at a time as a checkpoint holds.
//!
//! Invariant: the publisher reads each row itself, at its own place in the stream, so a repair never undoes a later
//! change. It is asked for no delete that would stop it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Verifier;
use super::report::TableReport;
use super::sort::Sorter;
use crate::error::{Error, Kind, Result};
use crate::model::{RowKey, TableName};
use crate::publish::TableRequest;
use crate::reader::snapshot::ChunkQuery;

/// Half of what a table's state holds, which leaves room for the rows that the stream has read again.
pub(super) const MOST_KEYS: usize = 2048;
pub(super) const MOST_BYTES: usize = 128 << 10;
const KEYS_A_QUERY: usize = 256;

/// With more rows to send than this, a snapshot of the whole table is the quicker repair.
pub(super) const MOST_ROWS: u64 = 100_000;

/// How a table's topic is put right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// The rows that only the topic has are deleted, and nothing else.
    Deletes,
    /// Beside those deletes, the other rows that differ are published again.
    Rows,
    /// After those deletes, all rows are copied.
    Snapshot,
    /// A truncate, and a snapshot.
    Replace,
    /// A keyless table whose messages have no truncate cannot be put right.
    Impossible,
}

impl Repair {
    pub fn of(report: &TableReport) -> Self {
        let rows = report.missing.count + report.different.count + report.expired.count;
        match (report.is_keyless, report.has_truncate) {
            (true, true) => Self::Replace,
            (true, false) => Self::Impossible,
            (false, true) if report.extra.count > MOST_ROWS => Self::Replace,
            (false, _) if rows > MOST_ROWS || report.state.quarantined.is_some() => Self::Snapshot,
            (false, _) => Self::Rows,
        }
    }

    fn sends(self, need: &Need) -> bool {
        match self {
            Self::Deletes | Self::Snapshot => need.stored.is_none(),
            Self::Rows => true,
            Self::Replace | Self::Impossible => false,
        }
    }
}

pub type Ask<'a> = &'a dyn Fn(TableRequest) -> Result<()>;

/// The keys to repair, of any number of tables.
pub struct Needs(Sorter);

#[derive(Serialize, Deserialize)]
struct Need {
    table: TableName,
    /// None if the table has no such row.
    stored: Option<RowKey>,
    /// The key as it is published: a JSON array.
    published: String,
}

impl Needs {
    pub fn new(memory: usize) -> Self {
        Self(Sorter::new(memory))
    }

    pub fn note(&mut self, table: &TableName, stored: Option<RowKey>, published: &[u8]) -> Result<()> {
        let published = String::from_utf8_lossy(published).into();
        self.0.push(|out| out.extend(super::json(&Need { table: table.clone(), stored, published })))
    }
}

impl Verifier<'_> {
    /// Returns the tables of which some delete could not be asked for.
    pub(super) fn repair(
        &mut self,
        needs: Needs,
        repairs: &BTreeMap<TableName, Repair>,
        ask: Ask,
    ) -> Result<BTreeSet<TableName>> {
        let mut undeleted = BTreeSet::new();
        let parse = |bytes: Vec<u8>| (serde_json::from_slice::<Need>(&bytes).expect("written above"), bytes.len());
        let (mut batch, mut bytes) = (Vec::<Need>::new(), 0);
        for need in needs.0.sorted()? {
            let (need, size) = parse(need?);
            if !repairs.get(&need.table).is_some_and(|repair| repair.sends(&need)) {
                continue;
            }
            if batch.len() == MOST_KEYS
                || bytes > MOST_BYTES
                || batch.last().is_some_and(|last| last.table != need.table)
            {
                undeleted.extend(self.send(std::mem::take(&mut batch), ask)?);
                bytes = 0;
            }
            bytes += size.saturating_sub(super::json(&need.table).len());
            batch.push(need);
        }
        undeleted.extend(self.send(batch, ask)?);
        let mut has_asked = false;
        for (table, &repair) in
            repairs.iter().filter(|(_, repair)| matches!(repair, Repair::Snapshot | Repair::Replace))
        {
            ask(TableRequest::RepairWhole { table: table.clone(), truncate: repair == Repair::Replace })?;
            has_asked = true;
        }
        if has_asked { self.await_requests().map(|()| undeleted) } else { Ok(undeleted) }
    }

    /// Returns the table if some of its deletes are left out.
    fn send(&mut self, batch: Vec<Need>, ask: Ask) -> Result<Option<TableName>> {
        let Some(table) = batch.first().map(|need| need.table.clone()) else { return Ok(None) };
        let Ok(mut subject) = self.subject(&table)? else { return Ok(Some(table)) };
        let rows: Vec<_> = batch.iter().filter_map(|need| need.stored.clone()).collect();
        let (extra, wanted) = (batch.iter().filter(|need| need.stored.is_none()), batch.len() - rows.len());
        let gone: Vec<_> = extra.filter_map(|need| subject.deletable(need.published.as_bytes())).collect();
        Ok((self.send_keys(&table, rows, &gone, ask)? < wanted).then_some(table))
    }

    /// Has `rows` published again, and a delete for each of `gone`, and waits for that. Returns how many deletes
    /// were asked for.
    pub(super) fn send_keys(
        &mut self,
        table: &TableName,
        rows: Vec<RowKey>,
        gone: &[RowKey],
        ask: Ask,
    ) -> Result<usize> {
        let mut valid = Vec::new();
        for keys in gone.chunks(KEYS_A_QUERY) {
            self.keep_valid(table, keys, &mut valid)?;
        }
        let mut pending: BTreeSet<_> = rows.iter().chain(&valid).cloned().collect();
        let deletes = valid.len();
        ask(TableRequest::Repair { table: table.clone(), rows, gone: valid })?;
        self.await_requests()?;
        let sent = self.publisher.until("to send the repairs", |saved| {
            let state = saved.tables.get(table).filter(|state| state.is_published());
            pending.retain(|key| state.is_some_and(|state| state.reread_keys.contains(key)));
            pending.is_empty()
        })?;
        if sent.reached { Ok(deletes) } else { Err(ended()) }
    }

    /// Leaves out the keys that the database refuses as values of their types.
    fn keep_valid(&mut self, table: &TableName, keys: &[RowKey], valid: &mut Vec<RowKey>) -> Result<()> {
        match self.source.chunk(table, &ChunkQuery::Keys(keys)) {
            Ok(_) => valid.extend_from_slice(keys),
            Err(error) if error.kind != Kind::Stop => return Err(error),
            Err(_) if keys.len() == 1 => {}
            Err(_) => keys.chunks(keys.len().div_ceil(2)).try_for_each(|half| self.keep_valid(table, half, valid))?,
        }
        Ok(())
    }

    /// What can be read of the checkpoint lags a little. One that has passed a later place in the log has the requests.
    pub(super) fn await_requests(&mut self) -> Result<()> {
        let now = self.source.ask(|tables| tables.push_log().and_then(|()| tables.log_end()))?;
        self.source.ask(|tables| tables.push_log())?;
        if self.publisher.reach(now)?.reached { Ok(()) } else { Err(ended()) }
    }
}

fn ended() -> Error {
    Error::stop("the publisher ended during the repair", "start it, and run `cdcPublisher verify --repair` again")
}
