//! The changes that reach no topic: those that are too large, those that the operator passes over, and truncates that
//! the messages cannot say.
//!
//! Invariant: each leaves its table suspect, in the same batch as the cursor that passes it.

use std::sync::Arc;

use super::{Mark, Publishing};
use crate::config::{OnOversize, Operation};
use crate::error::{Error, Result};
use crate::formatter::{Notice, Reason};
use crate::model::{Change, Op, Position, Table, TableName};
use crate::publish::binder::FRAMING;
use crate::publish::plans::Bound;
use crate::stats::Level;

impl Publishing<'_> {
    /// The size, the topic and the limit of a message since `mark` that its topic would refuse.
    #[inline]
    pub(super) fn excess(&self, mark: Mark) -> Option<(usize, String, usize)> {
        let messages = &self.batcher.batch.messages;
        if messages.bytes.len() - mark.bytes + FRAMING <= self.binder.safe_size {
            return None;
        }
        messages.list[mark.list..].iter().find_map(|message| {
            let headers = messages.headers_of(message).map(|(name, value)| name.len() + value.len());
            let size = message.key.iter().chain(&message.value).map(|span| span.len()).chain(headers).sum::<usize>();
            let (topic, limit) = self.binder.target(message.route);
            (size + FRAMING > *limit).then(|| (size, topic.name.clone(), *limit))
        })
    }

    #[cold]
    pub(super) fn oversize(
        &mut self,
        mark: Mark,
        (size, topic, limit): (usize, String, usize),
        table: Option<&TableName>,
        key: Option<String>,
        change: &Change<'_>,
    ) -> Result<()> {
        self.undo(mark);
        let whose = table.map(|table| format!(" of table {table}")).unwrap_or_default();
        let raise = format!("raise the topic's max.message.bytes to {} or more", size + FRAMING);
        if self.settings.connector.on_oversize == OnOversize::Stop {
            let skip = change
                .transaction
                .map(|_| format!(", or pass over it with `cdcPublisher checkpoint skip {}`", change.position));
            return Err(Error::stop(
                format!("a message{whose} has {size} bytes and {FRAMING} of framing, and topic {topic} takes {limit}"),
                format!("{raise}, or set connector.on_oversize = \"dead-letter\"{}", skip.unwrap_or_default()),
            ));
        }
        if table.is_none_or(|table| self.settings.table(table).outbox.is_some()) {
            let dead_letters = self.settings.dead_letter_topic();
            let cause = format!("topic {topic} lacks messages{whose} that were too large: see {dead_letters}");
            let fix = "raise the topic's max.message.bytes, and have them written again; a restart clears this warning";
            let key = format!("oversize {topic}{whose}");
            self.stats.renew_notice(&key);
            self.stats.notice(key, Level::Warning, cause, fix);
        }
        self.notice(Reason::Oversize, table, key, change.position, Some(size))
    }

    /// The notice has the key only if the table can be planned and the change shaped.
    #[cold]
    pub(super) fn skipped(
        &mut self,
        table: Option<&Arc<Table>>,
        change: Option<&Change<'_>>,
        position: Position,
    ) -> Result<()> {
        let bound = table.and_then(|table| self.bound(table, true).ok().flatten());
        let key = bound.zip(change).and_then(|(bound, change)| self.key_text(&bound, change));
        tracing::warn!("passing over the change at {position}, as `checkpoint skip` asked");
        self.notice(Reason::Skipped, table.map(|table| &table.name), key, position, None)
    }

    pub(super) fn key_text(&mut self, bound: &Bound, change: &Change<'_>) -> Option<String> {
        bound.transform.apply(change, &mut self.scratch, |shaped| bound.plan.key_text(shaped)).ok()??
    }

    pub(super) fn notice(
        &mut self,
        reason: Reason,
        table: Option<&TableName>,
        key: Option<String>,
        position: Position,
        size: Option<usize>,
    ) -> Result<()> {
        let notice = Notice { reason, table: table.cloned(), key, position, size };
        self.formatter.notice(&notice, position, &mut self.binder, &mut self.batcher.batch.messages)
    }

    /// An outbox has no topic that could be compared with it.
    pub(super) fn mark_incomplete(&mut self, table: &TableName, cause: &str, change: &Change<'_>) {
        if self.settings.table(table).outbox.is_none() {
            let may_remove_rows = change.before.is_some() || change.op == Op::Truncate;
            self.states.edit(table, |state| state.mark_suspect(cause, may_remove_rows));
        }
    }

    pub(super) fn mark_too_large(&mut self, table: &TableName, change: &Change<'_>) {
        let cause = format!(
            "it lacks messages that were too large for its max.message.bytes (see {})",
            self.settings.dead_letter_topic()
        );
        self.mark_incomplete(table, &cause, change);
    }

    /// To be called when a truncate has been written from `mark` on, if it has any message.
    #[cold]
    pub(super) fn check_truncate(&mut self, table: &TableName, mark: Mark, change: &Change<'_>) {
        let own = self.settings.table(table);
        let is_published =
            self.batcher.batch.messages.list[mark.list..].iter().any(|message| message.op == Some(Op::Truncate));
        // A topic without deletes is meant to keep the rows that its table loses.
        if is_published || own.outbox.is_some() || own.skip.contains(&Operation::Delete) {
            return;
        }
        self.states.edit(table, |state| match change.transaction {
            Some(_) => state.mark_suspect("it has been truncated, which its messages cannot say", true),
            // The snapshot replaces every row that the topic has.
            None if !state.gap && !state.key.is_empty() => {}
            None => {
                state.mark_suspect("its copy should begin with a truncate, which its messages cannot say", false);
                state.deletes_due = true;
            }
        });
    }
}
