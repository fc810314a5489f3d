//! Writes rows into a lake.
#![allow(dead_code)]

pub mod hive;
mod kerberos;
pub mod store;
