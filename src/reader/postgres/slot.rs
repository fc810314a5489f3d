//! The replication slot: looking at it, making it and dropping it.

use std::time::{Duration, Instant};

use crate::cancel::{Cancel, TICK};
use crate::config::Settings;
use crate::database::postgres::connection::Connection;
use crate::database::postgres::server_error::ServerError;
use crate::database::postgres::sql::{identifier, list, literal};
use crate::database::postgres::wire::malformed;
use crate::error::{Error, Result};
use crate::model::Lsn;
use crate::stats::SourceView;

/// How far a stream can get now.
pub const READABLE_END: &str =
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";

pub type Timeline = u32;

#[derive(Clone, Debug, Default)]
pub struct Slot {
    pub plugin: Option<String>,
    pub database: Option<String>,
    /// None while the slot is being made.
    pub confirmed: Option<Lsn>,
    /// The oldest place in the log that it holds on to.
    pub restart: Option<Lsn>,
    pub active_pid: Option<u32>,
    /// Why the server has given up on it.
    pub invalidated: Option<String>,
    /// The bytes that may still be written before the server gives up on it, if there is a limit.
    pub margin: Option<i64>,
    pub failover: bool,
    /// The end of the log when the slot was looked at.
    pub log_end: Lsn,
}

impl Slot {
    pub fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        // Columns that only later versions have are read through JSON.
        let rows = connection.query(&format!(
            "SELECT plugin, database, confirmed_flush_lsn, restart_lsn, active_pid,
                    coalesce(j->>'invalidation_reason',
                             CASE WHEN j->>'conflicting' = 'true' THEN 'conflict with recovery'
                                  WHEN wal_status = 'lost' THEN 'wal_removed' END),
                    safe_wal_size, j->>'failover' = 'true', {READABLE_END}
             FROM pg_replication_slots s, to_jsonb(s) j WHERE slot_name = {}",
            literal(name)
        ))?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some(Self {
            plugin: row.optional(0)?,
            database: row.optional(1)?,
            confirmed: row.optional(2)?,
            restart: row.optional(3)?,
            active_pid: row.optional(4)?,
            invalidated: row.optional(5)?,
            margin: row.optional(6)?,
            failover: row.flag(7),
            log_end: row.get(8)?,
        }))
    }

    pub fn view(&self) -> SourceView {
        SourceView {
            current: self.log_end,
            confirmed: self.confirmed.unwrap_or(self.log_end),
            wal_held: self.restart.map_or(0, |restart| self.log_end.0.saturating_sub(restart.0)),
            margin: self.margin.map(|margin| margin.try_into().unwrap_or(0)),
        }
    }

    /// Finds the slot once no session uses it. Only the holder of the lock may call this: a session of the same
    /// publisher then belongs to an instance that is dead or frozen, and is ended.
    pub fn find_free(connection: &mut Connection, name: &str, cancel: &Cancel) -> Result<Option<Self>> {
        let start = Instant::now();
        loop {
            let slot = Self::find(connection, name)?;
            let Some(pid) = slot.as_ref().and_then(|slot| slot.active_pid) else { return Ok(slot) };
            if start.elapsed() > Duration::from_secs(5) {
                return Err(Error::retry(format!("replication slot {name} is in use by the server's process {pid}"))
                    .with_fix("stop the other program that reads this slot, or set reader.slot to another name"));
            }
            connection.query(&format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = {pid}
                 AND usename = session_user AND application_name = current_setting('application_name')"
            ))?;
            cancel.sleep(TICK / 4)?;
        }
    }

    pub fn drop(connection: &mut Connection, name: &str) -> Result<()> {
        connection.query(&format!("SELECT pg_drop_replication_slot({})", literal(name))).map(drop)
    }
}

/// A slot, and what is wanted of it.
#[derive(Clone)]
pub struct Subscription {
    pub slot: String,
    publications: String,
    messages: bool,
}

