//! Turns a published key back into the source's text, for a row that only the topic has. Pure.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;

use crate::model::{ColumnType, RowKey, Table};

/// A guess, which the caller checks by formatting it.
pub fn source_key(table: &Table, values: &[Json]) -> Option<RowKey> {
    let columns = table.key.iter().map(|&place| &table.columns[place].kind);
    columns
        .zip(values)
        .map(|(kind, value)| text(kind, value))
        .collect::<Option<RowKey>>()
        .filter(|key| key.len() == table.key.len())
}

fn text(kind: &ColumnType, value: &Json) -> Option<String> {
    Some(match (kind, value) {
        (_, Json::Bool(flag)) => if *flag { "t" } else { "f" }.into(),
        (_, Json::Number(number)) => number.to_string().trim_end_matches(".0").into(),
        (ColumnType::Bytes, Json::String(text)) => format!("\\x{}", hex::encode(BASE64_STANDARD.decode(text).ok()?)),
        (ColumnType::Time | ColumnType::Timestamp | ColumnType::TimestampTz, Json::String(text)) => {
            let (local, zone) = text.strip_suffix('Z').map_or((text.as_str(), ""), |local| (local, "+00"));
            let local = if local.contains('.') && !local.contains(' ') { trim_fraction(local) } else { local };
            local.replace('T', " ") + zone
        }
        (_, Json::String(text)) => text.clone(),
        (ColumnType::Array { element, delimiter }, Json::Array(items)) => {
            let quoted = |item: &Json| match item {
                Json::Null => Some("NULL".into()),
                Json::String(_) => {
                    Some(format!("\"{}\"", text(element, item)?.replace('\\', "\\\\").replace('"', "\\\"")))
                }
                _ => text(element, item),
            };
            let items: Vec<_> = items.iter().map(quoted).collect::<Option<_>>()?;
            format!("{{{}}}", items.join(&char::from(*delimiter).to_string()))
        }
        _ => return None,
    })
}

fn trim_fraction(text: &str) -> &str {
    text.trim_end_matches('0').trim_end_matches('.')
}
