//! What surrounds any job while it runs: signals, the control socket, the HTTP port and systemd.
//!
//! Invariant: the socket answers for as long as the job runs, whatever the job waits for.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use super::daemon::{Caller, Outcome};
use super::progress::Progress;
use super::responder::Responder;
use super::{report, signals};
use crate::cancel::{Cancel, TICK};
use crate::config::{Listen, LogFormat, Settings, Source, Status, Verdict};
use crate::control::{self, LastFailure, Lock, Request};
use crate::error::{Error, Kind, Result};
use crate::service::{Job, LiveSettings, Shutdown, Supervisor};
use crate::stats::health::{Condition, Report};
use crate::stats::{State, Stats, View, units};
use crate::web;

/// How long a daemon's start-up may keep failing before its caller is told so. It outlasts the passing faults of a
/// start, such as the slot of a killed predecessor that is still in use.
const START_UP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Shell<'a> {
    pub source: &'a Source,
    pub settings: &'a Settings,
    pub live: &'a Arc<LiveSettings>,
    pub lock: &'a Lock,
    pub stats: &'a Arc<Stats>,
    pub shutdown: &'a Shutdown,
    /// Who waits for a daemon's start-up.
    pub caller: Option<&'a Caller>,
}

impl Shell<'_> {
    /// `beside` runs on a thread of its own, and is cancelled when the job has ended. Returns whether `restart` has ended it.
    pub fn run<J: Job>(&self, job: J, beside: impl FnOnce(&Cancel) + Send, progress: Progress) -> Result<bool> {
        let Self { settings, stats, shutdown, caller, .. } = *self;
        let job = Arc::new(job);
        let responder = Arc::new(Responder::new(&job, self.source, self.live, stats, shutdown));
        let supervisor = Supervisor::new(&*job, &settings.retry, stats, shutdown);
        let failure = LastFailure::of(&settings.state_dir());
        failure.clear();
        control::announce(self.source, settings.into(), self.lock);
        let stopper = responder.clone();
        signals::on_signal(move || {
            tracing::info!("stopping on a signal; a second one ends the process at once, which loses nothing");
            stopper.stop();
        })?;
        tracing::info!(
            "cdcPublisher {} starts {}, as process {}",
            env!("CARGO_PKG_VERSION"),
            settings.name,
            std::process::id()
        );
        self.source.foreign_keys(Verdict::Warning).iter().for_each(|line| tracing::warn!("{line}"));
        self.source.foreign_keys(Verdict::NoEffect).iter().for_each(|line| tracing::info!("{line}"));
        let (for_console, for_socket) = (responder.clone(), responder.clone());
        let http = self.listen(Box::new(move |request| for_console.answer(Request::for_job(&request))))?;
        let socket =
            control::Server::start(&settings.state_dir(), self.lock, move |request| for_socket.answer(request))?;

        let done = Cancel::default();
        let monitor =
            Monitor { limits: &settings.status, stats, done: &done, http: http.as_ref().map(web::Server::url) };
        let outcome = thread::scope(|scope| {
            let monitoring = scope.spawn(|| {
                monitor.run(progress, caller, || responder.save_acknowledgements()).inspect_err(|_| shutdown.stop())
            });
            scope.spawn(|| beside(&done));
            let outcome = scope.spawn(|| supervisor.run()).join().unwrap_or_else(|_| Err(panicked()));
            done.cancel();
            monitoring.join().unwrap_or_else(|_| Err(panicked())).and(outcome)
        });

        let restarts = outcome.is_ok() && responder.restarts();
        if !restarts {
            notify(&[NotifyState::Stopping]);
        }
        if let Err(error) = &outcome {
            failure.keep(error);
        }
        let view = stats.view();
        let warning = job.exit_warning(&view);
        self.log_exit(view, outcome.is_ok(), warning.as_deref().filter(|_| !restarts));
        responder.end(outcome.clone().map(|()| warning));
        // The socket waits for the answers that are under way, and one of them may be to a `stop`.
        drop(socket);
        outcome.map(|()| responder.restarts())
    }

    fn listen(&self, ask: web::console::Ask) -> Result<Option<web::Server>> {
        let listen = &self.settings.http.listen;
        let Some(address) = listen.address() else { return Ok(None) };
        let routes = web::status::routes(self.stats.clone(), self.settings.status.clone());
        let routes = routes.merge(web::console::routes(self.live, self.stats, ask));
        match web::serve(
            address,
            &self.settings.http,
            routes.merge(web::registry::routes(self.source, &self.settings.registry, self.settings.for_kafka())?),
        ) {
            Ok(server) => {
                tracing::info!("the status page is at {}/", server.url());
                Ok(Some(server))
            }
            Err(error) if *listen == Listen::Default && error.kind != Kind::Settings => {
                tracing::warn!("{}; going on without status page, metrics and registry: set http.listen", error.cause);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn log_exit(&self, view: View, clean: bool, warning: Option<&str>) {
        if clean {
            let messages = units::several(view.total.counts.messages as usize, "message");
            tracing::info!(
                "stopped after {}, having {} {messages}",
                units::time(view.uptime_seconds),
                view.words().done
            );
        }
        if self.settings.log.stats_on_exit {
            let report = Report::of(view, &self.settings.status);
            // What the scripts of Informatica's users look for.
            let code = if self.settings.formatter.layout.is_informatica() { "CDCPUB_15034 " } else { "" };
            match self.settings.log.format {
                LogFormat::Text => {
                    tracing::info!(lines = %report::render(&report, report::Part::All, true), "{code}statistics")
                }
                LogFormat::Json => tracing::info!(stats = serde_json::to_string(&report).ok(), "statistics"),
            }
        }
        if let Some(warning) = warning {
            tracing::warn!("{warning}");
        }
    }
}

fn panicked() -> Error {
    Error::stop("the publisher met a fault of its own", "start it again, and report the lines above")
}

/// Looks at the job from outside, and tells those who wait on it.
struct Monitor<'a> {
    limits: &'a Status,
    stats: &'a Stats,
    done: &'a Cancel,
    http: Option<&'a str>,
}

impl Monitor<'_> {
    /// Fails if a daemon's start-up does.
    fn run(&self, mut progress: Progress, caller: Option<&Caller>, save: impl Fn() -> Result<()>) -> Result<()> {
        const SAMPLE_EVERY: Duration = Duration::from_secs(1);
        let (mut ready, mut sampled) = (false, Instant::now());
        while self.done.sleep(if ready { SAMPLE_EVERY } else { TICK / 4 }).is_ok() {
            let Report { health, view } = Report::of(self.stats.view(), self.limits);
            if view.ready && !ready {
                ready = true;
                notify(&[NotifyState::Ready]);
                if let Some(caller) = caller {
                    caller.tell(&Outcome::Started {
                        standby: view.state == State::Standby,
                        http: self.http.map(Into::into),
                    });
                }
            }
            if sampled.elapsed() >= SAMPLE_EVERY {
                sampled = Instant::now();
                self.stats.sample();
                let _ = save();
                progress.show(&view.snapshots);
                let line = format!("{}: {}", health.condition.name(), units::printable(&health.summary));
                notify(&[NotifyState::Status(&line)]);
                // A publisher that retries is doing all that a restart would.
                if !(health.stalled && health.condition == Condition::Stuck) {
                    notify(&[NotifyState::Watchdog]);
                }
            }
            let failing = !ready && caller.is_some() && view.uptime_seconds > START_UP_TIMEOUT.as_secs_f64();
            if let Some(error) = view.last_error.filter(|_| failing) {
                return Err(Error { kind: Kind::Stop, cause: error.cause, fix: error.fix });
            }
        }
        progress.show(&self.stats.view().snapshots);
        Ok(())
    }
}

/// Does nothing outside systemd.
fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}
