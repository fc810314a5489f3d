//! The names of topics, and what a topic is to be like if it has to be made.

use super::bindings::TopicRequirement;
use super::names;
use crate::config::{FormatSettings, TableSettings};
use crate::error::{Error, Result};
use crate::model::Table;

pub fn of_table(
    template: &str,
    table: &Table,
    own: &TableSettings,
    settings: &FormatSettings<'_>,
) -> Result<TopicRequirement> {
    let topic = filled(template, table, names::kafka, settings);
    check(&topic, table)?;
    let shared = is_shared(template, settings);
    Ok(TopicRequirement {
        topic,
        table: Some(table.name.clone()),
        shared,
        partitions: own.partitions,
        replication_factor: own.replication_factor,
        // Compaction would refuse every message of a table without a key, and has nothing to do in its topic.
        compact: own.compact && (shared || !table.key.is_empty()),
    })
}

/// `clean` makes a name fit for a topic.
pub fn filled(template: &str, table: &Table, clean: fn(&str) -> String, settings: &FormatSettings<'_>) -> String {
    let filled = template.replace("{schema}", &clean(&table.name.schema)).replace("{table}", &clean(&table.name.table));
    let replacements = settings.connector.topic_replace.iter();
    replacements.fold(filled, |topic, rule| rule.pattern.replace_all(&topic, &rule.with).into_owned())
}

pub fn check(topic: &str, table: &Table) -> Result<()> {
    if names::is_topic(topic) {
        return Ok(());
    }
    Err(Error::settings(
        format!("the topic of {} would be {topic:?}, which Kafka refuses", table.name),
        "a topic has 1 to 249 letters, digits, `.`, `_` and `-`: change its `topic` or `connector.topic_replace`",
    ))
}

pub fn is_shared(template: &str, settings: &FormatSettings<'_>) -> bool {
    !template.contains("{table}") && !is_for_one_table(template, settings)
}

/// Whether it is Kafka's own or a publisher's, so that no application may name it.
pub fn is_internal(topic: &str, settings: &FormatSettings<'_>) -> bool {
    let ours = [settings.internal_topics[0], settings.internal_topics[1], &settings.dead_letter_topic()];
    topic.starts_with("__")
        || topic.starts_with("_cdc.")
        || ours.contains(&topic)
        || settings.schema_change_topic == Some(topic)
}

/// A topic that is no table's: of commits, of notices, or one that an outbox names.
pub fn other(topic: &str, partitions: Option<i32>, settings: &FormatSettings<'_>) -> TopicRequirement {
    let replication_factor = settings.connector.replication_factor;
    TopicRequirement { topic: topic.into(), table: None, shared: true, partitions, replication_factor, compact: false }
}

/// Whether only `[[table]]` blocks for one and the same table name this topic.
fn is_for_one_table(template: &str, settings: &FormatSettings<'_>) -> bool {
    let blocks = settings.table_blocks.iter().filter(|block| block.topic.as_deref() == Some(template));
    let mut patterns = blocks.map(|block| &block.pattern);
    template != settings.connector.topic
        && Some(template) != settings.connector.snapshot_topic.as_deref()
        && patterns.next().is_some_and(|first| first.is_one_table() && patterns.all(|other| other == first))
}
