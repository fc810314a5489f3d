//! PostgreSQL as a source, through the `pgoutput` plug-in.

mod attached;
mod backlog;
mod catalog;
mod catalog_scan;
mod check;
mod chunks;
mod consistent;
mod continuity;
mod declared;
mod decoder;
mod feedback;
mod flaws;
mod follow;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod inheritance;
mod inspect;
mod lock;
mod numbering;
mod overlap;
mod partitions;
pub mod pgoutput;
mod polled;
mod publication;
mod renames;
mod schema_drift;
mod script;
mod sender;
mod server;
mod session;
mod slot;
mod source;
mod step;
mod stream;
mod streamed;
mod table_diff;
mod tail;
mod take_over;
mod types;
mod user_types;
mod watcher;

pub use polled::PolledPostgres;
pub use source::Postgres;
