//! Records into Parquet files and back. Columns are known by their field ids.

mod bounds;
mod read;
mod write;

pub use bounds::Bounds;
pub use read::Source;
pub use write::{Writer, Written};
