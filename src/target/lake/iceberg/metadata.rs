//! A table's metadata, kept as JSON, so that what other engines have put there stays. Pure.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use crate::target::lake::field::{Field, Scalar};

pub struct Metadata(pub Json);

pub fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn number(value: &Json) -> i64 {
    value.as_i64().unwrap_or_default()
}

pub fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

/// None for one that the target cannot write.
pub fn field_of(json: &Json) -> Option<Field> {
    let kind = &json["type"];
    let is_list = kind["type"] == "list" && kind["element-required"] == false;
    Some(Field {
        id: json["id"].as_i64()? as i32,
        name: json["name"].as_str()?.into(),
        scalar: Scalar::from_iceberg(if is_list { &kind["element"] } else { kind }.as_str()?)?,
        element_id: kind["element-id"].as_i64().map(|id| id as i32),
        required: json["required"].as_bool().filter(|_| json["initial-default"].is_null())?,
    })
}

/// `earlier` has what else is known of the fields.
pub fn schema(id: i64, fields: &[Field], earlier: &Json) -> Json {
    let one = |field: &Field| {
        let mut json = items(&earlier["fields"]).iter().find(|it| it["id"] == field.id).cloned().unwrap_or_default();
        (json["id"], json["name"], json["required"]) =
            (field.id.into(), field.name.clone().into(), field.required.into());
        if field_of(&json).is_none_or(|known| known.scalar != field.scalar) {
            let name = field.scalar.iceberg_name();
            json["type"] = match field.element_id {
                Some(id) => json!({"type": "list", "element-id": id, "element": name, "element-required": false}),
                None => name.into(),
            };
        }
        json
    };
    let mut schema = json!({"type": "struct", "schema-id": id, "fields": Vec::from_iter(fields.iter().map(one))});
    let identifiers = items(&earlier["identifier-field-ids"]);
    if !identifiers.is_empty() && identifiers.iter().all(|id| fields.iter().any(|it| it.required && *id == it.id)) {
        schema["identifier-field-ids"] = identifiers.into();
    }
    schema
}

fn highest_id(schema: &Json) -> i64 {
    items(&schema["fields"])
        .iter()
        .map(|it| number(&it["id"]).max(number(&it["type"]["element-id"])))
        .max()
        .unwrap_or(0)
}

impl Metadata {
    /// From the body of a REST catalog's request for a new table.
    pub fn new(request: &Json) -> Self {
        let mut metadata = Self(json!({
            "format-version": 2, "table-uuid": uuid::Uuid::new_v4().to_string(), "location": request["location"],
            "last-sequence-number": 0, "last-updated-ms": Timestamp::now().as_millisecond(), "last-column-id": 0,
            "current-schema-id": 0, "schemas": [], "default-spec-id": 0, "partition-specs": [], "last-partition-id": 999,
            "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}], "properties": request["properties"],
            "current-snapshot-id": -1, "refs": {}, "snapshots": [], "snapshot-log": [], "metadata-log": [],
        }));
        metadata.apply(&json!({"action": "add-schema", "schema": request["schema"]}));
        metadata.apply(&json!({"action": "add-spec", "spec": request["partition-spec"]}));
        metadata
    }

    pub fn number(&self, key: &str) -> i64 {
        number(&self.0[key])
    }

    pub fn list(&self, key: &str) -> &[Json] {
        items(&self.0[key])
    }

    pub fn version(&self) -> i64 {
        self.number("format-version")
    }

    pub fn schema(&self) -> &Json {
        self.list("schemas").iter().find(|it| it["schema-id"] == self.0["current-schema-id"]).unwrap_or(&Json::Null)
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.0["properties"][key].as_str()
    }

    pub fn current(&self) -> Option<&Json> {
        self.list("snapshots").iter().rfind(|it| it["snapshot-id"] == self.0["current-snapshot-id"])
    }

    /// This snapshot and those before it, as far as they have not expired.
    pub fn ancestors(&self, id: &Json) -> Vec<&Json> {
        let mut all: HashMap<_, _> = self.list("snapshots").iter().map(|it| (it["snapshot-id"].as_i64(), it)).collect();
        std::iter::successors(all.remove(&id.as_i64()), |it| all.remove(&it["parent-snapshot-id"].as_i64())).collect()
    }

    pub fn push(&mut self, key: &str, item: Json) {
        match &mut self.0[key] {
            Json::Array(list) => list.push(item),
            other => *other = json!([item]),
        }
    }

    pub fn retain(&mut self, key: &str, is_kept: impl FnMut(&Json) -> bool) {
        if let Some(list) = self.0.get_mut(key).and_then(Json::as_array_mut) {
            list.retain(is_kept);
        }
    }

    fn raise(&mut self, key: &str, to: i64) {
        self.0[key] = self.number(key).max(to).into();
    }

    /// Does what a REST catalog does with one of the updates that the target sends.
    pub fn apply(&mut self, update: &Json) {
        match text(&update["action"]) {
            "upgrade-format-version" => {
                self.0["format-version"] = update["format-version"].clone();
                self.raise("next-row-id", 0);
            }
            "add-schema" => {
                self.raise("last-column-id", highest_id(&update["schema"]));
                self.push("schemas", update["schema"].clone());
            }
            "set-current-schema" => self.0["current-schema-id"] = update["schema-id"].clone(),
            "add-spec" => {
                items(&update["spec"]["fields"])
                    .iter()
                    .for_each(|it| self.raise("last-partition-id", number(&it["field-id"])));
                self.push("partition-specs", update["spec"].clone());
            }
            "set-default-spec" => self.0["default-spec-id"] = update["spec-id"].clone(),
            "add-snapshot" => {
                let snapshot = &update["snapshot"];
                self.raise("last-sequence-number", number(&snapshot["sequence-number"]));
                self.raise("last-updated-ms", number(&snapshot["timestamp-ms"]));
                if self.version() > 2 {
                    self.raise("next-row-id", number(&snapshot["first-row-id"]) + number(&snapshot["added-rows"]));
                }
                self.push("snapshots", snapshot.clone());
            }
            "set-snapshot-ref" => {
                let id = &update["snapshot-id"];
                self.0["current-snapshot-id"] = id.clone();
                (self.0["refs"]["main"]["snapshot-id"], self.0["refs"]["main"]["type"]) = (id.clone(), "branch".into());
                self.push("snapshot-log", json!({"timestamp-ms": self.0["last-updated-ms"], "snapshot-id": id}));
            }
            "remove-snapshots" => {
                let is_gone = |it: &Json| items(&update["snapshot-ids"]).contains(&it["snapshot-id"]);
                // Time travel into a gap must fail, and not find the snapshot before it.
                let mut void = self.list("snapshot-log").iter().rposition(is_gone).map_or(0, |last| last + 1);
                self.retain("snapshot-log", |_| void.checked_sub(1).map(|left| void = left).is_none());
                ["snapshots", "statistics", "partition-statistics"]
                    .iter()
                    .for_each(|key| self.retain(key, |it| !is_gone(it)));
            }
            "set-properties" => {
                for (key, value) in update["updates"].as_object().into_iter().flatten() {
                    self.0["properties"][key] = value.clone();
                }
            }
            other => unreachable!("the target sends no {other}"),
        }
    }
}
