//! Replays the messages of one key, and compares the outcome with its row. Pure.
//!
//! Invariant: the row was read after all messages that are not recent, and before the last that are. So whatever no
//! recent message has written must be equal, however busy the table is, and the rest is left out of the comparison.

use std::collections::BTreeMap;

use super::entry::{Fact, Place};
use super::fields::{ABSENT, Field, value_of};

/// What is known of a table's topics as a whole.
#[derive(Default)]
pub struct History {
    /// The last truncate, by topic and partition.
    pub truncates: BTreeMap<(u8, i32), Place>,
    /// Snapshot rows have a topic of their own, so positions decide between partitions.
    pub two_topics: bool,
    /// Retention has removed messages that no truncate has made void.
    pub cut: bool,
    /// A truncate is recent.
    pub emptied: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Equal,
    /// Written anew since the check began.
    Changed,
    Missing,
    Extra,
    Different,
    /// The messages that would tell are gone.
    Expired,
}

#[derive(Default)]
pub struct Replay {
    /// The row in each partition that has it.
    rows: Vec<(i32, Vec<Field>)>,
    mentioned: bool,
    rewritten: bool,
    recent_fields: Vec<u64>,
    stored: Option<(Vec<u8>, Vec<Field>)>,
}

impl History {
    pub fn truncated(&mut self, at: Place) {
        self.truncates.insert((at.topic, at.partition), at);
        self.emptied |= at.recent;
    }

    fn voids(&self, at: &Place) -> bool {
        self.truncates.get(&(at.topic, at.partition)).is_some_and(|truncate| truncate.offset > at.offset)
            || self.two_topics
                && self.truncates.values().any(|other| other.topic != at.topic && other.position > at.position)
    }
}

impl Replay {
    /// Facts come in the order of their entries.
    pub fn take(&mut self, fact: Fact, history: &History) {
        let (at, set) = match fact {
            Fact::Stored { source_key, fields } => return self.stored = Some((source_key, fields)),
            Fact::Set { at, is_update, fields } => (at, Some((is_update, fields))),
            Fact::Deleted { at } => (at, None),
        };
        if history.voids(&at) {
            return;
        }
        self.mentioned = true;
        let lane = if history.two_topics { 0 } else { at.partition };
        let earlier = self.rows.iter().position(|row| row.0 == lane).map(|place| self.rows.swap_remove(place).1);
        let Some((is_update, mut fields)) = set else { return self.rewritten |= at.recent };
        if at.recent && is_update && fields.iter().any(|field| field.value == ABSENT) {
            self.recent_fields.extend(fields.iter().filter(|field| field.value != ABSENT).map(|field| field.name));
            self.recent_fields.sort_unstable();
            self.recent_fields.dedup();
        } else {
            self.rewritten |= at.recent;
        }
        for (place, field) in fields.iter_mut().enumerate().filter(|(_, field)| field.value == ABSENT) {
            field.value = earlier.as_ref().map_or(ABSENT, |earlier| value_of(earlier, field.name, place));
        }
        self.rows.push((lane, fields));
    }

    pub fn source_key(&self) -> Option<&[u8]> {
        self.stored.as_ref().map(|(key, _)| &key[..])
    }

