//! The connector's loop: sends batches as they come, and commits them with their checkpoint.
//!
//! Invariant: a Kafka transaction holds exactly the messages between two checkpoints. The last message so far is held
//! back, so that it can carry the checkpoint when it turns out to be the transaction's last.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use jiff::Timestamp;

use super::pace::Pace;
use super::producer::{Producer, Record, Topic};
use super::stage::{Stage, Staged};
use super::{Batch, End};
use crate::cancel::{Cancel, TICK};
use crate::checkpoint::{self, Checkpoint, CommitProbe, Durable, Saved, Store, Tables, TokenFormat};
use crate::config::ProducerSettings;
use crate::crash::crash_point;
use crate::error::{Error, Kind, Result};
use crate::kafka::TopicInfo;
use crate::model::Messages;
use crate::stats::{CounterId, Stats, Tally};

/// The usual queue holds full batches for about this many partitions.
const FEW_PARTITIONS: usize = 32;

pub struct Connector {
    producer: Producer,
    store: Store,
    tokens: &'static dyn TokenFormat,
    name: String,
    stats: Arc<Stats>,
    pace: Pace,
    routes: Vec<(Arc<TopicInfo>, Topic, CounterId)>,
    /// Of the routes' topics.
    partitions: usize,
    /// What the next commit will store, count and report.
    checkpoint: Checkpoint,
    tables: Tables,
    tally: Tally,
    waiters: Vec<Sender<()>>,
    waiting: bool,
    /// The reader is between two steps through a backlog, so a commit does not end the lag.
    behind: bool,
    open: bool,
    stage: Stage,
    /// While no copy runs, messages for many partitions may take the memory that is kept for copies.
    stage_limit: usize,
    /// A commit may have been sent twice, so the producer must not go on.
    spent: bool,
}

impl Connector {
    pub fn new(
        settings: ProducerSettings<'_>,
        mut producer: Producer,
        store: Store,
        tokens: &'static dyn TokenFormat,
        stats: Arc<Stats>,
    ) -> Self {
        producer.report_to(stats.clone());
        Self {
            pace: Pace::new(settings, producer.tuning.transaction_timeout, Instant::now()),
            checkpoint: store.checkpoint().clone(),
            producer,
            store,
            tokens,
            name: settings.name.into(),
            stats,
            routes: Vec::new(),
            partitions: 0,
            tables: Tables::new(),
            tally: Tally::default(),
            waiters: Vec::new(),
            waiting: false,
            behind: false,
            open: false,
            stage: Stage::default(),
            stage_limit: settings.memory_limit / 2,
            spent: false,
        }
    }

    /// Stores a checkpoint that comes with no messages.
    pub fn save(&mut self, checkpoint: Checkpoint, tables: Tables) -> Result<()> {
        (self.checkpoint, self.tables) = (checkpoint, tables);
        self.commit()?;
        self.store.durable(true).map(drop)
    }

    /// Runs until the batches end, and commits the rest. Emptied buffers go to `spare`.
    pub fn run(
        mut self,
        batches: &Receiver<Batch>,
        spare: &Sender<Messages>,
        cancel: &Cancel,
        confirm: impl Fn(Durable),
        queue: impl Fn(usize),
    ) -> Result<()> {
        loop {
            cancel.check()?;
            self.producer.check()?;
            self.require_fresh()?;
            let wait = self.pace.due().map_or(TICK, |due| due.saturating_duration_since(Instant::now()).min(TICK));
            let (ended, awaited) = match batches.recv_timeout(wait) {
                Ok(batch) => (false, self.gather(batch, batches, spare)? == End::Awaited),
                Err(error) => (error == RecvTimeoutError::Disconnected, false),
            };
            queue(self.producer.in_flight() + self.stage.size);
            if self.pace.due().is_some_and(|due| ended || due <= Instant::now()) {
                self.commit()?;
            }
            self.store.durable(ended || awaited)?.into_iter().for_each(&confirm);
            if ended {
                return Ok(());
            }
        }
    }

