//! Waits for an asynchronous client, from any thread.

use std::pin::pin;
use std::time::{Duration, Instant};

use crate::cancel::{Cancel, TICK};
use crate::error::{Error, Result};

pub struct Runtime {
    inner: Option<tokio::runtime::Runtime>,
    pub handle: tokio::runtime::Handle,
    cancel: Cancel,
}

impl Runtime {
    pub fn new(cancel: &Cancel) -> Result<Self> {
        let inner =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("store").enable_all().build();
        let inner = inner.map_err(|error| Error::retry(format!("cannot start the store's threads: {error}")))?;
        Ok(Self { handle: inner.handle().clone(), inner: Some(inner), cancel: cancel.clone() })
    }

    /// For work that has timeouts of its own.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.wait_for(Duration::MAX, work)?.ok_or_else(Error::cancelled)
    }

    /// None if the time has run out.
    pub fn wait_for<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Result<Option<T>> {
        let (mut work, began) = (pin!(work), Instant::now());
        while began.elapsed() < timeout {
            self.cancel.check()?;
            if let Ok(done) = self.handle.block_on(async { tokio::time::timeout(TICK, &mut work).await }) {
                return Ok(Some(done));
            }
        }
        Ok(None)
    }
}

impl Drop for Runtime {
    /// Does not wait for a look-up or a login that hangs.
    fn drop(&mut self) {
        if let Some(inner) = self.inner.take() {
            inner.shutdown_background();
        }
    }
}
