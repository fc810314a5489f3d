//! Which changes are published: `skip`, `where` and `when_changed`.

use super::Rules;
use super::predicate::Predicate;
use crate::config::Operation;
use crate::error::{Error, Result};
use crate::model::{Change, Op, TableName, Value};

pub struct Selection {
    table: TableName,
    skip: Vec<Op>,
    filter: Option<Predicate>,
    /// Empty if every update is published.
    watched: Vec<usize>,
}

impl Selection {
    pub fn new(rules: Rules, key: &[usize]) -> Result<Option<Self>> {
        let own = rules.own;
        if own.skip.is_empty() && own.filter.is_none() && own.when_changed.is_empty() {
            return Ok(None);
        }
        let mut skip: Vec<_> = own.skip.iter().map(|&operation| op(operation)).collect();
        if own.outbox.is_some() {
            skip.extend([Op::Update, Op::Delete, Op::Snapshot]);
        }
        let watched = own.when_changed.iter().map(|name| rules.identity_column("when_changed", name));
        let mut watched = watched.collect::<Result<Vec<_>>>()?;
        if !watched.is_empty() {
            // A row that moves to another key or partition must not be left behind at the old one.
            watched.extend(key);
            watched.extend(own.shard_key.as_ref().map(|name| rules.column("shard_key", name)).transpose()?);
        }
        let filter = own.filter.as_ref().map(|sql| Predicate::new(sql, rules)).transpose()?;
        Ok(Some(Self { table: rules.table.name.clone(), skip, filter, watched }))
    }

    pub fn select<'a>(&self, change: &Change<'a>) -> Result<Option<Change<'a>>> {
        if self.skip.contains(&change.op) {
            return Ok(None);
        }
        let filtered = match &self.filter {
            Some(filter) => self.filtered(filter, change)?,
            None => Some(*change),
        };
        Ok(filtered.filter(|change| !self.skip.contains(&change.op) && !self.is_idle_update(change)))
    }

    /// A row that leaves the filter becomes a delete, and one that enters it an insert.
    fn filtered<'a>(&self, filter: &Predicate, change: &Change<'a>) -> Result<Option<Change<'a>>> {
        // An old row that cannot be judged may be in the topic. Deleting one that is not does no harm.
        let was_in = change.before.map(|row| filter.holds(row).unwrap_or(true));
        let is_in = change.after.map(|row| filter.holds(row).ok_or_else(|| self.unjudged(change))).transpose()?;
        Ok(match (was_in, is_in) {
            (Some(true), Some(false)) => Some(Change { op: Op::Delete, after: None, ..*change }),
            (Some(false), Some(true)) => Some(Change { op: Op::Insert, before: None, ..*change }),
            (Some(false), _) | (_, Some(false)) => None,
            _ => Some(*change),
        })
    }

    fn is_idle_update(&self, change: &Change) -> bool {
        if change.op != Op::Update || self.watched.is_empty() {
            return false;
        }
        // Without an old row, no column of the replica identity has changed.
        let (Some(old), Some(new)) = (change.before, change.after) else { return true };
        self.watched.iter().all(|&place| new[place] == Value::Absent || old[place] == new[place])
    }

    #[cold]
    fn unjudged(&self, change: &Change) -> Error {
        let table = &self.table;
        Error::stop(
            format!("a change of {table} came without a value that `where` needs"),
            format!(
                "set REPLICA IDENTITY FULL on the table and each of its partitions, and pass over this change with \
                 `cdcPublisher checkpoint skip {}`",
                change.position
            ),
        )
    }
}

fn op(operation: Operation) -> Op {
    match operation {
        Operation::Insert => Op::Insert,
        Operation::Update => Op::Update,
        Operation::Delete => Op::Delete,
        Operation::Truncate => Op::Truncate,
    }
}
