//! A one-way flag that calls off blocking work. Every wait in the program looks at one at least each `TICK`.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::error::{Error, Result};

pub const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<(Mutex<Option<Error>>, Condvar)>);

impl Cancel {
    pub fn cancel(&self) {
        self.fail(Error::cancelled());
    }

    /// Cancels because of an error. The first reason is kept, since later ones follow from it.
    pub fn fail(&self, reason: Error) {
        locked(&self.0.0).get_or_insert(reason);
        self.0.1.notify_all();
    }

    pub fn reason(&self) -> Option<Error> {
        locked(&self.0.0).clone()
    }

    pub fn is_cancelled(&self) -> bool {
        locked(&self.0.0).is_some()
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Sleeps, and fails as soon as the flag is raised.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        drop(self.0.1.wait_timeout_while(locked(&self.0.0), time, |reason| reason.is_none()));
        self.check()
    }
}

/// Locks without minding poison: a panic on any thread ends the whole process.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
