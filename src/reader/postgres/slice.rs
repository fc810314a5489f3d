//! One slice of a backlog: a call that peeks at the slot or at a copy of it, and the rows that it gives.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::slot::Subscription;
use crate::database::postgres::connection::Connection;
use crate::database::postgres::server_error::ServerError;
use crate::database::postgres::sql::literal;
use crate::database::postgres::wire::{Fields, Filled, malformed};
use crate::error::{Error, Result};
use crate::model::Lsn;

/// How long the server may spool a slice. That bounds its temporary file where one transaction is far larger than a slice.
const TIMEOUT: Duration = Duration::from_secs(15);
const COPY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";

/// Gives every transaction that commits from its start on and below `end`, and at times the one after those.
pub struct Slice {
    pub connection: Connection,
    pub end: Lsn,
    heard: Instant,
    has_begun: bool,
    /// The transaction that is coming has come with the slice before.
    is_repeat: bool,
}

pub enum Outcome {
    /// There is more to come.
    Going(ControlFlow<()>),
    Done,
    /// Before the first message.
    Failed(String),
}

impl Slice {
    /// Starts where the slot stands.
    pub fn of_slot(connection: Connection, subscription: &Subscription, end: Lsn) -> Result<Self> {
        Self::start(connection, &peek(&literal(&subscription.slot), subscription, end, "true"), end)
    }

    /// Starts further on, in a temporary copy of the slot.
    ///
    /// The server drops the copy before it sends the first row, or at an error. So no client, frozen or cut off, can keep
    /// it holding the log.
    pub fn of_copy(connection: Connection, subscription: &Subscription, start: Lsn, end: Lsn) -> Result<Self> {
        let (slot, copy) = (literal(&subscription.slot), "'cdc_slice_' || pg_backend_pid()");
        let drop =
            format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {copy}");
        // The subquery runs once, when it is first needed, and the function has made all its rows by then.
        let peek = peek(copy, subscription, end, &format!("CASE WHEN lsn IS NOT NULL THEN ({drop}) IS NOT NULL END"));
        let sql = format!(
            "SELECT FROM pg_copy_logical_replication_slot({slot}, {copy}, true);
             SELECT FROM pg_replication_slot_advance({copy}, '{start}'); {peek}; {drop}"
        );
        Self::start(connection, &sql, end)
    }

    fn start(mut connection: Connection, sql: &str, end: Lsn) -> Result<Self> {
        // The server would otherwise spool on for a publisher that has gone. On some systems it cannot do this.
        let _ = connection.try_query("SET client_connection_check_interval = '1s'")?;
        connection.send_query(sql)?;
        Ok(Self { connection, end, heard: Instant::now(), has_begun: false, is_repeat: false })
    }

    /// Before its turn: whether the server has spooled it for too long, or is gone.
    pub fn is_overdue(&mut self) -> bool {
        self.heard.elapsed() > TIMEOUT && self.listen(Duration::ZERO).is_err()
    }

    /// The server sends nothing until it has spooled all.
    fn listen(&mut self, timeout: Duration) -> Result<()> {
        if self.connection.buffer.has_message()? || self.connection.fill(timeout)? != Filled::Nothing {
            self.heard = Instant::now();
        } else if self.heard.elapsed() > TIMEOUT {
            return Err(self.connection.lost(format_args!("no answer for {} s", TIMEOUT.as_secs())));
        }
        Ok(())
    }

    /// Reads the socket once, and hands over each `pgoutput` message with the start of its log record. All transactions
    /// that commit below `reached` have been handed over before.
    pub fn read(
        &mut self,
        timeout: Duration,
        reached: Lsn,
        mut each: impl FnMut(Lsn, Fields<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<Outcome> {
        match self.listen(timeout) {
            Err(error) if !self.has_begun => return Ok(Outcome::Failed(error.cause)),
            heard => heard?,
        }
        while let Some((tag, fields)) = self.connection.buffer.take()? {
            match tag {
                b'd' => {
                    let first = !std::mem::replace(&mut self.has_begun, true);
                    let Some((lsn, data)) = copied_row(fields, first)? else { continue };
                    if let [b'B', begin @ ..] = data.0 {
                        self.is_repeat = Lsn(Fields(begin).u64()?) < reached;
                    }
                    if self.is_repeat {
                        continue;
                    }
                    let data =
                        self.connection.transcoder.as_mut().map_or(Ok(data), |transcoder| transcoder.change(data))?;
                    if each(lsn, data)?.is_break() {
                        return Ok(Outcome::Going(ControlFlow::Break(())));
                    }
                }
                b'E' if self.has_begun => return Err(ServerError::parse(fields)?.into()),
                b'E' => return Ok(Outcome::Failed(Error::from(ServerError::parse(fields)?).cause)),
                b'Z' => return Ok(Outcome::Done),
                b'T' | b'D' | b'C' | b'H' | b'c' | b'N' | b'S' => {}
                _ => return Err(malformed()),
            }
        }
        Ok(Outcome::Going(ControlFlow::Continue(())))
    }
}

fn peek(slot: &str, subscription: &Subscription, end: Lsn, condition: &str) -> String {
    format!(
        "COPY (SELECT lsn, data FROM pg_logical_slot_peek_binary_changes({slot}, '{end}', NULL, {}) WHERE {condition})
         TO STDOUT (FORMAT binary)",
        subscription.arguments()
    )
}

/// None for the mark after the last row.
#[inline]
fn copied_row(mut fields: Fields<'_>, first: bool) -> Result<Option<(Lsn, Fields<'_>)>> {
    if first && fields.bytes(COPY_HEADER.len())? != COPY_HEADER {
        return Err(malformed());
    }
    if fields.u16()? == u16::MAX {
        return Ok(None);
    }
    let (Some(lsn), Some(data)) = (fields.counted()?, fields.counted()?) else { return Err(malformed()) };
    Ok(Some((Lsn(Fields(lsn).u64()?), Fields(data))))
}
