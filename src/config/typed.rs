//! Reads the merged layers' text as the type that each key has.

use config::{Value, ValueKind};
use serde_json::Value as Json;

use super::layer::sorted;
use super::origins::{Given, Origins};
use super::reference::{self, References};
use super::shape::{SETTINGS, Shape, join, same_word};
use crate::error::Result;

pub struct Typing<'a> {
    pub references: &'a References<'a>,
    pub origins: &'a mut Origins,
    /// A key that is not needed may be missing, and its `${...}` is not read.
    pub needed: fn(&str) -> bool,
}

impl Typing<'_> {
    pub fn settings(&mut self, merged: Value) -> Result<Json> {
        self.value(merged, &SETTINGS, "")
    }

    fn value(&mut self, value: Value, shape: &Shape, key: &str) -> Result<Json> {
        // A merged table has no one origin, but one in a list does.
        if !matches!(value.kind, ValueKind::Table(_)) || key.ends_with(']') && value.origin().is_some() {
            let written = if let ValueKind::String(text) = &value.kind { Some(text.clone()) } else { None };
            let origin = value.origin().unwrap_or_default().into();
            self.origins.given.insert(key.into(), Given { origin, written, in_properties_file: false });
        }
        match (value.kind, shape) {
            (ValueKind::String(text), _) if reference::occurs_in(&text) && !(self.needed)(key) => Ok(Json::Null),
            (ValueKind::String(text), _) => {
                let text = self.references.expand(&text);
                let text =
                    text.map_err(|error| error.context(format_args!("{}: {key}", self.origins.of(key).concat())))?;
                self.scalar(&text, shape, key)
            }
            (ValueKind::Array(items), Shape::List { item, .. }) => {
                let entry = |(index, value)| self.value(value, item, &format!("{key}[{index}]"));
                let items = items.into_iter().enumerate().map(entry).collect::<Result<_>>()?;
                self.list(items, shape, key)
            }
            (ValueKind::Table(table), _) => {
                let mut object = serde_json::Map::new();
                for (name, value) in sorted(table) {
                    let field = shape.fields().iter().find(|field| field.name == name).map(|field| &field.shape);
                    let inner = if let Shape::Map(item) = shape { item } else { field.unwrap_or(&Shape::Text) };
                    let path = join(key, &name);
                    let value = self.value(value, inner, &path)?;
                    if value == ""
                        && matches!(shape, Shape::Section(_))
                        && !["with", "flatten"].contains(&&*name)
                        && !name.ends_with("s_prefix")
                    {
                        return Err(self.origins.error(
                            &path,
                            format!("{path} is empty"),
                            "give it a value, or remove it",
                        ));
                    }
                    object.insert(name, value);
                }
                match shape {
                    Shape::Choice { .. } if object.len() != 1 => {
                        return Err(self.origins.wrong_value(key, format!("write {}", shape.allowed())));
                    }
                    Shape::Section(_) => self.require(&object, shape, key)?,
                    _ => {}
                }
                Ok(object.into())
            }
            _ => Err(self.origins.wrong_value(key, format!("write {}", shape.allowed()))),
        }
    }

    fn require(&self, object: &serde_json::Map<String, Json>, shape: &Shape, key: &str) -> Result<()> {
        for field in shape.fields().iter().filter(|field| field.required && !object.contains_key(&field.name)) {
            let path = join(key, &field.name);
            let example = match &*path {
                // The properties may still name the brokers.
                _ if path == "connector.brokers" || !(self.needed)(&path) => continue,
                "reader" if object.contains_key("target") => continue,
                "reader" | "connector" => {
                    self.require(&serde_json::Map::new(), &field.shape, &path)?;
                    continue;
                }
                "name" => r#"add name = "shop" above the first [section]"#.into(),
                "reader.url" => r#"add url = "postgres://user@host/database" under [reader]"#.into(),
                _ => format!(r#"add {} = "..." there"#, field.name),
            };
            return Err(self.origins.error(
                if key.ends_with(']') { key } else { &path },
                format!("{path} is not set"),
                example,
            ));
        }
        Ok(())
    }

    fn list(&self, items: Vec<Json>, shape: &Shape, key: &str) -> Result<Json> {
        if items.is_empty() && matches!(shape, Shape::List { may_be_empty: false, .. }) || items.contains(&"".into()) {
            return Err(self.origins.error(
                key,
                format!("{key} is empty, or has an empty item"),
                "fill it in, or remove it",
            ));
        }
        Ok(items.into())
    }

    fn scalar(&self, text: &str, shape: &Shape, key: &str) -> Result<Json> {
        let word = text.trim();
        let value = match shape {
            Shape::Text | Shape::Duration | Shape::Size => Some(text.into()),
            Shape::Flag => word.to_lowercase().parse::<bool>().ok().map(Json::from),
            Shape::Whole { min, max } => {
                word.replace('_', "").parse::<i64>().ok().filter(|number| (min..=max).contains(&number)).map(Json::from)
            }
            Shape::Choice { words, .. } => words.iter().find(|known| same_word(word, known)).cloned().map(Json::from),
            // A list whose quotes a shell has eaten must not pass for one odd item.
            Shape::List { item, .. } if !(word.starts_with('[') && word.ends_with(']')) => {
                let parts = word.split(',').map(str::trim).filter(|part| !part.is_empty());
                Some(self.list(parts.map(|part| self.scalar(part, item, key)).collect::<Result<_>>()?, shape, key)?)
            }
            _ => None,
        };
        value.ok_or_else(|| self.origins.wrong_value(key, format!("write {}", shape.allowed())))
    }
}
