//! Binds each version of a table to its rules and its plan, once, and keeps rows from changing partition unnoticed.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::binder::Binder;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::formatter::{Bindings, Plan};
use crate::kafka::TopicInfo;
use crate::model::{Copy, Placement, Table, TableName, TableState, TopicMark};
use crate::stats::{Level, Stats};
use crate::transform::Transform;

pub struct Bound {
    pub transform: Transform,
    pub plan: Plan,
    /// Whether its placement has been compared with the one remembered.
    pub placed: Cell<bool>,
}

impl Bound {
    pub fn new(table: &Table, settings: &Settings, bindings: &mut dyn Bindings) -> Result<Self> {
        settings.check_table(&table.name)?;
        let transform = Transform::new(table, &settings.table(&table.name), settings)?;
        let plan = Plan::new(transform.table(), settings, bindings)?;
        Ok(Self { transform, plan, placed: Cell::new(false) })
    }

    /// Remembers where the table's rows go. Fails if that moves them, unless a whole copy is on its way.
    pub fn place(&self, state: &mut TableState, binder: &Binder<'_>, stats: &Stats) -> Result<()> {
        let name = &self.plan.table().name;
        let topics: Vec<_> = self.plan.routes().iter().map(|route| &binder.target(route.id).0).collect();
        let mark = |topic: &&Arc<TopicInfo>| {
            (topic.name.clone(), TopicMark { id: topic.id.clone(), partitions: topic.partitions })
        };
        let new = Placement {
            rule: self.plan.placement(),
            topics: topics.iter().map(mark).collect(),
            scales: self.plan.decimal_scales(),
        };
        if let Some(old) = &state.placement {
            warn_of_scales(name, old, &new, stats);
            let kept_topic = topics.iter().any(|topic| old.topics.contains_key(&topic.name));
            let moved =
                topics.iter().find_map(|topic| topic_change(&topic.name, old.topics.get(&topic.name)?, Some(topic)));
            let moved = moved.or_else(|| rule_change(&old.rule, &new.rule).filter(|_| kept_topic));
            if let Some(cause) = moved {
                allow_move(name, state, &cause)?;
                state.gap = true;
                if state.followed {
                    state.start(Copy::default());
                }
            }
        }
        state.placement = Some(new);
        Ok(())
    }
}

/// What has happened to a topic since it was marked, if that moves rows or loses them.
pub fn topic_change(name: &str, mark: &TopicMark, now: Option<&TopicInfo>) -> Option<String> {
    match now {
        None => Some(format!("its topic {name} has been deleted")),
        Some(now) if mark.id.is_some() && now.id.is_some() && mark.id != now.id => {
            Some(format!("its topic {name} has been deleted and made again"))
        }
        Some(now) if now.partitions != mark.partitions => {
            Some(format!("its topic {name} has {} partitions instead of {}", now.partitions, mark.partitions))
        }
        Some(_) => None,
    }
}

pub fn rule_change(old: &str, new: &str) -> Option<String> {
    (old != new).then(|| format!("its placement has changed from {old} to {new}"))
}

/// A table that is not followed yet is a new one under an old name, and is about to be copied.
pub fn allow_move(table: &TableName, state: &TableState, cause: &str) -> Result<()> {
    if state.may_move || !state.followed {
        return Ok(());
    }
    Err(Error::stop(
        format!("table {table} cannot go on: {cause}, so a row's messages would no longer be in one place"),
        format!(
            "`cdcPublisher snapshot {table}` accepts that, and has the next start publish a truncate and all its rows"
        ),
    ))
}

fn warn_of_scales(table: &TableName, old: &Placement, new: &Placement, stats: &Stats) {
    for (column, now) in &new.scales {
        if let Some(was) = old.scales.get(column).filter(|&was| was != now) {
            stats.notice(
                format!("scale {table} {column}"),
                Level::Warning,
                format!(
                    "the scale of {table}.{column} has changed from {was} to {now}, and a reader that keeps the old schema \
                     will misplace the point"
                ),
                "have consumers read each message with its own schema; a restart of the publisher clears this warning",
            );
        }
    }
}

type Version = (Arc<Table>, Rc<Bound>);

/// The reader makes a `Table` anew for each chunk and after each DDL, so they are told by address first, and by content
/// only when the address is new.
#[derive(Default)]
pub struct Plans {
    by_address: HashMap<*const Table, Rc<Bound>>,
    /// Holding a `Table` keeps its address from being used again. The newest is last.
    by_name: HashMap<TableName, Vec<Version>>,
    last: Option<(*const Table, Rc<Bound>)>,
}

impl Plans {
    /// The stream's version, and those of the chunks on their way.
    const KEPT: usize = 4;

    #[inline]
    pub fn get(&mut self, table: &Arc<Table>) -> Option<Rc<Bound>> {
        let address = Arc::as_ptr(table);
        if self.last.as_ref().is_none_or(|(last, _)| *last != address) {
            self.last = Some((address, self.by_address.get(&address)?.clone()));
        }
        self.last.as_ref().map(|(_, bound)| bound.clone())
    }

    pub fn bind(&mut self, table: &Arc<Table>, settings: &Settings, binder: &mut Binder<'_>) -> Result<Rc<Bound>> {
        let versions = self.by_name.entry(table.name.clone()).or_default();
        let bound = match versions.last().filter(|(known, _)| known == table) {
            Some((_, bound)) => bound.clone(),
            None => Rc::new(Bound::new(table, settings, binder)?),
        };
        versions.push((table.clone(), bound.clone()));
        self.by_address.insert(Arc::as_ptr(table), bound.clone());
        if versions.len() > Self::KEPT {
            self.by_address.remove(&Arc::as_ptr(&versions.remove(0).0));
        }
        self.last = None;
        Ok(bound)
    }

    pub fn forget(&mut self, table: &TableName) {
        for (version, _) in self.by_name.remove(table).unwrap_or_default() {
            self.by_address.remove(&Arc::as_ptr(&version));
        }
        self.last = None;
    }
}
