//! How each server's SQL differs, apart from its types. Pure.

use crate::model::TableName;

/// What a `SELECT` calls its table. `ORDER BY` needs it to tell a column from the text that is selected for it.
pub const ALIAS: &str = "cdc_row";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Postgres,
    /// MariaDB too.
    Mysql,
    Sqlite,
    Oracle,
    SqlServer,
    Db2,
    /// Standard SQL, and what the driver says of itself.
    Generic,
}

impl Product {
    pub const NAMES: [(&str, Self); 8] = [
        ("postgresql", Self::Postgres),
        ("mysql", Self::Mysql),
        ("mariadb", Self::Mysql),
        ("sqlite", Self::Sqlite),
        ("oracle", Self::Oracle),
        ("sqlserver", Self::SqlServer),
        ("db2", Self::Db2),
        ("generic", Self::Generic),
    ];

    /// By the driver's `SQL_DBMS_NAME`, such as `Microsoft SQL Server` or `DB2/LINUXX8664`.
    pub fn of(name: &str) -> Self {
        let name = name.to_lowercase().replace(' ', "");
        let name = name.trim_start_matches("microsoft");
        Self::NAMES.iter().find(|(known, _)| name.starts_with(known)).map_or(Self::Generic, |&(_, product)| product)
    }

    /// What each session runs first, so that values have one form and are not adjusted.
    pub fn session_settings(self) -> &'static [&'static str] {
        match self {
            Self::Postgres => &[
                "SET TIME ZONE 'UTC'",
                "SET DateStyle = 'ISO, YMD'",
                "SET IntervalStyle = iso_8601",
                "SET extra_float_digits = 3",
                "SET standard_conforming_strings = on",
                "SET bytea_output = hex",
                "SET row_security = off",
            ],
            Self::Mysql => &[
                "SET time_zone = '+00:00', sql_safe_updates = 0, max_sort_length = 16384, sql_select_limit = 18446744073709551615, \
                 sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'",
            ],
            Self::Oracle => &[
                "ALTER SESSION SET TIME_ZONE = '+00:00'",
                "ALTER SESSION SET NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'",
                "ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,' NLS_CALENDAR = 'GREGORIAN' NLS_COMP = BINARY NLS_SORT = BINARY",
            ],
            Self::SqlServer => &["SET NOCOUNT OFF; SET XACT_ABORT OFF; SET ANSI_WARNINGS ON; SET TEXTSIZE 2147483647"],
            Self::Sqlite | Self::Db2 | Self::Generic => &[],
        }
    }

    /// Attributes of the connection string that the usual driver needs, whatever the user has set.
    pub fn attributes(self) -> &'static [(&'static str, &'static str)] {
        match self {
            // No savepoint before each statement, no change of line ends, and results that come in parts.
            Self::Postgres => {
                &[("Protocol", "7.4-0"), ("LFConversion", "0"), ("UseDeclareFetch", "1"), ("Fetch", "1000")]
            }
            // A connection that came back by itself would have lost its transaction and its locks.
            Self::Mysql => &[("CHARSET", "utf8mb4"), ("AUTO_RECONNECT", "0")],
            Self::SqlServer => &[("ConnectRetryCount", "0")],
            Self::Sqlite => &[("Timeout", "10000"), ("SyncPragma", "FULL"), ("NoTXN", "0"), ("StepAPI", "1")],
            Self::Oracle | Self::Db2 | Self::Generic => &[],
        }
    }

    /// What follows a list of values that are selected from no table.
    pub fn no_table(self) -> &'static str {
        match self {
            Self::Oracle => " FROM DUAL",
            Self::Db2 => " FROM SYSIBM.SYSDUMMY1",
            _ => "",
        }
    }
}

/// What the first part of a table's name is to the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qualifier {
    Schema,
    Catalog,
    /// The database has neither, and its tables are said to be in `main`.
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub product: Product,
    pub quote: char,
    pub qualifier: Qualifier,
}

impl Dialect {
    pub fn of(product: Product) -> Self {
        let (quote, qualifier) = match product {
            Product::Mysql => ('`', Qualifier::Catalog),
            Product::Sqlite => ('"', Qualifier::None),
            Product::SqlServer => ('[', Qualifier::Schema),
            _ => ('"', Qualifier::Schema),
        };
        Self { product, quote, qualifier }
    }

    pub fn identifier(self, name: &str) -> String {
        let close = if self.quote == '[' { ']' } else { self.quote };
        format!("{}{}{close}", self.quote, name.replace(close, &format!("{close}{close}")))
    }

    pub fn literal(self, text: &str) -> String {
        let text = text.replace('\'', "''");
        match self.product {
            Product::Mysql => format!("'{}'", text.replace('\\', r"\\")),
            Product::SqlServer => format!("N'{text}'"),
            _ => format!("'{text}'"),
        }
    }

