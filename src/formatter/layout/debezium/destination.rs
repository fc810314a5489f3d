//! One kind of message, bound to its topic and its converters.

use std::collections::HashSet;

use super::columns::Columns;
use super::conversion::Conversion;
use super::node::{Event, Mismatch, Node, Record, Side};
use super::schema::{Datum, Kind, Schema};
use super::{avro, cloud_events, json, text};
use crate::config::{self, ApicurioIds, CloudEvents, Form, FormatSettings, Framing, Key, KeyEncoding, SchemaId};
use crate::error::{Error, Result};
use crate::formatter::bindings::{Bindings, SchemaRequirement, TopicRequirement};
use crate::formatter::encoding::{Avro, AvroJson, Encoding, Json};
use crate::formatter::frame::Frame;
use crate::model::{Message, Messages, Op, Position, Route, Span};

pub struct Destination {
    pub route: Route,
    key: Option<Part>,
    value: Option<Part>,
    headers: Vec<(String, Part)>,
    emptied_by: Option<usize>,
    /// The columns that the value shows.
    shown: Vec<(Side, usize)>,
}

struct Part {
    node: Node,
    schema: Schema,
    converter: Converter,
}

enum Converter {
    /// `opening` is empty unless the schema goes along.
    Json {
        opening: Vec<u8>,
        numbers: bool,
    },
    Text,
    Number,
    Header,
    Avro(Frame),
    AvroJson(Frame),
}

/// Asks for each topic and schema once, however many kinds of message have it.
pub struct Binder<'a> {
    pub settings: &'a FormatSettings<'a>,
    pub bindings: &'a mut dyn Bindings,
    pub key: &'a Key,
    /// Whether the topic's subjects have to tell tables apart.
    pub mixed: bool,
    routes: Vec<(String, Route)>,
    ids: Vec<(SchemaRequirement, u32)>,
}

impl<'a> Binder<'a> {
    pub fn new(settings: &'a FormatSettings<'a>, bindings: &'a mut dyn Bindings, key: &'a Key, mixed: bool) -> Self {
        Self { settings, bindings, key, mixed, routes: Vec::new(), ids: Vec::new() }
    }

    pub fn bind(&mut self, record: Record, want: &TopicRequirement) -> Result<Destination> {
        let FormatSettings { debezium: style, formatter, connector, .. } = self.settings;
        let route = match self.routes.iter().find(|(topic, _)| *topic == want.topic) {
            Some(&(_, route)) => route,
            None => self.bindings.route(want).inspect(|&route| self.routes.push((want.topic.clone(), route)))?,
        };
        let key = record.key.map(|node| match (self.key, connector.key_encoding) {
            (Key::Table | Key::Text(_), _) => Part::new(node, Form::Text, false, want),
            (_, KeyEncoding::Avro) => self.avro(node, true, want),
            (_, KeyEncoding::Json) => self.json(node, true, want),
        });
        // Only JSON has a payload that is null. Compaction would keep it for ever.
        let is_json = formatter.encoding == config::Encoding::Json;
        let value = record.value.filter(|node| !node.is_null() || (is_json && !route.compacted));
        let shown = value.iter().flat_map(Node::columns).collect();
        let value = value.map(|node| match &style.cloud_events {
            Some(settings) => self.cloud_event(node, settings, want),
            None if is_json => self.json(node, false, want),
            None => self.avro(node, false, want),
        });
        let header = |(name, node)| {
            let mut part = Part::new(node, style.header_form, false, want)?;
            if style.header_form == Form::Text {
                part.converter = Converter::Header;
            }
            Ok((name, part))
        };
        let headers = record.headers.into_iter().map(header).collect::<Result<_>>()?;
        Ok(Destination {
            route,
            key: key.transpose()?,
            value: value.transpose()?,
            headers,
            emptied_by: record.emptied_by,
            shown,
        })
    }

