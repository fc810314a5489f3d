//! The steps of loading: lay the sources over each other, type the values, fill in what follows, and check.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value as Json, json};

use super::base_folder::base_of;
use super::complete::complete;
use super::import::{self, Import, Verdict};
use super::layer::{self, Layer};
use super::origins::Origins;
use super::reference::{COMMAND_TIMEOUT, References};
use super::registry::LoadedFrom;
use super::secret::HIDDEN;
use super::typed::Typing;
use super::{Effective, Instance, Secret, Settings, Source, roles, rules, text_file};
use crate::error::{Error, Result};

impl Source {
    /// Reads everything anew, secrets included.
    pub fn load(&self) -> Result<Settings> {
        let (loader, text) = self.open(variables())?;
        loader.usable_settings(&text)
    }

    /// For a command that only a publisher has.
    pub fn load_publisher(&self) -> Result<Settings> {
        Some(self.load()?).filter(|settings| settings.target.is_none()).ok_or_else(|| {
            let cause = format!("{} describes a target, and this needs a publisher", self.path.display());
            Error::settings(cause, "name the publisher's settings file")
        })
    }

    /// Loads as if the file held this text. The file need not exist.
    pub fn load_text(&self, text: &str) -> Result<Settings> {
        self.loader(variables())?.usable_settings(text)
    }

    /// Works where the secrets are not to be had, as under cron.
    pub fn load_instance(&self) -> Result<Instance> {
        let (loader, text) = self.open(variables())?;
        loader.instance(&text)
    }

    pub fn effective(&self) -> Result<Effective> {
        let (loader, text) = self.open(variables())?;
        loader.effective(&text)
    }

    /// A line for each key of a foreign file that got this verdict.
    pub fn foreign_keys(&self, verdict: Verdict) -> Vec<String> {
        let keys = import::read(&self.path).ok().flatten().map(|import| import.report.keys).unwrap_or_default();
        keys.iter().filter(|finding| finding.verdict == verdict).map(ToString::to_string).collect()
    }

    /// The text is our own TOML: the file's, or that of a foreign file's companion.
    pub(super) fn open(&self, variables: BTreeMap<String, OsString>) -> Result<(Loader<'_>, String)> {
        const FIX: &str = "name the settings file with --config PATH, or write one with `cdcPublisher init`";
        let Some(import) = import::read(&self.path)? else {
            return Ok((self.loader(variables)?, text_file::read(&self.path, FIX)?));
        };
        let text = match import.companion.symlink_metadata() {
            Ok(_) => text_file::read(&import.companion, "check who may read it")?,
            Err(_) => String::new(),
        };
        Ok((Loader { source: self, base: import.base.clone(), variables, import: Some(import) }, text))
    }

    pub(super) fn loader(&self, variables: BTreeMap<String, OsString>) -> Result<Loader<'_>> {
        Ok(Loader { source: self, base: base_of(&self.path)?, variables, import: None })
    }
}

fn variables() -> BTreeMap<String, OsString> {
    std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect()
}

pub(super) struct Loader<'a> {
    source: &'a Source,
    base: PathBuf,
    variables: BTreeMap<String, OsString>,
    /// The foreign files that lie under the TOML.
    import: Option<Import>,
}

