//! One comparison of some tables with their topics.
//!
//! Invariant: the topics' ends are marked, then the rows are read, then the publisher passes all that the rows show,
//! and then the topics are read. So each change that the rows may or may not show is in a recent message.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::Entry;
use super::publisher::Awaited;
use super::repair::Needs;
use super::replay::{Finding, Multiples, Replay};
use super::report::{Keys, TableReport, Verdict};
use super::retention::{Surplus, presumed_retired};
use super::rows::Scanned;
use super::sort::Sorter;
use super::subject::Subject;
use super::topics::Topics;
use super::{Purpose, Verifier};
use crate::consumer::Decoder;
use crate::error::{Error, Kind, Result};
use crate::model::{RowKey, TableName, TableState};

/// A table is checked again if its snapshot began during the check, or if its chunks disagree with its count.
const ATTEMPTS: usize = 3;

pub type Reports = BTreeMap<TableName, TableReport>;

#[derive(Default)]
struct Check<'n> {
    reports: Reports,
    needs: Option<&'n mut Needs>,
    /// The keyed tables that are to be read in one statement.
    miscounted: BTreeSet<TableName>,
    /// The extra rows of the tables whose dropped partitions are retention, until they are sorted out.
    surplus: BTreeMap<TableName, Surplus>,
}

impl<'a> Verifier<'a> {
    /// Notes in `needs`, if given, what a repair has to send.
    pub(super) fn check(&mut self, tables: &[TableName], needs: Option<&mut Needs>) -> Result<Reports> {
        let (mut check, mut left) = (Check { needs, ..Check::default() }, tables.to_vec());
        for _ in 0..ATTEMPTS {
            if !left.is_empty() {
                left = self.attempt(&left, &mut check)?;
            }
        }
        Ok(check.reports)
    }

    /// Returns the tables to try again.
    fn attempt(&mut self, tables: &[TableName], check: &mut Check<'_>) -> Result<Vec<TableName>> {
        let mut subjects = self.subjects(tables, &mut check.reports)?;
        if subjects.is_empty() {
            return Ok(Vec::new());
        }

        let cluster = self.publisher.cluster.clone();
        let topics = Topics::mark(&subjects, &cluster)?;
        let (mut entries, mut scans) = (Sorter::new(self.purpose.memory(self.settings)), Vec::new());
        for (number, subject) in (0..).zip(&mut subjects) {
            let scanned = match subject.table.key.is_empty() || check.miscounted.contains(&subject.table.name) {
                true => self.source.read_whole(number, subject, &mut entries),
                false => self.source.read_chunks(number, subject, &mut entries),
            };
            let failed = |error| give_up(report_of(&mut check.reports, subject), error).map(|()| Scanned::default());
            scans.push(scanned.or_else(failed)?);
        }
        self.source.ask(|tables| tables.push_log())?;
        let ready_at = scans.iter().map(|scanned| scanned.ready_at).max().unwrap_or_default();
        let Awaited { saved, reached } = self.publisher.reach(ready_at)?;
        let mut decoder = Decoder::new(self.registry.clone());
        topics.replay(&mut subjects, &cluster, &mut decoder, &mut entries, self.purpose)?;

        let state_of = |subject: &Subject| saved.tables.get(&subject.table.name).cloned().unwrap_or_default();
        let states: Vec<_> = subjects.iter().map(state_of).collect();
        let mut again = Vec::new();
        for ((subject, state), scanned) in subjects.iter().zip(&states).zip(scans) {
            let obstacle = if state.is_published() && state.snapshot.is_some() {
                unfinished_snapshot()
            } else if scanned.miscounted > subject.history.recent && !subject.history.emptied {
                check.miscounted.insert(subject.table.name.clone());
                Error::stop("its rows do not add up to its count", "try again later")
            } else {
                continue;
            };
            give_up(report_of(&mut check.reports, subject), obstacle)?;
            again.push(subject.table.name.clone());
        }

        self.compare(entries, &subjects, reached.then_some(&states), check)?;
        for (subject, state) in subjects.iter_mut().zip(&states) {
            if let Some(surplus) = check.surplus.remove(&subject.table.name) {
                let (table, columns, purpose) = (subject.table.name.clone(), subject.key_columns.clone(), self.purpose);
                let (report, needs) = (report_of(&mut check.reports, subject), &mut check.needs);
                let extra = |report: &mut TableReport, key: &[u8]| {
                    report.extra.count += 1;
                    list(&mut report.extra, &columns, key, purpose);
                    needs.as_mut().map_or(Ok(()), |needs| needs.note(&table, None, key))
                };
                let sorted = self.sort_out((&table, state, &mut *report), surplus, |key| subject.deletable(key), extra);
                sorted.or_else(|error| give_up(report, error))?;
            }
            conclude(report_of(&mut check.reports, subject), state, reached);
        }
        Ok(again)
    }

