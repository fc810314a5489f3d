//! `stats`: the running publisher's report, once or again and again.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use super::report::{self, Part};
use super::{Exit, signals, terminal};
use crate::config::{Instance, Source};
use crate::control::{self, Request};
use crate::error::{Error, Result};
use crate::stats::health::Report;

const TIMEOUT: Duration = Duration::from_secs(5);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// The part to show under the summary
    #[arg(value_enum, ignore_case = true, default_value_t = Part::All)]
    part: Part,

    /// Show every table, topic and problem, and not only the troubled and the busiest
    #[arg(short, long)]
    all: bool,

    /// Print all parts as JSON; with --watch, an object a line
    #[arg(long)]
    json: bool,

    /// Report again and again, until Ctrl-C
    #[arg(short, long)]
    watch: bool,

    /// The time between two reports
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = super::duration, requires = "watch")]
    interval: Duration,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let instance = control::find(source)?;
    let first = fetch(&instance)?;
    if args.watch {
        watch(&instance, &args, first)?;
    } else if args.json {
        terminal::print_json(&first)?;
    } else {
        terminal::print(report::render(&first, args.part, args.all))?;
    }
    Ok(Exit::DONE)
}

/// Goes on through a restart of the publisher.
fn watch(instance: &Instance, args: &Args, first: Report) -> Result<()> {
    let cancel = signals::cancel_on_signal()?;
    let (before, after) = if stdout().is_terminal() { (CLEAR_SCREEN, "") } else { ("", "\n") };
    let mut latest = Ok(first);
    loop {
        match latest {
            Ok(report) if args.json => terminal::print(serde_json::json!(report))?,
            Ok(report) => {
                terminal::print(format_args!("{before}{}{after}", report::render(&report, args.part, args.all)))?
            }
            Err(Error { cause, .. }) if args.json => terminal::remark(cause),
            Err(Error { cause, .. }) => terminal::print(format_args!("{before}{cause}{after}"))?,
        }
        if cancel.sleep(args.interval).is_err() {
            return Ok(());
        }
        latest = fetch(instance);
    }
}

pub fn fetch(instance: &Instance) -> Result<Report> {
    let view = control::ask(&instance.state_dir, &Request::Stats, Some(TIMEOUT))?;
    Ok(Report::of(view.ok_or_else(|| not_running(instance))?, &instance.status))
}

pub fn not_running(instance: &Instance) -> Error {
    Error::stop(format!("{} is not running", instance.name), "start it with `cdcPublisher start --daemon`")
}
