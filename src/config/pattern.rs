//! Patterns of table names.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use crate::model::TableName;

/// A process has one source, and patterns come to it from the settings, which are read again and again, from its
/// arguments and from other processes. All of them must match names as that source does.
static IGNORES_CASE: AtomicBool = AtomicBool::new(false);

/// `schema.table`, spelled as the database does, where `*` stands for any text. Between double quotes, a `.` does not
/// end the schema. Between slashes stands a regular expression for the whole of `schema.table`, and a `!` before
/// them turns it round.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    form: Form,
}

#[derive(Clone, Debug)]
enum Form {
    Wildcards { schema: Wildcard, table: Wildcard },
    Regex { whole: Regex, in_any_case: Regex, negated: bool },
}

/// No name holds a NUL, so `?` is an ordinary character.
type Wildcard = WildMatchPattern<'*', '\0'>;

impl Pattern {
    /// To be called as soon as it is known whether the source takes the names of tables in any letter case.
    pub fn ignore_case(ignores: bool) {
        IGNORES_CASE.store(ignores, Relaxed);
    }

    pub fn matches(&self, name: &TableName) -> bool {
        let ignores_case = IGNORES_CASE.load(Relaxed);
        let matches = |wildcard: &Wildcard, part: &str| match ignores_case {
            true => Wildcard::new(&wildcard.to_string().to_lowercase()).matches(&part.to_lowercase()),
            false => wildcard.matches(part),
        };
        match &self.form {
            Form::Wildcards { schema, table } => matches(schema, &name.schema) && matches(table, &name.table),
            Form::Regex { whole, in_any_case, negated } => {
                (if ignores_case { in_any_case } else { whole }).is_match(&name.to_string()) != *negated
            }
        }
    }

    /// Whether it plainly names one table.
    pub fn is_one_table(&self) -> bool {
        matches!(self.form, Form::Wildcards { .. }) && !self.text.contains('*')
    }

    pub fn is_negated(&self) -> bool {
        matches!(self.form, Form::Regex { negated: true, .. })
    }

    /// With its stars left in. A pattern that matches this name matches all that this one does.
    pub fn as_name(&self) -> Option<TableName> {
        let Form::Wildcards { schema, table } = &self.form else { return None };
        Some(TableName::new(schema.to_string(), table.to_string()))
    }
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Some(regex) = text.strip_prefix("!/").or(text.strip_prefix('/')).and_then(|rest| rest.strip_suffix('/'))
        {
            let compile = |flags| {
                let whole = Regex::new(regex).and_then(|_| Regex::new(&format!("^(?{flags}:{regex})$")));
                whole.map_err(|_| "write a regular expression between the slashes, without look-around")
            };
            let form =
                Form::Regex { whole: compile("s")?, in_any_case: compile("si")?, negated: text.starts_with('!') };
            return Ok(Self { text: text.into(), form });
        }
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
                let form = Form::Wildcards { schema: Wildcard::new(&schema), table: Wildcard::new(&part) };
                Ok(Self { text: text.into(), form })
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

impl AsRef<Self> for Pattern {
    fn as_ref(&self) -> &Self {
        self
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
