//! The datum for each of a column's values, as the connector of its database has it.

use super::schema::Datum;
use super::{Mapping, Reading};
use crate::formatter::value::Fit;

impl Mapping {
    /// A value that the type cannot hold is null, or the nearest one that it can.
    pub fn read<'a>(&'a self, text: &'a [u8]) -> (Datum<'a>, Fit) {
        match &self.reading {
            Reading::Postgres(reading) => reading.read(text),
            Reading::Jdbc(scalar) => scalar.read(text).unwrap_or((Datum::Null, Fit::Nearest)),
            Reading::Mysql(scalar) => scalar.read(text).unwrap_or_else(|| match scalar.is_no_date(text) {
                true if !self.schema.optional => (Datum::Shared(&self.filler), Fit::Nearest),
                _ => (Datum::Null, Fit::Nearest),
            }),
        }
    }

    /// None for a value that a key cannot tell from others.
    pub fn read_key<'a>(&'a self, text: &'a [u8]) -> Option<Datum<'a>> {
        let (datum, fit) = self.read(text);
        let is_keyed = || matches!(&self.reading, Reading::Mysql(scalar) if scalar.keys_inexactly(text));
        (fit == Fit::Exact || is_keyed()).then_some(datum)
    }
}
