//! How to reach each kind of database, for whatever reads or writes one.
//!
//! A caller gives a `ConnectionSettings` to its kind's `Server::choose`, and opens all further connections through the
//! `Server` that it gets. The files beside this one hold what the kinds have in common.

mod hosts;
pub mod lease;
pub mod mysql;
pub mod odbc;
pub mod postgres;
mod rotation;
pub mod socket;
mod tls;
