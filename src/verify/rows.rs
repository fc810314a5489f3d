//! Reads a table in key order, a short transaction at a time, as a copy does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::entry::{Entry, Fact};
use super::layout::Event;
use super::sort::Sorter;
use super::subject::Subject;
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::model::{Lsn, TableName};
use crate::reader::snapshot::{Chunk, Database, Read, Tables, Want};
use crate::stats::units;

const FIRST_ROWS: usize = 1000;
/// Each try waits a while for a locked table.
const TRIES: usize = 5;
const LOG_EVERY: Duration = Duration::from_secs(10);

pub struct Source<'a> {
    pub database: Arc<dyn Database>,
    settings: &'a Settings,
    cancel: &'a Cancel,
    connection: Option<Box<dyn Tables>>,
}

impl<'a> Source<'a> {
    pub fn new(settings: &'a Settings, cancel: &'a Cancel) -> Result<Self> {
        Ok(Self { database: crate::reader::database(settings, cancel)?, settings, cancel, connection: None })
    }

    /// A connection that has failed is not used again.
    pub fn ask<T>(&mut self, ask: impl FnOnce(&mut dyn Tables) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.take().map_or_else(|| self.database.connect(self.cancel), Ok)?;
        let answer = ask(&mut *connection)?;
        self.connection = Some(connection);
        Ok(answer)
    }

    fn chunk_bytes(&self) -> usize {
        self.settings.memory_limit / 16
    }

    pub fn chunk(&mut self, table: &TableName, want: &Want<'_>) -> Result<Box<Chunk>> {
        let most_bytes = self.chunk_bytes();
        for _ in 0..TRIES {
            if let Read::Chunk(chunk) = self.ask(|tables| tables.read_chunk(table, want, most_bytes))? {
                self.connection.take_if(|_| chunk.cut_short);
                return Ok(chunk);
            }
        }
        Err(Error::stop("it is locked, or has just been dropped or lost its key", "try again later"))
    }

    /// Returns the place in the log up to which the publisher must come to have published all that the rows show.
    pub fn scan(&mut self, number: u32, subject: &mut Subject, entries: &mut Sorter) -> Result<Lsn> {
        let (name, cancel, most) = (subject.table.name.clone(), self.cancel, self.settings.snapshot.chunk_rows);
        self.ask(|tables| tables.await_writers(&name, cancel))?;
        let (mut bookmark, mut limit) = (None, FIRST_ROWS.min(most));
        let (mut read, mut logged) = (0, Instant::now());
        loop {
            let chunk = self.chunk(&name, &Want::After { bookmark: bookmark.as_ref(), filter: None, limit })?;
            subject.follow(&chunk.table, self.settings)?;
            chunk.rows.each(|row| {
                let Some(Event::Set { key, fields, .. }) = subject.copied(row)? else { return Ok(()) };
                let fact = Fact::Stored { source_key: super::json(&chunk.table.key_of(row)), fields };
                entries.push(|out| Entry { table: number, key: super::json(&key), fact }.write(out))
            })?;
            let rows = chunk.rows.count();
            if rows < limit && !chunk.cut_short {
                return Ok(chunk.ready_at);
            }
            limit = (self.chunk_bytes() * 3 / 4 / (chunk.rows.size() / rows).max(1)).clamp(1, most);
            (bookmark, read) = (chunk.bookmark, read + rows as u64);
            if logged.elapsed() > LOG_EVERY {
                logged = Instant::now();
                tracing::info!("reading {}: {} rows", units::printable(&name.to_string()), units::count(read));
            }
        }
    }
}
