//! The publisher, as the job that a service runs.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::attempt::Attempt;
use super::{Handle, TableRequest};
use crate::cancel::{Cancel, locked};
use crate::checkpoint::{Checkpoint, Phase, TokenFormat};
use crate::config::{Settings, Store};
use crate::connector::RetryState;
use crate::error::{Error, Result};
use crate::reader::{self, LeaderLock};
use crate::service::{Job, LiveSettings};
use crate::stats::{Stats, View};

const MOST_FENCINGS: usize = 5;
const FENCING_SPAN: Duration = Duration::from_secs(120);

pub struct Publisher {
    settings: Arc<LiveSettings>,
    stats: Arc<Stats>,
    handle: Handle,
    retry_state: Arc<RetryState>,
    fencings: Mutex<Vec<Instant>>,
    announced: Once,
}

impl Publisher {
    pub fn new(settings: &Arc<LiveSettings>, stats: &Arc<Stats>, handle: &Handle) -> Self {
        Self {
            settings: settings.clone(),
            stats: stats.clone(),
            handle: handle.clone(),
            retry_state: Arc::default(),
            fencings: Mutex::default(),
            announced: Once::new(),
        }
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.get()
    }

    /// Whoever fences the holder of the lock again and again is no instance of this publisher.
    fn count_fencing(&self) -> Result<()> {
        let mut fencings = locked(&self.fencings);
        fencings.retain(|at| at.elapsed() < FENCING_SPAN);
        fencings.push(Instant::now());
        if fencings.len() < MOST_FENCINGS {
            return Ok(());
        }
        Err(Error::stop(
            format!(
                "another program keeps taking over transactional id {}",
                self.settings().connector.transactional_id
            ),
            "give each publisher a name of its own, and a connector.transactional_id of its own if that is set",
        ))
    }
}

impl Job for Publisher {
    type LeaderLock = Box<dyn LeaderLock>;
    type Request = TableRequest;

    fn take_lock(&self, cancel: &Cancel, busy: &mut dyn FnMut(Duration) -> Result<()>) -> Result<Self::LeaderLock> {
        // The instance that had the lock meanwhile was right to fence this one.
        self.retry_state.take_fenced();
        let settings = self.settings();
        reader::source(&settings.reader).take_lock(&settings, &self.stats, cancel, busy)
    }

    fn renew_lock(&self, lock: &mut Self::LeaderLock, cancel: &Cancel) -> Result<bool> {
        let is_held = lock.renew(cancel);
        if is_held && self.retry_state.take_fenced() {
            self.count_fencing()?;
        }
        Ok(is_held)
    }

    fn on_standby(&self) {
        let settings = self.settings();
        tracing::info!("another instance of {} is publishing: waiting as its standby", settings.name);
        if settings.checkpoint.store == Store::File {
            tracing::warn!("a standby cannot see the other's checkpoint file: set checkpoint.store = \"kafka\"");
        }
    }

    fn attempt(&self, lock: &mut Self::LeaderLock, cancel: &Cancel, started: &dyn Fn()) -> Result<()> {
        let (settings, Self { stats, handle, retry_state, .. }) = (&self.settings(), self);
        let is_new_run = !self.announced.is_completed();
        let outcome =
            Attempt { settings, stats, handle, retry_state, cancel, is_new_run }.run(&mut **lock, |checkpoint| {
                started();
                self.settings.started();
                self.announced.call_once(|| announce(checkpoint, reader::source(&settings.reader).tokens()));
                handle.set_streaming(Some(settings.clone()));
            });
        handle.set_streaming(None);
        outcome
    }

    fn outlive(&self, error: Error) -> Error {
        self.settings.outlive(error)
    }

    fn restart_reason(&self) -> Option<&'static str> {
        self.settings.has_new_table_rules().then_some("the settings choose other tables, or other rules for them")
    }

    fn reload(&self, lock: Option<&mut Self::LeaderLock>) -> bool {
        let Some(has_other_rules) = self.settings.reload() else { return false };
        if has_other_rules {
            self.handle.rules_version.fetch_add(1, SeqCst);
            lock.into_iter().for_each(|lock| lock.forget_tables());
        }
        true
    }

    fn answer(&self, request: TableRequest) -> Result<Value> {
        self.handle.request(request).map(|tables| json!(tables))
    }

    fn exit_warning(&self, view: &View) -> Option<String> {
        let reader = &self.settings().reader;
        reader::source(reader).exit_warning(reader, view)
    }
}

fn announce(checkpoint: &Checkpoint, tokens: &dyn TokenFormat) {
    match checkpoint.phase {
        Phase::Copying => tracing::info!("copying the tables of database {}", checkpoint.source.database),
        Phase::ChoosingStart | Phase::Streaming => {
            tracing::info!("streaming database {} from {}", checkpoint.source.database, checkpoint.place(tokens).text);
        }
    }
}
