//! What an audit found, and what follows from that for a table's state. A stored format, as part of `TableState`.
//!
//! Invariant: an audit clears only the suspicions that were raised before it began.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::TableState;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audit {
    /// When it ended.
    pub at: Timestamp,
    pub result: AuditResult,
    /// What differs, or what kept rows from being compared. It holds no value of a row.
    pub detail: String,
    /// The table's `suspicions` when it began.
    pub suspicions: u32,
    /// The topic has rows that the table does not have.
    pub has_extra_rows: bool,
    /// The result is that of the check after a repair.
    pub after_repair: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditResult {
    Equal,
    /// Equal, as far as the topic's history goes back.
    EqualInPart,
    Different,
    /// The table's settings leave nothing to compare.
    Unchecked,
    /// A fault kept the table from being compared.
    Failed,
}

impl AuditResult {
    pub fn name(self) -> &'static str {
        match self {
            Self::Equal => "equal",
            Self::EqualInPart => "equal in part",
            Self::Different => "different",
            Self::Unchecked => "unchecked",
            Self::Failed => "failed",
        }
    }
}

/// The cause of a suspicion that an audit has raised itself.
const NO_KNOWN_CAUSE: &str = "the cause is unknown";

impl TableState {
    pub fn record_audit(&mut self, audit: Audit) {
        let is_current = audit.suspicions == self.suspicions && self.is_published() && self.snapshot.is_none();
        match audit.result {
            _ if !is_current => {}
            AuditResult::Equal => {
                (self.suspect, self.gap, self.deletes_due, self.proved_at) = (None, false, false, Some(audit.at));
            }
            AuditResult::Different => {
                self.suspect.get_or_insert_with(|| NO_KNOWN_CAUSE.into());
                self.gap |= audit.has_extra_rows;
                self.deletes_due &= !audit.after_repair;
            }
            AuditResult::EqualInPart | AuditResult::Unchecked | AuditResult::Failed => {}
        }
        (self.audit, self.audit_wanted) = (Some(audit), false);
    }

    /// The last audit, unless the table has become suspect since that began.
    pub fn current_audit(&self) -> Option<&Audit> {
        self.audit.as_ref().filter(|audit| audit.suspicions == self.suspicions)
    }

    /// Whether the first `suspicions` of the table still wait for their audit, or for the repair that is to follow it.
    pub fn awaits_audit(&self, suspicions: u32, repairs: bool) -> bool {
        let awaits_repair = |audit: &Audit| {
            let is_faulty = matches!(audit.result, AuditResult::Different | AuditResult::EqualInPart);
            is_faulty && !audit.after_repair && (repairs || self.deletes_due)
        };
        self.is_published()
            && self.suspect.is_some()
            && self.audit.as_ref().is_none_or(|audit| audit.suspicions < suspicions || awaits_repair(audit))
    }

    /// Whether an audit `every` so often is due at the moment `now`.
    pub fn is_audit_overdue(&self, every: Option<Duration>, now: Timestamp) -> bool {
        let is_old = |audit: &Audit, every: Duration| now.duration_since(audit.at).as_secs_f64() >= every.as_secs_f64();
        let is_scheduled = every.is_some_and(|every| self.audit.as_ref().is_none_or(|audit| is_old(audit, every)));
        self.is_published() && (is_scheduled || self.audit_wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn audit(result: AuditResult, suspicions: u32) -> Audit {
        let at = Timestamp::UNIX_EPOCH;
        Audit { at, result, detail: String::new(), suspicions, has_extra_rows: false, after_repair: false }
    }

    fn suspect() -> TableState {
        let mut state = TableState { followed: true, ..TableState::default() };
        state.mark_suspect("a partition has been dropped", true);
        state
    }

    #[test]
    fn only_an_equal_audit_that_began_after_the_suspicion_clears_it() {
        for (result, suspicions, is_cleared) in [
            (AuditResult::Equal, 1, true),
            (AuditResult::Equal, 0, false),
            (AuditResult::EqualInPart, 1, false),
            (AuditResult::Different, 1, false),
            (AuditResult::Unchecked, 1, false),
            (AuditResult::Failed, 1, false),
        ] {
            let mut state = suspect();
            state.record_audit(audit(result, suspicions));
            assert_eq!([state.suspect.is_none(), !state.gap, state.proved_at.is_some()], [is_cleared; 3], "{result:?}");
            assert_eq!(state.awaits_audit(1, false), suspicions == 0, "{result:?}");
        }
    }

    #[test]
    fn a_difference_is_repaired_once() {
        let mut state = TableState { followed: true, ..TableState::default() };
        state.record_audit(audit(AuditResult::Different, 0));
        assert_eq!([false, true].map(|repairs| state.awaits_audit(0, repairs)), [false, true]);
        state.record_audit(Audit { after_repair: true, ..audit(AuditResult::Different, 0) });
        assert!(state.suspect.is_some() && !state.awaits_audit(0, true));
    }
}
