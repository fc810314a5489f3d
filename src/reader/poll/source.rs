//! The entry points of polling, for any kind of database.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::database::Driver;
use super::session::{LeaderLock, Scan, Session};
use super::tables::Polls;
use super::{check, inventory, tail};
use crate::cancel::Cancel;
use crate::checkpoint::TokenFormat;
use crate::config::{self, Settings};
use crate::error::Result;
use crate::model::{Findings, LogOffset, Table, TableName};
use crate::reader::snapshot::Database;
use crate::reader::{self, Checked, Inventory, ShowChange, Source};
use crate::stats::Stats;

pub struct Polling(pub &'static dyn Driver);

struct Times;

impl TokenFormat for Times {
    fn name(&self, offset: LogOffset) -> String {
        let time = Timestamp::from_microsecond(offset.0 as i64).ok().filter(|time| time.as_second() > 0);
        time.map_or("the first poll".into(), |time| format!("the poll of {time}"))
    }
}

impl Source for Polling {
    fn tokens(&self) -> &'static dyn TokenFormat {
        &Times
    }

    fn take_lock(
        &self,
        settings: &Settings,
        _: &Arc<Stats>,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
    ) -> Result<Box<dyn reader::LeaderLock>> {
        Ok(Box::new(LeaderLock { driver: self.0, lock: self.0.take_lock(settings, cancel, busy)? }))
    }

    fn observe<'a>(
        &self,
        settings: &'a Arc<Settings>,
        stats: &'a Arc<Stats>,
        cancel: &'a Cancel,
    ) -> Result<Box<dyn reader::Session<'a> + 'a>> {
        Ok(Box::new(Session::open(self.0, settings, stats, cancel)?))
    }

    fn describe(&self, settings: &Settings, cancel: &Cancel) -> Result<Vec<Arc<Table>>> {
        let scan = Scan::take(&mut *self.0.connect(settings, cancel)?, settings)?;
        scan.errors.first().cloned().map_or_else(|| Ok(scan.tables()), Err)
    }

    fn database(&self, settings: &Settings, _: &Cancel) -> Result<Arc<dyn Database>> {
        Ok(Arc::new(Polls { driver: self.0, settings: Arc::new(settings.clone()) }))
    }

    fn tail(
        &self,
        settings: &Settings,
        cancel: &Cancel,
        begin: &dyn Fn(&[TableName]),
        show: ShowChange<'_>,
    ) -> Result<()> {
        tail::follow(self.0, settings, cancel, begin, show)
    }

    fn check(&self, settings: &Settings, cancel: &Cancel, findings: &mut Findings) -> Option<Checked> {
        check::check(self.0, settings, cancel, findings)
    }

    fn setup_script(&self, settings: &Settings) -> Result<String> {
        check::script(self.0, settings)
    }

    fn inventory(&self, settings: &Settings) -> Result<Inventory> {
        let mut connection = self.0.connect(settings, &Cancel::default())?;
        let tables = inventory::tables(&mut *connection, settings)?;
        Ok(Inventory {
            database: connection.source().database,
            has_password: settings.reader.password.is_some(),
            tables,
        })
    }

    fn unread_changes(&self, _: &config::Reader) -> String {
        "have been made since the last poll".into()
    }
}
