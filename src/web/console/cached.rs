//! An answer that takes a server to get. However many ask, it is fetched by one thread, and only while somebody looks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::error::{Error, Result};

const FRESH_FOR: Duration = Duration::from_secs(3);
/// One that is slow to fetch is kept for so many times as long as that took.
const REST: u32 = 20;
/// Then an older answer is given, if there is one.
const TIMEOUT: Duration = Duration::from_secs(2);

/// With the time until which it holds.
type Answer<T> = Option<(Result<Arc<T>>, Instant)>;

pub struct Cached<T> {
    answer: watch::Sender<Answer<T>>,
    is_fetching: Arc<AtomicBool>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { answer: watch::Sender::new(None), is_fetching: Arc::default() }
    }
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub async fn get(&self, fetch: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Arc<T>> {
        let mut seen = self.answer.subscribe();
        let is_fresh = seen.borrow_and_update().as_ref().is_some_and(|(_, until)| Instant::now() < *until);
        if !is_fresh && !self.is_fetching.swap(true, SeqCst) {
            let (answer, is_fetching, began) = (self.answer.clone(), self.is_fetching.clone(), Instant::now());
            std::thread::spawn(move || {
                let fetched = fetch().map(Arc::new);
                let rest = if fetched.is_ok() { began.elapsed() * REST } else { Duration::ZERO };
                answer.send_replace(Some((fetched, Instant::now() + rest.clamp(FRESH_FOR, FRESH_FOR * REST))));
                is_fetching.store(false, SeqCst);
            });
        }
        if !is_fresh {
            let _ = tokio::time::timeout(TIMEOUT, seen.changed()).await;
        }
        let answer = seen.borrow().as_ref().map(|(answer, _)| answer.clone());
        answer.unwrap_or_else(|| Err(Error::retry("the servers have not answered yet")))
    }
}
