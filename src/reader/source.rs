//! All that is asked of a kind of database. A `Source` gives a `LeaderLock`, that gives a `Session` for each attempt,
//! and a session ends as a `Reader`. The default methods are those of a database that keeps nothing for a publisher.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::ddl::Simulation;
use super::sink::Sink;
use super::snapshot::Database;
use super::take_over::Predecessor;
use crate::cancel::Cancel;
use crate::checkpoint::{Checkpoint, Durable, NoToken, SourceId, TokenFormat};
use crate::config::{self, Settings};
use crate::error::{Error, Result};
use crate::model::{Change, ColumnNumbers, Findings, Lsn, Table, TableName, TableStates};
use crate::stats::{Stats, View};

pub type ShowChange<'a> = &'a mut dyn FnMut(&Arc<Table>, &Change<'_>) -> Result<ControlFlow<()>>;

/// Only `take_lock` leads to anything that changes the database for good.
pub trait Source: Sync {
    /// While another instance has the lock, `busy` is called with the time waited, and may give up.
    fn take_lock(
        &self,
        settings: &Settings,
        stats: &Arc<Stats>,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
    ) -> Result<Box<dyn LeaderLock>>;

    /// A session without the lock, and so beside a running publisher. It can judge a checkpoint, and cannot publish.
    fn observe<'a>(
        &self,
        settings: &'a Arc<Settings>,
        stats: &'a Arc<Stats>,
        cancel: &'a Cancel,
    ) -> Result<Box<dyn Session<'a> + 'a>>;

    fn tokens(&self) -> &'static dyn TokenFormat {
        &NoToken
    }

    /// The matching tables as the catalog has them now.
    fn describe(&self, settings: &Settings, cancel: &Cancel) -> Result<Vec<Arc<Table>>>;

    /// For reading tables beside a publisher.
    fn database(&self, settings: &Settings, cancel: &Cancel) -> Result<Arc<dyn Database>>;

    /// None if columns have no numbers that outlast DDL.
    fn numbering<'a>(&self, _: &'a Settings, _: &'a Cancel) -> Option<Box<dyn Numbering + 'a>> {
        None
    }

    /// Hands over each change that is committed from now on, until `show` breaks off, and leaves nothing behind.
    /// `begin` is first given the tables that are followed.
    fn tail(
        &self,
        settings: &Settings,
        cancel: &Cancel,
        begin: &dyn Fn(&[TableName]),
        show: ShowChange<'_>,
    ) -> Result<()>;

    /// For `check`: judges the server, the rights and the tables. None if it did not get as far as the tables.
    fn check(&self, settings: &Settings, cancel: &Cancel, findings: &mut Findings) -> Option<Checked>;

    /// For `check --sql`: what the database's administrator has to run.
    fn setup_script(&self, settings: &Settings) -> Result<String>;

    /// For `check --migration`: the tables as they are now, for a script's statements to be tried on.
    fn simulation<'a>(&self, _: &'a Settings, _: &Cancel) -> Result<Simulation<'a>> {
        Err(Error::settings(
            "`check --migration` is for a publisher that reads the log of PostgreSQL, MySQL or MariaDB",
            "leave out --migration",
        ))
    }

    /// For `init`.
    fn inventory(&self, settings: &Settings) -> Result<Inventory>;

    /// For `init`: the setup script, if it is right whatever name the publisher gets.
    fn grants(&self, settings: &Settings) -> Option<String> {
        self.setup_script(settings).ok()
    }

    /// For `teardown`: completes "the changes that".
    fn unread_changes(&self, _: &config::Reader) -> String {
        "follow the checkpoint".into()
    }

    /// What a publisher that exits leaves the database to bear.
    fn exit_warning(&self, _: &config::Reader, _: &View) -> Option<String> {
        None
    }
}

/// What outlasts a failed attempt: above all the lock that keeps a second instance waiting.
pub trait LeaderLock {
    /// Has `cancel` raised if the lock is lost from now on. False if it is lost already.
    fn renew(&mut self, cancel: &Cancel) -> bool;

    /// Changes nothing.
    fn open<'a>(
        &'a mut self,
        settings: &'a Arc<Settings>,
        stats: &'a Arc<Stats>,
        cancel: &'a Cancel,
    ) -> Result<Box<dyn Session<'a> + 'a>>;

    /// To be called when the settings choose other tables.
    fn forget_tables(&mut self) {}

    /// Drops what the publisher has made in the database, and says what it dropped.
    fn tear_down(&self, settings: &Settings, cancel: &Cancel) -> Result<(SourceId, Vec<String>)>;
}

