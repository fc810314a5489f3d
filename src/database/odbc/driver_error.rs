//! The meaning of a driver's errors, by SQLSTATE and by each server's own codes. Pure.

use super::Product;
use crate::error::Error;

#[derive(Clone, Debug, Default)]
pub struct DriverError {
    pub state: String,
    pub native: i32,
    pub message: String,
    /// The driver has found the connection dead.
    pub is_lost: bool,
    /// The statement had parameters, which the message may quote.
    pub had_values: bool,
}

impl From<odbc_api::Error> for DriverError {
    fn from(error: odbc_api::Error) -> Self {
        match error {
            odbc_api::Error::Diagnostics { record, .. } | odbc_api::Error::UnableToRepresentNull(record) => {
                let message =
                    String::from_utf16_lossy(&record.message).split_whitespace().collect::<Vec<_>>().join(" ");
                let state = String::from_utf8_lossy(&record.state.0).into();
                Self { state, native: record.native_error, message, ..Self::default() }
            }
            other => Self::of_driver(&other.to_string()),
        }
    }
}

impl DriverError {
    /// A fault that the driver has not reported itself.
    pub fn of_driver(message: &str) -> Self {
        Self { state: "HY000".into(), message: message.into(), ..Self::default() }
    }

    fn is_any(&self, states: &[&str]) -> bool {
        states.iter().any(|state| self.state.starts_with(state))
    }

    pub fn codes(&self) -> String {
        format!("SQLSTATE {}, error {}", self.state, self.native)
    }

    /// A lost connection, a time-out, a deadlock, a full disk or a server that is starting or read-only.
    fn is_passing(&self, product: Product) -> bool {
        self.is_lost
            || self
                .is_any(&["08", "40001", "40003", "40P", "53", "55P03", "57", "58", "25006", "HYT", "HY008", "70100"])
            || match product {
                Product::Mysql => {
                    matches!(self.native, 3 | 1021 | 1030 | 1114 | 1205 | 1290 | 1836 | 1927 | 2002..=2013)
                }
                Product::Sqlite => matches!(self.native, 5 | 6 | 10 | 13 | 17),
                Product::Oracle => {
                    matches!(
                        self.native,
                        28 | 54 | 60 | 1012 | 1033 | 1034 | 1089 | 1555 | 1653 | 3113 | 3114 | 3135 | 12500..=12599
                    )
                }
                Product::SqlServer => matches!(self.native, 1105 | 1205 | 1222 | 3906 | 9002 | 40197 | 40501 | 40613),
                Product::Postgres | Product::Db2 | Product::Generic => false,
            }
    }

    /// If it is about the values of a row: what is wrong with them, and whether that is over a unique index or a foreign key.
    pub fn refusal(&self, product: Product) -> Option<(String, bool)> {
        let is_conflict = match product {
            _ if self.is_passing(product) => return None,
            Product::Mysql => matches!(self.native, 1062 | 1216 | 1217 | 1451 | 1452 | 1586),
            // The driver gives no extended code, and SQLite's messages are never translated.
            Product::Sqlite => {
                self.native == 19 && ["UNIQUE", "FOREIGN KEY"].iter().any(|it| self.message.contains(it))
            }
            Product::Oracle => matches!(self.native, 1 | 2291 | 2292),
            Product::SqlServer => matches!(self.native, 547 | 2601 | 2627),
            Product::Postgres | Product::Db2 | Product::Generic => {
                self.is_any(&["23000", "23001", "23503", "23504", "23505", "23P01"])
            }
        };
        let is_invalid = match product {
            Product::Mysql => matches!(self.native, 1118 | 1265 | 1267 | 1364 | 1366 | 1644 | 3819 | 3854 | 3988),
            Product::Sqlite => matches!(self.native, 18..=20),
            Product::Oracle => {
                matches!(self.native, 1400 | 1407 | 1438 | 1439 | 1440 | 1441 | 2290 | 12899 | 20000..=20999)
            }
            Product::Postgres => self.is_any(&["P0001", "42804", "42846", "54000"]),
            Product::SqlServer | Product::Db2 | Product::Generic => false,
        };
        let cause = match is_conflict {
            true => "it breaks a unique index or a foreign key",
            false if is_invalid || self.is_any(&["22", "23", "27", "44"]) => "a value is not valid for its column",
            false => return None,
        };
        Some((format!("{cause} ({})", self.codes()), is_conflict))
    }

    /// The table or a column is not there, as after DDL.
    pub fn is_missing(&self, product: Product) -> bool {
        self.is_any(&["42S02", "42S22", "42P01", "42703", "42704"])
            || (product == Product::Sqlite && self.message.contains("no such "))
    }

    pub fn into_error(self, product: Product) -> Error {
        let is_about_names = self.is_any(&["42", "IM", "28", "08"]) || product == Product::Sqlite;
        let is_shown = is_about_names || (!self.had_values && !self.is_any(&["22", "23"]));
        let said = if is_shown { format!("{} ({})", self.message, self.codes()) } else { self.codes() };
        if self.is_any(&["IM", "01000"]) && !self.had_values {
            Error::settings(
                format!("unixODBC cannot load the driver of reader.url: {said}"),
                "install the driver. `odbcinst -q -d` lists the drivers, and `odbcinst -q -s` the data sources",
            )
        } else if self.is_any(&["28"]) {
            Error::stop(
                format!("the database refuses the login through ODBC: {said}"),
                "correct UID in reader.url, or reader.password",
            )
        } else if self.is_passing(product) || (self.had_values && self.is_missing(product)) {
            Error::retry(format!("the ODBC driver says: {said}"))
        } else {
            Error::stop(
                format!("the ODBC driver reports an error: {said}"),
                "the database's manual and log tell more of that code",
            )
        }
    }
}
