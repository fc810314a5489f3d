//! Reads the selected topics side by side: up to where they end now, or on and on.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::Selection;
use super::selection::Verdict;
use crate::cancel::TICK;
use crate::error::{Error, Kind, Result};
use crate::kafka::{Cluster, Isolation, Place, Record, Scan};

const LOOK_FOR_TOPICS_EVERY: Duration = Duration::from_secs(1);

pub enum ReadEvent<'a, 'c> {
    /// The places to start from are fixed, in this many topics.
    Started {
        topics: usize,
    },
    Record(&'a Record<'c>),
    /// Nothing is waiting to be read just now.
    Pause,
}

/// Only committed records are read, each partition in its order. Without `until`, it follows the topics.
pub fn walk(
    cluster: &Cluster,
    selection: &Selection,
    (from, until): (Place, Option<Place>),
    mut visit: impl FnMut(ReadEvent) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (listed, follow) = (cluster.list()?, until.is_none());
    if let Some(pattern) = selection.unmatched(listed.keys()).filter(|_| !follow) {
        return Err(Error::stop(
            format!("no topic matches {pattern}"),
            "correct the name, or wait for it with --follow",
        ));
    }
    let mut reader =
        if follow { cluster.follower(Isolation::Committed)? } else { cluster.reader(Isolation::Committed)? };
    let mut walk = Walk { cluster, selection, until, scan: reader.scan(), partitions: BTreeMap::new(), away: false };
    walk.take_on(&listed, from).or_else(|error| {
        // A topic may have been deleted since it was listed.
        let again = cluster.list()?;
        if listed.keys().all(|topic| again.contains_key(topic)) { Err(error) } else { walk.take_on(&again, from) }
    })?;
    let mut flow = visit(ReadEvent::Started { topics: walk.partitions.len() })?;
    let (mut looked, mut wait) = (Instant::now(), Duration::ZERO);
    while flow.is_continue() && (follow || !walk.scan.is_done()) {
        let record = walk.scan.next(wait)?;
        wait = if record.is_some() { Duration::ZERO } else { TICK };
        match record.as_ref().map(|record| (record, selection.judge(record))) {
            Some((record, Verdict::Take)) => flow = visit(ReadEvent::Record(record))?,
            Some((record, Verdict::Leave)) => walk.scan.remove(record.topic(), record.partition()),
            Some((_, Verdict::Skip)) => {}
            None => flow = visit(ReadEvent::Pause)?,
        }
        if looked.elapsed() >= LOOK_FOR_TOPICS_EVERY && (follow || record.is_none()) {
            // All that a new partition holds was written after the start.
            walk.look_again(if from == Place::Latest { Place::Earliest } else { from })?;
            looked = Instant::now();
        }
    }
    Ok(())
}

struct Walk<'a> {
    cluster: &'a Cluster,
    selection: &'a Selection,
    until: Option<Place>,
    scan: Scan<'a>,
    /// How many partitions of each topic have been taken on.
    partitions: BTreeMap<String, i32>,
    away: bool,
}

impl Walk<'_> {
    fn take_on(&mut self, listed: &BTreeMap<String, i32>, from: Place) -> Result<()> {
        let mut new = Vec::new();
        for (topic, &count) in listed {
            let known = self.partitions.get(topic).copied().unwrap_or(0);
            if known < count && self.selection.has_topic(topic) {
                new.extend((known..count).map(|partition| (topic.as_str(), partition)));
            }
        }
        let offsets = |place| self.cluster.offsets(&new, place, Isolation::Committed);
        let starts = offsets(from)?;
        let ends = self.until.map(offsets).transpose()?.unwrap_or_default();
        for (index, &(topic, partition)) in new.iter().enumerate() {
            self.scan.add(topic, partition, starts[index], ends.get(index).copied())?;
            self.partitions.insert(topic.into(), partition + 1);
        }
        Ok(())
    }

    /// Lets go of deleted topics, and takes on new ones if it follows. An outage is waited out.
    fn look_again(&mut self, from: Place) -> Result<()> {
        let outcome = self.cluster.list().and_then(|listed| {
            for (topic, count) in self.partitions.clone() {
                // A second opinion, since one broker's list can lag behind another's.
                if !listed.contains_key(&topic) && self.cluster.describe(&[&topic])? == [None] {
                    tracing::warn!("topic {topic} has been deleted");
                    (0..count).for_each(|partition| self.scan.remove(&topic, partition));
                    self.partitions.remove(&topic);
                }
            }
            if self.until.is_none() { self.take_on(&listed, from) } else { Ok(()) }
        });
        let was_away = std::mem::replace(&mut self.away, outcome.is_err());
        match outcome {
            Err(error) if error.kind != Kind::Retry => return Err(error),
            Err(error) if !was_away => tracing::warn!("{}; waiting", error.cause),
            _ => {}
        }
        Ok(())
    }
}
