//! Binds a table's kinds of message to their topics.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use super::columns::Columns;
use super::destination::{Binder, Destination};
use super::envelope::{Case, Envelopes};
use super::names;
use super::node::{Mismatch, Node, Record, Side};
use super::transforms::{self, Chain, old_key_columns};
use crate::config::{
    AfterImage, BeforeImage, Commits, Encoding, Form, FormatSettings, Key, KeyEncoding, Operation, ShardFunction,
    TableSettings,
};
use crate::error::{Error, Result};
use crate::formatter::bindings::{Bindings, TopicRequirement};
use crate::formatter::shard::{Rule, Shard};
use crate::formatter::{self, topic};
use crate::model::{Route, Table};

pub struct Plan {
    pub(super) table: Arc<Table>,
    /// `schema.table`.
    pub(super) name: String,
    pub(super) own: TableSettings,
    pub(super) columns: Columns,
    /// The columns whose change moves a row to another key or partition.
    pub(super) placed_by: Vec<usize>,
    /// Set for an outbox, which has no topic before its rows name one.
    pub(super) route_by: Option<usize>,
    /// That of the stream, and that of a separate snapshot topic.
    usual: Vec<Arc<Bound>>,
    rare: Mutex<HashMap<Variant, Arc<Bound>>>,
    pub placement: String,
    pub key_types: BTreeMap<String, String>,
    pub decimal_scales: BTreeMap<String, u8>,
}

/// What a message may need of its own, beside its kind.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    pub snapshot_topic: bool,
    /// The row is null where the catalog now forbids that, so its schema has only optional fields.
    pub lenient: bool,
    pub routed: Option<String>,
    /// Its time, as the transforms that route by that write it.
    pub times: Vec<String>,
}

pub struct Bound {
    /// By `Case`. None where such a message is not published.
    pub destinations: Vec<Option<Destination>>,
    /// None where the key's bytes decide the partition.
    pub shard: Option<Shard>,
}

impl Plan {
    pub fn new(
        table: Arc<Table>,
        own: TableSettings,
        settings: &FormatSettings<'_>,
        bindings: &mut dyn Bindings,
    ) -> Result<Self> {
        check_settings(&table, &own, settings)?;
        let columns = Columns::new(&table, &own, settings);
        let rule = rule(&table, &own)?;
        let mut placed_by = columns.key.clone();
        placed_by.extend(rule.iter().flat_map(|rule| rule.columns(&table)));
        let key: Vec<_> = columns.key.iter().map(|&place| columns.name(place)).collect();
        let form = match settings.connector.key_encoding {
            KeyEncoding::Json => settings.debezium.key_form.to_string(),
            KeyEncoding::Avro => "avro".into(),
        };
        let rule = rule.map_or("hash of the key".into(), |rule| rule.describe(&table));
        let placement = format!("Debezium's {form} key ({}), {rule}", key.join(", "));
        let with_schema = settings.connector.key_encoding == KeyEncoding::Avro
            || matches!(settings.debezium.key_form, Form::WithSchema | Form::WithSchemaId | Form::Number);
        let key_type = |&place: &usize| {
            let column = &table.columns[place];
            (column.name.clone(), columns.key_type(place, column, with_schema && columns.key.contains(&place)))
        };
        let key_types = placed_by.iter().map(key_type).collect();
        let scale = |(name, node): (String, Node)| Some((name, node.schema().parameter("scale")?.try_into().ok()?));
        let scaled = columns.value_fields(Side::New, false).into_iter().filter_map(scale);
        let decimal_scales = scaled.filter(|_| settings.formatter.encoding != Encoding::Json).collect();
        let mut plan = Self {
            name: table.name.to_string(),
            table,
            own,
            columns,
            placed_by,
            route_by: None,
            usual: Vec::new(),
            rare: Mutex::default(),
            placement,
            key_types,
            decimal_scales,
        };
        let sample = Variant { times: transforms::times(&settings.debezium.transforms, 0), ..Variant::default() };
        plan.route_by = plan.records(&sample, &plan.own.topic, settings)?.1;
        if plan.route_by.is_none() && sample.times.is_empty() {
            for snapshot_topic in [false].into_iter().chain(settings.connector.snapshot_topic.as_ref().map(|_| true)) {
                let bound = plan.bind(&Variant { snapshot_topic, ..Variant::default() }, settings, bindings)?;
                plan.usual.push(Arc::new(bound));
            }
        }
        Ok(plan)
    }

