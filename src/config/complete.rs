//! Fills in what follows from other settings: names, absolute paths, and the properties file.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use super::origins::{Given, Origins};
use super::properties_file::{self, Line};
use super::{Commits, Connector, DatabaseKind, Layout, Method, Settings, text_file};
use crate::error::Result;

pub fn complete(settings: &mut Settings, base: &Path, origins: &mut Origins) -> Result<()> {
    settings.reader.url = settings.reader.url.expose().trim().to_owned().into();
    if let Some(target) = &mut settings.target {
        target.url = target.url.expose().trim().to_owned().into();
        let group = settings.consumer.group.as_deref().unwrap_or("cdc.{name}");
        settings.consumer.group = Some(group.trim().replace("{name}", &settings.name));
    }
    super::lake::complete(settings, base, origins);
    name_database(settings, origins)?;
    complete_debezium(settings, base);
    complete_polls(settings, origins);
    settings.folder = base.into();
    settings.schema_changes.topic.iter_mut().for_each(|topic| *topic = topic.trim().replace("{name}", &settings.name));
    let Settings { name, reader, formatter, arcion, registry, connector, checkpoint, http, log, table_blocks, .. } =
        settings;
    if formatter.commits == Commits::PerTransaction {
        connector.commit_topic.get_or_insert_with(|| "{name}.commits".into());
    }
    let names = [
        &mut reader.slot,
        &mut reader.publication,
        &mut registry.topic,
        &mut connector.topic,
        &mut connector.transactional_id,
        &mut checkpoint.topic,
    ];
    let topics = [&mut connector.snapshot_topic, &mut connector.commit_topic, &mut arcion.schema_topic];
    let topics = topics.into_iter().chain(table_blocks.iter_mut().map(|block| &mut block.topic)).flatten();
    for text in names.into_iter().chain(topics) {
        *text = text.trim().replace("{name}", name);
    }

    let files =
        [&mut registry.ca_file, &mut registry.cert_file, &mut registry.key_file, &mut connector.properties_file];
    let files = files.into_iter().chain([&mut http.cert_file, &mut http.key_file]);
    for path in files.flatten().chain([&mut checkpoint.dir, &mut log.dir]) {
        *path = base.join(&path).components().collect();
    }

    read_properties_file(connector, origins)?;
    take_brokers(connector, origins);
    for (key, value) in &mut connector.properties.0 {
        // `probe` has librdkafka look for the system's certificates.
        if (key.ends_with(".location") || key.ends_with(".keytab")) && !["", "probe"].contains(&value.as_str()) {
            *value = base.join(&value).to_string_lossy().into();
        }
    }
    super::event_hubs::adapt(settings, origins);
    Ok(())
}

/// Only the audit finds a polled table's deletes. A query needs no mention in `reader.tables`.
fn complete_polls(Settings { reader, audit, table_blocks, .. }: &mut Settings, origins: &Origins) {
    if reader.kind() == DatabaseKind::Odbc && origins.of("reader.method").is_empty() {
        reader.method = Method::Poll;
    }
    if reader.polls() && origins.of("audit.every").is_empty() {
        audit.every = Some(Duration::from_secs(3600));
    }
    let mut listed: HashSet<_> = reader.tables.iter().map(ToString::to_string).collect();
    for block in table_blocks.iter().filter(|block| block.poll.as_ref().is_some_and(|poll| poll.query.is_some())) {
        if !reader.tables.is_empty() && listed.insert(block.pattern.to_string()) {
            reader.tables.push(block.pattern.clone());
        }
    }
}

fn complete_debezium(Settings { name, debezium, .. }: &mut Settings, base: &Path) {
    let topics = debezium.transaction_topic.iter_mut().chain(&mut debezium.heartbeat_topic);
    for text in topics.chain([&mut debezium.server]) {
        *text = text.trim().replace("{name}", name);
    }
    if let Some(path) = debezium.take_over.as_mut().and_then(|from| from.offsets_file.as_mut()) {
        *path = base.join(&path);
    }
}

fn name_database(settings: &mut Settings, origins: &Origins) -> Result<()> {
    let is_debezium = settings.uses_layout(Layout::Debezium);
    let Settings { reader, formatter, arcion, debezium, connector, table_blocks, .. } = settings;
    let database = || {
        reader.database().ok_or_else(|| {
            let cause = "reader.url names no database, and topics or messages are to hold that name";
            origins.error("reader.url", cause, r#"write it like "postgres://user@host/database""#)
        })
    };
    let mut layouts = table_blocks.iter().filter_map(|block| block.layout).chain([formatter.layout]);
    if arcion.catalog.is_none()
        && reader.kind() == DatabaseKind::Postgres
        && layouts.any(|layout| layout == Layout::Arcion)
    {
        arcion.catalog = Some(database()?);
    }
    if debezium.database.is_none() && is_debezium && reader.kind() == DatabaseKind::Postgres {
        debezium.database = Some(database()?);
    }
    let own = table_blocks.iter_mut().flat_map(|block| &mut block.topic);
    let topics = own.chain([&mut connector.topic]).chain(&mut connector.snapshot_topic);
    for topic in topics.filter(|topic| topic.contains("{database}")) {
        let legal = database()?.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        *topic = topic.replace("{database}", &legal);
    }
    Ok(())
}

fn read_properties_file(connector: &mut Connector, origins: &mut Origins) -> Result<()> {
    const KEY: &str = "connector.properties_file";
    let Some(path) = &connector.properties_file else { return Ok(()) };
    let text = text_file::read(path, "check the path, and who may read it")
        .map_err(|error| error.context(format_args!("{}: {KEY}", origins.of(KEY).concat())))?;
    for Line { key, value, origin } in properties_file::parse(path, &text)? {
        let full_key = format!("connector.properties.{key}");
        if origins.given.get(&full_key).is_none_or(|given| given.in_properties_file) {
            origins.given.insert(full_key, Given { origin, written: None, in_properties_file: true });
            connector.properties.0.insert(key, value);
        }
    }
    Ok(())
}

/// Leaves `connector.brokers` as the one list of brokers.
fn take_brokers(connector: &mut Connector, origins: &mut Origins) {
    for key in ["bootstrap.servers", "metadata.broker.list"] {
        let given = origins.given.remove(&format!("connector.properties.{key}"));
        if let Some((servers, given)) = connector.properties.0.remove(key).zip(given)
            && connector.brokers.is_empty()
        {
            connector.brokers = vec![servers];
            origins.given.insert("connector.brokers".into(), Given { in_properties_file: false, ..given });
        }
    }
    let brokers = connector.brokers.iter().flat_map(|list| list.split(',')).map(str::trim);
    connector.brokers = brokers.filter(|broker| !broker.is_empty()).map(Into::into).collect();
}
