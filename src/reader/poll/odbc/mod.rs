//! Polls any database through ODBC.

mod clock;
mod columns;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::database::{Clock, Connection, Driver, Listed, Lock, Relation, Select};
use crate::cancel::Cancel;
use crate::checkpoint::SourceId;
use crate::config::Settings;
use crate::database::odbc::{self, ALIAS, Column, Product, Server};
use crate::error::Result;
use crate::model::{Table, TableName};
use crate::reader::snapshot::Rows;

/// What begins a statement whose limit only the driver is told of. It is not sent.
const LIMIT: &str = "LIMIT ";

pub struct Odbc;

impl Driver for Odbc {
    fn connect(&self, settings: &Settings, cancel: &Cancel) -> Result<Box<dyn Connection>> {
        let server = Server::choose(&settings.reader_connection(), false, cancel)?;
        let mut connection = server.connect(cancel)?;
        let statements: &[&str] = match server.dialect.product {
            Product::Postgres => {
                &["SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY"]
            }
            Product::Mysql => &["SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY"],
            Product::Sqlite => &["PRAGMA query_only = ON"],
            Product::SqlServer => &["SET TRANSACTION ISOLATION LEVEL READ COMMITTED"],
            Product::Oracle | Product::Db2 | Product::Generic => &[],
        };
        statements.iter().try_for_each(|sql| connection.execute(sql))?;
        Ok(Box::new(Session { server, connection, described: HashMap::new() }))
    }

    fn take_lock(
        &self,
        settings: &Settings,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
    ) -> Result<Option<Box<dyn Lock>>> {
        let server = Server::choose(&settings.reader_connection(), false, cancel)?;
        Ok(if server.has_locks() { Some(Box::new(server.take_lock(cancel, busy, || ())?)) } else { None })
    }
}

struct Session {
    server: Server,
    connection: odbc::Connection,
    described: HashMap<TableName, Vec<Column>>,
}

impl Connection for Session {
    fn source(&self) -> SourceId {
        let (system, database) = (format!("{} through ODBC", self.server.name), self.server.database.clone());
        SourceId { system, database, slot: String::new(), timeline: 0, standby: false }
    }

    fn list(&mut self) -> Result<Vec<Listed>> {
        Ok(self
            .server
            .tables(&mut self.connection)?
            .into_iter()
            .map(|(name, is_view)| Listed { name, is_view })
            .collect())
    }

    fn describe(&mut self, name: &TableName, query: Option<&str>) -> Result<Option<Relation>> {
        let (dialect, Self { server, connection, .. }) = (self.server.dialect, &mut *self);
        // A query may end in a comment.
        let from = query.map_or_else(|| dialect.table(name), |query| format!("({query}\n)"));
        let (own, indexes) = match query {
            Some(_) => (server.result_columns(connection, &from)?, Vec::new()),
            None => (server.columns(connection, name)?, server.indexes(connection, name)?),
        };
        if own.is_empty() {
            return Ok(None);
        }
        let primary = indexes.iter().find(|index| index.is_primary).map_or(&[][..], |index| &index.columns);
        let key = primary.iter().map(|name| own.iter().position(|column| column.name == *name));
        let mut key_order: Vec<_> = key.collect::<Option<_>>().unwrap_or_default();
        let columns = own.iter().enumerate().map(|(place, column)| {
            columns::published(column, key_order.iter().position(|&it| it == place).map(|at| (at, key_order.len())))
        });
        let mut table = Table { name: name.clone(), columns: columns.collect(), key: key_order.clone() };
        table.key.sort_unstable();
        if !key_order.iter().all(|&place| own[place].sorts_as_compared(dialect.product)) {
            key_order.clear();
        }
        let relation = Relation {
            table: Arc::new(table),
            fields: own.iter().map(|column| columns::field(column, &indexes, dialect)).collect(),
            from: format!("{from} {ALIAS}"),
            key_order,
            key_hint: None,
            compares_rows: matches!(dialect.product, Product::Postgres | Product::Sqlite),
            id: 0,
            estimated_rows: None,
        };
        self.described.insert(name.clone(), own);
        Ok(Some(relation))
    }

    fn constant(&self, relation: &Relation, column: usize, text: &str) -> String {
        let (column, dialect) = (&self.described[&relation.table.name][column], self.server.dialect);
        columns::comparable(column, column.constant(text, dialect), dialect.product)
    }

    fn statement(&self, Select { columns, clauses, limit }: &Select) -> String {
        let hint = limit.filter(|_| !self.server.dialect.can_limit()).map(|most| format!("{LIMIT}{most}\n"));
        hint.unwrap_or_default() + &self.server.dialect.limited(columns, clauses, *limit)
    }

    fn read(&mut self, relation: &Relation, sql: &str, deliver: &mut dyn FnMut(Rows) -> Result<()>) -> Result<bool> {
        let hinted = sql.strip_prefix(LIMIT).and_then(|rest| rest.split_once('\n'));
        let (limit, sql) = hinted.map_or((None, sql), |(most, sql)| (most.parse().ok(), sql));
        let (name, mut rows) = (&relation.table.name, Rows::default());
        let (columns, places): (Vec<_>, Vec<_>) = self.described[name].iter().zip(0..).unzip();
        let outcome =
            self.connection.try_read((sql.into(), Vec::new()), &columns, limit, &name.to_string(), &mut |row| {
                rows.push_with(&places, |&place, out| {
                    Ok(row.get(place).text().map(|text| out.extend(text.as_bytes())).is_some())
                })?;
                if rows.is_full() {
                    deliver(std::mem::take(&mut rows))?;
                }
                Ok(true)
            })?;
        match outcome {
            Ok(()) => deliver(rows).map(|()| true),
            Err(error) if error.is_missing(self.server.dialect.product) => Ok(false),
            Err(error) => Err(self.connection.error(error)),
        }
    }

    fn clock(&mut self) -> Result<Clock> {
        clock::read(&mut self.connection)
    }

    fn count(&mut self, relation: &Relation) -> Result<Option<u64>> {
        let count = if self.server.dialect.product == Product::SqlServer { "COUNT_BIG" } else { "COUNT" };
        let rows = self.connection.try_rows(&format!("SELECT {count}(*) FROM {}", relation.from), &[])?;
        Ok(rows.ok().and_then(|rows| rows.first()?.get(0).text()?.parse().ok()))
    }

    fn grants(&mut self, tables: &[TableName]) -> Result<Vec<String>> {
        let dialect = self.server.dialect;
        let grant =
            |name| format!("GRANT SELECT ON {} TO {};", dialect.table(name), dialect.identifier(&self.server.user));
        Ok(tables.iter().filter(|_| dialect.product != Product::Sqlite).map(grant).collect())
    }
}
