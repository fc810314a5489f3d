//! The HTTP port's certificate, which may be renewed while the port is open.

use std::path::PathBuf;
use std::time::SystemTime;

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslAcceptor, SslMethod};

use crate::config::{self, Http};
use crate::error::{Error, Result};

/// The chain and the key.
type Files = [PathBuf; 2];

pub struct Tls {
    files: Files,
    changed: [Option<SystemTime>; 2],
    acceptor: SslAcceptor,
}

impl Tls {
    pub fn load(settings: &Http) -> Result<Option<Self>> {
        let Some(files) = settings.cert_file.clone().zip(settings.key_file.clone()).map(Files::from) else {
            return Ok(None);
        };
        Ok(Some(Self { changed: changed(&files), acceptor: acceptor(&files)?, files }))
    }

    pub fn session(&mut self) -> Result<Ssl, ErrorStack> {
        let now = changed(&self.files);
        if std::mem::replace(&mut self.changed, now) != now {
            match acceptor(&self.files) {
                Ok(renewed) => self.acceptor = renewed,
                Err(error) => tracing::warn!("{}; going on with the certificate from before", error.cause),
            }
        }
        Ssl::new(self.acceptor.context())
    }
}

fn changed(files: &Files) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| file.metadata().and_then(|about| about.modified()).ok())
}

fn acceptor([chain, key]: &Files) -> Result<SslAcceptor> {
    const FIX: &str = "set http.cert_file and http.key_file to a certificate and its key, as PEM with no password";
    let unusable = |file: &PathBuf, why: &str| Error::settings(format!("{} {why}", file.display()), FIX);
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())
        .map_err(|error| Error::settings(format!("cannot set up TLS: {error}"), "check OpenSSL's configuration"))?;
    builder.set_certificate_chain_file(chain).map_err(|_| unusable(chain, "is no readable certificate"))?;
    let private = PKey::private_key_from_pem_passphrase(config::read_text(key, FIX)?.as_bytes(), b"");
    let private = private.map_err(|_| unusable(key, "holds no readable private key"))?;
    let fits = builder.set_private_key(&private).and_then(|()| builder.check_private_key());
    fits.map_err(|_| unusable(key, "is not the key of http.cert_file"))?;
    Ok(builder.build())
}
