//! Decides who may use the HTTP port.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::sha::sha256;

use super::error_response;
use crate::config::Http;

/// Probes of orchestrators and load balancers seldom can log in. They get the status without its reason.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// Holds digests, so that the time a comparison takes tells nothing of a secret or its length.
pub struct Access {
    token: Option<[u8; 32]>,
    login: Option<[u8; 32]>,
    console: Option<[u8; 32]>,
}

impl Access {
    pub fn new(Http { token, username, password, console_password, .. }: &Http) -> Self {
        let login = username.as_ref().zip(password.as_ref());
        Self {
            token: token.as_ref().map(|token| sha256(token.expose().trim().as_bytes())),
            console: console_password.as_ref().map(|secret| sha256(secret.expose().trim().as_bytes())),
            login: login.map(|(user, password)| sha256(format!("{user}:{}", password.expose()).as_bytes())),
        }
    }

    pub fn is_open(&self) -> bool {
        self.token.is_none() && self.login.is_none()
    }

    /// Only as a bearer token, which no browser sends by itself on behalf of another site.
    pub fn admits_to_console(&self, authorization: &str) -> bool {
        let sent = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        sent.is_some_and(|(_, sent)| is(self.console, sent.trim().as_bytes()))
    }

    fn admits(&self, authorization: &str) -> bool {
        match authorization.split_once(' ') {
            _ if self.admits_to_console(authorization) => true,
            Some((scheme, sent)) if scheme.eq_ignore_ascii_case("bearer") => is(self.token, sent.trim().as_bytes()),
            Some((scheme, sent)) if scheme.eq_ignore_ascii_case("basic") => {
                let login = BASE64_STANDARD.decode(sent.trim()).unwrap_or_default();
                let password = login.splitn(2, |&byte| byte == b':').nth(1);
                is(self.login, &login)
                    || password.is_some_and(|password| is(self.token, password) || is(self.console, password))
            }
            _ => false,
        }
    }
}

fn is(secret: Option<[u8; 32]>, sent: &[u8]) -> bool {
    secret.is_some_and(|it| openssl::memcmp::eq(&it, &sha256(sent)))
}

pub async fn admit(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let sent = request.headers().get(header::AUTHORIZATION).map(|value| String::from_utf8_lossy(value.as_bytes()));
    if access.is_open() || sent.is_some_and(|sent| access.admits(&sent)) {
        next.run(request).await
    } else if PROBES.contains(&request.uri().path()) {
        next.run(request).await.status().into_response()
    } else {
        let challenge = HeaderValue::from_static(r#"Basic realm="cdcPublisher", charset="UTF-8""#);
        ([(header::WWW_AUTHENTICATE, challenge)], error_response(StatusCode::UNAUTHORIZED)).into_response()
    }
}
