//! A target's database or lake, its topics, and whether a recent message of each topic has a table to go to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Findings, Severity};
use crate::apply::{self, Fitting, Mapping, Need};
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::consumer::{ChangeDecoder, topics};
use crate::error::Result;
use crate::kafka::{Cluster, Record};
use crate::model::{Consumed, Content, Offsets, Op, Partition, Position, Stamp};
use crate::registry::Registry;
use crate::shell::shell_word;
use crate::stats::units::several;
use crate::target::state::{Store, TableRecord};
use crate::target::{self, Stored, in_own_words};

/// Each takes a few requests to Kafka and to the database.
const MOST_SAMPLED: usize = 200;

pub fn script(settings: &Settings) -> Result<String> {
    let (section, cancel) = (apply::section(settings)?, Cancel::default());
    if section.is_lake() {
        return Ok(
            "-- A lake needs no SQL. Its user must be able to read, write, list and delete below target.url.".into()
        );
    }
    let templates = settings.table_blocks.iter().flat_map(|block| &block.target_table).chain(&section.table);
    let mut named: BTreeSet<_> =
        templates.filter_map(|it| Some(it.split_once('.')?.0.to_owned())).filter(|it| !it.contains('{')).collect();
    // The schemas that the topics lead to, as far as the database lets this user look already.
    let mut findings = Findings::default();
    named.extend(survey(settings, &cancel, &mut findings));
    target::grants(&settings.target_connection(section), &Vec::from_iter(named)).map_err(in_own_words)
}

/// As arguments of `kafka-acls.sh`.
pub fn kafka_rights(settings: &Settings) -> Vec<String> {
    let grant = |rights: &str, resource: String| {
        format!(
            "kafka-acls.sh --bootstrap-server \"$BROKER\" --add --allow-principal \"$PRINCIPAL\" {rights} {resource}"
        )
    };
    let topic = |pattern: &str| match pattern.split_once('*').filter(|_| !pattern.starts_with('/')) {
        Some((prefix, _)) if !prefix.is_empty() => {
            format!("--topic {} --resource-pattern-type prefixed", shell_word(prefix))
        }
        None if !pattern.starts_with('/') => format!("--topic {}", shell_word(pattern)),
        _ => "--topic '*'".into(),
    };
    let own = [settings.registry.url.is_none().then_some(settings.registry.topic.as_str()), Some("_cdc.*")];
    let topics = settings.consumer.topics.iter().map(|pattern| pattern.text()).chain(own.into_iter().flatten());
    let reads = topics.map(|pattern| grant("--operation Read --operation DescribeConfigs", topic(pattern)));
    let groups =
        [("--operation Read", &settings.consumer.group), ("--operation Describe", &settings.consumer.take_over)];
    let groups = groups.into_iter().filter_map(|(right, name)| Some((right, shell_word(name.as_ref()?))));
    reads.chain(groups.map(|(right, name)| grant(right, format!("--group {name}")))).collect()
}

pub fn check(settings: &Settings, cancel: &Cancel, findings: &mut Findings) {
    survey(settings, cancel, findings);
}

