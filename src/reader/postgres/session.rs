//! PostgreSQL's leader lock, the steps of a start, and its reader.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::catalog::Catalog;
use super::catalog_scan::CatalogScan;
use super::decoder::{Event, Listener};
use super::follow::{self, ReaderContext};
use super::lock::Lock;
use super::overlap::Overlap;
use super::server::{Server, System};
use super::slot::{self, Export, Lifetime, Slot};
use super::stream::Stream;
use super::watcher::Watcher;
use super::{continuity, publication, schema_drift, take_over};
use crate::cancel::{Cancel, TICK};
use crate::checkpoint::{Checkpoint, Durable, SourceId};
use crate::config::{Mode, Settings};
use crate::database::postgres::connection::{Connection, Purpose};
use crate::error::{Error, Result};
use crate::model::{Cursor, Lsn, Table, TableName, TableStates};
use crate::reader::{self, Predecessor, Sink};
use crate::stats::Stats;

/// What outlasts a failed attempt: the lock, and the watch that keeps our publications harmless.
pub struct LeaderLock {
    // Ends before the lock is given up.
    watcher: Option<Watcher>,
    lock: Lock,
}

impl LeaderLock {
    /// While another instance has the lock, `busy` is called with the time waited, and may give up.
    pub fn take(
        settings: &Settings,
        stats: &Arc<Stats>,
        cancel: &Cancel,
        busy: impl FnMut(Duration) -> Result<()>,
    ) -> Result<Self> {
        Ok(Self { watcher: None, lock: Lock::take(settings, stats, cancel, busy)? })
    }
}

impl reader::LeaderLock for LeaderLock {
    /// Also false if the server that has the slot may be another.
    fn renew(&mut self, cancel: &Cancel) -> bool {
        self.watcher.take_if(|watcher| watcher.has_failed());
        self.lock.server.unreachable_host.is_none() && self.lock.lease.guard(cancel).is_ok()
    }

    fn forget_tables(&mut self) {
        self.watcher = None;
    }

    /// Drops the slot and our publications. It needs no right that a start might lack.
    fn tear_down(&self, settings: &Settings, cancel: &Cancel) -> Result<(SourceId, Vec<String>)> {
        let mut connection = self.lock.server.connect(Purpose::Sql, cancel)?;
        let (system, name, mut dropped) = (connection.identify_by_sql()?, &settings.reader.slot, Vec::new());
        if let Some(slot) = Slot::find_free(&mut connection, name, cancel)? {
            continuity::require_ours(name, &slot, &system.database)?;
            Slot::drop(&mut connection, name)?;
            dropped.push(format!("replication slot {name}"));
        }
        let scan = CatalogScan::take(&mut connection, settings)?;
        dropped
            .extend(publication::drop_ours(&mut connection, &scan)?.iter().map(|name| format!("publication {name}")));
        Ok((source(&system, settings), dropped))
    }

    fn open<'a>(
        &'a mut self,
        settings: &'a Arc<Settings>,
        stats: &'a Arc<Stats>,
        cancel: &'a Cancel,
    ) -> Result<Box<dyn reader::Session<'a> + 'a>> {
        let server = self.lock.server.with_login(settings)?;
        let connection = server.connect(Purpose::Sql, cancel)?;
        Ok(Box::new(Session::at((server, connection), Some(self), settings, stats, cancel)?))
    }
}

fn source(system: &System, settings: &Settings) -> SourceId {
    let (slot, timeline) = (settings.reader.slot.clone(), system.timeline);
    SourceId { system: system.id.clone(), database: system.database.clone(), slot, timeline, standby: false }
}

pub struct Session<'a> {
    /// None for a session that only looks.
    leader_lock: Option<&'a mut LeaderLock>,
    settings: &'a Arc<Settings>,
    stats: &'a Arc<Stats>,
    cancel: &'a Cancel,
    server: Server,
    catalog: Catalog,
    system: System,
    scan: CatalogScan,
    slot: Option<Slot>,
    /// The snapshot of a slot that has just been made.
    export: Option<Export>,
}

