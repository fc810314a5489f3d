//! Turns changes into messages, and in `decode` back again: layouts, encodings, keys and partitions. It does no I/O of its own.
//!
//! Invariant: the same changes and settings give the same messages at the same positions, and a call that fails
//! leaves no trace in them. Once its buffers have grown, formatting a row allocates nothing.

mod bindings;
mod change;
mod commits;
pub mod decode;
mod encoding;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod key;
mod layout;
mod names;
mod notice;
mod outbox;
mod plan;
mod record;
mod schema_change;
mod shard;
mod table_commit;
#[cfg(test)]
mod tests;
mod topic;
mod value;

pub use bindings::{Bindings, SchemaRequirement, TopicRequirement};
pub use frame::RowSchemaHeader;
pub use layout::debezium;
pub use layout::text::as_in_envelope;
pub use names::avro as field_name;
pub use notice::{Notice, Reason};
pub use plan::Plan;
pub use topic::is_shared as is_shared_topic;
pub use value::plain_money;

use crate::config::{Commits, FormatSettings, Layout};
use crate::error::Result;
use crate::model::{Change, Lsn, Message, Messages, Op, Position, Provenance, SchemaChange, Span, Table, Transaction};

/// What is left for the caller to do about a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The source did not send one of the row's values, and the topic needs it: the row must follow as a snapshot row.
    pub reread: bool,
    /// The layout has no form for the change, which is a truncate.
    pub unpublishable: bool,
}

pub struct Formatter<'a> {
    settings: FormatSettings<'a>,
    buffers: Buffers,
    counts: commits::Counts,
    outbox: outbox::Outbox,
    debezium: debezium::Stream,
    provenance: Option<Provenance>,
}

/// Memory that one message after another is written with.
#[derive(Default)]
struct Buffers {
    /// Those of the old row and of the new one.
    gaps: [record::Gaps; 2],
    scratch: value::Scratch,
    /// A binary value, and its text.
    spelling: [Vec<u8>; 2],
    /// The message inside a wrapper.
    child: Vec<u8>,
}

impl<'a> Formatter<'a> {
    pub fn new(settings: FormatSettings<'a>) -> Self {
        Self {
            settings,
            buffers: Buffers::default(),
            counts: commits::Counts::default(),
            outbox: outbox::Outbox::default(),
            debezium: debezium::Stream::default(),
            provenance: None,
        }
    }

