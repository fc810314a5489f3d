//! A client of Confluent's schema registry API.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use openssl::pkey::PKey;
use reqwest::blocking::Client;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Identity, Method, StatusCode, Url};
use serde_json::{Value as Json, json};

use super::difference;
use crate::config;
use crate::error::{Error, Result};
use crate::kafka::Cluster;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 16 << 20;
/// How far back the cause of a refusal is looked for. A transitive rule can refuse for any earlier version.
const VERSIONS_COMPARED: usize = 20;

pub struct Outside {
    url: Url,
    client: Client,
    settings: config::Registry,
    cluster: Cluster,
    /// By subject and the SHA-256 of the text.
    ids: Mutex<HashMap<(String, [u8; 32]), u32>>,
}

/// An answer that is neither an outage nor a refused login.
struct Answer {
    status: StatusCode,
    body: Json,
}

impl Answer {
    fn id(&self) -> Option<u32> {
        self.body["id"].as_i64().filter(|_| self.status.is_success()).and_then(|id| id.try_into().ok())
    }

    /// The registry's own words, which can go on to quote whole schemas.
    fn reason(&self) -> String {
        let message = self.body["message"].as_str().unwrap_or_default();
        let message: String = message.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect();
        format!("HTTP {}{}{message}", self.status, if message.is_empty() { "" } else { ": " })
    }
}

