//! A source that needs no log: it reads tables, views and queries again and again.
//!
//! A message's position holds the database's time, in microseconds since 1970, up to which all tables have been
//! polled. How far each table is stands in its own state.

mod ahead;
mod catalog;
mod check;
mod context;
mod copy;
mod database;
mod inventory;
mod known;
mod link;
mod odbc;
mod polling;
mod published;
mod rounds;
mod select;
mod session;
mod source;
mod subject;
mod tables;
mod tail;
mod turn;
mod walk;

pub use database::{Clock, Connection, Driver, Field, Listed, Lock, OpenTransaction, Relation};
pub use odbc::Odbc;
pub use source::Polling;
