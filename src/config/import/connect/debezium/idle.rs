//! The keys that are not translated: those that do not matter here, and those whose work is not done here.

use crate::config::import::Import;
use crate::config::import::connect::keys::{among, judge_by};

const NO_EFFECT: [(&str, &str); 8] = [
    (
        "max.batch.size max.queue.size max.queue.size.in.bytes poll.interval.ms snapshot.fetch.size query.fetch.size \
         incremental.snapshot.chunk.size snapshot.delay.ms streaming.delay.ms status.update.interval.ms topic.cache.size \
         database.tcpkeepalive database.query.timeout.ms executor.shutdown.timeout.ms snapshot.max.threads.multiplier",
        "the publisher tunes itself, within memory_limit",
    ),
    (
        "retriable.restart.connector.wait.ms slot.max.retries slot.retry.delay.ms \
         event.processing.failure.handling.mode event.converting.failure.handling.mode",
        "faults are retried, and no change is dropped for one",
    ),
    ("custom.metric.tags openlineage.", "it concerns Kafka Connect's workers"),
    ("plugin.name", "the log is always read with pgoutput"),
    (
        "publication.autocreate.mode publish.via.partition.root",
        "a publication that exists is used as it is, and a missing one is made for the tables that match",
    ),
    (
        "lsn.flush. flush.lsn.source slot.seek.to.known.offset.on.start",
        "the slot follows the checkpoint, also while the tables are quiet",
    ),
    (
        "snapshot.locking.mode snapshot.lock.timeout.ms snapshot.isolation.mode snapshot.tables.order.by.row.count \
         incremental.snapshot. read.only",
        "a snapshot takes no long lock and writes to no table",
    ),
    (
        "schema.refresh.mode table.ignore.builtin include.schema.changes schema.history. database.history.",
        "tables and their types are taken from the database",
    ),
];

const MISSED: [(&str, &str); 8] = [
    ("include.schema.comments", "no schema has a column's comment"),
    ("money.fraction.digits", "the scale of money is that of the database's lc_monetary, whatever consumers assume"),
    ("signal.", "no signal is read: `cdcPublisher snapshot TABLE` copies a table again"),
    ("notification.", "none is sent: `cdcPublisher status` and the metrics tell of snapshots"),
    ("heartbeat.action.query", "the publisher writes to no table, and its slot moves on without that"),
    (
        "replica.identity.autoset.values",
        "the publisher alters no table: run ALTER TABLE … REPLICA IDENTITY for new ones",
    ),
    ("slot.drop.on.stop", "the slot stays until `cdcPublisher teardown`"),
    ("database. driver.", "it is for the JDBC driver; reader.url takes the parameters of the database's own client"),
];

/// With the values that ask for nothing, the reason and the cure.
const REFUSED: [(&str, &str, &str, &str); 5] = [
    (
        "converters post.processors sourceinfo.struct.maker transaction.metadata.factory",
        "",
        "it names Java classes that change the messages",
        "remove it",
    ),
    (
        "topic.naming.strategy",
        "io.debezium.schema.SchemaTopicNamingStrategy",
        "topics and schemas are named prefix.schema.table",
        "remove it, and set connector.topic in cdcPublisher.toml",
    ),
    (
        "message.prefix.include.list",
        "",
        "what pg_logical_emit_message writes is not published in Debezium's form",
        "remove it; outbox.prefix publishes such messages in another",
    ),
    ("xmin.fetch.interval.ms", "0", "source.xmin is always null", "remove it"),
    ("slot.stream.params database.initial.statements", "", "it would change what the database sends", "remove it"),
];

pub fn judge(import: &mut Import) {
    judge_by(import, &REFUSED, &NO_EFFECT, &MISSED);
    for entry in import.take_where(among("message.prefix.exclude.list")) {
        import.no_effect(&entry, "nothing that pg_logical_emit_message writes is published");
    }
}
