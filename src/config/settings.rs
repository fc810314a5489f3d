//! The settings' types. A field's doc comment is its entry in `docs/settings.md`.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::*;
use super::{
    Arcion, Audit, Checkpoint, Connector, Consumer, Debezium, Formatter, Informatica, Pattern, PatternList, Poll,
    Reader, Registry, SchemaChanges, Secret, TableBlock, TableSettings, Target, units,
};
use crate::model::TableName;

/// Once loaded, every default is filled in and every path is absolute.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Settings {
    /// Names the slot, the publication and the topics: a lower-case letter, then up to 39 lower-case letters, digits
    /// and `_`.
    pub name: String,
    /// Bytes in flight, the Kafka client's queue included: 1MiB to 64GiB. One larger change is let through alone.
    #[serde(default = "default_memory_limit", with = "units::size")]
    #[schemars(with = "String", extend("format" = "size"))]
    pub memory_limit: usize,
    /// The database, and which of its tables are published. A target's file has none.
    pub reader: Reader,
    /// For `reader.method = "poll"`: see [polling](polling.md).
    #[serde(default)]
    pub poll: Poll,
    /// The topics that a [target](targets.md) reads.
    #[serde(default)]
    pub consumer: Consumer,
    /// The database that a [target](targets.md) writes. A file with this section describes a target, and no publisher.
    pub target: Option<Target>,
    /// How the rows that a table already holds are copied.
    #[serde(default)]
    pub snapshot: Snapshot,
    /// How the publisher checks by itself that topics equal their tables: see [the audit](audit.md).
    #[serde(default)]
    pub audit: Audit,
    /// What a message looks like.
    #[serde(default)]
    pub formatter: Formatter,
    /// The `flat`, `nested` and `generic` layouts: see [Informatica](informatica.md).
    #[serde(default)]
    pub informatica: Informatica,
    /// The `arcion` layout: see [Arcion](arcion.md).
    #[serde(default)]
    pub arcion: Arcion,
    /// The `debezium` layout: see [Debezium](debezium.md).
    #[serde(default)]
    pub debezium: Debezium,
    /// Where Avro schemas are kept.
    #[serde(default)]
    pub registry: Registry,
    /// The Kafka cluster, its topics, and which message goes where.
    pub connector: Connector,
    /// A topic that tells of [changes of the tables' columns](migrations.md#a-topic-of-schema-changes).
    #[serde(default)]
    pub schema_changes: SchemaChanges,
    /// Where the restart point is kept.
    #[serde(default)]
    pub checkpoint: Checkpoint,
    /// Messages that the application writes straight into the database's log.
    #[serde(default)]
    pub outbox: LogOutbox,
    /// The status page, metrics, health checks and the built-in registry.
    #[serde(default)]
    pub http: Http,
    /// What happens while the database, Kafka or the registry is away.
    #[serde(default)]
    pub retry: Retry,
    /// The publisher's own log.
    #[serde(default)]
    pub log: Log,
    /// When `status`, the health checks and the status page call a publisher unwell.
    #[serde(default)]
    pub status: Status,
    /// Settings for some tables only. All blocks that match a table are merged, and the later one wins: `rename`,
    /// `mask`, `add` and `snapshot` entry by entry, every other key (lists too) as a whole.
    #[serde(default, rename = "table")]
    pub table_blocks: PatternList<TableBlock>,
    /// Where relative paths begin, for those that are found later, in a URL or in another file.
    #[serde(skip)]
    pub folder: PathBuf,
}

fn default_memory_limit() -> usize {
    64 << 20
}

impl Settings {
    /// Whether any table may have this layout.
    pub fn uses_layout(&self, layout: Layout) -> bool {
        self.formatter.layout == layout || self.table_blocks.iter().any(|block| block.layout == Some(layout))
    }

    /// Whether each message's value becomes a line of a JSON file.
    pub fn writes_whole_values(&self) -> bool {
        self.consumer.records && self.target.as_ref().is_some_and(|target| target.format == LakeFormat::Json)
    }

