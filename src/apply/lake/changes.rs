//! Binds each change to its table in the lake, and writes it there or among the dead letters.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::fast::RandomState;
use jiff::Timestamp;

use crate::apply::attempt::Attempt;
use crate::apply::binding::Unfit;
use crate::apply::refusal::way_past;
use crate::apply::tables::{Bound, Tables};
use crate::apply::{Mapping, Need};
use crate::config::{OnError, Settings, Target, TargetMode};
use crate::error::{Error, Result};
use crate::model::{
    ColumnShape, Dialect, Offsets, Op, Origin as Shaped, Partition, Position, Received, Row, RowChange, Stamp,
    TableShape, bytes_text, moment_text,
};
use crate::stats::{CounterId, Stats};
use crate::target::lake::{Identity, Lake, Origin, Outcome, TableId};
use crate::target::state::{REJECTED, TableRecord};
use crate::target::{Catalog, Entry, Write};

const REJECTED_COLUMNS: [(&str, &str); 8] = [
    ("topic", "text"),
    ("partition_id", "integer"),
    ("offset", "bigint"),
    ("position", "text"),
    ("cause", "text"),
    ("key", "bytea"),
    ("data", "bytea"),
    ("rejected_at", "timestamp with time zone"),
];

pub struct Changes<'a> {
    settings: &'a Settings,
    target: &'a Target,
    stats: &'a Stats,
    pub lake: Lake,
    pub tables: Tables<'a>,
    /// Where the run has begun in each partition.
    pub starts: Offsets,
    routes: HashMap<(*const TableShape, *const Partition), Route, RandomState>,
    rejected: Option<TableRecord>,
}

struct Route {
    table: TableId,
    /// The table has the messages below this offset already.
    first_new: i64,
    /// It keeps its address from being used again. The writer keeps the partitions.
    _shape: Arc<TableShape>,
}

pub enum Applied {
    /// With its counter, and whether it had an effect.
    Written(CounterId, bool),
    /// It is to be a dead letter, for this cause.
    Refused(CounterId, String),
}

impl<'a> Changes<'a> {
    pub fn new(&Attempt { settings, stats, .. }: &Attempt<'a>, lake: Lake, records: Vec<TableRecord>) -> Result<Self> {
        let (target, tables) = (crate::apply::section(settings)?, Tables::new(settings, stats, records));
        Ok(Self {
            settings,
            target,
            stats,
            lake,
            tables,
            starts: Offsets::new(),
            routes: HashMap::default(),
            rejected: None,
        })
    }

    /// To be called when nothing waits for a commit.
    pub fn expire(&mut self) {
        if self.tables.expire() {
            self.routes.clear();
        }
    }

    #[cold]
    fn route(&mut self, change: &RowChange, partition: &Partition) -> Result<Route> {
        let mapping = Mapping::new(&change.shape, &partition.topic, self.settings, Catalog::traits(&&mut self.lake))?;
        let (table, record) =
            self.lake.open_table(&mapping.shape.name, &mapping.partition_by, (&self.starts, partition))?;
        record.into_iter().for_each(|record| self.tables.adopt(record));
        Ok(Route { table, first_new: self.lake.first_new(table, partition), _shape: change.shape.clone() })
    }

    #[inline]
    pub fn apply(&mut self, change: &mut RowChange, origin: Origin<'_>) -> Result<Applied> {
        let (stamp, version) = (origin.stamp, (Arc::as_ptr(&change.shape), Arc::as_ptr(&origin.stamp.partition)));
        let (table, first_new) = match self.routes.get(&version) {
            Some(route) => (route.table, route.first_new),
            None => {
                let route = self.route(change, &stamp.partition)?;
                let route = self.routes.entry(version).or_insert(route);
                (route.table, route.first_new)
            }
        };
        if stamp.offset < first_new {
            return Ok(Applied::Written(self.stats.counter(&stamp.partition.topic, Some(&change.shape.name)), false));
        }
        let bound = self.tables.bound(change, stamp).map_or_else(|| self.bind(table, change, stamp), Ok)?;
        let Some(binding) = &bound.binding else { return Ok(Applied::Written(bound.counter, false)) };
        if change.op == Op::Truncate {
            // Every partition has a copy of it.
            let position = stamp.position.map(|it| Position { part: u16::MAX, ..it });
            if position.is_some()
                && position <= self.tables.records.get(&bound.table).and_then(|record| record.truncated)
            {
                return Ok(Applied::Written(bound.counter, false));
            }
            self.tables
                .edit(&bound.table, |record| (record.truncated, record.missing) = (position, Default::default()));
            if binding.mode == TargetMode::Mirror {
                return self.lake.truncate(table).map(|()| Applied::Written(bound.counter, true));
            }
        }
        let lacks_columns = binding.mode == TargetMode::History && !self.target.history_columns;
        let write = match change.op {
            Op::Delete | Op::Truncate if lacks_columns => {
                Err(Unfit::Change("it removes rows, and target.history_columns is off"))
            }
            _ => binding.write(change, stamp),
        };
        let unfit = match write {
            Ok(write) => match self.lake.write(table, &write, origin)? {
                Outcome::Refused(place, why) => Unfit::Value(place, why),
                outcome => {
                    let missing: &[usize] = if matches!(outcome, Outcome::Missing) { &[0] } else { &[] };
                    if self.tables.has_missing() || !missing.is_empty() {
                        self.tables.note_missing(&[&Entry { to: binding.to.clone(), write }], missing);
                    }
                    return Ok(Applied::Written(bound.counter, true));
                }
            },
            Err(unfit) => unfit,
        };
        let (name, cause) = (&bound.table, binding.describe(&unfit));
        if self.target.on_error == OnError::DeadLetter {
            return Ok(Applied::Refused(bound.counter, format!("table {name} does not take it: {cause}")));
        }
        let as_text = matches!(unfit, Unfit::Value(..))
            .then_some("keep the column as text, with `text_columns` in a [[table]] block; or ");
        Err(Error::stop(
            format!("table {name} does not take message {stamp}: {cause}"),
            format!("{}{}", as_text.unwrap_or_default(), way_past(stamp)),
        ))
    }

