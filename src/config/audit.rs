//! The `[audit]` section.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Audit {
    /// Verify every table this often. A suspect table is verified at once, whatever this says. With polling,
    /// whose deletes only the audit finds, the default is an hour.
    #[serde(with = "units::duration_or_never")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub every: Option<Duration>,
    /// Mend a topic that differs from its table, and answer a change of a table's key with a `truncate` and a new copy
    /// in place of a stop.
    pub repair: bool,
    /// The most rows and messages that an audit reads in a second.
    #[schemars(range(min = 1))]
    pub max_rows_per_second: u64,
}

impl Default for Audit {
    fn default() -> Self {
        Self { every: None, repair: false, max_rows_per_second: 50_000 }
    }
}
