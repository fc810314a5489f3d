//! Changes a table's schema. Where Iceberg cannot widen a column, the files are rewritten with a new one.

use super::{IcebergTable, source};
use crate::error::Result;
use crate::model::Cell;
use crate::target::lake::field::{self, Field, Scalar};
use crate::target::lake::record::{self, Slot};
use crate::target::lake::text;
use crate::target::lake::workspace::Workspace;
use crate::target::{Alteration, Refusal};

/// Adds the cell of one field as one of the other.
fn cast(old: &Field, new: &Field, slot: Slot<'_>, out: &mut Vec<u8>) -> Result<(), &'static str> {
    let is_spelled_out = (old.scalar, old.is_list(), new.scalar) == (Scalar::Boolean, false, Scalar::String);
    let as_text =
        |value: &[u8]| if is_spelled_out { (record::int(value) != 0).to_string() } else { text::of(old, value) };
    text::push(new, slot.value().map(as_text).as_deref().map_or(Cell::Null, Cell::Text), out)
}

impl IcebergTable {
    /// The batch is empty.
    pub(super) fn alter_schema(
        &mut self,
        workspace: &mut Workspace,
        alteration: &Alteration,
    ) -> Result<Result<(), Refusal>> {
        let place_of =
            |name: &str| self.fields.iter().position(|field| field.name == name).expect("it has been described");
        match alteration {
            Alteration::Rename(renames) => field::rename(&mut self.fields, renames),
            Alteration::Add { column, sql_type } => {
                self.fields.push(Field::next(column, sql_type, &mut self.last_field_id))
            }
            Alteration::AllowNull(column) => {
                let place = place_of(column);
                self.fields[place].required = false;
            }
            Alteration::Key(_) => {}
            Alteration::Clear(column) => {
                let place = place_of(column);
                self.replace_field(place, &self.fields[place].column().sql_type);
            }
            Alteration::Retype { column, sql_type } => {
                let (place, new) = (place_of(column), Field::next(column, sql_type, &mut 0));
                if self.fields[place].widens_to(&new) {
                    self.fields[place].scalar = new.scalar;
                } else if !new.widens_to(&self.fields[place]) {
                    return self.retype(workspace, place, sql_type);
                }
            }
        }
        Ok(Ok(()))
    }

    /// By one that no file has yet. Returns its place. A partition's column has to stay, and so gets another name.
    fn replace_field(&mut self, place: usize, sql_type: &str) -> usize {
        let old = &self.fields[place];
        let specs = self.metadata.list("partition-specs").iter().chain([&self.spec.json]);
        let stays = specs.flat_map(|spec| super::metadata::items(&spec["fields"])).any(|it| it["source-id"] == old.id);
        let new = Field::next(&old.name, sql_type, &mut self.last_field_id);
        self.keys = None;
        if !stays {
            self.fields[place] = new;
            return place;
        }
        let is_free = |name: &String| self.fields.iter().all(|field| !field.name.eq_ignore_ascii_case(name));
        let spare = (1..).map(|number| format!("{}_old{number}", new.name)).find(is_free).expect("they have no end");
        (self.fields[place].name, self.fields[place].required) = (spare, false);
        self.fields.push(new);
        self.fields.len() - 1
    }

    fn retype(&mut self, workspace: &mut Workspace, place: usize, sql_type: &str) -> Result<Result<(), Refusal>> {
        let (before, new) = (self.fields.clone(), Field::next("", sql_type, &mut 0));
        let (mut refusal, mut scratch) = (None, Vec::new());
        workspace.finish_uploads()?;
        for file in self.contents.data.values() {
            source(workspace, file)?.read(&before[place..=place], &file.live_positions(), &mut |_, row| {
                scratch.clear();
                refusal = refusal.or_else(|| cast(&before[place], &new, record::slot(row, 0), &mut scratch).err());
                workspace.cancel.check()
            })?;
        }
        if let Some(why) = refusal {
            return Ok(Err(Refusal { cause: format!("a value does not fit the new type: {why}"), is_conflict: false }));
        }
        let new_place = self.replace_field(place, sql_type);
        let with_new_type = |row: &[u8], out: &mut Vec<u8>| {
            let slots = || record::slots(row);
            slots().take(new_place).for_each(|slot| record::push(out, slot));
            cast(&before[place], &new, record::slot(row, place), out).expect("tried above");
            slots().skip(new_place + 1).for_each(|slot| record::push(out, slot));
        };
        for url in Vec::from_iter(self.contents.data.keys().cloned()) {
            self.rewrite(workspace, &[url], &before, with_new_type)?;
        }
        Ok(Ok(()))
    }
}
