//! What is to be done to a table: for one change, and for many rows in one statement.
//!
//! A row here has a cell for each column of the target's table. One that is absent is not written.

use std::borrow::Cow;
use std::rc::Rc;

use super::Destination;
use crate::model::{Cell, Row};

#[derive(Debug)]
pub enum Write {
    /// The table is not expected to have the row.
    Insert(Row),
    /// The row is whole, and is inserted if the table lacks it.
    Upsert(Row),
    /// The message lacked some values.
    Patch(Row),
    Delete(Row),
    /// The key changes, or the table has none and one row that equals `from` is changed.
    Move {
        from: Row,
        to: Row,
        is_whole: bool,
    },
}

impl Write {
    /// The same, except that a row which the table lacks is not inserted.
    pub fn without_insert(self) -> Self {
        match self {
            Self::Insert(row) | Self::Upsert(row) => Self::Patch(row),
            Self::Move { from, to, .. } => Self::Move { from, to, is_whole: false },
            other => other,
        }
    }
}

#[derive(Debug)]
pub struct Entry {
    pub to: Rc<Destination>,
    pub write: Write,
}

impl Entry {
    /// The row as it was, if that matters, and as it is to be.
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        match &self.write {
            Write::Insert(row) | Write::Upsert(row) | Write::Patch(row) | Write::Delete(row) => [None, Some(row)],
            Write::Move { from, to, .. } => [Some(from), Some(to)],
        }
        .into_iter()
        .flatten()
    }

    /// Tells the rows of a table apart, and is the same in every run.
    pub fn digest(&self, row: &Row) -> u64 {
        let mut hasher = openssl::sha::Sha256::new();
        for (place, cell) in row.cells().enumerate() {
            if let Some(text) = cell.text().filter(|_| self.to.key.is_empty() || self.to.key.contains(&place)) {
                hasher.update(text.as_bytes());
                hasher.update(&[0]);
            }
        }
        u64::from_be_bytes(*hasher.finish().first_chunk().expect("a digest has 32 bytes"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Delete,
    Insert,
    Upsert,
    Update,
    /// An update that sets the key too.
    Move,
}

/// Its rows have their absent cells in the same places, and no two have the same key.
#[derive(Debug)]
pub struct Step<'a> {
    pub to: &'a Destination,
    pub action: Action,
    pub rows: Vec<StepRow<'a>>,
}

#[derive(Debug)]
pub struct StepRow<'a> {
    /// The number of the entry that it comes from.
    pub entry: usize,
    /// Has the key, or for a table without one the old values.
    pub find: &'a Row,
    pub set: Cow<'a, Row>,
}

impl Step<'_> {
    /// The columns by which a row is found.
    pub fn found_by(&self) -> Vec<usize> {
        if self.to.key.is_empty() { self.present(self.rows[0].find) } else { self.to.key.clone() }
    }

    /// The columns that an insert fills.
    pub fn inserted(&self) -> Vec<usize> {
        self.present(&self.rows[0].set)
    }

    /// The columns that an update sets.
    pub fn updated(&self) -> Vec<usize> {
        let stays = |place: &usize| self.action != Action::Move && self.to.key.contains(place);
        self.inserted().into_iter().filter(|place| !stays(place)).collect()
    }

    fn present(&self, row: &Row) -> Vec<usize> {
        let columns = self.to.table.columns.iter().enumerate();
        columns
            .filter(|(place, column)| !column.is_generated && row.get(*place) != Cell::Absent)
            .map(|(place, _)| place)
            .collect()
    }

    /// Whether it matters that a row is not found. After a move by key, another step makes up for that.
    pub fn reports_missing(&self) -> bool {
        self.action == Action::Update || (self.to.key.is_empty() && self.action != Action::Insert)
    }
}
