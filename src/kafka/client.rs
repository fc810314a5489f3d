//! The client behind administration and reading. It belongs to no consumer group, so it needs no rights on one,
//! finds no coordinator, and has nothing to say to the brokers when it ends.

use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafka;

use super::faults::Complaints;
use crate::cancel::TICK;
use crate::error::{Error, Result};

/// Holds a client, and ends it on a thread of its own: librdkafka waits for its threads, which may hang in a look-up.
pub struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Detached<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send + 'static> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only drop takes the client")
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        // If no thread can be had, the closure is dropped here, and the client with it.
        let _ = thread::Builder::new().name("kafka-close".into()).spawn(move || drop(client));
    }
}

/// Runs a call that cannot be interrupted on a thread of its own, and leaves it behind when `go_on` fails.
pub(super) fn supervise<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
    mut go_on: impl FnMut() -> Result<()>,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .name("kafka-call".into())
        .spawn(move || drop(sender.send(call())))
        .map_err(|error| Error::retry(format!("cannot start a thread: {error}")))?;
    loop {
        match receiver.recv_timeout(TICK) {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Timeout) => go_on()?,
            Err(RecvTimeoutError::Disconnected) => panic!("a call to the Kafka client panicked"),
        }
    }
}

pub(super) struct Client(Detached<BaseConsumer<Complaints>>);

impl Client {
    pub fn new(config: &ClientConfig) -> KafkaResult<Self> {
        Ok(Self(Detached::new(config.create_with_context(Complaints::default())?)))
    }

    pub fn inner(&self) -> &BaseConsumer<Complaints> {
        &self.0
    }

    pub fn native(&self) -> *mut RDKafka {
        self.0.client().native_ptr()
    }

    /// Takes in the log lines and errors that wait in the client's main queue.
    pub fn complaints(&self) -> &Complaints {
        let complaints: &Complaints = self.0.context();
        loop {
            let before = complaints.count();
            self.0.poll(Duration::ZERO);
            if complaints.count() == before {
                return complaints;
            }
        }
    }
}
