//! The hashes with which requests are signed, from OpenSSL, so that the program needs no second library for them.

use object_store::client::{CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm};
use object_store::{Error, Result};
use openssl::hash::{Hasher, MessageDigest};
use openssl::pkey::PKey;

#[derive(Debug)]
pub struct OpenSsl;

impl CryptoProvider for OpenSsl {
    fn digest(&self, algorithm: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        let hasher = Hasher::new(digest_of(algorithm)?).map_err(failed)?;
        Ok(Box::new(Digest { hasher, failure: None, sum: vec![] }))
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        Ok(Box::new(Hmac { digest: digest_of(algorithm)?, secret: secret.into(), text: vec![], sum: vec![] }))
    }

    fn sign(&self, _: SigningAlgorithm, _: &[u8]) -> Result<Box<dyn Signer>> {
        Err(Error::NotSupported { source: "S3 needs no RSA signatures".into() })
    }
}

fn digest_of(algorithm: DigestAlgorithm) -> Result<MessageDigest> {
    match algorithm {
        DigestAlgorithm::Sha256 => Ok(MessageDigest::sha256()),
        other => Err(Error::NotSupported { source: format!("the hash {other:?}").into() }),
    }
}

fn failed(error: openssl::error::ErrorStack) -> Error {
    Error::Generic { store: "OpenSSL", source: error.into() }
}

struct Digest {
    hasher: Hasher,
    failure: Option<openssl::error::ErrorStack>,
    sum: Vec<u8>,
}

impl DigestContext for Digest {
    fn update(&mut self, data: &[u8]) {
        self.failure = self.failure.take().or_else(|| self.hasher.update(data).err());
    }

    fn finish(&mut self) -> Result<&[u8]> {
        self.sum = self.failure.take().map_or_else(|| self.hasher.finish(), Err).map_err(failed)?.to_vec();
        Ok(&self.sum)
    }
}

struct Hmac {
    digest: MessageDigest,
    secret: Vec<u8>,
    text: Vec<u8>,
    sum: Vec<u8>,
}

impl HmacContext for Hmac {
    fn update(&mut self, data: &[u8]) {
        self.text.extend_from_slice(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        let key = PKey::hmac(&self.secret).map_err(failed)?;
        let mut signer = openssl::sign::Signer::new(self.digest, &key).map_err(failed)?;
        self.sum = signer.sign_oneshot_to_vec(&self.text).map_err(failed)?;
        Ok(&self.sum)
    }
}
