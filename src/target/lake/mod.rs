//! Writes rows into a lake, as Iceberg tables or as plain files.
//!
//! Invariant: the state's offsets never pass a message whose effect a crash could lose. An Iceberg table is committed before the
//! state, with offsets of its own, by which the next run passes over what it has. Plain files are committed by the state itself.

mod avro;
mod commands;
mod ddl;
mod field;
mod files;
mod gssapi;
mod hive;
mod iceberg;
mod index;
mod kerberos;
mod lease;
mod local;
mod names;
mod opening;
mod parquet;
mod record;
mod spool;
mod state;
pub mod store;
mod table;
mod text;
mod workspace;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use jiff::Timestamp;
pub use lease::Lease;
use state::{LakeState, StateLog, TableState, Warnings};
use table::Table;
pub use table::{Identity, Origin, Outcome};
use workspace::Workspace;

use super::state::{REJECTED, TargetState};
use super::{Traits, Write};
use crate::cancel::Cancel;
use crate::config::{LakeFormat, PartitionRule, Settings, Target};
use crate::crash::crash_point;
use crate::error::{Error, Result};
use crate::model::{Dialect, Offsets, Partition, TableName};

pub struct Lake {
    workspace: Workspace,
    /// Where the settings' relative paths begin.
    folder: PathBuf,
    traits: Traits,
    /// None for plain files.
    catalog: Option<Rc<dyn iceberg::catalog::Catalog>>,
    log: StateLog,
    /// As the next commit will have it. Its version is zero until there is one.
    state: LakeState,
    /// The tables that the writer has opened.
    slots: Vec<Slot>,
    ids: HashMap<TableName, TableId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TableId(usize);

struct Slot {
    name: TableName,
    rules: Vec<PartitionRule>,
    /// None until it is made.
    table: Option<Box<dyn Table>>,
    /// The messages that it had when it was opened.
    offsets: Offsets,
    is_changed: bool,
    needs_upkeep: bool,
}

impl Lake {
    /// It changes nothing until `begin`.
    pub fn open(settings: &Settings, target: &Target, cancel: &Cancel) -> Result<Self> {
        let workspace = Workspace::new(settings, target, cancel)?;
        let traits = Traits {
            dialect: Dialect::Postgres,
            product: format!("the lake at {}", workspace.store.root()),
            default_schema: "default".into(),
            default_template: "{schema}.{table}",
            has_transactional_ddl: true,
            // As Spark and Hive do.
            ignores_case_of_columns: true,
            longest_name: 240,
            money_scale: 2,
            takes_nul: true,
        };
        let catalog = (target.format == LakeFormat::Iceberg).then(|| iceberg::catalog::open(&workspace)).transpose()?;
        let (folder, log) = (settings.folder.clone(), StateLog::new(&settings.name));
        let (state, slots, ids) = Default::default();
        let mut lake = Self { workspace, folder, traits, catalog, log, state, slots, ids };
        lake.read_state().map(|()| lake)
    }

    fn read_state(&mut self) -> Result<()> {
        let format = self.workspace.target.format;
        self.state = self.log.read(&*self.workspace.store)?.unwrap_or(LakeState { format, ..LakeState::default() });
        if self.state.format == format {
            return Ok(());
        }
        Err(Error::stop(
            format!(
                "target {} has written this lake as {}, and target.format is {format}",
                self.workspace.name, self.state.format
            ),
            "set it back; or choose another target.url",
        ))
    }

    /// Makes this the writer: no earlier one can store a state from now on. Then it finishes what the last one had committed.
    fn take_over(&mut self, edit: impl FnOnce(&mut LakeState)) -> Result<()> {
        let (state, workspace) = (&mut self.state, &mut self.workspace);
        state.tables.values_mut().for_each(|table| table.is_swept &= !state.is_open);
        // By the clock, so that files of the time before a `teardown` keep names of their own.
        state.generation = (state.generation + 1).max(Timestamp::now().as_millisecond().unsigned_abs());
        (state.version, state.is_open) = (state::VERSION, true);
        edit(state);
        (workspace.generation, workspace.epoch) = (state.generation, state.epoch);
        self.log.append(&*workspace.store, state)?;
        if self.catalog.is_none() {
            files::publish(workspace, &state.moves, true)?;
            files::remove_uncommitted(workspace)?;
        }
        Ok(())
    }

    /// `first` are the offsets of a first start.
    pub fn begin(&mut self, target: TargetState, first: Offsets) -> Result<()> {
        self.workspace.clear_scratch()?;
        self.take_over(|state| {
            state.target = target;
            state.offsets.extend(first);
        })?;
        self.register_moves()
    }

    fn register_moves(&mut self) -> Result<()> {
        files::metastore::register(&self.workspace, &self.folder, &mut self.state)?;
        self.state.moves.clear();
        Ok(())
    }

    pub fn committed_offsets(&self) -> &Offsets {
        &self.state.offsets
    }

    /// Where this target's dead letters go.
    pub fn rejected_table(&self) -> TableName {
        TableName::new(&self.workspace.name, REJECTED)
    }

    fn warning_files(&self) -> Warnings<'_> {
        Warnings { store: &*self.workspace.store, name: &self.workspace.name }
    }

    /// As a person finds it.
    pub fn warnings_folder(&self) -> String {
        self.workspace.url(&self.warning_files().folder())
    }

    /// The file of the warning that there are dead letters, as a person finds it.
    pub fn dead_letters_mark(&self) -> String {
        self.workspace.url(&self.warning_files().path(&self.rejected_table().to_string()))
    }

