//! Fits a target's table to one version of the source's: it finds what that needs, and runs the DDL.
//!
//! Invariant: a table's record never tells of DDL that has not been run, and DDL that cannot be repeated is never run twice.

use std::rc::Rc;

use super::{Binding, Mapping};
use crate::config::{Target, TargetMode};
use crate::error::{Error, Result};
use crate::model::{ColumnShape, Dialect, Origin, Position, TableShape};
use crate::target::evolve::{Evolution, after_renames, spare_name, with_later_names};
use crate::target::state::{Intent, TableRecord};
use crate::target::{Alteration, Catalog, Destination, Refusal, TargetTable, Traits};

pub struct Fitting<'a> {
    pub target: &'a Target,
    pub source: &'a TableShape,
    pub mapping: Mapping,
    pub record: TableRecord,
    pub table: Option<TargetTable>,
    /// The message has only a key, or is older than the version that the table has been fitted to.
    pub is_partial: bool,
    pub is_older: bool,
    /// Set for a publisher's message.
    pub position: Option<Position>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Create,
    Alter,
}

impl<'a> Fitting<'a> {
    pub fn new(
        target: &'a Target,
        (source, is_partial, position): (&'a TableShape, bool, Option<Position>),
        mut mapping: Mapping,
        record: Option<TableRecord>,
        table: Option<TargetTable>,
    ) -> Result<Self> {
        let name = mapping.shape.name.clone();
        let mut record = record.unwrap_or_else(|| TableRecord::new(name.clone(), mapping.mode, source.clone()));
        if record.mode != mapping.mode || (record.source.name != source.name && mapping.mode != TargetMode::Raw) {
            return Err(Error::stop(
                format!(
                    "table {name} would get {} in {} mode, and has got {} in {} mode",
                    source.name, mapping.mode, record.source.name, record.mode
                ),
                "give each its own table, with target.table or `target_table` in a [[table]] block",
            ));
        }
        if let Some(Intent { before, columns }) = record.intent.take() {
            match &table {
                Some(table) if table.names() == before => record.columns = columns,
                None if before.is_empty() => record.columns.clear(),
                _ => {}
            }
        }
        if table.is_none() && !record.columns.is_empty() {
            return Err(Error::stop(
                format!("table {name} has gone from the target"),
                "put it back; or fill it anew with `cdcPublisher checkpoint reset --from earliest`, or with a snapshot after \
                 `cdcPublisher checkpoint reset --from latest`",
            ));
        }
        let is_older = position.is_some() && position < record.since;
        if is_older {
            mapping.shape = with_later_names(&mapping.shape, &record.columns);
        }
        Ok(Self { target, source, mapping, record, table, is_partial, is_older, position })
    }

    fn evolution<'e>(&'e self, table: &'e TargetTable, traits: &Traits) -> Evolution<'e> {
        let is_in_order =
            self.position.is_some() && self.source.origin == Origin::Source && self.mapping.mode == TargetMode::Mirror;
        Evolution {
            table,
            kept: &self.record.columns,
            shape: &self.mapping.shape,
            dialect: traits.dialect,
            is_own: self.record.is_own,
            only_widens: !is_in_order,
            has_new_key: is_in_order && self.record.source.key != self.source.key,
            ignores_case: traits.ignores_case_of_columns,
        }
    }

    fn renames(&self, traits: &Traits) -> Vec<(String, String)> {
        let table = self.table.as_ref().filter(|_| !self.is_partial && !self.is_older && self.target.evolve);
        table.map(|table| self.evolution(table, traits).renames()).unwrap_or_default()
    }

    fn alterations(&self, catalog: &mut dyn Catalog, creates_types: bool) -> Result<Vec<Alteration>> {
        let Some(table) = self.table.as_ref().filter(|_| !self.is_partial) else { return Ok(Vec::new()) };
        let mut with_text = self.mapping.shape.clone();
        with_text
            .columns
            .push(ColumnShape::new("", if self.source.dialect == Dialect::Mysql { "longtext" } else { "text" }));
        let types = catalog.column_types(&with_text, creates_types && self.target.create)?;
        let mut alterations = self.evolution(table, catalog.traits()).alterations(&types);
        alterations.retain(|it| matches!(it, Alteration::Add { .. }) || (self.target.evolve && !self.is_older));
        match alterations.first() {
            Some(Alteration::Add { column, sql_type }) if !self.target.evolve => Err(Error::stop(
                format!("table {} has no column {column:?}, and target.evolve is off", table.name),
                format!(
                    "{}   or leave it out with `exclude_columns` in a [[table]] block",
                    catalog.how_to_add(&table.name, column, sql_type)
                ),
            )),
            _ => Ok(alterations),
        }
    }

    /// It changes nothing.
    pub fn need(&self, catalog: &mut dyn Catalog) -> Result<Need> {
        Ok(match self.table {
            None if self.is_partial && self.mapping.mode == TargetMode::Mirror => Need::Nothing,
            None if !self.target.create => {
                return Err(Error::stop(
                    format!("the target has no table {}, and target.create is off", self.record.table),
                    "make the table, or name another with `target_table` in a [[table]] block",
                ));
            }
            None => Need::Create,
            Some(_) if self.renames(catalog.traits()).is_empty() && self.alterations(catalog, false)?.is_empty() => {
                Need::Nothing
            }
            Some(_) => Need::Alter,
        })
    }

    fn describe(&mut self, catalog: &mut dyn Catalog) -> Result<TargetTable> {
        let gone = || Error::retry(format!("table {} has just been dropped", self.record.table));
        Ok(self.table.insert(catalog.describe(&self.record.table)?.ok_or_else(gone)?).clone())
    }

    /// Runs the DDL, and stores the record with it.
    pub fn run(&mut self, catalog: &mut dyn Catalog) -> Result<()> {
        if self.table.is_none() {
            catalog.require_rights(&self.record.table, false)?;
            let types = catalog.column_types(&self.mapping.shape, true)?;
            (self.record.is_own, self.record.intent) = (true, Some(Intent { before: Vec::new(), columns: Vec::new() }));
            catalog.save_record(&self.record)?;
            catalog.create(&self.mapping.shape, &types)?;
            tracing::info!("made table {} for {}", self.record.table, self.source.name);
        }
        let (table, renames) = (self.describe(catalog)?, self.renames(catalog.traits()));
        if !renames.is_empty() {
            let later = after_renames(&self.record.columns, &renames, &self.mapping.shape);
            let columns = std::mem::replace(&mut self.record.columns, later);
            self.record.intent = Some(Intent { before: table.names(), columns });
            catalog.save_record(&self.record)?;
            self.alter(catalog, &Alteration::Rename(renames))?.map_err(|refusal| self.refused(&refusal))?;
        }
        self.record.intent = None;
        catalog.save_record(&self.record)?;
        for alteration in self.alterations(catalog, true)? {
            let doubt = match (self.alter(catalog, &alteration)?, alteration) {
                (Ok(()), Alteration::Clear(column)) => {
                    format!("column {column:?} has been dropped and added again, and was emptied")
                }
                (Ok(()), Alteration::Add { column, .. }) if self.has_passed_over(&column) => {
                    format!("column {column:?} has been added for other settings, and earlier rows lack its values")
                }
                (Ok(()), _) => continue,
                (Err(_), Alteration::Retype { column, sql_type }) if !self.mapping.shape.key.contains(&column) => {
                    self.replace_column(catalog, column, sql_type)?
                }
                (Err(refusal), _) => return Err(self.refused(&refusal)),
            };
            catalog.warn(&self.record.table.to_string(), &doubt)?;
        }
        self.remember(catalog.traits());
        catalog.save_record(&self.record)
    }

    /// Whether rows that had this column at the source have been written without it.
    fn has_passed_over(&self, column: &str) -> bool {
        let Mapping { shape, sources, .. } = &self.mapping;
        let source = shape
            .columns
            .iter()
            .zip(sources)
            .find(|(it, _)| it.name == column)
            .map(|(_, &place)| &self.source.columns[place]);
        let is_renamed = |name: &String| self.source.columns.iter().any(|other| other.former_names.contains(name));
        let was_there =
            |it: &ColumnShape| it.has_type() && self.record.source.columns.contains(it) && !is_renamed(&it.name);
        !self.record.columns.is_empty() && source.is_some_and(was_there)
    }

    fn alter(&mut self, catalog: &mut dyn Catalog, alteration: &Alteration) -> Result<Result<(), Refusal>> {
        let table = self.table.clone().map_or_else(|| self.describe(catalog), Ok)?;
        let outcome = catalog.alter(&table, alteration)?;
        if outcome.is_ok() {
            tracing::info!("table {}: {alteration}", table.name);
        }
        self.describe(catalog).map(|_| outcome)
    }

    /// For values that have no cast to their column's new type. Returns what an operator must know.
    fn replace_column(&mut self, catalog: &mut dyn Catalog, column: String, sql_type: String) -> Result<String> {
        let spare = spare_name(&column, &self.describe(catalog)?);
        let doubt = format!("the values of column {column:?} do not fit its new type, and have been left in {spare:?}");
        let steps = [
            Alteration::AllowNull(column.clone()),
            Alteration::Rename(vec![(column.clone(), spare)]),
            Alteration::Add { column, sql_type },
        ];
        steps.iter().try_for_each(|step| self.alter(catalog, step)?.map_err(|refusal| self.refused(&refusal)))?;
        Ok(doubt)
    }

    fn refused(&self, refusal: &Refusal) -> Error {
        Error::stop(
            format!("table {} cannot be altered to follow the source: {}", self.record.table, refusal.cause),
            "alter it by hand; or empty it, and have the publisher send a snapshot of it",
        )
    }

    /// Notes that the table fits this version now.
    pub fn remember(&mut self, traits: &Traits) {
        let Some(table) = self.table.as_ref().filter(|_| !self.is_partial && !self.is_older) else { return };
        self.record.columns = self.evolution(table, traits).next_kept();
        if self.record.source != *self.source {
            (self.record.source, self.record.since) = (self.source.clone(), self.position);
        }
    }

    /// `known` is taken over if rows are found in it by the same key. None if there is no table.
    pub fn bind(&self, known: Option<&Rc<Destination>>, traits: &Traits) -> Result<Option<Binding>> {
        let (Some(table), shape) = (&self.table, &self.mapping.shape) else { return Ok(None) };
        let evolution = self.evolution(table, traits);
        let places: Vec<_> = shape.columns.iter().map(|column| evolution.place_of(&column.name)).collect();
        let key = shape.key.iter().map(|name| evolution.place_of(name).ok_or(name)).collect::<Result<Vec<_>, _>>();
        let mut key = key.map_err(|name| {
            Error::stop(
                format!("table {} has no column {name:?}, which is part of the key", table.name),
                "add or rename the column",
            )
        })?;
        // Plain records without a key are known by the table's.
        if key.is_empty() && self.mapping.mode == TargetMode::Mirror && shape.origin != Origin::Source {
            let own = table
                .primary_key()
                .iter()
                .map(|name| table.place_of(name).filter(|place| places.contains(&Some(*place))));
            key = own.collect::<Option<_>>().unwrap_or_default();
        }
        key.sort_unstable();
        let known = known.filter(|known| known.table == *table && known.key == key).cloned();
        let to = known.unwrap_or_else(|| Rc::new(Destination::new(table.clone(), key)));
        Ok(Some(Binding::new(to, &self.mapping, &places, self.source.columns.len(), traits)))
    }
}
