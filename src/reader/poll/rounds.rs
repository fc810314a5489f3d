//! Decides how far a poll may read. Pure.
//!
//! Invariant: no row can still commit at or below the bounds of a ripe round. A round notes the database's time and each
//! table's highest id, and after that the open transactions. Whoever drew a lower id or an earlier time had begun by then,
//! so the round is ripe when those have ended. Where the database does not list them, it is ripe after `poll.delay`.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use jiff::SignedDuration;
use jiff::tz::Offset;

use super::database::{Clock, OpenTransaction};
use super::subject::By;
use crate::config;
use crate::model::TableName;

const DELAY_WITHOUT_PROOF: Duration = Duration::from_secs(5);
/// A transaction takes its time a moment before it is listed as open.
const GRACE: Duration = Duration::from_millis(250);
const MOST_ROUNDS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    delay: Option<Duration>,
    pub has_proof: bool,
}

impl Timing {
    pub fn new(poll: &config::Poll, has_proof: bool) -> Self {
        Self { delay: poll.delay, has_proof }
    }

    pub fn delay(self, by: By) -> Duration {
        match (by, self.delay) {
            (By::Nothing, _) => Duration::ZERO,
            (_, Some(delay)) => delay,
            _ if !self.has_proof => DELAY_WITHOUT_PROOF,
            (By::Time { .. }, None) => GRACE,
            (By::Number, None) => Duration::ZERO,
        }
    }

    /// By how many microseconds what a round lets through is older than the round.
    pub fn setback(self, by: By) -> i64 {
        if let By::Time { tick } = by { micros(self.delay(by) + tick) } else { 0 }
    }
}

pub fn micros(time: Duration) -> i64 {
    time.as_micros() as i64
}

/// The offset that gives the lowest wall-clock time of `back` before the clock, and of all that follows. So the hour that
/// comes twice when daylight time ends is held back until its second passing.
pub fn lowest_offset(clock: &Clock, back: Duration, poll: &config::Poll) -> Offset {
    let Some(zone) = poll.zone() else { return clock.offset.min(clock.offset_in_an_hour) };
    let at = |shift: SignedDuration| zone.to_offset(clock.now.checked_add(shift).unwrap_or(clock.now));
    at(-SignedDuration::from_micros(micros(back))).min(at(SignedDuration::ZERO)).min(at(SignedDuration::from_hours(1)))
}

/// By how many microseconds `lowest_offset` holds rows back. It is zero but in the hours around the end of daylight time.
pub fn repeated_time(clock: &Clock, back: Duration, poll: &config::Poll) -> i64 {
    let (hour, back) = (SignedDuration::from_hours(1), SignedDuration::from_micros(micros(back)));
    let (before, now, after) =
        poll.zone().map_or((clock.offset_an_hour_ago, clock.offset, clock.offset_in_an_hour), |zone| {
            let at = |shift| zone.to_offset(clock.now.checked_add(shift).unwrap_or(clock.now));
            (at(-back - hour), at(-back), at(hour))
        });
    i64::from((before.max(now).seconds() - now.min(after).seconds()).max(0)) * 1_000_000
}

/// The transactions that a round waits for.
#[derive(Default)]
struct Wait {
    open: Vec<OpenTransaction>,
    /// The first ones have ended, and `open` has those that were prepared then.
    is_second: bool,
}

impl Wait {
    fn update(&mut self, now: &[OpenTransaction]) {
        if self.open.is_empty() {
            return;
        }
        self.open.retain(|awaited| now.iter().any(|open| open.id == awaited.id));
        if !self.is_second && self.open.iter().all(|open| open.is_prepared) {
            (self.open, self.is_second) = (now.iter().filter(|open| open.is_prepared).cloned().collect(), true);
        }
    }

    fn of(open: impl Iterator<Item = OpenTransaction>) -> Self {
        Self { open: open.collect(), is_second: false }
    }
}

