//! What is remembered of each table. It is committed to Kafka together with the messages that it describes.
//!
//! These types are a stored format: a field may be added with a default, but never renamed or given a new meaning.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::TableName;

/// The text of a row's key columns, in the table's column order.
pub type RowKey = Vec<String>;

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
    /// The placement may change, because a whole copy is on its way to mend the topic.
    pub may_move: bool,
    /// The copy that is due or under way.
    pub copy: Option<Copy>,
    /// Counts the starts of `copy`, so that the rows of an abandoned one are told from those of the next.
    pub round: u32,
    /// Whether a whole copy has ever finished.
    pub copied: bool,
    /// The topic may hold rows that the table has lost, so the next whole copy starts with a truncate.
    pub gap: bool,
    /// Why the topic may differ from the table.
    pub stale: Option<String>,
    /// Why the table's changes are being dropped.
    pub aside: Option<String>,
    /// Rows whose whole values must still be published.
    pub again: BTreeSet<RowKey>,
    /// Those of `again` that get a delete first, because the topic may hold them wrongly.
    pub doubted: BTreeSet<RowKey>,
}

/// Tells changes of a table's rows that leave no trace in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub id: u32,
    /// Differs after the table has been out of the publication.
    pub membership: u32,
    /// The file of the table, or of each of its partitions.
    pub files: BTreeMap<u32, u32>,
    /// A digest that differs after any change of a column.
    pub columns: String,
    /// The highest column number given out.
    pub width: u32,
    /// The log has reported a truncate, which explains the next change of files.
    pub truncated: bool,
}

