//! Looks into the partitions that were attached, since the catalog does not say whether they brought rows with them.
//! One that cannot be looked into counts as having done so.

use std::collections::BTreeMap;

use super::catalog_scan::CatalogScan;
use crate::database::postgres::connection::{Connection, Row};
use crate::error::Result;

/// The partitions that were not made as such, newest first. Attaching alters every column but the system's, whose rows
/// still name the statement that made the table.
const ATTACHED: &str = "SELECT c.oid, h.xmin, h.cmin, c.oid::regclass, c.relkind = 'r', made.xmin = h.xmin, c.relfilenode,
    h.inhdetachpending
    FROM pg_inherits h JOIN pg_class c ON c.oid = h.inhrelid
    JOIN pg_attribute made ON made.attrelid = c.oid AND made.attnum = -1
    WHERE c.relkind IN ('r', 'p') AND c.relispartition AND NOT (made.xmin = h.xmin AND EXISTS (
        SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.xmin = made.xmin AND a.cmin = made.cmin))
    ORDER BY age(h.xmin)";

/// The most partitions that are looked into for one catalog scan.
const MOST_PROBES: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    /// It had no page when it was first seen attached.
    Empty,
    /// The transaction that made it wrote no row before it attached it.
    FilledLater,
    Unknown,
}

/// By partition, the transaction that attached it, and its file. Each is looked into once.
#[derive(Default)]
pub struct AttachedPartitions {
    contents: BTreeMap<Tie, Contents>,
    conditions: BTreeMap<Tie, String>,
}

type Tie = (u32, u32, u32);

impl AttachedPartitions {
    /// Fills in the tables' `empty`, and takes out of `born_here` what was made, filled and attached in one transaction.
    pub fn probe(&mut self, connection: &mut Connection, scan: &mut CatalogScan) -> Result<()> {
        let mut owners = BTreeMap::new();
        for (place, table) in scan.tables.iter().enumerate() {
            let partitions = table.storage.definition.iter().flat_map(|definition| definition.partitions.keys());
            owners.extend(partitions.map(|&id| (id, place)));
        }
        if owners.is_empty() {
            return Ok(());
        }
        let (known, mut probes) = (std::mem::take(&mut self.contents), 0..MOST_PROBES);
        let mut conditions = std::mem::take(&mut self.conditions);
        for row in connection.query(ATTACHED)? {
            let tie @ (id, ..) = (row.get(0)?, row.get(1)?, row.get(6)?);
            let Some(table) = owners.get(&id).map(|&place| &mut scan.tables[place]) else { continue };
            let contents = match known.get(&tie) {
                Some(&contents) => contents,
                None if row.flag(4) && probes.next().is_some() => look_into(connection, &row)?,
                None => Contents::Unknown,
            };
            self.contents.insert(tie, contents);
            table.leaving.extend(row.flag(7).then_some(id));
            if table.retains && contents != Contents::FilledLater && !row.flag(7) {
                let condition = conditions.remove(&tie).map_or_else(|| condition_of(connection, id), Ok)?;
                table.conditions.insert(id, condition.clone());
                self.conditions.insert(tie, condition);
            }
            match contents {
                Contents::Empty => _ = table.empty.insert(id),
                Contents::FilledLater => {}
                Contents::Unknown => _ = table.born_here.remove(&id),
            }
        }
        Ok(())
    }
}

fn look_into(connection: &mut Connection, partition: &Row) -> Result<Contents> {
    let mut finds_none = |query: String| -> Result<bool> {
        let rows = connection.try_query(&format!("SET LOCAL lock_timeout = 50; {query}"))?;
        Ok(rows.is_ok_and(|rows| rows.is_empty()))
    };
    let (id, transaction, command): (u32, u32, u32) = (partition.get(0)?, partition.get(1)?, partition.get(2)?);
    let older_rows = format!(
        "SELECT FROM {} WHERE ctid < '(16,0)' AND xmin = '{transaction}' AND cmin::text::int8 < {command} LIMIT 1",
        partition.get::<String>(3)?
    );
    Ok(if finds_none(format!("SELECT WHERE pg_relation_size({id}) IS DISTINCT FROM 0"))? {
        Contents::Empty
    } else if partition.flag(5) && finds_none(older_rows)? {
        Contents::FilledLater
    } else {
        Contents::Unknown
    })
}

/// Selects the partition's rows from its root. Only its bounds let the server pass over the other partitions, but reading
/// those takes a lock.
fn condition_of(connection: &mut Connection, id: u32) -> Result<String> {
    let rows =
        connection.try_query(&format!("SET LOCAL lock_timeout = 50; SELECT pg_get_partition_constraintdef({id})"))?;
    let bounds = rows.ok().and_then(|rows| rows.first()?.optional(0).ok()?);
    Ok(bounds.unwrap_or_else(|| format!("tableoid IN (SELECT relid FROM pg_partition_tree({id}))")))
}
