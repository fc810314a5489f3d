//! Patterns of table names.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use crate::model::TableName;

/// `schema.table`, spelled as the database does, where `*` stands for any text. Between double quotes, a `.` does not
/// end the schema.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    schema: Wildcard,
    table: Wildcard,
}

/// No name holds a NUL, so `?` is an ordinary character.
type Wildcard = WildMatchPattern<'*', '\0'>;

impl Pattern {
    pub fn matches(&self, name: &TableName) -> bool {
        self.schema.matches(&name.schema) && self.table.matches(&name.table)
    }

    /// With its stars left in. A pattern that matches this name matches all that this one does.
    pub(super) fn as_name(&self) -> TableName {
        TableName::new(self.schema.to_string(), self.table.to_string())
    }
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let mut schema = None;
        let mut part = String::new();
        let mut quoted = false;
        let mut chars = if text == "*" { "*.*" } else { text }.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '"' if quoted && chars.next_if_eq(&'"').is_some() => part.push('"'),
                '"' => quoted = !quoted,
                '.' if !quoted && schema.is_none() => schema = Some(std::mem::take(&mut part)),
                _ => part.push(c),
            }
        }
        match schema {
            _ if quoted => Err("close the double quote"),
            Some(schema) if !schema.is_empty() && !part.is_empty() => {
                Ok(Self { text: text.into(), schema: Wildcard::new(&schema), table: Wildcard::new(&part) })
            }
            _ => Err(r#"write schema.table, such as "public.orders" or "sales.*""#),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