    /// Gives each table a report, and returns those that can be compared.
    fn subjects(&mut self, tables: &[TableName], reports: &mut Reports) -> Result<Vec<Subject<'a>>> {
        let (mut states, mut subjects) = (self.publisher.finish_snapshots(tables)?.saved.tables, Vec::new());
        for table in tables {
            let state = states.remove(table).unwrap_or_default();
            let mut report = TableReport { table: table.to_string(), state, ..TableReport::default() };
            match self.ready_subject(table, &report.state) {
                Ok(Ok(mut subject)) => {
                    (report.is_keyless, report.has_truncate) = (subject.table.key.is_empty(), subject.has_truncate());
                    // In `realtime` mode the topic's history begins later than the table's, as the user wanted.
                    subject.history.cut = self.purpose.is_audit() && !report.state.has_snapshot;
                    subjects.push(subject);
                }
                Ok(Err(why)) => (report.result, report.notes) = (Verdict::Unchecked, vec![why]),
                Err(error) => give_up(&mut report, error)?,
            }
            reports.insert(table.clone(), report);
        }
        Ok(subjects)
    }

    pub(super) fn subject(&mut self, table: &TableName) -> Result<Result<Subject<'a>, String>> {
        match self.source.ask(|tables| tables.describe(table))? {
            Some(described) => Subject::new(described, self.settings, &self.registry),
            None => Ok(Err("it no longer exists".into())),
        }
    }

    fn ready_subject(&mut self, table: &TableName, state: &TableState) -> Result<Result<Subject<'a>, String>> {
        match self.subject(table)? {
            Ok(_) if !state.followed => {
                Err(Error::stop("it is not in the publication", "`cdcPublisher check` says why"))
            }
            Ok(_) if state.is_published() && state.snapshot.is_some() => Err(unfinished_snapshot()),
            Ok(subject) if self.purpose.is_audit() && state.suspect.is_none() && subject.has_only_inserts() => {
                Ok(Err("only its inserts are published".into()))
            }
            subject => Ok(subject),
        }
    }

    /// `states` are the subjects', if the publisher has passed all that the rows show.
    fn compare(
        &self,
        entries: Sorter,
        subjects: &[Subject],
        states: Option<&Vec<TableState>>,
        check: &mut Check<'_>,
    ) -> Result<()> {
        let mut entries = entries.sorted()?.map(|bytes| bytes.map(|bytes| Entry::read(&bytes))).peekable();
        while let Some(Entry { table, key, fact }) = entries.next().transpose()? {
            self.publisher.cluster.cancel().check()?;
            let subject = &subjects[table as usize];
            let (mut replay, mut multiples) = (Replay::default(), Multiples::default());
            let same = |next: &Result<Entry>| next.as_ref().is_ok_and(|next| next.table == table && next.key == key);
            let later = std::iter::from_fn(|| entries.next_if(same)).map(|next| next.map(|next| next.fact));
            for fact in [Ok(fact)].into_iter().chain(later) {
                match subject.key_columns.is_empty() {
                    true => multiples.take(&fact?, &subject.history),
                    false => replay.take(fact?, &subject.history),
                }
            }
            let report = report_of(&mut check.reports, subject);
            if report.result != Verdict::Equal {
                continue;
            } else if subject.key_columns.is_empty() {
                report.rows += multiples.stored;
                let (finding, rows) = multiples.finding(&subject.history);
                if finding == Finding::Extra && subject.retains && presumed_retired(&report.state) {
                    (report.retired, report.is_retirement_presumed) = (report.retired + rows, true);
                } else {
                    count(report, finding, rows);
                }
                continue;
            } else if subject.retains && replay.finding(&subject.history) == Finding::Extra {
                let memory = self.purpose.memory(self.settings) / 4 / subjects.len();
                check
                    .surplus
                    .entry(subject.table.name.clone())
                    .or_insert_with(|| Surplus::new(memory.max(64 << 10)))
                    .add(&key)?;
                continue;
            }
            let state = states.map(|states| &states[table as usize]).filter(|state| state.is_published());
            self.note(&replay, &key, subject, state, report, check.needs.as_deref_mut())?;
        }
        Ok(())
    }

    /// `state` tells the rows that the publisher is about to read again.
    fn note(
        &self,
        replay: &Replay,
        key: &[u8],
        subject: &Subject,
        state: Option<&TableState>,
        report: &mut TableReport,
        needs: Option<&mut Needs>,
    ) -> Result<()> {
        report.rows += u64::from(replay.source_key().is_some());
        let source_key = || serde_json::from_slice::<RowKey>(replay.source_key()?).ok();
        let finding = match replay.finding(&subject.history) {
            Finding::Equal => return Ok(()),
            _ if state.zip(source_key()).is_some_and(|(state, key)| state.reread_keys.contains(&key)) => {
                Finding::Changed
            }
            finding => finding,
        };
        let Some(keys) = count(report, finding, 1) else { return Ok(()) };
        list(keys, &subject.key_columns, key, self.purpose);
        let differing = replay.differing().filter(|_| finding == Finding::Different);
        for column in differing.filter_map(|field| subject.column_of(field.name)) {
            if !report.columns.contains(column) {
                report.columns.push(column.clone());
            }
        }
        needs.map_or(Ok(()), |needs| needs.note(&subject.table.name, source_key(), key))
    }
}

