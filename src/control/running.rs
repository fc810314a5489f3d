//! Lets commands find the instance that runs from a settings file, although that file now has a typo or another name.

use std::fs;

use serde::{Deserialize, Serialize};

use super::Lock;
use crate::config::{Instance, Source};
use crate::error::Result;

const FILE: &str = "instance.json";

#[derive(Serialize, Deserialize)]
struct Card {
    identity: String,
    instance: Instance,
}

/// It is only a hint, so one that cannot be written or read counts as none.
pub fn announce(source: &Source, instance: Instance, _: &Lock) {
    let path = instance.state_dir.join(FILE);
    let _ = serde_json::to_vec(&Card { identity: source.identity(), instance }).map(|text| fs::write(path, text));
}

/// The instance that was started from this file, if it runs.
pub fn started_from(source: &Source) -> Option<Instance> {
    let identity = source.identity();
    let folders = source.possible_checkpoint_dirs().into_iter().filter_map(|dir| fs::read_dir(dir).ok()).flatten();
    let cards =
        folders.filter_map(|folder| serde_json::from_slice(&fs::read(folder.ok()?.path().join(FILE)).ok()?).ok());
    let mut own = cards.filter(|card: &Card| card.identity == identity).map(|card| card.instance);
    own.find(|instance| matches!(Lock::holder(&instance.state_dir), Ok(Some(_))))
}

/// The instance that a command means.
pub fn find(source: &Source) -> Result<Instance> {
    match source.load_instance() {
        Ok(named) if !matches!(Lock::holder(&named.state_dir), Ok(None)) => Ok(named),
        named => started_from(source).map_or(named, Ok),
    }
}
