//! The settings of Confluent's JDBC source, and of Confluent's and Debezium's JDBC sinks.

mod sink;
mod source;
mod url;

pub use sink::{confluent as confluent_sink, debezium as debezium_sink};
pub use source::translate as source;

use super::keys::judge_by;
use crate::config::import::Import;

/// The keys that the source and the sinks share.
fn judge_shared(import: &mut Import) {
    let refused = [(
        "jdbc.credentials.provider.class",
        "io.confluent.connect.jdbc.util.DefaultJdbcCredentialsProvider",
        "no Java class can be run here",
        "remove it, and give the password by `${command:…}` in our own settings",
    )];
    let no_effect = [
        ("dialect.name", "the database tells its dialect"),
        (
            "connection.attempts connection.backoff.ms connection.restart.on.errors query.retry.attempts max.retries \
             retry.backoff.ms flush.max.retries flush.retry.delay.ms",
            "faults are retried until retry.give_up_after",
        ),
        (
            "connection.pool. connection.provider hibernate. jdbc.credentials.provider.",
            "there is no Java driver and no pool",
        ),
        ("trim.sensitive.log", "no row's values are ever logged"),
    ];
    judge_by(import, &refused, &no_effect, &[]);
    match import.take("date.calendar.system") {
        Some(entry) if entry.is("legacy") => {
            import.warn(&entry, "days before 1582 are counted in the Gregorian calendar")
        }
        Some(entry) => import.no_effect(&entry, "days are always counted in the Gregorian calendar"),
        None => {}
    }
}
