//! `status`: one line, and the exit code of a monitoring plug-in.

use std::time::Duration;

use serde::Serialize;

use super::{Exit, terminal};
use crate::config::{Instance, Source, Status};
use crate::control::{self, LastFailure, Request, StopMark};
use crate::error::{Error, Kind, Result};
use crate::stats::health::{Health, Problem};
use crate::stats::{AuditView, Failure, Level, View, units};

pub const UNKNOWN: u8 = 3;
/// Monitoring systems usually allow a plug-in 10 s.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 ok, 1 warning, 2 critical or not running, 3 unknown.")]
pub struct Args {
    /// The lag that is a warning [default: status.warn_lag, 1m]
    #[arg(long, value_name = "TIME", value_parser = super::duration)]
    warn_lag: Option<Duration>,

    /// The lag that is critical [default: status.max_lag, 5m]
    #[arg(long, value_name = "TIME", value_parser = super::duration)]
    max_lag: Option<Duration>,

    /// The held WAL that is a warning [default: status.warn_wal, 1GiB]
    #[arg(long, value_name = "SIZE")]
    warn_wal: Option<bytesize::ByteSize>,

    /// The held WAL that is critical [default: status.max_wal, 8GiB]
    #[arg(long, value_name = "SIZE")]
    max_wal: Option<bytesize::ByteSize>,

    /// Print nothing while all is well, so that cron sends no mail
    #[arg(short, long)]
    quiet: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Verdict {
    name: Option<String>,
    level: &'static str,
    code: u8,
    condition: &'static str,
    summary: String,
    problems: Vec<Problem>,
    pid: Option<u32>,
    lag_seconds: Option<f64>,
    wal_held_bytes: Option<u64>,
    audits: Vec<AuditView>,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let verdict = match source.load_instance().and_then(|_| control::find(source)) {
        Ok(instance) => Verdict { name: Some(instance.name.clone()), ..judge(&instance, &args) },
        Err(error) => {
            let running =
                control::started_from(source).map(|instance| (judge(&instance, &args).condition, instance.name));
            let still =
                running.map(|(condition, name)| format!("; {name} is {condition}, with the settings that it had"));
            Verdict::unknown(&Error { cause: error.cause + &still.unwrap_or_default(), ..error })
        }
    };
    // The exit code is the result, even if the line cannot be written.
    let _ = match verdict.code {
        0 if args.quiet => Ok(()),
        _ if args.json => terminal::print_json(&verdict),
        _ => terminal::print(verdict.line()),
    };
    Ok(Exit(verdict.code))
}

fn judge(instance: &Instance, args: &Args) -> Verdict {
    let usual = &instance.status;
    let limits = Status {
        warn_lag: args.warn_lag.unwrap_or(usual.warn_lag),
        max_lag: args.max_lag.unwrap_or(usual.max_lag),
        warn_wal: args.warn_wal.map_or(usual.warn_wal, |size| size.0),
        max_wal: args.max_wal.map_or(usual.max_wal, |size| size.0),
    };
    match control::ask::<View>(&instance.state_dir, &Request::Stats, Some(TIMEOUT)) {
        Ok(Some(view)) => {
            let health = Health::of(&view, &limits);
            Verdict {
                problems: health.problems,
                pid: Some(view.pid),
                lag_seconds: Some(view.lag.seconds),
                wal_held_bytes: view.source.map(|source| source.wal_held),
                audits: view.audits,
                ..Verdict::new(health.level as u8, health.condition.name(), health.summary)
            }
        }
        Ok(None) => {
            let dir = &instance.state_dir;
            let why = match (LastFailure::of(dir).read(), StopMark::of(dir).set_at()) {
                (Some(Failure { at, cause, fix }), _) => {
                    format!(
                        "it failed at {at:.0}: {cause}{}",
                        fix.map(|fix| format!("; fix: {fix}")).unwrap_or_default()
                    )
                }
                (None, Some(at)) => format!("`stop` ended it at {at:.0}"),
                (None, None) => format!("no process holds the lock in {}", dir.display()),
            };
            Verdict::new(Level::Critical as u8, "not running", why)
        }
        Err(error) if error.kind == Kind::Retry => Verdict::new(Level::Critical as u8, "stuck", error.cause),
        Err(error) => Verdict::unknown(&error),
    }
}

impl Verdict {
    fn new(code: u8, condition: &'static str, summary: String) -> Self {
        let level = ["ok", "warning", "critical", "unknown"][usize::from(code)];
        let problems = Vec::new();
        Self {
            name: None,
            level,
            code,
            condition,
            summary,
            problems,
            pid: None,
            lag_seconds: None,
            wal_held_bytes: None,
            audits: Vec::new(),
        }
    }

    fn unknown(error: &Error) -> Self {
        let fix = error.fix.as_ref().map(|fix| format!("; fix: {fix}")).unwrap_or_default();
        Self::new(UNKNOWN, "unknown", format!("{}{fix}", error.cause))
    }

    fn line(&self) -> String {
        let subject = match &self.name {
            Some(name) if self.code != UNKNOWN => format!("{name} is {}: ", self.condition),
            _ => String::new(),
        };
        // To Nagios and its kin, `|` begins the performance data.
        let summary = units::printable(&self.summary.replace('\n', " ")).replace('|', "¦");
        format!("{}: {subject}{summary}", self.level.to_uppercase())
    }
}
