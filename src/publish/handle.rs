//! How other threads reach a running pipeline.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::TableRequest;
use crate::cancel::{Cancel, TICK, locked};
use crate::config::{self, Settings};
use crate::error::{Error, Result};
use crate::model::{TableName, TableState};
use crate::reader::RunRequest;
use crate::service::Shutdown;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Handle {
    shutdown: Shutdown,
    requests: (Sender<PendingRequest>, Receiver<PendingRequest>),
    /// The audit's settings, if a drain waits for the audits that are due.
    pub(super) awaited_audits: Option<config::Audit>,
    streaming: Arc<Mutex<Streaming>>,
    pub(super) rules_version: Arc<AtomicU64>,
}

/// What the auditor needs to know of the attempt that streams.
#[derive(Default)]
struct Streaming {
    settings: Option<Arc<Settings>>,
    /// Without their keys, storage and placement.
    tables: BTreeMap<TableName, TableState>,
}

pub(super) struct PendingRequest {
    pub request: TableRequest,
    pub verdict: Sender<Result<Vec<TableName>>>,
    pub saved: Sender<()>,
}

pub fn not_streaming() -> Error {
    Error::stop(
        "the publisher is not streaming, and has not taken the request",
        "see `cdcPublisher status`, and ask again; a standby's requests go to the instance that publishes",
    )
}

impl Handle {
    /// If `shutdown` drains from the start, it waits for the audits that `audit` makes due.
    pub fn new(shutdown: &Shutdown, audit: &config::Audit) -> Self {
        let (awaited_audits, streaming) = (shutdown.is_draining().then(|| audit.clone()), Arc::default());
        Self {
            shutdown: shutdown.clone(),
            requests: crossbeam_channel::bounded(0),
            awaited_audits,
            streaming,
            rules_version: Arc::default(),
        }
    }

    /// The settings in force, while the pipeline streams.
    pub fn settings(&self) -> Option<Arc<Settings>> {
        locked(&self.streaming).settings.clone()
    }

    /// Rises before other rules for the tables come into force.
    pub fn rules_version(&self) -> u64 {
        self.rules_version.load(SeqCst)
    }

    /// Looks at the published tables' latest states, which need not be in the checkpoint yet.
    pub fn with_tables<T>(&self, look: impl FnOnce(&BTreeMap<TableName, TableState>) -> T) -> T {
        look(&locked(&self.streaming).tables)
    }

    pub(super) fn set_streaming(&self, settings: Option<Arc<Settings>>) {
        *locked(&self.streaming) = Streaming { settings, tables: BTreeMap::new() };
    }

    pub(super) fn set_table(&self, table: &TableName, state: &TableState) {
        let tables = &mut locked(&self.streaming).tables;
        if !state.is_published() {
            tables.remove(table);
            return;
        }
        let brief = TableState {
            followed: true,
            snapshot: state.snapshot.as_ref().map(|_| Default::default()),
            suspect: state.suspect.clone(),
            suspicions: state.suspicions,
            deletes_due: state.deletes_due,
            audit_wanted: state.audit_wanted,
            audit: state.audit.clone(),
            ..TableState::default()
        };
        tables.insert(table.clone(), brief);
    }

    /// Returns the tables concerned once the request is in the checkpoint.
    pub fn request(&self, request: TableRequest) -> Result<Vec<TableName>> {
        self.request_unless(request, &Cancel::default())
    }

    /// As `request`, but gives up waiting for the pipeline to take it when `cancel` is raised.
    pub fn request_unless(&self, request: TableRequest, cancel: &Cancel) -> Result<Vec<TableName>> {
        let ((verdict, judged), (saved, committed)) = (crossbeam_channel::bounded(1), crossbeam_channel::bounded(1));
        let (mut pending, began) = (PendingRequest { request, verdict, saved }, Instant::now());
        while let Err(error) = self.requests.0.send_timeout(pending, TICK) {
            cancel.check()?;
            if began.elapsed() > REQUEST_TIMEOUT {
                return Err(not_streaming());
            }
            pending = error.into_inner();
        }
        let tables = judged.recv().map_err(|_| not_streaming())??;
        committed.recv().map(|()| tables).map_err(|_| not_streaming())
    }

    pub(super) fn order(&self) -> RunRequest {
        match (self.shutdown.is_stopping(), self.shutdown.is_draining()) {
            (true, _) => RunRequest::Stop,
            (false, true) => RunRequest::Drain,
            (false, false) => RunRequest::Continue,
        }
    }

    pub(super) fn next_request(&self) -> Option<PendingRequest> {
        self.requests.1.try_recv().ok()
    }
}
