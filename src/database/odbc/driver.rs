//! The calls into a driver. They block, so they run on the thread that `connection.rs` keeps for each connection.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use odbc_api::handles::{self, SqlResult, SqlText, Statement, StatementImpl};
use odbc_api::parameter::{InputParameter, VarBinaryBox, VarCharBox, VarWCharBox, WithDataType};
use odbc_api::sys::{CDataType, NO_TOTAL, NULL_DATA, SQLGetData, SqlReturn};
use odbc_api::{ColumnDescription, ConnectionOptions, DataType, Environment, Nullability};

use super::{DriverError, library};
use crate::cancel::locked;
use crate::model::{Cell, Row, bytes_text};

pub type Outcome<T> = Result<T, DriverError>;

const LOGIN_SECONDS: u32 = 15;
/// The bytes that the first call for a value takes.
const FIRST_PIECE: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Double(f64),
}

impl From<&str> for Parameter {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.into()))
    }
}

/// How a column of a result is taken from the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    Text,
    /// Text that the server has turned into bytes, so that the driver does not recode it.
    Utf8,
    Bytes,
}

/// A call of ODBC's catalog, with a catalog, a schema and a table. An empty one stands for any.
#[derive(Clone, Copy)]
pub enum Listing {
    Tables,
    Columns,
    PrimaryKey,
    Indexes,
    ForeignKeys,
    Referrers,
    Types,
}

/// What a driver says of a column of a result.
pub struct Described {
    pub name: String,
    pub type_name: String,
    pub code: i16,
    pub size: usize,
    pub digits: i16,
    pub required: bool,
    pub is_unsigned: bool,
}

/// The address of the statement that is running, or 0.
#[derive(Clone, Default)]
pub struct Running(Arc<Mutex<usize>>);

impl Running {
    /// It may block, as the statement does.
    pub fn cancel(&self) {
        let statement = locked(&self.0);
        if *statement != 0 {
            // SAFETY: the statement is not freed while the lock is held, and ODBC lets another thread cancel it.
            unsafe { library::SQLCancel(*statement as *mut c_void) };
        }
    }
}

pub struct Driver {
    pub handle: handles::Connection<'static>,
    /// Text is exchanged as UTF-16, and not as UTF-8.
    pub is_wide: bool,
    running: Running,
}

impl Drop for Driver {
    fn drop(&mut self) {
        _ = (self.handle.rollback(), self.handle.disconnect());
    }
}

fn checked<T>(outcome: SqlResult<T>, handle: &impl handles::Diagnostics) -> Outcome<T> {
    Ok(outcome.into_result_without_logging(handle)?)
}

fn returned(code: i16, function: &'static str) -> SqlResult<()> {
    if matches!(code, 0 | 1) { SqlResult::Success(()) } else { SqlResult::Error { function } }
}

fn until_nul(units: &[u16]) -> String {
    String::from_utf16_lossy(units.split(|&unit| unit == 0).next().unwrap_or_default())
}

impl Driver {
    pub fn connect(environment: &'static Environment, connection_string: &str, running: Running) -> Outcome<Self> {
        let options = ConnectionOptions { login_timeout_sec: Some(LOGIN_SECONDS), packet_size: None };
        let handle = environment.connect_with_connection_string(connection_string, options)?.into_handle();
        Ok(Self { handle, is_wide: true, running })
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.handle.is_dead(), SqlResult::Success(true))
    }

    pub fn check(&self, outcome: SqlResult<()>) -> Outcome<()> {
        checked(outcome, &self.handle)
    }

    /// An answer of `SQLGetInfo`, as text and as a number. It is empty if the driver has none.
    pub fn info(&self, what: u16) -> (String, u16) {
        let (mut buffer, mut length) = ([0_u16; 512], 0_i16);
        let (connection, out) = (self.handle.as_sys().0, buffer.as_mut_ptr().cast());
        // SAFETY: the buffer has room for the size that is given, in bytes or in characters.
        unsafe { library::SQLGetInfoW(connection, what, out, 510, (&raw mut length).cast()) };
        (until_nul(&buffer), buffer[0])
    }

    pub fn statement(&self) -> Outcome<Run<'_>> {
        let statement = checked(self.handle.allocate_statement(), &self.handle)?;
        *locked(&self.running.0) = statement.as_sys().0 as usize;
        Ok(Run { statement, driver: self, bound: Vec::new(), buffer: Vec::new() })
    }

    /// The sizes are few, since a server keeps a plan for each.
    fn bindable(&self, parameter: Parameter) -> Box<dyn InputParameter> {
        let sized = |length: usize, short: usize| (length <= short, NonZeroUsize::new(length.max(short)));
        match parameter {
            Parameter::Double(number) => Box::new(number),
            Parameter::Bytes(bytes) => {
                let (is_short, length) = sized(bytes.as_ref().map_or(0, Vec::len), 2000);
                let kind = if is_short { DataType::Varbinary { length } } else { DataType::LongVarbinary { length } };
                Box::new(WithDataType::new(bytes.map_or_else(VarBinaryBox::null, terminated), kind))
            }
            Parameter::Text(text) if self.is_wide => {
                let units: Option<Vec<_>> = text.map(|text| text.encode_utf16().collect());
                let (is_short, length) = sized(units.as_ref().map_or(0, Vec::len), 2000);
                let kind = if is_short { DataType::WVarchar { length } } else { DataType::WLongVarchar { length } };
                Box::new(WithDataType::new(units.map_or_else(VarWCharBox::null, terminated), kind))
            }
            Parameter::Text(text) => {
                let (is_short, length) = sized(text.as_ref().map_or(0, String::len), 2000);
                let kind = if is_short { DataType::Varchar { length } } else { DataType::LongVarchar { length } };
                Box::new(WithDataType::new(
                    text.map(String::into_bytes).map_or_else(VarCharBox::null, terminated),
                    kind,
                ))
            }
        }
    }
}

