//! The running publisher's own checks of its topics: of suspect tables at once, and of the others by the schedule.
//!
//! Invariant: all that makes a table due is in its stored state, so an audit that a stop cuts short is begun again at the
//! next start. An audit changes a topic only through requests to the pipeline, which reads each row itself.

mod counters;
mod polled;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::check::Reports;
use super::repair::{Ask, Repair};
use super::{Purpose, TableReport, Verdict, Verifier, record};
use crate::cancel::{Cancel, locked};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::model::{Audit, AuditResult, TableName};
use crate::publish::{Handle, TableRequest};
use crate::rate::RateLimit;
use crate::stats::{Level, Stats};
use schedule::{Lane, Schedule};

/// How often the tables' states are looked at. With thousands of tables a look takes a millisecond.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Audits of a table that fail so often in a row are a warning.
const MOST_FAILURES: u32 = 3;

struct Auditor<'a> {
    stats: &'a Stats,
    handle: &'a Handle,
    cancel: &'a Cancel,
    rate: RateLimit,
    schedule: Mutex<Schedule>,
}

/// Runs until `cancel` is raised.
pub fn run(settings: &Settings, stats: &Stats, handle: &Handle, cancel: &Cancel) {
    let (rate, schedule) = (RateLimit::new(settings.audit.max_rows_per_second), Schedule::new(&settings.audit));
    let auditor = &Auditor { stats, handle, cancel, rate, schedule: Mutex::new(schedule) };
    thread::scope(|scope| {
        scope.spawn(|| auditor.work(Lane::Suspects));
        scope.spawn(|| auditor.work(Lane::Routine));
        counters::watch(stats, handle, cancel, |table| locked(&auditor.schedule).check_early(table, Instant::now()));
    });
}

impl Auditor<'_> {
    fn work(&self, lane: Lane) {
        while self.cancel.sleep(LOOK_EVERY).is_ok() {
            let rules_version = self.handle.rules_version();
            let Some(settings) = self.handle.settings() else { continue };
            let began = Instant::now();
            let due = self.handle.with_tables(|tables| locked(&self.schedule).take_due(lane, tables, began));
            if !due.is_empty() {
                due.keys().for_each(|table| self.stats.audit_running(table, true));
                let audits = self.audit(&due, &settings, rules_version);
                due.keys().for_each(|table| self.finish(table, audits.get(table), began));
            }
        }
    }

    /// `due` has each table's `suspicions`. Returns nothing if the publisher is stopping, or if the tables' rules
    /// have changed meanwhile: a topic that is right under the old rules need not be under the new.
    fn audit(
        &self,
        due: &BTreeMap<TableName, u32>,
        settings: &Settings,
        rules_version: u64,
    ) -> BTreeMap<TableName, Audit> {
        let is_void = || self.cancel.is_cancelled() || self.handle.rules_version() != rules_version;
        // A pipeline that starts again from its checkpoint drops the request in hand, and these can be repeated.
        let once = |request| {
            if is_void() { Err(Error::cancelled()) } else { self.handle.request_unless(request, self.cancel).map(drop) }
        };
        let ask = |request: TableRequest| once(request.clone()).or_else(|_| once(request));
        // Waiting for the publisher is the shorter for asking it to write its checkpoint.
        let runs_here = || ask(TableRequest::Flush).map(|()| true);
        let purpose = Purpose::Audit { rate: &self.rate };
        let tables: Vec<_> = due.keys().cloned().collect();
        let audited = Verifier::new(settings, purpose, &runs_here, self.cancel).and_then(|it| it.audit(&tables, &ask));
        let reports = audited.unwrap_or_else(|error| {
            let mut report =
                TableReport { result: Verdict::Incomplete, notes: vec![error.cause], ..Default::default() };
            let mut failed = |(table, &suspicions): (&TableName, _)| {
                report.state.suspicions = suspicions;
                (table.clone(), report.clone())
            };
            let reports = due.iter().map(&mut failed).collect();
            // The pipeline's own fault may be the cause, and the audit is tried again in any case.
            let _ = record(&reports, |_| false, &ask);
            reports
        });
        let audits = reports.into_iter().filter(|_| !is_void());
        audits.map(|(table, report)| (table, report.audit(false))).collect()
    }

    fn finish(&self, table: &TableName, audit: Option<&Audit>, began: Instant) {
        self.stats.audit_running(table, false);
        let Some(audit) = audit else { return locked(&self.schedule).abandon(table) };
        let suspicions = self.handle.with_tables(|tables| tables.get(table).map(|state| state.suspicions));
        let is_outdated = suspicions.is_some_and(|now| now != audit.suspicions);
        let failures = locked(&self.schedule).finish(table, audit.result, is_outdated, began..Instant::now());
        let detail = if audit.detail.is_empty() { String::new() } else { format!(": {}", audit.detail) };
        tracing::info!("audit of {table}: {}{detail}", audit.result.name());
        let key = format!("audit {table}");
        if audit.result == AuditResult::Failed && failures >= MOST_FAILURES && suspicions.is_some() {
            let cause = format!("the audits of {table} keep failing{detail}");
            self.stats.notice(
                key,
                Level::Warning,
                cause,
                format!("`cdcPublisher verify {}` tries the same", table.shell_word()),
            );
        } else {
            self.stats.clear_notice(key);
        }
    }
}

