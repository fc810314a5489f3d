//! A catalog that speaks Iceberg's REST API. No request is repeated here but for a new token, so no commit is sent twice.

use std::cell::RefCell;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{Certificate, Method, redirect};
use serde_json::{Value as Json, json};

use super::{Catalog, conflict};
use crate::config::{Secret, Target};
use crate::error::{Error, Kind, Result, root_cause};
use crate::model::TableName;
use crate::target::lake::iceberg::metadata::{Metadata, text};
use crate::target::lake::workspace::Workspace;
use crate::tls_failure;

const TIMEOUT: Duration = Duration::from_secs(30);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

pub struct Rest {
    client: Client,
    target: Target,
    /// Up to `/v1`, and then with the prefix that the catalog has named.
    base: String,
    token_url: String,
    token: RefCell<Option<Secret>>,
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn tables(name: &TableName) -> String {
    format!("namespaces/{}/tables", escaped(&name.schema))
}

fn table(name: &TableName) -> String {
    format!("{}/{}", tables(name), escaped(&name.table))
}

fn send(request: RequestBuilder) -> Result<(u16, Json)> {
    let answer = request.send().and_then(|response| Ok((response.status().as_u16(), response.bytes()?)));
    let (status, body) = answer.map_err(|error| {
        let why = tls_failure::reason(&error).map_or_else(|| root_cause(&error), Into::into);
        Error::retry(format!("the catalog does not answer: {why}"))
            .with_fix("check target.catalog and target.catalog_ca_file")
    })?;
    Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
}

fn refusal(doing: &str, (status, body): &(u16, Json)) -> Error {
    let said: String = text(&body["error"]["message"]).chars().take(300).collect();
    let error = Error::stop(
        format!("the catalog refuses to {doing}: HTTP {status} {said}"),
        match status {
            401 | 403 | 419 => "check target.catalog_token or target.catalog_credential, and what that user may do",
            _ => "check target.catalog and target.catalog_warehouse, and that the catalog can write below target.url",
        },
    );
    if matches!(status, 408 | 429 | 500..) { Error { kind: Kind::Retry, ..error } } else { error }
}

impl Rest {
    pub fn connect(url: &str, target: &Target) -> Result<Self> {
        let mut builder = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        if let Some(path) = &target.catalog_ca_file {
            let found = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            let none = || {
                Error::settings(
                    format!("target.catalog_ca_file: {} has no certificate", path.display()),
                    "name a PEM file",
                )
            };
            builder = builder.tls_certs_only(found.filter(|found| !found.is_empty()).ok_or_else(none)?);
        }
        let base = format!("{}/v1", url.trim_end_matches('/').trim_end_matches("/v1"));
        let mut rest = Self {
            client: builder.build().map_err(|error| Error::retry(root_cause(&error)))?,
            target: target.clone(),
            token_url: target.catalog_token_url.clone().unwrap_or_else(|| format!("{base}/oauth/tokens")),
            token: target.catalog_token.clone().into(),
            base,
        };
        rest.log_in()?;
        let query =
            target.catalog_warehouse.as_deref().map(|it| format!("?warehouse={}", escaped(it))).unwrap_or_default();
        match rest.call(Method::GET, &format!("config{query}"), None)? {
            (200, config) if config.is_object() => {
                let prefix = config["overrides"]["prefix"].as_str().or(config["defaults"]["prefix"].as_str());
                rest.base.extend(prefix.filter(|it| !it.is_empty()).map(|it| format!("/{}", it.trim_matches('/'))));
                Ok(rest)
            }
            other => Err(refusal("give its configuration", &other)),
        }
    }

