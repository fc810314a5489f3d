//! Reads a deep backlog through SQL, a step at a time.
//!
//! A walsender makes two system calls for each change, which take longer than decoding it. The slot's SQL functions
//! make none, but each call reads the log again from the slot's `restart_lsn`, and spools its result on the server.
//!
//! A step is cut into slices, which the server decodes side by side and which are read in their order.
//!
//! Invariant: a step only peeks. The slot is advanced between steps, and only to what has been checkpointed.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::decoder::{Decoder, Event, Listener};
use super::feedback::Confirmed;
use super::sender::Sender;
use super::server::Server;
use super::slice::{Outcome, Slice};
use super::slot::{Slot, Subscription};
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::database::postgres::connection::{Connection, Purpose};
use crate::database::postgres::server_error::ServerError;
use crate::database::postgres::sql::literal;
use crate::database::postgres::wire::malformed;
use crate::error::{Error, Result};
use crate::model::Lsn;
use crate::reader::BUSY_WAIT;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How often the stream pauses to advance the slot, where the walsender must not be told what is confirmed.
const ADVANCE_EVERY: Duration = Duration::from_secs(5);
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Reading this much of the log again costs too little to count.
const TRIFLE: u64 = 16 << 20;
/// Slices leave this many of the server's slots, and of its connections, to others.
const SPARE_SLOTS: i64 = 2;
const SPARE_CONNECTIONS: i64 = 10;

pub struct Backlog {
    server: Server,
    cancel: Cancel,
    subscription: Subscription,
    confirmed: Confirmed,
    /// None where steps are not allowed.
    longest_step: Option<u64>,
    /// Where the slot was last advanced to through SQL, and when that is next due.
    advanced: (Lsn, Instant),
    most_slices: u32,
    /// What is left of the present step.
    step: VecDeque<Slice>,
    /// Whether its first slice is done.
    has_progressed: bool,
    looked: Option<Instant>,
    /// The end of a backlog that is left to the walsender.
    shunned: Lsn,
    /// No step may begin for now.
    pub barred: bool,
}

impl Backlog {
    pub fn new(
        server: &Server,
        settings: &Settings,
        subscription: Subscription,
        confirmed: Confirmed,
        sql: &mut Connection,
        cancel: &Cancel,
    ) -> Result<Self> {
        // A step waits for those standbys only up to its end, and may decode one commit beyond it.
        let awaited = sql.row("SELECT current_setting('synchronized_standby_slots', true) <> ''")?.flag(0);
        let steps = settings.reader.backlog_by_sql && !sql.has_decoding_faults() && !sql.standby && !awaited;
        Ok(Self {
            server: server.clone(),
            cancel: cancel.clone(),
            subscription,
            confirmed,
            longest_step: steps.then_some(settings.reader.backlog_step),
            advanced: (Lsn(0), Instant::now() + ADVANCE_EVERY),
            most_slices: settings.reader.backlog_slices,
            step: VecDeque::new(),
            has_progressed: false,
            looked: None,
            shunned: Lsn(0),
            barred: false,
        })
    }

    /// Between transactions: whether the slot needs `advance_beside`.
    pub fn is_advance_due(&self, sender: &Sender, reached: Lsn) -> bool {
        let (advanced, due) = self.advanced;
        sender.connection.sync_standby.is_by_wildcard()
            && (Lsn(advanced.0 + 1)..=reached).contains(&self.confirmed.lsn())
            && due <= Instant::now()
    }

    /// Ends the walsender, advances the slot, and returns another that goes on where the decoder stands. Both read the
    /// log again from the slot's `restart_lsn`, so a pause that takes long is repeated less often.
    pub fn advance_beside(&mut self, mut sender: Sender, decoder: &mut Decoder) -> Result<Sender> {
        let (start, confirmed, sql) = (Instant::now(), self.confirmed.lsn(), &mut decoder.catalog.connection);
        sender.close();
        self.await_exit(sender.connection.pid, sql)?;
        self.advance(sql)??;
        self.advanced = (confirmed, Instant::now() + ADVANCE_EVERY.max(start.elapsed() * 20));
        self.restart(decoder).map(|(sender, _)| sender)
    }

