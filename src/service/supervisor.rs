//! The one recovery path: after any fault of the surroundings, everything is dropped and started again from the
//! checkpoint.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::{Job, Shutdown};
use crate::cancel::{Cancel, TICK, locked};
use crate::config::Retry;
use crate::error::{Error, Kind, Result};
use crate::stats::{State, Stats, units};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// How long a stop waits for the transaction in hand.
const STOP_GRACE: Duration = Duration::from_secs(8);
/// How long `--until-caught-up` tries to get going, unless `retry.give_up_after` says otherwise.
const START_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Supervisor<'a, J> {
    job: &'a J,
    retry: &'a Retry,
    stats: &'a Stats,
    shutdown: &'a Shutdown,
    /// The job was told to drain before it began, and so waits for its turn if it is a standby.
    until_caught_up: bool,
    outage: Mutex<Option<Outage>>,
    has_started: OnceLock<()>,
}

struct Outage {
    since: Instant,
    backoff: Duration,
    /// What the log has told. Faults that have one cure, or differ only in their numbers, count as one.
    told: BTreeSet<String>,
}

impl<'a, J: Job> Supervisor<'a, J> {
    pub fn new(job: &'a J, retry: &'a Retry, stats: &'a Stats, shutdown: &'a Shutdown) -> Self {
        let (outage, has_started) = Default::default();
        Self { job, retry, stats, shutdown, until_caught_up: shutdown.is_draining(), outage, has_started }
    }

    /// Runs the job until it is shut down, or a fault needs a person.
    pub fn run(&self) -> Result<()> {
        let (mut lock, mut has_old_secrets) = (None, false);
        loop {
            let Err(error) = self.attempt(&mut lock).map_err(|error| self.job.outlive(error)) else { return Ok(()) };
            has_old_secrets = match error.kind {
                // The secrets could not be read before this attempt, and may have been rotated during it.
                Kind::Stop if has_old_secrets && self.job.reload(lock.as_mut()) => {
                    tracing::info!("{}; trying again", error.cause);
                    false
                }
                Kind::Settings | Kind::Stop => return Err(error),
                _ if self.shutdown.is_stopping() => return Ok(()),
                Kind::Cancelled => {
                    tracing::info!("starting again from the checkpoint: {}", error.cause);
                    !self.job.reload(lock.as_mut())
                }
                Kind::Retry => {
                    self.back_off(error)?;
                    self.shutdown.is_stopping() || !self.job.reload(lock.as_mut())
                }
            };
            if self.shutdown.is_stopping() {
                return Ok(());
            }
        }
    }

    fn attempt(&self, lock: &mut Option<J::LeaderLock>) -> Result<()> {
        let (cancel, started) = (Cancel::default(), OnceLock::new());
        let outcome = thread::scope(|scope| {
            scope.spawn(|| self.keep_watch(&cancel, &started));
            let on_start = || {
                started.get_or_init(|| (Instant::now(), self.stats.view().kafka_commits));
                self.has_started.get_or_init(|| ());
            };
            let outcome = self.lead(lock, &cancel).and_then(|lock| self.job.attempt(lock, &cancel, &on_start));
            cancel.cancel();
            outcome
        });
        // One thread's failure calls off the others, whose errors only follow from it.
        outcome.map_err(|error| match (error.kind, cancel.reason()) {
            (Kind::Cancelled | Kind::Retry, Some(first)) if first != Error::cancelled() => first,
            _ => error,
        })
    }

