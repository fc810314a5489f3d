//! The Kafka producer.
//!
//! Invariant: a producer that has met any failure is never used again. The client repeats a commit request under the
//! same epoch, and a late copy would commit half of the next transaction; only a new producer's epoch shuts it out.
//!
//! The C interface is called directly, because the wrapper looks the topic up by name for each message, and flushes
//! in steps of 100 ms.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rdkafka::bindings as c;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer as _, ThreadedProducer};

use super::reports::{Reports, WITNESS};
use super::tuning::{OVERHEAD, PIPELINING, Tuning};
use super::window::Window;
use super::{Limits, RetryState, pace, repeats};
use crate::cancel::TICK;
use crate::config::ProducerSettings;
use crate::error::{Error, Kind, Result};
use crate::kafka::{Cluster, Detached, RAISE_QUOTA};
use crate::stats::{Level, Stats};

/// How long the brokers may take none of the waiting messages, or leave a request unanswered, unless they throttle.
const STALL: Duration = Duration::from_secs(15);
/// See `flush_down_to`.
const NUDGE: Duration = Duration::from_millis(1);
const THROTTLED: &str = "kafka-throttled";

pub struct Record<'a> {
    pub topic: Topic,
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Milliseconds since 1970. With 0 the client reads the clock.
    pub timestamp: i64,
    /// Its offset is wanted from `commit_probe`.
    pub commit_probe: bool,
}

/// A topic of one producer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Topic(pub u32);

pub struct Producer {
    // Dropped before the client, which must outlive them.
    handles: Vec<Handle>,
    names: HashMap<String, Topic>,
    client: Detached<ThreadedProducer<Reports>>,
    cluster: Cluster,
    pub tuning: Tuning,
    /// When the open transaction began.
    began: Cell<Option<Instant>>,
    retry_state: Arc<RetryState>,
    window: Window,
    has_stage: bool,
    /// What the memory allows, and what the window leaves of that.
    queue_capacity: usize,
    queue_limit: usize,
    /// The weight of all messages so far, and of those before the last flush.
    queued: usize,
    flushed: usize,
    /// Where throttling is reported, and whether it is at present.
    stats: Option<Arc<Stats>>,
    throttled: Cell<bool>,
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.stats.iter().for_each(|stats| stats.forget_notice(THROTTLED));
    }
}

struct Handle(NonNull<c::rd_kafka_topic_t>);

// SAFETY: librdkafka's topic handles are reference-counted and may be used from any thread.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle came from rd_kafka_topic_new, is released once, and its client is still alive.
        unsafe { c::rd_kafka_topic_destroy(self.0.as_ptr()) }
    }
}

impl Producer {
    /// Fences every earlier producer of this publisher, and ends the transaction that it left open.
    pub fn start(settings: ProducerSettings<'_>, cluster: &Cluster, retry_state: &Arc<RetryState>) -> Result<Self> {
        let (tuning, now) = (Tuning::new(settings, cluster, retry_state), Instant::now());
        // The messages that overran come again, and a rate that is measured on the first of them would mislead again.
        let cautious_until = if retry_state.take_overran() { now + tuning.transaction_timeout } else { now };
        let this = Self {
            handles: Vec::new(),
            names: HashMap::new(),
            client: cluster.producer(&tuning.config, Reports::default())?,
            cluster: cluster.clone(),
            began: Cell::new(None),
            retry_state: retry_state.clone(),
            window: Window::new(pace::longest_part(tuning.transaction_timeout), cautious_until),
            queue_capacity: tuning.queue_limits[0],
            has_stage: false,
            queue_limit: 0,
            queued: 0,
            flushed: 0,
            stats: None,
            throttled: Cell::new(false),
            tuning,
        };
        if this.tuning.pipelines {
            this.pipeline();
        }
        if this.tuning.transactional {
            this.persist(|client| client.init_transactions(TICK))
                .map_err(|error| error.context("starting Kafka transactions"))?;
        }
        Ok(this)
    }

