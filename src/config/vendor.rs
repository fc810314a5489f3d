//! The sections that shape Informatica's and Arcion's layouts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::*;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Informatica {
    /// The first part of `INFA_TABLE_NAME`, which goes on with `.{schema}_{table}`.
    pub map_schema: String,
    /// Put each message, as text, inside an `InfaAvroWrapperSchema` record.
    pub wrapper: bool,
    /// The form of binary values. The `generic` layout holds only text, and takes `bytes` for `base64`.
    pub binary: Binary,
    /// The Avro logical types that are used in place of text. The `generic` layout uses none.
    pub logical_types: Vec<LogicalType>,
    /// Whether messages have the `DTL__` fields.
    pub dtl_fields: bool,
    /// Whether messages have the fields of the before image.
    pub before_fields: bool,
}

impl Default for Informatica {
    fn default() -> Self {
        Self {
            map_schema: "cdc".into(),
            wrapper: false,
            binary: Binary::Bytes,
            logical_types: vec![],
            dtl_fields: true,
            before_fields: true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Arcion {
    /// The `catalog` that messages name. Unset: the database.
    pub catalog: Option<String>,
    /// A topic that gets a table's columns and key at each start, and when they change. Unset: none.
    pub schema_topic: Option<String>,
}