impl<'a> Session<'a> {
    /// Without the lock, and so beside a running publisher. It can judge a checkpoint, and cannot publish.
    pub fn observe(settings: &'a Arc<Settings>, stats: &'a Arc<Stats>, cancel: &'a Cancel) -> Result<Self> {
        Self::at(Server::choose(settings, cancel)?, None, settings, stats, cancel)
    }

    fn at(
        (server, mut connection): (Server, Connection),
        leader_lock: Option<&'a mut LeaderLock>,
        settings: &'a Arc<Settings>,
        stats: &'a Arc<Stats>,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let (system, slot) = if settings.reader.mode == Mode::Snapshot {
            connection.require_text(settings)?;
            (connection.identify_by_sql()?, None)
        } else {
            connection.require_decoding(settings)?;
            (
                server.connect(Purpose::Replication, cancel)?.identify()?,
                Slot::find(&mut connection, &settings.reader.slot)?,
            )
        };
        if let Some(slot) = &slot {
            continuity::require_ours(&settings.reader.slot, slot, &system.database)?;
        }
        let scan = CatalogScan::take(&mut connection, settings)?;
        let catalog = Catalog::new(connection, settings);
        Ok(Self { leader_lock, settings, stats, cancel, server, catalog, system, scan, slot, export: None })
    }

    fn streams(&self) -> bool {
        self.settings.reader.mode != Mode::Snapshot
    }

    fn leader_lock(&mut self) -> Result<&mut LeaderLock> {
        self.leader_lock.as_deref_mut().ok_or_else(Error::cancelled)
    }

    fn sql(&mut self) -> &mut Connection {
        &mut self.catalog.connection
    }

    /// The first place that the slot can still deliver.
    pub fn slot_start(&self) -> Result<Lsn> {
        continuity::slot_start(&self.settings.reader.slot, self.slot.as_ref())
    }

    /// The id and the commit position of the first transaction from `lsn` on that the slot holds by now, and that has a
    /// change to publish. The slot is left as it was. None for a session that only looks, since the slot may be in use.
    pub fn next_transaction(&self, lsn: Lsn) -> Result<Option<(u64, Lsn)>> {
        struct First {
            found: Option<(u64, Lsn)>,
            end: Lsn,
        }
        impl Listener for First {
            fn on_event(&mut self, event: Event<'_>) -> Result<ControlFlow<()>> {
                match event {
                    Event::Change(_, change) => {
                        self.found = change.transaction.map(|it| (it.id, change.position.commit))
                    }
                    Event::Progress(lsn) if lsn >= self.end => {}
                    _ => return Ok(ControlFlow::Continue(())),
                }
                Ok(ControlFlow::Break(()))
            }
        }
        let Self { leader_lock: Some(_), settings, server, cancel, scan, .. } = self else { return Ok(None) };
        let mut sender = server.connect(Purpose::Replication, cancel)?;
        let mut first = First { found: None, end: sender.identify()?.end };
        let catalog = Catalog::new(server.connect(Purpose::Sql, cancel)?, settings);
        let (publications, from) = (publication::names(scan, settings), Cursor { lsn, ..Cursor::default() });
        let mut stream = Stream::open(sender, catalog, settings, &settings.reader.slot, &publications, from)?;
        while stream.read(TICK, &mut first)?.is_continue() {
            cancel.check()?;
            stream.ask_for_progress()?;
        }
        stream.close();
        Slot::find_free(&mut server.connect(Purpose::Sql, cancel)?, &settings.reader.slot, cancel)?;
        Ok(first.found)
    }
}

