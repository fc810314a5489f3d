//! The `[debezium]` section.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::*;
use super::transform_steps::TransformStep;
use super::{JdbcSource, Secret, WholeMatch, units};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Debezium {
    /// Debezium's `topic.prefix`, which begins the names of schemas and is `source.name`.
    pub server: String,
    /// What stands between that, the schema and the table in the names of schemas.
    pub delimiter: String,
    /// What `source.db` says for PostgreSQL. Unset: the database that `reader.url` names.
    pub database: Option<String>,
    /// The release of Debezium whose envelope is written, and which `source.version` names: 2.0 or later.
    pub version: Release,
    /// A key that is not Avro is JSON beside its schema, plain JSON, text as Connect's `StringConverter` writes it,
    /// the bytes of a number as its `IntegerConverter` does, or JSON beside its schema's id as Apicurio's `ExtJsonConverter` does.
    pub key_form: Form,
    /// The same for a value that is not Avro.
    pub value_form: Form,
    /// The same for headers. Their `text` is that of Connect's `SimpleHeaderConverter`.
    pub header_form: Form,
    /// Where Avro has its schema's id: as `formatter.framing` says, or as Apicurio's converter has it, in a prefix of eight bytes
    /// or in a header.
    pub schema_id: SchemaId,
    /// Write each change as a CloudEvent, as Debezium's `CloudEventsConverter` does.
    pub cloud_events: Option<CloudEvents>,
    /// Write plain rows, as [Confluent's JDBC source](jdbc.md#its-messages) does.
    pub jdbc: Option<JdbcSource>,
    /// In JSON keys, write decimals as numbers and not as base64.
    pub key_numbers: bool,
    /// The same for JSON values.
    pub value_numbers: bool,
    /// As Debezium's `time.precision.mode`. Decimals follow `formatter.decimals`.
    pub times: Times,
    /// As Debezium's `binary.handling.mode`.
    pub binary: BinaryMode,
    /// MySQL's `BIGINT UNSIGNED` as a signed 64-bit number, whose upper half is negative, or as a decimal.
    pub unsigned_bigints: Unsigned,
    /// MySQL's `TINYINT` columns that are booleans, as with Debezium's `TinyIntOneToBooleanConverter`.
    pub booleans: Vec<Booleans>,
    /// An interval as microseconds, with 30.4375 days to a month, or as ISO 8601 text.
    pub intervals: Intervals,
    /// An `hstore` as JSON text or as a map.
    pub hstore: Hstore,
    /// A type that Debezium does not know as the database's text, or as the bytes of that text.
    pub unknown_types: UnknownTypes,
    /// What stands for a large value that an update did not change, and the database did not send.
    pub placeholder: String,
    /// As Debezium's `schema.name.adjustment.mode`. In Avro, a name that is still illegal is adjusted as by `avro`.
    pub schema_names: Adjustment,
    /// As Debezium's `field.name.adjustment.mode`, with the same rule for Avro.
    pub field_names: Adjustment,
    /// Follow each delete with a tombstone.
    pub tombstones: bool,
    /// Add the `__debezium.context` headers, from version 3.2 on.
    pub context_headers: bool,
    /// Leave out an update that changes no published column. PostgreSQL needs `REPLICA IDENTITY FULL` for it.
    pub skip_unchanged: bool,
    /// Only the columns whose `schema.table.column` matches this regular expression are in values. Keys keep theirs.
    pub columns: Option<WholeMatch>,
    /// The columns that match this one are left out of values.
    pub exclude_columns: Option<WholeMatch>,
    /// Text columns whose every value, NULL too, is replaced by `length` asterisks. The first that matches counts.
    pub stars: Vec<ColumnLength>,
    /// Text columns whose values are replaced by a salted hash. The first that matches counts.
    pub hashes: Vec<ColumnHash>,
    /// Text columns that are cut to `length` characters.
    pub cut: Vec<ColumnLength>,
    /// The schemas of the columns whose `schema.table.column` matches this regular expression name the database's type.
    pub typed_columns: Option<WholeMatch>,
    /// The same, for the columns whose `schema.table.type` matches.
    pub typed_types: Option<WholeMatch>,
    /// The topic of each transaction's BEGIN and END. Unset: there are none, and `transaction` is null.
    pub transaction_topic: Option<String>,
    /// The topic of heartbeats. Unset: there are none.
    pub heartbeat_topic: Option<String>,
    /// The time between two heartbeats.
    #[serde(with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub heartbeat_every: Duration,
    /// Connect's transforms, in order: see [Kafka Connect](connect.md#transforms). Each has a condition if it likes, and one of the other keys.
    #[serde(rename = "transform")]
    pub transforms: Vec<TransformStep>,
    /// The stopped connector to go on from, if there is no checkpoint yet and its slot, or for MySQL its offset, is found.
    pub take_over: Option<TakeOver>,
}

