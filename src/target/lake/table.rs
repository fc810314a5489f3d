//! What a table of a lake does, in either format.

use super::field::Field;
use super::state::{Move, TableState};
use super::workspace::Workspace;
use crate::config::PartitionRule;
use crate::error::{Error, Result};
use crate::model::{ColumnShape, Offsets, Row, Stamp, TableName, is_same_column};
use crate::target::{Alteration, Refusal, Write};

/// How the rows of a mirror are told apart. Each has places in the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Key(Vec<usize>),
    /// There is no key, and several rows can have the same values in these columns.
    Values(Vec<usize>),
}

/// The message that a write comes from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub stamp: &'a Stamp,
    /// When it was committed at the source, or else written to Kafka. Microseconds since 1970.
    pub time: Option<i64>,
}

pub enum Outcome {
    Written,
    /// The row that it changes is not there.
    Missing,
    /// The field at this place cannot hold its value, for this cause. Nothing has been changed.
    Refused(usize, &'static str),
}

/// A rule of `partition_by`, with the place of its column if the table has that.
pub type Partitioning = Vec<(PartitionRule, Option<usize>)>;

/// `columns` tell of earlier names.
pub fn partitioning<'c>(
    rules: &[PartitionRule],
    fields: &[Field],
    columns: impl Iterator<Item = &'c ColumnShape> + Clone,
) -> Partitioning {
    let place_of = |name: &str| fields.iter().position(|field| is_same_column(&field.name, name, true));
    let place = |rule: &PartitionRule| {
        let was_it =
            |column: &&ColumnShape| column.former_names.iter().any(|name| is_same_column(name, &rule.column, true));
        place_of(&rule.column).or_else(|| place_of(&columns.clone().find(was_it)?.name))
    };
    rules.iter().map(|rule| (rule.clone(), place(rule))).collect()
}

pub fn unfit_rule(table: &TableName, rule: &PartitionRule) -> Error {
    Error::settings(
        format!("partition_by has {rule}, and that column of table {table} has no type for it"),
        "hours need a timestamp, and days a date or a timestamp; lists, floats, bytes and UUIDs are no partitions by themselves",
    )
}

pub fn taken_name(table: &TableName, column: &str) -> Error {
    Error::stop(
        format!("column {column:?} of table {table} has the name of a partition, or of a list's elements"),
        "give it another with `rename` in a [[table]] block",
    )
}

/// No change shows in the lake before `commit`.
pub trait Table {
    fn fields(&self) -> &[Field];

    /// The inner error is that the rows which the table has do not allow it.
    fn alter(&mut self, workspace: &mut Workspace, alteration: &Alteration) -> Result<Result<(), Refusal>>;

    /// To be called before the first write, and after each alteration. Without an identity, rows are only added.
    fn prepare(
        &mut self,
        workspace: &mut Workspace,
        identity: Option<Identity>,
        partitioning: &Partitioning,
    ) -> Result<()>;

    fn write(&mut self, workspace: &mut Workspace, write: &Write, origin: Origin<'_>) -> Result<Outcome>;

    fn truncate(&mut self, workspace: &mut Workspace) -> Result<()>;

    /// Whether a file has reached `target.file_rows`.
    fn has_full_file(&self) -> bool {
        false
    }

    /// Writes the rows in the spool into files.
    fn flush(&mut self, workspace: &mut Workspace) -> Result<()>;

    /// Has the table hold all messages below these offsets, once the state and the moves are stored.
    fn commit(&mut self, workspace: &mut Workspace, offsets: &Offsets, state: &mut TableState) -> Result<Vec<Move>>;

    /// One step of merging and cleaning, when nothing waits for a commit. Returns whether there was any to do.
    fn upkeep(&mut self, _: &mut Workspace, _: &mut TableState, _is_idle: bool) -> Result<bool> {
        Ok(false)
    }

    fn scan(
        &mut self,
        workspace: &mut Workspace,
        columns: &[usize],
        visit: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()>;
}
