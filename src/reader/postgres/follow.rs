//! PostgreSQL's part of the reader's loop: what each event of the stream does, and when snapshots are exported.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::catalog_scan::CatalogScan;
use super::chunks::Published;
use super::consistent::Exported;
use super::decoder::{Event, Listener};
use super::pgoutput::Relation;
use super::schema_events::SchemaEvents;
use super::server::Server;
use super::slot::{self, Export};
use super::stream::Stream;
use super::streamed::LogEvidence;
use super::watcher::Watcher;
use super::{renames, schema_drift};
use crate::cancel::{Cancel, TICK};
use crate::config::Settings;
use crate::database::postgres::connection::{Connection, Purpose};
use crate::error::Result;
use crate::model::{Lsn, Position, TableName, Transaction};
use crate::reader::Sink;
use crate::reader::log_loop::{self, LogReader, PendingStop};
use crate::reader::snapshot::{Context, Snapshotter, Start};
use crate::stats::Stats;

/// How long the stream waits for an export, if a transaction has begun just before it. It doubles with each miss.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ReaderContext<'a> {
    pub server: &'a Server,
    pub settings: &'a Settings,
    pub stats: &'a Stats,
    pub cancel: &'a Cancel,
}

struct Follower<'a> {
    context: &'a ReaderContext<'a>,
    sink: &'a mut dyn Sink,
    snapshotter: Snapshotter<'a>,
    /// Is absorbed once the stream has passed it.
    scan: Option<CatalogScan>,
    evidence: LogEvidence,
    schema_events: SchemaEvents,
    /// The transaction that is being read is older than the tables' states.
    is_replay: bool,
    /// No snapshot starts before the stream has passed one catalog scan, so that none waits for a backlog.
    scanned: bool,
    /// A catalog scan has been absorbed that left no table to be added later, so a drain may end.
    has_all_tables: bool,
    /// The tables to copy whole when the stream reaches the export's point.
    export: Option<(Export, Vec<TableName>)>,
    /// The transactions that must end before the next export is made.
    awaited: Option<u64>,
    export_timeout: Duration,
    stop: PendingStop,
}

/// Runs until the sink asks for a stop, or a drain is done. `fresh` is the snapshot of a slot that has just been made.
pub fn follow(
    context: &ReaderContext<'_>,
    stream: &mut Stream,
    watcher: &Watcher,
    fresh: Option<Export>,
    sink: &mut dyn Sink,
) -> Result<()> {
    let mut this = Follower {
        snapshotter: context.snapshotter(),
        scanned: fresh.is_some(),
        has_all_tables: false,
        context,
        sink,
        scan: None,
        evidence: LogEvidence::default(),
        schema_events: SchemaEvents::default(),
        is_replay: false,
        export: None,
        awaited: None,
        export_timeout: EXPORT_TIMEOUT,
        stop: PendingStop::default(),
    };
    if let Some(export) = fresh {
        let tables = this.snapshotter.due_whole(this.sink);
        this.snapshotter.snapshot_whole(&context.consistent(&export), &tables, Start::First, this.sink)?;
    }
    log_loop::run(
        &mut SlotReader { follower: this, stream, watcher, progress: ProgressRequests::default() },
        context.cancel,
    )
}

struct SlotReader<'a> {
    follower: Follower<'a>,
    stream: &'a mut Stream,
    watcher: &'a Watcher,
    progress: ProgressRequests,
}

