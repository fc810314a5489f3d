//! Bounds the bytes that wait between two threads.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::cancel::{Cancel, TICK, locked};
use crate::error::Result;

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: Mutex<usize>,
    freed: Condvar,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: Mutex::new(0), freed: Condvar::new() })
    }

    /// Waits for room. More than the whole limit is let through alone.
    pub fn take(self: &Arc<Self>, bytes: usize, cancel: &Cancel) -> Result<Share> {
        let mut used = locked(&self.used);
        while *used > 0 && *used + bytes > self.limit {
            cancel.check()?;
            used = self.freed.wait_timeout(used, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        *used += bytes;
        Ok(Share { budget: self.clone(), bytes })
    }

    pub fn used(&self) -> usize {
        *locked(&self.used)
    }
}

/// Bytes that go back to their budget when this is dropped.
#[derive(Debug)]
pub struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Share {
    /// Corrects an estimate, without waiting.
    pub fn resize(&mut self, bytes: usize) {
        let mut used = locked(&self.budget.used);
        *used = *used - self.bytes + bytes;
        self.bytes = bytes;
        self.budget.freed.notify_all();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_waits_and_what_never_fits_goes_alone() {
        let (budget, gives_up) = (Budget::new(10), Cancel::default());
        gives_up.cancel();
        let first = budget.take(6, &gives_up).unwrap();
        assert!(budget.take(5, &gives_up).is_err());
        drop(first);
        let _large = budget.take(100, &gives_up).unwrap();
        assert!(budget.take(1, &gives_up).is_err());
    }
}
