//! `tail`: a database's changes, with no Kafka.

use std::ops::ControlFlow;

use super::{Exit, signals, terminal};
use crate::config::{Pattern, Source};
use crate::error::{Error, Result};
use crate::publish;

#[derive(clap::Args)]
pub struct Args {
    /// The tables to show, as schema.table with * [default: those of the settings]
    #[arg(value_name = "TABLE")]
    tables: Vec<Pattern>,

    /// The database, in place of a settings file
    #[arg(long)]
    url: Option<String>,

    /// Exit after so many changes
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    max: Option<u64>,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let mut settings = match args.url.map(toml::Value::from) {
        Some(url) => {
            source.load_text(&format!("name = 'tail'\nreader.url = {url}\nconnector.brokers = ['unused:9092']"))?
        }
        None => source.load_publisher()?,
    };
    if !args.tables.is_empty() {
        (settings.reader.tables, settings.reader.exclude) = (args.tables.into(), Default::default());
    }
    // It has publications to drop, also when its terminal is closed.
    let cancel = signals::cancel_on_signal_or_hangup()?;
    let mut left = args.max;
    let ended = publish::tail(&settings, &cancel, |message| {
        terminal::print(String::from_utf8_lossy(message))?;
        left = left.map(|left| left - 1);
        Ok(if left == Some(0) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    match ended {
        Err(error) if error != Error::cancelled() => Err(error),
        _ => Ok(Exit::DONE),
    }
}
