//! Answers what commands ask of a running job.

use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};

use super::logging;
use crate::cancel::locked;
use crate::check::{self, Severity};
use crate::config::Source;
use crate::control::{self, AcknowledgedFile, Request};
use crate::error::{Error, Kind, Result};
use crate::service::{Job, LiveSettings, Shutdown};
use crate::stats::{Acknowledgements, Stats};
use crate::web;

pub struct Responder<J> {
    job: Arc<J>,
    source: Source,
    settings: Arc<LiveSettings>,
    stats: Arc<Stats>,
    shutdown: Shutdown,
    /// None until an end is asked for. A stop wins over a restart.
    restarts: Mutex<Option<bool>>,
    /// How the job ended, and its warning for the time that it does not run.
    ending: OnceLock<Result<Option<String>>>,
    file: AcknowledgedFile,
    /// What that holds.
    saved: Mutex<Acknowledgements>,
}

impl<J: Job> Responder<J> {
    pub fn new(
        job: &Arc<J>,
        source: &Source,
        settings: &Arc<LiveSettings>,
        stats: &Arc<Stats>,
        shutdown: &Shutdown,
    ) -> Self {
        let file = AcknowledgedFile::of(&settings.get().state_dir());
        let saved = file.read();
        saved.iter().for_each(|(id, until)| stats.acknowledge(id, Some(*until)));
        Self {
            job: job.clone(),
            source: source.clone(),
            settings: settings.clone(),
            stats: stats.clone(),
            shutdown: shutdown.clone(),
            restarts: Mutex::default(),
            ending: OnceLock::new(),
            file,
            saved: Mutex::new(saved),
        }
    }

    pub fn answer(&self, request: Request) -> Result<Value> {
        match request {
            Request::Stats => Ok(json!(self.stats.view())),
            Request::Settings => Ok(self.settings.get().shown().into()),
            Request::Job(request) => {
                self.job.answer(serde_json::from_value(request).map_err(|_| control::other_version())?)
            }
            Request::Acknowledge { ids, until } => {
                ids.iter().for_each(|id| self.stats.acknowledge(id, until));
                let until = until.map_or("no longer".into(), |at| format!("until {at:.0}"));
                tracing::info!("acknowledged {until}: warning {}", ids.join(", "));
                self.save_acknowledgements().map(|()| Value::Null)
            }
            Request::Restart { force } => {
                self.require_fit_settings(force)?;
                if *locked(&self.restarts).get_or_insert(true) {
                    tracing::info!("starting again with the saved settings, as `restart` asks");
                    self.shutdown.stop();
                }
                Ok(Value::Null)
            }
            Request::Stop { drain } => {
                if drain {
                    tracing::info!("catching up and then stopping, as `stop --drain` asks");
                    *locked(&self.restarts) = Some(false);
                    self.shutdown.drain();
                } else {
                    tracing::info!("stopping, as `stop` asks");
                    self.stop();
                }
                Ok(json!(self.ending.wait().clone()?))
            }
        }
    }

    /// They are read here, with this process's own variables and overrides.
    fn require_fit_settings(&self, force: bool) -> Result<()> {
        let saved = self.source.load().map_err(|error| error.context("nothing was restarted"))?;
        if saved.state_dir() != self.settings.get().state_dir() {
            let cause = "nothing was restarted: the saved settings have another name or checkpoint.dir";
            return Err(Error::settings(
                cause,
                "undo that edit; or run `cdcPublisher stop`, and start the new service",
            ));
        }
        let in_force = self.settings.get();
        let has_other_file = saved.log != in_force.log
            && (saved.log.file.is_some() || logging::file_path(&(&*in_force).into()).exists());
        let log = || if has_other_file { logging::open_file(&(&saved).into()).map(drop) } else { Ok(()) };
        let usable = web::require_usable(&saved.http, in_force.http.listen.address()).and_then(|()| log());
        usable.map_err(|error| error.context("nothing was restarted"))?;
        let findings = if force { Vec::new() } else { check::run(&saved, &[]).list };
        findings.into_iter().find(|finding| finding.severity == Severity::Error).map_or(Ok(()), |first| {
            let kind = if first.in_settings { Kind::Settings } else { Kind::Stop };
            let fix = first.fix.map(|fix| format!("{fix}; or ")).unwrap_or_default()
                + "pass --force, which may end the service";
            Err(Error::new(kind, first.text).context("nothing was restarted").with_fix(fix))
        })
    }

    pub fn stop(&self) {
        *locked(&self.restarts) = Some(false);
        self.shutdown.stop();
    }

    pub fn restarts(&self) -> bool {
        *locked(&self.restarts) == Some(true)
    }

    pub fn end(&self, ending: Result<Option<String>>) {
        let _ = self.ending.set(ending);
    }

    pub fn save_acknowledgements(&self) -> Result<()> {
        let saved = &mut *locked(&self.saved);
        let now = self.stats.acknowledgements();
        if now == *saved { Ok(()) } else { self.file.write(now.clone()).map(|()| *saved = now) }
    }
}
