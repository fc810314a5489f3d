//! What Debezium's PostgreSQL connector has of its own: the source block, and the mapping of types.

mod defaults;
mod geometry;
mod temporal;
mod types;

pub use types::{Mapping, placeholders};

use super::node::{Fact, Node};
use super::schema::{Datum, Kind};
use crate::config::Settings;
use crate::model::TableName;

pub const CONNECTOR: &str = "postgresql";

pub fn source(table: &TableName, settings: &Settings) -> Node {
    let style = &settings.debezium;
    let mut snapshot = Kind::String
        .named("io.debezium.data.Enum")
        .optional(true)
        .with("allowed", "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental");
    snapshot.default = Some(Datum::text("false"));
    let number = |fact| Node::fact(Kind::Int64.optional(), fact);
    let fields = [
        ((2, 0), "version", Node::text(&style.version.text, false)),
        ((2, 0), "connector", Node::text(CONNECTOR, false)),
        ((2, 0), "name", Node::text(&style.server, false)),
        ((2, 0), "ts_ms", Node::fact(Kind::Int64.required(), Fact::Committed(1_000_000))),
        ((2, 0), "snapshot", Node::fact(snapshot, Fact::Snapshot)),
        ((2, 0), "db", Node::text(style.database.as_deref().unwrap_or_default(), false)),
        ((2, 0), "sequence", Node::fact(Kind::String.optional(), Fact::Sequence)),
        ((2, 6), "ts_us", number(Fact::Committed(1000))),
        ((2, 6), "ts_ns", number(Fact::Committed(1))),
        ((2, 0), "schema", Node::text(&table.schema, false)),
        ((2, 0), "table", Node::text(&table.table, false)),
        ((2, 0), "txId", number(Fact::Xid)),
        ((2, 0), "lsn", number(Fact::Lsn)),
        ((2, 0), "xmin", Node::null(Kind::Int64)),
        ((3, 5), "origin", Node::null(Kind::String)),
        ((3, 5), "origin_lsn", Node::null(Kind::Int64)),
    ];
    let known = fields.into_iter().filter(|(since, ..)| *since <= style.version.number);
    let name = format!("io.debezium.connector.{CONNECTOR}.Source");
    Node::of_fields(Some(name), Some(1), known.map(|(_, name, node)| (name, node)))
}
