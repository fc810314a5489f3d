//! Reads a database: its log, and snapshots of its tables, merged into one ordered sequence of calls to a `Sink`.
//!
//! Each kind of database is a folder that implements `Source`, and one line of `source`.

pub mod ddl;
pub mod hiding;
mod log_loop;
pub mod mysql;
mod notices;
pub mod poll;
pub mod postgres;
mod sink;
pub mod snapshot;
mod source;
mod take_over;

use std::sync::Arc;
use std::time::Duration;

pub use sink::{ChangeSink, Control, LiveToken, RunRequest, Sealed, Sink, TokenCell};
pub use source::{Checked, Inventory, InventoryTable, LeaderLock, Numbering, Reader, Session, ShowChange, Source};
pub use take_over::Predecessor;

use crate::cancel::Cancel;
use crate::config::{self, DatabaseKind, Method, Settings};
use crate::error::Result;
use crate::model::Table;

/// How long a reader waits for the log while it has other work.
const BUSY_WAIT: Duration = Duration::from_millis(2);

/// The source that the URL and the method name.
pub fn source(reader: &config::Reader) -> &'static dyn Source {
    match (reader.kind(), reader.method) {
        (DatabaseKind::Odbc, _) => &poll::Polling(&poll::Odbc),
        (DatabaseKind::Postgres, Method::Log) => &postgres::Postgres,
        (DatabaseKind::Postgres, Method::Poll) => &poll::Polling(&postgres::PolledPostgres),
        (DatabaseKind::Mysql, Method::Log) => &mysql::Mysql,
        (DatabaseKind::Mysql, Method::Poll) => &poll::Polling(&mysql::PolledMysql),
    }
}

pub fn describe(settings: &Settings, cancel: &Cancel) -> Result<Vec<Arc<Table>>> {
    source(&settings.reader).describe(settings, cancel)
}

pub fn database(settings: &Settings, cancel: &Cancel) -> Result<Arc<dyn snapshot::Database>> {
    source(&settings.reader).database(settings, cancel)
}
