//! Reads polled tables for `verify` and the audit. A place in the log is here a time of the database's clock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::catalog;
use super::database::{Connection, Driver};
use super::select::{ALWAYS, Sql, predicate};
use super::subject::Subject;
use super::walk::{Limits, Page, Walk, Walked};
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::error::Result;
use crate::model::{Bookmark, LogOffset, Lsn, Place, Table, TableName};
use crate::reader::snapshot::{Chunk, ChunkQuery, Database, Read, Rows, Seen, Tables, Visit, WriteCounter};

pub struct Polls {
    pub driver: &'static dyn Driver,
    pub settings: Arc<Settings>,
}

impl Database for Polls {
    fn connect(&self, cancel: &Cancel) -> Result<Box<dyn Tables>> {
        let connection = self.driver.connect(&self.settings, cancel)?;
        Ok(Box::new(Reading { connection, settings: self.settings.clone(), subjects: HashMap::new() }))
    }

    fn is_streamed(&self, cancel: &Cancel) -> Result<bool> {
        self.driver.connect(&self.settings, cancel)?.is_locked()
    }
}

struct Reading {
    connection: Box<dyn Connection>,
    settings: Arc<Settings>,
    /// The last that was described.
    subjects: HashMap<TableName, Arc<Subject>>,
}

impl Reading {
    fn subject(&mut self, table: &TableName) -> Result<Option<Arc<Subject>>> {
        if !self.subjects.contains_key(table) {
            let described = Subject::describe(&mut *self.connection, table, &self.settings)?;
            self.subjects = described.into_iter().map(|subject| (table.clone(), Arc::new(subject))).collect();
        }
        Ok(self.subjects.get(table).cloned())
    }

    /// Takes one step. None if the table is locked or gone, or has changed.
    fn step(
        &mut self,
        (mut walk, subject): (Walk, &Subject),
        limits: Limits<'_>,
        mut take: impl FnMut(Page) -> Result<()>,
    ) -> Result<Option<Walked>> {
        let walked = walk.run(&mut *self.connection, subject, (limits, Instant::now()), &mut take)?;
        let is_read = matches!(walked, Walked::Wholly | Walked::Partly);
        self.subjects.retain(|_, _| is_read);
        Ok(is_read.then_some(walked))
    }
}

impl Tables for Reading {
    fn describe(&mut self, table: &TableName) -> Result<Option<Arc<Table>>> {
        self.subjects.clear();
        Ok(self.subject(table)?.map(|subject| subject.table.clone()))
    }

    /// A poll publishes only what is visible.
    fn await_writers(&mut self, _: &TableName, _: &Cancel) -> Result<()> {
        Ok(())
    }

    fn has_key_order(&mut self, table: &TableName) -> Result<bool> {
        Ok(self.subject(table)?.is_none_or(|subject| !subject.relation.key_order.is_empty()))
    }

    fn read_chunk(&mut self, table: &TableName, query: &ChunkQuery<'_>, most_bytes: usize) -> Result<Read> {
        let Some(subject) = self.subject(table)? else { return Ok(Read::NotNow) };
        let (walk, limit) = match *query {
            ChunkQuery::Keys(keys) => {
                (Walk::at_once(Sql { connection: &*self.connection, subject: &subject }.keys(keys)), usize::MAX)
            }
            ChunkQuery::After { .. } if subject.relation.key_order.is_empty() => return Ok(Read::Keyless),
            ChunkQuery::After { bookmark, filter, limit } => {
                let bookmark = bookmark.filter(|bookmark| bookmark.order == subject.order_name());
                let after = bookmark.map(|bookmark| Place { values: bookmark.key.clone(), tie: None });
                let walk = Walk::ordered(predicate(filter), (subject.key_order(), true), after);
                (walk.of_pages(limit), limit)
            }
        };
        let (mut rows, mut place) = (Rows::default(), None);
        let walked = self.step((walk, &subject), Limits { rows: limit, bytes: most_bytes, rate: None }, |page| {
            place.clone_from(&page.place);
            page.into_rows().for_each(|piece| rows.append(piece));
            Ok(())
        })?;
        let Some(walked) = walked else { return Ok(Read::NotNow) };
        Ok(Read::Chunk(Box::new(Chunk {
            table: subject.table.clone(),
            estimated_rows: subject.relation.estimated_rows,
            cut_short: walked == Walked::Partly && rows.count() < limit,
            rows,
            seen: Seen::Below(Lsn::default()),
            ready_at: self.log_end()?,
            bookmark: place.map(|place| Bookmark { order: subject.order_name(), key: place.values }),
        })))
    }

    fn scan(&mut self, table: &TableName, visit: Visit<'_>) -> Result<Option<LogOffset>> {
        let Some(subject) = self.subject(table)? else { return Ok(None) };
        let limits = Limits { rows: usize::MAX, bytes: usize::MAX, rate: None };
        let walked = self.step((Walk::at_once(ALWAYS.into()), &subject), limits, |page| {
            page.into_rows().try_for_each(|rows| visit(&subject.table, &rows))
        })?;
        walked.map(|_| self.log_end()).transpose()
    }

    fn count(&mut self, table: &TableName) -> Result<Option<u64>> {
        self.subject(table)?.map_or(Ok(None), |subject| self.connection.count(&subject.relation))
    }

    fn write_counters(&mut self) -> Result<BTreeMap<TableName, WriteCounter>> {
        let (names, mut counters) =
            (catalog::list(&mut *self.connection, &self.settings)?, self.connection.write_counters()?);
        // A table that is read whole has no message for each write.
        let is_counted = |name: &TableName| {
            self.settings.table(name).poll.is_some_and(|poll| poll.query.is_none() && !poll.is_whole())
        };
        counters.retain(|name, _| !self.settings.reader.matches(name) || names.contains(name) && is_counted(name));
        Ok(counters)
    }

    fn log_end(&mut self) -> Result<LogOffset> {
        Ok(Lsn(self.connection.clock()?.now.as_microsecond().max(0) as u64))
    }
}
