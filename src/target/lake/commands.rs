//! What commands read and change of a lake.

use super::state::{self, TableState};
use super::{Lake, lease};
use crate::error::{Error, Result};
use crate::model::{Offsets, Row, TableName};
use crate::target::state::{TableRecord, TargetState};
use crate::target::{Catalog, DeadLetter, Reset, Stored, TargetTable};

impl Stored for Lake {
    fn catalog(&mut self) -> Box<dyn Catalog + '_> {
        Box::new(self)
    }

    fn place(&self) -> String {
        self.workspace.url(&state::folder(&self.workspace.name))
    }

    fn state(&mut self) -> Result<Option<TargetState>> {
        Ok((self.state.version > 0).then(|| self.state.target.clone()))
    }

    fn offsets(&mut self) -> Result<Offsets> {
        self.read_state().map(|()| self.state.offsets.clone())
    }

    fn records(&mut self) -> Result<Vec<TableRecord>> {
        Ok(self.state.tables.values().map(|table| table.record.clone()).collect())
    }

    fn warnings(&mut self) -> Result<Vec<[String; 3]>> {
        self.warning_files().all()
    }

    fn clear_warning(&mut self, subject: &str, raised_at: &str) -> Result<()> {
        self.warning_files().clear(subject, raised_at)
    }

    fn scan(&mut self, table: &TargetTable, columns: &[usize], visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let is_same =
            |now: &[super::field::Field]| now.iter().map(|field| field.column()).eq(table.columns.iter().cloned());
        let changed = || Error::stop("its columns have changed during the check", "try again later");
        self.load(&table.name)?.filter(|now| is_same(now.fields())).ok_or_else(changed)?.scan(
            &mut self.workspace,
            columns,
            visit,
        )
    }

    fn dead_letters(&mut self, visit: &mut dyn FnMut(DeadLetter)) -> Result<()> {
        let name = self.rejected_table();
        let Some(table) = Catalog::describe(&mut &mut *self, &name)? else { return Ok(()) };
        if self.catalog.is_none() {
            let folder = self.workspace.url(&super::names::folder(&name));
            return Err(Error::settings("plain files are not read back", format!("query the files in {folder}")));
        }
        DeadLetter::each(&table, |columns, each| self.scan(&table, columns, each), visit)
    }

    /// A user who may only read waits for the next commit instead.
    fn request_commit(&mut self) {
        let _ = lease::request_commit(&*self.workspace.store, &self.workspace.name);
    }

    fn advance_sequences(&mut self, _: &TargetTable) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    fn save_state(&mut self, target: &TargetState) -> Result<()> {
        self.take_over(|state| state.target = target.clone())
    }

    fn reset(&mut self, Reset { state: target, offsets, records, warnings }: Reset) -> Result<()> {
        warnings.iter().try_for_each(|(subject, cause)| self.warning_files().raise(subject, cause))?;
        self.take_over(|state| {
            let mut old = std::mem::take(&mut state.tables);
            let anew = |record: TableRecord| {
                let known = old.remove(&record.table).unwrap_or_else(|| TableState::new(record.clone()));
                (record.table.clone(), TableState { record, sequence: 0, ..known })
            };
            state.tables = records.into_iter().map(anew).collect();
            (state.target, state.offsets, state.epoch) = (target, offsets, state.generation);
        })
    }

    fn tear_down(mut self: Box<Self>) -> Result<Option<Vec<TableName>>> {
        let has_state = self.state.version > 0;
        if has_state {
            self.take_over(|_| ())?;
        }
        self.workspace.remove_local_files();
        let mut files: Vec<_> =
            self.workspace.store.list(&state::folder(&self.workspace.name))?.into_iter().map(|it| it.path).collect();
        // The tables stay, and so do the doubts about them.
        files.retain(|path| !path.starts_with(&self.warning_files().folder()));
        // The newest state goes last, so that a crash leaves no older one in force.
        files.sort();
        files.chunks(1).try_for_each(|file| self.workspace.store.delete(file))?;
        Ok(has_state.then(Vec::new))
    }
}
