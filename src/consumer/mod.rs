//! Reads published topics, and decodes their messages whatever the layout, encoding and framing.

mod avro;
mod avro_json;
mod decoder;
mod selection;
mod walk;

pub use decoder::Decoder;
pub use selection::Selection;
pub use walk::{Step, walk};
