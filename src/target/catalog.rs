//! What it takes to fit a target's tables to the source's, whether they are in a database or in a lake.

use super::state::{Store, TableRecord};
use super::{Alteration, Refusal, Session, TargetTable, Traits};
use crate::config::TopicPattern;
use crate::error::{Error, Result};
use crate::model::{TableName, TableShape};

/// The methods that `Session` has too do the same as there.
pub trait Catalog {
    fn traits(&self) -> &Traits;

    fn describe(&mut self, name: &TableName) -> Result<Option<TargetTable>>;

    fn require_rights(&mut self, name: &TableName, exists: bool) -> Result<()>;

    /// Fails if another target writes the topic into the table.
    fn require_sole_writer(&mut self, table: &TableName, topic: &str) -> Result<()>;

    fn column_types(&mut self, shape: &TableShape, create: bool) -> Result<Vec<String>>;

    fn create(&mut self, shape: &TableShape, types: &[String]) -> Result<()>;

    fn alter(&mut self, table: &TargetTable, alteration: &Alteration) -> Result<Result<(), Refusal>>;

    /// What a person does to give the table this column.
    fn how_to_add(&self, table: &TableName, column: &str, sql_type: &str) -> String;

    /// It is stored with the DDL that has been run.
    fn save_record(&mut self, record: &TableRecord) -> Result<()>;

    /// Raises a lasting warning.
    fn warn(&mut self, subject: &str, cause: &str) -> Result<()>;
}

pub struct SqlCatalog<'a> {
    pub session: &'a mut dyn Session,
    /// None if no target has run in the database. Then the catalog can only be read.
    pub store: Option<&'a Store>,
}

impl Catalog for SqlCatalog<'_> {
    fn traits(&self) -> &Traits {
        self.session.traits()
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<TargetTable>> {
        self.session.describe(name)
    }

    fn require_rights(&mut self, name: &TableName, exists: bool) -> Result<()> {
        self.session.require_rights(name, exists)
    }

    fn require_sole_writer(&mut self, table: &TableName, topic: &str) -> Result<()> {
        let Some(store) = self.store else { return Ok(()) };
        let others = store.others_records(self.session, table)?;
        for (other, _) in others.iter().filter(|(_, record)| record.topics.contains(topic)) {
            let patterns = store.states(self.session)?.remove(other).unwrap_or_default().topics;
            if patterns.into_iter().filter_map(|text| TopicPattern::try_from(text).ok()).any(|it| it.matches(topic)) {
                return Err(Error::stop(
                    format!("target {other} writes topic {topic} into table {table} too"),
                    "take the topic out of one's consumer.topics and start that one once, or run `cdcPublisher teardown` for it",
                ));
            }
        }
        Ok(())
    }

    fn column_types(&mut self, shape: &TableShape, create: bool) -> Result<Vec<String>> {
        self.session.column_types(shape, create)
    }

    fn create(&mut self, shape: &TableShape, types: &[String]) -> Result<()> {
        self.session.create(shape, types)
    }

    fn alter(&mut self, table: &TargetTable, alteration: &Alteration) -> Result<Result<(), Refusal>> {
        self.session.alter(table, alteration)
    }

    fn how_to_add(&self, table: &TableName, column: &str, sql_type: &str) -> String {
        format!("ALTER TABLE {} ADD {} {sql_type};", self.session.table_sql(table), self.session.identifier(column))
    }

    fn save_record(&mut self, record: &TableRecord) -> Result<()> {
        let store = self.store.expect("a writer has made the store");
        store.save(self.session, &[store.record_entry(record)])
    }

    fn warn(&mut self, subject: &str, cause: &str) -> Result<()> {
        let store = self.store.expect("a writer has made the store");
        store.save(self.session, &[store.warning_entry(subject, cause)])
    }
}
