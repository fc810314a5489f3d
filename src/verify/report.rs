//! What a check has found. `verify --json` prints these types, so their names stay.

use serde::Serialize;
use serde_json::{Map, Value as Json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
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
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Keys {
    pub count: u64,
    /// Some of them.
    pub keys: Vec<Map<String, Json>>,
}

impl TableReport {
    pub fn differences(&self) -> u64 {
        self.missing.count + self.extra.count + self.different.count
    }

    pub fn needs_repair(&self) -> bool {
        self.differences() + self.expired.count > 0
    }
}