    /// A broker remembers five batches of each partition, and the client never has more of them under way. It also refuses
    /// to be made with more than five requests on a connection, or more than one prepared. That costs a round trip for each
    /// batch of a busy partition, and a walk over all partitions for each request. So those limits are lifted afterwards.
    /// Should batches ever come out of order, the broker or the client fails the transaction.
    fn pipeline(&self) {
        for name in PIPELINING.into_iter().filter_map(|name| CString::new(name).ok()) {
            // SAFETY: the configuration is a field of the live client, and the call stores one integer in it, which the
            // pinned librdkafka reads when it connects or sends. No text is asked for.
            let outcome = unsafe {
                let config = c::rd_kafka_conf(self.client.client().native_ptr()).cast_mut();
                c::rd_kafka_conf_set(config, name.as_ptr(), c"100".as_ptr(), ptr::null_mut(), 0)
            };
            debug_assert_eq!(outcome, c::rd_kafka_conf_res_t::RD_KAFKA_CONF_OK);
        }
    }

    pub fn limits(&self) -> Limits {
        Limits {
            message: self.tuning.largest_message,
            batch: self.tuning.largest_batch,
            retry_state: self.retry_state.clone(),
        }
    }

    pub(super) fn report_to(&mut self, stats: Arc<Stats>) {
        self.stats = Some(stats);
    }

    fn reports(&self) -> &Reports {
        self.client.context()
    }

    fn explain(&self, error: &KafkaError) -> Error {
        let codes = [error.rdkafka_error_code(), self.client.client().fatal_error().map(|(code, _)| code)];
        let fenced = |code| matches!(code, Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch);
        let (began, timeout) = (self.began.get(), self.tuning.transaction_timeout);
        // The client gives up on a transaction's messages a moment before the brokers do.
        let overdue = began.is_some_and(|began| began.elapsed() > timeout / 10 * 9);
        // The brokers say the same of a transaction that has timed out.
        if codes.into_iter().flatten().any(fenced) && !overdue {
            self.retry_state.fenced();
        }
        let error = self.cluster.explain(error, &self.reports().client_errors);
        if !overdue || error.kind != Kind::Retry {
            return error;
        }
        self.retry_state.overran();
        if !self.reports().client_errors.throttle.is_active(Instant::now()) {
            return error;
        }
        self.retry_state.starved();
        Error::retry("Kafka throttles the publisher so much that a transaction has timed out")
            .with_fix(format!("{RAISE_QUOTA}; or raise transaction.timeout.ms in connector.properties"))
    }

    /// Whether the brokers have been silent for `allowed`, since `start` and since they last throttled.
    fn has_stalled(&self, start: Instant, allowed: Duration) -> bool {
        start.elapsed() > allowed && !self.reports().client_errors.throttle.paused_within(allowed)
    }

    fn report_throttling(&self) {
        let Some(stats) = &self.stats else { return };
        let throttled = self.reports().client_errors.throttle.is_active(Instant::now());
        match (self.throttled.replace(throttled), throttled) {
            (false, true) => stats.notice(
                THROTTLED,
                Level::Warning,
                "Kafka throttles the publisher, which exceeds a quota",
                RAISE_QUOTA,
            ),
            (true, false) => stats.clear_notice(THROTTLED),
            _ => {}
        }
    }

    /// A call that times out goes on in the client, and calling it again only waits for it again.
    fn persist(&self, call: impl Fn(&ThreadedProducer<Reports>) -> KafkaResult<()>) -> Result<()> {
        let start = Instant::now();
        loop {
            let Err(error) = call(&self.client) else { return Ok(()) };
            self.cluster.cancel().check()?;
            // One that has not ended names the broker's last answer, such as that the dead transaction is being aborted.
            let goes_on = [
                Code::OperationTimedOut,
                Code::ConcurrentTransactions,
                Code::CoordinatorLoadInProgress,
                Code::CoordinatorNotAvailable,
                Code::NotCoordinator,
            ];
            let timed_out = match &error {
                KafkaError::Transaction(error) => error.is_retriable() && goes_on.contains(&error.code()),
                KafkaError::Flush(code) => goes_on.contains(code),
                _ => false,
            };
            if !timed_out || self.has_stalled(start, STALL) || self.reports().client_errors.refused() {
                return Err(self.explain(&error));
            }
        }
    }

