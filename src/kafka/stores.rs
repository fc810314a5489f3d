//! Turns Java's key stores and trust stores into PEM, in memory. The content tells the format, as it does in Java.

use std::fs::File;
use std::io::Read;

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;
use openssl::x509::X509;
use regex::{Captures, Regex};

use super::jks;
use crate::error::{Error, Result};

const LIMIT: u64 = 4 << 20;

/// A client's private key and its certificates, as PEM.
pub struct Identity {
    pub key: String,
    pub chain: String,
}

/// The authorities of a trust store, as PEM.
pub fn trusted(path: &str, password: Option<&str>) -> Result<String> {
    let store = Store::open("ssl.truststore", path, password)?;
    let certificates = match store.format()? {
        Format::Jks(found) => {
            let own = found.keys.iter().filter_map(|(_, chain)| chain.first());
            found.trusted.iter().chain(own).map(|der| X509::from_der(der)).collect()
        }
        Format::Pkcs12(_, certificates) => Ok(certificates),
        Format::Pem(text) => X509::stack_from_pem(text.as_bytes()),
    };
    store.certificates(certificates)
}

/// The first key of a key store.
pub fn identity(path: &str, password: Option<&str>, key_password: Option<&str>) -> Result<Identity> {
    let store = Store::open("ssl.keystore", path, password)?;
    let key_password = key_password.or(password).unwrap_or_default();
    let no_key = || store.refuse("holds no private key", "name the store with this client's key, not the trust store");
    let locked = || store.refuse("has a key that the password does not open", "correct ssl.key.password");
    let (key, chain) = match store.format()? {
        Format::Jks(found) => {
            let (key, chain) = found.keys.first().ok_or_else(no_key)?;
            let key = jks::decrypt(key, key_password).ok_or_else(locked)?;
            (PKey::private_key_from_pkcs8(&key), chain.iter().map(|der| X509::from_der(der)).collect())
        }
        Format::Pkcs12(key, certificates) => (Ok(key.ok_or_else(no_key)?), Ok(certificates)),
        Format::Pem(text) if !text.contains("PRIVATE KEY-----") => return Err(no_key()),
        Format::Pem(text) => (
            PKey::private_key_from_pem_passphrase(text.as_bytes(), key_password.replace('\0', "").as_bytes()),
            X509::stack_from_pem(text.as_bytes()),
        ),
    };
    let key = key.and_then(|key| key.private_key_to_pem_pkcs8()).map_err(|_| locked())?;
    Ok(Identity { key: String::from_utf8_lossy(&key).into(), chain: store.certificates(chain)? })
}

/// Puts back the line breaks that PEM loses in a properties file. OpenSSL needs them, and Java does not.
pub fn unfold(pem: &str) -> String {
    let block = Regex::new(r"(-----BEGIN [A-Z0-9 ]+-----)([A-Za-z0-9+/=\s]+)(-----END [A-Z0-9 ]+-----)");
    let unfolded = block.expect("a pattern").replace_all(pem, |found: &Captures| {
        let body: String = found[2].split_whitespace().collect();
        let lines: Vec<_> = body.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        format!("\n{}\n{}\n{}\n", &found[1], lines.join("\n"), &found[3])
    });
    unfolded.into()
}

struct Store<'a> {
    /// What its properties' names begin with.
    family: &'static str,
    path: &'a str,
    password: Option<&'a str>,
    bytes: Vec<u8>,
}

enum Format<'a> {
    Jks(jks::Jks<'a>),
    /// The key's own certificate comes first.
    Pkcs12(Option<PKey<Private>>, Vec<X509>),
    Pem(String),
}

impl<'a> Store<'a> {
    fn open(family: &'static str, path: &'a str, password: Option<&'a str>) -> Result<Self> {
        let mut this = Self { family, path, password, bytes: Vec::new() };
        match File::open(path).and_then(|file| file.take(LIMIT + 1).read_to_end(&mut this.bytes)) {
            Ok(size) if size as u64 > LIMIT => {
                Err(this.refuse("is larger than 4 MiB", "check that it is the right file"))
            }
            Ok(_) => Ok(this),
            Err(error) => Err(this.refuse(&format!("cannot be read: {error}"), "check the path, and who may read it")),
        }
    }

    fn refuse(&self, why: &str, fix: &str) -> Error {
        Error::settings(format!("{}.location: {} {why}", self.family, self.path), fix)
    }

    fn format(&self) -> Result<Format<'_>> {
        let locked = || {
            let why = if self.password.is_some() { "has another password, or is damaged" } else { "needs a password" };
            self.refuse(why, &format!("set {}.password to the store's password", self.family))
        };
        let unknown = || {
            let fix =
                "check that it is the right file, or convert it with keytool -importkeystore -deststoretype PKCS12";
            self.refuse("is not a whole JKS, PKCS12 or PEM file", fix)
        };
        if self.bytes.starts_with(jks::MAGIC) {
            if self.password.is_some_and(|password| !jks::is_sealed_with(&self.bytes, password)) {
                return Err(locked());
            }
            return jks::parse(&self.bytes).map(Format::Jks).ok_or_else(unknown);
        }
        if let Ok(archive) = Pkcs12::from_der(&self.bytes) {
            let password = Some(self.password.unwrap_or_default()).filter(|text| !text.contains('\0'));
            let password = password.ok_or_else(locked)?;
            let parsed = archive.parse2(password).or_else(|_| {
                // Java 8 encrypts certificates with RC2.
                let _old_ciphers = Provider::try_load(None, "legacy", true);
                archive.parse2(password)
            });
            let parsed = parsed.map_err(|_| locked())?;
            let certificates = parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten());
            return Ok(Format::Pkcs12(parsed.pkey, certificates.collect()));
        }
        let text = String::from_utf8_lossy(&self.bytes);
        if text.contains("-----BEGIN ") { Ok(Format::Pem(unfold(&text))) } else { Err(unknown()) }
    }

    fn certificates(&self, found: Result<Vec<X509>, ErrorStack>) -> Result<String> {
        match found.and_then(|found| found.iter().map(|one| one.to_pem()).collect::<Result<Vec<_>, _>>()) {
            Ok(pems) if !pems.is_empty() => Ok(String::from_utf8_lossy(&pems.concat()).into()),
            _ => Err(self.refuse("holds no readable certificate", "see what it holds with keytool -list")),
        }
    }
}
