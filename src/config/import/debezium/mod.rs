//! The settings of a Debezium connector, as JSON for Connect's REST interface or as a properties file.

mod connect;
mod connector;
mod file;
mod idle;
mod transforms;

use std::path::Path;

use super::{Entry, Import, name};
use crate::error::Result;

const POSTGRES: &str = "io.debezium.connector.postgresql.PostgresConnector";

pub fn read(path: &Path) -> Result<Import> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut import = Import::new("Debezium", folder)?;
    for entry in file::entries(path)? {
        match file::resolve(&entry.value, &import.base) {
            Ok(value) => import.add([Entry { value, ..entry }]),
            Err(why) => import.refuse(
                &entry,
                why,
                "write ${env:NAME}, ${file:PATH:KEY} or ${dir:PATH:FILE}, and let the publisher read it",
            ),
        }
    }
    match import.take("connector.class") {
        Some(entry) if is_class(&entry, POSTGRES) => import.honoured(&entry, "formatter.layout"),
        Some(entry) => import.refuse(
            &entry,
            "only the settings of Debezium's PostgreSQL connector are read",
            format!("write {POSTGRES}"),
        ),
        None => {
            import.require("connector.class", format!("check that this is a connector's file, and write {POSTGRES}"))
        }
    }
    import.assume("formatter.layout", "debezium");
    let prefix = connector::translate(&mut import);
    let name = import.take("name");
    match &name {
        Some(entry) => import.honour(entry, "name", name::of_text(entry.value.trim())),
        None => import.assume("name", name::of_text(&prefix)),
    }
    connect::translate(&mut import, name.as_ref());
    transforms::translate(&mut import);
    idle::judge(&mut import);
    Ok(import)
}

/// Connect also takes a class by its simple name, and a connector's without the word `Connector`.
fn is_class(entry: &Entry, class: &str) -> bool {
    let simple = class.rsplit('.').next().unwrap_or(class);
    [class, simple, simple.trim_end_matches("Connector")].iter().any(|name| entry.is(name))
}

/// Sets our `setting` to what the key's word stands for.
fn choose(import: &mut Import, key: &str, setting: &str, words: &[(&str, &str)]) {
    if let Some(entry) = import.take(key)
        && let Some(word) = import.word(&entry, words)
    {
        import.honour(&entry, setting, word);
    }
}

fn copy_flag(import: &mut Import, key: &str, setting: &str) {
    if let Some((entry, on)) = import.take_flag(key) {
        import.honour(&entry, setting, on);
    }
}

/// The expression, if it is one that can be used here.
fn checked(import: &mut Import, entry: &Entry, expression: String) -> Option<String> {
    if regex::Regex::new(&expression).is_ok() {
        return Some(expression);
    }
    let fix = "write it without look-around, back references and possessive quantifiers";
    import.refuse(entry, "it is not a regular expression that can be used here", fix);
    None
}
