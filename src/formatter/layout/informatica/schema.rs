//! The Avro schemas of Informatica's layouts.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::{Column, Form, GENERIC, GROUPS, Informatica, Meta, Part};
use crate::config::Layout;
use crate::error::{Error, Result};
use crate::formatter::names;
use crate::model::Table;

pub fn wrapper() -> Json {
    let fields = Meta::OF_WRAPPER.map(Meta::name).into_iter().chain(["ChildSchema"]);
    record("InfaAvroWrapperSchema", fields.map(|name| nullable(name, "string")).collect())
}

pub fn of(layout: &Informatica, table: &Table, map_schema: &str) -> Result<Json> {
    if layout.layout == Layout::Generic {
        return Ok(generic(layout.parts));
    }
    let name = format!("{}_{}", table.name.schema, table.name.table);
    let name = format!("{}.{}", names::avro(map_schema), names::avro(&name));
    let mut fields: Vec<Json> = layout.meta.iter().map(|meta| nullable(meta.name(), meta.type_name())).collect();
    if layout.layout == Layout::Flat {
        fields.extend(layout.columns.iter().flat_map(|column| layout.parts.iter().map(|&part| field(column, part))));
    } else {
        fields.extend(layout.parts.iter().map(|&part| {
            let group = GROUPS[part as usize];
            let fields = layout.columns.iter().map(|column| field(column, part)).collect();
            json!({"name": group, "type": record(&format!("{name}.{group}"), fields)})
        }));
    }
    let mut taken = HashSet::new();
    if let Some(twice) = fields.iter().map(|field| &field["name"]).find(|&name| !taken.insert(name)) {
        return Err(Error::stop(
            format!("the messages of {} would have the field {twice} twice", table.name),
            format!("give the column another name, with `rename` in a [[table]] block for \"{}\"", table.name),
        ));
    }
    Ok(record(&name, fields))
}

fn field(column: &Column, part: Part) -> Json {
    let name = &column.fields[part as usize];
    match (part, column.form) {
        (Part::Present | Part::BeforePresent, _) => json!({"name": name, "type": "boolean", "default": false}),
        (_, Form::Typed(codec)) => {
            let mut kind = codec.schema();
            // The layout knows only the one kind of timestamp.
            if let Some(Json::String(logical)) = kind.get_mut("logicalType") {
                *logical = logical.replace("local-", "");
            }
            nullable(name, kind)
        }
        _ => nullable(name, "string"),
    }
}

fn generic(parts: &[Part]) -> Json {
    let meta = record("meta_data", ["name", "value", "type"].map(|name| nullable(name, "string")).into());
    let parts = parts.iter().map(|&part| {
        nullable(GENERIC[part as usize], if matches!(part, Part::Value | Part::Before) { "string" } else { "boolean" })
    });
    let column = record("column", [nullable("name", "string")].into_iter().chain(parts).collect());
    let fields = vec![
        json!({"name": "meta_data", "type": {"type": "array", "items": meta}}),
        nullable("columns", json!({"type": "array", "items": column})),
    ];
    record("InfaAvroGenericSchema", fields)
}

fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

fn nullable(name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", kind.into()], "default": null})
}
