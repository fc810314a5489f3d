//! What a target has of one row.

use super::history::History;
use super::locator::{Locator, Sought, borrowed};
use super::report::{InTarget, Verdict};
use crate::apply;
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::error::Result;
use crate::target::in_own_words;
use crate::verify::target::Pair;

pub fn look(
    target: &Settings,
    publisher: &Settings,
    (locator, sought): (&Locator<'_>, &Sought),
    history: &History,
    cancel: &Cancel,
) -> Result<InTarget> {
    let answer =
        |verdict, reason: String| InTarget { name: target.name.clone(), table: None, verdict, reason, row: None };
    let Some((topic, ..)) = sought.topics.iter().find(|(topic, ..)| target.consumer.has_topic(topic)) else {
        return Ok(answer(Verdict::Filtered, "its consumer.topics does not match the row's topic".into()));
    };
    let mut stored = apply::stored(target, cancel).map_err(in_own_words)?;
    // Before the row is read, so that they are not ahead of it.
    let offsets = stored.offsets()?;
    let next = |topic: &String, partition| offsets.get(&(topic.clone(), partition)).map_or(0, |(it, _)| it.next);
    let waiting = history
        .messages()
        .find(|it| target.consumer.has_topic(&it.topic) && it.offset >= next(&it.topic, it.partition));
    let waiting =
        waiting.map(|it| format!("it has not applied offset {} of partition {} yet", it.offset, it.partition));

    let mut pair = Pair::new(locator.table.clone(), topic, publisher, (target, &mut *stored))?;
    let find = |pair: &mut Pair| pair.find(&borrowed(&sought.values), sought.published.is_some(), &mut *stored);
    let found = pair.as_mut().ok().map(find).transpose()?.flatten();
    let (pair, [wanted, found]) = match (pair, found) {
        (Ok(pair), Some(rows)) => (pair, rows),
        (pair, _) => {
            let why = pair.err().unwrap_or("its table has another key".into());
            let verdict = if waiting.is_some() { Verdict::OnItsWay } else { Verdict::NotCompared };
            let applied = waiting.unwrap_or("it has passed all of the row's messages".into());
            return Ok(answer(verdict, format!("{applied}; its row is not compared, since {why}")));
        }
    };
    let names = pair.published_names();
    let difference = match (&wanted, &found) {
        (None, None) => None,
        (Some(_), None) => Some("it lacks the row".to_owned()),
        (None, Some(_)) => Some("it has a row that it should not".into()),
        (Some(wanted), Some(found)) => {
            let differing = names.iter().zip(wanted.iter().zip(found)).filter(|(_, (one, other))| one != other);
            let columns: Vec<_> = differing.map(|(name, _)| name.as_str()).collect();
            (!columns.is_empty()).then(|| format!("its row differs in {}", columns.join(", ")))
        }
    };
    let mut rejected = None;
    if difference.is_some() && waiting.is_none() {
        stored.dead_letters(&mut |letter| {
            if history
                .last_messages()
                .any(|it| (&it.topic, it.partition, it.offset) == (&letter.topic, letter.partition, letter.offset))
            {
                rejected = rejected.take().max(Some((letter.offset, letter.cause)));
            }
        })?;
    }
    let (verdict, reason) = match (difference, waiting, rejected) {
        (None, ..) if found.is_none() => (Verdict::Equal, "it has no such row, and should have none".into()),
        (None, ..) => (Verdict::Equal, "it has the row as the source does".into()),
        (Some(how), Some(why), _) => (Verdict::OnItsWay, format!("{how}: {why}")),
        (Some(how), _, Some((offset, cause))) => {
            (Verdict::DeadLettered, format!("{how}: offset {offset} is a dead letter: {cause}"))
        }
        (Some(how), None, None) => (Verdict::Different, format!("{how}, and it has passed all of the row's messages")),
    };
    let shown =
        |(name, text): (&String, Option<String>)| Some((name.clone(), locator.hidden.value(name, text.into())?));
    let row = found.map(|texts| names.iter().zip(texts).filter_map(shown).collect());
    Ok(InTarget { table: Some(pair.name.to_string()), row, ..answer(verdict, reason) })
}
