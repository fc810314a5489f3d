//! Which topics a target reads, and where it takes each partition up.
//!
//! Invariant: reading goes on at the stored offset of the very same topic. Anything else is a gap, which is never passed in
//! silence.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::config::{Consumer, OnGap};
use crate::error::{Error, Result};
use crate::kafka::{Cluster, Group, Isolation, Place, TopicInfo};
use crate::model::{Offsets, Partition, Progress};

/// Where a partition is taken up.
pub struct Start {
    pub partition: Partition,
    pub progress: Progress,
    /// What was or may have been lost before that.
    pub gap: Option<String>,
}

/// The topics that the settings choose, each with its number of partitions.
pub fn chosen(listed: &BTreeMap<String, i32>, consumer: &Consumer) -> BTreeMap<String, i32> {
    let is_table = |topic: &str| !topic.ends_with(".dead-letter") && !topic.ends_with(".schema-changes");
    let topics = listed.iter().filter(|(topic, _)| consumer.has_topic(topic) && is_table(topic));
    topics.map(|(topic, &count)| (topic.clone(), count)).collect()
}

pub fn partitions(topics: &BTreeMap<String, i32>) -> Vec<(&str, i32)> {
    topics.iter().flat_map(|(topic, &count)| (0..count).map(move |number| (topic.as_str(), number))).collect()
}

fn describe(cluster: &Cluster, partitions: &[(&str, i32)]) -> Result<HashMap<String, TopicInfo>> {
    let mut names: Vec<_> = partitions.iter().map(|&(topic, _)| topic).collect();
    names.dedup();
    let found = cluster.describe(&names)?.into_iter().zip(names);
    let entry = |(info, name): (Option<_>, &str)| {
        Ok((name.to_owned(), info.ok_or_else(|| Error::retry(format!("topic {name} has just been deleted")))?))
    };
    found.map(entry).collect()
}

/// The offsets of `place` in all chosen topics.
pub fn offsets_at(cluster: &Cluster, consumer: &Consumer, place: Place) -> Result<Offsets> {
    let topics = chosen(&cluster.list()?, consumer);
    let partitions = partitions(&topics);
    let (infos, offsets) =
        (describe(cluster, &partitions)?, cluster.offsets(&partitions, place, Isolation::Committed)?);
    let entry = |((topic, number), next): ((&str, i32), i64)| {
        ((topic.to_owned(), number), (Progress { next, position: None }, infos[topic].id.clone()))
    };
    Ok(partitions.into_iter().zip(offsets).map(entry).collect())
}

/// Those that the group `consumer.take_over` has in the chosen topics.
pub fn offsets_of_predecessor(cluster: &Cluster, consumer: &Consumer) -> Result<Offsets> {
    let Some(name) = &consumer.take_over else { return Ok(Offsets::new()) };
    let (group, topics) = (Group::new(cluster, name)?, chosen(&cluster.list()?, consumer));
    if group.has_members(name)? {
        return Err(Error::stop(
            format!("consumer group {name} still has members, so the sink that this target takes over from is running"),
            "stop that connector, and start again; a paused one stays in its group",
        ));
    }
    let partitions = partitions(&topics);
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    let (infos, offsets) = (describe(cluster, &partitions)?, group.committed(&partitions)?);
    let entry = |((topic, number), next): ((&str, i32), Option<i64>)| {
        Some(((topic.to_owned(), number), (Progress { next: next?, position: None }, infos[topic].id.clone())))
    };
    let found: Offsets = partitions.into_iter().zip(offsets).filter_map(entry).collect();
    if !found.is_empty() {
        tracing::info!("going on from the offsets of consumer group {name} in {} partition(s)", found.len());
    }
    Ok(found)
}

/// `away` is the time since the target had last read all that there was.
pub fn starts(
    cluster: &Cluster,
    partitions: &[(&str, i32)],
    (stored, away): (&Offsets, Duration),
    on_gap: OnGap,
) -> Result<Vec<Start>> {
    let infos = describe(cluster, partitions)?;
    let firsts = cluster.offsets(partitions, Place::Earliest, Isolation::Uncommitted)?;
    let ends = cluster.offsets(partitions, Place::Latest, Isolation::Uncommitted)?;
    let start = |((&(topic, number), first), end): ((&(&str, i32), i64), i64)| {
        let info = &infos[topic];
        let partition = Partition { topic: topic.into(), number, topic_id: info.id.clone() };
        let anew = Progress { next: first, position: None };
        let Some((progress, id)) = stored.get(&(topic.to_owned(), number)) else {
            let gap = (first > 0 && !info.compacted)
                .then(|| format!("retention had removed the first messages of topic {topic} when it was taken up"));
            return Ok(Start { partition, progress: anew, gap });
        };
        let cause = if id.as_ref().zip(info.id.as_ref()).is_some_and(|(then, now)| then != now) || progress.next > end {
            format!("topic {topic} has been deleted and made again, or has lost its end, since it was last read")
        } else if progress.next < first {
            format!(
                "retention has removed offsets {} to {} of partition {number} of topic {topic} unread",
                progress.next,
                first - 1
            )
        } else {
            let gap = (progress.next < end && info.compacted && away > tombstone_life(info)).then(|| {
                format!("topic {topic} was not read for longer than its delete.retention.ms, so deletes may be missing")
            });
            return Ok(Start { partition, progress: *progress, gap });
        };
        if on_gap == OnGap::Continue {
            return Ok(Start { partition, progress: anew, gap: Some(cause) });
        }
        Err(Error::stop(
            format!("there is a gap in what this target reads: {cause}"),
            "go on with `cdcPublisher checkpoint reset --from earliest`, or with consumer.on_gap = \"continue\"; then mend \
             the tables with `cdcPublisher verify --source PUBLISHER.toml --repair`",
        ))
    };
    partitions.iter().zip(firsts).zip(ends).map(start).collect()
}

fn tombstone_life(topic: &TopicInfo) -> Duration {
    let millis = topic.config.get("delete.retention.ms").and_then(|millis| millis.parse().ok());
    millis.map_or(Duration::from_secs(86_400), Duration::from_millis)
}
