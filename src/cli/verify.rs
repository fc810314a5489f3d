//! `verify`: compares topics with their tables, and prints what differs.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use super::stand_in::{insistently, while_applying, while_publishing};
use super::{Exit, signals, terminal};
use crate::config::{Mode, Pattern, Source};
use crate::control::{self, Lock, Request};
use crate::error::{Error, Result};
use crate::model::TableName;
use crate::publish::TableRequest;
use crate::stats::units::{count, printable};
use crate::verify::{Choice, Keys, Purpose, TableReport, Verdict, Verifier};

const DIFFERENT: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 equal or repaired, 1 the check could not be completed, 2 wrong usage, 3 different."
)]
pub struct Args {
    /// As schema.table, in which * stands for any text [default: all published tables]
    #[arg(value_name = "TABLE")]
    tables: Vec<Pattern>,

    /// For a target: the settings file of the publisher whose tables it is to equal
    #[arg(long, value_name = "PATH")]
    source: Option<PathBuf>,

    /// Have the rows and deletes published that put the topics right, and check again
    #[arg(long)]
    repair: bool,

    /// List at most this many missing, extra and different keys of each table
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    max_keys: usize,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let (own, cancel) = (source.load()?, signals::cancel_on_signal()?);
    let (source, settings, target) = match (args.source.clone(), own.target.is_some()) {
        (None, false) => (source.clone(), own, None),
        (Some(path), true) => {
            let publisher = Source { path, overrides: Vec::new() };
            (publisher.clone(), publisher.load_publisher()?, Some((source, own)))
        }
        _ => {
            let fix = "for a target, pass its file with --config and its publisher's with --source";
            return Err(Error::settings("--source and a target's settings need each other", fix));
        }
    };
    let source = &source;
    if args.repair && settings.reader.mode == Mode::Snapshot {
        return Err(Error::settings(
            "--repair needs the stream, which reader.mode = \"snapshot\" does not have",
            "`cdcPublisher snapshot TABLE` has the next start replace the table's rows",
        ));
    }
    let (folder, publishing) = (settings.state_dir(), AtomicBool::new(false));
    let runs_here = || {
        let (is_own, flush) = (publishing.load(Relaxed), Request::for_job(&TableRequest::Flush));
        let runs = is_own || Lock::holder(&folder)?.is_some();
        if runs && !is_own && settings.reader.polls() {
            // If it cannot be asked to poll now, it does so in its own time.
            let _ = control::ask::<Vec<TableName>>(&folder, &flush, Some(std::time::Duration::from_secs(5)));
        }
        Ok(runs)
    };
    let mut verifier = Verifier::new(&settings, Purpose::Command { most_keys: args.max_keys }, &runs_here, &cancel)?;
    let Choice { published, unpublished, excluded } = verifier.choose(&args.tables)?;
    let (published, unpublished, excluded) = match &target {
        Some((_, target)) => (verifier.read_by(target, published, !args.tables.is_empty()), Vec::new(), Vec::new()),
        None => (published, unpublished, excluded),
    };
    let verify = |ask: Option<&dyn Fn(TableRequest) -> Result<()>>| match (&target, ask) {
        (Some((source, target)), _) if ask.is_some() => {
            while_applying(source, target, &cancel, || verifier.verify_target(target, &published, ask))
        }
        (Some((_, target)), _) => verifier.verify_target(target, &published, None),
        (None, Some(ask)) => verifier.verify_and_repair(&published, ask),
        (None, None) => verifier.verify(&published),
    };
    let mut reports = if !args.repair {
        verify(None)?
    } else if let Some(_lock) = Lock::try_take(&folder)? {
        publishing.store(true, Relaxed);
        while_publishing(source, &settings, &cancel, |ask| verify(Some(ask)))?
    } else {
        let ended = || Error::stop("the publisher has ended", "run `cdcPublisher verify --repair` again");
        verify(Some(&insistently(|request| {
            control::ask::<Vec<TableName>>(&folder, &Request::for_job(&request), None)?.ok_or_else(ended)
        })))?
    };

