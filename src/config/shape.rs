//! The keys that exist and the values that each takes, as the types' JSON schema has them.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::Value as Json;

use super::Settings;

pub static SETTINGS: LazyLock<Shape> = LazyLock::new(|| {
    let generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    Shape::of(generator.into_root_schema_for::<Settings>().as_value())
});

pub enum Shape {
    Text,
    Duration,
    Size,
    Flag,
    Whole {
        min: i64,
        max: i64,
    },
    /// One of the words, or a table of one of the fields.
    Choice {
        words: Vec<String>,
        fields: Vec<Field>,
    },
    List {
        item: Box<Shape>,
        may_be_empty: bool,
    },
    /// Keys of the user's own, such as column names.
    Map(Box<Shape>),
    /// Text under dotted keys, where a nested table is another way to write the dots.
    Properties,
    Section(Vec<Field>),
}

pub struct Field {
    pub name: String,
    pub shape: Shape,
    pub required: bool,
    #[cfg(test)]
    pub doc: String,
    #[cfg(test)]
    pub default: Json,
}

impl Shape {
    fn of(schema: &Json) -> Self {
        if let Some(some) = schema["anyOf"].get(0) {
            return Self::of(some);
        }
        if schema["oneOf"].is_array() || schema["enum"].is_array() {
            let variants = || items(&schema["oneOf"]).chain([schema]);
            let words = variants().flat_map(|variant| items(&variant["enum"])).filter_map(Json::as_str);
            return Self::Choice {
                words: words.map(Into::into).collect(),
                fields: variants().flat_map(fields).collect(),
            };
        }
        match (schema["type"].get(0).unwrap_or(&schema["type"]).as_str(), schema["format"].as_str()) {
            (_, Some("duration")) => Self::Duration,
            (_, Some("size")) => Self::Size,
            (_, Some("properties")) => Self::Properties,
            (Some("string"), _) => Self::Text,
            (Some("boolean"), _) => Self::Flag,
            (Some("integer"), _) => Self::Whole {
                min: schema["minimum"].as_i64().unwrap_or(0),
                max: schema["maximum"].as_i64().unwrap_or(i64::MAX),
            },
            (Some("array"), _) => {
                Self::List { item: Self::of(&schema["items"]).into(), may_be_empty: schema["minItems"].is_null() }
            }
            _ if schema["properties"].is_object() => Self::Section(fields(schema)),
            _ if schema["additionalProperties"].is_object() => {
                Self::Map(Self::of(&schema["additionalProperties"]).into())
            }
            _ => unreachable!("a setting has a type that cannot be read: {schema}"),
        }
    }

    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Section(fields) | Self::Choice { fields, .. } => fields,
            _ => &[],
        }
    }

    /// What may be written, to follow the word "write".
    pub fn allowed(&self) -> String {
        match self {
            Self::Text => "text".into(),
            Self::Duration => r#"a time with its unit, such as "30s""#.into(),
            Self::Size => r#"a size with its unit, such as "64MiB""#.into(),
            Self::Flag => "true or false".into(),
            Self::Whole { min, max: i64::MAX } => format!("a whole number from {min} up"),
            Self::Whole { min, max } => format!("a whole number from {min} to {max}"),
            Self::Choice { words, fields } => {
                let tables = fields.iter().map(|field| match field.shape {
                    Self::Text => format!(r#"{{ {} = "..." }}"#, field.name),
                    _ => format!("{{ {} = N }}", field.name),
                });
                format!(
                    "one of {}",
                    words.iter().map(|word| format!("{word:?}")).chain(tables).collect::<Vec<_>>().join(", ")
                )
            }
            Self::List { item, .. } => match **item {
                Self::Text => r#"a list, such as ["a", "b"]"#.into(),
                _ => format!("a list, each item {}", item.allowed()),
            },
            Self::Map(_) | Self::Properties => r#"a table, such as { key = "value" }"#.into(),
            Self::Section(fields) => {
                format!(
                    "a table with the keys {}",
                    fields.iter().map(|field| &*field.name).collect::<Vec<_>>().join(", ")
                )
            }
        }
    }

    /// The full name of every key at or below `path`, with no list indexes.
    fn keys(&self, path: &str) -> Vec<String> {
        let below = |field: &Field| {
            let key = join(path, &field.name);
            field.shape.keys(&key).into_iter().chain([key])
        };
        match self {
            Self::List { item, .. } => item.keys(path),
            _ => self.fields().iter().flat_map(below).collect(),
        }
    }
}

fn items(array: &Json) -> impl Iterator<Item = &Json> {
    array.as_array().into_iter().flatten()
}

fn fields(schema: &Json) -> Vec<Field> {
    let field = |(name, field): (&String, &Json)| Field {
        name: name.clone(),
        shape: Shape::of(field),
        required: items(&schema["required"]).any(|required| required == name),
        #[cfg(test)]
        doc: field["description"].as_str().unwrap_or_default().replace('\n', " "),
        #[cfg(test)]
        default: field["default"].clone(),
    };
    schema["properties"].as_object().into_iter().flatten().map(field).collect()
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

/// Whether two keys or words differ only in letter case, outer spaces, or `-` for `_`.
pub fn same_word(a: &str, b: &str) -> bool {
    a.trim().replace('-', "_").eq_ignore_ascii_case(&b.replace('-', "_"))
}

/// The known key that was most likely meant by `key`, which was found among `siblings` at `path`. A near miss beside
/// it comes first, then the same key in another section.
pub fn nearest_key(path: &str, key: &str, siblings: &[Field]) -> String {
    let key: String = key.to_lowercase().chars().take(64).collect();
    let sibling = siblings.iter().map(|field| (strsim::jaro_winkler(&key, &field.name), &field.name));
    let (likeness, sibling) = sibling.max_by(|a, b| a.0.total_cmp(&b.0)).expect("a section has keys");
    if strsim::damerau_levenshtein(&key, sibling) > 1 {
        let elsewhere =
            SETTINGS.keys("").into_iter().find(|known| *known == key || known.ends_with(&format!(".{key}")));
        match elsewhere {
            Some(known) => return known,
            None if path == "connector" && likeness < 0.9 && key.contains('.') => {
                return format!("connector.properties.{key}");
            }
            None => {}
        }
    }
    join(path, sibling)
}
