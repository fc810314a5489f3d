//! A daemon is a detached copy of the process, which tells its caller through a pipe how its start-up ended.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde::{Deserialize, Serialize};

use super::{Exit, logging, terminal};
use crate::config::Source;
use crate::control::{self, Fault, Lock, StopMark};
use crate::error::{Error, Kind, Result};

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Started {
        standby: bool,
        http: Option<String>,
    },
    /// It was done, or was told to stop, before anyone saw it run.
    Finished,
    NothingToDo,
    Failed(Fault),
}

/// The options of `start` that the daemon is given too.
#[derive(Clone, Copy)]
pub struct Options {
    pub ensure: bool,
    pub until_caught_up: bool,
}

pub fn spawn(source: &Source, args: Options) -> Result<Exit> {
    let instance = if args.ensure { control::find(source) } else { source.load_instance() }?;
    let (name, log) = (&instance.name, logging::file_path(&instance));
    // This only saves starting a process each minute. The daemon decides, with the lock in hand.
    if args.ensure
        && (StopMark::of(&instance.state_dir).set_at().is_some() || Lock::holder(&instance.state_dir)?.is_some())
    {
        return Ok(Exit::DONE);
    }
    let mut daemon = copy_of_self(source, args)
        .map_err(|error| Error::new(Kind::Stop, format!("cannot start the daemon: {error}")))?;
    let line = daemon.stdout.take().and_then(|pipe| BufReader::new(pipe).lines().next()?.ok());
    let outcome = line.and_then(|line| serde_json::from_str(&line).ok());
    // Unless it goes on, wait until it has let go of the lock.
    let ended = if matches!(outcome, Some(Outcome::Started { .. })) { None } else { daemon.wait().ok() };
    match outcome {
        Some(Outcome::Started { standby, http }) => {
            let role = if standby { "standing by" } else { "publishing" };
            terminal::print(format_args!("{name} is {role}, as process {}", daemon.id()))?;
            terminal::print(format_args!("  log:  {}", log.display()))?;
            http.map_or(Ok(()), |url| terminal::print(format_args!("  page: {url}/")))?;
        }
        Some(Outcome::Finished) => {
            terminal::print(format_args!("{name} has run and ended\n  log:  {}", log.display()))?
        }
        Some(Outcome::NothingToDo) => {}
        Some(Outcome::Failed(fault)) => return Err(fault.into()),
        None => {
            let how = ended.map(|status| format!(" ({status})")).unwrap_or_default();
            return Err(Error::stop(format!("the daemon died during start-up{how}"), format!("see {}", log.display())));
        }
    }
    Ok(Exit::DONE)
}

/// It keeps neither the caller's folder busy nor the caller's output open, which cron would wait for.
fn copy_of_self(source: &Source, args: Options) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["start", "--detached", "--config"]).arg(std::path::absolute(&source.path)?);
    command.args(source.overrides.iter().map(|setting| format!("--set={setting}")));
    command.args(args.ensure.then_some("--ensure")).args(args.until_caught_up.then_some("--until-caught-up"));
    command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
}

/// The daemon's end of the pipe.
pub struct Caller(());

impl Caller {
    pub fn detach() -> Self {
        // This fails only for the leader of a process group, which a process that `spawn` started is not.
        let _ = rustix::process::setsid();
        Self(())
    }

    /// Only the first call is heard. The caller may have gone, and the daemon goes on without it.
    pub fn tell(&self, outcome: &Outcome) {
        if let Ok(line) = serde_json::to_string(outcome) {
            let _ = terminal::print(line);
        }
        if let Ok(nowhere) = File::options().write(true).open("/dev/null") {
            let _ = rustix::stdio::dup2_stdout(nowhere);
        }
    }
}
