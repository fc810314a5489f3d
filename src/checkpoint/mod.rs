//! Where publishing resumes after a restart.
//!
//! Invariant: confirmed to the database <= checkpointed <= committed in Kafka.
//! A crash between two steps replays changes, which the checkpoint then skips.

mod file;
mod headers;
mod record;
mod store;
mod topic;
mod witness;

pub use file::read as read_file;
pub use headers::Traces;
pub use record::{Checkpoint, HEADER, LARGEST_HEADER, Phase, Saved, Source, Tables};
pub use store::{Durable, Found, Store};
pub use topic::CONFIG as TOPIC_CONFIG;
pub use witness::Witness;
