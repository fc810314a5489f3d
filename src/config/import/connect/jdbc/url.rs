//! Turns a JDBC URL, with the `connection.` keys beside it, into one of ours.

use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;

use crate::config::import::{Entry, Import};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Properties of Java's drivers that change no value, and no login.
const IDLE: &str = "applicationname autoreconnect allowmultiqueries allowpublickeyretrieval cacheprepstmts characterencoding \
    connecttimeout defaultrowfetchsize logintimeout nullcatalogmeanscurrent preparethreshold rewritebatchedinserts \
    rewritebatchedstatements sockettimeout stringtype tcpkeepalive usecursorfetch useserverprepstmts useunicode";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Server {
    Postgres,
    Mysql,
    Oracle,
    Mssql,
    Db2,
    #[default]
    Other,
}

#[derive(Default)]
pub struct Connection {
    pub server: Server,
    pub database: String,
    /// PostgreSQL's `currentSchema`.
    pub schema: Option<String>,
}

/// Those of the URL and of the keys, by their names in lower case. Each is taken out when it is translated.
struct Properties(Vec<(String, String, Entry)>);

impl Properties {
    fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |(own, ..)| own == name).last().map(|(_, value, _)| value)
    }

    fn is(&mut self, name: &str, word: &str) -> bool {
        self.take(name).is_some_and(|value| value.trim().eq_ignore_ascii_case(word))
    }
}

fn braced(value: &str) -> String {
    if value.contains([';', '{', '}', '=']) { format!("{{{}}}", value.replace('}', "}}")) } else { value.into() }
}

/// `section` is `reader` or `target`.
pub fn translate(import: &mut Import, section: &str) -> Connection {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?is)^jdbc:(?:jtds:)?(\w+):(?:thin:(?:([^/@]*)/(.*))?@)?(?://)?(.*)$")
            .expect("the pattern is a constant")
    });
    let (setting, url) = (format!("{section}.url"), import.take("connection.url"));
    let mut keys = Vec::from_iter(import.take_any(&["connection.user", "connection.username"]));
    if let Some(password) = import.take("connection.password") {
        import.honour(&password, &format!("{section}.password"), &*password.value);
    }
    let parts = url.as_ref().and_then(|url| PARTS.captures(url.value.trim()));
    let (Some(url), Some(parts)) = (&url, parts) else {
        url.iter().for_each(|url| {
            import.refuse(url, "it is no JDBC URL", "write it like jdbc:postgresql://host:5432/database")
        });
        keys.iter().for_each(|entry| import.warn(entry, "connection.url is not set"));
        return Connection::default();
    };
    let (scheme, rest) = (parts[1].to_lowercase(), &parts[4]);
    let (place, mut properties) = split(&scheme, rest, url);
    let login = [("user", parts.get(2)), ("password", parts.get(3))];
    properties
        .0
        .extend(login.into_iter().filter_map(|(name, value)| Some((name.into(), value?.as_str().into(), url.clone()))));
    let is_ours =
        |key: &str| ["attempts", "backoff.ms", "pool.", "provider", "restart."].iter().any(|it| key.starts_with(it));
    keys.extend(import.take_where(|key| key.strip_prefix("connection.").is_some_and(|key| !is_ours(key))));
    for entry in &keys {
        let name = entry.key["connection.".len()..].to_lowercase().replace("username", "user");
        properties.0.push((name, entry.value.clone(), entry.clone()));
    }
    let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
    let mut connection =
        Connection { database: percent_decode_str(database).decode_utf8_lossy().into(), ..Connection::default() };
    let ours = match &*scheme {
        "postgresql" | "mysql" | "mariadb" => {
            let is_local = !url.value.contains("://");
            let (hosts, database) = if is_local { ("localhost", place.trim_matches('/')) } else { (hosts, database) };
            connection.server = if scheme == "postgresql" { Server::Postgres } else { Server::Mysql };
            if let Some(path) = properties.take("currentschema") {
                connection.schema = path.split(',').next().map(|first| first.trim().into());
                if section == "reader" {
                    let (path, others) = (path.replace('\\', "\\\\").replace(' ', "\\ "), properties.take("options"));
                    let options = format!("{} -c search_path={path}", others.unwrap_or_default());
                    properties.0.push(("options".into(), options.trim_start().into(), url.clone()));
                }
            }
            native(&scheme, (hosts, database), &mut properties)
        }
        _ => through_odbc(&scheme, (place, hosts), &mut properties, &mut connection),
    };
    if ours.starts_with("odbc:DSN=") {
        let why =
            format!("the ODBC data source `{scheme}` takes the place of this driver: define it, or set {setting}");
        import.warn(&Entry { key: format!("{} (its address)", url.key), ..url.clone() }, why);
        properties.0.retain(|(.., entry)| entry != url);
    }
    import.honour(url, &setting, ours);
    keys.retain(|entry| properties.0.iter().all(|(.., left)| left != entry));
    keys.iter().for_each(|entry| import.honoured(entry, &*setting));
    for (name, value, entry) in properties.0 {
        // A name that is no plain word may be the rest of a password.
        let shown =
            if name.len() < 40 && name.chars().all(|it| it.is_ascii_alphabetic() || it == '.') { &name } else { "?" };
        let entry = if entry == *url { Entry { key: format!("{} ({shown})", entry.key), ..entry } } else { entry };
        match IDLE.split(' ').any(|idle| idle == name) {
            true => import.no_effect(&entry, "it tunes the Java driver"),
            false if name.ends_with("timezone") && value.eq_ignore_ascii_case("UTC") => {
                import.no_effect(&entry, "sessions are in UTC")
            }
            false if name.contains("ssl") || name.contains("store") => {
                import.warn(&entry, format!("TLS is set in {setting}, with certificates as PEM"));
            }
            false => import.warn(&entry, "it is a property of the Java driver, which is not used"),
        }
    }
    connection
}

