//! Tells the statistics and the auditor what a table's state has become.

use super::Handle;
use crate::model::{AuditResult, TableName, TableState};
use crate::stats::{Level, Stats};

pub fn report(table: &TableName, state: &TableState, stats: &Stats, handle: &Handle) {
    handle.set_table(table, state);
    let repairs = handle.settings().is_some_and(|settings| settings.audit.repair);
    stats.audit_state(table, state, state.awaits_audit(state.suspicions, repairs));
    if state.snapshot.is_none() || !state.is_published() {
        stats.no_snapshot(table);
    }
    if state.is_gone() {
        stats.clear_notice(format!("audit {table}"));
    }
    let (key, word) = (format!("table {table}"), table.shell_word());
    match (&state.quarantined, &state.suspect) {
        (Some(cause), _) => stats.notice(
            key,
            Level::Critical,
            format!("table {table} is set aside, and its changes are dropped: {cause}"),
            match state.followed {
                true => format!("remove the cause, and bring the table back with `cdcPublisher snapshot {word}`"),
                false => "`cdcPublisher check` says why; once that is mended, the table is copied again".into(),
            },
        ),
        (None, Some(cause)) => {
            let (finding, fix) = audit_of_suspect(table, state);
            let cause = format!("the topic of {table} may differ from the table: {cause}{finding}");
            stats.notice(key, Level::Warning, cause, fix);
        }
        (None, None) => stats.clear_notice(key),
    }
}

/// What the audit adds to the cause of a suspicion, and the cure.
fn audit_of_suspect(table: &TableName, state: &TableState) -> (String, String) {
    let word = table.shell_word();
    let snapshot = format!("`cdcPublisher snapshot {word}`");
    let Some(audit) = state.current_audit() else {
        return (String::new(), format!("wait for its audit, or copy it again with {snapshot}"));
    };
    let detail = &audit.detail;
    match audit.result {
        AuditResult::Different if audit.after_repair => (
            format!("; after a repair the audit still found {detail}"),
            format!("`cdcPublisher verify {word}` lists the rows, and {snapshot} replaces all of them"),
        ),
        AuditResult::Different => (
            format!("; the audit found {detail}"),
            format!(
                "`cdcPublisher verify --repair {word}` or {snapshot}; with audit.repair = true the publisher mends it"
            ),
        ),
        AuditResult::EqualInPart | AuditResult::Unchecked | AuditResult::Failed => {
            (format!("; the audit cannot clear it: {detail}"), snapshot)
        }
        AuditResult::Equal => (String::new(), snapshot),
    }
}
