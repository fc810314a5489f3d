//! Reads `reader.url` in both of libpq's forms, a URL or `key=value` pairs, with the `PG*` variables as defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;

use crate::error::{Error, Result};

/// The parameters that take effect, each with its variable.
const PARAMETERS: [(&str, &str); 11] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("sslmode", "PGSSLMODE"),
    ("channel_binding", "PGCHANNELBINDING"),
];

/// Parameters that the publisher has to choose itself.
const OVERRIDDEN: [&str; 11] = [
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "replication",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
    "load_balance_hosts",
    "gssencmode",
];

type Parameters = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Tcp { name: String, port: u16 },
    Unix(PathBuf),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { name, port } if name.contains(':') => write!(f, "[{name}]:{port}"),
            Self::Tcp { name, port } => write!(f, "{name}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// Which of several servers to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Any,
    Primary,
    Standby,
    PreferStandby,
}

#[derive(Clone, Debug)]
pub struct Address {
    pub hosts: Vec<Host>,
    pub user: String,
    pub database: String,
    pub password: Option<SecretString>,
    pub options: Option<String>,
    pub connect_timeout: Duration,
    pub wanted: Wanted,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with(text, |name| std::env::var(name).ok()).map_err(|why| {
            Error::settings(format!("reader.url {why}"), "write it as postgres://user:password@host:5432/database")
        })
    }

    /// No error quotes a value, which could be part of a password.
    fn parse_with(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let text = text.trim();
        let is_ours = |scheme: &str| ["postgres", "postgresql"].iter().any(|ours| scheme.eq_ignore_ascii_case(ours));
        let mut given = match text.split_once("://") {
            Some((scheme, rest)) if is_ours(scheme) => url_parameters(rest)?,
            _ => pair_parameters(text)?,
        };
        given.retain(|key, value| !value.is_empty() && !OVERRIDDEN.contains(&key.as_str()));
        if given.keys().any(|key| PARAMETERS.iter().all(|(known, _)| key != known)) {
            let known = PARAMETERS.map(|(key, _)| key).join(", ");
            return Err(format!("has a parameter other than {known}"));
        }
        for (key, name) in PARAMETERS {
            if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
                given.entry(key.into()).or_insert(value);
            }
        }
        let get = |key: &str| given.get(key).map(String::as_str);
        if !matches!(get("sslmode"), None | Some("disable" | "allow" | "prefer"))
            || get("channel_binding") == Some("require")
        {
            return Err("asks for TLS, which the connection to PostgreSQL does not have".into());
        }
        let user = get("user").map(String::from).or_else(|| variable("USER")).ok_or("names no user")?;
        let hosts = hosts(get("hostaddr").or(get("host")).unwrap_or(""), get("port").unwrap_or(""))?;
        let seconds: u64 =
            get("connect_timeout").unwrap_or("0").parse().map_err(|_| "has a connect_timeout that is no number")?;
        Ok(Self {
            database: get("dbname").unwrap_or(&user).into(),
            password: get("password").map(SecretString::from),
            options: get("options").map(String::from),
            connect_timeout: Duration::from_secs(if seconds == 0 { 10 } else { seconds }),
            wanted: match get("target_session_attrs") {
                None if hosts.len() > 1 => Wanted::Primary,
                None | Some("any") => Wanted::Any,
                Some("primary" | "read-write") => Wanted::Primary,
                Some("standby" | "read-only") => Wanted::Standby,
                Some("prefer-standby") => Wanted::PreferStandby,
                Some(_) => return Err("has an unknown target_session_attrs".into()),
            },
            hosts,
            user,
        })
    }
}

