//! Writes rows into another database, or into a lake. Each kind of server has a folder that implements `Database` and `Session`;
//! the files here are the same for every kind.

pub mod batch;
mod catalog;
pub mod convert;
pub mod evolve;
mod fold;
mod json;
#[cfg(feature = "lake")]
pub mod lake;
mod moment;
mod mysql;
mod number;
mod odbc;
mod postgres;
pub mod state;
mod step;
mod stored;
mod table;

use std::time::Duration;

pub use catalog::{Catalog, SqlCatalog};
pub use step::{Entry, Write};
#[cfg(feature = "lake")]
use stored::DeadLetter;
pub use stored::{Reset, SqlStored, Stored};
#[cfg(feature = "lake")]
use table::Index;
pub use table::{Destination, TargetColumn, TargetTable};

use crate::cancel::Cancel;
use crate::config::{ConnectionSettings, DatabaseKind, Settings, Target};
use crate::error::{Error, Result};
use crate::model::{Dialect, Row, TableName, TableShape};
use step::Step;

/// The one server of those that the URL names which takes writes.
pub fn open(given: &ConnectionSettings<'_>, cancel: &Cancel) -> Result<Box<dyn Database>> {
    Ok(match DatabaseKind::of(given.url.expose()) {
        DatabaseKind::Postgres => Box::new(postgres::Server::choose(given, cancel)?),
        DatabaseKind::Mysql => Box::new(mysql::Server::choose(given, cancel)?),
        DatabaseKind::Odbc => Box::new(odbc::Server::choose(given, cancel)?),
    })
}

/// Takes the lock that lets one instance run. While another has it, `busy` is called with the time waited, and may give up.
pub fn take_lock(
    settings: &Settings,
    target: &Target,
    cancel: &Cancel,
    busy: &mut dyn FnMut(Duration) -> Result<()>,
    answered: Box<dyn Fn() + Send>,
) -> Result<Box<dyn LeaderLock>> {
    #[cfg(feature = "lake")]
    if target.is_lake() {
        return Ok(Box::new(lake::Lease::take(settings, target, cancel, busy, answered)?));
    }
    open(&settings.target_connection(target), cancel)?.take_lock(cancel, busy, answered)
}

/// With `as_writer`, which needs the lock, the instance that wrote last can commit nothing more.
pub fn stored(settings: &Settings, target: &Target, cancel: &Cancel, as_writer: bool) -> Result<Box<dyn Stored>> {
    #[cfg(feature = "lake")]
    if target.is_lake() {
        return Ok(Box::new(lake::Lake::open(settings, target, cancel)?));
    }
    let mut session = open(&settings.target_connection(target), cancel)?.connect(cancel)?;
    if as_writer {
        session.become_writer()?;
    }
    Ok(Box::new(SqlStored::open(session, &settings.name)?))
}

/// What the database's administrator has to run. It needs no connection.
pub fn grants(given: &ConnectionSettings<'_>, schemas: &[String]) -> Result<String> {
    match DatabaseKind::of(given.url.expose()) {
        DatabaseKind::Postgres => postgres::grants(given, schemas),
        DatabaseKind::Mysql => mysql::grants(given, schemas),
        DatabaseKind::Odbc => Ok(odbc::grants(schemas)),
    }
}

/// The connections are shared with the readers, and so are the words of their errors.
pub fn in_own_words(error: Error) -> Error {
    let reword = |text: String| {
        let text = text.replace("reader.url", "target.url").replace("reader.password", "target.password");
        text.replace("the publisher's", "the target's")
    };
    Error { cause: reword(error.cause), fix: error.fix.map(reword), ..error }
}

pub trait Database: Send + Sync {
    fn connect(&self, cancel: &Cancel) -> Result<Box<dyn Session>>;

    /// Takes the lock that lets one instance run. `answered` is called each time that the server shows that it lives.
    fn take_lock(
        &self,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
        answered: Box<dyn Fn() + Send>,
    ) -> Result<Box<dyn LeaderLock>>;
}

pub trait LeaderLock {
    /// Has `cancel` raised if the lock is lost from now on, and fails if it is lost already.
    fn guard(&self, cancel: &Cancel) -> Result<()>;

    /// Whether a command has asked the holder for a commit since the last call.
    #[cfg(feature = "lake")]
    fn take_commit_request(&self) -> bool {
        false
    }
}

impl<H: crate::database::lease::Holder> LeaderLock for crate::database::lease::Lease<H> {
    fn guard(&self, cancel: &Cancel) -> Result<()> {
        Self::guard(self, cancel)
    }
}

/// Why the database does not take a row. It holds none of the row's values.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub cause: String,
    /// It is over a foreign key or a unique index, so the row may be taken after other changes.
    pub is_conflict: bool,
}

pub enum Alteration {
    /// All at once, so that two columns can swap their names.
    Rename(Vec<(String, String)>),
    Add {
        column: String,
        sql_type: String,
    },
    Retype {
        column: String,
        sql_type: String,
    },
    AllowNull(String),
    /// Sets the column to NULL in every row.
    Clear(String),
    /// In place of the primary key. Empty for none.
    Key(Vec<String>),
}

