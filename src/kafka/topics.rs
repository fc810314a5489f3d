//! Describes, creates, lists and deletes topics.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::{self, ByTopic};
use super::faults::Fault;
use super::{Cluster, TIMEOUT, TopicSpec};
use crate::error::Result;

/// Topics a request, so that neither an answer's size nor the time it takes grows with the number of tables.
const DESCRIBE_BATCH: usize = 200;
const CHANGE_BATCH: usize = 100;
/// The brokers touch their disks for each partition that is made or removed.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);

/// The settings that `TopicInfo::config` holds.
const KEPT_CONFIG: &[&str] = &[
    "cleanup.policy",
    "delete.retention.ms",
    "max.message.bytes",
    "min.cleanable.dirty.ratio",
    "min.insync.replicas",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.ms",
];

/// Kafka's own default, for brokers that do not tell theirs.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    pub name: String,
    /// Differs when the topic is deleted and made again. Old brokers have none.
    pub id: Option<String>,
    pub partitions: i32,
    /// The brokers that hold the first partition.
    pub replicas: Vec<i32>,
    pub max_message_bytes: usize,
    pub compacted: bool,
    pub config: BTreeMap<String, String>,
}

/// The topics that exist, each with whether all its partitions have leaders.
type Found = HashMap<String, (TopicInfo, bool)>;

impl Cluster {
    /// An entry for each name, which is None if there is no such topic.
    pub fn describe(&self, names: &[&str]) -> Result<Vec<Option<TopicInfo>>> {
        let mut found = Found::new();
        let distinct: Vec<_> = BTreeSet::from_iter(names.iter().copied()).into_iter().collect();
        for batch in distinct.chunks(DESCRIBE_BATCH) {
            found.extend(self.settled(|| self.look_up(batch))?);
        }
        Ok(names.iter().map(|name| found.get(*name).map(|(info, _)| info.clone())).collect())
    }

    fn look_up(&self, names: &[&str]) -> Result<Result<Found, (String, Fault)>> {
        let asked: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let mut layouts = HashMap::new();
        for (name, layout) in self.ask_about(TIMEOUT, move |client| admin::layouts(client, &asked, TIMEOUT))? {
            match layout {
                Ok(layout) => drop(layouts.insert(name, layout)),
                Err(fault) if fault.code == Code::UnknownTopicOrPartition => {}
                Err(fault) => return Ok(Err((name, fault.needing("any right")))),
            }
        }
        let mut found = Found::new();
        if layouts.is_empty() {
            return Ok(Ok(found));
        }
        let asked: Vec<_> = layouts.keys().cloned().collect();
        for (name, config) in
            self.ask_about(TIMEOUT, move |client| admin::configs(client, admin::TOPIC, &asked, KEPT_CONFIG, TIMEOUT))?
        {
            let config = match config {
                Ok(config) => config,
                Err(fault) => return Ok(Err((name, fault.needing("DescribeConfigs")))),
            };
            let Some(layout) = layouts.remove(&name) else { continue };
            let limit = config.get("max.message.bytes").and_then(|bytes| bytes.parse().ok());
            let info = TopicInfo {
                name: name.clone(),
                id: layout.id,
                partitions: layout.partitions,
                replicas: layout.replicas,
                max_message_bytes: limit.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES),
                compacted: config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
                config,
            };
            found.insert(name, (info, layout.has_leaders));
        }
        Ok(layouts.into_keys().next().map_or(Ok(found), |name| Err((name, Fault::new(Code::UnknownTopic)))))
    }

    /// Fails as `create` would, for a right, a policy or a setting, and makes nothing.
    pub fn try_creating(&self, specs: &[TopicSpec]) -> Result<()> {
        specs.chunks(CHANGE_BATCH).map(<[TopicSpec]>::to_vec).try_for_each(|asked| {
            let judged = self.ask_about(TIMEOUT, move |client| admin::create(client, &asked, true, TIMEOUT))?;
            self.all_done(judged, "creating", "Create", Code::TopicAlreadyExists)
        })
    }

    /// Makes the topics that are missing, and describes all of them once they can be written.
    pub fn create(&self, specs: &[TopicSpec]) -> Result<Vec<TopicInfo>> {
        let distinct: BTreeMap<_, _> = specs.iter().rev().map(|spec| (spec.name.as_str(), spec)).collect();
        let distinct: Vec<_> = distinct.into_values().collect();
        let mut found = Found::new();
        for batch in distinct.chunks(CHANGE_BATCH) {
            let names: Vec<_> = batch.iter().map(|spec| spec.name.as_str()).collect();
            let mut missing: Vec<_> = batch.iter().map(|&spec| spec.clone()).collect();
            found.extend(self.settled(|| {
                // More than once, because a topic that is still being deleted is said to exist, and then vanishes.
                let asked = std::mem::take(&mut missing);
                if !asked.is_empty() {
                    let made = self.ask_about(CHANGE_TIMEOUT, move |client| {
                        admin::create(client, &asked, false, CHANGE_TIMEOUT)
                    })?;
                    self.all_done(made, "creating", "Create", Code::TopicAlreadyExists)?;
                }
                Ok(self.look_up(&names)?.and_then(|found| {
                    missing
                        .extend(batch.iter().filter(|spec| !found.contains_key(&spec.name)).map(|&spec| spec.clone()));
                    match names.iter().find(|&&name| !found.get(name).is_some_and(|(_, has_leaders)| *has_leaders)) {
                        Some(&name) => Err((name.to_owned(), Fault::new(Code::LeaderNotAvailable))),
                        None => Ok(found),
                    }
                }))
            })?);
        }
        Ok(specs.iter().map(|spec| found[&spec.name].0.clone()).collect())
    }

    /// A topic that does not exist is no error.
    pub fn delete(&self, names: &[&str]) -> Result<()> {
        let distinct: Vec<_> = BTreeSet::from_iter(names.iter().map(|&name| name.to_owned())).into_iter().collect();
        distinct.chunks(CHANGE_BATCH).map(<[String]>::to_vec).try_for_each(|asked| {
            let gone = self.ask_about(CHANGE_TIMEOUT, move |client| admin::delete(client, &asked, CHANGE_TIMEOUT))?;
            self.all_done(gone, "deleting", "Delete", Code::UnknownTopicOrPartition)
        })
    }

    /// Every topic that this user may see, with its number of partitions.
    pub fn list(&self) -> Result<BTreeMap<String, i32>> {
        self.ask_about(TIMEOUT, |client| match client.inner().fetch_metadata(None, TIMEOUT) {
            Ok(all) => {
                Ok(all.topics().iter().map(|topic| (topic.name().into(), topic.partitions().len() as i32)).collect())
            }
            Err(error) => Err(Fault::new(error.rdkafka_error_code().unwrap_or(Code::Fail))),
        })
    }

    fn all_done(&self, outcomes: ByTopic<()>, doing: &str, right: &str, harmless: Code) -> Result<()> {
        outcomes.into_iter().try_for_each(|(name, outcome)| match outcome {
            Err(fault) if fault.code != harmless => Err(self
                .judge(&fault.needing(right), self.admin()?.client_errors())
                .context(format_args!("{doing} topic {name}"))),
            _ => Ok(()),
        })
    }
}
