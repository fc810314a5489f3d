//! The `[poll]` section, and the `poll` key of a `[[table]]` block.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Views, units};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Poll {
    /// How often each table is polled.
    #[serde(with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub every: Duration,
    /// How long after a row got its id or time it may still commit; `"0s"` is allowed. Unset: next to nothing on a
    /// PostgreSQL primary, whose open transactions are [waited for](polling.md#rows-that-commit-late), and 5 s elsewhere.
    #[serde(with = "units::duration_or_zero", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "duration"))]
    pub delay: Option<Duration>,
    /// Wait for the transactions that were open at a poll, where the database lists them. Without that, only `delay` counts.
    pub await_transactions: bool,
    /// Stop for a table whose cursor may be NULL. No poll finds such a row, so otherwise only the audit publishes it.
    pub require_not_null: bool,
    /// The time zone of `timestamp` columns that hold none, such as `"Europe/Paris"`. Unset: the database's own.
    pub time_zone: Option<String>,
    /// Which views are polled: those that the settings name outright, all that match too, or those and no tables.
    pub views: Views,
}

impl Default for Poll {
    fn default() -> Self {
        Self {
            every: Duration::from_secs(5),
            delay: None,
            await_transactions: true,
            require_not_null: false,
            time_zone: None,
            views: Views::Named,
        }
    }
}

impl Poll {
    /// None if `time_zone` is unset, or names no zone.
    pub fn zone(&self) -> Option<TimeZone> {
        let name = self.time_zone.as_deref()?.trim();
        let by_offset = || jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
        TimeZone::get(name).or_else(|_| by_offset()).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct TablePoll {
    /// A column whose number rises with each new row.
    pub incrementing: Option<String>,
    /// A column that gets the present time at each insert and update. Of several, the first that is not NULL counts.
    pub timestamp: Vec<String>,
    /// A `SELECT`, whose rows are published under the name in `match`.
    pub query: Option<String>,
    /// With `timestamp`: at the first start, leave out the rows up to this moment, such as `"2024-05-01T00:00:00Z"`.
    pub since: Option<String>,
    /// With neither `incrementing` nor `timestamp`: publish only the rows that differ from the last poll, and deletes.
    pub only_changes: bool,
}

impl TablePoll {
    /// Whether each poll reads all rows.
    pub fn is_whole(&self) -> bool {
        self.incrementing.is_none() && self.timestamp.is_empty()
    }

    /// Without the semicolon that may end it.
    pub fn statement(&self) -> Option<&str> {
        self.query.as_deref().map(|query| query.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).trim_start())
    }

    /// None if `since` is unset, or names no moment.
    pub fn start(&self) -> Option<Timestamp> {
        self.since.as_deref()?.trim().parse().ok()
    }
}
