//! Finds the partitions that were created, filled and attached in one transaction. To the catalog they look like those
//! that began empty, but the log has none of their first rows under the table's name.

use std::collections::BTreeMap;

use super::connection::Connection;
use super::survey::Survey;
use crate::error::Result;

/// The newest partitions that were attached by the transaction that made them. Attaching alters every column.
const ATTACHED_AT_ONCE: &str = "SELECT c.oid, c.oid::regclass, h.xmin, h.cmin
    FROM pg_inherits h JOIN pg_class c ON c.oid = h.inhrelid JOIN pg_type t ON t.oid = c.reltype
    WHERE c.relkind = 'r' AND c.relispartition AND t.xmin = h.xmin AND NOT EXISTS (
        SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.xmin = t.xmin AND a.cmin = t.cmin)
    ORDER BY c.oid DESC LIMIT 100";

/// By partition. Each is looked into once.
#[derive(Default)]
pub struct Preloaded(BTreeMap<u32, bool>);

impl Preloaded {
    /// Takes them out of the tables' `born_here`. One that cannot be read at once counts as empty.
    pub fn strike(&mut self, connection: &mut Connection, survey: &mut Survey) -> Result<()> {
        if survey.tables.iter().all(|table| table.born_here.is_empty()) {
            return Ok(());
        }
        let known = std::mem::take(&mut self.0);
        for row in connection.query(ATTACHED_AT_ONCE)? {
            let id = row.get(0)?;
            let Some(table) = survey.tables.iter_mut().find(|table| table.born_here.contains(&id)) else { continue };
            let older_rows = format!(
                "SET LOCAL lock_timeout = 20;
                 SELECT FROM {} WHERE ctid < '(16,0)' AND xmin = '{}' AND cmin::text::int8 < {} LIMIT 1",
                row.get::<String>(1)?,
                row.get::<u32>(2)?,
                row.get::<u32>(3)?
            );
            let had_rows = match known.get(&id) {
                Some(&had_rows) => had_rows,
                None => connection.try_query(&older_rows)?.is_ok_and(|rows| !rows.is_empty()),
            };
            self.0.insert(id, had_rows);
            if had_rows {
                table.born_here.remove(&id);
            }
        }
        Ok(())
    }
}