    fn json(&mut self, node: Node, is_key: bool, topic: &TopicRequirement) -> Result<Part> {
        let style = self.settings.debezium;
        let (form, numbers) =
            if is_key { (style.key_form, style.key_numbers) } else { (style.value_form, style.value_numbers) };
        let mut part = Part::new(node, form, numbers, topic)?;
        if form == Form::WithSchemaId {
            let mut text = Vec::new();
            json::schema(&part.schema, None, numbers, &mut text);
            let id = self.register(&part.schema, String::from_utf8_lossy(&text).into(), is_key, &topic.topic)?;
            part.converter = Converter::Json { opening: format!(r#"{{"schemaId":{id},"payload":"#).into(), numbers };
        }
        Ok(part)
    }

    fn avro(&mut self, node: Node, is_key: bool, topic: &TopicRequirement) -> Result<Part> {
        let (schema, id) = self.register_avro(&node, is_key, &topic.topic, topic)?;
        let style = self.settings.formatter;
        let header = Frame::Header(if is_key { "cdc.key_schema" } else { "cdc.schema" }, id);
        let converter = match (self.settings.debezium.schema_id, style.framing) {
            _ if !is_key && style.encoding == config::Encoding::AvroJson => Converter::AvroJson(header),
            (SchemaId::Usual, Framing::Registry) => Converter::Avro(Frame::Prefix(id)),
            (SchemaId::Usual, Framing::None) => Converter::Avro(header),
            (SchemaId::Long, _) => Converter::Avro(Frame::LongPrefix(id)),
            (SchemaId::Header, _) => {
                let is_global = self.settings.apicurio_ids != Some(ApicurioIds::Content);
                Converter::Avro(Frame::Apicurio { is_key, is_global, id })
            }
        };
        Ok(Part { node, schema, converter })
    }

    /// `subject` is what the subject is named after.
    fn register_avro(
        &mut self,
        node: &Node,
        is_key: bool,
        subject: &str,
        topic: &TopicRequirement,
    ) -> Result<(Schema, u32)> {
        let mut schema = node.schema();
        avro::legalise(&mut schema);
        check_names(&schema, topic)?;
        let id = self.register(&schema, avro::schema(&schema).to_string(), is_key, subject)?;
        Ok((schema, id))
    }

    fn register(&mut self, schema: &Schema, text: String, is_key: bool, topic: &str) -> Result<u32> {
        let record_name = avro::type_name(schema).into();
        let want = SchemaRequirement { topic: topic.into(), shared: self.mixed, is_key, record_name, text };
        match self.ids.iter().find(|(known, _)| *known == want) {
            Some(&(_, id)) => Ok(id),
            None => self.bindings.schema_id(&want).inspect(|&id| self.ids.push((want.clone(), id))),
        }
    }

    fn cloud_event(&mut self, envelope: Node, settings: &CloudEvents, topic: &TopicRequirement) -> Result<Part> {
        let (style, is_json) = (self.settings.debezium, self.settings.formatter.encoding == config::Encoding::Json);
        let unfit = || {
            Error::settings(
                format!(
                    "the messages of topic {} have lost parts of the envelope that CloudEvents are made of",
                    topic.topic
                ),
                "remove debezium.cloud_events, or the transforms that change the envelope",
            )
        };
        let mut data = cloud_events::data(&envelope, self.settings).ok_or_else(unfit)?;
        let mut data_schema = None;
        if settings.avro_data || !is_json {
            let subject = if is_json { topic.topic.clone() } else { format!("{}-data", topic.topic) };
            let id = self.register_avro(&data, false, &subject, topic)?.1;
            let zeros = vec![0; if style.schema_id == SchemaId::Long { 5 } else { 1 }];
            data.convert(Kind::Bytes.required(), Conversion::Avro([&zeros[..], &id.to_be_bytes()].concat()));
            let registry = settings.registry.as_deref().or(self.settings.outside_registry).unwrap_or_default();
            data_schema = Some(format!("{registry}/schemas/ids/{id}"));
        } else if style.value_form == Form::WithSchema {
            let (schema, numbers) = (data.schema(), style.value_numbers);
            data.convert(
                Kind::String.required(),
                Conversion::Json { opening: json::opening(&schema, numbers), numbers },
            );
        }
        let event = cloud_events::event(&envelope, (data, data_schema), settings, self.settings).ok_or_else(unfit)?;
        if is_json { Part::new(event, Form::Plain, style.value_numbers, topic) } else { self.avro(event, false, topic) }
    }
}

fn check_names(schema: &Schema, topic: &TopicRequirement) -> Result<()> {
    let Kind::Struct(fields) = &schema.kind else { return Ok(()) };
    let mut seen = HashSet::new();
    fields.iter().try_for_each(|(name, field)| match seen.insert(name) {
        true => check_names(field, topic),
        false => Err(Error::stop(
            format!("the messages of topic {} would have two fields named {name}", topic.topic),
            "give one another name, with `rename` in a [[table]] block, or correct debezium.transform",
        )),
    })
}

impl Part {
    fn new(node: Node, form: Form, numbers: bool, topic: &TopicRequirement) -> Result<Self> {
        let schema = node.schema();
        check_names(&schema, topic)?;
        let converter = match form {
            Form::WithSchema => Converter::Json { opening: json::opening(&schema, numbers), numbers },
            Form::Plain | Form::WithSchemaId => Converter::Json { opening: Vec::new(), numbers },
            Form::Text => Converter::Text,
            Form::Number
                if matches!(schema.kind, Kind::Int16 | Kind::Int32 | Kind::Int64 | Kind::Float | Kind::Double) =>
            {
                Converter::Number
            }
            Form::Number => {
                return Err(Error::settings(
                    format!(
                        "the form `number` does not fit topic {}, which would get a {}",
                        topic.topic,
                        schema.kind.word()
                    ),
                    "take the number out with a transform's `extract`, or choose another form",
                ));
            }
        };
        Ok(Self { node, schema, converter })
    }

    fn write(&self, event: &Event, out: &mut Messages) -> Result<Option<Span>, Mismatch> {
        let (datum, schema, mut start) = (self.node.datum(event)?, &self.schema, out.bytes.len());
        match &self.converter {
            Converter::Json { opening, numbers } => {
                out.bytes.extend_from_slice(opening);
                json::datum(schema, &datum, *numbers, &mut out.bytes);
                out.bytes.extend((!opening.is_empty()).then_some(b'}'));
            }
            _ if *datum.own() == Datum::Null => return Ok(None),
            Converter::Number => text::number(schema, &datum, &mut out.bytes),
            Converter::Text => text::plain(schema, &datum, &mut out.bytes),
            Converter::Header => text::header(schema, &datum, &mut out.bytes),
            Converter::Avro(frame) => {
                start = frame.open(out);
                match datum.own() {
                    // Confluent's serializer writes a message that is only bytes without their length.
                    Datum::Bytes(bytes) if !schema.optional => out.bytes.extend_from_slice(bytes),
                    datum => avro::datum::<Avro, true>(schema, datum, &mut out.bytes),
                }
            }
            Converter::AvroJson(frame) => {
                start = frame.open(out);
                avro::datum::<AvroJson, false>(schema, &datum, &mut out.bytes);
            }
        }
        Ok(Some(out.span_from(start)))
    }
}

impl Destination {
    /// Returns a message for partition 0, which the caller is to place and add.
    pub fn write(
        &self,
        event: &Event,
        op: Option<Op>,
        position: Position,
        out: &mut Messages,
    ) -> Result<Message, Mismatch> {
        let first = out.headers.len();
        for (name, part) in &self.headers {
            if let Some(value) = part.write(event, out)? {
                let name = out.append(name.as_bytes());
                out.headers.push((name, value));
            }
        }
        let new = event.rows[Side::New as usize];
        let is_empty = self.emptied_by.zip(new).is_some_and(|(place, row)| row.values[place].is_empty());
        let mut write = |part: Option<&Part>| part.map_or(Ok(None), |part| part.write(event, out));
        let (key, value) = (write(self.key.as_ref())?, write(self.value.as_ref().filter(|_| !is_empty))?);
        let headers = Span { start: first, end: out.headers.len() };
        Ok(Message { route: self.route.id, partition: 0, position, op, key, value, headers })
    }

    /// Adds the header with the database's text for each value that the message just written could not hold.
    pub fn add_exact(&self, event: &Event, columns: &Columns, message: &mut Message, out: &mut Messages) {
        let rows = [(Side::Old, "before"), (Side::New, "after")].into_iter().zip(event.rows);
        let inexact =
            rows.flat_map(|(side, row)| row.into_iter().flat_map(|row| &row.inexact).map(move |gap| (side, gap)));
        let mut inexact = inexact.filter(|((side, _), (place, _))| self.shown.contains(&(*side, *place))).peekable();
        if inexact.peek().is_none() {
            return;
        }
        let name = out.append(b"cdc.exact");
        Json::record(&mut out.bytes);
        for ((_, side), (place, text)) in inexact {
            Json::entry(&mut out.bytes, &format!("{side}.{}", columns.name(*place)));
            Json::string(&mut out.bytes, text);
        }
        Json::end_record(&mut out.bytes);
        out.headers.push((name, out.span_from(name.end)));
        message.headers.end = out.headers.len();
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }
}
