//! What the settings need from `reader.url`: the kind of database, and its name, which other products put into topics
//! and messages. The `database` module reads the rest of the URL.

use std::path::Path;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::database_kind::{DatabaseKind, has_scheme};
use super::{Reader, Secret, Settings, Target};

/// All that it takes to connect to a database, whichever section names it.
pub struct ConnectionSettings<'a> {
    pub url: &'a Secret,
    /// It wins over one in `url`.
    pub password: Option<&'a Secret>,
    /// Where the URL's relative paths begin.
    pub folder: &'a Path,
    /// The name under which the database's administrator sees the sessions.
    pub application: String,
}

impl Settings {
    pub fn reader_connection(&self) -> ConnectionSettings<'_> {
        ConnectionSettings {
            url: &self.reader.url,
            password: self.reader.password.as_ref(),
            folder: &self.folder,
            application: format!("cdcPublisher {}", self.name),
        }
    }

    pub fn target_connection<'a>(&'a self, target: &'a Target) -> ConnectionSettings<'a> {
        ConnectionSettings {
            url: &target.url,
            password: target.password.as_ref(),
            folder: &self.folder,
            application: format!("cdcPublisher target {}", self.name),
        }
    }
}

impl Reader {
    pub fn kind(&self) -> DatabaseKind {
        DatabaseKind::of(self.url.expose())
    }

    /// Whether `url` says so. Either scheme reaches either server.
    pub fn is_mariadb(&self) -> bool {
        has_scheme(self.url.expose(), "mariadb")
    }

    /// The one that `url` names, if it does.
    pub fn database(&self) -> Option<String> {
        database_in(self.url.expose())
    }
}

/// The database that a URL names, if it does.
pub fn database_in(url: &str) -> Option<String> {
    let found = |pattern: &str| {
        let captures = Regex::new(pattern).expect("the pattern is a constant").captures(url)?;
        Some(captures.iter().skip(1).flatten().next()?.as_str())
    };
    if DatabaseKind::of(url) == DatabaseKind::Odbc {
        return found(r"(?i)[:;]\s*database\s*=\s*(?:\{([^}]+)\}|([^;]+))").map(|name| name.trim().into());
    }
    if found(r"(?-u)^(\w+)://").is_none() {
        let name = found(
            r"(?s)^(?:\s*\w+\s*=\s*(?:'(?:[^'\\]|\\.)*'|[^'\s]\S*)\s)*\s*dbname\s*=\s*(?:'((?:[^'\\]|\\.)+)'|(\S+))",
        );
        return name.map(|name| name.replace("\\'", "'").replace("\\\\", "\\"));
    }
    let name = found("[?&]dbname=([^&]+)").or_else(|| found("://[^/?]*/([^?]+)"))?;
    Some(percent_decode_str(name).decode_utf8_lossy().into())
}
