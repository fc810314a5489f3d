//! Formats a database's changes for a person to read: the tables' rules apply, and the choices made for Kafka do not.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::plans::Bound;
use crate::cancel::Cancel;
use crate::config::{Commits, Encoding, Key, Layout, Mode, Settings, ShardFunction, TableBlock};
use crate::error::Result;
use crate::formatter::{Bindings, Formatter, SchemaRequirement, TopicRequirement};
use crate::model::{Change, Messages, Route, RouteId, Table, TableName};
use crate::reader;
use crate::stats::units::{printable, several};
use crate::transform::Scratch;

/// Gives `show` each change that is committed from now on, as JSON, until it breaks off.
pub fn tail(
    settings: &Settings,
    cancel: &Cancel,
    mut show: impl FnMut(&[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let settings = &plain(settings.clone());
    let (mut formatter, mut scratch) = (Formatter::new(settings.for_formatter()), Scratch::default());
    let mut plans: HashMap<TableName, (Arc<Table>, Bound)> = HashMap::new();
    reader::source(&settings.reader).tail(settings, cancel, &announce, &mut |table, change| {
        let mut messages = Messages::default();
        if !plans.get(&table.name).is_some_and(|(known, _)| Arc::ptr_eq(known, table)) {
            plans.insert(table.name.clone(), (table.clone(), Bound::new(table, settings, &mut Nowhere)?));
        }
        let (_, bound) = &plans[&table.name];
        let format = |shaped: &Change<'_>| formatter.change(&bound.plan, shaped, &mut Nowhere, &mut messages);
        bound.transform.apply(change, &mut scratch, format)?.transpose()?;
        for value in messages.list.iter().filter_map(|message| message.value) {
            if show(messages.slice(value))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    })
}

struct Nowhere;

impl Bindings for Nowhere {
    fn route(&mut self, _: &TopicRequirement) -> Result<Route> {
        Ok(Route { id: RouteId(0), partitions: 1, compacted: false })
    }

    fn schema_id(&mut self, _: &SchemaRequirement) -> Result<u32> {
        Ok(0)
    }
}

fn announce(tables: &[TableName]) {
    let which = match tables {
        [one] => printable(&one.to_string()),
        many => several(many.len(), "table"),
    };
    tracing::info!("showing the changes of {which} from now on; Ctrl-C ends it");
}

/// One JSON envelope for each change.
fn plain(mut settings: Settings) -> Settings {
    settings.reader.mode = Mode::Realtime;
    let formatter = &mut settings.formatter;
    (formatter.layout, formatter.encoding, formatter.commits) = (Layout::Envelope, Encoding::Json, Commits::Off);
    let connector = &mut settings.connector;
    (connector.key, connector.compact, connector.snapshot_topic) = (Key::None, false, None);
    (connector.shard_function, connector.shard_key, connector.partition) = (ShardFunction::Fixed, None, Some(0));
    for block in settings.table_blocks.iter_mut() {
        let TableBlock { layout, key, compact, shard_function, shard_key, partition, outbox, .. } = block;
        (*layout, *key, *compact, *outbox) = (None, None, None, None);
        (*shard_function, *shard_key, *partition) = (None, None, None);
    }
    settings
}
