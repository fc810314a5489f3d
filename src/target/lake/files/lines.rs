//! A file with a line of JSON for each row.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value as Json;

use crate::model::WHOLE_VALUE;
use crate::target::lake::field::{Field, Scalar};
use crate::target::lake::record::{self, Slot};
use crate::target::lake::text;

pub struct Lines {
    out: BufWriter<File>,
    /// What it has compressed moves on to `out` after each line.
    gzip: Option<GzEncoder<Vec<u8>>>,
    /// The place of the column that holds the whole line, if there is one.
    whole: Option<usize>,
    size: u64,
}

impl Lines {
    pub fn new(file: File, fields: &[Field], gzip: bool) -> Self {
        let gzip = gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
        Self { out: BufWriter::new(file), gzip, whole: fields.iter().position(|it| it.name == WHOLE_VALUE), size: 0 }
    }

    pub fn push(&mut self, fields: &[Field], row: &[u8]) -> io::Result<()> {
        let mut line = match self.whole {
            Some(place) => record::slot(row, place).value().unwrap_or(b"null").to_vec(),
            None => object(fields, row).to_string().into_bytes(),
        };
        line.push(b'\n');
        if let Some(gzip) = &mut self.gzip {
            gzip.write_all(&line)?;
            line = std::mem::take(gzip.get_mut());
        }
        self.size += line.len() as u64;
        self.out.write_all(&line)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the size.
    pub fn finish(mut self) -> io::Result<u64> {
        let rest = self.gzip.map(GzEncoder::finish).transpose()?.unwrap_or_default();
        self.out.write_all(&rest)?;
        self.out.flush().map(|()| self.size + rest.len() as u64)
    }
}

fn object(fields: &[Field], row: &[u8]) -> Json {
    let member = |(field, slot): (&Field, Slot<'_>)| {
        let one = |slot: Slot<'_>| slot.value().map_or(Json::Null, |value| scalar(field.scalar, value));
        let list = slot.value().filter(|_| field.is_list()).map(|elements| record::slots(elements).map(one).collect());
        (field.name.clone(), list.unwrap_or_else(|| one(slot)))
    };
    fields.iter().zip(record::slots(row)).map(member).collect()
}

/// A decimal is text, since many readers would round it. So are NaN and the infinities, which JSON lacks.
fn scalar(kind: Scalar, value: &[u8]) -> Json {
    let text = || text::of_scalar(kind, value);
    match kind {
        Scalar::Boolean => (value[0] != 0).into(),
        Scalar::Int | Scalar::Long => record::int(value).into(),
        Scalar::Float | Scalar::Double => text().parse().map_or_else(|_| text().into(), Json::Number),
        Scalar::Binary => BASE64_STANDARD.encode(value).into(),
        _ => text().into(),
    }
}
