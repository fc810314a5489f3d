//! A row with typed values, as bytes, on its way into a file or out of one. It is never stored beyond a run. Pure.
//!
//! Each cell is a length and a value. Booleans, integers, days and microseconds are an `i64`, both floats an `f64`, and decimals
//! an `i128`, so that widening a column changes no cell. A list's value is its elements' cells.

const NULL: u32 = u32::MAX;
const ABSENT: u32 = u32::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot<'a> {
    Null,
    /// The message lacked the value. Unless it is carried forward from the old row, it counts as NULL.
    Absent,
    Value(&'a [u8]),
}

impl<'a> Slot<'a> {
    #[inline]
    pub fn value(self) -> Option<&'a [u8]> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

#[inline]
pub fn push(record: &mut Vec<u8>, slot: Slot<'_>) {
    let (head, value) = match slot {
        Slot::Null => (NULL, &[][..]),
        Slot::Absent => (ABSENT, &[][..]),
        Slot::Value(value) => (value.len() as u32, value),
    };
    record.extend_from_slice(&head.to_le_bytes());
    record.extend_from_slice(value);
}

#[inline]
pub fn push_int(record: &mut Vec<u8>, number: i64) {
    push(record, Slot::Value(&number.to_le_bytes()));
}

/// Adds the value that `write` appends.
#[inline]
pub fn push_with<T>(record: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = record.len();
    record.extend_from_slice(&[0; 4]);
    let outcome = write(record);
    let length = (record.len() - start - 4) as u32;
    record[start..start + 4].copy_from_slice(&length.to_le_bytes());
    outcome
}

#[inline]
pub fn slots(mut record: &[u8]) -> impl Iterator<Item = Slot<'_>> + Clone {
    std::iter::from_fn(move || {
        let (head, rest) = record.split_first_chunk()?;
        record = rest;
        Some(match u32::from_le_bytes(*head) {
            NULL => Slot::Null,
            ABSENT => Slot::Absent,
            length => Slot::Value(record.split_off(..length as usize)?),
        })
    })
}

pub fn slot(record: &[u8], place: usize) -> Slot<'_> {
    slots(record).nth(place).unwrap_or(Slot::Null)
}

/// The record with the values of `earlier` where it has none.
pub fn over(record: &[u8], earlier: &[u8]) -> Vec<u8> {
    let mut merged = Vec::with_capacity(record.len() + earlier.len());
    slots(record)
        .zip(slots(earlier))
        .for_each(|(own, old)| push(&mut merged, if own == Slot::Absent { old } else { own }));
    merged
}

#[inline]
pub fn int(value: &[u8]) -> i64 {
    i64::from_le_bytes(value.try_into().expect("the field has this type"))
}

#[inline]
pub fn float(value: &[u8]) -> f64 {
    f64::from_bits(int(value) as u64)
}

#[inline]
pub fn decimal(value: &[u8]) -> i128 {
    i128::from_le_bytes(value.try_into().expect("the field has this type"))
}

/// From big-endian two's complement, as Parquet, Avro and Iceberg have it.
pub fn decimal_from_bytes(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 16];
    wide[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

/// The shortest such form.
pub fn decimal_bytes(number: i128) -> Vec<u8> {
    let spare = (if number < 0 { number.leading_ones() } else { number.leading_zeros() } - 1) / 8;
    number.to_be_bytes()[spare as usize..].into()
}
