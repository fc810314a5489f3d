//! Typed settings, read from one TOML file or another product's files, `CDC_` variables and `--set`.
//!
//! A setting is defined once, as a documented field. Its JSON schema drives the search for unknown keys and
//! wrong values, and `docs/settings.md`.

mod audit;
mod checkpoint;
mod choices;
mod connector;
mod date_pattern;
mod debezium;
mod formatter;
mod jdbc;
mod lake;
mod lake_store;
mod partition_rule;
mod parts;
mod pattern;
mod pattern_list;
mod poll;
mod reader;
mod registry;
mod schema_changes;
mod secret;
mod settings;
mod table;
mod target;
mod transform_steps;
mod units;
mod vendor;
mod whole_match;

mod base_folder;
mod complete;
mod database;
mod database_kind;
mod difference;
mod edits;
mod effective;
mod event_hubs;
mod import;
mod layer;
mod lookup;
mod origins;
mod properties_file;
mod redact;
mod reference;
mod roles;
mod rules;
mod shape;
mod source;
mod text_file;
mod typed;

#[cfg(test)]
mod manual;
#[cfg(test)]
mod tests;

pub use audit::Audit;
pub use checkpoint::Checkpoint;
pub use choices::*;
pub use connector::Connector;
pub use database::{ConnectionSettings, database_in};
pub use database_kind::DatabaseKind;
pub use date_pattern::{DatePart, DatePattern};
pub use debezium::{Booleans, CloudEvents, ColumnHash, ColumnLength, Debezium, TakeOver};
pub use difference::differences;
pub use effective::Effective;
pub use formatter::Formatter;
pub use import::Verdict;
pub use jdbc::{JdbcSink, JdbcSource};
#[cfg(feature = "lake")]
pub use lake_store::{Kerberos, S3};
pub use partition_rule::{PartitionRule, PartitionTransform};
pub use parts::{DebeziumConnector, FormatSettings, KafkaSettings, ProducerSettings, StoreSettings, TransformSettings};
pub use pattern::Pattern;
pub use pattern_list::PatternList;
pub use poll::{Poll, TablePoll};
pub use reader::Reader;
pub use reference::run_command;
pub use registry::{Registry, RegistryOauth};
pub use schema_changes::SchemaChanges;
pub use secret::Secret;
pub use settings::*;
pub use table::{Mask, Outbox, TableBlock, TableSettings};
pub use target::{Consumer, Place, Target, TopicPattern};
pub use text_file::read as read_text;
pub use transform_steps::{Edit, EventRouter, TableRoute, TimeConversion, ToHeaders, TransformStep, Unwrap};
pub use vendor::{Arcion, Informatica};
pub use whole_match::WholeMatch;

/// What the command line says about settings.
#[derive(Clone)]
pub struct Source {
    pub path: std::path::PathBuf,
    /// Each `--set`, as `key=value`.
    pub overrides: Vec<String>,
}
