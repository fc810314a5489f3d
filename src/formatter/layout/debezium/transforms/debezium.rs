//! Debezium's own transforms, which know its envelope.

use super::super::conversion::{Conversion, zoned_unit};
use super::super::envelope::Case;
use super::super::names;
use super::super::node::{Mismatch, Node, Record, Slot, When};
use super::super::schema::Datum;
use super::edit::field;
use crate::config::{Deletes, EventRouter, TableRoute, Unwrap};

/// `routed` is the value of the column that the message is routed by, unless that is a constant. Returns the column.
pub fn outbox(record: &mut Record, routed: &str, settings: &EventRouter) -> Result<Option<usize>, Mismatch> {
    let mut envelope = record.value.take().expect("an insert has a value");
    let row = field(&envelope, "after")?;
    let added = |spec: &String| {
        let (column, name) = spec.split_once(':').unwrap_or((spec, spec));
        Ok((name.to_owned(), field(&row, column)?))
    };
    let added = |specs: &[String]| specs.iter().map(added).collect::<Result<Vec<_>, Mismatch>>();
    let route_by = field(&row, &settings.route_by)?;
    let routed = match &route_by {
        Node::Leaf(_, Slot::Constant(Datum::Text(text))) => &String::from_utf8_lossy(text),
        Node::Leaf(_, Slot::Constant(_)) => return Err(format!("the field {:?} names no topic", settings.route_by)),
        _ => routed,
    };
    record.topic = match &settings.topic {
        Some(route) => route.pattern.replace_all(routed, &route.with).into_owned(),
        None => format!("outbox.event.{routed}"),
    };
    record.key = Some(field(&row, &settings.key)?);
    record.headers.push(("id".into(), field(&row, &settings.id)?));
    record.headers.extend(added(&settings.add_headers)?);

    let mut payload = field(&row, &settings.payload)?;
    record.emptied_by = payload.columns().first().filter(|_| settings.tombstone_if_empty).map(|&(_, place)| place);
    if settings.tombstone_if_empty && matches!(&payload, Node::Leaf(_, Slot::Constant(datum)) if datum.is_empty()) {
        return Ok(None);
    }
    if let Node::Leaf(_, slot) = &mut payload
        && settings.expand
    {
        *slot = Slot::Expanded(slot.clone().into());
    }
    if !settings.add_fields.is_empty() {
        let name = envelope
            .head()
            .name
            .as_ref()
            .map(|name| format!("{}.{routed}.Value", name.strip_suffix(".Envelope").unwrap_or(name)));
        let fields = [("payload".to_owned(), payload)].into_iter().chain(added(&settings.add_fields)?);
        payload = Node::of_fields(name, None, fields);
    }
    record.value = Some(payload);
    Ok(route_by.columns().first().map(|&(_, place)| place))
}

/// Returns whether the message is kept.
pub fn unwrap(record: &mut Record, case: Case, settings: &Unwrap) -> Result<bool, Mismatch> {
    let Some(envelope) = record.value.take() else {
        let op = settings.add_headers.iter().filter(|spec| spec.split(':').next() == Some("op"));
        record.headers.extend(op.map(|spec| (added_name(spec, &settings.headers_prefix), Node::text("d", false))));
        return Ok(settings.tombstones);
    };
    let deleted = case == Case::Delete;
    if case == Case::Truncate || (deleted && settings.deletes == Deletes::Drop) {
        return Ok(false);
    }
    for spec in &settings.add_headers {
        record.headers.push(of_envelope(&envelope, spec, &settings.headers_prefix)?);
    }
    let Node::Struct(head, _, mut fields) = field(&envelope, if deleted { "before" } else { "after" })? else {
        return Err("the row is no longer a struct".into());
    };
    record.value = match settings.deletes {
        Deletes::Tombstone if deleted => None,
        Deletes::Null if deleted => Some(Node::Struct(head, When::Never, fields)),
        deletes => {
            if deletes == Deletes::Rewrite {
                fields.push(("__deleted".into(), Node::text(&deleted.to_string(), true)));
            }
            for spec in &settings.add_fields {
                fields.push(of_envelope(&envelope, spec, &settings.fields_prefix)?);
            }
            Some(Node::Struct(head.optional(false), When::Always, fields))
        }
    };
    Ok(true)
}

/// The name of the field that `path` or `path:name` adds.
pub fn added_name(spec: &str, prefix: &str) -> String {
    prefix.to_owned() + &spec.split_once(':').map_or(spec.replace('.', "_"), |(_, name)| name.into())
}

/// A field of the envelope, of its source block or of its transaction.
fn of_envelope(envelope: &Node, spec: &str, prefix: &str) -> Result<(String, Node), Mismatch> {
    let path = spec.split(':').next().unwrap_or(spec);
    let found = match path.split_once('.') {
        Some((block, name)) => envelope.field(block).and_then(|block| block.field(name)),
        None => [Some(envelope), envelope.field("source"), envelope.field("transaction")]
            .into_iter()
            .find_map(|block| block?.field(path)),
    };
    let mut node = found.cloned().ok_or_else(|| format!("the envelope has no field {path:?}"))?;
    node.head().optional = true;
    Ok((added_name(spec, prefix), node))
}

/// Returns whether the topic is one of those that are routed.
pub fn route_table(record: &mut Record, is_envelope: bool, settings: &TableRoute) -> Result<bool, Mismatch> {
    let topic = settings.topic.pattern.replace_all(&record.topic, &settings.topic.with).into_owned();
    if !settings.topic.pattern.is_match(&record.topic) || topic.is_empty() {
        return Ok(false);
    }
    let name = |last: &str| Some(names::schema(&format!("{topic}.{last}"), settings.schema_names));
    if let Some(key) = &mut record.key {
        let Node::Struct(head, _, fields) = key else { return Err("its key has no fields".into()) };
        head.name = name("Key");
        let former =
            settings.key_value.iter().map(|route| route.pattern.replace_all(&record.topic, &route.with)).next();
        let former = Node::text(former.as_deref().unwrap_or(&record.topic), false);
        fields.extend(settings.key_field.clone().map(|name| (name, former)));
    }
    if let Some(envelope) = record.value.as_mut().filter(|_| is_envelope) {
        envelope.head().name = name("Envelope");
        rows(envelope).for_each(|row| row.head().name = name("Value"));
    }
    record.topic = topic;
    Ok(true)
}

fn rows(envelope: &mut Node) -> impl Iterator<Item = &mut Node> {
    envelope.fields().filter(|(name, _)| name == "before" || name == "after").map(|(_, row)| row)
}

pub fn put_in_zone(envelope: &mut Node, zone: &jiff::tz::TimeZone) {
    fn within(node: &mut Node, zone: &jiff::tz::TimeZone) {
        node.fields().for_each(|(_, field)| within(field, zone));
        if zoned_unit(node.head()).is_some() {
            node.convert(node.schema(), Conversion::Zone(zone.clone()));
        }
    }
    rows(envelope).for_each(|row| within(row, zone));
}

pub fn read_as_insert(envelope: &mut Node) {
    for (_, op) in envelope.fields().filter(|(name, _)| name == "op") {
        op.convert(op.schema(), Conversion::ReadAsInsert);
    }
}