    /// Keeps the lock, or waits for it as a standby.
    fn lead<'l>(&self, lock: &'l mut Option<J::LeaderLock>, cancel: &Cancel) -> Result<&'l mut J::LeaderLock> {
        if let Some(mut kept) = lock.take()
            && self.job.renew_lock(&mut kept, cancel)?
        {
            return Ok(lock.insert(kept));
        }
        let mut standby = false;
        let taken = self.job.take_lock(cancel, &mut |waited| {
            // The lock of an instance that has just ended takes a moment to go.
            if waited > TICK * 4 && !std::mem::replace(&mut standby, true) {
                self.job.on_standby();
                self.stats.set_state(State::Standby);
                self.stats.waiting_since(None);
                self.recovered();
            }
            if standby && self.shutdown.is_draining() && !self.until_caught_up {
                self.shutdown.stop();
            }
            Ok(())
        })?;
        if standby {
            tracing::info!("the other instance has ended: taking over");
            self.stats.set_state(State::Starting);
        }
        Ok(lock.insert(taken))
    }

    /// Runs beside an attempt: cuts it short for a stop or an edit of the settings, and notices the end of an outage.
    fn keep_watch(&self, cancel: &Cancel, started: &OnceLock<(Instant, u64)>) {
        let mut looked = Instant::now();
        while cancel.sleep(TICK).is_ok() {
            if self.shutdown.is_stopping() {
                if started.get().is_some() {
                    self.stats.set_state(State::Stopping);
                    if cancel.sleep(STOP_GRACE).is_ok() {
                        tracing::warn!(
                            "giving up the transaction in hand; the next start goes through its changes again"
                        );
                    }
                }
                return cancel.cancel();
            }
            if let Some(&(since, commits)) = started.get().filter(|_| locked(&self.outage).is_some()) {
                let view = self.stats.view();
                if view.kafka_commits > commits || (since.elapsed() > TICK * 10 && view.lag.seconds == 0.0) {
                    self.recovered();
                }
            }
            if looked.elapsed() > TICK * 10 {
                looked = Instant::now();
                if let Some(reason) = self.job.restart_reason() {
                    cancel.fail(Error::new(Kind::Cancelled, reason));
                }
            }
        }
    }

    fn recovered(&self) {
        if let Some(outage) = locked(&self.outage).take() {
            tracing::info!("recovered after {}", units::time(outage.since.elapsed().as_secs_f64()));
        }
    }

    /// Fails when it is time to give up.
    fn back_off(&self, error: Error) -> Result<()> {
        self.stats.failed(&error);
        self.stats.set_state(State::Retrying);
        let mut guard = locked(&self.outage);
        let outage = guard.get_or_insert_with(|| Outage {
            since: Instant::now(),
            backoff: FIRST_BACKOFF,
            told: BTreeSet::new(),
        });
        let is_first_start = self.until_caught_up && self.has_started.get().is_none();
        let timeout = self.retry.give_up_after.or(is_first_start.then_some(START_TIMEOUT));
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(outage.since.elapsed()));
        if left.is_zero() {
            let tried = units::time(outage.since.elapsed().as_secs_f64());
            return Err(Error { kind: Kind::Stop, cause: format!("{} (gave up after {tried})", error.cause), ..error });
        }
        let gist = error.fix.as_ref().unwrap_or(&error.cause).replace(|c: char| c.is_ascii_digit(), "");
        if outage.told.len() < 20 && outage.told.insert(gist) {
            let fix = error.fix.map(|fix| format!("; if it lasts: {fix}")).unwrap_or_default();
            tracing::warn!("{}; retrying{fix}", error.cause);
        }
        let pause = outage.backoff.min(self.retry.max_backoff);
        outage.backoff = pause * 2;
        drop(guard);
        self.shutdown.sleep(pause.min(left));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::View;

    /// Ends each attempt, and each reading of the settings, as it is told, and notes the calls.
    struct Scripted {
        attempts: Mutex<Vec<Result<()>>>,
        reloads: Mutex<Vec<bool>>,
        calls: Mutex<Vec<&'static str>>,
    }

    impl Job for Scripted {
        type LeaderLock = ();
        type Request = ();

        fn take_lock(&self, _: &Cancel, _: &mut dyn FnMut(Duration) -> Result<()>) -> Result<()> {
            locked(&self.calls).push("lock");
            Ok(())
        }

        fn renew_lock(&self, (): &mut (), _: &Cancel) -> Result<bool> {
            Ok(true)
        }

        fn on_standby(&self) {}

        fn attempt(&self, (): &mut (), _: &Cancel, _: &dyn Fn()) -> Result<()> {
            locked(&self.calls).push("attempt");
            locked(&self.attempts).remove(0)
        }

        fn restart_reason(&self) -> Option<&'static str> {
            None
        }

        fn reload(&self, _: Option<&mut ()>) -> bool {
            locked(&self.calls).push("reload");
            locked(&self.reloads).remove(0)
        }

        fn answer(&self, (): ()) -> Result<serde_json::Value> {
            Ok(serde_json::Value::Null)
        }

        fn exit_warning(&self, _: &View) -> Option<String> {
            None
        }
    }

    fn run(attempts: &[Option<Kind>], reloads: &[bool], give_up_after: Option<Duration>) -> (Option<Kind>, String) {
        let attempts = attempts.iter().map(|kind| kind.map_or(Ok(()), |kind| Err(Error::new(kind, "a fault"))));
        let (attempts, reloads) = (Mutex::new(attempts.collect()), Mutex::new(reloads.into()));
        let (job, retry) = (
            Scripted { attempts, reloads, calls: Mutex::default() },
            Retry { give_up_after, max_backoff: Duration::ZERO },
        );
        let outcome = Supervisor::new(&job, &retry, &Stats::new("shop"), &Shutdown::default()).run();
        (outcome.err().map(|error| error.kind), locked(&job.calls).join(" "))
    }

    #[test]
    fn faults_of_the_surroundings_are_retried_under_one_lock_and_others_end_the_job() {
        let (outcome, calls) = run(&[Some(Kind::Retry), Some(Kind::Cancelled), None], &[true, true], None);
        assert_eq!((outcome, &*calls), (None, "lock attempt reload attempt reload attempt"));
        assert_eq!(run(&[Some(Kind::Stop)], &[], None), (Some(Kind::Stop), "lock attempt".into()));
        assert_eq!(run(&[Some(Kind::Retry)], &[], Some(Duration::ZERO)), (Some(Kind::Stop), "lock attempt".into()));
    }

    #[test]
    fn a_stop_under_secrets_that_could_not_be_read_again_gets_one_more_attempt() {
        let (outcome, calls) = run(&[Some(Kind::Retry), Some(Kind::Stop), Some(Kind::Stop)], &[false, true], None);
        assert_eq!((outcome, &*calls), (Some(Kind::Stop), "lock attempt reload attempt reload attempt"));
    }
}
