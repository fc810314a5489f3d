//! The shape of a key, a value or a header: Connect's schema, and where each of its parts is taken from.
//!
//! Transforms rearrange these trees when a plan is made, so a message costs the same with them as without.

use super::conversion::Conversion;
use super::json;
use super::schema::{Datum, Kind, Schema};
use crate::model::Provenance;

/// Why a transform does not fit a message.
pub type Mismatch = String;

#[derive(Clone, Debug)]
pub enum Node {
    Leaf(Schema, Slot),
    /// The schema is that of a struct, with its fields left out.
    Struct(Schema, When, Vec<(String, Node)>),
}

#[derive(Clone, Debug)]
pub enum Slot {
    Constant(Datum<'static>),
    /// A column as values show it.
    Column(Side, usize),
    /// A column of the key, which no rule hides.
    Key(Side, usize),
    Fact(Fact),
    /// The constant, unless the slot holds null.
    Hidden(Box<Slot>, Datum<'static>),
    /// The JSON in the slot's text.
    Expanded(Box<Slot>),
    /// What the conversion makes of the node, whose whole schema comes along.
    Converted(Box<(Node, Schema, Conversion)>),
    /// The slot, in the messages that have the struct which it came from.
    Within(When, Box<Slot>),
    /// A field, by its place, of the struct in the slot.
    Member(Box<Slot>, usize),
    /// The texts of these in a row, with `null` for none.
    Joined(Vec<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

/// What differs from one message to the next, beside its rows.
#[derive(Clone, Copy, Debug)]
pub enum Fact {
    Op,
    /// When the change was committed, or the row was copied, in units of so many nanoseconds.
    Committed(i64),
    /// When the message was made.
    Now(i64),
    Snapshot,
    Sequence,
    Xid,
    Lsn,
    /// Those of a binlog.
    Server,
    Gtid,
    File,
    Offset,
    Row,
    Thread,
    /// `xid:lsn`, or a GTID, or the place of a BEGIN in a binlog.
    TransactionId,
    TotalOrder,
    TableOrder,
    /// Those of the END of a transaction.
    Counts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    Never,
    OldRow,
    Counted,
}

/// One row, converted.
#[derive(Default)]
pub struct Row<'a> {
    pub values: Vec<Datum<'a>>,
    /// By the same places, and null outside the key.
    pub key: Vec<Datum<'a>>,
    /// The columns whose datum is not the database's value, with that value's text.
    pub inexact: Vec<(usize, &'a [u8])>,
}

/// All that one message tells of.
#[derive(Clone, Copy, Default)]
pub struct Event<'a> {
    pub op: &'static str,
    pub rows: [Option<&'a Row<'a>>; 2],
    pub xid: Option<u64>,
    /// It has no transaction, and yet is no snapshot's.
    pub is_polled: bool,
    pub lsn: u64,
    /// Where the transaction before ended.
    pub previous: Option<u64>,
    /// Set where the log is a binlog.
    pub provenance: Option<&'a Provenance>,
    /// Nanoseconds since 1970.
    pub committed: i64,
    pub now: i64,
    /// The change's number in its transaction, and among those of its table.
    pub order: Option<(i64, i64)>,
    pub counts: Option<&'a Datum<'a>>,
}

/// A message as a transform sees it.
#[derive(Clone)]
pub struct Record {
    pub topic: String,
    pub key: Option<Node>,
    /// None for a tombstone.
    pub value: Option<Node>,
    pub headers: Vec<(String, Node)>,
    /// The message is a tombstone where this column of the new row is null or empty.
    pub emptied_by: Option<usize>,
}

impl Node {
    pub fn text(text: &str, optional: bool) -> Self {
        Self::Leaf(Kind::String.required().optional(optional), Slot::Constant(Datum::text(text)))
    }

    pub fn fact(schema: Schema, fact: Fact) -> Self {
        Self::Leaf(schema, Slot::Fact(fact))
    }

    pub fn null(kind: Kind) -> Self {
        Self::Leaf(kind.optional(), Slot::Constant(Datum::Null))
    }

    /// A value of data that has no schema.
    pub fn inferred(kind: Kind, datum: Datum<'static>) -> Self {
        Self::Leaf(Schema { is_inferred: true, ..kind.optional() }, Slot::Constant(datum))
    }

    /// A struct that is always there.
    pub fn of_fields<Name: Into<String>>(
        name: Option<String>,
        version: Option<i32>,
        fields: impl IntoIterator<Item = (Name, Node)>,
    ) -> Self {
        let head = Schema { name, version, ..Kind::Struct(Vec::new()).required() };
        Self::Struct(head, When::Always, fields.into_iter().map(|(name, node)| (name.into(), node)).collect())
    }

    /// The same struct as an optional one.
    pub fn only(self, when: When) -> Self {
        match self {
            Self::Struct(head, _, fields) => Self::Struct(head.optional(true), when, fields),
            leaf @ Self::Leaf(..) => leaf,
        }
    }

    /// A field as it is outside a struct that is there only `when`.
    pub fn within(self, when: When) -> Self {
        match (self, when) {
            (node, When::Always) | (node @ Self::Struct(_, When::Never, _), _) => node,
            (node @ Self::Struct(..), _) => node.only(when),
            (Self::Leaf(schema, _), When::Never) => Self::Leaf(schema.optional(true), Slot::Constant(Datum::Null)),
            (Self::Leaf(schema, slot), _) => Self::Leaf(schema.optional(true), Slot::Within(when, slot.into())),
        }
    }

    /// Has it hold what the conversion makes of it.
    pub fn convert(&mut self, to: Schema, conversion: Conversion) {
        let from = std::mem::replace(self, Self::Leaf(to, Slot::Constant(Datum::Null)));
        if let Self::Leaf(_, slot) = self
            && !from.is_null()
        {
            let schema = from.schema();
            *slot = Slot::Converted((from, schema, conversion).into());
        }
    }

    /// A column's struct, such as a point, is one leaf. This gives it fields, which are null where it is.
    pub fn unfolded(self) -> Self {
        let Self::Leaf(schema @ Schema { kind: Kind::Struct(fields), .. }, slot) = &self else { return self };
        let member = |(place, (name, schema)): (usize, &(String, Schema))| {
            (name.clone(), Self::Leaf(schema.clone(), Slot::Member(slot.clone().into(), place)))
        };
        Self::Struct(schema.clone(), When::Always, fields.iter().enumerate().map(member).collect())
    }

    pub fn fields(&mut self) -> impl Iterator<Item = &mut (String, Self)> {
        if let Self::Struct(_, _, fields) = self { fields.iter_mut() } else { [].iter_mut() }
    }

    /// Debezium tells its envelope by the name.
    pub fn is_envelope(&self) -> bool {
        matches!(self, Self::Struct(Schema { name: Some(name), .. }, When::Always, _) if name.ends_with(".Envelope"))
    }

    /// Whether it is null in some messages of a kind, and not in others.
    pub fn varies_in_nullness(&self) -> bool {
        match self {
            Self::Leaf(schema, slot) => schema.optional && !slot.is_constant(),
            Self::Struct(_, when, _) => matches!(when, When::OldRow | When::Counted),
        }
    }

    pub fn head(&mut self) -> &mut Schema {
        let (Self::Leaf(schema, _) | Self::Struct(schema, ..)) = self;
        schema
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Struct(_, _, fields) = self else { return None };
        fields.iter().find(|(known, _)| known == name).map(|(_, node)| node)
    }

    /// Whether it is null in every message.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Struct(_, When::Never, _) | Self::Leaf(_, Slot::Constant(Datum::Null)))
    }

    pub fn schema(&self) -> Schema {
        match self {
            Self::Leaf(schema, _) => schema.clone(),
            Self::Struct(head, _, fields) => {
                let fields = fields.iter().map(|(name, node)| (name.clone(), node.schema()));
                Schema { kind: Kind::Struct(fields.collect()), ..head.clone() }
            }
        }
    }

    /// The columns whose values it shows.
    pub fn columns(&self) -> Vec<(Side, usize)> {
        match self {
            Self::Leaf(_, slot) => slot.columns(),
            Self::Struct(_, When::Never, _) => Vec::new(),
            Self::Struct(_, _, fields) => fields.iter().flat_map(|(_, node)| node.columns()).collect(),
        }
    }

    /// Fails if a value cannot be converted.
    pub fn datum<'a>(&'a self, event: &Event<'a>) -> Result<Datum<'a>, Mismatch> {
        match self {
            Self::Leaf(_, slot) => slot.datum(event),
            Self::Struct(_, when, _) if !event.has(*when) => Ok(Datum::Null),
            Self::Struct(_, _, fields) => {
                let mut items = Vec::with_capacity(fields.len());
                for (name, node) in fields {
                    items.push(node.datum(event).map_err(|why| format!("in the field {name:?}, {why}"))?);
                }
                Ok(Datum::List(items))
            }
        }
    }
}

impl Slot {
    fn is_constant(&self) -> bool {
        match self {
            Self::Constant(_) => true,
            Self::Hidden(slot, _) | Self::Expanded(slot) => slot.is_constant(),
            Self::Converted(from) => !from.0.varies_in_nullness(),
            _ => false,
        }
    }

    fn columns(&self) -> Vec<(Side, usize)> {
        match self {
            &(Self::Column(side, place) | Self::Key(side, place)) => vec![(side, place)],
            Self::Converted(from) => from.0.columns(),
            Self::Within(_, slot) | Self::Member(slot, _) => slot.columns(),
            _ => Vec::new(),
        }
    }

    fn datum<'a>(&'a self, event: &Event<'a>) -> Result<Datum<'a>, Mismatch> {
        let row = |side: Side| event.rows[side as usize];
        Ok(match *self {
            Self::Constant(ref datum) => Datum::Shared(datum),
            Self::Column(side, place) => row(side).map_or(Datum::Null, |row| Datum::Shared(&row.values[place])),
            Self::Key(side, place) => row(side).map_or(Datum::Null, |row| Datum::Shared(&row.key[place])),
            Self::Fact(fact) => event.fact(fact),
            Self::Hidden(ref slot, _) if *slot.datum(event)?.own() == Datum::Null => Datum::Null,
            Self::Hidden(_, ref datum) => Datum::Shared(datum),
            Self::Expanded(ref slot) => {
                let datum = slot.datum(event)?;
                let expanded = if let Datum::Text(text) = datum.own() { json::expanded(text) } else { None };
                expanded.map_or(datum, Datum::Json)
            }
            Self::Converted(ref from) => from.2.apply(&from.1, from.0.datum(event)?)?,
            Self::Within(when, ref slot) if event.has(when) => slot.datum(event)?,
            Self::Within(..) => Datum::Null,
            Self::Member(ref slot, place) => match slot.datum(event)?.own() {
                Datum::List(items) => items[place].clone(),
                _ => Datum::Null,
            },
            Self::Joined(ref nodes) => {
                let mut text = Vec::new();
                for node in nodes {
                    match node.datum(event)?.own() {
                        Datum::Text(part) => text.extend_from_slice(part),
                        other => json::datum(&node.schema(), other, true, &mut text),
                    }
                }
                Datum::Text(text.into())
            }
        })
    }
}

impl<'a> Event<'a> {
    fn has(&self, when: When) -> bool {
        match when {
            When::Always => true,
            When::Never => false,
            When::OldRow => self.rows[Side::Old as usize].is_some(),
            When::Counted => self.order.is_some(),
        }
    }

    fn fact(&self, fact: Fact) -> Datum<'a> {
        let word = |word: &'static str| Datum::Text(word.as_bytes().into());
        let number = |number: Option<i64>| number.map_or(Datum::Null, Datum::Int);
        let streamed = self.provenance.filter(|_| self.xid.is_some());
        let logged = streamed.map(|provenance| &provenance.transaction);
        match (fact, self.previous) {
            (Fact::Op, _) => word(self.op),
            (Fact::Committed(unit), _) => Datum::Int(self.committed / unit),
            (Fact::Now(unit), _) => Datum::Int(self.now / unit),
            (Fact::Snapshot, _) => word(if self.xid.is_some() || self.is_polled { "false" } else { "true" }),
            (Fact::Sequence, Some(previous)) => Datum::text(format!(r#"["{previous}","{}"]"#, self.lsn)),
            (Fact::Sequence, None) => Datum::text(format!(r#"[null,"{}"]"#, self.lsn)),
            (Fact::Xid, _) => number(self.xid.map(|xid| xid as i64)),
            (Fact::Lsn, _) => Datum::Int(self.lsn as i64),
            (Fact::Server, _) => Datum::Int(logged.map_or(0, |logged| logged.server.into())),
            (Fact::Gtid, _) => {
                logged.and_then(|logged| logged.gtid).map_or(Datum::Null, |gtid| Datum::text(gtid.to_string()))
            }
            (Fact::File, _) => Datum::Text(self.provenance.map_or(&[][..], |at| at.file.as_bytes()).into()),
            (Fact::Offset, _) => Datum::Int(self.provenance.map_or(0, |at| at.offset as i64)),
            (Fact::Row, _) => Datum::Int(streamed.map_or(0, |at| at.row.into())),
            (Fact::Thread, _) => number(logged.and_then(|logged| logged.thread).map(i64::from)),
            (Fact::TransactionId, _) => match streamed {
                Some(at) if at.transaction.gtid.is_some() => self.fact(Fact::Gtid),
                Some(at) => Datum::text(format!("file={},pos={}", at.file, at.transaction.opened_at)),
                None => self.xid.map_or(Datum::Null, |xid| Datum::text(format!("{xid}:{}", self.lsn))),
            },
            (Fact::TotalOrder, _) => number(self.order.map(|(total, _)| total)),
            (Fact::TableOrder, _) => number(self.order.map(|(_, in_table)| in_table)),
            (Fact::Counts, _) => self.counts.map_or(Datum::Null, Datum::Shared),
        }
    }
}
