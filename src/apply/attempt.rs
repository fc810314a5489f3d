//! One run of a target from its stored offsets: the threads, and the loop that hands the changes to a writer.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use jiff::Timestamp;

use super::group;
use crate::budget::{Budget, Share};
use crate::cancel::{Cancel, TICK};
use crate::config::{Place, Settings};
use crate::consumer::{ChangeDecoder, Feed, topics};
use crate::error::{Error, Result};
use crate::kafka::Cluster;
use crate::model::{Consumed, Delivery, Offsets};
use crate::registry::Registry;
use crate::service::Shutdown;
use crate::stats::{Level, State, Stats};
use crate::target::state::{TableRecord, TargetState};

const REPORT_EVERY: Duration = Duration::from_secs(1);
const READ_NOTICES_EVERY: Duration = Duration::from_secs(3);
/// How long an exit waits for the consumer group to get the last offsets.
const LAST_MIRROR: Duration = Duration::from_secs(5);

pub struct Attempt<'a> {
    pub settings: &'a Settings,
    pub stats: &'a Stats,
    pub shutdown: &'a Shutdown,
    pub cancel: &'a Cancel,
}

/// Writes the changes into a database or a lake.
pub trait Apply {
    fn take(&mut self, delivery: Delivery) -> Result<()>;

    /// Whether it must `advance` before it takes more.
    fn is_full(&self) -> bool;

    /// After each batch of deliveries. `has_more` says that further ones are waiting.
    fn advance(&mut self, has_more: bool) -> Result<()>;

    /// Whether it has taken all that the topics held at this moment, but for a transaction that they hold only in part.
    fn has_caught_up(&self, moment: Instant) -> Result<bool>;

    /// Stores what is left before an exit. False if it has to take more first.
    fn finish(&mut self, is_drained: bool) -> Result<bool>;

    /// As committed.
    fn offsets(&self) -> &Offsets;

    /// Has `status` tell of the stored warnings.
    fn refresh_notices(&mut self) -> Result<()>;
}

/// What the stored state says of where and how to read.
pub struct Resume<'a> {
    pub state: TargetState,
    pub records: Vec<TableRecord>,
    /// For a message that names no table.
    pub default_schema: &'a str,
}

