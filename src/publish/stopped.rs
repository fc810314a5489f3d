//! Changes what is remembered of a publisher that is not running.
//!
//! Invariant: as at a start, the lock is taken and earlier producers are fenced before the checkpoint is read.

use std::sync::Arc;
use std::time::Duration;

use super::sink::needs_a_person;
use super::{Requirements, TableRequest, resume};
use crate::cancel::Cancel;
use crate::checkpoint::{self, Checkpoint, LastPublished, LogPlace, Phase, Saved, Store, TokenFormat};
use crate::config::{Mode, Settings};
use crate::connector::{Connector, Producer};
use crate::error::{Error, Result};
use crate::kafka::Cluster;
use crate::model::{Cursor, Lsn, Position, TableName, TableStates};
use crate::reader::{self, LeaderLock};
use crate::stats::Stats;

/// Where a reset takes the new restart point from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Origin {
    /// The oldest change that the replication slot still holds
    Slot,
    /// The checkpoint on the last message in the data topics
    Headers,
    /// The checkpoint file, or the backup of the checkpoint topic
    File,
    /// The present moment, with a new slot
    Now,
    /// As `slot`, but refused once anything has been published, since a slot cannot go back
    Beginning,
    /// Just after this message
    #[value(skip)]
    After(Position),
}

pub struct Stopped {
    leader_lock: Box<dyn LeaderLock>,
    tokens: &'static dyn TokenFormat,
    settings: Arc<Settings>,
    stats: Arc<Stats>,
    cancel: Cancel,
}

impl Stopped {
    /// Refuses while an instance runs, wherever that is.
    pub fn new(settings: &Settings, cancel: Cancel) -> Result<Self> {
        let stats = Stats::new(&settings.name);
        let source = reader::source(&settings.reader);
        let leader_lock =
            source.take_lock(settings, &stats, &cancel, &mut |waited| match waited < Duration::from_secs(2) {
                true => Ok(()),
                false => Err(Error::stop(
                    format!("an instance of {} is running, on another machine or from another folder", settings.name),
                    "stop it, and its standbys, first",
                )),
            })?;
        Ok(Self { leader_lock, tokens: source.tokens(), settings: Arc::new(settings.clone()), stats, cancel })
    }

    pub fn request(self, request: &TableRequest) -> Result<Vec<TableName>> {
        let settings = self.settings.clone();
        self.edit(|_, states| request.apply(states, &settings))
    }

    pub fn skip(self, position: Position) -> Result<()> {
        // A message's position differs from its change's only in the part.
        let position = Position { part: 0, ..position };
        self.edit(|checkpoint, _| {
            let Cursor { epoch, lsn, last } = checkpoint.cursor;
            let fix = "give the position that the publisher named when it stopped";
            if position.epoch != epoch || position.commit < lsn || Some(position) <= last {
                return Err(Error::settings(format!("position {position} does not lie ahead of the checkpoint"), fix));
            }
            if checkpoint.skip.insert(position) && checkpoint.skip.len() > Checkpoint::MOST_SKIPS {
                return Err(Error::stop(
                    format!("{} changes are waiting to be passed over already", Checkpoint::MOST_SKIPS),
                    "start the publisher, so that it passes them; for many changes, remove their common cause",
                ));
            }
            Ok(())
        })
    }

    fn edit<T>(mut self, edit: impl FnOnce(&mut Checkpoint, &mut TableStates) -> Result<T>) -> Result<T> {
        let Self { leader_lock, tokens, settings, stats, cancel } = &mut self;
        let mut session = leader_lock.open(settings, stats, cancel)?;
        let cluster = Cluster::new(settings.for_kafka(), cancel.clone())?;
        let missing = || Error::stop(format!("publisher {} has no checkpoint", settings.name), "start it once first");
        resume::require_source(
            &Store::peek(settings.for_store(), &cluster)?.ok_or_else(missing)?.checkpoint,
            &session.id(),
            settings,
        )?;
        let producer = Producer::start(settings.for_producer(), &cluster, &Arc::default())?;
        session.claim()?;
        let topics = Requirements::topic_names(session.tables()?.iter().map(|table| &**table), settings);
        let Saved { mut checkpoint, tables, forgotten } =
            Store::load(settings.for_store(), &cluster, &topics)?.saved.ok_or_else(missing)?;
        resume::require_store(&checkpoint, settings)?;
        let mut states = TableStates::new(tables, forgotten);
        let outcome = edit(&mut checkpoint, &mut states)?;
        let store = Store::open(settings.for_store(), &cluster, checkpoint.clone(), states.forgotten())?;
        Connector::new(settings.for_producer(), producer, store, *tokens, stats.clone())
            .save(checkpoint, states.take_all())?;
        Ok(outcome)
    }

