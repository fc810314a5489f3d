//! Plans tables without touching Kafka, to learn what they will need.

use std::collections::BTreeSet;

use super::plans::Bound;
use crate::config::Settings;
use crate::error::Result;
use crate::formatter::{Bindings, SchemaRequirement, TopicRequirement};
use crate::model::{Placement, Route, RouteId, Table};

#[derive(Debug, Default)]
pub struct Requirements {
    pub topics: Vec<TopicRequirement>,
    pub schemas: Vec<SchemaRequirement>,
    /// Without the marks of topics.
    pub(super) placement: Placement,
}

impl Requirements {
    /// Fails as publishing the table would, for whatever its settings get wrong.
    pub fn of(table: &Table, settings: &Settings) -> Result<Self> {
        let mut requirements = Self::default();
        let bound = Bound::new(table, settings, &mut requirements)?;
        let names: Vec<_> =
            bound.plan.routes().iter().map(|route| &*requirements.topics[route.id.0 as usize].topic).collect();
        requirements.placement = bound.placement(&names, settings);
        Ok(requirements)
    }

    /// What gives the same row another key or partition than `earlier` did.
    pub fn key_change(&self, earlier: &Self) -> Option<String> {
        super::placement::key_change(&earlier.placement, &self.placement)
    }

    /// The columns whose decimals have another scale than `earlier`.
    pub fn rescaled<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a String> {
        let differs =
            move |&(column, now): &(&String, &u8)| earlier.placement.scales.get(column).is_some_and(|was| was != now);
        self.placement.scales.iter().filter(differs).map(|(column, _)| column)
    }

    /// The topics of those tables that can be planned.
    pub fn topic_names<'a>(tables: impl IntoIterator<Item = &'a Table>, settings: &Settings) -> BTreeSet<String> {
        let all_requirements = tables.into_iter().filter_map(|table| Self::of(table, settings).ok());
        let topics = all_requirements.flat_map(|requirements| requirements.topics).map(|want| want.topic);
        let style = &settings.debezium;
        let topics = topics.chain(style.transaction_topic.clone()).chain(style.heartbeat_topic.clone());
        let topics = topics.chain(settings.schema_changes.topic.clone());
        topics.chain(settings.connector.commit_topic.clone()).chain([settings.dead_letter_topic()]).collect()
    }
}

impl Bindings for Requirements {
    fn route(&mut self, want: &TopicRequirement) -> Result<Route> {
        let id = RouteId(self.topics.len() as u32);
        self.topics.push(want.clone());
        // The topic may exist already, with any number.
        Ok(Route { id, partitions: u16::MAX.into(), compacted: want.compact })
    }

    fn schema_id(&mut self, want: &SchemaRequirement) -> Result<u32> {
        self.schemas.push(want.clone());
        Ok(0)
    }
}
