//! One server of an outside registry, and the calls of Confluent's API, each tried once.
//!
//! `schema_registry_converter` makes the calls that read. It keeps no header of an answer, so writes, which registries
//! ration with `Retry-After`, are plain requests. So is the test of compatibility, whose route in that crate is missing
//! from Apicurio.

use std::error::Error as StdError;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use openssl::pkey::PKey;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::{Client, ClientBuilder};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Identity, StatusCode};
use schema_registry_converter::blocking::schema_registry::{SrSettings, get_all_versions, perform_sr_call};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, SrCall};
use serde_json::{Value as Json, json};

use crate::config;
use crate::error::{Error, Result, root_cause};
use crate::tls_failure::{self, TlsFailure};

const JSON: &str = "application/json";
pub const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub enum Call {
    Schema {
        id: u32,
    },
    Versions {
        subject: String,
    },
    Version {
        subject: String,
        version: u32,
    },
    LookUp {
        subject: String,
        text: String,
    },
    Register {
        subject: String,
        text: String,
    },
    /// A registration without a schema. It can store nothing, but is refused in another way to one who may not write.
    ProbeWrite {
        subject: String,
    },
    /// These two are of Apicurio's own API.
    CreateArtifact {
        artifact: String,
        kind: &'static str,
        text: String,
    },
    Get {
        path: String,
    },
    /// Against the subject's latest version.
    Compatibility {
        subject: String,
        text: String,
    },
}

pub struct Answer {
    pub status: StatusCode,
    pub body: Json,
    pub retry_after: Option<Duration>,
}

/// Why no answer came.
pub enum NoAnswer {
    /// One side does not trust the other, or speaks no TLS.
    Tls(String),
    Unreachable(String),
}

impl Answer {
    pub fn id(&self) -> Option<u32> {
        self.body["id"].as_i64().filter(|_| self.status.is_success()).and_then(|id| id.try_into().ok())
    }

    /// Confluent's error code, or 0.
    pub fn code(&self) -> u64 {
        self.body["error_code"].as_u64().unwrap_or(0)
    }

    /// The registry's own words, which can go on to quote whole schemas.
    pub fn reason(&self) -> String {
        let message = self.body["message"].as_str().unwrap_or_default();
        let message: String = message.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect();
        format!("HTTP {}{}{message}", self.status, if message.is_empty() { "" } else { ": " })
    }
}

impl NoAnswer {
    fn of(error: &(dyn StdError + 'static)) -> Self {
        match TlsFailure::of(error) {
            Some(_) => Self::Tls(tls_failure::details(error)),
            None => Self::Unreachable(root_cause(error)),
        }
    }
}

pub struct Connection {
    url: String,
    reads: SrSettings,
    writes: Client,
}

impl Connection {
    /// Reads the files that the settings name, and connects to nothing. `url` has no slash at its end.
    pub fn new(url: &str, settings: &config::Registry, headers: HeaderMap) -> Result<Self> {
        let unusable = |error: &(dyn StdError + 'static)| {
            let why = root_cause(error);
            Error::settings(
                format!("cannot set up TLS for the registry: {why}"),
                "check that registry.key_file fits cert_file",
            )
        };
        let builder = || Ok::<_, Error>(client_builder(settings)?.default_headers(headers.clone()));
        let reads = SrSettings::new_builder(url.into()).set_timeout(TIMEOUT).build_with(builder()?);
        Ok(Self {
            url: url.into(),
            reads: reads.map_err(|error| unusable(&error))?,
            writes: builder()?.timeout(TIMEOUT).build().map_err(|error| unusable(&error))?,
        })
    }

    pub fn send(&self, call: &Call) -> Result<Answer, NoAnswer> {
        let read = |call: SrCall| answer_of(perform_sr_call(&self.reads, call).map(|schema| json!(schema)));
        let body = |text: &str| json!({"schema": text}).to_string();
        match call {
            Call::Schema { id } => read(SrCall::GetById(*id)),
            Call::Versions { subject } => answer_of(get_all_versions(&self.reads, segment(subject)).map(Json::from)),
            Call::Version { subject, version } => read(SrCall::GetBySubjectAndVersion(&segment(subject), *version)),
            Call::LookUp { subject, text } => read(SrCall::PostForVersion(&segment(subject), &body(text))),
            Call::Register { subject, text } => {
                self.post(&format!("subjects/{}/versions", segment(subject)), body(text))
            }
            Call::CreateArtifact { artifact, kind, text } => {
                let request =
                    self.writes.post(format!("{}/groups/default/artifacts?ifExists=RETURN_OR_UPDATE", self.url));
                let request =
                    request.header("X-Registry-ArtifactId", artifact).header("X-Registry-ArtifactType", *kind);
                exchange(request.header(ACCEPT, JSON).header(CONTENT_TYPE, JSON).body(text.clone()))
            }
            Call::Get { path } => exchange(self.writes.get(format!("{}/{path}", self.url)).header(ACCEPT, "*/*")),
            Call::ProbeWrite { subject } => self.post(&format!("subjects/{}/versions", segment(subject)), "{}".into()),
            Call::Compatibility { subject, text } => {
                self.post(&format!("compatibility/subjects/{}/versions/latest", segment(subject)), body(text))
            }
        }
    }

