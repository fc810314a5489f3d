//! Turns `pgoutput` messages into changes that know their table, transaction and position.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::catalog::Catalog;
use super::event_trigger;
use super::pgoutput::{self, Message, Relation};
use crate::config::{self, Settings};
use crate::database::postgres::connection::Connection;
use crate::database::postgres::wire::{Fields, malformed};
use crate::error::Result;
use crate::model::{Change, Lsn, Op, Position, Table, TableName, Transaction, Value, recycle};

pub enum Event<'a> {
    /// Every transaction that commits below `commit` has been handed over.
    Begin {
        commit: Lsn,
    },
    Change(&'a Arc<Table>, Change<'a>),
    /// What the application wrote with `pg_logical_emit_message` under `outbox.prefix`.
    Emitted {
        content: &'a [u8],
        position: Position,
        transaction: Option<Transaction>,
    },
    Commit {
        transaction: Transaction,
        position: Position,
        end: Lsn,
    },
    /// Every transaction that commits below this has been handed over.
    Progress(Lsn),
    /// Between transactions: nothing more comes until all that has been handed over is confirmed.
    Halt,
}

pub trait Listener {
    fn on_event(&mut self, event: Event<'_>) -> Result<ControlFlow<()>>;

    /// The key that a table had, for when neither the log nor the catalog can tell.
    fn remembered_key(&mut self, _table: &TableName) -> Vec<String> {
        Vec::new()
    }

    /// Changes of this table follow. Its name need not match the settings.
    fn announced(&mut self, _relation: &Relation, _sql: &mut Connection) -> Result<()> {
        Ok(())
    }

    /// A message of the event trigger's.
    fn defined(&mut self, _logged: (&[u8], Position, Transaction), _sql: &mut Connection) -> Result<()> {
        Ok(())
    }

    /// Changes of the partition `id` follow, under the name of its root.
    fn announced_partition(&mut self, _root: &TableName, _id: u32) {}
}

pub struct Decoder {
    pub catalog: Catalog,
    reader: config::Reader,
    outbox_prefix: Option<String>,
    /// Of an outbox message that is not transactional.
    warned: bool,
    /// The tables that have been described since the last change.
    announced: Vec<Relation>,
    /// None for a table that does not match the settings.
    tables: HashMap<u32, Option<Arc<Table>>>,
    transaction: Option<Transaction>,
    /// Every transaction that commits below this has been handed over.
    reached: Lsn,
    /// That of the last change.
    position: Position,
    spare: Vec<Value<'static>>,
}

const GO_ON: ControlFlow<()> = ControlFlow::Continue(());

impl Decoder {
    pub fn new(catalog: Catalog, settings: &Settings, epoch: u16) -> Self {
        Self {
            catalog,
            reader: settings.reader.clone(),
            outbox_prefix: settings.outbox.prefix.clone(),
            warned: false,
            announced: Vec::new(),
            tables: HashMap::new(),
            transaction: None,
            reached: Lsn(0),
            position: Position { epoch, ..Position::default() },
            spare: Vec::new(),
        }
    }

    pub fn transaction(&self) -> Option<Transaction> {
        self.transaction
    }

    pub fn reached(&self) -> Lsn {
        self.reached
    }

    /// New sessions are about to announce the tables again, most of them in transactions that commit below `end`.
    pub fn expect(&mut self, end: Lsn) -> Result<()> {
        self.catalog.describe_until(end, self.tables.values().flatten())
    }

    /// The server has read its log up to `lsn`, which says nothing in the middle of a transaction.
    pub fn progress(&mut self, lsn: Lsn, listener: &mut impl Listener) -> Result<ControlFlow<()>> {
        if self.transaction.is_some() {
            return Ok(GO_ON);
        }
        self.reached = self.reached.max(lsn);
        listener.on_event(Event::Progress(lsn))
    }

