//! What the console shows to anyone who reaches the port. Each answer is small, however many tables there are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Reply, Shared};
use crate::inspect::{self, tables::Entry};
use crate::stats::alike::fold;
use crate::stats::health::{Problem, Report};

const MOST_ROWS: usize = 100;
const MOST_PROBLEMS: usize = 10;
const MOST_SNAPSHOTS: usize = 8;
const MOST_HISTORIES: usize = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    filter: String,
    state: Option<String>,
    skip: usize,
    take: Option<usize>,
}

impl Choice {
    fn takes(&self, name: &str) -> bool {
        self.filter.trim().is_empty() || name.to_lowercase().contains(&self.filter.trim().to_lowercase())
    }
}

pub async fn summary(State(console): Shared) -> Json<Value> {
    let settings = console.settings.get();
    let mut report = Report::of(console.stats.view(), &settings.status);
    let (view, problems) = (&mut report.view, std::mem::take(&mut report.health.problems));
    let folded = fold(problems, |it| (it.level as u8, &it.cause));
    let left_out = folded.len().saturating_sub(MOST_PROBLEMS);
    let with_others = |(Problem { level, cause, fix, id }, more)| json!({"level": level, "cause": cause, "fix": fix, "id": id, "more": more});
    let problems: Vec<_> = folded.into_iter().take(MOST_PROBLEMS).map(with_others).collect();
    let (all, finished) = (view.snapshots.len(), view.snapshots.extract_if(.., |it| it.finished).count());
    view.snapshots.sort_by_key(|snapshot| snapshot.rows == 0);
    view.snapshots.truncate(MOST_SNAPSHOTS);
    let acknowledged = std::mem::take(&mut view.acknowledged).len();
    (view.routes, view.topics, view.tables, view.audits, view.notices) = Default::default();
    let shown = settings.shown();
    let url_of = |section: &str| shown.get(section).map(|it| it["url"].clone());
    Json(json!({
        "stats": report,
        "problems": problems,
        "more_problems": left_out,
        "acknowledged": acknowledged,
        "snapshots": {"all": all, "finished": finished},
        "database": url_of(if settings.target.is_some() { "target" } else { "reader" }),
        "brokers": settings.connector.brokers,
        "has_outside_registry": settings.registry.url.is_some(),
        "rows": settings.http.rows,
        "actions": settings.http.actions && settings.target.is_none(),
    }))
}

/// If the database or Kafka cannot be asked, it has the tables that the running instance knows.
pub async fn tables(State(console): Shared, Query(choice): Query<Choice>) -> Json<Value> {
    let listed = console.listed_tables().await;
    let mut all = listed.as_deref().cloned().unwrap_or_default();
    inspect::tables::bring_up_to_date(&mut all, &console.stats.view());
    all.retain(|it| choice.takes(&it.table) || it.topics.iter().any(|topic| choice.takes(topic)));
    let mut states = BTreeMap::<_, usize>::new();
    all.iter().for_each(|it| *states.entry(it.state).or_default() += 1);
    all.retain(|it| choice.state.as_ref().is_none_or(|state| json!(it.state) == **state));
    let busy =
        |it: &Entry| it.traffic.map(|it| (it.messages_per_second > 0.0, it.counts.messages - it.counts.snapshots));
    all.sort_by(|one, other| {
        (one.state, Reverse(busy(one)), &one.table).cmp(&(other.state, Reverse(busy(other)), &other.table))
    });
    let page = all.iter().skip(choice.skip).take(choice.take.unwrap_or(MOST_ROWS).min(MOST_ROWS));
    let (page, states): (Vec<_>, Vec<_>) = (page.collect(), states.into_iter().collect());
    Json(json!({"tables": page, "count": all.len(), "states": states, "fault": listed.err().map(|error| error.cause)}))
}

pub async fn targets(State(console): Shared) -> Reply {
    let own = console.clone();
    let fetch = move || own.with_kafka(|settings, (cluster, _)| inspect::targets::list(settings, cluster));
    Ok(Json(match console.targets.get(fetch).await {
        Ok(targets) => json!({"targets": *targets}),
        Err(error) => json!({"targets": [], "fault": error.cause}),
    }))
}

pub async fn dead_letters(State(console): Shared, headers: HeaderMap) -> Json<Value> {
    let own = console.clone();
    let fetch = move || own.with_kafka(|settings, (cluster, _)| inspect::dead_letters::list(settings, cluster));
    let found = console.dead_letters.get(fetch).await;
    let mut letters = found.as_ref().map_or(json!([]), |letters| json!(**letters));
    if console.require(("http.rows", console.settings.get().http.rows), &headers).is_err() {
        letters.as_array_mut().into_iter().flatten().for_each(|letter| letter["key"] = Value::Null);
    }
    Json(json!({"letters": letters, "fault": found.err().map(|error| error.to_string())}))
}

pub async fn schemas(State(console): Shared, Query(choice): Query<Choice>) -> Reply {
    let work = move |console: &super::Console| {
        console.with_kafka(|settings, (cluster, registry)| {
            let topics = inspect::messages::topics(settings, cluster)?.into_keys().filter(|topic| choice.takes(topic));
            let (histories, count) = inspect::schemas::list(topics, registry, &console.stats, MOST_HISTORIES)?;
            Ok(json!({"histories": histories, "count": count}))
        })
    };
    console.blocking(work).await
}

pub async fn topics(State(console): Shared, Query(choice): Query<Choice>) -> Reply {
    let work = move |console: &super::Console| {
        let all = console.with_kafka(|settings, (cluster, _)| inspect::messages::topics(settings, cluster))?;
        Ok(json!({"topics": Vec::from_iter(all.into_keys().filter(|topic| choice.takes(topic)).take(MOST_ROWS))}))
    };
    console.blocking(work).await
}
