//! Finds the tables that are to be polled, and gives each its first place.

use std::collections::BTreeSet;
use std::time::Duration;

use super::database::{Connection, Listed};
use super::rounds::{Timing, lowest_offset, micros, repeated_time};
use super::select::Sql;
use super::subject::{By, Subject, failed};
use super::walk::{Walked, top};
use crate::config::{Mode, Operation, Settings, Views};
use crate::error::{Error, Result};
use crate::model::{Place, PollCopy, PollState, TableName, TableState, TableStates};

/// Of a longer `poll.delay`, a first snapshot waits only this much, and leaves the latest rows to the polls.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The tables that match, the views that `poll.views` takes, and the queries.
pub fn list(connection: &mut dyn Connection, settings: &Settings) -> Result<BTreeSet<TableName>> {
    let polled = || settings.table_blocks.iter().filter_map(|block| Some((&block.pattern, block.poll.as_ref()?)));
    let is_named = |name: &TableName| {
        let mut blocks = settings.table_blocks.matching(name);
        settings.reader.tables.names(name) || blocks.any(|block| block.poll.is_some() && block.pattern.is_one_table())
    };
    let listed = connection.list()?.into_iter().filter(|Listed { name, is_view }| match settings.poll.views {
        Views::Named => !is_view || is_named(name),
        Views::Too => true,
        Views::Only => *is_view,
    });
    let queries = polled().filter(|(_, poll)| poll.query.is_some()).filter_map(|(pattern, _)| pattern.as_name());
    Ok(listed.map(|listed| listed.name).chain(queries).filter(|name| settings.reader.matches(name)).collect())
}

/// The patterns that must be mistyped.
pub fn unmatched(names: &BTreeSet<TableName>, settings: &Settings) -> impl Iterator<Item = Error> {
    let unmatched = settings.reader.tables.unmatched(names).into_iter();
    let wanted = unmatched.filter(|it| it.as_name().is_none_or(|name| settings.reader.matches(&name)));
    wanted.filter(|pattern| pattern.is_one_table() || names.is_empty()).map(|pattern| {
        Error::settings(
            format!("\"{pattern}\" in reader.tables matches no table or view that this account can see"),
            "write schema.table as the database spells it, and name a view without `*`",
        )
    })
}

/// `first` says that no table has had a state.
pub fn follow(names: &BTreeSet<TableName>, states: &mut TableStates, first: bool, settings: &Settings) {
    let gone = states.iter().filter(|(name, state)| state.followed && !names.contains(name));
    for name in Vec::from_iter(gone.map(|(name, _)| name.clone())) {
        tracing::info!("table {name} is gone");
        states.edit(&name, |state| state.unfollow(None));
    }
    for name in names {
        if states.get(name).is_some_and(|state| state.followed) && !first {
            continue;
        }
        let poll = settings.table(name).poll.unwrap_or_default();
        // Without a cursor there is no way to leave out the rows that are there.
        let copies = settings.reader.mode != Mode::Realtime || poll.is_whole();
        let has_start = poll.since.is_some() && settings.reader.mode != Mode::Snapshot;
        states.revise(name, |state| state.follow(first || has_start, copies && !has_start));
    }
}

/// Whether the table's state holds a place that its polls can go on from.
pub fn has_place(subject: &Subject, states: &TableStates) -> bool {
    states
        .get(subject.name())
        .and_then(|state| state.poll.as_ref())
        .is_some_and(|poll| poll.order == subject.order_name())
}

pub fn timing(connection: &mut dyn Connection, settings: &Settings) -> Result<Timing> {
    Ok(Timing::new(&settings.poll, settings.poll.await_transactions && connection.open_transactions()?.is_some()))
}

