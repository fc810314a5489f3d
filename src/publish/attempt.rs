//! One run from the checkpoint, until it is stopped or fails.
//!
//! Invariant: nothing is written, to the database or to Kafka, before the lock is held, earlier producers are fenced,
//! and the checkpoint that was read after the fence is known to be this source's.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use super::absent_columns::AbsentColumns;
use super::batcher::Batcher;
use super::binder::Binder;
use super::column_guard::{ColumnGuard, History};
use super::dropped::Dropped;
use super::placement::{self, mark_of};
use super::sink::{Publishing, needs_a_person, quarantine};
use super::{Handle, Requirements, first_snapshots, resume, take_over};
use crate::budget::Budget;
use crate::cancel::Cancel;
use crate::checkpoint::{Checkpoint, Phase, Saved, Store};
use crate::config::Settings;
use crate::connector::{Connector, Producer, RetryState, Topics};
use crate::crash::crash_point;
use crate::error::{Error, Kind, Result};
use crate::formatter::Bindings;
use crate::kafka::Cluster;
use crate::model::{Table, TableState, TableStates};
use crate::reader::{self, LeaderLock, Reader, Session};
use crate::registry::Registry;
use crate::stats::{State, Stats};

pub struct Attempt<'a> {
    pub settings: &'a Arc<Settings>,
    pub stats: &'a Arc<Stats>,
    pub handle: &'a Handle,
    pub retry_state: &'a Arc<RetryState>,
    pub cancel: &'a Cancel,
    /// No earlier attempt of this process has got as far as streaming.
    pub is_new_run: bool,
}

