//! The threads that read chunks, and what they share: connections, a byte budget and the rate limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::{Chunk, ChunkQuery, Database, Read, Tables};
use crate::budget::{Budget, Share};
use crate::cancel::{Cancel, locked};
use crate::config::{self, Settings};
use crate::error::{Error, Result};
use crate::model::{RowKey, SnapshotProgress, TableName};
use crate::rate::RateLimit;

/// The first chunk is small, since nothing is known of the rows' width yet.
const FIRST_ROWS: usize = 1000;
const KEYS_A_CHUNK: usize = 256;
/// A connection that nothing has needed for this long is closed.
const KEEP_IDLE: Duration = Duration::from_secs(5);

pub struct Context {
    database: Arc<dyn Database>,
    pub(super) settings: config::Snapshot,
    /// Chunks may take this much, and the changes that patch them as much again.
    pub(super) memory: usize,
    budget: Arc<Budget>,
    idle: Mutex<Vec<(Box<dyn Tables>, Instant)>>,
    rate: Option<RateLimit>,
    pub(super) warn_lag: Duration,
    /// The whole run's.
    pub(super) cancel: Cancel,
}

pub enum Task {
    /// Reads one row, for the table's version at the truncate that comes before its snapshot.
    Probe,
    Rows(SnapshotProgress),
    Keys(Vec<RowKey>),
}

pub enum Delivery {
    Chunk { chunk: Box<Chunk>, keys: Vec<RowKey>, last: bool, _share: Share },
    NotNow,
    Keyless,
    Failed(Error),
}

/// Stops its thread when it is dropped.
pub struct Worker {
    pub deliveries: Receiver<Delivery>,
    thread: JoinHandle<()>,
    awaits_writers: Arc<AtomicBool>,
    cancel: Cancel,
}

impl Context {
    pub fn new(database: Arc<dyn Database>, settings: &Settings, cancel: &Cancel) -> Self {
        let memory = settings.memory_limit / 4;
        Self {
            database,
            settings: settings.snapshot.clone(),
            memory,
            budget: Budget::new(memory),
            idle: Mutex::default(),
            rate: settings.snapshot.max_rows_per_second.map(RateLimit::new),
            warn_lag: settings.status.warn_lag,
            cancel: cancel.clone(),
        }
    }

    fn borrow(&self) -> Result<Box<dyn Tables>> {
        self.close_idle();
        let idle = locked(&self.idle).pop();
        idle.map_or_else(|| self.database.connect(&self.cancel), |(tables, _)| Ok(tables))
    }

    pub(super) fn close_idle(&self) {
        locked(&self.idle).retain(|(_, since)| since.elapsed() < KEEP_IDLE);
    }

    pub(super) fn most_rows(&self) -> usize {
        self.settings.chunk_rows.min(self.rate.as_ref().map_or(usize::MAX, RateLimit::burst))
    }

    /// Waits until the rate limit has made up for `rows`.
    pub(super) fn pay(&self, rows: usize, cancel: &Cancel) -> Result<()> {
        self.rate.as_ref().map_or(Ok(()), |rate| rate.pay(rows, cancel))
    }
}

impl Worker {
    /// The table's streamed changes must be noted from before this call.
    pub fn start(context: &Arc<Context>, table: &TableName, task: Task) -> Self {
        let ((out, deliveries), cancel) = (crossbeam_channel::unbounded(), Cancel::default());
        let awaits_writers = Arc::<AtomicBool>::default();
        let reading = Reading {
            context: context.clone(),
            table: table.clone(),
            out,
            awaits_writers: awaits_writers.clone(),
            cancel: cancel.clone(),
        };
        let thread = std::thread::spawn(move || {
            if let Err(error) = reading.run(task) {
                let _ = reading.out.send(Delivery::Failed(error));
            }
        });
        Self { deliveries, thread, awaits_writers, cancel }
    }

    pub fn awaits_writers(&self) -> bool {
        self.awaits_writers.load(Ordering::Relaxed)
    }