    /// Between transactions: whether to take over from the walsender.
    pub fn is_deep(&mut self, decoder: &mut Decoder) -> Result<bool> {
        let (reached, Some(longest_step)) = (decoder.reached(), self.longest_step) else { return Ok(false) };
        if self.barred || reached < self.shunned || self.looked.is_some_and(|at| at.elapsed() < LOOK_EVERY) {
            return Ok(false);
        }
        self.looked = Some(Instant::now());
        let slot = Slot::find(&mut decoder.catalog.connection, &self.subscription.slot)?;
        Ok(slot.is_some_and(|slot| step_end(reached, &slot, longest_step, 1).is_some()))
    }

    pub fn take_over(&self, mut sender: Sender, decoder: &mut Decoder, listener: &mut impl Listener) -> Result<()> {
        listener.on_event(Event::Halt).map(drop)?;
        sender.close();
        self.await_exit(sender.connection.pid, &mut decoder.catalog.connection)
    }

    /// Reads once, or waits a moment. None when it is the walsender's turn again.
    pub fn read(
        &mut self,
        timeout: Duration,
        decoder: &mut Decoder,
        listener: &mut impl Listener,
    ) -> Result<Option<ControlFlow<()>>> {
        if let Some(place) = self.step.iter_mut().skip(1).position(Slice::is_overdue) {
            self.end_slices(place + 1, &mut decoder.catalog.connection)?;
            self.give_up_slices("no answer in time")?;
        }
        let Some(slice) = self.step.front_mut() else {
            if self.confirmed.lsn() < decoder.reached() {
                self.cancel.sleep(BUSY_WAIT)?;
            } else if !self.start_step(decoder)? {
                return Ok(None);
            }
            return Ok(Some(ControlFlow::Continue(())));
        };
        match slice.read(timeout, decoder.reached(), |lsn, message| decoder.decode(lsn, message, listener))? {
            Outcome::Going(flow) => Ok(Some(flow)),
            Outcome::Done if decoder.transaction().is_some() => Err(malformed()),
            Outcome::Done => {
                let flow = decoder.progress(slice.end, listener)?;
                self.step.pop_front();
                self.has_progressed = true;
                if self.step.is_empty() {
                    listener.on_event(Event::Halt).map(drop)?;
                }
                Ok(Some(flow))
            }
            Outcome::Failed(cause) => {
                self.end_slices(0, &mut decoder.catalog.connection)?;
                if !self.has_progressed {
                    return self.warn(&cause).map(|()| None);
                }
                self.give_up_slices(&cause)?;
                listener.on_event(Event::Halt).map(|_| Some(ControlFlow::Continue(())))
            }
        }
    }

    /// False if no step pays, or none can be had.
    fn start_step(&mut self, decoder: &mut Decoder) -> Result<bool> {
        let (reached, sql) = (decoder.reached(), &mut decoder.catalog.connection);
        if let Err(server_error) = self.advance(sql)? {
            return self.warn(&Error::from(server_error).cause).map(|()| false);
        }
        let slot = self.require_unmoved(reached, sql)?;
        // The walsender would read the log again too, and more slowly.
        let end = self
            .longest_step
            .and_then(|most| step_end(reached, &slot, most, 3))
            .filter(|_| slot.confirmed == Some(reached) && !self.barred);
        let Some(end) = end else { return Ok(false) };
        let count = if self.most_slices > 1 { (room_for_copies(sql)? + 1).min(self.most_slices) } else { 1 };
        let ends = slice_ends(reached, end, count);
        match self
            .connect(Purpose::Sql, sql)
            .and_then(|connection| Slice::of_slot(connection, &self.subscription, ends[0]))
        {
            Ok(slice) => self.step.push_back(slice),
            Err(error) => return self.warn(&error.cause).map(|()| false),
        }
        tracing::info!("reading the backlog through SQL, up to {end}, in {count} slice(s)");
        self.has_progressed = false;
        for (&start, &end) in ends.iter().zip(&ends[1..]) {
            match self
                .connect(Purpose::Sql, sql)
                .and_then(|connection| Slice::of_copy(connection, &self.subscription, start, end))
            {
                Ok(slice) => self.step.push_back(slice),
                Err(error) => return self.give_up_slices(&error.cause).map(|()| true),
            }
        }
        // The log has often grown a little since the tables were described, and few are first met in that part.
        decoder.expect(Lsn(end.0 - (end.0 - reached.0) / 8)).map(|()| true)
    }

