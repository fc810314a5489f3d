//! Apicurio Registry's own API. Its converter puts other ids into messages than its API for Confluent's clients gives.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use reqwest::StatusCode;

use super::client::Client;
use super::connection::{Answer, Call};
use crate::cancel::locked;
use crate::config::ApicurioIds;
use crate::error::{Error, Result};

pub struct Apicurio {
    pub client: Client,
    /// `globalId` or `contentId`.
    id_name: &'static str,
    /// By artifact and text.
    ids: Mutex<HashMap<(String, String), u32>>,
}

impl Apicurio {
    pub fn new(client: Client, ids: ApicurioIds) -> Self {
        let id_name = if ids == ApicurioIds::Global { "globalId" } else { "contentId" };
        Self { client, id_name, ids: Mutex::default() }
    }

    /// Finds the version of the artifact that has this text, or adds one.
    pub fn register(&self, artifact: String, text: &str) -> Result<u32> {
        let known = (artifact.clone(), text.to_owned());
        if let Some(&id) = locked(&self.ids).get(&known) {
            return Ok(id);
        }
        // Only Connect's schemas say whether they are optional.
        let is_connect = serde_json::from_str::<serde_json::Value>(text).is_ok_and(|it| it["optional"].is_boolean());
        let kind = if is_connect { "KCONNECT" } else { "AVRO" };
        let answer = self.client.call(&Call::CreateArtifact { artifact, kind, text: text.into() })?;
        let id =
            answer.body[self.id_name].as_u64().and_then(|id| id.try_into().ok()).filter(|_| answer.status.is_success());
        let id = id.ok_or_else(|| self.refusal(&format!("take a schema for artifact {}", known.0), &answer))?;
        locked(&self.ids).insert(known, id);
        Ok(id)
    }

    pub fn schema(&self, id: u32) -> Result<Option<Arc<str>>> {
        let answer = self.client.call(&Call::Get { path: format!("ids/{}s/{id}", self.id_name) })?;
        match answer.status {
            StatusCode::OK if !answer.body.is_null() => Ok(Some(answer.body.to_string().into())),
            StatusCode::NOT_FOUND => self.reach().map(|()| None),
            _ => Err(self.refusal(&format!("show schema {id}"), &answer)),
        }
    }

    pub fn reach(&self) -> Result<()> {
        let answer = self.client.call(&Call::Get { path: "system/info".into() })?;
        answer.body["version"].as_str().map(drop).ok_or_else(|| self.refusal("tell its version", &answer))
    }

    fn refusal(&self, what: &str, answer: &Answer) -> Error {
        Error::stop(
            format!("{}, asked through Apicurio's own API, does not {what} ({})", self.client, answer.reason()),
            "check that registry.url ends in /apis/registry/v2, this user's rights, and the artifact's rules",
        )
    }
}