    pub fn is_reading(&self) -> bool {
        !self.thread.is_finished()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

struct Reading {
    context: Arc<Context>,
    table: TableName,
    out: Sender<Delivery>,
    awaits_writers: Arc<AtomicBool>,
    cancel: Cancel,
}

impl Reading {
    fn run(&self, task: Task) -> Result<()> {
        let mut tables = self.context.borrow()?;
        match task {
            Task::Probe => {
                let query = ChunkQuery::After { bookmark: None, filter: None, limit: 1 };
                if let Some((chunk, _share)) = self.read(&mut tables, &query)? {
                    self.deliver(Delivery::Chunk { chunk, keys: Vec::new(), last: true, _share })?;
                }
            }
            Task::Rows(snapshot) => self.rows(&mut tables, snapshot)?,
            Task::Keys(keys) => self.keys(&mut tables, &keys)?,
        }
        locked(&self.context.idle).push((tables, Instant::now()));
        Ok(())
    }

    fn rows(
        &self,
        tables: &mut Box<dyn Tables>,
        SnapshotProgress { filter, mut after, .. }: SnapshotProgress,
    ) -> Result<()> {
        self.await_writers(tables)?;
        let most = self.context.most_rows();
        let mut limit = FIRST_ROWS.min(most);
        loop {
            let query = ChunkQuery::After { bookmark: after.as_ref(), filter: filter.as_deref(), limit };
            let Some((chunk, _share)) = self.read(tables, &query)? else { return Ok(()) };
            let (rows, bytes) = (chunk.rows.count(), chunk.rows.size());
            let last = rows < limit && !chunk.cut_short;
            after.clone_from(&chunk.bookmark);
            self.deliver(Delivery::Chunk { chunk, keys: Vec::new(), last, _share })?;
            self.context.pay(rows, &self.cancel)?;
            if last {
                return Ok(());
            }
            // Well short of the byte limit, since reaching that costs the connection.
            limit = (self.chunk_bytes() * 3 / 4 / (bytes / rows).max(1)).clamp(1, most);
        }
    }

    fn keys(&self, tables: &mut Box<dyn Tables>, keys: &[RowKey]) -> Result<()> {
        self.await_writers(tables)?;
        let mut groups = keys.chunks(KEYS_A_CHUNK).peekable();
        while let Some(keys) = groups.next() {
            let Some((chunk, _share)) = self.read(tables, &ChunkQuery::Keys(keys))? else { break };
            self.deliver(Delivery::Chunk { chunk, keys: keys.into(), last: groups.peek().is_none(), _share })?;
        }
        Ok(())
    }

    fn await_writers(&self, tables: &mut Box<dyn Tables>) -> Result<()> {
        self.awaits_writers.store(true, Ordering::Relaxed);
        tables.await_writers(&self.table, &self.cancel)?;
        self.awaits_writers.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Each thread can read a chunk while another of its own waits, as far as eight chunks go.
    fn chunk_bytes(&self) -> usize {
        self.context.memory / (2 * self.context.settings.threads).clamp(4, 8)
    }

    /// None if the table cannot be read so, which has then been delivered.
    fn read(&self, tables: &mut Box<dyn Tables>, query: &ChunkQuery<'_>) -> Result<Option<(Box<Chunk>, Share)>> {
        self.cancel.check()?;
        let mut share = self.context.budget.take(self.chunk_bytes(), &self.cancel)?;
        match tables.read_chunk(&self.table, query, self.chunk_bytes())? {
            Read::Chunk(chunk) => {
                share.resize(chunk.rows.size());
                if chunk.cut_short {
                    *tables = self.context.borrow()?;
                }
                Ok(Some((chunk, share)))
            }
            Read::NotNow => self.deliver(Delivery::NotNow).map(|()| None),
            Read::Keyless => self.deliver(Delivery::Keyless).map(|()| None),
        }
    }

    fn deliver(&self, delivery: Delivery) -> Result<()> {
        self.out.send(delivery).map_err(|_| Error::cancelled())
    }
}
