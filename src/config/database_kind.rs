//! The kind of database that a URL names.

use crate::model::Dialect;

/// The protocol and the dialect of SQL that a URL asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseKind {
    Postgres,
    /// MariaDB too.
    Mysql,
    /// Any database that has an ODBC driver.
    Odbc,
}

impl DatabaseKind {
    /// libpq's `key=value` form has no scheme, so PostgreSQL gets all that has no scheme of another kind.
    pub fn of(url: &str) -> Self {
        match url.get(..5) {
            Some(start) if start.eq_ignore_ascii_case("odbc:") => Self::Odbc,
            _ if has_scheme(url, "mysql") || has_scheme(url, "mariadb") => Self::Mysql,
            _ => Self::Postgres,
        }
    }

    /// That of the types in its messages. Columns that are read through ODBC get the nearest of PostgreSQL's types.
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Postgres | Self::Odbc => Dialect::Postgres,
            Self::Mysql => Dialect::Mysql,
        }
    }
}

pub fn has_scheme(url: &str, scheme: &str) -> bool {
    url.split_at_checked(scheme.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(scheme) && rest.starts_with("://"))
}
