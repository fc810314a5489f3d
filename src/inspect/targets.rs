//! How far the targets of a publisher have come, by the offsets that they copy to their consumer groups.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::config::Settings;
use crate::error::Result;
use crate::kafka::{Cluster, Isolation, Place};

/// That of `consumer.group`'s default.
const PREFIX: &str = "cdc.";

#[derive(Clone, Serialize)]
pub struct Follower {
    pub name: String,
    pub topics: usize,
    /// Each transaction's marker counts as one.
    pub messages_behind: i64,
    #[serde(skip)]
    pub offsets: BTreeMap<(String, i32), i64>,
}

pub fn list(settings: &Settings, cluster: &Cluster) -> Result<Vec<Follower>> {
    let (own, mut all) = (super::messages::topics(settings, cluster)?, Vec::new());
    for group in cluster.groups()? {
        let Some(name) = group.strip_prefix(PREFIX) else { continue };
        let Some(mut offsets) = cluster.group_offsets(&group)? else { continue };
        offsets.retain(|(topic, partition), _| own.get(topic).is_some_and(|count| partition < count));
        let partitions: Vec<_> = offsets.keys().map(|(topic, partition)| (&**topic, *partition)).collect();
        let ends = cluster.offsets(&partitions, Place::Latest, Isolation::Committed)?;
        let messages_behind = ends.iter().zip(offsets.values()).map(|(end, next)| (end - next).max(0)).sum();
        let topics = partitions.chunk_by(|one, other| one.0 == other.0).count();
        all.extend((topics > 0).then(|| Follower { name: name.into(), topics, messages_behind, offsets }));
    }
    all.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(all)
}
