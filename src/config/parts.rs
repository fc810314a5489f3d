//! What each part of the program is given of the settings. Only the jobs and the commands see all of them.

use std::path::{Path, PathBuf};

use super::{
    ApicurioIds, Arcion, Checkpoint, Connector, DatabaseKind, Debezium, Delivery, Formatter, Informatica, PatternList,
    Secret, Settings, TableBlock, TableSettings,
};
use crate::model::{Change, Dialect, Op, TableName};

/// For reaching a cluster.
#[derive(Clone, Copy)]
pub struct KafkaSettings<'a> {
    pub name: &'a str,
    pub connector: &'a Connector,
    /// Where relative paths begin.
    pub folder: &'a Path,
    pub checkpoint_topic: &'a str,
}

/// For writing and committing messages.
#[derive(Clone, Copy)]
pub struct ProducerSettings<'a> {
    pub name: &'a str,
    pub connector: &'a Connector,
    pub checkpoint: &'a Checkpoint,
    pub memory_limit: usize,
}

/// For keeping the checkpoint.
#[derive(Clone, Copy)]
pub struct StoreSettings<'a> {
    pub name: &'a str,
    pub checkpoint: &'a Checkpoint,
    pub delivery: Delivery,
}

/// For applying a table's rules to its columns.
#[derive(Clone, Copy)]
pub struct TransformSettings<'a> {
    pub mask_key: Option<&'a Secret>,
    /// The database takes a column's name in any letter case.
    pub ignores_case: bool,
    /// Changes come from polls, and so without old rows.
    pub polls: bool,
}

/// For turning changes into messages.
#[derive(Clone, Copy)]
pub struct FormatSettings<'a> {
    pub name: &'a str,
    pub formatter: &'a Formatter,
    pub informatica: &'a Informatica,
    pub arcion: &'a Arcion,
    pub debezium: &'a Debezium,
    pub debezium_connector: DebeziumConnector,
    /// The source's.
    pub dialect: Dialect,
    pub polls: bool,
    pub connector: &'a Connector,
    pub table_blocks: &'a PatternList<TableBlock>,
    /// The checkpoint's and the built-in registry's.
    pub internal_topics: [&'a str; 2],
    pub outside_registry: Option<&'a str>,
    pub apicurio_ids: Option<ApicurioIds>,
    pub schema_change_topic: Option<&'a str>,
}

/// The one whose messages the `debezium` layout writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebeziumConnector {
    Postgresql,
    Mysql,
    Mariadb,
}

impl Settings {
    pub fn for_kafka(&self) -> KafkaSettings<'_> {
        KafkaSettings {
            name: &self.name,
            connector: &self.connector,
            folder: &self.folder,
            checkpoint_topic: &self.checkpoint.topic,
        }
    }

    pub fn for_producer(&self) -> ProducerSettings<'_> {
        let Self { name, connector, checkpoint, memory_limit, .. } = self;
        ProducerSettings { name, connector, checkpoint, memory_limit: *memory_limit }
    }

    pub fn for_store(&self) -> StoreSettings<'_> {
        StoreSettings { name: &self.name, checkpoint: &self.checkpoint, delivery: self.connector.delivery }
    }

    pub fn for_transform(&self) -> TransformSettings<'_> {
        TransformSettings {
            mask_key: self.formatter.mask_key.as_ref(),
            ignores_case: self.reader.kind() == DatabaseKind::Mysql,
            polls: self.reader.polls(),
        }
    }

    pub fn for_formatter(&self) -> FormatSettings<'_> {
        let Self { name, formatter, informatica, arcion, debezium, connector, table_blocks, .. } = self;
        FormatSettings {
            name,
            formatter,
            informatica,
            arcion,
            debezium,
            debezium_connector: match self.reader.kind() {
                DatabaseKind::Mysql if self.reader.is_mariadb() => DebeziumConnector::Mariadb,
                DatabaseKind::Mysql => DebeziumConnector::Mysql,
                DatabaseKind::Postgres | DatabaseKind::Odbc => DebeziumConnector::Postgresql,
            },
            dialect: self.reader.kind().dialect(),
            polls: self.reader.polls(),
            connector,
            table_blocks,
            internal_topics: [&self.checkpoint.topic, &self.registry.topic],
            outside_registry: self.registry.url.as_deref(),
            apicurio_ids: self.registry.apicurio,
            schema_change_topic: self.schema_changes.topic.as_deref(),
        }
    }
}

impl StoreSettings<'_> {
    /// The folder of the checkpoint file, the lock and the control socket.
    pub fn state_dir(&self) -> PathBuf {
        self.checkpoint.dir.join(self.name)
    }
}

impl FormatSettings<'_> {
    pub fn table(&self, name: &TableName) -> TableSettings {
        TableSettings::of(name, self.connector, self.formatter, self.table_blocks)
    }

    /// Whether the change belongs in the topic of snapshots, if there is one.
    #[inline]
    pub fn is_copied(&self, change: &Change<'_>) -> bool {
        change.transaction.is_none() && (!self.polls || matches!(change.op, Op::Snapshot | Op::Truncate))
    }

    pub fn dead_letter_topic(&self) -> String {
        format!("{}.dead-letter", self.name)
    }
}
