//! Lets a command do the work of a service that is not running.

use std::sync::Arc;
use std::thread;

use super::terminal;
use crate::apply::Applier;
use crate::cancel::{Cancel, TICK};
use crate::config::{Settings, Source};
use crate::control::Lock;
use crate::error::Result;
use crate::model::TableName;
use crate::publish::{Handle, Publisher, TableRequest};
use crate::service::{Job, LiveSettings, Shutdown, Supervisor};
use crate::stats::Stats;

/// Is the publisher until it has caught up.
pub fn catch_up(source: &Source, settings: &Settings, cancel: &Cancel) -> Result<()> {
    terminal::remark("the publisher is not running, so this command publishes until it has caught up");
    let (stats, shutdown) = (Stats::new(&settings.name), Shutdown::default());
    let handle = Handle::new(&shutdown, &settings.audit);
    let job = Publisher::new(&Arc::new(LiveSettings::new(source, settings, &stats)), &stats, &handle);
    shutdown.drain();
    thread::scope(|scope| {
        let running = scope.spawn(|| Supervisor::new(&job, &settings.retry, &stats, &shutdown).run());
        while !running.is_finished() && cancel.sleep(TICK).is_ok() {}
        shutdown.stop();
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(cancel.check())
    })
}

/// Is the publisher for as long as `work` takes.
pub fn while_publishing<T>(
    source: &Source,
    settings: &Settings,
    cancel: &Cancel,
    work: impl FnOnce(&dyn Fn(TableRequest) -> Result<()>) -> Result<T>,
) -> Result<T> {
    terminal::remark("the publisher is not running, so this command publishes until the repair is done");
    let (stats, shutdown) = (Stats::new(&settings.name), Shutdown::default());
    let handle = Handle::new(&shutdown, &settings.audit);
    let job = Publisher::new(&Arc::new(LiveSettings::new(source, settings, &stats)), &stats, &handle);
    beside(&job, (settings, &stats, &shutdown), cancel, || {
        work(&insistently(|request| cancel.check().and_then(|()| handle.request(request))))
    })
}

/// Is the target for as long as `work` takes, or its standby, unless it runs on this machine.
pub fn while_applying<T>(
    source: &Source,
    settings: &Settings,
    cancel: &Cancel,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(_lock) = Lock::try_take(&settings.state_dir())? else { return work() };
    terminal::remark("the target is not running here, so this command stands in for it until the repair is done");
    let (stats, shutdown) = (Stats::new(&settings.name), Shutdown::default());
    beside(
        &Applier::new(&Arc::new(LiveSettings::new(source, settings, &stats)), &stats, &shutdown),
        (settings, &stats, &shutdown),
        cancel,
        work,
    )
}

fn beside<T>(
    job: &impl Job,
    (settings, stats, shutdown): (&Settings, &Stats, &Shutdown),
    cancel: &Cancel,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    thread::scope(|scope| {
        let running = scope
            .spawn(|| Supervisor::new(job, &settings.retry, stats, shutdown).run().inspect_err(|_| cancel.cancel()));
        let outcome = work();
        shutdown.stop();
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(outcome)
    })
}

/// A publisher that starts again from its checkpoint drops the request in hand. These requests can be repeated.
pub fn insistently(ask: impl Fn(TableRequest) -> Result<Vec<TableName>>) -> impl Fn(TableRequest) -> Result<()> {
    move |request| ask(request.clone()).or_else(|_| ask(request)).map(drop)
}
