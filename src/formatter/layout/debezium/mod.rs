//! The `debezium` layout: the messages of Debezium's connectors, after Connect's transforms and converters.
//!
//! Invariant: a row's key has the bytes that Debezium gives it, so the row stays in its partition. Unlike the other
//! layouts, this one reads the clock, and allocates for each message.

mod avro;
mod change;
mod cloud_events;
mod columns;
mod conversion;
mod dates;
mod decode;
mod destination;
mod envelope;
mod foreign_schema;
mod geometry;
mod hash;
mod java;
mod jdbc;
mod json;
mod mapping;
mod modes;
mod mysql;
mod names;
mod node;
mod plan;
mod postgres;
mod received;
mod schema;
pub mod schema_change;
mod source;
mod source_type;
mod stream;
mod temporal;
mod text;
mod transforms;

pub use change::Writer;
pub use columns::differing;
pub use decode::{Decoder, payload, table};
pub use foreign_schema::UTC_MICROS;
pub use names::field_names;
pub use plan::Plan;
pub use received::{Incoming, Transformed, Transformer};
pub use stream::Stream;

/// A column's schema, and how its values are read.
struct Mapping {
    schema: schema::Schema,
    /// What stands for the value where an old row lacks it.
    filler: schema::Datum<'static>,
    /// What stands for it where a new row lacks it, if the type has room for that.
    placeholder: Option<schema::Datum<'static>>,
    reading: Reading,
}

enum Reading {
    Postgres(postgres::Reading),
    Mysql(mysql::Scalar),
    Jdbc(jdbc::Scalar),
}