    /// Returns whether there is a new token.
    fn log_in(&self) -> Result<bool> {
        let Some(credential) = &self.target.catalog_credential else { return Ok(false) };
        let (id, secret) = credential.expose().trim().split_once(':').unwrap_or(("", credential.expose().trim()));
        let [id, secret, scope] = [id, secret, self.target.catalog_scope.as_deref().unwrap_or("catalog")].map(escaped);
        let form = format!("grant_type=client_credentials&client_id={id}&client_secret={secret}&scope={scope}");
        let (status, body) = send(
            self.client.post(&self.token_url).header("content-type", "application/x-www-form-urlencoded").body(form),
        )?;
        // The answer may repeat the secret.
        let status = if status < 500 && status != 429 { 401 } else { status };
        let token = body["access_token"].as_str().ok_or_else(|| refusal("give a token", &(status, Json::Null)))?;
        self.token.replace(Some(token.to_owned().into()));
        Ok(true)
    }

    fn call(&self, method: Method, path: &str, body: Option<&Json>) -> Result<(u16, Json)> {
        let once = || {
            let request = self.client.request(method.clone(), format!("{}/{path}", self.base));
            let request =
                self.token.borrow().iter().fold(request, |request, token| request.bearer_auth(token.expose().trim()));
            send(body.into_iter().fold(request, RequestBuilder::json))
        };
        match once()? {
            (401 | 419, _) if self.log_in()? => once(),
            answer => Ok(answer),
        }
    }
}

fn metadata_in(mut answer: (u16, Json), doing: &str, name: &TableName) -> Result<Metadata> {
    match answer.0 {
        200 if answer.1["metadata"].is_object() => Ok(Metadata(answer.1["metadata"].take())),
        409 => Err(conflict(name)),
        _ => Err(refusal(&format!("{doing} table {name}"), &answer)),
    }
}

impl Catalog for Rest {
    fn load(&self, _: &Workspace, name: &TableName) -> Result<Option<Metadata>> {
        match self.call(Method::GET, &table(name), None)? {
            (404, _) => Ok(None),
            answer => metadata_in(answer, "load", name).map(Some),
        }
    }

    fn create(&self, _: &Workspace, name: &TableName, request: Json) -> Result<Metadata> {
        if self.call(Method::GET, &format!("namespaces/{}", escaped(&name.schema)), None)?.0 == 404 {
            let answer =
                self.call(Method::POST, "namespaces", Some(&json!({"namespace": [name.schema], "properties": {}})))?;
            if !matches!(answer.0, 200 | 409) {
                return Err(refusal(&format!("make namespace {}", name.schema), &answer));
            }
        }
        metadata_in(self.call(Method::POST, &tables(name), Some(&request))?, "make", name)
    }

    fn commit(&self, _: &Workspace, name: &TableName, metadata: &mut Metadata, updates: Vec<Json>) -> Result<()> {
        let known = &metadata.0;
        let current = metadata.current().map(|snapshot| &snapshot["snapshot-id"]);
        let requirements = json!([
            {"type": "assert-table-uuid", "uuid": known["table-uuid"]},
            {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": current},
            {"type": "assert-current-schema-id", "current-schema-id": known["current-schema-id"]},
            {"type": "assert-last-assigned-field-id", "last-assigned-field-id": known["last-column-id"]},
            {"type": "assert-default-spec-id", "default-spec-id": known["default-spec-id"]},
            {"type": "assert-last-assigned-partition-id", "last-assigned-partition-id": known["last-partition-id"]},
        ]);
        let identifier = json!({"namespace": [name.schema], "name": name.table});
        let body = json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        let answer = self.call(Method::POST, &table(name), Some(&body))?;
        // A snapshot on another branch takes the sequence number, which some catalogs call a bad request.
        let is_overtaken =
            |now: Metadata| now.number("last-sequence-number") != metadata.number("last-sequence-number");
        if answer.0 == 404
            || (answer.0 == 400
                && is_overtaken(metadata_in(self.call(Method::GET, &table(name), None)?, "load", name)?))
        {
            return Err(conflict(name));
        }
        metadata_in(answer, "commit to", name).map(|new| *metadata = new)
    }
}