impl Debezium {
    /// Whether messages have their rows' keys, and tell of deletes.
    pub fn has_keys(&self) -> bool {
        self.jdbc.as_ref().is_none_or(|jdbc| jdbc.keys)
    }
}

impl Default for Debezium {
    fn default() -> Self {
        Self {
            server: "{name}".into(),
            delimiter: ".".into(),
            database: None,
            version: "3.7.1.Final".to_owned().try_into().expect("it is a release"),
            key_form: Form::WithSchema,
            value_form: Form::WithSchema,
            header_form: Form::Text,
            schema_id: SchemaId::Usual,
            cloud_events: None,
            jdbc: None,
            key_numbers: false,
            value_numbers: false,
            times: Times::Adaptive,
            binary: BinaryMode::Bytes,
            unsigned_bigints: Unsigned::Long,
            booleans: Vec::new(),
            intervals: Intervals::Numeric,
            hstore: Hstore::Json,
            unknown_types: UnknownTypes::Text,
            placeholder: "__debezium_unavailable_value".into(),
            schema_names: Adjustment::None,
            field_names: Adjustment::None,
            tombstones: true,
            context_headers: true,
            skip_unchanged: false,
            columns: None,
            exclude_columns: None,
            stars: Vec::new(),
            hashes: Vec::new(),
            cut: Vec::new(),
            typed_columns: None,
            typed_types: None,
            transaction_topic: None,
            heartbeat_topic: None,
            heartbeat_every: Duration::from_secs(10),
            transforms: Vec::new(),
            take_over: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ColumnLength {
    /// A regular expression for `schema.table.column`.
    pub columns: WholeMatch,
    /// In characters.
    #[schemars(range(max = 1_000_000))]
    pub length: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ColumnHash {
    /// A regular expression for `schema.table.column`.
    pub columns: WholeMatch,
    /// The hash, which is written in hexadecimal digits and cut to the column's length.
    #[serde(default)]
    pub algorithm: HashAlgorithm,
    /// What is hashed before the value.
    pub salt: Secret,
    /// Hash the text as Java serializes it, which Debezium does unless its key has `v2`.
    #[serde(default)]
    pub serialized: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct CloudEvents {
    /// Write `data` as Avro, also in an event of JSON. Otherwise it follows `formatter.encoding` and `value_form`.
    pub avro_data: bool,
    /// What `dataschema` begins with, for Avro. Unset: `registry.url`.
    pub registry: Option<String>,
    /// Add the op, the source block and the transaction as attributes that begin with `iodebezium`.
    pub extensions: bool,
    /// The name of the events' Avro schema. Unset: `{server}.{database}.CloudEvents.Envelope`.
    pub schema_name: Option<String>,
}

impl Default for CloudEvents {
    fn default() -> Self {
        Self { avro_data: false, registry: None, extensions: true, schema_name: None }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Booleans {
    /// A regular expression for `database.table.column`.
    pub columns: WholeMatch,
    /// Not only those declared as `TINYINT(1)` or `BOOLEAN`.
    #[serde(default)]
    pub any_width: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TakeOver {
    /// The connector's name.
    pub connector: String,
    /// The `offset.storage.topic` of its workers.
    #[serde(default = "default_offsets_topic")]
    pub offsets_topic: String,
    /// In that topic's place, a file with Connect's answer to `GET /connectors/NAME/offsets`.
    pub offsets_file: Option<PathBuf>,
    /// Go on from the slot if that is past the offset.
    #[serde(default)]
    pub trust_slot: bool,
}

fn default_offsets_topic() -> String {
    "connect-offsets".into()
}

/// A version of Debezium.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Release {
    pub text: String,
    /// The major and the minor number.
    pub number: (u16, u16),
}

impl TryFrom<String> for Release {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut numbers = text.trim().split('.').map(|number| number.parse().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(major @ 2..), Some(minor)) => Ok(Self { text: text.trim().into(), number: (major, minor) }),
            _ => Err(r#"write a version from 2.0 on, such as "2.7" or "3.1.2.Final""#),
        }
    }
}

impl From<Release> for String {
    fn from(release: Release) -> Self {
        release.text
    }
}
