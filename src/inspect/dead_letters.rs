//! The changes that a publisher has not published, or a target has not applied.

use serde::Serialize;
use serde_json::Value as Json;

use crate::apply;
use crate::config::Settings;
use crate::error::Result;
use crate::kafka::{Cluster, Isolation, Place};
use crate::target::in_own_words;

const MOST: usize = 100;

#[derive(Serialize)]
pub struct DeadLetter {
    pub at: String,
    /// The table, or for a target the topic.
    pub subject: String,
    /// The change's position, or for a target its partition and offset.
    pub place: String,
    pub cause: String,
    /// It is a row's value.
    pub key: Option<String>,
}

/// The last ones, newest first.
pub fn list(settings: &Settings, cluster: &Cluster) -> Result<Vec<DeadLetter>> {
    let mut all = Vec::new();
    let mut add = |letter| {
        all.push(letter);
        all.sort_by(|one: &DeadLetter, other| other.at.cmp(&one.at));
        all.truncate(MOST);
    };
    if settings.target.is_some() {
        apply::stored(settings, cluster.cancel()).map_err(in_own_words)?.dead_letters(&mut |it| {
            let (place, key) = (
                format!("partition {}, offset {}", it.partition, it.offset),
                it.key.map(|key| String::from_utf8_lossy(&key).into()),
            );
            add(DeadLetter { at: it.at, subject: it.topic, place, cause: it.cause, key });
        })?;
        return Ok(all);
    }
    let topic = &settings.dead_letter_topic();
    for partition in 0..cluster.list()?.get(topic).copied().unwrap_or(0) {
        let offset = |place| cluster.offset(topic, partition, place, Isolation::Committed);
        let (first, end) = (offset(Place::Earliest)?, offset(Place::Latest)?);
        cluster.read_committed(topic, partition, first.max(end - 2 * MOST as i64), end, |record| {
            let notice: Json = serde_json::from_slice(record.value().unwrap_or_default()).unwrap_or_default();
            let text = |name: &str| notice[name].as_str().unwrap_or_default().to_owned();
            let at = record.timestamp().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
            let size = notice["size"].as_u64().map(|size| format!(", {size} bytes")).unwrap_or_default();
            add(DeadLetter {
                at: at.map(|at| format!("{at:.3}")).unwrap_or_default(),
                subject: text("table"),
                place: text("position"),
                cause: text("reason") + &size,
                key: Some(&notice["key"]).filter(|key| !key.is_null()).map(Json::to_string),
            });
            Ok(())
        })?;
    }
    Ok(all)
}
