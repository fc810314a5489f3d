//! A table's columns as Debezium shows them, and which of them make the key.

use super::Mapping;
use super::hash::Hash;
use super::node::{Node, Row, Side, Slot};
use super::schema::{Datum, Kind, Schema};
use super::{jdbc, mysql, names, postgres, source_type};
use crate::config::{ColumnLength, DebeziumConnector, FormatSettings, Key, TableSettings};
use crate::formatter::key::key_type;
use crate::formatter::value::Fit;
use crate::model::{Column, Table, Value};

pub struct Columns {
    fields: Vec<Field>,
    /// The key's places, in the key's own order.
    pub key: Vec<usize>,
}

struct Field {
    name: String,
    mapping: Mapping,
    mask: Mask,
    /// Those of its schema in values that name the database's type.
    type_parameters: Vec<(&'static str, String)>,
}

/// What values show of a column.
enum Mask {
    None,
    Excluded,
    Stars(Datum<'static>),
    Hashed(Hash),
    Truncated(usize),
}

impl Columns {
    pub fn new(table: &Table, own: &TableSettings, settings: &FormatSettings<'_>) -> Self {
        let style = settings.debezium;
        let field = |column: &Column| {
            let full = format!("{}.{}", table.name, column.name);
            let mapping = match (&style.jdbc, settings.debezium_connector) {
                (Some(style), _) => jdbc::mapping(column, settings.dialect, style),
                (None, DebeziumConnector::Postgresql) => postgres::mapping(column, settings),
                (None, DebeziumConnector::Mysql | DebeziumConnector::Mariadb) => {
                    mysql::mapping(column, &full, settings)
                }
            };
            let is_text = matches!(mapping.schema.kind, Kind::String);
            let length = |rules: &[ColumnLength]| {
                Some(rules.iter().find(|rule| rule.columns.matches_in_any_case(&full))?.length)
            };
            let listed = style.columns.as_ref().is_none_or(|columns| columns.matches(&full))
                && !style.exclude_columns.as_ref().is_some_and(|columns| columns.matches_in_any_case(&full));
            let declared = source_type::of(column, settings);
            let hash = style.hashes.iter().find(|rule| rule.columns.matches_in_any_case(&full));
            let mask = match (length(&style.stars), hash, length(&style.cut)) {
                _ if !listed => Mask::Excluded,
                (Some(length), ..) if is_text => Mask::Stars(Datum::text("*".repeat(length))),
                (_, Some(rule), _) if is_text => {
                    Mask::Hashed(Hash::new(rule, declared.length.filter(|_| mapping.schema.name.is_none())))
                }
                (.., Some(length)) if is_text || matches!(mapping.schema.kind, Kind::Bytes) => Mask::Truncated(length),
                _ => Mask::None,
            };
            let by_type = || format!("{}.{}", table.name, declared.name);
            let is_typed = style.typed_columns.as_ref().is_some_and(|columns| columns.matches(&full))
                || style.typed_types.as_ref().is_some_and(|types| types.matches_in_any_case(&by_type()));
            let type_parameters = if is_typed { declared.parameters(&column.name) } else { Vec::new() };
            Field { name: names::field(&column.name, style.field_names), mapping, mask, type_parameters }
        };
        let key = if style.has_keys() { key(table, own) } else { Vec::new() };
        Self { fields: table.columns.iter().map(field).collect(), key }
    }

    /// `lenient` makes every field optional.
    pub fn value_fields(&self, side: Side, lenient: bool) -> Vec<(String, Node)> {
        let node = |(place, field): (usize, &Field)| {
            let schema = field.mapping.schema.clone();
            let schema = match &field.mask {
                Mask::Excluded => return None,
                Mask::None => field.type_parameters.iter().fold(schema, |schema, (name, text)| schema.with(name, text)),
                Mask::Stars(_) | Mask::Hashed(_) => schema.with("masked", true),
                Mask::Truncated(length) => schema.with("truncateLength", length),
            };
            let schema = if lenient { Schema::relaxed(schema) } else { schema };
            Some((field.name.clone(), Node::Leaf(schema, Slot::Column(side, place))))
        };
        self.fields.iter().enumerate().filter_map(node).collect()
    }

    pub fn key_fields(&self, side: Side) -> Vec<(String, Node)> {
        let node = |&place: &usize| {
            let field = &self.fields[place];
            (field.name.clone(), Node::Leaf(field.mapping.schema.clone(), Slot::Key(side, place)))
        };
        self.key.iter().map(node).collect()
    }

    pub fn name(&self, place: usize) -> &str {
        &self.fields[place].name
    }

    /// Names the class of types whose values are the same in a key. Its width counts if the schema goes along.
    pub fn key_type(&self, place: usize, column: &Column, with_schema: bool) -> String {
        let Schema { kind, name, .. } = &self.fields[place].mapping.schema;
        let class = key_type(column);
        match name.as_deref().filter(|_| with_schema || !matches!(kind, Kind::String)) {
            Some(name) => format!("{class} ({name})"),
            None if with_schema => format!("{class} ({})", kind.word()),
            None => class,
        }
    }

