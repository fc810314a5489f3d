//! Which tables are to be published, and which of them there are.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{Catalog, Descriptions, TableDescription};
use super::effect::{Effect, ForeignKey};
use super::names::{SERVERS_OWN, is_shadow, table_name};
use super::server::Server;
use super::statement::{self, Statement};
use crate::config::{self, Mode, Settings};
use crate::database::mysql::connection::{Connection, Flavor, Row};
use crate::database::mysql::server_error::ServerError;
use crate::database::mysql::sql::literal;
use crate::error::{Error, Result};
use crate::model::{LogOffset, TableName};
use crate::reader::ddl::Context;

const NO_SUCH_TABLE: u16 = 1146;

/// Without `reader.tables`, the database that the URL names, or else all databases. A shadow table is left out
/// unless `reader.tables` has its name in full, since the rules that hide its original's values do not match it.
#[derive(Clone)]
pub struct Scope {
    reader: config::Reader,
    database: Option<String>,
    /// There is a topic of schema changes.
    pub wants_ddl: bool,
}

impl Scope {
    pub fn new(server: &Server, settings: &Settings) -> Self {
        let database = server.address.database.as_ref().filter(|_| settings.reader.tables.is_empty());
        Self {
            reader: settings.reader.clone(),
            wants_ddl: settings.schema_changes.topic.is_some(),
            database: database.map(|name| table_name(name, "", server.folds_names).schema),
        }
    }

    pub fn matches(&self, table: &TableName) -> bool {
        self.is_chosen(table) && !self.takes_for_shadow(table)
    }

    /// Whether nothing but the form of its name keeps the table out.
    pub fn is_left_out_as_shadow(&self, table: &TableName) -> bool {
        self.takes_for_shadow(table) && self.is_chosen(table)
    }

    fn is_chosen(&self, table: &TableName) -> bool {
        self.database.as_ref().is_none_or(|database| *database == table.schema)
            && !SERVERS_OWN.contains(&table.schema.as_str())
            && self.reader.matches(table)
    }

    fn takes_for_shadow(&self, table: &TableName) -> bool {
        is_shadow(table) && !self.reader.tables.names(table)
    }

    /// For a view of `information_schema`. It lets through at least what matches.
    fn condition(&self) -> String {
        match &self.database {
            Some(database) => format!("TABLE_SCHEMA = {}", literal(database)),
            None => format!("TABLE_SCHEMA NOT IN ('{}')", SERVERS_OWN.join("', '")),
        }
    }
}

pub struct CatalogScan {
    /// The ends of the binlog before and after the catalog was read.
    pub from: LogOffset,
    pub at: LogOffset,
    /// The matching tables that the account has some right on.
    pub tables: BTreeMap<TableName, TableDescription>,
    /// Nothing is known of these, not even that they are gone.
    pub locked: Vec<TableName>,
    /// These exist, but may have other columns by now.
    pub altered: BTreeSet<TableName>,
    /// The database that the URL names does not exist. That stops only a first start, since it may have been dropped.
    no_database: Option<Error>,
}

impl CatalogScan {
    pub fn take(catalog: &mut Catalog, server: &Server, settings: &Settings) -> Result<Self> {
        if settings.reader.mode == Mode::Snapshot {
            return Self::without_binlog(catalog, server, settings);
        }
        let from = catalog.connection.binlog_end()?;
        let mut scan = Self::without_binlog(catalog, server, settings)?;
        let status = catalog.connection.binlog_status()?;
        for (name, table) in &mut scan.tables {
            let lists = |place| status.text(place).split(',').any(|database| database == name.schema);
            if (!status.text(2).is_empty() && !lists(2)) || (status.text(2).is_empty() && lists(3)) {
                table.obstacle = Some(Error::stop(
                    format!("the server keeps table {name} out of its binlog"),
                    format!(
                        "change its binlog_do_db or binlog_ignore_db, or add {:?} to reader.exclude",
                        name.to_string()
                    ),
                ));
            }
        }
        Ok(Self { from, at: catalog.connection.binlog_end()?, ..scan })
    }