    pub fn routes(&self) -> Vec<Route> {
        self.usual.iter().filter_map(|bound| Some(bound.destinations.iter().flatten().next()?.route)).collect()
    }

    pub(super) fn bound(
        &self,
        variant: Variant,
        settings: &FormatSettings<'_>,
        bindings: &mut dyn Bindings,
    ) -> Result<Arc<Bound>> {
        if !variant.lenient && variant.routed.is_none() && variant.times.is_empty() {
            return Ok(self.usual[usize::from(variant.snapshot_topic)].clone());
        }
        let mut rare = self.rare.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bound) = rare.get(&variant) {
            return Ok(bound.clone());
        }
        let bound = Arc::new(self.bind(&variant, settings, bindings)?);
        rare.insert(variant, bound.clone());
        Ok(bound)
    }

    /// By `Case`, with the column that routes them if the table is an outbox.
    fn records(
        &self,
        variant: &Variant,
        template: &str,
        settings: &FormatSettings<'_>,
    ) -> Result<(Vec<Option<Record>>, Option<usize>)> {
        let Self { table, columns, own, .. } = self;
        let envelopes = Envelopes { table: &table.name, columns, own, settings, lenient: variant.lenient };
        let mut chain = Chain::new(&settings.debezium.transforms, &variant.times);
        chain.routed = variant.routed.as_deref().unwrap_or_default();
        let topic = topic::filled(template, table, names::topic, settings);
        let has_old_rows = table.columns.iter().any(|column| column.in_identity);
        let mut records = Vec::new();
        for case in Case::ALL {
            let published = match case.plain() {
                Case::Insert | Case::Update => true,
                Case::Delete | Case::Truncate if settings.debezium.jdbc.is_some() => false,
                Case::Tombstone if !settings.debezium.has_keys() => false,
                Case::Truncate => !own.skip.contains(&Operation::Truncate),
                Case::Tombstone if !settings.debezium.tombstones && !own.compact => false,
                _ => !own.skip.contains(&Operation::Delete) && (has_old_rows || !table.key.is_empty()),
            };
            let record = published.then(|| chain.apply(envelopes.record(case, &topic), Some(case)));
            let record = record.transpose().map_err(|why| mismatch(&format!("table {}", table.name), why))?.flatten();
            let unsent = record.iter().flat_map(old_key_columns).find(|&place| !table.columns[place].in_identity);
            if let Some(place) = unsent.filter(|_| has_old_rows) {
                let (name, column) = (&table.name, &table.columns[place].name);
                return Err(Error::settings(
                    format!("deletes from {name} do not carry {column:?}, which debezium.transform makes their key"),
                    format!("ALTER TABLE {name} REPLICA IDENTITY FULL;   or use only columns of the replica identity"),
                ));
            }
            records.push(record);
        }
        Ok((records, chain.route_by))
    }

    fn bind(&self, variant: &Variant, settings: &FormatSettings<'_>, bindings: &mut dyn Bindings) -> Result<Bound> {
        let (table, own) =
            (&self.table, if variant.snapshot_topic { &self.own.for_snapshot_topic() } else { &self.own });
        let template =
            settings.connector.snapshot_topic.as_ref().filter(|_| variant.snapshot_topic).unwrap_or(&own.topic);
        let records = self.records(variant, template, settings)?.0;
        let (mixed, unrouted) =
            (topic::is_shared(template, settings), topic::filled(template, table, names::topic, settings));
        let keyed = records[Case::Insert as usize].as_ref().is_some_and(|record| record.key.is_some());
        let mut binder = Binder::new(settings, bindings, &own.key, mixed);
        let mut bind = |record: Record| {
            self.check_topic(&record.topic, variant, settings)?;
            let shared = mixed || record.topic != unrouted;
            let want = TopicRequirement {
                topic: record.topic.clone(),
                table: Some(table.name.clone()),
                shared,
                partitions: own.partitions,
                replication_factor: own.replication_factor,
                compact: own.compact && (keyed || mixed),
            };
            binder.bind(record, &want).and_then(|destination| match destination.route.compacted && !(keyed && own.key == Key::Row) {
                false => Ok(destination),
                true => Err(Error::settings(
                    format!("compacting topic {} would lose data, because the messages of {} have no row key", want.topic, table.name),
                    "set `key = \"row\"`, with `key_columns` if the table has no key, or publish the table to a topic that is not compacted",
                )),
            })
        };
        let destinations: Vec<_> =
            records.into_iter().map(|record| record.map(&mut bind).transpose()).collect::<Result<_>>()?;
        let partitions = destinations.iter().flatten().next().map_or(1, |destination| destination.route.partitions);
        let rule = rule(table, own)?;
        if let Some((rule, destination)) = rule.as_ref().zip(destinations.iter().flatten().next()) {
            formatter::shard::check_partition(rule, destination.route, &unrouted)?;
        }
        Ok(Bound { destinations, shard: rule.map(|rule| Shard::new(&rule, table, mixed, false, partitions)) })
    }

    fn check_topic(&self, topic: &str, variant: &Variant, settings: &FormatSettings<'_>) -> Result<()> {
        if variant.routed.is_none() {
            return topic::check(topic, &self.table);
        }
        if formatter::names::is_topic(topic) && !topic::is_internal(topic, settings) {
            return Ok(());
        }
        Err(Error::stop(
            format!("a row of the outbox {} names an internal topic, or one that Kafka refuses", self.name),
            "mend the application",
        ))
    }
}

