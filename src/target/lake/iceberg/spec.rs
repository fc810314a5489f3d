//! Iceberg's partition specs, and the partition of a row. Pure.

use serde_json::{Value as Json, json};

use super::metadata::{self, Metadata, items, number};
use crate::config::PartitionTransform as Transform;
use crate::target::lake::field::{Field, Scalar};
use crate::target::lake::record::{self, Slot};
use crate::target::lake::table::Partitioning;
use crate::target::lake::text::{MICROS_A_DAY, moment};

#[derive(Clone)]
pub struct Spec {
    pub id: i32,
    pub json: Json,
    pub fields: Vec<PartitionField>,
}

#[derive(Clone)]
pub struct PartitionField {
    pub id: i32,
    pub name: String,
    pub result: Scalar,
    source: Scalar,
    /// None if the table no longer has the column.
    pub place: Option<usize>,
    /// None for one that the target cannot compute.
    transform: Option<Transform>,
}

const NAMED: [(Transform, &str); 5] = [
    (Transform::Identity, "identity"),
    (Transform::Year, "year"),
    (Transform::Month, "month"),
    (Transform::Day, "day"),
    (Transform::Hour, "hour"),
];

fn name_of(transform: &Transform) -> String {
    match transform {
        Transform::Bucket(count) => format!("bucket[{count}]"),
        _ => NAMED.iter().find(|(own, _)| own == transform).map_or("", |(_, name)| name).into(),
    }
}

pub fn takes(transform: &Transform, field: &Field) -> bool {
    let is_timestamp = matches!(field.scalar, Scalar::Timestamp | Scalar::TimestampTz);
    !field.is_list()
        && match transform {
            Transform::Identity => {
                !matches!(field.scalar, Scalar::Float | Scalar::Double | Scalar::Binary | Scalar::Uuid)
            }
            Transform::Bucket(_) => !matches!(field.scalar, Scalar::Float | Scalar::Double | Scalar::Boolean),
            Transform::Hour => is_timestamp,
            _ => is_timestamp || field.scalar == Scalar::Date,
        }
}

/// The spec for these rules: one of those that the table has had, or a new one. None if the table lacks a column.
pub fn for_rules(partitioning: &Partitioning, fields: &[Field], metadata: Option<&Metadata>) -> Option<Json> {
    let specs = metadata.map_or(&[][..], |it| it.list("partition-specs"));
    let (mut last_id, mut wanted) = (metadata.map_or(999, |it| it.number("last-partition-id").max(999)), Vec::new());
    let is_same =
        |one: &Json, other: &Json| one["source-id"] == other["source-id"] && one["transform"] == other["transform"];
    for (rule, place) in partitioning {
        let (source, transform) = (&fields[(*place)?], name_of(&rule.transform));
        // No column may ever get the name of a partition field, even one of an earlier spec.
        let mut name = format!("{}__{}", source.name, transform.replace('[', "_").replace(']', ""));
        let earlier = specs.iter().flat_map(|spec| items(&spec["fields"])).filter_map(|it| it["name"].as_str());
        while fields.iter().map(|field| &*field.name).chain(earlier.clone()).any(|taken| taken == name) {
            name.push('_');
        }
        let new = json!({"name": name, "transform": transform, "source-id": source.id, "field-id": last_id + 1});
        let known = specs.iter().flat_map(|spec| items(&spec["fields"])).find(|known| is_same(known, &new));
        last_id += i64::from(known.is_none());
        wanted.push(known.cloned().unwrap_or(new));
    }
    let id = specs.iter().map(|spec| number(&spec["spec-id"]) + 1).max().unwrap_or(0);
    let known = specs.iter().find(|spec| *items(&spec["fields"]) == wanted);
    Some(known.cloned().unwrap_or_else(|| json!({"spec-id": id, "fields": wanted})))
}

/// A column's name that makes Iceberg's own library refuse the table: that of a partition field of another column, or of a
/// list's elements.
pub fn clash<'s>(fields: &[Field], specs: impl Iterator<Item = &'s Json> + Clone) -> Option<String> {
    let clashes = |field: &&Field| {
        let mut partition_fields = specs.clone().flat_map(|spec| items(&spec["fields"]));
        let list = field.name.strip_suffix(".element");
        partition_fields.any(|it| it["name"] == field.name && it["source-id"] != field.id)
            || list.is_some_and(|name| fields.iter().any(|other| other.is_list() && other.name == name))
    };
    fields.iter().find(clashes).map(|field| field.name.clone())
}