impl Attempt<'_> {
    /// `streaming` is called when start-up is over.
    pub fn run(&self, leader_lock: &mut dyn LeaderLock, streaming: impl FnOnce(&Checkpoint)) -> Result<()> {
        let Self { settings, stats, cancel, .. } = *self;
        let began = Instant::now();
        let mut session = leader_lock.open(settings, stats, cancel)?;
        if session.retains_log() {
            // Before Kafka, which may be down for long.
            session.watch()?;
        }
        let cluster = Cluster::new(settings.for_kafka(), cancel.clone())?;
        let (producer, Saved { mut checkpoint, tables: states, forgotten }, tables) =
            self.fence(&mut *session, &cluster)?;
        let history = history(&checkpoint, states.is_empty());
        let mut states = TableStates::new(states, forgotten);
        ColumnGuard::new(settings, cancel).prepare(&tables, history, &mut states)?;
        self.exclude_tables(&*session, &mut states);
        let dropped = Dropped::forget(began, &tables, &mut states, (settings, stats));

        let topics = Topics::new(&settings.connector, &cluster);
        let registry = Registry::open(&settings.registry, &settings.retry, &cluster)?.for_publishing(stats);
        let mut binder = Binder::new(settings, stats, topics.clone(), registry, producer.limits());
        self.prepare_tables(&tables, !checkpoint.scanned, &mut states, &mut binder)?;
        let store = Store::open(settings.for_store(), &cluster, checkpoint.clone(), states.forgotten())?;
        if let Some(topic) = store.topic() {
            producer.limits().admit(topic)?;
            topics.add([topic.clone()]);
        }
        let mut connector = Connector::new(
            settings.for_producer(),
            producer,
            store,
            reader::source(&settings.reader).tokens(),
            stats.clone(),
        );
        self.establish(&mut *session, &mut connector, &mut checkpoint, (&tables, &mut states), history)?;
        let absent = AbsentColumns::new((settings, stats, cancel), &tables, &states);

        drop(tables);
        let reader = session.into_reader(&checkpoint)?;
        stats.set_state(State::Streaming);
        streaming(&checkpoint);
        self.publish(reader, connector, (binder, absent, dropped), &checkpoint, states)
    }

    fn fence(&self, session: &mut dyn Session<'_>, cluster: &Cluster) -> Result<(Producer, Saved, Vec<Arc<Table>>)> {
        let settings = self.settings;
        // Damage is left for the reading after the fence to judge.
        match Store::peek(settings.for_store(), cluster) {
            Ok(Some(saved)) => resume::require_source(&saved.checkpoint, &session.id(), settings)?,
            Ok(None) if !session.retains_log() => session.require_fit_tables()?,
            Err(error) if !needs_a_person(&error) => return Err(error),
            Ok(None) | Err(_) => {}
        }
        let producer = Producer::start(settings.for_producer(), cluster, self.retry_state)?;
        crash_point("fenced");
        session.claim()?;
        let tables = session.tables()?;
        let mut found = Store::load(
            settings.for_store(),
            cluster,
            &Requirements::topic_names(tables.iter().map(|table| &**table), settings),
        )?;
        take_over::fill_in(&mut found, &tables, session, cluster, settings)?;
        Ok((producer, resume::decide(found, session, settings)?, tables))
    }

    /// The stream is about to pass over the changes of the tables that the settings leave out, so each needs a new snapshot
    /// when it comes back.
    fn exclude_tables(&self, session: &dyn Session<'_>, states: &mut TableStates) {
        let known = states.iter().filter(|(_, state)| state.is_known());
        let excluded: Vec<_> = known.map(|(name, _)| name).filter(|name| !session.includes(name)).cloned().collect();
        excluded.iter().for_each(|name| states.revise(name, TableState::exclude));
    }

    /// Finds what is wrong with the tables' settings and topics before any change is read, and makes the topics. A
    /// first start sets no table aside, and registers the schemas, so that consumers can be set up.
    fn prepare_tables(
        &self,
        tables: &[Arc<Table>],
        first: bool,
        states: &mut TableStates,
        binder: &mut Binder<'_>,
    ) -> Result<()> {
        let mut whole = Requirements::default();
        let placements = tables.iter().filter_map(|table| states.get(&table.name)?.placement.as_ref());
        binder.topics.look_up(placements.flat_map(|placement| placement.topics.keys()).map(String::as_str))?;
        for table in tables {
            let name = &table.name;
            if states.get(name).is_some_and(|state| state.quarantined.is_some()) {
                continue;
            }
            if self.settings.table(name).outbox.is_some() {
                // The rows that are there at the first start are not events, and a truncate means nothing.
                states.revise(name, |state| {
                    (state.has_snapshot, state.gap) = (state.has_snapshot || first, state.gap && !state.followed)
                });
            }
            let requirements = Requirements::of(table, self.settings).and_then(|requirements| {
                requirements.topics.iter().try_for_each(|want| binder.claim(want))?;
                let marks = requirements
                    .topics
                    .iter()
                    .map(|want| (&*want.topic, binder.topics.get(&want.topic).as_deref().map(mark_of)));
                let marks: Vec<_> = marks.collect();
                states.revise(name, |state| {
                    placement::prepare(name, state, &requirements.placement, &marks, self.settings)
                })?;
                Ok(requirements)
            });
            match requirements {
                Ok(requirements) => {
                    whole.topics.extend(requirements.topics);
                    whole.schemas.extend(requirements.schemas.into_iter().filter(|_| first));
                }
                Err(error) if first => return Err(error),
                Err(error) => quarantine(&table.name, error, self.settings, states)?,
            }
        }
        binder.make_topics(&whole.topics)?;
        whole.schemas.iter().try_for_each(|schema| binder.schema_id(schema).map(drop))
    }

    /// Makes what is missing in the database, and stores the checkpoint with all tables' states.
    fn establish(
        &self,
        session: &mut dyn Session<'_>,
        connector: &mut Connector,
        checkpoint: &mut Checkpoint,
        (tables, states): (&[Arc<Table>], &mut TableStates),
        history: History,
    ) -> Result<()> {
        match checkpoint.phase {
            Phase::ChoosingStart => session.prepare_start()?,
            Phase::Streaming => session.watch()?,
            Phase::Copying => {}
        }
        let first = !checkpoint.scanned || checkpoint.phase == Phase::ChoosingStart;
        if first || checkpoint.phase == Phase::Copying {
            session.register_tables(states, first)?;
        }
        first_snapshots::request(tables, (first, self.is_new_run), states, self.settings)?;
        if checkpoint.phase != Phase::Streaming && !checkpoint.scanned && checkpoint.cursor.epoch > 0 {
            // The topics hold the messages of an earlier life.
            states.edit_all(|state| {
                state.gap = true;
                if state.followed && state.snapshot.is_none() {
                    state.mark_suspect("its changes were not followed for a time", true);
                }
            });
        } else if history == History::Lost {
            states
                .edit_all(|state| state.mark_suspect("what was known of it has been lost with the checkpoint", false));
        }
        checkpoint.scanned = true;
        connector.save(checkpoint.clone(), states.take_all())?;
        if checkpoint.phase == Phase::ChoosingStart {
            crash_point("before-slot");
            session.start_now(checkpoint)?;
            crash_point("after-slot");
            checkpoint.phase = Phase::Streaming;
            connector.save(checkpoint.clone(), states.take_unsaved())?;
        }
        Ok(())
    }

    fn publish(
        &self,
        mut reader: Box<dyn Reader + '_>,
        connector: Connector,
        (binder, absent, dropped): (Binder<'_>, AbsentColumns<'_>, Dropped),
        checkpoint: &Checkpoint,
        states: TableStates,
    ) -> Result<()> {
        let Self { settings, stats, handle, cancel, .. } = *self;
        let (budget, topics, confirm) =
            (Budget::new(settings.memory_limit / 16), binder.topics.clone(), reader.confirmer());
        let ((to_connector, batches), (spare, spares)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(8));
        let batcher = Batcher::new(checkpoint.cursor, to_connector, spares, budget.clone(), cancel.clone());
        let guards = (ColumnGuard::new(settings, cancel), absent, dropped);
        let mut sink = Publishing::new((settings, stats, handle), binder, guards, batcher, checkpoint, states);
        thread::scope(|scope| {
            let queue = |sending| stats.queue(budget.used() + sending, settings.memory_limit);
            let connecting = scope.spawn(move || {
                connector.run(&batches, &spare, cancel, confirm, queue).inspect_err(|error| cancel.fail(error.clone()))
            });
            scope.spawn(|| {
                let Err(error) = topics.watch(stats);
                cancel.fail(error);
            });
            let read = reader.run(&mut sink);
            // What came before a change that needs a person is published. Any other failure ends all at once.
            match &read {
                Err(error) if !needs_a_person(error) => cancel.fail(error.clone()),
                Err(_) | Ok(()) => {}
            }
            let next = match sink.ends_for_dropped_tables() {
                true => Err(Error::new(Kind::Cancelled, "many tables are gone, and what they hold is to be freed")),
                false => Ok(()),
            };
            let finished = sink.finish(read.is_err());
            let published = connecting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            if published.is_ok() {
                reader.close();
            }
            cancel.cancel();
            read.and(published).and(finished).and(next)
        })
    }
}

fn history(checkpoint: &Checkpoint, has_no_states: bool) -> History {
    let has_published = checkpoint.cursor.epoch > 0 || checkpoint.cursor.last.is_some();
    match checkpoint.phase {
        Phase::Streaming if !checkpoint.scanned && has_no_states && has_published => History::Lost,
        Phase::Streaming => History::Stored,
        Phase::ChoosingStart | Phase::Copying => History::None,
    }
}