    /// Whether a start copies all rows of a table that has never been copied.
    pub fn copies_at_start(&self, table: &TableName) -> bool {
        self.reader.mode != Mode::Realtime && self.snapshot.includes(table) && self.snapshot.filter(table).is_none()
    }

    pub fn table(&self, name: &TableName) -> TableSettings {
        let mut own = TableSettings::of(name, &self.connector, &self.formatter, &self.table_blocks);
        // Such a topic is a log of rows, and is not meant to equal its table.
        if !self.debezium.has_keys() {
            own.skip.push(Operation::Delete);
        }
        own
    }

    /// Whether the rows of the table's dropped partitions stay in its topic.
    pub fn retains(&self, table: &TableName) -> bool {
        let last = self.table_blocks.matching(table).filter_map(|block| block.dropped_partitions).last();
        last == Some(DroppedPartitions::Retention)
    }

    /// Takes in the secrets as they are `now`, and nothing else.
    pub fn take_secrets(&mut self, now: &Self) {
        let Self { reader, connector, registry, target, .. } = now.clone();
        (self.reader.url, self.reader.password) = (reader.url, reader.password);
        (self.connector.properties, self.connector.token_command) = (connector.properties, connector.token_command);
        (self.registry.username, self.registry.password, self.registry.token) =
            (registry.username, registry.password, registry.token);
        if let Some((own, now)) = self.target.as_mut().zip(target) {
            (own.url, own.password) = (now.url, now.password);
            (own.catalog_token, own.catalog_credential) = (now.catalog_token, now.catalog_credential);
            (own.s3.access_key_id, own.s3.secret_access_key, own.s3.session_token) =
                (now.s3.access_key_id, now.s3.secret_access_key, now.s3.session_token);
        }
    }

    pub fn state_dir(&self) -> PathBuf {
        self.for_store().state_dir()
    }

    pub fn dead_letter_topic(&self) -> String {
        self.for_formatter().dead_letter_topic()
    }
}

/// What it takes to find a running publisher and judge it. It is loaded without any secret.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Instance {
    pub name: String,
    pub state_dir: PathBuf,
    pub log: Log,
    pub status: Status,
}

