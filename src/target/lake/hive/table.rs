//! A table as the metastore records it. The numbers are those of the fields in Hive's `hive_metastore.thrift`.

use std::collections::HashSet;

use super::thrift::{Struct, Value};
use crate::error::{Error, Result};

const STORAGE: i16 = 7;
const PARTITION_KEYS: i16 = 8;
const TABLE_TYPE: i16 = 12;
/// Of the storage.
const COLUMNS: i16 = 1;
const LOCATION: i16 = 2;
const INPUT_FORMAT: i16 = 3;
/// Of a column.
const NAME: i16 = 1;
const TYPE: i16 = 2;

const EXTERNAL: &str = "EXTERNAL_TABLE";
/// The classes that read, write and decode the files.
const PARQUET: [&str; 3] = [
    "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
    "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
    "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
];
const AVRO: [&str; 3] = [
    "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
    "org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat",
    "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
];

#[derive(Clone, Debug, PartialEq)]
pub struct HiveTable {
    pub database: String,
    pub name: String,
    /// The URL of its folder.
    pub location: String,
    pub is_avro: bool,
    /// Each one's name and Hive type. One that is also a partition key is left out, as Hive demands.
    pub columns: Vec<(String, String)>,
    pub partition_keys: Vec<(String, String)>,
}

impl HiveTable {
    /// The names of its database and of itself, as the metastore keeps them.
    pub(super) fn names(&self) -> (String, String) {
        (self.database.to_lowercase(), self.name.to_lowercase())
    }

    pub(super) fn title(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }

    pub(super) fn check_names(&self) -> Result<()> {
        let is_plain = |name: &String| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let mut seen = HashSet::new();
        let why = if !is_plain(&self.database) || !is_plain(&self.name) {
            "its name has more than letters, digits and _".into()
        } else if let Some((name, _)) = self.columns.iter().find(|(name, _)| !seen.insert(name.to_lowercase())) {
            format!("column {name:?} differs from another only in case")
        } else if let Some((name, _)) = self.columns.iter().find(|(name, _)| name.contains([',', ':'])) {
            format!("column {name:?} has a comma or a colon in its name")
        } else {
            return Ok(());
        };
        Err(Error::stop(
            format!("Hive cannot have table {}: {why}", self.title()),
            "in a [[table]] block, give the table another name with target_table, or the column with rename",
        ))
    }

    pub(super) fn new_record(&self) -> Struct {
        let [input, output, serde] = self.classes();
        let serde = Struct::default().with(2, serde).with(3, Value::map(&[("serialization.format", "1")]));
        let storage = Struct::default()
            .with(COLUMNS, self.merged_columns(&[]))
            .with(LOCATION, &*self.location)
            .with(INPUT_FORMAT, input)
            .with(4, output)
            .with(5, false)
            .with(6, -1)
            .with(7, serde)
            .with(8, Value::texts(&[]))
            .with(9, Vec::new())
            .with(10, Value::map(&[]));
        // Or the metastore would list the folder, and note sizes that the next commit outdates.
        let parameters = Value::map(&[("EXTERNAL", "TRUE"), ("DO_NOT_UPDATE_STATS", "true")]);
        let (database, name) = self.names();
        Struct::default()
            .with(1, &*name)
            .with(2, &*database)
            .with(STORAGE, storage)
            .with(PARTITION_KEYS, self.partition_keys.iter().map(column).collect::<Vec<_>>())
            .with(9, parameters)
            .with(TABLE_TYPE, EXTERNAL)
    }

    /// The record with this table's columns, or None if it has them. Fails if it is another table's.
    pub(super) fn updated(&self, record: &Struct) -> Result<Option<Struct>> {
        let storage = self.storage_in(record)?;
        let old = storage.children(COLUMNS);
        let new = self.merged_columns(&old);
        let is_same = new.iter().eq(old);
        Ok((!is_same).then(|| record.clone().with(STORAGE, storage.clone().with(COLUMNS, new))))
    }

    /// `record` is the table's.
    pub(super) fn partition_record(&self, record: &Struct, values: &[String], location: &str) -> Result<Struct> {
        let (database, name) = self.names();
        let storage = self.storage_in(record)?.clone().with(LOCATION, location);
        let partition = Struct::default().with(1, Value::texts(values)).with(2, &*database).with(3, &*name);
        Ok(partition.with(6, storage).with(7, Value::map(&[])))
    }

    fn classes(&self) -> [&'static str; 3] {
        if self.is_avro { AVRO } else { PARQUET }
    }

    fn storage_in<'a>(&self, record: &'a Struct) -> Result<&'a Struct> {
        let keys = record.children(PARTITION_KEYS).into_iter().map(|key| key.text(NAME).to_owned());
        let how = match record.child(STORAGE) {
            Some(storage) if record.text(TABLE_TYPE) == EXTERNAL => {
                if place(storage.text(LOCATION)) != place(&self.location) {
                    format!("at {}", storage.text(LOCATION))
                } else if storage.text(INPUT_FORMAT) != self.classes()[0] {
                    "in another format".into()
                } else if !keys.eq(self.partition_keys.iter().map(|(name, _)| name.to_lowercase())) {
                    "with other partition keys".into()
                } else {
                    return Ok(storage);
                }
            }
            _ => format!("as a {}", record.text(TABLE_TYPE)),
        };
        Err(Error::stop(
            format!("the metastore has {} {how}, which is not this lake's table", self.title()),
            "drop that table, or give this one another name with target_table",
        ))
    }

    /// The metastore compares types by position, so columns keep their places, also those that the source has dropped.
    fn merged_columns(&self, old: &[&Struct]) -> Vec<Struct> {
        let mut merged: Vec<_> = old.iter().copied().cloned().collect();
        let is_key = |name: &str| self.partition_keys.iter().any(|(key, _)| key.to_lowercase() == name);
        for new in self.columns.iter().map(column).filter(|new| !is_key(new.text(NAME))) {
            match merged.iter_mut().find(|known| known.text(NAME) == new.text(NAME)) {
                Some(known) => *known = known.clone().with(TYPE, new.text(TYPE)),
                None => merged.push(new),
            }
        }
        merged
    }
}

fn column((name, hive_type): &(String, String)) -> Struct {
    Struct::default().with(NAME, &*name.to_lowercase()).with(TYPE, &**hive_type)
}

/// Hadoop writes `file:///a` as `file:/a`.
fn place(url: &str) -> Vec<&str> {
    url.split('/').filter(|part| !part.is_empty()).collect()
}
