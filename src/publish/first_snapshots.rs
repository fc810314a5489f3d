//! The snapshots that `snapshot.rows` and `snapshot.every_start` ask of a start.

use std::sync::Arc;

use super::request::require_predicate;
use crate::config::{Mode, Settings};
use crate::error::{Error, Result};
use crate::model::{SnapshotProgress, Table, TableStates};

/// `is_first` is for the publisher's first start, and `is_new_run` for the first attempt of each run of the program.
pub fn request(
    tables: &[Arc<Table>],
    (is_first, is_new_run): (bool, bool),
    states: &mut TableStates,
    settings: &Settings,
) -> Result<()> {
    let (style, is_again) = (&settings.snapshot, is_new_run && settings.snapshot.every_start);
    for table in tables.iter().filter(|table| style.includes(&table.name) && settings.reader.mode != Mode::Realtime) {
        let name = &table.name;
        let Some(state) = states.get(name).filter(|state| state.is_published() && state.snapshot.is_none()) else {
            continue;
        };
        match style.filter(name) {
            _ if settings.table(name).outbox.is_some() => {}
            Some(filter) if is_again || (is_first && !state.has_snapshot) => {
                require_predicate(filter)?;
                if table.key.is_empty() {
                    return Err(Error::settings(
                        format!("snapshot.rows names {name}, which has no key to read some of its rows by"),
                        "give it a key, copy all of it, or leave it out with snapshot.tables",
                    ));
                }
                let some = SnapshotProgress { filter: Some(filter.into()), ..SnapshotProgress::default() };
                states.edit(name, |state| state.start(some));
            }
            None if is_again => states.edit(name, |state| state.snapshot_whole()),
            _ => {}
        }
    }
    Ok(())
}
