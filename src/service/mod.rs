//! What runs any job: it waits as a standby for the job's lock, starts attempts, and retries after faults.
//!
//! It knows no database and no Kafka. `cli/shell.rs` puts the signals, the control socket and the HTTP port around it.

mod live_settings;
mod shutdown;
mod supervisor;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use live_settings::LiveSettings;
pub use shutdown::Shutdown;
pub use supervisor::Supervisor;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::stats::View;

/// Work that goes on from a checkpoint, and of which only one instance may run at a time.
pub trait Job: Send + Sync + 'static {
    /// What the instance that does the work keeps from one attempt to the next.
    type LeaderLock;
    /// What a command can ask of this job, beside its statistics and a stop.
    type Request: DeserializeOwned;

    /// While another instance has the lock, `busy` is called with the time waited, and may give up.
    fn take_lock(&self, cancel: &Cancel, busy: &mut dyn FnMut(Duration) -> Result<()>) -> Result<Self::LeaderLock>;

    /// Has `cancel` raised if the lock is lost from now on. False if it is lost already.
    fn renew_lock(&self, lock: &mut Self::LeaderLock, cancel: &Cancel) -> Result<bool>;

    /// Is called once when this instance begins to wait for another.
    fn on_standby(&self);

    /// One run from the checkpoint, until it is shut down or fails. It calls `started` when start-up is over.
    fn attempt(&self, lock: &mut Self::LeaderLock, cancel: &Cancel, started: &dyn Fn()) -> Result<()>;

    /// Is given the error that has ended an attempt, and may return one that does not end the job.
    fn outlive(&self, error: Error) -> Error {
        error
    }

    /// Why the attempt is to be started again, if an edit of the settings calls for that. It is asked once a second.
    fn restart_reason(&self) -> Option<&'static str>;

    /// Between attempts: takes in the secrets, and the edits that need no restart. False if they cannot be read.
    fn reload(&self, lock: Option<&mut Self::LeaderLock>) -> bool;

    fn answer(&self, request: Self::Request) -> Result<Value>;

    /// What an operator must know of the job while it does not run.
    fn exit_warning(&self, view: &View) -> Option<String>;
}
