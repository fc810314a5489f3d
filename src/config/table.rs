//! `[[table]]` blocks, and what they add up to for one table.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::*;
use super::{Connector, Formatter, PartitionRule, Pattern, PatternList, TablePoll};
use crate::model::TableName;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TableBlock {
    /// The tables that the block is for, as a `schema.table` pattern.
    #[serde(rename = "match")]
    pub pattern: Pattern,
    /// In place of `connector.topic`.
    pub topic: Option<String>,
    /// In place of `formatter.layout`.
    pub layout: Option<Layout>,
    /// In place of `connector.key`.
    pub key: Option<Key>,
    /// The columns that make the row's key, in place of the table's own key.
    #[schemars(length(min = 1))]
    pub key_columns: Option<Vec<String>>,
    /// In place of `connector.partitions`.
    #[schemars(range(min = 1, max = 100_000))]
    pub partitions: Option<i32>,
    /// In place of `connector.replication_factor`.
    #[schemars(range(min = 1, max = 32_767))]
    pub replication_factor: Option<i32>,
    /// In place of `connector.compact`.
    pub compact: Option<bool>,
    /// In place of `connector.shard_function`.
    pub shard_function: Option<ShardFunction>,
    /// In place of `connector.shard_key`.
    pub shard_key: Option<String>,
    /// In place of `connector.partition`.
    #[schemars(range(min = 0, max = 99_999))]
    pub partition: Option<i32>,
    /// For the table's `connector.snapshot_topic`, in place of these four settings together.
    pub snapshot: Option<SnapshotTopic>,
    /// In place of `formatter.before_image`.
    pub before_image: Option<BeforeImage>,
    /// In place of `formatter.after_image`.
    pub after_image: Option<AfterImage>,
    /// Publish only these columns.
    #[schemars(length(min = 1))]
    pub columns: Option<Vec<String>>,
    /// Publish all columns but these.
    pub exclude_columns: Option<Vec<String>>,
    /// New names for columns: `{ old = "new" }`.
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
    /// For each column, what is published in its value's place: a keyed hash, null, a constant, or its first
    /// characters.
    #[serde(default)]
    pub mask: BTreeMap<String, Mask>,
    /// Fields with a constant text, added to every row: `{ region = "eu" }`.
    #[serde(default)]
    pub add: BTreeMap<String, String>,
    /// Publish only the rows that meet this SQL condition, such as `qty > 0`.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Operations that are not published.
    pub skip: Option<Vec<Operation>>,
    /// Publish an update only when it changes one of these columns.
    pub when_changed: Option<Vec<String>>,
    /// Publish an update only when it changes all of these columns.
    pub when_all_changed: Option<Vec<String>>,
    /// With `retention`, the rows of a dropped or detached partition [stay in the topic](migrations.md#partitions-as-retention).
    /// Unset: `deletes`, which makes the table suspect until they are deleted there.
    pub dropped_partitions: Option<DroppedPartitions>,
    /// Makes the table an outbox, where each inserted row is a message as the application wants it. `outbox = {}` takes
    /// the default column names.
    pub outbox: Option<Outbox>,
    /// For `reader.method = "poll"`: how [a poll](polling.md) finds the new rows. Unset: it reads the whole table.
    pub poll: Option<TablePoll>,
    /// For a target: in place of `target.table`. A target also takes `key_columns`, `columns`, `exclude_columns` and `rename`.
    pub target_table: Option<String>,
    /// For a target: in place of `target.mode`.
    pub mode: Option<TargetMode>,
    /// For a target: columns that it keeps as text, which holds any value.
    pub text_columns: Option<Vec<String>>,
    /// For a target in a lake: in place of `target.partition_by`.
    pub partition_by: Option<Vec<PartitionRule>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct SnapshotTopic {
    /// Unset: the broker's default.
    #[schemars(range(min = 1, max = 100_000))]
    pub partitions: Option<i32>,
    /// Unset: the broker's default.
    #[schemars(range(min = 1, max = 32_767))]
    pub replication_factor: Option<i32>,
    /// Unset: `hash`.
    pub shard_function: Option<ShardFunction>,
    /// Unset: the row's key.
    pub shard_key: Option<String>,
}

impl AsRef<Pattern> for TableBlock {
    fn as_ref(&self) -> &Pattern {
        &self.pattern
    }
}

impl SnapshotTopic {
    fn over(self, under: Self) -> Self {
        Self {
            partitions: self.partitions.or(under.partitions),
            replication_factor: self.replication_factor.or(under.replication_factor),
            shard_function: self.shard_function.or(under.shard_function),
            shard_key: self.shard_key.or(under.shard_key),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mask {
    Hash,
    Null,
    Text(String),
    Keep(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Outbox {
    /// The column that holds the message's topic.
    pub topic: String,
    /// The column that holds its key.
    pub key: String,
    /// The column that holds its headers, as a JSON object.
    pub headers: String,
    /// The column that holds its value.
    pub payload: String,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { topic: "topic".into(), key: "key".into(), headers: "headers".into(), payload: "payload".into() }
    }
}

/// The settings of one table. The fields are those of [`TableBlock`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableSettings {
    /// A template, in which `{schema}` and `{table}` are still to be filled in.
    pub topic: String,
    pub layout: Layout,
    pub key: Key,
    pub key_columns: Option<Vec<String>>,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i32>,
    pub compact: bool,
    pub shard_function: ShardFunction,
    pub shard_key: Option<String>,
    pub partition: Option<i32>,
    pub snapshot: Option<SnapshotTopic>,
    pub before_image: BeforeImage,
    pub after_image: AfterImage,
    pub columns: Option<Vec<String>>,
    pub exclude_columns: Vec<String>,
    pub rename: BTreeMap<String, String>,
    pub mask: BTreeMap<String, Mask>,
    pub add: BTreeMap<String, String>,
    pub filter: Option<String>,
    pub skip: Vec<Operation>,
    pub when_changed: Vec<String>,
    pub when_all_changed: Vec<String>,
    pub dropped_partitions: DroppedPartitions,
    pub outbox: Option<Outbox>,
    pub poll: Option<TablePoll>,
    pub target_table: Option<String>,
    pub mode: Option<TargetMode>,
    pub text_columns: Vec<String>,
    pub partition_by: Option<Vec<PartitionRule>>,
}

impl TableSettings {
    /// The general settings, overlaid with each block that matches the table.
    pub(super) fn of(
        name: &TableName,
        connector: &Connector,
        formatter: &Formatter,
        blocks: &PatternList<TableBlock>,
    ) -> Self {
        let general = TableSettings {
            topic: connector.topic.clone(),
            layout: formatter.layout,
            key: connector.key.clone(),
            key_columns: None,
            partitions: connector.partitions,
            replication_factor: connector.replication_factor,
            compact: connector.compact,
            shard_function: connector.shard_function,
            shard_key: connector.shard_key.clone(),
            partition: connector.partition,
            snapshot: None,
            before_image: formatter.before_image,
            after_image: formatter.after_image,
            columns: None,
            exclude_columns: vec![],
            rename: BTreeMap::new(),
            mask: BTreeMap::new(),
            add: BTreeMap::new(),
            filter: None,
            skip: vec![],
            when_changed: vec![],
            when_all_changed: vec![],
            dropped_partitions: DroppedPartitions::Deletes,
            outbox: None,
            poll: None,
            target_table: None,
            mode: None,
            text_columns: vec![],
            partition_by: None,
        };
        blocks.matching(name).cloned().fold(general, TableSettings::overlay)
    }

    /// As they hold in the topic of a snapshot's rows, which takes no updates or deletes from the log.
    pub fn for_snapshot_topic(&self) -> Self {
        let Some(SnapshotTopic { partitions, replication_factor, shard_function, shard_key }) = self.snapshot.clone()
        else {
            return self.clone();
        };
        let (shard_function, skip) = (shard_function.unwrap_or_default(), vec![Operation::Update, Operation::Delete]);
        Self { partitions, replication_factor, shard_function, shard_key, skip, ..self.clone() }
    }

    fn overlay(self, block: TableBlock) -> Self {
        Self {
            topic: block.topic.unwrap_or(self.topic),
            layout: block.layout.unwrap_or(self.layout),
            key: block.key.unwrap_or(self.key),
            key_columns: block.key_columns.or(self.key_columns),
            partitions: block.partitions.or(self.partitions),
            replication_factor: block.replication_factor.or(self.replication_factor),
            compact: block.compact.unwrap_or(self.compact),
            shard_function: block.shard_function.unwrap_or(self.shard_function),
            shard_key: block.shard_key.or(self.shard_key),
            partition: block.partition.or(self.partition),
            snapshot: match (block.snapshot, self.snapshot) {
                (Some(own), Some(under)) => Some(own.over(under)),
                (own, under) => own.or(under),
            },
            before_image: block.before_image.unwrap_or(self.before_image),
            after_image: block.after_image.unwrap_or(self.after_image),
            columns: block.columns.or(self.columns),
            exclude_columns: block.exclude_columns.unwrap_or(self.exclude_columns),
            rename: self.rename.into_iter().chain(block.rename).collect(),
            mask: self.mask.into_iter().chain(block.mask).collect(),
            add: self.add.into_iter().chain(block.add).collect(),
            filter: block.filter.or(self.filter),
            skip: block.skip.unwrap_or(self.skip),
            when_changed: block.when_changed.unwrap_or(self.when_changed),
            when_all_changed: block.when_all_changed.unwrap_or(self.when_all_changed),
            dropped_partitions: block.dropped_partitions.unwrap_or(self.dropped_partitions),
            outbox: block.outbox.or(self.outbox),
            poll: block.poll.or(self.poll),
            target_table: block.target_table.or(self.target_table),
            mode: block.mode.or(self.mode),
            text_columns: block.text_columns.unwrap_or(self.text_columns),
            partition_by: block.partition_by.or(self.partition_by),
        }
    }
}
