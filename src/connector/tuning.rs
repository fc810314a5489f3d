//! The producer's client settings, and the limits that follow from them.

use std::time::Duration;

use rdkafka::ClientConfig;

use super::{RetryState, repeats};
use crate::config::{Delivery, ProducerSettings};
use crate::kafka::Cluster;

/// What the client allocates for a message, beside its key and value.
pub const OVERHEAD: usize = 512;

/// The client's limits on the requests that a connection has under way, and on those that it prepares ahead.
pub const PIPELINING: [&str; 2] = ["max.in.flight.requests.per.connection", "queue.buffering.backpressure.threshold"];

pub struct Tuning {
    pub config: ClientConfig,
    pub transactional: bool,
    pub transaction_timeout: Duration,
    pub largest_message: usize,
    pub largest_batch: usize,
    /// The usual limit, and the one beside a stage.
    pub queue_limits: [usize; 2],
    /// Whether more requests may be under way than the client allows by itself.
    pub pipelines: bool,
    /// The codec is the publisher's choice, not the user's.
    pub may_drop_compression: bool,
}

impl Tuning {
    pub fn new(settings: ProducerSettings<'_>, cluster: &Cluster, retry_state: &RetryState) -> Self {
        let transactional = settings.connector.delivery == Delivery::Guaranteed;
        let mut defaults: Vec<(&str, String)> = [
            ("enable.idempotence", "true"),
            ("compression.type", if retry_state.is_compression_refused() { "none" } else { "lz4" }),
            // Nothing is visible before the commit, which flushes, so a batch may as well fill up.
            ("linger.ms", if transactional { "500" } else { "2" }),
            // Just within what a topic takes by default.
            ("batch.size", "960000"),
            // The client allocates the product of these for each request, if so much is queued.
            ("batch.num.messages", "5000"),
            ("message.copy.max.bytes", "256"),
            // The topic's limit decides.
            ("message.max.bytes", "1000000000"),
        ]
        .map(|(name, value)| (name, value.into()))
        .into();
        if transactional {
            defaults.extend([
                ("transactional.id", settings.connector.transactional_id.clone()),
                ("transaction.timeout.ms", retry_state.transaction_timeout().as_millis().to_string()),
                ("debug", repeats::DEBUG.into()),
            ]);
        }
        let mut config = cluster.producer_config(&defaults);
        let number = |config: &ClientConfig, name, default| {
            config.get(name).and_then(|text| text.parse().ok()).unwrap_or(default)
        };
        let largest_batch = number(&config, "batch.size", 0).min(retry_state.largest_batch()).max(1);
        config.set("batch.size", largest_batch.to_string());
        // The client fails a message when its queue is full, so the queue is bounded by the producer, which can wait.
        let mut queue_limits = [settings.memory_limit / 4, settings.memory_limit / 8];
        for (name, weight) in [("queue.buffering.max.kbytes", 1024), ("queue.buffering.max.messages", OVERHEAD)] {
            let most = number(&config, name, usize::MAX).saturating_mul(weight).max(1 << 16);
            queue_limits = queue_limits.map(|limit| limit.min(most));
            config.set(name, i32::MAX.to_string());
        }
        Self {
            transactional,
            transaction_timeout: Duration::from_millis(number(&config, "transaction.timeout.ms", 60_000) as u64),
            largest_message: number(&config, "message.max.bytes", usize::MAX),
            largest_batch,
            queue_limits,
            pipelines: transactional && PIPELINING.iter().all(|name| config.get(name).is_none()),
            may_drop_compression: !retry_state.is_compression_refused()
                && cluster.producer_config(&[]).get("compression.type").is_none(),
            config,
        }
    }
}
