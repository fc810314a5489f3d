//! Makes a CloudEvent of an envelope, as Debezium's converter does. Each function gives None if the envelope lacks a field.

use super::conversion::{Conversion, time_schema};
use super::node::{Node, Slot};
use super::schema::{Datum, Kind, Schema};
use super::{dates, names, source};
use crate::config::{Adjustment, CastType, CloudEvents, DebeziumConnector, FormatSettings, TimeConversion, TimeForm};

pub fn data(envelope: &Node, settings: &FormatSettings<'_>) -> Option<Node> {
    let Node::Struct(_, _, all) = Some(envelope).filter(|node| node.is_envelope())? else { return None };
    let row = |name: &str| Some((name.to_owned(), envelope.field(name)?.clone()));
    let fields = match settings.debezium_connector {
        DebeziumConnector::Mariadb => all.clone(),
        DebeziumConnector::Postgresql | DebeziumConnector::Mysql => vec![row("before")?, row("after")?],
    };
    Some(Node::of_fields(Some(format!("io.debezium.connector.{}.Data", source::connector(settings))), None, fields))
}

/// Data that is Avro comes with the address of its schema.
pub fn event(
    envelope: &Node,
    (data, data_schema): (Node, Option<String>),
    own: &CloudEvents,
    settings: &FormatSettings<'_>,
) -> Option<Node> {
    let (block, connector, server) =
        (envelope.field("source")?, source::connector(settings), &settings.debezium.server);
    let in_id: &[&str] = match settings.debezium_connector {
        DebeziumConnector::Postgresql => &["lsn", "txId", "sequence"],
        DebeziumConnector::Mysql | DebeziumConnector::Mariadb => &["file", "pos"],
    };
    let text = |text: &str| Node::text(text, false);
    let mut id = vec![text(&format!("name:{server}"))];
    for name in in_id {
        id.extend([text(&format!(";{name}:")), block.field(name)?.clone()]);
    }
    let (mut time, format) = (block.field("ts_ms")?.clone(), Some(dates::constant("yyyy-MM-dd'T'HH:mm:ss.SSSXXX")));
    let as_text = TimeConversion { field: None, to: TimeForm::String, format, unit: Default::default() };
    time.convert(time_schema(TimeForm::String), Conversion::Time(as_text));
    let attributes = [
        ("id", Node::Leaf(Kind::String.required(), Slot::Joined(id))),
        ("source", text(&format!("/debezium/{connector}/{server}"))),
        ("specversion", text("1.0")),
        ("type", text(&format!("io.debezium.connector.{connector}.DataChangeEvent"))),
        ("time", time),
        ("datacontenttype", text(if data_schema.is_some() { "application/avro" } else { "application/json" })),
    ];
    let mut fields = attributes.map(|(name, node)| (name.to_owned(), node)).to_vec();
    fields.extend(data_schema.map(|address| ("dataschema".into(), text(&address))));
    if own.extensions {
        fields.push(("iodebeziumop".into(), envelope.field("op")?.clone()));
        fields.extend(extensions("", block)?.chain(extensions("tx", envelope.field("transaction")?)?));
    }
    fields.push(("data".into(), data));
    let Node::Leaf(_, Slot::Constant(Datum::Text(database))) = block.field("db")? else { return None };
    let usual = || format!("{server}.{}.CloudEvents.Envelope", String::from_utf8_lossy(database));
    let name = names::schema(&own.schema_name.clone().unwrap_or_else(usual), Adjustment::Avro);
    Some(Node::of_fields(Some(name), None, fields))
}

/// An attribute has only letters and digits in its name, and no number of 64 bits.
fn extensions<'n>(prefix: &'n str, block: &'n Node) -> Option<impl Iterator<Item = (String, Node)> + 'n> {
    let Node::Struct(_, when, fields) = block else { return None };
    Some(fields.iter().map(move |(name, field)| {
        let (mut field, name) = (field.clone().within(*when), name.replace('_', ""));
        let Schema { kind, optional, .. } = field.schema();
        match kind {
            Kind::Int64 => {
                field.convert(Kind::String.required().optional(optional), Conversion::Cast(CastType::String))
            }
            kind => *field.head() = kind.required().optional(optional),
        }
        (format!("iodebezium{prefix}{name}"), field)
    }))
}
