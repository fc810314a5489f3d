//! Reads whole tables as they were at one place in the binlog. Sessions cannot share a snapshot, so one reads them all.

use std::ops::Range;
use std::sync::Mutex;

use super::catalog::Catalog;
use super::chunks::{PATIENCE, push, select, unless_unavailable};
use super::connection::Connection;
use super::server::Server;
use super::sql;
use crate::cancel::{Cancel, locked};
use crate::error::{Error, Result};
use crate::model::{Lsn, Table, TableName};
use crate::reader::snapshot::{Frozen, Rows, Whole};

pub struct Snapshot {
    catalog: Mutex<Catalog>,
    /// It sees exactly the commits to its tables that lie below this.
    pub point: Lsn,
}

impl Snapshot {
    /// One that no stream has to meet.
    pub fn without_point(server: &Server, cancel: &Cancel) -> Result<Self> {
        let mut catalog = Catalog::open(server, cancel)?;
        catalog.connection.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
        Ok(Self::of(catalog, Lsn(0)))
    }

    /// None if a transaction keeps writing one of the tables, or one is gone.
    pub fn take(server: &Server, tables: &[TableName], cancel: &Cancel) -> Result<Option<Self>> {
        let mut catalog = Catalog::open(server, cancel)?;
        let connection = &mut catalog.connection;
        let (before, committing) = (connection.binlog_end()?, connection.committing()?);
        let point = match connection.begin_snapshot()? {
            Some(point) => Some(point),
            None if committing.is_empty() && connection.binlog_end()? == before => Some(before),
            None => under_lock(connection, server.connect(cancel)?, tables)?,
        };
        Ok(point.map(|point| Self::of(catalog, point)))
    }

    fn of(mut catalog: Catalog, point: Lsn) -> Self {
        catalog.connection.patience = PATIENCE;
        Self { catalog: Mutex::new(catalog), point }
    }
}

/// MySQL does not say where in its binlog a snapshot is, so the tables' writers are held up while it is taken.
fn under_lock(connection: &mut Connection, mut locker: Connection, tables: &[TableName]) -> Result<Option<Lsn>> {
    locker.query("SET lock_wait_timeout = 1, wait_timeout = 2")?;
    let locks: Vec<_> = tables.iter().map(|table| sql::table(table) + " READ").collect();
    let locked = unless_unavailable(locker.try_query(&format!("LOCK TABLES {}", locks.join(", ")))?);
    let doing = "copying a table without a key, or by the consistent method, needs the right to LOCK TABLES";
    if locked.map_err(|error: Error| error.context(doing))?.is_none() {
        return Ok(None);
    }
    connection.begin_snapshot()?;
    let point = connection.binlog_end()?;
    // It fails if the lock was lost meanwhile.
    locker.query("UNLOCK TABLES").map(|_| Some(point))
}

impl Frozen for Snapshot {
    type Detail = std::sync::Arc<Table>;
    type Kept = ();

    fn plan(&self, tables: &[&TableName], cancel: &Cancel) -> Result<Vec<Whole<Self::Detail>>> {
        let (mut catalog, mut plan) = (locked(&self.catalog), Vec::new());
        catalog.connection.socket.cancel_with(cancel);
        for table in tables {
            plan.extend(catalog.describe_one(table)?.map(|described| Whole {
                detail: described.table.clone(),
                table: described.table,
                estimated_rows: described.estimated_rows,
                ranges: Vec::from([Range::default()]),
            }));
        }
        Ok(plan)
    }

    fn read(
        &self,
        (): &mut (),
        table: &Self::Detail,
        _: &Range<u64>,
        full: impl Fn(&Rows) -> bool,
        mut deliver: impl FnMut(Rows) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<bool> {
        let mut catalog = locked(&self.catalog);
        catalog.connection.socket.cancel_with(cancel);
        let Some(described) = catalog.hold(&table.name)?.filter(|now| now.table == *table) else { return Ok(false) };
        let mut rows = Rows::default();
        let outcome = catalog.connection.scan(&select(&described), |row| {
            push(&mut rows, &described.fields, row)?;
            if full(&rows) { deliver(std::mem::take(&mut rows)) } else { Ok(()) }
        });
        // The rest of an answer that was broken off must not be taken for the next table's.
        let outcome = outcome.inspect_err(|_| catalog.connection.say_goodbye())?;
        unless_unavailable(outcome)?.map_or(Ok(false), |()| deliver(rows).map(|()| true))
    }
}
