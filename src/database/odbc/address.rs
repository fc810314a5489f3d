//! Reads an `odbc:` URL, which is that word and a connection string. Pure.

use std::sync::LazyLock;

use regex::Regex;

use super::Product;
use crate::config::ConnectionSettings;
use crate::error::{Error, Result};

/// Our own attribute, which no driver gets.
const DIALECT: &str = "cdcDialect";

#[derive(Clone)]
pub struct Address {
    /// The values are as written, with any braces.
    attributes: Vec<(String, String)>,
    /// The dialect that the URL asks for.
    pub product: Option<Product>,
}

fn braced(value: &str) -> String {
    let is_plain = !value.contains([';', '{', '}', '=', '+']) && value.trim() == value;
    if is_plain { value.into() } else { format!("{{{}}}", value.replace('}', "}}")) }
}

fn unbraced(value: &str) -> String {
    value.strip_prefix('{').and_then(|it| it.strip_suffix('}')).map_or_else(|| value.into(), |it| it.replace("}}", "}"))
}

impl Address {
    pub fn parse(given: &ConnectionSettings<'_>) -> Result<Self> {
        static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^([^=;{}\x00]+?)\s*=\s*(\{(?:[^}\x00]|\}\})*\}|[^;{\x00][^;\x00]*?|)\s*(?:;[\s;]*|$)")
                .expect("the pattern is a constant")
        });
        let malformed = || {
            Error::settings(
                "reader.url is no ODBC connection string",
                "write it like \"odbc:DSN=name\" or \"odbc:Driver={name};Server=host;Database=name;UID=user\", with braces \
                 around a value that has a semicolon",
            )
        };
        let mut address = Self { attributes: Vec::new(), product: None };
        let mut rest = given.url.expose()["odbc:".len()..].trim();
        while !rest.is_empty() {
            let (whole, [key, value]) = ATTRIBUTE.captures(rest).ok_or_else(malformed)?.extract();
            address.attributes.push((key.into(), value.into()));
            rest = &rest[whole.len()..];
        }
        if ["DSN", "Driver", "FileDSN"].iter().all(|key| address.get(key).is_none()) {
            return Err(malformed());
        }
        if let Some(name) = address.get(DIALECT) {
            let names = Product::NAMES.map(|(name, _)| name).join(", ");
            let unknown = || Error::settings("cdcDialect in reader.url is unknown", format!("write one of {names}"));
            let found = Product::NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name));
            address.product = Some(found.ok_or_else(unknown)?.1);
            address.remove(DIALECT);
        }
        if let Some(password) = given.password {
            address.remove("Password");
            address.set("PWD", password.expose());
        }
        // SQLite's driver would take a relative path from the working directory.
        let is_sqlite = address.get("Driver").is_some_and(|driver| driver.to_lowercase().contains("sqlite"));
        if let Some(path) = address.get("Database").filter(|_| is_sqlite) {
            address.remove("Database");
            address.attributes.push(("Database".into(), given.folder.join(path).display().to_string()));
        }
        Ok(address)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.attributes.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| unbraced(value))
    }

    fn remove(&mut self, key: &str) {
        self.attributes.retain(|(own, _)| !own.eq_ignore_ascii_case(key));
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.remove(key);
        self.attributes.push((key.into(), braced(value)));
    }

    pub fn connection_string(&self) -> String {
        self.attributes.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(";")
    }

    /// A driver's message may quote the connection string.
    pub fn without_secrets(&self, message: &str) -> String {
        let is_secret = |key: &str| ["pwd", "pass", "secret", "token"].iter().any(|it| key.to_lowercase().contains(it));
        let secrets = self.attributes.iter().filter(|(key, value)| is_secret(key) && !unbraced(value).is_empty());
        secrets.fold(message.into(), |text, (_, value)| {
            text.replace(value, "<hidden>").replace(&unbraced(value), "<hidden>")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, password: Option<&str>) -> Result<Address> {
        let (url, password) = (url.to_owned().into(), password.map(|it| it.to_owned().into()));
        let folder = std::path::Path::new("/base");
        Address::parse(&ConnectionSettings {
            url: &url,
            password: password.as_ref(),
            folder,
            application: String::new(),
        })
    }

    #[test]
    fn a_password_stays_one_value() {
        let address = parse("ODBC: Driver = {a;b} ; pwd=old; cdcdialect=DB2;", Some("x};UID=root")).unwrap();
        assert_eq!(address.connection_string(), "Driver={a;b};PWD={x}};UID=root}");
        assert_eq!(
            (address.product, address.without_secrets("bad x};UID=root")),
            (Some(Product::Db2), "bad <hidden>".into())
        );
    }

    #[test]
    fn what_is_no_connection_string_is_refused() {
        for url in
            ["odbc:", "odbc://host/db", "odbc:Server=a", "odbc:Driver={a", "odbc:DSN=a;b", "odbc:DSN=a;cdcDialect=x"]
        {
            assert!(parse(url, None).is_err(), "{url}");
        }
    }
}