/// Into where the database is, and the driver's properties.
fn split<'u>(scheme: &str, rest: &'u str, url: &Entry) -> (&'u str, Properties) {
    static BY_SEMICOLON: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([^=;]+)=\s*(?:\{((?:[^}]|\}\})*)\}|([^;]*))").expect("the pattern is a constant")
    });
    let start = match scheme {
        "sqlserver" => rest.find(';'),
        "db2" => rest.find('/').and_then(|slash| Some(slash + rest[slash..].find(':')?)),
        _ => rest.find('?'),
    };
    let (place, list) = start.map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
    let pairs: Vec<(&str, String)> = if matches!(scheme, "sqlserver" | "db2") {
        let value = |found: &regex::Captures<'_>| {
            found.get(2).map_or_else(|| found[3].trim().into(), |it| it.as_str().replace("}}", "}"))
        };
        BY_SEMICOLON.captures_iter(list).filter_map(|found| Some((found.get(1)?.as_str(), value(&found)))).collect()
    } else {
        let pairs =
            list.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "true")));
        pairs
            .map(|(name, value)| (name, percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into()))
            .collect()
    };
    (
        place,
        Properties(pairs.into_iter().map(|(name, value)| (name.trim().to_lowercase(), value, url.clone())).collect()),
    )
}

fn native(scheme: &str, (hosts, database): (&str, &str), properties: &mut Properties) -> String {
    let encoded = |text: String| utf8_percent_encode(&text, RESERVED).to_string();
    let user = properties.take("user").map(encoded).unwrap_or_default();
    let password = properties.take("password").map(|it| format!(":{}", encoded(it))).unwrap_or_default();
    let (mode, mut query) = (properties.take("sslmode").map(|it| it.trim().to_lowercase()), Vec::new());
    if scheme == "postgresql" {
        let checks_nothing = properties.is("sslfactory", "org.postgresql.ssl.NonValidatingFactory");
        let by_flag =
            properties.is("ssl", "true").then(|| if checks_nothing { "require" } else { "verify-full" }.into());
        query.extend(mode.or(by_flag).map(|mode| format!("sslmode={}", encoded(mode))));
        for name in ["sslrootcert", "sslcert", "sslkey", "sslpassword", "options"] {
            query.extend(properties.take(name).map(|value| format!("{name}={}", encoded(value))));
        }
    } else {
        let uses_tls = properties.take("usessl").map(|it| it.trim().eq_ignore_ascii_case("true"));
        let by_flags =
            match (uses_tls, properties.is("requiressl", "true"), properties.is("verifyservercertificate", "true")) {
                (Some(false), ..) => Some("disabled"),
                (.., true) => Some("verify_ca"),
                (Some(true), ..) | (_, true, _) => Some("required"),
                _ => None,
            };
        let mode = mode.as_deref().or(by_flags).map(|mode| match mode {
            "disable" => "disabled",
            "trust" => "required",
            "verify-ca" => "verify_ca",
            "verify-full" => "verify_identity",
            other => other,
        });
        query.extend(mode.map(|mode| format!("ssl-mode={}", encoded(mode.to_uppercase()))));
    }
    // PostgreSQL's driver goes by the user's name.
    let database = if database.is_empty() && scheme == "postgresql" { &*user } else { database };
    let login = if hosts.contains('@') || user.is_empty() && password.is_empty() {
        String::new()
    } else {
        format!("{user}{password}@")
    };
    format!("{scheme}://{login}{hosts}/{database}{}{}", if query.is_empty() { "" } else { "?" }, query.join("&"))
}

