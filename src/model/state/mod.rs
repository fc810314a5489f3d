//! What is remembered of each table. It is committed to Kafka together with the messages that it describes.
//!
//! These types are a stored format: a field may be added with a default, but never renamed or given a new meaning.

mod audit;
mod forgotten;
mod outbox;
mod poll;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::audit::{Audit, AuditResult};
pub use self::forgotten::Forgotten;
pub use self::outbox::{OUTBOX_RULE, OutboxSnapshot, PublishedRows};
pub use self::poll::{Place, PollCopy, PollState, Tie};
use super::{KnownColumns, Lineage, Outline, RowKey, Storage, TableName};

/// The sets of keys to read again are stored whole at each change, and must fit into one Kafka record.
const MOST_KEYS: usize = 4096;
const MOST_KEY_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableState {
    /// Whether the log carries the table's changes to us.
    pub followed: bool,
    /// The key's columns when the catalog was last read.
    pub key: Vec<String>,
    pub storage: Option<Storage>,
    pub placement: Option<Placement>,
    pub columns: Option<KnownColumns>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "outbox_copy")]
    pub outbox_snapshot: Option<OutboxSnapshot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll: Option<PollState>,
    /// The columns that the topic of schema changes has last told of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outline: Option<Outline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// The placement may change, because a whole snapshot is on its way to mend the topic.
    pub may_move: bool,
    /// The snapshot that is due or under way.
    #[serde(rename = "copy")]
    pub snapshot: Option<SnapshotProgress>,
    /// Counts the starts of `snapshot`, so that the rows of an abandoned one are told from those of the next.
    pub round: u32,
    /// Why the last snapshot was given up, until another starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_up: Option<String>,
    /// Whether a whole snapshot has ever finished.
    #[serde(rename = "copied")]
    pub has_snapshot: bool,
    /// The topic may hold rows that the table has lost, so the next whole snapshot starts with a truncate.
    pub gap: bool,
    /// Why the topic may differ from the table. `mark_suspect` sets it, and an audit or a whole snapshot clears it.
    #[serde(rename = "stale")]
    pub suspect: Option<String>,
    /// Counts the calls of `mark_suspect`, so that an audit clears no suspicion that is younger than itself.
    pub suspicions: u32,
    /// A snapshot should have begun with a truncate, which the table's messages cannot say. The next audit deletes the rows
    /// that only the topic has, whatever `audit.repair` says.
    pub deletes_due: bool,
    /// An operator has asked for an audit, and none has ended since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub audit_wanted: bool,
    /// The last audit.
    pub audit: Option<Audit>,
    /// When the topic was last proved equal to the table.
    pub proved_at: Option<Timestamp>,
    /// Why the table's changes are being dropped.
    #[serde(rename = "aside")]
    pub quarantined: Option<String>,
    /// Rows whose whole values must still be published.
    #[serde(rename = "again")]
    pub reread_keys: BTreeSet<RowKey>,
    /// Those of `again` that get a delete first, because the topic may hold them wrongly.
    #[serde(rename = "doubted")]
    pub suspect_keys: BTreeSet<RowKey>,
}

/// For a table of MySQL's whose dropped partitions are retention. There the next range takes over a dropped one's values,
/// so the catalog no longer tells what was dropped. The bounds are SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retention {
    /// What the table is partitioned by.
    pub expression: String,
    /// The upper bounds of the first partitions, rising.
    pub bounds: Vec<String>,
    /// That of the last partition which has been dropped before them.
    pub dropped_below: Option<String>,
}

