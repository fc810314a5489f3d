//! Opens a table for writing, after making sure that it is where the target has left it.

use super::files::{self, FileTable};
use super::iceberg::{IcebergTable, Progress, Since};
use super::state::{self, StateLog};
use super::table::Table;
use super::{Lake, Slot, TableId};
use crate::config::{PartitionRule, TargetMode};
use crate::error::{Error, Result};
use crate::model::{Offsets, Partition, TableName};
use crate::target::state::TableRecord;

impl Lake {
    /// As committed. None if there is no such table.
    pub(super) fn load(&self, name: &TableName) -> Result<Option<Box<dyn Table>>> {
        let Some(catalog) = &self.catalog else {
            let known = self.state.tables.get(name).filter(|table| !table.fields.is_empty());
            return Ok(known.map(|table| Box::new(FileTable::new(name, table.fields.clone())) as _));
        };
        Ok(IcebergTable::load(&self.workspace, catalog, name)?.map(|table| Box::new(table) as _))
    }

    /// The table need not exist. The first time, this also returns the record that the table itself has. `starts` are the offsets
    /// at which the run has begun, and `met_in` is the partition of the message at hand.
    pub fn open_table(
        &mut self,
        name: &TableName,
        rules: &[PartitionRule],
        (starts, met_in): (&Offsets, &Partition),
    ) -> Result<(TableId, Option<TableRecord>)> {
        if let Some(&id) = self.ids.get(name) {
            return Ok((id, None));
        }
        let (table, progress) = match &self.catalog {
            None => (self.load(name)?, None),
            Some(catalog) => match IcebergTable::load(&self.workspace, catalog, name)? {
                Some(mut table) => {
                    let progress = self.judge(name, &mut table, starts)?;
                    (Some(Box::new(table) as _), progress)
                }
                None => (None, None),
            },
        };
        if self.catalog.is_none() && table.is_none() && files::may_have_rows(&self.workspace, name, starts)? {
            let cause = "its folder had files before its first message, so it may have some rows twice";
            self.workspace.warnings.push((name.to_string(), cause.into()));
        }
        let (offsets, mut record) = progress.map(|it| (it.offsets, Some(it.record))).unwrap_or_default();
        // The positions of a topic that has been made again do not compare with the old ones.
        if offsets.iter().any(|((topic, _), (_, id))| *topic == met_in.topic && *id != met_in.topic_id) {
            record.iter_mut().for_each(|record| (record.since, record.truncated) = (None, None));
        }
        record.iter().for_each(|record| self.table_state(record).record = record.clone());
        let id = TableId(self.slots.len());
        self.slots.push(Slot {
            name: name.clone(),
            rules: rules.into(),
            table,
            offsets,
            is_changed: false,
            needs_upkeep: false,
        });
        self.ids.insert(name.clone(), id);
        Ok((id, record))
    }

    /// Returns how far the table has come, unless a `checkpoint reset` has made that void.
    fn judge(&mut self, name: &TableName, table: &mut IcebergTable, starts: &Offsets) -> Result<Option<Progress>> {
        let (since, known) = (table.read_contents(&self.workspace)?, self.state.tables.get(name));
        let workspace = &mut self.workspace;
        if let Some(Progress { target, generation, .. }) = &table.progress {
            let is_ours = *target == workspace.name;
            if !is_ours && StateLog::new(target).read(&*workspace.store)?.is_some_and(|it| it.tables.contains_key(name))
            {
                return Err(Error::stop(
                    format!("target {target} writes table {name} too"),
                    "give each its own table, or run `cdcPublisher teardown` for that one",
                ));
            } else if is_ours && *generation > workspace.generation && known.is_some() {
                return Err(state::overtaken());
            }
        }
        let progress = table.progress.clone().filter(|progress| progress.epoch >= workspace.epoch);
        let sequence = progress.as_ref().map_or(0, |progress| progress.sequence);
        if (progress.is_some() && since == Since::RolledBack) || known.is_some_and(|known| sequence < known.sequence) {
            return Err(Error::stop(
                format!(
                    "table {name} has been rolled back or replaced, and lacks changes that the target had committed"
                ),
                "make its last snapshot the current one again; or apply the topics anew with `cdcPublisher checkpoint reset --from earliest`",
            ));
        }
        let is_passed = |progress: &Progress| {
            progress
                .offsets
                .iter()
                .any(|(partition, (own, _))| starts.get(partition).is_some_and(|(start, _)| own.next < start.next))
        };
        let is_mirror = table.progress.as_ref().is_none_or(|progress| progress.record.mode == TargetMode::Mirror);
        let doubt = match since {
            _ if known.is_none() && progress.as_ref().is_some_and(is_passed) => {
                "messages since its last commit are no longer in the topic"
            }
            Since::ChangedRows if table.progress.is_none() => "it had rows before its first message",
            Since::ChangedRows if is_mirror => "another program has changed its rows",
            _ => return Ok(progress),
        };
        workspace.warnings.push((name.to_string(), doubt.into()));
        Ok(progress)
    }
}
