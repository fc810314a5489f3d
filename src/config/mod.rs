//! Typed settings, read from one TOML file, `CDC_` variables and `--set`.
//!
//! A setting is defined once, as a documented field. Its JSON schema drives the search for unknown keys and
//! wrong values, and `docs/settings.md`.

mod choices;
mod connector;
mod pattern;
mod secret;
mod settings;
mod source;
mod table;
mod units;

pub use choices::*;
pub use connector::{Connector, Properties, TopicReplace};
pub use pattern::Pattern;
pub use secret::Secret;
pub use settings::*;
pub use source::Source;
pub use table::{Mask, Outbox, TableBlock, TableSettings};
