//! The registry that lives in one Kafka topic, which any number of publishers write without a lock.
//!
//! Invariant: the catalog is the replay of the topic's records below `Log::next`, and an id is given out only once it
//! is in the catalog. So a claim counts only after all that were written before it have been seen.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Instant;

use jiff::Timestamp;

use super::catalog::{Catalog, Claim, Unreadable};
use crate::cancel::locked;
use crate::error::{Error, Result};
use crate::kafka::{Appender, Cluster, Isolation, Place, Record};

/// A schema's id, when it was first claimed, and its text.
pub type Registered = (u32, Option<Timestamp>, Arc<str>);

pub struct BuiltIn {
    renew: Option<Box<dyn Fn() -> Result<Cluster> + Send + Sync>>,
    topic: String,
    /// Never locked while Kafka is awaited, so that what is known can be answered during an outage.
    catalog: RwLock<Catalog>,
    log: Mutex<Log>,
    /// Of the claims that have been read from the topic.
    claimed_at: Mutex<HashMap<u32, Timestamp>>,
}

struct Log {
    cluster: Cluster,
    topic_id: Option<String>,
    next: i64,
    /// Whether the topic has been made or checked, and read.
    fit_for_claims: bool,
    appender: Option<Appender>,
    /// The outcome of the last refresh, which stands for all who asked before this time.
    refreshed: Option<(Instant, Result<()>)>,
}

impl BuiltIn {
    pub fn new(topic: &str, cluster: &Cluster) -> Self {
        let cluster = cluster.clone();
        let log = Log { cluster, topic_id: None, next: 0, fit_for_claims: false, appender: None, refreshed: None };
        Self {
            renew: None,
            topic: topic.into(),
            catalog: RwLock::default(),
            log: Mutex::new(log),
            claimed_at: Mutex::default(),
        }
    }

    /// For one that outlives its secrets: `renew` reads them again once the brokers have refused them.
    pub fn renewing(self, renew: impl Fn() -> Result<Cluster> + Send + Sync + 'static) -> Self {
        Self { renew: Some(Box::new(renew)), ..self }
    }

    pub(super) fn drop_texts(&self) {
        self.change(|catalog| *catalog = Catalog::for_registering());
    }

    /// Asks the catalog, and if that gives nothing, asks again after reading what is new in the topic.
    pub fn find<T>(&self, ask: impl Fn(&Catalog) -> Option<T>) -> Result<Option<T>> {
        self.known(&ask).map_or_else(|| self.current(ask), |found| Ok(Some(found)))
    }

    /// Asks the catalog after reading what is new in the topic. A missing topic is not made.
    pub fn current<T>(&self, ask: impl FnOnce(&Catalog) -> T) -> Result<T> {
        let asked = Instant::now();
        let mut log = self.log();
        match &log.refreshed {
            Some((good_for, outcome)) if asked < *good_for => outcome.clone()?,
            _ => {
                let began = Instant::now();
                let outcome = self.catch_up(&mut log).map(drop).or_else(|error| {
                    let renew = self.renew.as_ref().filter(|_| log.cluster.was_refused()).ok_or(error)?;
                    log.cluster = renew()?;
                    self.catch_up(&mut log).map(drop)
                });
                // A failure also goes to those who queued behind it, or each would wait for a time-out of its own.
                log.refreshed = Some((if outcome.is_ok() { began } else { Instant::now() }, outcome.clone()));
                outcome?;
            }
        }
        Ok(self.known(ask))
    }

    pub(super) fn histories(&self, topics: Vec<String>) -> Result<BTreeMap<String, Vec<Registered>>> {
        self.current(|catalog| {
            let claimed_at = locked(&self.claimed_at);
            let history = |topic: String| {
                let versions = catalog.versions(&format!("{topic}-value")).into_iter();
                (topic, versions.map(|it| (it.id, claimed_at.get(&it.id).copied(), it.schema)).collect())
            };
            topics.into_iter().map(history).collect()
        })
    }

