//! The steps that stand for Kafka Connect's transforms, in `[debezium]` and in `[consumer]`.
//!
//! Checkpoints hold a digest of the steps, so a key that is added must be left out while it is unset.

use std::collections::BTreeMap;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::{Adjustment, CastType, Deletes, TimeForm, UnixUnit};
use super::connector::TopicReplace;
use super::{DatePattern, WholeMatch};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct TransformStep {
    /// Only for messages whose topic, so far, matches this regular expression.
    pub topics: Option<WholeMatch>,
    /// Only for those whose topic does not.
    pub except_topics: Option<WholeMatch>,
    /// Only for messages with a header of this name.
    #[serde(skip_serializing_if = "is_default")]
    pub header: Option<String>,
    /// Only for those without one.
    #[serde(skip_serializing_if = "is_default")]
    pub except_header: Option<String>,
    /// Only for tombstones, or if false, only for other messages.
    #[serde(skip_serializing_if = "is_default")]
    pub tombstones: Option<bool>,
    /// `Filter`: the message is dropped.
    #[serde(skip_serializing_if = "is_default")]
    pub drop: bool,
    /// `ExtractNewRecordState`: the row alone is the value.
    pub unwrap: Option<Unwrap>,
    /// `EventRouter`: each inserted row is an event.
    pub outbox: Option<EventRouter>,
    /// `RegexRouter`: a replacement in the topic's name.
    pub route: Option<TopicReplace>,
    /// `TimestampRouter`: the message's time goes into the topic's name.
    #[serde(skip_serializing_if = "is_default")]
    pub route_by_time: Option<TimeRoute>,
    /// `ByLogicalTableRouter`: several tables share a topic, which their schemas are named after.
    #[serde(skip_serializing_if = "is_default")]
    pub route_table: Option<TableRoute>,
    /// `TimezoneConverter`: the rows' timestamps are put into this zone, such as `Asia/Kolkata` or `+05:30`.
    #[serde(skip_serializing_if = "is_default")]
    pub time_zone: Option<Zone>,
    /// `ReadToInsertEvent`: a snapshot's rows have the op `c`.
    #[serde(skip_serializing_if = "is_default")]
    pub reads_as_inserts: bool,
    /// `DropHeaders`: the headers to remove.
    #[serde(skip_serializing_if = "is_default")]
    pub drop_headers: Vec<String>,
    /// `InsertHeader`: `{ header = "constant" }`.
    #[serde(skip_serializing_if = "is_default")]
    pub add_headers: BTreeMap<String, String>,
    /// `ValueToKey`: these fields of the value are the key.
    pub value_to_key: Option<Vec<String>>,
    /// A change to the key's fields.
    pub key: Option<Edit>,
    /// A change to the value's fields, with the same keys.
    pub value: Option<Edit>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Unwrap {
    /// What a delete becomes: a message whose payload is null, a tombstone, nothing, or the old row with `__deleted`.
    pub deletes: Deletes,
    /// Keep the tombstone that follows a delete.
    pub tombstones: bool,
    /// Fields of the envelope to add to the row, such as `op`, `source.lsn` or `table:new_name`.
    pub add_fields: Vec<String>,
    /// What their names begin with.
    pub fields_prefix: String,
    /// Fields of the envelope to add as headers.
    pub add_headers: Vec<String>,
    /// What their names begin with.
    pub headers_prefix: String,
}

impl Default for Unwrap {
    fn default() -> Self {
        Self {
            deletes: Deletes::Null,
            tombstones: false,
            add_fields: Vec::new(),
            fields_prefix: "__".into(),
            add_headers: Vec::new(),
            headers_prefix: "__".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct EventRouter {
    /// The column that becomes the header `id`.
    pub id: String,
    /// The column that becomes the key.
    pub key: String,
    /// The column that becomes the value.
    pub payload: String,
    /// The column that decides the topic.
    pub route_by: String,
    /// The replacement that makes the topic of that column's value. Unset: `outbox.event.` goes before it.
    pub topic: Option<TopicReplace>,
    /// Write a payload that is JSON text as JSON, and not as a string. Needs `value_form = "plain"`.
    pub expand: bool,
    /// Publish a tombstone where the payload is null or empty.
    pub tombstone_if_empty: bool,
    /// Further columns to add as headers: `column` or `column:new_name`.
    pub add_headers: Vec<String>,
    /// Further columns to put in the value, beside a field `payload`.
    pub add_fields: Vec<String>,
}

impl Default for EventRouter {
    fn default() -> Self {
        Self {
            id: "id".into(),
            key: "aggregateid".into(),
            payload: "payload".into(),
            route_by: "aggregatetype".into(),
            topic: None,
            expand: false,
            tombstone_if_empty: false,
            add_headers: Vec::new(),
            add_fields: Vec::new(),
        }
    }
}

/// The changes are made in the order of these fields.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Edit {
    /// `ReplaceField`: keep only these fields.
    pub include: Vec<String>,
    /// `ReplaceField`: remove these.
    pub exclude: Vec<String>,
    /// `ReplaceField`: `{ old = "new" }`.
    pub rename: BTreeMap<String, String>,
    /// `MaskField`: the fields whose values are hidden.
    pub hide: Vec<String>,
    /// What replaces them. Unset: zero, false or empty.
    pub hide_with: Option<String>,
    /// `Cast`: `{ field = "type" }`.
    #[serde(skip_serializing_if = "is_default")]
    pub cast: BTreeMap<String, CastType>,
    /// `Cast`: the type of the whole key or value.
    #[serde(skip_serializing_if = "is_default")]
    pub cast_to: Option<CastType>,
    /// `TimestampConverter`.
    #[serde(skip_serializing_if = "is_default")]
    pub timestamp: Option<TimeConversion>,
    /// `InsertField`: a field with the topic's name. A name that ends in `!` makes a field that is not optional.
    pub topic_field: Option<String>,
    /// `InsertField`: a field for the message's partition, which is null in a publisher.
    #[serde(skip_serializing_if = "is_default")]
    pub partition_field: Option<String>,
    /// `InsertField`: a field for the message's offset, which only a target knows.
    #[serde(skip_serializing_if = "is_default")]
    pub offset_field: Option<String>,
    /// `InsertField`: a field for the message's timestamp, which is null in a publisher, except after `outbox`.
    pub timestamp_field: Option<String>,
    /// `InsertField`: `{ field = "constant" }`.
    pub add: BTreeMap<String, String>,
    /// `HeaderFrom`.
    #[serde(skip_serializing_if = "is_default")]
    pub to_headers: Option<ToHeaders>,
    /// `Flatten`: nested fields move to the top, with this text between the parts of their names.
    #[serde(skip_serializing_if = "is_default")]
    pub flatten: Option<String>,
    /// `SetSchemaMetadata`: the schema's name.
    #[serde(skip_serializing_if = "is_default")]
    pub schema_name: Option<String>,
    /// `SetSchemaMetadata`: the schema's version.
    #[serde(skip_serializing_if = "is_default")]
    pub schema_version: Option<i32>,
    /// `ExtractField`: the nested fields, from the outermost on, within which `extract` is found.
    #[serde(skip_serializing_if = "is_default")]
    pub extract_within: Vec<String>,
    /// `ExtractField`: this field alone is the key or the value.
    pub extract: Option<String>,
    /// `HoistField`: the key or the value becomes the only field, of this name, in a new one.
    #[serde(skip_serializing_if = "is_default")]
    pub hoist: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TimeRoute {
    /// The new topic, with `{topic}` and `{timestamp}`.
    pub topic: String,
    /// How the time is written, in UTC, as a pattern of Java's `SimpleDateFormat`.
    pub format: DatePattern,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TableRoute {
    /// The replacement in the topic's name. A topic that it does not match stays as it is.
    pub topic: TopicReplace,
    /// A field that is added to the key, with the former topic's name.
    pub key_field: Option<String>,
    /// A replacement in the name that this field holds.
    pub key_value: Option<TopicReplace>,
    /// As `debezium.schema_names`, for the new names.
    #[serde(default)]
    pub schema_names: Adjustment,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TimeConversion {
    /// The field to convert. Unset: the whole key or value.
    pub field: Option<String>,
    /// What it becomes.
    pub to: TimeForm,
    /// How text is read and written, in UTC, as a pattern of Java's `SimpleDateFormat`.
    pub format: Option<DatePattern>,
    /// What a plain number counts.
    #[serde(default)]
    pub unit: UnixUnit,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ToHeaders {
    /// The fields to copy.
    pub fields: Vec<String>,
    /// The names of their headers, in the same order. A field beyond them gives its own name.
    #[serde(default)]
    pub headers: Vec<String>,
    /// Remove the fields.
    #[serde(default)]
    pub remove: bool,
}

/// A time zone, by its name or its offset.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Zone {
    text: String,
    pub rules: TimeZone,
}

impl TryFrom<String> for Zone {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let rules = DateTimeParser::new().parse_time_zone(text.trim());
        Ok(Self { rules: rules.map_err(|_| "write a time zone, such as Europe/Berlin or +05:30")?, text })
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.text
    }
}
