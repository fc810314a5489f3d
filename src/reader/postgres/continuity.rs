//! Decides whether the log can be read on from a checkpoint without a gap. Pure.

use super::server::System;
use super::slot::Slot;
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::model::Lsn;

pub const START_ANEW: &str = "`cdcPublisher checkpoint reset --from now` goes on without the missing changes, and \
    `cdcPublisher snapshot '*.*'` then mends the topics";

/// Stops if the slot of that name is some other program's.
pub fn require_ours(name: &str, slot: &Slot, database: &str) -> Result<()> {
    if slot.plugin.as_deref() != Some("pgoutput") || slot.database.as_deref() != Some(database) {
        let cause = format!("replication slot {name} is not a pgoutput slot of database {database}");
        return Err(Error::stop(cause, "set reader.slot to another name"));
    }
    Ok(())
}

/// The first place that the slot can still deliver.
pub fn slot_start(name: &str, slot: Option<&Slot>) -> Result<Lsn> {
    match slot {
        Some(Slot { invalidated: Some(reason), .. }) => Err(Error::stop(
            format!("PostgreSQL has invalidated replication slot {name} ({reason}), so changes are gone from its log"),
            format!("{START_ANEW}; a higher max_slot_wal_keep_size leaves more time"),
        )),
        Some(Slot { confirmed: Some(confirmed), .. }) => Ok(*confirmed),
        _ => Err(Error::stop(
            format!(
                "replication slot {name} is missing: it was dropped, or this server was promoted without a synchronised \
                 copy of it"
            ),
            format!(
                "point reader.url at the server that has the slot, or else {START_ANEW}; from PostgreSQL 17, \
                 sync_replication_slots on the standby keeps the slot through a failover"
            ),
        )),
    }
}

/// `fork` is where the server's history left the checkpoint's timeline.
pub fn require_history(checkpoint: &Checkpoint, system: &System, fork: Option<Lsn>, standby: bool) -> Result<()> {
    let cursor = checkpoint.cursor;
    let reached = cursor.last.map_or(cursor.lsn, |last| last.commit.max(cursor.lsn));
    let (was, is) = (checkpoint.source.timeline, system.timeline);
    if standby && (is < was || (is == was && system.end < reached)) {
        return Err(Error::retry(format!(
            "the standby's log ends at {}, before the checkpoint at {reached}",
            system.end
        ))
        .with_fix("let the standby catch up, or name the primary in reader.url"));
    }
    if was != is && fork.is_none_or(|fork| fork < reached && !checkpoint.source.standby) {
        let at = fork.map(|fork| format!(" at {fork}")).unwrap_or_default();
        return Err(Error::stop(
            format!(
                "the server's timeline {is} has diverged{at} from timeline {was}, which is published up to {reached}: \
                 the topics may hold changes that this server never had"
            ),
            "`cdcPublisher checkpoint reset --from slot` goes on from this server's slot, and `cdcPublisher verify \
             --repair` then mends the topics; synchronized_standby_slots on the primary prevents this",
        ));
    }
    if system.end < reached {
        return Err(Error::stop(
            format!(
                "the checkpoint at {reached} is beyond the end of the server's log at {}, as after restoring a backup: \
                 the topics may hold changes that this server has lost",
                system.end
            ),
            START_ANEW,
        ));
    }
    Ok(())
}

pub fn require_no_gap(checkpoint: &Checkpoint, slot: Option<&Slot>) -> Result<()> {
    let (name, lsn) = (&checkpoint.source.slot, checkpoint.cursor.lsn);
    let start = slot_start(name, slot)?;
    if start > lsn {
        return Err(Error::stop(
            format!(
                "replication slot {name} is at {start}, ahead of the checkpoint at {lsn}, so changes between the two may \
                 be missing: it was made again or read by another program, or the newest checkpoint is lost"
            ),
            "`cdcPublisher checkpoint reset --from slot` goes on from the slot, and `cdcPublisher verify --repair` then \
             mends the topics",
        ));
    }
    Ok(())
}

pub fn publication_missing(name: &str) -> Error {
    Error::stop(format!("publication {name} is gone, and the slot cannot be read without it"), START_ANEW)
}

pub fn slot_without_checkpoint(name: &str) -> Error {
    Error::stop(
        format!("replication slot {name} exists, but no checkpoint says how much of it has been published"),
        "`cdcPublisher checkpoint reset --from slot` publishes all that the slot holds; if the slot is another \
         program's, set reader.slot to another name",
    )
}
