//! Takes each value as the row to add, as Connect's sinks for files do. An envelope is a record like any other.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value as Json;

use super::row_reader::RowReader;
use super::{connect_schema, inferred};
use crate::config::Settings;
use crate::error::Result;
use crate::formatter::debezium::UTC_MICROS;
use crate::formatter::decode::{Cell, Datum, cells, payload};
use crate::model::{ColumnShape, Op, Origin, RowChange, TableName, TableShape, WHOLE_VALUE};
use crate::registry::Registry;

pub struct Records<'a> {
    settings: &'a Settings,
    registry: Registry,
    schema: String,
    /// By the topic and the id of an Avro schema, or the digest of one that JSON carries.
    described: HashMap<(TableName, u64), Option<Rc<RowReader>>>,
    digests: RandomState,
    inferred: HashMap<TableName, Rc<RowReader>>,
    /// For JSON files: the fields of each table that choose a folder. Beside them a row has only the whole value.
    for_folders: Option<HashMap<TableName, Vec<String>>>,
}

impl<'a> Records<'a> {
    pub fn new(settings: &'a Settings, registry: Registry, default_schema: &str) -> Self {
        let (described, digests, inferred) = Default::default();
        let for_folders = settings.writes_whole_values().then(HashMap::new);
        Self { settings, registry, schema: default_schema.into(), described, digests, inferred, for_folders }
    }

    pub fn remember(&mut self, shape: &TableShape) {
        if shape.origin == Origin::Inferred {
            self.inferred.insert(shape.name.clone(), inferred::reader(shape.clone()).into());
        }
    }

    /// `id` is that of the value's Avro schema. The inner error says why the message cannot be read.
    pub fn change(
        &mut self,
        topic: &str,
        value: &Datum<'_>,
        id: Option<u32>,
    ) -> Result<Result<Option<RowChange>, String>> {
        let (table, record) = (TableName::new(&self.schema, topic), payload(value));
        if record.is_null() {
            let cause = || "it is a tombstone, and consumer.skip_tombstones is off".into();
            return Ok(self.settings.consumer.skip_tombstones.then_some(None).ok_or_else(cause));
        }
        let (whole, mut row) = (self.for_folders.is_some().then(|| as_text(record)), cells(record, |_| None));
        let described = match &whole {
            Some(whole) => {
                let (row, wanted) = (row.get_or_insert_default(), self.folder_fields(&table));
                row.retain(|cell| wanted.iter().any(|name| name.eq_ignore_ascii_case(cell.name)));
                row.push(Cell { name: WHOLE_VALUE, value: Some(whole), exact: None });
                None
            }
            None => self.described(&table, value, id)?,
        };
        let Some(row) = row else { return Ok(Err("its value is no record of a row".into())) };
        let reader = described.unwrap_or_else(|| inferred::widen(&mut self.inferred, &table, &row, &[]));
        Ok(reader.read(&row, &[]).map(|after| {
            let (shape, after) = (reader.shape.clone(), Some(after));
            let (transaction, committed_at) = (None, None);
            Some(RowChange { shape, is_partial: false, op: Op::Insert, before: None, after, transaction, committed_at })
        }))
    }

    fn folder_fields(&mut self, table: &TableName) -> &[String] {
        let of_settings = || {
            let usual = || self.settings.target.iter().flat_map(|target| target.partition_by.clone()).collect();
            let rules: Vec<_> = self.settings.table(table).partition_by.unwrap_or_else(usual);
            rules.into_iter().map(|rule| rule.column).collect()
        };
        self.for_folders.get_or_insert_default().entry(table.clone()).or_insert_with(of_settings)
    }

    fn described(&mut self, table: &TableName, value: &Datum<'_>, id: Option<u32>) -> Result<Option<Rc<RowReader>>> {
        let carried =
            value.get("schema").filter(|schema| value.get("payload").is_some() && schema.get("type").is_some());
        let Some(number) = id.map(u64::from).or(carried.map(|schema| self.digests.hash_one(schema))) else {
            return Ok(None);
        };
        let key = (table.clone(), number);
        if !self.described.contains_key(&key) {
            let schema = match id {
                Some(id) => self.registry.schema(id)?.and_then(|text| serde_json::from_str(&text).ok()),
                None => serde_json::to_value(carried).ok(),
            };
            self.described.insert(key.clone(), schema.and_then(|schema| reader(schema, table)).map(Rc::new));
        }
        Ok(self.described[&key].clone())
    }
}

fn as_text(record: &Datum<'_>) -> Datum<'static> {
    Datum::Text(serde_json::to_string(record).expect("a datum is JSON").into())
}

fn reader(mut schema: Json, table: &TableName) -> Option<RowReader> {
    forget_other_types(&mut schema);
    let mut reader = connect_schema::reader(connect_schema::non_null(&schema), &schema, true)?;
    // Connect's own timestamp, which is the one that is left, counts from 1970 in UTC.
    for column in &mut Arc::make_mut(&mut reader.shape).columns {
        *column = ColumnShape::new(&column.name, &column.sql_type.replace("timestamp(3) without", "timestamp(3) with"));
    }
    Some(inferred::with_key(reader, table, &[]))
}

/// The sinks know neither Debezium's types nor Avro's microseconds, and write the number or the text that is there.
fn forget_other_types(schema: &mut Json) {
    let is_name = |key: &str, text: &Json| match (key, text.as_str()) {
        ("name" | "connect.name", Some(name)) => name.starts_with("io.debezium.") || name == UTC_MICROS,
        ("logicalType", Some(name)) => name.ends_with("-micros"),
        _ => false,
    };
    match schema {
        Json::Object(members) => {
            members.retain(|key, text| !is_name(key, text));
            members.values_mut().for_each(forget_other_types);
        }
        Json::Array(items) => items.iter_mut().for_each(forget_other_types),
        _ => {}
    }
}
