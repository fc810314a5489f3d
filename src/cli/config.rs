//! `config`: the effective settings and their origins.

use std::time::Duration;

use super::{Exit, terminal};
use crate::config::Source;
use crate::control::{self, Request};
use crate::error::Result;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let mut effective = source.effective()?;
    let in_force = control::find(source).and_then(|it| control::ask(&it.state_dir, &Request::Settings, Some(TIMEOUT)));
    match in_force {
        Ok(in_force) => in_force.iter().for_each(|values| effective.compare_with(values)),
        Err(error) => terminal::remark(format_args!("a running instance may have other settings: {}", error.cause)),
    }
    if args.json {
        terminal::print_json(&effective.json())?;
    } else {
        terminal::print(effective)?;
    }
    Ok(Exit::DONE)
}