    pub fn finding(&self, history: &History) -> Finding {
        match (&self.rows[..], &self.stored) {
            ([_, _, ..], Some(_)) => Finding::Different,
            ([], None) if !self.rewritten => Finding::Equal,
            _ if self.rewritten || history.emptied => Finding::Changed,
            ([], Some(_)) if history.cut && !self.mentioned => Finding::Expired,
            ([], Some(_)) => Finding::Missing,
            (_, None) => Finding::Extra,
            ([(_, row)], Some((_, stored))) => {
                let compared = stored.iter().enumerate().filter(|(_, field)| !self.recent_fields.contains(&field.name));
                let pairs = compared.map(|(place, field)| (value_of(row, field.name, place), field.value));
                match pairs.filter(|(replayed, stored)| replayed != stored).map(|(replayed, _)| replayed).max() {
                    None => Finding::Equal,
                    Some(ABSENT) if history.cut => Finding::Expired,
                    Some(_) => Finding::Different,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Finding::*;
    use super::*;
    use crate::model::{Lsn, Position};

    /// A character a field: `-` is absent, and `_` NULL.
    fn fields(text: &str) -> Vec<Field> {
        let value = |byte| match byte {
            b'-' => ABSENT,
            b'_' => super::super::fields::NULL,
            other => u64::from(other),
        };
        (0..).zip(text.bytes()).map(|(name, byte)| Field { name, value: value(byte) }).collect()
    }

    /// Words are `i:ab` (insert), `u:a-` (update), `d:` and `t:` (truncate), with `1` before the colon for another
    /// partition and `s` for the snapshot topic. Those after `|` are recent.
    fn judge(messages: &str, stored: Option<&str>, cut: bool) -> Finding {
        let mut history = History { two_topics: messages.contains("s:"), cut, ..History::default() };
        let (mut facts, mut recent) = (Vec::new(), false);
        for (offset, word) in (0..).zip(messages.split_whitespace()) {
            let Some((head, row)) = word.split_once(':') else {
                recent = true;
                continue;
            };
            let position = Position { commit: Lsn(offset as u64), ..Position::default() };
            let at = Place {
                position,
                topic: head.contains('s').into(),
                partition: head.contains('1').into(),
                offset,
                recent,
            };
            match &head[..1] {
                "t" => history.truncated(at),
                "d" => facts.push(Fact::Deleted { at }),
                op => facts.push(Fact::Set { at, is_update: op == "u", fields: fields(row) }),
            }
        }
        facts.extend(stored.map(|row| Fact::Stored { source_key: Vec::new(), fields: fields(row) }));
        let mut replay = Replay::default();
        facts.into_iter().for_each(|fact| replay.take(fact, &history));
        replay.finding(&history)
    }

    #[test]
    fn each_history_gets_its_finding() {
        for (messages, stored, whole, cut) in [
            ("i:ab u:c-", Some("cb"), Equal, Equal),
            ("i:ab u:c-", Some("cx"), Different, Different),
            ("u:c-", Some("cb"), Different, Expired),
            ("u:c-", Some("xb"), Different, Different),
            ("i:ab d: i:a-", Some("ab"), Different, Expired),
            ("", Some("ab"), Missing, Expired),
            ("i:ab d:", Some("ab"), Missing, Missing),
            ("i:ab", None, Extra, Extra),
            ("i:ab t:", None, Equal, Equal),
            ("i:ab t1:", None, Extra, Extra),
            // A column added without a value and with one, and a column dropped.
            ("i:a", Some("a_"), Equal, Equal),
            ("i:a", Some("ab"), Different, Different),
            ("i:ab", Some("a"), Equal, Equal),
            // Writes during the check excuse what they wrote, and nothing else.
            ("i:ab | u:c- u:e-", Some("cb"), Equal, Equal),
            ("i:ab | u:c-", Some("cx"), Different, Different),
            ("i:ab | u:c-", None, Extra, Extra),
            ("i:ab | d:", Some("ab"), Changed, Changed),
            ("i:ab | t:", Some("ab"), Changed, Changed),
            ("| i:a-", None, Changed, Changed),
            // A row that has moved, and one that was left behind.
            ("i:ab d: i1:ac", Some("ac"), Equal, Equal),
            ("i:ab i1:ab", Some("ab"), Different, Different),
            ("is:ab u1:c-", Some("cb"), Equal, Equal),
            ("i1:ab ts:", None, Equal, Equal),
            ("ts: i1:ab", None, Extra, Extra),
        ] {
            assert_eq!((judge(messages, stored, false), judge(messages, stored, true)), (whole, cut), "{messages}");
        }
    }
}
