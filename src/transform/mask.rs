//! What is published in the place of a masked value.

use openssl::sha::{Sha256, sha256};

use crate::config::{self, Secret};
use crate::model::Value;

/// In hexadecimal.
pub type Digest = [u8; 64];

pub enum Mask {
    Hash(Box<Hmac>),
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
                Self::Hash(Box::new(Hmac::new(secret.as_bytes())))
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
        hex::encode_to_slice(keyed.of(text), &mut digest).expect("32 bytes are 64 digits");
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

/// HMAC-SHA-256 (RFC 2104) with the key already hashed in. OpenSSL's own allocates for each value.
pub struct Hmac {
    inner: Sha256,
    outer: Sha256,
}

impl Hmac {
    fn new(key: &[u8]) -> Self {
        let mut block = [0; 64];
        let key = if key.len() > block.len() { &sha256(key) } else { key };
        block[..key.len()].copy_from_slice(key);
        let [inner, outer] = [0x36, 0x5c].map(|pad| fed(&Sha256::new(), &block.map(|byte| byte ^ pad)));
        Self { inner, outer }
    }

    fn of(&self, text: &[u8]) -> [u8; 32] {
        fed(&self.outer, &fed(&self.inner, text).finish()).finish()
    }
}

fn fed(hash: &Sha256, bytes: &[u8]) -> Sha256 {
    let mut hash = hash.clone();
    hash.update(bytes);
    hash
}

#[cfg(test)]
mod tests {
    use openssl::hash::MessageDigest;
    use openssl::pkey::PKey;
    use openssl::sign::Signer;

    use super::*;

    #[test]
    fn the_hash_is_openssls_hmac_for_keys_around_the_block_size() {
        for length in [1, 63, 64, 65, 200] {
            let key: Vec<u8> = (0..length).collect();
            let secret = PKey::hmac(&key).unwrap();
            let mut signer = Signer::new(MessageDigest::sha256(), &secret).unwrap();
            assert_eq!(Hmac::new(&key).of(b"value")[..], signer.sign_oneshot_to_vec(b"value").unwrap());
        }
    }
}