/// What decides a row's partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub rule: String,
    pub topics: BTreeMap<String, TopicMark>,
    /// The scale of each decimal column.
    pub scales: BTreeMap<String, u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicMark {
    /// Old brokers give topics no id.
    pub id: Option<String>,
    pub partitions: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Copy {
    /// An SQL predicate, if only some rows are wanted.
    pub filter: Option<String>,
    /// The last row published.
    pub after: Option<Bookmark>,
    pub rows: u64,
    /// A whole copy is to follow this one.
    pub once_more: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The columns, types and collations that give `key` its place.
    pub order: String,
    pub key: RowKey,
}

impl TableState {
    /// Starts a copy of all rows from the beginning, which mends whatever is wrong with the topic.
    pub fn copy_whole(&mut self) {
        self.gap |= self.aside.take().is_some();
        self.stale = None;
        self.may_move = true;
        self.again.clone_from(&self.doubted);
        self.start(Copy::default());
    }

    /// The table is among those published. Unless this is the `first` look at them, one that was not is copied. So is
    /// one that never has been, if `copies`.
    pub fn follow(&mut self, first: bool, copies: bool) {
        let new = !std::mem::replace(&mut self.followed, true) && !first;
        if new || (copies && !self.copied && self.copy.is_none() && self.aside.is_none()) {
            self.copy_whole();
        }
    }

    /// The table is gone, or its changes no longer come. Its topic stays.
    pub fn unfollow(&mut self, aside: Option<String>) {
        *self = Self { placement: self.placement.take(), aside, round: self.round, gap: true, ..Self::default() };
    }

    /// Rows that wait to be read by another key cannot be found, so all are read.
    pub fn set_key(&mut self, key: &[String]) {
        if self.key != key {
            self.key = key.into();
            if !std::mem::take(&mut self.again).is_empty() {
                self.doubted.clear();
                self.copy_whole();
            }
        }
    }

    pub fn start(&mut self, copy: Copy) {
        self.copy = Some(copy);
        self.round = self.round.wrapping_add(1);
    }

    pub fn finish_copy(&mut self) {
        let Some(copy) = self.copy.take() else { return };
        self.copied |= copy.filter.is_none();
        self.may_move = false;
        if copy.once_more {
            self.start(Copy::default());
        }
    }

    /// Has a row read again. If too many wait, the whole table is copied instead.
    pub fn read_again(&mut self, key: RowKey) {
        if self.copy.as_ref().is_some_and(|copy| copy.once_more) || self.try_read_again(key) {
            return;
        }
        self.again.clone_from(&self.doubted);
        match &mut self.copy {
            Some(copy) => copy.once_more = true,
            None => self.start(Copy::default()),
        }
    }

    /// False if there is no room for the key.
    pub fn try_read_again(&mut self, key: RowKey) -> bool {
        let bytes = || self.again.iter().chain([&key]).flatten().map(|text| text.len() + 4).sum::<usize>();
        let fits = self.again.contains(&key) || (self.again.len() < MOST_KEYS && bytes() <= MOST_KEY_BYTES);
        if fits {
            self.again.insert(key);
        }
        fits
    }

    /// After a reset the database and the Kafka cluster may be others, with other ids for the same tables and topics.
    pub fn start_over(&mut self, gap: bool) {
        self.gap |= gap;
        self.storage = None;
        self.placement.iter_mut().flat_map(|placement| placement.topics.values_mut()).for_each(|mark| mark.id = None);
    }

    pub fn is_published(&self) -> bool {
        self.followed && self.aside.is_none()
    }

    /// Whether rows wait to be read from the table.
    pub fn is_due(&self) -> bool {
        self.is_published() && (self.copy.is_some() || !self.again.is_empty())
    }
}

/// All tables' states, and which of them have changed.
#[derive(Clone, Debug, Default)]
pub struct TableStates {
    states: BTreeMap<TableName, TableState>,
    unsaved: BTreeSet<TableName>,
    due: BTreeSet<TableName>,
}

impl TableStates {
    pub fn new(states: BTreeMap<TableName, TableState>) -> Self {
        let due = states.iter().filter(|(_, state)| state.is_due()).map(|(name, _)| name.clone()).collect();
        Self { states, unsaved: BTreeSet::new(), due }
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
        let state = self.states.entry(table.clone()).or_default();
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
        let mut revised = self.get(table).cloned().unwrap_or_default();
        let outcome = edit(&mut revised);
        if self.get(table).map_or(revised != TableState::default(), |state| *state != revised) {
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

/// What a drain waits for: the copies, and the rows that were to be read again when the stream had caught up. Later
/// ones are in the checkpoint, and under steady writes there are always some.
#[derive(Default)]
pub struct Owed(Option<Vec<(TableName, RowKey)>>);

impl Owed {
    pub fn is_paid(&mut self, states: &TableStates) -> bool {
        let keys = self.0.get_or_insert_with(|| {
            states.due().flat_map(|(table, state)| state.again.iter().map(|key| (table.clone(), key.clone()))).collect()
        });
        keys.retain(|(table, key)| states.get(table).is_some_and(|state| state.is_due() && state.again.contains(key)));
        keys.is_empty() && states.due().all(|(_, state)| state.copy.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overflow(state: &mut TableState) {
        (0..=MOST_KEY_BYTES / 1000).for_each(|number| state.read_again(vec![format!("{number:01000}")]));
    }

    #[test]
    fn a_drain_waits_for_the_keys_of_its_moment_and_no_later_ones() {
        let (table, mut states, mut owed) = (TableName::new("s", "t"), TableStates::default(), Owed::default());
        states.edit(&table, |state| (state.followed, state.again) = (true, [vec!["1".into()]].into()));
        assert!(!owed.is_paid(&states));
        states.edit(&table, |state| state.again = [vec!["2".into()]].into());
        assert!(owed.is_paid(&states));
        states.edit(&table, TableState::copy_whole);
        assert!(!owed.is_paid(&states));
    }

    #[test]
    fn too_many_keys_become_a_copy() {
        let mut state = TableState::default();
        overflow(&mut state);
        assert_eq!(state.copy, Some(Copy::default()));
        assert!(state.again.len() < 5);
    }

    #[test]
    fn too_many_keys_do_not_restart_a_running_copy() {
        let mut state = TableState::default();
        state.start(Copy { rows: 7, ..Copy::default() });
        overflow(&mut state);
        assert_eq!(state.copy.as_ref().map(|copy| copy.rows), Some(7));
        state.finish_copy();
        assert_eq!(state.copy, Some(Copy::default()));
    }
}
