//! Drops what is known of tables that are gone.

use std::collections::{BTreeSet, HashSet};

use super::{CounterId, Stats};
use crate::model::TableName;

impl Stats {
    /// The totals keep their messages. Counters get other ids, so nobody may hold one.
    pub fn forget_tables(&self, tables: &BTreeSet<TableName>) {
        let inner = &mut *self.lock();
        let mut ids: Vec<_> = std::mem::take(&mut inner.ids).into_iter().collect();
        ids.sort_unstable_by_key(|(_, id)| id.0);
        for (((topic, table), _), counter) in ids.into_iter().zip(std::mem::take(&mut inner.counters)) {
            if table.as_ref().is_some_and(|table| tables.contains(table)) {
                inner.forgotten += &counter.counts;
                *inner.forgotten_by_topic.entry(topic).or_default() += &counter.counts;
            } else {
                inner.ids.insert((topic, table), CounterId(inner.counters.len()));
                inner.counters.push(counter);
            }
        }
        let written: HashSet<_> = inner.counters.iter().filter(|it| it.table.is_some()).map(|it| &it.topic).collect();
        let unused: HashSet<_> = inner.forgotten_by_topic.keys().filter(|it| !written.contains(it)).cloned().collect();
        inner.forgotten_by_topic.retain(|topic, _| !unused.contains(topic));
        inner.schemas.retain(|topic, _| !unused.contains(topic));
        inner.snapshots.retain(|table, _| !tables.contains(table));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Tally;

    #[test]
    fn totals_do_not_fall_when_tables_are_forgotten() {
        let (stats, mut tally) = (Stats::new("shop"), Tally::default());
        let [gone, stays] = ["gone", "stays"].map(|table| TableName::new("s", table));
        for (topic, table) in [("own", &gone), ("shared", &gone), ("shared", &stays)] {
            tally.add(stats.counter(topic, Some(table)), None, 1);
            stats.schema(topic, 1, "{}");
        }
        stats.committed(&mut tally);
        stats.forget_tables(&[gone].into());
        tally.add(stats.counter("shared", Some(&stays)), None, 1);
        stats.committed(&mut tally);

        let view = stats.view();
        assert_eq!(view.total.counts.messages, 4);
        assert_eq!(Vec::from_iter(view.topics.iter().map(|(name, it)| (&**name, it.counts.messages))), [("shared", 3)]);
        assert_eq!(
            Vec::from_iter(view.tables.iter().map(|(name, it)| (&**name, it.counts.messages))),
            [("s.stays", 2)]
        );
        assert_eq!(stats.schemas().len(), 1);
    }
}
