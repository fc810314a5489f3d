//! The keys that say what a snapshot copies, and when.

use regex::Regex;
use serde_json::json;

use super::Class;
use super::lists::take_list;
use crate::config::import::Import;

pub fn translate(import: &mut Import, class: Class) {
    // Debezium's consumers expect no change of a row before the row itself.
    import.assume("snapshot.method", "consistent");
    if let Some(entry) = import.take("snapshot.mode") {
        let modes = [
            ("initial", "full"),
            ("when_needed", "full"),
            ("no_data", "realtime"),
            ("never", "realtime"),
            ("initial_only", "snapshot"),
        ];
        let of_binlog = ["schema_only", "recovery", "schema_only_recovery"].map(|mode| (mode, "realtime"));
        let modes = [&modes[..], if class == Class::Postgres { &[] } else { &of_binlog }].concat();
        if entry.is("always") {
            import.honour(&entry, "snapshot.every_start", true);
        } else if entry.is("never") && class != Class::Postgres {
            import.refuse(
                &entry,
                "a first start reads the binlog from its present end, and not from its beginning",
                "write no_data; `cdcPublisher checkpoint reset --from slot` starts with the oldest file",
            );
        } else if let Some(mode) = import.word(&entry, &modes) {
            import.honour(&entry, "reader.mode", mode);
        }
    }
    if let Some((entry, threads)) = import.take_number("snapshot.max.threads", 1..=64) {
        import.honour(&entry, "snapshot.threads", threads);
    }
    if let Some((entry, tables)) = take_list(import, &["snapshot.include.collection.list"]) {
        import.honour(&entry, "snapshot.tables", json!([format!("/{tables}/")]));
    }
    overrides(import);
}

fn overrides(import: &mut Import) {
    const KEY: &str = "snapshot.select.statement.overrides";
    let mut rules = Vec::new();
    if let Some(list) = import.take(KEY) {
        for table in list.items() {
            let Some(entry) = import.take(&format!("{KEY}.{table}")) else {
                import.require(&format!("{KEY}.{table}"), "give the table's statement, or take it out of the list");
                continue;
            };
            let table = table.replace(['"', '`'], "");
            match condition(&entry.value, &table) {
                Some(None) => import.honoured(&entry, "all rows are copied"),
                Some(Some(filter)) => {
                    rules.push(json!({"match": format!("/(?i:{})/", regex::escape(&table)), "where": filter}));
                    import.honoured(&entry, "snapshot.rows");
                }
                None => import.refuse(
                    &entry,
                    "a snapshot reads all columns of the table itself, and can be limited only by a condition",
                    "write SELECT * FROM schema.table WHERE …, and leave columns out with column.exclude.list",
                ),
            }
        }
        import.honour(&list, "snapshot.rows", rules);
    }
    for entry in import.take_where(|key| key.starts_with(KEY)) {
        import.no_effect(&entry, format!("its table is not in {KEY}"));
    }
}

/// That of a statement which reads whole rows of the table, if it has one. The order of a snapshot's rows does not count.
fn condition(statement: &str, table: &str) -> Option<Option<String>> {
    let form = r"(?is)^\s*select\s+\*\s+from\s+([^\s;]+)(?:\s+where\b\s*(.+?))?(?:\s+order\s+by\s+[\w.,`\x22]+(?:\s*,\s*[\w.`\x22]+|\s+(?:asc|desc))*)?(\s+limit\s+0)?[\s;]*$";
    let parts = Regex::new(form).expect("the pattern is a constant").captures(statement)?;
    let (named, table) = (parts[1].replace(['"', '`'], "").to_lowercase(), table.to_lowercase());
    let filter = parts.get(2).map(|filter| filter.as_str());
    // Such words may stand in a subquery or a text, which ends before the condition does.
    let clause = Regex::new(r"(?is)\b(limit|offset|fetch|order\s+by|group\s+by|union|except|intersect)\b[^)']*$");
    let goes_on = filter.is_some_and(|filter| clause.expect("the pattern is a constant").is_match(filter));
    let is_plain = (table == named || table.ends_with(&format!(".{named}"))) && !goes_on;
    is_plain.then(|| parts.get(3).map(|_| "1 = 0").or(filter).map(Into::into))
}
