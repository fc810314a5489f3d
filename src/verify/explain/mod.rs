//! Says where one row is: in its table, in its topic, and in targets.
//!
//! Invariant: a row is called different only if the publisher has passed the read of the row, and the row has not changed since.

mod cells;
mod history;
mod in_target;
mod locator;
mod report;

use std::time::{Duration, Instant};

use cells::Cells;
use history::History;
use locator::{Locator, Sought};
pub use report::{Explanation, Verdict};

use super::Verifier;
use super::retention::presumed_retired;
use crate::checkpoint::{Phase, Saved};
use crate::config::{Mode, Operation, Pattern, Settings, TableSettings};
use crate::consumer::KeyQuery;
use crate::error::{Error, Result};
use crate::model::{LogOffset, TableName, TableState};

pub enum Table<'a> {
    Matching(&'a Pattern),
    Named(&'a TableName),
}

pub struct Question<'a> {
    pub table: Table<'a>,
    pub key: &'a KeyQuery,
    pub targets: &'a [Settings],
    /// How long the publisher may take to pass a row that is not in its topic.
    pub timeout: Duration,
    pub most_messages: usize,
}

type Judged = (Verdict, String);

impl Verifier<'_> {
    pub fn explain(mut self, question: &Question<'_>) -> Result<Explanation> {
        let saved = self.publisher.saved()?;
        let name = match question.table {
            Table::Matching(pattern) => self.one_table(pattern, &saved)?,
            Table::Named(name) => name.clone(),
        };
        if let Some(rule) = self.settings.reader.rule_against(&name) {
            return Ok(Explanation::without_rows(&name, Verdict::Filtered, format!("the table is left out: {rule}")));
        }
        let state = saved.tables.get(&name).cloned().unwrap_or_default();
        let gone = || {
            Error::settings(
                format!("table {name} no longer exists"),
                "`cdcPublisher consume --key KEY` shows its messages",
            )
        };
        let table = self.source.ask(|tables| tables.describe(&name))?.ok_or_else(gone)?;
        let cluster = self.publisher.cluster.clone();
        let mut locator = Locator::new(table, &state, self.settings, &self.registry)?;
        let (sought, ready_at) = locator.seek(question.key, &mut self.source)?;
        let mut history = History::new(&sought, &cluster, &self.registry)?;
        history.read_on(&locator, &sought, &cluster)?;

        let mut judged = self.judge(&sought, &history, &state, true);
        let is_settled = judged.0 == Verdict::Equal || (sought.is_filtered && history.row().is_none());
        if !is_settled {
            let (has_passed, state) = self.await_publisher(&name, ready_at, question.timeout)?;
            history.read_on(&locator, &sought, &cluster)?;
            history.read_dead_letters(&name, &sought, &self.settings.dead_letter_topic(), &cluster)?;
            judged = if has_passed && self.is_retired(&sought, &history, &state)? {
                let why = "the topic has a row that went with a dropped partition, which is retention in this table";
                (Verdict::Filtered, why.into())
            } else {
                self.judge(&sought, &history, &state, has_passed)
            };
        }
        let in_target =
            |target| in_target::look(target, self.settings, (&locator, &sought), &history, cluster.cancel());
        let mut explanation = Explanation {
            key: sought.key_json.clone(),
            row: sought.published.as_ref().map(|row| cells::shown(row, &locator.hidden)),
            topic: Some(history.report(&locator.hidden, question.most_messages)),
            targets: question.targets.iter().map(in_target).collect::<Result<_>>()?,
            ..Explanation::without_rows(&name, judged.0, judged.1)
        };
        explanation.conclude();
        if explanation.verdict == Verdict::Different
            && locator.seek(question.key, &mut self.source)?.0.values != sought.values
        {
            explanation.has_changed_meanwhile();
        }
        Ok(explanation)
    }

    fn one_table(&mut self, pattern: &Pattern, saved: &Saved) -> Result<TableName> {
        let mut found: Vec<_> = saved.tables.keys().filter(|name| pattern.matches(name)).cloned().collect();
        if found.is_empty() {
            found.extend(
                self.source.ask(|tables| tables.write_counters())?.into_keys().filter(|it| pattern.matches(it)),
            );
        }
        match found.len() {
            1 => Ok(found.remove(0)),
            count => Err(Error::settings(
                format!("\"{pattern}\" matches {count} tables, and not one"),
                "write schema.table as `cdcPublisher tables` lists it",
            )),
        }
    }

    /// Returns whether it has passed this place, and the table's state by then.
    fn await_publisher(
        &mut self,
        table: &TableName,
        place: LogOffset,
        timeout: Duration,
    ) -> Result<(bool, TableState)> {
        self.source.ask(|tables| tables.push_log())?;
        let (tokens, began) = (crate::reader::source(&self.settings.reader).tokens(), Instant::now());
        let has_passed = |saved: &Saved| {
            saved.checkpoint.phase == Phase::Streaming && saved.checkpoint.place(tokens).offset >= place
        };
        let saved = self.publisher.until("to catch up", |saved| has_passed(saved) || began.elapsed() > timeout)?.saved;
        Ok((has_passed(&saved), saved.tables.get(table).cloned().unwrap_or_default()))
    }

    fn is_retired(&mut self, sought: &Sought, history: &History, state: &TableState) -> Result<bool> {
        if sought.published.is_some() || history.row().is_none() || !self.settings.retains(&sought.table) {
            return Ok(false);
        }
        let answers = self.retired(&sought.table, state, sought.source_key.as_slice())?;
        Ok(answers.first().copied().unwrap_or_else(|| presumed_retired(state)))
    }

    fn judge(&self, sought: &Sought, history: &History, state: &TableState, has_passed: bool) -> Judged {
        let (own, word) = (self.settings.table(&sought.table), sought.table.shell_word());
        let difference = match (&sought.published, history.row()) {
            (Some(_), None) if sought.is_filtered => {
                return (
                    Verdict::Filtered,
                    format!("`where = {:?}` does not hold for it", own.filter.unwrap_or_default()),
                );
            }
            (None, None) => {
                return (Verdict::Equal, "neither the table nor the topic has a row whose key is spelled so".into());
            }
            (Some(_), None) => "the topic lacks the row".to_owned(),
            (None, Some(_)) => "the topic has a row that the table does not".into(),
            (Some(_), Some(_)) if sought.is_filtered => "the topic has a row for which `where` does not hold".into(),
            (Some(wanted), Some(found)) => match cells::differing(wanted, &found) {
                columns if columns.is_empty() => {
                    return (Verdict::Equal, "the topic has the row as the table does".into());
                }
                columns => format!("the topic's row differs in {}", columns.join(", ")),
            },
        };
        let is_never_copied = history.is_empty() && !state.has_snapshot && self.settings.reader.mode == Mode::Realtime;
        let rule = rule_for(&own, sought.published.as_ref().filter(|_| !sought.is_filtered), history.row().as_ref());
        let is_reread = sought.source_key.as_ref().is_some_and(|key| state.reread_keys.contains(key));
        let (verdict, why) = match (&state.quarantined, history.dead_letter()) {
            (Some(cause), _) => (Verdict::Different, format!("the table is set aside: {cause}")),
            _ if !state.followed => {
                (Verdict::Different, format!("the table is not published, and `cdcPublisher tables {word}` says why"))
            }
            _ if state.snapshot.is_some() || is_reread => (Verdict::OnItsWay, "its snapshot is not finished".into()),
            (_, None) if rule.is_some() => (Verdict::Filtered, rule.unwrap_or_default().into()),
            _ if !has_passed => {
                (Verdict::OnItsWay, "the publisher has not come so far yet, and `cdcPublisher status` says why".into())
            }
            (_, Some(notice)) => (Verdict::DeadLettered, notice),
            _ if is_never_copied && state.suspect.is_none() => (
                Verdict::Filtered,
                "`reader.mode = \"realtime\"` has not copied the rows that were there before".into(),
            ),
            _ if self.settings.reader.polls() && (sought.published.is_none() || sought.is_filtered) => {
                (Verdict::OnItsWay, "a poll sees no deletes, so it goes with the table's next audit".into())
            }
            _ => {
                let unseen =
                    self.settings.reader.polls().then(|| "a poll sees only changes that move its cursor".into());
                let expired =
                    (history.is_empty() && history.is_cut).then(|| "retention may have removed its messages".into());
                let cause = state.suspect.clone().or(expired).or(unseen).unwrap_or("the cause is unknown".into());
                (Verdict::Different, format!("{cause}; `cdcPublisher verify --repair {word}` mends it"))
            }
        };
        (verdict, format!("{difference}: {why}"))
    }
}

/// The rule that drops the kind of change which would turn the topic's row into the table's.
fn rule_for(own: &TableSettings, wanted: Option<&Cells>, found: Option<&Cells>) -> Option<&'static str> {
    let skips = |operation| own.skip.contains(&operation);
    let Some((wanted, found)) = wanted.zip(found) else {
        let (is_new, is_skipped) =
            (wanted.is_some(), skips(if wanted.is_some() { Operation::Insert } else { Operation::Delete }));
        return is_skipped.then_some(if is_new { "`skip` leaves out inserts" } else { "`skip` leaves out deletes" });
    };
    let differing = cells::differing(wanted, found);
    let is_watched = |column: &String| differing.contains(own.rename.get(column).unwrap_or(column));
    match () {
        () if skips(Operation::Update) => Some("`skip` leaves out updates"),
        () if !own.when_all_changed.is_empty() => Some("`when_all_changed` leaves out some updates"),
        () if own.when_changed.is_empty() || own.when_changed.iter().any(is_watched) => None,
        () => Some("`when_changed` leaves out updates of these columns"),
    }
}
