//! The audit of polled tables. It is what publishes their deletes, and the rows that a poll has missed, so it mends a table
//! with a key whatever `audit.repair` says. A row that only the topic has is no fault here, once its delete is sent.

use std::collections::BTreeMap;

use super::repair_for;
use crate::config::Settings;
use crate::error::Result;
use crate::model::TableName;
use crate::verify::check::Reports;
use crate::verify::repair::{Ask, Repair};
use crate::verify::{Keys, TableReport, Verdict, Verifier, record};

impl Verifier<'_> {
    pub(super) fn audit_polled(mut self, tables: &[TableName], ask: Ask) -> Result<Reports> {
        let settings = self.settings;
        let (mut reports, repairs) = self.check_and_mend(tables, |report| mending(report, settings), ask)?;
        let is_in_doubt = |table: &&TableName| {
            reports[*table].differences() > 0 || !matches!(repairs[*table], Repair::Deletes | Repair::Rows)
        };
        let doubted = Vec::from_iter(repairs.keys().filter(is_in_doubt).cloned());
        let deletes = |report: &TableReport| (report.extra.count > 0 && !report.is_keyless).then_some(Repair::Deletes);
        let (again, _) = self.check_and_mend(&doubted, deletes, ask)?;
        // What has become suspect since the first check has yet to have its repair.
        let is_current = |table: &TableName| {
            again.get(table).is_none_or(|again| again.state.suspicions == reports[table].state.suspicions)
        };
        let repaired = Vec::from_iter(repairs.into_keys().filter(is_current));
        reports.extend(again);
        record(&reports, |table| repaired.contains(table), ask)?;
        Ok(reports)
    }

    /// The reports leave out the rows whose deletes have been sent.
    fn check_and_mend(
        &mut self,
        tables: &[TableName],
        plan: impl Fn(&TableReport) -> Option<Repair>,
        ask: Ask,
    ) -> Result<(Reports, BTreeMap<TableName, Repair>)> {
        let mut needs = self.needs();
        let mut reports = self.check(tables, Some(&mut needs))?;
        let planned = |(table, report): (&TableName, _)| Some((table.clone(), plan(report)?));
        let repairs: BTreeMap<_, _> = reports.iter().filter_map(planned).collect();
        repairs.keys().for_each(|table| tracing::info!("mending {table}: {}", reports[table].audit(false).detail));
        let undeleted = self.repair(needs, &repairs, ask)?;
        for (table, report) in reports.iter_mut().filter(|(table, _)| !undeleted.contains(table)) {
            if matches!(repairs.get(table), Some(Repair::Deletes | Repair::Rows)) {
                report.extra = Keys::default();
                report.result = match (report.differences(), report.expired.count) {
                    (0, 0) => Verdict::Repaired,
                    (0, _) => Verdict::Incomplete,
                    _ => Verdict::Different,
                };
            }
        }
        Ok((reports, repairs))
    }
}

/// Rows that are older than the topic's history are published again only to clear a suspect table.
fn mending(report: &TableReport, settings: &Settings) -> Option<Repair> {
    let is_suspect = report.state.suspect.is_some() && report.state.has_snapshot;
    match report.expired.count {
        _ if report.is_keyless => repair_for(report, settings),
        1.. if is_suspect => Some(Repair::Snapshot),
        _ if report.differences() == 0 => None,
        1.. => Some(Repair::Deletes),
        0 => Some(Repair::of(report)),
    }
}
