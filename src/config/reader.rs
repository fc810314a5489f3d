//! The `[reader]` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Charset, Keyless, Method, Mode, PatternList, Secret, units};
use crate::model::TableName;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Reader {
    /// The database, in a form that libpq takes: `postgres://cdc@db/shop` or `host=db user=cdc dbname=shop`.
    /// For [MySQL and MariaDB](mysql.md): `mysql://cdc@db/shop`.
    pub url: Secret,
    /// The database's password, taken as it is, so that no character needs escaping. It wins over one in `url`.
    pub password: Option<Secret>,
    /// `log` reads the database's log. `poll` [queries the tables](polling.md) again and again, and needs only `SELECT`.
    #[serde(default)]
    pub method: Method,
    /// The tables to publish, as `schema.table` patterns. Unset: all user tables.
    #[serde(default)]
    #[schemars(length(min = 1))]
    pub tables: PatternList,
    /// Patterns of tables to leave out.
    #[serde(default)]
    pub exclude: PatternList,
    /// The replication slot, created if it is missing.
    #[serde(default = "default_slot")]
    pub slot: String,
    /// The publication, created if it is missing. One that someone else made is used as it is.
    #[serde(default = "default_slot")]
    pub publication: String,
    /// What to do about a table with no replica identity. `inserts-only` publishes its inserts through a second
    /// publication, which leaves its updates and deletes working.
    #[serde(default)]
    pub keyless: Keyless,
    /// `full` copies the existing rows and streams changes, `realtime` only streams, and `snapshot` copies and exits,
    /// with no slot.
    #[serde(default)]
    pub mode: Mode,
    /// The encoding that the text of a `SQL_ASCII` database really has. Any other database knows its own.
    pub encoding: Option<Charset>,
    /// On PostgreSQL 17 and later, create a slot that standbys can keep in step.
    #[serde(default = "yes")]
    pub failover: bool,
    /// Read a deep backlog of PostgreSQL's through SQL, which is [faster](performance.md#deep-backlogs) than streaming it.
    #[serde(default = "yes")]
    pub backlog_by_sql: bool,
    /// The most WAL that is read so in one step, whose changes the server keeps as text in a temporary file. A backlog is deep
    /// from an eighth of this on.
    #[serde(default = "default_backlog_step", with = "units::size")]
    #[schemars(with = "String", extend("format" = "size"))]
    pub backlog_step: u64,
    /// How many of the server's processes decode a step side by side. Each but the first takes a temporary replication slot.
    #[serde(default = "default_backlog_slices")]
    #[schemars(range(min = 1, max = 16))]
    pub backlog_slices: u32,
}

fn default_backlog_slices() -> u32 {
    2
}

fn default_backlog_step() -> u64 {
    256 << 20
}

fn default_slot() -> String {
    "cdc_{name}".into()
}

pub(super) fn yes() -> bool {
    true
}

impl Reader {
    pub fn polls(&self) -> bool {
        self.method == Method::Poll
    }

    /// Whether the table is to be published. An empty `tables` means all.
    pub fn matches(&self, table: &TableName) -> bool {
        (self.tables.is_empty() || self.tables.matches(table)) && !self.exclude.matches(table)
    }

    /// Why `matches` is false, if it is.
    pub fn rule_against(&self, table: &TableName) -> Option<String> {
        let excluded = self.exclude.matching(table).next();
        let unlisted = || (!self.matches(table)).then(|| "reader.tables does not match it".into());
        excluded.map(|pattern| format!("reader.exclude has \"{pattern}\"")).or_else(unlisted)
    }
}
