//! The `[registry]` section.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use regex::Regex;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::origins::{Given, Origins};
use super::{ApicurioIds, Secret, Source, SubjectStrategy};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Registry {
    /// A Confluent-compatible registry: its URL, or the URLs of its servers with commas between them. A login in a URL
    /// counts as `username` and `password`. Unset: the built-in registry.
    pub url: Option<String>,
    /// Use Apicurio Registry's own API, at a `url` that ends in `/apis/registry/v2`, and this kind of its ids in messages.
    pub apicurio: Option<ApicurioIds>,
    /// The user for basic authentication.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// A bearer token, in place of a user and a password.
    pub token: Option<Secret>,
    /// Fetches bearer tokens with OAuth's client credentials grant, in place of the other logins.
    pub oauth: Option<RegistryOauth>,
    /// HTTP headers that are added to every request. Their values count as secrets.
    pub headers: BTreeMap<String, Secret>,
    /// The certificates, as PEM, that vouch for the registry. Unset: the system's.
    pub ca_file: Option<PathBuf>,
    /// A client certificate, as PEM.
    pub cert_file: Option<PathBuf>,
    /// That certificate's private key, as PEM.
    pub key_file: Option<PathBuf>,
    /// What subjects are named after. Unset: chosen to suit the topic.
    pub subject_strategy: Option<SubjectStrategy>,
    /// The topic of the built-in registry, which all publishers share.
    pub topic: String,
    #[serde(skip)]
    pub(super) source: LoadedFrom,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct RegistryOauth {
    /// The token endpoint.
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// The client's secret.
    pub client_secret: Secret,
    /// The scope that is asked for.
    pub scope: Option<String>,
    /// The certificates, as PEM, that vouch for the token endpoint. Unset: the system's.
    pub ca_file: Option<PathBuf>,
}

/// Where the secrets can be read again. It is no setting, so it is neither compared nor shown.
#[derive(Clone, Default)]
pub(super) struct LoadedFrom(pub Option<Source>);

impl PartialEq for LoadedFrom {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for LoadedFrom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self {
            url: None,
            apicurio: None,
            username: None,
            password: None,
            token: None,
            oauth: None,
            headers: BTreeMap::new(),
            ca_file: None,
            cert_file: None,
            key_file: None,
            subject_strategy: None,
            topic: "_cdc.schemas".into(),
            source: LoadedFrom::default(),
        }
    }
}

impl Registry {
    /// None for the built-in registry. A comma that no scheme follows is part of a password or a path.
    pub fn urls(&self) -> Vec<&str> {
        let Some(list) = &self.url else { return Vec::new() };
        let separator = Regex::new(r"(?i),\s*https?://").expect("the pattern is a constant");
        let starts = [0].into_iter().chain(separator.find_iter(list).map(|found| found.start() + 1));
        let ends = separator.find_iter(list).map(|found| found.start()).chain([list.len()]);
        starts.zip(ends).map(|(start, end)| list[start..end].trim()).collect()
    }

    /// The section with its secrets as they are now. None if it has come to name another registry, whose login this
    /// one must not be sent.
    pub fn reload(&self) -> Result<Option<Self>> {
        let Some(source) = &self.source.0 else { return Ok(None) };
        Ok(Some(source.load()?.registry).filter(|now| now.url == self.url))
    }

    /// Each secret with its key.
    pub(super) fn secrets(&self) -> impl Iterator<Item = (String, &str)> {
        let client_secret = self.oauth.as_ref().map(|oauth| &oauth.client_secret);
        let logins = [
            ("password", self.password.as_ref()),
            ("token", self.token.as_ref()),
            ("oauth.client_secret", client_secret),
        ];
        let logins = logins.into_iter().filter_map(|(name, secret)| Some((format!("registry.{name}"), secret?)));
        let headers = self.headers.iter().map(|(name, value)| (format!("registry.headers.{name}"), value));
        logins.chain(headers).map(|(key, secret)| (key, secret.expose()))
    }

