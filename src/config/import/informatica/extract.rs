//! The `Extract.*` keys: which tables are read.

use std::collections::BTreeSet;

use crate::config::import::{Entry, Import, name};

pub fn translate(import: &mut Import) {
    let stated = import.take("Extract.pwxExtractionMapSchemaName");
    let include = import.take("Extract.captureConsumerIncludeNameList");
    let exclude = import.take("Extract.captureConsumerExcludeNameList");
    let named = || {
        let entry = include.as_ref()?;
        let mut firsts = entry.items().filter_map(|name| Some(name.split_once('.')?.0));
        Some(Entry { value: firsts.find(|first| !first.contains('*'))?.into(), ..entry.clone() })
    };
    let schema = stated.or_else(named);
    if let Some(entry) = &schema {
        if entry.value.contains(char::is_whitespace) {
            return import.refuse(entry, "its value has a space in it", "put a comment on a line of its own");
        }
        import.honour(entry, "informatica.map_schema", &*entry.value);
    }
    for (list, key) in [(include, "reader.tables"), (exclude, "reader.exclude")] {
        let Some(entry) = list else { continue };
        tables(import, &entry, key, schema.as_ref().map(|schema| &*schema.value));
    }

    for key in ["Extract.restart1", "Extract.restart2"] {
        if let Some(entry) = import.take(key) {
            import.no_effect(&entry, "only PwxCDCPublisher.sh RESTART=FROM_CONFIG reads it");
        }
    }
    if let Some(entry) = import.take("Extract.pwxUpdateImageOption")
        && let Some(image) = import.word(&entry, &[("BA", "all"), ("AI", "none")])
    {
        import.honour(&entry, "formatter.before_image", image);
    }
    let of_listener =
        ["extract.pwxcapiconnectionname", "extract.pwxnode", "extract.pwxxmap", "common.logpwxconfigcontents"];
    for entry in import.take_where(|key| of_listener.iter().any(|start| key.starts_with(start))) {
        import.no_effect(&entry, "it concerns the PowerExchange listener, and the database is read directly");
    }
}

fn tables(import: &mut Import, entry: &Entry, key: &str, schema: Option<&str>) {
    let mut patterns = BTreeSet::new();
    for (index, full) in entry.items().enumerate() {
        let rests = without_schema(&full.to_lowercase(), schema.map(str::to_lowercase).as_deref());
        if rests.is_empty() || full.contains(|c: char| c.is_whitespace() || "#;\"'".contains(c)) {
            let why = format!("name number {} is not the name of an extraction map here", index + 1);
            let form = format!("{}.schema_table", schema.unwrap_or("*"));
            return import.refuse(
                entry,
                why,
                format!("write {form}, with commas between names and nothing after them"),
            );
        }
        patterns.extend(rests.iter().map(|rest| name::joined_pattern(&[rest])));
    }
    import.honour(entry, key, Vec::from_iter(patterns));
}

/// What `mapname_tablename` has to match, for `full` to match the whole name. A `*` may reach across the dot.
fn without_schema(full: &str, schema: Option<&str>) -> BTreeSet<String> {
    let Some(schema) = schema else { return [full.split_once('.').map_or(full, |(_, rest)| rest).into()].into() };
    let mut rests = BTreeSet::from([full]);
    for c in schema.chars().chain(['.']) {
        let steps = rests
            .iter()
            .map(|&rest| [rest.starts_with('*').then_some(rest), rest.trim_start_matches('*').strip_prefix(c)]);
        rests = steps.flatten().flatten().collect();
    }
    if rests.is_empty() && !full.contains('.') {
        rests.insert(full);
    }
    rests.into_iter().filter(|rest| !rest.is_empty()).map(Into::into).collect()
}
