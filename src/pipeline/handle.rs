//! How other threads reach a running pipeline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::Wish;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::model::TableName;
use crate::reader::Order;

const WISH_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Handle {
    pub(super) stopped: Cancel,
    draining: Arc<AtomicBool>,
    wishes: (Sender<Asked>, Receiver<Asked>),
}

pub(super) struct Asked {
    pub wish: Wish,
    pub verdict: Sender<Result<Vec<TableName>>>,
    pub saved: Sender<()>,
}

impl Default for Handle {
    fn default() -> Self {
        Self { stopped: Cancel::default(), draining: Arc::default(), wishes: crossbeam_channel::bounded(0) }
    }
}

impl Handle {
    /// Has the Kafka transaction in hand finished, and then the pipeline.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// Has the pipeline catch up, and then stop.
    pub fn drain(&self) {
        self.draining.store(true, Relaxed);
    }

    /// Returns the tables concerned once the wish is in the checkpoint.
    pub fn wish(&self, wish: Wish) -> Result<Vec<TableName>> {
        let ((verdict, judged), (saved, committed)) = (crossbeam_channel::bounded(1), crossbeam_channel::bounded(1));
        let not_streaming = || {
            Error::stop(
                "the publisher is not streaming, and has not taken the request",
                "see `cdcPublisher status`, and ask again; a standby's requests go to the instance that publishes",
            )
        };
        self.wishes.0.send_timeout(Asked { wish, verdict, saved }, WISH_PATIENCE).map_err(|_| not_streaming())?;
        let tables = judged.recv().map_err(|_| not_streaming())??;
        committed.recv().map(|()| tables).map_err(|_| not_streaming())
    }

    pub(super) fn order(&self) -> Order {
        match (self.stopped.is_cancelled(), self.draining.load(Relaxed)) {
            (true, _) => Order::Stop,
            (false, true) => Order::Drain,
            (false, false) => Order::GoOn,
        }
    }

    pub(super) fn next_wish(&self) -> Option<Asked> {
        self.wishes.1.try_recv().ok()
    }
}
