//! The messages that Debezium makes of a table's changes, before any transform.

use std::sync::LazyLock;

use super::columns::Columns;
use super::node::{Fact, Node, Record, Side, When};
use super::schema::Kind;
use super::{java, names, source};
use crate::config::{FormatSettings, Key, TableSettings};
use crate::model::TableName;

/// The kinds of message, which transforms treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// A snapshot's row too.
    Insert,
    Update,
    Delete,
    Tombstone,
    Truncate,
    /// The three that a change of key becomes.
    MovedOut,
    MovedOutTombstone,
    MovedIn,
}

impl Case {
    pub const ALL: [Self; 8] = [
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::Tombstone,
        Self::Truncate,
        Self::MovedOut,
        Self::MovedOutTombstone,
        Self::MovedIn,
    ];

    /// The same, but for a change of key.
    pub fn plain(self) -> Self {
        match self {
            Self::MovedOut => Self::Delete,
            Self::MovedOutTombstone => Self::Tombstone,
            Self::MovedIn => Self::Insert,
            other => other,
        }
    }

    /// The row that the message is about.
    pub fn side(self) -> Side {
        if matches!(self.plain(), Self::Delete | Self::Tombstone) { Side::Old } else { Side::New }
    }
}

pub struct Envelopes<'a> {
    pub table: &'a TableName,
    pub columns: &'a Columns,
    pub own: &'a TableSettings,
    pub settings: &'a FormatSettings<'a>,
    pub lenient: bool,
}

impl Envelopes<'_> {
    pub fn record(&self, case: Case, topic: &str) -> Record {
        let other_key = match case {
            Case::MovedOut | Case::MovedOutTombstone => self.row_key(Side::New).map(|key| ("newkey", key)),
            Case::MovedIn => self.row_key(Side::Old).map(|key| ("oldkey", key)),
            _ => None,
        };
        let other_key = other_key
            .filter(|_| self.settings.debezium.jdbc.is_none())
            .map(|(name, key)| (format!("__debezium.{name}"), key));
        let key = match &self.own.key {
            Key::Row if case != Case::Truncate => self.row_key(case.side()),
            Key::Table => Some(Node::text(&self.table.to_string(), false)),
            Key::Text(text) => Some(Node::text(text, false)),
            Key::Row | Key::None => None,
        };
        Record {
            topic: topic.into(),
            key,
            value: (case.plain() != Case::Tombstone).then(|| self.value(case.plain())),
            headers: other_key.into_iter().chain(context(self.settings)).collect(),
            emptied_by: None,
        }
    }

    fn name(&self, last: &str) -> Option<String> {
        let style = self.settings.debezium;
        let name = names::topic(&[&*style.server, &self.table.schema, &self.table.table].join(&style.delimiter));
        Some(names::schema(&format!("{name}.{last}"), style.schema_names))
    }

    fn row_key(&self, side: Side) -> Option<Node> {
        (!self.columns.key.is_empty()).then(|| Node::of_fields(self.name("Key"), None, self.columns.key_fields(side)))
    }

    fn value(&self, case: Case) -> Node {
        if self.settings.debezium.jdbc.is_some() {
            let is_query = self.own.poll.as_ref().is_some_and(|poll| poll.query.is_some());
            let name = (!is_query).then(|| self.table.table.clone());
            return Node::of_fields(name, None, self.columns.value_fields(Side::New, self.lenient));
        }
        let version = self.settings.debezium.version.number;
        let row = |side, when| {
            Node::of_fields(self.name("Value"), None, self.columns.value_fields(side, self.lenient)).only(when)
        };
        let (before, after) = match case {
            Case::Update => (When::OldRow, When::Always),
            Case::Delete => (When::Always, When::Never),
            Case::Truncate => (When::Never, When::Never),
            _ => (When::Never, When::Always),
        };
        let block = [
            ("id", Node::fact(Kind::String.required(), Fact::TransactionId)),
            ("total_order", Node::fact(Kind::Int64.required(), Fact::TotalOrder)),
            ("data_collection_order", Node::fact(Kind::Int64.required(), Fact::TableOrder)),
        ];
        let clock = |name, unit| (name, Node::fact(Kind::Int64.optional(), Fact::Now(unit)));
        let mut fields = vec![
            ("before", row(Side::Old, before)),
            ("after", row(Side::New, after)),
            ("source", source::block(self.table, self.settings)),
            ("op", Node::fact(Kind::String.required(), Fact::Op)),
            clock("ts_ms", 1_000_000),
        ];
        if version >= (2, 6) {
            fields.extend([clock("ts_us", 1000), clock("ts_ns", 1)]);
        }
        let transaction = Node::of_fields(Some("event.block".into()), Some(1), block).only(When::Counted);
        fields.insert(if version >= (2, 7) { 3 } else { fields.len() }, ("transaction", transaction));
        Node::of_fields(self.name("Envelope"), Some(if version >= (2, 6) { 2 } else { 1 }), fields)
    }
}

/// The headers that say who wrote a message.
fn context(settings: &FormatSettings<'_>) -> Vec<(String, Node)> {
    static RUN: LazyLock<String> = LazyLock::new(|| {
        let mut bytes = [0; 16];
        openssl::rand::rand_bytes(&mut bytes).expect("the system has random numbers");
        java::uuid(bytes, 4)
    });
    let style = settings.debezium;
    let headers = [
        ("connectorLogicalName", &*style.server),
        ("taskId", "0"),
        ("connectorName", source::connector(settings)),
        ("runId", &RUN),
    ];
    let wanted =
        headers.into_iter().filter(|_| style.context_headers && style.jdbc.is_none() && style.version.number >= (3, 2));
    wanted.map(|(name, text)| (format!("__debezium.context.{name}"), Node::text(text, false))).collect()
}
