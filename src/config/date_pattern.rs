//! Patterns of Java's `SimpleDateFormat`, which Connect's transforms take.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct DatePattern {
    text: String,
    pub parts: Vec<DatePart>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatePart {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

impl TryFrom<String> for DatePattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (mut parts, mut is_quoted, mut rest) = (Vec::new(), false, text.chars().peekable());
        while let Some(c) = rest.next() {
            match c {
                '\'' if rest.next_if_eq(&'\'').is_some() => parts.push(DatePart::Literal(c)),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted || !c.is_ascii_alphabetic() => parts.push(DatePart::Literal(c)),
                _ => {
                    let count = 1 + std::iter::from_fn(|| rest.next_if_eq(&c)).count();
                    if !"GyYMLwWDdFEuaHkKhmsSzZX".contains(c) || (c == 'X' && count > 3) {
                        return Err(
                            "write a pattern of Java's SimpleDateFormat, with other letters between single quotes",
                        );
                    }
                    parts.push(DatePart::Field(c, count));
                }
            }
        }
        if is_quoted { Err("close the single quote") } else { Ok(Self { text, parts }) }
    }
}

impl From<DatePattern> for String {
    fn from(pattern: DatePattern) -> Self {
        pattern.text
    }
}
