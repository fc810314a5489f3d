//! Gives Avro schemas their ids, and finds them again: in a Kafka topic, or in a Confluent-compatible registry.

mod apicurio;
mod built_in;
mod catalog;
mod client;
mod connection;
pub mod difference;
mod login;
mod outside;

use std::collections::BTreeMap;
use std::sync::Arc;

use apicurio::Apicurio;
pub use built_in::{BuiltIn, Registered};
pub use catalog::{Catalog, Version};
use client::Client;
pub use difference::all_changes;
use outside::Outside;

use crate::config::{self, Retry, SubjectStrategy};
use crate::error::Result;
use crate::kafka::Cluster;
use crate::stats::Stats;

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
    Outside(Arc<Outside>),
    Apicurio(Arc<Apicurio>),
}

impl Registry {
    /// Connects to nothing.
    pub fn open(settings: &config::Registry, retry: &Retry, cluster: &Cluster) -> Result<Self> {
        let store = match (&settings.url, settings.apicurio) {
            (Some(_), Some(ids)) => {
                Store::Apicurio(Arc::new(Apicurio::new(Client::new(settings, retry, cluster)?, ids)))
            }
            (Some(url), None) => Store::Outside(Arc::new(Outside::new(url, Client::new(settings, retry, cluster)?))),
            (None, _) => Store::BuiltIn(Arc::new(BuiltIn::new(&settings.topic, cluster))),
        };
        Ok(Self { store, strategy: settings.subject_strategy })
    }

    /// For one that has just been opened, and will only `register`. `status` says when that waits for an outside registry.
    pub fn for_publishing(self, stats: &Arc<Stats>) -> Self {
        match &self.store {
            Store::BuiltIn(store) => store.drop_texts(),
            Store::Outside(store) => store.report_to(stats),
            Store::Apicurio(store) => store.client.report_to(stats),
        }
        self
    }

    /// The schema's id. When this returns, every reader can look it up.
    pub fn register(&self, schema: &Registration) -> Result<u32> {
        match &self.store {
            Store::BuiltIn(store) => store.register(&schema.subject(self.strategy.unwrap_or_default()), schema.text),
            Store::Outside(store) => store.register(&self.for_outside(schema)),
            Store::Apicurio(store) => store.register(schema.subject(self.strategy.unwrap_or_default()), schema.text),
        }
    }

    /// Stores nothing. Gives the error that `register` would give for this schema, or else whether the schema is known
    /// to be registered. The outer error is a fault of the registry as a whole.
    pub fn dry_run(&self, schema: &Registration) -> Result<Result<bool>> {
        match &self.store {
            Store::BuiltIn(_) | Store::Apicurio(_) => Ok(Ok(false)),
            Store::Outside(store) => store.dry_run(&self.for_outside(schema)),
        }
    }

    /// Tries an outside registry's address and login, by asking for a subject that need not exist.
    pub fn reach(&self, subject: &str) -> Result<()> {
        match &self.store {
            Store::BuiltIn(_) => Ok(()),
            Store::Outside(store) => store.reach(subject),
            Store::Apicurio(store) => store.reach(),
        }
    }

    fn for_outside<'a>(&self, schema: &Registration<'a>) -> outside::Schema<'a> {
        // Under one subject, a registry would take a second table for a change of the first, and refuse it.
        let suitable = if schema.shared { SubjectStrategy::TopicRecord } else { SubjectStrategy::Topic };
        let strategy = self.strategy.unwrap_or(suitable);
        let mixes_tables = schema.shared && strategy == SubjectStrategy::Topic;
        outside::Schema { subject: schema.subject(strategy), text: schema.text, mixes_tables }
    }

    /// For each topic, its values' schemas, oldest first. An outside registry gives none.
    pub fn histories(&self, topics: Vec<String>) -> Result<BTreeMap<String, Vec<Registered>>> {
        match &self.store {
            Store::BuiltIn(store) => store.histories(topics),
            Store::Outside(_) | Store::Apicurio(_) => Ok(topics.into_iter().map(|topic| (topic, Vec::new())).collect()),
        }
    }

    /// The text of the schema with this id, if there is one.
    pub fn schema(&self, id: u32) -> Result<Option<Arc<str>>> {
        match &self.store {
            Store::BuiltIn(store) => store.find(|catalog| catalog.schema(id).cloned()),
            Store::Outside(store) => store.schema(id),
            Store::Apicurio(store) => store.schema(id),
        }
    }
}
