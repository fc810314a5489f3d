//! Reads one chunk.
//!
//! Describing a table takes four round trips, and costs the server as much as thousands of rows. So a table's later chunks
//! are selected by the description of the one before, in one round trip.
//!
//! Invariant: such rows count only if the catalog, under the same lock and snapshot, still gives the same fingerprint.

use super::{beginning, order, statement};
use crate::database::postgres::connection::{Connection, Row};
use crate::database::postgres::server_error::ServerError;
use crate::database::postgres::wire::{Fields, malformed};
use crate::error::{Error, Result};
use crate::model::{Bookmark, Lsn, TableName};
use crate::reader::postgres::catalog::{Catalog, TableDescription};
use crate::reader::postgres::server::VISIBLE_END;
use crate::reader::snapshot::{Chunk, ChunkQuery, Read, Rows, Seen};

/// The table for which the connection has prepared the statement `fingerprint`.
pub struct Known {
    described: TableDescription,
    lock: String,
    fingerprint: String,
}

#[derive(Default)]
struct Selected {
    rows: Rows,
    cut_short: bool,
}

pub fn chunk(
    catalog: &mut Catalog,
    known: &mut Option<Known>,
    table: &TableName,
    query: &ChunkQuery<'_>,
    most_bytes: usize,
) -> Result<Read> {
    let replayed = match catalog.connection.standby {
        true => catalog.connection.row("SELECT pg_last_wal_replay_lsn()")?.optional(0)?,
        false => None,
    };
    if let Some(same) = known.as_ref().filter(|known| known.described.table.name == *table) {
        match again(&mut catalog.connection, same, query, most_bytes)? {
            Ok(Some((moment, selected))) => return selected.into_chunk(&same.described, &moment, replayed),
            Ok(None) => {}
            Err(server_error) if server_error.is_lock_timeout() => return catalog.give_up(server_error),
            // One that does not come of a change of the table comes again.
            Err(_) => catalog.connection.query("ROLLBACK").map(drop)?,
        }
        *known = None;
    }
    let Some(moment) = catalog.begin_reading(table, &moment())? else { return Ok(Read::NotNow) };
    let described = match catalog.describe(&[table])?.pop() {
        Some(described) if !described.table.key.is_empty() => described,
        other => return catalog.connection.query("COMMIT").map(|_| other.map_or(Read::NotNow, |_| Read::Keyless)),
    };
    if matches!(query, ChunkQuery::After { bookmark: Some(_), .. }) {
        let prepare = format!("DEALLOCATE ALL; PREPARE fingerprint AS {}", catalog.fingerprint(&described));
        let fingerprint = catalog.connection.row(&format!("{prepare}; EXECUTE fingerprint"))?.get(0)?;
        *known = Some(Known { described: described.clone(), lock: catalog.lock_statement(table)?, fingerprint });
    }
    let mut selected = Selected::default();
    let sql = format!("{}; COMMIT", statement(&described, query));
    let outcome = catalog.connection.scan(&sql, |row| selected.push(row, most_bytes));
    if !selected.cut_short
        && let Err(server_error) = outcome?
    {
        return catalog.give_up(server_error);
    }
    selected.into_chunk(&described, &moment, replayed)
}

/// None if the table is no longer as it was.
fn again(
    connection: &mut Connection,
    Known { described, lock, fingerprint }: &Known,
    query: &ChunkQuery<'_>,
    most_bytes: usize,
) -> Result<Result<Option<(Row, Selected)>, ServerError>> {
    let begin = beginning(&described.table.name, lock, &moment());
    let sql = format!("{begin}; EXECUTE fingerprint; {}; COMMIT", statement(described, query));
    // A buffer that grows leaves the allocator with a trail of smaller ones.
    let rows = Rows::with_capacity(most_bytes.min(4 << 20));
    let (mut head, mut is_same, mut selected) = (Vec::new(), false, Selected { rows, cut_short: false });
    let outcome = connection.scan(&sql, |row| {
        if head.len() == 3 {
            return if is_same { selected.push(row, most_bytes) } else { Ok(()) };
        }
        head.push(Row::parse(row)?);
        if let [_, files, now] = &head[..] {
            is_same = files.flag(0) && now.get::<String>(0)? == *fingerprint;
        }
        Ok(())
    });
    if !selected.cut_short
        && let Err(server_error) = outcome?
    {
        return Ok(Err(server_error));
    }
    Ok(Ok(is_same.then(|| (head.swap_remove(0), selected))))
}

/// The transaction's snapshot, and then the log's end.
fn moment() -> String {
    format!("pg_current_snapshot(), {VISIBLE_END}")
}

impl Selected {
    #[inline]
    fn push(&mut self, row: Fields<'_>, most_bytes: usize) -> Result<()> {
        self.cut_short = self.rows.size() >= most_bytes;
        if self.cut_short {
            return Err(Error::cancelled());
        }
        self.rows.push_packed(row.0);
        Ok(())
    }

    fn into_chunk(self, described: &TableDescription, moment: &Row, replayed: Option<Lsn>) -> Result<Read> {
        let (Self { rows, cut_short }, table) = (self, described.table.clone());
        // A standby's snapshot does not list the transactions that are running.
        let seen = replayed.map_or_else(|| seen(&moment.get::<String>(0)?), |lsn| Ok(Seen::Below(lsn)))?;
        let mut bookmark = None;
        rows.last(|row| {
            bookmark = table.key_of(row).map(|key| Bookmark { order: order(described), key });
            Ok(())
        })?;
        let (estimated_rows, ready_at) = (described.estimated_rows, moment.get(1)?);
        Ok(Read::Chunk(Box::new(Chunk { table, estimated_rows, rows, seen, ready_at, bookmark, cut_short })))
    }
}

/// From `xmin:xmax:running,running`.
fn seen(snapshot: &str) -> Result<Seen> {
    let numbers = snapshot.split([':', ',']).filter(|text| !text.is_empty()).map(str::parse);
    match numbers.collect::<Result<Vec<u64>, _>>().as_deref() {
        Ok([_, next, running @ ..]) => Ok(Seen::Transactions { next: *next, running: running.into() }),
        _ => Err(malformed()),
    }
}
