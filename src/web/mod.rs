//! The HTTP port: the status page, metrics, health checks and the built-in registry. Every route only reads.

mod metrics;
pub mod registry;
mod server;
pub mod status;

pub use server::{Server, serve};
