//! `explain`: where one row is, and why.

use std::path::PathBuf;
use std::time::Duration;

use super::config::not_in_force;
use super::{Exit, signals, terminal};
use crate::apply;
use crate::config::{Pattern, Source};
use crate::consumer::KeyQuery;
use crate::control::{self, Request};
use crate::error::{Error, Result};
use crate::model::TableName;
use crate::publish::TableRequest;
use crate::verify::explain::{Question, Table, Verdict};
use crate::verify::{Purpose, Verifier};

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 equal, filtered or on its way, 1 failed, 2 wrong usage, 3 different or dead-lettered."
)]
pub struct Args {
    /// As schema.table
    table: Pattern,

    /// The row's key: 7, id=7 or '{"id":7}'; a word for each column
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,

    /// The settings file of a target in which to look too; may be given several times
    #[arg(long = "target", value_name = "PATH")]
    targets: Vec<PathBuf>,

    /// For a target: the settings file of its publisher
    #[arg(long, value_name = "PATH")]
    source: Option<PathBuf>,

    /// How long to wait for a publisher that has not come as far as the row
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = super::duration)]
    timeout: Duration,

    /// Show at most this many of the row's messages
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20)]
    max: usize,

    /// Print JSON, with whole values
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let (own, cancel, file) =
        (source.load()?, signals::cancel_on_signal()?, |path| Source { path, overrides: Vec::new() });
    let (settings, mut targets) = match (args.source, own.target.is_some()) {
        (None, false) => (own, Vec::new()),
        (Some(path), true) => (file(path).load_publisher()?, vec![own]),
        _ => {
            let fix = "for a target, pass its file with --config and its publisher's with --source";
            return Err(Error::settings("--source and a target's settings need each other", fix));
        }
    };
    for path in args.targets {
        targets.push(file(path).load().and_then(|target| apply::section(&target).map(drop).map(|()| target))?);
    }
    if let Some((name, keys)) =
        targets.iter().chain([&settings]).map(|it| (&it.name, not_in_force(it))).find(|it| !it.1.is_empty())
    {
        return Err(Error::settings(
            format!("{name} runs with other settings than these, so the answer could be wrong: {}", keys.join(", ")),
            "run `cdcPublisher restart`, undo the edit, or pass the --set that it was started with; its console has those in force",
        ));
    }
    // The answer comes sooner if the publisher writes its checkpoint now.
    let flush = Request::for_job(&TableRequest::Flush);
    let runs_here =
        || Ok(!matches!(control::ask::<Vec<TableName>>(&settings.state_dir(), &flush, Some(args.timeout)), Ok(None)));
    let (table, key) = (Table::Matching(&args.table), &KeyQuery(args.key));
    let question = Question { table, key, targets: &targets, timeout: args.timeout, most_messages: args.max };
    let answer =
        Verifier::new(&settings, Purpose::Command { most_keys: 0 }, &runs_here, &cancel)?.explain(&question)?;
    if args.json { terminal::print_json(&answer) } else { terminal::print(&answer) }?;
    Ok(if answer.verdict >= Verdict::DeadLettered { Exit(3) } else { Exit::DONE })
}
