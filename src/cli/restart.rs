//! `restart`: has the running instance put its saved settings into force, and waits until it works again.

use std::time::{Duration, Instant};

use super::{Exit, stats, terminal};
use crate::cancel::TICK;
use crate::config::{Instance, Source};
use crate::control::{self, LastFailure, Lock, Request};
use crate::error::{Error, Kind, Result};
use crate::stats::View;

const ANSWER: Duration = Duration::from_secs(5);
/// For the stop, and the start after it.
const TIMEOUT: Duration = Duration::from_secs(120);
/// How long the lock may be free between the two.
const GAP: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Restart although `check` finds errors
    #[arg(long)]
    force: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let instance = control::find(source)?;
    let before = stats::fetch(&instance)?.view;
    let request = Request::Restart { force: args.force };
    control::ask::<()>(&instance.state_dir, &request, None)?.ok_or_else(|| stats::not_running(&instance))?;
    let View { name, pid, state, .. } = await_start(&instance, &before)?;
    match args.json {
        true => terminal::print_json(&serde_json::json!({"name": name, "pid": pid, "state": state})),
        false => terminal::print(format_args!("{name} has restarted with the saved settings, as process {pid}")),
    }
    .map(|()| Exit::DONE)
}

fn await_start(Instance { name, state_dir: dir, .. }: &Instance, before: &View) -> Result<View> {
    let (began, mut held, mut last_error) = (Instant::now(), Instant::now(), None);
    while began.elapsed() < TIMEOUT {
        match control::ask::<View>(dir, &Request::Stats, Some(ANSWER)) {
            Ok(Some(view)) if view.started_at == before.started_at => {}
            Ok(Some(view)) if view.ready => return Ok(view),
            Ok(Some(view)) if view.last_error.is_some() && view.uptime_seconds > GAP.as_secs_f64() => {
                last_error = view.last_error;
                break;
            }
            _ => {}
        }
        if Lock::holder(dir)?.is_some() {
            held = Instant::now();
        } else if let Some(failure) = LastFailure::of(dir).read() {
            return Err(Error {
                kind: Kind::Stop,
                cause: format!("{name} has ended: {}", failure.cause),
                fix: failure.fix,
            });
        } else if held.elapsed() > GAP {
            return Err(Error::stop(format!("{name} has not come back"), "see its log, and start it"));
        }
        std::thread::sleep(TICK / 2);
    }
    let why = last_error.map(|error| format!(": {}", error.cause)).unwrap_or_default();
    Err(Error::stop(format!("{name} is not at work yet, and keeps trying{why}"), "watch `cdcPublisher status`"))
}
