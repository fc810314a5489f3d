//! The routes that show a running publisher.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};

use super::metrics;
use crate::config::Status;
use crate::stats::health::{Condition, Health, Report};
use crate::stats::units::printable;
use crate::stats::{self, Stats};

/// The page may run its own script and ask its own port, and nothing else.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'";

#[derive(Clone)]
struct Publisher {
    stats: Arc<Stats>,
    limits: Status,
}

impl Publisher {
    fn report(&self) -> Report {
        Report::of(self.stats.view(), &self.limits)
    }
}

pub fn routes(stats: Arc<Stats>, limits: Status) -> Router {
    let file = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let script = |text| file("text/javascript; charset=utf-8", text);
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("page/page.css")))
        .route("/page.js", script(include_str!("page/page.js")))
        .route("/dom.js", script(include_str!("page/dom.js")))
        .route("/login.js", script(include_str!("page/login.js")))
        .route("/overview.js", script(include_str!("page/overview.js")))
        .route("/charts.js", script(include_str!("page/charts.js")))
        .route("/tables.js", script(include_str!("page/tables.js")))
        .route("/messages.js", script(include_str!("page/messages.js")))
        .route("/history.js", script(include_str!("page/history.js")))
        .route("/icon.svg", file("image/svg+xml", include_str!("page/icon.svg")))
        .route("/stats", get(async |State(publisher): State<Publisher>| Json(publisher.report())))
        .route("/stats/history", get(async |State(publisher): State<Publisher>| Json(publisher.stats.history())))
        .route("/stats/schemas", get(async |State(publisher): State<Publisher>| Json(publisher.stats.schemas())))
        .route("/metrics", get(scrape))
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .layer(middleware::map_response(guard))
        .with_state(Publisher { stats, limits })
}

pub(super) async fn guard(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn scrape(State(publisher): State<Publisher>) -> Response {
    match metrics::text(publisher.report()) {
        Ok(text) => ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// A backlog, held WAL or a table that is set aside do not fail it, since a restart would cure none of them.
async fn alive(State(publisher): State<Publisher>) -> (StatusCode, String) {
    let health = publisher.report().health;
    verdict(!health.stalled, &health)
}

async fn ready(State(publisher): State<Publisher>) -> (StatusCode, String) {
    let Report { health, view } = publisher.report();
    let working = matches!(view.state, stats::State::Streaming | stats::State::Standby);
    verdict(working && health.condition != Condition::Stuck, &health)
}

fn verdict(good: bool, health: &Health) -> (StatusCode, String) {
    let code = if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{}: {}\n", health.condition.name(), printable(&health.summary)))
}
