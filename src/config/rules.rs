//! What the types cannot say: the form of names, and settings that rule each other out.

use regex::Regex;

use super::TableBlock;
use super::origins::Origins;
use super::{AfterImage, Commits, DatabaseKind, Key, Layout, Mask, Pattern, Secret, Settings, ShardFunction};
use crate::error::{Error, Result};
use crate::model::TableName;

fn fits(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).expect("the pattern is a constant").is_match(text)
}

pub fn check_name(name: &str, origins: &Origins) -> Result<()> {
    if fits("^[a-z][a-z0-9_]{0,39}$", name) {
        return Ok(());
    }
    Err(origins.wrong_value("name", "write a lower-case letter, then up to 39 lower-case letters, digits and _"))
}

pub fn check(settings: &Settings, origins: &Origins) -> Result<()> {
    check_name(&settings.name, origins)?;
    if !(1 << 20..=64 << 30).contains(&(settings.memory_limit as u64)) {
        return Err(origins.wrong_value("memory_limit", r#"write a size from "1MiB" to "64GiB""#));
    }
    // The lock, the socket and the stop mark share its folder.
    if !fits(r"^[^/\x00.][^/\x00]{0,99}$", &settings.checkpoint.file)
        || fits(r"^(lock|stopped)$|\.(sock|new)$", &settings.checkpoint.file)
    {
        return Err(
            origins.wrong_value("checkpoint.file", r#"write a file's name with no folder, such as "checkpoint""#)
        );
    }
    check_reader(settings, origins)?;
    check_polls(settings, origins)?;
    check_target(settings, origins)?;
    check_brokers(settings, origins)?;
    check_http(settings, origins)?;
    check_topics(settings, origins)?;
    check_tables(settings, origins)
}

fn check_url(key: &str, url: &Secret, origins: &Origins) -> Result<()> {
    const FORMS: &str =
        r#"write "postgres://user@host/database", "host=db user=cdc dbname=shop" or "mysql://user@host/database""#;
    let url = url.expose();
    if fits(r"(?-u)^[\w+:]+://", url) && !fits("(?i)^(postgres(ql)?|mysql|mariadb)://", url) {
        return Err(origins.error(key, format!("{key} is not a URL of PostgreSQL, MySQL or MariaDB"), FORMS));
    }
    Ok(())
}

fn check_target(settings: &Settings, origins: &Origins) -> Result<()> {
    let Settings { consumer, target: Some(target), table_blocks, .. } = settings else { return Ok(()) };
    if !target.is_lake() {
        check_url("target.url", &target.url, origins).map_err(|error| {
            let fix = format!(
                r#"{}; for a lake, "file:///path", "s3://bucket/path" or "hdfs://host/path""#,
                error.fix.clone().unwrap_or_default()
            );
            error.with_fix(fix)
        })?;
    }
    super::lake::check(settings, target, origins)?;
    if target.is_lake() && consumer.jdbc.is_some() {
        return Err(origins.error("consumer.jdbc", "consumer.jdbc is for a database, not for a lake", "remove it"));
    }
    if consumer.topics.is_empty() {
        let fix = r#"add topics = ["shop.*"] under [consumer]"#;
        return Err(origins.error("consumer.topics", "consumer.topics is not set", fix));
    }
    let own = (0..)
        .zip(table_blocks.iter())
        .map(|(index, block)| (format!("table[{index}].target_table"), &block.target_table));
    for (key, template) in own.chain([("target.table".into(), &target.table)]) {
        let part = r"([^.{}\x00]|\{(schema|table|topic)\})+";
        if template.as_ref().is_some_and(|template| !fits(&format!(r"^{part}(\.{part})?$"), template.trim())) {
            return Err(origins
                .wrong_value(&key, "write table or schema.table, with {schema}, {table} and {topic} if you like"));
        }
    }
    Ok(())
}

fn check_reader(Settings { reader, .. }: &Settings, origins: &Origins) -> Result<()> {
    check_url("reader.url", &reader.url, origins)?;
    if reader.kind() == DatabaseKind::Odbc && !reader.polls() {
        return Err(origins.wrong_value("reader.method", r#"write "poll", since no log can be read through ODBC"#));
    }
    if !fits("^[a-z0-9_]{1,63}$", &reader.slot) {
        return Err(origins.wrong_value("reader.slot", "write up to 63 lower-case letters, digits and _"));
    }
    if !(1..=63).contains(&reader.publication.len()) || reader.publication.contains('\0') {
        return Err(origins.wrong_value("reader.publication", "write a name of up to 63 bytes"));
    }
    Ok(())
}

fn check_polls(settings: &Settings, origins: &Origins) -> Result<()> {
    let Settings { reader, poll, outbox, formatter, debezium, table_blocks, .. } = settings;
    if poll.time_zone.is_some() && poll.zone().is_none() {
        let fix =
            r#"write a zone that this machine's tzdata has, such as "Europe/Paris", or an offset such as "+01:00""#;
        return Err(origins.wrong_value("poll.time_zone", fix));
    }
    let mut needs_log = vec![
        ("outbox.prefix".to_owned(), outbox.prefix.is_some(), "messages in the log"),
        ("formatter.commits".into(), formatter.commits != Commits::Off, "transactions"),
        ("debezium.transaction_topic".into(), debezium.transaction_topic.is_some(), "transactions"),
    ];
    for (index, block) in table_blocks.iter().enumerate() {
        for (key, columns) in [("when_changed", &block.when_changed), ("when_all_changed", &block.when_all_changed)] {
            needs_log.push((
                format!("table[{index}].{key}"),
                columns.as_ref().is_some_and(|it| !it.is_empty()),
                "old values",
            ));
        }
    }
    if let Some((key, _, what)) = needs_log.iter().find(|(_, is_set, _)| *is_set && reader.polls()) {
        return Err(origins.error(
            key,
            format!("{key} needs {what}, which a poll does not see"),
            "remove it, or read the log",
        ));
    }
    for (index, block) in table_blocks.iter().enumerate() {
        let Some(own) = &block.poll else { continue };
        let refuse = |key: &str, cause: &str, fix: &str| {
            let (whole, key) = (format!("table[{index}]"), format!("table[{index}].poll{key}"));
            Err(origins.error(if origins.of(&key).is_empty() { &whole } else { &key }, format!("{key} {cause}"), fix))
        };
        if !reader.polls() {
            return refuse("", "is set, and the log is read", r#"add method = "poll" under [reader], or remove it"#);
        } else if own.query.is_some() && !block.pattern.is_one_table() {
            return refuse(".query", "needs one name in `match`", r#"write it like match = "public.big_orders""#);
        } else if own.statement() == Some("") {
            return refuse(".query", "is empty", "write a SELECT, or remove it");
        } else if own.since.is_some() && own.timestamp.is_empty() {
            return refuse(".since", "needs a timestamp column", "add `timestamp`, or remove it");
        } else if own.since.is_some() && own.start().is_none() {
            return refuse(".since", "is not a moment", r#"write it with its offset, like "2024-05-01T00:00:00Z""#);
        } else if own.only_changes && !own.is_whole() {
            return refuse(".only_changes", "is for polls of a whole table", "remove it, or the columns beside it");
        }
    }
    Ok(())
}

fn check_brokers(Settings { connector, .. }: &Settings, origins: &Origins) -> Result<()> {
    const KEY: &str = "connector.brokers";
    if connector.brokers.is_empty() {
        return Err(origins.error(
            KEY,
            format!("{KEY} is not set"),
            r#"add brokers = ["host:9092"] under [connector]"#,
        ));
    }
    let form =
        Regex::new(r"(?-u)^(?:\w+://)?(?:[\w.-]+|\[[\w:.%]+\])(?::([0-9]+))?$").expect("the pattern is a constant");
    let is_address = |broker: &String| {
        form.captures(broker).is_some_and(|found| found.get(1).is_none_or(|port| port.as_str().parse::<u16>().is_ok()))
    };
    match connector.brokers.iter().position(|broker| !is_address(broker)) {
        Some(index) => Err(origins.error(
            KEY,
            format!("{KEY}: broker number {} is not of the form host:port", index + 1),
            r#"write it like "kafka:9092"; a login belongs in connector.properties"#,
        )),
        None => Ok(()),
    }
}

fn check_http(Settings { http, .. }: &Settings, origins: &Origins) -> Result<()> {
    let pairs = [
        (("username", http.username.is_some()), ("password", http.password.is_some())),
        (("cert_file", http.cert_file.is_some()), ("key_file", http.key_file.is_some())),
    ];
    let mut both_ways = pairs.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]);
    if let Some(((name, _), (needed, _))) = both_ways.find(|((_, has), (_, has_other))| *has && !has_other) {
        let key = format!("http.{name}");
        return Err(origins.error(&key, format!("{key} needs http.{needed}"), "set both, or neither"));
    }
    let password = http.console_password.as_ref().map(|secret| secret.expose().trim());
    if let Some(key) = [("http.rows", http.rows), ("http.actions", http.actions)].iter().find(|it| it.1).map(|it| it.0)
        && password.is_none()
    {
        return Err(origins.error(key, format!("{key} needs a login, even on loopback"), "set http.console_password"));
    } else if password.is_some_and(|text| text.len() < 12 || !text.chars().all(|it| it.is_ascii_graphic() || it == ' '))
    {
        return Err(origins.wrong_value("http.console_password", "write at least 12 characters of ASCII"));
    }
    for (key, secret) in [("http.token", &http.token), ("http.password", &http.password)] {
        if secret.as_ref().is_some_and(|secret| secret.expose().trim().is_empty()) {
            return Err(origins.error(key, format!("{key} is empty"), "give it a secret, or remove it"));
        }
    }
    Ok(())
}

fn check_topics(settings: &Settings, origins: &Origins) -> Result<()> {
    let Settings { connector, checkpoint, registry, .. } = settings;
    let own = [("registry.topic", &registry.topic), ("checkpoint.topic", &checkpoint.topic)];
    let mut topics: Vec<(String, Option<&String>, bool)> =
        own.map(|(key, topic)| (key.into(), Some(topic), false)).into();
    topics.push(("connector.commit_topic".into(), connector.commit_topic.as_ref(), false));
    topics.push(("debezium.transaction_topic".into(), settings.debezium.transaction_topic.as_ref(), false));
    topics.push(("debezium.heartbeat_topic".into(), settings.debezium.heartbeat_topic.as_ref(), false));
    topics.push(("arcion.schema_topic".into(), settings.arcion.schema_topic.as_ref(), false));
    topics.push(("connector.topic".into(), Some(&connector.topic), true));
    topics.push(("connector.snapshot_topic".into(), connector.snapshot_topic.as_ref(), true));
    let blocks = settings.table_blocks.iter().enumerate();
    topics.extend(blocks.map(|(index, block)| (format!("table[{index}].topic"), block.topic.as_ref(), true)));

    if let Some(own) = &settings.schema_changes.topic {
        const KEY: &str = "schema_changes.topic";
        if let Some((other, ..)) = topics.iter().find(|(_, topic, _)| *topic == Some(own)) {
            return Err(origins.error(KEY, format!("{KEY} and {other} name the same topic"), "give each its own"));
        }
        topics.push((KEY.into(), Some(own), false));
    }
    for (key, topic, is_template) in topics {
        let Some(topic) = topic else { continue };
        let name = if is_template { topic.replace("{schema}", "s").replace("{table}", "t") } else { topic.clone() };
        let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !legal || name.len() > 249 || ["", ".", ".."].contains(&&*name) {
            let fields = if is_template { "{name}, {schema} and {table}" } else { "{name}" };
            let fix = format!("write up to 249 ASCII letters, digits, '.', '_' and '-', with {fields} if you like");
            return Err(origins.wrong_value(&key, fix));
        }
        // Kafka does not tell `.` from `_`.
        let clash =
            |(other, name): &&(&str, &String)| *other != key && name.replace('.', "_") == topic.replace('.', "_");
        if let Some((other, _)) = own.iter().find(clash) {
            let set = if origins.of(&key).is_empty() { other } else { &*key };
            return Err(origins.error(set, format!("{key} and {other} name the same topic"), "give each its own"));
        }
    }
    Ok(())
}

/// Tries each pattern as if it were a table's name, which meets every block that covers the whole pattern.
fn check_tables(settings: &Settings, origins: &Origins) -> Result<()> {
    let blocks = &settings.table_blocks;
    for (index, block) in blocks.iter().enumerate() {
        let hashed = block.mask.iter().find(|(_, mask)| **mask == Mask::Hash);
        if let Some((column, _)) = hashed.filter(|_| settings.formatter.mask_key.is_none()) {
            let key = format!("table[{index}].mask.{column}");
            let fix = r#"set formatter.mask_key to a secret, such as "${file:mask.key}""#;
            return Err(origins.error(&key, format!("{key}: the hash mask needs formatter.mask_key"), fix));
        }
        if let Some((column, _)) = block.rename.iter().find(|(_, new)| new.is_empty()) {
            return Err(origins.wrong_value(&format!("table[{index}].rename.{column}"), "write the column's new name"));
        }
    }
    let all = settings.reader.tables.is_empty().then(|| TableName::new("*", "*"));
    let patterns = settings.reader.tables.iter().chain(blocks.iter().map(|block| &block.pattern));
    for table in
        all.into_iter().chain(patterns.filter_map(Pattern::as_name)).filter(|table| settings.reader.matches(table))
    {
        let Some(Conflict { keys, cause, fix }) = settings.conflict(&table) else { continue };
        let matching = blocks.places(&table).rev();
        let in_blocks = matching.flat_map(|index| keys.map(|key| format!("table[{index}].{key}")));
        let general =
            ["connector", "formatter"].into_iter().flat_map(|section| keys.map(|key| format!("{section}.{key}")));
        let key = in_blocks.chain(general).find(|key| !origins.of(key).is_empty()).unwrap_or_default();
        let cause = if key.starts_with("table") { format!("for {table}, {cause}") } else { cause };
        return Err(origins.error(&key, cause, fix));
    }
    Ok(())
}

struct Conflict {
    /// The two settings at odds.
    keys: [&'static str; 2],
    cause: String,
    fix: &'static str,
}

impl Settings {
    /// Refuses a table whose blocks rule each other out. Loading finds most such cases, but not those where two
    /// patterns overlap in part, as `sales.*` and `*.orders` do.
    pub fn check_table(&self, table: &TableName) -> Result<()> {
        match self.conflict(table) {
            Some(Conflict { cause, fix, .. }) => Err(Error::settings(format!("for {table}, {cause}"), fix)),
            None => Ok(()),
        }
    }

    /// The blocks that would hide values, and match none of the tables: a mistyped name leaves the values in the clear.
    pub fn idle_blocks<'a>(&self, tables: impl Iterator<Item = &'a TableName>) -> Vec<Error> {
        let hides = |block: &&TableBlock| {
            !block.mask.is_empty()
                || block.columns.is_some()
                || block.exclude_columns.is_some()
                || block.filter.is_some()
        };
        let idle = self.table_blocks.unmatched(tables).into_iter().filter(hides);
        let error = |block: &TableBlock| {
            Error::settings(
                format!(
                    "the [[table]] block for \"{}\" matches no published table, so its rules hide nothing",
                    block.pattern
                ),
                "write schema.table as the database spells it, letter case included, or remove the block",
            )
        };
        idle.map(error).collect()
    }

    fn conflict(&self, table: &TableName) -> Option<Conflict> {
        let table = self.table(table);
        let policy = self.connector.topic_config.get("cleanup.policy");
        let compact = table.compact || policy.is_some_and(|policy| policy.contains("compact"));
        let partial = table.after_image == AfterImage::Updated;
        let fixed = table.shard_function == ShardFunction::Fixed;
        let (keys, cause, fix) = match (table.partition, table.partitions) {
            _ if table.compact && policy.is_some_and(|policy| !policy.contains("compact")) => (
                ["compact", "topic_config"],
                "compact = true contradicts cleanup.policy in connector.topic_config".into(),
                "remove cleanup.policy, or set compact = false",
            ),
            _ if compact && table.key != Key::Row && table.outbox.is_none() => (
                ["key", "compact"],
                "compaction needs row keys: it keeps one message of each key, so it would remove other rows".into(),
                r#"set key = "row", or turn compact off"#,
            ),
            _ if compact && partial => (
                ["after_image", "compact"],
                "compaction needs whole after images: it would remove the values that an update leaves out".into(),
                r#"set after_image = "all", or turn compact off"#,
            ),
            _ if table.layout == Layout::Row && partial => (
                ["after_image", "layout"],
                "the row layout needs whole after images: a value left out would look like NULL".into(),
                r#"set after_image = "all", or layout = "envelope""#,
            ),
            (None, _) if fixed => (
                ["shard_function", "partition"],
                r#"shard_function = "fixed" needs a partition"#.into(),
                "add partition = 0 beside it, or another number",
            ),
            (Some(partition), Some(count)) if fixed && partition >= count => (
                ["partition", "partitions"],
                format!("there is no partition {partition} in a topic with partitions = {count}"),
                "count partitions from 0, or raise partitions",
            ),
            _ => return None,
        };
        Some(Conflict { keys, cause, fix })
    }
}
