//! Gives changes the table, the key and the columns that Kafka Connect's JDBC sinks would. Pure.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::{JdbcKey, JdbcSink, LetterCase};
use crate::model::{Cell, ColumnShape, Op, Origin, Row, RowChange, Stamp, TableName, TableShape};

const COORDINATES: [(&str, &str); 3] =
    [("__connect_topic", "character varying(249)"), ("__connect_partition", "integer"), ("__connect_offset", "bigint")];

pub struct Sink<'a> {
    settings: &'a JdbcSink,
    schema: String,
    /// For each topic: the latest shape of its rows, and of its keys alone.
    known: HashMap<String, [Option<Projection>; 2]>,
}

struct Projection {
    from: Arc<TableShape>,
    to: Arc<TableShape>,
    /// Those of the columns that are kept. The coordinates come before them.
    places: Vec<usize>,
}

impl<'a> Sink<'a> {
    pub fn new(settings: &'a JdbcSink, default_schema: &str) -> Self {
        Self { settings, schema: settings.schema.as_deref().unwrap_or(default_schema).into(), known: HashMap::new() }
    }

    pub fn reads_keys(&self) -> bool {
        self.settings.key == JdbcKey::Key
    }

    /// Rewrites a key that is the bytes of an integer as its digits.
    pub fn read_key(&self, key: &mut Option<Box<[u8]>>) -> Result<(), String> {
        let Some(bytes) = key.as_mut().filter(|_| self.settings.integer_keys) else { return Ok(()) };
        if ![2, 4, 8].contains(&bytes.len()) {
            return Err("its key is not the bytes of an integer".into());
        }
        let number = bytes[1..].iter().fold(i64::from(bytes[0] as i8), |sum, &byte| sum << 8 | i64::from(byte));
        *bytes = number.to_string().into_bytes().into();
        Ok(())
    }

    /// Whether the change is to be applied. `repeats` says that it is the tombstone after a delete.
    pub fn takes(&self, op: Op, repeats: bool) -> bool {
        match op {
            // Only the delete itself has an old row, and names the source's table.
            Op::Delete
                if repeats
                    && (!self.reads_keys()
                        || ["{table}", "{schema}"].iter().any(|it| self.settings.table.contains(it))) =>
            {
                false
            }
            Op::Delete => self.settings.deletes,
            Op::Truncate => self.settings.truncates,
            _ => true,
        }
    }

    /// `topic` is the message's, after any transform.
    pub fn apply(&mut self, change: &mut RowChange, topic: &str, stamp: &Stamp) -> Result<(), String> {
        let slot = usize::from(change.is_partial);
        let is_current = |known: &[Option<Projection>; 2]| {
            known[slot].as_ref().is_some_and(|it| Arc::ptr_eq(&it.from, &change.shape))
        };
        if !self.known.get(topic).is_some_and(is_current) {
            let projection = self.project(&change.shape, topic, change.op)?;
            self.known.entry(topic.into()).or_default()[slot] = Some(projection);
        }
        let Projection { to, places, .. } = self.known[topic][slot].as_ref().expect("it has been inserted above");
        let is_by_offset = self.settings.key == JdbcKey::Offset;
        if is_by_offset || places.len() < change.shape.columns.len() {
            let coordinates = [topic.into(), stamp.partition.number.to_string(), stamp.offset.to_string()];
            for row in [&mut change.before, &mut change.after].into_iter().flatten() {
                let first = coordinates.iter().filter(|_| is_by_offset).map(|text: &String| Cell::Text(text));
                *row = Row::from_iter(first.chain(places.iter().map(|&place| row.get(place))));
            }
        }
        // Each message is a row of its own.
        if matches!(self.settings.key, JdbcKey::None | JdbcKey::Offset) && change.after.is_some() {
            (change.op, change.before) = (Op::Insert, None);
        }
        change.shape = to.clone();
        Ok(())
    }

    fn cased(&self, name: &str) -> String {
        match self.settings.case {
            LetterCase::Kept => name.into(),
            LetterCase::Lower => name.to_ascii_lowercase(),
            LetterCase::Upper => name.to_uppercase(),
        }
    }

    fn table(&self, source: &TableName, topic: &str) -> TableName {
        let topic = if self.settings.qualified { topic.into() } else { topic.replace('.', "_") };
        // A NUL stands for each dot that ends a part, since the source's own names may hold dots.
        let template = self.settings.table.replace("{topic}", &topic).replace('.', "\0");
        let name = self.cased(&template.replace("{schema}", &source.schema).replace("{table}", &source.table));
        let mut parts = name.rsplit('\0').map(|part| part.trim_matches(['"', '`']));
        let table = parts.next().unwrap_or_default();
        TableName::new(parts.next().unwrap_or(&self.schema), table)
    }

    fn project(&self, from: &Arc<TableShape>, topic: &str, op: Op) -> Result<Projection, String> {
        let JdbcSink { key_fields, fields, except_fields, .. } = self.settings;
        let coordinate = |(place, (name, sql_type)): (usize, (&str, &str))| ColumnShape {
            required: true,
            ..ColumnShape::new(key_fields.get(place).map_or(name, |name| name), sql_type)
        };
        let mut columns: Vec<_> = COORDINATES.into_iter().enumerate().map(coordinate).collect();
        columns.retain(|_| self.settings.key == JdbcKey::Offset);
        let names = |columns: &[ColumnShape]| columns.iter().map(|column| column.name.clone()).collect();
        let key: Vec<String> = match self.settings.key {
            JdbcKey::None => Vec::new(),
            JdbcKey::Offset => names(&columns),
            _ if !key_fields.is_empty() => key_fields.clone(),
            JdbcKey::Key => from.key.clone(),
            JdbcKey::Value => names(&from.columns),
        };
        let lacks = |name: &&String| from.columns.iter().chain(&columns).all(|column| column.name != **name);
        match key.iter().find(lacks) {
            _ if op == Op::Truncate => {}
            Some(name) => return Err(format!("it has no field {name:?} for the key")),
            None if key.is_empty() && self.settings.key == JdbcKey::Key => {
                return Err("it has no key, which its table is to have".into());
            }
            None => {}
        }
        let of_topic = |list: &'a [String]| {
            list.iter().filter_map(|rule| {
                rule.split_once(':').map_or(Some(&**rule), |(own, field)| (own == topic).then_some(field))
            })
        };
        let is_kept = |place: &usize| {
            let name = &from.columns[*place].name;
            let is_listed = of_topic(fields).next().is_none() || of_topic(fields).any(|it| it == name);
            let is_wanted = key.contains(name) || (is_listed && !of_topic(except_fields).any(|it| it == name));
            is_wanted && columns.iter().all(|column| column.name != *name)
        };
        let places: Vec<_> = (0..from.columns.len()).filter(is_kept).collect();
        columns.extend(places.iter().map(|&place| from.columns[place].clone()));
        columns.iter_mut().for_each(|column| column.name = self.cased(&column.name));
        // The table is no mirror of a source's, so its types only widen.
        let origin = if from.origin == Origin::Source { Origin::Connect } else { from.origin };
        let (name, key) = (self.table(&from.name, topic), key.iter().map(|name| self.cased(name)).collect());
        Ok(Projection {
            from: from.clone(),
            to: Arc::new(TableShape { name, origin, dialect: from.dialect, columns, key }),
            places,
        })
    }
}
