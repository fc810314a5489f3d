//! The routes behind the console. They are the page's own, and may change with any release.
//!
//! Invariant: a row's values and the actions are reached only through `Console::require`.

mod cached;
mod lists;
mod rows;

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use cached::Cached;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::access::Access;
use crate::cancel::{Cancel, locked};
use crate::config::Settings;
use crate::error::{Error, Kind, Result};
use crate::inspect::dead_letters::DeadLetter;
use crate::inspect::tables::{self, Entry};
use crate::inspect::targets::Follower;
use crate::kafka::Cluster;
use crate::publish::TableRequest;
use crate::registry::Registry;
use crate::service::LiveSettings;
use crate::stats::Stats;

/// So many requests may wait for a server.
pub const AT_ONCE: usize = 3;

/// Hands a request to the running job.
pub type Ask = Box<dyn Fn(TableRequest) -> Result<Value> + Send + Sync>;

struct Console {
    settings: Arc<LiveSettings>,
    stats: Arc<Stats>,
    ask: Ask,
    access: Access,
    turns: Arc<Semaphore>,
    kafka: Mutex<Option<(Cluster, Registry)>>,
    tables: Cached<Vec<Entry>>,
    targets: Cached<Vec<Follower>>,
    dead_letters: Cached<Vec<DeadLetter>>,
}

type Shared = axum::extract::State<Arc<Console>>;
type Reply = Result<Json<Value>, Refusal>;

struct Refusal(StatusCode, Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(
            if error.kind == Kind::Settings { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE },
            error,
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"cause": self.1.cause, "fix": self.1.fix}))).into_response()
    }
}

/// Nothing is connected to until a request needs it.
pub fn routes(settings: &Arc<LiveSettings>, stats: &Arc<Stats>, ask: Ask) -> Router {
    let (kafka, tables, targets, dead_letters) = Default::default();
    let (access, turns) = (Access::new(&settings.get().http), Arc::new(Semaphore::new(AT_ONCE)));
    let (settings, stats) = (settings.clone(), stats.clone());
    Router::new()
        .route("/console/summary", get(lists::summary))
        .route("/console/tables", get(lists::tables))
        .route("/console/targets", get(lists::targets))
        .route("/console/schemas", get(lists::schemas))
        .route("/console/dead-letters", get(lists::dead_letters))
        .route("/console/topics", get(lists::topics))
        .route("/console/login", post(rows::login))
        .route("/console/messages", post(rows::messages))
        .route("/console/explain", post(rows::explain))
        .route("/console/snapshot", post(rows::snapshot))
        .route("/console/verify", post(rows::verify))
        .layer(middleware::map_response(super::status::guard))
        .with_state(Arc::new(Console { settings, stats, ask, access, turns, kafka, tables, targets, dead_letters }))
}

impl Console {
    /// `key` is the setting that `is_on` comes from.
    fn require(&self, (key, is_on): (&str, bool), headers: &HeaderMap) -> Result<(), Refusal> {
        let sent = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let error = match (is_on, sent.is_some_and(|sent| self.access.admits_to_console(sent))) {
            (true, true) => return Ok(()),
            (true, false) => Error::settings("that needs a login", "log in with http.console_password"),
            (false, _) => Error::settings(format!("{key} is off"), "set it and http.console_password, and restart"),
        };
        // A 401 would have the browser ask for a login of its own.
        Err(Refusal(StatusCode::FORBIDDEN, error))
    }

    /// After a fault, the next call connects anew, with the secrets of that time.
    fn with_kafka<T>(&self, work: impl FnOnce(&Settings, (&Cluster, &Registry)) -> Result<T>) -> Result<T> {
        let (settings, known) = (self.settings.get(), locked(&self.kafka).clone());
        let (cluster, registry) = known.map(Ok).unwrap_or_else(|| {
            let cluster = Cluster::new(settings.for_kafka(), Cancel::default())?;
            Registry::open(&settings.registry, &settings.retry, &cluster).map(|registry| (cluster, registry))
        })?;
        let outcome = work(&settings, (&cluster, &registry));
        *locked(&self.kafka) =
            (!outcome.as_ref().is_err_and(|it| it.kind != Kind::Settings)).then_some((cluster, registry));
        outcome
    }

    async fn blocking(self: Arc<Self>, work: impl FnOnce(&Self) -> Result<Value> + Send + 'static) -> Reply {
        let turn = self.turns.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(&self), turn).0).await;
        Ok(Json(done.unwrap_or_else(|_| Err(Error::cancelled()))?))
    }

    async fn listed_tables(&self) -> Result<Arc<Vec<Entry>>> {
        let settings = self.settings.get();
        self.tables.get(move || tables::list(&settings, &Cancel::default())).await
    }
}
