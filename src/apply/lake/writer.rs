//! Takes the messages in their order, and decides when the lake is committed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use jiff::Timestamp;

use super::Barrier;
use super::changes::{Applied, Changes};
use crate::apply::attempt::{Apply, Attempt};
use crate::apply::notices;
use crate::apply::refusal::{SKIPPED, is_skipped, unreadable};
use crate::apply::tables::{MISSING, MISSING_GRACE};
use crate::cancel::locked;
use crate::config::{OnError, Target};
use crate::error::{Error, Kind, Result};
use crate::model::{Consumed, Content, Delivery, Offsets, Op, Partition, Progress, Stamp};
use crate::stats::Tally;
use crate::target::lake::Origin;
use crate::target::state::TargetState;
use crate::target::{Catalog, LeaderLock, Stored};

/// `caught_up_at` is stored so often, also when nothing else is.
const SAVE_STATE_EVERY: Duration = Duration::from_secs(300);
/// The tally keeps a time for each.
const MOST_TRANSACTIONS: usize = 1 << 20;

pub struct Writer<'a> {
    attempt: &'a Attempt<'a>,
    target: &'a Target,
    changes: Changes<'a>,
    state: TargetState,
    lock: &'a dyn LeaderLock,
    barrier: &'a Barrier,
    /// What `barrier` had at the start.
    commit_before: Option<(Partition, i64)>,
    progress: HashMap<*const Partition, (Arc<Partition>, Progress), RandomState>,
    waiting: Waiting,
    /// The first message of the transaction in hand. None between two.
    unfinished: Option<Stamp>,
    /// All that the topics held at this moment has been taken, and whether nothing has come since.
    rest: Option<Instant>,
    is_idle: bool,
    is_copying: bool,
    missing_since: Option<Instant>,
    /// A run commits as soon as it has caught up for the first time.
    committed_at: Option<Instant>,
    /// The next commit is the last.
    is_leaving: bool,
}

/// What has been taken and not committed.
#[derive(Default)]
struct Waiting {
    tally: Tally,
    transactions: usize,
    /// When the first offset moved.
    since: Option<Instant>,
    /// The commit time of the oldest change, in microseconds since 1970.
    oldest: Option<i64>,
    /// There are messages before the transaction in hand.
    has_whole: bool,
    is_due: bool,
}

impl<'a> Writer<'a> {
    pub fn new(
        attempt: &'a Attempt<'a>,
        changes: Changes<'a>,
        state: TargetState,
        lock: &'a dyn LeaderLock,
        barrier: &'a Barrier,
    ) -> Self {
        Self {
            attempt,
            target: attempt.settings.target.as_ref().expect("the settings are a target's"),
            changes,
            state,
            lock,
            barrier,
            commit_before: locked(barrier).clone(),
            progress: HashMap::default(),
            waiting: Waiting::default(),
            unfinished: None,
            rest: None,
            is_idle: false,
            is_copying: false,
            missing_since: None,
            committed_at: None,
            is_leaving: false,
        }
    }

    fn is_barrier(&self, stamp: &Stamp) -> bool {
        self.commit_before
            .as_ref()
            .is_some_and(|(partition, offset)| *offset == stamp.offset && *partition == *stamp.partition)
    }

    /// Has the run start again, so that the whole transactions before the one in hand are committed. None if there are none.
    fn retreat(&self) -> Option<Error> {
        let first = self.unfinished.as_ref().filter(|first| self.waiting.has_whole && !self.is_barrier(first))?;
        *locked(self.barrier) = Some(((*first.partition).clone(), first.offset));
        Some(Error::new(
            Kind::Cancelled,
            format!("the transactions before message {first} are to be committed by themselves"),
        ))
    }

    #[inline]
    fn end_transaction(&mut self) -> Result<()> {
        self.waiting.has_whole |= self.unfinished.take().is_some();
        let is_due =
            self.waiting.is_due || self.changes.lake.is_full() || self.waiting.transactions > MOST_TRANSACTIONS;
        if is_due { self.commit() } else { Ok(()) }
    }