impl std::fmt::Display for Alteration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rename(renames) => {
                let each: Vec<_> = renames.iter().map(|(old, new)| format!("{old:?} to {new:?}")).collect();
                write!(f, "renamed column {}", each.join(", "))
            }
            Self::Add { column, sql_type } => write!(f, "added column {column:?} as {sql_type}"),
            Self::Retype { column, sql_type } => write!(f, "changed column {column:?} to {sql_type}"),
            Self::AllowNull(column) => write!(f, "let column {column:?} take NULL"),
            Self::Clear(column) => write!(f, "emptied column {column:?}"),
            Self::Key(columns) if columns.is_empty() => f.write_str("dropped the primary key"),
            Self::Key(columns) => write!(f, "made {columns:?} the primary key"),
        }
    }
}

/// What a session is, beside its methods.
#[derive(Clone)]
pub struct Traits {
    pub dialect: Dialect,
    /// `PostgreSQL 17`.
    pub product: String,
    /// For a table whose name has no schema.
    pub default_schema: String,
    /// The template for a table's name, unless the settings have one.
    pub default_template: &'static str,
    /// DDL is part of a transaction, and does not end it.
    pub has_transactional_ddl: bool,
    pub ignores_case_of_columns: bool,
    /// In bytes. The server would cut a longer name short.
    pub longest_name: usize,
    /// The digits after the point in its `money`.
    pub money_scale: u8,
    /// Its text can hold the NUL character.
    pub takes_nul: bool,
}

/// After the inner error of any method, the session can go on from its last savepoint.
pub trait Session {
    fn traits(&self) -> &Traits;

    /// Ends the session of the instance that wrote last, so that it commits nothing more even if it is only frozen.
    fn become_writer(&mut self) -> Result<()>;

    /// For `teardown`: removes what `become_writer` has stored, and returns a table that has gone with it.
    fn resign(&mut self, _is_last: bool) -> Result<Option<TableName>> {
        Ok(None)
    }

    /// Runs statements of standard SQL, such as `COMMIT`.
    fn execute(&mut self, sql: &str) -> Result<()>;

    fn begin(&mut self) -> Result<()>;

    fn identifier(&self, name: &str) -> String;

    fn literal(&self, text: &str) -> String;

    /// The schema that has a table of this name for this user, if any has.
    fn find_schema(&mut self, table: &str) -> Result<Option<String>>;

    fn describe(&mut self, name: &TableName) -> Result<Option<TargetTable>>;

    /// Fails unless this user may write the table, or make it if it does not exist.
    fn require_rights(&mut self, name: &TableName, exists: bool) -> Result<()>;

    /// The type that each column is to have. With `create`, the types that this takes are made.
    fn column_types(&mut self, shape: &TableShape, create: bool) -> Result<Vec<String>>;

    /// `shape` has the target's names.
    fn create(&mut self, shape: &TableShape, types: &[String]) -> Result<()>;

    /// The inner error is that the rows which the table has do not allow it.
    fn alter(&mut self, table: &TargetTable, alteration: &Alteration) -> Result<Result<(), Refusal>>;

    /// Gives an enum that is a type of its own those of the labels that it lacks, in their order. False if it is no such enum.
    fn add_labels(&mut self, column: &TargetColumn, labels: &[String]) -> Result<bool>;

    /// Returns the entries of the rows that an update, or a delete without a key, has not found.
    fn write(&mut self, steps: &[Step<'_>]) -> Result<Result<Vec<usize>, Refusal>>;

    /// Removes all rows, in a way that other transactions see only after the commit, and that cascades to no other table.
    fn truncate(&mut self, tables: &[&TargetTable]) -> Result<()>;

    /// Has the foreign keys of these tables go unchecked until `check_constraints`.
    fn suspend_foreign_keys(&mut self, tables: &[&TableName]) -> Result<()>;

    /// Checks all that has been deferred or suspended. After the inner error it stays so, and the transaction can go on.
    fn check_constraints(&mut self) -> Result<Result<(), Refusal>>;

    /// Hands over these columns of the committed rows that meet an SQL condition, in the forms that `convert` gives.
    fn scan(
        &mut self,
        table: &TargetTable,
        columns: &[usize],
        condition: &str,
        visit: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()>;

    fn has_rows(&mut self, table: &TargetTable, condition: &str) -> Result<bool> {
        let mut found = false;
        let note = &mut |_| {
            found = true;
            Ok(())
        };
        self.scan(table, &[0], &format!("{condition} LIMIT 1"), note)?;
        Ok(found)
    }

    fn equals(&self, column: &str, text: &str) -> String {
        format!("{} = {}", self.identifier(column), self.literal(text))
    }

    /// Moves the sequences that fill the table's columns past their values. Returns each one's name and next value.
    fn advance_sequences(&mut self, table: &TargetTable) -> Result<Vec<(String, String)>>;

    fn table_sql(&self, name: &TableName) -> String {
        format!("{}.{}", self.identifier(&name.schema), self.identifier(&name.table))
    }
}

fn lacks_rights(table: &str, exists: bool) -> Error {
    Error::stop(
        format!("the target's user may not {} table {table}", if exists { "read and write" } else { "make" }),
        "`cdcPublisher check --sql` prints the statements for the database's administrator",
    )
}
