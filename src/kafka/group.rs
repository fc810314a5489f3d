//! Copies offsets to a consumer group, where lag monitors look for them, and reads those of groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::client::Client;
use super::{Cluster, TIMEOUT, admin};
use crate::error::Result;

pub struct Group {
    cluster: Cluster,
    client: Arc<Client>,
}

impl Group {
    pub fn new(cluster: &Cluster, name: &str) -> Result<Self> {
        Ok(Self { cluster: cluster.clone(), client: Arc::new(cluster.group_client(name)?) })
    }

    /// Whether a consumer is in the group of this name.
    pub fn has_members(&self, name: &str) -> Result<bool> {
        let name = name.to_owned();
        self.call(move |client| {
            let list = client.inner().fetch_group_list(Some(&name), TIMEOUT)?;
            Ok(list.groups().iter().any(|group| !matches!(group.state(), "Empty" | "Dead" | "")))
        })
    }

    /// For each partition, the offset to read next, if the group has one.
    pub fn committed(&self, partitions: &[(&str, i32)]) -> Result<Vec<Option<i64>>> {
        let mut list = TopicPartitionList::with_capacity(partitions.len());
        partitions.iter().for_each(|&(topic, number)| _ = list.add_partition(topic, number));
        self.call(move |client| {
            let found = client.inner().committed_offsets(list, TIMEOUT)?;
            let next = |offset: Offset| offset.to_raw().filter(|&next| next >= 0);
            found.elements().iter().map(|it| it.error().map(|()| next(it.offset()))).collect()
        })
    }

    /// Takes topics and partitions, each with the offset to read next.
    pub fn commit(&self, offsets: Vec<(String, i32, i64)>) -> Result<()> {
        self.call(move |client| {
            let mut list = TopicPartitionList::with_capacity(offsets.len());
            for (topic, partition, next) in offsets {
                list.add_partition_offset(&topic, partition, Offset::Offset(next))?;
            }
            client.inner().commit(&list, CommitMode::Sync)
        })
    }

    fn call<T: Send + 'static>(&self, call: impl FnOnce(&Client) -> KafkaResult<T> + Send + 'static) -> Result<T> {
        let client = self.client.clone();
        let outcome = self.cluster.interruptible(move || call(&client))?;
        let client_errors = self.client.client_errors();
        outcome.map_err(|error| self.cluster.explain(&error, client_errors))
    }
}

impl Cluster {
    /// Those that this user may see.
    pub fn groups(&self) -> Result<Vec<String>> {
        self.ask_about(TIMEOUT, |client| admin::groups(client, TIMEOUT))
    }

    /// By topic and partition. None if the brokers do not give them.
    pub fn group_offsets(&self, group: &str) -> Result<Option<BTreeMap<(String, i32), i64>>> {
        let group = group.to_owned();
        self.ask(TIMEOUT, move |client| admin::group_offsets(client, &group, TIMEOUT).ok())
    }
}
