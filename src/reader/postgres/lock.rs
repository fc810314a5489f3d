//! The lock that lets one instance of a publisher run: an advisory lock in the database.
//!
//! Invariant: the server ends the lock's session when it has not been pinged for `LEASE`, so a dead or frozen holder
//! loses it. The lock only keeps instances from fencing each other for ever; delivery never depends on it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::server::Server;
use super::slot::Slot;
use crate::cancel::{Cancel, locked};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::stats::Stats;

const LEASE: Duration = Duration::from_secs(7);
const PING: Duration = Duration::from_secs(1);
const ASK: Duration = Duration::from_millis(250);

pub struct Lock {
    pub server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    connection: Mutex<Connection>,
    /// Raised when the lock is lost or given up.
    ended: Cancel,
    /// The work that may go on only while the lock is held.
    guarded: Mutex<Cancel>,
}

impl Lock {
    /// Takes the lock. While another instance has it, `busy` is called with the time waited, and may give up.
    pub fn take(
        settings: &Settings,
        stats: &Arc<Stats>,
        cancel: &Cancel,
        mut busy: impl FnMut(Duration) -> Result<()>,
    ) -> Result<Self> {
        let (server, mut connection) = Server::choose(settings, cancel)?;
        connection.query(&format!("SET idle_session_timeout = {}", LEASE.as_millis()))?;
        connection.patience = LEASE;
        let digest = openssl::sha::sha256(server.application.as_bytes());
        let key = digest.iter().take(7).fold(0, |key, &byte| key << 8 | u64::from(byte));
        let start = Instant::now();
        while !connection.row(&format!("SELECT pg_try_advisory_lock({key})"))?.flag(0) {
            busy(start.elapsed())?;
            cancel.sleep(ASK)?;
        }
        let ended = Cancel::default();
        connection.socket.cancel_with(&ended);
        let shared =
            Arc::new(Shared { connection: Mutex::new(connection), ended, guarded: Mutex::new(cancel.clone()) });
        let (pinger, slot, stats) = (shared.clone(), settings.reader.slot.clone(), stats.clone());
        std::thread::spawn(move || pinger.ping(&slot, &stats));
        Ok(Self { server, shared })
    }

    /// Has `cancel` raised if the lock is lost from now on, and fails if it is lost already.
    pub fn guard(&self, cancel: &Cancel) -> Result<()> {
        *locked(&self.shared.guarded) = cancel.clone();
        self.verify()
    }

    /// Asks the server, since a frozen process has not noticed what happened meanwhile.
    pub fn verify(&self) -> Result<()> {
        self.shared.use_connection(|connection| connection.query("").map(drop))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.shared.ended.cancel();
        locked(&self.shared.connection).say_goodbye();
    }
}

impl Shared {
    /// The ping also reads the slot's figures. A server that shuts down ends this session before it waits for its
    /// replication clients, so losing it is what makes the stream let go in time.
    fn ping(&self, slot: &str, stats: &Stats) {
        while let Ok(found) = self.use_connection(|connection| Slot::find(connection, slot)) {
            match found {
                Some(slot) => stats.source(slot.view()),
                None => stats.source_answered(),
            }
            let _ = self.ended.sleep(PING);
        }
    }

    fn use_connection<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = locked(&self.connection);
        if let Some(reason) = self.ended.reason() {
            return Err(reason);
        }
        work(&mut connection).inspect_err(|error: &Error| {
            if !self.ended.is_cancelled() {
                self.ended.fail(error.clone());
                locked(&self.guarded).fail(error.clone());
            }
        })
    }
}
