//! Keeps the plain files' tables and folders in a Hive metastore. Each step can be repeated.

use std::collections::BTreeSet;
use std::path::Path;

use super::folders;
use crate::config::LakeFormat;
use crate::error::Result;
use crate::model::table_for_topic;
use crate::target::lake::field::{Field, Scalar};
use crate::target::lake::hive::{HiveTable, Metastore};
use crate::target::lake::names;
use crate::target::lake::state::{LakeState, TableState};
use crate::target::lake::workspace::Workspace;

/// Enters the folders of the state's moves, and all folders of a table that this metastore has not had.
pub fn register(workspace: &Workspace, settings_folder: &Path, state: &mut LakeState) -> Result<()> {
    let mut client = None;
    for table in state.tables.values_mut().filter(|table| !table.fields.is_empty()) {
        let is_known = std::mem::replace(&mut table.metastore, workspace.target.hive.clone()) == workspace.target.hive;
        let root = workspace.folder(&table.record.table);
        let folder_of = |path: &str| {
            let below = path.strip_prefix(&root)?.strip_prefix('/')?;
            Some(below.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned())
        };
        let mut folders: BTreeSet<_> = state.moves.iter().filter_map(|it| folder_of(&it.to)).collect();
        if workspace.target.hive.is_none() || (is_known && folders.is_empty()) {
            continue;
        }
        let client = match &mut client {
            Some(client) => client,
            None => client.insert(Metastore::connect(&workspace.target, settings_folder, &workspace.cancel)?),
        };
        let described = describe(workspace, table, &root);
        if client.ensure_table(&described)? || !is_known {
            folders.extend(workspace.store.list(&root)?.iter().filter_map(|file| folder_of(&file.path)));
        }
        let partitions = folders.iter().filter(|folder| !folder.is_empty());
        let partitions = partitions.map(|folder| (folders::values(folder), format!("{}/{folder}", described.location)));
        let partitions: Vec<_> = partitions.filter(|(values, _)| values.len() == table.partition_keys.len()).collect();
        client.add_partitions(&described, &partitions)?;
    }
    Ok(())
}

fn describe(workspace: &Workspace, table: &TableState, root: &str) -> HiveTable {
    let is_avro = workspace.target.format == LakeFormat::Avro;
    let column = |field: &Field| {
        let scalar = match field.scalar {
            Scalar::Uuid if !is_avro => "binary".into(),
            // Hive's reader of Avro would take the microseconds for milliseconds.
            Scalar::Timestamp | Scalar::TimestampTz if is_avro && !workspace.in_millis => "bigint".into(),
            other => other.hive_name(),
        };
        let name = if is_avro { names::avro(&field.name) } else { field.name.clone() };
        (name, if field.is_list() { format!("array<{scalar}>") } else { scalar })
    };
    // Hive takes a partition's value from its folder, and refuses a column of the same name.
    let is_key = |field: &&Field| table.partition_keys.iter().any(|(key, _)| key.eq_ignore_ascii_case(&field.name));
    let name = |name: &str| names::avro(name).to_lowercase();
    let own = &table.record.table.table;
    let other = workspace.target.hive_table.as_ref().map(|it| table_for_topic(&it.trim().replace("{table}", own)));
    HiveTable {
        database: name(&table.record.table.schema),
        name: name(other.as_ref().unwrap_or(own)),
        location: workspace.url(root),
        is_avro,
        columns: table.fields.iter().filter(|field| !is_key(field)).map(column).collect(),
        partition_keys: table.partition_keys.clone(),
    }
}
