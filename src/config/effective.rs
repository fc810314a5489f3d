//! The settings in force and their origins, as `config` prints them.

use std::fmt::{self, Write};

use serde_json::{Map, Value as Json};

use super::difference::{Difference, differences};
use super::import::Report;
use super::origins::Origins;
use super::secret::HIDDEN;
use super::shape::join;
use super::{Settings, redact, reference, roles};

/// The sections that are left out unless something in them is set.
const VENDORS: [&str; 3] = ["informatica", "arcion", "debezium"];

/// Holds no secret. It displays as TOML that can be loaded again.
pub struct Effective {
    values: Map<String, Json>,
    /// With the sections that are left out.
    all: Map<String, Json>,
    origins: Origins,
    imported: Option<Report>,
    waiting: Vec<Difference>,
}

pub(super) fn without_secrets(settings: &Settings) -> Map<String, Json> {
    let mut values = serde_json::to_value(settings).expect("paths were checked to be UTF-8");
    values["reader"]["url"] = redact::url(settings.reader.url.expose()).into();
    if let Some(target) = &settings.target {
        values["target"]["url"] = redact::url(target.url.expose()).into();
        values["target"]
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|key, _| target.other_use_of(key).is_none()));
    }
    for (key, value) in values["connector"]["properties"].as_object_mut().into_iter().flatten() {
        if !redact::is_harmless_property(key) {
            *value = HIDDEN.into();
        }
    }
    let Json::Object(mut values) = values else { unreachable!("a struct becomes an object") };
    values.retain(|section, _| !roles::is_foreign(section, settings.target.is_some()));
    values
}

impl Effective {
    pub(super) fn new(settings: &Settings, origins: Origins, imported: Option<Report>) -> Self {
        let (all, mut values) = (without_secrets(settings), without_secrets(settings));
        values.retain(|section, _| !VENDORS.contains(&&**section) || !origins.of(section).is_empty());
        Self { values, all, origins, imported, waiting: Vec::new() }
    }

    /// Notes where an instance that runs with these values has others.
    pub fn compare_with(&mut self, in_force: &Map<String, Json>) {
        self.waiting = differences(in_force, &self.all);
    }

    /// The settings, and under `origins` where each one came from that is not a default. `imported` says what
    /// became of each foreign key.
    pub fn json(&self) -> Json {
        let origins = self.origins.given.iter().filter(|(key, _)| !key.ends_with(']'));
        let origins = origins.map(|(key, given)| (key.clone(), Json::from(&*given.origin))).collect::<Map<_, _>>();
        let mut all = self.values.clone();
        all.insert("origins".into(), origins.into());
        all.extend((!self.waiting.is_empty()).then(|| ("waiting".into(), serde_json::json!(self.waiting))));
        all.extend(self.imported.iter().map(|report| ("imported".into(), serde_json::json!(report))));
        all.into()
    }

    fn section(&self, out: &mut String, path: &str, values: &Map<String, Json>) -> fmt::Result {
        let is_section = |key: &str, value: &Json| match path {
            "" => value.is_object() || key == "table",
            "connector" => ["properties", "topic_config"].contains(&key),
            _ => false,
        };
        for (key, value) in values.iter().filter(|(key, value)| !is_section(key, value)) {
            self.line(out, path, key, value)?;
        }
        for (key, value) in values.iter().filter(|(key, value)| is_section(key, value)) {
            let path = join(path, key);
            if let Some(section) = value.as_object().filter(|section| !section.values().all(Json::is_null)) {
                writeln!(out, "\n[{path}]")?;
                self.section(out, &path, section)?;
            }
            for (index, block) in value.as_array().into_iter().flatten().filter_map(Json::as_object).enumerate() {
                writeln!(out, "\n[[{path}]]")?;
                self.section(out, &format!("{path}[{index}]"), block)?;
            }
        }
        Ok(())
    }

    fn line(&self, out: &mut String, path: &str, key: &str, value: &Json) -> fmt::Result {
        let path = join(path, key);
        let (origins, given) = (self.origins.of(&path), self.origins.given.get(&path));
        let empty = value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty);
        if value.is_null() || empty && origins.is_empty() {
            return Ok(());
        }
        let hidden = value.as_str().is_some_and(|text| text.contains(HIDDEN));
        let value = match given.and_then(|given| given.written.as_deref()) {
            Some(written) if hidden && reference::is_only_a_name(written) => quoted(written),
            _ => inline(value),
        };
        // Written out, what is hidden here would win over the properties file.
        let comment = if given.is_some_and(|given| given.in_properties_file) { "# " } else { "" };
        let origin =
            if origins.is_empty() { "default".into() } else { origins.join(", ").replace(char::is_control, " ") };
        let is_waiting =
            |it: &Difference| it.key.strip_prefix(&path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let waits = if self.waiting.iter().any(is_waiting) { ", NOT IN FORCE" } else { "" };
        writeln!(out, "{:<47} # {origin}{waits}", format!("{comment}{} = {value}", bare_or_quoted(key)))
    }
}

impl fmt::Display for Effective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.imported.as_ref().map(|report| format!("{report}\n")).unwrap_or_default();
        for it in &self.waiting {
            let key = it.key.replace(char::is_control, " ");
            writeln!(text, "# The running instance has {key} = {}, until `cdcPublisher restart`", it.in_force_text())?;
        }
        self.section(&mut text, "", &self.values)?;
        f.write_str(text.trim_end())
    }
}

impl Difference {
    fn in_force_text(&self) -> String {
        if self.in_force.is_null() { "nothing".into() } else { inline(&self.in_force) }
    }
}

/// A TOML value on one line.
pub fn inline(value: &Json) -> String {
    match value {
        Json::String(text) => quoted(&reference::escape(text)),
        Json::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Json::Object(entries) => {
            let entries = entries.iter().filter(|(_, value)| !value.is_null());
            let entries = entries.map(|(key, value)| format!("{} = {}", bare_or_quoted(key), inline(value)));
            format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

/// JSON's strings are TOML's too, but for one character.
fn quoted(text: &str) -> String {
    Json::from(text).to_string().replace('\x7f', "\\u007f")
}

fn bare_or_quoted(key: &str) -> String {
    let bare = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if bare { key.into() } else { quoted(key) }
}