/// Some drivers read up to a NUL whatever the length says, or take an empty buffer for NULL.
fn terminated<K: odbc_api::parameter::VarKind>(
    mut units: Vec<K::Element>,
) -> odbc_api::parameter::VarCell<Box<[K::Element]>, K> {
    let length = odbc_api::buffers::Indicator::Length(size_of_val(&units[..]));
    units.push(K::ZERO);
    odbc_api::parameter::VarCell::from_buffer(units.into(), length)
}

pub struct Run<'d> {
    statement: StatementImpl<'d>,
    driver: &'d Driver,
    /// They outlive the statement, which points to them.
    bound: Vec<Box<dyn InputParameter>>,
    buffer: Vec<u16>,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        *locked(&self.driver.running.0) = 0;
    }
}

impl Run<'_> {
    pub fn prepare(&mut self, sql: &str) -> Outcome<()> {
        checked(self.statement.prepare(&SqlText::new(sql)), &self.statement)
    }

    /// A hint, which a driver may ignore.
    pub fn limit_rows(&mut self, most: usize) {
        // SAFETY: SQL_ATTR_MAX_ROWS takes its number in the place of the pointer.
        unsafe { library::SQLSetStmtAttrW(self.statement.as_sys().0, 1, most as *mut c_void, 0) };
    }

    /// Without `sql` it runs the prepared statement. Returns the number of rows that it has changed, if the driver tells.
    pub fn execute(&mut self, sql: Option<&str>, parameters: Vec<Parameter>) -> Outcome<Option<usize>> {
        checked(self.statement.reset_parameters(), &self.statement)?;
        self.bound = parameters.into_iter().map(|parameter| self.driver.bindable(parameter)).collect();
        for (number, parameter) in (1..).zip(&self.bound) {
            // SAFETY: `bound` keeps the value in its place until the parameters are reset, or the statement is freed.
            checked(unsafe { self.statement.bind_input_parameter(number, &**parameter) }, &self.statement)?;
        }
        // SAFETY: all that is bound lives.
        match unsafe {
            if let Some(sql) = sql { self.statement.exec_direct(&SqlText::new(sql)) } else { self.statement.execute() }
        } {
            SqlResult::NoData => Ok(Some(0)),
            outcome => {
                checked(outcome, &self.statement)?;
                Ok(checked(self.statement.row_count(), &self.statement).ok().and_then(|count| count.try_into().ok()))
            }
        }
    }

    pub fn list(&mut self, listing: Listing, names: &[String; 3]) -> Outcome<()> {
        let ([catalog, schema, table], any) = (names.each_ref().map(|name| SqlText::new(name)), &SqlText::new(""));
        let (statement, handle) = (self.statement.as_sys().0, &mut self.statement);
        let part = |text: &SqlText<'_>| (text.ptr().cast_mut().cast(), text.len_char() as i16);
        let outcome = match listing {
            Listing::Tables => handle.tables(&catalog, &schema, &table, any),
            Listing::Columns => handle.columns(&catalog, &schema, &table, any),
            Listing::PrimaryKey => handle.primary_keys(Some(&catalog), Some(&schema), &table),
            Listing::ForeignKeys => handle.foreign_keys(any, any, any, &catalog, &schema, &table),
            Listing::Referrers => handle.foreign_keys(&catalog, &schema, &table, any, any, any),
            Listing::Indexes => {
                let [(a, b), (c, d), (e, f)] = [&catalog, &schema, &table].map(part);
                // SAFETY: each pointer is null, or comes with the length of its text. 1 is SQL_INDEX_ALL, and 0 SQL_QUICK.
                returned(unsafe { library::SQLStatisticsW(statement, a, b, c, d, e, f, 1, 0) }, "SQLStatistics")
            }
            // SAFETY: the handle lives. 0 is SQL_ALL_TYPES.
            Listing::Types => returned(unsafe { library::SQLGetTypeInfo(statement, 0) }, "SQLGetTypeInfo"),
        };
        checked(outcome, &self.statement)
    }

    pub fn width(&mut self) -> Outcome<usize> {
        Ok(checked(self.statement.num_result_cols(), &self.statement)?.max(0) as usize)
    }

    pub fn describe(&mut self, number: u16) -> Outcome<Described> {
        let (mut column, mut type_name) = (ColumnDescription::default(), [0_u16; 256]);
        column.name.reserve(512);
        checked(self.statement.describe_col(number, &mut column), &self.statement)?;
        let (statement, mut length, mut is_unsigned) = (self.statement.as_sys().0, 0_i16, 0_isize);
        // SAFETY: the buffers have room for the sizes that are given. 14 is SQL_DESC_TYPE_NAME, and 8 SQL_DESC_UNSIGNED.
        unsafe {
            let length = (&raw mut length).cast();
            library::SQLColAttributeW(statement, number, 14, type_name.as_mut_ptr().cast(), 254, length, null_mut());
            library::SQLColAttributeW(statement, number, 8, null_mut(), 0, length, (&raw mut is_unsigned).cast());
        }
        Ok(Described {
            name: until_nul(&column.name),
            type_name: until_nul(&type_name),
            code: column.data_type.data_type().0,
            size: column.data_type.column_size().map_or(0, NonZeroUsize::get),
            digits: column.data_type.decimal_digits(),
            required: column.nullability == Nullability::NoNulls,
            is_unsigned: is_unsigned == 1,
        })
    }

    /// Bytes come as `\x` and hexadecimal digits.
    pub fn next_row(&mut self, columns: &[Fetch]) -> Outcome<Option<Row>> {
        // SAFETY: no column is bound.
        if checked(unsafe { self.statement.fetch() }.or_no_data(), &self.statement)?.is_none() {
            return Ok(None);
        }
        let (mut row, mut bytes) = (Row::with_capacity(columns.len(), 16 * columns.len()), Vec::new());
        let no_text = || DriverError::of_driver("it has returned text that is not valid Unicode");
        for (number, fetch) in (1..).zip(columns) {
            let kind = match fetch {
                Fetch::Text if self.driver.is_wide => CDataType::WChar,
                Fetch::Text => CDataType::Char,
                Fetch::Utf8 | Fetch::Bytes => CDataType::Binary,
            };
            if !self.value(number, kind, &mut bytes)? {
                row.push(Cell::Null);
            } else if kind == CDataType::WChar {
                let units = bytes.chunks_exact(2).map(|pair| u16::from_ne_bytes([pair[0], pair[1]]));
                row.push_with(|text| char::decode_utf16(units).try_for_each(|it| it.map(|it| text.push(it))))
                    .map_err(|_| no_text())?;
            } else if *fetch == Fetch::Bytes {
                row.push(Cell::Text(&bytes_text(&bytes)));
            } else {
                row.push(Cell::Text(std::str::from_utf8(&bytes).map_err(|_| no_text())?));
            }
        }
        Ok(Some(row))
    }

    /// Reads a value of any length, in pieces. False for NULL. `odbc-api` has such a loop, but it panics where a driver's
    /// lengths do not add up.
    fn value(&mut self, number: u16, kind: CDataType, bytes: &mut Vec<u8>) -> Outcome<bool> {
        let terminator = [CDataType::Binary, CDataType::Char].iter().position(|it| *it == kind).unwrap_or(2);
        let (mut room, mut promised) = (FIRST_PIECE, None);
        bytes.clear();
        loop {
            self.buffer.resize(self.buffer.len().max(room / 2), 0);
            let (out, mut length) = (self.buffer.as_mut_ptr(), 0);
            // SAFETY: the buffer has `room` bytes.
            let code =
                unsafe { SQLGetData(self.statement.as_sys(), number, kind, out.cast(), room as isize, &mut length) };
            if code != SqlReturn::NO_DATA {
                checked(returned(code.0, "SQLGetData"), &self.statement)?;
            }
            let left = usize::try_from(length).ok();
            let is_last = left.is_some_and(|left| left <= room - terminator);
            if length == NULL_DATA {
                return Ok(false);
            } else if (left.is_none() && length != NO_TOTAL) || (!is_last && code == SqlReturn::SUCCESS) {
                return Err(DriverError::of_driver("it has cut a value short"));
            }
            // SAFETY: these bytes are within the buffer, all of which is initialised.
            bytes.extend(unsafe {
                std::slice::from_raw_parts(out.cast::<u8>(), left.unwrap_or(room).min(room - terminator))
            });
            if is_last {
                let is_whole = promised.is_none_or(|promised| promised == bytes.len());
                return if is_whole { Ok(true) } else { Err(DriverError::of_driver("it has cut a value short")) };
            }
            promised = promised.or(left.filter(|_| bytes.len() < FIRST_PIECE + 1));
            room = left.map_or(room * 2, |left| left + 16).next_multiple_of(2);
        }
    }
}
