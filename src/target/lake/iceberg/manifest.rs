//! A manifest's entries, one for each data or delete file, in Avro. Pure.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::decoded::{self, Decoded};
use super::manifest_list::{Manifest, optional, record, required, summary};
use super::spec::Spec;
use crate::error::Result;
use crate::target::lake::avro::{self, Container};
use crate::target::lake::field::{Field, Scalar};
use crate::target::lake::parquet::{Bounds, Written};
use crate::target::lake::{names, record::slots};

/// Text and bytes are cut to so many characters in a data file's bounds.
const LONGEST_BOUND: usize = 16;
/// With their field ids, and those of their keys.
const COUNTS: [(&str, i32, i32); 4] = [
    ("column_sizes", 108, 117),
    ("value_counts", 109, 119),
    ("null_value_counts", 110, 121),
    ("nan_value_counts", 137, 138),
];
const BOUNDS: [(&str, i32, i32); 2] = [("lower_bounds", 125, 126), ("upper_bounds", 128, 129)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Existing,
    Added,
    Deleted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Data,
    Positions,
    Equalities,
}

#[derive(Clone)]
pub struct Entry {
    pub status: Status,
    pub snapshot: i64,
    /// Of its data, and of its file.
    pub sequences: [i64; 2],
    pub content: Content,
    pub url: Arc<str>,
    pub format: &'static str,
    /// A record.
    pub partition: Vec<u8>,
    pub rows: i64,
    pub size: i64,
    /// The fields from `column_sizes` to `sort_order_id`, encoded.
    statistics: Vec<u8>,
    pub first_row_id: Option<i64>,
    /// The one data file that a delete file is for.
    pub referenced: Option<Arc<str>>,
    /// A deletion vector's offset and length in its file.
    pub blob: Option<(i64, i64)>,
}

impl Entry {
    /// Without statistics.
    pub fn new(content: Content, (url, format): (&str, &'static str), partition: &[u8], rows: u64, size: u64) -> Self {
        Self {
            status: Status::Added,
            snapshot: 0,
            sequences: [0; 2],
            content,
            url: url.into(),
            format,
            partition: partition.into(),
            rows: rows as i64,
            size: size as i64,
            statistics: vec![0; COUNTS.len() + BOUNDS.len() + 2],
            first_row_id: None,
            referenced: None,
            blob: None,
        }
    }

    pub fn of_parquet(content: Content, url: &str, partition: &[u8], fields: &[Field], written: &Written) -> Self {
        let columns = fields.iter().zip(&written.bounds).filter(|(field, _)| !field.is_list());
        let longest = if content == Content::Data { LONGEST_BOUND } else { usize::MAX };
        let mut statistics = vec![0];
        type Count<'a> = &'a dyn Fn(&Field, &Bounds) -> Option<u64>;
        let counts: [Count<'_>; 3] = [&|_, _| Some(written.rows), &|_, it| Some(it.nulls), &|field, it| {
            matches!(field.scalar, Scalar::Float | Scalar::Double).then_some(it.nans)
        }];
        for count in counts {
            let all = columns.clone().filter_map(|(field, it)| Some((field.id.into(), count(field, it)? as i64)));
            map(&mut statistics, Some(all), avro::long);
        }
        for bound in [Bounds::lower, Bounds::upper] {
            let all =
                columns.clone().filter_map(|(field, it)| Some((field.id.into(), bound(it, field.scalar, longest)?)));
            map(&mut statistics, Some(all), |out, it| avro::bytes(out, &it));
        }
        statistics.extend([0, 0]);
        statistics.shrink_to_fit();
        Self { statistics, ..Self::new(content, (url, "PARQUET"), partition, written.rows, written.size) }
    }

    /// Tells it from all others. Several vectors share a file.
    pub fn key(&self) -> Arc<str> {
        self.blob.map_or_else(|| self.url.clone(), |(offset, _)| format!("{}#{offset}", self.url).into())
    }
}

fn map<T>(out: &mut Vec<u8>, pairs: Option<impl Iterator<Item = (i64, T)> + Clone>, write: impl Fn(&mut Vec<u8>, T)) {
    avro::optional(out, pairs, |out, pairs| {
        avro::list(out, pairs, |out, (key, value)| {
            avro::long(out, key);
            write(out, value);
        })
    });
}