    /// Sets a new restart point, once `agree` has been told what may be lost or repeated.
    pub fn reset(mut self, origin: Origin, agree: impl FnOnce(&str) -> Result<()>) -> Result<Checkpoint> {
        let Self { leader_lock, tokens, settings, stats, cancel } = &mut self;
        if settings.reader.mode == Mode::Snapshot {
            return Err(Error::settings(
                "reader.mode = \"snapshot\" has no restart point",
                "`cdcPublisher teardown` starts anew",
            ));
        }
        let mut session = leader_lock.open(settings, stats, cancel)?;
        let (cluster, source) = (Cluster::new(settings.for_kafka(), cancel.clone())?, session.id());
        let producer = Producer::start(settings.for_producer(), &cluster, &Arc::default())?;
        session.claim()?;
        let mut topics = Requirements::topic_names(session.tables()?.iter().map(|table| &**table), settings);
        let in_file = unless_damaged(checkpoint::read_file(settings.for_store()))?.map(|contents| contents.saved);
        let loaded = unless_damaged(Store::load(settings.for_store(), &cluster, &topics).map(|found| found.saved))?;
        let old = loaded.clone().or_else(|| in_file.clone());
        topics.extend(old.iter().flat_map(Saved::topics).cloned());
        let last_published = LastPublished::find(&cluster, &settings.name, &topics)?;

        let epochs = old
            .iter()
            .map(|old| old.checkpoint.cursor.epoch)
            .chain(last_published.position.map(|position| position.epoch));
        let epoch = epochs.max().map_or(Ok(0), resume::next_epoch)?;
        let mut checkpoint = Checkpoint::new(
            settings.checkpoint.store,
            source.clone(),
            Phase::Streaming,
            Cursor { epoch, ..Cursor::default() },
        );
        let known = loaded.map(|loaded| loaded.checkpoint).filter(|known| known.source.is_same(&source));
        let same_source = known.is_some();
        let latest = last_published.position.max(known.as_ref().and_then(|known| known.cursor.last));
        // Before a first start, the log that can be had begins now.
        let origin = if origin == Origin::Beginning && latest.is_none() && !session.retains_log() {
            Origin::Now
        } else {
            origin
        };
        let chosen = match origin {
            Origin::Slot | Origin::Now => None,
            Origin::Beginning | Origin::After(_) => {
                let start = session.retained_from()?;
                checkpoint.cursor = wanted_cursor(origin, epoch, start, latest, settings)?;
                if let (Origin::After(_), Some(known)) = (origin, &known)
                    && checkpoint.cursor.last.map(place) == latest.map(place)
                {
                    checkpoint.cursor.lsn = checkpoint.cursor.lsn.max(known.cursor.lsn);
                }
                None
            }
            Origin::File => {
                Some(in_file.map(|saved| saved.checkpoint).ok_or_else(|| nothing_in("the checkpoint file"))?)
            }
            Origin::Headers => {
                Some(last_published.checkpoint.ok_or_else(|| nothing_in("the last message of the data topics"))?)
            }
        };
        if let Some(chosen) = &chosen {
            resume::require_source(chosen, &source, settings)?;
            checkpoint.source = chosen.source.clone();
            (checkpoint.cursor.lsn, checkpoint.token) = (chosen.cursor.lsn, chosen.token.clone());
            checkpoint.cursor.last = chosen.cursor.last.map(|last| Position { epoch, ..last });
            if let Some(known) = known.as_ref().filter(|known| known.cursor.last == chosen.cursor.last) {
                checkpoint.cursor.lsn = checkpoint.cursor.lsn.max(known.cursor.lsn);
                checkpoint.token.clone_from(&known.token);
            }
        }
        if origin == Origin::Now {
            checkpoint.phase = Phase::ChoosingStart;
        } else {
            session.keep_within_log(&mut checkpoint)?;
            session.require_continuity(&checkpoint)?;
            checkpoint.source = source;
        }
        // A mirror of the topics can lack what the checkpoint knows to be published.
        let may_lag = origin == Origin::Headers && chosen.as_ref().is_some_and(|chosen| chosen.cursor.last < latest);
        let published = if may_lag { chosen } else { known.or(chosen) };
        let to = checkpoint.place(*tokens);
        // The offsets of two servers' logs need not compare.
        let published = published.map(|published| published.place(*tokens)).filter(|place| place.server == to.server);
        let (published, to) = (published.as_ref(), (origin != Origin::Now).then_some(&to));
        agree(&consequence(published, to))?;

        let gap =
            origin == Origin::Slot || published.zip(to).is_none_or(|(published, to)| published.offset < to.offset);
        checkpoint.scanned = old.as_ref().is_some_and(|old| old.checkpoint.scanned);
        let mut states = old.map(|old| TableStates::new(old.tables, old.forgotten)).unwrap_or_default();
        states.edit_all(|state| state.start_over(gap, same_source));
        let store = Store::open(settings.for_store(), &cluster, checkpoint.clone(), states.forgotten())?;
        let mut connector = Connector::new(settings.for_producer(), producer, store, *tokens, stats.clone());
        connector.save(checkpoint.clone(), states.take_all())?;
        if origin == Origin::Now {
            session.prepare_start()?;
            session.start_now(&mut checkpoint)?;
            checkpoint.phase = Phase::Streaming;
            connector.save(checkpoint.clone(), states.take_unsaved())?;
        }
        Ok(checkpoint)
    }

