//! Turns the file, each `CDC_` variable and each `--set` into a layer, and lays them over each other.
//!
//! In a layer every key is a known one in its own spelling, every value knows its origin, and every scalar is still
//! text with its `${...}` unread, so that a value that is overridden needs no secret and runs no command.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use config::{Config, ConfigError, Map, Value, ValueKind};
use regex::Regex;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::shape::{SETTINGS, Shape, join, nearest_key, same_word};
use super::{reference, text_file};
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct Layer(Map<String, Value>);

impl config::Source for Layer {
    fn clone_into_box(&self) -> Box<dyn config::Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, ConfigError> {
        Ok(self.0.clone())
    }
}

/// The later layer wins. Tables merge key by key, and a list is replaced whole.
pub fn merge(layers: &[Layer]) -> Result<Value> {
    let builder = layers.iter().cloned().fold(Config::builder(), |builder, layer| builder.add_source(layer));
    Ok(builder.build().map_err(|e| Error::settings(e.to_string(), "correct the settings"))?.cache)
}

impl Layer {
    pub fn file(name: &str, text: &str) -> Result<Self> {
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let origin = |at: usize| format!("{name}:{}", line_ends.partition_point(|&end| end < at) + 1);
        // The parser's own report quotes the line, which may hold a password.
        let table = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let line = text.split('\n').nth(line_ends.partition_point(|&end| end < at)).unwrap_or_default();
            let fix = if line.trim_end().contains('\r') {
                "save the file with LF or CRLF line ends"
            } else if let Some(fix) = text_file::pasting_slip(line) {
                fix
            } else if line.contains('\\') {
                "put text that has backslashes between single quotes"
            } else {
                r#"write each setting once, as key = "value", under its [section]"#
            };
            Error::settings(format!("{}: this is not valid TOML: {}", origin(at), error.message()), fix)
        })?;
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        let toml = Toml { text, origin: &origin, literal: false };
        Ok(Self(spell(toml.value(&root, 0), &SETTINGS, "")?.into_table().unwrap_or_default()))
    }

    /// What a foreign file was translated into.
    pub fn translated(settings: Map<String, Value>) -> Result<Self> {
        Ok(Self(spell(Value::new(None, settings), &SETTINGS, "")?.into_table().unwrap_or_default()))
    }

    /// Puts the `[[table]]` blocks of `under` before this layer's own, which would otherwise replace them.
    pub fn keep_blocks_of(&mut self, under: &Self) {
        let kinds = self.0.get_mut("table").zip(under.0.get("table")).map(|(own, under)| (&mut own.kind, &under.kind));
        if let Some((ValueKind::Array(own), ValueKind::Array(under))) = kinds {
            own.splice(..0, under.iter().cloned());
        }
    }

    /// `None` for a variable that is not a setting.
    pub fn variable(name: &str, value: Option<&str>, under: &[Self]) -> Result<Option<Self>> {
        let Some(key) = name.strip_prefix("CDC_").filter(|key| *key == "NAME" || key.contains("__")) else {
            return Ok(None);
        };
        let value = value.ok_or_else(|| Error::settings(format!("{name} is not UTF-8 text"), "set it again"))?;
        let lower = |part: &str| if part.contains(char::is_lowercase) { part.into() } else { part.to_lowercase() };
        let mut path: Vec<String> = key.split("__").map(lower).collect();
        if let [_, map, rest @ ..] = &mut path[..]
            && ["properties", "topic_config"].contains(&map.as_str())
        {
            // A shell has no dots in a variable's name.
            rest.iter_mut().filter(|part| !part.contains('.')).for_each(|part| *part = part.replace('_', "."));
        }
        Self::one(&path, value, name, under).map(Some)
    }

    pub fn flag(assignment: &str, under: &[Self]) -> Result<Self> {
        const PART: &str = r#"[[:word:]-]+|"[^"]*""#;
        static PARTS: LazyLock<Regex> = LazyLock::new(|| Regex::new(PART).unwrap());
        static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(&format!(r"(?s)^\s*((?:{PART})(?:\.(?:{PART})|\[[0-9]+\]){{0,15}})\s*=(.*)$")).unwrap()
        });
        let Some(found) = ASSIGNMENT.captures(assignment) else {
            return Err(Error::settings(
                "a --set is not of the form KEY=VALUE",
                "write it like --set reader.mode=realtime",
            ));
        };
        let path: Vec<String> = PARTS.find_iter(&found[1]).map(|part| part.as_str().trim_matches('"').into()).collect();
        Self::one(&path, &found[2], "--set", under)
    }

    /// One key, whose value is TOML if that fits the key, or else plain text.
    fn one(path: &[String], text: &str, origin: &str, under: &[Self]) -> Result<Self> {
        let (root, shape, path) = match (path, SETTINGS.fields().iter().find(|field| field.name == "table")) {
            ([table, index, rest @ ..], Some(field)) if table == "table" => {
                let blocks = merge(under)?.into_table().ok().and_then(|mut all| all.remove("table")?.into_array().ok());
                let count = blocks.map_or(0, |blocks| blocks.len());
                let (Some(index), Shape::List { item, .. }) =
                    (index.parse().ok().filter(|i: &usize| *i <= count), &field.shape)
                else {
                    return Err(Error::settings(
                        format!("{origin}: table.{index} is not one of the {count} [[table]] blocks"),
                        format!("name a block by its place, as in table.0.topic; table.{count}.match adds one"),
                    ));
                };
                (format!("table[{index}]"), &**item, rest)
            }
            _ => (String::new(), &*SETTINGS, path),
        };
        let origin = origin.to_owned();
        let place = |value: Value| {
            let nest = |value, key: &String| Value::new(Some(&origin), Map::from([(key.clone(), value)]));
            spell(path.iter().rev().fold(value, nest), shape, &root)
        };
        let plain = || place(Value::new(Some(&origin), reference::escape(text)));
        let value = match DeValue::parse(text.trim()) {
            Ok(value) if value.span().len() == text.trim().len() => {
                let toml = Toml { text: text.trim(), origin: &|_| origin.clone(), literal: true };
                place(toml.value(&value, 0)).or_else(|error| plain().map_err(|_| error))?
            }
            _ => plain()?,
        };
        Ok(Self(if root.is_empty() { value.into_table().unwrap_or_default() } else { Map::from([(root, value)]) }))
    }
}

