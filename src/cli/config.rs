//! `config`: the effective settings and their origins.

use std::time::Duration;

use super::{Exit, terminal};
use crate::config::{Settings, Source, differences};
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

/// The keys that decide what is published and where, and that a running instance has other values for.
pub fn not_in_force(settings: &Settings) -> Vec<String> {
    const OTHERS: [&str; 8] = ["status", "log", "http", "retry", "audit", "snapshot", "memory_limit", "poll"];
    let in_force = control::ask(&settings.state_dir(), &Request::Settings, Some(TIMEOUT)).ok().flatten();
    let keys = in_force.iter().flat_map(|values| differences(values, &settings.shown())).map(|it| it.key);
    keys.filter(|key| !OTHERS.contains(&key.split('.').next().unwrap_or_default())).collect()
}
