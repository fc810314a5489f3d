//! Tells the rows that have gone with a dropped partition from those that a table has lost in another way.
//!
//! Invariant: only the first kind is left out of a report's differences, and so only the second is ever deleted by a repair.

use super::sort::Sorter;
use super::{TableReport, Verifier};
use crate::error::Result;
use crate::model::{RowKey, TableName, TableState};
use crate::stats::units::several;

const KEYS_A_QUERY: usize = 500;

/// The rows of one table that only its topic, or a target, has.
pub struct Surplus(Sorter);

impl Surplus {
    pub fn new(memory: usize) -> Self {
        Self(Sorter::new(memory))
    }

    pub fn add(&mut self, key: &[u8]) -> Result<()> {
        self.0.push(|out| out.extend_from_slice(key))
    }
}

/// Where a key cannot tell, a row counts as retired unless the table is known to have lost rows in another way.
pub fn presumed_retired(state: &TableState) -> bool {
    !state.gap
}

impl TableReport {
    pub(super) fn note_retired(&mut self) {
        if self.retired > 0 {
            let presumed = if self.is_retirement_presumed {
                ", or so it is presumed, since no key names their partition"
            } else {
                ""
            };
            self.notes
                .push(format!("{} went with dropped partitions{presumed}", several(self.retired as usize, "row")));
        }
    }
}

impl Verifier<'_> {
    /// For each key, whether it lies where a partition has been dropped. Empty if the keys do not tell.
    pub(super) fn retired(&mut self, table: &TableName, state: &TableState, keys: &[RowKey]) -> Result<Vec<bool>> {
        let dropped_below = state.retention.as_ref().and_then(|it| it.dropped_below.as_deref());
        Ok(self.source.ask(|tables| tables.retired(table, keys, dropped_below))?.unwrap_or_default())
    }

    /// Counts the retired rows in `report`, and hands each other one to `extra`. `source_key` reads a key as it was added.
    pub(super) fn sort_out(
        &mut self,
        (table, state, report): (&TableName, &TableState, &mut TableReport),
        surplus: Surplus,
        mut source_key: impl FnMut(&[u8]) -> Option<RowKey>,
        mut extra: impl FnMut(&mut TableReport, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut keys = surplus.0.sorted()?.peekable();
        while keys.peek().is_some() {
            let batch = keys.by_ref().take(KEYS_A_QUERY).collect::<Result<Vec<_>>>()?;
            let read: Vec<_> = batch.iter().map(|key| source_key(key)).collect();
            let known: Vec<_> = read.iter().flatten().cloned().collect();
            let mut answers = self.retired(table, state, &known)?.into_iter();
            for (key, read) in batch.iter().zip(&read) {
                let answer = read.as_ref().and_then(|_| answers.next());
                if answer.unwrap_or_else(|| presumed_retired(state)) {
                    report.retired += 1;
                    report.is_retirement_presumed |= answer.is_none();
                } else {
                    extra(report, key)?;
                }
            }
        }
        Ok(())
    }
}
