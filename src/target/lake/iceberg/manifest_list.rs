//! A snapshot's list of manifests, in Avro. Pure.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::decoded::{self, Decoded};
use crate::error::Result;
use crate::target::lake::avro::{self, Container};

#[derive(Clone)]
pub struct Manifest {
    pub url: Arc<str>,
    pub length: i64,
    pub spec: i32,
    pub has_deletes: bool,
    pub sequence: i64,
    pub lowest_sequence: i64,
    pub snapshot: i64,
    /// By the entries' status: existing, added, deleted.
    pub files: [i64; 3],
    pub rows: [i64; 3],
    /// The bounds of its partitions, encoded.
    pub summaries: Vec<u8>,
    pub first_row_id: Option<i64>,
}

impl Manifest {
    pub fn live_files(&self) -> i64 {
        self.files[0] + self.files[1]
    }
}

pub fn required(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

pub fn optional(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

pub fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub fn summary(out: &mut Vec<u8>, has_null: bool, has_nan: Option<bool>, bounds: [Option<&[u8]>; 2]) {
    out.push(has_null.into());
    avro::optional(out, has_nan, |out, it| out.push(it.into()));
    bounds.into_iter().for_each(|bound| avro::optional(out, bound, avro::bytes));
}

fn schema(version: i64) -> Json {
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", json!({"type": "array", "items": record("r508", summary), "element-id": 508})),
    ];
    fields.extend((version > 2).then(|| optional(520, "first_row_id", "long")));
    record("manifest_file", fields)
}

pub fn write(manifests: &[Manifest], version: i64, metadata: &[(&str, String)]) -> Vec<u8> {
    let all = || {
        let mut file = Container::new(Vec::new(), &schema(version), metadata)?;
        for it in manifests {
            file.push(|out| {
                avro::bytes(out, it.url.as_bytes());
                let head =
                    [it.length, it.spec.into(), it.has_deletes.into(), it.sequence, it.lowest_sequence, it.snapshot];
                let counts =
                    [it.files, it.rows].into_iter().flat_map(|[existing, added, deleted]| [added, existing, deleted]);
                head.into_iter().chain(counts).for_each(|number| avro::long(out, number));
                out.extend_from_slice(&it.summaries);
                if version > 2 {
                    avro::optional(out, it.first_row_id, avro::long);
                }
            })?;
        }
        file.finish()
    };
    all().expect("it is written to memory").0
}

pub fn read(url: &str, bytes: &[u8]) -> Result<Vec<Manifest>> {
    decoded::each(url, bytes, |it| {
        let long = |name: &str| it.get(name).long();
        let counts = |of: &str| {
            // Iceberg's own library wrote `added_data_files_count` until release 1.4.
            let count = |status| long(&format!("{status}_{of}_count")).or(long(&format!("{status}_data_{of}_count")));
            Some([count("existing")?, count("added")?, count("deleted")?])
        };
        let one = |out: &mut Vec<u8>, field: Decoded<'_>| {
            let [has_null, has_nan] =
                ["contains_null", "contains_nan"].map(|name| field.get(name).long().map(|it| it != 0));
            summary(
                out,
                has_null.unwrap_or(true),
                has_nan,
                ["lower_bound", "upper_bound"].map(|name| field.get(name).bytes()),
            );
        };
        let mut summaries = Vec::new();
        avro::optional(&mut summaries, it.get("partitions").items(), |out, fields| avro::list(out, fields, one));
        Some(Manifest {
            url: it.get("manifest_path").text()?.into(),
            length: long("manifest_length")?,
            spec: long("partition_spec_id")? as i32,
            has_deletes: long("content").unwrap_or(0) != 0,
            sequence: long("sequence_number").unwrap_or(0),
            lowest_sequence: long("min_sequence_number").unwrap_or(0),
            snapshot: long("added_snapshot_id")?,
            files: counts("files")?,
            rows: counts("rows")?,
            summaries,
            first_row_id: long("first_row_id"),
        })
    })
}
