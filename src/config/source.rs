//! Where settings come from.

use std::path::{Path, PathBuf};

use super::{Commits, Instance, Settings};
use crate::error::{Error, Result};

/// What the command line says about settings.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    /// Each `--set`, as `key=value`.
    pub overrides: Vec<String>,
}

impl Source {
    /// Reads everything anew, secrets included.
    pub fn load(&self) -> Result<Settings> {
        let unreadable = |e| Error::settings(format!("cannot read {}: {e}", self.path.display()), "pass --config PATH");
        let path = std::path::absolute(&self.path).map_err(unreadable)?;
        parse(&std::fs::read_to_string(&path).map_err(unreadable)?, path.parent().unwrap_or(&path))
    }

    /// Loads as if the file held this text. The file need not exist.
    pub fn load_text(&self, text: &str) -> Result<Settings> {
        parse(text, self.path.parent().unwrap_or(&self.path))
    }

    /// Works where the secrets are not to be had, as under cron.
    pub fn load_instance(&self) -> Result<Instance> {
        Ok(Instance::from(&self.load()?))
    }
}

fn parse(text: &str, base: &Path) -> Result<Settings> {
    let mut settings: Settings = toml::from_str(text).map_err(|e| Error::settings(e.message(), "correct the file"))?;
    let Settings { name, reader, connector, checkpoint, formatter, .. } = &mut settings;
    if formatter.commits == Commits::PerTransaction {
        connector.commit_topic.get_or_insert_with(|| format!("{name}.commits"));
    }
    for text in [
        &mut reader.slot,
        &mut reader.publication,
        &mut connector.topic,
        &mut connector.transactional_id,
        &mut checkpoint.topic,
    ] {
        *text = text.replace("{name}", name);
    }
    checkpoint.dir = base.join(&checkpoint.dir);
    Ok(settings)
}

#[cfg(test)]
impl Settings {
    /// Settings from a file's text. `name = "shop"`, `reader.url` and `connector.brokers` are supplied where it has none.
    pub fn from_toml(text: &str) -> Self {
        let mut file: toml::Table = text.parse().unwrap();
        file.entry("name").or_insert("shop".into());
        for (section, key, value) in [
            ("reader", "url", "postgres://cdc@localhost/shop".into()),
            ("connector", "brokers", toml::Value::from(vec!["localhost:9092"])),
        ] {
            file.entry(section)
                .or_insert(toml::Table::new().into())
                .as_table_mut()
                .unwrap()
                .entry(key)
                .or_insert(value);
        }
        parse(&file.to_string(), Path::new("/")).unwrap()
    }
}
