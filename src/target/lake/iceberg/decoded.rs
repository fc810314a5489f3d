//! Takes the fields out of a manifest's records, whichever engine wrote them. Pure.

use apache_avro::Reader;
use apache_avro::types::Value;

use crate::error::{Error, Result};
use crate::target::lake::record::{self, Slot};

/// A null stands for a field that is not there.
#[derive(Clone, Copy)]
pub struct Decoded<'a>(&'a Value);

/// `read` returns None for a record that it does not understand.
pub fn each<T>(url: &str, bytes: &[u8], mut read: impl FnMut(Decoded<'_>) -> Option<T>) -> Result<Vec<T>> {
    let damaged = |why: String| {
        Error::stop(
            format!("manifest {url} cannot be read: {why}"),
            "put it back, or have another engine rewrite the table's manifests",
        )
    };
    let one = |value: apache_avro::AvroResult<Value>| {
        let value = value.map_err(|_| damaged("it is damaged".into()))?;
        read(Decoded(&value)).ok_or_else(|| damaged("a field is missing, or has an unknown type".into()))
    };
    Reader::new(bytes).map_err(|error| damaged(error.to_string()))?.map(one).collect()
}

impl<'a> Decoded<'a> {
    fn of(value: &'a Value) -> Self {
        Self(if let Value::Union(_, inner) = value { inner } else { value })
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        let fields = if let Value::Record(fields) = self.0 { &fields[..] } else { &[] };
        fields.iter().map(|(name, value)| (name.as_str(), Self::of(value)))
    }

    pub fn get(self, name: &str) -> Self {
        self.fields().find(|(own, _)| *own == name).map_or(Self(&Value::Null), |(_, value)| value)
    }

    pub fn long(self) -> Option<i64> {
        match *self.0 {
            Value::Boolean(it) => Some(it.into()),
            Value::Int(it) | Value::Date(it) => Some(it.into()),
            Value::Long(it) | Value::TimestampMicros(it) | Value::LocalTimestampMicros(it) => Some(it),
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Value::String(text) = self.0 { Some(text) } else { None }
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        match self.0 {
            Value::Bytes(bytes) | Value::Fixed(_, bytes) => Some(bytes),
            Value::Uuid(uuid) => Some(uuid.as_bytes()),
            _ => self.text().map(str::as_bytes),
        }
    }

    pub fn items(self) -> Option<impl Iterator<Item = Self> + Clone> {
        if let Value::Array(items) = self.0 { Some(items.iter().map(Self::of)) } else { None }
    }

    /// Adds it to a record.
    pub fn push_to(self, out: &mut Vec<u8>) -> Option<()> {
        match (self.0, self.long()) {
            (_, Some(number)) => record::push_int(out, number),
            (Value::Null, _) => record::push(out, Slot::Null),
            (Value::Float(it), _) => record::push(out, Slot::Value(&f64::from(*it).to_le_bytes())),
            (Value::Double(it), _) => record::push(out, Slot::Value(&it.to_le_bytes())),
            (Value::Decimal(it), _) => {
                record::push(out, Slot::Value(&record::decimal_from_bytes(&Vec::try_from(it).ok()?)?.to_le_bytes()));
            }
            _ => record::push(out, Slot::Value(self.bytes()?)),
        }
        Some(())
    }
}
