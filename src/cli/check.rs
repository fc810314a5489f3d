//! `check`: every problem at once, each with its cure.

use serde_json::json;

use super::{Exit, terminal};
use crate::check::{self, Finding, Findings, Severity};
use crate::config::{Source, Verdict};
use crate::error::Result;
use crate::stats::alike::fold;
use crate::stats::units::{printable, several};

#[derive(clap::Args)]
pub struct Args {
    /// Print one script for the database's administrator, with all that is missing
    #[arg(long, conflicts_with = "json")]
    sql: bool,

    /// Print one script for Kafka's administrator, with the topics and rights that are needed
    #[arg(long, conflicts_with = "sql")]
    kafka: bool,

    /// Print each problem, and not only the first of many alike
    #[arg(short, long)]
    all: bool,

    /// Say what each statement of this file would do to topics and consumers, and run none. Exits with 3 if one is not safe
    #[arg(long, value_name = "FILE.sql", conflicts_with_all = ["sql", "kafka"])]
    migration: Option<std::path::PathBuf>,
    /// Print the findings, or the topics and rights, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    if let Some(path) = &args.migration {
        return super::migration::run(source, path, args.json);
    }
    let findings = match source.load() {
        Ok(settings) if args.sql => return terminal::print(check::script(&settings)?).map(|()| Exit::DONE),
        Ok(settings) if args.kafka && settings.target.is_some() => {
            let rights = check::kafka_rights(&settings);
            let printed = if args.json { terminal::print_json(&rights) } else { terminal::print(rights.join("\n")) };
            return printed.map(|()| Exit::DONE);
        }
        Ok(settings) if args.kafka => {
            let needed = check::Provision::of(&settings)?;
            let printed = if args.json { terminal::print_json(&needed) } else { terminal::print(needed) };
            return printed.map(|()| Exit::DONE);
        }
        Ok(settings) => check::run(&settings, &source.foreign_keys(Verdict::Warning)),
        Err(error) if args.json && !args.kafka => {
            let mut findings = Findings::default();
            findings.about("settings").add(Severity::Error, error);
            findings
        }
        Err(error) => return Err(error),
    };
    let of = |severity| findings.list.iter().filter(move |finding| finding.severity == severity);
    let (errors, warnings) = (of(Severity::Error).count(), of(Severity::Warning).count());
    let printed = if args.json {
        terminal::print_json(&json!({"errors": errors, "warnings": warnings, "findings": findings.list}))
    } else {
        let each = || findings.list.iter().map(|finding| (finding, None)).collect();
        let shown = if args.all { each() } else { fold(&findings.list, |it| ((it.area, it.severity as u8), &it.text)) };
        let more = |more: Option<String>| more.map(|it| format!("{:21}{} (--all lists them)\n", "", printable(&it)));
        let lines: String =
            shown.into_iter().map(|(first, rest)| lines(first) + &more(rest).unwrap_or_default()).collect();
        let verdict = if errors == 0 { "ready to start" } else { "not ready" };
        terminal::print(format_args!(
            "{lines}\n{verdict}: {}, {}",
            several(errors, "error"),
            several(warnings, "warning")
        ))
    };
    match of(Severity::Error).map(|finding| if finding.in_settings { 2 } else { 1 }).max() {
        Some(code) => Ok(Exit(code)),
        None => printed.map(|()| Exit::DONE),
    }
}

fn lines(finding: &Finding) -> String {
    let severity = match finding.severity {
        Severity::Ok => "ok",
        Severity::Warning => "warning",
        Severity::Error => "error",
    };
    let fix = finding.fix.as_ref().map(|fix| format!("{:21}fix: {}\n", "", printable(fix))).unwrap_or_default();
    format!("{severity:9}{:12}{}\n{fix}", finding.area, printable(&finding.text))
}
