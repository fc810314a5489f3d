//! Reads a table's rows: in key order, a short transaction at a time, as a snapshot does, or else in one statement.
//!
//! A read in chunks would pass over the same rows as the snapshot did, if their keys' order misled it. So the rows are also
//! counted, and a table whose count disagrees is read again in one statement.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Purpose;
use super::entry::Entry;
use super::sort::Sorter;
use super::subject::Subject;
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::model::{LogOffset, Table, TableName};
use crate::reader::snapshot::{Chunk, ChunkQuery, Database, Read, Rows, Tables, Visit};
use crate::stats::units;

const FIRST_ROWS: usize = 1000;
/// Each try waits a while for a locked table.
const TRIES: usize = 5;
const LOG_EVERY: Duration = Duration::from_secs(10);

pub struct Source<'a> {
    pub database: Arc<dyn Database>,
    settings: &'a Settings,
    purpose: Purpose<'a>,
    cancel: &'a Cancel,
    connection: Option<Box<dyn Tables>>,
}

/// What a read of one table has come to.
#[derive(Clone, Copy, Default)]
pub struct Scanned {
    /// The place in the log up to which the publisher must come to have published all that the rows show.
    pub ready_at: LogOffset,
    /// By how many rows a read in chunks differs from a count that was taken just before it.
    pub miscounted: u64,
}

impl<'a> Source<'a> {
    pub fn new(settings: &'a Settings, purpose: Purpose<'a>, cancel: &'a Cancel) -> Result<Self> {
        Ok(Self { database: crate::reader::database(settings, cancel)?, settings, purpose, cancel, connection: None })
    }

    /// A connection that has failed is not used again.
    pub fn ask<T>(&mut self, ask: impl FnOnce(&mut dyn Tables) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.take().map_or_else(|| self.database.connect(self.cancel), Ok)?;
        let answer = ask(&mut *connection)?;
        self.connection = Some(connection);
        Ok(answer)
    }

    fn chunk_bytes(&self) -> usize {
        self.purpose.memory(self.settings) / 4
    }

    pub fn chunk(&mut self, table: &TableName, query: &ChunkQuery<'_>) -> Result<Box<Chunk>> {
        let most_bytes = self.chunk_bytes();
        for _ in 0..TRIES {
            if let Read::Chunk(chunk) = self.ask(|tables| tables.read_chunk(table, query, most_bytes))? {
                self.connection.take_if(|_| chunk.cut_short);
                return Ok(chunk);
            }
        }
        Err(unreadable())
    }

    pub fn read_whole(&mut self, number: u32, subject: &mut Subject, entries: &mut Sorter) -> Result<Scanned> {
        let (name, settings) = (subject.table.name.clone(), self.settings);
        self.visit_whole(&name, &mut |table, rows| enter(rows, table, (number, subject), settings, entries))
    }

    pub fn visit_whole(&mut self, name: &TableName, visit: Visit<'_>) -> Result<Scanned> {
        let cancel = self.cancel;
        self.ask(|tables| tables.await_writers(name, cancel))?;
        // The statement keeps DDL waiting, so the rate limit is not applied to it.
        for _ in 0..TRIES {
            if let Some(ready_at) = self.ask(|tables| tables.scan(name, visit))? {
                return Ok(Scanned { ready_at, miscounted: 0 });
            }
        }
        Err(unreadable())
    }

    pub fn read_chunks(&mut self, number: u32, subject: &mut Subject, entries: &mut Sorter) -> Result<Scanned> {
        let (name, settings) = (subject.table.name.clone(), self.settings);
        self.visit_chunks(&name, &mut |table, rows| enter(rows, table, (number, subject), settings, entries))
    }

    pub fn visit_chunks(&mut self, name: &TableName, visit: Visit<'_>) -> Result<Scanned> {
        if !self.ask(|tables| tables.has_key_order(name))? {
            return self.visit_whole(name, visit);
        }
        let cancel = self.cancel;
        let burst = if let Purpose::Audit { rate } = self.purpose { rate.burst() } else { usize::MAX };
        let most = self.settings.snapshot.chunk_rows.min(burst);
        self.ask(|tables| tables.await_writers(name, cancel))?;
        let counted = self.ask(|tables| tables.count(name))?;
        let (mut bookmark, mut limit) = (None, FIRST_ROWS.min(most));
        let (mut read, mut logged) = (0, Instant::now());
        loop {
            let chunk = self.chunk(name, &ChunkQuery::After { bookmark: bookmark.as_ref(), filter: None, limit })?;
            visit(&chunk.table, &chunk.rows)?;
            let rows = chunk.rows.count();
            read += rows as u64;
            self.purpose.pay(rows, cancel)?;
            if rows < limit && !chunk.cut_short {
                let miscounted = counted.map_or(0, |counted| counted.abs_diff(read));
                return Ok(Scanned { ready_at: chunk.ready_at, miscounted });
            }
            limit = (self.chunk_bytes() * 3 / 4 / (chunk.rows.size() / rows).max(1)).clamp(1, most);
            bookmark = chunk.bookmark;
            if logged.elapsed() > LOG_EVERY {
                logged = Instant::now();
                let name = units::printable(&name.to_string());
                self.purpose.progress(format_args!("reading {name}: {} rows", units::count(read)));
            }
        }
    }
}

/// Adds an entry for each row that the table's rules publish.
fn enter(
    rows: &Rows,
    table: &Arc<Table>,
    (number, subject): (u32, &mut Subject),
    settings: &Settings,
    entries: &mut Sorter,
) -> Result<()> {
    subject.follow(table, settings)?;
    rows.each(|row| match subject.stored(row)? {
        Some((key, fact)) => entries.push(|out| Entry { table: number, key, fact }.write(out)),
        None => Ok(()),
    })
}

fn unreadable() -> Error {
    Error::stop("it is locked, or has just been dropped or lost its key", "try again later")
}
