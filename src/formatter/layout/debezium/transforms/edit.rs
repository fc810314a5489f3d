//! Kafka's own transforms of a key or a value.
//!
//! Where data has no schema, Connect takes a missing field for null, and a second field of one name replaces the first.

use apache_avro::BigDecimal;

use super::super::conversion::{Conversion, cast_kind, time_schema};
use super::super::dates;
use super::super::node::{Mismatch, Node, Slot, When};
use super::super::schema::{DECIMAL, Datum, Kind, Schema, TIMESTAMP};
use crate::config::{CastType, Edit, TimeConversion, TimeForm, ToHeaders};

type Fields = Vec<(String, Node)>;

/// What `InsertField` can tell of a message, beside its topic.
#[derive(Clone)]
pub struct Coordinates {
    /// The partition and the offset.
    pub place: Option<(i32, i64)>,
    pub timestamp: Slot,
}

pub fn field(of: &Node, name: &str) -> Result<Node, Mismatch> {
    match (of, of.field(name)) {
        (Node::Struct(_, when, _), Some(field)) => Ok(field.clone().within(*when)),
        (Node::Struct(head, ..), None) if head.is_inferred => Ok(Node::inferred(Kind::String, Datum::Null)),
        (Node::Leaf(head, _), _) if head.is_inferred && of.is_null() => Ok(of.clone()),
        _ => Err(format!("there is no field {name:?}")),
    }
}

pub fn apply(
    part: &mut Option<Node>,
    settings: &Edit,
    (topic, coordinates): (&str, &Coordinates),
    headers: &mut Fields,
) -> Result<(), Mismatch> {
    if let Some(node) = part {
        if !node.is_null() {
            replace(node, settings)?;
            mask(node, settings)?;
            cast(node, settings)?;
        }
        settings.timestamp.iter().try_for_each(|settings| convert_time(node, settings))?;
        if !node.is_null() {
            insert(node, settings, topic, coordinates)?;
            settings.to_headers.iter().try_for_each(|settings| to_headers(node, settings, headers))?;
            settings.flatten.iter().try_for_each(|delimiter| flatten(node, delimiter))?;
        }
        name_schema(node, settings)?;
        for name in settings.extract.iter().flat_map(|last| settings.extract_within.iter().chain([last])) {
            *node = field(node, name)?;
        }
    }
    part.take_if(|node| node.head().is_inferred && node.is_null());
    if let Some(name) = &settings.hoist {
        let mut inner = part.take().unwrap_or_else(|| Node::inferred(Kind::String, Datum::Null));
        let is_inferred = inner.head().is_inferred;
        part.insert(Node::of_fields(None, None, [(name, inner)])).head().is_inferred = is_inferred;
    }
    Ok(())
}

/// Changes the fields into others, in a struct that is no longer optional.
fn rebuild(node: &mut Node, change: impl FnOnce(Fields) -> Result<Fields, Mismatch>) -> Result<(), Mismatch> {
    let Node::Struct(head, when, fields) = node else { return Err("it has no fields to change".into()) };
    head.optional &= *when != When::Always;
    for (name, field) in change(std::mem::take(fields))? {
        match fields.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) if head.is_inferred => *known = field,
            Some(_) => return Err(format!("there would be two fields named {name:?}")),
            None => fields.push((name, field)),
        }
    }
    Ok(())
}

/// Changes the field of this name, if there is one.
fn change(
    node: &mut Node,
    name: &str,
    change: impl FnOnce(&mut Node) -> Option<()>,
    verb: &str,
) -> Result<(), Mismatch> {
    let Node::Struct(head, _, fields) = node else { return Err("it has no fields to change".into()) };
    match fields.iter_mut().find(|(known, _)| known == name) {
        Some((_, field)) => change(field).ok_or_else(|| format!("the field {name:?} cannot be {verb} so"))?,
        None => fields.extend(head.is_inferred.then(|| (name.into(), Node::inferred(Kind::String, Datum::Null)))),
    }
    Ok(())
}

fn replace(node: &mut Node, Edit { include, exclude, rename, .. }: &Edit) -> Result<(), Mismatch> {
    if include.is_empty() && exclude.is_empty() && rename.is_empty() {
        return Ok(());
    }
    let is_kept =
        |(name, _): &(String, Node)| (include.is_empty() || include.contains(name)) && !exclude.contains(name);
    let renamed = |(name, field): (String, Node)| (rename.get(&name).cloned().unwrap_or(name), field);
    rebuild(node, |fields| Ok(fields.into_iter().filter(is_kept).map(renamed).collect()))
}

