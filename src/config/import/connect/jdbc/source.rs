//! The keys of Confluent's JDBC source connector.

use serde_json::{Value as Json, json};

use super::super::keys::{self, checked, choose, judge_by};
use super::url::{self, Connection, Server};
use crate::config::import::{Entry, Import};

const MODES: [(&str, [bool; 2]); 4] = [
    ("bulk", [false, false]),
    ("incrementing", [true, false]),
    ("timestamp", [false, true]),
    ("timestamp+incrementing", [true, true]),
];
const NUMBERS: [(&str, &str); 4] = [
    ("none", "decimal"),
    ("precision_only", "precision-only"),
    ("best_fit", "best-fit"),
    ("best_fit_eager_double", "best-fit-eager-double"),
];
const TIMESTAMPS: [(&str, &str); 7] = [
    ("connect_logical", "connect"),
    ("micros_long", "micros"),
    ("micros_string", "micros-text"),
    ("micros_iso_datetime_string", "micros-iso"),
    ("nanos_long", "nanos"),
    ("nanos_string", "nanos-text"),
    ("nanos_iso_datetime_string", "nanos-iso"),
];

const NO_EFFECT: [(&str, &str); 4] = [
    ("batch.max.rows max.buffer.size poll.linger.ms", "reads and batches are sized by memory_limit"),
    ("table.poll.interval.ms table.monitoring.startup.polling.limit.ms", "new tables are found without it"),
    ("transaction.isolation.mode", "only committed rows are read"),
    ("quote.sql.identifiers", "names are always quoted"),
];

pub fn translate(import: &mut Import) {
    let connection = url::translate(import, "reader");
    import.assume("reader.method", "poll");
    // The connector's messages have no key, so there is nothing to replay, and it never tells of a delete.
    import.assume("audit.every", "never");
    import.assume("debezium.jdbc.keys", false);
    let (prefix, query) = (import.take("topic.prefix"), import.take_any(&["query", "query.masked"]));
    keys::name(import, prefix.as_ref().map_or("jdbc", |prefix| prefix.value.trim()));
    let start = prefix.as_ref().map_or("", |prefix| prefix.value.trim());
    let topic = format!("{start}{}", if query.is_some() { "" } else { "{table}" });
    import.assume("connector.topic", &*topic);
    prefix.iter().for_each(|prefix| import.honour(prefix, "connector.topic", &*topic));
    let all = match &query {
        Some(query) => {
            prefix.is_none().then(|| import.require("topic.prefix", "name the topic of the query's rows"));
            let name = format!("query.{}", if start.is_empty() { "rows" } else { start }.replace(['"', '*'], "_"));
            import.honour(query, "reader.tables", json!([name]));
            import.assume_for_table(&name, "topic", &*topic);
            import.assume("connector.topic", "{name}.{table}");
            let lists = "table.whitelist table.blacklist table.include.list table.exclude.list";
            let refused = [(lists, "", "`query` is set too, which the connector refuses", "remove one of the two")];
            judge_by(import, &refused, &[("table.types schema.pattern catalog.pattern", "`query` is set")], &[]);
            name
        }
        None => {
            tables(import, &connection);
            "*.*".into()
        }
    };
    cursors(import, &all, query.as_ref(), &connection);
    if let Some((entry, millis)) = import.take_number("poll.interval.ms", 1..=i32::MAX.into()) {
        import.honour(&entry, "poll.every", format!("{millis}ms"));
    }
    match import.take_number("timestamp.delay.interval.ms", 0..=i32::MAX.into()) {
        Some((entry, 0)) => import.no_effect(&entry, "rows that commit late are waited for all the same"),
        Some((entry, millis)) => import.honour(&entry, "poll.delay", format!("{millis}ms")),
        None => {}
    }
    import.assume("poll.require_not_null", true);
    if let Some((entry, validates)) = import.take_flag("validate.non.null") {
        import.honour(&entry, "poll.require_not_null", validates);
    }
    if let Some(entry) = import.take("query.suffix") {
        match ["limit ", "fetch ", "with ur"].iter().any(|it| entry.value.trim().to_lowercase().starts_with(it)) {
            true => import.no_effect(&entry, "rows are always read in pages, and only committed ones"),
            false => import.refuse(&entry, "nothing can be added to a poll's statement", "move it into `query`"),
        }
    }
    values(import);
    super::super::source::translate(import, Vec::new());
    super::judge_shared(import);
    judge_by(import, &[], &NO_EFFECT, &[]);
}

