//! Writes one Parquet file on the local disk, a row group at a time.

use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result as Outcome;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use tempfile::TempPath;

use super::Bounds;
use crate::config::FileNames;
use crate::error::Result;
use crate::target::lake::field::{Field, Scalar, decimal_width};
use crate::target::lake::local::local_error;
use crate::target::lake::record;
use crate::target::lake::workspace::Workspace;

/// A column with more distinct values than fit is written plainly.
const DICTIONARY_BYTES: usize = 128 << 10;

pub struct Writer {
    file: SerializedFileWriter<File>,
    path: TempPath,
    columns: Vec<Column>,
    /// Of the records in the open row group.
    buffered: usize,
    group_bytes: usize,
    pub rows: u64,
}

pub struct Written {
    pub path: TempPath,
    pub size: u64,
    pub rows: u64,
    /// For each field. Those of a list are empty.
    pub bounds: Vec<Bounds>,
}

struct Column {
    field: Field,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    /// The values that are not null, end to end.
    values: Vec<u8>,
    /// Only for text and bytes.
    ends: Vec<usize>,
    bounds: Bounds,
}

fn schema_of(field: &Field) -> Outcome<Type> {
    let (physical, logical, length) = match field.scalar {
        Scalar::Boolean => (Physical::BOOLEAN, None, -1),
        Scalar::Int => (Physical::INT32, None, -1),
        Scalar::Long => (Physical::INT64, None, -1),
        Scalar::Float => (Physical::FLOAT, None, -1),
        Scalar::Double => (Physical::DOUBLE, None, -1),
        Scalar::Decimal(digits, scale) => {
            let logical = Some(LogicalType::decimal(scale.into(), digits.into()));
            match digits {
                ..=9 => (Physical::INT32, logical, -1),
                10..=18 => (Physical::INT64, logical, -1),
                _ => (Physical::FIXED_LEN_BYTE_ARRAY, logical, decimal_width(digits) as i32),
            }
        }
        Scalar::Date => (Physical::INT32, Some(LogicalType::Date), -1),
        Scalar::Timestamp | Scalar::TimestampTz => {
            (Physical::INT64, Some(LogicalType::timestamp(field.scalar == Scalar::TimestampTz, TimeUnit::MICROS)), -1)
        }
        Scalar::String => (Physical::BYTE_ARRAY, Some(LogicalType::String), -1),
        Scalar::Uuid => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid), 16),
        Scalar::Binary => (Physical::BYTE_ARRAY, None, -1),
    };
    let (digits, scale) =
        if let Scalar::Decimal(digits, scale) = field.scalar { (digits.into(), scale.into()) } else { (-1, -1) };
    let leaf = |name: &str, id: i32, repetition| {
        let builder =
            Type::primitive_type_builder(name, physical).with_logical_type(logical.clone()).with_length(length);
        builder.with_precision(digits).with_scale(scale).with_id(Some(id)).with_repetition(repetition).build()
    };
    let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let Some(element_id) = field.element_id else { return leaf(&field.name, field.id, repetition) };
    let element = leaf("element", element_id, Repetition::OPTIONAL)?;
    let list = Type::group_type_builder("list").with_repetition(Repetition::REPEATED).with_fields(vec![element.into()]);
    let outer =
        Type::group_type_builder(&field.name).with_logical_type(Some(LogicalType::List)).with_id(Some(field.id));
    outer.with_repetition(repetition).with_fields(vec![list.build()?.into()]).build()
}

impl Column {
    /// A required field has a value.
    #[inline]
    fn push(&mut self, value: Option<&[u8]>) {
        let present = i16::from(!self.field.required);
        if !self.field.is_list() {
            self.bounds.add(self.field.scalar, value);
            return self.push_leaf(value, present);
        }
        let Some(elements) = value.filter(|elements| !elements.is_empty()) else {
            self.repetitions.push(0);
            return self.definitions.push(if value.is_some() { present } else { 0 });
        };
        for (place, element) in record::slots(elements).enumerate() {
            self.repetitions.push((place > 0).into());
            self.push_leaf(element.value(), present + 2);
        }
    }

    #[inline]
    fn push_leaf(&mut self, value: Option<&[u8]>, level: i16) {
        self.definitions.push(level - i16::from(value.is_none()));
        let Some(value) = value else { return };
        self.values.extend_from_slice(value);
        if matches!(self.field.scalar, Scalar::String | Scalar::Binary) {
            self.ends.push(self.values.len());
        }
    }

