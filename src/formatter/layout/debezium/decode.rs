//! Reads a message in Debezium's layout back, whether the publisher wrote it or Debezium did, with or without its envelope.

use super::postgres::placeholders;
use super::transforms::added_name;
use crate::config;
use crate::formatter::decode::{Datum, DecodedChange, Parts, cells};
use crate::model::Op;

pub struct Decoder {
    /// The fields that unwrapping adds to a row, and that tell of the message.
    added: Vec<String>,
    /// What stands for a value that the source did not send.
    placeholders: Vec<Datum<'static>>,
    /// A row whose `__deleted` says so is a delete.
    reads_marks: bool,
}

impl Decoder {
    pub fn new(style: &config::Debezium) -> Self {
        let unwraps = style.transforms.iter().filter_map(|step| step.unwrap.as_ref());
        let added = unwraps.flat_map(|it| it.add_fields.iter().map(|spec| added_name(spec, &it.fields_prefix)));
        Self {
            added: added.chain(["__deleted".into()]).collect(),
            placeholders: placeholders(&style.placeholder).iter().map(|json| Datum::owned_json(Some(json))).collect(),
            reads_marks: true,
        }
    }

    /// Takes every field of a plain record for a column.
    pub fn literal(style: &config::Debezium) -> Self {
        Self { added: Vec::new(), reads_marks: false, ..Self::new(style) }
    }

    pub fn change<'p>(&self, message: &'p Parts<'p>) -> Option<DecodedChange<'p>> {
        let row = |record| {
            let mut row = cells(record, |_| None)?;
            for cell in &mut row {
                cell.value.take_if(|value| self.placeholders.contains(value));
            }
            Some(row)
        };
        let value = payload(&message.value);
        if let Some(op) = value["op"].as_str().filter(|_| value.get("after").is_some() && value.get("before").is_some())
        {
            let op = match op {
                "c" => Op::Insert,
                "u" => Op::Update,
                "d" => Op::Delete,
                "t" => Op::Truncate,
                "r" => Op::Snapshot,
                _ => return None,
            };
            return Some(DecodedChange { op, before: row(&value["before"]), after: row(&value["after"]) });
        }
        let mut bare = row(value);
        bare.iter_mut().for_each(|row| row.retain(|cell| !self.added.iter().any(|name| name == cell.name)));
        if value.is_null() || (self.reads_marks && value["__deleted"].as_str() == Some("true")) {
            return Some(DecodedChange { op: Op::Delete, before: bare, after: None });
        }
        let op = if bare.as_ref()?.iter().any(|cell| cell.value.is_none()) { Op::Update } else { Op::Insert };
        Some(DecodedChange { op, before: None, after: bare })
    }
}

/// Whose envelope this is.
pub fn table(value: &Datum<'_>) -> Option<String> {
    let source = &payload(value)["source"];
    Some(format!("{}.{}", source["schema"].as_str().or(source["db"].as_str())?, source["table"].as_str()?))
}

/// A key or a value without the schema that Connect's JSON may put around it.
pub fn payload<'p, 'm>(part: &'p Datum<'m>) -> &'p Datum<'m> {
    part.get("payload").filter(|_| part["schema"].get("type").is_some()).unwrap_or(part)
}
