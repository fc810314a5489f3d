//! Judges how a table has changed between two catalog scans. Pure.
//!
//! Invariant: every part of `Storage` is either equal, or differs in a way that is shown here to leave each row and
//! value as the log gave it. Any other difference makes the table suspect.

use std::collections::BTreeSet;

use super::catalog_scan::{CatalogScan, ScannedTable};
use super::types;
use crate::model::{Attribute, Definition, Storage, Streamed};

#[derive(Debug, PartialEq, Eq)]
pub struct Suspicion {
    pub cause: String,
    /// Rows may have gone, or have other keys.
    pub gap: bool,
}

type Verdict = Result<(), Suspicion>;

fn require(harmless: bool, gap: bool, cause: impl FnOnce() -> String) -> Verdict {
    if harmless { Ok(()) } else { Err(Suspicion { cause: cause(), gap }) }
}

struct Drift<'a> {
    old: &'a Storage,
    was: &'a Definition,
    new: &'a Storage,
    is: &'a Definition,
    table: &'a ScannedTable,
    scan: &'a CatalogScan,
}

/// `old` is of the same table as `table`, in the same publication. The first cause is given, and the gap of any.
pub fn judge(old: &Storage, table: &ScannedTable, scan: &CatalogScan) -> Option<Suspicion> {
    let (new, is) = (&table.storage, table.storage.definition.as_ref()?);
    let was = old.definition.clone().unwrap_or_else(|| presumed(old, new, is));
    let drift = Drift { old, was: &was, new, is, table, scan };
    // With no `..`, a new field does not compile until it is judged.
    let Definition { attributes: _, types: _, partitions: _, toast: _, key, publication, schema } = was;
    let Streamed { other_table, lacked: _, columns: _, partitions: _, labels: _ } = old.streamed;
    let verdicts = [
        require(!other_table, true, || "another table has had its name for a while".into()),
        drift.partitions(),
        drift.files(),
        drift.old_columns(),
        drift.new_columns(),
        drift.types(),
        require(key == is.key, true, || "its primary key or replica identity has been replaced".into()),
        require(publication == is.publication, true, || "its publication has been altered".into()),
        require(schema == is.schema, true, || "it has been out of the schema that is published".into()),
    ];
    let suspicions = verdicts.into_iter().filter_map(Result::err);
    suspicions.reduce(|first, next| Suspicion { gap: first.gap || next.gap, ..first })
}

/// The conditions of the new partitions that are to be copied, for a table whose dropped partitions are retention.
pub fn attached_rows<'a>(old: &'a Storage, table: &'a ScannedTable) -> impl Iterator<Item = &'a str> {
    let is_new = move |id: &u32| {
        !old.files.contains_key(id) && old.definition.iter().all(|was| !was.partitions.contains_key(id))
    };
    let new = table.conditions.iter().filter(move |(id, _)| is_new(id) && brings_rows(**id, old, table));
    new.map(|(_, condition)| condition.as_str())
}

/// Whether a new partition may have rows that the log has not given.
fn brings_rows(id: u32, old: &Storage, table: &ScannedTable) -> bool {
    !table.born_here.contains(&id) && (!table.empty.contains(&id) || old.streamed.partitions.contains(&id))
}

/// Version 0.2.0 stored no definition. It is taken to have been today's, as far as what was stored agrees.
fn presumed(old: &Storage, new: &Storage, is: &Definition) -> Definition {
    let mut was = Definition { toast: 0, ..is.clone() };
    was.attributes.retain(|&number, _| number <= old.width);
    was.attributes.values_mut().filter(|_| old.columns != new.columns).for_each(|Attribute(.., version)| *version = 0);
    was.partitions.retain(|id, _| old.files.contains_key(id) || !new.files.contains_key(id));
    was.partitions
        .extend(old.files.keys().filter(|&&id| id != old.id && !is.partitions.contains_key(&id)).map(|&id| (id, 0)));
    was
}

/// The names that the table's topic has values under, although the table has no such column now.
pub fn dropped_names(old: &Storage, new: &Storage) -> BTreeSet<String> {
    let streamed = old.streamed.columns.iter().map(|(name, ..)| name);
    let live: BTreeSet<_> = new.column_names.values().collect();
    let known = old.dropped_names.iter().chain(old.column_names.values()).chain(streamed);
    known.filter(|name| !live.contains(name)).cloned().collect()
}

