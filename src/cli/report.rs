//! Lays the statistics out as text.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::progress;
use crate::model::AuditResult;
use crate::stats::alike::fold;
use crate::stats::health::Report;
use crate::stats::units::{bytes, count, printable, rate, several, time};
use crate::stats::{AuditView, Counts, Level, Traffic, View};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    #[value(alias = "topics")]
    Topic,
    #[value(alias = "tables")]
    Table,
    Latency,
    All,
}

/// The lines of a list, unless all are asked for.
const MOST_LINES: usize = 20;

pub fn render(report: &Report, part: Part, all: bool) -> String {
    let (view, most) = (&report.view, if all { usize::MAX } else { MOST_LINES });
    let troubled = view.audits.iter().filter(|audit| audit.suspect.is_some()).map(|audit| &audit.table);
    let tables: BTreeSet<_> = troubled.collect();
    let routes = view.routes.iter().filter(|route| route.table.as_ref().is_some_and(|table| tables.contains(table)));
    let topics = routes.map(|route| &route.topic).collect();
    let wanted = |this| part == this || part == Part::All;
    let sections = [
        Some(summary(report, all)),
        wanted(Part::Topic).then(|| traffic("TOPIC", (&view.topics, &topics), view, most)),
        wanted(Part::Table).then(|| traffic("TABLE", (&view.tables, &tables), view, most)),
        (wanted(Part::Table) && !view.snapshots.is_empty()).then(|| snapshots(view, most)),
        wanted(Part::Table).then(|| audits(view, most)).flatten(),
        wanted(Part::Latency).then(|| latency(view)),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// A list that is too long is cut down to those that rank lowest. Also returns a line that says so.
fn foremost<T, K: Ord>(mut items: Vec<T>, most: usize, rank: impl Fn(&T) -> K) -> (Vec<T>, String) {
    if items.len() <= most {
        return (items, String::new());
    }
    items.sort_by_key(rank);
    let left_out = items.drain(most..).count();
    (items, format!("\nand {} more, which --all shows", count(left_out as u64)))
}

fn summary(Report { health, view }: &Report, all: bool) -> String {
    let total = &view.total;
    let published = format!(
        "{} messages, {}; now {} messages/s, {}/s",
        count(total.counts.messages),
        bytes(total.counts.bytes),
        rate(total.messages_per_second),
        bytes(total.bytes_per_second as u64)
    );
    let behind = view.lag.bytes.map(|behind| format!(", {} of WAL", bytes(behind))).unwrap_or_default();
    let held = view.source.map(|source| match source.margin {
        Some(margin) => format!("{}; the server allows {} more", bytes(source.wal_held), bytes(margin)),
        None => format!("{}; the server sets no limit", bytes(source.wal_held)),
    });
    let queue = view.queue;
    let fill = (queue.used_bytes * 100).checked_div(queue.limit_bytes);
    let facts = [
        (if view.is_target { "Applied" } else { "Published" }, Some(published)),
        ("Lag", Some(format!("{}{behind}", time(view.lag.seconds)))),
        ("WAL held", held),
        ("Checkpoint", view.checkpoint.map(|last| format!("{}, {}", last.lsn, ago(last.at, view)))),
        ("Queue", fill.map(|fill| format!("{} of {} ({fill}%)", bytes(queue.used_bytes), bytes(queue.limit_bytes)))),
        ("Last error", view.last_error.as_ref().map(|error| format!("{}: {}", ago(error.at, view), error.cause))),
    ];
    let (name, condition, up) = (&view.name, health.condition.name(), time(view.uptime_seconds));
    let mut lines =
        vec![format!("{name} is {condition} (process {}, up {up}, at {:.0})", view.pid, view.at), String::new()];
    let mut line = |label: &str, text: &str| lines.push(format!("{label:<12}{}", printable(text)));
    for (label, fact) in facts.into_iter().filter(|(label, _)| !(view.is_target && *label == "WAL held")) {
        line(label, fact.as_deref().unwrap_or("-"));
    }
    let each = || health.problems.iter().map(|problem| (problem, None)).collect();
    for (problem, more) in if all { each() } else { fold(&health.problems, |it| (it.level as u8, &it.cause)) } {
        line(if problem.level == Level::Critical { "CRITICAL" } else { "WARNING" }, &problem.cause);
        if let Some(fix) = &problem.fix {
            line("", &format!("fix: {fix}"));
        }
        more.iter().for_each(|more| line("", more));
    }
    if !view.acknowledged.is_empty() {
        line(
            "Known",
            &format!("{}, which `cdcPublisher acknowledge` lists", several(view.acknowledged.len(), "warning")),
        );
    }
    lines.join("\n")
}

fn traffic(
    title: &str,
    (all, troubled): (&BTreeMap<String, Traffic>, &BTreeSet<&String>),
    view: &View,
    most: usize,
) -> String {
    type Column = (&'static str, fn(&Counts) -> u64, bool);
    let columns: [Column; 7] = [
        ("INSERTS", |counts| counts.inserts, true),
        ("UPDATES", |counts| counts.updates, true),
        ("DELETES", |counts| counts.deletes, true),
        ("TRUNCATES", |counts| counts.truncates, false),
        ("SNAPSHOT", |counts| counts.snapshots, false),
        ("COMMITS", |counts| counts.commits, true),
        ("MESSAGES", |counts| counts.messages, true),
    ];
    let columns: Vec<_> = columns.iter().filter(|(_, of, always)| *always || of(&view.total.counts) > 0).collect();
    let row = |name: &str, traffic: &Traffic| {
        let mut cells = vec![printable(name)];
        cells.extend(columns.iter().map(|(_, of, _)| count(of(&traffic.counts))));
        let last = traffic.last_message_at.map_or("-".to_owned(), |at| ago(at, view));
        cells.extend([bytes(traffic.counts.bytes), rate(traffic.messages_per_second), last]);
        cells
    };
    let heading =
        [title].into_iter().chain(columns.iter().map(|column| column.0)).chain(["BYTES", "MSG/S", "LAST MESSAGE"]);
    let mut rows = vec![heading.map(str::to_owned).collect()];
    let (shown, more) = foremost(all.iter().collect(), most, |(name, it)| {
        Reverse((troubled.contains(name), it.messages_per_second.ceil() as u64, it.counts.messages))
    });
    rows.extend(shown.into_iter().map(|(name, traffic)| row(name, traffic)));
    if all.len() > 1 {
        let mut total = Traffic::default();
        all.values().for_each(|traffic| total += traffic);
        rows.push(row("total", &total));
    }
    aligned(&rows) + &more
}

fn snapshots(view: &View, most: usize) -> String {
    let (mut shown, _) = foremost(view.snapshots.iter().collect(), most, |it| (it.finished, it.rows == 0));
    let is_long = shown.len() < view.snapshots.len();
    shown.retain(|it| !(is_long && it.finished));
    let finished = view.snapshots.iter().filter(|it| it.finished).count();
    let waiting = count((view.snapshots.len() - finished).saturating_sub(shown.len()) as u64);
    let more =
        is_long.then(|| format!("\n{} finished and {waiting} more to come, which --all shows", count(finished as u64)));
    let names: Vec<_> = shown.iter().map(|snapshot| printable(&snapshot.table)).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let lines =
        names.iter().zip(shown).map(|(name, snapshot)| format!("\n{name:width$}  {}", progress::figures(snapshot)));
    format!("SNAPSHOT{}", lines.chain(more).collect::<String>())
}

/// None until a table is suspect or has been audited.
fn audits(view: &View, most: usize) -> Option<String> {
    view.audits.iter().find(|audit| audit.running || audit.suspect.is_some() || audit.result.is_some())?;
    let when = |at: Option<Timestamp>| at.map_or("never".to_owned(), |at| ago(at, view));
    let row = |audit: &AuditView| {
        let result = if audit.running { "running" } else { audit.result.map_or("-", AuditResult::name) };
        let suspect = if audit.suspect.is_some() { "yes" } else { "no" };
        vec![printable(&audit.table), suspect.into(), result.into(), when(audit.audited_at), when(audit.proved_at)]
    };
    let heading = ["AUDIT", "SUSPECT", "RESULT", "AUDITED", "PROVED EQUAL"].map(str::to_owned).to_vec();
    let (shown, more) = foremost(view.audits.iter().collect(), most, |it| {
        Reverse((it.suspect.is_some(), it.result.is_some_and(|it| it != AuditResult::Equal), it.running, it.audited_at))
    });
    Some(aligned(&[heading].into_iter().chain(shown.into_iter().map(row)).collect::<Vec<_>>()) + &more)
}

fn latency(view: &View) -> String {
    let title = format!("COMMIT TO {}", view.words().place.to_uppercase());
    let mut rows = vec![[&title, "TRANSACTIONS", "MEDIAN", "90%", "99%", "MAX"].map(str::to_owned).to_vec()];
    for (label, figures) in [("recent", view.latency.recent), ("since start", view.latency.since_start)] {
        let mut cells = vec![label.to_owned(), count(figures.map_or(0, |all| all.transactions))];
        cells.extend(match figures {
            Some(all) => [all.p50_ms, all.p90_ms, all.p99_ms, all.max_ms].map(|ms| time(ms / 1e3)),
            None => ["-"; 4].map(str::to_owned),
        });
        rows.push(cells);
    }
    aligned(&rows)
}

fn ago(then: Timestamp, view: &View) -> String {
    format!("{} ago", time(view.at.duration_since(then).as_secs_f64()))
}

fn aligned(rows: &[Vec<String>]) -> String {
    columns(rows, |column| column > 0)
}

/// Pads the cells of each column to one width.
pub fn columns(rows: &[Vec<String>], goes_right: impl Fn(usize) -> bool) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let cell = |(column, (cell, width)): (usize, (&String, &usize))| {
        if goes_right(column) { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
    };
    let line = |row: &Vec<String>| Vec::from_iter(row.iter().zip(&widths).enumerate().map(cell)).join("  ");
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