fn schema(spec: &Spec, version: i64) -> Json {
    let map = |(name, id, key): (&str, i32, i32), value: &str| {
        let pair = record(
            &format!("k{key}_v{}", key + 1),
            vec![required(key, "key", "int"), required(key + 1, "value", value)],
        );
        optional(id, name, json!({"type": "array", "items": pair, "logicalType": "map"}))
    };
    let partition = spec
        .fields
        .iter()
        .map(|it| optional(it.id, &names::avro(&it.name), avro::scalar_schema(it.result, Some(it.id))));
    let mut file = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", partition.collect())),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
    ];
    file.extend(COUNTS.map(|it| map(it, "long")).into_iter().chain(BOUNDS.map(|it| map(it, "bytes"))));
    file.extend([
        optional(132, "split_offsets", json!({"type": "array", "items": "long", "element-id": 133})),
        optional(140, "sort_order_id", "int"),
        optional(135, "equality_ids", json!({"type": "array", "items": "int", "element-id": 136})),
        optional(143, "referenced_data_file", "string"),
    ]);
    let of_version_3 = [(142, "first_row_id"), (144, "content_offset"), (145, "content_size_in_bytes")];
    file.extend(of_version_3.iter().filter(|_| version > 2).map(|(id, name)| optional(*id, name, "long")));
    let numbers = [(1, "snapshot_id"), (3, "sequence_number"), (4, "file_sequence_number")]
        .map(|(id, name)| optional(id, name, "long"));
    record(
        "manifest_entry",
        [&[required(0, "status", "int")], &numbers[..], &[required(2, "data_file", record("r2", file))]].concat(),
    )
}

/// What the manifests of one commit have in common.
pub struct Commit<'a> {
    pub version: i64,
    pub snapshot: i64,
    pub sequence: i64,
    pub schema: &'a Json,
}

/// The entries are all of data, or all of deletes.
pub fn write(url: &str, entries: &[Entry], spec: &Spec, commit: &Commit<'_>) -> (Manifest, Vec<u8>) {
    let has_deletes = entries[0].content != Content::Data;
    let metadata = [
        ("schema", commit.schema.to_string()),
        ("schema-id", commit.schema["schema-id"].to_string()),
        ("partition-spec", spec.json["fields"].to_string()),
        ("partition-spec-id", spec.id.to_string()),
        ("format-version", commit.version.to_string()),
        ("content", if has_deletes { "deletes" } else { "data" }.into()),
    ];
    let (mut files, mut rows, mut bounds) = ([0; 3], [0; 3], vec![Bounds::default(); spec.fields.len()]);
    let mut all = || {
        let mut file = Container::new(Vec::new(), &schema(spec, commit.version), &metadata)?;
        for entry in entries {
            files[entry.status as usize] += 1;
            rows[entry.status as usize] += entry.rows;
            let values = spec.fields.iter().zip(slots(&entry.partition)).zip(&mut bounds);
            values.for_each(|((field, slot), bounds)| bounds.add(field.result, slot.value()));
            file.push(|out| encode(out, entry, spec, commit))?;
        }
        file.finish()
    };
    let (bytes, mut summaries) = (all().expect("it is written to memory").0, Vec::new());
    avro::optional(&mut summaries, Some(spec.fields.iter().zip(&bounds)), |out, fields| {
        avro::list(out, fields, |out, (field, it)| {
            let [lower, upper] = [Bounds::lower, Bounds::upper].map(|bound| bound(it, field.result, usize::MAX));
            summary(out, it.nulls > 0, Some(it.nans > 0), [lower.as_deref(), upper.as_deref()]);
        })
    });
    let older = entries.iter().filter(|entry| entry.status == Status::Existing).map(|entry| entry.sequences[0]);
    let manifest = Manifest {
        url: url.into(),
        length: bytes.len() as i64,
        spec: spec.id,
        has_deletes,
        sequence: commit.sequence,
        lowest_sequence: older.min().unwrap_or(commit.sequence),
        snapshot: commit.snapshot,
        files,
        rows,
        summaries,
        first_row_id: None,
    };
    (manifest, bytes)
}

