//! The leader lock, the steps of a start, and the reader. The database keeps nothing for a publisher that polls.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::catalog;
use super::database::{Connection, Driver, Lock};
use super::polling::Poller;
use super::subject::Subject;
use crate::cancel::Cancel;
use crate::checkpoint::{Checkpoint, SourceId};
use crate::config::Settings;
use crate::error::{Error, Kind, Result};
use crate::model::{Lsn, Table, TableName, TableStates};
use crate::reader::{self, Sink};
use crate::stats::Stats;

pub struct LeaderLock {
    pub driver: &'static dyn Driver,
    /// Without one, Kafka's fence alone keeps two instances apart.
    pub lock: Option<Box<dyn Lock>>,
}

impl LeaderLock {
    fn guard(&self, cancel: &Cancel) -> Result<()> {
        self.lock.as_ref().map_or(Ok(()), |lock| lock.guard(cancel))
    }
}

impl reader::LeaderLock for LeaderLock {
    fn renew(&mut self, cancel: &Cancel) -> bool {
        self.guard(cancel).is_ok()
    }

    fn tear_down(&self, settings: &Settings, cancel: &Cancel) -> Result<(SourceId, Vec<String>)> {
        let (source, path) = (source(&*self.driver.connect(settings, cancel)?), torn_down(settings));
        std::fs::write(&path, "").map_err(|error| Error::retry(format!("cannot write {}: {error}", path.display())))?;
        Ok((source, Vec::new()))
    }

    fn open<'a>(
        &'a mut self,
        settings: &'a Arc<Settings>,
        stats: &'a Arc<Stats>,
        cancel: &'a Cancel,
    ) -> Result<Box<dyn reader::Session<'a> + 'a>> {
        Ok(Box::new(Session { leader_lock: Some(self), ..Session::open(self.driver, settings, stats, cancel)? }))
    }
}

fn no_log() -> Error {
    Error::settings(
        "a publisher that polls has no log to go back in",
        "`cdcPublisher checkpoint reset --from now` begins at the present rows, and `cdcPublisher snapshot TABLE` \
         publishes a table's rows again",
    )
}

/// This file tells a teardown from the loss of the checkpoint.
fn torn_down(settings: &Settings) -> PathBuf {
    settings.state_dir().join("torn-down")
}

/// It differs from that of the same database's log, whose positions mean something else.
fn source(connection: &dyn Connection) -> SourceId {
    let SourceId { system, database, .. } = connection.source();
    SourceId { system: format!("{system} (polled)"), database, ..SourceId::default() }
}

/// The tables that the settings choose, as they are now.
pub struct Scan {
    pub names: BTreeSet<TableName>,
    /// All but those that are locked, or have an error.
    pub subjects: Vec<Subject>,
    pub errors: Vec<Error>,
}

impl Scan {
    pub fn take(connection: &mut dyn Connection, settings: &Settings) -> Result<Self> {
        let names = catalog::list(connection, settings)?;
        let (mut subjects, mut errors) = (Vec::new(), Vec::from_iter(catalog::unmatched(&names, settings)));
        for name in &names {
            match Subject::describe(connection, name, settings) {
                Ok(subject) => subjects.extend(subject),
                Err(error) if matches!(error.kind, Kind::Stop | Kind::Settings) => errors.push(error),
                Err(error) => return Err(error),
            }
        }
        Ok(Self { names, subjects, errors })
    }

    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.subjects.iter().map(|subject| subject.table.clone()).collect()
    }

    /// A table has its place before the publisher says that it is ready, so all that is written after that is polled.
    pub fn register(
        &self,
        connection: &mut dyn Connection,
        (states, first): (&mut TableStates, bool),
        settings: &Settings,
    ) -> Result<()> {
        catalog::follow(&self.names, states, first, settings);
        for subject in &self.subjects {
            if !catalog::has_place(subject, states)
                && let Some(place) = catalog::first_place(connection, subject, settings)?
            {
                states.revise(subject.name(), |state| catalog::admit(subject, Some(place), state));
            }
        }
        Ok(())
    }
}

pub struct Session<'a> {
    /// None for a session that only looks.
    leader_lock: Option<&'a LeaderLock>,
    reader: Reader<'a>,
    connection: RefCell<Box<dyn Connection>>,
    scan: Scan,
}

impl<'a> Session<'a> {
    pub fn open(
        driver: &'static dyn Driver,
        settings: &'a Settings,
        stats: &'a Stats,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let mut connection = driver.connect(settings, cancel)?;
        let (scan, reader) = (Scan::take(&mut *connection, settings)?, Reader { driver, settings, stats, cancel });
        Ok(Self { leader_lock: None, reader, connection: RefCell::new(connection), scan })
    }
}

impl<'a> reader::Session<'a> for Session<'a> {
    fn id(&self) -> SourceId {
        source(&**self.connection.borrow())
    }

    fn table_errors(&self) -> Vec<Error> {
        self.scan.errors.clone()
    }

    fn claim(&mut self) -> Result<()> {
        self.leader_lock.ok_or_else(Error::cancelled)?.guard(self.reader.cancel)
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        Ok(self.scan.tables())
    }

    fn includes(&self, table: &TableName) -> bool {
        self.reader.settings.reader.matches(table)
    }

    fn was_torn_down(&self) -> bool {
        torn_down(self.reader.settings).exists()
    }

    fn retained_from(&self) -> Result<Option<Lsn>> {
        Err(no_log())
    }

    fn keep_within_log(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        if checkpoint.cursor.lsn == Lsn::default() { Err(no_log()) } else { Ok(()) }
    }

    fn require_continuity(&self, _: &Checkpoint) -> Result<()> {
        Ok(())
    }

    fn register_tables(&self, states: &mut TableStates, first: bool) -> Result<()> {
        self.scan.register(&mut **self.connection.borrow_mut(), (states, first), self.reader.settings)
    }

    fn start_now(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        checkpoint.cursor.lsn = Lsn(1);
        // It is there only after a teardown.
        let _ = std::fs::remove_file(torn_down(self.reader.settings));
        Ok(())
    }

    fn into_reader(self: Box<Self>, _: &Checkpoint) -> Result<Box<dyn reader::Reader + 'a>> {
        Ok(Box::new(self.reader))
    }
}

struct Reader<'a> {
    driver: &'static dyn Driver,
    settings: &'a Settings,
    stats: &'a Stats,
    cancel: &'a Cancel,
}

impl reader::Reader for Reader<'_> {
    fn run(&mut self, sink: &mut dyn Sink) -> Result<()> {
        Poller::new(self.driver, self.settings, self.stats, self.cancel).run(sink)
    }
}
