//! The HTTP port: the console, metrics, health checks and the built-in registry. Only the console's two actions change anything.

mod access;
mod connections;
pub mod console;
mod metrics;
pub mod registry;
mod server;
pub mod status;
mod tls;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
pub use server::{Server, require_usable, serve};

/// In the form of the registry's errors.
fn error_response(status: StatusCode) -> Response {
    (status, Json(json!({"error_code": status.as_u16(), "message": format!("HTTP {status}")}))).into_response()
}
