//! Any database that has an ODBC driver, transactions and savepoints, as a target.
//!
//! Invariant: each transaction begins by updating this target's row in `cdc_writers`, and goes on only if that row has this
//! session's token. A new writer stores its own token before it reads the offsets, so an earlier one commits nothing more.

mod ddl;
mod read_back;
mod sql;
mod types;
mod write;

use std::collections::BTreeSet;
use std::time::Duration;

use super::step::Step;
use super::table::Index;
use super::{Alteration, Database, LeaderLock, Refusal, Session, TargetColumn, TargetTable, Traits};
use crate::cancel::Cancel;
use crate::config::ConnectionSettings;
use crate::database::mysql::sql::labels;
use crate::database::odbc::{self, Column, Connection, DriverError, Parameter, Product, Query};
use crate::error::{Error, Result};
use crate::model::{Cell, Dialect, Row, SqlType, TableName, TableShape};

const WRITERS: &str = "cdc_writers";
/// The rows of one query, where the driver holds a whole result in memory.
const PAGE: usize = 2000;

pub struct Server(odbc::Server);

pub fn grants(schemas: &[String]) -> String {
    let schemas = schemas.iter().map(|schema| format!("{schema:?}")).collect::<Vec<_>>().join(", ");
    format!(
        "-- Each database has its own statements for this. In its default schema, and in these: {schemas},\n\
         -- the target's user must be allowed to make and alter tables, and to select, insert, update and delete their rows."
    )
}

impl Server {
    pub fn choose(given: &ConnectionSettings<'_>, cancel: &Cancel) -> Result<Self> {
        let server = odbc::Server::choose(given, true, cancel)?;
        if !server.has_transactions {
            let cause =
                format!("{} has no transactions, so rows and offsets cannot be committed together", server.product);
            return Err(Error::stop(cause, "choose another database, or a driver that has transactions"));
        } else if server.default_schema.is_empty() {
            let fix = "add Database=name to it; the target keeps its offsets there";
            return Err(Error::settings("target.url names no database or schema", fix));
        }
        Ok(Self(server))
    }
}

impl Database for Server {
    fn connect(&self, cancel: &Cancel) -> Result<Box<dyn Session>> {
        let (server, product) = (self.0.clone(), self.0.dialect.product);
        let traits = Traits {
            takes_nul: product != Product::Postgres,
            dialect: match product {
                Product::Postgres => Dialect::Postgres,
                Product::Mysql => Dialect::Mysql,
                _ => Dialect::Odbc,
            },
            product: server.product.clone(),
            default_schema: server.default_schema.clone(),
            default_template: if product == Product::Postgres { "{schema}.{table}" } else { "{table}" },
            has_transactional_ddl: server.has_transactional_ddl,
            ignores_case_of_columns: matches!(product, Product::Mysql | Product::Sqlite | Product::SqlServer),
            longest_name: server.longest_name,
            money_scale: 2,
        };
        let mut connection = server.connect(cancel)?;
        connection.timeout = Duration::MAX;
        if product == Product::Mysql && connection.text("SELECT @@binlog_format", &[])? != "STATEMENT" {
            connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        }
        Ok(Box::new(Odbc { connection, server, traits, token: None, is_open: false }))
    }

    fn take_lock(
        &self,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
        answered: Box<dyn Fn() + Send>,
    ) -> Result<Box<dyn LeaderLock>> {
        Ok(Box::new(self.0.take_lock(cancel, busy, answered)?))
    }
}

struct Odbc {
    connection: Connection,
    server: odbc::Server,
    traits: Traits,
    /// Set once this session is the writer.
    token: Option<String>,
    is_open: bool,
}

fn column(of: &TargetColumn) -> Column {
    Column::new(&of.name, &of.sql_type, of.kind.clone())
}

impl Odbc {
    fn product(&self) -> Product {
        self.server.dialect.product
    }