    fn post(&self, path: &str, body: String) -> Result<Answer, NoAnswer> {
        exchange(self.writes.post(format!("{}/{path}", self.url)).header(CONTENT_TYPE, MEDIA_TYPE).body(body))
    }
}

fn exchange(request: reqwest::blocking::RequestBuilder) -> Result<Answer, NoAnswer> {
    let response = request.send().map_err(|error| NoAnswer::of(&error))?;
    let wait = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let retry_after = wait.and_then(|text| retry_after(text, jiff::Timestamp::now()));
    let (status, mut body) = (response.status(), Vec::new());
    response.take(MAX_ANSWER_BYTES).read_to_end(&mut body).map_err(|error| NoAnswer::of(&error))?;
    Ok(Answer { status, body: serde_json::from_slice(&body).unwrap_or_default(), retry_after })
}

/// A subject as a part of a path. The crate escapes only slashes.
pub fn segment(subject: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(subject, RESERVED).to_string()
}

/// The header holds seconds or a date.
fn retry_after(text: &str, now: jiff::Timestamp) -> Option<Duration> {
    let until = || Some(jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(now).as_secs_f64().max(0.0));
    Duration::try_from_secs_f64(text.trim().parse().ok().or_else(until)?).ok()
}

fn answer_of(outcome: Result<Json, SRCError>) -> Result<Answer, NoAnswer> {
    let answer = |status, body| Ok(Answer { status, body, retry_after: None });
    let error = match outcome {
        Ok(body) => return answer(StatusCode::OK, body),
        Err(error) => error,
    };
    // The crate gives the status only in its own sentence, which is why its version is pinned.
    let status = error.error.split_once("with status ").and_then(|(_, status)| status.get(..3)?.parse().ok());
    let refusal = error.source().and_then(|source| source.downcast_ref::<RawError>());
    let is_other_content =
        std::iter::successors(error.source(), |&error| error.source()).any(|source| source.is::<serde_json::Error>());
    match (status, refusal) {
        // It makes up a message, with code 0, for a body that is not the registry's.
        (Some(status), Some(RawError { error_code: error_code @ 1.., message, .. })) => {
            answer(status, json!({"error_code": error_code, "message": message}))
        }
        (Some(status), _) => answer(status, Json::Null),
        (None, _) if is_other_content => answer(StatusCode::OK, Json::Null),
        (None, _) => Err(NoAnswer::of(error.source().unwrap_or(&error))),
    }
}

fn client_builder(settings: &config::Registry) -> Result<ClientBuilder> {
    let unusable = |key: &str, path: &Path, why: &dyn Display| {
        Error::settings(
            format!("registry.{key}: cannot use {}: {why}", path.display()),
            "name a PEM file with no password",
        )
    };
    let read = |key, path| std::fs::read(path).map_err(|error| unusable(key, path, &error));
    // A redirect would turn a POST into a GET, or take the login elsewhere.
    let mut builder = Client::builder().redirect(Policy::none());
    if let Some(path) = &settings.ca_file {
        let certificates = Certificate::from_pem_bundle(&read("ca_file", path)?).ok().filter(|found| !found.is_empty());
        builder =
            builder.tls_certs_only(certificates.ok_or_else(|| unusable("ca_file", path, &"it holds no certificate"))?);
    }
    if let Some(path) = &settings.cert_file {
        let key_path = settings.key_file.as_ref().unwrap_or(path);
        let key = PKey::private_key_from_pem_passphrase(&read("key_file", key_path)?, b"");
        let key = key.and_then(|key| key.private_key_to_pem_pkcs8());
        let key = key.map_err(|_| unusable("key_file", key_path, &"it holds no readable private key"))?;
        let identity = Identity::from_pkcs8_pem(&read("cert_file", path)?, &key);
        builder = builder.identity(identity.map_err(|_| unusable("cert_file", path, &"it holds no certificate"))?);
    }
    Ok(builder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |text| retry_after(text, "2024-03-01T12:00:00Z".parse().unwrap()).map(|wait| wait.as_millis());
        assert_eq!(["3", "0.5"].map(wait), [Some(3000), Some(500)]);
        assert_eq!(["Fri, 01 Mar 2024 12:00:09 GMT", "Fri, 01 Mar 2024 11:00:00 GMT"].map(wait), [Some(9000), Some(0)]);
        assert_eq!(["", "-1", "soon", "1e99", "NaN"].map(wait), [None; 5]);
    }
}
