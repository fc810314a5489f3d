//! The `Connector.*` keys: the cluster, the topics, delivery and checkpoints.

use std::path::Path;

use serde_json::json;

use crate::config::import::{Entry, Import, client, name};
use crate::config::text_file;

const BY_TABLE: &str = "USE_TABLE_NAME";

/// Returns whether a registry is named.
pub fn translate(import: &mut Import, folder: &Path) -> bool {
    queue(import);
    topics(import);
    placement(import);
    checkpoints(import);
    if let Some((entry, wanted)) = import.take_flag("Connector.logConnectorStatsOnExit") {
        import.honour(&entry, "log.stats_on_exit", wanted);
    }
    let producer = properties(import, folder, "Connector.kafkaProducerPropertiesFile");
    producer.iter().for_each(|entry| client::translate(import, entry));
    for entry in properties(import, folder, "Connector.kafkaConsumerPropertiesFile") {
        match producer.iter().rfind(|other| other.key.eq_ignore_ascii_case(&entry.key)) {
            Some(other) if other.value == entry.value => import.honoured(&entry, "the producer's file says the same"),
            Some(_) => import.warn(&entry, "the producer's value serves for reading too"),
            None => import.no_effect(&entry, "the producer's settings serve for reading too"),
        }
    }
    producer.iter().any(|entry| entry.key.eq_ignore_ascii_case("schema.registry.url") && !entry.value.is_empty())
}

fn queue(import: &mut Import) {
    if let Some(entry) = import.take("Connector.queueType") {
        if entry.is("maprkafka") {
            let why = "MapR Streams can be reached only through MapR's own client library, which is not built in";
            import.refuse(&entry, why, "publish to an Apache Kafka cluster, with Connector.queueType=kafka");
        } else if import.word(&entry, &[("kafka", ())]).is_some() {
            import.honoured(&entry, "the target is Kafka");
        }
    }
    if let Some(entry) = import.take("Connector.kafkaMaprStreamName") {
        import.no_effect(&entry, "it concerns MapR Streams");
    }
}

fn topics(import: &mut Import) {
    let special = import.take_flag("Connector.kafkaTopicAllowSpecialCharacters");
    let plain_only = !special.as_ref().is_some_and(|(_, allowed)| *allowed);
    special.iter().for_each(|(entry, _)| import.honoured(entry, "in the names of topics"));
    let named = |import: &mut Import, entry: &Entry, key: &str| {
        let topic = &entry.value;
        if !topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            import.refuse(entry, "Kafka takes no such name", "write ASCII letters, digits, '.', '_' and '-'");
        } else if plain_only && (topic.contains(['.', '-']) || topic.starts_with(|c: char| c.is_ascii_digit())) {
            let why = "the name has a period or a dash, or begins with a digit";
            import.refuse(entry, why, "set Connector.kafkaTopicAllowSpecialCharacters=true, or choose another name");
        } else {
            import.honour(entry, key, &**topic);
        }
    };
    match import.take("Connector.kafkaTopic") {
        Some(entry) if entry.is(BY_TABLE) => {
            import.honour(&entry, "connector.topic", "{schema}_{table}");
            if plain_only {
                let rules = json!([{"pattern": "[.-]", "with": "_"}, {"pattern": "^[0-9]", "with": "_$0"}]);
                import.honour(&entry, "connector.topic_replace", rules);
            }
        }
        Some(entry) => named(import, &entry, "connector.topic"),
        None => import.require("Connector.kafkaTopic", "add Connector.kafkaTopic=USE_TABLE_NAME, or a topic's name"),
    }
    match import.take("Connector.kafkaCommitDmlTopic") {
        Some(entry) if entry.is("default") => import.honoured(&entry, "commit messages go to the data topics"),
        Some(entry) => named(import, &entry, "connector.commit_topic"),
        None => {}
    }
}