    pub fn convert<'a>(&'a self, values: &[Value<'a>], side: Side) -> Row<'a> {
        let mut row = Row { values: Vec::with_capacity(values.len()), ..Row::default() };
        for (place, (Field { mapping, mask, .. }, &value)) in self.fields.iter().zip(values).enumerate() {
            let datum = match (mask, value) {
                (Mask::Excluded, _) => Datum::Null,
                (Mask::Stars(stars), _) => Datum::Shared(stars),
                (_, Value::Null) => Datum::Null,
                (Mask::Hashed(hash), Value::Absent) if side == Side::Old => hash.of(&mapping.filler),
                (Mask::Hashed(hash), Value::Text(text)) => hash.of(&mapping.read(text).0),
                (_, Value::Absent) if side == Side::Old => Datum::Shared(&mapping.filler),
                (_, Value::Absent) => mapping.placeholder.as_ref().map_or(Datum::Null, Datum::Shared),
                (Mask::Truncated(length), Value::Text(text)) => cut(mapping.read(text).0, *length),
                (Mask::None, Value::Text(text)) => {
                    let (datum, fit) = mapping.read(text);
                    row.inexact.extend((fit == Fit::Nearest).then_some((place, text)));
                    datum
                }
            };
            row.values.push(datum);
        }
        row
    }

    /// Fails with the place of a column whose value no key can hold, since two rows would then share one.
    pub fn add_key<'a>(&'a self, row: &mut Row<'a>, values: &[Value<'a>]) -> Result<(), usize> {
        row.key.resize(self.key.iter().max().map_or(0, |last| last + 1), Datum::Null);
        for &place in &self.key {
            let mapping = &self.fields[place].mapping;
            row.key[place] = match values[place] {
                Value::Text(text) => mapping.read_key(text),
                Value::Null => Some(Datum::Null),
                Value::Absent => None,
            }
            .filter(|datum| mapping.schema.admits(datum))
            .ok_or(place)?;
        }
        Ok(())
    }

    /// Whether the row is null only where the columns, as they are declared today, may be.
    pub fn admit(&self, row: &Row) -> bool {
        let admits =
            |(field, datum): (&Field, _)| matches!(field.mask, Mask::Excluded) || field.mapping.schema.admits(datum);
        self.fields.iter().zip(&row.values).all(admits)
    }

    /// For each value that a new row should show and lacks, whether a placeholder can say so.
    pub fn unsent<'a>(&'a self, values: &'a [Value]) -> impl Iterator<Item = bool> {
        self.shown(values)
            .filter(|(_, value)| **value == Value::Absent)
            .map(|(field, _)| field.mapping.placeholder.is_some())
    }

    pub fn are_equal(&self, old: &[Value], new: &[Value]) -> bool {
        self.shown(old).zip(self.shown(new)).all(|((_, old), (_, new))| old == new && *old != Value::Absent)
    }

    fn shown<'a, T>(&'a self, values: &'a [T]) -> impl Iterator<Item = (&'a Field, &'a T)> {
        self.fields.iter().zip(values).filter(|(field, _)| !matches!(field.mask, Mask::Excluded))
    }
}

/// The columns, each with its type, that Debezium leaves out of its messages or writes otherwise.
pub fn differing<'t>(table: &'t Table, settings: &FormatSettings<'_>) -> Vec<&'t Column> {
    let is_postgres = settings.debezium_connector == DebeziumConnector::Postgresql;
    let differs =
        |column: &&Column| if is_postgres { postgres::differs(column, settings) } else { mysql::differs(column) };
    table.columns.iter().filter(differs).collect()
}

/// Debezium's key is the primary key in its own order, or else a unique index. Where deletes do not carry that, its
/// keys are made up, and the replica identity takes its place here.
fn key(table: &Table, own: &TableSettings) -> Vec<usize> {
    if own.key != Key::Row {
        return Vec::new();
    }
    if let Some(names) = &own.key_columns {
        let place = |name| table.columns.iter().position(|column| column.name == *own.rename.get(name).unwrap_or(name));
        return names.iter().filter_map(place).collect();
    }
    let in_key = |(place, column): (usize, &Column)| Some((column.declared.as_ref()?.key_place?, place));
    let mut declared: Vec<_> = table.columns.iter().enumerate().filter_map(in_key).collect();
    declared.sort_unstable();
    let is_whole = declared.first().is_some_and(|((_, width), _)| *width == declared.len());
    let is_carried = declared.iter().all(|&(_, place)| table.columns[place].in_identity)
        || table.columns.iter().all(|column| !column.in_identity);
    if is_whole && is_carried { declared.into_iter().map(|(_, place)| place).collect() } else { table.key.clone() }
}

fn cut(datum: Datum<'_>, length: usize) -> Datum<'_> {
    match datum {
        Datum::Text(text) => {
            let end = (0..text.len()).filter(|&at| text[at] & 0xc0 != 0x80).nth(length).unwrap_or(text.len());
            Datum::Text(text[..end].to_vec().into())
        }
        Datum::Bytes(bytes) => Datum::Bytes(bytes[..length.min(bytes.len())].to_vec().into()),
        other => other,
    }
}