impl Spec {
    /// None if no schema has one of its columns.
    pub fn new(json: &Json, fields: &[Field], metadata: &Metadata) -> Option<Self> {
        let field = |json: &Json| {
            let (place, name) = (fields.iter().position(|it| json["source-id"] == it.id), json["transform"].as_str()?);
            let mut earlier = metadata.list("schemas").iter().rev().flat_map(|schema| items(&schema["fields"]));
            let earlier = || metadata::field_of(earlier.find(|it| it["id"] == json["source-id"])?);
            let source = place.map(|place| fields[place].clone()).or_else(earlier)?.scalar;
            let bucket =
                name.strip_prefix("bucket[").and_then(|rest| rest.strip_suffix(']')?.parse().ok().filter(|&it| it > 0));
            let transform =
                NAMED.iter().find(|(_, own)| *own == name).map(|(it, _)| it.clone()).or(bucket.map(Transform::Bucket));
            let result = match transform {
                None | Some(Transform::Identity) => source,
                Some(Transform::Day) => Scalar::Date,
                Some(_) => Scalar::Int,
            };
            Some(PartitionField {
                id: json["field-id"].as_i64()? as i32,
                name: json["name"].as_str()?.into(),
                result,
                source,
                place,
                transform,
            })
        };
        let fields = items(&json["fields"]).iter().map(field).collect::<Option<_>>()?;
        Some(Self { id: json["spec-id"].as_i64()? as i32, json: json.clone(), fields })
    }

    pub fn is_writable(&self) -> bool {
        self.fields.iter().all(|field| field.place.is_some() && field.transform.is_some())
    }

    /// A cell for each field. Where the row's is absent, so is the partition's.
    #[inline]
    pub fn partition_of(&self, row: &[u8], out: &mut Vec<u8>) {
        out.clear();
        for field in &self.fields {
            match (field.place.map_or(Slot::Null, |place| record::slot(row, place)), &field.transform) {
                (Slot::Value(value), Some(transform)) if *transform != Transform::Identity => {
                    record::push_int(out, apply(transform, field.source, value));
                }
                (slot, _) => record::push(out, slot),
            }
        }
    }
}

fn apply(transform: &Transform, kind: Scalar, value: &[u8]) -> i64 {
    let micros = || record::int(value) * if kind == Scalar::Date { MICROS_A_DAY } else { 1 };
    let months = || moment(micros()).map_or(0, |it| (i64::from(it.year()) - 1970) * 12 + i64::from(it.month()) - 1);
    match transform {
        Transform::Bucket(count) => {
            let hash = match kind {
                Scalar::Decimal(..) => murmur3::murmur3_32_of_slice(&record::decimal_bytes(record::decimal(value)), 0),
                _ => murmur3::murmur3_32_of_slice(value, 0),
            };
            ((hash & i32::MAX as u32) % count).into()
        }
        Transform::Year => months().div_euclid(12),
        Transform::Month => months(),
        Transform::Hour => micros().div_euclid(MICROS_A_DAY / 24),
        _ => micros().div_euclid(MICROS_A_DAY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes are those of the specification's appendix B.
    #[test]
    fn transforms_give_the_specifications_values() {
        let all = Transform::Bucket(1 << 31);
        assert_eq!(apply(&all, Scalar::Int, &34i64.to_le_bytes()), 2017239379);
        assert_eq!(apply(&all, Scalar::String, b"iceberg"), 1210000089);
        assert_eq!(apply(&all, Scalar::Decimal(4, 2), &1420i128.to_le_bytes()), -500754589 & i64::from(i32::MAX));
        for transform in [Transform::Year, Transform::Month, Transform::Day, Transform::Hour] {
            assert_eq!([-1i64, 0].map(|it| apply(&transform, Scalar::Timestamp, &it.to_le_bytes())), [-1, 0]);
        }
    }
}