    fn require_fresh(&self) -> Result<()> {
        match self.spent {
            true => Err(Error::new(Kind::Cancelled, "a commit request was sent twice, so the producer is replaced")),
            false => Ok(()),
        }
    }

    /// Takes a batch after the pause between transactions, along with those that have come meanwhile. Returns how the
    /// last one ends.
    fn gather(&mut self, first: Batch, batches: &Receiver<Batch>, spare: &Sender<Messages>) -> Result<End> {
        let mut end = first.end;
        if end == End::Idle {
            std::thread::sleep(self.pace.pause_left(Instant::now()));
        }
        let mut others = batches.try_iter().take(batches.len());
        self.take(first, spare)?;
        while end == End::Idle
            && !self.pace.is_full(Instant::now())
            && let Some(batch) = others.next()
        {
            end = batch.end;
            // What is whole must not wait for the end of a large source transaction.
            if end == End::Inside && self.pace.due().is_some_and(|due| due <= Instant::now()) {
                self.commit()?;
            }
            self.take(batch, spare)?;
        }
        Ok(end)
    }

    fn take(&mut self, batch: Batch, spare: &Sender<Messages>) -> Result<()> {
        let Batch { messages, routes, cursor, token, tables, commits, oldest, end, copying, waiters, share: _share } =
            batch;
        for (info, counter) in routes {
            if !self.producer.has_topic(&info.name) {
                self.partitions += info.partitions as usize;
                self.pace.writes_to(self.partitions);
            }
            let topic = self.producer.topic(&info.name)?;
            self.routes.push((info, topic, counter));
        }
        if self.behind && !self.waiting && end == End::Idle {
            self.stats.waiting_since(None);
        }
        self.behind =
            end == End::Awaited || (self.behind && end != End::Idle && oldest.is_none() && messages.list.is_empty());
        if oldest.is_some() && !std::mem::replace(&mut self.waiting, true) {
            self.stats.waiting_since(oldest);
            let late = oldest.and_then(|oldest| Timestamp::now().as_microsecond().checked_sub(oldest)?.try_into().ok());
            self.pace.late_by(Duration::from_micros(late.unwrap_or(0)));
        }
        let urgent = !(messages.list.is_empty() && tables.is_empty() && waiters.is_empty());
        let token = token.filter(|token| self.checkpoint.token.as_ref() != Some(token));
        self.pace.took(
            messages.list.len(),
            urgent,
            cursor != self.checkpoint.cursor || token.is_some(),
            end,
            Instant::now(),
        );
        self.store.count(messages.list.len());
        (self.checkpoint.cursor, self.checkpoint.copying) = (cursor, copying);
        self.checkpoint.token = token.or(self.checkpoint.token.take());
        self.tables.extend(tables);
        self.waiters.extend(waiters);
        commits.into_iter().for_each(|time| self.tally.source_commit(time));

        self.put(messages, spare)
    }

