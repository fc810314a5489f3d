//! `tables`: every table, and what becomes of it.

use serde_json::json;

use super::config::not_in_force;
use super::{Exit, report, signals, stats, terminal};
use crate::config::{Pattern, PatternList, Source};
use crate::control;
use crate::error::{Error, Result};
use crate::inspect::tables::{self, Entry, State};
use crate::model::AuditResult;
use crate::stats::units::{count, printable, several, time};

#[derive(clap::Args)]
pub struct Args {
    /// As schema.table, in which * stands for any text [default: all]
    #[arg(value_name = "TABLE")]
    tables: Vec<Pattern>,

    /// Only those that need a person
    #[arg(long)]
    troubled: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let settings = source.load()?;
    let (mut all, waiting) = (tables::list(&settings, &signals::cancel_on_signal()?)?, not_in_force(&settings));
    if !waiting.is_empty() {
        terminal::remark(format_args!(
            "warning: this list follows settings that are not in force: {}",
            waiting.join(", ")
        ));
    }
    let patterns = PatternList::from(args.tables);
    if let Some(pattern) = patterns.unmatched(all.iter().map(|it| &it.name)).first() {
        return Err(Error::settings(format!("\"{pattern}\" matches no table"), "leave it out, to see all tables"));
    }
    let view = control::find(source).and_then(|instance| stats::fetch(&instance)).map(|report| report.view);
    view.iter().for_each(|view| tables::bring_up_to_date(&mut all, view));
    all.retain(|it| patterns.is_empty() || patterns.matches(&it.name));
    all.retain(|it| !args.troubled || it.state.is_trouble());
    if args.json {
        return terminal::print_json(&json!({"running": view.is_ok(), "not_in_force": waiting, "tables": all}))
            .map(|()| Exit::DONE);
    }
    let heading = ["TABLE", "STATE", "TOPIC", "INSERTS", "UPDATES", "DELETES", "SNAPSHOT", "LAST AUDIT", "NOTE"];
    let rows: Vec<_> = [heading.map(String::from).to_vec()].into_iter().chain(all.iter().map(row)).collect();
    terminal::print(report::columns(&rows, |column| (3..7).contains(&column)))?;
    let of = |state: &State| (all.iter().filter(|it| it.state == *state).count(), state.name());
    let states: Vec<_> = State::ALL
        .iter()
        .map(of)
        .filter(|(many, _)| *many > 0)
        .map(|(many, name)| format!(", {} {name}", count(many as u64)))
        .collect();
    let counts = view.map_or_else(
        |error| format!("No counts: {}", error.cause),
        |it| format!("Counts are of the last {}", time(it.uptime_seconds)),
    );
    terminal::print(format_args!("\n{}{}. {counts}.", several(all.len(), "table"), states.concat()))
        .map(|()| Exit::DONE)
}

fn row(entry: &Entry) -> Vec<String> {
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { printable(&text) };
    let counts = entry.traffic.map(|it| [it.counts.inserts, it.counts.updates, it.counts.deletes, it.counts.snapshots]);
    let audit = entry.audit.as_ref().and_then(|it| Some((it.result.map(AuditResult::name)?, it.audited_at?)));
    let audit = audit
        .map(|(result, at)| format!("{result}, {} ago", time(jiff::Timestamp::now().duration_since(at).as_secs_f64())));
    let notes = entry.target_table.iter().map(|table| format!("into {table}")).chain(entry.reason.clone());
    let names = [entry.table.clone(), entry.state.name().into(), entry.topics.join(", ")];
    let cells = names
        .into_iter()
        .chain(counts.map(|all| all.map(count)).unwrap_or_default())
        .chain([audit.unwrap_or_default()]);
    cells.map(or_dash).chain([printable(&Vec::from_iter(notes).join("; "))]).collect()
}