    /// Fills in what follows from the section's settings, and checks them.
    pub(super) fn complete(&mut self, base: &Path, origins: &mut Origins) -> Result<()> {
        if let Some(path) = self.oauth.as_mut().and_then(|oauth| oauth.ca_file.as_mut()) {
            *path = base.join(&path);
        }
        self.split_logins(origins)?;
        self.check_forms(origins)?;
        self.check_combinations(origins)
    }

    /// Moves a login out of the URLs, which can then be shown in errors.
    fn split_logins(&mut self, origins: &mut Origins) -> Result<()> {
        let (mut urls, mut logins) = (Vec::new(), Vec::new());
        for url in self.urls() {
            let parts = url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?)));
            logins.extend(parts.map(|(_, (login, _))| login.to_owned()));
            urls.push(parts.map_or_else(|| url.into(), |(scheme, (_, address))| format!("{scheme}://{address}")));
        }
        self.url = self.url.is_some().then(|| urls.join(","));
        let Some(login) = logins.first() else { return Ok(()) };
        if logins.iter().any(|other| other != login) {
            let fix = "set registry.username and registry.password, which hold for all of them";
            return Err(origins.error("registry.url", "the URLs of registry.url have different logins", fix));
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) =
            login.split_once(':').map_or((&**login, None), |(user, password)| (user, Some(password)));
        self.username.get_or_insert_with(|| decode(user));
        self.password = self.password.take().or(password.map(|password| decode(password).into()));
        if let Some(given) = origins.given.get("registry.url").cloned() {
            for key in ["registry.username", "registry.password"] {
                origins.given.entry(key.into()).or_insert(Given { written: None, ..given.clone() });
            }
        }
        Ok(())
    }

    fn check_forms(&self, origins: &Origins) -> Result<()> {
        let is_http = |text: &str| {
            Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@'))
        };
        if !self.urls().iter().all(|url| is_http(url) && !url.contains([' ', '?', '#'])) {
            let fix = r#"write it like "https://registry:8081", or "https://one:8081,https://two:8081""#;
            return Err(origins.wrong_value("registry.url", fix));
        }
        if self.oauth.as_ref().is_some_and(|oauth| !is_http(&oauth.token_url)) {
            return Err(origins.wrong_value("registry.oauth.token_url", r#"write it like "https://login/token""#));
        }
        for (key, secret) in self.secrets() {
            let header = key.strip_prefix("registry.headers.");
            if header.is_some_and(|name| HeaderName::try_from(name).is_err()) {
                let cause = "registry.headers has a key that is no header's name";
                return Err(origins.error(&key, cause, r#"write it like { X-Tenant = "shop" }"#));
            }
            if (header.is_some() || key == "registry.token") && HeaderValue::try_from(secret.trim()).is_err() {
                return Err(origins.error(&key, format!("{key} cannot be sent in a header"), "remove its line breaks"));
            }
        }
        Ok(())
    }

    fn check_combinations(&self, origins: &Origins) -> Result<()> {
        let set = [
            ("url", self.url.is_some()),
            ("username", self.username.is_some()),
            ("password", self.password.is_some()),
            ("token", self.token.is_some()),
            ("oauth", self.oauth.is_some()),
            ("headers", !self.headers.is_empty()),
            ("headers.Authorization", self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))),
            ("ca_file", self.ca_file.is_some()),
            ("cert_file", self.cert_file.is_some()),
            ("key_file", self.key_file.is_some()),
        ];
        let has = |name| set.contains(&(name, true));
        let pairs = [("password", "username"), ("cert_file", "key_file"), ("key_file", "cert_file")];
        let mut needs = set.iter().map(|(name, _)| (*name, "url")).chain(pairs);
        if let Some((name, needed)) = needs.find(|&(name, needed)| has(name) && !has(needed)) {
            let key = format!("registry.{name}");
            return Err(origins.error(&key, format!("{key} needs registry.{needed}"), "set both, or neither"));
        }
        let mut logins = ["token", "oauth", "headers.Authorization", "username"].into_iter().filter(|name| has(name));
        if let Some((one, other)) = logins.next().zip(logins.next()) {
            let cause = format!("registry.{one} and registry.{other} are two ways to log in");
            return Err(origins.error(&format!("registry.{one}"), cause, "remove one of them"));
        }
        Ok(())
    }
}