impl<'a> LogReader<'a> for SlotReader<'a> {
    fn parts(&mut self) -> (&mut dyn Sink, &mut Snapshotter<'a>, &mut PendingStop) {
        let Follower { sink, snapshotter, stop, .. } = &mut self.follower;
        (*sink, snapshotter, stop)
    }

    fn in_transaction(&self) -> bool {
        self.stream.in_transaction()
    }

    fn log_end(&mut self) -> Result<Lsn> {
        self.stream.sql().visible_end()
    }

    fn watch_catalog(&mut self) -> Result<()> {
        let Follower { scan, evidence, schema_events, sink, context, .. } = &mut self.follower;
        if scan.is_none() {
            *scan = self.watcher.take(evidence.awaits_scan(Lsn(u64::MAX)))?;
            scan.iter().for_each(|scan| evidence.learn_types(scan));
            if let Some(scan) = scan.as_ref().filter(|_| context.settings.schema_changes.topic.is_some()) {
                schema_events.prepare(scan, sink.states(), self.stream.sql(), context.settings)?;
            }
        }
        Ok(())
    }

    fn between_transactions(&mut self) -> Result<()> {
        self.follower.between()
    }

    fn has_reached(&mut self, goal: Lsn) -> bool {
        let Follower { sink, evidence, has_all_tables, .. } = &self.follower;
        sink.cursor().lsn >= goal && !evidence.awaits_scan(goal) && *has_all_tables
    }

    fn prepare_read(&mut self, goal: Option<Lsn>) -> Result<bool> {
        let Self { follower, stream, progress, .. } = self;
        follower.prepare_export(stream)?;
        stream.bar_steps(follower.export.is_some());
        let lsn = follower.sink.cursor().lsn;
        let awaited = [goal, follower.snapshotter.awaited(), follower.export.as_ref().map(|(export, _)| export.point)];
        progress.towards(awaited.into_iter().flatten().filter(|&awaited| awaited > lsn).min(), stream)?;
        Ok(false)
    }

    fn read(&mut self, timeout: Duration) -> Result<ControlFlow<(), bool>> {
        self.stream.read(timeout, &mut self.follower)
    }
}

/// Copies the tables with no stream beside them.
pub fn snapshot_only(context: &ReaderContext<'_>, sink: &mut dyn Sink) -> Result<()> {
    let whole = |snapshotter: &mut Snapshotter<'_>, tables: &[TableName], sink: &mut dyn Sink| {
        let export = Export::without_slot(context.server.connect(Purpose::Sql, context.cancel)?)?;
        snapshotter.snapshot_whole(&context.consistent(&export), tables, Start::First, sink)
    };
    context.snapshotter().run_alone(sink, whole, |states| {
        let scan = CatalogScan::take(&mut context.server.connect(Purpose::Sql, context.cancel)?, context.settings)?;
        schema_drift::apply_scan(states, &scan, context.settings, false, &BTreeSet::new())
    })
}

impl<'a> ReaderContext<'a> {
    fn snapshotter(&self) -> Snapshotter<'a> {
        let tables = Arc::new(Published::new(self.server, self.settings));
        Snapshotter::new(Context::new(tables, self.settings, self.cancel), self.stats)
    }

    fn consistent<'e>(&self, export: &'e Export) -> Exported<'e> {
        Exported {
            tables: Published::new(self.server, self.settings),
            snapshot: &export.snapshot,
            rate: self.settings.snapshot.max_rows_per_second,
        }
    }
}

impl Follower<'_> {
    /// To be called between transactions, once all that commit below `lsn` have been read.
    fn apply_scan(&mut self, lsn: Lsn) -> Result<()> {
        let Some(scan) = self.scan.take_if(|scan| scan.at <= lsn) else { return Ok(()) };
        let (settings, newer) = (self.context.settings, self.evidence.settle(&scan));
        let events = self.schema_events.of_scan(&scan, self.sink.states(), settings);
        schema_drift::apply_scan(self.sink.states(), &scan, settings, false, &newer)?;
        for event in events.into_iter().filter(|event| !newer.contains(&event.table)) {
            self.sink.schema_event(event)?;
        }
        self.scanned = true;
        self.has_all_tables |= !scan.awaits_table;
        Ok(())
    }

    fn between(&mut self) -> Result<()> {
        let lsn = self.sink.cursor().lsn;
        self.apply_scan(lsn)?;
        if !self.scanned || self.stop.is_pending() {
            return Ok(());
        }
        if let Some((export, tables)) = self.export.take_if(|(export, _)| export.point <= lsn) {
            self.snapshotter.snapshot_whole(&self.context.consistent(&export), &tables, Start::Later, self.sink)?;
        }
        self.snapshotter.step(lsn, self.sink)
    }

    /// Making a slot waits for the running transactions, and the stream must not pass its point meanwhile. So the
    /// long ones are waited for beforehand, with the stream running.
    fn prepare_export(&mut self, stream: &mut Stream) -> Result<()> {
        if !self.scanned || self.export.is_some() || self.stop.is_pending() {
            return Ok(());
        }
        let tables = self.snapshotter.due_whole(self.sink);
        if tables.is_empty() {
            // Tables that are only postponed still wait for the same transactions, or newer ones would never let up.
            self.awaited.take_if(|_| self.sink.states().due().next().is_none());
            return Ok(());
        }
        let row = stream.sql().row("SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s) FROM pg_current_snapshot() s")?;
        if row.get::<u64>(0)? < *self.awaited.get_or_insert(row.get(1)?) {
            self.snapshotter.postpone(&tables);
            return Ok(());
        }
        self.sink.pause(true)?;
        let connection = self.context.server.connect(Purpose::Replication, self.context.cancel)?;
        self.awaited = None;
        match slot::export(connection, self.export_timeout)? {
            Some(export) => (self.export, self.export_timeout) = (Some((export, tables)), EXPORT_TIMEOUT),
            None => self.export_timeout = (self.export_timeout * 2).min(Duration::from_secs(3600)),
        }
        Ok(())
    }
}

