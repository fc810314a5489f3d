//! `config`: the effective settings and their origins.

use std::process::ExitCode;

use super::terminal;
use crate::config::Source;
use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<ExitCode> {
    let effective = source.effective()?;
    if args.json {
        terminal::print_json(&effective.json())?;
    } else {
        terminal::print(effective)?;
    }
    Ok(ExitCode::SUCCESS)
}
