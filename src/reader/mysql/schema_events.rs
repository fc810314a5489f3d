//! Tells the topic of schema changes what the binlog's statements do, and what catalog scans show.
//!
//! The columns after a statement are worked out from those before it. Where that fails or errs, the table's next row or the
//! next catalog scan gives a message of its own.

use std::collections::BTreeMap;

use super::catalog_scan::{CatalogScan, Scope, show_create};
use crate::database::mysql::connection::{Connection, Flavor};
use crate::database::mysql::sql::literal;
use crate::error::Result;
use crate::model::{Columns, Evidence, Lsn, Outline, Position, SchemaEvent, TableName, TableStates, Transaction};
use crate::reader::ddl::{self, Clause, Context, Creation, Ddl};

pub struct LoggedDdl {
    text: String,
    ddl: Ddl,
    /// Where its event starts.
    pub start: u64,
}

/// A table, its former name, and its columns from now on.
type Outcome = (TableName, Option<TableName>, Columns);

fn outline<'a>(states: &'a TableStates, table: &TableName) -> Option<&'a Outline> {
    states.get(table)?.outline.as_ref()
}

fn current<'a>(states: &'a TableStates, table: &TableName) -> Option<&'a Outline> {
    outline(states, table).filter(|outline| !outline.is_outdated)
}

impl LoggedDdl {
    /// A new table's character set is that of its database today, unless the statement names one.
    pub fn read(text: &str, context: &Context<'_>, start: u64, connection: &mut Connection) -> Result<Option<Self>> {
        let Some(mut ddl) = ddl::parse(text, context) else { return Ok(None) };
        if let Ddl::Create(Creation { table, clauses, like: None, .. }) = &mut ddl {
            let rows = connection.query(&format!(
                "SELECT DEFAULT_CHARACTER_SET_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {}",
                literal(&table.schema)
            ))?;
            clauses.splice(..0, rows.first().map(|row| Clause::Charset(row.text(0).into())));
        }
        Ok(Some(Self { ddl, text: text.into(), start }))
    }

    /// `first` is the position that stands for the transaction's flaws.
    pub fn events(
        &self,
        (first, transaction): (Position, Transaction),
        states: &TableStates,
        scope: &Scope,
    ) -> Vec<SchemaEvent> {
        let (context, known) =
            (Context::default(), |outline: Option<Outline>| outline.map_or(Columns::Unknown, Columns::Known));
        let (outcomes, is_plain) = match &self.ddl {
            Ddl::Create(new) if new.is_temporary || (new.unless_exists && outline(states, &new.table).is_some()) => {
                (Vec::new(), true)
            }
            Ddl::Create(new) => {
                let like = new.like.as_ref().and_then(|(other, _)| current(states, other));
                (vec![(new.table.clone(), None, known(ddl::created(new, like, &context)))], !new.has_values)
            }
            Ddl::Alter(table, clauses) => {
                let columns = known(current(states, table).and_then(|before| ddl::altered(before, clauses, &context)));
                let new_name =
                    clauses.iter().find_map(|it| if let Clause::RenameTo(to) = it { Some(to) } else { None });
                let outcome = match new_name.filter(|&to| to != table) {
                    Some(to) if !scope.matches(to) => (table.clone(), None, Columns::None),
                    Some(to) => (to.clone(), Some(table.clone()).filter(|from| scope.matches(from)), columns),
                    None => (table.clone(), None, columns),
                };
                let text = self.text.to_lowercase();
                let has_login = clauses.iter().any(|it| matches!(it, Clause::Unknown))
                    && ["connect", "federated", "spider", "sphinx"].iter().any(|word| text.contains(word));
                (vec![outcome], !has_login)
            }
            Ddl::Drop(tables) => (tables.iter().map(|table| (table.clone(), None, Columns::None)).collect(), true),
            Ddl::Rename(pairs) => (renames(pairs, states, scope), true),
            Ddl::Truncate(_) => (Vec::new(), true),
        };
        let event = |(index, (table, former, columns)): (u32, Outcome)| {
            let (position, creates) = (Position { index, ..first }, matches!(self.ddl, Ddl::Create(_)));
            let statement = is_plain.then(|| self.text.clone());
            SchemaEvent {
                table,
                former,
                columns,
                statement,
                evidence: Evidence::Statement { position, transaction, creates },
            }
        };
        (1..).zip(outcomes).filter(|(_, (table, ..))| scope.matches(table)).map(event).collect()
    }
}