pub struct Round {
    pub serial: u64,
    pub clock: Clock,
    /// False if it has begun early, for someone who waits.
    pub is_regular: bool,
    /// Of the tables that are polled by a number. None for an empty one.
    pub highest: HashMap<TableName, Option<String>>,
    /// A transaction that has only read so far may yet write the time of its start.
    all: Wait,
    writers: Wait,
}

impl Round {
    pub fn at(&self) -> i64 {
        self.clock.now.as_microsecond()
    }

    fn awaited(&self, by: By) -> Option<&OpenTransaction> {
        match by {
            By::Time { .. } => self.all.open.first(),
            By::Number => self.writers.open.first(),
            By::Nothing => None,
        }
    }

    fn covers(&self, table: &TableName, by: By) -> bool {
        by != By::Number || self.highest.contains_key(table)
    }
}

pub struct Rounds {
    pub timing: Timing,
    queue: VecDeque<Round>,
    serial: u64,
    /// The database's time when it was last asked.
    now: i64,
    /// The offset of its time zone then, and the lower one before a rise, with the time of that.
    offsets: (Option<Offset>, Option<(Offset, i64)>),
}

impl Rounds {
    pub fn new(poll: &config::Poll) -> Self {
        Self { timing: Timing::new(poll, false), queue: VecDeque::new(), serial: 0, now: 0, offsets: (None, None) }
    }

    /// `open` must have been listed after the clock and the ids were read.
    pub fn begin(
        &mut self,
        (mut clock, is_regular): (Clock, bool),
        highest: HashMap<TableName, Option<String>>,
        open: Option<Vec<OpenTransaction>>,
    ) {
        self.update(&clock, open.as_deref());
        if let Some(before) = self.offsets.0.replace(clock.offset).filter(|before| *before < clock.offset) {
            self.offsets.1 = Some((before, self.now));
        }
        // A round's bound lies back by the delay, and so perhaps before daylight time began.
        let delay = micros(self.timing.delay(By::Time { tick: Duration::ZERO }));
        clock.offset = self.offsets.1.filter(|(_, rise)| self.now <= rise + delay).map_or(clock.offset, |(low, _)| low);
        if self.queue.len() == MOST_ROUNDS {
            self.queue.pop_back();
        }
        let open = open.unwrap_or_default();
        let writers = Wait::of(open.iter().filter(|open| open.has_written).cloned());
        self.serial += 1;
        let (serial, all) = (self.serial, Wait::of(open.into_iter()));
        self.queue.push_back(Round { serial, clock, is_regular, highest, all, writers });
    }

    pub fn update(&mut self, clock: &Clock, open: Option<&[OpenTransaction]>) {
        (self.now, self.timing.has_proof) = (clock.now.as_microsecond(), open.is_some());
        for round in &mut self.queue {
            round.all.update(open.unwrap_or_default());
            round.writers.update(open.unwrap_or_default());
        }
    }

    fn is_ripe(&self, round: &Round, by: By) -> bool {
        let delay = micros(self.timing.delay(by));
        round.awaited(by).is_none() && (by != By::Number || delay == 0 || self.now >= round.at() + delay)
    }

    /// The latest that the table may be polled by.
    pub fn ripe(&self, table: &TableName, by: By) -> Option<&Round> {
        self.queue.iter().rev().find(|round| round.covers(table, by) && self.is_ripe(round, by))
    }

    pub fn latest(&self) -> Option<&Round> {
        self.queue.back()
    }

    /// The time that the table will have reached once all rounds are ripe.
    pub fn promised(&self, table: &TableName, by: By) -> Option<i64> {
        let round = self.queue.iter().rev().find(|round| round.covers(table, by))?;
        Some(round.at() - self.timing.setback(by))
    }

    pub fn is_waiting(&self, by: By) -> bool {
        self.latest().is_some_and(|round| !self.is_ripe(round, by))
    }

    /// The transaction that holds up the oldest round.
    pub fn obstacle(&self, by: By) -> Option<&OpenTransaction> {
        self.queue.iter().find_map(|round| round.awaited(by))
    }

