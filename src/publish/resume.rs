//! Decides what a start goes on from.

use crate::checkpoint::{Checkpoint, Found, Phase, Saved, SourceId, Tables};
use crate::config::{Mode, Settings};
use crate::error::{Error, Result};
use crate::model::{Cursor, TableState};
use crate::reader::Session;

/// Stops if the checkpoint is another source's. It comes before the fence too, which would disturb that publisher.
pub fn require_source(checkpoint: &Checkpoint, source: &SourceId, settings: &Settings) -> Result<()> {
    if checkpoint.source.is_same(source) {
        return Ok(());
    }
    Err(Error::stop(
        format!(
            "the checkpoint of publisher {} is for {}, but the settings name {source}",
            settings.name, checkpoint.source
        ),
        "correct reader.url, or give each publisher a name of its own; if the database has moved, as in a major \
         upgrade, `cdcPublisher checkpoint reset --from now` goes on from the new one",
    ))
}

pub fn require_store(checkpoint: &Checkpoint, settings: &Settings) -> Result<()> {
    let (was, is) = (checkpoint.store, settings.checkpoint.store);
    if was == is {
        return Ok(());
    }
    Err(Error::stop(
        format!("checkpoint.store has changed from \"{was}\" to \"{is}\""),
        format!(
            "set it back to \"{was}\"; or, after a clean stop with that, move the checkpoint with `cdcPublisher checkpoint reset --from file`"
        ),
    ))
}

/// The checkpoint to start with. Its phase says whether a start in the log is yet to be chosen.
pub fn decide(
    Found { saved, last_published, is_stale }: Found,
    session: &dyn Session<'_>,
    settings: &Settings,
) -> Result<Saved> {
    let source = session.id();
    if let Some(checkpoint) = saved.as_ref().map(|saved| &saved.checkpoint).or(last_published.checkpoint.as_ref()) {
        require_source(checkpoint, &source, settings)?;
    }
    if is_stale {
        // A broker that is cut off from its cluster goes on answering with what it has.
        let cause = format!("topic {} is behind the checkpoint's backup file", settings.checkpoint.topic);
        return Err(Error::retry(cause).with_fix(
            "look for a broker that is cut off from the others; if Kafka has lost committed messages, `cdcPublisher \
             checkpoint reset --from headers` goes on from those that it has",
        ));
    }
    let from_headers = last_published
        .checkpoint
        .filter(|_| !session.was_torn_down())
        .map(|checkpoint| Saved::new(Checkpoint { scanned: false, ..checkpoint }, Tables::new()));
    if saved.is_none() && from_headers.is_some() {
        tracing::warn!("the checkpoint is gone: resuming from the data topics' headers, without the tables' states");
    }
    let snapshots_only = settings.reader.mode == Mode::Snapshot;
    let first_phase = if snapshots_only { Phase::Copying } else { Phase::ChoosingStart };
    let Some(mut saved) = saved.or(from_headers) else {
        session.require_no_retained_log()?;
        let epoch = last_published.position.map_or(Ok(0), |position| next_epoch(position.epoch))?;
        let checkpoint =
            Checkpoint::new(settings.checkpoint.store, source, first_phase, Cursor { epoch, ..Cursor::default() });
        return Ok(Saved::new(checkpoint, Tables::new()));
    };
    require_store(&saved.checkpoint, settings)?;
    match (saved.checkpoint.phase, snapshots_only) {
        (Phase::Streaming, false) => session.require_continuity(&saved.checkpoint)?,
        (Phase::ChoosingStart, false) | (Phase::Copying, true) => {}
        (Phase::Copying, false) => {
            // The tables have changed unseen since they were copied.
            session.require_no_retained_log()?;
            let cursor = Cursor { epoch: next_epoch(saved.checkpoint.cursor.epoch)?, ..Cursor::default() };
            saved.checkpoint = Checkpoint::new(settings.checkpoint.store, source.clone(), first_phase, cursor);
            saved.tables.values_mut().for_each(|state| *state = TableState { gap: true, ..TableState::default() });
        }
        (Phase::Streaming | Phase::ChoosingStart, true) => {
            return Err(Error::settings(
                format!(
                    "publisher {} has a place in the log, which reader.mode = \"snapshot\" would leave unread",
                    settings.name
                ),
                "copy with `cdcPublisher snapshot TABLE`, or under another name, or run `cdcPublisher teardown` first",
            ));
        }
    }
    saved.checkpoint.source = source;
    Ok(saved)
}

pub fn next_epoch(epoch: u16) -> Result<u16> {
    epoch.checked_add(1).ok_or_else(|| Error::stop("positions have run out of epochs", "publish under a new name"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::checkpoint::LastPublished;
    use crate::model::{Position, Table, TableName, TableStates};
    use crate::reader::Reader;

    /// A database that keeps nothing for a publisher, and whose log has no gap.
    struct Database {
        was_torn_down: bool,
    }

    #[rustfmt::skip]
    impl Session<'static> for Database {
        fn id(&self) -> SourceId { SourceId::default() }
        fn was_torn_down(&self) -> bool { self.was_torn_down }
        fn require_continuity(&self, _: &Checkpoint) -> Result<()> { Ok(()) }
        fn table_errors(&self) -> Vec<Error> { unreachable!() }
        fn claim(&mut self) -> Result<()> { unreachable!() }
        fn tables(&mut self) -> Result<Vec<Arc<Table>>> { unreachable!() }
        fn includes(&self, _: &TableName) -> bool { unreachable!() }
        fn keep_within_log(&self, _: &mut Checkpoint) -> Result<()> { unreachable!() }
        fn register_tables(&self, _: &mut TableStates, _: bool) -> Result<()> { unreachable!() }
        fn start_now(&mut self, _: &mut Checkpoint) -> Result<()> { unreachable!() }
        fn into_reader(self: Box<Self>, _: &Checkpoint) -> Result<Box<dyn Reader>> { unreachable!() }
    }

    /// What a start does whose only checkpoint, of epoch 3, is in the data topics' headers.
    fn from_headers(source: SourceId, was_torn_down: bool) -> Result<(Phase, u16, bool)> {
        let (settings, position) = (Settings::from_toml(""), Some(Position { epoch: 3, ..Position::default() }));
        let cursor = Cursor { epoch: 3, last: position, ..Cursor::default() };
        let header = Checkpoint::new(settings.checkpoint.store, source, Phase::Streaming, cursor);
        let last_published = LastPublished { checkpoint: Some(Checkpoint { scanned: true, ..header }), position };
        let Saved { checkpoint, .. } =
            decide(Found { last_published, ..Found::default() }, &Database { was_torn_down }, &settings)?;
        Ok((checkpoint.phase, checkpoint.cursor.epoch, checkpoint.scanned))
    }

    #[test]
    fn headers_stand_in_for_a_lost_checkpoint_but_not_after_a_teardown_or_for_another_source() {
        assert_eq!(from_headers(SourceId::default(), false), Ok((Phase::Streaming, 3, false)));
        assert_eq!(from_headers(SourceId::default(), true), Ok((Phase::ChoosingStart, 4, false)));
        let other = SourceId { database: "other".into(), ..SourceId::default() };
        assert!(from_headers(other, false).unwrap_err().cause.contains("is for database other"));
    }
}
