//! MySQL's part of the reader's loop: what each transaction does, and when snapshots are taken.
//!
//! Invariant: the cursor counts every transaction, whether or not it has something to publish, so the choice of tables
//! does not shift a position. A batch's `Binlog` names exactly the transactions that its cursor has passed.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::binlog::Binlog;
use super::catalog::Catalog;
use super::catalog_scan::CatalogScan;
use super::chunks::Chunks;
use super::consistent::{Snapshot, SnapshotTaker};
use super::effect::Effect;
use super::gather::{GatherProgress, Gatherer};
use super::rows::Decoder;
use super::schema_drift::{self, Repeats};
use super::stream::{Log, Stream};
use super::tracker::BinlogTracker;
use super::transaction::TransactionBody;
use super::watch::Watch;
use crate::error::{Error, Result};
use crate::model::{Change, LogOffset, Lsn, Position, TableName, Transaction};
use crate::reader::log_loop::{self, LogReader, PendingStop};
use crate::reader::snapshot::{Context, Snapshotter, Start};
use crate::reader::{RunRequest, Sink};
use crate::stats::Stats;

/// The changes between two looks at the operator's orders, within one transaction.
const POLL_EVERY: u32 = 1024;

/// What a run goes on from.
pub struct ResumePoint {
    pub binlog: Binlog,
    pub skip: BTreeSet<Position>,
    /// Nothing has been streamed before.
    pub is_first: bool,
}

struct Follower<'a> {
    log: Log<'a>,
    sink: &'a mut dyn Sink,
    origin: &'a ResumePoint,
    snapshotter: Snapshotter<'a>,
    decoder: Decoder,
    watch: Watch<'a>,
    repeats: Repeats,
    /// Where the stream is.
    place: LogOffset,
    token: BinlogTracker<'a>,
    snapshot_taker: SnapshotTaker<'a>,
    stop: PendingStop,
}

/// Runs until the sink asks for a stop, or a drain is done.
pub fn follow(
    log: Log<'_>,
    stats: &Stats,
    stream: &mut Stream<'_>,
    origin: &ResumePoint,
    sink: &mut dyn Sink,
) -> Result<()> {
    let token = BinlogTracker::new(&origin.binlog, &log.server.id, sink);
    let (watch, repeats) = (Watch::new(log, stats, sink.states()), Repeats::load(sink.states()));
    let follower = Follower {
        log,
        sink,
        origin,
        snapshotter: snapshotter(log, stats),
        decoder: Decoder::new(log.settings),
        watch,
        repeats,
        place: LogOffset::default(),
        token,
        snapshot_taker: SnapshotTaker::new(stats),
        stop: PendingStop::default(),
    };
    log_loop::run(&mut BinlogReader { follower, stream, was_caught_up: false }, log.cancel)
}

struct BinlogReader<'a, 's> {
    follower: Follower<'a>,
    stream: &'a mut Stream<'s>,
    was_caught_up: bool,
}

impl<'a> LogReader<'a> for BinlogReader<'a, '_> {
    fn parts(&mut self) -> (&mut dyn Sink, &mut Snapshotter<'a>, &mut PendingStop) {
        let Follower { sink, snapshotter, stop, .. } = &mut self.follower;
        (*sink, snapshotter, stop)
    }

    /// The stream hands over only whole transactions.
    fn in_transaction(&self) -> bool {
        false
    }

    fn log_end(&mut self) -> Result<LogOffset> {
        self.stream.gatherer.catalog.connection.binlog_end()
    }

    fn watch_catalog(&mut self) -> Result<()> {
        let Follower { sink, repeats, watch, place, .. } = &mut self.follower;
        repeats.release(sink.states(), false);
        watch.scan_if_due(&mut self.stream.gatherer.catalog, *place, sink.states())
    }

    fn between_transactions(&mut self) -> Result<()> {
        self.follower.between()
    }

    fn has_reached(&mut self, goal: LogOffset) -> bool {
        let Follower { sink, repeats, watch, place, .. } = &mut self.follower;
        let caught_up = *place >= goal && watch.is_current(goal);
        if caught_up && !std::mem::replace(&mut self.was_caught_up, true) {
            // The drain is to wait for audits that see all changes up to its goal.
            repeats.release(sink.states(), true);
        }
        caught_up
    }

    fn prepare_read(&mut self, _: Option<LogOffset>) -> Result<bool> {
        self.follower.take_snapshot(&mut self.stream.gatherer.catalog)?;
        Ok(self.follower.snapshot_taker.is_waiting())
    }

    fn read(&mut self, timeout: Duration) -> Result<ControlFlow<(), bool>> {
        self.stream.read(timeout, |step, gatherer| self.follower.on_progress(step, gatherer))
    }
}

