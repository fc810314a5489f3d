//! Reads what only today's catalog knows of a table's columns.

use std::sync::Arc;

use super::pgoutput::{Relation, RelationColumn};
use crate::database::postgres::connection::Connection;
use crate::database::postgres::sql::{list, literal};
use crate::error::Result;
use crate::model::Declared;

/// The columns asked for in one query. Planning it takes longer than running it for one table.
const AT_ONCE: usize = 500;

/// One for each column of each relation. One that has been dropped or retyped since has no default and no constraint.
pub fn read<'a>(
    connection: &mut Connection,
    relations: impl IntoIterator<Item = &'a Relation>,
) -> Result<std::vec::IntoIter<Arc<Declared>>> {
    let columns = relations.into_iter().flat_map(|it| it.columns.iter().map(|column| (it.id, column)));
    let mut all = Vec::new();
    for some in Vec::from_iter(columns).chunks(AT_ONCE) {
        all.extend(read_some(connection, some)?);
    }
    Ok(all.into_iter())
}

/// Each column comes with its table's id.
fn read_some(connection: &mut Connection, columns: &[(u32, &RelationColumn)]) -> Result<Vec<Arc<Declared>>> {
    let logged = columns.iter().enumerate().map(|(place, (table, column))| {
        format!(
            "({place}, {table}::oid, {}::name, {}::oid, {})",
            literal(&column.name),
            column.type_id,
            column.modifier
        )
    });
    let rows = connection.query(&format!(
        "SELECT base.name, base.modifier, base.is_domain,
                (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base.id),
                a.attnotnull, pg_get_expr(d.adbin, 0), array_position(k.columns, a.attnum) - 1, cardinality(k.columns),
                CASE WHEN base.is_domain THEN format_type(base.id, base.modifier) END,
                (SELECT typname FROM pg_type WHERE oid = logged.type)
         FROM (VALUES {columns}) logged (place, owner, name, type, modifier)
         LEFT JOIN LATERAL (SELECT attrelid, attnum, attnotnull, attgenerated FROM pg_attribute
                    WHERE (attrelid, attname, atttypid) = (logged.owner, logged.name, logged.type) LIMIT 1) a ON true
         LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum) AND a.attgenerated = ''
         LEFT JOIN LATERAL (SELECT (i.indkey::int2[])[:i.indnkeyatts - 1] AS columns
                    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                    WHERE i.indrelid = logged.owner AND i.indisunique AND i.indisvalid
                        AND i.indpred IS NULL AND i.indexprs IS NULL
                    ORDER BY i.indisprimary DESC, i.indisreplident DESC, c.relname LIMIT 1) k ON true
         LEFT JOIN LATERAL (
            WITH RECURSIVE chain (id, modifier, is_domain, depth) AS (
                SELECT logged.type, logged.modifier, false, 0 UNION ALL
                SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
                       CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE modifier END, is_domain OR t.typtype = 'd', depth + 1
                FROM chain JOIN pg_type t ON t.oid = id WHERE t.typtype = 'd' OR t.typoutput = 'array_out'::regproc)
            SELECT chain.*, CASE t.typtype WHEN 'e' THEN 'enum' WHEN 'c' THEN '' ELSE t.typname END AS name
            FROM chain JOIN pg_type t ON t.oid = id ORDER BY depth DESC LIMIT 1) base ON true
         ORDER BY logged.place",
        columns = list(logged),
    ))?;
    let declared = rows.iter().map(|row| {
        Ok(Arc::new(Declared {
            type_name: row.optional(0)?.unwrap_or_default(),
            modifier: row.optional(1)?.unwrap_or(-1),
            own_type_name: row.optional(9)?.unwrap_or_default(),
            is_domain: row.flag(2),
            base_type: row.optional(8)?,
            labels: row.json(3)?,
            required: row.flag(4),
            default: row.optional(5)?,
            key_place: row.optional(6)?.zip(row.optional(7)?),
        }))
    });
    declared.collect()
}