    #[inline]
    fn apply(&mut self, Consumed { stamp, content, length, since, received, follows_whole }: Consumed) -> Result<()> {
        let origin = Origin { stamp: &stamp, time: since };
        let rejection = match content {
            Content::Nothing => None,
            Content::Gap(cause) => {
                (&mut self.changes.lake).warn(&format!("topic {}", stamp.partition.topic), &cause).map(|()| None)?
            }
            _ if is_skipped(&self.state, &stamp) => Some(SKIPPED.into()),
            Content::Poison(cause) if self.target.on_error == OnError::DeadLetter => Some(cause),
            Content::Poison(cause) => return Err(unreadable(&stamp, &cause)),
            Content::Change(mut change) => {
                let (counter, op, rejection) = match self.changes.apply(&mut change, origin)? {
                    Applied::Written(counter, has_effect) => (counter, has_effect.then_some(change.op), None),
                    Applied::Refused(counter, cause) => (counter, None, Some(cause)),
                };
                self.waiting.tally.add(counter, op, length);
                if let Some(at) = since.filter(|_| follows_whole && change.op != Op::Snapshot) {
                    self.waiting.tally.source_commit(at);
                    self.waiting.transactions += 1;
                }
                self.waiting.oldest = self.waiting.oldest.or(since);
                rejection
            }
        };
        rejection.map_or(Ok(()), |cause| self.changes.reject(origin, &cause, received.as_deref()))
    }

    #[inline]
    fn advance_offset(&mut self, stamp: &Stamp) {
        let (partition, next) = (&stamp.partition, stamp.offset + 1);
        let (_, known) = self.progress.entry(Arc::as_ptr(partition)).or_insert_with(|| {
            // The feed begins each partition with an item that stands before its first message.
            let (key, start) =
                ((partition.topic.clone(), partition.number), Progress { next, position: stamp.position });
            self.changes.starts.insert(key, (start, partition.topic_id.clone()));
            (partition.clone(), Progress { next: -1, position: None })
        });
        if next > known.next {
            self.waiting.since.get_or_insert_with(Instant::now);
        }
        *known = Progress { next: known.next.max(next), position: known.position.max(stamp.position) };
    }

    #[cold]
    fn commit(&mut self) -> Result<()> {
        let (Attempt { stats, cancel, .. }, Changes { lake, tables, .. }) = (self.attempt, &mut self.changes);
        let mut offsets = lake.committed_offsets().clone();
        offsets.extend(
            self.progress
                .values()
                .map(|(it, progress)| ((it.topic.clone(), it.number), (*progress, it.topic_id.clone()))),
        );
        tables.take_unsaved().try_for_each(|record| (&mut *lake).save_record(record))?;
        let caught_up_at = self.rest.and_then(|rest| Timestamp::now().checked_sub(rest.elapsed()).ok());
        self.state.caught_up_at = caught_up_at.or(self.state.caught_up_at);
        lake.commit(offsets, &self.state, || self.lock.guard(cancel))?;
        let mut done = std::mem::take(&mut self.waiting);
        stats.committed(&mut done.tally);
        stats.waiting_since(None);
        let position = self.progress.values().filter_map(|(_, progress)| progress.position).max();
        position.iter().for_each(|position| stats.checkpointed(position.commit, Some(*position)));
        self.committed_at = Some(Instant::now()).filter(|_| self.rest.is_some());
        self.changes.expire();
        if self.is_leaving || self.attempt.shutdown.is_stopping() {
            Ok(())
        } else {
            self.changes.lake.upkeep(self.is_idle).map(drop)
        }
    }

    /// Warns of the rows that updates have not found, and that no snapshot has brought since.
    fn give_up_on_missing(&mut self, is_last: bool) -> Result<()> {
        let is_waiting = self.changes.tables.has_missing() && !self.is_copying;
        self.missing_since = is_waiting.then(|| self.missing_since.unwrap_or_else(Instant::now));
        if self.missing_since.is_some_and(|since| is_last || self.rest > Some(since + MISSING_GRACE)) {
            for table in self.changes.tables.take_missing() {
                (&mut self.changes.lake).warn(&table.to_string(), MISSING)?;
                self.waiting.is_due = true;
            }
        }
        Ok(())
    }
}

