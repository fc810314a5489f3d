//! Rows read with SELECT, packed into one buffer.

use crate::error::{Error, Result};
use crate::model::Value;

/// A row is a 16-bit count of values, and a value is a 32-bit length, all ones for NULL, and its text. Numbers are
/// big-endian. PostgreSQL sends rows in this very form.
#[derive(Debug, Default)]
pub struct Rows {
    bytes: Vec<u8>,
    count: usize,
    /// Where the last row starts.
    last: usize,
}

impl Rows {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn push_packed(&mut self, row: &[u8]) {
        self.last = self.bytes.len();
        self.bytes.extend_from_slice(row);
        self.count += 1;
    }

    /// `write` appends the text of a column's value, or returns false for NULL.
    #[inline]
    pub fn push_with<T>(
        &mut self,
        columns: &[T],
        mut write: impl FnMut(&T, &mut Vec<u8>) -> Result<bool>,
    ) -> Result<()> {
        self.push_packed(&(columns.len() as u16).to_be_bytes());
        for column in columns {
            self.bytes.extend_from_slice(&u32::MAX.to_be_bytes());
            let start = self.bytes.len();
            if write(column, &mut self.bytes)? {
                let length = (self.bytes.len() - start) as u32;
                self.bytes[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
        Ok(())
    }

    pub fn append(&mut self, later: Self) {
        self.last = if later.count > 0 { self.bytes.len() + later.last } else { self.last };
        self.bytes.extend(later.bytes);
        self.count += later.count;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether a read of a whole table is to hand these over before it reads on.
    pub fn is_full(&self) -> bool {
        self.size() >= 256 << 10
    }

    pub fn each<'a>(&'a self, visit: impl FnMut(&mut [Value<'a>]) -> Result<()>) -> Result<()> {
        self.each_from(0, visit)
    }

    pub fn last<'a>(&'a self, visit: impl FnMut(&mut [Value<'a>]) -> Result<()>) -> Result<()> {
        self.each_from(self.last, visit)
    }

    fn each_from<'a>(&'a self, start: usize, mut visit: impl FnMut(&mut [Value<'a>]) -> Result<()>) -> Result<()> {
        let (mut rest, mut values) = (&self.bytes[start..], Vec::new());
        while !rest.is_empty() {
            unpack(&mut rest, &mut values).ok_or_else(|| Error::retry("the server sent a row that is cut short"))?;
            visit(&mut values)?;
        }
        Ok(())
    }
}

#[inline]
fn unpack<'a>(rest: &mut &'a [u8], values: &mut Vec<Value<'a>>) -> Option<()> {
    values.clear();
    for _ in 0..u16::from_be_bytes(*rest.split_off(..2)?.first_chunk()?) {
        values.push(match u32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?) {
            u32::MAX => Value::Null,
            length => Value::Text(rest.split_off(..length as usize)?),
        });
    }
    Some(())
}
