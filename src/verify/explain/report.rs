//! What `explain` answers, as JSON and as text.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use crate::model::TableName;
use crate::stats::units::{printable, several};

/// A longer value is cut short in the text.
const LONGEST_VALUE: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Only of a target.
    NotCompared,
    Equal,
    Filtered,
    OnItsWay,
    DeadLettered,
    Different,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::NotCompared => "not compared",
            Self::Equal => "equal",
            Self::Filtered => "filtered",
            Self::OnItsWay => "on its way",
            Self::DeadLettered => "dead-lettered",
            Self::Different => "different",
        }
    }
}

type Row = Map<String, Json>;

#[derive(Serialize)]
pub struct Explanation {
    pub table: String,
    pub key: Json,
    pub verdict: Verdict,
    pub reason: String,
    /// As the table has it now, under the publisher's rules for columns.
    pub row: Option<Row>,
    /// None for a table that the settings leave out.
    pub topic: Option<InTopic>,
    pub targets: Vec<InTarget>,
}

#[derive(Serialize)]
pub struct InTopic {
    /// Each as `topic:partition`.
    pub read: Vec<String>,
    /// The row's. `history` has the last of them.
    pub messages: usize,
    pub history: Vec<Message>,
    pub row: Option<Row>,
}

#[derive(Clone, Serialize)]
pub struct Message {
    /// Of its commit in the database, where the message has that, and else Kafka's.
    pub time: Option<Timestamp>,
    pub op: &'static str,
    pub transaction: Option<String>,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub changed: Row,
}

#[derive(Serialize)]
pub struct InTarget {
    pub name: String,
    pub table: Option<String>,
    pub verdict: Verdict,
    pub reason: String,
    /// In the target's text, under the published names.
    pub row: Option<Row>,
}

impl Explanation {
    pub(super) fn without_rows(table: &TableName, verdict: Verdict, reason: String) -> Self {
        Self { table: table.to_string(), key: Json::Null, verdict, reason, row: None, topic: None, targets: Vec::new() }
    }

    /// A target cannot have what its topic lacks. Otherwise the worst of them decides.
    pub(super) fn conclude(&mut self) {
        if self.verdict >= Verdict::OnItsWay {
            let behind = self.targets.iter_mut().filter(|target| target.verdict == Verdict::Different);
            behind.for_each(|target| target.verdict = self.verdict);
        } else if let Some(worst) =
            self.targets.iter().max_by_key(|it| it.verdict).filter(|it| it.verdict > self.verdict)
        {
            (self.verdict, self.reason) = (worst.verdict, format!("in target {}, {}", worst.name, worst.reason));
        }
    }

    pub(super) fn has_changed_meanwhile(&mut self) {
        (self.verdict, self.reason) =
            (Verdict::OnItsWay, "the row has changed while it was looked at: ask again".into());
        self.conclude();
    }
}

fn pairs(row: &Row) -> String {
    let pair = |(name, value): (&String, &Json)| {
        let text = value.to_string();
        let cut = text.char_indices().nth(LONGEST_VALUE).map(|(at, _)| format!("{}…", &text[..at]));
        format!("{name}={}", cut.unwrap_or(text))
    };
    Vec::from_iter(row.iter().map(pair)).join(" ")
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key.as_object().map(|key| format!(" {}", pairs(key))).unwrap_or_default();
        write!(
            f,
            "{}",
            printable(&format!("{}{key}: {}: {}", self.table, self.verdict.name().to_uppercase(), self.reason))
        )?;
        let Some(topic) = &self.topic else { return Ok(()) };
        let mut line =
            |label: &str, text: String| write!(f, "\n{}", format!("{label:<9}{}", printable(&text)).trim_end());
        let row = |row: &Option<Row>| row.as_ref().map_or("no such row".into(), pairs);
        line("", String::new())?;
        line("Table", row(&self.row))?;
        line("Topic", row(&topic.row))?;
        for target in &self.targets {
            let table = target.table.as_ref().map(|table| format!(", {table}: {}", row(&target.row)));
            line("Target", format!("{}{}", target.name, table.unwrap_or_default()))?;
            line("", format!("{}: {}", target.verdict.name(), target.reason))?;
        }
        let some = (topic.history.len() < topic.messages)
            .then(|| format!(", of which these are the last {}", topic.history.len()));
        line("", String::new())?;
        line(
            "History",
            format!("{} in {}{}", several(topic.messages, "message"), topic.read.join(", "), some.unwrap_or_default()),
        )?;
        topic.history.iter().try_for_each(|Message { time, op, transaction, offset, changed, .. }| {
            let time = time.map(|at| format!("{at:.3}")).unwrap_or_default();
            let transaction = transaction.as_ref().map(|id| format!(", transaction {id}")).unwrap_or_default();
            line("", format!("{time}  {op:<8}  offset {offset}{transaction}  {}", pairs(changed)))
        })
    }
}
