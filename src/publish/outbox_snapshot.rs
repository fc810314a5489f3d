//! Publishes the events that a new outbox table took before the log carried its changes. Pure.
//!
//! Invariant: no such event is published twice, since the published rows are remembered from the table's first change
//! until a copy has reached its end. Where they can no longer be told from the others, the rest is left out, and the
//! table is suspect. No later copy of an outbox publishes anything.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::model::{
    Change, Column, Op, OutboxSnapshot, PublishedRows, Storage, Table, TableName, TableState, TableStates, Value,
};

/// The remembered rows are stored whole at each change, and must fit into one Kafka record.
const MOST_ROWS: usize = 8192;
const MAY_BE_MISSING: &str = "events from before it was in the publication may be missing";

/// To be called before the table's placement is remembered.
pub fn begin(state: &mut TableState) {
    let is_new = state.placement.is_none() && state.outbox_snapshot.is_none() && !state.has_snapshot;
    if is_new && (!state.followed || state.snapshot.is_some()) {
        state.outbox_snapshot = Some(OutboxSnapshot::Due(PublishedRows::default()));
    }
}

pub fn is_due(state: &TableState) -> bool {
    matches!(state.outbox_snapshot, Some(OutboxSnapshot::Due(_)))
}

/// Whether a copied row is still to be published.
pub fn is_new(state: &TableState, table: &Table, row: &[Value<'_>]) -> bool {
    let Some(OutboxSnapshot::Due(rows)) = &state.outbox_snapshot else { return false };
    let digest = digest(table, row);
    // A copy in chunks meets a key twice if the key's order has changed meanwhile.
    !rows.streamed.contains_key(&digest) && (table.key.is_empty() || !rows.copied.contains_key(&digest))
}

/// Notes changes of the published rows, in such a way that it can be undone when their messages are dropped.
#[derive(Default)]
pub struct Ledger {
    /// What each table had before the changes that are not settled yet.
    before: BTreeMap<TableName, Option<OutboxSnapshot>>,
}

impl Ledger {
    /// For an insert or a copied row, to be called once that is in a message, or known to be in an earlier one.
    pub fn note(&mut self, state: &mut TableState, table: &Table, change: &Change<'_>) {
        if !self.before.contains_key(&table.name) {
            self.before.insert(table.name.clone(), state.outbox_snapshot.clone());
        }
        let Some(OutboxSnapshot::Due(rows)) = &mut state.outbox_snapshot else { return };
        // A copy's table has been compared by `admit`.
        let is_same = change.op == Op::Snapshot || is_same_table(rows, table, state.storage.as_ref());
        if !(is_same && apply(rows, table, change)) || rows.streamed.len() > MOST_ROWS {
            state.outbox_snapshot = Some(OutboxSnapshot::Untraceable);
        }
    }

    /// The messages of the changes noted so far will be sent.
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

/// False if the published rows can no longer be told from the others.
fn apply(rows: &mut PublishedRows, table: &Table, change: &Change<'_>) -> bool {
    let [old, new] = [change.before, change.after].map(|row| row.map(|row| digest(table, row)));
    match (change.op, old, new) {
        (Op::Insert, _, Some(new)) => *rows.streamed.entry(new).or_default() += 1,
        (Op::Snapshot, _, Some(new)) => {
            take_one(&mut rows.streamed, new);
            // One too many tells a later copy that they are not all there.
            if rows.copied.len() <= MOST_ROWS {
                *rows.copied.entry(new).or_default() += 1;
            }
        }
        // The one that comes before a copy removes no row from the table.
        (Op::Truncate, ..) if change.transaction.is_none() => {}
        (Op::Truncate, ..) => *rows = PublishedRows { has_missed: true, ..PublishedRows::default() },
        // A row with a new key may have moved to where a copy in chunks has been.
        (Op::Update, old, _) if !table.key.is_empty() => return old.is_none() || old == new,
        (Op::Delete, Some(old), _) if !table.key.is_empty() => {
            rows.has_missed |= !rows.streamed.contains_key(&old) && !rows.copied.contains_key(&old);
        }
        // The stream waits during the copy of a table without a key, so one that has begun will start again.
        (Op::Update | Op::Delete, Some(old), new) => {
            if !rewind(rows) {
                return false;
            }
            match (take_one(&mut rows.streamed, old), new) {
                (true, Some(new)) => *rows.streamed.entry(new).or_default() += 1,
                (false, None) => rows.has_missed = true,
                (true, None) | (false, Some(_)) => {}
            }
        }
        _ => return false,
    }
    true
}

/// Whether there was one.
fn take_one(counts: &mut BTreeMap<u64, u32>, digest: u64) -> bool {
    let Some(count) = counts.remove(&digest) else { return false };
    counts.extend((count > 1).then(|| (digest, count - 1)));
    true
}

/// For a copy that begins at the first row, whatever an unfinished one has published is as if it had been streamed.
/// False if those are too many.
fn rewind(rows: &mut PublishedRows) -> bool {
    for (digest, count) in std::mem::take(&mut rows.copied) {
        *rows.streamed.entry(digest).or_default() += count;
    }
    rows.streamed.len() <= MOST_ROWS
}

/// Whether the remembered digests are of this table's rows as they are now. Until one is remembered, any table will do.
fn is_same_table(rows: &mut PublishedRows, table: &Table, storage: Option<&Storage>) -> bool {
    let column = |place: usize| {
        let Column { name, source_type, .. } = &table.columns[place];
        (name.clone(), source_type.id, source_type.modifier)
    };
    let now = (storage.map_or(0, |storage| storage.id), identity(table).map(column).collect());
    if rows.streamed.is_empty() && rows.copied.is_empty() {
        (rows.table, rows.columns) = now;
        return true;
    }
    rows.table == now.0 && rows.columns == now.1
}

/// Before a snapshot's rows: ends a snapshot that has nothing to publish, and says so if events may be missing.
pub fn admit(state: &mut TableState, table: &Table) {
    // A publication that is older than the table, as one for all tables is, has carried every insert. So has a binlog.
    let was_added = state.storage.as_ref().is_some_and(|storage| storage.membership > storage.id);
    let gap = std::mem::take(&mut state.gap);
    let is_at_start = state.snapshot.as_ref().is_some_and(|snapshot| snapshot.rows == 0);
    let is_polled_late =
        state.poll.as_ref().and_then(|poll| poll.copy.as_ref()).is_some_and(|copy| copy.until.is_some());
    let cause = match &mut state.outbox_snapshot {
        Some(OutboxSnapshot::Due(rows)) if was_added => {
            if is_same_table(rows, table, state.storage.as_ref()) && (!is_at_start || rewind(rows)) {
                if std::mem::take(&mut rows.has_missed) {
                    state.mark_suspect(MAY_BE_MISSING, false);
                }
                if !gap && is_at_start {
                    let name = &table.name;
                    tracing::info!("publishing the rows that the outbox {name} took before it was in the publication");
                }
                return;
            }
            Some(MAY_BE_MISSING)
        }
        Some(OutboxSnapshot::Untraceable) if was_added => Some(MAY_BE_MISSING),
        Some(OutboxSnapshot::Due(_) | OutboxSnapshot::Untraceable) if is_polled_late => {
            Some("events that it took while it was not polled yet are not published")
        }
        Some(OutboxSnapshot::Interrupted) => {
            Some("events that it took while the settings left it out are not published")
        }
        _ => (gap && was_added && state.suspect.is_none())
            .then_some("events that it took while it was out of the publication are not published"),
    };
    state.finish_snapshot();
    cause.into_iter().for_each(|cause| state.mark_suspect(cause, false));
}

/// The places of the table's key, or of all its columns if it has none.
fn identity(table: &Table) -> impl Iterator<Item = usize> {
    (0..table.columns.len()).filter(|place| table.key.is_empty() || table.key.contains(place))
}

fn digest(table: &Table, row: &[Value<'_>]) -> u64 {
    let mut hasher = Sha256::new();
    for place in identity(table) {
        match row[place] {
            Value::Text(text) => hasher.update([&(text.len() as u64).to_be_bytes(), text].concat()),
            Value::Null | Value::Absent => hasher.update([u8::MAX]),
        }
    }
    u64::from_be_bytes(*hasher.finalize().first_chunk().expect("a digest has 32 bytes"))
}
