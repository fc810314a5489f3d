//! Informatica's `flat`, `nested` and `generic` layouts, and the wrapper around them.

mod decode;
mod meta;
mod schema;

pub use decode::{decode, table};
use meta::Meta;
pub use schema::wrapper as wrapper_schema;

use super::images::Images;
use super::text::{Form, string};
use crate::config::{self, Binary, FormatSettings, Layout, LogicalType, TableSettings, Timestamps};
use crate::error::Result;
use crate::formatter::encoding::{AvroJson, Encoding, Json};
use crate::formatter::frame::Frame;
use crate::formatter::record::Record;
use crate::formatter::value::Fit;
use crate::formatter::{Bindings, Buffers, TopicRequirement};
use crate::model::{Change, ColumnType, Messages, Op, Span, Table, Value};

/// The nested layout's records, in the order of [`Part`].
const GROUPS: [&str; 4] = ["columns", "isPresent", "beforeImageValues", "isPresentIndicatorsForBeforeImages"];
/// The generic layout's fields after `name`, likewise.
const GENERIC: [&str; 4] = ["value", "isPresent", "beforeImage", "isPresentBeforeImage"];

/// The four things that are said of a column.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Value,
    Present,
    Before,
    BeforePresent,
}

/// Writes the changes and commits of one table.
pub struct Informatica {
    layout: Layout,
    /// `schema.mapname_tablename`.
    table: String,
    columns: Vec<Column>,
    images: Images,
    meta: Vec<Meta>,
    parts: &'static [Part],
    wrapper: bool,
    /// Of the message itself, which a wrapper holds.
    pub schema: serde_json::Value,
}

struct Column {
    name: String,
    /// For each [`Part`].
    fields: [String; 4],
    form: Form,
}

impl Informatica {
    pub fn new(table: &Table, record: &Record, own: &TableSettings, style: &config::Informatica) -> Result<Self> {
        const PARTS: [Part; 4] = [Part::Value, Part::Present, Part::Before, Part::BeforePresent];
        let columns = table.columns.iter().zip(&record.fields).map(|(column, field)| Column {
            name: column.name.clone(),
            fields: ["", "_Present", "_BeforeImage", "_BeforeImage_Present"].map(|end| format!("{}{end}", field.name)),
            form: form(&column.kind, own.layout, style),
        });
        let mut layout = Self {
            layout: own.layout,
            table: format!("{}.{}_{}", style.map_schema, table.name.schema, table.name.table),
            columns: columns.collect(),
            images: Images::new(table, own),
            meta: Meta::of(own.layout, style.dtl_fields),
            parts: if style.before_fields { &PARTS } else { &PARTS[..2] },
            wrapper: style.wrapper,
            schema: serde_json::Value::Null,
        };
        layout.schema = schema::of(&layout, table, &style.map_schema)?;
        Ok(layout)
    }

    /// `outer` is the schema of the whole value. The built-in registry gets that of a wrapped message too, where an
    /// outside one would refuse two such records under one subject.
    pub fn frame(
        &self,
        outer: &serde_json::Value,
        topic: &TopicRequirement,
        settings: &FormatSettings<'_>,
        bindings: &mut dyn Bindings,
    ) -> Result<Frame> {
        if self.wrapper && settings.outside_registry.is_none() {
            Frame::for_value(&self.schema, topic, settings.formatter, bindings)?;
        }
        Frame::for_value(outer, topic, settings.formatter, bindings)
    }

    /// Whether the column at `place` is published as an Avro type other than text.
    pub fn is_typed(&self, place: usize) -> bool {
        matches!(self.columns[place].form, Form::Typed(_))
    }

    /// A commit is a change with no rows. The text of a value that its logical type cannot hold goes in a header.
    pub fn write<E: Encoding>(&self, frame: Frame, change: &Change, buffers: &mut Buffers, out: &mut Messages) -> Span {
        buffers.gaps.iter_mut().for_each(|gaps| gaps.clear());
        let start = frame.open(out);
        if self.wrapper {
            let mut child = std::mem::take(&mut buffers.child);
            child.clear();
            self.message::<AvroJson>(change, buffers, &mut child);
            E::record(&mut out.bytes);
            for meta in Meta::OF_WRAPPER {
                E::field(&mut out.bytes, meta.name());
                meta.write::<E>(&self.table, change, false, &mut out.bytes);
            }
            E::field(&mut out.bytes, "ChildSchema");
            string::<E>(&child, &mut out.bytes);
            E::end_record(&mut out.bytes);
            buffers.child = child;
        } else {
            self.message::<E>(change, buffers, &mut out.bytes);
        }
        let value = out.span_from(start);
        if buffers.gaps.iter().any(|gaps| !gaps.inexact.is_empty()) {
            self.exact(change, buffers, out);
        }
        value
    }

