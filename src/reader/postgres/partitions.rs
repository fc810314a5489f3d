//! Finds Debezium's rules that name a partition. Debezium publishes each partition as a table of its own unless told
//! otherwise, and here it is published under its root's name, which such a rule would miss.

use crate::config::{Layout, Settings};
use crate::database::postgres::connection::Connection;
use crate::error::{Error, Result};
use crate::model::TableName;

const PARTITIONS: &str = "SELECT rn.nspname, r.relname, n.nspname, c.relname,
        (SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_class r ON r.oid = pg_partition_root(c.oid) JOIN pg_namespace rn ON rn.oid = r.relnamespace
    WHERE c.relispartition AND c.relkind = 'r' ORDER BY 1, 2, 3, 4";

/// At most one for each partitioned table.
pub fn missed_rules(connection: &mut Connection, settings: &Settings) -> Result<Vec<(TableName, Error)>> {
    let mut missed: Vec<(TableName, Error)> = Vec::new();
    if !settings.uses_layout(Layout::Debezium) {
        return Ok(missed);
    }
    for row in connection.query(PARTITIONS)? {
        let name = |at| Ok::<_, Error>(TableName::new(row.get::<String>(at)?, row.get::<String>(at + 1)?));
        let (root, partition) = (name(0)?, name(2)?);
        if missed.last().is_none_or(|(last, _)| *last != root)
            && let Some(setting) = setting_apart(&root, &partition, &row.json::<Vec<_>>(4)?, settings)
        {
            let error = Error::settings(
                format!("{setting} names partition {partition}, whose rows are published as those of table {root}"),
                format!("name {root} in its place, in the connector's list that this setting is made of"),
            );
            missed.push((root, error));
        }
    }
    Ok(missed)
}

fn setting_apart(
    root: &TableName,
    partition: &TableName,
    columns: &[String],
    settings: &Settings,
) -> Option<&'static str> {
    let (reader, style) = (&settings.reader, &settings.debezium);
    let excludes = |table| reader.exclude.matches(table);
    if !reader.matches(root) {
        return (reader.matches(partition) && !excludes(root)).then_some("reader.tables");
    }
    let lists = [("debezium.columns", &style.columns), ("debezium.exclude_columns", &style.exclude_columns)];
    let lengths = [("debezium.stars", &style.stars), ("debezium.cut", &style.cut)];
    let mut rules = (lists.into_iter().filter_map(|(setting, rule)| Some((setting, rule.as_ref()?))))
        .chain(lengths.into_iter().flat_map(|(setting, rules)| rules.iter().map(move |rule| (setting, &rule.columns))))
        .chain(style.hashes.iter().map(|rule| ("debezium.hashes", &rule.columns)));
    let of_columns = rules.find(|(_, rule)| {
        let names = |table, column| rule.matches(&format!("{table}.{column}"));
        columns.iter().any(|column| names(partition, column) && !names(root, column))
    });
    of_columns.map(|(setting, _)| setting).or(excludes(partition).then_some("reader.exclude"))
}