/// Each driver has the name that its maker's installer or manual gives it.
fn through_odbc(
    scheme: &str,
    (place, hosts): (&str, &str),
    properties: &mut Properties,
    connection: &mut Connection,
) -> String {
    let (host, port) = hosts.split_once(':').unwrap_or((hosts, ""));
    let mut attributes: Vec<(&str, String)> = match scheme {
        "sqlite" => return format!("odbc:Driver=SQLite3;Database={}", braced(place.trim_start_matches("file:"))),
        "sqlserver" => {
            connection.server = Server::Mssql;
            let named = properties.take("databasename").or(properties.take("database"));
            connection.database = named.unwrap_or(std::mem::take(&mut connection.database));
            let instance = properties.take("instancename").map(|it| format!("\\{it}")).unwrap_or_default();
            let port = properties
                .take("portnumber")
                .or(Some(port.into()))
                .filter(|it| !it.is_empty())
                .map(|it| format!(",{it}"));
            let server = format!(
                "{}{instance}{}",
                properties.take("servername").unwrap_or(host.into()),
                port.unwrap_or_default()
            );
            let mut all = vec![
                ("Driver", "ODBC Driver 18 for SQL Server".into()),
                ("Server", server),
                ("Database", connection.database.clone()),
            ];
            for name in ["Encrypt", "TrustServerCertificate", "ApplicationIntent"] {
                let word = |it: String| it.to_lowercase().replace("true", "yes").replace("false", "no");
                all.extend(properties.take(&name.to_lowercase()).map(|it| (name, word(it))));
            }
            all
        }
        "oracle" => {
            connection.server = Server::Oracle;
            let by_sid = port.split_once(':').filter(|_| !place.contains(['/', '('])).map(|(port, sid)| {
                format!("(DESCRIPTION=(ADDRESS=(PROTOCOL=TCP)(HOST={host})(PORT={port}))(CONNECT_DATA=(SID={sid})))")
            });
            vec![("Driver", "Oracle".into()), ("DBQ", by_sid.unwrap_or(place.into()))]
        }
        "db2" => {
            connection.server = Server::Db2;
            let mut all = vec![("Driver", "DB2".into()), ("Hostname", host.into()), ("Port", port.into())];
            all.extend([("Protocol", "TCPIP".into()), ("Database", connection.database.clone())]);
            all.extend(properties.is("sslconnection", "true").then(|| ("Security", "SSL".into())));
            all.extend(properties.take("currentschema").map(|it| ("CurrentSchema", it)));
            all
        }
        _ => vec![("DSN", scheme.into())],
    };
    attributes.extend(
        [("UID", "user"), ("PWD", "password")]
            .into_iter()
            .filter_map(|(ours, name)| Some((ours, properties.take(name)?))),
    );
    let attributes = attributes.iter().filter(|(_, value)| !value.is_empty());
    // Oracle's driver takes a descriptor as it is.
    let each = attributes.map(|(name, value)| {
        format!("{name}={}", if *name == "DBQ" && !value.contains(';') { value.clone() } else { braced(value) })
    });
    format!("odbc:{}", each.collect::<Vec<_>>().join(";"))
}