impl From<&Settings> for Instance {
    fn from(settings: &Settings) -> Self {
        let Settings { name, log, status, .. } = settings;
        Self { name: name.clone(), state_dir: settings.state_dir(), log: log.clone(), status: status.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Snapshot {
    /// `chunks` reads ranges of keys beside the running stream. `consistent` copies whole tables as of one moment,
    /// while the stream waits.
    pub method: SnapshotMethod,
    /// How many database connections copy at once.
    #[schemars(range(min = 1, max = 64))]
    pub threads: usize,
    /// The most rows in one chunk.
    #[schemars(range(min = 1, max = 100_000_000))]
    pub chunk_rows: usize,
    /// The most rows copied in a second, by all connections together. Unset: no limit.
    #[schemars(range(min = 1))]
    pub max_rows_per_second: Option<u64>,
    /// Patterns of the tables that a first start copies. The others are only streamed. Unset: all.
    pub tables: PatternList,
    /// Tables of which a first start copies only some rows. They need a key. The first that matches counts.
    pub rows: PatternList<SomeRows>,
    /// Copy the tables again at every start of the program.
    pub every_start: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct SomeRows {
    /// A `schema.table` pattern.
    #[serde(rename = "match")]
    pub pattern: Pattern,
    /// A condition in the database's own SQL.
    #[serde(rename = "where")]
    pub filter: String,
}

impl AsRef<Pattern> for SomeRows {
    fn as_ref(&self) -> &Pattern {
        &self.pattern
    }
}

impl Snapshot {
    pub fn includes(&self, table: &TableName) -> bool {
        self.tables.is_empty() || self.tables.matches(table)
    }

    pub fn filter(&self, table: &TableName) -> Option<&str> {
        self.rows.matching(table).next().map(|rows| &*rows.filter)
    }
}

impl Default for Snapshot {
    fn default() -> Self {
        Self {
            method: SnapshotMethod::Chunks,
            threads: 2,
            chunk_rows: 20_000,
            max_rows_per_second: None,
            tables: PatternList::default(),
            rows: PatternList::default(),
            every_start: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct LogOutbox {
    /// Publish what `pg_logical_emit_message` writes with this prefix. Unset: nothing of it is published.
    pub prefix: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Http {
    /// `host:port`, or `"off"`. While this is unset, a port that is taken is only a warning.
    pub listen: Listen,
    /// Admits those who send it as a bearer token, or as the password of any user.
    pub token: Option<Secret>,
    /// The user for basic authentication.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// Serve HTTPS with this chain of certificates, as PEM. It is read again when it changes.
    pub cert_file: Option<PathBuf>,
    /// That certificate's private key, as PEM.
    pub key_file: Option<PathBuf>,
    /// Let the [console](console.md) show messages, keys and `explain` to whoever has `console_password`.
    pub rows: bool,
    /// Let the console start snapshots and audits for whoever has `console_password`.
    pub actions: bool,
    /// The login for `rows` and `actions`, of at least 12 characters. It also admits to the rest of the port.
    pub console_password: Option<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum Listen {
    #[default]
    Default,
    Off,
    At(String),
}

impl Listen {
    /// `host:port`, unless it is off.
    pub fn address(&self) -> Option<&str> {
        match self {
            Self::Default => Some("127.0.0.1:8686"),
            Self::Off => None,
            Self::At(address) => Some(address),
        }
    }
}

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        match text.rsplit_once(':') {
            None if text.eq_ignore_ascii_case("off") => Ok(Self::Off),
            Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
                Ok(Self::At(text.into()))
            }
            _ => Err(r#"write host:port, such as "127.0.0.1:8686", or "off""#),
        }
    }
}

impl From<Listen> for String {
    fn from(listen: Listen) -> Self {
        listen.address().unwrap_or("off").into()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Retry {
    /// Exit when a fault has lasted this long.
    #[serde(with = "units::duration_or_never")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub give_up_after: Option<Duration>,
    /// The longest pause between two tries.
    #[serde(with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub max_backoff: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { give_up_after: None, max_backoff: Duration::from_secs(5) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Log {
    /// The least important lines that are written.
    pub level: LogLevel,
    /// Lines for people, or a JSON object a line.
    pub format: LogFormat,
    /// Write the statistics report to the log at exit.
    pub stats_on_exit: bool,
    /// The folder where `start --daemon` writes `{name}.log`.
    pub dir: PathBuf,
    /// A file in `dir` that takes the log in its place, also in the foreground.
    pub file: Option<PathBuf>,
    /// The size at which a daemon begins a new log file.
    #[serde(with = "units::size")]
    #[schemars(with = "String", extend("format" = "size"))]
    pub max_size: u64,
    /// How many full log files a daemon keeps.
    #[schemars(range(max = 1000))]
    pub keep: usize,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            level: LogLevel::Info,
            format: LogFormat::Text,
            stats_on_exit: false,
            dir: "logs".into(),
            file: None,
            max_size: 10 << 20,
            keep: 5,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    /// The lag that is a warning.
    #[serde(with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub warn_lag: Duration,
    /// The lag that is critical.
    #[serde(with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub max_lag: Duration,
    /// The WAL held by the slot that is a warning.
    #[serde(with = "units::size")]
    #[schemars(with = "String", extend("format" = "size"))]
    pub warn_wal: u64,
    /// The WAL held by the slot that is critical.
    #[serde(with = "units::size")]
    #[schemars(with = "String", extend("format" = "size"))]
    pub max_wal: u64,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            warn_lag: Duration::from_secs(60),
            max_lag: Duration::from_secs(300),
            warn_wal: 1 << 30,
            max_wal: 8 << 30,
        }
    }
}