impl<'a> reader::Session<'a> for Session<'a> {
    fn id(&self) -> SourceId {
        SourceId { standby: self.catalog.connection.standby, ..source(&self.system, self.settings) }
    }

    fn retains_log(&self) -> bool {
        self.slot.is_some()
    }

    fn watch(&mut self) -> Result<()> {
        let watcher = match self.leader_lock()?.watcher.take() {
            Some(watcher) => watcher,
            None => {
                publication::idle_exclusions(&self.scan).for_each(|idle| tracing::warn!("{}", idle.cause));
                Watcher::start(&self.server, self.settings, self.stats, self.cancel)?
            }
        };
        self.scan = self.leader_lock()?.watcher.insert(watcher).rewind();
        Ok(())
    }

    fn table_errors(&self) -> Vec<Error> {
        let judge = if self.streams() { publication::table_errors } else { publication::unmatched };
        judge(&self.scan, self.settings)
    }

    /// Also frees the slot.
    fn claim(&mut self) -> Result<()> {
        self.leader_lock()?.lock.lease.verify()?;
        if self.streams() {
            self.slot = Slot::find_free(&mut self.catalog.connection, &self.settings.reader.slot, self.cancel)?;
        }
        Ok(())
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        let published = |table| !self.streams() || publication::obstacle(table, &self.scan, self.settings).is_none();
        let matching = self.scan.tables.iter().filter(|table| table.matches && published(table));
        let names: Vec<_> = matching.map(|table| &table.name).collect();
        self.catalog.describe_ahead(&names)
    }

    fn includes(&self, table: &TableName) -> bool {
        self.settings.reader.matches(table)
    }

    fn was_torn_down(&self) -> bool {
        self.slot.is_none()
    }

    fn take_over(&self, predecessor: &dyn Predecessor) -> Result<Option<Checkpoint>> {
        take_over::checkpoint(predecessor, self, self.slot_start()?, |lsn| self.next_transaction(lsn), self.settings)
            .map(Some)
    }

    fn require_no_retained_log(&self) -> Result<()> {
        if self.retains_log() { Err(continuity::slot_without_checkpoint(&self.settings.reader.slot)) } else { Ok(()) }
    }

    fn retained_from(&self) -> Result<Option<Lsn>> {
        self.slot.is_some().then(|| self.slot_start()).transpose()
    }

    fn keep_within_log(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        let start = self.slot_start()?;
        checkpoint.cursor.lsn = checkpoint.cursor.lsn.max(start);
        checkpoint.cursor.last.take_if(|last| last.commit < start);
        Ok(())
    }

    fn require_continuity(&self, checkpoint: &Checkpoint) -> Result<()> {
        if let (None, Some(Error { cause, .. })) = (&self.slot, &self.server.unreachable_host) {
            let (name, host) = (&self.settings.reader.slot, &self.server.host);
            return Err(Error::retry(format!(
                "replication slot {name} is not on {host}, and may be on another host: {cause}"
            ))
            .with_fix("start that server; if it is gone for good, take it out of reader.url"));
        }
        // Asked again, since an earlier instance may have published more until it was fenced.
        let mut sender = self.server.connect(Purpose::Replication, self.cancel)?;
        let system = sender.identify()?;
        let fork = slot::fork_point(&mut sender, system.timeline, checkpoint.source.timeline)?;
        self.slot_start()?;
        continuity::require_history(checkpoint, &system, fork, sender.standby)?;
        continuity::require_no_gap(checkpoint, self.slot.as_ref())?;
        self.scan
            .main
            .as_ref()
            .map(drop)
            .ok_or_else(|| continuity::publication_missing(&self.settings.reader.publication))
    }

    /// Drops the slot if there is one, and makes the publications, which must be older than the next slot.
    fn prepare_start(&mut self) -> Result<()> {
        if self.slot.take().is_some() {
            Slot::drop(&mut self.catalog.connection, &self.settings.reader.slot)?;
        }
        publication::create(&mut self.catalog.connection, &self.scan, self.settings)?;
        self.leader_lock()?.watcher = None;
        self.watch()
    }

    fn register_tables(&self, states: &mut TableStates, first: bool) -> Result<()> {
        schema_drift::apply_scan(states, &self.scan, self.settings, first, &BTreeSet::new())
    }

    fn start_now(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let name = &self.settings.reader.slot;
        let older = "SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND granted";
        match self.sql().row(older)?.get::<u64>(0)? {
            0 => tracing::info!("making replication slot {name}"),
            count => tracing::info!("making replication slot {name}, which waits for {count} running transaction(s)"),
        }
        let lifetime = if self.settings.reader.failover { Lifetime::Failover } else { Lifetime::Lasting };
        let export = slot::create(self.server.connect(Purpose::Replication, self.cancel)?, name, lifetime)?;
        checkpoint.cursor.lsn = self.export.insert(export).point;
        Ok(())
    }

    fn into_reader(self: Box<Self>, checkpoint: &Checkpoint) -> Result<Box<dyn reader::Reader + 'a>> {
        let streams = self.streams();
        let Self { leader_lock, settings, stats, cancel, server, catalog, scan, slot, export, .. } = *self;
        let stream = if streams {
            let (mut sender, name) = (server.connect(Purpose::Replication, cancel)?, &settings.reader.slot);
            if let Some(slot) = &slot {
                slot::set_failover(&mut sender, name, slot, settings.reader.failover)?;
            }
            let publications = publication::names(&scan, settings);
            let watcher =
                leader_lock.and_then(|leader_lock| leader_lock.watcher.as_ref()).ok_or_else(Error::cancelled)?;
            let overlap = slot.and_then(|slot| Overlap::new(checkpoint.cursor, slot.confirmed?));
            let from =
                Cursor { lsn: overlap.map_or(checkpoint.cursor.lsn, |overlap| overlap.start), ..checkpoint.cursor };
            let mut stream = Stream::open(sender, catalog, settings, name, &publications, from)?.comparing(overlap);
            stream.enable_backlog_reads(&server, settings, cancel)?;
            Some((stream, watcher))
        } else {
            None
        };
        Ok(Box::new(Reader { settings, stats, cancel, server, stream, export }))
    }
}

