//! The lock that lets one instance of a publisher run: an advisory lock in the database.

use std::sync::Arc;
use std::time::Duration;

use super::server::Server;
use super::slot::Slot;
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::database::lease::{LEASE, Lease, await_lock};
use crate::database::postgres::connection::{Connection, Purpose};
use crate::database::postgres::server;
use crate::error::Result;
use crate::stats::Stats;

pub struct Lock {
    pub server: Server,
    pub lease: Lease<Connection>,
}

impl Lock {
    /// Takes the lock. While another instance has it, `busy` is called with the time waited, and may give up.
    pub fn take(
        settings: &Settings,
        stats: &Arc<Stats>,
        cancel: &Cancel,
        busy: impl FnMut(Duration) -> Result<()>,
    ) -> Result<Self> {
        let (server, mut connection) = Server::choose(settings, cancel)?;
        acquire(&server, &mut connection, cancel, busy)?;
        // The ping also reads the slot's figures, and the setting that could make us a synchronous standby.
        // A server that shuts down ends this session before it waits for its
        // replication clients, so losing it is what makes the stream let go in time.
        let (slot, stats) = (settings.reader.slot.clone(), stats.clone());
        let lease = Lease::keep(connection, cancel, move |connection| {
            match Slot::find(connection, &slot)? {
                Some(slot) => stats.source(slot.view()),
                None => stats.source_answered(),
            }
            connection.read_sync_standby()
        });
        Ok(Self { server, lease })
    }
}

/// Has the session take the lock, which it loses when it is silent for a lease.
pub fn acquire(
    server: &server::Server,
    connection: &mut Connection,
    cancel: &Cancel,
    busy: impl FnMut(Duration) -> Result<()>,
) -> Result<()> {
    connection.query(&format!("SET idle_session_timeout = {}", LEASE.as_millis()))?;
    connection.timeout = LEASE;
    let key = key(server);
    await_lock(cancel, busy, || Ok(connection.row(&format!("SELECT pg_try_advisory_lock({key})"))?.flag(0)))
}

fn key(server: &server::Server) -> u64 {
    let digest = openssl::sha::sha256(server.application.as_bytes());
    digest.iter().take(7).fold(0, |key, &byte| key << 8 | u64::from(byte))
}

/// Whether an instance has the lock, on whichever machine.
pub fn is_held(server: &Server, cancel: &Cancel) -> Result<bool> {
    is_held_at(server, &mut server.connect(Purpose::Sql, cancel)?)
}

pub fn is_held_at(server: &server::Server, connection: &mut Connection) -> Result<bool> {
    let held = format!(
        "SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
         WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = {}",
        key(server)
    );
    Ok(!connection.query(&held)?.is_empty())
}
