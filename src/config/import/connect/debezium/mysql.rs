//! The keys that only the connectors for MySQL and MariaDB have, or that mean something else there.

use serde_json::json;

use super::Class;
use super::lists::take_list;
use crate::config::import::connect::keys::{choose, is_class, judge_by};
use crate::config::import::{Entry, Import};

const BOOLEANS: [&str; 2] = [
    "io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter",
    "io.debezium.connector.mysql.converters.TinyIntOneToBooleanConverter",
];

const REFUSED: [(&str, &str, &str, &str); 3] = [
    (
        "include.query",
        "false",
        "source.query is always null",
        "remove it, and before a take-over from the running connector too, whose offset counts the statements' events",
    ),
    ("gtid.source.includes gtid.source.excludes", "", "the changes of every server are published", "remove it"),
    (
        "topic.naming.strategy",
        "io.debezium.schema.DefaultTopicNamingStrategy",
        "topics and schemas are named prefix.database.table",
        "remove it, and set connector.topic in cdcPublisher.toml",
    ),
];

const NO_EFFECT: [(&str, &str); 7] = [
    ("database.server.id database.server.id.offset", "the publisher takes a server id of its own"),
    (
        "schema.history. database.history. inconsistent.schema.handling.mode ddl.parser.type \
         resolve.create.table.like.schema",
        "the binlog describes its own rows, so there is no schema history",
    ),
    (
        "connect.timeout.ms connect.keep.alive connect.keep.alive. binlog.net. binlog.buffer.size \
         use.nongraceful.disconnect min.row.count.to.stream.results",
        "the publisher tunes itself, within memory_limit",
    ),
    ("event.deserialization.failure.handling.mode", "faults are retried, and no change is dropped for one"),
    (
        "gtid.source.filter.dml.events gtid.new.channel.position gtid.ignore.on.recovery",
        "the publisher goes on with each transaction that it has not published",
    ),
    (
        "database.connectiontimezone database.servertimezone database.protocol database.jdbc.driver \
         database.allowpublickeyretrieval",
        "there is no JDBC driver, and a TIMESTAMP is always in UTC",
    ),
    ("plugin.name slot. publication.", "it concerns PostgreSQL"),
];

const MISSED: [(&str, &str); 2] = [
    (
        "database.ssl.keystore database.ssl.keystore. database.ssl.truststore database.ssl.truststore.",
        "Java's stores are not read: set reader.url in cdcPublisher.toml, with ssl-ca, ssl-cert and ssl-key as PEM",
    ),
    ("heartbeat.action.query", "the publisher writes to no table, and its checkpoint moves on without that"),
];

pub fn translate(import: &mut Import, class: Class, prefix: &str) {
    let modes = [("long", "long"), ("precise", "precise")];
    choose(import, "bigint.unsigned.handling.mode", "debezium.unsigned_bigints", &modes);
    converters(import);

    const SCHEMA_CHANGES: &str = "include.schema.changes";
    match import.take_flag(SCHEMA_CHANGES) {
        Some((entry, true)) => import.honour(&entry, "schema_changes.topic", prefix),
        Some((entry, false)) => import.honoured(&entry, "there is no such topic"),
        None => import.warn(
            &Entry::new(SCHEMA_CHANGES, "true", "Debezium's default"),
            "the topic of DDL statements is written only if the file sets it to true; set it to false if none is read",
        ),
    }
    match import.take_flag("enable.time.adjuster") {
        Some((entry, true)) => import.warn(&entry, "a year below 100 is published as it is"),
        Some((entry, false)) => import.honoured(&entry, "it is always so"),
        None => {}
    }
    match import.take("snapshot.locking.mode") {
        Some(entry) if entry.is("none") && class == Class::Mysql => import.warn(
            &entry,
            "on a busy MySQL a copy begins under a short lock of its tables; snapshot.method = \"chunks\" takes none \
             for tables with a key",
        ),
        Some(entry) => import.no_effect(&entry, "a snapshot takes no long lock"),
        None => {}
    }
    judge_by(import, &REFUSED, &NO_EFFECT, &MISSED);
}

fn converters(import: &mut Import) {
    const SETTING: &str = "debezium.booleans";
    let Some(list) = import.take("converters") else { return };
    let mut rules = Vec::new();
    for alias in list.items() {
        let Some(class) = import.take(&format!("{alias}.type")) else {
            import.require(&format!("{alias}.type"), "add it, as Debezium needs it too");
            continue;
        };
        if !BOOLEANS.iter().any(|known| is_class(&class, known)) {
            import.refuse(&class, "it names a Java class that changes the messages", "remove it from `converters`");
            continue;
        }
        let selector = take_list(import, &[&format!("{alias}.selector")]);
        let checker = import.take_flag(&format!("{alias}.length.checker"));
        rules.push(json!({
            "columns": selector.as_ref().map_or(".*", |(_, columns)| columns),
            "any_width": checker.as_ref().is_some_and(|(_, checked)| !checked),
        }));
        let others = selector.map(|(entry, _)| entry).into_iter().chain(checker.map(|(entry, _)| entry));
        others.chain([class]).for_each(|entry| import.honoured(&entry, SETTING));
    }
    import.honour(&list, SETTING, rules);
}
