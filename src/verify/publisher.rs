//! Watches the publisher through its checkpoint, wherever it runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Purpose;
use crate::checkpoint::{Phase, Saved, Store};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::kafka::Cluster;
use crate::model::{LogOffset, TableName};
use crate::reader::snapshot::Database;
use crate::stats::units;

/// How long the checkpoint of a running publisher may stand still.
const TIMEOUT: Duration = Duration::from_secs(120);
const LOG_AFTER: Duration = Duration::from_secs(5);

pub struct Publisher<'a> {
    pub settings: &'a Settings,
    pub purpose: Purpose<'a>,
    pub cluster: Cluster,
    pub database: Arc<dyn Database>,
    pub runs_here: &'a dyn Fn() -> Result<bool>,
}

pub struct Awaited {
    pub saved: Saved,
    /// False if the publisher does not run, and has not got there.
    pub reached: bool,
}

impl Publisher<'_> {
    pub fn saved(&self) -> Result<Saved> {
        Store::peek(self.settings.for_store(), &self.cluster)?.ok_or_else(|| {
            Error::stop(
                format!("publisher {} has no checkpoint", self.settings.name),
                "start it once first; with checkpoint.store = \"file\", run this where the publisher runs",
            )
        })
    }

    pub fn reach(&self, place: LogOffset) -> Result<Awaited> {
        let tokens = crate::reader::source(&self.settings.reader).tokens();
        self.until("to catch up", |saved| {
            saved.checkpoint.phase == Phase::Streaming && saved.checkpoint.place(tokens).offset >= place
        })
    }

    /// A table whose snapshots follow one another without end is not waited for.
    pub fn finish_snapshots(&self, tables: &[TableName]) -> Result<Awaited> {
        let mut first = None;
        self.until("to finish its copies", |saved| {
            let first = first.get_or_insert_with(|| saved.tables.clone());
            tables.iter().filter_map(|table| saved.tables.get(table).zip(first.get(table))).all(|(now, then)| {
                now.snapshot.is_none() || !now.is_published() || now.round.wrapping_sub(then.round) > 2
            })
        })
    }

    pub fn until(&self, what: &str, mut done: impl FnMut(&Saved) -> bool) -> Result<Awaited> {
        let (start, cancel) = (Instant::now(), self.cluster.cancel());
        let Settings { reader, poll, .. } = self.settings;
        let timeout =
            TIMEOUT + if reader.polls() { poll.every + poll.delay.unwrap_or_default() } else { Duration::ZERO };
        let (mut moved, mut told) = ((start, None), false);
        loop {
            // Asked first, so that the last checkpoint of a publisher that has just ended is seen.
            let runs = (self.runs_here)()? || self.database.is_streamed(cancel)?;
            let saved = self.saved()?;
            let reached = done(&saved);
            if reached || !runs {
                return Ok(Awaited { saved, reached });
            }
            if moved.1 != Some(saved.checkpoint.rank()) {
                moved = (Instant::now(), Some(saved.checkpoint.rank()));
            } else if moved.0.elapsed() > timeout {
                let still = units::time(timeout.as_secs_f64());
                return Err(Error::stop(
                    format!("waiting for the publisher {what}: its checkpoint has not moved for {still}"),
                    "`cdcPublisher status` says what holds it up",
                ));
            }
            if start.elapsed() > LOG_AFTER && !std::mem::replace(&mut told, true) {
                self.purpose.progress(format_args!("waiting for the publisher {what}"));
            }
            cancel.sleep((start.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(2)))?;
        }
    }
}