impl Outside {
    pub fn new(url: &str, settings: &config::Registry, cluster: &Cluster) -> Result<Self> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::settings("registry.url is no HTTP address", "write it as https://host:8081"))?;
        Ok(Self {
            url,
            client: client(settings)?,
            settings: settings.clone(),
            cluster: cluster.clone(),
            ids: Mutex::default(),
        })
    }

    /// `mixes_tables` says that the subject takes the schemas of several tables.
    pub fn register(&self, subject: &str, text: &str, mixes_tables: bool) -> Result<u32> {
        let ids = || self.ids.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (subject.to_owned(), openssl::sha::sha256(text.as_bytes()));
        if let Some(&id) = ids().get(&key) {
            return Ok(id);
        }
        let body = json!({"schema": text});
        let answer = self.call(&["subjects", subject, "versions"], Some(&body))?;
        let id = match answer.status {
            // Where schemas are registered by others, it is enough that this one is there.
            StatusCode::FORBIDDEN | StatusCode::UNPROCESSABLE_ENTITY => {
                self.call(&["subjects", subject], Some(&body))?.id()
            }
            _ => answer.id(),
        };
        let Some(id) = id else { return Err(self.refusal(subject, text, mixes_tables, &answer)?) };
        ids().insert(key, id);
        Ok(id)
    }

    pub fn schema(&self, id: u32) -> Result<Option<Arc<str>>> {
        let answer = self.call(&["schemas", "ids", &id.to_string()], None)?;
        match (answer.status, answer.body["schema"].as_str()) {
            (StatusCode::OK, Some(text)) => Ok(Some(text.into())),
            (StatusCode::NOT_FOUND, _) if answer.body["error_code"] == 40403 => Ok(None),
            (StatusCode::FORBIDDEN, _) => Err(Error::stop(
                format!("{self} does not show schema {id} ({})", answer.reason()),
                "grant this user the right to read the subjects",
            )),
            _ => Err(self.no_registry(&answer)),
        }
    }

    fn refusal(&self, subject: &str, text: &str, mixes_tables: bool, answer: &Answer) -> Result<Error> {
        let refused =
            |what: &str| format!("{self} refused the schema of subject {subject}{what} ({})", answer.reason());
        Ok(match answer.status {
            StatusCode::CONFLICT if mixes_tables => Error::stop(
                refused(", which several tables share"),
                "set registry.subject_strategy = \"topic-record\", or remove that setting",
            ),
            StatusCode::CONFLICT => Error::stop(
                refused(&self.changes(subject, text)?),
                format!(
                    "once the consumers can read the new schema, allow it: PUT {} with {{\"compatibility\":\"NONE\"}}, \
                     and start again. Or publish the column under a new name, with `rename` in a [[table]] block",
                    self.address(&["config", subject])
                ),
            ),
            StatusCode::FORBIDDEN | StatusCode::UNPROCESSABLE_ENTITY | StatusCode::PAYLOAD_TOO_LARGE => Error::stop(
                refused(""),
                "let this user write the subject, or register there what `cdcPublisher schema` prints",
            ),
            _ => self.no_registry(answer),
        })
    }

    /// The columns that set `text` apart from the subject's versions, as the end of a sentence.
    fn changes(&self, subject: &str, text: &str) -> Result<String> {
        let versions = self.call(&["subjects", subject, "versions"], None)?.body;
        for version in versions.as_array().into_iter().flatten().rev().take(VERSIONS_COMPARED) {
            let old = self.call(&["subjects", subject, "versions", &version.to_string()], None)?.body;
            let suspects = difference::suspects(old["schema"].as_str().unwrap_or_default(), text);
            if !suspects.is_empty() {
                return Ok(format!(": since version {version}, {}", suspects.join(", and ")));
            }
        }
        Ok(String::new())
    }

    fn no_registry(&self, answer: &Answer) -> Error {
        let cause = format!("{self} does not answer as one ({})", answer.reason());
        Error::stop(cause, "check the scheme, the port and the path of registry.url")
    }

    fn address(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(path);
        url
    }

    /// A POST if there is a body, and else a GET.
    fn call(&self, path: &[&str], body: Option<&Json>) -> Result<Answer> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = self.client.request(method, self.address(path)).header(ACCEPT, MEDIA_TYPE);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, MEDIA_TYPE).body(body.to_string());
        }
        let config::Registry { username, password, token, .. } = &self.settings;
        if let Some(token) = token {
            request = request.bearer_auth(token.expose().trim());
        } else if let Some(username) = username {
            request = request.basic_auth(username, password.as_ref().map(config::Secret::expose));
        }
        let exchange = self.cluster.interruptible(move || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let response = request.send()?;
            let (status, mut body) = (response.status(), Vec::new());
            response.take(MAX_ANSWER_BYTES).read_to_end(&mut body)?;
            Ok(Answer { status, body: serde_json::from_slice(&body).unwrap_or_default() })
        })?;
        let answer = exchange.map_err(|error| self.failure(&*error))?;
        match answer.status {
            StatusCode::UNAUTHORIZED => Err(Error::stop(
                format!("{self} refused the login (HTTP {})", answer.status),
                "check registry.username and registry.password, or registry.token",
            )),
            status if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                Err(Error::retry(format!("{self} is not available ({})", answer.reason())))
            }
            _ => Ok(answer),
        }
    }

    fn failure(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        if error.downcast_ref().is_some_and(reqwest::Error::is_builder) {
            return Error::settings("registry.token cannot be sent in a header", "remove its line breaks");
        }
        let chain: Vec<_> =
            std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
        let refusals =
            ["certificate verify failed", "bad certificate", "certificate required", "unknown ca", "wrong version"];
        match chain.iter().find(|why| refusals.iter().any(|refusal| why.contains(refusal))) {
            Some(why) => Error::stop(
                format!("TLS with {self} failed: {why}"),
                "check registry.ca_file, cert_file and key_file, and the scheme and host of registry.url",
            ),
            None => Error::retry(format!("cannot reach {self}: {}", chain.last().expect("it begins with the error")))
                .with_fix("check that it runs, and registry.url"),
        }
    }
}

impl Display for Outside {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the schema registry at {}", self.url.origin().ascii_serialization())
    }
}

fn client(settings: &config::Registry) -> Result<Client> {
    let unusable = |key: &str, path: &Path, why: &dyn Display| {
        Error::settings(
            format!("registry.{key}: cannot use {}: {why}", path.display()),
            "name a PEM file with no password",
        )
    };
    let read = |key, path| std::fs::read(path).map_err(|error| unusable(key, path, &error));
    // A redirect would turn a POST into a GET, or take the login elsewhere.
    let mut builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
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
    builder.build().map_err(|error| {
        let why = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        Error::settings(
            format!("cannot set up TLS for the registry: {why}"),
            "check that registry.key_file fits cert_file",
        )
    })
}