impl Loader<'_> {
    pub fn settings(&self, text: &str) -> Result<(Settings, Origins)> {
        self.import.as_ref().map_or(Ok(()), |import| import.report.check())?;
        let (mut values, mut origins) = self.values(text, |_| true)?;
        roles::settle(&mut values, &origins)?;
        if values["connector"]["brokers"].is_null() {
            values["connector"]["brokers"] = json!([]);
        }
        let mut settings = deserialize(values, &origins)?;
        settings.registry.complete(&self.base, &mut origins)?;
        settings.registry.source = LoadedFrom(Some(self.source.clone()));
        complete(&mut settings, &self.base, &mut origins)?;
        rules::check(&settings, &origins)?;
        Ok((settings, origins))
    }

    pub fn effective(self, text: &str) -> Result<Effective> {
        let (settings, origins) = self.settings(text)?;
        Ok(Effective::new(&settings, origins, self.import.map(|import| import.report)))
    }

    /// Refuses a copy of `config`'s output that still lacks a secret: the hash mask would work, with a key that
    /// everyone knows.
    pub fn usable_settings(&self, text: &str) -> Result<Settings> {
        let (settings, origins) = self.settings(text)?;
        let Settings { reader, formatter, registry, connector, http, target, .. } = &settings;
        let secrets = [
            ("reader.url", Some(&reader.url)),
            ("reader.password", reader.password.as_ref()),
            ("target.url", target.as_ref().map(|target| &target.url)),
            ("target.password", target.as_ref().and_then(|target| target.password.as_ref())),
            ("formatter.mask_key", formatter.mask_key.as_ref()),
            ("connector.token_command", connector.token_command.as_ref()),
            ("http.token", http.token.as_ref()),
            ("http.password", http.password.as_ref()),
            ("http.console_password", http.console_password.as_ref()),
        ];
        let secrets = secrets.into_iter().map(|(key, secret)| (key.to_owned(), secret.map_or("", Secret::expose)));
        let properties =
            connector.properties.iter().map(|(key, value)| (format!("connector.properties.{key}"), &**value));
        let salts = (0..).zip(&settings.debezium.hashes);
        let salts = salts.map(|(place, rule)| (format!("debezium.hashes[{place}].salt"), rule.salt.expose()));
        if let Some((key, _)) =
            secrets.chain(registry.secrets()).chain(properties).chain(salts).find(|(_, value)| value.contains(HIDDEN))
        {
            let cause = format!("{key} holds {HIDDEN}, which `config` prints in a secret's place");
            return Err(origins.error(&key, cause, "put the secret there, or ${VAR} or ${file:PATH}"));
        }
        Ok(settings)
    }

    pub fn instance(&self, text: &str) -> Result<Instance> {
        let needed = |key: &str| {
            ["name", "checkpoint.dir"].contains(&key) || key.starts_with("log.") || key.starts_with("status.")
        };
        let (all, mut origins) = self.values(text, needed)?;
        let mut values = json!({ "name": all["name"], "reader": { "url": "" }, "connector": { "brokers": [] } });
        for section in ["log", "status"].into_iter().filter(|section| all[section].is_object()) {
            values[section] = all[section].clone();
        }
        if let Some(dir) = all["checkpoint"].get("dir") {
            values["checkpoint"]["dir"] = dir.clone();
        }
        let mut settings = deserialize(values, &origins)?;
        complete(&mut settings, &self.base, &mut origins)?;
        rules::check_name(&settings.name, &origins)?;
        Ok(Instance::from(&settings))
    }

    fn values(&self, text: &str, needed: fn(&str) -> bool) -> Result<(Json, Origins)> {
        let file = self.import.as_ref().map_or(&self.source.path, |import| &import.companion).display().to_string();
        let mut layers = vec![Layer::file(&file, text)?];
        if let Some(import) = &self.import {
            let translated = import.layer()?;
            layers[0].keep_blocks_of(&translated);
            layers.insert(0, translated);
        }
        for (name, value) in &self.variables {
            layers.extend(Layer::variable(name, value.to_str(), &layers)?);
        }
        for assignment in &self.source.overrides {
            layers.push(Layer::flag(assignment, &layers)?);
        }
        let mut origins = Origins { file, given: BTreeMap::new() };
        let references = References { base: &self.base, variables: &self.variables, command_timeout: COMMAND_TIMEOUT };
        let values =
            Typing { references: &references, origins: &mut origins, needed }.settings(layer::merge(&layers)?)?;
        Ok((values, origins))
    }
}

/// The values have their types by now, so what is left to fail are the parsers of patterns, times and the like, whose
/// errors say what to write.
fn deserialize(values: Json, origins: &Origins) -> Result<Settings> {
    serde_path_to_error::deserialize(values).map_err(|error| {
        let path = error.path().to_string();
        // A list that was written as one text has no origins for its items.
        let list = path.rsplit_once('[').map(|(list, _)| list).filter(|_| origins.of(&path).is_empty());
        origins.wrong_value(list.unwrap_or(&path), error.inner().to_string())
    })
}

#[cfg(test)]
impl Settings {
    /// Settings from a file's text. `name = "shop"`, `reader.url` and `connector.brokers` are supplied where it has none.
    pub fn from_toml(text: &str) -> Self {
        let file: toml::Table = text.parse().unwrap();
        let has = |key: &str| {
            key.split('.').try_fold(&toml::Value::from(file.clone()), |table, key| table.get(key)).is_some()
        };
        let required = [
            ("name", "shop"),
            ("reader.url", "postgres://cdc@localhost/shop"),
            ("connector.brokers", "localhost:9092"),
        ];
        let is_missing = |key: &str| !(has(key) || key == "reader.url" && has("target"));
        let overrides =
            required.iter().filter(|(key, _)| is_missing(key)).map(|(key, value)| format!("{key}={value}")).collect();
        let source = Source { path: "/test.toml".into(), overrides };
        source.loader(BTreeMap::new()).unwrap().usable_settings(text).unwrap()
    }
}
