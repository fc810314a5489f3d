//! Takes each scan of the catalog into what is remembered: tables come and go, and are copied or become suspect. Pure.

use std::collections::BTreeSet;

use super::catalog_scan::{CatalogScan, ScannedTable};
use super::publication::is_followed;
use super::renames;
use super::table_diff::{self, Suspicion};
use crate::config::{Mode, Settings};
use crate::error::Result;
use crate::model::{Storage, TableName, TableState, TableStates};

const UNREADABLE: &str = "the publisher's role may not read it, so it has not been copied";

/// `first` says that no catalog scan came before, so that its tables are not new ones. The tables in `newer` are left as they
/// are, because the log has shown them as they were after the catalog scan.
pub fn apply_scan(
    states: &mut TableStates,
    scan: &CatalogScan,
    settings: &Settings,
    first: bool,
    newer: &BTreeSet<TableName>,
) -> Result<()> {
    renames::check_scan(states, scan, settings)?;
    renames::carry_outboxes(states, scan, settings);
    let mode = settings.reader.mode;
    let wanted =
        |table: &&ScannedTable| if mode == Mode::Snapshot { table.matches } else { is_followed(table, scan, settings) };
    let known =
        states.iter().filter(|(_, state)| state.followed || state.quarantined.is_some() || is_only_announced(state));
    let mut gone: BTreeSet<_> = known.map(|(name, _)| name.clone()).filter(|name| !newer.contains(name)).collect();
    for table in scan.tables.iter().filter(wanted).filter(|table| !newer.contains(&table.name)) {
        gone.remove(&table.name);
        states.revise(&table.name, |state| {
            if let Some(announced) = state.storage.take_if(|_| !state.followed) {
                state.gap |= !has_kept_its_rows(&announced, table);
            }
            // One table that comes later must not stop the others.
            let left_out = !first && !table.readable && mode != Mode::Snapshot;
            state.follow(first, settings.copies_at_start(&table.name) && !(left_out && state.suspect.is_some()));
            compare(state, table, scan);
            if left_out && state.snapshot.take().is_some() {
                state.mark_suspect(UNREADABLE, false);
            }
        });
    }
    let matching = scan.tables.iter().filter(|table| table.matches && gone.contains(&table.name));
    let matching: BTreeSet<_> = matching.map(|table| &table.name).collect();
    for name in gone {
        let still_wanted = matching.contains(&name);
        states.revise(&name, |state| state.unfollow(still_wanted.then(|| "it is no longer in the publication".into())));
    }
    Ok(())
}

fn is_only_announced(state: &TableState) -> bool {
    !state.followed && state.storage.as_ref().is_some_and(|storage| storage.id != 0 && storage.columns.is_empty())
}

/// Whether the rows that the log gave before the table's first catalog scan can have gone only with a trace in the log.
fn has_kept_its_rows(announced: &Storage, table: &ScannedTable) -> bool {
    table.storage.id == announced.id && table.storage.files.get(&announced.id) == Some(&announced.id)
}

fn compare(state: &mut TableState, table: &ScannedTable, scan: &CatalogScan) {
    let (mut new, kept_key) = (table.storage.clone(), state.key == table.key);
    state.set_key(&table.key);
    let suspicion = match state.storage.take() {
        None => None,
        Some(old) if old.id != 0 && old.id != new.id && scan.ids.contains(&old.id) => {
            Some(Suspicion { cause: "another table has been renamed to its name".into(), gap: true })
        }
        Some(old) if old.id != 0 && (old.id != new.id || old.membership != new.membership) => {
            state.gap = true;
            state.snapshot_whole();
            None
        }
        Some(old) => {
            new.dropped_names = table_diff::dropped_names(&old, &new);
            new.truncate = old.truncate;
            let suspicion = if old.id == 0 { joined_column(&old, &new) } else { table_diff::judge(&old, table, scan) };
            if old.id != 0 && !table_diff::attached_rows(&old, table).all(|rows| state.snapshot_some(rows)) {
                state.mark_suspect("a partition has been attached", false);
            }
            match suspicion {
                _ if kept_key => suspicion,
                Some(suspicion) => Some(Suspicion { gap: true, ..suspicion }),
                None => Some(Suspicion { cause: "its key has changed".into(), gap: true }),
            }
        }
    };
    state.storage = Some(new);
    if let Some(Suspicion { cause, gap }) = suspicion {
        state.mark_suspect(cause, gap);
    }
}

/// An upgrade to PostgreSQL 18 has the log carry generated columns, which earlier messages lack.
fn joined_column(old: &Storage, new: &Storage) -> Option<Suspicion> {
    let logged = new.definition.iter().flat_map(|definition| definition.attributes.keys());
    let mut names = logged.filter_map(|number| new.column_names.get(number));
    let name = names.find(|name| old.column_names.values().all(|known| known != *name))?;
    Some(Suspicion { cause: format!("column {name} has joined the log"), gap: false })
}