/// Returns the schemas of the tables that it has met.
fn survey(settings: &Settings, cancel: &Cancel, findings: &mut Findings) -> BTreeSet<String> {
    let mut target = findings.about("server").passed(apply::stored(settings, cancel).map_err(in_own_words));
    let traits = target.as_mut().map(|target| target.catalog().traits().clone());
    traits.iter().for_each(|traits| findings.ok(format!("{} answers", traits.product)));
    let stored = target.as_mut().and_then(|target| findings.about("checkpoint").passed(stored(&mut **target)));
    let default_schema = traits.map(|traits| traits.default_schema);
    let mut schemas = BTreeSet::from_iter(default_schema.clone());
    let (offsets, records) = stored.unwrap_or_default();
    findings.ok(if offsets.is_empty() {
        "none yet; a first start makes it".into()
    } else {
        format!("has {}", several(offsets.len(), "offset"))
    });

    let samples =
        sample(settings, (&offsets, &records), &default_schema.unwrap_or_default(), cancel, findings.about("kafka"));
    let Some((samples, mut target)) = findings.passed(samples).zip(target) else { return schemas };
    let mut catalog = target.catalog();
    let (mut tables, mut to_make) = (BTreeSet::new(), BTreeSet::new());
    for Consumed { stamp, content, .. } in &samples {
        let change = match content {
            Content::Change(change) if change.op != Op::Truncate => change,
            Content::Poison(cause) => {
                findings.about("tables").warning(
                    format!("message {stamp} cannot be read: {cause}"),
                    "check consumer.topics and registry.url",
                );
                continue;
            }
            _ => continue,
        };
        let fit = Mapping::new(&change.shape, &stamp.partition.topic, settings, catalog.traits()).and_then(|mapping| {
            let name = mapping.shape.name.clone();
            mapping.require_partition_columns(records.iter().find(|record| record.table == name), change.is_partial)?;
            schemas.insert(name.schema.clone());
            let (record, table) =
                (records.iter().find(|record| record.table == name).cloned(), catalog.describe(&name)?);
            let version = (&*change.shape, change.is_partial, stamp.position);
            let fitting = Fitting::new(apply::section(settings)?, version, mapping, record, table)?;
            to_make.extend((fitting.need(&mut *catalog)? == Need::Create).then(|| name.clone()));
            catalog.require_rights(&name, fitting.table.is_some())?;
            if let Some(warning) = fitting.table.and_then(|table| table.triggers()) {
                findings.about("tables").add(Severity::Warning, warning);
            }
            tables.insert(name);
            Ok(())
        });
        findings.about("tables").passed(fit.map_err(in_own_words));
    }
    findings.about("tables").ok(format!(
        "{} in recent messages, {} of them to be made",
        several(tables.len(), "table"),
        to_make.len()
    ));
    schemas
}

fn stored(target: &mut dyn Stored) -> Result<(Offsets, Vec<TableRecord>)> {
    if target.state()?.is_none() {
        let mut catalog = target.catalog();
        let first = Store::first_table(catalog.traits());
        let exists = catalog.describe(&first)?.is_some();
        catalog.require_rights(&first, exists)?;
    }
    Ok((target.offsets()?, target.records()?))
}

/// The last message with a value, of the first partition of each topic that has one.
fn sample(
    settings: &Settings,
    (offsets, records): (&Offsets, &[TableRecord]),
    schema: &str,
    cancel: &Cancel,
    findings: &mut Findings,
) -> Result<Vec<Consumed>> {
    let cluster = Cluster::new(settings.for_kafka(), cancel.clone())?;
    let chosen = topics::chosen(&cluster.list()?, &settings.consumer);
    for pattern in settings.consumer.topics.iter().filter(|pattern| !chosen.keys().any(|topic| pattern.matches(topic)))
    {
        findings.warning(
            format!("no topic matches {} yet", pattern.text()),
            "start the publisher, or correct consumer.topics",
        );
    }
    findings.ok(format!("{} answers; {}", settings.connector.brokers.join(","), several(chosen.len(), "topic")));
    if let Err(error) =
        topics::starts(&cluster, &topics::partitions(&chosen), (offsets, Duration::ZERO), settings.consumer.on_gap)
    {
        findings.add(Severity::Error, error);
    }
    let registry = Registry::open(&settings.registry, &settings.retry, &cluster)?;
    let (mut decoder, mut samples) =
        (ChangeDecoder::new(settings, apply::section(settings)?, registry, schema), Vec::new());
    records.iter().for_each(|record| decoder.remember(&record.source, record.topics.iter()));
    for (topic, &count) in chosen.iter().take(MOST_SAMPLED) {
        let pick = |record: &Record<'_>| {
            let partition = Arc::new(Partition { topic: topic.clone(), number: record.partition(), topic_id: None });
            let stamp = Stamp {
                partition,
                offset: record.offset(),
                position: record.header("cdc.position").and_then(Position::from_text),
            };
            record.value().map(|_| (stamp, record.received(|_, _| true)))
        };
        if let Some(message) =
            (0..count).find_map(|partition| cluster.last_committed(topic, partition, pick).transpose())
        {
            decoder.decode(message?, true, false, &mut samples)?;
            decoder.flush(&mut samples);
        }
    }
    Ok(samples)
}
