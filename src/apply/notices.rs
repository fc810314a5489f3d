//! Has `status` tell of the warnings and dead letters that a target has stored. A person clears that by deleting them.

use crate::error::Result;
use crate::stats::{Level, Stats};
use crate::target::Session;
use crate::target::state::{REJECTED, Store, WARNINGS};

const NAMED: usize = 3;

/// `clear` says how to remove them by hand.
pub fn show_warnings(warnings: &[[String; 3]], clear: &str, stats: &Stats) {
    if warnings.is_empty() {
        stats.clear_notice(WARNINGS);
    } else {
        let named = warnings.iter().take(NAMED).map(|[subject, cause, _]| format!("{subject}: {cause}"));
        let more = (warnings.len() > NAMED).then(|| format!("and {} more", warnings.len() - NAMED));
        let cause =
            format!("the copy may differ from the source ({})", named.chain(more).collect::<Vec<_>>().join("; "));
        let fix = format!(
            "`cdcPublisher verify --source PUBLISHER.toml --repair` mends the copy and clears this; or {clear}"
        );
        stats.notice(WARNINGS, Level::Warning, cause, fix);
    }
}

pub fn of_database(store: &Store, session: &mut dyn Session, stats: &Stats) -> Result<()> {
    let clear = format!("clear it with {};", store.delete_sql(session, WARNINGS, ""));
    show_warnings(&store.warnings(session)?, &clear, stats);
    let clear = store.has_rejected(session)?.then(|| format!("{};", store.delete_sql(session, REJECTED, "")));
    show_dead_letters(&format!("{}.{REJECTED}", store.schema), clear, stats);
    Ok(())
}

/// `clear` says how to end the warning, and is None if there are no dead letters.
pub fn show_dead_letters(table: &str, clear: Option<String>, stats: &Stats) {
    let Some(clear) = clear else { return stats.clear_notice(REJECTED) };
    let cause = format!("table {table} holds messages that have not been applied");
    stats.notice(REJECTED, Level::Warning, cause, format!("deal with them, and then {clear}"));
}
