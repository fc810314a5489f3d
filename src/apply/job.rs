//! The target, as the job that a service runs.

use std::sync::{Arc, Once};
use std::time::Duration;

use serde_json::Value;

use super::attempt::Attempt;
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::service::{Job, LiveSettings, Shutdown};
use crate::stats::{Stats, View};
use crate::target::{self, LeaderLock, in_own_words};

pub struct Applier {
    settings: Arc<LiveSettings>,
    stats: Arc<Stats>,
    shutdown: Shutdown,
    announced: Once,
    #[cfg(feature = "lake")]
    barrier: super::lake::Barrier,
}

impl Applier {
    pub fn new(settings: &Arc<LiveSettings>, stats: &Arc<Stats>, shutdown: &Shutdown) -> Self {
        stats.count_for_target();
        Self {
            settings: settings.clone(),
            stats: stats.clone(),
            shutdown: shutdown.clone(),
            announced: Once::new(),
            #[cfg(feature = "lake")]
            barrier: Default::default(),
        }
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.get()
    }
}

impl Job for Applier {
    type LeaderLock = Box<dyn LeaderLock>;
    type Request = Value;

    fn take_lock(&self, cancel: &Cancel, busy: &mut dyn FnMut(Duration) -> Result<()>) -> Result<Self::LeaderLock> {
        let (stats, settings) = (self.stats.clone(), self.settings());
        let answered = Box::new(move || stats.source_answered());
        target::take_lock(&settings, super::section(&settings)?, cancel, busy, answered).map_err(in_own_words)
    }

    fn renew_lock(&self, lock: &mut Self::LeaderLock, cancel: &Cancel) -> Result<bool> {
        Ok(lock.guard(cancel).is_ok())
    }

    fn on_standby(&self) {
        tracing::info!("another instance of {} is writing: waiting as its standby", self.settings().name);
    }

    fn attempt(&self, lock: &mut Self::LeaderLock, cancel: &Cancel, started: &dyn Fn()) -> Result<()> {
        let (settings, Self { stats, shutdown, .. }) = (&self.settings(), self);
        let on_start = || {
            started();
            self.settings.started();
            let topics: Vec<_> = settings.consumer.topics.iter().map(|pattern| pattern.text()).collect();
            self.announced.call_once(|| tracing::info!("applying topics {}", topics.join(", ")));
        };
        let attempt = Attempt { settings, stats, shutdown, cancel };
        let section = super::section(settings)?;
        #[cfg(feature = "lake")]
        if section.is_lake() {
            return super::lake::run(&attempt, &**lock, &self.barrier, &on_start);
        }
        let database = target::open(&settings.target_connection(section), cancel);
        database.and_then(|it| super::database::run(&attempt, &*it, &**lock, &on_start)).map_err(in_own_words)
    }

    fn outlive(&self, error: Error) -> Error {
        self.settings.outlive(error)
    }

    fn restart_reason(&self) -> Option<&'static str> {
        // A target takes in no rules while it runs, but the look has `status` tell of the edit.
        self.settings.has_new_table_rules();
        None
    }

    fn reload(&self, _: Option<&mut Self::LeaderLock>) -> bool {
        self.settings.reload().is_some()
    }

    fn answer(&self, _: Value) -> Result<Value> {
        Err(Error::settings("this is a target, and that needs a publisher", "name the publisher's settings file"))
    }

    fn exit_warning(&self, _: &View) -> Option<String> {
        None
    }
}
