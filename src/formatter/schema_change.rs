//! A message of the topic of schema changes, in every layout but Debezium's. It is plain JSON.

use serde_json::{Value as Json, json};

use super::frame::header;
use crate::model::{Message, Messages, Outline, OutlineColumn, Route, SchemaChange, Span};

pub fn write(change: &SchemaChange, route: Route, out: &mut Messages) {
    let (first, table) = (out.headers.len(), change.table.to_string());
    header(out, SchemaChange::HEADER, change.kind.name().as_bytes());
    let transaction = change.transaction.map(|transaction| {
        let time = jiff::Timestamp::from_microsecond(transaction.committed_at).ok();
        json!({"id": transaction.id.to_string(), "committed_at": time.map(|time| format!("{time:.6}"))})
    });
    let value = json!({
        "change": change.kind.name(),
        "table": table,
        "renamed_from": change.former.as_ref().map(ToString::to_string),
        "position": change.position,
        "transaction": transaction,
        "before": change.before.as_ref().map(outline),
        "after": change.after.as_ref().map(outline),
        "statement": change.statement,
    });
    let [key, value] = [json!({"cdc.table": table}), value].map(|part| Some(out.append(part.to_string().as_bytes())));
    let headers = Span { start: first, end: out.headers.len() };
    out.list.push(Message { route: route.id, partition: 0, position: change.position, op: None, key, value, headers });
}

fn outline(outline: &Outline) -> Json {
    json!({"columns": outline.columns.iter().map(column).collect::<Vec<_>>(), "key": outline.key})
}

fn column(column: &OutlineColumn) -> Json {
    let mut fields = json!({"name": column.name, "type": column.sql_type, "required": column.required});
    if column.is_hidden {
        fields["masked"] = true.into();
    }
    if let Some(was) = column.was.as_ref().filter(|was| **was != column.name) {
        fields["renamed_from"] = was.as_str().into();
    }
    fields
}
