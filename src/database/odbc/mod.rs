//! Any database that has an ODBC driver.
//!
//! Drivers cut, round and recode values without an error. So the server, and not the driver, turns each value into text
//! (`column.rs`), each text is checked against its column's type (`value.rs`), and a session starts only after sample text has
//! gone to the server and back unchanged (`server.rs`).
#![allow(dead_code)]

mod address;
pub mod catalog;
mod column;
mod connection;
mod dialect;
mod driver;
mod driver_error;
mod library;
pub mod lock;
mod server;
pub mod value;

pub use column::{Column, after};
pub use connection::{Connection, Query};
pub use dialect::{ALIAS, Dialect, Product};
pub use driver::Parameter;
pub use driver_error::DriverError;
pub use server::Server;
