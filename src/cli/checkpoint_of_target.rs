//! `checkpoint`, for a target: its offsets, which are kept in its database or its lake.

use serde_json::json;

use super::{signals, terminal};
use crate::apply::{self, Stopped};
use crate::cancel::Cancel;
use crate::config::{Place, Settings};
use crate::control::Lock;
use crate::error::{Error, Result};
use crate::model::Position;
use crate::stats::units::{printable, several};

pub fn show(settings: &Settings, json: bool) -> Result<()> {
    let mut stored = apply::stored(settings, &signals::cancel_on_signal()?)?;
    let (state, offsets, warnings) =
        (apply::require_state(&mut *stored, settings)?, stored.offsets()?, stored.warnings()?);
    let (place, is_lake) = (stored.place(), apply::section(settings)?.is_lake());
    let tables: Vec<_> = stored.records()?.iter().map(|record| record.table.to_string()).collect();
    if json {
        let offsets = offsets.iter().map(|((topic, partition), (progress, _))| {
            json!({"topic": topic, "partition": partition, "offset": progress.next, "position": progress.position})
        });
        let warnings = warnings.iter().map(|[subject, cause, _]| json!({"subject": subject, "cause": cause}));
        let (offsets, warnings) = (Vec::from_iter(offsets), Vec::from_iter(warnings));
        return terminal::print_json(
            &json!({(if is_lake { "folder" } else { "schema" }): place, "offsets": offsets, "skip": state.skip, "tables": tables, "warnings": warnings}),
        );
    }
    let place = if is_lake { place } else { format!("schema {place} of {}", stored.catalog().traits().product) };
    let mut lines = vec![format!("kept in     {place}"), format!("tables      {}", tables.len())];
    lines.extend(offsets.iter().map(|((topic, partition), (progress, _))| {
        let after = progress.position.map(|position| format!(", after position {position}")).unwrap_or_default();
        format!("resumes at  {topic}:{partition}:{}{after}", progress.next)
    }));
    lines.extend(state.skip.iter().map(|place| format!("to skip     {place}")));
    lines.extend(warnings.iter().map(|[subject, cause, _]| format!("  {subject}: {cause}")));
    lines.iter().try_for_each(|line| terminal::print(printable(line)))
}

pub fn skip(settings: &Settings, place: &str, yes: bool) -> Result<()> {
    let by_offset = || {
        let [topic, partition, offset] = place.split(':').collect::<Vec<_>>()[..] else { return None };
        let (partition, offset) = (partition.parse::<u32>().ok()?, offset.parse::<u64>().ok()?);
        settings.consumer.has_topic(topic).then(|| format!("{topic}:{partition}:{offset}"))
    };
    let place =
        place.parse::<Position>().ok().map(|position| position.to_string()).or_else(by_offset).ok_or_else(|| {
            Error::settings(
                format!("{place:?} names no message of this target"),
                "write a position, or topic:partition:offset, as the stop did",
            )
        })?;
    let _lock = Lock::exclusive(&settings.into())?;
    terminal::confirm(&format!("Message {place} will never be applied. Go on?"), yes)?;
    Stopped::new(settings, signals::cancel_on_signal()?)?.skip(place)?;
    terminal::print("the next start passes over it, and leaves it in table cdc_rejected")
}

pub fn reset(settings: &Settings, from: Option<Place>, yes: bool) -> Result<()> {
    let from = from.ok_or_else(|| {
        Error::settings("a target has no such restart point", "pass --from earliest, latest, or a time")
    })?;
    let _lock = Lock::exclusive(&settings.into())?;
    // No handler: Ctrl-C must end the question.
    let partitions = Stopped::new(settings, Cancel::default())?.reset(from, |consequence| {
        terminal::print(consequence)?;
        terminal::confirm("Reset the offsets?", yes)
    })?;
    terminal::print(format_args!(
        "the next start resumes at {} in {}",
        String::from(from),
        several(partitions, "partition")
    ))
}