    /// Needs no right on the binlog.
    pub fn without_binlog(catalog: &mut Catalog, server: &Server, settings: &Settings) -> Result<Self> {
        let scope = Scope::new(server, settings);
        let mut no_database = None;
        if let Some(database) = &scope.database {
            match catalog.connection.try_query(&format!("USE {}", crate::database::mysql::sql::identifier(database)))? {
                Err(server_error) if server_error.is_table_unavailable() => {
                    no_database = server_error.is_no_database().then(|| server_error.into())
                }
                outcome => drop(outcome?),
            }
        }
        let Descriptions { described, locked } =
            catalog.describe_where(&scope.condition(), |table| scope.matches(table))?;
        let tables = described.into_iter().map(|described| (described.table.name.clone(), described)).collect();
        Ok(Self {
            from: LogOffset::default(),
            at: LogOffset::default(),
            tables,
            locked,
            altered: BTreeSet::new(),
            no_database,
        })
    }

    /// MariaDB's catalog lacks a table for the moment in which an ALTER TABLE replaces its files. So those of the `known`
    /// tables that seem to be gone are asked for by a statement that waits for such DDL.
    pub fn confirm_missing<'a>(
        &mut self,
        known: impl Iterator<Item = &'a TableName>,
        connection: &mut Connection,
    ) -> Result<()> {
        for table in known.filter(|table| !self.tables.contains_key(table)) {
            if self.locked.contains(table) {
                continue;
            }
            self.locked.extend(may_exist(connection, table)?.then(|| table.clone()));
        }
        Ok(())
    }

    pub fn published(&self) -> impl Iterator<Item = &TableDescription> {
        self.tables.values().filter(|table| table.obstacle.is_none())
    }

    /// The patterns of `reader.tables` that match nothing, or the database that is not there.
    pub fn unmatched(&self, settings: &Settings) -> Vec<Error> {
        let unmatched = settings.reader.tables.unmatched(self.tables.keys().chain(&self.locked)).into_iter();
        let error = |pattern| {
            Error::settings(
                format!("the pattern \"{pattern}\" in reader.tables matches no table"),
                "write database.table as the server spells it, letter case included; grant the account SELECT on it, \
                 and check that reader.exclude does not take it out",
            )
        };
        unmatched.map(error).chain(self.no_database.clone()).collect()
    }

    pub fn require_matches(self, settings: &Settings) -> Result<Self> {
        self.unmatched(settings).into_iter().next().map_or(Ok(self), Err)
    }

    /// The binlog does not have what foreign keys do to rows.
    pub fn cascades(&self, connection: &mut Connection) -> Result<Vec<Error>> {
        let mut found = Vec::new();
        for table in self.tables.keys() {
            if foreign_keys(connection, table)?.is_ok_and(|keys| !keys.is_empty()) {
                found.push(Error::stop(
                    format!(
                        "the binlog does not have the changes that foreign keys make to the rows of table {table}, so \
                         the table is audited after each of them"
                    ),
                    "set audit.repair = true to have its topic mended, or have the application make those changes itself",
                ));
            }
        }
        Ok(found)
    }

    /// What a first start refuses.
    pub fn table_errors(&self, settings: &Settings) -> Vec<Error> {
        self.unmatched(settings)
            .into_iter()
            .chain(self.tables.values().filter_map(|table| table.obstacle.clone()))
            .collect()
    }
}

/// Those that change the table's rows. MariaDB lists foreign keys only to accounts that may write, so they are looked for
/// in the table's definition.
pub(super) fn foreign_keys(
    connection: &mut Connection,
    table: &TableName,
) -> Result<Result<Vec<ForeignKey>, ServerError>> {
    let (is_mariadb, folds_names) = (connection.flavor == Flavor::Mariadb, connection.folds_names);
    let context = Context { database: &table.schema, is_mariadb, folds_names, ..Context::default() };
    Ok(show_create(connection, table)?.map(|rows| {
        let definition = rows.first().map(|row| row.text(1)).filter(|text| text.contains(" REFERENCES "));
        let Some(Statement::Defines(effects)) = definition.map(|text| statement::read(text, &context)) else {
            return Vec::new();
        };
        effects
            .into_iter()
            .filter_map(|effect| if let Effect::References(key) = effect { Some(key) } else { None })
            .collect()
    }))
}

pub(super) fn may_exist(connection: &mut Connection, table: &TableName) -> Result<bool> {
    Ok(match show_create(connection, table)? {
        Ok(rows) => rows.iter().any(|row| row.text(1).starts_with("CREATE TABLE")),
        Err(server_error) => {
            !server_error.is_denied() && !server_error.is_no_database() && server_error.code != NO_SUCH_TABLE
        }
    })
}

pub(super) fn show_create(connection: &mut Connection, table: &TableName) -> Result<Result<Vec<Row>, ServerError>> {
    connection.try_query(&format!("SHOW CREATE TABLE {}", crate::database::mysql::sql::table(table)))
}
