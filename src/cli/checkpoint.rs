//! `checkpoint`: shows the restart point, or moves it.

use serde_json::json;

use super::{Exit, checkpoint_of_target, signals, terminal};
use crate::checkpoint::{Phase, Saved, Store};
use crate::config::{Place, Settings, Source};
use crate::control::Lock;
use crate::error::{Error, Result};
use crate::kafka::Cluster;
use crate::model::{Position, TableState};
use crate::publish::{Origin, Stopped};
use crate::reader;
use crate::stats::units::{printable, several};
use crate::target::in_own_words;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print where publishing would resume, and the tables that have something pending
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Have the next start pass over one change, and leave a notice in the dead-letter topic
    Skip {
        /// As the stop named it. A target also takes topic:partition:offset
        position: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Set a new restart point, after saying what may be lost or repeated
    Reset {
        /// Where to take it from: slot, headers, file or now. For a target: earliest, latest, a time, or an age
        #[arg(long, required_unless_present = "after", value_parser = restart_point)]
        from: Option<RestartPoint>,
        /// Go on after the message with this position, or with this DTL__CAPXRESTART1 in hex, if the slot still can
        #[arg(long, value_name = "POSITION", conflicts_with = "from", value_parser = position_or_hex)]
        after: Option<Position>,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

/// What `--from` means to a publisher, and to a target.
#[derive(Clone, Copy)]
struct RestartPoint(Option<Origin>, Option<Place>);

fn restart_point(text: &str) -> Result<RestartPoint, &'static str> {
    let place = if text == "now" { Some(Place::Latest) } else { text.parse().ok() };
    match (<Origin as clap::ValueEnum>::from_str(text, false).ok(), place) {
        (None, None) => Err("write slot, headers, file or now; for a target: earliest, latest, a time, or an age"),
        (origin, place) => Ok(RestartPoint(origin, place)),
    }
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let settings = source.load()?;
    if settings.target.is_some() {
        let outcome = match args.action {
            Action::Show { json } => checkpoint_of_target::show(&settings, json),
            Action::Skip { position, yes } => checkpoint_of_target::skip(&settings, position.trim(), yes),
            Action::Reset { from, yes, .. } => {
                checkpoint_of_target::reset(&settings, from.and_then(|from| from.1), yes)
            }
        };
        return outcome.map(|()| Exit::DONE).map_err(in_own_words);
    }
    match args.action {
        Action::Show { json } => show(&settings, json)?,
        Action::Skip { position, yes } => {
            let position: Position =
                position.parse().map_err(|why: String| Error::settings(why, "write it as the stop did"))?;
            let _lock = Lock::exclusive(&(&settings).into())?;
            terminal::confirm(&format!("The change at {position} will never be published. Go on?"), yes)?;
            Stopped::new(&settings, signals::cancel_on_signal()?)?.skip(position)?;
            terminal::print(format_args!(
                "the next start passes over it, and leaves a notice in {}",
                settings.dead_letter_topic()
            ))?;
        }
        Action::Reset { from, after, yes } => {
            let from = from.and_then(|from| from.0).or(after.map(Origin::After));
            let from = from.ok_or_else(|| {
                Error::settings("a publisher has no such restart point", "pass --from slot, headers, file or now")
            })?;
            let _lock = Lock::exclusive(&(&settings).into())?;
            // No handler: Ctrl-C must end the question, and every step may be cut short.
            let checkpoint = Stopped::new(&settings, Default::default())?.reset(from, |consequence| {
                terminal::print(consequence)?;
                terminal::confirm("Reset the checkpoint?", yes)
            })?;
            terminal::print(format_args!(
                "the next start resumes at {}, in epoch {}",
                checkpoint.place(reader::source(&settings.reader).tokens()).text,
                checkpoint.cursor.epoch
            ))?;
        }
    }
    Ok(Exit::DONE)
}

fn position_or_hex(text: &str) -> Result<Position, String> {
    let decoded = hex::decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok()?.parse().ok());
    decoded.map_or_else(|| text.parse(), Ok).map_err(|why| {
        format!(
            "{why}; another product's restart points mean nothing here, so start with no restart point, or from now"
        )
    })
}

fn show(settings: &Settings, json: bool) -> Result<()> {
    let cluster = Cluster::new(settings.for_kafka(), signals::cancel_on_signal()?)?;
    let Some(Saved { checkpoint, tables, .. }) = Store::peek(settings.for_store(), &cluster)? else {
        return Err(Error::stop(
            format!("publisher {} has no checkpoint", settings.name),
            "`cdcPublisher start` makes one",
        ));
    };
    let followed = || tables.iter().filter(|(_, state)| state.followed);
    let cursor = checkpoint.cursor;
    if json {
        let tables: serde_json::Map<_, _> =
            followed().map(|(name, state)| (name.to_string(), json!(pending(state)))).collect();
        return terminal::print_json(&json!({
            "store": checkpoint.store, "source": checkpoint.source, "phase": checkpoint.phase, "epoch": cursor.epoch,
            "lsn": cursor.lsn, "binlog": checkpoint.token, "position": cursor.last, "skip": checkpoint.skip,
            "tables": tables,
        }));
    }
    let resumes = match checkpoint.phase {
        Phase::Streaming => {
            format!("{}, in epoch {}", checkpoint.place(reader::source(&settings.reader).tokens()).text, cursor.epoch)
        }
        Phase::ChoosingStart => "a slot that is yet to be made".into(),
        Phase::Copying => "no place in the log: tables are only copied".into(),
    };
    let mut lines = vec![
        format!("source      {}", checkpoint.source),
        format!("store       {}", checkpoint.store),
        format!("resumes at  {resumes}"),
        format!("position    {}", cursor.last.map_or("none yet".into(), |last| last.to_string())),
        format!("tables      {}", followed().count()),
    ];
    lines.extend(checkpoint.skip.iter().map(|position| format!("to skip     {position}")));
    for (name, state) in followed() {
        lines.extend(pending(state).into_iter().map(|what| format!("  {name}: {what}")));
    }
    lines.iter().try_for_each(|line| terminal::print(printable(line)))
}

/// Without keys, which are rows' values.
fn pending(state: &TableState) -> Vec<String> {
    let all = [
        state.quarantined.as_ref().map(|cause| format!("set aside: {cause}")),
        state.suspect.as_ref().map(|cause| format!("may differ from its topic: {cause}")),
        state
            .snapshot
            .as_ref()
            .map(|snapshot| format!("being copied, {} so far", several(snapshot.rows as usize, "row"))),
        (!state.reread_keys.is_empty()).then(|| format!("{} to read again", several(state.reread_keys.len(), "row"))),
    ];
    all.into_iter().flatten().collect()
}
