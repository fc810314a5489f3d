//! The schemas that each topic has had, and what changed from one to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::registry::{Registry, all_changes};
use crate::stats::Stats;

#[derive(Serialize)]
pub struct History {
    pub topic: String,
    /// Set if the topic has several, as one that tables share does.
    pub record: Option<String>,
    /// Oldest first.
    pub versions: Vec<Version>,
}

#[derive(Serialize)]
pub struct Version {
    pub id: u32,
    /// When it was registered, if the registry knows.
    pub at: Option<Timestamp>,
    /// From the version before.
    pub changes: Vec<String>,
    pub text: Arc<str>,
}

/// Those of `topics` that have a schema, with the latest change first. Of an outside registry, only the schemas that have been used
/// since the start are known.
pub fn list(
    topics: impl Iterator<Item = String>,
    registry: &Registry,
    stats: &Stats,
    most: usize,
) -> Result<(Vec<History>, usize)> {
    let mut all: BTreeMap<_, _> = registry.histories(topics.collect())?;
    let version = |(id, at, text)| Version { id, at, changes: Vec::new(), text };
    for used in stats.schemas() {
        let known = all.get_mut(&used.topic).filter(|known| known.iter().all(|(id, ..)| *id != used.id));
        known.into_iter().for_each(|known| known.push((used.id, None, used.text.as_str().into())));
    }
    let mut histories = Vec::new();
    for (topic, known) in all {
        let mut records = BTreeMap::<_, Vec<_>>::new();
        known.into_iter().for_each(|it| records.entry(record_name(&it.2)).or_default().push(version(it)));
        let is_shared = records.len() > 1;
        let history = |(record, versions): (Option<_>, _)| History {
            topic: topic.clone(),
            record: record.filter(|_| is_shared),
            versions,
        };
        histories.extend(records.into_iter().map(history));
    }
    histories.sort_by_key(|it| std::cmp::Reverse(it.versions[1..].last().map(|version| version.at)));
    let count = histories.len();
    histories.truncate(most);
    for History { versions, .. } in &mut histories {
        for place in 1..versions.len() {
            versions[place].changes = all_changes(&versions[place - 1].text, &versions[place].text).unwrap_or_default();
        }
    }
    Ok((histories, count))
}

fn record_name(schema: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        namespace: Option<String>,
        name: String,
    }
    let Named { namespace, name } = serde_json::from_str(schema).ok()?;
    Some(namespace.map_or(name.clone(), |namespace| format!("{namespace}.{name}")))
}