    reports.extend(unpublished.iter().map(TableReport::unpublished));
    let excluded: Vec<_> = excluded.iter().map(TableName::to_string).collect();
    let result = overall(&reports, !args.tables.is_empty());
    let printed = match args.json {
        true => terminal::print_json(&json!({"result": result, "tables": reports, "excluded": excluded})),
        false => reports.iter().map(describe).chain(describe_excluded(&excluded)).try_for_each(terminal::print),
    };
    // The exit code is the verdict, whether or not anyone reads on.
    printed.or_else(|error| if error == terminal::closed_pipe() { Ok(()) } else { Err(error) })?;
    match result {
        Verdict::Equal | Verdict::Repaired => Ok(Exit::DONE),
        Verdict::Different => Ok(Exit(DIFFERENT)),
        _ if published.is_empty() => {
            let cause = if target.is_some() {
                "the target reads none of this publisher's topics"
            } else {
                "no table is published"
            };
            Err(Error::stop(cause, "`cdcPublisher check` says why"))
        }
        Verdict::Unpublished | Verdict::Unchecked | Verdict::Incomplete => Ok(Exit::FAILED),
    }
}

/// A table that cannot be checked counts only if it was asked for, or if there is no other.
fn overall(reports: &[TableReport], named: bool) -> Verdict {
    let counted = |report: &TableReport| match report.result {
        Verdict::Unpublished | Verdict::Unchecked if named => Verdict::Incomplete,
        other => other,
    };
    reports.iter().map(counted).max().unwrap_or(Verdict::Unchecked)
}

fn describe(report: &TableReport) -> String {
    let TableReport {
        table, result, rows, changed_meanwhile, missing, extra, different, expired, columns, notes, ..
    } = report;
    let kinds = [("missing", missing), ("extra", extra), ("different", different), ("expired", expired)];
    let kinds = kinds.into_iter().filter(|(_, keys)| keys.count > 0);
    let verdict = match result {
        Verdict::Unpublished => "not published",
        Verdict::Unchecked => "cannot be checked",
        Verdict::Equal => "equal",
        Verdict::Repaired => "repaired",
        Verdict::Incomplete if expired.count == 0 => "not checked",
        Verdict::Incomplete => "checked in part",
        Verdict::Different => "DIFFERENT",
    };
    let mut head = format!("{table}: {verdict}");
    if report.needs_repair() || *result == Verdict::Equal {
        head += &format!(", {} {}", count(*rows), if *rows == 1 { "row" } else { "rows" });
    }
    head.extend(kinds.clone().map(|(kind, keys)| format!(", {} {kind}", count(keys.count))));
    if *changed_meanwhile > 0 {
        head += &format!(" ({} changed during the check)", count(*changed_meanwhile));
    }
    let listed = kinds.flat_map(|(kind, Keys { count: all, keys })| {
        let more = Some(all - keys.len() as u64).filter(|&more| more > 0 && !keys.is_empty());
        let keys = keys.iter().map(|key| json!(key).to_string());
        keys.chain(more.map(|more| format!("and {} more", count(more)))).map(move |text| format!("{kind:9} {text}"))
    });
    let columns = (!columns.is_empty()).then(|| format!("columns   {}", columns.join(", ")));
    listed
        .chain(columns)
        .chain(notes.iter().cloned())
        .fold(printable(&head), |text, line| format!("{text}\n  {}", printable(&line)))
}

fn describe_excluded(tables: &[String]) -> Option<String> {
    const NAMED: usize = 20;
    let more = (tables.len() > NAMED).then(|| format!("and {} more", count((tables.len() - NAMED) as u64)));
    let names: Vec<_> = tables.iter().take(NAMED).cloned().chain(more).collect();
    (!names.is_empty())
        .then(|| printable(&format!("not published, as the settings leave them out: {}", names.join(", "))))
}
