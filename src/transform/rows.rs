//! Which changes are published: `skip`, `where`, `when_changed` and `when_all_changed`.

use super::Rules;
use super::predicate::Predicate;
use crate::config::Operation;
use crate::error::{Error, Result};
use crate::model::{Change, Op, TableName, Value};

pub struct Selection {
    table: TableName,
    skip: Vec<Op>,
    filter: Option<Predicate>,
    /// An update is published if it changes one of `any` and all of `all`, where an empty list asks nothing.
    any: Vec<usize>,
    all: Vec<usize>,
    /// Or if it changes one of these: a row that moves to another key or partition must not be left at the old one.
    placed_by: Vec<usize>,
    /// The rules need old values and the table has no replica identity, so they were taken for inserts alone. But its
    /// partitions may have identities of their own, and then updates do come.
    blind: bool,
}

impl Selection {
    pub fn new(rules: Rules, key: &[usize]) -> Result<Option<Self>> {
        let own = rules.own;
        let watches = !own.when_changed.is_empty() || !own.when_all_changed.is_empty();
        if own.skip.is_empty() && own.filter.is_none() && !watches {
            return Ok(None);
        }
        let mut skip: Vec<_> = own.skip.iter().map(|&operation| op(operation)).collect();
        if own.outbox.is_some() {
            skip.extend([Op::Update, Op::Delete, Op::Snapshot]);
        }
        let places = |rule, names: &[String]| -> Result<Vec<usize>> {
            names.iter().map(|name| rules.identity_column(rule, name)).collect()
        };
        let (any, all) =
            (places("when_changed", &own.when_changed)?, places("when_all_changed", &own.when_all_changed)?);
        let shard_key = own.shard_key.as_ref().filter(|_| watches).map(|name| rules.column("shard_key", name));
        let placed_by = key.iter().copied().chain(shard_key.transpose()?).collect();
        let filter = own.filter.as_ref().map(|sql| Predicate::new(sql, rules)).transpose()?;
        let blind = (watches || filter.is_some()) && rules.table.columns.iter().all(|column| !column.in_identity);
        Ok(Some(Self { table: rules.table.name.clone(), skip, filter, any, all, placed_by, blind }))
    }

    pub fn select<'a>(&self, change: &Change<'a>) -> Result<Option<Change<'a>>> {
        if self.skip.contains(&change.op) {
            return Ok(None);
        }
        if self.blind && change.op == Op::Update && change.before.is_none() {
            return Err(self.unjudged(change));
        }
        let filtered = match &self.filter {
            // A repair deletes rows that the filter should never have let through.
            Some(filter) if change.op != Op::Delete || change.transaction.is_some() => self.filtered(filter, change)?,
            _ => Some(*change),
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
        if change.op != Op::Update || self.any.is_empty() && self.all.is_empty() {
            return false;
        }
        // Without an old row, no column of the replica identity has changed.
        let (Some(old), Some(new)) = (change.before, change.after) else { return true };
        let changed = |&place: &usize| new[place] != Value::Absent && old[place] != new[place];
        let wanted = (self.any.is_empty() || self.any.iter().any(changed)) && self.all.iter().all(changed);
        !wanted && !self.placed_by.iter().any(changed)
    }

    #[cold]
    fn unjudged(&self, change: &Change) -> Error {
        let table = &self.table;
        Error::stop(
            format!("a change of {table} came without a value that `where` or `when_changed` needs"),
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
