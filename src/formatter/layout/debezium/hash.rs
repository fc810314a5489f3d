//! The salted hashes that Debezium puts in the place of a column's values.

use openssl::hash::{MessageDigest, hash};

use super::schema::Datum;
use crate::config::{ColumnHash, HashAlgorithm};

pub struct Hash {
    rule: ColumnHash,
    /// The most digits that the column holds.
    length: Option<usize>,
}

impl Hash {
    pub fn new(rule: &ColumnHash, length: Option<usize>) -> Self {
        Self { rule: rule.clone(), length: length.filter(|&length| length > 0) }
    }

    pub fn of(&self, datum: &Datum) -> Datum<'static> {
        let Datum::Text(text) = datum.own() else { return Datum::Null };
        let mut input = self.rule.salt.expose().as_bytes().to_vec();
        if self.rule.serialized {
            serialize(&String::from_utf8_lossy(text), &mut input)
        } else {
            input.extend_from_slice(text)
        }
        let algorithm = match self.rule.algorithm {
            HashAlgorithm::Md5 => MessageDigest::md5(),
            HashAlgorithm::Sha1 => MessageDigest::sha1(),
            HashAlgorithm::Sha224 => MessageDigest::sha224(),
            HashAlgorithm::Sha256 => MessageDigest::sha256(),
            HashAlgorithm::Sha384 => MessageDigest::sha384(),
            HashAlgorithm::Sha512 => MessageDigest::sha512(),
        };
        let mut digits = hex::encode(hash(algorithm, &input).expect("OpenSSL has this hash"));
        digits.truncate(self.length.unwrap_or(usize::MAX));
        Datum::text(digits)
    }
}

/// As an `ObjectOutputStream` writes a string: a head, a length, and each UTF-16 unit by itself in UTF-8.
fn serialize(text: &str, out: &mut Vec<u8>) {
    let mut bytes = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => bytes.push(unit as u8),
            ..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, tail(0)]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    out.extend([0xac, 0xed, 0, 5]);
    match u16::try_from(bytes.len()) {
        Ok(length) => out.extend([0x74].into_iter().chain(length.to_be_bytes())),
        Err(_) => out.extend([0x7c].into_iter().chain((bytes.len() as u64).to_be_bytes())),
    }
    out.append(&mut bytes);
}
