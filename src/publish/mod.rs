//! Where the stages meet: the reader's thread shapes and formats each change, and hands batches to the connector's.

mod absent_columns;
mod attempt;
mod batcher;
mod binder;
mod column_guard;
mod drain;
mod dropped;
pub mod dry_run;
mod first_snapshots;
mod handle;
mod job;
mod outbox_snapshot;
mod outlines;
mod placement;
mod plans;
mod renamed_columns;
mod report;
mod request;
mod requirements;
mod resume;
mod settings_digest;
mod sink;
mod stopped;
mod tail;
mod take_over;

pub use absent_columns::absent_columns;
pub use binder::topic_spec;
pub use handle::{Handle, not_streaming};
pub use job::Publisher;
pub use plans::Bound;
pub use request::{TableRequest, choose, require_matches};
pub use requirements::Requirements;
pub use stopped::{Origin, Stopped};
pub use tail::tail;