struct Reader<'a> {
    settings: &'a Settings,
    stats: &'a Stats,
    cancel: &'a Cancel,
    server: Server,
    /// None if tables are only copied.
    stream: Option<(Stream, &'a Watcher)>,
    export: Option<Export>,
}

impl reader::Reader for Reader<'_> {
    fn confirmer(&self) -> Box<dyn Fn(Durable) + Send> {
        let confirmed = self.stream.as_ref().map(|(stream, _)| stream.confirmed.clone()).unwrap_or_default();
        Box::new(move |durable| confirmed.confirm(durable))
    }

    fn run(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let context =
            ReaderContext { server: &self.server, settings: self.settings, stats: self.stats, cancel: self.cancel };
        match &mut self.stream {
            Some((stream, watcher)) => follow::follow(&context, stream, watcher, self.export.take(), sink),
            None => follow::snapshot_only(&context, sink),
        }
    }

    fn close(self: Box<Self>) {
        self.stream.into_iter().for_each(|(stream, _)| stream.close());
    }
}

/// The matching tables as the catalog has them now. Takes no lock, and changes nothing.
pub fn describe(settings: &Settings, cancel: &Cancel) -> Result<Vec<Arc<Table>>> {
    let (_, mut connection) = Server::choose(settings, cancel)?;
    let scan = CatalogScan::take(&mut connection, settings)?;
    if let Some(error) = publication::unmatched(&scan, settings).into_iter().next() {
        return Err(error);
    }
    let names: Vec<_> = scan.tables.iter().filter(|table| table.matches).map(|table| &table.name).collect();
    let described = Catalog::new(connection, settings).describe(&names)?;
    Ok(described.into_iter().map(|described| described.table).collect())
}