impl Subscription {
    pub fn new(slot: &str, publications: &[String], settings: &Settings) -> Self {
        let publications = list(publications.iter().map(|name| identifier(name)));
        Self {
            slot: slot.into(),
            publications,
            messages: settings.outbox.prefix.is_some() || settings.schema_changes.topic.is_some(),
        }
    }

    /// The same, as arguments of the slot's SQL functions.
    pub(super) fn arguments(&self) -> String {
        list(self.options().map(|(name, value)| format!("'{name}', {}", literal(&value))))
    }

    /// Those of `pgoutput`.
    pub(super) fn options(&self) -> [(&'static str, String); 3] {
        [
            ("proto_version", "1".into()),
            ("publication_names", self.publications.clone()),
            ("messages", self.messages.to_string()),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// Goes with its connection.
    Temporary,
    Lasting,
    /// Lasting, and copied to standbys where the server can do that.
    Failover,
}

/// The state of the database at one place in the log. Other sessions can share it while this lives.
pub struct Export {
    pub snapshot: String,
    /// The snapshot sees exactly the transactions that commit below this.
    pub point: Lsn,
    pub(super) holder: Connection,
}

/// Makes a slot through a replication connection. That waits for the transactions that are running.
pub fn create(connection: Connection, name: &str, lifetime: Lifetime) -> Result<Export> {
    Ok(try_create(connection, name, lifetime)??)
}

/// Makes a temporary slot for its snapshot. None if a running transaction has held it up for `timeout`.
pub fn export(mut connection: Connection, timeout: Duration) -> Result<Option<Export>> {
    connection.query(&format!("SET lock_timeout = {}", timeout.as_millis()))?;
    let name = format!("cdc_copy_{}", connection.pid);
    match try_create(connection, &name, Lifetime::Temporary)? {
        Err(server_error) if server_error.is_lock_timeout() => Ok(None),
        made => Ok(Some(made?)),
    }
}

fn try_create(mut connection: Connection, name: &str, lifetime: Lifetime) -> Result<Result<Export, ServerError>> {
    let kind = match lifetime {
        Lifetime::Temporary => "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
        Lifetime::Failover if connection.version >= 17 && !connection.standby => {
            "LOGICAL pgoutput (SNAPSHOT 'export', FAILOVER true)"
        }
        Lifetime::Lasting | Lifetime::Failover => "LOGICAL pgoutput EXPORT_SNAPSHOT",
    };
    let timeout = std::mem::replace(&mut connection.timeout, Duration::MAX);
    let row = match connection.try_query(&format!("CREATE_REPLICATION_SLOT {} {kind}", identifier(name)))? {
        Ok(mut rows) => rows.pop().ok_or_else(malformed)?,
        Err(server_error) => return Ok(Err(server_error)),
    };
    connection.timeout = timeout;
    Ok(Ok(Export { point: row.get(1)?, snapshot: row.get(2)?, holder: connection }))
}

/// Has standbys copy the slot, or not, where the server can do that. Needs a replication connection.
pub fn set_failover(connection: &mut Connection, name: &str, slot: &Slot, wanted: bool) -> Result<()> {
    if connection.version >= 17 && !connection.standby && slot.failover != wanted {
        connection.query(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER {wanted})", identifier(name)))?;
    }
    Ok(())
}

/// Where the server's history left the timeline `earlier`, or None if it was never on it.
pub fn fork_point(connection: &mut Connection, current: Timeline, earlier: Timeline) -> Result<Option<Lsn>> {
    if earlier >= current {
        return Ok(None);
    }
    let history: String = connection.row(&format!("TIMELINE_HISTORY {current}"))?.get(1)?;
    let mut lines = history.lines().map(|line| line.split_whitespace());
    let point = lines.find_map(|mut words| (words.next()?.parse() == Ok(earlier)).then(|| words.next())?);
    point.map(|text| text.parse().map_err(|_| malformed())).transpose()
}
