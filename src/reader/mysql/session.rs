//! The leader lock, the steps of a start, and the reader. The servers keep nothing for a publisher but its lock.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::binlog::Binlog;
use super::catalog::Catalog;
use super::catalog_scan::CatalogScan;
use super::follow::{self, ResumePoint};
use super::replication_monitor::monitored;
use super::server::Server;
use super::stream::{Log, Stream};
use super::{continuity, schema_drift, take_over};
use crate::cancel::Cancel;
use crate::checkpoint::{Checkpoint, ResumeToken, SourceId};
use crate::config::{Mode, Settings};
use crate::database::lease::{LEASE, Lease, await_lock};
use crate::database::mysql::connection::Connection;
use crate::database::mysql::sql::literal;
use crate::error::{Error, Result};
use crate::model::{Lsn, Table, TableName, TableStates};
use crate::reader::{self, Predecessor, Sink};
use crate::stats::Stats;

/// The lock that lets one instance of a publisher run: a named lock of the server.
pub struct LeaderLock {
    server: Server,
    lease: Lease<Connection>,
}

impl LeaderLock {
    pub fn take(
        settings: &Settings,
        stats: &Arc<Stats>,
        cancel: &Cancel,
        busy: impl FnMut(Duration) -> Result<()>,
    ) -> Result<Self> {
        let (server, mut connection) = Server::choose(settings, cancel)?;
        acquire(&server, &mut connection, cancel, busy)?;
        let (stats, ping) = (stats.clone(), require_writable(&server));
        let lease = Lease::keep(connection, cancel, move |it| ping(it).map(|()| stats.source_answered()));
        Ok(Self { server, lease })
    }
}

/// Has the session take the lock, which it loses when it is silent for a lease.
pub fn acquire(
    server: &Server,
    connection: &mut Connection,
    cancel: &Cancel,
    busy: impl FnMut(Duration) -> Result<()>,
) -> Result<()> {
    connection.query(&format!("SET wait_timeout = {}", LEASE.as_secs()))?;
    connection.timeout = LEASE;
    let statement = format!("SELECT GET_LOCK({}, 0)", literal(&server.application));
    await_lock(cancel, busy, || Ok(connection.row(&statement)?.flag(0)))
}

/// The ping of the lock's session. After a switchover the old primary may stay up, and have nothing more to send.
pub fn require_writable(server: &Server) -> impl Fn(&mut Connection) -> Result<()> + use<> {
    let has_choice = server.address.hosts.len() > 1;
    move |connection| match connection.row("SELECT @@read_only")?.flag(0) && has_choice {
        true => Err(Error::retry(format!("the database at {} has become read-only", connection.host))),
        false => Ok(()),
    }
}

impl reader::LeaderLock for LeaderLock {
    fn renew(&mut self, cancel: &Cancel) -> bool {
        self.lease.guard(cancel).is_ok()
    }

    fn tear_down(&self, settings: &Settings, _: &Cancel) -> Result<(SourceId, Vec<String>)> {
        let path = torn_down(settings);
        std::fs::write(&path, "").map_err(|error| Error::retry(format!("cannot write {}: {error}", path.display())))?;
        Ok((source(&self.server), Vec::new()))
    }

    fn open<'a>(
        &'a mut self,
        settings: &'a Arc<Settings>,
        stats: &'a Arc<Stats>,
        cancel: &'a Cancel,
    ) -> Result<Box<dyn reader::Session<'a> + 'a>> {
        Ok(Box::new(Session::open(Some(self), settings, stats, cancel)?))
    }
}

/// With no slot to tell them apart, this file tells a teardown from the loss of the checkpoint.
fn torn_down(settings: &Settings) -> PathBuf {
    settings.state_dir().join("torn-down")
}

/// Which servers may stand in for each other follows from their GTIDs.
fn source(server: &Server) -> SourceId {
    let database = server.address.database.clone().unwrap_or_else(|| "*".into());
    SourceId { system: server.flavor.name().into(), database, ..SourceId::default() }
}

/// The id that a reader has among the server's replicas: always the same for one name, and far above those that people give.
pub fn replica_id(name: &str) -> u32 {
    crc32fast::hash(name.as_bytes()) | 1 << 30
}

pub struct Session<'a> {
    /// None for a session that only looks.
    leader_lock: Option<&'a LeaderLock>,
    settings: &'a Settings,
    stats: &'a Stats,
    cancel: &'a Cancel,
    server: Server,
    scan: CatalogScan,
    is_first: bool,
}

