//! What an operator can ask to have published again. Pure.

use serde::{Deserialize, Serialize};

use crate::config::{Mode, Pattern, PatternList, Settings};
use crate::error::{Error, Result};
use crate::model::{Audit, RowKey, SnapshotProgress, TableName, TableState, TableStates};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "wish", rename_all = "kebab-case")]
pub enum TableRequest {
    /// `filter` is an SQL predicate.
    #[serde(rename = "copy")]
    Snapshot {
        tables: Vec<Pattern>,
        filter: Option<String>,
        #[serde(default)]
        truncate: bool,
    },
    /// Publishes `rows` again, and a delete for each of `gone`.
    Repair {
        table: TableName,
        rows: Vec<RowKey>,
        gone: Vec<RowKey>,
    },
    /// Copies all rows again, after a truncate if `truncate` or the table's state asks for one.
    RepairWhole {
        table: TableName,
        truncate: bool,
    },
    RecordAudits {
        audits: Vec<(TableName, Audit)>,
    },
    /// Has the table audited as soon as its turn comes.
    Audit {
        table: TableName,
    },
    /// Changes nothing, and returns those whose snapshots are not in the checkpoint as finished.
    Unfinished {
        tables: Vec<TableName>,
    },
    /// Changes nothing, but has the checkpoint written now, and polled tables polled.
    Flush,
}

impl TableRequest {
    /// Returns the tables concerned. A request that is refused changes nothing.
    pub(super) fn apply(&self, states: &mut TableStates, settings: &Settings) -> Result<Vec<TableName>> {
        match self {
            Self::Snapshot { tables, filter: Some(filter), .. } => {
                snapshot_some(published(tables, states)?, filter, states)
            }
            Self::Snapshot { tables: patterns, filter: None, truncate } => {
                let consents = |name: &TableName, state: &TableState| {
                    state.awaits_consent() && patterns.iter().any(|one| one.is_one_table() && one.matches(name))
                };
                let known = states.iter().filter(|(name, state)| state.followed || consents(name, state));
                let tables = choose(patterns, known.map(|(name, _)| name.clone()).collect())?;
                for table in &tables {
                    states.edit(table, |state| {
                        if consents(table, state) {
                            state.accept_new_columns();
                        }
                        // Without a stream, nothing has told of the rows that were deleted since.
                        state.gap |= *truncate || settings.reader.mode == Mode::Snapshot && state.has_snapshot;
                        state.suspect_keys.clear();
                        state.snapshot_whole();
                    });
                }
                Ok(tables)
            }
            Self::Repair { table, rows, gone } => Ok(edit(table, states, |state| {
                // A delete that finds no room is left out, and the check that follows reports its row.
                let gone: Vec<_> = gone.iter().filter(|&key| state.try_reread(key.clone())).cloned().collect();
                state.suspect_keys.extend(gone);
                rows.iter().for_each(|key| state.reread(key.clone()));
            })),
            Self::RepairWhole { table, truncate } => Ok(edit(table, states, |state| {
                state.gap |= truncate;
                state.snapshot_whole();
            })),
            Self::RecordAudits { audits } => {
                let record =
                    |(table, audit): &(_, Audit)| edit(table, states, |state| state.record_audit(audit.clone()));
                Ok(audits.iter().flat_map(record).collect())
            }
            Self::Audit { table } => Ok(edit(table, states, |state| state.audit_wanted = true)),
            Self::Unfinished { tables } => unfinished(tables, states),
            Self::Flush => Ok(Vec::new()),
        }
    }
}

fn edit(table: &TableName, states: &mut TableStates, edit: impl FnOnce(&mut TableState)) -> Vec<TableName> {
    let followed = states.get(table).is_some_and(|state| state.followed);
    if followed {
        states.edit(table, edit);
    }
    Vec::from_iter(followed.then(|| table.clone()))
}

fn unfinished(tables: &[TableName], states: &TableStates) -> Result<Vec<TableName>> {
    if let Some(table) = tables.iter().find(|table| !states.get(table).is_some_and(TableState::is_published)) {
        let cause = format!("{table} has stopped being published before its snapshot had finished");
        return Err(Error::stop(cause, format!("`cdcPublisher tables {}` says why", table.shell_word())));
    } else if let Some((table, cause)) = tables.iter().find_map(|it| Some((it, states.get(it)?.given_up.as_ref()?))) {
        return Err(Error::stop(format!("the snapshot of {table} has been given up: {cause}"), "correct --where"));
    }
    Ok(tables.iter().filter(|table| states.get(table).is_some_and(|state| state.snapshot.is_some())).cloned().collect())
}

