//! The settings of Confluent's sinks for HDFS and S3, which share most of their keys.

mod hdfs;
mod partitioner;
mod s3;

use super::keys::{choose, judge_by};
use super::sink;
use crate::config::import::{Entry, Import};

pub use hdfs::translate as hdfs;
pub use s3::translate as s3;

/// With the values that ask for nothing, the reason and the cure.
const REFUSED: [(&str, &str, &str, &str); 3] = [
    ("directory.delim", "/", "the levels of a path are parted by /", "remove it"),
    ("file.delim", "+", "the parts of a file's name are parted by +", "remove it"),
    ("filename.offset.zero.pad.width", "10", "an offset in a file's name has 10 digits", "remove it"),
];

const NO_EFFECT: [(&str, &str); 5] = [
    ("storage.class schema.generator.class", "the connector's class says that already"),
    ("retry.backoff.ms shutdown.timeout.ms", "faults are retried until retry.give_up_after"),
    (
        "schemas.cache.config schema.cache.size enhanced.avro.schema.support connect.meta.data allow.optional.map.keys",
        "a file's schema has the types of a lake, without Connect's notes",
    ),
    ("avro.codec parquet.codec", "Avro is compressed with deflate and Parquet with Snappy, which every reader takes"),
    ("confluent.license confluent.topic confluent.topic.", "no licence is needed"),
];

/// `store` is the address of the store's root, with the entry that gives it. `formats` are those that the sink has.
fn translate(import: &mut Import, store: Option<(Entry, String)>, formats: &[(&str, &str)]) -> Option<String> {
    sink::translate(import);
    import.assume("consumer.records", true);
    import.assume("target.history_columns", false);
    import.assume("target.schema_folders", false);
    folder(import, store);
    let format = import.take("format.class").and_then(|entry| {
        let format = import.word(&simple_class(&entry), formats)?;
        import.honour(&entry, "target.format", format);
        Some(format.to_owned())
    });
    if let Some((entry, rows)) = import.take_number("flush.size", 1..=i32::MAX.into()) {
        import.honour(&entry, "target.file_rows", rows);
    }
    rotation(import);
    partitioner::translate(import);
    let rules = [("NONE", "none"), ("BACKWARD", "backward"), ("FORWARD", "forward"), ("FULL", "full")];
    choose(import, "schema.compatibility", "target.compatibility", &rules);
    judge_by(import, &REFUSED, &NO_EFFECT, &[]);
    format
}

/// Each of the sinks has the same classes in a package of its own. A user's class stays as it is.
fn simple_class(entry: &Entry) -> Entry {
    let stock = entry.value.trim().strip_prefix("io.confluent.connect.").and_then(|rest| rest.rsplit('.').next());
    Entry { value: stock.unwrap_or(&entry.value).into(), ..entry.clone() }
}

fn folder(import: &mut Import, store: Option<(Entry, String)>) {
    // The S3 sink takes an empty one for the top of the bucket.
    let given = import.take_where(|key| key == "topics.dir");
    let path = given.last().map_or("topics", |entry| entry.value.trim().trim_matches('/'));
    if let Some(entry) = given.last().filter(|_| path.contains("${")) {
        return import.refuse(entry, "all topics have their folders in one", "write it without ${…}");
    }
    let Some((entry, root)) = store else {
        return given
            .iter()
            .for_each(|entry| import.warn(entry, "the store is not named, so target.url has to be set"));
    };
    import.honour(&entry, "target.url", [root.trim_end_matches('/'), path].join("/"));
    given.iter().for_each(|entry| import.honoured(entry, "target.url"));
}

fn rotation(import: &mut Import) {
    let keys = ["rotate.interval.ms", "rotate.schedule.interval.ms"];
    let given: Vec<_> = keys.into_iter().filter_map(|key| import.take_number(key, -1..=i64::MAX)).collect();
    let shortest = given.iter().map(|&(_, millis)| millis).filter(|&millis| millis > 0).min();
    for (entry, millis) in given {
        match Some(millis) == shortest {
            true => import.honour(&entry, "target.commit_every", format!("{millis}ms")),
            false => import.no_effect(&entry, "files are closed by target.commit_every"),
        }
    }
}
