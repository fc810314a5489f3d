//! What is published in the place of a masked value.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::config::{self, Secret};
use crate::model::Value;

/// In hexadecimal.
pub type Digest = [u8; 64];

pub enum Mask {
    Hash(Box<Hmac<Sha256>>),
    Null,
    Text(String),
    Keep(usize),
}

impl Mask {
    /// None for a hash without a secret.
    pub fn new(mask: &config::Mask, secret: Option<&Secret>) -> Option<Self> {
        Some(match mask {
            config::Mask::Hash => {
                let secret = secret.map(Secret::expose).filter(|secret| !secret.is_empty())?;
                Self::Hash(Box::new(Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length")))
            }
            config::Mask::Null => Self::Null,
            config::Mask::Text(text) => Self::Text(text.clone()),
            config::Mask::Keep(characters) => Self::Keep(*characters),
        })
    }

    /// The text that `apply` will want to borrow for this value, if any.
    pub fn digest(&self, value: Value) -> Option<Digest> {
        let (Self::Hash(keyed), Value::Text(text)) = (self, value) else { return None };
        let mut digest = [0; 64];
        let mac = Hmac::clone(keyed).chain_update(text).finalize().into_bytes();
        hex::encode_to_slice(mac, &mut digest).expect("32 bytes are 64 digits");
        Some(digest)
    }

    /// `digests` yields what `digest` gave for the same values in the same order.
    pub fn apply<'a>(&'a self, value: Value<'a>, digests: &mut impl Iterator<Item = &'a Digest>) -> Value<'a> {
        match (self, value) {
            (Self::Null, _) => Value::Null,
            (_, Value::Null | Value::Absent) => value,
            (Self::Hash(_), _) => Value::Text(digests.next().expect("each hashed value has its digest")),
            (Self::Text(text), _) => Value::Text(text.as_bytes()),
            (Self::Keep(characters), Value::Text(text)) => {
                let mut starts = (0..text.len()).filter(|&at| text[at] & 0xc0 != 0x80);
                Value::Text(&text[..starts.nth(*characters).unwrap_or(text.len())])
            }
        }
    }
}