    pub(super) fn register(&self, subject: &str, text: &str) -> Result<u32> {
        let mut log = self.log();
        if !log.fit_for_claims {
            log.topic_id = log.cluster.internal_topic(&self.topic, &[])?.id;
            self.catch_up(&mut log)?;
            log.fit_for_claims = true;
        }
        loop {
            match self.known(|catalog| catalog.id_or_claim(subject, text)) {
                Ok(id) => return Ok(id),
                Err(claim) => self.claim(&mut log, claim)?,
            }
        }
    }

    fn claim(&self, log: &mut Log, claim: Claim) -> Result<()> {
        // Compaction keeps one record a key, and must remove no claim: even a repeated one holds a place in the order.
        let mut nonce = [0; 12];
        openssl::rand::rand_bytes(&mut nonce).map_err(|error| Error::retry(format!("no random numbers: {error}")))?;
        let key = format!("{}-{}", claim.id, hex::encode(nonce));
        let appender = match &log.appender {
            Some(appender) => appender,
            None => log.appender.insert(log.cluster.appender()?),
        };
        let offset = appender.append(&self.topic, key.as_bytes(), &claim.to_bytes())?;
        if offset == log.next {
            self.change(|catalog| catalog.apply(claim));
            log.next += 1;
        } else if self.catch_up(log)? == Continuity::Lost || log.next <= offset {
            // Starting again registers the schemas in use once more.
            return Err(Error::retry(format!("topic {} has lost the schemas that it held", self.topic)));
        }
        Ok(())
    }

    fn catch_up(&self, log: &mut Log) -> Result<Continuity> {
        let offset = |place| log.cluster.offset(&self.topic, 0, place, Isolation::Uncommitted);
        let (id, start, end) = match log.cluster.describe(&[&self.topic])?.remove(0) {
            Some(topic) => (topic.id, offset(Place::Earliest)?, offset(Place::Latest)?),
            None => (None, 0, 0),
        };
        let lost = log.next > 0 && (id != log.topic_id || end < log.next);
        if lost {
            tracing::warn!("topic {} was deleted, and the schemas in it are gone", self.topic);
            self.change(Catalog::clear);
            log.next = 0;
        }
        // One broker may not know yet of a topic that was just made.
        log.topic_id = id.or(log.topic_id.take());
        log.cluster.clone().read_committed(&self.topic, 0, log.next.max(start), end, |record| {
            self.replay(record)?;
            log.next = record.offset() + 1;
            Ok(())
        })?;
        log.next = end;
        Ok(if lost { Continuity::Lost } else { Continuity::Kept })
    }

    fn replay(&self, record: &Record) -> Result<()> {
        let (topic, offset) = (&self.topic, record.offset());
        match Claim::from_bytes(record.value().unwrap_or_default()) {
            Ok(claim) => {
                let at = record.timestamp().and_then(|millis| Timestamp::from_millisecond(millis).ok());
                let at = at.filter(|_| self.known(Catalog::keeps_texts));
                at.map(|at| *locked(&self.claimed_at).entry(claim.id).or_insert(at));
                self.change(|catalog| catalog.apply(claim));
            }
            Err(Unreadable::Foreign) => {
                tracing::warn!("offset {offset} of topic {topic} holds no schema, and is passed over")
            }
            Err(Unreadable::Newer(format)) => {
                return Err(Error::stop(
                    format!("offset {offset} of topic {topic} is in format {format}, which a newer cdcPublisher wrote"),
                    "upgrade this one, or give it another registry.topic",
                ));
            }
        }
        Ok(())
    }

    fn known<T>(&self, ask: impl FnOnce(&Catalog) -> T) -> T {
        ask(&self.catalog.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn change(&self, change: impl FnOnce(&mut Catalog)) {
        change(&mut self.catalog.write().unwrap_or_else(PoisonError::into_inner));
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(PartialEq)]
enum Continuity {
    Kept,
    /// The topic is not the one that was read before.
    Lost,
}
