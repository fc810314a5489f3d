//! Finds out whether the client has sent a commit request more than once, which it tells only its debug log.
//!
//! Invariant: the log's lines come in order, so once the end of a commit is heard, so are all its requests. If a later
//! client words either line differently, no commit counts as sent once: that is slow, and safe.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::cancel::locked;

/// The client's `debug` setting that brings both lines.
pub const DEBUG: &str = "eos,protocol";
const REQUEST: &str = "Sent EndTxnRequest";
const END: &str = "CommitNotAcked -> Ready";
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Repeats {
    heard: Mutex<Heard>,
    ended: Condvar,
}

#[derive(Default)]
struct Heard {
    requests: u32,
    ended: bool,
}

impl Repeats {
    pub fn hear(&self, line: &str) {
        if line.contains(REQUEST) {
            locked(&self.heard).requests += 1;
        } else if line.ends_with(END) {
            locked(&self.heard).ended = true;
            self.ended.notify_all();
        }
    }

    /// To be called once after each commit that has succeeded.
    pub fn was_sent_once(&self) -> bool {
        let waited = self.ended.wait_timeout_while(locked(&self.heard), PATIENCE, |heard| !heard.ended);
        let Heard { requests, ended } = std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0);
        ended && requests == 1
    }
}