fn mask(node: &mut Node, settings: &Edit) -> Result<(), Mismatch> {
    let replacement = settings.hide_with.as_deref();
    settings.hide.iter().try_for_each(|name| change(node, name, |field| hide(field, replacement), "masked"))
}

fn hide(node: &mut Node, replacement: Option<&str>) -> Option<()> {
    match node {
        _ if node.is_null() => {}
        Node::Leaf(schema, slot) => *slot = Slot::Hidden(slot.clone().into(), hidden(schema, replacement)?),
        Node::Struct(head, _, fields) if head.is_inferred && replacement.is_none() => fields.clear(),
        Node::Struct(..) => return None,
    }
    Some(())
}

fn hidden(schema: &Schema, replacement: Option<&str>) -> Option<Datum<'static>> {
    let number = replacement.unwrap_or("0");
    Some(match (&schema.kind, replacement) {
        (_, Some(_)) if schema.millis(0).is_some() => return None,
        (Kind::String, _) => Datum::text(replacement.unwrap_or_default()),
        (Kind::Int8, _) => Datum::Int(number.parse::<i8>().ok()?.into()),
        (Kind::Int16, _) => Datum::Int(number.parse::<i16>().ok()?.into()),
        (Kind::Int32, _) => Datum::Int(number.parse::<i32>().ok()?.into()),
        (Kind::Int64, _) => Datum::Int(number.parse().ok()?),
        (Kind::Float, _) => Datum::Float(number.parse().ok()?),
        (Kind::Double, _) => Datum::Double(number.parse().ok()?),
        (Kind::Boolean, None) => Datum::Bool(false),
        (Kind::Array(_) | Kind::Entries(_), None) => Datum::List(Vec::new()),
        (Kind::Map(_), None) => Datum::Map(Vec::new()),
        (Kind::Bytes, None) => match schema.parameter("scale") {
            Some(scale) => Datum::Decimal(format!("{:.*}", scale as usize, 0.0).into_bytes().into()),
            None => Datum::Bytes(Vec::new().into()),
        },
        (Kind::Bytes, Some(text)) => {
            let number: BigDecimal = text.parse().ok()?;
            let fits = number.fractional_digit_count() == i64::from(schema.parameter("scale")?);
            Datum::Decimal(fits.then(|| number.to_plain_string())?.into_bytes().into())
        }
        _ => return None,
    })
}

fn cast(node: &mut Node, settings: &Edit) -> Result<(), Mismatch> {
    let convert = |node: &mut Node, to: CastType, bare: Schema| {
        let (from, conversion) = (node.schema(), Conversion::Cast(to));
        let is_bytes = matches!(from.kind, Kind::Bytes) && from.parameter("scale").is_none();
        if !node.is_null() && (from.kind.is_container() || (is_bytes && to != CastType::String)) {
            return None;
        }
        let default = from.default.clone().map(|default| conversion.apply(&from, default)).transpose().ok()?;
        let (optional, is_inferred) = (from.optional, from.is_inferred);
        node.convert(Schema { kind: cast_kind(to), optional, is_inferred, default, ..bare }, conversion);
        Some(())
    };
    for (name, &to) in &settings.cast {
        change(node, name, |field| convert(field, to, Kind::String.required()), "cast")?;
    }
    // The whole keeps its schema's name, which would no longer fit if it is one of Connect's own.
    let whole = |to| {
        let from = Some(node.schema()).filter(|from| from.millis(0).is_none() && !from.is(DECIMAL))?;
        convert(node, to, from)
    };
    settings.cast_to.map_or(Some(()), whole).ok_or_else(|| "it cannot be cast as a whole".into())
}

