//! Serves routes on a thread of its own. What a caller can hold is bounded: connections, bytes and time.

use std::io;
use std::net::TcpListener;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use openssl::ssl::Ssl;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_openssl::SslStream;

use super::access::{self, Access};
use super::connections::{Connections, Grace};
use super::error_response;
use super::tls::Tls;
use crate::config::{Http, Listen};
use crate::error::{Error, Result};

const MAX_HEAD_BYTES: usize = 64 << 10;
/// The only bodies are schemas, and that of the widest table fits.
const MAX_BODY_BYTES: usize = 2 << 20;
/// For the TLS handshake, and again for each request's head, so also for an idle connection.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// For a request's body and its answer.
const REQUEST_TIME: Duration = Duration::from_secs(30);
/// Ends a connection whose caller does not read.
const CONNECTION_TIME: Duration = Duration::from_secs(120);

/// Dropping it closes the port.
pub struct Server {
    url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

pub fn serve(address: &str, settings: &Http, routes: Router) -> Result<Server> {
    let tls = Tls::load(settings)?;
    let failed = |error| cannot_listen(address, &error);
    let listener = TcpListener::bind(address).map_err(failed)?;
    let access = Access::new(settings);
    if !listener.local_addr().map_err(failed)?.ip().is_loopback() {
        if access.is_open() {
            tracing::warn!("whoever reaches {address} can see table names and schemas: set http.token");
        }
        if tls.is_none() && (!access.is_open() || settings.console_password.is_some()) {
            tracing::warn!("logins to {address} cross the network in the clear: set http.cert_file and http.key_file");
        }
    }
    let routes = routes
        // The registry's clients try routes that they can do without, and give up on any other refusal.
        .fallback(async || error_response(StatusCode::NOT_FOUND))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(Arc::new(access), access::admit))
        .layer(middleware::from_fn(limit));
    start(listener, tls, routes).map_err(failed)
}

/// Fails as `serve` would. `in_use` is the address that this process listens on already.
pub fn require_usable(settings: &Http, in_use: Option<&str>) -> Result<()> {
    let Some(address) = settings.listen.address() else { return Ok(()) };
    Tls::load(settings)?;
    let port = |address: &str| address.rsplit(':').next().map(str::to_owned);
    match TcpListener::bind(address) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && in_use.and_then(port) == port(address) => Ok(()),
        Err(error) if settings.listen != Listen::Default => Err(cannot_listen(address, &error)),
        _ => Ok(()),
    }
}

fn cannot_listen(address: &str, error: &io::Error) -> Error {
    Error::stop(format!("cannot listen on {address}: {error}"), r#"set http.listen to a free port, or to "off""#)
}

async fn limit(request: Request, next: Next) -> Response {
    if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
        return error_response(StatusCode::PAYLOAD_TOO_LARGE);
    }
    timeout(REQUEST_TIME, next.run(request)).await.unwrap_or_else(|_| error_response(StatusCode::REQUEST_TIMEOUT))
}

fn start(listener: TcpListener, tls: Option<Tls>, routes: Router) -> io::Result<Server> {
    listener.set_nonblocking(true)?;
    let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4 + super::console::AT_ONCE)
        .build()?;
    let listener = {
        let _inside = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    runtime.spawn(accept(listener, tls, routes));
    let (close, closed) = oneshot::channel();
    let thread = thread::Builder::new().name("http".into()).spawn(move || {
        let _ = runtime.block_on(closed);
        runtime.shutdown_background();
    })?;
    Ok(Server { url, running: Some((close, thread)) })
}

async fn accept(listener: tokio::net::TcpListener, mut tls: Option<Tls>, routes: Router) {
    let mut connections = Connections::default();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Such as too many open files.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (session, routes) = (tls.as_mut().map(Tls::session), routes.clone());
        let serve = |grace| async move {
            match session {
                None => converse(stream, routes, grace).await,
                Some(session) => {
                    if let Some(stream) = shake_hands(session.ok(), stream).await {
                        converse(stream, routes, grace).await;
                    }
                }
            }
        };
        connections.admit(serve).await;
    }
}

async fn shake_hands(session: Option<Ssl>, stream: TcpStream) -> Option<SslStream<TcpStream>> {
    let mut stream = SslStream::new(session?, stream).ok()?;
    timeout(HEAD_TIME, Pin::new(&mut stream).accept()).await.ok()?.ok()?;
    Some(stream)
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router, grace: Grace) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |request: Request<hyper::body::Incoming>| {
        grace.request_began();
        let (response, grace) = (routes.call(request), grace.clone());
        async move {
            let response = response.await;
            grace.request_ended();
            response
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(CONNECTION_TIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(REQUEST_TIME, connection).await;
    }
}

impl Server {
    /// With no slash at its end.
    pub fn url(&self) -> &str {
        &self.url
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
