//! `sequences`: moves a target's sequences past the keys that have been copied.

use super::{Exit, signals, terminal};
use crate::apply;
use crate::config::Source;
use crate::error::Result;
use crate::stats::units::printable;
use crate::target::in_own_words;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let advanced = apply::advance_sequences(&source.load()?, &signals::cancel_on_signal()?).map_err(in_own_words)?;
    // Several tables may share a sequence, and the last has moved it furthest.
    let advanced = std::collections::BTreeMap::from_iter(advanced);
    if args.json {
        terminal::print_json(&advanced)?;
    } else if advanced.is_empty() {
        terminal::print("no column of the target's tables is filled by a sequence")?;
    } else {
        advanced
            .iter()
            .try_for_each(|(name, next)| terminal::print(printable(&format!("{name}: the next value is {next}"))))?;
    }
    Ok(Exit::DONE)
}