    fn message<E: Encoding>(&self, change: &Change, buffers: &mut Buffers, out: &mut Vec<u8>) {
        E::record(out);
        if self.layout == Layout::Generic {
            self.generic::<E>(change, buffers, out);
            return E::end_record(out);
        }
        for meta in &self.meta {
            E::field(out, meta.name());
            meta.write::<E>(&self.table, change, false, out);
        }
        let mut field = |place: usize, part: Part, out: &mut Vec<u8>| {
            E::field(out, &self.columns[place].fields[part as usize]);
            self.part::<E>(change, place, part, buffers, out);
        };
        if self.layout == Layout::Flat {
            for place in 0..self.columns.len() {
                self.parts.iter().for_each(|&part| field(place, part, out));
            }
        } else {
            for &part in self.parts {
                E::field(out, GROUPS[part as usize]);
                E::record(out);
                (0..self.columns.len()).for_each(|place| field(place, part, out));
                E::end_record(out);
            }
        }
        E::end_record(out);
    }

    fn generic<E: Encoding>(&self, change: &Change, buffers: &mut Buffers, out: &mut Vec<u8>) {
        let item = |name: &str, out: &mut Vec<u8>| {
            E::item(out);
            E::record(out);
            E::field(out, "name");
            string::<E>(name.as_bytes(), out);
        };
        E::field(out, "meta_data");
        let start = E::array(out);
        for meta in &self.meta {
            item(meta.name(), out);
            E::field(out, "value");
            meta.write::<E>(&self.table, change, true, out);
            E::field(out, "type");
            E::null(out);
            E::end_record(out);
        }
        E::end_array(out, start, self.meta.len());

        E::field(out, "columns");
        if change.op == Op::Commit {
            return E::null(out);
        }
        E::some(out, "array", |out| {
            let start = E::array(out);
            for (place, column) in self.columns.iter().enumerate() {
                item(&column.name, out);
                for &part in self.parts {
                    E::field(out, GENERIC[part as usize]);
                    match part {
                        Part::Value | Part::Before => self.part::<E>(change, place, part, buffers, out),
                        _ => E::some(out, "boolean", |out| self.part::<E>(change, place, part, buffers, out)),
                    }
                }
                E::end_record(out);
            }
            E::end_array(out, start, self.columns.len());
        });
    }

    /// A delete has its old row in the value's place, and only an update has a before image.
    #[inline]
    fn value<'a>(&self, change: &Change<'a>, place: usize, part: Part) -> Value<'a> {
        match (part, change.op) {
            (Part::Value | Part::Present, Op::Delete) | (Part::Before | Part::BeforePresent, Op::Update) => {
                self.images.old(change, place)
            }
            (Part::Value | Part::Present, _) => self.images.current(change, place),
            _ => Value::Absent,
        }
    }

    #[inline]
    fn part<E: Encoding>(&self, change: &Change, place: usize, part: Part, buffers: &mut Buffers, out: &mut Vec<u8>) {
        let value = self.value(change, place, part);
        if matches!(part, Part::Present | Part::BeforePresent) {
            E::boolean(out, !matches!(value, Value::Absent));
        } else if self.columns[place].form.write::<E>(value, buffers, out) == Fit::Nearest {
            buffers.gaps[usize::from(part == Part::Before)].inexact.push(place);
        }
    }

    #[cold]
    fn exact(&self, change: &Change, buffers: &Buffers, out: &mut Messages) {
        let name = out.append(b"cdc.exact");
        Json::record(&mut out.bytes);
        for (gaps, part) in buffers.gaps.iter().zip([Part::Value, Part::Before]) {
            for &place in &gaps.inexact {
                let Value::Text(text) = self.value(change, place, part) else { unreachable!("only text is inexact") };
                Json::field(&mut out.bytes, &self.columns[place].fields[part as usize]);
                Json::string(&mut out.bytes, text);
            }
        }
        Json::end_record(&mut out.bytes);
        out.headers.push((name, out.span_from(name.end)));
    }
}

fn form(kind: &ColumnType, layout: Layout, style: &config::Informatica) -> Form {
    use LogicalType::*;
    let uses = |logical| layout != Layout::Generic && style.logical_types.contains(&logical);
    match kind {
        ColumnType::Bytes => match style.binary {
            Binary::Bytes if layout != Layout::Generic => Form::typed(kind, Timestamps::Micros),
            Binary::Bytes | Binary::Base64 => Form::Base64,
            Binary::Hex => Form::Hex,
        },
        ColumnType::Decimal { .. } if uses(Decimal) => Form::typed(kind, Timestamps::Micros),
        ColumnType::Date if uses(Date) => Form::typed(kind, Timestamps::Micros),
        ColumnType::Time if uses(TimeMicros) => Form::typed(kind, Timestamps::Micros),
        ColumnType::Time if uses(TimeMillis) => Form::typed(kind, Timestamps::Millis),
        ColumnType::Timestamp | ColumnType::TimestampTz if uses(TimestampMicros) => {
            Form::typed(kind, Timestamps::Micros)
        }
        ColumnType::Timestamp | ColumnType::TimestampTz if uses(TimestampMillis) => {
            Form::typed(kind, Timestamps::Millis)
        }
        ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz => Form::Digits,
        _ => Form::text(kind),
    }
}
