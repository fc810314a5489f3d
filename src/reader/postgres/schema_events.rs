//! Tells the topic of schema changes what the event trigger has logged, and what catalog scans show.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog_scan::{CatalogScan, ScannedTable};
use super::event_trigger::{Logged, Statements};
use super::publication::is_followed;
use super::renames::former_name;
use super::types::Types;
use crate::config::Settings;
use crate::database::postgres::connection::Connection;
use crate::database::postgres::sql::{list, literal};
use crate::error::Result;
use crate::model::{
    Attribute, Columns, Evidence, Outline, OutlineColumn, Position, SchemaEvent, TableName, TableState, TableStates,
    Transaction,
};
use crate::reader::hiding::require_rules;

#[derive(Default)]
pub struct SchemaEvents {
    types: Types,
    statements: Statements,
    /// The name that the trigger has last given each table, by its id. A catalog scan may not have seen it.
    names: BTreeMap<u32, TableName>,
    /// The tables that the catalog scan in hand shows otherwise than they are remembered, each with its id.
    scanned: Vec<(u32, TableName, Outline)>,
}

impl SchemaEvents {
    pub fn begin(&mut self) {
        self.statements = Statements::default();
    }

    /// Any role can write a message with the trigger's prefix, so one that makes no sense stops nothing.
    pub fn of_trigger(
        &mut self,
        (content, position, transaction): (&[u8], Position, Transaction),
        states: &TableStates,
        sql: &mut Connection,
        settings: &Settings,
    ) -> Result<Option<SchemaEvent>> {
        let Some(logged) = serde_json::from_slice::<Logged>(content).ok().filter(|logged| logged.version == 1) else {
            tracing::warn!(
                "passing over a message at {position} that has the event trigger's prefix, and not its form"
            );
            return Ok(None);
        };
        let (mut table, creates) = (TableName::new(&logged.schema, &logged.table), logged.tag != "ALTER TABLE");
        let last = self.names.remove(&logged.id).or_else(|| former_name(states, logged.id, &table));
        let mut former = last.filter(|former| *former != table);
        if let Some(former) = former.as_ref().filter(|_| logged.columns.is_some()) {
            require_rules(former, "has been renamed to", &table, settings)?;
        }
        former.take_if(|former| !settings.reader.matches(former));
        let mut statement = self.statements.pick(&logged, former.as_ref());
        let columns = match logged.columns {
            Some(columns) if settings.reader.matches(&table) => {
                self.names.insert(logged.id, table.clone());
                let (listed, is_cut) = publication_limits(logged.id, sql, settings)?;
                statement.take_if(|_| is_cut);
                let columns = columns.into_iter().filter(|(number, ..)| listed.is_empty() || listed.contains(number));
                let column = |(number, name, sql_type, required)| OutlineColumn {
                    name,
                    sql_type,
                    required,
                    number: Some(number),
                    ..OutlineColumn::default()
                };
                Columns::Known(outline(columns.map(column).collect(), logged.key.unwrap_or_default()))
            }
            _ => {
                table = former.take().unwrap_or(table);
                Columns::None
            }
        };
        let evidence =
            Evidence::Statement { position, transaction, creates: creates && !matches!(columns, Columns::None) };
        Ok(settings.reader.matches(&table).then_some(SchemaEvent { table, former, columns, statement, evidence }))
    }