    pub fn has_topic(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    pub fn topic(&mut self, name: &str) -> Result<Topic> {
        if let Some(&known) = self.names.get(name) {
            return Ok(known);
        }
        let refused = || Error::settings(format!("{name:?} cannot be a topic's name"), "change connector.topic");
        let c_name = CString::new(name).map_err(|_| refused())?;
        // SAFETY: the client is alive and the name is a C string; a null configuration means the client's own.
        let handle =
            unsafe { c::rd_kafka_topic_new(self.client.client().native_ptr(), c_name.as_ptr(), ptr::null_mut()) };
        self.handles.push(Handle(NonNull::new(handle).ok_or_else(refused)?));
        Ok(*self.names.entry(name.into()).or_insert(Topic(self.handles.len() as u32 - 1)))
    }

    /// Beside a stage, half of the queue is enough.
    pub fn make_way_for_stage(&mut self, has_stage: bool) {
        (self.has_stage, self.queue_capacity) = (has_stage, self.tuning.queue_limits[usize::from(has_stage)]);
        self.size_queue();
    }

    /// The weight that may wait outside the client, if the transaction is to end in time.
    pub fn time_left_for(&mut self) -> usize {
        self.window.forecast(self.reports().settled.load(Relaxed), Instant::now()).saturating_sub(self.in_flight())
    }

    fn size_queue(&mut self) {
        let taken = self.reports().settled.load(Relaxed);
        self.queue_limit = self.window.size(taken, Instant::now()).min(self.queue_capacity);
    }

    pub fn begin(&self) -> Result<()> {
        self.began.set(Some(Instant::now()));
        self.client.begin_transaction().map_err(|error| self.explain(&error))
    }

    /// Waits while the client's queue is full. One message that is larger than the queue goes through alone.
    pub fn send<'a>(&mut self, record: &Record<'_>, headers: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<()> {
        let raw = |bytes: Option<&[u8]>| bytes.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr(), bytes.len()));
        let ((key, key_length), (value, value_length)) = (raw(record.key), raw(record.value));
        let weight = key_length + value_length + OVERHEAD;
        if self.in_flight() + weight > self.queue_limit {
            self.make_room(weight)?;
        }
        let opaque = weight | if record.commit_probe { WITNESS } else { 0 };
        use c::rd_kafka_vtype_t::*;
        // SAFETY: every pointer comes with its length and outlives the call, which copies the bytes. The arguments have
        // the types that their tags demand. The client owns the headers after a success, and we do after a failure.
        let code = unsafe {
            let list = c::rd_kafka_headers_new(3);
            for (name, value) in headers {
                c::rd_kafka_header_add(
                    list,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.as_ptr().cast(),
                    value.len() as isize,
                );
            }
            let code = c::rd_kafka_producev(
                self.client.client().native_ptr(),
                RD_KAFKA_VTYPE_RKT,
                self.handles[record.topic.0 as usize].0.as_ptr(),
                RD_KAFKA_VTYPE_PARTITION,
                record.partition,
                RD_KAFKA_VTYPE_MSGFLAGS,
                c::RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_VALUE,
                value,
                value_length,
                RD_KAFKA_VTYPE_KEY,
                key,
                key_length,
                RD_KAFKA_VTYPE_TIMESTAMP,
                record.timestamp,
                RD_KAFKA_VTYPE_OPAQUE,
                opaque as *mut c_void,
                RD_KAFKA_VTYPE_HEADERS,
                list,
                RD_KAFKA_VTYPE_END,
            );
            if code != c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                c::rd_kafka_headers_destroy(list);
            }
            Code::from(code)
        };
        if code != Code::NoError {
            self.check()?;
            return Err(self.failed(&KafkaError::MessageProduction(code)));
        }
        self.queued += weight;
        Ok(())
    }

    fn make_room(&mut self, weight: usize) -> Result<()> {
        self.size_queue();
        if self.in_flight() + weight > self.queue_limit {
            self.flush_down_to(if weight < self.queue_limit / 4 { self.queue_limit / 2 } else { 0 })?;
            self.size_queue();
        }
        Ok(())
    }

    /// The weight of the messages that the brokers have not taken yet.
    pub fn in_flight(&self) -> usize {
        self.queued.saturating_sub(self.reports().settled.load(Relaxed))
    }

    /// Sends what lingers, and waits until the brokers have taken every message.
    pub fn flush(&mut self) -> Result<()> {
        // With less than a batch since the last flush, no message waits behind a request.
        if self.queued - std::mem::replace(&mut self.flushed, self.queued) > self.tuning.largest_batch {
            return self.flush_down_to(0);
        }
        self.await_brokers(|| {
            self.send_lingering(TICK);
            self.in_flight() == 0
        })
    }

    /// While the client is flushed, its thread spins for as long as a message waits behind a request of its partition. So
    /// it is only nudged, and only when the brokers have taken nothing for a moment. Beside a stage, few messages wait so,
    /// and a nudge could be over before the thread has walked its partitions.
    fn flush_down_to(&self, weight: usize) -> Result<()> {
        let (mut seen, mut quiet) = (self.in_flight(), 0_u32);
        self.await_brokers(|| {
            match quiet % 8 {
                _ if self.has_stage => self.send_lingering(TICK / 10),
                1 => self.send_lingering(NUDGE),
                _ => std::thread::sleep(NUDGE),
            }
            let before = std::mem::replace(&mut seen, self.in_flight());
            quiet = if seen == before { quiet + 1 } else { 0 };
            seen <= weight
        })
    }

    /// Returns sooner when every message is done with.
    fn send_lingering(&self, time: Duration) {
        // SAFETY: the client is alive, and its own thread serves the reports that this waits for.
        unsafe { c::rd_kafka_flush(self.client.client().native_ptr(), time.as_millis() as i32) };
    }

    fn await_brokers(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        let (mut in_flight, mut since) = (self.in_flight(), Instant::now());
        while !done() {
            self.cluster.cancel().check()?;
            self.check()?;
            if self.in_flight() != in_flight {
                (in_flight, since) = (self.in_flight(), Instant::now());
            // A large message gets a second for each megabyte.
            } else if self.has_stalled(
                since,
                STALL + Duration::from_secs(in_flight.saturating_sub(self.queue_capacity) as u64 >> 20),
            ) {
                return Err(self.explain(&KafkaError::Flush(Code::OperationTimedOut)));
            }
        }
        self.check()
    }

    /// Fails if any message has. It is called often, and so keeps the warning of throttling up to date.
    pub fn check(&self) -> Result<()> {
        self.report_throttling();
        match self.reports().failure.get() {
            Some((error, topic)) => Err(self.failed(error).context(format_args!("writing to topic {topic}"))),
            None => Ok(()),
        }
    }

    fn failed(&self, error: &KafkaError) -> Error {
        let cause = self.abort_cause(error);
        let error = cause.as_ref().unwrap_or(error);
        match error.rdkafka_error_code() {
            // The limits and partitions of topics are judged before anything is sent, so these have changed since, and
            // a new start will find out how.
            Some(
                code @ (Code::MessageSizeTooLarge
                | Code::UnknownPartition
                | Code::UnknownTopic
                | Code::UnknownTopicOrPartition),
            ) => Error::new(Kind::Retry, format!("Kafka: {code}")),
            Some(Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat)
                if self.tuning.may_drop_compression =>
            {
                self.retry_state.compression_refused();
                Error::new(Kind::Cancelled, "Kafka refuses lz4, so messages will be sent uncompressed")
            }
            _ => self.explain(error),
        }
    }

    /// When a transaction fails, its other messages only report that they were purged. The client answers any
    /// transactional call with the error that began it, and a `begin` asks nothing of the brokers.
    fn abort_cause(&self, error: &KafkaError) -> Option<KafkaError> {
        if !matches!(error.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight | Code::State)) {
            return None;
        }
        // The log's lines come before the reports of the messages, and may name the topic.
        self.send_lingering(TICK);
        let answer = self.began.get().and_then(|_| self.client.begin_transaction().err());
        answer.filter(|answer| matches!(answer, KafkaError::Transaction(error) if error.txn_requires_abort()))
    }

    /// The offset of the last message that was sent as a commit probe. To be called after `flush`.
    pub fn commit_probe(&self) -> i64 {
        self.reports().commit_probe.load(SeqCst)
    }

    /// To be called after `flush`. Returns whether this producer may go on.
    pub fn commit(&self) -> Result<bool> {
        self.persist(|client| {
            // SAFETY: the client is alive, and the error, if there is one, is ours to free.
            let error =
                unsafe { c::rd_kafka_commit_transaction(client.client().native_ptr(), TICK.as_millis() as i32) };
            if error.is_null() {
                return Ok(());
            }
            // SAFETY: the error is not null, and is not used after it is destroyed.
            let (code, retriable) = unsafe {
                let found = (Code::from(c::rd_kafka_error_code(error)), c::rd_kafka_error_is_retriable(error) != 0);
                c::rd_kafka_error_destroy(error);
                found
            };
            Err(if retriable { KafkaError::Flush(code) } else { KafkaError::MessageProduction(code) })
        })?;
        self.began.set(None);
        self.reports().repeats.was_sent_once(repeats::TIMEOUT, &self.retry_state.unheard_commits)
    }
}