    pub fn table(self, name: &TableName) -> String {
        match self.qualifier {
            Qualifier::None if name.schema == "main" => self.identifier(&name.table),
            _ => format!("{}.{}", self.identifier(&name.schema), self.identifier(&name.table)),
        }
    }

    /// Whether `select` writes its limit. Otherwise only the driver is told.
    pub fn can_limit(self) -> bool {
        self.product != Product::Generic
    }

    pub fn select(self, list: &str, from: &str, condition: &str, order: &str, limit: Option<usize>) -> String {
        let clause = |word: &str, text: &str| if text.is_empty() { String::new() } else { format!(" {word} {text}") };
        self.limited(
            list,
            &format!("FROM {from} {ALIAS}{}{}", clause("WHERE", condition), clause("ORDER BY", order)),
            limit,
        )
    }

    /// `clauses` begin with `FROM`.
    pub fn limited(self, list: &str, clauses: &str, limit: Option<usize>) -> String {
        match (limit, self.product) {
            (None, _) | (_, Product::Generic) => format!("SELECT {list} {clauses}"),
            (Some(most), Product::SqlServer) => format!("SELECT TOP ({most}) {list} {clauses}"),
            (Some(most), Product::Oracle | Product::Db2) => {
                format!("SELECT {list} {clauses} FETCH FIRST {most} ROWS ONLY")
            }
            (Some(most), _) => format!("SELECT {list} {clauses} LIMIT {most}"),
        }
    }

    /// `sql` is `SAVEPOINT x`, `ROLLBACK TO SAVEPOINT x` or `RELEASE SAVEPOINT x`. None where it is not needed.
    pub fn savepoint(self, sql: &str) -> Option<String> {
        let (verb, name) = sql.split_once("SAVEPOINT ")?;
        match (self.product, verb) {
            (Product::Oracle | Product::SqlServer, "RELEASE ") => None,
            (Product::SqlServer, "") => Some(format!("SAVE TRANSACTION {name}")),
            (Product::SqlServer, _) => Some(format!("ROLLBACK TRANSACTION {name}")),
            (Product::Db2, "") => Some(format!("{sql} ON ROLLBACK RETAIN CURSORS")),
            _ => Some(sql.into()),
        }
    }

    /// An `UPDATE`, or without `assignments` a `DELETE`, of just one of the rows that meet the condition. Standard SQL has none.
    pub fn change_one(self, table: &str, assignments: Option<&str>, condition: &str) -> Option<String> {
        let change = |top: &str, table: &str, rest: &str| match assignments {
            Some(assignments) => format!("UPDATE {top}{table} SET {assignments}{rest}"),
            None => format!("DELETE {top}FROM {table}{rest}"),
        };
        let by = |id: &str| {
            change("", table, &format!(" WHERE ({id}) = (SELECT {id} FROM {table} WHERE {condition} LIMIT 1)"))
        };
        Some(match self.product {
            Product::Postgres => by("tableoid, ctid"),
            Product::Sqlite => by("_rowid_"),
            Product::Mysql => change("", table, &format!(" WHERE {condition} LIMIT 1")),
            Product::SqlServer => change("TOP (1) ", table, &format!(" WHERE {condition}")),
            Product::Oracle => change("", table, &format!(" WHERE {condition} AND ROWNUM = 1")),
            Product::Db2 => change("", table, &format!(" WHERE {condition} FETCH FIRST 1 ROW ONLY")),
            Product::Generic => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_that_no_test_runs_get_the_sql_of_their_manuals() {
        for (name, page, savepoint) in [
            ("Oracle", r#"SELECT a FROM "s"."t]""" cdc_row WHERE c ORDER BY o FETCH FIRST 9 ROWS ONLY"#, "SAVEPOINT x"),
            (
                "Microsoft SQL Server",
                r#"SELECT TOP (9) a FROM [s].[t]]"] cdc_row WHERE c ORDER BY o"#,
                "SAVE TRANSACTION x",
            ),
            (
                "DB2/LINUXX8664",
                r#"SELECT a FROM "s"."t]""" cdc_row WHERE c ORDER BY o FETCH FIRST 9 ROWS ONLY"#,
                "SAVEPOINT x ON ROLLBACK RETAIN CURSORS",
            ),
        ] {
            let dialect = Dialect::of(Product::of(name));
            assert_eq!(dialect.select("a", &dialect.table(&TableName::new("s", "t]\"")), "c", "o", Some(9)), page);
            assert_eq!(dialect.savepoint("SAVEPOINT x").as_deref(), Some(savepoint));
        }
    }
}