fn values(import: &mut Import) {
    if let Some((entry, maps)) = import.take_flag("numeric.precision.mapping") {
        import.honour(&entry, "debezium.jdbc.numbers", if maps { "precision-only" } else { "decimal" });
    }
    choose(import, "numeric.mapping", "debezium.jdbc.numbers", &NUMBERS);
    choose(import, "timestamp.granularity", "debezium.jdbc.timestamps", &TIMESTAMPS);
    if let Some(entry) = import.take("db.timezone") {
        import.honour(&entry, "debezium.jdbc.time_zone", entry.value.trim());
        import.honour(&entry, "poll.time_zone", entry.value.trim());
    }
}

/// One for `schema.table`. Some drivers put the database's name before that.
fn expression(given: &str, connection: &Connection) -> String {
    let database = &connection.database;
    let starts = [format!("{database}\\."), format!("{database}."), ".*\\.".into()];
    let shorter =
        starts.iter().find_map(|start| given.strip_prefix(start)).filter(|_| connection.server != Server::Mysql);
    shorter.map_or(given.into(), |shorter| format!("{given}|{shorter}"))
}

fn tables(import: &mut Import, connection: &Connection) {
    let [schemas, catalogs] = ["schema.pattern", "catalog.pattern"].map(|key| import.take(key));
    let (schemas, unused) = if connection.server == Server::Mysql { (catalogs, schemas) } else { (schemas, catalogs) };
    unused.iter().for_each(|entry| import.no_effect(entry, "the URL names the database"));
    let quoted =
        |name: &str| if name.contains(['.', '"']) { format!("\"{}\"", name.replace('"', "\"\"")) } else { name.into() };
    let schema =
        schemas.as_ref().map_or("*".into(), |entry| quoted(&entry.value.trim().replace('%', "*").replace("\\_", "_")));
    schemas.iter().for_each(|entry| import.honour(entry, "reader.tables", json!([format!("{schema}.*")])));
    let named = |name: &str| {
        let parts: Vec<_> = name.split('.').map(|part| part.trim_matches(['"', '`', '[', ']'])).collect();
        match parts[..] {
            [.., own, table] if !own.is_empty() => format!("{}.{}", quoted(own), quoted(table)),
            _ => format!("{schema}.{}", quoted(parts[parts.len() - 1])),
        }
    };
    // What a list takes from other schemas is left out again.
    let like = |entry: &Entry| regex::escape(&entry.value.trim().replace("\\_", "_")).replace('%', ".*");
    let others = Vec::from_iter(schemas.iter().map(|entry| format!("!/{}\\..*/", like(entry))));
    schemas.iter().for_each(|entry| import.honour(entry, "reader.exclude", others.clone()));
    for (setting, [old, new], mut patterns) in [
        ("reader.tables", ["table.whitelist", "table.include.list"], Vec::new()),
        ("reader.exclude", ["table.blacklist", "table.exclude.list"], others),
    ] {
        let entry = match (import.take(old), import.take(new)) {
            (Some(entry), other) => {
                let why = format!("{old} is set too, which the connector refuses");
                other.iter().for_each(|other| import.refuse(other, &why, "remove one of the two"));
                patterns.extend(entry.items().map(named));
                entry
            }
            (None, Some(entry)) => {
                let each = entry.items().filter_map(|it| checked(import, &entry, expression(it, connection)));
                patterns.extend(each.map(|it| format!("/{it}/")));
                entry
            }
            (None, None) => continue,
        };
        import.honour(&entry, setting, patterns);
    }
    if let Some(entry) = import.take("table.types") {
        let kinds: Vec<_> = entry.items().map(str::to_uppercase).collect();
        match kinds.iter().all(|kind| kind.ends_with("TABLE")) {
            true => import.honoured(&entry, "tables are polled"),
            false => import.honour(
                &entry,
                "poll.views",
                if kinds.iter().any(|it| it.ends_with("TABLE")) { "too" } else { "only" },
            ),
        }
    }
}

