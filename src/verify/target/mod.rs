//! Compares a target's tables with the source's, while the application writes.
//!
//! A round reads the source, waits until the target has applied all that this read has shown, and reads the target. A key is equal
//! if any read of the target agrees with the read of the source before or after it. It is different if no read agrees, and the
//! source had the same row every time.

mod pair;
mod rounds;

use std::time::{Duration, Instant};

pub(super) use pair::Pair;
use rounds::{Kind, Rounds};

use super::repair::{Ask, MOST_BYTES, MOST_KEYS, MOST_ROWS};
use super::retention::Surplus;
use super::sort::Sorter;
use super::{Keys, Purpose, TableReport, Verdict, Verifier};
use crate::apply;
use crate::config::Settings;
use crate::consumer::topics;
use crate::error::{Error, Kind as ErrorKind, Result};
use crate::kafka::{Cluster, Isolation, Place};
use crate::model::{LogOffset, RowKey, TableName};
use crate::publish::{Requirements, TableRequest};
use crate::target::{Stored, in_own_words};

const ROUNDS: u8 = 3;
/// How long the offsets of a target may stand still while it is behind.
const TIMEOUT: Duration = Duration::from_secs(20);

const NOT_PUBLISHED: &str = "the publisher does not run, so the difference may be changes that it has yet to publish";

struct Target<'a> {
    settings: &'a Settings,
    cluster: Cluster,
    stored: Box<dyn Stored>,
    /// It has been waited for in vain.
    is_stuck: bool,
}

/// One table's outcome. `faults` are its keys that differ, each with whether the source has it.
struct Compared {
    report: TableReport,
    target_table: Option<TableName>,
    faults: Sorter,
}

