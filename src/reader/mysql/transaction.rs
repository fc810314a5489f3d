//! What one transaction has done to the published tables.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::compression::inflate;
use super::dump::Event;
use super::effect::Effect;
use super::names::SERVERS_OWN;
use super::rows::Decoder;
use super::savepoint::{Mark, Savepoint, Savepoints};
use super::schema_events::LoggedDdl;
use super::spool::{Spool, SpoolLimits};
use super::table_map::Mapped;
use crate::database::mysql::connection::Connection;
use crate::database::mysql::wire::{Fields, lossy, malformed};
use crate::error::{Error, Result};
use crate::model::{Change, Cursor, Lsn, Op, Position, Table, TableName, Transaction};

pub const PARTIAL_UPDATE: u8 = 39;
const OPS: [Op; 3] = [Op::Insert, Op::Update, Op::Delete];

#[derive(Default)]
pub struct TransactionBody {
    pub spool: Spool,
    /// Those that the spool's entries name by their place here.
    tables: Vec<Arc<Mapped>>,
    /// The bytes of all tables' rows so far. They give a row its position, which then depends neither on the choice of
    /// tables nor on how a server splits rows into events.
    bytes: u64,
    savepoints: Savepoints,
    /// The tables that are not published, each with its number, and whether rows of it were updated and were deleted.
    left_out: Vec<(u64, TableName, [bool; 2])>,
    /// On any table, but for a truncate.
    pub effects: Vec<Effect>,
    /// A name in those may be that of a temporary table, if the session has one of that name.
    pub may_mean_temporary: bool,
    /// For the topic of schema changes.
    pub ddl: Option<Box<LoggedDdl>>,
    pub truncated: Option<Arc<Table>>,
    /// Where that statement starts.
    pub truncated_at: u64,
    /// Changes that cannot be read, with their table if that is known.
    pub flaws: Vec<(Option<TableName>, Error)>,
}

/// Where a change's event starts in its file, and the row's number in it.
pub type InEvent = (u64, u32);

/// For a row event: its operation, whether it has a field of extras, and whether its rows are compressed.
pub fn form_of(kind: u8) -> Option<(u8, bool, bool)> {
    match kind {
        23..=25 => Some((kind - 23, false, false)),
        30..=32 => Some((kind - 30, true, false)),
        166..=168 => Some((kind - 166, false, true)),
        169..=171 => Some((kind - 169, true, true)),
        PARTIAL_UPDATE => Some((1, true, false)),
        _ => None,
    }
}

impl TransactionBody {
    pub fn clear(&mut self) {
        self.spool.truncate(0);
        self.tables.clear();
        self.savepoints.clear();
        self.left_out.clear();
        self.effects.clear();
        self.flaws.clear();
        self.ddl = None;
        (self.bytes, self.truncated, self.may_mean_temporary) = (0, None, false);
    }

    /// Whether it has anything that takes a position.
    pub fn has_changes(&self) -> bool {
        self.spool.size() > 0 || !self.flaws.is_empty() || matches!(self.effects[..], [Effect::Truncated(_)])
    }

    /// The bytes of the rows of all tables, published or not.
    pub fn size(&self) -> u64 {
        self.bytes
    }

    /// Whether it may have changed the table's rows or columns.
    pub fn touches(&self, table: &TableName) -> bool {
        let mut named =
            (self.flaws.iter().map(|(name, _)| name.as_ref())).chain(self.effects.iter().map(Effect::table));
        self.tables().any(|name| name == table) || named.any(|name| name.is_none_or(|name| name == table))
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.tables.iter().map(|mapped| &mapped.name)
    }

    /// The tables whose updates or deletes `each_change` does not hand over, each with whether those are deletes.
    pub fn unread(&self) -> impl Iterator<Item = (&TableName, bool)> {
        let flawed = self.flaws.iter().filter_map(|(table, _)| Some((table.as_ref()?, [true; 2])));
        let left_out = self.left_out.iter().map(|(_, table, ops)| (table, *ops));
        let tables = left_out.filter(|(table, _)| !SERVERS_OWN.contains(&table.schema.as_str())).chain(flawed);
        tables.flat_map(|(table, ops)| {
            [false, true].into_iter().filter(move |&op| ops[usize::from(op)]).map(move |op| (table, op))
        })
    }

    /// Takes the event that describes a table which is not published.
    pub fn leave_out(&mut self, mut map: Fields<'_>) -> Result<()> {
        let (id, _flags) = (map.number(6)?, map.number(2)?);
        if self.left_out.iter().rev().all(|(known, ..)| *known != id) {
            let (schema, _, table) = (map.prefixed(1)?, map.u8()?, map.prefixed(1)?);
            self.left_out.push((id, TableName::new(lossy(schema), lossy(table)), [false; 2]));
        }
        Ok(())
    }

    pub fn flaw(&mut self, table: Option<&TableName>, error: Error) {
        if self.flaws.iter().all(|(known, _)| known.as_ref() != table) {
            self.flaws.push((table.cloned(), error));
        }
    }

    pub fn savepoint(&mut self, name: String) {
        self.savepoints.set(name, Mark { spooled: self.spool.size(), bytes: self.bytes });
    }