pub fn mismatch(whose: &str, why: Mismatch) -> Error {
    Error::settings(
        format!("debezium.transform does not fit the messages of {whose}: {why}"),
        "correct the transform, or limit it to other messages with a predicate, such as `except_topics`",
    )
}

/// None for Connect's own, the hash of the key's bytes.
fn rule(table: &Table, own: &TableSettings) -> Result<Option<Rule>> {
    let by_key = own.shard_function == ShardFunction::Hash && own.shard_key.is_none() && own.key != Key::None;
    (!by_key).then(|| Rule::new(table, own)).transpose()
}

fn check_settings(table: &Table, own: &TableSettings, settings: &FormatSettings<'_>) -> Result<()> {
    let style = settings.debezium;
    let expands = style.transforms.iter().any(|step| step.outbox.as_ref().is_some_and(|outbox| outbox.expand));
    let plain = settings.formatter.encoding == Encoding::Json && style.value_form == Form::Plain;
    let (lack, fix) = if own.before_image != BeforeImage::All || own.after_image != AfterImage::All {
        ("cannot say which columns were left out", "set `before_image` and `after_image` to \"all\"")
    } else if settings.formatter.commits != Commits::Off {
        ("has no commit messages", "set `debezium.transaction_topic` in place of `formatter.commits`")
    } else if style.cloud_events.is_some() && (style.transaction_topic.is_some() || style.heartbeat_topic.is_some()) {
        ("has CloudEvents only for changes", "remove `debezium.transaction_topic` and `heartbeat_topic`")
    } else if [style.key_form, style.value_form].contains(&Form::WithSchemaId) && settings.apicurio_ids.is_none() {
        ("keeps the schemas of `with-schema-id` only in Apicurio Registry", "set `registry.apicurio`")
    } else if expands && !plain {
        ("expands an outbox's payload only into JSON without schemas", "set `debezium.value_form = \"plain\"`")
    } else {
        return Ok(());
    };
    Err(Error::settings(format!("the `debezium` layout of {} {lack}", table.name), fix))
}
