//! What a check has found. `verify --json` prints these types, so their names stay.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use crate::model::{Audit, AuditResult, TableName, TableState};
use crate::stats::units::several;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The settings take the table in, and yet its changes do not reach the publisher.
    Unpublished,
    /// The table's shape or settings leave nothing to compare.
    Unchecked,
    #[default]
    Equal,
    Repaired,
    /// Something kept some or all of its rows from being compared.
    Incomplete,
    Different,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableReport {
    pub table: String,
    pub result: Verdict,
    /// Those that the table's rules publish.
    pub rows: u64,
    /// Keys that were written anew during the check, and so were not compared.
    pub changed_meanwhile: u64,
    pub missing: Keys,
    pub extra: Keys,
    pub different: Keys,
    /// Rows whose messages retention has removed.
    pub expired: Keys,
    /// Rows of dropped partitions, in a table that declares those to be retention. They are no difference.
    pub retired: u64,
    /// No key tells of some of those that they are.
    #[serde(skip)]
    pub(super) is_retirement_presumed: bool,
    /// Those in which the `different` rows differ, by their published names.
    pub columns: Vec<String>,
    pub notes: Vec<String>,
    /// The table's state when the check began.
    #[serde(skip)]
    pub(super) state: TableState,
    /// Its rows cannot be read, and so repaired, one by one.
    #[serde(skip)]
    pub(super) is_keyless: bool,
    /// Its messages can say that the table was truncated.
    #[serde(skip)]
    pub(super) has_truncate: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Keys {
    pub count: u64,
    /// Some of them.
    pub keys: Vec<Map<String, Json>>,
}

impl TableReport {
    pub fn unpublished(table: &TableName) -> Self {
        let notes = vec!["`cdcPublisher check` says why".into()];
        Self { table: table.to_string(), result: Verdict::Unpublished, notes, ..Self::default() }
    }

    /// The report as a table's state keeps it.
    pub(super) fn audit(&self, after_repair: bool) -> Audit {
        let (result, detail) = match self.result {
            Verdict::Equal | Verdict::Repaired => (AuditResult::Equal, String::new()),
            Verdict::Different => (AuditResult::Different, self.differences_text()),
            Verdict::Incomplete if self.expired.count > 0 => (
                AuditResult::EqualInPart,
                format!("the topic's history does not reach back to {}", several(self.expired.count as usize, "row")),
            ),
            Verdict::Incomplete => (AuditResult::Failed, self.notes.join("; ")),
            Verdict::Unpublished | Verdict::Unchecked => (AuditResult::Unchecked, self.notes.join("; ")),
        };
        let (suspicions, has_extra_rows) = (self.state.suspicions, self.extra.count > 0);
        Audit { at: Timestamp::now(), result, detail, suspicions, has_extra_rows, after_repair }
    }

    fn differences_text(&self) -> String {
        let kinds = [("missing", &self.missing), ("extra", &self.extra), ("different", &self.different)];
        let found = kinds.into_iter().filter(|(_, keys)| keys.count > 0);
        let counts: Vec<_> = found.map(|(kind, keys)| several(keys.count as usize, &format!("{kind} row"))).collect();
        let columns =
            if self.columns.is_empty() { String::new() } else { format!(" (in {})", self.columns.join(", ")) };
        counts.join(", ") + &columns
    }

    pub fn differences(&self) -> u64 {
        self.missing.count + self.extra.count + self.different.count
    }

    pub fn needs_repair(&self) -> bool {
        self.differences() + self.expired.count > 0
    }
}
