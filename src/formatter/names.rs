//! Turns the database's names into ones that Avro and Kafka take.
//!
//! The result depends on the one name alone, so it stays put when other columns and tables come and go.

use crate::model::TableName;

pub fn avro(name: &str) -> String {
    let lead = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    clean(name, lead, |c| c.is_ascii_alphanumeric() || c == '_')
}

/// For a part of a topic's name.
pub fn kafka(name: &str) -> String {
    clean(name, "", legal_in_topic)
}

pub fn is_topic(name: &str) -> bool {
    (1..=249).contains(&name.len()) && name != "." && name != ".." && name.chars().all(legal_in_topic)
}

/// The full name of one of a table's Avro records.
pub fn record(table: &TableName, name: &str) -> String {
    format!("cdc.{}.{}.{name}", avro(&table.schema), avro(&table.table))
}

fn legal_in_topic(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

fn clean(name: &str, lead: &str, legal: fn(char) -> bool) -> String {
    if lead.is_empty() && !name.is_empty() && name.chars().all(legal) {
        return name.to_owned();
    }
    let replaced: String = name.chars().map(|c| if legal(c) { c } else { '_' }).collect();
    format!("{lead}{replaced}_{}", hex::encode(&openssl::sha::sha256(name.as_bytes())[..4]))
}