    /// The table's ids have begun anew, so those that were noted prove nothing.
    pub fn forget(&mut self, table: &TableName) {
        self.queue.iter_mut().for_each(|round| drop(round.highest.remove(table)));
    }

    /// Drops the rounds that a later one has outdone for all these kinds of table.
    pub fn prune(&mut self, kinds: &[By]) {
        let latest = self.queue.iter().rposition(|round| kinds.iter().all(|&by| self.is_ripe(round, by)));
        self.queue.drain(..latest.unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const TIME: By = By::Time { tick: Duration::from_secs(1) };

    fn clock(now: &str) -> Clock {
        let (now, offset) = (now.parse::<Timestamp>().unwrap(), Offset::UTC);
        Clock { now, offset, offset_an_hour_ago: offset, offset_in_an_hour: offset }
    }

    /// An id that begins with `w` has written, and one with `p` is prepared.
    fn open(ids: &str) -> Vec<OpenTransaction> {
        let one = |id: &str| OpenTransaction {
            id: id.into(),
            owner: String::new(),
            has_written: id.starts_with(['w', 'p']),
            is_prepared: id.starts_with('p'),
        };
        ids.split_whitespace().map(one).collect()
    }

    #[test]
    fn a_round_waits_for_the_transactions_of_its_moment_through_their_second_phase() {
        let (mut rounds, table) = (Rounds::new(&config::Poll::default()), TableName::new("s", "t"));
        let clock = clock("2024-01-01T00:00:00Z");
        rounds.begin((clock, true), [(table.clone(), None)].into(), Some(open("w1 r1")));
        for (now, ripe) in
            [("w1 r1 w2", [false, false]), ("p1 r1 w2", [false, false]), ("p2 r1", [true, false]), ("w3", [true, true])]
        {
            rounds.update(&clock, Some(&open(now)));
            assert_eq!([By::Number, TIME].map(|by| rounds.ripe(&table, by).is_some()), ripe, "{now}");
        }
    }

    #[test]
    fn without_a_list_of_transactions_ids_wait_for_the_delay() {
        let (mut rounds, table) = (Rounds::new(&config::Poll::default()), TableName::new("s", "t"));
        for (second, ripe) in [(0, None), (4, None), (5, Some(1)), (9, Some(2))] {
            rounds.begin((clock(&format!("2024-01-01T00:00:0{second}Z")), true), [(table.clone(), None)].into(), None);
            rounds.prune(&[By::Number]);
            assert_eq!(rounds.ripe(&table, By::Number).map(|round| round.serial), ripe);
        }
    }

    #[test]
    fn no_later_moment_shows_a_lower_time_than_the_bound_and_no_moment_that_counts_as_reached_a_higher_one() {
        let poll = config::Poll { time_zone: Some("Europe/Paris".into()), ..config::Poll::default() };
        let (zone, back) = (poll.zone().unwrap(), SignedDuration::from_mins(10));
        for change in ["2024-10-27T01:00:00Z", "2024-03-31T01:00:00Z"] {
            let moments = || (-150..150).map(|minute| clock(change).now + SignedDuration::from_mins(minute));
            for now in moments() {
                let offset = lowest_offset(&Clock { now, ..clock(change) }, back.unsigned_abs(), &poll);
                let bound = offset.to_datetime(now - back);
                assert!(moments().filter(|&it| it >= now - back).all(|it| zone.to_datetime(it) >= bound), "{now}");
                let held = repeated_time(&Clock { now, ..clock(change) }, back.unsigned_abs(), &poll);
                let reached = now - back - SignedDuration::from_micros(held);
                let lag =
                    if change.contains("-03-") { SignedDuration::from_hours(0) } else { SignedDuration::from_hours(1) };
                assert!(reached >= now - back - lag, "{now}");
                assert!(moments().filter(|&it| it < reached).all(|it| zone.to_datetime(it) < bound), "{now}");
            }
        }
    }
}