fn placement(import: &mut Import) {
    match import.take("Connector.kafkaMessageKey") {
        Some(entry) if entry.is(BY_TABLE) => import.honour(&entry, "connector.key", "table"),
        Some(entry) if entry.value.to_uppercase().starts_with(&format!("{BY_TABLE} ")) => {
            import.refuse(
                &entry,
                "what follows USE_TABLE_NAME is part of the value",
                "put a comment on a line of its own",
            );
        }
        Some(entry) => import.honour(&entry, "connector.key", json!({"text": entry.value})),
        None => import.assume("connector.key", "none"),
    }
    let guaranteed = import.take_flag("Connector.kafkaProducerGuaranteeDelivery");
    if let Some((entry, guaranteed)) = &guaranteed {
        import.honour(entry, "connector.delivery", if *guaranteed { "guaranteed" } else { "at-least-once" });
    }
    let ordered = import.take_flag("Connector.sendMaintainOrder");
    ordered.iter().for_each(|(entry, _)| import.honoured(entry, "connector.shard_function"));
    if [guaranteed, ordered].iter().any(|flag| flag.as_ref().is_none_or(|(_, on)| *on)) {
        import.assume("connector.shard_function", "fixed");
        import.assume("connector.partition", 0);
    }
    match import.take_number("Connector.kafkaProducerPartitionID", -1..=32_767) {
        Some((entry, -1)) => import.honoured(&entry, "connector.shard_function"),
        Some((entry, partition)) => {
            import.honour(&entry, "connector.shard_function", "fixed");
            import.honour(&entry, "connector.partition", partition);
            if partition > 0 {
                import.honour(&entry, "connector.partitions", partition + 1);
            }
        }
        None => {}
    }
}

fn checkpoints(import: &mut Import) {
    const ID: &str = "Connector.checkpointPublisherId";
    let mut dir = import.base.join("checkpoint");
    if let Some(entry) = import.take("Connector.kafkaCheckpointFileDirectory") {
        let name = if entry.is("default") { "checkpoint" } else { &entry.value };
        dir = import.base.join(name);
        import.honour(&entry, "checkpoint.dir", name);
    }
    match import.take("Connector.kafkaFileCheckpointFileName") {
        Some(entry) => {
            import.honour(&entry, "checkpoint.file", if entry.is("default") { "checkpoint" } else { &entry.value })
        }
        None => import.assume("checkpoint.file", "checkpoint"),
    }

    let label = import.base.file_name().unwrap_or_default().to_string_lossy().into_owned();
    import.assume("name", name::of_installation(&label, &import.base, &dir));
    import.assume("checkpoint.store", "file");
    let in_target = import.take_flag("Connector.checkpointsInTarget");
    if let Some((entry, in_target)) = &in_target {
        import.honour(entry, "checkpoint.store", if *in_target { "kafka" } else { "file" });
    }
    let in_target = in_target.is_some_and(|(_, in_target)| in_target);
    match import.take(ID) {
        Some(entry) if in_target => import.honour(&entry, "name", name::of_text(&entry.value)),
        Some(entry) => import.no_effect(&entry, "Connector.checkpointsInTarget is not true"),
        None if in_target => import.require(ID, "give this instance an id of its own, for its checkpoints in Kafka"),
        None => {}
    }
    if let Some(entry) = import.take("Connector.restartCheckpointSource")
        && let Some(source) = import.word(&entry, &[("all", "all"), ("target", "kafka"), ("file", "file")])
    {
        if in_target {
            import.honour(&entry, "checkpoint.read_from", source);
        } else {
            import.no_effect(&entry, "the file is the only checkpoint");
        }
    }

    let paces = [
        ("Connector.checkpointTimeFrequency", "checkpoint.every", "s"),
        ("Connector.checkpointMessageFrequency", "checkpoint.every_messages", ""),
    ];
    for (foreign, key, unit) in paces {
        match import.take_number(foreign, 0..=i32::MAX.into()) {
            Some((entry, 0)) => {
                import.no_effect(&entry, "checkpoints are always taken, or the database would keep its log")
            }
            Some((entry, count)) => import.honour(&entry, key, format!("{count}{unit}")),
            None => {}
        }
    }
}

/// The entries of the file that `key` names. A relative path begins in the instance's folder, or else in `folder`.
fn properties(import: &mut Import, folder: &Path, key: &str) -> Vec<Entry> {
    let Some(entry) = import.take(key) else { return vec![] };
    let places = [import.base.join(&entry.value), folder.join(&entry.value)];
    let path = places.iter().find(|path| path.exists()).unwrap_or(&places[0]);
    let text = text_file::read(path, "check the path, and who may read it");
    match text.and_then(|text| Entry::of_properties(path, &text)) {
        Ok(entries) => {
            import.honoured(&entry, "its keys are listed here");
            entries
        }
        Err(error) => {
            import.refuse(&entry, error.cause, error.fix.unwrap_or_default());
            vec![]
        }
    }
}
