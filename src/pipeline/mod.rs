//! Where the stages meet.

use std::sync::Arc;

use crate::config::Source;
use crate::error::Result;
use crate::stats::Stats;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub until_caught_up: bool,
}

#[derive(Clone, Default)]
pub struct Handle;

impl Handle {
    pub fn stop(&self) {}
    pub fn drain(&self) {}
}

pub fn run(_source: &Source, _options: Options, _stats: Arc<Stats>, _handle: Handle) -> Result<()> {
    Err(crate::error::Error::stop("the pipeline is not built yet", "wait for it"))
}
