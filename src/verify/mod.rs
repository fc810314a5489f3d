//! Compares topics with their tables while the application writes, and has what differs put right.
//!
//! Rows and messages are reduced to keys and digests, and meet in one sort on disk, so memory does not grow with them.

mod audit;
mod check;
mod entry;
mod events;
pub mod explain;
mod fields;
mod hidden;
mod local;
mod obstacles;
mod publisher;
mod repair;
mod replay;
mod report;
mod retention;
mod rows;
mod sort;
mod subject;
mod target;
mod topics;

pub use audit::run as audit;
pub use hidden::Hidden;
pub use report::{Keys, TableReport, Verdict};

use crate::cancel::Cancel;
use crate::config::{Pattern, Settings};
use crate::error::Result;
use crate::kafka::Cluster;
use crate::model::TableName;
use crate::publish::{TableRequest, choose};
use crate::rate::RateLimit;
use crate::registry::Registry;
use check::Reports;
use repair::{Ask, Needs};

/// Who has tables checked.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// The `verify` command, whose report lists `most_keys` keys of each kind.
    Command { most_keys: usize },
    /// The running publisher, in a small share of its memory.
    Audit { rate: &'a RateLimit },
}

impl Purpose<'_> {
    /// The bytes that a sort may take. A chunk of rows takes a quarter of that, and the keys to repair half.
    fn memory(self, settings: &Settings) -> usize {
        match self {
            Self::Command { .. } => settings.memory_limit / 4,
            Self::Audit { .. } => settings.memory_limit / 20,
        }
    }

    fn is_audit(self) -> bool {
        matches!(self, Self::Audit { .. })
    }

    /// Waits until the rate limit, if there is one, has made up for `rows`.
    fn pay(self, rows: usize, cancel: &Cancel) -> Result<()> {
        if let Self::Audit { rate } = self { rate.pay(rows, cancel) } else { Ok(()) }
    }

    /// Only someone who waits for a command is told of its progress.
    fn progress(self, text: std::fmt::Arguments<'_>) {
        if self.is_audit() { tracing::debug!("{text}") } else { tracing::info!("{text}") }
    }
}

pub struct Verifier<'a> {
    settings: &'a Settings,
    purpose: Purpose<'a>,
    registry: Registry,
    source: rows::Source<'a>,
    publisher: publisher::Publisher<'a>,
}

/// The database's tables that an operator has named.
pub struct Choice {
    pub published: Vec<TableName>,
    /// The settings take them in, and yet they are not published.
    pub unpublished: Vec<TableName>,
    /// The settings leave them out.
    pub excluded: Vec<TableName>,
}

impl<'a> Verifier<'a> {
    pub fn new(
        settings: &'a Settings,
        purpose: Purpose<'a>,
        runs_here: &'a dyn Fn() -> Result<bool>,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let (cluster, source) =
            (Cluster::new(settings.for_kafka(), cancel.clone())?, rows::Source::new(settings, purpose, cancel)?);
        let registry = Registry::open(&settings.registry, &settings.retry, &cluster)?;
        let publisher =
            publisher::Publisher { settings, purpose, cluster, database: source.database.clone(), runs_here };
        Ok(Self { settings, purpose, registry, source, publisher })
    }

    /// No patterns stand for all tables.
    pub fn choose(&mut self, patterns: &[Pattern]) -> Result<Choice> {
        let mut states = self.publisher.saved()?.tables;
        states.retain(|_, state| state.followed || state.quarantined.is_some());
        let others = self.source.ask(|tables| tables.write_counters())?.into_keys();
        let (matching, mut excluded): (Vec<_>, _) =
            others.filter(|table| !states.contains_key(table)).partition(|table| self.settings.reader.matches(table));
        let mut tables: Vec<_> = states.keys().cloned().chain(matching).collect();
        if !patterns.is_empty() {
            (tables, excluded) = (choose(patterns, tables)?, Vec::new());
        }
        let (published, unpublished) = tables.into_iter().partition(|table| states.contains_key(table));
        Ok(Choice { published, unpublished, excluded })
    }

    pub fn verify(mut self, tables: &[TableName]) -> Result<Vec<TableReport>> {
        Ok(self.check(tables, None)?.into_values().collect())
    }

    /// Checks, has the differences repaired through `ask`, and checks those tables again.
    pub fn verify_and_repair(mut self, tables: &[TableName], ask: Ask) -> Result<Vec<TableReport>> {
        let mut needs = self.needs();
        let mut reports = self.check(tables, Some(&mut needs))?;
        let faulty: Reports = reports.clone().into_iter().filter(|(_, report)| report.needs_repair()).collect();
        let repairs = faulty.iter().map(|(table, report)| (table.clone(), repair::Repair::of(report))).collect();
        self.repair(needs, &repairs, ask)?;

        let mut latest = reports.clone();
        latest.extend(self.check(&faulty.keys().cloned().collect::<Vec<_>>(), None)?);
        record(&latest, |table| faulty.contains_key(table), ask)?;
        for (table, mut second) in latest.into_iter().filter(|(table, _)| faulty.contains_key(table)) {
            let word = table.shell_word();
            let first = reports.entry(table).or_default();
            if second.result == Verdict::Equal {
                (first.result, first.notes) = (Verdict::Repaired, Vec::new());
                continue;
            } else if second.differences() > 0 {
                let cure = format!("`cdcPublisher snapshot --truncate {}` replaces all its rows", word);
                second.notes.push(format!("this is what the repair could not put right; {cure}"));
            }
            *first = second;
        }
        Ok(reports.into_values().collect())
    }

    fn needs(&self) -> Needs {
        Needs::new(self.purpose.memory(self.settings) / 2)
    }
}

/// Stores the reports in the tables' states, which clears the suspicion of those that are equal.
fn record(reports: &Reports, was_repaired: impl Fn(&TableName) -> bool, ask: Ask) -> Result<()> {
    let audits = reports.iter().map(|(table, report)| (table.clone(), report.audit(was_repaired(table))));
    ask(TableRequest::RecordAudits { audits: audits.collect() })
}

fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("keys serialize")
}