    /// The error itself, unless it is about a row.
    fn refusal(&self, error: DriverError) -> Result<Refusal> {
        let refusal = error.refusal(self.product()).map(|(cause, is_conflict)| Refusal { cause, is_conflict });
        refusal.ok_or_else(|| self.connection.error(error))
    }

    fn writers(&self) -> TableName {
        TableName::new(&self.server.default_schema, WRITERS)
    }

    /// Runs a statement on this target's row of `cdc_writers`, and tells whether it has found that.
    fn change_writer(&mut self, sql: &str, token: &str) -> Result<bool> {
        let sql = ["target", "token", "commits"]
            .iter()
            .fold(sql.replace("{}", &self.table_sql(&self.writers())), |sql, name| {
                sql.replace(&format!("{{{name}}}"), &self.identifier(name))
            });
        let name = self.server.application.rsplit(' ').next().unwrap_or_default();
        let counts = self.connection.try_each(&sql, vec![vec![token.into(), Parameter::from(name)]])?;
        match counts.map_err(|error| self.connection.error(error))?[..] {
            [Some(count)] => Ok(count > 0),
            _ => Err(write::no_count()),
        }
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        if std::mem::take(&mut self.is_open) { self.connection.end(commits) } else { Ok(()) }
    }

    /// Outside a transaction, the work gets one of its own, which is kept unless the work is refused.
    fn in_transaction<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<Result<T, Refusal>>,
    ) -> Result<Result<T, Refusal>> {
        if self.is_open {
            return work(self);
        }
        self.begin()?;
        let outcome = work(self)?;
        self.end(outcome.is_ok()).map(|()| outcome)
    }
}

impl Session for Odbc {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn become_writer(&mut self) -> Result<()> {
        self.server.end_last_writer(&mut self.connection)?;
        let name = self.writers();
        if self.describe(&name)?.is_none() {
            ddl::create_writers(self, name)?;
        }
        let mut random = [0; 16];
        openssl::rand::rand_bytes(&mut random).map_err(|_| Error::retry("OpenSSL has no random bytes"))?;
        let token = hex::encode(random);
        if !self.change_writer("UPDATE {} SET {token} = ? WHERE {target} = ?", &token)? {
            self.change_writer("INSERT INTO {} ({token}, {target}, {commits}) VALUES (?, ?, 0)", &token)?;
        }
        self.token = Some(token);
        Ok(())
    }

    fn resign(&mut self, is_last: bool) -> Result<Option<TableName>> {
        let (Some(token), name) = (self.token.take(), self.writers()) else { return Ok(None) };
        self.change_writer("DELETE FROM {} WHERE {token} = ? AND {target} = ?", &token)?;
        is_last.then(|| self.execute(&format!("DROP TABLE {}", self.table_sql(&name))).map(|()| name)).transpose()
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        match sql.split(' ').next() {
            Some("COMMIT") => self.end(true),
            _ if sql == "ROLLBACK" => self.end(false),
            Some("SAVEPOINT" | "ROLLBACK" | "RELEASE") => {
                let dialect = self.server.dialect;
                sql.split("; ")
                    .filter_map(|sql| dialect.savepoint(sql))
                    .try_for_each(|sql| self.connection.execute(&sql))
            }
            _ => self.connection.execute(sql),
        }
    }

    fn begin(&mut self) -> Result<()> {
        self.connection.begin()?;
        self.is_open = true;
        let Some(token) = self.token.clone() else { return Ok(()) };
        if self.change_writer("UPDATE {} SET {commits} = {commits} + 1 WHERE {token} = ? AND {target} = ?", &token)? {
            return Ok(());
        }
        // Without a lock to wait for, two instances would take turns for ever.
        let cause = "another instance of this target has become the writer";
        Err(if self.server.has_locks() {
            Error::retry(cause)
        } else {
            Error::stop(cause, "run only one: this database has no standby")
        })
    }

