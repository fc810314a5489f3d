//! Serves routes on a thread of its own.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};

use axum::http::StatusCode;
use axum::{Json, Router};
use serde_json::json;
use tokio::sync::oneshot;

use crate::error::{Error, Result};

/// Dropping it closes the port.
pub struct Server {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

pub fn serve(address: &str, routes: Router) -> Result<Server> {
    start(address, routes).map_err(|error| {
        Error::stop(format!("cannot listen on {address}: {error}"), r#"set http.listen to a free port, or to "off""#)
    })
}

fn start(address: &str, routes: Router) -> io::Result<Server> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
    let listener = {
        let _inside = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    // In the registry's form: its clients try routes that they can do without, and give up on any other refusal.
    let not_found = async || (StatusCode::NOT_FOUND, Json(json!({"error_code": 404, "message": "HTTP 404 Not Found"})));
    runtime.spawn(axum::serve(listener, routes.fallback(not_found)).into_future());
    let (close, closed) = oneshot::channel();
    let thread = thread::Builder::new().name("http".into()).spawn(move || {
        let _ = runtime.block_on(closed);
        runtime.shutdown_background();
    })?;
    Ok(Server { address, running: Some((close, thread)) })
}

impl Server {
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((close, thread)) = self.running.take() {
            drop(close);
            let _ = thread.join();
        }
    }
}