    /// `lsn` is where the message's log record starts.
    pub fn decode(&mut self, lsn: Lsn, fields: Fields<'_>, listener: &mut impl Listener) -> Result<ControlFlow<()>> {
        let mut values = recycle(std::mem::take(&mut self.spare));
        let flow = match pgoutput::decode(fields, &mut values)? {
            Message::Begin { commit, transaction } => {
                self.transaction = Some(transaction);
                self.position = Position { epoch: self.position.epoch, commit, ..Position::default() };
                listener.on_event(Event::Begin { commit })?
            }
            Message::Commit { end } => {
                let transaction = self.transaction.take().ok_or_else(malformed)?;
                let position = Position::of_commit(self.position.epoch, self.position.commit);
                self.reached = self.reached.max(end);
                listener.on_event(Event::Commit { transaction, position, end })?
            }
            Message::Relation(relation) => self.learn(relation, listener)?,
            Message::Row { op, relation, old } => {
                self.name(&[relation], listener)?;
                let position = self.advance(lsn);
                match self.tables.get(&relation).ok_or_else(malformed)? {
                    Some(table) => {
                        let (before, after) = images(table, op, old, &mut values)?;
                        let change = Change { op, position, transaction: self.transaction, before, after };
                        listener.on_event(Event::Change(table, change))?
                    }
                    None => GO_ON,
                }
            }
            Message::Truncate(relations) => self.truncate(lsn, &relations, listener)?,
            Message::Emitted { prefix, content, transactional: true } if prefix == event_trigger::PREFIX.as_bytes() => {
                // The index is not counted on, so that no change's position depends on whether messages are read.
                let position = Position { change: Lsn(lsn.0.saturating_sub(1)), index: 0, ..self.position };
                listener.defined(
                    (content, position, self.transaction.ok_or_else(malformed)?),
                    &mut self.catalog.connection,
                )?;
                GO_ON
            }
            Message::Emitted { prefix, .. }
                if self.outbox_prefix.as_ref().is_none_or(|ours| ours.as_bytes() != prefix) =>
            {
                GO_ON
            }
            // It may come from work that is rolled back.
            Message::Emitted { transactional: false, .. } => {
                if !std::mem::replace(&mut self.warned, true) {
                    tracing::warn!(
                        "outbox messages that are not transactional are not published, the first at {lsn}: pass true as the \
                         first argument of pg_logical_emit_message"
                    );
                }
                GO_ON
            }
            Message::Emitted { content, .. } => {
                // A message is filed under the end of its record, which is also the start of the next one.
                let position = self.advance(Lsn(lsn.0.saturating_sub(1)));
                listener.on_event(Event::Emitted { content, position, transaction: self.transaction })?
            }
            Message::Remark => GO_ON,
        };
        self.spare = recycle(values);
        Ok(flow)
    }

    /// One record holds all the rows of a multiple insert, as COPY writes them.
    fn advance(&mut self, lsn: Lsn) -> Position {
        if lsn > self.position.change {
            (self.position.change, self.position.index) = (lsn, 0);
        } else {
            self.position.index += 1;
        }
        self.position
    }

    fn learn(&mut self, relation: Relation, listener: &mut impl Listener) -> Result<ControlFlow<()>> {
        let table = match self.reader.matches(&relation.name) {
            true => {
                let key = listener.remembered_key(&relation.name);
                Some(Arc::new(self.catalog.interpret(&relation, self.position.commit, &key)?))
            }
            false => None,
        };
        self.tables.insert(relation.id, table);
        self.announced.push(relation);
        Ok(GO_ON)
    }

    /// The log announces a partition right after its root, under whose name its changes then come.
    #[inline]
    fn name(&mut self, changed: &[u32], listener: &mut impl Listener) -> Result<()> {
        let mut root = None;
        for relation in self.announced.drain(..) {
            if changed.contains(&relation.id) {
                listener.announced(&relation, &mut self.catalog.connection)?;
                root = Some(relation.name);
            } else if let Some(root) = &root {
                listener.announced_partition(root, relation.id);
            }
        }
        Ok(())
    }

    fn truncate(&mut self, lsn: Lsn, relations: &[u32], listener: &mut impl Listener) -> Result<ControlFlow<()>> {
        self.name(relations, listener)?;
        for relation in relations {
            let position = self.advance(lsn);
            if let Some(table) = self.tables.get(relation).ok_or_else(malformed)? {
                let change =
                    Change { op: Op::Truncate, position, transaction: self.transaction, before: None, after: None };
                if listener.on_event(Event::Change(table, change))?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(GO_ON)
    }
}

type Image<'a> = Option<&'a [Value<'a>]>;

/// Splits the values into the old and the new row. The log writes NULL for the old values that it leaves out, and
/// leaves unchanged large values out of the new row even when the old row has them.
fn images<'a>(
    table: &Table,
    op: Op,
    old: Option<usize>,
    values: &'a mut [Value<'_>],
) -> Result<(Image<'a>, Image<'a>)> {
    let (before, after) = values.split_at_mut(old.unwrap_or(0));
    let width = table.columns.len();
    if old.is_some_and(|old| old != width) || (op != Op::Delete && after.len() != width) {
        return Err(malformed());
    }
    // A key is never NULL, but a partition may log the columns of another index than its table's.
    let unlogged_key = |place| table.key.contains(&place) && table.columns.iter().any(|column| !column.in_identity);
    for (place, (value, column)) in before.iter_mut().zip(&table.columns).enumerate() {
        if *value == Value::Null && (!column.in_identity || unlogged_key(place)) {
            *value = Value::Absent;
        }
    }
    for (new, old) in after.iter_mut().zip(&*before) {
        if *new == Value::Absent && matches!(old, Value::Text(_)) {
            *new = *old;
        }
    }
    Ok((old.map(|_| &*before), (op != Op::Delete).then_some(&*after)))
}
