//! Says what each statement of a migration would do to topics and consumers.
//!
//! Invariant: the verdict is `nothing` only for a statement that is understood. Schemas, keys and hiding are judged by the
//! code that the publisher itself runs.

use std::path::Path;

use regex::Regex;
use serde::Serialize;

use super::secrets::looks_secret;
use crate::cancel::Cancel;
use crate::config::{self, Encoding, Keyless, Operation, Settings};
use crate::error::{Error, Result};
use crate::model::{Table, TableName};
use crate::publish::Requirements;
use crate::reader;
use crate::reader::ddl::{Step, pieces};
use crate::reader::hiding::{ColumnRules, require_column_rules, require_rules};
use crate::registry::difference;

/// From the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Nothing,
    Rows,
    NewSchema,
    TopicEnds,
    NewTopic,
    Truncate,
    Repair,
    Unknown,
    Incompatible,
    NotPublished,
    Stop,
    Exposed,
}

#[derive(Serialize)]
pub struct Statement {
    pub line: usize,
    /// Its beginning, up to the first constant, since that may be a password or a row's value.
    pub statement: String,
    /// The gravest of the effects'.
    pub verdict: Verdict,
    pub effects: Vec<Effect>,
}

#[derive(Serialize)]
pub struct Effect {
    pub verdict: Verdict,
    pub table: Option<String>,
    pub text: String,
    pub fix: Option<String>,
}

impl Verdict {
    /// Whether someone should look at the statement before it is run.
    pub fn needs_attention(self) -> bool {
        self >= Self::Unknown
    }

    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

pub fn judge(path: &Path, settings: &Settings) -> Result<Vec<Statement>> {
    if settings.target.is_some() {
        return Err(Error::settings("`check --migration` needs a publisher's settings", "pass its file with --config"));
    }
    let script = config::read_text(path, "name a file of SQL statements")?;
    // goose, dbmate and sql-migrate keep the way back in the same file.
    let down = Regex::new(r"(?im)^\s*--\s*(\+goose\s+down|migrate:down|\+migrate\s+down)\b")
        .expect("the pattern is a constant");
    let script = down.find(&script).map_or(&*script, |found| &script[..found.start()]);
    let script = if script.contains('\n') { script.into() } else { script.replace('\r', "\n") };
    let mut simulation = reader::source(&settings.reader).simulation(settings, &Cancel::default())?;
    // Every encoding has the types of Avro's schemas.
    let mut settings = settings.clone();
    (settings.formatter.encoding, settings.informatica.wrapper) = (Encoding::Avro, false);
    let mut statements = Vec::new();
    for piece in pieces(&script, &simulation.context()) {
        let mut judge = Judge { settings: &settings, effects: Vec::new() };
        simulation.run(piece.text)?.into_iter().for_each(|step| judge.step(step));
        let verdict = judge.effects.iter().map(|effect| effect.verdict).max().unwrap_or(Verdict::Nothing);
        statements.push(Statement {
            line: piece.line,
            statement: beginning(piece.text),
            verdict,
            effects: judge.effects,
        });
    }
    if statements.is_empty() {
        return Err(Error::settings(format!("{} has no statement", path.display()), "name a file of SQL statements"));
    }
    Ok(statements)
}

fn beginning(statement: &str) -> String {
    const LONGEST: usize = 90;
    let whole = statement.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_login = whole.to_lowercase().contains(" identified ");
    let shown: String =
        whole.chars().take_while(|&c| c != '\'' && c != '$' && !(is_login && c == '"')).take(LONGEST).collect();
    if shown.len() < whole.len() { shown + "…" } else { shown }
}

struct Judge<'a> {
    settings: &'a Settings,
    effects: Vec<Effect>,
}