    fn identifier(&self, name: &str) -> String {
        self.server.dialect.identifier(name)
    }

    fn literal(&self, text: &str) -> String {
        self.server.dialect.literal(text)
    }

    fn table_sql(&self, name: &TableName) -> String {
        self.server.dialect.table(name)
    }

    fn find_schema(&mut self, table: &str) -> Result<Option<String>> {
        let name = TableName::new(&self.server.default_schema, table);
        Ok((!self.server.columns(&mut self.connection, &name)?.is_empty()).then_some(name.schema))
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<TargetTable>> {
        let Self { server, connection, .. } = self;
        let product = server.dialect.product;
        let columns = server.columns(connection, name)?;
        // Such servers store a name that was written without quotes in capitals.
        if columns.is_empty() && matches!(product, Product::Oracle | Product::Db2 | Product::Generic) {
            let capitals = TableName::new(name.schema.to_uppercase(), name.table.to_uppercase());
            if !server.columns(connection, &capitals)?.is_empty() {
                let cause = format!("the target has table {capitals}, and would make {name} beside it");
                return Err(Error::stop(cause, "name it in capitals with `target_table` in a [[table]] block"));
            }
        }
        if columns.is_empty() {
            return Ok(None);
        } else if product == Product::Mysql {
            let sql = "SELECT e.transactions FROM information_schema.tables t JOIN information_schema.engines e \
                       ON e.engine = t.engine WHERE table_schema = ? AND table_name = ?";
            if connection.text(sql, &[&name.schema, &name.table])? != "YES" {
                let cause = format!("{name} in the target is a view, or has an engine without transactions");
                return Err(Error::stop(
                    cause,
                    "give it the engine InnoDB, or name another with `target_table` in a [[table]] block",
                ));
            }
        }
        let (referrers, has_foreign_keys) = server.foreign_keys(connection, name)?;
        let index = |it: odbc::catalog::Index| Index {
            columns: it.columns,
            is_primary: it.is_primary,
            is_unique: it.is_unique,
            is_plain: !it.is_partial,
        };
        let column = |it: Column| TargetColumn {
            cast: String::new(),
            plain_type: it.sql_type.clone(),
            labels: if matches!(it.kind, SqlType::Enum | SqlType::Set) { labels(&it.sql_type) } else { Vec::new() },
            enum_type: None,
            required: it.required,
            is_generated: it.is_generated,
            is_identity: it.is_identity,
            compares_loosely: matches!(it.kind, SqlType::Text { is_padded: false, .. }),
            name: it.name,
            sql_type: it.sql_type,
            kind: it.kind,
        };
        Ok(Some(TargetTable {
            columns: columns.into_iter().map(column).collect(),
            indexes: server.indexes(connection, name)?.into_iter().map(index).collect(),
            has_heirs: false,
            has_foreign_keys,
            is_referenced: !referrers.is_empty(),
            has_triggers: server.has_triggers(connection, name)?,
            name: name.clone(),
        }))
    }

    /// ODBC has no sure way to ask, so a lack shows at the first statement that needs the right.
    fn require_rights(&mut self, _: &TableName, _: bool) -> Result<()> {
        Ok(())
    }

    fn column_types(&mut self, shape: &TableShape, _: bool) -> Result<Vec<String>> {
        let listed = (self.product() == Product::Generic).then(|| self.server.type_names(&mut self.connection));
        Ok(types::of(shape, &self.server, &listed.transpose()?.unwrap_or_default()))
    }

    fn create(&mut self, shape: &TableShape, types: &[String]) -> Result<()> {
        ddl::create(self, shape, types)
    }

    fn alter(&mut self, table: &TargetTable, alteration: &Alteration) -> Result<Result<(), Refusal>> {
        ddl::alter(self, table, alteration)
    }

    fn add_labels(&mut self, _: &TargetColumn, _: &[String]) -> Result<bool> {
        Ok(false)
    }

    fn write(&mut self, steps: &[Step<'_>]) -> Result<Result<Vec<usize>, Refusal>> {
        self.in_transaction(|session| write::steps(session, steps))
    }

    /// Tables that refer to others go first. No foreign key can be suspended, so a cascade is ruled out beforehand.
    fn truncate(&mut self, tables: &[&TargetTable]) -> Result<()> {
        let (names, mut left): (BTreeSet<_>, _) = (tables.iter().map(|table| &table.name).collect(), Vec::new());
        for table in tables {
            let (mut referrers, _) = self.server.foreign_keys(&mut self.connection, &table.name)?;
            referrers.retain(|other| *other != table.name);
            for other in referrers.iter().filter(|other| !names.contains(other)) {
                if self.connection.has_rows(&self.table_sql(other), "", Vec::new())? && self.has_rows(table, "1 = 1")? {
                    let cause =
                        format!("table {} is to be emptied, and a foreign key of {other} refers to it", table.name);
                    return Err(Error::stop(cause, "drop that foreign key until the table has been filled again"));
                }
            }
            left.push((&table.name, referrers));
        }
        while !left.is_empty() {
            let is_free = |referrers: &[TableName]| left.iter().all(|(name, _)| !referrers.contains(name));
            let (name, _) = left.remove(left.iter().position(|(_, referrers)| is_free(referrers)).unwrap_or(0));
            self.execute(&format!("DELETE FROM {}", self.table_sql(name)))?;
        }
        Ok(())
    }

    /// They stay in force, so the rows that wait for them are refused.
    fn suspend_foreign_keys(&mut self, _: &[&TableName]) -> Result<()> {
        Ok(())
    }

    fn check_constraints(&mut self) -> Result<Result<(), Refusal>> {
        Ok(Ok(()))
    }

    fn has_rows(&mut self, table: &TargetTable, condition: &str) -> Result<bool> {
        self.connection.has_rows(&self.table_sql(&table.name), condition, Vec::new())
    }

    fn scan(
        &mut self,
        table: &TargetTable,
        places: &[usize],
        condition: &str,
        visit: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let (all, dialect): (Vec<_>, _) = (table.columns.iter().map(column).collect(), self.server.dialect);
        let mut key: Vec<_> = table.primary_key().iter().filter_map(|name| Some(&all[table.place_of(name)?])).collect();
        if dialect.product != Product::Mysql
            || key.len() < table.primary_key().len()
            || !key.iter().all(|it| it.sorts_as_compared(dialect.product))
        {
            key.clear();
        }
        let columns: Vec<_> = places.iter().map(|&place| &all[place]).chain(key.iter().copied()).collect();
        let (from, limit, mut last) = (dialect.table(&table.name), (!key.is_empty()).then_some(PAGE), Vec::new());
        loop {
            let after =
                if last.is_empty() { String::new() } else { format!(" AND {}", odbc::after(&key, &last, dialect)) };
            let (condition, mut count) = (format!("({condition}){after}"), 0);
            let query =
                Query { columns: &columns, from: &from, condition: &condition, order: &key, limit, ..Query::default() };
            self.connection.select(query, &mut |row| {
                count += 1;
                last = row.cells().skip(places.len()).map(|cell| cell.text().unwrap_or_default().to_owned()).collect();
                let cells =
                    row.cells().zip(&columns).take(places.len()).map(|(cell, column)| match (cell, &column.kind) {
                        (Cell::Text(text), SqlType::TimestampTz(_)) => Cell::Text(text.trim_end_matches("+00")),
                        _ => cell,
                    });
                visit(cells.collect()).map(|()| true)
            })?;
            if limit != Some(count) {
                return Ok(());
            }
        }
    }

    fn advance_sequences(&mut self, _: &TargetTable) -> Result<Vec<(String, String)>> {
        Err(Error::stop("sequences cannot be moved through ODBC", "move them with the database's own tools"))
    }
}
