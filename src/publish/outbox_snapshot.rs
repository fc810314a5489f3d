//! Publishes the events that a new outbox table took before the log carried its changes. Pure.
//!
//! Invariant: each such event is published once, since the published rows are remembered from the table's first change
//! until a copy has reached its end. No later copy of an outbox publishes anything.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::model::{Op, OutboxSnapshot, Table, TableName, TableState, TableStates, Value};

/// The remembered rows are stored whole at each change, and must fit into one Kafka record.
const MOST_ROWS: usize = 8192;

/// To be called before the table's placement is remembered.
pub fn begin(state: &mut TableState) {
    let is_new = state.placement.is_none() && state.outbox_snapshot.is_none() && !state.has_snapshot;
    if is_new && (!state.followed || state.snapshot.is_some()) {
        state.outbox_snapshot = Some(OutboxSnapshot::Due { streamed: BTreeMap::new(), copied: BTreeMap::new() });
    }
}

pub fn is_due(state: &TableState) -> bool {
    matches!(state.outbox_snapshot, Some(OutboxSnapshot::Due { .. }))
}

/// Whether a copied row is still to be published.
pub fn is_new(state: &TableState, table: &Table, row: &[Value<'_>]) -> bool {
    let Some(OutboxSnapshot::Due { streamed, copied }) = &state.outbox_snapshot else { return false };
    let digest = digest(table, row);
    // A copy in chunks meets a key twice if the key's order has changed meanwhile.
    streamed.get(&digest).is_none_or(|&count| count == 0) && (table.key.is_empty() || !copied.contains_key(&digest))
}

/// Notes published rows, in such a way that it can be undone when their messages are dropped.
#[derive(Default)]
pub struct Ledger {
    /// What each table had before the rows that are not settled yet.
    before: BTreeMap<TableName, Option<OutboxSnapshot>>,
}

impl Ledger {
    /// To be called once the row is in a message, or known to be in an earlier one.
    pub fn note(&mut self, state: &mut TableState, table: &Table, op: Op, row: &[Value<'_>]) {
        if !self.before.contains_key(&table.name) {
            self.before.insert(table.name.clone(), state.outbox_snapshot.clone());
        }
        let Some(OutboxSnapshot::Due { streamed, copied }) = &mut state.outbox_snapshot else { return };
        let digest = digest(table, row);
        if op == Op::Insert {
            *streamed.entry(digest).or_default() += 1;
            return check_size(state);
        }
        match streamed.get_mut(&digest) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(streamed.remove(&digest)),
        }
        // One too many tells a later copy that they are not all there.
        if copied.len() <= MOST_ROWS {
            *copied.entry(digest).or_default() += 1;
        }
    }

    /// The messages of the rows noted so far will be sent.
    #[inline]
    pub fn settle(&mut self) {
        if !self.before.is_empty() {
            self.before.clear();
        }
    }

    pub fn roll_back(&mut self, states: &mut TableStates) {
        for (table, before) in std::mem::take(&mut self.before) {
            states.edit(&table, |state| state.outbox_snapshot = before);
        }
    }
}

fn check_size(state: &mut TableState) {
    if matches!(&state.outbox_snapshot, Some(OutboxSnapshot::Due { streamed, .. }) if streamed.len() > MOST_ROWS) {
        state.outbox_snapshot = Some(OutboxSnapshot::Overflowed);
    }
}

/// For a copy that begins at the first row, whatever an unfinished one has published is as if it had been streamed.
fn rewind(state: &mut TableState) {
    let Some(OutboxSnapshot::Due { streamed, copied }) = &mut state.outbox_snapshot else { return };
    for (digest, count) in std::mem::take(copied) {
        *streamed.entry(digest).or_default() += count;
    }
    check_size(state);
}

/// Before a snapshot's rows: ends a snapshot that has nothing to publish, and says so if events may be missing.
pub fn admit(state: &mut TableState, table: &TableName) {
    // A publication that is older than the table, as one for all tables is, has carried every insert. So has a binlog.
    let was_added = state.storage.as_ref().is_some_and(|storage| storage.membership > storage.id);
    let gap = std::mem::take(&mut state.gap);
    let is_at_start = state.snapshot.as_ref().is_some_and(|snapshot| snapshot.rows == 0);
    if is_at_start {
        rewind(state);
    }
    if was_added && is_due(state) {
        if !gap && is_at_start {
            tracing::info!("publishing the rows that the outbox {table} took before it was in the publication");
        }
        return;
    }
    let cause = match state.outbox_snapshot {
        Some(OutboxSnapshot::Interrupted) => {
            Some("events that it took while the settings left it out are not published")
        }
        Some(OutboxSnapshot::Overflowed) if was_added => {
            Some("events from before it was in the publication may be missing")
        }
        _ => (gap && was_added && state.suspect.is_none())
            .then_some("events that it took while it was out of the publication are not published"),
    };
    state.finish_snapshot();
    cause.into_iter().for_each(|cause| state.mark_suspect(cause, false));
}

/// Of the row's key, or of all its values if it has none.
fn digest(table: &Table, row: &[Value<'_>]) -> u64 {
    let mut hasher = Sha256::new();
    for (_, value) in row.iter().enumerate().filter(|(place, _)| table.key.is_empty() || table.key.contains(place)) {
        match value {
            Value::Text(text) => hasher.update([&(text.len() as u64).to_be_bytes(), *text].concat()),
            Value::Null | Value::Absent => hasher.update([u8::MAX]),
        }
    }
    u64::from_be_bytes(*hasher.finalize().first_chunk().expect("a digest has 32 bytes"))
}
