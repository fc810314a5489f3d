//! All that polling asks of a kind of database. The statements are put together in `select.rs`, of the pieces of SQL
//! that a `Relation` holds. The default methods are those of a plain SQL database, which tells nothing of its sessions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::cancel::Cancel;
use crate::checkpoint::SourceId;
use crate::config::Settings;
use crate::database::lease::{Holder, Lease};
use crate::error::{Error, Result};
use crate::model::{Table, TableName};
use crate::reader::snapshot::{Rows, WriteCounter};

pub trait Driver: Sync {
    /// A session that only reads, and whose waits end when `cancel` is raised.
    fn connect(&self, settings: &Settings, cancel: &Cancel) -> Result<Box<dyn Connection>>;

    /// The lock that keeps a second instance waiting, if the database has one that needs no right. While another
    /// instance has it, `busy` is called with the time waited, and may give up.
    fn take_lock(
        &self,
        _: &Settings,
        _: &Cancel,
        _busy: &mut dyn FnMut(Duration) -> Result<()>,
    ) -> Result<Option<Box<dyn Lock>>> {
        Ok(None)
    }
}

pub trait Lock {
    /// Has `cancel` raised if the lock is lost from now on, and fails if it is lost already.
    fn guard(&self, cancel: &Cancel) -> Result<()>;
}

impl<H: Holder> Lock for Lease<H> {
    fn guard(&self, cancel: &Cancel) -> Result<()> {
        Lease::guard(self, cancel)
    }
}

/// Each statement sees all that was committed before it began, and nothing that is not committed. A fault that a new
/// connection may get past is a `Kind::Retry`, and a statement that the database refuses is a `Kind::Stop`.
///
/// A `Relation` is only ever given back to the connection that described it last, which may so keep more about it.
pub trait Connection: Send {
    /// The product's name as `system`, and the `database`. Checkpoints store both.
    fn source(&self) -> SourceId;

    /// The users' tables and views. The caller picks those that the settings choose.
    fn list(&mut self) -> Result<Vec<Listed>>;

    /// The table or view, or else the rows of `query` under that name. None if it is gone, or locked for now.
    fn describe(&mut self, name: &TableName, query: Option<&str>) -> Result<Option<Relation>>;

    /// The SQL constant that the column equals if its value has this text, which is in the form of its `ColumnType`.
    fn constant(&self, relation: &Relation, column: usize, text: &str) -> String;

    /// The statement with the dialect's way to limit its rows.
    fn statement(&self, select: &Select) -> String {
        let limit = select.limit.map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
        format!("SELECT {} {}{limit}", select.columns, select.clauses)
    }

    /// Runs a statement that selects all of the relation's fields. It hands over the rows, in the forms of their
    /// `ColumnType`s, whenever they are `Rows::is_full` and at the end. False if the relation is gone, or locked for now.
    /// The connection is not used again after `deliver` has failed.
    fn read(&mut self, relation: &Relation, sql: &str, deliver: &mut dyn FnMut(Rows) -> Result<()>) -> Result<bool>;

    fn clock(&mut self) -> Result<Clock>;

    /// The other sessions' transactions that are open now. None if the database does not tell, so that `poll.delay`
    /// has to stand in.
    fn open_transactions(&mut self) -> Result<Option<Vec<OpenTransaction>>> {
        Ok(None)
    }

    /// For `check`: why the values of this `incrementing` column may not rise in the order of their making.
    fn disorder(&mut self, _: &Relation, _column: usize) -> Result<Option<Error>> {
        Ok(None)
    }

    /// For `check --sql`: the statements that let this account read the tables.
    fn grants(&mut self, _: &[TableName]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// For `verify`, which checks a read in key order against it. None if it takes longer than `COUNT_TIMEOUT`.
    fn count(&mut self, _: &Relation) -> Result<Option<u64>> {
        Ok(None)
    }

    /// A table whose counter moves while no poll finds a row is audited early.
    fn write_counters(&mut self) -> Result<BTreeMap<TableName, WriteCounter>> {
        Ok(BTreeMap::new())
    }

    /// Whether an instance has the lock of `Driver::take_lock`.
    fn is_locked(&mut self) -> Result<bool> {
        Ok(false)
    }
}

pub struct Listed {
    pub name: TableName,
    pub is_view: bool,
}

/// A table, a view or a query.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    /// Its key is the primary key, if there is one. `Column::in_identity` is set by the caller.
    pub table: Arc<Table>,
    /// One for each column.
    pub fields: Vec<Field>,
    /// What follows `FROM`: a quoted name, or a query in brackets with an alias.
    pub from: String,
    /// The primary key's columns in the order of its index. Empty unless `ORDER BY` and `>` are sure to agree on them, and
    /// their text leads back to their very values.
    pub key_order: Vec<usize>,
    /// If they agree only through that index: what follows `from` to have it used.
    pub key_hint: Option<String>,
    /// The database takes `(a, b) > (1, 2)`, and uses an index for it.
    pub compares_rows: bool,
    /// Differs for another table of the same name, if the database can tell.
    pub id: u64,
    pub estimated_rows: Option<u64>,
}

/// A column, as pieces of SQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// What a `SELECT` lists for it.
    pub selected: String,
    /// What `WHERE` and `ORDER BY` call it.
    pub operand: String,
    /// `=`, `>=` and `>`.
    pub operators: [String; 3],
    /// None if the database does not tell, as for a view.
    pub is_nullable: Option<bool>,
    /// Whether an index begins with it. None as above.
    pub is_indexed: Option<bool>,
    /// For a timestamp: the smallest step between two of its values.
    pub tick: Duration,
    /// For a counter: the condition that no open transaction has a lower value, if the database can tell.
    pub settled: Option<String>,
}

impl Field {
    /// Nothing is known of it but its quoted name, so a timestamp is taken to count whole seconds.
    pub fn named(quoted: String) -> Self {
        Self {
            selected: quoted.clone(),
            operand: quoted,
            operators: ["=", ">=", ">"].map(Into::into),
            is_nullable: None,
            is_indexed: None,
            tick: Duration::from_secs(1),
            settled: None,
        }
    }
}

/// `SELECT {columns} {clauses}`.
pub struct Select {
    pub columns: String,
    /// From `FROM` on. It ends with an `ORDER BY` if there is a `limit`.
    pub clauses: String,
    pub limit: Option<usize>,
}

/// The database's own.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Timestamp,
    /// That of the time zone which applications' sessions get, now and an hour off. `poll.time_zone` wins over them.
    pub offset: Offset,
    pub offset_an_hour_ago: Offset,
    pub offset_in_an_hour: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    /// No later transaction has the same.
    pub id: String,
    /// For people: `process 4711`.
    pub owner: String,
    /// It may have drawn a number from a sequence, or written a row.
    pub has_written: bool,
    /// It awaits the second phase of its commit, and may have been listed under another id before.
    pub is_prepared: bool,
}