    fn put(&mut self, mut messages: Messages, spare: &Sender<Messages>) -> Result<()> {
        // A buffer that finds no room there is freed.
        let done = |messages| drop(spare.try_send(messages));
        if messages.list.is_empty() {
            done(messages);
            return Ok(());
        }
        let transactional = self.producer.tuning.transactional;
        let may_wait = transactional && self.partitions > FEW_PARTITIONS && !self.checkpoint.copying;
        self.producer.make_way_for_stage(may_wait);
        self.require_fresh()?;
        if may_wait {
            // The copy has no room to spare.
            let copy = messages.clone();
            done(std::mem::replace(&mut messages, copy));
        }
        let routes = &self.routes;
        self.stage.push(messages, Timestamp::now().as_millisecond(), |message| routes[message.route.0 as usize].1.0);
        if !may_wait || self.stage.size >= self.stage_limit || self.stage.weight >= self.producer.time_left_for() {
            self.release(transactional, None, |messages| if may_wait { drop(messages) } else { done(messages) })?;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        self.require_fresh()?;
        if self.producer.tuning.transactional && !std::mem::replace(&mut self.open, true) {
            self.producer.begin()?;
        }
        Ok(())
    }

    /// Gives the producer what is staged, or all but its last message.
    fn release(&mut self, but_last: bool, checkpoint: Option<&str>, done: impl FnMut(Messages)) -> Result<()> {
        self.begin()?;
        let Self { stage, producer, routes, name, tally, .. } = self;
        let send = |Staged { messages, message, timestamp }: Staged<'_>| {
            let (_, topic, counter) = routes[message.route.0 as usize];
            let [key, value] = [message.key, message.value].map(|span| span.map(|span| messages.slice(span)));
            let position = message.position.text();
            let headers = [(&b"cdc.publisher"[..], name.as_bytes()), (b"cdc.position", &position)]
                .into_iter()
                .chain(messages.headers_of(message))
                .chain(checkpoint.map(|text| (checkpoint::HEADER.as_bytes(), text.as_bytes())));
            let (partition, commit_probe) = (message.partition, checkpoint.is_some());
            producer.send(&Record { topic, partition, key, value, timestamp, commit_probe }, headers)?;
            tally.add(counter, message.op, key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len));
            Ok(())
        };
        stage.release(but_last, send, done)?;
        crash_point("batch-sent");
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let began = Instant::now();
        let next = self.store.next(self.checkpoint.clone(), std::mem::take(&mut self.tables));
        let last = self.stage.last().map(|last| *last.message);
        if last.is_some() {
            self.release(true, None, drop)?;
            self.release(false, Some(&next.checkpoint.header(self.tokens)), drop)?;
        }
        if !self.producer.tuning.transactional {
            // Only what the brokers have acknowledged may be checkpointed.
            self.producer.flush()?;
        }
        self.send_checkpoint(&next)?;
        self.producer.flush()?;
        crash_point("flushed");
        if let Some(message) = last {
            let topic = &self.routes[message.route.0 as usize].0;
            let commit_probe = CommitProbe {
                topic: topic.name.clone(),
                topic_id: topic.id.clone(),
                partition: message.partition,
                offset: self.producer.commit_probe(),
                position: message.position,
                tombstone: message.value.is_none(),
            };
            self.store.prepare(&next, commit_probe)?;
        }
        crash_point("before-commit");
        if std::mem::take(&mut self.open) {
            self.spent = !self.producer.commit()?;
            self.stats.kafka_answered();
        }
        crash_point("after-commit");
        self.stats.committed(&mut self.tally);
        let (reached, last) = (next.checkpoint.place(self.tokens).offset, next.checkpoint.cursor.last);
        self.store.committed(next)?;
        self.stats.checkpointed(reached, last);
        if !self.behind {
            self.stats.waiting_since(None);
        }
        self.waiting = false;
        for waiter in self.waiters.drain(..) {
            // The asker may have gone.
            let _ = waiter.send(());
        }
        self.pace.committed(began, Instant::now());
        Ok(())
    }

    fn send_checkpoint(&mut self, next: &Saved) -> Result<()> {
        let Some(name) = self.store.topic().map(|topic| topic.name.clone()) else { return Ok(()) };
        let topic = self.producer.topic(&name)?;
        self.begin()?;
        for entry in self.store.entries(next) {
            let (key, value) = (Some(entry.key.as_bytes()), entry.value.as_bytes());
            let header = entry.header.as_ref().map(|text| (checkpoint::HEADER.as_bytes(), text.as_bytes()));
            let headers = [(&b"cdc.publisher"[..], self.name.as_bytes())].into_iter().chain(header);
            self.producer.send(
                &Record { topic, partition: 0, key, value: Some(value), timestamp: 0, commit_probe: false },
                headers,
            )?;
        }
        Ok(())
    }
}