    fn give_up_slices(&mut self, cause: &str) -> Result<()> {
        self.cancel.check()?;
        tracing::warn!(
            "the backlog is decoded by one process, which is slower, since a copy of the slot failed: {cause}"
        );
        self.most_slices = 1;
        Ok(())
    }

    fn end_slices(&mut self, from: usize, sql: &mut Connection) -> Result<()> {
        let pids: Vec<_> = self.step.drain(from..).map(|slice| slice.connection.pid).collect();
        pids.into_iter().try_for_each(|pid| self.await_exit(pid, sql))
    }

    /// A walsender that goes on where the decoder stands.
    pub fn hand_back(&mut self, decoder: &mut Decoder) -> Result<Sender> {
        let (sender, slot) = self.restart(decoder)?;
        self.shunned = slot.log_end;
        Ok(sender)
    }

    fn restart(&self, decoder: &mut Decoder) -> Result<(Sender, Slot)> {
        let (reached, sql) = (decoder.reached(), &mut decoder.catalog.connection);
        let sender =
            Sender::start(self.connect(Purpose::Replication, sql)?, &self.subscription, reached, &self.confirmed)?;
        Ok((sender, self.require_unmoved(reached, sql)?))
    }

    /// Confirms what has been checkpointed, if the server allows.
    pub fn close(&mut self, sender: Option<&Sender>, sql: &mut Connection) {
        let ended = sender.map_or(Ok(()), |sender| self.await_exit(sender.connection.pid, sql));
        // The next start does it otherwise.
        let _ = ended.and_then(|()| self.end_slices(0, sql)).and_then(|()| self.advance(sql));
    }

    /// The first call finds only the next place to restart from, and the second moves on to the last.
    fn advance(&self, sql: &mut Connection) -> Result<Result<(), ServerError>> {
        let (slot, confirmed) = (literal(&self.subscription.slot), self.confirmed.lsn());
        let call = if sql.has_decoding_faults() {
            let options = self.subscription.arguments();
            format!(
                "SELECT (SELECT count(*) FROM pg_logical_slot_get_binary_changes({slot}, '{confirmed}', NULL, {options}))
                 FROM pg_replication_slots WHERE slot_name = {slot} AND confirmed_flush_lsn < '{confirmed}'"
            )
        } else {
            format!("SELECT pg_replication_slot_advance({slot}, '{confirmed}')")
        };
        let timeout = std::mem::replace(&mut sql.timeout, Duration::from_secs(3600));
        let outcome = sql.try_query(&format!("{call}; {call}"));
        sql.timeout = timeout;
        Ok(outcome?.map(drop))
    }

    /// No session holds the slot between steps. If someone has moved it meanwhile, the next start says what to do.
    fn require_unmoved(&self, reached: Lsn, sql: &mut Connection) -> Result<Slot> {
        let name = &self.subscription.slot;
        let slot = Slot::find(sql, name)?.filter(|slot| slot.confirmed.is_some_and(|confirmed| confirmed <= reached));
        slot.ok_or_else(|| Error::retry(format!("replication slot {name} has been moved or dropped")))
    }