struct Toml<'a> {
    text: &'a str,
    origin: &'a dyn Fn(usize) -> String,
    /// Whether `${` is ordinary text.
    literal: bool,
}

impl Toml<'_> {
    fn value(&self, value: &Spanned<DeValue>, at: usize) -> Value {
        let kind = match value.get_ref() {
            DeValue::String(text) if self.literal => reference::escape(text).into(),
            DeValue::String(text) => text.to_string().into(),
            DeValue::Array(items) => {
                ValueKind::Array(items.iter().map(|item| self.value(item, item.span().start)).collect())
            }
            DeValue::Table(table) => ValueKind::Table(
                table
                    .iter()
                    .map(|(key, value)| (key.get_ref().to_string(), self.value(value, key.span().start)))
                    .collect(),
            ),
            // As it was written: the password 1.50 is not 1.5.
            _ => self.text[value.span()].into(),
        };
        Value::new(Some(&(self.origin)(at)), kind)
    }
}

/// Refuses unknown keys and values of the wrong build, and gives each key its own spelling.
fn spell(value: Value, shape: &Shape, path: &str) -> Result<Value> {
    let origin = value.origin().unwrap_or_default().to_owned();
    let kind = match (value.kind, shape) {
        (ValueKind::Table(table), Shape::Properties) => {
            let mut flat = Map::new();
            flatten(table, path, "", &mut flat)?;
            ValueKind::Table(flat)
        }
        (ValueKind::Table(table), Shape::Map(item)) => {
            let entry = |(key, value): (String, Value)| Ok((key.clone(), spell(value, item, &join(path, &key))?));
            ValueKind::Table(sorted(table).map(entry).collect::<Result<_>>()?)
        }
        (ValueKind::Table(table), shape) if !shape.fields().is_empty() => {
            let mut known = Map::new();
            for (key, value) in sorted(table) {
                let Some(field) = shape.fields().iter().find(|field| same_word(&key, &field.name)) else {
                    let nearest = nearest_key(path, &key, shape.fields());
                    return Err(Error::settings(
                        format!(
                            "{}: unknown key {}",
                            value.origin().unwrap_or_default(),
                            join(path, &key).escape_debug()
                        ),
                        format!("did you mean {nearest}?"),
                    ));
                };
                let key = join(path, &field.name);
                insert_once(&mut known, &field.name, spell(value, &field.shape, &key)?, &key)?;
            }
            ValueKind::Table(known)
        }
        (ValueKind::Array(items), Shape::List { item, .. }) => {
            let entry = |(index, value)| spell(value, item, &format!("{path}[{index}]"));
            ValueKind::Array(items.into_iter().enumerate().map(entry).collect::<Result<_>>()?)
        }
        (text @ ValueKind::String(_), shape) if takes_text(shape) => text,
        (found, _) => {
            let found = match found {
                ValueKind::Table(_) => "a table",
                ValueKind::Array(_) => "a list",
                _ => "a single value",
            };
            let allowed = if path == "table" { "each block under a [[table]] line".into() } else { shape.allowed() };
            return Err(Error::settings(format!("{origin}: {path} cannot be {found}"), format!("write {allowed}")));
        }
    };
    Ok(Value::new(Some(&origin), kind))
}

fn takes_text(shape: &Shape) -> bool {
    match shape {
        Shape::List { item, .. } => takes_text(item),
        Shape::Map(_) | Shape::Properties | Shape::Section(_) => false,
        _ => true,
    }
}

fn flatten(table: Map<String, Value>, path: &str, prefix: &str, flat: &mut Map<String, Value>) -> Result<()> {
    for (key, value) in sorted(table) {
        let key = join(prefix, key.trim());
        match value.kind {
            ValueKind::Table(table) => flatten(table, path, &key, flat)?,
            _ => insert_once(flat, &key, spell(value, &Shape::Text, &join(path, &key))?, &join(path, &key))?,
        }
    }
    Ok(())
}

fn insert_once(table: &mut Map<String, Value>, key: &str, value: Value, path: &str) -> Result<()> {
    let origin = value.origin().unwrap_or_default().to_owned();
    match table.insert(key.into(), value) {
        None => Ok(()),
        Some(other) => Err(Error::settings(
            format!("{origin}: {path} is also set at {}", other.origin().unwrap_or_default()),
            "remove one of the two",
        )),
    }
}

/// So that the same file always gives the same error.
pub fn sorted(table: Map<String, Value>) -> impl Iterator<Item = (String, Value)> {
    BTreeMap::from_iter(table).into_iter()
}