fn encode(out: &mut Vec<u8>, entry: &Entry, spec: &Spec, commit: &Commit<'_>) {
    avro::long(out, entry.status as i64);
    avro::optional(
        out,
        Some(if entry.status == Status::Existing { entry.snapshot } else { commit.snapshot }),
        avro::long,
    );
    entry
        .sequences
        .iter()
        .for_each(|&it| avro::optional(out, (entry.status != Status::Added).then_some(it), avro::long));
    avro::long(out, entry.content as i64);
    [&*entry.url, entry.format].iter().for_each(|text| avro::bytes(out, text.as_bytes()));
    for (field, slot) in spec.fields.iter().zip(slots(&entry.partition)) {
        avro::optional(out, slot.value(), |out, value| avro::scalar(out, field.result, value, true));
    }
    [entry.rows, entry.size].into_iter().for_each(|number| avro::long(out, number));
    out.extend_from_slice(&entry.statistics);
    // No `equality_ids`.
    out.push(0);
    avro::optional(out, entry.referenced.as_deref().map(str::as_bytes), avro::bytes);
    if commit.version > 2 {
        let numbers = [entry.first_row_id, entry.blob.map(|it| it.0), entry.blob.map(|it| it.1)];
        numbers.into_iter().for_each(|number| avro::optional(out, number, avro::long));
    }
}

/// The entries that are not deleted, with what they inherit from their manifest.
pub fn read(manifest: &Manifest, bytes: &[u8]) -> Result<Vec<Entry>> {
    let mut next_row_id = manifest.first_row_id;
    let entries = decoded::each(&manifest.url, bytes, |entry| {
        if entry.get("status").long()? == Status::Deleted as i64 {
            return Some(None);
        }
        let file = entry.get("data_file");
        let (long, mut partition) = (|name: &str| file.get(name).long(), Vec::new());
        file.get("partition").fields().try_for_each(|(_, value)| value.push_to(&mut partition))?;
        let (rows, format) = (long("record_count")?, file.get("file_format").text()?);
        let inherited = || next_row_id.inspect(|first| next_row_id = Some(first + rows));
        Some(Some(Entry {
            status: Status::Existing,
            snapshot: entry.get("snapshot_id").long().unwrap_or(manifest.snapshot),
            sequences: ["sequence_number", "file_sequence_number"]
                .map(|it| entry.get(it).long().unwrap_or(manifest.sequence)),
            content: *[Content::Data, Content::Positions, Content::Equalities]
                .get(long("content").unwrap_or(0) as usize)?,
            url: file.get("file_path").text()?.into(),
            format: ["PARQUET", "PUFFIN", "AVRO", "ORC"].into_iter().find(|it| it.eq_ignore_ascii_case(format))?,
            partition,
            rows,
            size: long("file_size_in_bytes")?,
            statistics: statistics(file),
            first_row_id: long("first_row_id").or_else(inherited),
            referenced: file.get("referenced_data_file").text().map(Into::into),
            blob: long("content_offset").zip(long("content_size_in_bytes")),
        }))
    })?;
    Ok(entries.into_iter().flatten().collect())
}

fn statistics(file: Decoded<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    let pairs = |name: &str| {
        file.get(name).items().map(|pairs| pairs.filter_map(|it| Some((it.get("key").long()?, it.get("value")))))
    };
    for (name, ..) in COUNTS {
        map(&mut out, pairs(name).map(|pairs| pairs.filter_map(|(key, it)| Some((key, it.long()?)))), avro::long);
    }
    for (name, ..) in BOUNDS {
        map(&mut out, pairs(name).map(|pairs| pairs.filter_map(|(key, it)| Some((key, it.bytes()?)))), avro::bytes);
    }
    avro::optional(&mut out, file.get("split_offsets").items(), |out, all| {
        avro::list(out, all.filter_map(Decoded::long), avro::long)
    });
    avro::optional(&mut out, file.get("sort_order_id").long(), avro::long);
    out
}