fn hosts(names: &str, ports: &str) -> Result<Vec<Host>, String> {
    let ports: Vec<&str> = ports.split(',').map(str::trim).collect();
    let names: Vec<&str> = names.split(',').map(str::trim).collect();
    if ports.len() != 1 && ports.len() != names.len() {
        return Err("has not one port for each host".into());
    }
    let host = |(name, port): (&&str, &&str)| {
        let port = if port.is_empty() { Ok(5432) } else { port.parse::<u16>() };
        let port = port.map_err(|_| "has a port that is no number (percent-encode / ? and @ in a password)")?;
        let socket = |folder: &str| Path::new(folder).join(format!(".s.PGSQL.{port}"));
        Ok(match *name {
            "" => Host::Unix(socket(if socket("/tmp").exists() { "/tmp" } else { "/var/run/postgresql" })),
            folder if folder.starts_with('/') => Host::Unix(socket(folder)),
            name => Host::Tcp { name: name.into(), port },
        })
    };
    names.iter().zip(ports.iter().cycle()).map(host).collect()
}

fn url_parameters(rest: &str) -> Result<Parameters, String> {
    let decode = |text: &str| {
        percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "has a %-escape that is not UTF-8")
    };
    let mut found = Parameters::new();
    let before_path = &rest[..rest.find('/').unwrap_or(rest.len())];
    let rest = match before_path.rsplit_once('@') {
        Some((login, _)) => {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            found.extend([("user".into(), decode(user)?), ("password".into(), decode(password)?)]);
            &rest[login.len() + 1..]
        }
        None => rest,
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (mut names, mut ports) = (Vec::new(), Vec::new());
    for server in servers.split(',') {
        let (name, port) = match server.strip_prefix('[').and_then(|bracketed| bracketed.split_once(']')) {
            Some((name, port)) => (name, port.trim_start_matches(':')),
            None => server.split_once(':').unwrap_or((server, "")),
        };
        names.push(decode(name)?);
        ports.push(port);
    }
    found.extend([
        ("host".into(), names.join(",")),
        ("port".into(), ports.join(",")),
        ("dbname".into(), decode(database)?),
    ]);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').ok_or("has a parameter without a value")?;
        found.insert(decode(key)?, decode(value)?);
    }
    Ok(found)
}

fn pair_parameters(mut rest: &str) -> Result<Parameters, String> {
    let mut found = Parameters::new();
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=').ok_or("is neither a postgres:// URL nor key=value pairs")?;
        let after = after.trim_start();
        let quoted = after.starts_with('\'');
        let mut characters = after[usize::from(quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if quoted => break,
                Some(space) if !quoted && space.is_whitespace() => break,
                Some(other) => value.push(other),
                None if quoted => return Err("has a quote that is not closed".into()),
                None => break,
            }
        }
        found.insert(key.trim().into(), value);
        rest = characters.as_str().trim_start();
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn summary(text: &str) -> Result<String, String> {
        let address = Address::parse_with(text, |name| (name == "PGUSER").then(|| "fallback".into()))?;
        let hosts: Vec<_> = address.hosts.iter().map(Host::to_string).collect();
        let password = address.password.as_ref().map_or("", |password| password.expose_secret());
        Ok(format!("{}|{password}|{}|{}", address.user, hosts.join(" "), address.database))
    }

    #[test]
    fn both_forms_are_read() {
        for (text, wanted) in [
            ("postgres://cdc@db/shop", "cdc||db:5432|shop"),
            (" PostgreSQL://cdc:p%2F@ss?@a:1,[::1]:2,b/my%20db ", "cdc|p/@ss?|a:1 [::1]:2 b:5432|my db"),
            ("postgres:///shop?host=/run/pg&port=7&sslmode=prefer", "fallback||/run/pg/.s.PGSQL.7|shop"),
            ("postgres://%2Frun%2Fpg", "fallback||/run/pg/.s.PGSQL.5432|fallback"),
            (r"host=a,b port = 9 password='it\'s so' dbname=x", "fallback|it's so|a:9 b:9|x"),
        ] {
            assert_eq!(summary(text).as_deref(), Ok(wanted), "{text}");
        }
    }

    #[test]
    fn errors_never_quote_a_password() {
        for text in ["postgres://u:hunter2/x@h/d", "password=a hunter2 host=h", "password='hunter2", "hunter2"] {
            assert!(!summary(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn a_demand_for_tls_is_never_met_in_plain_text() {
        assert!(summary("postgres://h/d?sslmode=require").unwrap_err().contains("TLS"));
    }
}
