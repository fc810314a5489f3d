//! Keeps all of a cluster's clients supplied with one OAUTHBEARER token, which a thread renews before it expires.
//!
//! Invariant: a client is in `State::clients` only while it is alive.
//!
//! The wrapper's own callback would fetch a token for each client, only while that is polled, and without extensions.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use rdkafka::bindings as c;
use rdkafka::types::RDKafka;

use super::oauth::{Issuer, Token};
use crate::cancel::locked;
use crate::error::{Error, Result};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub struct Tokens {
    issuer: Issuer,
    /// Names and values in turn.
    extensions: Vec<CString>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    clients: Vec<Native>,
    /// Dropping it ends the thread that renews.
    renewing: Option<mpsc::Sender<()>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Native(*mut RDKafka);

// SAFETY: a librdkafka client may be used from any thread.
unsafe impl Send for Native {}
// SAFETY: as above.
unsafe impl Sync for Native {}

/// To be dropped before its client.
pub struct Subscription(Arc<Tokens>, Native);

impl Drop for Subscription {
    fn drop(&mut self) {
        locked(&self.0.state).clients.retain(|client| *client != self.1);
    }
}

impl Tokens {
    pub fn new(issuer: Issuer, extensions: Vec<CString>) -> Arc<Self> {
        Arc::new(Self { issuer, extensions, state: Mutex::default() })
    }

    /// Fetches a token unless there is one that is still good.
    pub fn prepare(self: &Arc<Self>) -> Result<()> {
        if locked(&self.state).token.as_ref().is_some_and(|token| !token.time_left().is_zero()) {
            return Ok(());
        }
        let mut pause = self.renew()?;
        let (keep, kept) = mpsc::channel();
        let this = Arc::downgrade(self);
        let renew = move || {
            while let (Err(RecvTimeoutError::Timeout), Some(this)) = (kept.recv_timeout(pause), this.upgrade()) {
                pause = this.renew().unwrap_or_else(|error| {
                    tracing::warn!("cannot renew the token for Kafka: {}", error.cause);
                    PAUSE_AFTER_FAILURE
                });
            }
        };
        let thread = thread::Builder::new().name("kafka-token".into());
        thread.spawn(renew).map_err(|error| Error::retry(format!("cannot start a thread: {error}")))?;
        locked(&self.state).renewing = Some(keep);
        Ok(())
    }

    /// # Safety
    /// `client` outlives the subscription.
    pub unsafe fn subscribe(self: &Arc<Self>, client: *mut RDKafka) -> Subscription {
        let mut state = locked(&self.state);
        state.clients.push(Native(client));
        self.hand_out(&state);
        Subscription(self.clone(), Native(client))
    }

    /// Returns the time until it is due again.
    fn renew(&self) -> Result<Duration> {
        let token = self.issuer.fetch()?;
        let pause = (token.time_left() / 3 * 2).max(SHORTEST_PAUSE);
        let mut state = locked(&self.state);
        state.token = Some(token);
        self.hand_out(&state);
        Ok(pause)
    }

    fn hand_out(&self, state: &State) {
        let Some(token) = &state.token else { return };
        let text = CString::new(&*token.text).expect("a token is printable");
        let expires = token.expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let mut extensions: Vec<_> = self.extensions.iter().map(|text| text.as_ptr()).collect();
        for client in &state.clients {
            // SAFETY: the client is alive, and copies the strings. A null error buffer of length 0 is never written.
            // Token and extensions have been checked, so it can refuse only an expired token, which is of no use.
            unsafe {
                c::rd_kafka_oauthbearer_set_token(
                    client.0,
                    text.as_ptr(),
                    expires,
                    c"".as_ptr(),
                    extensions.as_mut_ptr(),
                    extensions.len(),
                    std::ptr::null_mut(),
                    0,
                );
            }
        }
    }
}
