//! Writes rows into a lake.
#![allow(dead_code)]

mod kerberos;
pub mod store;