fn convert_time(node: &mut Node, settings: &TimeConversion) -> Result<(), Mismatch> {
    let convert = |node: &mut Node| {
        let from = node.schema();
        if !matches!(from.kind, Kind::String | Kind::Int64) && from.millis(0).is_none() {
            return None;
        }
        let to = Schema { optional: from.optional, is_inferred: from.is_inferred, ..time_schema(settings.to) };
        node.convert(to, Conversion::Time(settings.clone()));
        // Without a schema, only text can show that a value is a time.
        let pattern = match settings.to {
            TimeForm::Date if from.is_inferred => "yyyy-MM-dd",
            TimeForm::Time if from.is_inferred => "HH:mm:ss.SSS",
            TimeForm::Timestamp if from.is_inferred => "yyyy-MM-dd HH:mm:ss.SSS",
            _ => return Some(()),
        };
        let as_text =
            TimeConversion { to: TimeForm::String, format: Some(dates::constant(pattern)), ..settings.clone() };
        node.convert(Schema { is_inferred: true, ..Kind::String.optional() }, Conversion::Time(as_text));
        Some(())
    };
    match &settings.field {
        Some(name) => change(node, name, convert, "converted"),
        None => convert(node).ok_or_else(|| "it is no time as a whole".into()),
    }
}

fn insert(node: &mut Node, settings: &Edit, topic: &str, at: &Coordinates) -> Result<(), Mismatch> {
    let number = |number: Option<i64>| Slot::Constant(number.map_or(Datum::Null, Datum::Int));
    let (partition, offset) = at.place.map(|(partition, offset)| (i64::from(partition), offset)).unzip();
    if settings.offset_field.is_some() && offset.is_none() {
        return Err("a message has no offset before it is published".into());
    }
    let text = |text: &str| (Kind::String.required(), Slot::Constant(Datum::text(text)));
    let told = [
        (&settings.topic_field, text(topic)),
        (&settings.partition_field, (Kind::Int32.required(), number(partition))),
        (&settings.offset_field, (Kind::Int64.required(), number(offset))),
        (&settings.timestamp_field, (Kind::Int64.named(TIMESTAMP), at.timestamp.clone())),
    ];
    let told = told.into_iter().filter_map(|(name, field)| Some((name.as_ref()?, field)));
    let mut added = Vec::new();
    for (spec, (schema, slot)) in told.chain(settings.add.iter().map(|(name, constant)| (name, text(constant)))) {
        let schema = Schema { optional: !spec.ends_with('!'), is_inferred: node.head().is_inferred, ..schema };
        let (name, field) = (spec.strip_suffix(['!', '?']).unwrap_or(spec), Node::Leaf(schema, slot));
        if field.is_null() && spec.ends_with('!') {
            return Err(format!("there is no value for the required field {name:?}"));
        }
        added.push((name.to_owned(), field));
    }
    if added.is_empty() { Ok(()) } else { rebuild(node, |fields| Ok([fields, added].concat())) }
}

fn to_headers(node: &mut Node, settings: &ToHeaders, headers: &mut Fields) -> Result<(), Mismatch> {
    for (place, name) in settings.fields.iter().enumerate() {
        headers.push((settings.headers.get(place).unwrap_or(name).clone(), field(node, name)?));
    }
    if !settings.remove {
        return Ok(());
    }
    rebuild(node, |fields| Ok(fields.into_iter().filter(|(name, _)| !settings.fields.contains(name)).collect()))
}

fn flatten(node: &mut Node, delimiter: &str) -> Result<(), Mismatch> {
    fn gather(prefix: &str, fields: Fields, optional: bool, delimiter: &str) -> Result<Fields, Mismatch> {
        let mut flat = Vec::new();
        for (name, mut field) in fields {
            let name = if prefix.is_empty() { name } else { [prefix, delimiter, &name].concat() };
            field.head().optional |= optional;
            match field.unfolded() {
                Node::Struct(head, when, inner) => {
                    let inner = gather(&name, inner, head.optional, delimiter)?;
                    flat.extend(inner.into_iter().map(|(name, field)| (name, field.within(when))));
                }
                Node::Leaf(Schema { kind: Kind::Map(_) | Kind::Entries(_), .. }, _) => {
                    return Err(format!("the field {name:?} is a map, which cannot be flattened"));
                }
                leaf => flat.push((name, leaf)),
            }
        }
        Ok(flat)
    }
    let optional = node.head().optional;
    rebuild(node, |fields| gather("", fields, optional, delimiter))
}

fn name_schema(node: &mut Node, Edit { schema_name, schema_version, .. }: &Edit) -> Result<(), Mismatch> {
    let (is_struct, head) = (matches!(node, Node::Struct(..)), node.head());
    if (head.is_inferred || !is_struct) && (schema_name.is_some() || schema_version.is_some()) {
        return Err("it is no struct with a schema to name".into());
    }
    (head.name, head.version) = (schema_name.clone().or(head.name.take()), schema_version.or(head.version));
    Ok(())
}
