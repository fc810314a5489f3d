//! Decides which operation a row that has been read stands for, if any, and hands it on.

use super::known::Known;
use super::subject::{Subject, value_of};
use super::walk::{Page, row_digest};
use crate::error::Result;
use crate::model::{ColumnType, Op, Value};
use crate::reader::Sink;

/// What is remembered of the published rows, beside the table's state.
#[derive(Default)]
pub struct Published {
    /// None until it is known what the topic has.
    pub known: Option<Known>,
    pub sum: u64,
    pub packed: Vec<u8>,
}

/// What becomes of the rows that a walk reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    /// Inserts and updates. A row with an id above this one is an insert.
    News(Option<i64>),
    Copy,
    /// A whole table's poll.
    All,
    Differences,
    /// Nothing is published: the digests are taken after a start.
    Baseline,
    /// Nor is here: the rows of a table without a key are added up, to see whether any has changed.
    Probe,
}

impl Published {
    pub fn publish(&mut self, subject: &Subject, page: &Page, aim: Aim, sink: &mut dyn Sink) -> Result<()> {
        let (table, id_column, mut highest) = (&subject.table, subject.id_column(), None);
        let adds_up = subject.poll.only_changes && table.key.is_empty();
        let is_version = subject.number.is_some_and(|place| table.columns[place].kind == ColumnType::Bytes);
        let only_inserts =
            table.key.is_empty() || subject.time.is_empty() && !is_version || subject.own.outbox.is_some();
        let (mut has_rows, mut fault) = (false, None);
        let state = sink.states().get(&table.name).and_then(|state| state.poll.as_ref());
        let early = state.map(|poll| poll.early.clone()).filter(|early| !early.is_empty());
        page.each(|row| {
            let id = id_column.and_then(|place| whole_number(row[place]));
            highest = highest.max(id);
            if adds_up {
                self.sum = self.sum.wrapping_add(row_digest(row, &mut self.packed));
            }
            let op = match (aim, &mut self.known) {
                (Aim::News(_), _)
                    if early.as_ref().is_some_and(|it| it.contains(&note(subject, row, &mut self.packed))) =>
                {
                    Ok(None)
                }
                (Aim::News(floor), _) => Ok(Some(if only_inserts || id > floor { Op::Insert } else { Op::Update })),
                (Aim::Differences, Some(known)) => known.compare(table, row),
                (Aim::Baseline, Some(known)) => known.note(table, row).map(|_| None),
                (Aim::Copy | Aim::All, Some(known)) => known.note(table, row).map(|_| Some(Op::Snapshot)),
                (Aim::Copy | Aim::All, None) => Ok(Some(Op::Snapshot)),
                (Aim::Differences | Aim::Baseline | Aim::Probe, _) => Ok(None),
            };
            let Ok(Some(op)) = op.map_err(|error| fault = Some(error)) else { return Ok(()) };
            has_rows = true;
            sink.snapshot_row(table, op, Some(row))
        })?;
        if let Some(error) = fault {
            sink.table_failed(&table.name, error)?;
        }
        let sum = self.known.as_ref().map_or(self.sum, |known| known.sum);
        sink.states().revise(&table.name, |state| {
            let Some(poll) = state.poll.as_mut().filter(|_| has_rows || highest.is_some()) else { return };
            (poll.highest, poll.sum, poll.has_rows) = (poll.highest.max(highest), sum, true);
        });
        Ok(())
    }
}

pub fn whole_number(value: Value<'_>) -> Option<i64> {
    if let Value::Text(text) = value { str::from_utf8(text).ok()?.parse().ok() } else { None }
}

/// As `PollState::early` has it.
pub fn note(subject: &Subject, row: &[Value<'_>], packed: &mut Vec<u8>) -> (String, u64) {
    (String::from_utf8_lossy(value_of(&subject.time, row).unwrap_or_default()).into(), row_digest(row, packed))
}
