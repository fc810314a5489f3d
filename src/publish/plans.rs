//! Binds each version of a table to its rules and its plan, once.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::settings_digest;
use crate::config::Settings;
use crate::error::Result;
use crate::formatter::{Bindings, Plan};
use crate::model::{Placement, Table, TableName};
use crate::transform::Transform;

pub struct Bound {
    pub transform: Transform,
    pub plan: Plan,
    /// Whether its columns and its placement have been compared with those remembered.
    pub admitted: Cell<bool>,
    /// Whether the topic of schema changes knows its columns.
    pub announced: Cell<bool>,
    /// For each of the source's columns, the last other name that it has had.
    pub former_names: Vec<Option<String>>,
}

impl Bound {
    pub fn new(table: &Table, settings: &Settings, bindings: &mut dyn Bindings) -> Result<Self> {
        Self::without(Vec::new(), table, settings, bindings)
    }

    /// Leaves out the columns `withheld`, beside those that the settings do.
    pub fn without(
        withheld: Vec<String>,
        table: &Table,
        settings: &Settings,
        bindings: &mut dyn Bindings,
    ) -> Result<Self> {
        settings.check_table(&table.name)?;
        let mut own = settings.table(&table.name);
        own.exclude_columns.extend(withheld);
        let transform = Transform::new(table, &own, settings.for_transform())?;
        let plan = Plan::new(transform.table(), &settings.for_formatter(), bindings)?;
        let former_names = table.columns.iter().map(|column| column.former_names.last().cloned()).collect();
        Ok(Self { transform, plan, admitted: Cell::new(false), announced: Cell::new(false), former_names })
    }

    /// All but the topics' marks. `topics` are the names of the plan's routes.
    pub fn placement(&self, topics: &[&str], settings: &Settings) -> Placement {
        Placement {
            rule: self.plan.placement(),
            scales: self.plan.decimal_scales(),
            key_types: self.plan.key_types(),
            settings: Some(settings_digest::of(&self.plan.table().name, topics, settings)),
            ..Placement::default()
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

    /// The same names may stand for other columns than before, so even a plan that is kept has to be admitted again.
    pub fn bind(&mut self, table: &Arc<Table>, make: impl FnOnce() -> Result<Bound>) -> Result<Rc<Bound>> {
        let versions = self.by_name.entry(table.name.clone()).or_default();
        let bound = match versions.last().filter(|(known, _)| known == table) {
            Some((_, bound)) => bound.clone(),
            None => Rc::new(make()?),
        };
        bound.admitted.set(false);
        bound.announced.set(false);
        for (unused, _) in versions.extract_if(.., |(version, _)| Arc::strong_count(version) == 1) {
            self.by_address.remove(&Arc::as_ptr(&unused));
        }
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
