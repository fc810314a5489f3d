//! What commands do with a target's stored state.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::cancel::Cancel;
use crate::config::{Place, Settings, TargetMode};
use crate::consumer::topics;
use crate::error::{Error, Result};
use crate::kafka::{Cluster, Group};
use crate::model::{Offsets, TableName};
use crate::target::state::{TableRecord, TargetState};
use crate::target::{self, LeaderLock, Reset, Stored};

/// For a command that needs a target which has run, whether or not it runs now.
pub fn require_state(stored: &mut dyn Stored, settings: &Settings) -> Result<TargetState> {
    let none = || Error::stop(format!("target {} has no checkpoint", settings.name), "`cdcPublisher start` makes one");
    stored.state()?.ok_or_else(none)
}

/// Returns each sequence with its next value.
pub fn advance_sequences(settings: &Settings, cancel: &Cancel) -> Result<Vec<(String, String)>> {
    let (mut stored, mut advanced) = (super::stored(settings, cancel)?, Vec::new());
    require_state(&mut *stored, settings)?;
    for record in stored.records()?.iter().filter(|record| record.mode == TargetMode::Mirror) {
        let table = stored.catalog().describe(&record.table)?;
        advanced.extend(table.map(|table| stored.advance_sequences(&table)).transpose()?.unwrap_or_default());
    }
    Ok(advanced)
}

/// Holds the target's locks, so that no instance runs.
pub struct Stopped<'a> {
    settings: &'a Settings,
    cancel: Cancel,
    stored: Box<dyn Stored>,
    _lock: Box<dyn LeaderLock>,
}

impl<'a> Stopped<'a> {
    pub fn new(settings: &'a Settings, cancel: Cancel) -> Result<Self> {
        let mut busy = |waited: Duration| match waited.as_secs() {
            0..2 => Ok(()),
            _ => Err(Error::stop(
                format!("an instance of target {} is running", settings.name),
                "stop it, and its standby, first",
            )),
        };
        let section = super::section(settings)?;
        let lock = target::take_lock(settings, section, &cancel, &mut busy, Box::new(|| ()))?;
        let stored = target::stored(settings, section, &cancel, true)?;
        Ok(Self { settings, cancel, stored, _lock: lock })
    }

    /// `place` is a position, or `topic:partition:offset`.
    pub fn skip(mut self, place: String) -> Result<()> {
        let mut state = require_state(&mut *self.stored, self.settings)?;
        state.skip.insert(place);
        self.stored.save_state(&state)
    }

    /// `confirm` is told what will be lost or repeated. Returns the number of partitions.
    pub fn reset(mut self, from: Place, confirm: impl FnOnce(&str) -> Result<()>) -> Result<usize> {
        let (cluster, stored) = (Cluster::new(self.settings.for_kafka(), self.cancel.clone())?, &mut *self.stored);
        let (old, new) = (stored.offsets()?, topics::offsets_at(&cluster, &self.settings.consumer, from)?);
        let (passed, repeated) = moves(&old, &new);
        let [losses, repeats] =
            [&passed, &repeated].map(|topics| Vec::from_iter(topics.iter().map(|it| it.as_str())).join(", "));
        let lines = [
            (!passed.is_empty()).then(|| format!("Messages of {losses} will never be applied.")),
            (!repeated.is_empty()).then(|| {
                format!("Messages of {repeats} will be applied again: a mirror with a key goes back in time until it has caught up, and any other table gets rows twice.")
            }),
        ];
        confirm(
            &lines
                .into_iter()
                .flatten()
                .reduce(|one, other| one + "\n" + &other)
                .unwrap_or("Nothing is lost or repeated.".into()),
        )?;

        let state = TargetState { skip: BTreeSet::new(), caught_up_at: None, ..stored.state()?.unwrap_or_default() };
        let mut warnings: Vec<_> =
            passed.iter().map(|it| (format!("topic {it}"), "`checkpoint reset` has passed over messages")).collect();
        let mut records = Vec::new();
        for record in stored.records()? {
            let is_keyless = record.mode == TargetMode::Mirror && record.source.key.is_empty();
            if stored.catalog().describe(&record.table)?.is_none() {
                continue;
            } else if is_keyless && record.topics.iter().any(|topic| repeated.contains(topic)) {
                warnings.push((record.table.to_string(), "`checkpoint reset` has had rows applied twice"));
            }
            records.push(TableRecord { truncated: None, ..record });
        }
        stored.reset(Reset { state, offsets: new.clone(), records, warnings })?;
        let offsets =
            new.iter().map(|((topic, number), (progress, _))| (topic.clone(), *number, progress.next)).collect();
        let group = self.settings.consumer.group.as_deref().unwrap_or_default();
        if let Err(error) =
            Group::new(&cluster, group).and_then(|group| if new.is_empty() { Ok(()) } else { group.commit(offsets) })
        {
            tracing::warn!("consumer group {group} still has the old offsets: {}", error.cause);
        }
        Ok(new.len())
    }

    /// Returns the target's own tables that have been dropped, or None if there was no state.
    pub fn tear_down(self) -> Result<Option<Vec<TableName>>> {
        self.stored.tear_down()
    }
}

/// The topics in which messages are passed over, and those in which some are read again.
fn moves<'o>(old: &Offsets, new: &'o Offsets) -> (BTreeSet<&'o String>, BTreeSet<&'o String>) {
    let (mut passed, mut repeated) = (BTreeSet::new(), BTreeSet::new());
    for (partition, (now, id)) in new {
        let (then, old_id) = old.get(partition).map_or((0, id), |(progress, id)| (progress.next, id));
        passed.extend((now.next > then || old_id != id).then_some(&partition.0));
        repeated.extend((now.next < then && old_id == id).then_some(&partition.0));
    }
    (passed, repeated)
}
