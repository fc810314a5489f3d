//! `start`: takes the lock, sets up the log, and publishes.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use super::daemon::{self, Caller, Outcome};
use super::progress::Progress;
use super::shell::Shell;
use super::{Exit, logging};
use crate::apply::Applier;
use crate::cancel::Cancel;
use crate::config::{Instance, LogFormat, Mode, Settings, Source};
use crate::control::{Lock, StopMark};
use crate::error::{Error, Result};
use crate::publish::{Handle, Publisher};
use crate::service::{LiveSettings, Shutdown};
use crate::stats::Stats;
use crate::verify;

#[derive(clap::Args)]
pub struct Args {
    /// Exit once the snapshot, and all that was committed before the start, are published; a target: once all that the topics held is applied
    #[arg(long)]
    until_caught_up: bool,

    /// Detach, log to log.dir, and return once start-up has succeeded or failed
    #[arg(long)]
    daemon: bool,

    /// For cron: start the daemon unless it is running or `stop` ended it, and say nothing if there is nothing to do
    #[arg(long)]
    ensure: bool,

    /// Marks the copy of the process that `--daemon` starts
    #[arg(long, hide = true)]
    detached: bool,

    /// Marks a process that `restart` has had start again
    #[arg(long, hide = true)]
    restarted: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    if args.detached {
        Ok(as_daemon(source, &args))
    } else if args.daemon || args.ensure {
        daemon::spawn(source, daemon::Options { ensure: args.ensure, until_caught_up: args.until_caught_up })
    } else {
        in_foreground(source, &args)
    }
}

fn in_foreground(source: &Source, args: &Args) -> Result<Exit> {
    let settings = source.load()?;
    // A log file takes standard error over, and whoever started us must still hear of a failure.
    let terminal = settings.log.file.as_ref().and_then(|_| rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 3).ok());
    let progress = Progress::new(terminal.is_none().then(|| logging::to_stderr(&settings.log)));
    let published = Lock::exclusive(&(&settings).into()).and_then(|lock| {
        if terminal.is_some() {
            logging::to_file(&Instance::from(&settings))?;
        }
        StopMark::of(&settings.state_dir()).clear()?;
        run_job(source, &settings, &lock, args, progress, None)
    });
    if let (Err(error), Some(terminal)) = (&published, terminal) {
        logged(error);
        let _ = rustix::stdio::dup2_stderr(terminal);
        return Err(error.clone());
    }
    match published {
        Ok(()) => Ok(Exit::DONE),
        Err(error) if settings.log.format == LogFormat::Json => Ok(logged(&error)),
        Err(error) => Err(error),
    }
}

fn as_daemon(source: &Source, args: &Args) -> Exit {
    let caller = Caller::detach();
    // Kept to the end: only the lock's holder may write the log.
    let mut held = None;
    let published = source.load().and_then(|settings| {
        let (instance, mark) = (Instance::from(&settings), StopMark::of(&settings.state_dir()));
        held = if args.ensure {
            Lock::try_take(&instance.state_dir)?
        } else {
            Some(Lock::exclusive(&(&settings).into())?)
        };
        let Some(lock) = held.as_ref().filter(|_| !args.ensure || mark.set_at().is_none()) else {
            return Ok(Outcome::NothingToDo);
        };
        mark.clear()?;
        logging::to_file(&instance)?;
        run_job(source, &settings, lock, args, Progress::new(None), Some(&caller).filter(|_| !args.restarted))?;
        Ok(Outcome::Finished)
    });
    let (outcome, code) = match published {
        Ok(outcome) => (outcome, Exit::DONE),
        Err(error) => (Outcome::Failed(error.clone().into()), logged(&error)),
    };
    caller.tell(&outcome);
    code
}

/// The one place that chooses the job for a settings file.
fn run_job(
    source: &Source,
    settings: &Settings,
    lock: &Lock,
    args: &Args,
    progress: Progress,
    caller: Option<&Caller>,
) -> Result<()> {
    let (stats, shutdown) = (&Stats::new(&settings.name), &Shutdown::default());
    if args.until_caught_up {
        shutdown.drain();
    }
    // An upgrade may replace the file later, and a restart then runs the new one.
    let (program, live) = (std::env::current_exe(), &Arc::new(LiveSettings::new(source, settings, stats)));
    let shell = Shell { source, settings, live, lock, stats, shutdown, caller };
    let handle = Handle::new(shutdown, &settings.audit);
    let audit = |done: &Cancel| {
        if settings.reader.mode != Mode::Snapshot {
            verify::audit(settings, stats, &handle, done);
        }
    };
    let restarts = match settings.target {
        Some(_) => shell.run(Applier::new(live, stats, shutdown), |_| (), progress)?,
        None => shell.run(Publisher::new(live, stats, &handle), audit, progress)?,
    };
    if restarts { Err(start_again(program, args)) } else { Ok(()) }
}

/// The process keeps its id, so whoever watches it sees no exit. Returns only if it fails.
fn start_again(program: std::io::Result<PathBuf>, args: &Args) -> Error {
    let words = std::env::args_os().skip(1).chain((!args.restarted).then(|| "--restarted".into()));
    let error = program.map_or_else(|error| error, |program| Command::new(program).args(words).exec());
    Error::stop(format!("cannot start the program again: {error}"), "start it by hand")
}

fn logged(error: &Error) -> Exit {
    match &error.fix {
        Some(fix) => tracing::error!("{}; fix: {fix}", error.cause),
        None => tracing::error!("{}", error.cause),
    }
    Exit(error.exit_code())
}
