//! Judges a publisher by its progress. `status`, the health routes and the page all show this one verdict.

use serde::Serialize;

use super::units::{bytes, count, rate, several, time};
use super::{Level, State, View};
use crate::config::Status;

/// An idle publisher asks both servers something every few seconds, so a shorter silence means nothing.
const NORMAL_SILENCE_SECONDS: f64 = 15.0;

fn grade_wait(seconds: f64, limits: &Status) -> Level {
    grade(seconds, limits.warn_lag.as_secs_f64(), limits.max_lag.as_secs_f64())
}

fn grade<T: PartialOrd>(value: T, warning: T, critical: T) -> Level {
    if value > critical {
        Level::Critical
    } else if value > warning {
        Level::Warning
    } else {
        Level::Ok
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Starting,
    Standby,
    Idle,
    Streaming,
    Copying,
    /// Behind, and moving.
    Lagging,
    /// Connected, and not moving.
    Stuck,
    Retrying,
    Stopping,
}

impl Condition {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Standby => "standby",
            Self::Idle => "idle",
            Self::Streaming => "streaming",
            Self::Copying => "copying",
            Self::Lagging => "lagging",
            Self::Stuck => "stuck",
            Self::Retrying => "retrying",
            Self::Stopping => "stopping",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub level: Level,
    pub cause: String,
    pub fix: Option<String>,
    /// For `acknowledge`, if that takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Health {
    pub level: Level,
    pub condition: Condition,
    /// Whether publishing has stood still for longer than `max_lag`.
    pub stalled: bool,
    /// The problems in one line, or the main figures if there are none.
    pub summary: String,
    /// The worst first.
    pub problems: Vec<Problem>,
}

/// What `stats --json` and the HTTP port give.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub health: Health,
    #[serde(flatten)]
    pub view: View,
}

impl Report {
    pub fn of(view: View, limits: &Status) -> Self {
        Self { health: Health::of(&view, limits), view }
    }
}

impl Health {
    pub fn of(view: &View, limits: &Status) -> Self {
        let mut problems = Vec::new();
        let condition = match view.state {
            State::Streaming => progress(view, limits, &mut problems),
            State::Standby => Condition::Standby,
            State::Starting | State::Retrying | State::Stopping => interruption(view, limits, &mut problems),
        };
        let stalled =
            condition != Condition::Lagging && problems.iter().any(|problem| problem.level == Level::Critical);
        // A standby's figures of the slot date from when it was last in charge.
        if view.state != State::Standby {
            held_wal(view, limits, &mut problems);
        }
        problems.extend(view.notices.iter().map(|notice| Problem {
            level: notice.level,
            cause: notice.cause.clone(),
            fix: Some(notice.fix.clone()),
            id: notice.id(),
        }));
        problems.retain(|problem| problem.level > Level::Ok);
        problems.sort_by_key(|problem| std::cmp::Reverse(problem.level));
        let level = problems.first().map_or(Level::Ok, |problem| problem.level);
        Self { level, condition, stalled, summary: summary(view, condition, &problems), problems }
    }
}

fn progress(view: &View, limits: &Status, problems: &mut Vec<Problem>) -> Condition {
    let mut stuck = false;
    for (server, seconds) in [("Kafka", view.kafka_silent_seconds), ("the database", view.source_silent_seconds)] {
        let level = grade_wait(seconds, limits);
        if level > Level::Ok && seconds > NORMAL_SILENCE_SECONDS {
            stuck = true;
            problems.push(Problem {
                level,
                cause: format!("{server} has not answered for {}", time(seconds)),
                fix: None,
                id: None,
            });
        }
    }
    let level = grade_wait(view.lag.seconds, limits);
    if level > Level::Ok {
        let mut cause = format!("the oldest un{} change is {} old", view.words().done, time(view.lag.seconds));
        if grade_wait(view.seconds_since_commit, limits) > Level::Ok {
            stuck = true;
            cause +=
                &format!(", and nothing has reached {} for {}", view.words().place, time(view.seconds_since_commit));
        }
        problems.push(Problem { level, cause, fix: None, id: None });
    }
    if stuck {
        Condition::Stuck
    } else if level > Level::Ok {
        Condition::Lagging
    } else if view.snapshots.iter().any(|snapshot| !snapshot.finished) {
        Condition::Copying
    } else if view.total.messages_per_second > 0.0 || view.lag.seconds > 0.0 {
        Condition::Streaming
    } else {
        Condition::Idle
    }
}

fn interruption(view: &View, limits: &Status, problems: &mut Vec<Problem>) -> Condition {
    let seconds = view.interrupted_seconds.unwrap_or(0.0);
    let mut cause = format!("not {} for {}", view.words().doing, time(seconds));
    let (mut level, mut fix) = (grade_wait(seconds.max(view.lag.seconds), limits), None);
    let condition = match view.state {
        State::Stopping => Condition::Stopping,
        State::Starting if view.failures == 0 => Condition::Starting,
        _ => Condition::Retrying,
    };
    if condition == Condition::Retrying {
        level = level.max(Level::Warning);
        if let Some(error) = &view.last_error {
            cause += &format!(": {}", error.cause);
            fix.clone_from(&error.fix);
        }
    }
    problems.push(Problem { level, cause, fix, id: None });
    condition
}

