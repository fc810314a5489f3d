//! The keys that make `reader.url`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Class;
use crate::config::import::Import;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const IN_PARAMETER: &AsciiSet = &RESERVED.remove(b'/');
/// The words of the MySQL connector, and then those of the MariaDB connector.
const MYSQL_TLS: [(&str, &str); 9] = [
    ("disabled", "DISABLED"),
    ("preferred", "PREFERRED"),
    ("required", "REQUIRED"),
    ("verify_ca", "VERIFY_CA"),
    ("verify_identity", "VERIFY_IDENTITY"),
    ("disable", "DISABLED"),
    ("trust", "REQUIRED"),
    ("verify-ca", "VERIFY_CA"),
    ("verify-full", "VERIFY_IDENTITY"),
];

pub fn translate(import: &mut Import, class: Class) {
    let Some(host) = import.take("database.hostname") else {
        // `reader.url` may be given in its place, and is missed if it is not.
        let keys = ["port", "user", "password", "dbname"].map(|key| format!("database.{key}"));
        for entry in import.take_where(|key| keys.iter().any(|known| known == key) || key.starts_with("database.ssl")) {
            import.warn(&entry, "database.hostname is not set");
        }
        return;
    };
    let mut parts = Vec::new();
    let mut part = |import: &mut Import, key: &str, reserved| {
        let entry = import.take(key)?;
        let text = utf8_percent_encode(&entry.value, reserved).to_string();
        parts.push(entry);
        Some(text)
    };
    let user = part(import, "database.user", RESERVED).unwrap_or_default();
    let password = part(import, "database.password", RESERVED).map(|password| format!(":{password}"));
    let (mut name, mut query) = (None, Vec::new());
    if class == Class::Postgres {
        name = part(import, "database.dbname", RESERVED);
        if name.is_none() {
            import.require("database.dbname", "name the database");
        }
        for parameter in ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword"] {
            let value = part(import, &format!("database.{parameter}"), IN_PARAMETER);
            let value = value.map(|value| if parameter == "sslmode" { value.to_lowercase() } else { value });
            query.extend(value.map(|value| format!("{}{parameter}={value}", if query.is_empty() { '?' } else { '&' })));
        }
    } else if let Some(entry) = import.take("database.ssl.mode")
        && let Some(mode) = import.word(&entry, &MYSQL_TLS)
    {
        query.push(format!("?ssl-mode={mode}"));
        parts.push(entry);
    }
    let (scheme, usual_port) = match class {
        Class::Postgres => ("postgres", 5432),
        Class::Mysql => ("mysql", 3306),
        Class::Mariadb => ("mariadb", 3306),
    };
    let port = import.take_number("database.port", 1..=65_535);
    let number = port.as_ref().map_or(usual_port, |(_, number)| *number);
    let server = |host: &str| match host.matches(':').count() {
        0 => format!("{}:{number}", utf8_percent_encode(host, RESERVED)),
        _ if host.ends_with(']') => format!("{host}:{number}"),
        2.. if !host.starts_with('[') => format!("[{host}]:{number}"),
        _ => host.into(),
    };
    let servers = host.items().map(server).collect::<Vec<_>>().join(",");
    let (password, name) = (password.unwrap_or_default(), name.unwrap_or_default());
    import.honour(&host, "reader.url", format!("{scheme}://{user}{password}@{servers}/{name}{}", query.concat()));
    parts.iter().chain(port.iter().map(|(entry, _)| entry)).for_each(|entry| import.honoured(entry, "reader.url"));
}