    /// The offset of the partition's first message that the table did not have when it was opened.
    pub fn first_new(&self, id: TableId, partition: &Partition) -> i64 {
        let own = self.slots[id.0].offsets.get(&(partition.topic.clone(), partition.number));
        own.filter(|(_, topic_id)| *topic_id == partition.topic_id).map_or(0, |(progress, _)| progress.next)
    }

    fn change(&mut self, id: TableId) -> (&mut dyn Table, &mut Workspace) {
        let slot = &mut self.slots[id.0];
        slot.is_changed = true;
        (slot.table.as_deref_mut().expect("the table has been made"), &mut self.workspace)
    }

    /// To be called before the first write, and after each alteration, when the table's record has been saved.
    pub fn prepare(&mut self, id: TableId, identity: Option<Identity>) -> Result<()> {
        let Slot { name, rules, table, .. } = &mut self.slots[id.0];
        let table = table.as_mut().expect("the table has been made");
        let columns = self.state.tables[name].record.columns.iter().map(|kept| &kept.column);
        let partitioning = table::partitioning(rules, table.fields(), columns);
        table.prepare(&mut self.workspace, identity, &partitioning)?;
        self.slots[id.0].is_changed = true;
        Ok(())
    }

    #[inline]
    pub fn write(&mut self, id: TableId, write: &Write, origin: Origin<'_>) -> Result<Outcome> {
        let (table, workspace) = self.change(id);
        let outcome = table.write(workspace, write, origin)?;
        // A transaction has to go on, whatever its size.
        if self.has_filled(5) {
            self.flush()?;
        }
        Ok(outcome)
    }

    pub fn truncate(&mut self, id: TableId) -> Result<()> {
        let (table, workspace) = self.change(id);
        table.truncate(workspace)
    }

    /// So many quarters of the memory, or of the spool's room.
    #[inline]
    fn has_filled(&self, quarters: usize) -> bool {
        let Workspace { held, memory, spool, target, .. } = &self.workspace;
        *held > memory / 4 * quarters || spool.size() > target.file_size.max(4 << 20) * quarters as u64
    }

    /// Whether so much is waiting that it is time for a commit.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.has_filled(4)
    }

    pub fn has_full_file(&self) -> bool {
        self.slots.iter().flat_map(|slot| &slot.table).any(|table| table.has_full_file())
    }

    pub fn has_changes(&self) -> bool {
        !self.workspace.warnings.is_empty() || self.slots.iter().any(|slot| slot.is_changed)
    }

    #[cold]
    fn flush(&mut self) -> Result<()> {
        let changed = self.slots.iter_mut().filter(|slot| slot.is_changed);
        changed.flat_map(|slot| &mut slot.table).try_for_each(|table| table.flush(&mut self.workspace))?;
        self.workspace.spool.clear();
        self.workspace.held = 0;
        Ok(())
    }

    /// Before the messages that they are about can be passed over.
    fn store_warnings(&mut self) -> Result<()> {
        let warnings = std::collections::BTreeMap::from_iter(std::mem::take(&mut self.workspace.warnings));
        warnings.iter().try_for_each(|(subject, cause)| self.warning_files().raise(subject, cause))
    }

    /// The offsets are at the end of a source's transaction. `require_lease` is asked just before the first table is committed.
    pub fn commit(
        &mut self,
        offsets: Offsets,
        target: &TargetState,
        require_lease: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.flush()?;
        self.workspace.finish_uploads()?;
        require_lease()?;
        self.store_warnings()?;
        let rejected = self.rejected_table();
        let mut changed: Vec<_> = self.slots.iter_mut().filter(|slot| slot.is_changed).collect();
        // Once a table has passed a message, its dead letter cannot be made again.
        changed.sort_by_key(|slot| slot.name != rejected);
        for slot in changed {
            (slot.is_changed, slot.needs_upkeep) = (false, true);
            if let Some((table, state)) = slot.table.as_mut().zip(self.state.tables.get_mut(&slot.name)) {
                self.state.moves.extend(table.commit(&mut self.workspace, &offsets, state)?);
            }
        }
        self.workspace.index.commit()?;
        crash_point("lake-before-state");
        (self.state.offsets, self.state.target) = (offsets, target.clone());
        self.log.append(&*self.workspace.store, &self.state)?;
        crash_point("lake-after-state");
        files::publish(&self.workspace, &self.state.moves, false)?;
        self.register_moves()
    }

    /// One step for each table that needs it. To be called only when nothing waits for a commit. Returns whether more may be due.
    pub fn upkeep(&mut self, is_idle: bool) -> Result<bool> {
        for slot in self.slots.iter_mut().filter(|slot| slot.needs_upkeep) {
            let Some((table, state)) = slot.table.as_mut().zip(self.state.tables.get_mut(&slot.name)) else {
                slot.needs_upkeep = false;
                continue;
            };
            slot.needs_upkeep = table.upkeep(&mut self.workspace, state, is_idle)? || !is_idle;
        }
        self.workspace.index.commit()?;
        Ok(self.slots.iter().any(|slot| slot.needs_upkeep))
    }

    /// Notes that the run has left no orphans. To be called only when nothing waits for a commit.
    pub fn close(&mut self) -> Result<()> {
        self.state.is_open = false;
        self.log.append(&*self.workspace.store, &self.state)
    }

    fn table_state(&mut self, record: &super::state::TableRecord) -> &mut TableState {
        self.state.tables.entry(record.table.clone()).or_insert_with(|| TableState::new(record.clone()))
    }
}
