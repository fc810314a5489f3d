//! Picks messages by their key or their table.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Decoder, KeyQuery};
use crate::config::Pattern;
use crate::error::Result;
use crate::formatter::decode::{payload, table_of};
use crate::kafka::Record;
use crate::model::{TableName, TableState};

#[derive(Default)]
pub struct Filter {
    pub key: Option<KeyQuery>,
    tables: Vec<Pattern>,
    /// Those that the tables have written, each with whether other tables have too.
    topics: BTreeMap<String, bool>,
    /// As Informatica's layouts name the tables.
    labels: BTreeSet<String>,
    partitions: HashMap<(String, i32), Seen>,
}

/// What has been taken of one partition.
#[derive(Default)]
struct Seen {
    has_key: bool,
    /// A tombstone may name no table, and follows its delete.
    was_last_of_table: bool,
}

impl Filter {
    /// `states` tell whose a message is that does not say so itself.
    pub fn new(key: Option<KeyQuery>, tables: Vec<Pattern>, states: &BTreeMap<TableName, TableState>) -> Self {
        let (wanted, others): (Vec<_>, Vec<_>) =
            states.iter().partition(|(name, _)| tables.iter().any(|pattern| pattern.matches(name)));
        let topics_of = |states: &[(&TableName, &TableState)]| {
            BTreeSet::from_iter(
                states.iter().flat_map(|(_, state)| &state.placement).flat_map(|it| it.topics.keys().cloned()),
            )
        };
        let shared = topics_of(&others);
        let topics = topics_of(&wanted).into_iter().map(|topic| (topic.clone(), shared.contains(&topic))).collect();
        let names = wanted.iter().map(|&(name, _)| name.clone()).chain(tables.iter().filter_map(Pattern::as_name));
        let labels = names.map(|name| format!("{}_{}", name.schema, name.table)).collect();
        Self { key, tables, topics, labels, partitions: HashMap::new() }
    }

    /// Tables that have no state any more may have written these too.
    pub fn share_topics<'a>(&mut self, topics: impl Iterator<Item = &'a String>) {
        topics.for_each(|topic| self.topics.get_mut(topic).into_iter().for_each(|is_shared| *is_shared = true));
    }

    /// Empty if they are not known.
    pub fn topics(&self) -> Vec<String> {
        self.topics.keys().cloned().collect()
    }

    /// A truncate counts among the messages of the keys before it.
    pub fn takes(&mut self, record: &Record, decoder: &mut Decoder) -> Result<bool> {
        let is_of_table = self.tables.is_empty() || self.topics.get(record.topic()) == Some(&false);
        if is_of_table && self.key.is_none() {
            return Ok(true);
        }
        let headers: Vec<_> = record.headers().collect();
        let value = record.value().filter(|_| !is_of_table || record.key().is_none());
        let message = decoder.parts(record.key(), value, &headers)?;
        let is_wanted = |label: &str| {
            let mut names = label.match_indices('.').map(|(at, _)| TableName::new(&label[..at], &label[at + 1..]));
            self.labels.contains(label) || names.any(|name| self.tables.iter().any(|pattern| pattern.matches(&name)))
        };
        let truncated = ["cdc.truncate", "cdc_truncate"].iter().find_map(|name| message.key[name].as_str());
        let is_truncate = truncated.is_some() || payload(&message.value)["op"].as_str() == Some("t");
        let seen = self.partitions.entry((record.topic().into(), record.partition())).or_default();
        let named = table_of(&message).map(|label| is_wanted(&label));
        seen.was_last_of_table = is_of_table || named.unwrap_or(record.value().is_none() && seen.was_last_of_table);
        let has_key =
            self.key.as_ref().is_none_or(|key| if is_truncate { seen.has_key } else { key.matches(&message.key) });
        seen.has_key |= has_key && seen.was_last_of_table;
        Ok(has_key && seen.was_last_of_table)
    }
}
