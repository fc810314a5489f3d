//! Turns steps into statements with parameters, in the SQL that all servers have.

use super::sql::{Halt, Sql, refused};
use super::{Odbc, column, read_back};
use crate::database::odbc::{Parameter, Product};
use crate::error::{Error, Result};
use crate::model::{Cell, SqlType};
use crate::target::Refusal;
use crate::target::step::{Action, Step, StepRow};

/// In one statement. SQLite's limit has been 999, and SQL Server's is 2,100.
const MOST_PARAMETERS: usize = 900;
const MOST_ROWS: usize = 100;
const MOST_BYTES: usize = 1 << 20;

pub fn no_count() -> Error {
    Error::stop(
        "the ODBC driver does not tell how many rows a statement has changed",
        "turn its row counts on, or use another driver",
    )
}

pub fn steps(session: &mut Odbc, steps: &[Step<'_>]) -> Result<Result<Vec<usize>, Refusal>> {
    let mut missing = Vec::new();
    let outcome = steps.iter().try_for_each(|step| {
        let (dialect, to) = (session.server.dialect, &step.to.table);
        let sql =
            Sql { step, dialect, table: dialect.table(&to.name), columns: to.columns.iter().map(column).collect() };
        sql.batches().try_for_each(|rows| sql.write(session, &rows, &mut missing))
    });
    match outcome {
        Ok(()) => Ok(Ok(missing)),
        Err(Halt::Refused(refusal)) => Ok(Err(refusal)),
        Err(Halt::Driver(error)) => session.refusal(error).map(Err),
        Err(Halt::Failed(error)) => Err(error),
    }
}

type Rows<'r> = [&'r StepRow<'r>];

impl<'s> Sql<'s> {
    /// As many rows as one statement can insert, or read back.
    fn batches(&self) -> impl Iterator<Item = Vec<&'s StepRow<'s>>> {
        let is_read_singly = self.step.to.key.is_empty() && self.dialect.product == Product::Sqlite;
        let width = self.columns.len().max(2 * self.step.to.key.len()).max(1);
        let (most, mut rows) =
            (if is_read_singly { 1 } else { (MOST_PARAMETERS / width).clamp(1, MOST_ROWS) }, &self.step.rows[..]);
        std::iter::from_fn(move || {
            let mut size = 0;
            let has_room = |row: &&StepRow<'_>| {
                size += row.set.length();
                size <= MOST_BYTES
            };
            let count = rows.iter().take(most).take_while(has_room).count().max(1);
            Some(rows.split_off(..count)?.iter().collect())
        })
    }

    fn write(&self, session: &mut Odbc, rows: &Rows<'_>, missing: &mut Vec<usize>) -> Result<(), Halt> {
        let step = self.step;
        if step.action == Action::Insert {
            self.insert(session, rows)?;
            return read_back::compare(self, session, rows);
        }
        let found = self.change(session, rows)?;
        let rows_with =
            |wanted| rows.iter().zip(&found).filter(move |(_, found)| **found == wanted).map(|(row, _)| *row);
        if step.reports_missing() {
            missing.extend(rows_with(false).map(|row| row.entry));
        }
        match step.action {
            Action::Upsert => {
                self.insert(session, &Vec::from_iter(rows_with(false)))?;
                read_back::compare(self, session, rows)
            }
            Action::Delete => Ok(()),
            _ => read_back::compare(self, session, &Vec::from_iter(rows_with(true))),
        }
    }

    fn insert(&self, session: &mut Odbc, rows: &Rows<'_>) -> Result<(), Halt> {
        let (places, product) = (self.step.inserted(), self.dialect.product);
        let list =
            |each: &dyn Fn(usize) -> String| places.iter().map(|&place| each(place)).collect::<Vec<_>>().join(", ");
        let tuple = format!("({})", list(&|place| self.columns[place].marker(product)));
        let mut runs = rows.iter().map(|row| self.parameters(&row.set, &places)).collect::<Result<Vec<_>, _>>()?;
        let mut tuples = tuple.clone();
        if runs.is_empty() {
            return Ok(());
        } else if matches!(product, Product::Postgres | Product::Mysql | Product::Sqlite | Product::SqlServer) {
            (tuples, runs) = (vec![tuple; runs.len()].join(", "), vec![runs.concat()]);
        }
        let has_identity = places.iter().any(|&place| self.step.to.table.columns[place].is_identity);
        let overriding = if has_identity && product == Product::Postgres { " OVERRIDING SYSTEM VALUE" } else { "" };
        let switch = |state| {
            (has_identity && product == Product::SqlServer)
                .then(|| format!("SET IDENTITY_INSERT {} {state}", self.table))
        };
        let sql =
            format!("INSERT INTO {} ({}){overriding} VALUES {tuples}", self.table, list(&|place| self.name(place)));
        switch("ON").map(|sql| session.connection.execute(&sql)).transpose()?;
        let outcome = session.connection.try_each(&sql, runs)?;
        switch("OFF").map(|sql| session.connection.execute(&sql)).transpose()?;
        Ok(outcome.map(drop)?)
    }

    /// Updates or deletes. Returns whether each row was there.
    fn change(&self, session: &mut Odbc, rows: &Rows<'_>) -> Result<Vec<bool>, Halt> {
        let (step, table, product) = (self.step, &self.table, self.dialect.product);
        let (found_by, deletes) = (step.found_by(), step.action == Action::Delete);
        let is_set = |place: &usize| {
            let is_same = |row: &&StepRow<'_>| row.find.get(*place) == row.set.get(*place);
            !(deletes
                || step.to.table.columns[*place].is_identity && found_by.contains(place) && rows.iter().all(is_same))
        };
        let updated: Vec<_> = step.updated().into_iter().filter(is_set).collect();
        let mut assignments: Vec<_> = updated
            .iter()
            .map(|&place| format!("{} = {}", self.name(place), self.columns[place].marker(product)))
            .collect();
        // ON UPDATE CURRENT_TIMESTAMP would replace a value that the message has only left out.
        if product == Product::Mysql && !updated.is_empty() && step.action != Action::Upsert {
            let is_moment = |place: &usize| {
                let column = &step.to.table.columns[*place];
                matches!(column.kind, SqlType::Timestamp(_) | SqlType::TimestampTz(_)) && !column.is_generated
            };
            let kept =
                (0..self.columns.len()).filter(|place| is_moment(place) && rows[0].set.get(*place) == Cell::Absent);
            assignments.extend(kept.map(|place| format!("{0} = {0}", self.name(place))));
        }
        let assignments = assignments.join(", ");
        let conditions = rows.iter().map(|row| self.condition(row.find, &found_by)).collect::<Result<Vec<_>, _>>()?;
        let mut counts = Vec::new();
        for run in conditions.chunk_by(|one, next| one.0 == next.0).filter(|_| deletes || !updated.is_empty()) {
            let condition = &run[0].0;
            let sql = match (step.to.key.is_empty(), deletes) {
                (false, true) => format!("DELETE FROM {table} WHERE {condition}"),
                (false, false) => format!("UPDATE {table} SET {assignments} WHERE {condition}"),
                (true, _) => self.dialect.change_one(table, (!deletes).then_some(&assignments), condition).ok_or_else(|| {
                    refused("standard SQL cannot change just one row of a table without a key; `key_columns` can name one".into())
                })?,
            };
            let all = |((_, found), row): (&(String, Vec<Parameter>), &&StepRow<'_>)| {
                Ok([self.parameters(&row.set, &updated)?, found.clone()].concat())
            };
            let runs = run.iter().zip(&rows[counts.len()..]).map(all).collect::<Result<_, Halt>>()?;
            counts.extend(session.connection.try_each(&sql, runs)??);
        }
        counts.resize(rows.len(), Some(0));
        // MySQL counts only the rows that have changed.
        let is_in_doubt = !deletes && (updated.is_empty() || matches!(product, Product::Mysql | Product::Generic));
        let was_there = |(count, (condition, parameters)): (Option<usize>, (String, Vec<Parameter>))| match count
            .ok_or_else(no_count)?
        {
            0 if is_in_doubt => session.connection.has_rows(table, &condition, parameters),
            count => Ok(count > 0),
        };
        Ok(counts.into_iter().zip(conditions).map(was_there).collect::<Result<_>>()?)
    }
}
