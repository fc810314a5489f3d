//! Writes Avro container files. `apache-avro` reads them; its writer would drop attributes of the schema that Iceberg needs.

use std::io::{self, Write};

use apache_avro::{Codec, DeflateSettings};
use miniz_oxide::deflate::CompressionLevel;
use serde_json::{Value as Json, json};

use super::field::{Field, Scalar, decimal_width};
use super::record::{self, Slot};
use super::{names, text};

const BLOCK: usize = 256 << 10;

pub fn long(out: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub fn bytes(out: &mut Vec<u8>, value: &[u8]) {
    long(out, value.len() as i64);
    out.extend_from_slice(value);
}

/// A union of null and one type.
pub fn optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    long(out, value.is_some().into());
    if let Some(value) = value {
        write(out, value);
    }
}

/// An array or a map.
pub fn list<T>(out: &mut Vec<u8>, items: impl Iterator<Item = T> + Clone, mut write: impl FnMut(&mut Vec<u8>, T)) {
    let count = items.clone().count();
    if count > 0 {
        long(out, count as i64);
        items.for_each(|item| write(out, item));
    }
    out.push(0);
}

/// Iceberg's manifests spell some types in their own way. `iceberg_id` makes the name of a `fixed` unique.
pub fn scalar_schema(kind: Scalar, iceberg_id: Option<i32>) -> Json {
    let fixed = |size: usize, id: i32| json!({"type": "fixed", "name": format!("fixed_{id}"), "size": size});
    let with = |mut schema: Json, more: Json| {
        more.as_object().into_iter().flatten().for_each(|(key, value)| schema[key] = value.clone());
        schema
    };
    match (kind, iceberg_id) {
        (Scalar::Decimal(digits, scale), id) => with(
            id.map_or_else(|| json!({"type": "bytes"}), |id| fixed(decimal_width(digits), id)),
            json!({"logicalType": "decimal", "precision": digits, "scale": scale}),
        ),
        (Scalar::Uuid, id) => {
            with(id.map_or_else(|| json!({"type": "string"}), |id| fixed(16, id)), json!({"logicalType": "uuid"}))
        }
        (Scalar::Date, _) => json!({"type": "int", "logicalType": "date"}),
        (Scalar::Timestamp | Scalar::TimestampTz, Some(_)) => {
            json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": kind == Scalar::TimestampTz})
        }
        (Scalar::Timestamp, None) => json!({"type": "long", "logicalType": "local-timestamp-micros"}),
        (Scalar::TimestampTz, None) => json!({"type": "long", "logicalType": "timestamp-micros"}),
        (Scalar::Binary, _) => "bytes".into(),
        _ => kind.iceberg_name().into(),
    }
}

pub fn scalar(out: &mut Vec<u8>, kind: Scalar, value: &[u8], is_iceberg: bool) {
    match kind {
        Scalar::Boolean => out.push(value[0]),
        Scalar::Int | Scalar::Long | Scalar::Date | Scalar::Timestamp | Scalar::TimestampTz => {
            long(out, record::int(value))
        }
        Scalar::Float => out.extend((record::float(value) as f32).to_le_bytes()),
        Scalar::Double => out.extend_from_slice(value),
        Scalar::Decimal(digits, _) if is_iceberg => {
            out.extend(&record::decimal(value).to_be_bytes()[16 - decimal_width(digits)..])
        }
        Scalar::Decimal(..) => bytes(out, &record::decimal_bytes(record::decimal(value))),
        Scalar::Uuid if is_iceberg => out.extend_from_slice(value),
        Scalar::Uuid => bytes(out, text::of_scalar(kind, value).as_bytes()),
        Scalar::String | Scalar::Binary => bytes(out, value),
    }
}

/// For a plain file. With `in_millis`, its timestamps count milliseconds.
pub fn row_schema(table: &str, fields: &[Field], in_millis: bool, in_lower_case: bool) -> Json {
    let field = |field: &Field| {
        let scalar = match field.scalar {
            Scalar::Timestamp | Scalar::TimestampTz if in_millis => {
                json!({"type": "long", "logicalType": "timestamp-millis"})
            }
            other => scalar_schema(other, None),
        };
        let kind = if field.is_list() { json!({"type": "array", "items": ["null", scalar]}) } else { scalar };
        let name = names::avro(&field.name);
        let name = if in_lower_case { name.to_lowercase() } else { name };
        json!({"name": name, "type": ["null", kind], "default": null})
    };
    json!({"type": "record", "name": names::avro(table), "namespace": "cdc", "fields": Vec::from_iter(fields.iter().map(field))})
}

pub fn row(out: &mut Vec<u8>, fields: &[Field], row: &[u8], in_millis: bool) {
    for (field, slot) in fields.iter().zip(record::slots(row)) {
        let one = |out: &mut Vec<u8>, slot: Slot<'_>| {
            optional(out, slot.value(), |out, it| match field.scalar {
                Scalar::Timestamp | Scalar::TimestampTz if in_millis => long(out, record::int(it).div_euclid(1000)),
                other => scalar(out, other, it, false),
            })
        };
        match field.is_list() {
            true => optional(out, slot.value(), |out, elements| list(out, record::slots(elements), one)),
            false => one(out, slot),
        }
    }
}

pub struct Container<W> {
    out: W,
    marker: [u8; 16],
    block: Vec<u8>,
    count: i64,
    written: u64,
}

impl<W: Write> Container<W> {
    pub fn new(mut out: W, schema: &Json, metadata: &[(&str, String)]) -> io::Result<Self> {
        let (mut header, marker) = (b"Obj\x01".to_vec(), *uuid::Uuid::new_v4().as_bytes());
        let own = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".into())];
        list(&mut header, own.iter().chain(metadata), |out, (key, value)| {
            bytes(out, key.as_bytes());
            bytes(out, value.as_bytes());
        });
        header.extend(marker);
        out.write_all(&header)?;
        Ok(Self { out, marker, block: Vec::new(), count: 0, written: header.len() as u64 })
    }

    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        write(&mut self.block);
        self.count += 1;
        if self.block.len() < BLOCK { Ok(()) } else { self.end_block() }
    }

    /// With the open block as it is before compression.
    pub fn size(&self) -> u64 {
        self.written + self.block.len() as u64
    }

    fn end_block(&mut self) -> io::Result<()> {
        Codec::Deflate(DeflateSettings::new(CompressionLevel::BestSpeed))
            .compress(&mut self.block)
            .map_err(io::Error::other)?;
        let mut framed = Vec::with_capacity(self.block.len() + 40);
        long(&mut framed, std::mem::take(&mut self.count));
        bytes(&mut framed, &self.block);
        framed.extend(self.marker);
        self.block.clear();
        self.written += framed.len() as u64;
        self.out.write_all(&framed)
    }

    /// Returns the size too.
    pub fn finish(mut self) -> io::Result<(W, u64)> {
        if self.count > 0 {
            self.end_block()?;
        }
        Ok((self.out, self.written))
    }
}