/// The place of a table whose present rows are left to a snapshot. None if it cannot be read now.
pub fn first_place(
    connection: &mut dyn Connection,
    subject: &Subject,
    settings: &Settings,
) -> Result<Option<PollState>> {
    let mut state = PollState { order: subject.order_name(), origin: subject.origin(), ..PollState::default() };
    let Some(lead) = subject.cursor().into_iter().next().filter(|_| settings.reader.mode != Mode::Snapshot) else {
        return Ok(Some(state));
    };
    let (clock, back) =
        (connection.clock()?, timing(connection, settings)?.delay(subject.by()).saturating_sub(LONGEST_WAIT));
    let highest = |connection: &mut dyn Connection, term, condition: String| {
        let mut found = None;
        let walked = top(connection, subject, (term, &condition), &mut found).map_err(|it| failed(subject.name(), it));
        walked.map(|walked| (walked == Walked::Wholly).then_some(found))
    };
    let sql = Sql { connection, subject };
    let last = match (subject.by(), subject.poll.start()) {
        (By::Time { .. }, Some(since)) => {
            let offset = settings.poll.zone().map_or(clock.offset, |zone| zone.to_offset(since));
            Some(Some(subject.time_text(since.as_microsecond(), offset)))
        }
        (By::Time { .. }, None) => {
            state.began = clock.now.as_microsecond() - micros(back);
            let bound = subject.time_text(state.began, lowest_offset(&clock, back, &settings.poll));
            state.began -= if subject.has_local_time() { repeated_time(&clock, back, &settings.poll) } else { 0 };
            let condition = sql.bounded("<", Some(&bound));
            highest(connection, &lead, condition)?
        }
        _ => {
            let condition = sql.has_cursor();
            let found = highest(connection, &lead, condition)?;
            // An empty table has nothing that a snapshot could miss.
            state.began = if found == Some(None) { 0 } else { connection.clock()?.now.as_microsecond() };
            found
        }
    };
    let Some(last) = last else { return Ok(None) };
    let ids = Vec::from_iter(subject.id_column());
    if !ids.is_empty() && last.is_some() {
        let condition = Sql { connection, subject }.bounded("<=", last.as_deref());
        let Some(id) = highest(connection, &ids, condition)? else { return Ok(None) };
        state.highest = id.and_then(|id| id.parse().ok());
    }
    Ok(Some(PollState { began: if last.is_some() { state.began } else { 0 }, after: last.map(Place::at), ..state }))
}

/// Brings the state in line with the table as it has just been described. `place` is given if it had none.
pub fn admit(subject: &Subject, place: Option<PollState>, state: &mut TableState) {
    let table = &subject.table;
    state.set_key(&Vec::from_iter(table.key.iter().map(|&place| table.columns[place].name.clone())));
    let is_new = place.is_some();
    match (place, &mut state.poll) {
        (Some(place), Some(old)) => {
            tracing::info!("{} is polled by other columns than before, so it is copied again", table.name);
            *old = PollState { has_rows: old.has_rows, ..place };
            state.snapshot_whole();
        }
        (Some(place), None) => state.poll = Some(PollState { has_rows: state.has_snapshot, ..place }),
        (None, Some(poll)) if poll.origin != subject.origin() => {
            poll.origin = subject.origin();
            if subject.by() != By::Nothing {
                suspect(
                    subject,
                    state,
                    "the table has been replaced, truncated or rewritten, or has other columns or another query",
                );
            }
        }
        (None, _) => {}
    }
    // A table without a key whose topic has rows is truncated first, and then needs those of the polls too.
    if let Some(poll) = state.poll.as_mut().filter(|it| is_new && !(table.key.is_empty() && it.has_rows))
        && subject.by() != By::Nothing
        && state.snapshot.is_some()
    {
        poll.copy = Some(PollCopy::up_to(poll.after.as_ref(), state.round));
    }
}

/// Has the table audited, if its topic is meant to equal it. Returns whether it is.
pub fn suspect(subject: &Subject, state: &mut TableState, cause: &str) -> bool {
    let own = &subject.own;
    let is_partial = own.outbox.is_some() || own.skip.iter().any(|&skipped| skipped != Operation::Truncate);
    let is_mirror = (state.has_snapshot || state.snapshot.is_some()) && !is_partial && !subject.table.key.is_empty();
    if is_mirror {
        state.mark_suspect(cause, true);
    }
    is_mirror
}
