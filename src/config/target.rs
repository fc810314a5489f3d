//! The `[consumer]` and `[target]` sections.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::jdbc::JdbcSink;
use super::lake_store::{Hdfs, Kerberos, S3};
use super::reader::yes;
use super::{
    Compatibility, DeleteFiles, FileNames, LakeFormat, OnError, OnGap, PartitionRule, Secret, TargetMode,
    TransformStep, WholeMatch, lake, units,
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Consumer {
    /// The topics to read: patterns with `*`, or a `/regex/` for the whole name. Topics that come later are taken up.
    #[schemars(length(min = 1))]
    pub topics: Vec<TopicPattern>,
    /// Where the first start begins: `earliest`, `latest`, a time such as `2025-03-01T12:00Z`, or an age such as `10m`.
    pub from: Place,
    /// What to do when retention has removed messages that were not read.
    pub on_gap: OnGap,
    /// The consumer group to which the offsets are copied, for lag monitors. Unset: `cdc.{name}`.
    pub group: Option<String>,
    /// The consumer group of a stopped sink, such as `connect-my-sink`. The first start goes on from its offsets, where it has any.
    pub take_over: Option<String>,
    /// For plain files: take each value as the row to add, in a table that is named after its topic. An envelope is not opened.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub records: bool,
    /// With `records`: pass over a tombstone, which otherwise cannot be read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_tombstones: bool,
    /// Choose tables, keys and columns as [Connect's JDBC sinks](jdbc.md#the-sinks) do.
    pub jdbc: Option<JdbcSink>,
    /// Connect's transforms, which act on each message before it is applied. They have the keys of `[[debezium.transform]]`.
    #[serde(rename = "transform")]
    pub transforms: Vec<TransformStep>,
    /// Take each key for plain text, as Connect's `StringConverter` does, even if it reads as JSON.
    pub text_keys: bool,
    /// The same for values. A transform then has to make a record of them.
    pub text_values: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Target {
    /// The database to write, in any form of `reader.url`; or a [lake](lakes.md) at `file:///`, `s3://` or `hdfs://`.
    pub url: Secret,
    /// The database's password, taken as it is. It wins over one in `url`.
    pub password: Option<Secret>,
    /// `mirror` keeps the table as it is, `history` adds a row for each change, and `raw` one for each message, undecoded.
    /// For plain files the default is `history`.
    #[serde(default)]
    pub mode: TargetMode,
    /// The table to write, with `{schema}`, `{table}` and `{topic}`. Unset: `{schema}.{table}`, and on MySQL `{table}`.
    pub table: Option<String>,
    /// Make the schemas, tables and enum types that are missing.
    #[serde(default = "yes")]
    pub create: bool,
    /// Follow changes of the source's columns. A column that the source drops is kept, and made nullable.
    #[serde(default = "yes")]
    pub evolve: bool,
    /// What to do with a message that cannot be read, or that the database refuses. `dead-letter` puts it into the table
    /// `cdc_rejected`.
    #[serde(default)]
    pub on_error: OnError,
    /// For a lake: Iceberg tables, or plain files.
    #[serde(default)]
    pub format: LakeFormat,
    /// For a lake: how long a change may wait for its commit.
    #[serde(default = "lake::default_commit_every", with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub commit_every: Duration,
    /// For a lake: columns, or `hour`, `day`, `month` or `year` of one, as in `["department", "day(_committed_at)"]`.
    /// [Lakes](lakes.md#partitions) has the others.
    #[serde(default)]
    pub partition_by: Vec<PartitionRule>,
    /// For a lake: the size at which a file is closed.
    #[serde(default = "lake::default_file_size", with = "units::size")]
    #[schemars(with = "String", extend("format" = "size"))]
    pub file_size: u64,
    /// For Iceberg: how a removed row is marked. `vectors` makes the tables format version 3, which not all engines read.
    #[serde(default)]
    pub deletes: DeleteFiles,
    /// For Iceberg: how far back time travel reaches. It must be longer than the longest query.
    #[serde(default = "lake::default_keep_snapshots", with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub keep_snapshots: Duration,
    /// For Iceberg: older snapshots than the last so many expire, whatever `keep_snapshots` says.
    #[serde(default = "lake::default_max_snapshots")]
    #[schemars(range(min = 1, max = 100_000))]
    pub max_snapshots: usize,
    /// For Iceberg: the URL of a REST catalog. Unset: a table is its folder.
    pub catalog: Option<String>,
    /// The warehouse to ask the catalog for.
    pub catalog_warehouse: Option<String>,
    /// A bearer token for the catalog.
    pub catalog_token: Option<Secret>,
    /// OAuth client credentials for the catalog, as `id:secret`.
    pub catalog_credential: Option<Secret>,
    /// Where `catalog_credential` is exchanged for a token. Unset: at the catalog.
    pub catalog_token_url: Option<String>,
    /// The OAuth scope. Unset: `catalog`.
    pub catalog_scope: Option<String>,
    /// The certificates that the catalog's must be signed by, in PEM. Unset: the system's.
    pub catalog_ca_file: Option<PathBuf>,
    /// For plain files: the zone in which hours and days begin, such as `Europe/Berlin`. Unset: UTC.
    pub time_zone: Option<String>,
    /// For plain files: a time is rounded down to a multiple of this before it chooses a folder.
    #[serde(default, with = "units::duration_or_zero", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "duration"))]
    pub time_step: Option<Duration>,
    /// For plain files: put a table's folder into one for its schema. Without that, no two tables may have one name.
    #[serde(default = "yes")]
    pub schema_folders: bool,
    /// For JSON files: compress them.
    #[serde(default)]
    pub gzip: bool,
    /// For plain files: the number of rows at which a file is closed.
    #[schemars(range(min = 1))]
    pub file_rows: Option<u64>,
    /// For plain files: `hdfs-sink` and `s3-sink` give each Kafka partition its own files, named as Confluent's sinks name theirs.
    #[serde(default)]
    pub file_names: FileNames,
    /// For plain files: add `_op` and the other columns of `history` mode. Without them a delete is refused.
    #[serde(default = "yes")]
    pub history_columns: bool,
    /// For plain files: which changes of columns are taken.
    #[serde(default)]
    pub compatibility: Compatibility,
    /// A Hive metastore, as `thrift://host:9083`, in which plain files are kept as external tables. Several go with commas
    /// between them.
    pub hive: Option<String>,
    /// A table's name in the metastore, with `{table}`. Each `.` and `-` in it becomes `_`. Unset: its own name.
    pub hive_table: Option<String>,
    /// How a lake at `s3://` is reached.
    #[serde(default)]
    pub s3: S3,
    /// How a lake at `hdfs://` is reached.
    #[serde(default)]
    pub hdfs: Hdfs,
    /// The login to HDFS and to the metastore.
    #[serde(default)]
    pub kerberos: Kerberos,
}

impl Consumer {
    pub fn only_updates(&self) -> bool {
        self.jdbc.as_ref().is_some_and(|jdbc| jdbc.only_updates)
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.topics.iter().any(|pattern| pattern.matches(topic))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct TopicPattern {
    text: String,
    regex: Option<WholeMatch>,
}

impl TopicPattern {
    /// Like a shell's dot files, topics that begin with `_` match only a pattern that does.
    pub fn matches(&self, topic: &str) -> bool {
        let is_visible = self.text.trim_start_matches(['/', '^']).starts_with('_') || !topic.starts_with('_');
        is_visible
            && self.regex.as_ref().map_or_else(|| WildMatch::new(&self.text).matches(topic), |it| it.matches(topic))
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().to_owned();
        let regex = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')).map(|it| it.to_owned().try_into());
        if regex.is_none() && !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-*".contains(&byte)) {
            return Err("write a topic's name, in which * stands for any text, or a /regex/".into());
        }
        Ok(Self { regex: regex.transpose()?, text })
    }
}

impl From<TopicPattern> for String {
    fn from(pattern: TopicPattern) -> Self {
        pattern.text
    }
}

/// A place in each partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum Place {
    #[default]
    Earliest,
    /// When only committed messages count, this is the start of the oldest open transaction.
    Latest,
    /// The first message at or after this many milliseconds since 1970, or else `Latest`.
    Time(i64),
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let local = || TimeZone::system().to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
        let ago =
            || Timestamp::now().checked_sub(SignedDuration::try_from(humantime::parse_duration(text).ok()?).ok()?).ok();
        match text.to_lowercase().as_str() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => (text.parse().ok().or_else(local).or_else(ago))
                .map(|time| Self::Time(time.as_millisecond()))
                .ok_or("write earliest, latest, a time such as 2025-03-01T12:00Z, or an age such as 10m"),
        }
    }
}

impl TryFrom<String> for Place {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Place> for String {
    fn from(from: Place) -> Self {
        match from {
            Place::Earliest => "earliest".into(),
            Place::Latest => "latest".into(),
            Place::Time(millis) => Timestamp::from_millisecond(millis).unwrap_or_default().to_string(),
        }
    }
}