impl Listener for Follower<'_> {
    fn on_event(&mut self, event: Event<'_>) -> Result<ControlFlow<()>> {
        match event {
            Event::Begin { commit } => {
                self.evidence.begin(commit);
                self.schema_events.begin();
                self.is_replay = commit < self.sink.cursor().lsn;
                // What the log shows from here on is to be compared with this catalog scan, and not judged by it.
                self.apply_scan(commit)?;
                if let Some(point) =
                    self.export.as_ref().map(|(export, _)| export.point).filter(|&point| point <= commit)
                {
                    self.sink.progress(point);
                    self.between()?;
                }
                if self.scanned && !self.stop.is_pending() {
                    self.snapshotter.step_before(commit, self.sink)?;
                }
            }
            Event::Change(table, change) => {
                self.sink.change(table, &change)?;
                self.snapshotter.observe(table, &change);
                if !self.is_replay && self.evidence.is_concerned(&change) {
                    self.evidence.change(self.sink.states(), table, &change);
                }
            }
            Event::Emitted { content, position, transaction } => self.sink.emitted(content, position, transaction)?,
            Event::Commit { transaction, position, end } => {
                self.sink.seal(transaction, position, end)?.settle()?;
                self.between()?;
                if self.stop.is_pending() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Event::Progress(lsn) => {
                self.sink.progress(lsn);
                self.between()?;
            }
            Event::Halt => self.sink.checkpoint()?,
        }
        Ok(ControlFlow::Continue(()))
    }

    fn announced(&mut self, relation: &Relation, sql: &mut Connection) -> Result<()> {
        renames::check_log(self.sink.states(), relation.id, &relation.name, self.context.settings)?;
        if self.is_replay || !self.context.settings.reader.matches(&relation.name) {
            return Ok(());
        }
        self.evidence.relation(self.sink.states(), relation, sql)
    }

    fn defined(&mut self, logged: (&[u8], Position, Transaction), sql: &mut Connection) -> Result<()> {
        let settings = self.context.settings;
        if self.is_replay || settings.schema_changes.topic.is_none() {
            return Ok(());
        }
        let event = self.schema_events.of_trigger(logged, self.sink.states(), sql, settings)?;
        event.map_or(Ok(()), |event| self.sink.schema_event(event))
    }

    fn announced_partition(&mut self, root: &TableName, id: u32) {
        if !self.is_replay {
            self.evidence.partition(self.sink.states(), root, id);
        }
    }

    fn remembered_key(&mut self, table: &TableName) -> Vec<String> {
        self.sink.states().get(table).map(|state| state.key.clone()).unwrap_or_default()
    }
}

/// Gets a quiet stream to a place in the log. The server may only have buffered the log up to there, and says how far
/// it has read only when asked.
#[derive(Default)]
struct ProgressRequests {
    /// The place, since when it is awaited, and whether the log has been pushed for it.
    awaited: Option<(Lsn, Instant, bool)>,
    asked: Option<Instant>,
}

impl ProgressRequests {
    fn towards(&mut self, place: Option<Lsn>, stream: &mut Stream) -> Result<()> {
        let Some(place) = place else { return Ok(()) };
        self.awaited.take_if(|(awaited, ..)| *awaited != place);
        let (_, since, pushed) = self.awaited.get_or_insert_with(|| (place, Instant::now(), false));
        if since.elapsed() > TICK && !std::mem::replace(pushed, true) {
            stream.sql().push_log()?;
        }
        if self.asked.is_none_or(|asked| asked.elapsed() > TICK / 2) {
            self.asked = Some(Instant::now());
            stream.ask_for_progress()?;
        }
        Ok(())
    }
}
