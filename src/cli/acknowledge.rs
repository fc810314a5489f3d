//! `acknowledge`: lists the warnings, or has `status` pass over some for a time.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Exit, report, stats, terminal};
use crate::config::Source;
use crate::control::{self, Request};
use crate::error::{Error, Result};
use crate::stats::View;
use crate::stats::units::printable;

#[derive(clap::Args)]
pub struct Args {
    /// A warning's id, or words that it holds, such as a table's name [default: only list the warnings]
    #[arg(value_name = "WARNING")]
    warnings: Vec<String>,

    /// How long it is not to count
    #[arg(long = "for", value_name = "TIME", default_value = "7d", value_parser = super::duration)]
    time: Duration,

    /// Have it count again
    #[arg(long, requires = "warnings", conflicts_with = "time")]
    undo: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Warning {
    id: String,
    acknowledged_until: Option<Timestamp>,
    cause: String,
}

fn warnings(view: View) -> Vec<Warning> {
    let open = view
        .notices
        .into_iter()
        .filter_map(|it| Some(Warning { id: it.id()?, acknowledged_until: None, cause: it.cause }));
    let known = view.acknowledged.into_iter();
    open.chain(known.map(|it| Warning { id: it.id, acknowledged_until: Some(it.until), cause: it.cause })).collect()
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let instance = control::find(source)?;
    let mut all = warnings(stats::fetch(&instance)?.view);
    let names = |words: &String, it: &Warning| it.id == *words || (!words.trim().is_empty() && holds(&it.cause, words));
    if let Some(words) = args.warnings.iter().find(|words| !all.iter().any(|it| names(words, it))) {
        return Err(Error::settings(
            format!("no warning that can be acknowledged has {words:?}"),
            "`cdcPublisher acknowledge` lists them; lag, held WAL and critical problems always count",
        ));
    } else if !args.warnings.is_empty() {
        let too_long = |_| Error::settings("--for reaches too far", "write a shorter time");
        let until = (!args.undo).then(|| Timestamp::now().checked_add(args.time).map_err(too_long)).transpose()?;
        all.retain(|it| args.warnings.iter().any(|words| names(words, it)));
        all.iter_mut().for_each(|it| it.acknowledged_until = until);
        let request = Request::Acknowledge { ids: all.iter().map(|it| it.id.clone()).collect(), until };
        control::ask::<()>(&instance.state_dir, &request, None)?.ok_or_else(|| stats::not_running(&instance))?;
    }
    let row = |it: &Warning| {
        vec![it.id.clone(), it.acknowledged_until.map_or("-".into(), |at| format!("{at:.0}")), printable(&it.cause)]
    };
    let heading = ["ID", "ACKNOWLEDGED UNTIL", "WARNING"].map(String::from).to_vec();
    match (args.json, all.is_empty()) {
        (true, _) => terminal::print_json(&serde_json::json!({"warnings": all})),
        (false, true) => terminal::print(format_args!("{} has no warning to acknowledge", instance.name)),
        (false, false) => {
            terminal::print(report::columns(&Vec::from_iter([heading].into_iter().chain(all.iter().map(row))), |_| {
                false
            }))
        }
    }
    .map(|()| Exit::DONE)
}

/// As whole words, so that `public.order` does not stand for `public.orders`.
fn holds(cause: &str, words: &str) -> bool {
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    cause
        .match_indices(words)
        .any(|(at, _)| !cause[..at].ends_with(is_word) && !cause[at + words.len()..].starts_with(is_word))
}
