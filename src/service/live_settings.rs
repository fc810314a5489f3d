//! The settings that a job runs with, while their file is edited.
//!
//! Invariant: an edit is in force, or `status` says that it is not. An edit that a job cannot start with is taken back. Once the job
//! has started with it, it is never taken back, since the earlier rules may hide less.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use crate::cancel::{TICK, locked};
use crate::config::{Settings, Source};
use crate::error::{Error, Kind};
use crate::stats::{Level, Stats};

const UNREADABLE: &str = "settings unreadable";
const WAITING: &str = "settings waiting";
const REFUSED: &str = "settings refused";
/// A stop so soon after an edit of the tables' rules is put down to that edit.
const AFTERMATH: Duration = Duration::from_secs(600);

pub struct LiveSettings {
    source: Source,
    files: Vec<PathBuf>,
    stats: Arc<Stats>,
    state: Mutex<State>,
}

struct State {
    in_force: Arc<Settings>,
    /// None at first: the file may have been saved again since it was loaded.
    modified: Option<SystemTime>,
    trial: Trial,
    /// What the job could not start with.
    refused: Option<Arc<Settings>>,
    rules_edited_at: Option<Instant>,
}

enum Trial {
    None,
    /// The job has not started yet with the settings in force. These are the last that it has started with.
    Running(Arc<Settings>),
    /// It has failed to, so the next `reload` goes back to these.
    Failed(Arc<Settings>, Error),
    /// It has gone back, and has not started again yet.
    TakenBack(Error),
}

impl LiveSettings {
    pub fn new(source: &Source, settings: &Settings, stats: &Arc<Stats>) -> Self {
        let in_force = Arc::new(settings.clone());
        let state = State { in_force, modified: None, trial: Trial::None, refused: None, rules_edited_at: None };
        Self { source: source.clone(), files: source.files(), stats: stats.clone(), state: Mutex::new(state) }
    }

    pub fn get(&self) -> Arc<Settings> {
        locked(&self.state).in_force.clone()
    }

    /// Whether the file has been saved since the last look, with other rules for the tables. Half of a file may be valid, so it
    /// must have rested since.
    pub fn has_new_table_rules(&self) -> bool {
        let times = self.files.iter().filter_map(|file| file.metadata().and_then(|it| it.modified()).ok());
        let Some(now) = times.max().filter(|at| !at.elapsed().is_ok_and(|age| age < TICK * 5)) else { return false };
        let is_edited = locked(&self.state).modified.replace(now) != Some(now);
        is_edited && self.read().is_some_and(|next| next.has_other_table_rules(&self.get()))
    }

    /// The settings in force, with what can be taken in of the file. None if that cannot be read.
    fn read(&self) -> Option<Arc<Settings>> {
        let saved = self.source.load().inspect_err(|error| {
            let cause = format!("keeping the settings in force: {}", error.cause);
            self.stats.notice(UNREADABLE, Level::Warning, cause, error.fix.as_deref().unwrap_or("correct the file"));
        });
        let (saved, in_force) = (saved.ok()?, self.get());
        self.stats.clear_notice(UNREADABLE);
        let mut next = (*in_force).clone();
        let is_same_job = (&saved.name, saved.target.is_some()) == (&next.name, next.target.is_some());
        if is_same_job {
            next.take_table_rules(&saved);
        }
        self.show_waiting(&next.keys_unlike(&saved));
        if is_same_job {
            next.take_secrets(&saved);
        }
        let refused = &mut locked(&self.state).refused;
        if refused.take_if(|refused| **refused != next).is_some() {
            self.stats.clear_notice(REFUSED);
        }
        Some(if refused.is_some() { in_force } else { Arc::new(next) })
    }

    fn show_waiting(&self, keys: &[String]) {
        if keys.is_empty() {
            return self.stats.clear_notice(WAITING);
        }
        let cause = format!("saved settings wait for a restart: {}", keys.join(", "));
        self.stats.notice(WAITING, Level::Warning, cause, "run `cdcPublisher restart`, or undo the edit");
    }

    /// Between attempts: takes in the secrets and the tables' rules. Any other edit waits, so that a passing fault does not put it
    /// into force. Returns whether the rules have changed, or None if the file cannot be read.
    pub fn reload(&self) -> Option<bool> {
        let before = self.get();
        if !self.take_back() {
            let next = self.read()?;
            let state = &mut *locked(&self.state);
            if next != before && !matches!(state.trial, Trial::Running(_)) {
                state.trial = Trial::Running(before.clone());
            }
            state.rules_edited_at = next.has_other_table_rules(&before).then(Instant::now).or(state.rules_edited_at);
            state.in_force = next;
        }
        Some(self.get().has_other_table_rules(&before))
    }

    fn take_back(&self) -> bool {
        let state = &mut *locked(&self.state);
        let Trial::Failed(earlier, error) = &state.trial else { return false };
        state.refused = Some(std::mem::replace(&mut state.in_force, earlier.clone()));
        (state.trial, state.rules_edited_at) = (Trial::TakenBack(error.clone()), None);
        true
    }

    /// The job has started with the settings in force.
    pub fn started(&self) {
        let trial = std::mem::replace(&mut locked(&self.state).trial, Trial::None);
        match trial {
            Trial::TakenBack(Error { cause, fix, .. }) => {
                let cause =
                    format!("the saved settings are not in force, since no start is possible with them: {cause}");
                let fix =
                    format!("undo or correct the edit; or stop the service, and then: {}", fix.unwrap_or_default());
                self.stats.notice(REFUSED, Level::Warning, cause, fix);
            }
            Trial::Running(_) => locked(&self.state).modified = None,
            Trial::None | Trial::Failed(..) => {}
        }
    }

    /// Turns an error that an edit has caused into one that the job outlives.
    pub fn outlive(&self, error: Error) -> Error {
        let state = &mut *locked(&self.state);
        let is_aftermath = |at: Instant| error.kind == Kind::Settings || at.elapsed() < AFTERMATH;
        match &state.trial {
            _ if !matches!(error.kind, Kind::Settings | Kind::Stop) => error,
            Trial::Running(earlier) => {
                state.trial = Trial::Failed(earlier.clone(), error.clone());
                Error::new(Kind::Cancelled, format!("going back to the earlier settings: {}", error.cause))
            }
            // The edit was not the cause, and the earlier secrets may be of no use any more.
            Trial::Failed(_, first) | Trial::TakenBack(first) => first.clone(),
            Trial::None if state.rules_edited_at.is_some_and(is_aftermath) => {
                state.rules_edited_at = Some(Instant::now());
                let fix =
                    format!("undo or correct the last edit of the settings; or: {}", error.fix.unwrap_or_default());
                Error::retry(error.cause).with_fix(fix)
            }
            Trial::None => error,
        }
    }
}