    #[cold]
    fn bind(&mut self, table: TableId, change: &RowChange, stamp: &Stamp) -> Result<Rc<Bound>> {
        let catalog = &mut &mut self.lake;
        let mut fitting = self.tables.fitting(change, stamp, catalog)?;
        fitting.mapping.require_partition_columns(Some(&fitting.record), fitting.is_partial)?;
        // Whoever made it, nothing but the source decides on a lake table's columns.
        fitting.record.is_own = true;
        if fitting.need(catalog)? != Need::Nothing {
            fitting.run(catalog)?;
        }
        fitting.remember(catalog.traits());
        let binding = fitting.bind(self.tables.destination(&fitting.record.table), catalog.traits())?;
        if let Some(binding) = &binding {
            catalog.save_record(&fitting.record)?;
            if let Some(cause) = self.tables.take_over(&fitting.record, &stamp.partition.topic) {
                catalog.warn(&fitting.record.table.to_string(), &cause)?;
            }
            let to = &binding.to;
            let is_live = |place: &usize| {
                let name = &to.table.columns[*place].name;
                fitting
                    .record
                    .columns
                    .iter()
                    .any(|it| !it.is_dropped && it.column.name.to_lowercase() == name.to_lowercase())
            };
            let identity = match to.key.is_empty() {
                true => Identity::Values((0..to.table.columns.len()).filter(is_live).collect()),
                false => Identity::Key(to.key.clone()),
            };
            // A binding with another key makes `Tables` forget the others, so that all which it has share this identity.
            if binding.mode != TargetMode::Mirror || change.op != Op::Truncate {
                self.lake.prepare(table, (binding.mode == TargetMode::Mirror).then_some(identity))?;
            }
        }
        Ok(self.tables.enter(fitting, binding, (change, stamp)))
    }

    #[cold]
    pub fn reject(&mut self, origin: Origin<'_>, cause: &str, message: Option<&Received>) -> Result<()> {
        let (name, stamp) = (self.lake.rejected_table(), origin.stamp);
        let (table, known) = self.lake.open_table(&name, &[], (&Offsets::new(), &stamp.partition))?;
        let catalog = &mut &mut self.lake;
        if self.rejected.is_none() {
            let columns = REJECTED_COLUMNS.map(|(name, sql_type)| ColumnShape::new(name, sql_type)).into();
            let shape = TableShape {
                name: name.clone(),
                origin: Shaped::Raw,
                dialect: Dialect::Postgres,
                columns,
                key: Vec::new(),
            };
            if catalog.describe(&name)?.is_none() {
                catalog.create(&shape, &REJECTED_COLUMNS.map(|(_, sql_type)| sql_type.into()))?;
            }
            self.rejected = known.or(Some(TableRecord::new(name.clone(), TargetMode::Raw, shape)));
        }
        if stamp.offset < catalog.first_new(table, &stamp.partition) {
            return Ok(());
        }
        let record = self.rejected.as_mut().expect("set above");
        record.topics.insert(stamp.partition.topic.clone());
        catalog.save_record(record)?;
        catalog.warn(&name.to_string(), "it holds messages that have not been applied")?;
        self.stats.renew_notice(REJECTED);
        self.lake.prepare(table, None)?;
        let bytes = |part: fn(&Received) -> &Option<Box<[u8]>>| part(message?).as_deref().map(bytes_text);
        let row = Row::of(&[
            Some(stamp.partition.topic.clone()),
            Some(stamp.partition.number.to_string()),
            Some(stamp.offset.to_string()),
            stamp.position.map(|position| position.to_string()),
            Some(cause.into()),
            bytes(|it| &it.key),
            bytes(|it| &it.value),
            moment_text(Timestamp::now().as_microsecond()),
        ]);
        match self.lake.write(table, &Write::Insert(row), origin)? {
            Outcome::Written => Ok(()),
            _ => Err(Error::stop(
                format!("table {name} no longer takes dead letters"),
                "drop it, and the target makes it anew",
            )),
        }
    }
}
