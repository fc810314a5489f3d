//! Patterns of table names.

use std::fmt;
use std::str::FromStr;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::TableName;

// `schema.table`, spelled as the database does, where `*` stands for any text. Between double quotes, `.` and `*`
// are ordinary characters.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    schema: Regex,
    table: Regex,
}

impl Pattern {
    pub fn matches(&self, name: &TableName) -> bool {
        self.schema.is_match(&name.schema) && self.table.is_match(&name.table)
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let mut parts = vec![];
        let mut part = String::new();
        let mut quoted = false;
        let mut chars = if text == "*" { "*.*" } else { text }.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '"' if quoted && chars.next_if_eq(&'"').is_some() => part.push('"'),
                '"' => quoted = !quoted,
                '.' if !quoted && parts.is_empty() => parts.push(std::mem::take(&mut part)),
                '*' if !quoted => part.push_str(".*"),
                _ => part.push_str(&regex::escape(c.encode_utf8(&mut [0; 4]))),
            }
        }
        let compile = |part: &str| Regex::new(&format!("(?s)^{part}$")).map_err(|_| "use a shorter pattern".to_owned());
        match &parts[..] {
            _ if quoted => Err("close the double quote".into()),
            [schema] if !schema.is_empty() && !part.is_empty() => {
                Ok(Self { text: text.into(), schema: compile(schema)?, table: compile(&part)? })
            }
            _ => Err(r#"write schema.table, such as "public.orders" or "sales.*""#.into()),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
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
