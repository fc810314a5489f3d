//! The replication stream: reads the socket, and hands over what it holds as events.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::catalog::Catalog;
use super::connection::Connection;
use super::decoder::{Decoder, Event, Listener};
use super::feedback::Feedback;
use super::overlap::Overlap;
use super::pgoutput::EPOCH_MICROS;
use super::refusal::Refusal;
use super::sql::{identifier, list};
use super::wire::{Fields, Filled, malformed};
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::model::{Cursor, Lsn};
use crate::reader::socket::Host;

/// After this much silence the server is asked for a sign of life, and has `DEAD` to give it.
const QUIET: Duration = Duration::from_secs(2);
const DEAD: Duration = Duration::from_secs(8);
/// The stream counts as behind while the server sends transactions later than this after their commit.
const BEHIND_MICROS: i64 = 200_000;

pub struct Stream {
    connection: Connection,
    decoder: Decoder,
    pub feedback: Feedback,
    ended: Cancel,
    heard: Instant,
    asked: Option<Instant>,
    behind: bool,
    drained: bool,
    overlap: Option<Overlap>,
}

impl Stream {
    /// Starts streaming through a replication connection, with the first transaction that commits at or after
    /// `from.lsn`.
    pub fn open(
        mut connection: Connection,
        catalog: Catalog,
        settings: &Settings,
        slot: &str,
        publications: &[String],
        from: Cursor,
    ) -> Result<Self> {
        // The grammar of replication commands knows no escapes but the doubled quote.
        let publications = list(publications.iter().map(|name| identifier(name))).replace('\'', "''");
        let messages = settings.outbox.prefix.is_some();
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{publications}', messages '{messages}')",
            identifier(slot),
            from.lsn
        );
        connection.send_query(&command)?;
        loop {
            match connection.receive()? {
                (b'W', _) => break,
                (b'E', fields) => return Err(Refusal::parse(fields)?.into()),
                _ => {}
            }
        }
        let ended = Cancel::default();
        Ok(Self {
            feedback: Feedback::start(connection.socket.clone(), ended.clone()),
            decoder: Decoder::new(catalog, settings, from.epoch),
            connection,
            ended,
            heard: Instant::now(),
            asked: None,
            behind: false,
            drained: true,
            overlap: None,
        })
    }

    /// Has what comes first compared with what was published. The stream must have been opened at its `start`.
    pub(super) fn comparing(mut self, overlap: Option<Overlap>) -> Self {
        self.feedback.withhold(overlap.is_some());
        self.overlap = overlap;
        self
    }

    /// Reads the socket once, waiting up to `patience` for it, and hands over each event until `listener` breaks off.
    /// Returns whether the server had nothing more to send for now.
    pub fn read(&mut self, patience: Duration, listener: &mut impl Listener) -> Result<ControlFlow<(), bool>> {
        if !self.connection.inbox.has_message()? {
            self.fill(patience)?;
        }
        while let Some((tag, mut fields)) = self.connection.inbox.take()? {
            let flow = match (tag, fields.0.first()) {
                (b'd', Some(b'w')) => {
                    let (_kind, start, _end, sent) = (fields.u8()?, fields.u64()?, fields.u64()?, fields.u64()?);
                    if let Some(recoder) = &mut self.connection.recoder {
                        fields = recoder.change(fields)?;
                    }
                    if let (Some(overlap), [b'B', begin @ ..]) = (self.overlap, fields.0) {
                        self.overlap = overlap.begin(Lsn(Fields(begin).u64()?))?;
                        self.feedback.withhold(self.overlap.is_some());
                    }
                    let flow = self.decoder.decode(Lsn(start), fields, listener)?;
                    if let Some(transaction) = self.decoder.transaction() {
                        let sent = (sent as i64).saturating_add(EPOCH_MICROS);
                        self.behind = sent.saturating_sub(transaction.committed_at) > BEHIND_MICROS;
                    }
                    flow
                }
                (b'd', Some(b'k')) => {
                    let (_kind, end, _sent, answer) = (fields.u8()?, fields.u64()?, fields.u64()?, fields.u8()?);
                    if let Some(overlap) = self.overlap {
                        self.overlap = overlap.reach(Lsn(end))?;
                        self.feedback.withhold(self.overlap.is_some());
                    }
                    if answer != 0 {
                        self.feedback.report(false).map_err(|error| self.connection.lost(error))?;
                    }
                    match self.decoder.transaction() {
                        Some(_) => ControlFlow::Continue(()),
                        None => listener.hear(Event::Progress(Lsn(end)))?,
                    }
                }
                (b'E', _) => return Err(Refusal::parse(fields)?.into()),
                (b'c' | b'C', _) => {
                    return Err(Error::retry("PostgreSQL ended the stream, as it does when it shuts down"));
                }
                (b'N' | b'S', _) => ControlFlow::Continue(()),
                _ => return Err(malformed()),
            };
            if flow.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(self.drained && !self.behind))
    }

    /// The server makes one system call for each message, and each costs it far more when it has to wake us. So while
    /// it works off a backlog, an empty socket is left alone for a moment.
    fn fill(&mut self, patience: Duration) -> Result<()> {
        if self.behind && self.drained {
            std::thread::sleep(match self.connection.host {
                Host::Tcp { .. } => Duration::from_millis(20),
                // Its buffer holds only a few hundred messages, and does not grow.
                Host::Unix(_) => Duration::from_micros(200),
            });
        }
        let filled = self.connection.fill(if self.behind { Duration::ZERO } else { patience })?;
        self.drained = filled != Filled::Wholly;
        if filled != Filled::Nothing {
            (self.heard, self.asked) = (Instant::now(), None);
            return Ok(());
        }
        self.behind = false;
        match self.asked {
            None if self.heard.elapsed() > QUIET => {
                self.asked = Some(Instant::now());
                self.ask_for_progress()
            }
            Some(asked) if asked.elapsed() > DEAD => self.require_busy_sender(),
            _ => Ok(()),
        }
    }

    /// A server that decodes a large transaction can be silent for long. One that waits would have answered.
    fn require_busy_sender(&mut self) -> Result<()> {
        let busy = self.decoder.catalog.connection.query(&format!(
            "SELECT FROM pg_stat_activity WHERE pid = {} AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')",
            self.connection.pid
        ))?;
        if busy.is_empty() && self.connection.fill(Duration::from_secs(1))? == Filled::Nothing {
            return Err(self
                .connection
                .lost(format!("the stream has been silent for {} s", self.heard.elapsed().as_secs())));
        }
        self.asked = None;
        Ok(())
    }

    /// Has the server say how far it has read.
    pub fn ask_for_progress(&self) -> Result<()> {
        self.feedback.report(true).map_err(|error| self.connection.lost(error))
    }

    pub fn in_transaction(&self) -> bool {
        self.decoder.transaction().is_some()
    }

    pub fn sql(&mut self) -> &mut Connection {
        &mut self.decoder.catalog.connection
    }

    /// Sends the last report, and gives the server a moment to take it in and free the slot.
    pub fn close(mut self) {
        let start = Instant::now();
        let mut open =
            self.feedback.report(false).is_ok() && self.connection.socket.write(b"X\0\0\0\x04", QUIET).is_ok();
        while open && start.elapsed() < QUIET {
            while let Ok(Some(_)) = self.connection.inbox.take() {}
            open = self.connection.fill(QUIET / 10).is_ok();
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}