impl Judge<'_> {
    fn add(&mut self, verdict: Verdict, table: &TableName, text: impl std::fmt::Display, fix: Option<String>) {
        let text = format!("{table}: {text}");
        if self.effects.iter().all(|known| known.text != text) {
            self.effects.push(Effect { verdict, table: Some(table.to_string()), text, fix });
        }
    }

    fn refused(&mut self, verdict: Verdict, table: &TableName, Error { cause, fix, .. }: Error) {
        self.add(verdict, table, format_args!("the publisher would stop with: {cause}"), fix);
    }

    fn repair(&mut self, table: &TableName, cause: &str) {
        let (then, fix) = match self.settings.audit.repair {
            true => ("audited, and the rows that differ are published again", None),
            false => (
                "audited, and `status` warns while it differs",
                Some(format!(
                    "afterwards run `cdcPublisher verify --repair {}`, or set audit.repair = true",
                    table.shell_word()
                )),
            ),
        };
        self.add(Verdict::Repair, table, format_args!("{cause}, with no trace in the log; the table is {then}"), fix);
    }

    fn step(&mut self, step: Step) {
        let settings = self.settings;
        match step {
            Step::Rows(Some(table)) => self.add(Verdict::Rows, &table, "its changed rows are published", None),
            Step::Rows(None) => {
                let text =
                    "its table is not published; what a view, a trigger or a join writes to other tables is".into();
                self.effects.push(Effect { verdict: Verdict::Rows, table: None, text, fix: None });
            }
            Step::Truncated(table) => {
                let own = settings.table(&table);
                match matches!(own.layout, config::Layout::Envelope | config::Layout::Debezium)
                    && !own.skip.contains(&Operation::Truncate)
                {
                    true => self.add(Verdict::Truncate, &table, "consumers get a truncate", None),
                    false => self.repair(&table, "its messages cannot say a truncate, so its rows go"),
                }
            }
            Step::Created(table, is_copied) => self.created(&table, is_copied),
            Step::Dropped(table) => {
                self.add(Verdict::TopicEnds, &table, "its topic gets no more messages, and keeps its rows", None)
            }
            Step::Changed(before, after) => self.changed(&before, &after),
            Step::Suspect(table, cause) => self.repair(&table, &cause),
            Step::Retired(table) if settings.retains(&table) => {
                self.add(Verdict::Nothing, &table, "the partition's rows stay in the topic, as retention", None);
            }
            Step::Retired(table) => self.repair(&table, "a partition's rows go"),
            Step::Attached(table) if settings.retains(&table) => {
                self.add(Verdict::Rows, &table, "the partition's rows are copied", None)
            }
            Step::Attached(table) => self.repair(&table, "a partition's rows come, if it has any"),
            Step::Unpublished(table, why) => self.add(Verdict::NotPublished, &table, why, None),
            Step::Inherits { heir, from, how } => {
                require_rules(&from, how, &heir, settings)
                    .err()
                    .into_iter()
                    .for_each(|error| self.refused(Verdict::Exposed, &heir, error));
            }
            Step::Copies { from, columns, into } => {
                let (own, other) = (ColumnRules::new(&from, settings), ColumnRules::new(&into, settings));
                for column in
                    columns.iter().filter(|column| own.hides(column) && (from == into || !other.hides(column)))
                {
                    let text = format!(
                        "it may get values of the hidden column {from}.{column}, and the publisher would not notice"
                    );
                    self.add(
                        Verdict::Exposed,
                        &into,
                        text,
                        Some("first give the column that takes them a rule too".into()),
                    );
                }
            }
            Step::Unknown(text) => {
                self.effects.push(Effect { verdict: Verdict::Unknown, table: None, text, fix: None })
            }
        }
    }

    fn is_published(&self, table: &Table) -> bool {
        table.columns.iter().any(|column| column.in_identity) || self.settings.reader.keyless == Keyless::InsertsOnly
    }

    fn keyless(&mut self, table: &TableName) {
        let fix = "give it a primary key, or REPLICA IDENTITY FULL";
        self.add(
            Verdict::NotPublished,
            table,
            "it has no replica identity, so it is left out until it gets one",
            Some(fix.into()),
        );
    }

    fn created(&mut self, table: &Table, is_copied: bool) {
        if !self.is_published(table) {
            return self.keyless(&table.name);
        }
        match Requirements::of(table, self.settings) {
            Ok(needs) => {
                let topic = needs
                    .topics
                    .first()
                    .map_or("the topics that its rows name".into(), |it| format!("topic {}", it.topic));
                let copy = if is_copied { ", beginning with a copy of its rows" } else { "" };
                self.add(Verdict::NewTopic, &table.name, format_args!("it is published to {topic}{copy}"), None);
                self.secrets(table, |_| true, Verdict::NewTopic);
            }
            Err(error) => self.refused(Verdict::Stop, &table.name, error),
        }
    }

    fn secrets(&mut self, table: &Table, is_new: impl Fn(&str) -> bool, verdict: Verdict) {
        let rules = ColumnRules::new(&table.name, self.settings);
        for column in table.columns.iter().filter(|it| is_new(&it.name) && looks_secret(it) && !rules.hides(&it.name)) {
            let fix = format!("to hide it, first add {:?} to the table's `exclude_columns`", column.name);
            self.add(
                verdict,
                &table.name,
                format_args!("column {} looks secret, and is published", column.name),
                Some(fix),
            );
        }
    }

    fn changed(&mut self, before: &Table, after: &Table) {
        let (name, settings) = (&after.name, self.settings);
        match (self.is_published(before), self.is_published(after)) {
            (false, false) => return,
            (false, true) => return self.created(after, true),
            (true, false) => return self.keyless(name),
            (true, true) => {}
        }
        let had = |column: &str| before.columns.iter().any(|old| old.name == column);
        for column in &after.columns {
            let is_as_it_was =
                |old: &crate::model::Column| old.name == column.name && old.former_names == column.former_names;
            if let Some(was) = column.former_names.last().filter(|_| !before.columns.iter().any(is_as_it_was))
                && let Err(error) = require_column_rules(name, was, &column.name, settings)
            {
                self.refused(Verdict::Exposed, name, error);
            }
        }
        let (old, new) = match (Requirements::of(before, settings), Requirements::of(after, settings)) {
            (_, Err(error)) => return self.refused(Verdict::Stop, name, error),
            (Err(_), Ok(_)) => return self.created(after, true),
            (Ok(old), Ok(new)) => (old, new),
        };
        match new.key_change(&old) {
            Some(cause) if settings.audit.repair => {
                self.add(
                    Verdict::Repair,
                    name,
                    format_args!("{cause}, so consumers get a truncate and all its rows"),
                    None,
                );
            }
            Some(cause) => {
                let fix =
                    format!("afterwards run `cdcPublisher snapshot {}`, or set audit.repair = true", name.shell_word());
                self.add(
                    Verdict::Stop,
                    name,
                    format_args!("the publisher would stop at its next row: {cause}"),
                    Some(fix),
                );
            }
            None => {}
        }
        for column in new.rescaled(&old) {
            let text = format!(
                "column {column} gets another scale, and a reader that keeps the old schema misplaces the point"
            );
            self.add(Verdict::Incompatible, name, text, None);
        }
        self.schemas(name, &old, &new);
        let shown = |table: &Table| {
            let rules = ColumnRules::new(name, settings);
            let columns = table.columns.iter().filter(|it| !rules.hides(&it.name) || rules.masks(&it.name));
            columns.map(|column| (column.name.clone(), column.source_type.name.clone())).collect::<Vec<_>>()
        };
        let (was, is) = (shown(before), shown(after));
        let named = |all: &[(String, String)], name: &String| all.iter().find(|(other, _)| other == name).cloned();
        let came = is.iter().filter(|column| !was.contains(column)).map(|(column, kind)| match named(&was, column) {
            Some((_, old)) => format!("{column} goes from {old} to {kind}"),
            None => format!("{column} comes"),
        });
        let went =
            was.iter().filter(|(column, _)| named(&is, column).is_none()).map(|(column, _)| format!("{column} goes"));
        let phrases: Vec<_> = went.chain(came).collect();
        if old.schemas != new.schemas || (new.schemas.is_empty() && was != is) {
            let what = if phrases.is_empty() { "its columns keep their types".into() } else { phrases.join(", ") };
            self.add(Verdict::NewSchema, name, format_args!("later rows have a new schema: {what}"), None);
        }
        self.secrets(after, |column| !had(column), Verdict::NewSchema);
    }

    fn schemas(&mut self, table: &TableName, old: &Requirements, new: &Requirements) {
        // Readers and registries take a decimal's bytes whatever its precision.
        let precision = Regex::new(r#"(precision"):"?\d+"?"#).expect("the pattern is a constant");
        let plain = |text: &str| precision.replace_all(text, "$1:38").into_owned();
        for (old, new) in old.schemas.iter().zip(&new.schemas) {
            let (breaking, widening) = difference::changes(&plain(&old.text), &plain(&new.text));
            for change in breaking {
                let fix = "add a column of the new type in its place; or let consumers and the registry take the new schema first";
                let text = format!("the new schema cannot read the earlier messages: {}", change.phrase);
                self.add(Verdict::Incompatible, table, text, Some(fix.into()));
            }
            for change in widening {
                let text =
                    format!("a consumer that keeps the old schema cannot read the new messages: {}", change.phrase);
                self.add(Verdict::NewSchema, table, text, None);
            }
        }
    }
}
