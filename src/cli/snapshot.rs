//! `snapshot`.

use std::process::ExitCode;

use crate::config::Source;
use crate::error::{Error, Kind, Result};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Source, _: Args) -> Result<ExitCode> {
    Err(Error::new(Kind::Stop, "`snapshot` is not built yet"))
}
