//! The formatter's inverse: a message of any layout and encoding, back into the change that it was made of.
//!
//! Decoding has two steps. The encoding's is the same for all layouts, and gives a [`Datum`] for the key and one for the
//! value. The layout's finds the operation and the rows in those, and borrows from them.

mod avro;
mod datum;
mod parts;
mod source_text;

use std::borrow::Cow;

pub use avro::WriterSchema;
pub use datum::Datum;
pub use parts::{Cell, DecodedChange, Parts, Row, cells};
pub use source_text::{source_text, write_source_text};

pub use super::layout::debezium::payload;

use super::layout::{arcion, debezium, envelope, informatica, row};
use crate::config::{self, Layout};
use crate::model::Op;

/// Reads the values of one layout.
pub enum LayoutDecoder {
    Envelope,
    Row,
    Debezium(debezium::Decoder),
    Informatica(Layout),
    Arcion,
}

impl LayoutDecoder {
    pub fn new(layout: Layout, style: &config::Debezium) -> Self {
        match layout {
            Layout::Envelope => Self::Envelope,
            Layout::Row => Self::Row,
            Layout::Debezium => Self::Debezium(debezium::Decoder::new(style)),
            Layout::Flat | Layout::Nested | Layout::Generic => Self::Informatica(layout),
            Layout::Arcion => Self::Arcion,
        }
    }

    /// None if the message is none of this layout's.
    pub fn change<'p>(&self, message: &'p Parts<'p>) -> Option<DecodedChange<'p>> {
        match self {
            _ if message.value.is_null() => Some(DecodedChange { op: Op::Delete, before: None, after: None }),
            Self::Envelope => envelope::decode(message),
            Self::Row => row::decode(message),
            Self::Debezium(decoder) => decoder.change(message),
            Self::Informatica(layout) => informatica::decode(message, *layout),
            Self::Arcion => arcion::decode(message),
        }
    }

    /// The columns in the message's key, if that is a record.
    pub fn key<'p>(&self, message: &'p Parts<'p>) -> Option<Row<'p>> {
        let key = if let Self::Debezium(_) = self { debezium::payload(&message.key) } else { &message.key };
        let mut cells = cells(key, |_| None)?;
        cells.retain(|cell| !TABLE_IN_KEY.contains(&cell.name));
        Some(cells)
    }

    /// Whether an update leaves its absent values out, so that they look like columns that the table did not have yet.
    pub fn omits_absent(&self) -> bool {
        matches!(self, Self::Arcion)
    }
}

/// In a JSON key and in an Avro one.
pub const TABLE_IN_KEY: [&str; 2] = ["cdc.table", "cdc_table"];

/// Whether the value is in one of Informatica's layouts or in Arcion's.
pub fn is_vendor_layout(value: &Datum<'_>) -> bool {
    informatica::table(value).is_some() || (value.get("opType").is_some() && value["tableName"].fields().is_some())
}

/// Whose message this is, in any layout: `schema.table`, or in Informatica's layouts `schema_table`.
pub fn table_of<'p>(message: &'p Parts<'p>) -> Option<Cow<'p, str>> {
    let in_key = || TABLE_IN_KEY.iter().find_map(|name| message.key[name].as_str());
    let named = || informatica::table(&message.value).or_else(in_key).or(message.value["table"].as_str());
    let in_header = || message.header("cdc.table");
    debezium::table(&message.value).map(Cow::Owned).or_else(|| named().or_else(in_header).map(Cow::Borrowed))
}