    fn write(&mut self, writer: &mut ColumnWriter<'_>) -> Outcome<usize> {
        let (definitions, repetitions) = (std::mem::take(&mut self.definitions), std::mem::take(&mut self.repetitions));
        let (values, ends) = (Bytes::from(std::mem::take(&mut self.values)), std::mem::take(&mut self.ends));
        let definitions = (!self.field.required || self.field.is_list()).then_some(&definitions[..]);
        let repetitions = self.field.is_list().then_some(&repetitions[..]);
        // A decimal that fits in fewer bytes has them first.
        let ints = values
            .chunks(if matches!(self.field.scalar, Scalar::Decimal(..)) { 16 } else { 8 })
            .map(|it| record::int(&it[..8]));
        let floats = values.chunks(8).map(record::float);
        macro_rules! write {
            ($writer:expr, $values:expr) => {
                $writer.write_batch(&Vec::from_iter($values), definitions, repetitions)
            };
        }
        match writer {
            ColumnWriter::BoolColumnWriter(writer) => write!(writer, ints.map(|it| it != 0)),
            ColumnWriter::Int32ColumnWriter(writer) => write!(writer, ints.map(|it| it as i32)),
            ColumnWriter::Int64ColumnWriter(writer) => write!(writer, ints),
            ColumnWriter::FloatColumnWriter(writer) => write!(writer, floats.map(|it| it as f32)),
            ColumnWriter::DoubleColumnWriter(writer) => write!(writer, floats),
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let starts = [0].into_iter().chain(ends.iter().copied());
                write!(writer, starts.zip(&ends).map(|(start, &end)| ByteArray::from(values.slice(start..end))))
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                let fixed = |value: &[u8]| match self.field.scalar {
                    Scalar::Decimal(digits, _) => {
                        record::decimal(value).to_be_bytes()[16 - decimal_width(digits)..].to_vec()
                    }
                    _ => value.to_vec(),
                };
                write!(writer, values.chunks(16).map(|value| fixed(value).into()))
            }
            ColumnWriter::Int96ColumnWriter(_) => unreachable!("no field has this type"),
        }
    }
}

impl Writer {
    pub fn new(workspace: &Workspace, fields: &[Field]) -> Result<Self> {
        let (file, path) = workspace.scratch_file()?;
        let open = || {
            let columns = fields.iter().map(|field| schema_of(field).map(Arc::new)).collect::<Outcome<_>>()?;
            // Whatever reads the files of Confluent's sinks takes Snappy, and may be too old for zstd.
            let is_own = workspace.target.file_names == FileNames::Numbered;
            let properties = WriterProperties::builder()
                .set_compression(if is_own { Compression::ZSTD(ZstdLevel::try_new(1)?) } else { Compression::SNAPPY })
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_dictionary_page_size_limit(DICTIONARY_BYTES);
            let schema = Type::group_type_builder("table").with_fields(columns).build()?;
            SerializedFileWriter::new(file, schema.into(), properties.build().into())
        };
        let column = |field: &Field| {
            let (definitions, repetitions, values, ends, bounds) = Default::default();
            Column { field: field.clone(), definitions, repetitions, values, ends, bounds }
        };
        Ok(Self {
            file: open().map_err(|error| local_error(&path, &error))?,
            path,
            columns: fields.iter().map(column).collect(),
            buffered: 0,
            group_bytes: (workspace.memory / 4).min(workspace.target.file_size as usize).min(128 << 20),
            rows: 0,
        })
    }

    #[inline]
    pub fn push(&mut self, row: &[u8]) -> Result<()> {
        self.columns.iter_mut().zip(record::slots(row)).for_each(|(column, slot)| column.push(slot.value()));
        (self.rows, self.buffered) = (self.rows + 1, self.buffered + row.len());
        if self.buffered < self.group_bytes {
            return Ok(());
        }
        self.end_group().map_err(|error| local_error(&self.path, &error))
    }

    /// Of the row groups that are complete.
    pub fn size(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    fn end_group(&mut self) -> Outcome<()> {
        if std::mem::take(&mut self.buffered) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for column in &mut self.columns {
            let mut writer = group.next_column()?.expect("each field has one column");
            column.write(writer.untyped())?;
            writer.close()?;
        }
        group.close().map(drop)
    }

    pub fn finish(mut self) -> Result<Written> {
        self.end_group().and_then(|()| self.file.finish()).map_err(|error| local_error(&self.path, &error))?;
        let (size, bounds) = (self.size(), self.columns.into_iter().map(|column| column.bounds).collect());
        Ok(Written { path: self.path, size, rows: self.rows, bounds })
    }
}
