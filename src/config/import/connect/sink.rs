//! The keys that every sink connector has: its topics, converters, transforms, the consumer and failed messages.

use serde_json::json;

use super::keys::{self, checked, choose};
use super::{converters, transforms, worker};
use crate::config::import::{Import, client};

const NO_EFFECT: [(&str, &str); 2] = [
    ("errors.retry.", "faults are retried until retry.give_up_after"),
    ("errors.log.", "a message that fails is always named in the log, and its values never are"),
];

const MISSED: [(&str, &str); 1] =
    [("errors.deadletterqueue.", "dead letters go to the target's table cdc_rejected, and to no topic")];

const CONSUMER_TUNING: &str = "fetch.max.bytes fetch.max.wait.ms fetch.min.bytes max.partition.fetch.bytes \
    partition.assignment.strategy group.instance.id group.protocol default.api.timeout.ms";

pub fn translate(import: &mut Import) {
    if let Some(name) = keys::name(import, "sink") {
        import.honour(&name, "consumer.take_over", format!("connect-{}", name.value));
    }
    topics(import);
    let has_transforms = transforms::translate(import, "consumer.transform", Vec::new());
    converters::for_sink(import, has_transforms);
    consumer(import);
    choose(import, "errors.tolerance", "target.on_error", &[("none", "stop"), ("all", "dead-letter")]);
    keys::judge_by(import, &[], &NO_EFFECT, &MISSED);
}

fn topics(import: &mut Import) {
    match (import.take("topics"), import.take("topics.regex")) {
        (Some(list), None) => import.honour(&list, "consumer.topics", list.items().collect::<Vec<_>>()),
        (None, Some(entry)) => {
            if let Some(expression) = checked(import, &entry, entry.value.trim().into()) {
                import.honour(&entry, "consumer.topics", json!([format!("/{expression}/")]));
            }
        }
        (Some(list), Some(expression)) => {
            import.honoured(&list, "consumer.topics");
            import.refuse(&expression, "`topics` is set too, which Connect refuses", "remove one of the two");
        }
        (None, None) => import.require("topics", "list the topics to read, or set topics.regex"),
    }
}

fn consumer(import: &mut Import) {
    for (entry, name) in worker::client_keys(import, "consumer") {
        match name.as_str() {
            _ if entry.value.is_empty() => client::translate_as(import, &entry, &name),
            "auto.offset.reset" => {
                if let Some(from) = import.word(&entry, &[("earliest", "earliest"), ("latest", "latest")]) {
                    import.honour(&entry, "consumer.from", from);
                }
            }
            "group.id" => {
                import.honour(&entry, "consumer.group", &*entry.value);
                import.honour(&entry, "consumer.take_over", &*entry.value);
            }
            "isolation.level" => import.no_effect(&entry, "only committed messages are ever read"),
            _ if keys::among(CONSUMER_TUNING)(&name) => {
                import.no_effect(&entry, "a target tunes itself, within memory_limit");
            }
            _ => client::translate_as(import, &entry, &name),
        }
    }
}