impl Drift<'_> {
    fn name(&self, number: u32) -> &str {
        self.new.column_names.get(&number).map_or("", String::as_str)
    }

    fn partitions(&self) -> Verdict {
        let (was, is, streamed) = (&self.was.partitions, &self.is.partitions, &self.old.streamed.partitions);
        let all_there = was.keys().chain(streamed).all(|id| is.contains_key(id));
        require(all_there || self.table.retains, true, || "a partition has been detached or dropped".into())?;
        let stayed =
            was.iter().all(|(id, version)| is.get(id).is_none_or(|now| now == version) || self.is_retiring(*id));
        require(stayed, true, || "a partition has been detached and attached again".into())?;
        let mut added = is.keys().filter(|id| !was.contains_key(id));
        let is_harmless = |&id: &u32| !brings_rows(id, self.old, self.table) || self.is_copied(id);
        // Rows that the log gave while it was first attached may have been deleted since.
        let gap = added.clone().any(|id| !is_harmless(id) && streamed.contains(id));
        require(added.all(is_harmless), gap, || "a partition has been attached".into())
    }

    fn is_retiring(&self, id: u32) -> bool {
        self.table.retains && self.table.leaving.contains(&id)
    }

    /// A new partition whose rows are copied apart: see `attached_rows`.
    fn is_copied(&self, id: u32) -> bool {
        self.table.conditions.contains_key(&id)
    }

    /// A partition that has no rows, and has had none that the log gave.
    fn is_unused(&self, id: u32) -> bool {
        self.table.empty.contains(&id) && !self.old.streamed.partitions.contains(&id)
    }

    fn files(&self) -> Verdict {
        // A new partition's first file has the partition's own id.
        let is_replaced = |(&id, &file): (&u32, &u32)| match self.old.files.get(&id) {
            Some(&old) => old != file,
            None => id != file && !self.is_unused(id) && !self.is_copied(id),
        };
        let replaced: Vec<_> = self.new.files.iter().filter(|&file| is_replaced(file)).map(|(id, _)| id).collect();
        if replaced.is_empty() {
            return Ok(());
        }
        let kept_toast = self.was.toast != 0 && self.was.toast == self.is.toast;
        let is_as_it_was = |(number, now): (&u32, &Attribute)| {
            self.was.attributes.get(number).is_some_and(|was| kept_toast || was == now)
        };
        require(self.is.attributes.iter().all(is_as_it_was), true, || "an ALTER TABLE has rewritten its rows".into())?;
        if self.table.partitioned {
            let truncated = self.old.truncate.is_some_and(|truncate| {
                let made_file = |id| self.table.file_versions.get(id) == Some(&truncate.transaction);
                truncate.commit >= self.scan.at || replaced.into_iter().all(made_file)
            });
            return require(truncated, true, || "a partition has been truncated or rewritten".into());
        }
        // That leaves TRUNCATE, SET UNLOGGED, and what moves the rows as they are, such as VACUUM FULL. The server
        // keeps a table logged while a publication lists it by name.
        require(!self.scan.misses_truncates(), true, || "it may have been truncated, which is not published".into())?;
        require(kept_toast || self.table.listed, true, || "it has been rewritten, or unlogged for a while".into())
    }

    fn old_columns(&self) -> Verdict {
        let streamed = &self.old.streamed;
        for (&number, &Attribute(type_id, modifier, _)) in &self.was.attributes {
            let Some(name) = self.new.column_names.get(&number) else { continue };
            let (old_name, gap) = (self.old.column_names.get(&number).unwrap_or(name), self.is_key(name));
            require(old_name == name, gap, || format!("column {old_name} has been renamed to {name}"))?;
            require(self.is.attributes.contains_key(&number), gap, || format!("column {name} has left the log"))?;
            require(!streamed.lacked.contains(&number), gap, || format!("column {name} has been renamed and back"))?;
            self.require_type(number, (type_id, modifier))?;
        }
        self.is.attributes.keys().try_for_each(|&number| {
            let mut shown = streamed.columns.iter().filter(|(name, ..)| name == self.name(number));
            shown.try_for_each(|&(_, type_id, modifier)| self.require_type(number, (type_id, modifier)))
        })
    }

    fn is_key(&self, name: &str) -> bool {
        self.table.key.iter().any(|key| key == name)
    }

    /// Values of the column have been published as of the type `had`.
    fn require_type(&self, number: u32, had: (u32, i32)) -> Verdict {
        let (name, now) = (self.name(number), self.is.attributes.get(&number));
        let same = now.is_some_and(|&Attribute(type_id, modifier, _)| types::publish_alike(had, (type_id, modifier)));
        require(same, self.is_key(name), || format!("the type of column {name} has been changed"))
    }

    /// A column is harmless if it is null in all the rows that were published without it.
    fn new_columns(&self) -> Verdict {
        let (old, new) = (self.old, self.new);
        let has = |storage: &Storage, name: &str| storage.column_names.values().any(|known| known == name);
        let was_streamed = |name: &str| old.streamed.columns.iter().any(|(streamed, ..)| streamed == name);
        let came_and_went = (old.width + 1..=new.width).any(|number| !new.column_names.contains_key(&number));
        let lost_name = old.streamed.columns.iter().any(|(name, ..)| !has(old, name) && !has(new, name));
        let added = self.is.attributes.iter().filter(|(number, _)| !self.was.attributes.contains_key(number));
        for (&number, &Attribute(type_id, ..)) in added {
            let name = self.name(number);
            require(number > old.width, false, || format!("column {name} has joined the log"))?;
            require(!self.table.defaults.contains(name), false, || "a column has been added with a default".into())?;
            let is_reused = has(old, name) || old.dropped_names.contains(name) || (came_and_went && was_streamed(name));
            require(!is_reused, false, || format!("column {name} has been dropped and added again"))?;
            require(!lost_name, false, || format!("the new column {name} may have had another name"))?;
            let is_altered = was_streamed(name) && self.scan.types.may_have_changed(type_id);
            require(!is_altered, false, || format!("the type of the new column {name} may have been altered"))?;
        }
        Ok(())
    }

    fn types(&self) -> Verdict {
        let (types, is_used) = (&self.scan.types, |id: &u32| self.is.types.contains_key(id));
        let kept = self.was.types.iter().all(|(id, &digest)| !is_used(id) || types.keeps_values(*id, digest));
        let known = self.old.streamed.labels.iter().all(|(id, labels)| {
            !is_used(id) || labels.iter().all(|(&label, &transaction)| types.had_label(*id, label, transaction))
        });
        let in_key =
            self.is.attributes.iter().any(|(&number, &Attribute(type_id, ..))| {
                self.is_key(self.name(number)) && !types::is_built_in(type_id)
            });
        require(kept && known, in_key, || "an enum label has been renamed, or a composite type altered".into())
    }
}
