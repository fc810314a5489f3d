//! Polls for `tail`: from now on, and with all that a publisher would store kept in memory.

use std::rc::Rc;
use std::sync::Arc;

use super::database::Driver;
use super::polling::Poller;
use super::session::Scan;
use crate::cancel::Cancel;
use crate::config::{Settings, TableBlock};
use crate::error::{Error, Result};
use crate::model::{Change, Cursor, Lsn, Op, Position, Provenance, Table, TableName, TableStates, Transaction, Value};
use crate::reader::{ChangeSink, Control, LiveToken, RunRequest, Sealed, ShowChange};
use crate::stats::Stats;

pub fn follow(
    driver: &'static dyn Driver,
    settings: &Settings,
    cancel: &Cancel,
    begin: &dyn Fn(&[TableName]),
    show: ShowChange<'_>,
) -> Result<()> {
    let (settings, mut states) = (&only_news(settings), TableStates::default());
    let mut connection = driver.connect(settings, cancel)?;
    let scan = Scan::take(&mut *connection, settings)?;
    scan.errors.first().cloned().map_or(Ok(()), Err)?;
    scan.register(&mut *connection, (&mut states, true), settings)?;
    drop(connection);
    let (names, cursor, provenance) = (Vec::from_iter(scan.names), Cursor::default(), Provenance::default());
    let mut screen = Screen { show, begin: Some((begin, &names)), states, cursor, provenance, has_ended: false };
    Poller::new(driver, settings, &Stats::new(&settings.name), cancel).run(&mut screen)
}

/// Of a table that is read whole, only the changes are shown.
fn only_news(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    let all: TableBlock = serde_json::from_str(r#"{"match": "*.*", "poll": {}}"#).expect("it is a constant");
    settings.table_blocks.insert(0, all);
    for poll in settings.table_blocks.iter_mut().filter_map(|block| block.poll.as_mut()) {
        (poll.only_changes, poll.since) = (poll.is_whole(), None);
    }
    settings
}

type Begin<'a> = (&'a dyn Fn(&[TableName]), &'a [TableName]);

struct Screen<'a, 's> {
    show: ShowChange<'s>,
    /// Until the tables that are read whole have been read once.
    begin: Option<Begin<'a>>,
    states: TableStates,
    cursor: Cursor,
    provenance: Provenance,
    has_ended: bool,
}

impl ChangeSink for Screen<'_, '_> {
    fn change(&mut self, table: &Arc<Table>, change: &Change<'_>) -> Result<()> {
        let is_first_read = self.begin.is_some() && matches!(change.op, Op::Snapshot | Op::Truncate);
        if !self.has_ended && !is_first_read {
            self.has_ended = (self.show)(table, change)?.is_break();
        }
        Ok(())
    }

    fn snapshot_row(&mut self, table: &Arc<Table>, op: Op, row: Option<&[Value<'_>]>) -> Result<()> {
        self.cursor.last = self.cursor.next_snapshot_row();
        let (before, after) = if op == Op::Delete { (row, None) } else { (None, row) };
        self.change(
            table,
            &Change { op, position: self.cursor.last.unwrap_or_default(), transaction: None, before, after },
        )
    }

    fn emitted(&mut self, _: &[u8], _: Position, _: Option<Transaction>) -> Result<()> {
        Ok(())
    }

    fn seal(&mut self, _: Transaction, _: Position, end: Lsn) -> Result<Sealed<'_>> {
        Ok(Sealed::new(self, end))
    }

    fn progress(&mut self, lsn: Lsn) {
        self.cursor.lsn = self.cursor.lsn.max(lsn);
    }

    fn admit(&mut self, _: &Arc<Table>) -> Result<()> {
        Ok(())
    }

    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    fn track(&mut self, _: Rc<dyn LiveToken>) {}

    fn provenance(&mut self) -> &mut Provenance {
        &mut self.provenance
    }

    fn cursor(&self) -> Cursor {
        self.cursor
    }
}

impl Control for Screen<'_, '_> {
    fn pause(&mut self, _: bool) -> Result<()> {
        if let Some((begin, tables)) = self.begin.take_if(|_| self.states.due().next().is_none()) {
            begin(tables);
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        Ok(())
    }

    fn poll_requests(&mut self) -> Result<RunRequest> {
        Ok(if self.has_ended { RunRequest::Stop } else { RunRequest::Continue })
    }

    fn is_drained(&mut self) -> bool {
        false
    }

    fn table_failed(&mut self, _: &TableName, error: Error) -> Result<()> {
        Err(error)
    }

    fn states(&mut self) -> &mut TableStates {
        &mut self.states
    }
}