/// Text that reached out of its brackets would undo the condition that moves a snapshot on.
pub(super) fn require_predicate(sql: &str) -> Result<()> {
    if crate::transform::is_self_contained(sql) {
        return Ok(());
    }
    Err(Error::settings(
        "--where is not one SQL predicate",
        "write what would follow WHERE, as in --where \"id < 100\"",
    ))
}

fn published(patterns: &[Pattern], states: &TableStates) -> Result<Vec<TableName>> {
    choose(patterns, states.iter().filter(|(_, state)| state.followed).map(|(name, _)| name.clone()).collect())
}

/// Those of the published tables that an operator has named.
pub fn choose(patterns: &[Pattern], mut tables: Vec<TableName>) -> Result<Vec<TableName>> {
    let patterns = PatternList::from(patterns.to_vec());
    require_matches(&patterns, &tables)?;
    tables.retain(|name| patterns.matches(name));
    Ok(tables)
}

pub fn require_matches<'n>(patterns: &PatternList, published: impl IntoIterator<Item = &'n TableName>) -> Result<()> {
    match patterns.unmatched(published).first() {
        None => Ok(()),
        Some(pattern) => Err(Error::settings(
            format!("\"{pattern}\" matches no table that is published"),
            "write schema.table as the database spells it; `cdcPublisher check` says why a table is left out",
        )),
    }
}

fn snapshot_some(tables: Vec<TableName>, filter: &str, states: &mut TableStates) -> Result<Vec<TableName>> {
    require_predicate(filter)?;
    for (table, state) in tables.iter().filter_map(|table| Some((table, states.get(table)?))) {
        let whole = format!("copy all of it, with `cdcPublisher snapshot {}`", table.shell_word());
        if state.key.is_empty() {
            return Err(Error::stop(format!("{table} has no key, so some of its rows cannot be replaced"), whole));
        } else if state.quarantined.is_some() {
            return Err(Error::stop(format!("{table} is set aside"), whole));
        } else if state.snapshot.is_some() {
            return Err(Error::stop(
                format!("{table} is being copied"),
                "ask again when `cdcPublisher stats` shows that done",
            ));
        }
    }
    for table in &tables {
        states.edit(table, |state| {
            state.start(SnapshotProgress { filter: Some(filter.into()), ..SnapshotProgress::default() })
        });
    }
    Ok(tables)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::KnownColumns;

    fn snapshot(pattern: &str, filter: Option<&str>, states: &mut TableStates) -> Result<Vec<TableName>> {
        let tables = vec![serde_json::from_value(pattern.into()).unwrap()];
        TableRequest::Snapshot { tables, filter: filter.map(Into::into), truncate: false }
            .apply(states, &Settings::from_toml(""))
    }

    #[test]
    fn a_request_that_one_table_refuses_changes_no_table() {
        let (keyed, keyless, mut states) = (TableName::new("s", "a"), TableName::new("s", "b"), TableStates::default());
        states.edit(&keyed, |state| (state.followed, state.key) = (true, vec!["id".into()]));
        states.edit(&keyless, |state| state.followed = true);
        states.take_unsaved();
        assert!(snapshot("s.*", Some("id < 5"), &mut states).unwrap_err().cause.contains("s.b has no key"));
        assert!(snapshot("s.a", Some("true) or (true"), &mut states).is_err());
        assert!(!states.has_unsaved());
        assert_eq!(snapshot("s.a", Some("id < 5"), &mut states), Ok(vec![keyed]));
    }

    #[test]
    fn only_a_snapshot_by_name_accepts_doubtful_columns() {
        let (table, mut states) = (TableName::new("s", "t"), TableStates::default());
        let columns = KnownColumns { names: vec!["ssn".into()], awaits_consent: true, ..KnownColumns::default() };
        states.edit(&table, |state| state.columns = Some(columns));
        assert!(snapshot("s.*", None, &mut states).is_err());
        assert_eq!(snapshot("s.t", None, &mut states), Ok(vec![table.clone()]));
        assert_eq!(states.get(&table).unwrap().columns, Some(KnownColumns::default()));
    }
}
