//! MySQL and MariaDB as a source, through the row events of their binlog.
//!
//! A message's position counts the transactions read, so it goes on rising on another server. The binlog's own
//! places are kept beside it, in `Binlog`.

mod alter;
mod binlog;
mod cascade;
mod catalog;
mod catalog_scan;
mod charset;
mod check;
mod chunks;
mod compression;
mod consistent;
mod continuity;
mod definition;
mod dump;
mod effect;
mod follow;
mod forecast;
mod foreign;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gather;
mod gtid;
mod key_order;
mod low_watermark;
mod names;
mod polled;
mod replication;
mod replication_monitor;
mod retention;
mod rows;
mod savepoint;
mod schema_drift;
mod schema_events;
mod server;
mod session;
mod source;
mod spool;
mod statement;
mod stream;
mod table_map;
mod tail;
mod take_over;
mod tracker;
mod transaction;
mod types;
mod value;
mod watch;

pub use polled::PolledMysql;
pub use source::Mysql;
