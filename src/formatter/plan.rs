//! Everything that can be decided about a table's messages before its first row.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bindings::{Bindings, TopicRequirement};
use super::frame::{Frame, RowSchemaHeader};
use super::key::{JsonKey, MarkerKey, MessageKey, key_type};
use super::layout::arcion::{self, Arcion};
use super::layout::debezium;
use super::layout::envelope::{self, Envelope};
use super::layout::informatica::{self, Informatica};
use super::layout::row::Row;
use super::outbox::OutboxColumns;
use super::record::Record;
use super::shard::{Rule, Shard, check_partition};
use super::table_commit::TableCommit;
use super::topic;
use super::value::Scratch;
use crate::config::{self, AfterImage, Commits, FormatSettings, Key, Operation, TableSettings};
use crate::error::{Error, Result};
use crate::model::{Change, OUTBOX_RULE, Route, Table, TableName};

/// How one version of a table is published. Making it is all the I/O that its messages need.
pub struct Plan {
    table: Arc<Table>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Changes(Box<ChangePlan>),
    Outbox(OutboxColumns),
    Debezium(Box<debezium::Plan>),
}

pub(super) struct ChangePlan {
    pub record: Record,
    pub layout: Layout,
    pub stream: Arc<Destination>,
    /// Where a copy's messages go, if not with the stream.
    pub snapshot: Option<Destination>,
    /// The columns whose change moves a row to another key or partition.
    pub placed_by: Vec<usize>,
    pub tombstones: bool,
    /// Holds for the delete and the insert that a moved row becomes, too.
    pub skip: Vec<Operation>,
    placement: String,
}

pub(super) enum Layout {
    Envelope(Envelope),
    Row(Row),
    Informatica(Arc<Informatica>),
    Arcion(Arcion),
}

impl Layout {
    /// Whether a message can say that a value was not sent.
    #[inline]
    pub fn says_absent(&self) -> bool {
        !matches!(self, Self::Row(_))
    }

    pub fn has_truncate(&self) -> bool {
        !matches!(self, Self::Row(_) | Self::Informatica(_) | Self::Arcion(_))
    }
}

/// One table in one topic.
pub(super) struct Destination {
    pub table: String,
    pub topic: TopicRequirement,
    pub route: Route,
    pub key: MessageKey,
    pub marker_key: MarkerKey,
    pub value: Frame,
    pub shard: Shard,
    /// Set if commit messages have the schema of the table.
    pub commit: Option<TableCommit>,
    /// Set if the values name no schema.
    pub row_schema: Option<RowSchemaHeader>,
}

