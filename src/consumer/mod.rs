//! Reads published topics, and decodes their messages whatever the layout, encoding and framing.

mod changes;
mod decoder;
mod feed;
mod filter;
mod key_query;
mod merge;
mod publishers;
mod selection;
pub mod topics;
mod walk;

pub use changes::{ChangeDecoder, shape_of_schema};
pub use decoder::Decoder;
pub use feed::Feed;
pub use filter::Filter;
pub use key_query::KeyQuery;
pub use selection::Selection;
pub use walk::{ReadEvent, walk};