impl Apply for Writer<'_> {
    fn take(&mut self, Delivery { items, is_whole, is_copying, rest }: Delivery) -> Result<()> {
        self.is_copying = is_copying;
        for item in items {
            if item.follows_whole {
                self.end_transaction()?;
            }
            if self.is_leaving && !self.waiting.is_due {
                return Ok(());
            }
            // Kafka's markers belong to no transaction.
            if self.unfinished.is_none()
                && (item.length > 0 || matches!(item.content, Content::Change(_) | Content::Poison(_)))
            {
                if self.is_barrier(&item.stamp) && self.waiting.has_whole {
                    self.commit()?;
                }
                (self.unfinished, self.is_idle) = (Some(item.stamp.clone()), false);
            }
            self.advance_offset(&item.stamp);
            self.apply(item).map_err(|error| match error.kind {
                Kind::Stop | Kind::Settings => self.retreat().unwrap_or(error),
                _ => error,
            })?;
        }
        self.rest = rest.map(|rest| rest.as_of).or(self.rest);
        self.is_idle |= rest.is_some();
        if is_whole { self.end_transaction() } else { Ok(()) }
    }

    /// It looks at the clock after each delivery.
    fn is_full(&self) -> bool {
        true
    }

    fn advance(&mut self, has_more: bool) -> Result<()> {
        self.attempt.stats.waiting_since(self.waiting.oldest);
        self.give_up_on_missing(false)?;
        let is_late = self.waiting.since.is_some_and(|since| since.elapsed() >= self.target.commit_every);
        let is_first = self.committed_at.is_none() && self.rest.is_some();
        let is_stale =
            self.committed_at.is_some_and(|at| self.waiting.since.is_none() && at.elapsed() > SAVE_STATE_EVERY);
        // A request is kept until what the topics hold has been taken.
        let is_wanted = self.is_idle
            && (self.changes.lake.has_full_file() || self.waiting.since.is_some() && self.lock.take_commit_request());
        self.waiting.is_due |= !self.is_leaving && (is_late || is_first || is_stale || is_wanted);
        if self.unfinished.is_none() {
            self.end_transaction()?;
        } else if self.waiting.is_due && self.is_idle && is_late {
            // The topics hold only a part of this transaction.
            self.retreat().map_or(Ok(()), Err)?;
        }
        if self.is_idle && !has_more && self.unfinished.is_none() && !self.changes.lake.has_changes() {
            self.changes.lake.upkeep(true)?;
        }
        Ok(())
    }

    fn has_caught_up(&self, moment: Instant) -> Result<bool> {
        Ok(self.rest >= Some(moment))
    }

    fn finish(&mut self, is_drained: bool) -> Result<bool> {
        self.is_leaving = true;
        if self.unfinished.is_some() {
            self.waiting.is_due = self.waiting.has_whole;
            return match self.retreat() {
                Some(again) if self.is_idle => Err(again),
                Some(_) => Ok(false),
                None => Ok(true),
            };
        }
        self.give_up_on_missing(is_drained)?;
        if self.waiting.since.is_some() || self.waiting.is_due {
            self.commit()?;
        }
        while is_drained && !self.attempt.shutdown.is_stopping() && self.changes.lake.upkeep(true)? {}
        self.changes.lake.close().map(|()| true)
    }

    fn offsets(&self) -> &Offsets {
        self.changes.lake.committed_offsets()
    }

    fn refresh_notices(&mut self) -> Result<()> {
        let (lake, stats) = (&mut self.changes.lake, self.attempt.stats);
        let rejected = lake.rejected_table().to_string();
        let (letters, warnings): (Vec<_>, Vec<_>) = lake.warnings()?.into_iter().partition(|[it, ..]| *it == rejected);
        notices::show_warnings(&warnings, &format!("delete the files in {}", lake.warnings_folder()), stats);
        let clear = (!letters.is_empty()).then(|| format!("delete {}", lake.dead_letters_mark()));
        notices::show_dead_letters(&rejected, clear, stats);
        Ok(())
    }
}
