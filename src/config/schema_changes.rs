//! The `[schema_changes]` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SchemaChanges {
    /// The topic that gets a message for each change of a table's columns, such as `"{name}.schema-changes"`. Unset:
    /// there is none.
    pub topic: Option<String>,
    /// Add the statement, where the log has it and the table has no rule that hides values.
    pub statements: bool,
}

impl Default for SchemaChanges {
    fn default() -> Self {
        Self { topic: None, statements: true }
    }
}
