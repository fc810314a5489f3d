//! The settings that stand for Kafka Connect's JDBC connectors: `[debezium.jdbc]` for the source, and `[consumer.jdbc]` for the sinks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::{JdbcKey, JdbcNumbers, JdbcTimestamps, LetterCase};
use super::transform_steps::Zone;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct JdbcSource {
    /// Give each message its row's key, and publish a delete as a tombstone. The connector does neither, and the audit needs both.
    pub keys: bool,
    /// As the connector's `numeric.mapping`.
    pub numbers: JdbcNumbers,
    /// As its `timestamp.granularity`.
    pub timestamps: JdbcTimestamps,
    /// The zone of timestamps that hold none. Unset: UTC.
    pub time_zone: Option<Zone>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct JdbcSink {
    /// The name of a message's table, with `{topic}`, and with the source's `{schema}` and `{table}`. A `.` ends a schema's name.
    pub table: String,
    /// A `.` within a topic's name does so too. Otherwise it becomes `_`.
    pub qualified: bool,
    /// The schema of a name that has none. Unset: the user's default.
    pub schema: Option<String>,
    /// The letter case of the names of tables and columns.
    pub case: LetterCase,
    /// Where a row's key comes from: nowhere, the message's key, its value, or its topic, partition and offset.
    pub key: JdbcKey,
    /// The key's fields. Unset: all, or for `offset` the columns `__connect_topic`, `__connect_partition` and `__connect_offset`.
    pub key_fields: Vec<String>,
    /// A message's key is the bytes of an integer, as Connect's `IntegerConverter` and `LongConverter` write them.
    pub integer_keys: bool,
    /// Write only these fields, and the key's. `topic:field` names one for one topic. Unset: all.
    pub fields: Vec<String>,
    /// Leave these out.
    pub except_fields: Vec<String>,
    /// Insert no row.
    pub only_updates: bool,
    /// Apply deletes and tombstones. Otherwise they are passed over.
    pub deletes: bool,
    /// The same for truncates.
    pub truncates: bool,
}

impl Default for JdbcSink {
    fn default() -> Self {
        let (key_fields, fields, except_fields) = Default::default();
        Self {
            table: "{topic}".into(),
            qualified: false,
            schema: None,
            case: LetterCase::Kept,
            key: JdbcKey::None,
            key_fields,
            integer_keys: false,
            fields,
            except_fields,
            only_updates: false,
            deletes: false,
            truncates: false,
        }
    }
}
