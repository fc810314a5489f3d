//! `schema`: prints the Avro schemas that the tables have now.

use serde_json::Value;

use super::{Exit, signals, terminal};
use crate::config::{Encoding, Pattern, PatternList, Source};
use crate::error::{Error, Kind, Result};
use crate::publish::{Requirements, require_matches};
use crate::reader;

#[derive(clap::Args)]
pub struct Args {
    /// As schema.table, in which * stands for any text [default: all that match the settings]
    #[arg(value_name = "TABLE")]
    tables: Vec<Pattern>,

    /// Print the schemas of the keys, as connector.key_encoding = "avro" writes them
    #[arg(long)]
    key: bool,

    /// Print a line for each schema
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let mut settings = source.load_publisher()?;
    settings.formatter.encoding = Encoding::Avro;
    settings.informatica.wrapper = false;
    if args.key {
        settings.connector.key_encoding = crate::config::KeyEncoding::Avro;
    }
    let tables = reader::describe(&settings, &signals::cancel_on_signal()?)?;
    let patterns = PatternList::from(args.tables);
    require_matches(&patterns, tables.iter().map(|table| &table.name))?;
    for table in tables.iter().filter(|table| patterns.is_empty() || patterns.matches(&table.name)) {
        let Some(schema) =
            Requirements::of(table, &settings)?.schemas.into_iter().rfind(|schema| schema.is_key == args.key)
        else {
            terminal::remark(format_args!("{} has no such schema", table.name));
            continue;
        };
        let parsed: Value =
            serde_json::from_str(&schema.text).map_err(|error| Error::new(Kind::Stop, error.to_string()))?;
        if args.json { terminal::print(parsed)? } else { terminal::print_json(&parsed)? }
    }
    Ok(Exit::DONE)
}
