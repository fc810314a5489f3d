//! Makes and alters the tables of a lake.

use super::field::{Field, sql_type_for};
use super::files::FileTable;
use super::iceberg::IcebergTable;
use super::table::partitioning;
use super::{Lake, state};
use crate::error::Result;
use crate::model::{TableName, TableShape};
use crate::target::state::TableRecord;
use crate::target::{Alteration, Catalog, Index, Refusal, TargetTable, Traits};

fn any_index(field: &Field) -> Index {
    Index { columns: vec![field.name.clone()], is_primary: false, is_unique: false, is_plain: true }
}

impl Catalog for &mut Lake {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<TargetTable>> {
        let opened = self.ids.get(name).map(|id| &self.slots[id.0].table);
        let loaded = if opened.is_none() { self.load(name)? } else { None };
        Ok(opened.unwrap_or(&loaded).as_ref().map(|table| TargetTable {
            name: name.clone(),
            columns: table.fields().iter().map(Field::column).collect(),
            // The target's own index finds a row by any key.
            indexes: table.fields().iter().map(any_index).collect(),
            has_heirs: false,
            has_foreign_keys: false,
            is_referenced: false,
            has_triggers: false,
        }))
    }

    /// A store tells what a user may do only when it is tried. A writer has tried with its state.
    fn require_rights(&mut self, _: &TableName, _: bool) -> Result<()> {
        if self.workspace.generation > 0 || self.state.version > 0 {
            return Ok(());
        }
        let (store, path) =
            (&self.workspace.store, format!("{}/{}", state::folder(&self.workspace.name), uuid::Uuid::new_v4()));
        let tries = [store.create(&path, "".into())?, store.create(&path, "".into())?];
        store.delete(&[path])?;
        if tries == [true, false] {
            return Ok(());
        }
        Err(crate::error::Error::stop(
            "the store overwrites a file that it is told to create only if absent",
            "use a server that honours If-None-Match; without that, two writers could both commit",
        ))
    }

    /// Opening the table does that.
    fn require_sole_writer(&mut self, _: &TableName, _: &str) -> Result<()> {
        Ok(())
    }

    fn column_types(&mut self, shape: &TableShape, _: bool) -> Result<Vec<String>> {
        Ok(shape.columns.iter().map(|column| sql_type_for(column, shape.dialect)).collect())
    }

    fn create(&mut self, shape: &TableShape, types: &[String]) -> Result<()> {
        let (id, mut last_id) = (self.ids[&shape.name], 0);
        let fields: Vec<_> =
            shape.columns.iter().zip(types).map(|(it, kind)| Field::next(&it.name, kind, &mut last_id)).collect();
        let partitioning = partitioning(&self.slots[id.0].rules, &fields, shape.columns.iter());
        self.slots[id.0].table = Some(match &self.catalog {
            Some(catalog) => {
                Box::new(IcebergTable::create(&self.workspace, catalog, &shape.name, (&fields, &partitioning))?)
            }
            None => Box::new(FileTable::new(&shape.name, fields)),
        });
        Ok(())
    }

    fn alter(&mut self, table: &TargetTable, alteration: &Alteration) -> Result<Result<(), Refusal>> {
        let (table, workspace) = self.change(self.ids[&table.name]);
        table.alter(workspace, alteration)
    }

    fn how_to_add(&self, _: &TableName, _: &str, _: &str) -> String {
        "start once with --set target.evolve=true;".into()
    }

    fn save_record(&mut self, record: &TableRecord) -> Result<()> {
        self.table_state(record).record = record.clone();
        self.ids.get(&record.table).copied().into_iter().for_each(|id| self.slots[id.0].is_changed = true);
        Ok(())
    }

    fn warn(&mut self, subject: &str, cause: &str) -> Result<()> {
        self.workspace.warnings.push((subject.into(), cause.into()));
        Ok(())
    }
}
