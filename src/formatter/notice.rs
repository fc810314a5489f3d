//! What the dead-letter topic is told about a change that was not published.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::model::{Position, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub reason: Reason,
    pub table: Option<TableName>,
    /// As `Plan::key_text` gives it.
    pub key: Option<String>,
    /// The change's.
    pub position: Position,
    /// In bytes, of a message that was too large.
    pub size: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Oversize,
    Skipped,
    Truncate,
}

/// A longer key is left out, or the notice could be too large itself.
const LONGEST_KEY: usize = 16 << 10;

impl Notice {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        #[derive(Serialize)]
        struct Fields<'a> {
            reason: Reason,
            table: Option<String>,
            key: Option<&'a RawValue>,
            position: Position,
            size: Option<usize>,
        }
        let key = self.key.as_deref().filter(|key| key.len() <= LONGEST_KEY);
        let fields = Fields {
            reason: self.reason,
            table: self.table.as_ref().map(TableName::to_string),
            key: key.and_then(|key| serde_json::from_str(key).ok()),
            position: self.position,
            size: self.size,
        };
        serde_json::to_writer(out, &fields).expect("a Vec takes every write");
    }
}
