//! What a publisher needs of Kafka, for an administrator to make: topics and rights. Kafka itself is not asked.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::cancel::Cancel;
use crate::config::{Delivery, Encoding, Settings, Store};
use crate::error::Result;
use crate::kafka::TopicSpec;
use crate::publish::{Requirements, topic_spec};
use crate::reader;
use crate::shell::shell_word;

/// Write and Read imply Describe.
const ON_TOPICS: [&str; 3] = ["Write", "Read", "DescribeConfigs"];

/// It displays as a shell script.
#[derive(Serialize)]
pub struct Provision {
    publisher: String,
    brokers: String,
    /// As far as the settings tell.
    principal: Option<String>,
    topics: Vec<TopicSpec>,
    acls: Vec<Acl>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Acl {
    resource: &'static str,
    pattern: &'static str,
    names: Vec<String>,
    operations: Vec<&'static str>,
}

impl Provision {
    pub fn of(settings: &Settings) -> Result<Self> {
        let connector = &settings.connector;
        let topics = topics(settings)?;
        // A publisher that makes its own topics needs rights on those of later tables too.
        let templates = [Some(&connector.topic), connector.snapshot_topic.as_ref()].into_iter();
        let templates = templates.chain(settings.table_blocks.iter().map(|block| block.topic.as_ref())).flatten();
        let prefixes = templates.filter_map(|template| Some(template.split_once('{')?.0.to_owned()));
        let prefixes: BTreeSet<_> = prefixes.filter(|prefix| connector.create_topics && !prefix.is_empty()).collect();
        let names = topics.iter().map(|topic| topic.name.clone());
        let names = names.filter(|name| !prefixes.iter().any(|prefix| name.starts_with(prefix))).collect();
        let operations: Vec<_> = ON_TOPICS.into_iter().chain(connector.create_topics.then_some("Create")).collect();
        let id = (connector.delivery == Delivery::Guaranteed).then(|| connector.transactional_id.clone());

        let mut notes = Vec::new();
        if prefixes.is_empty() {
            notes.push("Print and run this again before another table is published.".into());
        }
        if settings.outbox.prefix.is_some() || settings.table_blocks.iter().any(|block| block.outbox.is_some()) {
            notes
                .push("The topics that the outbox's events name are not known here. They need the same rights.".into());
        }
        if settings.checkpoint.store == Store::Kafka {
            notes.push(format!("Only `teardown` needs more: Delete on the topic {}.", settings.checkpoint.topic));
        }
        let acls = [
            Acl { resource: "topic", pattern: "literal", names, operations: operations.clone() },
            Acl { resource: "topic", pattern: "prefixed", names: prefixes.into_iter().collect(), operations },
            Acl {
                resource: "transactional-id",
                pattern: "literal",
                names: Vec::from_iter(id),
                operations: vec!["Write"],
            },
        ];
        Ok(Self {
            publisher: settings.name.clone(),
            brokers: connector.brokers.join(","),
            principal: connector.properties.get("sasl.username").map(|user| format!("User:{}", user.trim())),
            topics,
            acls: acls.into_iter().filter(|acl| !acl.names.is_empty()).collect(),
            notes,
        })
    }
}

fn topics(settings: &Settings) -> Result<Vec<TopicSpec>> {
    let replication_factor = settings.connector.replication_factor;
    let mut specs = Vec::new();
    let mut has_schemas = settings.formatter.encoding == Encoding::Avro;
    for table in reader::describe(settings, &Cancel::default())? {
        let requirements = Requirements::of(&table, settings)?;
        has_schemas |= !requirements.schemas.is_empty();
        specs.extend(requirements.topics.iter().map(|want| topic_spec(want, settings)));
    }
    let config = &settings.connector.topic_config;
    let others = [&settings.connector.commit_topic, &settings.arcion.schema_topic, &settings.schema_changes.topic]
        .into_iter()
        .flatten()
        .cloned();
    let others = others.chain([settings.dead_letter_topic()]);
    specs.extend(others.map(|name| TopicSpec {
        name,
        partitions: Some(1),
        replication_factor,
        config: config.clone(),
    }));
    if settings.checkpoint.store == Store::Kafka {
        specs.push(TopicSpec::internal(&settings.checkpoint.topic, &[], replication_factor));
    }
    if has_schemas && settings.registry.url.is_none() {
        specs.push(TopicSpec::internal(&settings.registry.topic, &[], replication_factor));
    }
    let first_of_each: BTreeMap<_, _> = specs.into_iter().rev().map(|spec| (spec.name.clone(), spec)).collect();
    Ok(first_of_each.into_values().collect())
}

impl fmt::Display for Provision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const COMMON: &str = r#"--bootstrap-server "$BROKERS" "$@""#;
        writeln!(f, "#!/bin/sh\n# The topics and rights of the publisher {}.", self.publisher)?;
        writeln!(f, "# Arguments go to each of Kafka's tools, such as: --command-config admin.properties")?;
        self.notes.iter().try_for_each(|note| writeln!(f, "# {note}"))?;
        writeln!(f, "set -e\nBROKERS=${{BROKERS:-{}}}", shell_word(&self.brokers))?;
        match &self.principal {
            Some(principal) => writeln!(f, "PRINCIPAL=${{PRINCIPAL:-{}}}\n", shell_word(principal))?,
            None => writeln!(f, ": \"${{PRINCIPAL:?set it to whom the publisher logs in as, such as User:cdc}}\"\n")?,
        }
        for topic in &self.topics {
            writeln!(f, "kafka-topics.sh {COMMON} --if-not-exists {}", topic.creation())?;
        }
        for Acl { resource, pattern, names, operations } in &self.acls {
            write!(
                f,
                "\nkafka-acls.sh {COMMON} --add --allow-principal \"$PRINCIPAL\" --resource-pattern-type {pattern} \\\n "
            )?;
            operations.iter().try_for_each(|operation| write!(f, " --operation {operation}"))?;
            names.iter().try_for_each(|name| write!(f, " \\\n  --{resource} {}", shell_word(name)))?;
        }
        Ok(())
    }
}