/// For each pattern of tables, its cursor's columns. It is empty if the key for all tables and the mapping are both unset.
fn columns(
    import: &mut Import,
    [plain, mapping]: [&str; 2],
    all: &str,
    connection: &Connection,
) -> Vec<(Entry, String, Vec<String>)> {
    let (plain, mapping) = (import.take(plain), import.take(mapping));
    let Some(entry) = mapping else {
        return plain
            .into_iter()
            .map(|entry| (entry.clone(), all.into(), entry.items().map(Into::into).collect()))
            .collect();
    };
    plain.iter().for_each(|plain| {
        import.refuse(plain, format!("{} is set too, which the connector refuses", entry.key), "remove one of the two")
    });
    let mut found = Vec::new();
    for item in entry.items() {
        let Some((tables, names)) = item.rsplit_once(':') else {
            import.refuse(
                &entry,
                "a part of it has no colon",
                "write it like public.orders:[updated|created], or public.orders:id",
            );
            continue;
        };
        let names = names.trim().trim_matches(['[', ']']).split('|').map(|name| name.trim().into()).collect();
        let pattern = checked(import, &entry, expression(tables.trim(), connection)).map(|it| format!("/{it}/"));
        found.extend(pattern.map(|pattern| (entry.clone(), if all == "*.*" { pattern } else { all.into() }, names)));
    }
    found
}

fn cursors(import: &mut Import, all: &str, query: Option<&Entry>, connection: &Connection) {
    const KEYS: [[&str; 2]; 2] = [
        ["incrementing.column.name", "incrementing.column.mapping"],
        ["timestamp.column.name", "timestamp.columns.mapping"],
    ];
    let mode = import.take("mode");
    mode.is_none().then(|| import.require("mode", "write bulk, incrementing, timestamp or timestamp+incrementing"));
    let wanted =
        mode.as_ref().and_then(|mode| import.word(mode, &MODES).inspect(|_| import.honoured(mode, "table.poll")));
    let [ids, times] = [0, 1].map(|kind| {
        let found = columns(import, KEYS[kind], all, connection);
        if !wanted.is_some_and(|wanted| wanted[kind]) {
            found.first().iter().for_each(|(entry, ..)| import.no_effect(entry, "`mode` does not use it"));
            return Vec::new();
        }
        found.is_empty().then(|| import.require(KEYS[kind][0], "name the column that `mode` needs"));
        found
    });
    let mut since = None;
    match import.take_number("timestamp.initial", -1..=253_402_000_000_000) {
        Some((entry, _)) if times.is_empty() => import.no_effect(&entry, "`mode` does not use it"),
        Some((entry, -1)) => import.honour(&entry, "reader.mode", "realtime"),
        Some((entry, millis)) => since = jiff::Timestamp::from_millisecond(millis).ok().map(|since| (entry, since)),
        None => {}
    }
    query.iter().for_each(|query| import.honour_for_table(query, all, "poll.query", query.value.trim()));
    // A table's `poll` is one setting, so each pattern needs both of its columns.
    let leading = if ids.len() > times.len() || times.iter().all(|(_, pattern, _)| pattern == all) && !ids.is_empty() {
        &ids
    } else {
        &times
    };
    // A table that a mapping misses is a stop, and is not published whole at each poll.
    if let Some((entry, ..)) = leading.first().filter(|(_, pattern, _)| pattern != all) {
        import.assume_for_table(all, "poll.incrementing", format!("<none in {}>", entry.key));
    }
    for (entry, pattern, _) in leading {
        for (key, list) in
            [("poll.incrementing", &ids), ("poll.timestamp", &times)].into_iter().filter(|(_, list)| !list.is_empty())
        {
            match list.iter().find(|(_, own, _)| own == pattern || own == all) {
                Some((entry, _, names)) => {
                    let value: Json = if key == "poll.timestamp" { json!(names) } else { names.join(",").into() };
                    import.honour_for_table(entry, pattern, key, value);
                }
                None => import.refuse(entry, "the two mappings have other expressions", "write the same ones in both"),
            }
        }
        since
            .iter()
            .for_each(|(entry, since)| import.honour_for_table(entry, pattern, "poll.since", since.to_string()));
    }
}