impl Attempt<'_> {
    /// The state to store at the start, and for a first start the offsets of `consumer.take_over` and `consumer.from`.
    pub fn begin(&self, stored: Option<TargetState>, cluster: &Cluster) -> Result<(TargetState, Offsets)> {
        let consumer = &self.settings.consumer;
        let is_placed = stored.is_some() || consumer.from == Place::Earliest;
        let mut offsets =
            if is_placed { Offsets::new() } else { topics::offsets_at(cluster, consumer, consumer.from)? };
        if stored.is_none() {
            offsets.extend(topics::offsets_of_predecessor(cluster, consumer)?);
        }
        let topics = consumer.topics.iter().map(|pattern| pattern.text().into()).collect();
        let first = TargetState { caught_up_at: Some(Timestamp::now()), ..TargetState::default() };
        Ok((TargetState { topics, ..stored.unwrap_or(first) }, offsets))
    }

    /// `forget` says how to remove a topic's offsets.
    pub fn note_deleted_topics(
        &self,
        offsets: &Offsets,
        cluster: &Cluster,
        forget: impl Fn(&str) -> String,
    ) -> Result<()> {
        let listed = cluster.list()?;
        let mut topics = offsets.keys().map(|(topic, _)| topic);
        match topics.find(|topic| self.settings.consumer.has_topic(topic) && !listed.contains_key(*topic)) {
            Some(topic) => {
                let cause = format!("topic {topic} has been deleted, or this user may no longer see it");
                let fix = format!("if it is gone for good: {}; and restart", forget(topic));
                self.stats.notice("deleted topic", Level::Warning, cause, fix);
            }
            None => self.stats.clear_notice("deleted topic"),
        }
        Ok(())
    }

    pub fn run(&self, writer: &mut dyn Apply, cluster: &Cluster, resume: Resume<'_>, started: &dyn Fn()) -> Result<()> {
        let Self { settings, stats, cancel, shutdown } = *self;
        let (target, draining_since) = (super::section(settings)?, shutdown.is_draining().then(Instant::now));
        let Resume { state, records, default_schema } = resume;
        writer.refresh_notices()?;
        let away =
            state.caught_up_at.and_then(|at| Timestamp::now().duration_since(at).try_into().ok()).unwrap_or_default();
        let (stored, memory) = (writer.offsets().clone(), settings.memory_limit / 4);
        let feed = Feed { cluster, consumer: &settings.consumer, stats, stored, away, memory };

        let budget = Budget::new(settings.memory_limit / 8);
        let (deliver, deliveries) = crossbeam_channel::unbounded();
        let (report, reports) = crossbeam_channel::bounded(1);
        thread::scope(|scope| {
            let (feed, budget) = (&feed, &budget);
            let mirror = scope.spawn(move || {
                group::mirror(cluster, settings.consumer.group.as_deref().unwrap_or_default(), &reports)
            });
            scope.spawn(move || {
                let send = |delivery: Delivery| {
                    let share = budget.take(delivery.items.iter().map(Consumed::size).sum(), cancel)?;
                    deliver.send((delivery, share)).map_err(|_| Error::cancelled())
                };
                let outcome = Registry::open(&settings.registry, &settings.retry, cluster).and_then(|registry| {
                    let mut decoder = ChangeDecoder::new(settings, target, registry, default_schema);
                    records.into_iter().for_each(|record| decoder.remember(&record.source, record.topics.iter()));
                    if !state.skip.is_empty() {
                        decoder.keep_messages();
                    }
                    feed.run(decoder, send)
                });
                cancel.fail(outcome.err().unwrap_or_else(Error::cancelled));
            });
            let outcome = self.write(writer, (&deliveries, budget), &report, draining_since, started);
            let deadline = Instant::now() + if outcome.is_ok() { LAST_MIRROR } else { Duration::ZERO };
            let _ = report.send_deadline(writer.offsets().clone(), deadline);
            drop(report);
            while !mirror.is_finished() && Instant::now() < deadline && cancel.sleep(TICK / 10).is_ok() {}
            cancel.cancel();
            outcome
        })
    }

    fn write(
        &self,
        writer: &mut dyn Apply,
        (deliveries, budget): (&Receiver<(Delivery, Share)>, &Budget),
        report: &Sender<Offsets>,
        mut draining_since: Option<Instant>,
        started: &dyn Fn(),
    ) -> Result<()> {
        let (mut has_started, mut reported_at, mut noticed_at) = (false, Instant::now(), Instant::now());
        loop {
            self.cancel.reason().map_or(Ok(()), Err)?;
            let mut next = deliveries.recv_timeout(TICK).ok();
            if next.is_some() && !std::mem::replace(&mut has_started, true) {
                started();
                self.stats.set_state(State::Streaming);
            }
            while let Some((delivery, _share)) = next {
                writer.take(delivery)?;
                next = if writer.is_full() { None } else { deliveries.try_recv().ok() };
            }
            writer.advance(!deliveries.is_empty()).map_err(|error| self.cancel.reason().unwrap_or(error))?;
            self.stats.queue(budget.used(), self.settings.memory_limit / 8);
            draining_since = draining_since.or_else(|| self.shutdown.is_draining().then(Instant::now));
            let is_drained = draining_since.map(|since| writer.has_caught_up(since)).transpose()? == Some(true);
            if (is_drained || self.shutdown.is_stopping()) && writer.finish(is_drained)? {
                return writer.refresh_notices();
            }
            if reported_at.elapsed() > REPORT_EVERY {
                let _ = report.try_send(writer.offsets().clone());
                reported_at = Instant::now();
            }
            if noticed_at.elapsed() > READ_NOTICES_EVERY {
                writer.refresh_notices()?;
                noticed_at = Instant::now();
            }
        }
    }
}
