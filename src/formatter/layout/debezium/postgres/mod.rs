//! What Debezium's PostgreSQL connector has of its own: the end of the source block, and the mapping of types.

mod defaults;
mod types;

pub use types::{Reading, differs, mapping, placeholders};

use super::node::{Fact, Node};
use super::schema::Kind;
use crate::config::FormatSettings;
use crate::model::TableName;

pub fn source(table: &TableName, settings: &FormatSettings<'_>) -> Vec<(&'static str, Node)> {
    let number = |fact| Node::fact(Kind::Int64.optional(), fact);
    let mut fields = vec![
        ("schema", Node::text(&table.schema, false)),
        ("table", Node::text(&table.table, false)),
        ("txId", number(Fact::Xid)),
        ("lsn", number(Fact::Lsn)),
        ("xmin", Node::null(Kind::Int64)),
    ];
    if settings.debezium.version.number >= (3, 5) {
        fields.extend([("origin", Node::null(Kind::String)), ("origin_lsn", Node::null(Kind::Int64))]);
    }
    fields
}