fn list(keys: &mut Keys, columns: &[String], key: &[u8], purpose: Purpose<'_>) {
    if matches!(purpose, Purpose::Command { most_keys } if keys.keys.len() < most_keys) {
        let values: Vec<_> = serde_json::from_slice(key).unwrap_or_default();
        keys.keys.push(columns.iter().cloned().zip(values).collect());
    }
}

/// Returns the kind of fault that the rows were counted under, if the finding is one.
fn count(report: &mut TableReport, finding: Finding, rows: u64) -> Option<&mut Keys> {
    let keys = match finding {
        Finding::Equal => return None,
        Finding::Changed => {
            report.changed_meanwhile += rows;
            return None;
        }
        Finding::Missing => &mut report.missing,
        Finding::Extra => &mut report.extra,
        Finding::Expired => &mut report.expired,
        Finding::Different => &mut report.different,
    };
    keys.count += rows;
    Some(keys)
}

fn unfinished_snapshot() -> Error {
    Error::stop("its copy is not finished", "let the publisher finish it")
}

fn report_of<'r>(reports: &'r mut Reports, subject: &Subject) -> &'r mut TableReport {
    reports.get_mut(&subject.table.name).expect("every subject has a report")
}

/// What is wrong with one table does not keep the others from being checked.
fn give_up(report: &mut TableReport, error: Error) -> Result<()> {
    if !matches!(error.kind, Kind::Stop | Kind::Settings) {
        return Err(error);
    }
    report.result = Verdict::Incomplete;
    report.notes.push(error.fix.into_iter().fold(error.cause, |cause, fix| format!("{cause}; fix: {fix}")));
    Ok(())
}

fn conclude(report: &mut TableReport, state: &TableState, publisher_caught_up: bool) {
    report.note_retired();
    if report.expired.count > 0 {
        report.result = Verdict::Incomplete;
        report.notes.push(
            "retention has removed messages that a replay needs; a compacted topic keeps them (connector.compact), \
             and --repair publishes those rows again"
                .into(),
        );
    }
    if report.differences() == 0 {
        return;
    }
    report.result = Verdict::Different;
    let never_copied = !state.has_snapshot && report.missing.count > 0;
    let reasons = [
        (!publisher_caught_up).then(|| "the publisher is not streaming, so later changes count as differences".into()),
        state.quarantined.as_ref().map(|cause| format!("the table is set aside: {cause}")),
        state.suspect.clone(),
        never_copied.then(|| "the rows that it had before it was published have never been copied".into()),
    ];
    report.notes.extend(reasons.into_iter().flatten());
}