    /// Appends the change's messages, and counts it in the open transaction.
    pub fn change(
        &mut self,
        plan: &Plan,
        change: &Change,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<Outcome> {
        self.counts.settle();
        self.debezium.settle();
        let table = &**plan.table();
        let plan = match (&plan.kind, change.op, change.after) {
            (plan::Kind::Changes(plan), ..) => plan,
            (plan::Kind::Outbox(columns), Op::Insert, Some(row)) => {
                let write = |out: &mut Messages| {
                    self.outbox.row((table, columns), row, change.position, &self.settings, bindings, out)
                };
                return all_or_nothing(out, write).map(|()| Outcome::default());
            }
            (plan::Kind::Outbox(_), ..) => return Ok(Outcome::default()),
            (plan::Kind::Debezium(plan), ..) => {
                let Self { settings, debezium: stream, provenance, buffers: Buffers { scratch, .. }, .. } = self;
                let provenance = provenance.as_ref();
                return all_or_nothing(out, |out| {
                    debezium::Writer { plan, stream, provenance, settings, bindings, scratch, out }.change(change)
                });
            }
        };
        let to = plan.snapshot.as_ref().filter(|_| self.settings.is_copied(change)).unwrap_or(&plan.stream);
        let (first, encoding, buffers) = (out.list.len(), self.settings.formatter.encoding, &mut self.buffers);
        let outcome = all_or_nothing(out, |out| {
            change::Writer { table, plan, to, encoding, buffers, out, part: 0 }.change(change)
        })?;
        if self.settings.formatter.commits != Commits::Off && change.transaction.is_some() {
            self.counts.note(&plan.stream, &out.list[first..]);
        }
        Ok(outcome)
    }

    /// Takes the latest change out of the counts, when its messages are not going to be published.
    pub fn withdraw(&mut self) {
        self.counts.withdraw();
        self.debezium.withdraw();
    }

    /// Says that every transaction before the next one has ended by `lsn`.
    pub fn resume(&mut self, lsn: Lsn) {
        self.debezium.previous = Some(lsn);
    }

    /// For the reader of a binlog to keep up to date.
    #[inline]
    pub fn provenance(&mut self) -> &mut Provenance {
        self.provenance.get_or_insert_default()
    }

    /// Comes before `commit`, with the place where the transaction ends. Appends Debezium's END, if it has begun one.
    #[inline]
    pub fn end(
        &mut self,
        commit: (Transaction, Position, Lsn),
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        all_or_nothing(out, |out| self.debezium.end(commit, self.provenance.as_ref(), &self.settings, bindings, out))
    }

    /// Appends a message for `debezium.heartbeat_topic`.
    pub fn heartbeat(&mut self, position: Position, bindings: &mut dyn Bindings, out: &mut Messages) -> Result<()> {
        all_or_nothing(out, |out| self.debezium.heartbeat(position, &self.settings, bindings, out))
    }

    /// Appends the commit messages that the settings ask for, from `position` on, and starts counting anew.
    pub fn commit(
        &mut self,
        transaction: Transaction,
        position: Position,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        if self.settings.formatter.commits == Commits::Off {
            return Ok(());
        }
        all_or_nothing(out, |out| self.counts.commit(transaction, position, &self.settings, bindings, out))
    }

    /// Appends the message that `content`, which the application wrote into the log, describes.
    pub fn outbox_message(
        &mut self,
        content: &[u8],
        position: Position,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        self.counts.settle();
        self.debezium.settle();
        all_or_nothing(out, |out| self.outbox.message(content, position, &self.settings, bindings, out))
    }

    /// Appends a message for `schema_changes.topic`, if that is set.
    pub fn schema_change(
        &mut self,
        change: &SchemaChange,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        let Self { settings, provenance, .. } = self;
        let Some(name) = settings.schema_change_topic else { return Ok(()) };
        all_or_nothing(out, |out| match settings.formatter.layout {
            Layout::Debezium => {
                debezium::schema_change::write(change, name, provenance.as_ref(), settings, bindings, out)
            }
            _ => bindings
                .route(&topic::other(name, Some(1), settings))
                .map(|route| schema_change::write(change, route, out)),
        })
    }

    /// Appends a message for the dead-letter topic.
    pub fn notice(
        &mut self,
        notice: &Notice,
        position: Position,
        bindings: &mut dyn Bindings,
        out: &mut Messages,
    ) -> Result<()> {
        let route = bindings.route(&topic::other(&self.settings.dead_letter_topic(), Some(1), &self.settings))?;
        // No two notices share a key, so that even a compacted topic keeps them all.
        let key = out.append(format!(r#"{{"cdc.notice":"{position}"}}"#).as_bytes());
        notice.write(&mut out.bytes);
        let (key, value) = (Some(key), Some(out.span_from(key.end)));
        out.list.push(Message {
            route: route.id,
            partition: 0,
            position,
            op: None,
            key,
            value,
            headers: Span::default(),
        });
        Ok(())
    }
}

/// The Avro schema of the table's rows, as the `envelope` and `row` layouts have it.
pub fn row_schema(table: &Table, settings: &FormatSettings<'_>) -> Result<serde_json::Value> {
    Ok(record::Record::new(table, settings)?.schema(table))
}

#[inline]
fn all_or_nothing<T>(out: &mut Messages, write: impl FnOnce(&mut Messages) -> Result<T>) -> Result<T> {
    let (list, headers, bytes) = (out.list.len(), out.headers.len(), out.bytes.len());
    write(out).inspect_err(|_| {
        out.list.truncate(list);
        out.headers.truncate(headers);
        out.bytes.truncate(bytes);
    })
}
