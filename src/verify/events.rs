//! Reduces a decoded message to what it does to the rows of its table. Pure.
//!
//! A table's rows are formatted as snapshot rows and reduced in the same way, so values need no interpretation.

use super::fields::Field;
use crate::config::{Key, Layout, Settings, TableSettings};
use crate::formatter::decode::{Cell, Datum, DecodedChange, LayoutDecoder, Parts, Row};
use crate::formatter::{as_in_envelope, debezium, field_name};
use crate::model::{ColumnType, Op, Table};

/// The values of the key's columns, in the table's column order, as a JSON array.
pub type KeyValues = Vec<u8>;

pub enum Event {
    Set {
        key: KeyValues,
        is_update: bool,
        fields: Vec<Field>,
    },
    Deleted(KeyValues),
    Truncated,
    /// Of a table without a key: one row that equals `old` goes, and `new` comes.
    Keyless {
        old: Option<Vec<Field>>,
        new: Option<Vec<Field>>,
    },
}

/// How the messages of one table are read.
pub struct EventReader {
    /// The table, as `Parts::table` gives it.
    pub label: String,
    pub decoder: LayoutDecoder,
    /// For each published column, the names that a layout may give its field.
    pub names: Vec<[String; 4]>,
    key: Vec<(usize, ColumnType)>,
    key_from: KeyFrom,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyFrom {
    /// All of the message's key.
    Message,
    /// The key's columns in the message's key, and else in the row.
    MessageOrRow,
    Row,
    /// The row, whose values are in the forms of Informatica's or Arcion's layouts.
    TextRow,
}

impl EventReader {
    /// `table` is as it is published.
    pub fn new(table: &Table, own: &TableSettings, settings: &Settings) -> Self {
        let (name, layout) = (&table.name, own.layout);
        let names = |name: &str| {
            let [in_json, in_avro] = debezium::field_names(name, settings.debezium.field_names);
            [name.to_owned(), field_name(name), in_json, in_avro]
        };
        Self {
            label: if layout.is_informatica() { format!("{}_{}", name.schema, name.table) } else { name.to_string() },
            decoder: LayoutDecoder::new(layout, &settings.debezium),
            names: table.columns.iter().map(|column| names(&column.name)).collect(),
            key: table.key.iter().map(|&place| (place, table.columns[place].kind.clone())).collect(),
            key_from: match layout {
                Layout::Envelope | Layout::Row if own.key == Key::Row => KeyFrom::Message,
                Layout::Envelope | Layout::Row => KeyFrom::Row,
                Layout::Debezium => KeyFrom::MessageOrRow,
                Layout::Flat | Layout::Nested | Layout::Generic | Layout::Arcion => KeyFrom::TextRow,
            },
        }
    }

    /// A value that makes no sense sets its key's row to one without fields.
    pub fn events(&self, message: &Parts<'_>) -> Vec<Event> {
        let nonsense = DecodedChange { op: Op::Insert, before: None, after: Some(Vec::new()) };
        let DecodedChange { op, before, after } = self.decoder.change(message).unwrap_or(nonsense);
        let in_key = self.decoder.key(message);
        let key = |row: &Option<Row<'_>>| self.key(in_key.as_deref(), row.as_deref().unwrap_or_default());
        let fields = |row: Row<'_>| self.fields(&row, op);
        match op {
            Op::Commit => Vec::new(),
            Op::Truncate => vec![Event::Truncated],
            _ if self.key.is_empty() => vec![Event::Keyless { old: before.map(fields), new: after.map(fields) }],
            Op::Delete => Vec::from_iter(key(&before).map(Event::Deleted)),
            Op::Insert | Op::Update | Op::Snapshot => {
                let Some(new) = key(&after) else { return Vec::new() };
                let moved = before.as_ref().and_then(|_| key(&before)).filter(|old| *old != new);
                let (is_update, fields) = (op == Op::Update && moved.is_none(), after.map(fields).unwrap_or_default());
                moved.map(Event::Deleted).into_iter().chain([Event::Set { key: new, is_update, fields }]).collect()
            }
        }
    }

    fn key<'p>(&self, in_key: Option<&[Cell<'p>]>, row: &[Cell<'p>]) -> Option<KeyValues> {
        if self.key_from == KeyFrom::Message {
            return Some(super::json(&in_key?.iter().map(|cell| cell.value).collect::<Vec<_>>()));
        }
        let in_key = in_key.filter(|_| self.key_from == KeyFrom::MessageOrRow).unwrap_or_default();
        let value = |(place, kind): &(usize, ColumnType)| {
            let is_it = |cell: &&Cell<'_>| self.names[*place].iter().any(|name| name == cell.name);
            let cell = in_key.iter().find(is_it).or_else(|| row.iter().find(is_it))?;
            let value = cell.exact.map(|text| Datum::Text(text.into())).or_else(|| cell.value.cloned())?;
            Some(if self.key_from == KeyFrom::TextRow { as_in_envelope(&value, kind) } else { value })
        };
        self.key.iter().map(value).collect::<Option<Vec<_>>>().map(|values| super::json(&values))
    }

    /// In a layout that omits absent values, a column that an update lacks is absent. Anywhere else it is NULL.
    fn fields(&self, row: &[Cell<'_>], op: Op) -> Vec<Field> {
        let names = self.names.iter().filter(|_| op == Op::Update && self.decoder.omits_absent());
        let omitted = names.filter(|[name, ..]| row.iter().all(|cell| cell.name != name));
        row.iter().map(Field::of).chain(omitted.map(|[name, ..]| Field::absent(name))).collect()
    }
}