/// What decides a row's key, its partition and its message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub rule: String,
    pub topics: BTreeMap<String, TopicMark>,
    /// The scale of each decimal column.
    pub scales: BTreeMap<String, u8>,
    /// For each column that decides the key or the partition, the class of types that give the same bytes.
    pub key_types: BTreeMap<String, String>,
    /// A digest of each setting that shapes the messages. Version 0.2.0 stored none.
    pub settings: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicMark {
    /// Old brokers give topics no id.
    pub id: Option<String>,
    pub partitions: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotProgress {
    /// An SQL predicate, if only some rows are wanted.
    pub filter: Option<String>,
    /// The last row published.
    pub after: Option<Bookmark>,
    pub rows: u64,
    /// A whole snapshot is to follow this one.
    pub once_more: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The columns, types and collations that give `key` its place.
    pub order: String,
    pub key: RowKey,
}

impl TableState {
    /// Something may have changed the table's rows without a trace in the log: `status` warns, and the table is audited.
    /// `gap` is false only if it is certain that no row went away and no key changed.
    pub fn mark_suspect(&mut self, cause: impl Into<String>, gap: bool) {
        self.suspect = Some(cause.into());
        self.suspicions = self.suspicions.wrapping_add(1);
        self.gap |= gap;
    }

    /// Starts a snapshot of all rows from the beginning, which mends whatever is wrong with the topic, except
    /// for the rows that an audit has to delete.
    pub fn snapshot_whole(&mut self) {
        self.gap |= self.quarantined.take().is_some();
        self.suspect.take_if(|_| !self.deletes_due);
        self.may_move = true;
        self.reread_keys.clone_from(&self.suspect_keys);
        self.start(SnapshotProgress::default());
    }

    /// Rows have other keys or partitions than before. A table that is not followed is copied once it is.
    pub fn truncate_and_snapshot(&mut self) {
        self.gap = true;
        if self.followed {
            self.suspect_keys.clear();
            self.snapshot_whole();
        }
    }

    /// The table is among those published. Unless this is the `first` look at them, one that was not is copied. So is
    /// one that never has been, if `snapshots`.
    pub fn follow(&mut self, first: bool, snapshots: bool) {
        let new = !std::mem::replace(&mut self.followed, true) && !first;
        if new || (snapshots && !self.has_snapshot && self.snapshot.is_none() && self.quarantined.is_none()) {
            self.snapshot_whole();
        }
    }

    /// The table is gone, or its changes no longer come. Its topic stays.
    pub fn unfollow(&mut self, quarantined: Option<String>) {
        let Self { placement, columns, outline, outbox_snapshot, round, suspicions, .. } = std::mem::take(self);
        *self = Self {
            placement,
            columns,
            outline,
            outbox_snapshot,
            quarantined,
            round,
            suspicions,
            gap: true,
            ..Self::default()
        };
    }

    /// The settings leave the table out. Its storage is kept, by which it is known again under another name.
    pub fn exclude(&mut self) {
        let storage = self.storage.take();
        self.unfollow(None);
        (self.storage, self.outbox_snapshot) = (storage, Some(OutboxSnapshot::Interrupted));
    }

    /// The settings have left the table out, and no snapshot has made up for that yet.
    pub fn is_returning(&self) -> bool {
        self.outbox_snapshot == Some(OutboxSnapshot::Interrupted) && (!self.followed || self.snapshot.is_some())
    }

    pub fn awaits_consent(&self) -> bool {
        self.columns.as_ref().is_some_and(|columns| columns.awaits_consent)
    }

    /// The log has shown a statement that defines the table's columns, and its renames have been judged. The next rows
    /// may therefore come with any columns.
    pub fn accept_new_columns(&mut self) {
        if let Some(columns) = &mut self.columns {
            (columns.names, columns.is_presumed, columns.awaits_consent) = (Vec::new(), false, false);
        }
    }

    /// Rows that wait to be read by another key cannot be found, so all are read.
    pub fn set_key(&mut self, key: &[String]) {
        if self.key != key {
            self.key = key.into();
            if !std::mem::take(&mut self.reread_keys).is_empty() {
                self.suspect_keys.clear();
                self.snapshot_whole();
            }
        }
    }

    pub fn start(&mut self, snapshot: SnapshotProgress) {
        (self.snapshot, self.given_up) = (Some(snapshot), None);
        self.round = self.round.wrapping_add(1);
    }

    /// Has the rows copied that meet an SQL predicate. False if they cannot be copied apart from the others.
    pub fn snapshot_some(&mut self, predicate: &str) -> bool {
        let filter = match &self.snapshot {
            _ if self.key.is_empty() => return false,
            None => predicate.into(),
            Some(SnapshotProgress { filter: Some(begun), once_more: false, .. }) => {
                format!("({begun}\n) OR {predicate}")
            }
            Some(_) => return false,
        };
        self.start(SnapshotProgress { filter: Some(filter), ..SnapshotProgress::default() });
        true
    }

    pub fn finish_snapshot(&mut self) {
        let Some(snapshot) = self.snapshot.take() else { return };
        self.has_snapshot |= snapshot.filter.is_none();
        (self.may_move, self.outbox_snapshot) = (false, None);
        if snapshot.once_more {
            self.start(SnapshotProgress::default());
        }
    }

    /// For one with a predicate that the database refuses.
    pub fn give_up_snapshot(&mut self, cause: &str) {
        self.given_up = Some(cause.into());
        self.finish_snapshot();
        self.mark_suspect(format!("its copy with --where was given up ({cause})"), false);
    }

    /// Has a row read again. If too many wait, the whole table is copied instead.
    pub fn reread(&mut self, key: RowKey) {
        if self.snapshot.as_ref().is_some_and(|snapshot| snapshot.once_more) || self.try_reread(key) {
            return;
        }
        self.reread_keys.clone_from(&self.suspect_keys);
        match &mut self.snapshot {
            Some(snapshot) => snapshot.once_more = true,
            None => self.start(SnapshotProgress::default()),
        }
    }

    /// False if there is no room for the key.
    pub fn try_reread(&mut self, key: RowKey) -> bool {
        let bytes = || self.reread_keys.iter().chain([&key]).flatten().map(|text| text.len() + 4).sum::<usize>();
        let fits = self.reread_keys.contains(&key) || (self.reread_keys.len() < MOST_KEYS && bytes() <= MOST_KEY_BYTES);
        if fits {
            self.reread_keys.insert(key);
        }
        fits
    }

    /// After a reset the database and the Kafka cluster may be others, with other ids for the same tables and topics.
    pub fn start_over(&mut self, gap: bool, same_source: bool) {
        self.gap |= gap;
        self.poll.take_if(|_| gap);
        self.storage = self.storage.take().and_then(Storage::without_ids);
        if gap && self.followed {
            self.mark_suspect("`checkpoint reset` may have passed over changes", true);
        }
        if !same_source {
            self.columns.iter_mut().for_each(|columns| columns.numbers = None);
        }
        self.placement.iter_mut().flat_map(|placement| placement.topics.values_mut()).for_each(|mark| mark.id = None);
    }

    /// The table has been dropped or renamed, or can no longer be seen. One that is excluded or set aside is not gone.
    pub fn is_gone(&self) -> bool {
        !self.followed && self.quarantined.is_none() && self.storage.is_none()
    }

    /// It is published or set aside, or has been published.
    pub fn is_known(&self) -> bool {
        self.followed || self.quarantined.is_some() || self.placement.is_some()
    }

    pub fn is_published(&self) -> bool {
        self.followed && self.quarantined.is_none()
    }

    /// Whether rows wait to be read from the table.
    pub fn is_due(&self) -> bool {
        self.is_published() && (self.snapshot.is_some() || !self.reread_keys.is_empty())
    }
}

/// All tables' states, and which of them have changed.
#[derive(Clone, Debug, Default)]
pub struct TableStates {
    states: BTreeMap<TableName, TableState>,
    unsaved: BTreeSet<TableName>,
    due: BTreeSet<TableName>,
    forgotten: Forgotten,
}

impl TableStates {
    pub fn new(states: BTreeMap<TableName, TableState>, forgotten: Forgotten) -> Self {
        let due = states.iter().filter(|(_, state)| state.is_due()).map(|(name, _)| name.clone()).collect();
        Self { states, unsaved: BTreeSet::new(), due, forgotten }
    }

    pub fn forgotten(&self) -> &Forgotten {
        &self.forgotten
    }

    /// For a table that is gone. A store learns of it only if it is opened afterwards, and then given `take_all`.
    pub fn forget(&mut self, table: &TableName) {
        self.states.remove(table);
        self.unsaved.remove(table);
        self.forgotten.insert(table);
    }

    /// The topic of a forgotten table still has its rows.
    fn first_state(forgotten: &Forgotten, table: &TableName) -> TableState {
        TableState { gap: forgotten.may_contain(table), ..TableState::default() }
    }

    pub fn get(&self, table: &TableName) -> Option<&TableState> {
        self.states.get(table)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TableName, &TableState)> {
        self.states.iter()
    }

    /// The tables whose rows wait to be read.
    pub fn due(&self) -> impl Iterator<Item = (&TableName, &TableState)> {
        self.due.iter().filter_map(|name| self.states.get_key_value(name))
    }

    pub fn edit<T>(&mut self, table: &TableName, edit: impl FnOnce(&mut TableState) -> T) -> T {
        let state = self.states.entry(table.clone()).or_insert_with(|| Self::first_state(&self.forgotten, table));
        let outcome = edit(state);
        if state.is_due() {
            self.due.insert(table.clone());
        } else {
            self.due.remove(table);
        }
        self.unsaved.insert(table.clone());
        outcome
    }

    /// As `edit`, but leaves nothing to save if the state stays as it was.
    pub fn revise<T>(&mut self, table: &TableName, edit: impl FnOnce(&mut TableState) -> T) -> T {
        let known =
            self.get(table).map_or_else(|| Cow::Owned(Self::first_state(&self.forgotten, table)), Cow::Borrowed);
        let mut revised = TableState::clone(&known);
        let outcome = edit(&mut revised);
        if *known != revised {
            self.edit(table, |state| *state = revised);
        }
        outcome
    }

    pub fn edit_all(&mut self, edit: impl Fn(&mut TableState)) {
        self.states.keys().cloned().collect::<Vec<_>>().iter().for_each(|table| self.edit(table, &edit));
    }

    /// As `take_unsaved`, for a store that has none of them.
    pub fn take_all(&mut self) -> BTreeMap<TableName, TableState> {
        self.unsaved.clear();
        self.states.clone()
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub fn take_unsaved(&mut self) -> BTreeMap<TableName, TableState> {
        let unsaved = std::mem::take(&mut self.unsaved);
        unsaved.into_iter().filter_map(|name| self.states.get(&name).cloned().map(|state| (name, state))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overflow(state: &mut TableState) {
        (0..=MOST_KEY_BYTES / 1000).for_each(|number| state.reread(vec![format!("{number:01000}")]));
    }

    #[test]
    fn too_many_keys_become_a_copy() {
        let mut state = TableState::default();
        overflow(&mut state);
        assert_eq!(state.snapshot, Some(SnapshotProgress::default()));
        assert!(state.reread_keys.len() < 5);
    }

    #[test]
    fn too_many_keys_do_not_restart_a_running_copy() {
        let mut state = TableState::default();
        state.start(SnapshotProgress { rows: 7, ..SnapshotProgress::default() });
        overflow(&mut state);
        assert_eq!(state.snapshot.as_ref().map(|snapshot| snapshot.rows), Some(7));
        state.finish_snapshot();
        assert_eq!(state.snapshot, Some(SnapshotProgress::default()));
    }
}