    fn warn(&self, cause: &str) -> Result<()> {
        self.cancel.check()?;
        tracing::warn!("the backlog is streamed, which is slower, since reading it through SQL failed: {cause}");
        Ok(())
    }

    /// The checks of a start have been made on the server that `sql` leads to, and its name may lead elsewhere by now.
    fn connect(&self, purpose: Purpose, sql: &mut Connection) -> Result<Connection> {
        let mut connection = self.server.connect(purpose, &self.cancel)?;
        let started =
            |connection: &mut Connection| connection.row("SELECT pg_postmaster_start_time()")?.get::<String>(0);
        if started(&mut connection)? != started(sql)? {
            return Err(connection.lost("another server answers there now"));
        }
        Ok(connection)
    }

    /// Ends a process of ours whose connection has been closed, if it still holds the slot.
    fn await_exit(&self, pid: u32, sql: &mut Connection) -> Result<()> {
        let held = format!("FROM pg_replication_slots WHERE active_pid = {pid}");
        let start = Instant::now();
        while !sql.query(&format!("SELECT 1 {held}"))?.is_empty() {
            // A role that may not do this waits for the process to notice the closed connection.
            let _ = sql.try_query(&format!("SELECT pg_terminate_backend(active_pid) {held}"))?;
            if start.elapsed() > EXIT_TIMEOUT {
                return Err(Error::retry(format!("the server's process {pid} does not let go of the slot")));
            }
            self.cancel.sleep(BUSY_WAIT)?;
        }
        Ok(())
    }
}

/// Where the next of the backlog's equal steps ends. None if the backlog is below an eighth of `most`, or the server
/// would read more than `laps` times the step's length again first, as it must after a long transaction's start.
fn step_end(reached: Lsn, slot: &Slot, most: u64, laps: u64) -> Option<Lsn> {
    let left = slot.log_end.0.checked_sub(reached.0).filter(|&left| left > most / 8)?;
    let (length, again) = (left.div_ceil(left.div_ceil(most)), reached.0.saturating_sub(slot.restart?.0));
    (again <= TRIFLE.max(laps.saturating_mul(length))).then_some(Lsn(reached.0 + length))
}

/// How many more slices the server has slots and connections for.
fn room_for_copies(sql: &mut Connection) -> Result<u32> {
    sql.row(&format!(
        "SELECT greatest(0, least(
            current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) - {SPARE_SLOTS},
            current_setting('max_connections')::int - (SELECT sum(numbackends) FROM pg_stat_database) - {SPARE_CONNECTIONS}))"
    ))?
    .get(0)
}

fn slice_ends(start: Lsn, end: Lsn, count: u32) -> Vec<Lsn> {
    let length = (end.0 - start.0) / u64::from(count);
    (1..count).map(|place| Lsn(start.0 + length * u64::from(place))).chain([end]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All in MiB, with steps of at most 256.
    fn end(restart: u64, reached: u64, log_end: u64, laps: u64) -> Option<u64> {
        let slot = Slot { restart: Some(Lsn(restart << 20)), log_end: Lsn(log_end << 20), ..Slot::default() };
        step_end(Lsn(reached << 20), &slot, 256 << 20, laps).map(|end| end.0 >> 20)
    }

    #[test]
    fn a_deep_backlog_is_cut_into_equal_steps() {
        assert_eq!(end(100, 100, 132, 1), None);
        assert_eq!(end(100, 100, 99, 1), None);
        assert_eq!(end(100, 100, 133, 1), Some(133));
        assert_eq!(end(100, 100, 356, 1), Some(356));
        assert_eq!(end(100, 100, 400, 1), Some(250));
    }

    #[test]
    fn a_step_does_not_pay_when_much_more_must_be_read_again() {
        assert_eq!(end(0, 200, 400, 1), Some(400));
        assert_eq!(end(0, 300, 500, 1), None);
        assert_eq!(end(0, 300, 500, 3), Some(500));
        assert_eq!(end(0, 700, 900, 3), None);
    }
}