impl Verifier<'_> {
    /// Checks the tables, stores the results, and mends what the settings allow. Returns each table's last report.
    fn audit(mut self, tables: &[TableName], ask: Ask) -> Result<Reports> {
        if self.settings.reader.polls() {
            return self.audit_polled(tables, ask);
        }
        let mut needs = self.needs();
        let mut reports = self.check(tables, Some(&mut needs))?;
        record(&reports, |_| false, ask)?;
        let plan = |(table, report): (&TableName, _)| Some((table.clone(), repair_for(report, self.settings)?));
        let repairs: BTreeMap<_, _> = reports.iter().filter_map(plan).collect();
        if repairs.is_empty() {
            return Ok(reports);
        }
        repairs.keys().for_each(|table| tracing::info!("repairing {table}: {}", reports[table].audit(false).detail));
        self.repair(needs, &repairs, ask)?;
        let mut repaired = self.check(&repairs.keys().cloned().collect::<Vec<_>>(), None)?;

        // Rows that cannot be deleted by their keys go with a truncate.
        let is_left = |(table, report): &(&TableName, &TableReport)| {
            let is_current = report.state.suspicions == reports[*table].state.suspicions;
            matches!(repairs[*table], Repair::Rows | Repair::Snapshot)
                && report.differences() > 0
                && report.has_truncate
                && is_current
        };
        let left: BTreeMap<_, _> =
            repaired.iter().filter(is_left).map(|(table, _)| (table.clone(), Repair::Replace)).collect();
        self.repair(self.needs(), &left, ask)?;
        repaired.extend(self.check(&left.into_keys().collect::<Vec<_>>(), None)?);
        // What has become suspect since the first check has yet to have its repair.
        record(&repaired, |table| repaired[table].state.suspicions == reports[table].state.suspicions, ask)?;
        reports.extend(repaired);
        Ok(reports)
    }
}

/// History that retention has removed is no fault, unless it keeps a suspect table from being cleared.
fn repair_for(report: &TableReport, settings: &Settings) -> Option<Repair> {
    let is_faulty = report.differences() > 0 || report.expired.count > 0 && report.state.suspect.is_some();
    match Repair::of(report) {
        _ if !is_faulty => None,
        Repair::Rows if settings.audit.repair && report.expired.count > 0 => Some(Repair::Snapshot),
        repair if settings.audit.repair => Some(repair),
        _ if report.is_keyless => report.state.deletes_due.then_some(Repair::Impossible),
        _ => report.state.deletes_due.then_some(Repair::Deletes),
    }
}
