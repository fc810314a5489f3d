//! Typed settings, read from one TOML file, `CDC_` variables and `--set`.
//!
//! A setting is defined once, as a documented field. Its JSON schema drives the search for unknown keys and
//! wrong values, and `docs/settings.md`.

mod choices;
mod connector;
mod pattern;
mod secret;
mod settings;
mod table;
mod units;

mod complete;
mod effective;
mod layer;
mod origins;
mod redact;
mod reference;
mod rules;
mod shape;
mod source;
mod text_file;
mod typed;

#[cfg(test)]
mod manual;
#[cfg(test)]
mod tests;

pub use choices::*;
pub use connector::Connector;
pub use effective::Effective;
pub use pattern::Pattern;
pub use secret::Secret;
pub use settings::*;
pub use source::Source;
pub use table::{Mask, Outbox, TableBlock, TableSettings};
