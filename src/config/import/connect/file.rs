//! Reads a connector's file, and the secrets that it refers to.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::config::import::{Entry, ending};
use crate::config::{properties_file, text_file};
use crate::error::{Error, Result};

pub fn entries(path: &Path) -> Result<Vec<Entry>> {
    let text = text_file::read(path, "check the path, and who may read it")?;
    if ending(path) != "json" {
        return Entry::of_properties(path, &text);
    }
    let mut entries = Vec::new();
    // The parser's own report may quote a value.
    let malformed = |line: usize| {
        Error::settings(
            format!("{}:{line}: this is not a connector's JSON", path.display()),
            r#"write {"name": "…", "config": {"key": "value", …}}, with straight quotes and no comments"#,
        )
    };
    let line = |part: &RawValue| text[..part.get().as_ptr().addr() - text.as_ptr().addr()].matches('\n').count() + 1;
    let whole: &RawValue = serde_json::from_str(&text).map_err(|error| malformed(error.line()))?;
    for (key, value) in members(whole).ok_or_else(|| malformed(line(whole)))? {
        let inner = match key.trim().to_lowercase().as_str() {
            "config" => members(value).ok_or_else(|| malformed(line(value)))?,
            _ => vec![(key, value)],
        };
        if entries.len() + inner.len() > 10_000 {
            return Err(Error::settings(
                format!("{} has over 10000 keys", path.display()),
                "check that it is the right file",
            ));
        }
        for (key, value) in inner {
            let text = match serde_json::from_str(value.get()).map_err(|_| malformed(line(value)))? {
                Json::Array(items) => items.into_iter().map(plain).collect::<Vec<_>>().join(","),
                other => plain(other),
            };
            entries.push(Entry::new(&key, text.trim(), format!("{}:{}", path.display(), line(value))));
        }
    }
    Ok(entries)
}

fn plain(value: Json) -> String {
    match value {
        Json::String(text) => text,
        Json::Null => String::new(),
        other => other.to_string(),
    }
}

/// Those of an object, with any that is there twice.
fn members(object: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    struct Members;

    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    serde_json::Deserializer::from_str(object.get()).deserialize_map(Members).ok()
}

/// Fills in what Kafka's own configuration providers would, under their usual names.
pub fn resolve(text: &str, base: &Path) -> Result<String, String> {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}").expect("the pattern is a constant"));
    let read = |path: &Path| text_file::read(&base.join(path), "").map_err(|error| error.cause);
    let (mut resolved, mut end) = (String::new(), 0);
    for found in REFERENCE.captures_iter(text) {
        let (whole, key) = (found.get_match(), &found[3]);
        let value = match (&found[1], found.get(2).map(|path| Path::new(path.as_str()))) {
            ("env", _) => std::env::var(key).map_err(|_| format!("the variable {key} is not set"))?,
            ("file", Some(path)) => {
                let lines = properties_file::parse(path, &read(path)?).map_err(|error| error.cause)?;
                let line = lines.into_iter().rfind(|line| line.key == key);
                line.ok_or_else(|| format!("{} has no key {key}", path.display()))?.value
            }
            ("dir" | "directory", Some(path)) => read(&path.join(key))?.trim_end_matches(['\r', '\n']).into(),
            _ => return Err("it refers to a configuration provider that is not known here".into()),
        };
        resolved.extend([&text[end..whole.start()], &value]);
        end = whole.end();
    }
    Ok(resolved + &text[end..])
}