/// Only what is left at the end counts, so that a table which is swapped for another is altered, and not dropped.
fn renames(pairs: &[(TableName, TableName)], states: &TableStates, scope: &Scope) -> Vec<Outcome> {
    // For each name, the first name of the table that has it now.
    let mut holders = BTreeMap::<&TableName, Option<&TableName>>::new();
    for (from, to) in pairs {
        let first = holders.insert(from, None).unwrap_or(Some(from));
        holders.insert(to, first);
    }
    let mut outcomes: Vec<Outcome> = Vec::new();
    for (&name, first) in holders.iter().filter_map(|(name, first)| Some((name, (*first)?))) {
        let columns = current(states, first).cloned().map_or(Columns::Unknown, Columns::Known);
        if outline(states, name).is_some() {
            outcomes.push((name.clone(), None, columns));
        } else if outline(states, first).is_some() && scope.matches(name) {
            let is_free = holders.get(first) == Some(&None) && scope.matches(first);
            outcomes.push((name.clone(), is_free.then(|| first.clone()), columns));
        }
    }
    let is_told = |name: &TableName| outcomes.iter().any(|(_, former, _)| former.as_ref() == Some(name));
    let gone: Vec<_> = holders.iter().filter(|(name, first)| first.is_none() && !is_told(name)).collect();
    outcomes.extend(gone.into_iter().map(|(&name, _)| (name.clone(), None, Columns::None)));
    outcomes
}

/// What the catalog scan shows otherwise than it is remembered. A table that is seen for the first time comes with the
/// statement that would make it.
pub fn of_scan(
    scan: &CatalogScan,
    states: &TableStates,
    scope: &Scope,
    connection: &mut Connection,
) -> Result<Vec<SchemaEvent>> {
    // The watch leaves out the tables that have had DDL since.
    let evidence = Evidence::Catalog { since: Lsn(u64::MAX) };
    let event = |table: &TableName, columns, statement| SchemaEvent {
        table: table.clone(),
        former: None,
        columns,
        statement,
        evidence,
    };
    let mut events = Vec::new();
    for table in scan.published().map(|described| &described.table) {
        let now = Outline::of(table);
        let is_whole = |known: &&Outline| known.columns.iter().any(|column| column.written.is_some());
        if current(states, &table.name).filter(is_whole).is_some_and(|known| known.has_rows_like(&now)) {
            continue;
        }
        let text = show_create(connection, &table.name)?.ok().and_then(|rows| Some(rows.first()?.text(1).to_owned()));
        let context = Context {
            database: &table.name.schema,
            is_mariadb: connection.flavor == Flavor::Mariadb,
            ..Context::default()
        };
        let (details, has_values) = match text.as_ref().and_then(|text| ddl::parse(text, &context)) {
            Some(Ddl::Create(mut creation)) => {
                creation.clauses.retain(|clause| !matches!(clause, Clause::Unknown));
                (ddl::created(&creation, None, &context), creation.has_values)
            }
            _ => (None, true),
        };
        let statement = text.filter(|_| !has_values && outline(states, &table.name).is_none());
        events.push(event(&table.name, Columns::Known(now.with_details_of(&details.unwrap_or_default())), statement));
    }
    let known = states.iter().filter(|(name, state)| state.outline.is_some() && scope.matches(name));
    let gone = known.filter(|(name, _)| !scan.tables.contains_key(name) && !scan.locked.contains(name));
    events.extend(gone.map(|(name, _)| event(name, Columns::None, None)));
    Ok(events)
}
