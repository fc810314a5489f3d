//! The names of the tables whose states have been forgotten, as a Bloom filter. A stored format.
//!
//! Invariant: a name that was inserted is always found. Another name may be found too, which costs its table a truncate
//! that it did not need. The size is fixed, so that happens more often as the filter fills.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::TableName;

/// A bit for each value of a `u16`.
const BYTES: usize = 1 << 13;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Forgotten(Option<Box<[u8; BYTES]>>);

impl Forgotten {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn insert(&mut self, table: &TableName) {
        let bytes = self.0.get_or_insert_with(|| Box::new([0; BYTES]));
        bits(table).into_iter().for_each(|(place, bit)| bytes[place] |= bit);
    }

    pub fn may_contain(&self, table: &TableName) -> bool {
        self.0.as_ref().is_some_and(|bytes| bits(table).into_iter().all(|(place, bit)| bytes[place] & bit != 0))
    }
}

fn bits(table: &TableName) -> [(usize, u8); 4] {
    let digest = Sha256::digest(format!("{}\0{}", table.schema, table.table));
    [0, 2, 4, 6].map(|at| u16::from_be_bytes([digest[at], digest[at + 1]])).map(|n| (usize::from(n / 8), 1 << (n % 8)))
}

impl TryFrom<String> for Forgotten {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = STANDARD.decode(text).ok().and_then(|bytes| bytes.into_boxed_slice().try_into().ok());
        bytes.map(|bytes| Self(Some(bytes))).ok_or("not a filter of names")
    }
}

impl From<Forgotten> for String {
    fn from(forgotten: Forgotten) -> Self {
        STANDARD.encode(*forgotten.0.unwrap_or_else(|| Box::new([0; BYTES])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_found_again_after_storing_and_few_others_are() {
        let (name, mut filter) = (|number: u32| TableName::new("public", format!("t{number}")), Forgotten::default());
        (0..5000).for_each(|number| filter.insert(&name(number)));
        let stored = Forgotten::try_from(String::from(filter)).unwrap();
        assert!((0..5000).all(|number| stored.may_contain(&name(number))));
        assert!((5000..15_000).filter(|&number| stored.may_contain(&name(number))).count() < 100);
        assert!(Forgotten::try_from("AAAA".to_owned()).is_err());
    }

    #[test]
    fn a_name_keeps_its_bits_in_every_release() {
        assert_eq!(bits(&TableName::new("public", "orders")), [(4308, 2), (7911, 2), (7937, 2), (171, 16)]);
    }
}
