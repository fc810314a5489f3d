//! The keys that every source connector has: converters, transforms, the producer and new topics.

use serde_json::Value as Json;

use super::{converters, keys, transforms, worker};
use crate::config::import::{Import, client};

const NO_EFFECT: [(&str, &str); 2] = [
    ("errors.", "faults are retried, and no change is dropped for one"),
    (
        "exactly.once.support exactly.once.source.support transaction.boundary transaction.boundary.",
        "delivery is exactly once",
    ),
];

/// The `debezium` layout is the one that writes Connect's records. The `first` steps come before the file's transforms.
pub fn translate(import: &mut Import, first: Vec<Json>) {
    import.assume("formatter.layout", "debezium");
    converters::for_source(import);
    for (entry, name) in worker::client_keys(import, "producer") {
        client::translate_as(import, &entry, &name);
    }
    new_topics(import);
    transforms::translate(import, "debezium.transform", first);
    keys::judge_by(import, &[], &NO_EFFECT, &[]);
}

fn new_topics(import: &mut Import) {
    const START: &str = "topic.creation.default.";
    for (key, setting) in
        [("partitions", "connector.partitions"), ("replication.factor", "connector.replication_factor")]
    {
        match import.take_number(&format!("{START}{key}"), -1..=32_767) {
            Some((entry, -1)) => import.honoured(&entry, "the broker's default"),
            Some((entry, number)) => import.honour(&entry, setting, number),
            None => {}
        }
    }
    for entry in import.take_where(|key| key.starts_with("topic.creation.")) {
        match entry.key.to_lowercase().strip_prefix(START) {
            Some("include" | "exclude") => import.no_effect(&entry, "the default group takes every topic"),
            Some(name) => import.honour(&entry, &format!("connector.topic_config.{name}"), &*entry.value),
            None if entry.key.eq_ignore_ascii_case("topic.creation.enable") => {
                import.no_effect(&entry, "missing topics are created, unless connector.create_topics is false");
            }
            None => {
                import.warn(&entry, "new topics take the default group's settings; see [[table]] blocks for others")
            }
        }
    }
}
