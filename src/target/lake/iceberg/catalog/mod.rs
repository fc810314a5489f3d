//! Finds a table's current metadata, and replaces it on the condition that nobody else has.

mod folder;
mod rest;

use std::rc::Rc;

use serde_json::Value as Json;

use super::metadata::Metadata;
use crate::error::{Error, Kind, Result};
use crate::model::TableName;
use crate::target::lake::workspace::Workspace;

pub trait Catalog {
    fn load(&self, workspace: &Workspace, name: &TableName) -> Result<Option<Metadata>>;

    /// `request` and `updates` are in the forms of the REST API.
    fn create(&self, workspace: &Workspace, name: &TableName, request: Json) -> Result<Metadata>;

    /// After an error the commit may have happened or not, and `metadata` is of no use.
    fn commit(
        &self,
        workspace: &Workspace,
        name: &TableName,
        metadata: &mut Metadata,
        updates: Vec<Json>,
    ) -> Result<()>;
}

pub fn open(workspace: &Workspace) -> Result<Rc<dyn Catalog>> {
    Ok(match &workspace.target.catalog {
        Some(url) => Rc::new(rest::Rest::connect(url, &workspace.target)?),
        None => Rc::new(folder::Folders::default()),
    })
}

fn conflict(name: &TableName) -> Error {
    Error::new(Kind::Cancelled, format!("another program has changed table {name}"))
}
