//! Finds the reader for a message's rows: by its schema if it has one, and else by its values.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value as Json;

use super::row_reader::RowReader;
use super::{connect_schema, inferred, row_schema};
use crate::error::Result;
use crate::formatter::RowSchemaHeader;
use crate::formatter::decode::{Cell, Parts};
use crate::model::{Origin, TableName, TableShape};
use crate::registry::Registry;

/// The rows that a schema describes. Only a publisher's schemas since release 0.3 name the table and its key.
struct Described {
    reader: Rc<RowReader>,
    says_all: bool,
}

/// Those of a message's key and value, if they are Avro. With each comes a number that tells it from all others.
pub struct Schemas([Option<(u64, Rc<Described>)>; 2]);

impl Schemas {
    pub fn says_all(&self) -> bool {
        self.table().is_some()
    }

    pub fn table(&self) -> Option<&TableName> {
        self.0[1]
            .as_ref()
            .filter(|(_, described)| described.says_all)
            .map(|(_, described)| &described.reader.shape.name)
    }
}

pub struct Readers {
    registry: Registry,
    keeps_marks: bool,
    avro: HashMap<u32, Option<Rc<Described>>>,
    /// By the digest of the schema that Connect's JSON carries.
    connect: HashMap<u64, Option<Rc<Described>>>,
    digests: RandomState,
    /// By schema, table and the names in the key.
    keyed: HashMap<(u64, TableName, Vec<String>), Rc<RowReader>>,
    /// For each table: the latest shape that a publisher has declared or that values have shown.
    latest: HashMap<TableName, Rc<RowReader>>,
    /// The same, for messages that have only a key.
    latest_keys: HashMap<TableName, Rc<RowReader>>,
}

fn describe(schema: &Json, keeps_marks: bool) -> Option<Rc<Described>> {
    let row = connect_schema::row_of(schema)?;
    let (reader, says_all) = match row_schema::reader(row) {
        Some(reader) => (reader, row["source_key"].is_array()),
        None => (connect_schema::reader(row, schema, keeps_marks)?, false),
    };
    Some(Rc::new(Described { reader: reader.into(), says_all }))
}

impl Readers {
    /// With `keeps_marks`, `__deleted` is a column like any other.
    pub fn new(registry: Registry, keeps_marks: bool) -> Self {
        let (avro, connect, digests, keyed, latest, latest_keys) = Default::default();
        Self { registry, keeps_marks, avro, connect, digests, keyed, latest, latest_keys }
    }

    pub fn remember(&mut self, shape: &TableShape) {
        let reader = match shape.origin {
            Origin::Source => RowReader::of_published(Arc::new(shape.clone())),
            Origin::Inferred => inferred::reader(shape.clone()),
            Origin::Connect | Origin::Raw => return,
        };
        self.latest.insert(shape.name.clone(), reader.into());
    }

    /// Fails only if the registry cannot be asked.
    pub fn schemas(&mut self, ids: [Option<u32>; 2]) -> Result<Schemas> {
        for id in ids.into_iter().flatten() {
            if !self.avro.contains_key(&id) {
                let schema = self.registry.schema(id)?.and_then(|text| serde_json::from_str(&text).ok());
                let described = schema.as_ref().and_then(|schema| describe(schema, self.keeps_marks));
                let reader =
                    described.as_ref().filter(|described| described.says_all).map(|described| &described.reader);
                self.latest.extend(reader.map(|reader| (reader.shape.name.clone(), reader.clone())));
                self.avro.insert(id, described);
            }
        }
        Ok(Schemas(ids.map(|id| Some((id?.into(), self.avro[&id?].clone()?)))))
    }

    /// That of the key, for `part` 0, or of the value.
    fn schema(&mut self, part: usize, parts: &Parts<'_>, schemas: &Schemas) -> Option<(u64, Rc<Described>)> {
        schemas.0[part].clone().or_else(|| {
            let datum = [&parts.key, &parts.value][part];
            let schema =
                datum.get("schema").filter(|schema| datum.get("payload").is_some() && schema.get("type").is_some())?;
            let digest = self.digests.hash_one(schema);
            let described = self
                .connect
                .entry(digest)
                .or_insert_with(|| describe(&serde_json::to_value(schema).ok()?, self.keeps_marks));
            Some((digest, described.clone()?))
        })
    }

    pub fn of_row(
        &mut self,
        table: &TableName,
        (cells, key): (&[Cell<'_>], &[Cell<'_>]),
        parts: &Parts<'_>,
        schemas: &Schemas,
    ) -> Result<Rc<RowReader>, String> {
        match self.schema(1, parts, schemas) {
            Some((_, described)) if described.says_all => return Ok(described.reader.clone()),
            Some((number, described)) => return Ok(self.with_key(number, &described.reader, table, key)),
            None => {}
        }
        if let Some(header) = parts.header(RowSchemaHeader::NAME) {
            let schema = header.strip_prefix(RowSchemaHeader::PREFIX).and_then(|text| serde_json::from_str(text).ok());
            let reader = schema.as_ref().and_then(row_schema::reader).ok_or("its header cdc.row_schema is damaged")?;
            if self.latest.get(table).is_none_or(|latest| latest.shape != reader.shape) {
                self.latest.insert(table.clone(), reader.into());
            }
        }
        Ok(inferred::widen(&mut self.latest, table, cells, key))
    }

    /// For a message that has only a key, or for a truncate, which has not even that.
    pub fn of_key(
        &mut self,
        table: &TableName,
        key: &[Cell<'_>],
        parts: &Parts<'_>,
        schemas: &Schemas,
    ) -> Rc<RowReader> {
        let knows_key = |reader: &&Rc<RowReader>| key.iter().all(|cell| reader.place_of(cell.name).is_some());
        let latest = self.latest.get(table).filter(knows_key).cloned();
        match (self.schema(0, parts, schemas).filter(|_| !key.is_empty()), latest) {
            (Some((number, described)), _) => self.with_key(number, &described.reader, table, key),
            (None, Some(latest)) => latest,
            (None, None) => inferred::widen(&mut self.latest_keys, table, key, key),
        }
    }

    fn with_key(&mut self, schema: u64, reader: &RowReader, table: &TableName, key: &[Cell<'_>]) -> Rc<RowReader> {
        let names = key.iter().map(|cell| cell.name.to_owned()).collect();
        let make = || Rc::new(inferred::with_key(reader.clone(), table, key));
        self.keyed.entry((schema, table.clone(), names)).or_insert_with(make).clone()
    }
}
