//! Reads chosen rows and columns of a Parquet file in the store, whichever engine wrote it.

use std::io::Read;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::basic::{LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result as Outcome};
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use roaring::RoaringBitmap;

use crate::cancel::locked;
use crate::error::{Error, Result};
use crate::target::lake::field::{Field, Scalar};
use crate::target::lake::record::{self, Slot};
use crate::target::lake::store::Store;

/// What one request fetches at least.
const WINDOW: u64 = 1 << 20;
/// What the rows of one step take in memory, about.
const STEP_BYTES: i64 = 1 << 20;

#[derive(Clone)]
struct Remote(Arc<Windows>);

struct Windows {
    store: Arc<dyn Store>,
    path: String,
    size: u64,
    /// The latest come last. Each column reads on in its own.
    recent: Mutex<Vec<(u64, Bytes)>>,
    most: usize,
}

impl Length for Remote {
    fn len(&self) -> u64 {
        self.0.size
    }
}

impl ChunkReader for Remote {
    type T = Stream;

    fn get_read(&self, start: u64) -> Outcome<Stream> {
        Ok(Stream(self.clone(), start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Outcome<Bytes> {
        let (Windows { store, path, size, recent, most }, end) = (&*self.0, start + length as u64);
        if end > *size {
            return Err(ParquetError::EOF("it ends early".into()));
        }
        let mut recent = locked(recent);
        let window = match recent.iter().rposition(|(at, bytes)| *at <= start && end <= at + bytes.len() as u64) {
            Some(place) => recent.remove(place),
            None => {
                let range = start.min(size.saturating_sub(WINDOW))..end.max(start + WINDOW).min(*size);
                let bytes =
                    store.read_range(path, range.clone()).map_err(|error| ParquetError::External(error.into()))?;
                if bytes.len() as u64 != range.end - range.start {
                    return Err(ParquetError::EOF("it ends early".into()));
                }
                (range.start, bytes)
            }
        };
        let wanted = window.1.slice((start - window.0) as usize..(end - window.0) as usize);
        recent.push(window);
        if recent.len() > *most {
            recent.remove(0);
        }
        Ok(wanted)
    }
}

struct Stream(Remote, u64);

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = buffer.len().min(self.0.len().saturating_sub(self.1) as usize);
        buffer[..length].copy_from_slice(&self.0.get_bytes(self.1, length).map_err(std::io::Error::other)?);
        self.1 += length as u64;
        Ok(length)
    }
}

/// The store's own error, if it is at the bottom of this one.
fn unreadable(path: &str, error: &ParquetError) -> Error {
    let mut cause: Option<&(dyn std::error::Error + 'static)> = Some(error);
    while let Some(error) = cause {
        if let Some(own) = error.downcast_ref::<Error>() {
            return own.clone();
        }
        let inner = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref());
        cause = inner.map(|inner| inner as _).or(error.source());
    }
    Error::stop(
        format!("file {path} of the lake cannot be read: {error}"),
        "put it back, or rewrite it with another engine",
    )
}

pub struct Source {
    pub store: Arc<dyn Store>,
    pub path: String,
    pub size: u64,
}

impl Source {
    /// Hands over the `wanted` rows, each with its position in the file. A field that the file lacks is NULL.
    pub fn read(
        &self,
        fields: &[Field],
        wanted: &RoaringBitmap,
        visit: &mut dyn FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (store, path, size) = (&self.store, &self.path, self.size);
        let windows = Windows {
            store: store.clone(),
            path: path.into(),
            size,
            recent: Mutex::default(),
            most: fields.len().min(30) + 2,
        };
        let fail = |error: ParquetError| unreadable(path, &error);
        let file = SerializedFileReader::new(Remote(windows.into())).map_err(fail)?;
        let schema = file.metadata().file_metadata().schema_descr();
        let leaves = fields.iter().map(|field| leaf_of(schema, field)).collect::<Outcome<Vec<_>>>().map_err(fail)?;
        let (mut end, mut row, mut cells) = (0, Vec::new(), vec![Vec::new(); fields.len()]);
        for (number, group) in file.metadata().row_groups().iter().enumerate() {
            let mut at = end;
            end += group.num_rows() as u32;
            let Some(last) = wanted.range(at..end).next_back() else { continue };
            let step = (STEP_BYTES * group.num_rows() / group.total_byte_size().max(1)).clamp(1, 4096) as u32;
            let group = file.get_row_group(number).map_err(fail)?;
            let open = |leaf: usize| Ok((group.get_column_reader(leaf)?, schema.column(leaf)));
            let mut readers =
                leaves.iter().map(|leaf| leaf.map(open).transpose()).collect::<Outcome<Vec<_>>>().map_err(fail)?;
            while at <= last {
                let count = step.min(last + 1 - at);
                for ((reader, field), cells) in readers.iter_mut().zip(fields).zip(&mut cells) {
                    cells.clear();
                    reader.iter_mut().try_for_each(|it| read_column(it, field, count as usize, cells)).map_err(fail)?;
                }
                let mut columns: Vec<_> = cells.iter().map(|cells| record::slots(cells)).collect();
                for position in at..at + count {
                    row.clear();
                    columns.iter_mut().for_each(|column| record::push(&mut row, column.next().unwrap_or(Slot::Null)));
                    if wanted.contains(position) {
                        visit(position, &row)?;
                    }
                }
                at += count;
            }
        }
        match wanted.max() {
            Some(last) if last >= end => {
                Err(fail(ParquetError::EOF("it has fewer rows than its manifest says".into())))
            }
            _ => Ok(()),
        }
    }
}

fn leaf_of(schema: &SchemaDescriptor, field: &Field) -> Outcome<Option<usize>> {
    let roots = || (0..schema.num_columns()).map(|leaf| schema.get_column_root(leaf).get_basic_info());
    if !roots().all(|root| root.has_id()) {
        return Err(ParquetError::General("its columns have no field ids".into()));
    }
    let Some(leaf) = roots().position(|root| root.id() == field.id) else { return Ok(None) };
    let column = schema.column(leaf);
    let fits = match (field.scalar, column.physical_type()) {
        (Scalar::Timestamp | Scalar::TimestampTz, Physical::INT64) => {
            matches!(column.logical_type_ref(), Some(LogicalType::Timestamp(it)) if it.unit == TimeUnit::MICROS)
        }
        (Scalar::Decimal(_, scale), physical) => column.type_scale() == i32::from(scale) && physical != Physical::INT96,
        pair => matches!(
            pair,
            (Scalar::Boolean, Physical::BOOLEAN)
                | (Scalar::Int | Scalar::Long | Scalar::Date, Physical::INT32)
                | (Scalar::Long, Physical::INT64)
                | (Scalar::Float | Scalar::Double, Physical::FLOAT)
                | (Scalar::Double, Physical::DOUBLE)
                | (Scalar::String | Scalar::Binary, Physical::BYTE_ARRAY)
                | (Scalar::Uuid, Physical::FIXED_LEN_BYTE_ARRAY)
        ),
    };
    match fits && column.max_rep_level() == i16::from(field.is_list()) {
        true => Ok(Some(leaf)),
        false => Err(ParquetError::General(format!("column {:?} has another type than the table says", field.name))),
    }
}

/// Adds a cell for each of the next rows.
fn read_column(
    (reader, column): &mut (ColumnReader, ColumnDescPtr),
    field: &Field,
    rows: usize,
    out: &mut Vec<u8>,
) -> Outcome<()> {
    let is_decimal = matches!(field.scalar, Scalar::Decimal(..));
    let plain = |out: &mut Vec<u8>, bytes: &[u8]| {
        record::push(out, Slot::Value(bytes));
        Some(())
    };
    let int = |out: &mut Vec<u8>, it: i64| plain(out, &i128::from(it).to_le_bytes()[..if is_decimal { 16 } else { 8 }]);
    let bytes = |out: &mut Vec<u8>, it: &[u8]| match is_decimal {
        true => plain(out, &record::decimal_from_bytes(it)?.to_le_bytes()),
        false => plain(out, it),
    };
    let to = (&*column, rows, out);
    match reader {
        ColumnReader::BoolColumnReader(reader) => assemble(reader, to, |out, it| int(out, (*it).into())),
        ColumnReader::Int32ColumnReader(reader) => assemble(reader, to, |out, it| int(out, (*it).into())),
        ColumnReader::Int64ColumnReader(reader) => assemble(reader, to, |out, it| int(out, *it)),
        ColumnReader::FloatColumnReader(reader) => {
            assemble(reader, to, |out, it| plain(out, &f64::from(*it).to_le_bytes()))
        }
        ColumnReader::DoubleColumnReader(reader) => assemble(reader, to, |out, it| plain(out, &it.to_le_bytes())),
        ColumnReader::ByteArrayColumnReader(reader) => assemble(reader, to, |out, it| bytes(out, it.data())),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => assemble(reader, to, |out, it| bytes(out, it.data())),
        ColumnReader::Int96ColumnReader(_) => unreachable!("`leaf_of` takes no such column"),
    }
}

fn assemble<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    (column, rows, out): (&ColumnDescPtr, usize, &mut Vec<u8>),
    push: impl Fn(&mut Vec<u8>, &T::T) -> Option<()>,
) -> Outcome<()> {
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    let (read, _, levels) = reader.read_records(rows, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
    let (full, mut values) = (column.max_def_level(), values.iter());
    definitions.resize(levels, full);
    let mut leaf = |out: &mut Vec<u8>, level: i16| match level == full {
        true => push(out, values.next()?),
        false => {
            record::push(out, Slot::Null);
            Some(())
        }
    };
    let outcome = if column.max_rep_level() == 0 {
        definitions.iter().try_for_each(|&level| leaf(out, level))
    } else {
        let (has_element, mut rest) = (column.repeated_ancestor_def_level(), &definitions[..]);
        repetitions.chunk_by(|_, next| *next > 0).try_for_each(|list| {
            let levels = rest.split_off(..list.len())?;
            if levels[0] < has_element - 1 {
                return leaf(out, levels[0]);
            }
            record::push_with(out, |out| {
                levels.iter().filter(|&&it| it >= has_element).try_for_each(|&it| leaf(out, it))
            })
        })
    };
    outcome.filter(|()| read == rows).ok_or_else(|| ParquetError::General("a column is damaged".into()))
}
