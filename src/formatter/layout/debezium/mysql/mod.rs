//! What Debezium's connectors for MySQL and MariaDB have of their own: the end of the source block, and the mapping of
//! types.

mod defaults;
mod types;
mod values;

pub use types::{differs, mapping};
pub use values::Scalar;

use super::node::{Fact, Node};
use super::schema::Kind;
use crate::model::TableName;

pub fn source(table: &TableName) -> Vec<(&'static str, Node)> {
    vec![
        ("table", Node::text(&table.table, true)),
        ("server_id", Node::fact(Kind::Int64.required(), Fact::Server)),
        ("gtid", Node::fact(Kind::String.optional(), Fact::Gtid)),
        ("file", Node::fact(Kind::String.required(), Fact::File)),
        ("pos", Node::fact(Kind::Int64.required(), Fact::Offset)),
        ("row", Node::fact(Kind::Int32.required(), Fact::Row)),
        ("thread", Node::fact(Kind::Int64.optional(), Fact::Thread)),
        ("query", Node::null(Kind::String)),
    ]
}
