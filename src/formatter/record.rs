//! A table's row as an Avro record, with a nullable field for each column.

use std::collections::HashMap;

use serde_json::json;

use super::encoding::Encoding;
use super::names;
use super::value::{Codec, Fit, Scratch};
use crate::config;
use crate::error::{Error, Result};
use crate::model::{Column, Table, Value};

pub struct Record {
    /// With its namespace.
    pub name: String,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: String,
    pub codec: Codec,
}

/// The places of the fields of one row that do not hold the source's value.
#[derive(Default)]
pub struct Gaps {
    pub absent: Vec<usize>,
    pub inexact: Vec<usize>,
}

impl Gaps {
    pub fn clear(&mut self) {
        self.absent.clear();
        self.inexact.clear();
    }
}

impl Field {
    /// `branches` are the types beside null.
    pub fn schema(&self, column: &Column, branches: impl IntoIterator<Item = serde_json::Value>) -> serde_json::Value {
        json!({
            "name": self.name,
            "type": std::iter::once("null".into()).chain(branches).collect::<Vec<serde_json::Value>>(),
            "default": null,
            "source_name": column.name,
            "source_type": column.source_type.name,
        })
    }
}

impl Record {
    pub fn new(table: &Table, style: &config::Formatter) -> Result<Self> {
        let mut taken = HashMap::new();
        let mut fields = Vec::with_capacity(table.columns.len());
        for column in &table.columns {
            let name = names::avro(&column.name);
            if let Some(other) = taken.insert(name.clone(), &column.name) {
                return Err(Error::stop(
                    format!("columns {other:?} and {:?} of {} would both be the field {name}", column.name, table.name),
                    format!("give one another name, with `rename` in a [[table]] block for \"{}\"", table.name),
                ));
            }
            fields.push(Field { name, codec: Codec::new(&column.kind, style.timestamps, style.decimals) });
        }
        Ok(Self { name: names::record(&table.name, "Row"), fields })
    }

    pub fn schema(&self, table: &Table) -> serde_json::Value {
        let fields =
            self.fields.iter().zip(&table.columns).map(|(field, column)| field.schema(column, [field.codec.schema()]));
        json!({"type": "record", "name": self.name, "fields": fields.collect::<Vec<_>>()})
    }

    /// A column that `shown` refuses is written as an absent one.
    #[inline]
    pub fn write<E: Encoding>(
        &self,
        row: &[Value],
        shown: impl Fn(usize) -> bool,
        gaps: &mut Gaps,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) {
        E::record(out);
        for (place, (field, &value)) in self.fields.iter().zip(row).enumerate() {
            E::field(out, &field.name);
            match if shown(place) { value } else { Value::Absent } {
                Value::Text(text) => {
                    if field.codec.write::<E>(text, scratch, out) == Fit::Nearest {
                        gaps.inexact.push(place);
                    }
                }
                Value::Null => E::null(out),
                Value::Absent => {
                    E::null(out);
                    gaps.absent.push(place);
                }
            }
        }
        E::end_record(out);
    }
}