/// Copies the tables with no stream beside them.
pub fn snapshot_only(log: Log<'_>, stats: &Stats, sink: &mut dyn Sink) -> Result<()> {
    let whole = |snapshotter: &mut Snapshotter<'_>, tables: &[TableName], sink: &mut dyn Sink| {
        snapshotter.snapshot_whole(&Snapshot::without_point(log.server, log.cancel)?, tables, Start::First, sink)
    };
    snapshotter(log, stats).run_alone(sink, whole, |states| {
        let scan = CatalogScan::take(&mut Catalog::open(log.server, log.cancel)?, log.server, log.settings)?;
        schema_drift::apply_scan(states, &scan, log.settings, false);
        Ok(())
    })
}

fn snapshotter<'a>(log: Log<'_>, stats: &'a Stats) -> Snapshotter<'a> {
    Snapshotter::new(Context::new(Arc::new(Chunks::new(log.server, log.settings)), log.settings, log.cancel), stats)
}

impl Follower<'_> {
    #[inline]
    fn on_progress(&mut self, step: GatherProgress, gatherer: &Gatherer) -> Result<ControlFlow<()>> {
        self.place = gatherer.place.log_offset();
        self.sink.provenance().file.clone_from(&gatherer.place.file);
        let is_new = self.token.is_before(self.place);
        if step == GatherProgress::Ended && (is_new || gatherer.ended.gtid.is_some()) {
            if self.transaction(gatherer)?.is_break() || self.stop.is_pending() {
                return Ok(ControlFlow::Break(()));
            }
        } else if is_new {
            self.token.reach(gatherer);
        }
        self.sink.provenance().offset = gatherer.place.offset;
        self.between().map(ControlFlow::Continue)
    }

    #[inline]
    fn transaction(&mut self, gatherer: &Gatherer) -> Result<ControlFlow<()>> {
        let (Gatherer { body, ended, .. }, cursor) = (gatherer, self.sink.cursor());
        let in_part = cursor.next_snapshot_row().is_none();
        let resumes = in_part && self.origin.binlog.open.is_none_or(|open| Some(open) == ended.gtid);
        let unsure = schema_drift::unsure_effects(body, self.sink.states());
        let effects = unsure.as_ref().unwrap_or(&body.effects);
        let publishes = resumes || (body.has_changes() && (unsure.is_none() || body.truncated.is_none()));
        if in_part && publishes && !resumes {
            return Err(Error::stop(
                "this server has logged its transactions in another order than the one before, and one is published in part",
                "name a server in reader.url that kept the order, or `cdcPublisher checkpoint reset --from now`",
            ));
        }
        if resumes && self.origin.binlog.size.is_some_and(|size| size != body.size()) {
            return Err(Error::stop(
                "a transaction is published in part, and this server has logged other rows for it than those that were read",
                "name the earlier server in reader.url, or a replica with the same tables and columns; or \
                 `cdcPublisher checkpoint reset --from now`, and then `cdcPublisher snapshot '*.*'`",
            ));
        }
        for effect in effects.iter().filter(|_| !resumes) {
            schema_drift::require_hiding(effect, self.sink.states(), &self.watch.scope, self.log.settings)?;
        }
        self.watch.note(body, effects, self.place, self.sink.states());
        self.snapshot_taker.note(body, self.place);
        if !resumes {
            self.define(body, effects);
        }
        let (next, first) = (Lsn(cursor.lsn.0 + 1), TransactionBody::first_position(cursor));
        let transaction = Transaction { id: cursor.lsn.0, committed_at: ended.committed_at };
        if publishes {
            self.token.set_open(ended.gtid, Some(body.size()));
            self.sink.provenance().transaction = ended.logged();

            if !body.flaws.is_empty() && Some(first) > cursor.last {
                self.flaws(body, first, transaction)?;
            }
            self.announce(gatherer, first, transaction)?;
            if self.changes(body, first, transaction)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            self.cascade(body);
            let sealed = self.sink.seal(transaction, Position::of_commit(cursor.epoch, cursor.lsn), next)?;
            self.token.set_open(None, None);
            self.token.pass(gatherer);
            return sealed.settle().map(ControlFlow::Continue);
        }
        self.cascade(body);
        if !in_part {
            if unsure.is_none() {
                self.announce(gatherer, first, transaction)?;
            }
            self.sink.progress(next);
        }
        self.token.pass(gatherer);
        self.sink.settle().map(ControlFlow::Continue)
    }

    #[inline]
    fn announce(
        &mut self,
        Gatherer { body, ended, .. }: &Gatherer,
        first: Position,
        transaction: Transaction,
    ) -> Result<()> {
        let Some(ddl) = &body.ddl else { return Ok(()) };
        let provenance = self.sink.provenance();
        (provenance.transaction, provenance.offset, provenance.row) = (ended.logged(), ddl.start, 0);
        let events = ddl.events((first, transaction), self.sink.states(), &self.watch.scope);
        events.into_iter().try_for_each(|event| self.sink.schema_event(event))
    }

    #[inline]
    fn define(&mut self, body: &TransactionBody, effects: &[Effect]) {
        for effect in effects.iter().filter(|effect| effect.table().is_none_or(|table| self.watch.scope.matches(table)))
        {
            if effect.is_retention(self.log.settings) {
                continue;
            }
            let states = self.sink.states();
            schema_drift::apply(states, effect, &mut self.repeats);
            match (effect, &body.truncated) {
                (Effect::Truncated(table), None) => {
                    tracing::warn!("the truncate of {table} is not published, since the table no longer exists");
                    schema_drift::suspect(states, table, "it has been truncated", true);
                }
                (Effect::Truncated(_), Some(table)) => schema_drift::allow_later_key(states, table),
                _ => {}
            }
        }
    }

    /// To be called before the cursor passes the transaction, so that the checkpoint has both or neither.
    #[inline]
    fn cascade(&mut self, body: &TransactionBody) {
        for key in self.watch.cascades.reached(body) {
            self.repeats.suspect(self.sink.states(), &key.child, || match &key.parent {
                Some(parent) => format!("a change of {parent} may have cascaded to it through a foreign key"),
                None => "a change may have cascaded to it through a foreign key".into(),
            });
        }
    }

    #[inline]
    fn changes(
        &mut self,
        body: &TransactionBody,
        first: Position,
        transaction: Transaction,
    ) -> Result<ControlFlow<()>> {
        let (Self { log, sink, snapshotter, decoder, watch, stop, place, .. }, mut count) = (self, 0);
        // Chunks know the binlog's own places.
        let in_binlog = Position { commit: LogOffset::from(place.0 - 1), ..first };
        body.each_change((first, transaction), decoder, |table, change, in_event| {
            sink.change_at(table, change, in_event)?;
            watch.cascades.observe(table, change);
            snapshotter.observe(table, &Change { position: in_binlog, ..*change });
            count = (count + 1) % POLL_EVERY;
            if count == 0 {
                log.cancel.check()?;
                if sink.poll_requests()? == RunRequest::Stop && stop.is_overdue() {
                    return Ok(ControlFlow::Break(()));
                }
                sink.pause(false)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Each flaw stops the publisher or sets its table aside, unless the operator has said to pass over them.
    #[cold]
    fn flaws(&mut self, body: &TransactionBody, position: Position, transaction: Transaction) -> Result<()> {
        if self.origin.skip.contains(&position) {
            let named: Option<HashSet<_>> = body.flaws.iter().map(|(table, _)| table.clone()).collect();
            let states = self.sink.states();
            for table in named.unwrap_or_else(|| states.iter().map(|(name, _)| name.clone()).collect()) {
                schema_drift::suspect(states, &table, "changes that could not be read have been passed over", true);
            }
            return self.sink.emitted(&[], position, Some(transaction));
        }
        for (table, error) in &body.flaws {
            let error = error.clone().with_fix(format!(
                "{}. `cdcPublisher checkpoint skip {position}` passes over what cannot be read of this transaction, and \
                 then `cdcPublisher snapshot '*.*'` mends the topic",
                error.fix.as_deref().unwrap_or_default()
            ));
            match table {
                Some(table) if self.sink.states().get(table).is_some_and(|state| state.quarantined.is_some()) => {}
                Some(table) => self.sink.table_failed(table, error)?,
                None => return Err(error),
            }
        }
        Ok(())
    }

    #[inline]
    fn between(&mut self) -> Result<()> {
        self.watch.pass(self.place, self.sink.states());
        self.watch.events.drain(..).try_for_each(|event| self.sink.schema_event(event))?;
        if !self.watch.has_scanned() {
            return Ok(());
        }
        if let Some((snapshot, tables)) = self.snapshot_taker.reached(self.place) {
            let states = self.sink.states();
            let is_untouched = |table: &TableName| {
                self.origin.is_first && states.get(table).is_some_and(|state| state.placement.is_none())
            };
            let (untouched, others): (Vec<_>, Vec<_>) = tables.into_iter().partition(is_untouched);
            self.snapshotter.snapshot_whole(&snapshot, &untouched, Start::First, self.sink)?;
            self.snapshotter.snapshot_whole(&snapshot, &others, Start::Later, self.sink)?;
        }
        self.snapshotter.step(self.place, self.sink)
    }

    /// Takes a snapshot for the tables that are copied whole. The stream stands still meanwhile, so it cannot pass it.
    fn take_snapshot(&mut self, catalog: &mut Catalog) -> Result<()> {
        let is_free = self.snapshot_taker.is_free()
            && self.watch.has_scanned()
            && self.sink.cursor().next_snapshot_row().is_some();
        let tables = if is_free { self.snapshotter.due_whole(self.sink) } else { Vec::new() };
        if is_free {
            self.snapshot_taker.keep_only(&tables);
        }
        // MariaDB's snapshot may lie before a commit that has been streamed.
        if tables.is_empty() || !self.is_visible(catalog)? {
            return Ok(());
        }
        self.sink.pause(true)?;
        self.snapshot_taker.take(self.log, tables, self.place)
    }

    fn is_visible(&self, catalog: &mut Catalog) -> Result<bool> {
        let seen = catalog.connection.begin_snapshot()?;
        catalog.connection.query("COMMIT").map(|_| seen.is_none_or(|seen| seen >= self.place))
    }
}
