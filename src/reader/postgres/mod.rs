//! PostgreSQL as a source, through the `pgoutput` plug-in.

pub mod address;
pub mod catalog;
pub mod chunks;
pub mod connection;
mod continuity;
pub mod decoder;
pub mod feedback;
pub mod follow;
pub mod lock;
mod pgoutput;
pub mod publication;
pub mod ranges;
mod refusal;
pub mod rows;
pub mod server;
pub mod session;
pub mod slot;
mod socket;
pub mod sql;
pub mod stream;
pub mod survey;
pub mod traces;
mod types;
pub mod watcher;
mod wire;