impl<'a> Session<'a> {
    pub fn open(
        leader_lock: Option<&'a LeaderLock>,
        settings: &'a Settings,
        stats: &'a Stats,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let server = match leader_lock {
            Some(leader_lock) => leader_lock.server.with_login(settings)?,
            None => Server::choose(settings, cancel)?.0,
        };
        let mut catalog = Catalog::open(&server, cancel)?;
        if settings.reader.mode != Mode::Snapshot {
            catalog.connection.require_row_logging()?;
        }
        let scan = CatalogScan::take(&mut catalog, &server, settings)?;
        Ok(Self { leader_lock, settings, stats, cancel, server, scan, is_first: false })
    }

    fn log(&self) -> Log<'_> {
        Log { server: &self.server, settings: self.settings, cancel: self.cancel }
    }

    fn resume(&self, checkpoint: &Checkpoint) -> Result<Binlog> {
        let saved = &Binlog::of(checkpoint)?;
        continuity::resume(self.log(), &mut self.server.connect(self.cancel)?, saved)
    }
}

impl<'a> reader::Session<'a> for Session<'a> {
    fn id(&self) -> SourceId {
        source(&self.server)
    }

    fn table_errors(&self) -> Vec<Error> {
        self.scan.table_errors(self.settings)
    }

    fn claim(&mut self) -> Result<()> {
        self.leader_lock.ok_or_else(Error::cancelled)?.lease.verify()
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        Ok(self.scan.published().map(|described| described.table.clone()).collect())
    }

    /// Without `reader.tables`, a URL that names a database chooses the tables of that one.
    fn includes(&self, table: &TableName) -> bool {
        let reader = &self.settings.reader;
        let database = self.server.address.database.as_ref().filter(|name| *name != "*" && reader.tables.is_empty());
        reader.matches(table) && database.is_none_or(|name| name.to_lowercase() == table.schema.to_lowercase())
    }

    fn was_torn_down(&self) -> bool {
        torn_down(self.settings).exists()
    }

    fn take_over(&self, predecessor: &dyn Predecessor) -> Result<Option<Checkpoint>> {
        if self.settings.reader.mode == Mode::Snapshot {
            return Ok(None);
        }
        take_over::checkpoint(predecessor, self.id(), self.log())
    }

    fn keep_within_log(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        if Binlog::of(checkpoint).is_err() {
            let oldest = continuity::oldest(self.log(), &mut self.server.connect(self.cancel)?)?;
            checkpoint.token = Some(ResumeToken::new(&oldest));
        }
        Ok(())
    }

    fn require_continuity(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.resume(checkpoint).map(drop)
    }

    fn register_tables(&self, states: &mut TableStates, first: bool) -> Result<()> {
        schema_drift::apply_scan(states, &self.scan, self.settings, first);
        Ok(())
    }

    fn start_now(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let mut connection = self.server.connect(self.cancel)?;
        for error in self.scan.cascades(&mut connection)? {
            tracing::warn!("{}; fix: {}", error.cause, error.fix.unwrap_or_default());
        }
        checkpoint.token = Some(ResumeToken::new(&continuity::now(self.log(), &mut connection)?));
        (checkpoint.cursor.lsn, self.is_first) = (Lsn(1), true);
        // It is there only after a teardown.
        let _ = std::fs::remove_file(torn_down(self.settings));
        Ok(())
    }

    fn into_reader(self: Box<Self>, checkpoint: &Checkpoint) -> Result<Box<dyn reader::Reader + 'a>> {
        let streams = self.settings.reader.mode != Mode::Snapshot;
        let binlog = streams.then(|| self.resume(checkpoint)).transpose()?;
        let Self { settings, stats, cancel, server, is_first, .. } = *self;
        let origin = binlog.map(|binlog| ResumePoint { binlog, skip: checkpoint.skip.clone(), is_first });
        Ok(Box::new(Reader { settings, stats, cancel, server, origin }))
    }
}

struct Reader<'a> {
    settings: &'a Settings,
    stats: &'a Stats,
    cancel: &'a Cancel,
    server: Server,
    /// None if tables are only copied.
    origin: Option<ResumePoint>,
}

impl reader::Reader for Reader<'_> {
    fn run(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let log = Log { server: &self.server, settings: self.settings, cancel: self.cancel };
        let Some(origin) = &self.origin else { return follow::snapshot_only(log, self.stats, sink) };
        let mut stream = Stream::open(log, &origin.binlog, replica_id(&self.settings.name))?;
        monitored(log, self.stats, || follow::follow(log, self.stats, &mut stream, origin, sink))
    }
}

pub fn describe(settings: &Settings, cancel: &Cancel) -> Result<Vec<Arc<Table>>> {
    let (server, connection) = Server::choose(settings, cancel)?;
    let scan = CatalogScan::without_binlog(&mut Catalog::new(&server, connection), &server, settings)?;
    Ok(scan.require_matches(settings)?.published().map(|described| described.table.clone()).collect())
}