impl Plan {
    pub fn new(table: Arc<Table>, settings: &FormatSettings<'_>, bindings: &mut dyn Bindings) -> Result<Self> {
        let own = settings.table(&table.name);
        let kind = match &own.outbox {
            Some(outbox) => Kind::Outbox(OutboxColumns::new(&table, outbox, &own)?),
            None if own.layout == config::Layout::Debezium => {
                Kind::Debezium(Box::new(debezium::Plan::new(table.clone(), own, settings, bindings)?))
            }
            None => Kind::Changes(Box::new(ChangePlan::new(&table, &own, settings, bindings)?)),
        };
        if let Some(name) = &settings.arcion.schema_topic {
            let TableSettings { partitions, replication_factor, .. } =
                settings.table(&TableName::new("*", "*")).for_snapshot_topic();
            bindings.route(&TopicRequirement { replication_factor, ..topic::other(name, partitions, settings) })?;
            bindings.describe(name, &table.name, &arcion::description(&table, settings.arcion).to_string())?;
        }
        Ok(Self { table, kind })
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// The stream's route, then that of a separate snapshot topic. An outbox has none of its own.
    pub fn routes(&self) -> Vec<Route> {
        let plan = match &self.kind {
            Kind::Changes(plan) => plan,
            Kind::Outbox(_) => return Vec::new(),
            Kind::Debezium(plan) => return plan.routes(),
        };
        std::iter::once(&*plan.stream).chain(&plan.snapshot).map(|destination| destination.route).collect()
    }

    /// Describes the key and the shard rule. While it and the partition count stay the same, no row moves.
    pub fn placement(&self) -> String {
        match &self.kind {
            Kind::Changes(plan) => plan.placement.clone(),
            Kind::Outbox(_) => OUTBOX_RULE.into(),
            Kind::Debezium(plan) => plan.placement.clone(),
        }
    }

    /// For each column that decides the key or the partition, the class of types that give the same bytes.
    pub fn key_types(&self) -> BTreeMap<String, String> {
        let places = match &self.kind {
            Kind::Changes(plan) => &plan.placed_by,
            Kind::Outbox(_) => return BTreeMap::new(),
            Kind::Debezium(plan) => return plan.key_types.clone(),
        };
        let columns = places.iter().map(|&place| &self.table.columns[place]);
        columns.map(|column| (column.name.clone(), key_type(column))).collect()
    }

    pub fn is_outbox(&self) -> bool {
        matches!(self.kind, Kind::Outbox(_))
    }

    /// The scale of each column that is published as an Avro decimal, or an array of them.
    pub fn decimal_scales(&self) -> BTreeMap<String, u8> {
        let plan = match &self.kind {
            Kind::Changes(plan) => plan,
            Kind::Outbox(_) => return BTreeMap::new(),
            Kind::Debezium(plan) => return plan.decimal_scales.clone(),
        };
        if matches!(plan.stream.value, Frame::Bare) {
            return BTreeMap::new();
        }
        let typed = |place| !matches!(&plan.layout, Layout::Informatica(layout) if !layout.is_typed(place));
        let fields = self.table.columns.iter().zip(&plan.record.fields).enumerate();
        let fields = fields.filter_map(|(place, field)| typed(place).then_some(field));
        fields.filter_map(|(column, field)| Some((column.name.clone(), field.codec.decimal_scale()?))).collect()
    }

    /// The row's key as JSON, whatever the messages are keyed by.
    pub fn key_text(&self, change: &Change) -> Option<String> {
        let row = change.after.or(change.before).filter(|_| !self.table.key.is_empty())?;
        let mut text = Vec::new();
        JsonKey::new(&self.table, &self.table.key, false).write(row, &mut Scratch::default(), &mut text);
        String::from_utf8(text).ok()
    }
}

impl ChangePlan {
    fn new(
        table: &Table,
        own: &TableSettings,
        settings: &FormatSettings<'_>,
        bindings: &mut dyn Bindings,
    ) -> Result<Self> {
        let style = settings.formatter;
        let record = Record::new(table, settings)?;
        let rule = Rule::new(table, own)?;
        let keyed = own.key == Key::Row && !table.key.is_empty();
        let (layout, schema) = match own.layout {
            config::Layout::Envelope => (
                Layout::Envelope(Envelope::new(table, &record, own, style.timestamps)),
                envelope::schema(Some((table, &record)), style),
            ),
            config::Layout::Row => {
                check_row_layout(table, keyed, own, settings)?;
                (Layout::Row(Row::new(table)), record.schema(table))
            }
            config::Layout::Flat | config::Layout::Nested | config::Layout::Generic => {
                let layout = Arc::new(Informatica::new(table, &record, own, settings.informatica)?);
                let schema =
                    if settings.informatica.wrapper { informatica::wrapper_schema() } else { layout.schema.clone() };
                (Layout::Informatica(layout), schema)
            }
            config::Layout::Debezium => unreachable!("it has a plan of its own"),
            config::Layout::Arcion => {
                check_commit_topic(table, own, settings)?;
                (Layout::Arcion(Arcion::new(table, own, settings.arcion)), serde_json::Value::Null)
            }
        };

        let mut bind = |template: &str, own: &TableSettings| -> Result<Destination> {
            let rule = Rule::new(table, own)?;
            let topic = topic::of_table(template, table, own, settings)?;
            check_compaction(topic.compact, keyed, &topic, table, own)?;
            let route = bindings.route(&topic)?;
            check_compaction(route.compacted, keyed, &topic, table, own)?;
            check_partition(&rule, route, &topic.topic)?;
            // Before the row's key, which is to be the latest version of their subject.
            let marker_key = match layout {
                Layout::Envelope(_) => MarkerKey::new(&own.key, &topic, settings, bindings)?,
                _ => MarkerKey::Json,
            };
            let key = MessageKey::new(&own.key, table, &record, &topic, settings, bindings)?;
            let shard = Shard::new(&rule, table, topic.shared, matches!(key, MessageKey::Json(_)), route.partitions);
            let value = match &layout {
                Layout::Arcion(_) => Frame::Bare,
                Layout::Informatica(layout) => layout.frame(&schema, &topic, settings, bindings)?,
                _ => Frame::for_value(&schema, &topic, style, bindings)?,
            };
            let commit = match &layout {
                Layout::Informatica(layout) => Some(TableCommit::new(layout, &schema)),
                _ => None,
            };
            let row_schema = matches!((&layout, value), (Layout::Envelope(_) | Layout::Row(_), Frame::Bare))
                .then(|| RowSchemaHeader::new(&record.schema(table), route.partitions));
            let table = table.name.to_string();
            Ok(Destination { table, topic, route, key, marker_key, value, shard, commit, row_schema })
        };
        let stream = bind(&own.topic, own)?;
        let snapshot = settings.connector.snapshot_topic.as_deref();
        let snapshot = snapshot.map(|template| bind(template, &own.for_snapshot_topic())).transpose()?;

        let key_columns = if keyed { &table.key[..] } else { &[] };
        let mut placed_by = [key_columns, rule.columns(table)].concat();
        placed_by.sort_unstable();
        placed_by.dedup();
        let placement = placement(table, &rule, keyed, stream.topic.shared);
        let tombstones = own.compact && keyed && own.layout != config::Layout::Row;
        Ok(Self {
            record,
            layout,
            stream: Arc::new(stream),
            snapshot,
            placed_by,
            tombstones,
            skip: own.skip.clone(),
            placement,
        })
    }
}

fn placement(table: &Table, rule: &Rule, keyed: bool, shared: bool) -> String {
    let rule_text = rule.describe(table);
    if !keyed && !matches!(rule, Rule::RowKey) {
        return format!("no row key, {rule_text}");
    }
    let columns = table.key.iter().map(|&place| table.columns[place].name.as_str());
    let names: Vec<_> = shared.then_some("cdc.table").into_iter().chain(columns).collect();
    format!("key ({}), {rule_text}", names.join(", "))
}

fn check_row_layout(table: &Table, keyed: bool, own: &TableSettings, settings: &FormatSettings<'_>) -> Result<()> {
    let name = &table.name;
    let has_deletes = table.columns.iter().any(|column| column.in_identity) && !own.skip.contains(&Operation::Delete);
    if has_deletes && !keyed {
        return Err(Error::settings(
            format!("the `row` layout tells of a delete by the row's key, and the messages of {name} have none"),
            format!(
                "in a [[table]] block for \"{name}\", set `key = \"row\"` and `key_columns`, or `skip = [\"delete\"]`"
            ),
        ));
    }
    if own.after_image == AfterImage::Updated {
        return Err(Error::settings(
            format!("the `row` layout of {name} cannot say which columns were left out"),
            "set `after_image = \"all\"`, or use the `envelope` layout",
        ));
    }
    check_commit_topic(table, own, settings)
}

fn check_commit_topic(table: &Table, own: &TableSettings, settings: &FormatSettings<'_>) -> Result<()> {
    if settings.formatter.commits != Commits::Off && settings.connector.commit_topic.is_none() {
        return Err(Error::settings(
            format!("the `{}` layout has no form for a commit message in the topic of {}", own.layout, table.name),
            "set `connector.commit_topic`, or `formatter.commits = \"per-transaction\"`",
        ));
    }
    Ok(())
}

fn check_compaction(
    compacted: bool,
    keyed: bool,
    topic: &TopicRequirement,
    table: &Table,
    own: &TableSettings,
) -> Result<()> {
    let (lack, cure) = match (keyed, own.after_image) {
        (false, _) => ("have no row key", "set `key = \"row\"`, with `key_columns` if the table has no key"),
        (true, AfterImage::Updated) => ("hold only the changed columns", "set `after_image = \"all\"`"),
        (true, AfterImage::All) => return Ok(()),
    };
    if !compacted {
        return Ok(());
    }
    Err(Error::settings(
        format!("compacting topic {} would lose data, because the messages of {} {lack}", topic.topic, table.name),
        format!("{cure}, or publish the table to a topic that is not compacted"),
    ))
}
