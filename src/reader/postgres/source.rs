//! PostgreSQL's entry points.

use std::sync::Arc;
use std::time::Duration;

use super::chunks::Published;
use super::numbering::AttributeNumbers;
use super::server::Server;
use super::session::{self, LeaderLock, Session};
use super::tail::Tail;
use super::{check, forecast};
use crate::cancel::Cancel;
use crate::config::{self, Mode, Settings};
use crate::error::Result;
use crate::model::{Findings, Table, TableName};
use crate::reader::Numbering;
use crate::reader::ddl::Simulation;
use crate::reader::snapshot::Database;
use crate::reader::{self, Checked, Inventory, ShowChange, Source};
use crate::stats::{State, Stats, View, units};

pub struct Postgres;

impl Source for Postgres {
    fn take_lock(
        &self,
        settings: &Settings,
        stats: &Arc<Stats>,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
    ) -> Result<Box<dyn reader::LeaderLock>> {
        Ok(Box::new(LeaderLock::take(settings, stats, cancel, busy)?))
    }

    fn observe<'a>(
        &self,
        settings: &'a Arc<Settings>,
        stats: &'a Arc<Stats>,
        cancel: &'a Cancel,
    ) -> Result<Box<dyn reader::Session<'a> + 'a>> {
        Ok(Box::new(Session::observe(settings, stats, cancel)?))
    }

    fn describe(&self, settings: &Settings, cancel: &Cancel) -> Result<Vec<Arc<Table>>> {
        session::describe(settings, cancel)
    }

    fn check(&self, settings: &Settings, cancel: &Cancel, findings: &mut Findings) -> Option<Checked> {
        check::check(settings, cancel, findings)
    }

    fn setup_script(&self, settings: &Settings) -> Result<String> {
        check::script(settings)
    }

    fn simulation<'a>(&self, settings: &'a Settings, cancel: &Cancel) -> Result<Simulation<'a>> {
        forecast::simulation(settings, cancel)
    }

    fn inventory(&self, settings: &Settings) -> Result<Inventory> {
        check::inventory(settings)
    }

    fn database(&self, settings: &Settings, cancel: &Cancel) -> Result<Arc<dyn Database>> {
        Ok(Arc::new(Published::new(&Server::choose(settings, cancel)?.0, settings)))
    }

    fn tail(
        &self,
        settings: &Settings,
        cancel: &Cancel,
        begin: &dyn Fn(&[TableName]),
        show: ShowChange<'_>,
    ) -> Result<()> {
        Tail::prepare(settings, cancel)?.follow(cancel, begin, show)
    }

    fn numbering<'a>(&self, settings: &'a Settings, cancel: &'a Cancel) -> Option<Box<dyn Numbering + 'a>> {
        Some(Box::new(AttributeNumbers::new(settings, cancel)))
    }

    /// The script also makes a publication, which is named after the publisher.
    fn grants(&self, _: &Settings) -> Option<String> {
        None
    }

    fn unread_changes(&self, reader: &config::Reader) -> String {
        format!("slot {} holds", reader.slot)
    }

    /// A slot that nobody reads fills the database's disk, so no exit leaves one behind in silence.
    fn exit_warning(&self, reader: &config::Reader, view: &View) -> Option<String> {
        if reader.mode == Mode::Snapshot {
            return None;
        }
        let slot = &reader.slot;
        let holds = match view.source {
            _ if view.state == State::Standby => format!("once no instance runs, the slot {slot} holds WAL"),
            Some(source) => format!("the slot {slot} now holds WAL ({} so far)", units::bytes(source.wal_held)),
            None if view.ready => format!("the slot {slot} now holds WAL"),
            None => format!("the slot {slot}, if an earlier start made it, holds WAL"),
        };
        Some(format!("{holds} until the publisher runs again; to release it for good, run `cdcPublisher teardown`"))
    }
}