fn held_wal(view: &View, limits: &Status, problems: &mut Vec<Problem>) {
    let Some(source) = view.source else { return };
    problems.push(Problem {
        level: grade(source.wal_held, limits.warn_wal, limits.max_wal),
        cause: format!("the slot holds {} of WAL", bytes(source.wal_held)),
        fix: Some("let the publisher catch up; if it has, end the database's oldest open transaction".to_owned()),
        id: None,
    });
    if let Some(margin) = source.margin {
        problems.push(Problem {
            // Half of the allowance is used up, or nine tenths.
            level: grade(source.wal_held, margin, margin.saturating_mul(9)),
            cause: format!("the server gives the slot up after {} more of WAL", bytes(margin)),
            fix: Some("raise max_slot_wal_keep_size until the publisher has caught up".to_owned()),
            id: None,
        });
    }
}

fn summary(view: &View, condition: Condition, problems: &[Problem]) -> String {
    const NAMED: usize = 3;
    if !problems.is_empty() {
        let mut causes: Vec<_> = problems.iter().take(NAMED).map(|problem| problem.cause.clone()).collect();
        if problems.len() > NAMED {
            causes.push(format!("and {} more", problems.len() - NAMED));
        }
        return causes.join("; ");
    }
    match condition {
        Condition::Starting => return "connecting to the database and Kafka".to_owned(),
        Condition::Standby => return format!("another instance is {}", view.words().doing),
        Condition::Stopping => return "finishing the transaction in hand".to_owned(),
        _ => {}
    }
    let mut figures =
        vec![format!("{} messages/s", rate(view.total.messages_per_second)), format!("lag {}", time(view.lag.seconds))];
    figures.extend(view.source.map(|source| format!("{} of WAL held", bytes(source.wal_held))));
    let copying = view.snapshots.iter().filter(|snapshot| !snapshot.finished).count();
    figures.extend((copying > 0).then(|| format!("{} to copy", several(copying, "table"))));
    figures.extend(proofs(view));
    figures.extend((!view.acknowledged.is_empty()).then(|| several(view.acknowledged.len(), "acknowledged warning")));
    figures.join(", ")
}

/// How many tables have been proved equal to their topics, and the age of the oldest proof.
fn proofs(view: &View) -> Option<String> {
    let proofs = || view.audits.iter().filter_map(|audit| audit.proved_at);
    let age = time(view.at.duration_since(proofs().min()?).as_secs_f64());
    Some(format!(
        "{} of {} proved equal within {age}",
        count(proofs().count() as u64),
        several(view.audits.len(), "table")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;
    use crate::model::Lsn;
    use crate::stats::{SourceView, Stats};

    fn judged(state: State, change: impl FnOnce(&mut View)) -> (Level, Condition) {
        let stats = Stats::new("shop");
        if state == State::Retrying {
            stats.failed(&Error::retry("Kafka is away"));
        }
        stats.set_state(state);
        let mut view = stats.view();
        change(&mut view);
        let health = Health::of(&view, &Status::default());
        (health.level, health.condition)
    }

    #[test]
    fn idle_is_told_from_stuck_and_lagging() {
        let streaming = |lag, since_commit, kafka_silent| {
            judged(State::Streaming, |view| {
                (view.lag.seconds, view.seconds_since_commit, view.kafka_silent_seconds) =
                    (lag, since_commit, kafka_silent);
            })
        };
        assert_eq!(streaming(0.0, 9999.0, 5.0), (Level::Ok, Condition::Idle));
        assert_eq!(streaming(0.01, 9999.0, 5.0), (Level::Ok, Condition::Streaming));
        assert_eq!(streaming(61.0, 0.1, 0.1), (Level::Warning, Condition::Lagging));
        assert_eq!(streaming(301.0, 0.1, 0.1), (Level::Critical, Condition::Lagging));
        assert_eq!(streaming(301.0, 301.0, 1.0), (Level::Critical, Condition::Stuck));
        assert_eq!(streaming(0.0, 301.0, 301.0), (Level::Critical, Condition::Stuck));
        assert_eq!(judged(State::Standby, |view| view.kafka_silent_seconds = 9999.0), (Level::Ok, Condition::Standby));
    }

    #[test]
    fn retrying_warns_at_once_and_turns_critical() {
        assert_eq!(judged(State::Starting, |_| {}), (Level::Ok, Condition::Starting));
        assert_eq!(judged(State::Retrying, |_| {}), (Level::Warning, Condition::Retrying));
        assert_eq!(judged(State::Retrying, |view| view.state = State::Starting), (Level::Warning, Condition::Retrying));
        let long = |view: &mut View| view.interrupted_seconds = Some(301.0);
        assert_eq!(judged(State::Retrying, long), (Level::Critical, Condition::Retrying));
    }

    #[test]
    fn held_wal_and_a_thin_margin_are_problems() {
        let level = |wal_held, margin| {
            let source = SourceView { current: Lsn(0), confirmed: Lsn(0), wal_held, margin };
            judged(State::Streaming, |view| view.source = Some(source)).0
        };
        assert_eq!(
            [level(1 << 30, None), level(2 << 30, None), level(9 << 30, None)].map(|level| level as u8),
            [0, 1, 2]
        );
        assert_eq!([level(10, Some(90)), level(60, Some(40)), level(95, Some(5))].map(|level| level as u8), [0, 1, 2]);
    }
}
