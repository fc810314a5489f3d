//! What the console offers only when it is turned on, and only after a login: rows' values, and actions.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::json;

use super::{Console, Refusal, Reply, Shared};
use crate::cancel::Cancel;
use crate::consumer::KeyQuery;
use crate::error::{Error, Result};
use crate::inspect::{self, messages::Query};
use crate::model::TableName;
use crate::publish::TableRequest;
use crate::verify::explain::{Question, Table};
use crate::verify::{Purpose, Verifier};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct Named {
    table: String,
    #[serde(default)]
    key: String,
}

impl Console {
    fn require_rows(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        self.require(("http.rows", self.settings.get().http.rows), headers)
    }

    /// By its name as the console shows it, which is never a pattern.
    async fn table(&self, name: &str) -> Result<TableName> {
        if self.settings.get().target.is_some() {
            return Err(Error::settings("this is a target", "use its publisher's console"));
        }
        let found =
            self.listed_tables().await?.iter().find(|entry| entry.table == name).map(|entry| entry.name.clone());
        found
            .ok_or_else(|| Error::settings("there is no such table", "write schema.table as the list of tables has it"))
    }
}

pub async fn login(State(console): Shared, headers: HeaderMap) -> Reply {
    let http = &console.settings.get().http;
    console.require(("http.rows", http.rows || http.actions), &headers).map(|()| Json(json!({})))
}

pub async fn messages(State(console): Shared, headers: HeaderMap, Json(query): Json<Query>) -> Reply {
    console.require_rows(&headers)?;
    let tables = console.listed_tables().await.unwrap_or_default();
    let read = move |console: &Console| {
        console.with_kafka(|settings, kafka| inspect::messages::read(&query, settings, kafka, &tables))
    };
    console.blocking(move |console| read(console).map(|page| json!(page))).await
}

pub async fn explain(State(console): Shared, headers: HeaderMap, Json(Named { table, key }): Json<Named>) -> Reply {
    console.require_rows(&headers)?;
    let table = console.table(&table).await?;
    let work = move |console: &Console| {
        let (settings, cancel) = (console.settings.get(), Cancel::default());
        let runs_here = || Ok((console.ask)(TableRequest::Flush).is_ok());
        let question = Question {
            table: Table::Named(&table),
            key: &KeyQuery(vec![key]),
            targets: &[],
            timeout: TIMEOUT,
            most_messages: 50,
        };
        let answer =
            Verifier::new(&settings, Purpose::Command { most_keys: 0 }, &runs_here, &cancel)?.explain(&question)?;
        let followers = console.with_kafka(|settings, (cluster, _)| inspect::targets::list(settings, cluster));
        let last = answer.topic.as_ref().and_then(|topic| topic.history.last());
        let has_applied = |follower: &inspect::targets::Follower| {
            let next = follower.offsets.get(&(last?.topic.clone(), last?.partition))?;
            Some(json!({"name": follower.name, "has_passed": *next > last?.offset}))
        };
        let targets: Vec<_> = followers.iter().flatten().filter_map(has_applied).collect();
        Ok(json!({"verdict": answer.verdict, "text": answer.to_string(), "targets": targets}))
    };
    console.blocking(work).await
}

pub async fn snapshot(console: Shared, headers: HeaderMap, named: Json<Named>) -> Reply {
    // Unlike the command, this never consents to columns that may reveal hidden values.
    act(console, headers, named, ("a snapshot", |table| TableRequest::RepairWhole { table, truncate: false })).await
}

pub async fn verify(console: Shared, headers: HeaderMap, named: Json<Named>) -> Reply {
    act(console, headers, named, ("an audit", |table| TableRequest::Audit { table })).await
}

type Action = (&'static str, fn(TableName) -> TableRequest);

async fn act(State(console): Shared, headers: HeaderMap, Json(named): Json<Named>, (what, request): Action) -> Reply {
    console.require(("http.actions", console.settings.get().http.actions), &headers)?;
    let table = console.table(&named.table).await?;
    let work = move |console: &Console| {
        if (console.ask)(request(table.clone()))? == json!([]) {
            return Err(Error::settings(format!("{table} is not published"), "the list of tables says why"));
        }
        tracing::info!("the console has asked for {what} of {table}");
        Ok(json!({}))
    };
    console.blocking(work).await
}