/// The steps of one start, in their order.
pub trait Session<'a> {
    fn id(&self) -> SourceId;

    /// Whether the database keeps its log for this publisher, as it does for a replication slot.
    fn retains_log(&self) -> bool {
        false
    }

    /// Starts keeping what the publisher has made in the database to the tables that match, unless that is being done.
    fn watch(&mut self) -> Result<()> {
        Ok(())
    }

    /// The tables that a first start would leave out, or harm.
    fn table_errors(&self) -> Vec<Error>;

    /// Stops a first start that would leave out a table, or harm one.
    fn require_fit_tables(&self) -> Result<()> {
        let mut table_errors = self.table_errors().into_iter();
        let Some(mut first) = table_errors.next() else { return Ok(()) };
        let others: Vec<_> = table_errors.map(|error| error.cause).collect();
        first.cause.extend(others.iter().take(10).map(|cause| format!("\n  also: {cause}")));
        if others.len() > 10 {
            first.cause += &format!("\n  and {} more, which `cdcPublisher check` lists", others.len() - 10);
        }
        Err(first)
    }

    /// To be called after the fence: makes sure that this is still the instance with the lock.
    fn claim(&mut self) -> Result<()>;

    /// The tables that are to be published.
    fn tables(&mut self) -> Result<Vec<Arc<Table>>>;

    /// Whether the settings choose the table, whether or not it exists.
    fn includes(&self, table: &TableName) -> bool;

    /// Whether checkpoints on the data topics are only what `teardown` has left.
    fn was_torn_down(&self) -> bool;

    /// The first checkpoint, made of what a stopped Debezium connector has left. None if there has been no connector.
    fn take_over(&self, _: &dyn Predecessor) -> Result<Option<Checkpoint>> {
        Ok(None)
    }

    /// For when there is no checkpoint: stops if the database keeps its log for this publisher all the same.
    fn require_no_retained_log(&self) -> Result<()> {
        Ok(())
    }

    /// The first place of the log that is kept for this publisher, if any is.
    fn retained_from(&self) -> Result<Option<Lsn>> {
        Ok(None)
    }

    /// Moves a checkpoint that has no place, or one that is gone, to the first place that can still be read.
    fn keep_within_log(&self, checkpoint: &mut Checkpoint) -> Result<()>;

    /// Stops unless the log goes on from the checkpoint without a gap.
    fn require_continuity(&self, checkpoint: &Checkpoint) -> Result<()>;

    /// Clears away what an earlier start has left, and makes what must be older than the place that `start_now` chooses.
    fn prepare_start(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives the tables their states from today's catalog. `first` says that none has had one.
    fn register_tables(&self, states: &mut TableStates, first: bool) -> Result<()>;

    /// Has the checkpoint start at the present end of the log.
    fn start_now(&mut self, checkpoint: &mut Checkpoint) -> Result<()>;

    fn into_reader(self: Box<Self>, checkpoint: &Checkpoint) -> Result<Box<dyn Reader + 'a>>;
}

pub trait Reader {
    /// What tells the database how much it may forget.
    fn confirmer(&self) -> Box<dyn Fn(Durable) + Send> {
        Box::new(drop)
    }

    /// Runs until the sink asks for a stop, or all that was asked for is read.
    fn run(&mut self, sink: &mut dyn Sink) -> Result<()>;

    /// Sends the last confirmation.
    fn close(self: Box<Self>) {}
}

/// Reads the numbers of a table's columns from today's catalog.
pub trait Numbering {
    /// None if there is no such table.
    fn of(&mut self, table: &TableName) -> Result<Option<ColumnNumbers>>;

    fn close_idle(&mut self);
}

/// What the check of the database leaves for the check of Kafka.
#[derive(Default)]
pub struct Checked {
    /// Those that a start would publish.
    pub tables: Vec<Arc<Table>>,
    /// Whether a start would get as far as comparing the checkpoint with the log.
    pub readable: bool,
}

/// What a first settings file is written from.
pub struct Inventory {
    pub database: String,
    pub has_password: bool,
    pub tables: Vec<InventoryTable>,
}

pub struct InventoryTable {
    pub name: TableName,
    pub has_key: bool,
    /// Why it cannot be published.
    pub hindrance: Option<&'static str>,
    /// How it might be polled.
    pub poll: Option<config::TablePoll>,
}
