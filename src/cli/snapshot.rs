//! `snapshot`: asks for tables to be copied again, of the running publisher or of the next start.

use std::time::{Duration, Instant};

use serde_json::json;

use super::progress::Progress;
use super::{Exit, signals, stand_in, stats, terminal};
use crate::config::{Instance, Pattern, Source};
use crate::control::{self, Lock, Request};
use crate::error::{Error, Kind, Result};
use crate::model::TableName;
use crate::publish::{Stopped, TableRequest, not_streaming};
use crate::stats::units::printable;

#[derive(clap::Args)]
pub struct Args {
    /// As schema.table, in which * stands for any text
    #[arg(value_name = "TABLE", required = true)]
    tables: Vec<Pattern>,

    /// Copy only the rows for which this SQL predicate holds
    #[arg(long = "where", value_name = "PREDICATE")]
    filter: Option<String>,

    /// Publish a truncate first, which removes whatever else the topic holds of the table
    #[arg(long, conflicts_with = "filter")]
    truncate: bool,

    /// Return only when all rows are in Kafka
    #[arg(long)]
    wait: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let request = TableRequest::Snapshot { tables: args.tables, filter: args.filter, truncate: args.truncate };
    let instance = control::find(source)?;
    let running = control::ask::<Vec<TableName>>(&instance.state_dir, &Request::for_job(&request), None)?;
    let (tables, state) = match running {
        Some(tables) if args.wait => (wait(&instance, &tables).map(|()| tables)?, "finished"),
        Some(tables) => (tables, "running"),
        None => {
            let (settings, cancel) = (source.load_publisher()?, signals::cancel_on_signal()?);
            let _lock = Lock::exclusive(&(&settings).into())?;
            let tables = Stopped::new(&settings, cancel.clone())?.request(&request)?;
            if args.wait {
                stand_in::catch_up(source, &settings, &cancel)?;
                let unfinished = TableRequest::Unfinished { tables: tables.clone() };
                if let Some(table) = Stopped::new(&settings, cancel)?.request(&unfinished)?.first() {
                    return Err(Error::stop(format!("the snapshot of {table} is not finished"), "start the publisher"));
                }
            }
            (tables, if args.wait { "finished" } else { "due" })
        }
    };
    let tables: Vec<_> = tables.iter().map(TableName::to_string).collect();
    let words = match state {
        "finished" => "has been copied",
        "running" => "is being copied",
        _ => "will be copied at the next start",
    };
    match args.json {
        true => terminal::print_json(&json!({"tables": tables, "state": state})),
        false => tables.iter().try_for_each(|table| terminal::print(format_args!("{} {words}", printable(table)))),
    }
    .map(|()| Exit::DONE)
}

/// It goes on through the publisher's retries.
fn wait(instance: &Instance, tables: &[TableName]) -> Result<()> {
    let (mut left, began) = (tables.to_vec(), Instant::now());
    let mut progress = Progress::new(Some(indicatif::MultiProgress::new()));
    while !left.is_empty() {
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2)));
        let request = Request::for_job(&TableRequest::Unfinished { tables: left.clone() });
        match control::ask(&instance.state_dir, &request, None) {
            Ok(Some(unfinished)) => left = unfinished,
            Ok(None) => {
                let cause = format!("{} has ended before the snapshot", instance.name);
                return Err(Error::stop(cause, "start it again, and the snapshot goes on"));
            }
            Err(error) if error.kind == Kind::Retry || error == not_streaming() => {}
            Err(error) => return Err(error),
        }
        stats::fetch(instance).iter().for_each(|report| progress.show(&report.view.snapshots));
    }
    progress.show(&[]);
    Ok(())
}
