//! Where the stages meet: the reader's thread shapes and formats each change, and hands batches to the connector's.

mod attempt;
mod binder;
mod handle;
mod outlet;
mod plans;
mod resume;
mod sink;
mod sketch;
mod stopped;
mod supervisor;
mod wish;

pub use handle::Handle;
pub use sketch::Sketch;
pub use stopped::{Origin, Stopped};
pub use supervisor::{Options, run};
pub use wish::Wish;
