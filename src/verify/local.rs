//! Gives topics and schemas ids that only one table's decoder knows, so that nothing is made or registered.

use std::collections::BTreeMap;

use crate::config::TableSettings;
use crate::consumer::Decoder;
use crate::error::Result;
use crate::formatter::{Bindings, SchemaRequirement, TopicRequirement};
use crate::model::{Route, RouteId};
use crate::registry::Registry;

pub struct Local {
    pub decoder: Decoder,
    /// The table's own. A route's id is its place here.
    pub topics: Vec<TopicRequirement>,
    schemas: u32,
    partitions: BTreeMap<String, i32>,
    /// For any other topic: as few as the table's settings allow, since a truncate is formatted for each.
    fewest_partitions: i32,
}

impl Local {
    pub fn new(registry: &Registry, own: &TableSettings, partitions: BTreeMap<String, i32>) -> Self {
        let (decoder, fewest_partitions) = (Decoder::new(registry.clone()), own.partition.unwrap_or(0) + 1);
        Self { decoder, topics: Vec::new(), schemas: 0, partitions, fewest_partitions }
    }
}

impl Bindings for Local {
    fn route(&mut self, want: &TopicRequirement) -> Result<Route> {
        let known = self.topics.iter().position(|known| known.topic == want.topic);
        let id = RouteId(known.unwrap_or(self.topics.len()) as u32);
        self.topics.extend((want.table.is_some() && known.is_none()).then(|| want.clone()));
        let partitions = self.partitions.get(&want.topic).copied().unwrap_or(self.fewest_partitions);
        Ok(Route { id, partitions, compacted: want.compact })
    }

    fn schema_id(&mut self, want: &SchemaRequirement) -> Result<u32> {
        self.schemas += 1;
        self.decoder.learn(self.schemas, &want.text);
        Ok(self.schemas)
    }
}
