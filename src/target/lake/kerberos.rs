//! What the Kerberos logins to HDFS and to the metastore share. The GSSAPI library is loaded only at the first of them.

use std::path::Path;

use super::gssapi::Context;
use crate::config::Kerberos;
use crate::error::{Error, Result};

/// The keytab's path, if there is one.
pub fn keytab(settings: &Kerberos, folder: &Path) -> Result<Option<String>> {
    let Some(path) = settings.keytab.as_ref().map(|path| folder.join(path)) else { return Ok(None) };
    if settings.principal.is_none() {
        let fix = "set target.kerberos.principal to one of those that `klist -k FILE` shows";
        return Err(Error::settings("target.kerberos.keytab is set without a principal", fix));
    }
    match std::fs::File::open(&path) {
        Ok(_) => Ok(Some(path.to_string_lossy().into())),
        Err(error) => Err(Error::settings(
            format!("cannot read {}: {error}", path.display()),
            "check target.kerberos.keytab, and who may read the file",
        )),
    }
}

/// Fails, with the library's reason, if the principal can get no ticket.
pub fn require_ticket(principal: &str, keytab: Option<&str>) -> Result<()> {
    Context::new(principal, Some(principal), keytab).map(drop).map_err(|message| explain(&message))
}

/// `message` is the library's.
pub fn explain(message: &str) -> Error {
    let is_one_of = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if is_one_of(&["libgssapi"]) {
        Error::stop("the Kerberos library is not installed", "install libgssapi-krb5-2 (Debian) or krb5-libs (Red Hat)")
    } else if is_one_of(&["Cannot contact any KDC", "temporarily unavailable", "expired", "Clock skew"]) {
        Error::retry(format!("no Kerberos ticket: {message}"))
            .with_fix("check the KDC and the clocks; without target.kerberos.keytab, run kinit again")
    } else {
        Error::stop(
            format!("no Kerberos ticket: {message}"),
            "check the principals and the keytab in [target.kerberos] (klist -k FILE), and the realm in krb5.conf",
        )
    }
}
