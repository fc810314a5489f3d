//! A YAML file as a tree whose scalars are text as it was written: the password `0123` is no number.

use std::path::Path;

use saphyr_parser::{Event, Parser, ScalarStyle};

use crate::config::import::Entry;
use crate::config::text_file;
use crate::error::{Error, Result};

const MAX_DEPTH: usize = 16;

pub struct Node {
    /// Its key in a map. An item of a list has none.
    pub name: String,
    /// With the whole path as the key, and no value unless it is a scalar.
    pub entry: Entry,
    pub children: Vec<Node>,
    pub is_list: bool,
}

impl Node {
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let origin = |line: usize| format!("{}:{line}", path.display());
        let wrong = |line, why: &str, fix: &str| Error::settings(format!("{}: {why}", origin(line)), fix);
        let mut open: Vec<Self> = vec![];
        let (mut root, mut key) = (None, None);
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| {
                let why = format!("this is not valid YAML: {}", error.info());
                wrong(
                    error.marker().line(),
                    &why,
                    text_file::pasting_slip(text).unwrap_or("write key: value, and indent with spaces"),
                )
            })?;
            let line = span.start.line();
            let wants_key = key.is_none() && open.last().is_some_and(|parent| !parent.is_list);
            let mut node = |value: &str, is_list| {
                let (name, line): (String, usize) = key.take().unwrap_or((String::new(), line));
                let above = open.last().map_or("", |parent| &parent.entry.key);
                let entry = Entry::new(format!("{above}.{name}").trim_matches('.'), value, origin(line));
                Self { name, entry, children: vec![], is_list }
            };
            let done = match event {
                Event::Scalar(name, ..) if wants_key => {
                    key = Some((name.trim().to_owned(), line));
                    continue;
                }
                Event::Scalar(text, ScalarStyle::Plain, ..) if ["~", "null", "Null", "NULL"].contains(&&*text) => {
                    node("", false)
                }
                Event::Scalar(text, ..) => node(&text, false),
                Event::MappingStart(..) | Event::SequenceStart(..) if !wants_key && open.len() < MAX_DEPTH => {
                    let node = node("", matches!(event, Event::SequenceStart(..)));
                    open.push(node);
                    continue;
                }
                Event::MappingStart(..) | Event::SequenceStart(..) | Event::Alias(_) => {
                    return Err(wrong(
                        line,
                        "aliases, keys that are not text, and deep nesting are not read",
                        "write the values out",
                    ));
                }
                Event::MappingEnd | Event::SequenceEnd => open.pop().expect("the parser pairs them"),
                _ => continue,
            };
            match open.last_mut() {
                Some(parent) => parent.children.push(done),
                None if done.is_empty() => {}
                None if root.is_some() => {
                    return Err(wrong(line, "the file holds a second document", "keep one in each file"));
                }
                None => root = Some(done),
            }
        }
        let empty =
            || Self { name: String::new(), entry: Entry::new("", "", origin(1)), children: vec![], is_list: false };
        Ok(root.unwrap_or_else(empty))
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty() && self.entry.value.is_empty()
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.children.iter().rfind(|child| child.is(name))
    }

    /// Takes out every child of this name.
    pub fn remove(&mut self, name: &str) -> Vec<Self> {
        self.children.extract_if(.., |child| child.is(name)).collect()
    }

    /// A list's items, where anything else is a list of one.
    pub fn into_items(self) -> Vec<Self> {
        if self.is_list { self.children } else { vec![self] }
    }

    /// The texts of a list, or of one scalar with commas. `None` if it holds more than text.
    pub fn texts(&self) -> Option<Vec<String>> {
        if self.children.is_empty() {
            return Some(self.entry.items().map(Into::into).collect());
        }
        let text = |child: &Self| (self.is_list && child.children.is_empty()).then(|| child.entry.value.clone());
        self.children.iter().map(text).collect()
    }

    /// An entry for each scalar, and for each list of scalars, whose items are joined with commas.
    pub fn into_entries(self) -> Vec<Entry> {
        match self.texts() {
            _ if self.children.is_empty() => Vec::from_iter(Some(self.entry).filter(|entry| !entry.key.is_empty())),
            Some(texts) => vec![Entry { value: texts.join(","), ..self.entry }],
            None => self.children.into_iter().flat_map(Self::into_entries).collect(),
        }
    }
}
