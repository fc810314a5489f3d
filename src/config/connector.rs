//! The `[connector]` section.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Secret;
use super::choices::*;
use super::reader::yes;

/// Once loaded, `{name}` has been replaced in every topic name and template.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Connector {
    /// Some of the cluster's brokers, as `host:port`. May be left out when the properties have `bootstrap.servers`.
    #[schemars(length(min = 1))]
    pub brokers: Vec<String>,
    /// The topic of a table's messages, where `{name}`, `{database}`, `{schema}` and `{table}` are filled in. Without
    /// `{table}`, tables share a topic.
    #[serde(default = "default_topic")]
    pub topic: String,
    /// The same kind of template, for the rows that a snapshot copies. Unset: they go with the changes.
    pub snapshot_topic: Option<String>,
    /// One topic for all commit messages. Unset: the data topics, or `{name}.commits` for `per-transaction`.
    pub commit_topic: Option<String>,
    /// Replacements that are made in the name of a table's topic, in order.
    #[serde(default)]
    pub topic_replace: Vec<TopicReplace>,
    /// A message's key: the row's key columns, the table's name, nothing, or a constant.
    #[serde(default)]
    pub key: Key,
    /// How a row's key is written.
    #[serde(default)]
    pub key_encoding: KeyEncoding,
    /// Create the topics that are missing.
    #[serde(default = "yes")]
    pub create_topics: bool,
    /// The partitions of a new topic. Unset: the broker's default.
    #[schemars(range(min = 1, max = 100_000))]
    pub partitions: Option<i32>,
    /// The replicas of a new topic. Unset: the broker's default.
    #[schemars(range(min = 1, max = 32_767))]
    pub replication_factor: Option<i32>,
    /// Create compacted topics, and follow each delete with a tombstone. Needs row keys and whole after images.
    #[serde(default)]
    pub compact: bool,
    /// How a partition is chosen: Java's murmur2 of the key, the shard key's value modulo the partition count, or
    /// always `partition`.
    #[serde(default)]
    pub shard_function: ShardFunction,
    /// The column that decides the partition. Unset: the row's key.
    pub shard_key: Option<String>,
    /// The partition of `fixed` sharding, counted from 0.
    #[schemars(range(min = 0, max = 99_999))]
    pub partition: Option<i32>,
    /// `guaranteed` is exactly once, in Kafka transactions. `at-least-once` needs none, and may repeat messages.
    #[serde(default)]
    pub delivery: Delivery,
    /// What to do about a message that is too large for its topic. `dead-letter` sends a notice to
    /// `{name}.dead-letter` in its place.
    #[serde(default)]
    pub on_oversize: OnOversize,
    /// What to do about a table that cannot be published. With `set-aside` the other tables go on, `status` is
    /// critical, and `snapshot TABLE` brings the table back.
    #[serde(default)]
    pub on_table_error: OnTableError,
    /// The producer's transactional id.
    #[serde(default = "default_transactional_id")]
    pub transactional_id: String,
    /// A Java properties file of Kafka client settings, in UTF-8. `properties` wins over it.
    pub properties_file: Option<PathBuf>,
    /// For SASL OAUTHBEARER: a shell command that prints a token. It is run again before the token expires.
    pub token_command: Option<Secret>,
    /// Kafka client settings, in librdkafka's or Java's spelling. A key's dots need no quotes.
    #[serde(default)]
    #[schemars(extend("format" = "properties"))]
    pub properties: Properties,
    /// Kafka's own settings for a new data topic, such as `retention.ms`.
    #[serde(default)]
    #[schemars(extend("format" = "properties"))]
    pub topic_config: BTreeMap<String, String>,
}

fn default_topic() -> String {
    "{name}.{schema}.{table}".into()
}

fn default_transactional_id() -> String {
    "cdc.{name}".into()
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct TopicReplace {
    /// A regular expression. Every match is replaced.
    #[serde(deserialize_with = "read_regex", serialize_with = "write_regex")]
    #[schemars(with = "String")]
    pub pattern: Regex,
    /// What replaces it, where `$1` is the first group. Before a letter, a digit or `_`, write `$${1}`.
    pub with: String,
}

impl PartialEq for TopicReplace {
    fn eq(&self, other: &Self) -> bool {
        self.pattern.as_str() == other.pattern.as_str() && self.with == other.with
    }
}

fn read_regex<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    compile(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| {
        let report = error.to_string();
        let reason = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("write a regular expression ({reason})")
    })
}

fn write_regex<S: Serializer>(regex: &Regex, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(regex.as_str())
}

/// Kafka client settings, those of `properties_file` included. Any value may be a secret, so `Debug` shows only keys.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Properties(pub BTreeMap<String, String>);

impl Deref for Properties {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.keys()).finish()
    }
}
