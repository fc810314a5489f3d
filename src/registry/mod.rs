//! Gives Avro schemas their ids, and finds them again: in a Kafka topic, or in a Confluent-compatible registry.

mod built_in;
mod catalog;

use std::sync::Arc;

pub use built_in::BuiltIn;
pub use catalog::{Catalog, Version};

use crate::config::{Settings, SubjectStrategy};
use crate::error::Result;
use crate::kafka::Cluster;

pub struct Registration<'a> {
    pub topic: &'a str,
    /// Whether several tables write the topic.
    pub shared: bool,
    pub is_key: bool,
    /// With its namespace.
    pub record_name: &'a str,
    pub text: &'a str,
}

impl Registration<'_> {
    fn subject(&self, strategy: SubjectStrategy) -> String {
        let Self { topic, record_name, .. } = self;
        match strategy {
            SubjectStrategy::Topic => format!("{topic}-{}", if self.is_key { "key" } else { "value" }),
            SubjectStrategy::Record => (*record_name).into(),
            SubjectStrategy::TopicRecord => format!("{topic}-{record_name}"),
        }
    }
}

#[derive(Clone)]
pub struct Registry {
    store: Store,
    strategy: Option<SubjectStrategy>,
}

#[derive(Clone)]
enum Store {
    BuiltIn(Arc<BuiltIn>),
}

impl Registry {
    /// Connects to nothing.
    pub fn open(settings: &Settings, cluster: &Cluster) -> Result<Self> {
        let store = match &settings.registry.url {
            Some(_) => return Err(crate::error::Error::settings("registry.url is not supported yet", "remove it")),
            None => Store::BuiltIn(Arc::new(BuiltIn::new(&settings.registry.topic, cluster))),
        };
        Ok(Self { store, strategy: settings.registry.subject_strategy })
    }

    /// The schema's id. When this returns, every reader can look it up.
    pub fn register(&self, schema: &Registration) -> Result<u32> {
        match &self.store {
            Store::BuiltIn(store) => store.register(&schema.subject(self.strategy.unwrap_or_default()), schema.text),
        }
    }

    /// The text of the schema with this id, if there is one.
    pub fn schema(&self, id: u32) -> Result<Option<Arc<str>>> {
        match &self.store {
            Store::BuiltIn(store) => store.find(|catalog| catalog.schema(id).cloned()),
        }
    }
}
