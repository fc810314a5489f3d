//! The entry points of MySQL and MariaDB.

use std::sync::Arc;
use std::time::Duration;

use super::binlog::BinlogFormat;
use super::chunks::Chunks;
use super::server::Server;
use super::session::{self, LeaderLock, Session};
use super::tail;
use super::{check, forecast};
use crate::cancel::Cancel;
use crate::checkpoint::TokenFormat;
use crate::config::Settings;
use crate::error::Result;
use crate::model::{Findings, Table, TableName};
use crate::reader::ddl::Simulation;
use crate::reader::snapshot::Database;
use crate::reader::{self, Checked, Inventory, ShowChange, Source};
use crate::stats::Stats;

pub struct Mysql;

impl Source for Mysql {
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
        Ok(Box::new(Session::open(None, settings, stats, cancel)?))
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
        Ok(Arc::new(Chunks::new(&Server::choose(settings, cancel)?.0, settings)))
    }

    fn tail(
        &self,
        settings: &Settings,
        cancel: &Cancel,
        begin: &dyn Fn(&[TableName]),
        show: ShowChange<'_>,
    ) -> Result<()> {
        tail::follow(settings, cancel, begin, show)
    }

    fn tokens(&self) -> &'static dyn TokenFormat {
        &BinlogFormat
    }
}
