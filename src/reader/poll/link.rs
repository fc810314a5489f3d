//! Does the database's work on a thread of its own. So the next page is read while one is published, and a statement
//! that takes long keeps neither requests nor a stop waiting.

use std::thread;

use crossbeam_channel::RecvTimeoutError;

use super::database::{Connection, Driver};
use super::walk::{Deliver, Page};
use crate::cancel::{Cancel, TICK};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::reader::{RunRequest, Sink};
use crate::stats::Stats;

pub struct Link<'a> {
    driver: &'static dyn Driver,
    settings: &'a Settings,
    stats: &'a Stats,
    /// The whole run's.
    cancel: &'a Cancel,
    /// Calls off the database's work, which a stop does too.
    pub ended: Cancel,
    connection: Option<Box<dyn Connection>>,
    pub is_stopped: bool,
}

impl<'a> Link<'a> {
    pub fn new(driver: &'static dyn Driver, settings: &'a Settings, stats: &'a Stats, cancel: &'a Cancel) -> Self {
        Self { driver, settings, stats, cancel, ended: Cancel::default(), connection: None, is_stopped: false }
    }

    /// Takes in the operator's requests, and fails at a stop.
    pub fn heed(&mut self, sink: &mut dyn Sink) -> Result<RunRequest> {
        self.cancel.check()?;
        let request = sink.poll_requests()?;
        self.is_stopped = request == RunRequest::Stop;
        if self.is_stopped { Err(Error::cancelled()) } else { Ok(request) }
    }

    pub fn ask<T: Send>(
        &mut self,
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut dyn Connection) -> Result<T> + Send,
    ) -> Result<Result<T>> {
        self.read(sink, |connection, _| work(connection), |_, _| Ok(()))
    }

    /// The inner error is that of `work`.
    pub fn read<T: Send>(
        &mut self,
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut dyn Connection, Deliver<'_>) -> Result<T> + Send,
        mut take: impl FnMut(&mut dyn Sink, Page) -> Result<()>,
    ) -> Result<Result<T>> {
        let (driver, settings, ended, open) = (self.driver, self.settings, self.ended.clone(), self.connection.take());
        let (out, pages) = crossbeam_channel::bounded(1);
        thread::scope(|scope| {
            let working = scope.spawn(move || {
                let mut connection = open.map_or_else(|| driver.connect(settings, &ended), Ok)?;
                let outcome = work(&mut *connection, &mut |page| out.send(page).map_err(|_| Error::cancelled()));
                Ok((connection, outcome))
            });
            let mut attend = || loop {
                match pages.recv_timeout(TICK) {
                    Ok(page) => take(sink, page).and_then(|()| sink.pause(false))?,
                    Err(RecvTimeoutError::Timeout) => sink.pause(true)?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
                // A statement that hangs shows as lag.
                self.stats.source_answered();
                self.heed(sink)?;
            };
            let attended: Result<()> = attend().inspect_err(|_| self.ended.cancel());
            drop(pages);
            let worked: Result<_> = working.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            let (connection, outcome) = attended.and(worked)?;
            self.connection = Some(connection);
            self.stats.source_answered();
            Ok(outcome)
        })
    }
}