    /// Tells `done` of each thing that is gone. The slot goes first, and needs no Kafka: it is what fills the disk.
    pub fn tear_down(self, mut done: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let settings = &*self.settings;
        let (source, dropped) = self.leader_lock.tear_down(settings, &self.cancel)?;
        dropped.iter().try_for_each(|name| done(name))?;
        let cluster = Cluster::new(settings.for_kafka(), self.cancel.clone())?;
        let kept = |error: Error| error.context("the database has been released, but the checkpoint remains");
        let saved = unless_damaged(Store::peek(settings.for_store(), &cluster)).map_err(kept)?;
        if let Some(saved) = &saved {
            resume::require_source(&saved.checkpoint, &source, settings).map_err(kept)?;
        }
        Store::remove(settings.for_store(), &cluster).map_err(kept)?;
        saved.map_or(Ok(()), |_| done("the checkpoint"))
    }
}

/// A position without its epoch, which a reset changes.
fn place(position: Position) -> Position {
    Position { epoch: 0, ..position }
}

/// `start` is the first place that the slot can deliver, and `latest` the last message that was published. Between that
/// message and `start` lies nothing to publish.
fn wanted_cursor(
    origin: Origin,
    epoch: u16,
    start: Option<Lsn>,
    latest: Option<Position>,
    settings: &Settings,
) -> Result<Cursor> {
    match (origin, start) {
        (Origin::After(position), Some(start))
            if position.commit >= start || Some(place(position)) == latest.map(place) =>
        {
            Ok(Cursor { epoch, lsn: position.commit, last: Some(Position { epoch, ..position }) })
        }
        (Origin::Beginning, Some(_)) if latest.is_none() => Ok(Cursor { epoch, ..Cursor::default() }),
        _ => Err(Error::stop(
            format!("that restart point is gone: the slot {} cannot go back to it", settings.reader.slot),
            "start with no new restart point, and have `cdcPublisher snapshot TABLE` publish the present rows again; \
             `cdcPublisher checkpoint reset --from slot` goes back as far as the slot can",
        )),
    }
}

fn unless_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    match read {
        Err(error) if needs_a_person(&error) => {
            tracing::warn!("{}", error.cause);
            Ok(None)
        }
        other => other,
    }
}

fn nothing_in(place: &str) -> Error {
    Error::stop(
        format!("there is no checkpoint in {place}"),
        "`cdcPublisher checkpoint reset --from slot` needs none, and may repeat changes",
    )
}

/// `published` is how far the log is known to be in Kafka, and `to` the new restart point, unless that is now.
fn consequence(published: Option<&LogPlace>, to: Option<&LogPlace>) -> String {
    let order = published.map(|place| place.offset).cmp(&to.map(|place| place.offset));
    let mend = "`cdcPublisher verify --repair` or `cdcPublisher snapshot '*.*'` mends the topics";
    match (published.map(|place| &place.text), to.map(|place| &place.text)) {
        (_, None) => format!(
            "Publishing resumes at the present moment. Every change that is not published yet, deletes included, is lost; if there are any, {mend}."
        ),
        (None, Some(to)) => format!(
            "Publishing resumes at {to}. How far it had got is unknown, so changes may be repeated or lost; {mend}."
        ),
        (Some(published), Some(to)) if order.is_lt() => {
            format!(
                "Publishing resumes at {to}. Changes since {published} that the topics lack, if there are any, are lost; {mend}."
            )
        }
        (Some(published), Some(to)) if order.is_gt() => {
            format!("Publishing resumes at {to}. The changes up to {published} are repeated.")
        }
        (Some(_), Some(to)) => {
            format!(
                "Publishing resumes at {to}, as the checkpoint has it. Nothing is lost, and at most the transaction in hand is repeated."
            )
        }
    }
}