impl Verifier<'_> {
    fn topics_of(&mut self, table: &TableName) -> Vec<String> {
        let described = self.source.ask(|tables| tables.describe(table)).ok().flatten();
        let topics = Requirements::topic_names(described.iter().map(|it| &**it), self.settings).into_iter();
        topics.filter(|topic| Some(topic) != self.settings.schema_changes.topic.as_ref()).collect()
    }

    /// Those of the tables whose topics the target reads. A table that was `named` stays, so that its report says why not.
    pub fn read_by(&mut self, target: &Settings, mut tables: Vec<TableName>, named: bool) -> Vec<TableName> {
        let is_read =
            |topics: Vec<String>| topics.is_empty() || topics.iter().any(|topic| target.consumer.has_topic(topic));
        tables.retain(|table| named || is_read(self.topics_of(table)));
        tables
    }

    /// With `ask`, the publisher sends the differing rows again. The warnings of what is found equal are cleared.
    pub fn verify_target(
        mut self,
        settings: &Settings,
        tables: &[TableName],
        ask: Option<Ask>,
    ) -> Result<Vec<TableReport>> {
        let cancel = self.publisher.cluster.cancel().clone();
        let (cluster, stored) = (Cluster::new(settings.for_kafka(), cancel.clone())?, apply::stored(settings, &cancel));
        let mut target = Target { settings, cluster, stored: stored.map_err(in_own_words)?, is_stuck: false };
        apply::require_state(&mut *target.stored, settings)?;
        let warnings = target.stored.warnings()?;
        self.publisher.finish_snapshots(tables)?;
        let (mut reports, mut equal) = (Vec::new(), Vec::new());
        for table in tables {
            let mut compared = self.compare_table(table, &mut target)?;
            if let Some(ask) = ask.filter(|_| compared.report.result == Verdict::Different) {
                self.mend(table, &compared.report, compared.faults, ask)?;
                let second = self.compare_table(table, &mut target)?;
                let repaired = TableReport { result: Verdict::Repaired, notes: Vec::new(), ..compared.report };
                compared = Compared {
                    report: if second.report.result == Verdict::Equal { repaired } else { second.report },
                    ..second
                };
            }
            equal.extend(
                compared.target_table.filter(|_| matches!(compared.report.result, Verdict::Equal | Verdict::Repaired)),
            );
            reports.push(compared.report);
        }
        let records = target.stored.records()?;
        for [subject, _, raised_at] in &warnings {
            let topic = subject.strip_prefix("topic ").unwrap_or_default();
            let mut concerned =
                records.iter().filter(|it| it.table.to_string() == *subject || it.topics.contains(topic)).peekable();
            if concerned.peek().is_some() && concerned.all(|record| equal.contains(&record.table)) {
                target.stored.clear_warning(subject, raised_at)?;
            }
        }
        Ok(reports)
    }

    fn compare_table(&mut self, table: &TableName, target: &mut Target<'_>) -> Result<Compared> {
        let memory = self.purpose.memory(self.settings);
        let report = TableReport { table: table.to_string(), ..TableReport::default() };
        let mut compared = Compared { report, target_table: None, faults: Sorter::new(memory) };
        let (result, note) = match self.run_rounds(table, target, &mut compared) {
            Ok(None) => return Ok(compared),
            Ok(Some(why)) => (Verdict::Unchecked, why),
            Err(error) if error.kind == ErrorKind::Stop => {
                (Verdict::Incomplete, error.to_string().replace("\n  fix:", "; fix:"))
            }
            Err(error) => return Err(error),
        };
        (compared.report.result, compared.report.notes) = (result, vec![note]);
        Ok(compared)
    }

    /// Returns why there is nothing to compare, if that is so.
    fn run_rounds(
        &mut self,
        table: &TableName,
        target: &mut Target<'_>,
        compared: &mut Compared,
    ) -> Result<Option<String>> {
        let (topics, memory) = (self.topics_of(table), self.purpose.memory(self.settings));
        let Some(topic) = topics.iter().find(|topic| target.settings.consumer.has_topic(topic)) else {
            return Ok(Some("the target does not read its topic".into()));
        };
        let mut is_behind = self.await_target(LogOffset::default(), &topics, target)?;
        let described = self.source.ask(|tables| tables.describe(table))?;
        let described = described.ok_or_else(|| Error::stop("it has just been dropped", "try again later"))?;
        let mut pair = match Pair::new(described, topic, self.settings, (target.settings, &mut *target.stored))? {
            Ok(pair) => pair,
            Err(why) => return Ok(Some(why)),
        };
        let (mut rounds, report, mut reads_whole) =
            (Rounds::new(memory), &mut compared.report, pair.table.key.is_empty());
        (compared.target_table, report.is_keyless, report.has_truncate) =
            (Some(pair.name.clone()), pair.is_keyless(), true);
        let mut round = 0;
        while round <= ROUNDS {
            report.rows = 0;
            let mut add = |row| {
                report.rows += 1;
                rounds.add(2 * round, row)
            };
            let mut visit = |table: &_, chunk: &_| pair.each_of_source(table, chunk, &mut add);
            let scanned = if reads_whole {
                self.source.visit_whole(table, &mut visit)
            } else {
                self.source.visit_chunks(table, &mut visit)
            }?;
            // A read in chunks may pass over the same rows as the snapshot did.
            if round == 0 && scanned.miscounted > 0 {
                (rounds, reads_whole) = (Rounds::new(memory), true);
                continue;
            }
            if round < ROUNDS {
                is_behind = self.await_target(scanned.ready_at, &topics, target)?;
                pair.each_of_target(&mut *target.stored, |row| rounds.add(2 * round + 1, row))?;
            }
            round = if rounds.sift(round)? == 0 { ROUNDS } else { round } + 1;
        }
        let Purpose::Command { most_keys } = self.purpose else { return Ok(None) };
        let (retains, mut surplus) = (self.settings.retains(table), Surplus::new(memory));
        rounds.finish(|kind, key, columns| {
            let Keys { count, keys } = match kind {
                Kind::Changing => {
                    report.changed_meanwhile += 1;
                    return Ok(());
                }
                Kind::Missing => &mut report.missing,
                Kind::Extra if retains => return surplus.add(&super::json(&key)),
                Kind::Extra => &mut report.extra,
                Kind::Different => &mut report.different,
            };
            *count += 1;
            keys.extend((keys.len() < most_keys && !key.is_empty()).then(|| pair.key_json(&key)));
            let new: Vec<_> = columns
                .iter()
                .map(|&place| pair.column_name(place))
                .filter(|name| !report.columns.contains(name))
                .collect();
            report.columns.extend(new);
            compared.faults.push(|out| out.extend(super::json(&(kind != Kind::Extra, key))))
        })?;
        if retains {
            let state = self.publisher.saved()?.tables.remove(table).unwrap_or_default();
            let read = |key: &[u8]| serde_json::from_slice::<RowKey>(key).ok().filter(|key| !key.is_empty());
            self.sort_out((table, &state, &mut *report), surplus, read, |report, key| {
                let (Keys { count, keys }, key) = (&mut report.extra, read(key).unwrap_or_default());
                *count += 1;
                keys.extend((keys.len() < most_keys && !key.is_empty()).then(|| pair.key_json(&key)));
                compared.faults.push(|out| out.extend(super::json(&(false, key))))
            })?;
            report.note_retired();
        }
        report.notes.extend(
            pair.lacking
                .iter()
                .map(|column| format!("the target has no column {column:?} yet"))
                .filter(|_| report.different.count > 0),
        );
        if report.differences() > 0 {
            report.result = if is_behind.is_some_and(|why| why != NOT_PUBLISHED) {
                Verdict::Incomplete
            } else {
                Verdict::Different
            };
            report.notes.extend(is_behind.map(Into::into));
        }
        Ok(None)
    }

    /// Waits until the target has applied the log up to this place. Returns why it has not, if it has not.
    fn await_target(
        &mut self,
        place: LogOffset,
        of: &[String],
        target: &mut Target<'_>,
    ) -> Result<Option<&'static str>> {
        self.source.ask(|tables| tables.push_log())?;
        let is_published = self.publisher.reach(place)?.reached;
        let mut chosen = topics::chosen(&target.cluster.list()?, &target.settings.consumer);
        chosen.retain(|topic, _| of.contains(topic));
        let partitions = topics::partitions(&chosen);
        let ends = target.cluster.offsets(&partitions, Place::Latest, Isolation::Committed)?;
        let (began, mut moved) = (Instant::now(), (Instant::now(), None));
        let timeout = if std::mem::take(&mut target.is_stuck) { Duration::ZERO } else { TIMEOUT };
        loop {
            let offsets = target.stored.offsets()?;
            let next =
                |&(topic, number): &(&str, i32)| offsets.get(&(topic.to_owned(), number)).map_or(0, |(it, _)| it.next);
            if partitions.iter().zip(&ends).all(|(partition, &end)| next(partition) >= end) {
                return Ok((!is_published).then_some(NOT_PUBLISHED));
            } else if moved.1.as_ref() != Some(&offsets) {
                moved = (Instant::now(), Some(offsets));
                target.stored.request_commit();
            } else if moved.0.elapsed() > timeout {
                target.is_stuck = true;
                return Ok(Some("the target is behind its topics, and does not move; `cdcPublisher status` says why"));
            }
            target
                .cluster
                .cancel()
                .sleep((began.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1)))?;
        }
    }

    fn mend(&mut self, table: &TableName, report: &TableReport, faults: Sorter, ask: Ask) -> Result<()> {
        if report.is_keyless || report.differences() > MOST_ROWS {
            ask(TableRequest::RepairWhole {
                table: table.clone(),
                truncate: report.is_keyless || report.extra.count > 0,
            })?;
            self.await_requests()?;
            return self.publisher.finish_snapshots(std::slice::from_ref(table)).map(drop);
        }
        let (mut rows, mut gone, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut faults = faults.sorted()?.peekable();
        while let Some(fault) = faults.next().transpose()? {
            let (is_in_source, key): (bool, RowKey) = serde_json::from_slice(&fault).expect("written above");
            if is_in_source { &mut rows } else { &mut gone }.push(key);
            bytes += fault.len();
            if faults.peek().is_none() || rows.len() + gone.len() == MOST_KEYS || bytes > MOST_BYTES {
                self.send_keys(table, std::mem::take(&mut rows), &std::mem::take(&mut gone), ask)?;
                bytes = 0;
            }
        }
        Ok(())
    }
}