    /// To be called when a catalog scan is taken in hand.
    pub fn prepare(
        &mut self,
        scan: &CatalogScan,
        states: &TableStates,
        sql: &mut Connection,
        settings: &Settings,
    ) -> Result<()> {
        self.scanned.clear();
        for table in scan.tables.iter().filter(|table| is_followed(table, scan, settings)) {
            let now = self.outline_of(table, sql)?;
            let is_known = |known: &Outline| {
                known.has_rows_like(&now)
                    && known.columns.iter().zip(&now.columns).all(|(old, new)| old.number == new.number)
            };
            if !states.get(&table.name).and_then(|state| state.outline.as_ref()).is_some_and(is_known) {
                self.scanned.push((table.storage.id, table.name.clone(), now));
            }
        }
        if self.scanned.is_empty() {
            return Ok(());
        }
        let ids = list(self.scanned.iter().map(|(id, ..)| id.to_string()));
        let rows = sql.query(&format!(
            "SELECT attrelid, attnum FROM pg_attribute WHERE attnotnull AND attnum > 0 AND attrelid IN ({ids})"
        ))?;
        let required = rows
            .iter()
            .map(|row| Ok((row.get(0)?, row.optional(1)?)))
            .collect::<Result<BTreeSet<(u32, Option<u32>)>>>()?;
        for (id, _, outline) in &mut self.scanned {
            outline.columns.iter_mut().for_each(|column| column.required = required.contains(&(*id, column.number)));
        }
        Ok(())
    }

    fn outline_of(&mut self, table: &ScannedTable, sql: &mut Connection) -> Result<Outline> {
        let mut columns = Vec::new();
        for (&number, &Attribute(id, modifier, _)) in table.storage.definition.iter().flat_map(|it| &it.attributes) {
            let name = table.storage.column_names.get(&number).cloned().unwrap_or_default();
            let sql_type = self.types.resolve(sql, id, modifier)?.1.name;
            columns.push(OutlineColumn { name, sql_type, number: Some(number), ..OutlineColumn::default() });
        }
        Ok(outline(columns, table.key.clone()))
    }

    /// To be called before the catalog scan is absorbed, which makes a table's former name unknown.
    pub fn of_scan(&mut self, scan: &CatalogScan, states: &TableStates, settings: &Settings) -> Vec<SchemaEvent> {
        if settings.schema_changes.topic.is_none() {
            return Vec::new();
        }
        let there: BTreeSet<_> = scan.tables.iter().map(|table| &table.name).collect();
        let known = states.iter().filter(|(name, state)| state.outline.is_some() && settings.reader.matches(name));
        let mut gone: BTreeSet<_> = known.map(|(name, _)| name).filter(|name| !there.contains(name)).cloned().collect();
        let evidence = Evidence::Catalog { since: scan.since };
        let event = |table, former, columns| SchemaEvent { table, former, columns, statement: None, evidence };
        let mut events = Vec::new();
        for (id, table, outline) in self.scanned.drain(..) {
            let former = former_name(states, id, &table).filter(|former| gone.remove(former));
            let is_other = |state: &&TableState| state.storage.as_ref().is_some_and(|it| it.id != 0 && it.id != id);
            // The numbers of a table that has had its name say nothing of its columns.
            let replaced = states.get(&table).filter(is_other).and_then(|state| state.outline.as_ref());
            if replaced.is_some_and(|known| !known.has_rows_like(&outline)) {
                events.push(event(table.clone(), None, Columns::None));
            }
            events.push(event(table, former, Columns::Known(outline)));
        }
        events.extend(gone.into_iter().map(|table| event(table, None, Columns::None)));
        events
    }
}

/// Rows have no key if the log lacks one of its columns.
fn outline(columns: Vec<OutlineColumn>, key: Vec<String>) -> Outline {
    let is_logged = key.iter().all(|name| columns.iter().any(|column| column.name == *name));
    Outline { columns, key: if is_logged { key } else { Vec::new() }, ..Outline::default() }
}

/// The numbers of the columns that the publication lists for the table, and whether it holds back any column or row.
fn publication_limits(id: u32, sql: &mut Connection, settings: &Settings) -> Result<(Vec<u32>, bool)> {
    if sql.version < 15 {
        return Ok((Vec::new(), false));
    }
    let rows = sql.query(&format!(
        "SELECT to_json(prattrs::int2[]) FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
        WHERE prrelid = {id} AND pubname = {} AND (prattrs IS NOT NULL OR prqual IS NOT NULL)",
        literal(&settings.reader.publication)
    ))?;
    rows.first().map_or(Ok((Vec::new(), false)), |row| Ok((row.json(0)?, true)))
}