    /// Where it is not certain which rows were undone, the transaction's tables become suspect.
    pub fn roll_back_to(&mut self, name: &str, connection: &mut Connection) -> Result<()> {
        let found = self.savepoints.find(name, connection)?;
        if found.is_none_or(|savepoint| savepoint.is_ambiguous) {
            let cause = "a transaction was rolled back to a savepoint that the binlog does not tell apart";
            for mapped in &self.tables {
                let effect = Effect::suspect(&mapped.name, cause, true);
                if !self.effects.contains(&effect) {
                    self.effects.push(effect);
                }
            }
        }
        if let Some(Savepoint { mark, .. }) = found {
            self.spool.truncate(mark.spooled);
            self.bytes = mark.bytes;
        }
        Ok(())
    }

    /// Takes a row event that starts at `start`. `maps` are the statement's tables, each with its number.
    #[inline]
    pub fn rows(
        &mut self,
        event: Event<'_>,
        start: u64,
        maps: &[(u64, Option<Arc<Mapped>>)],
        room: &SpoolLimits,
    ) -> Result<()> {
        let (mut body, (op, has_extras, compressed)) = (event.body, form_of(event.kind).ok_or_else(malformed)?);
        let (id, _flags) = (body.number(6)?, body.number(2)?);
        if has_extras {
            body.number(2).and_then(|length| body.bytes((length as usize).saturating_sub(2)))?;
        }
        let columns = body.packed()? as usize;
        let images = body.bytes(columns.div_ceil(8) << u8::from(op == 1))?;
        let inflated = compressed.then(|| inflate(body.0)).transpose()?;
        let (rows, before) = (inflated.as_deref().unwrap_or(body.0), self.bytes);
        if rows.is_empty() {
            return Ok(());
        }
        self.bytes += rows.len() as u64;
        let Some(mapped) = &maps.iter().rfind(|(own, _)| *own == id).ok_or_else(malformed)?.1 else {
            if let Some((.., ops)) = self.left_out.iter_mut().rfind(|(known, ..)| *known == id).filter(|_| op > 0) {
                ops[usize::from(op - 1)] = true;
            }
            return Ok(());
        };
        let is_whole = |image: &[u8]| (0..columns).all(|column| image[column / 8] >> (column % 8) & 1 == 1);
        let flaw = match &mapped.layout {
            Err(error) => error.clone(),
            Ok(layout) if layout.fields.len() != columns => malformed(),
            Ok(_) if event.kind == PARTIAL_UPDATE => Error::stop(
                format!("a session has logged only parts of the JSON values of table {}", mapped.name),
                "keep sessions from setting binlog_row_value_options",
            ),
            Ok(_) if !images.chunks(columns.div_ceil(8).max(1)).all(is_whole) => Error::stop(
                format!("a session has logged only some columns of the rows of table {}", mapped.name),
                "keep sessions from setting binlog_row_image",
            ),
            Ok(_) => {
                let place = self.tables.iter().rposition(|known| Arc::ptr_eq(known, mapped)).unwrap_or_else(|| {
                    self.tables.push(mapped.clone());
                    self.tables.len() - 1
                });
                let head = [(place as u64) << 8 | u64::from(op), before, start].map(u64::to_le_bytes);
                return self.spool.push(head.as_flattened(), rows, room);
            }
        };
        self.flaw(Some(&mapped.name), flaw);
        Ok(())
    }

    /// The position that stands for all of a transaction's flaws, and comes before its changes.
    pub fn first_position(cursor: Cursor) -> Position {
        Position { epoch: cursor.epoch, commit: cursor.lsn, change: Cursor::FIRST_RECORD, index: 0, part: 0 }
    }

    /// Hands over the changes, in their order, until `visit` breaks off.
    #[inline]
    pub fn each_change(
        &self,
        (first, transaction): (Position, Transaction),
        decoder: &mut Decoder,
        mut visit: impl FnMut(&Arc<Table>, &Change<'_>, InEvent) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let at = |offset: u64| Position { change: Lsn(first.change.0 + 1 + offset), ..first };
        let truncate =
            Change { op: Op::Truncate, position: at(0), transaction: Some(transaction), before: None, after: None };
        if let Some(table) = &self.truncated {
            return visit(table, &truncate, (self.truncated_at, 0));
        }
        let Decoder { room, images } = decoder;
        self.spool.each(room, |entry| {
            let mut rows = Fields(entry);
            let (op, place, offset) = (OPS[usize::from(rows.u8()?)], rows.number(7)? as usize, rows.number(8)?);
            let (start, mut row) = (rows.number(8)?, 0);
            let (layout, all) = (self.tables[place].layout.as_ref().map_err(Error::clone)?, rows.0.len());
            while !rows.0.is_empty() {
                let position = at(offset + (all - rows.0.len()) as u64);
                let change = Change { op, position, ..truncate };
                if images
                    .read(layout, change, &mut rows, |change| visit(&layout.table, change, (start, row)))?
                    .is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
                row += 1;
            }
            Ok(ControlFlow::Continue(()))
        })
    }
}
