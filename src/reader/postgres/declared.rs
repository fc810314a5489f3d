//! Reads what only today's catalog knows of a table's columns.

use std::collections::HashSet;
use std::sync::Arc;

use super::pgoutput::Relation;
use crate::database::postgres::connection::{Connection, Row};
use crate::database::postgres::sql::{list, literal};
use crate::database::postgres::wire::malformed;
use crate::error::Result;
use crate::model::Declared;

/// A statement asks for this many columns, or those of one table if it has more.
const COLUMNS_AT_ONCE: usize = 4000;

/// For each relation, one for each of its columns. One that has been dropped or retyped since has no default and no
/// constraint. Columns that are declared alike share one.
pub fn read(connection: &mut Connection, relations: &[&Relation]) -> Result<Vec<Vec<Arc<Declared>>>> {
    let widest = relations.iter().map(|relation| relation.columns.len()).fold(1, usize::max);
    let (mut all, mut distinct) = (Vec::new(), HashSet::<Arc<Declared>>::new());
    for group in relations.chunks((COLUMNS_AT_ONCE / widest).max(1)) {
        let rows = statement(group).map_or(Ok(Vec::new()), |sql| connection.query(&sql))?;
        let mut rows = rows.iter();
        for relation in group {
            let next = |_| {
                let declared = Arc::new(declared(rows.next().ok_or_else(malformed)?)?);
                distinct.insert(declared.clone());
                Ok(distinct.get(&declared).cloned().unwrap_or(declared))
            };
            all.push(relation.columns.iter().map(next).collect::<Result<_>>()?);
        }
    }
    Ok(all)
}

/// None if there is no column.
pub fn statement(relations: &[&Relation]) -> Option<String> {
    let columns = relations.iter().flat_map(|relation| relation.columns.iter().map(|column| (relation.id, column)));
    let logged = list(columns.enumerate().map(|(place, (table, column))| {
        format!(
            "({place}, {table}::oid, {}::name, {}::oid, {})",
            literal(&column.name),
            column.type_id,
            column.modifier
        )
    }));
    (!logged.is_empty()).then(|| format!(
        "SELECT base.name, base.modifier, base.is_domain,
                (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base.id),
                a.attnotnull, pg_get_expr(d.adbin, 0), array_position(k.columns, a.attnum) - 1, cardinality(k.columns),
                CASE WHEN base.is_domain THEN format_type(base.id, base.modifier) END,
                (SELECT typname FROM pg_type WHERE oid = logged.type)
         FROM (VALUES {logged}) logged (place, relation, name, type, modifier)
         LEFT JOIN pg_attribute a ON (a.attrelid, a.attname, a.atttypid) = (logged.relation, logged.name, logged.type)
         LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum) AND a.attgenerated = ''
         LEFT JOIN LATERAL (SELECT (i.indkey::int2[])[:i.indnkeyatts - 1] AS columns
                            FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                            WHERE i.indrelid = logged.relation AND i.indisunique AND i.indisvalid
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
         ORDER BY logged.place"
    ))
}

fn declared(row: &Row) -> Result<Declared> {
    Ok(Declared {
        type_name: row.optional(0)?.unwrap_or_default(),
        modifier: row.optional(1)?.unwrap_or(-1),
        own_type_name: row.optional(9)?.unwrap_or_default(),
        is_domain: row.flag(2),
        base_type: row.optional(8)?,
        labels: row.json(3)?,
        required: row.flag(4),
        default: row.optional(5)?,
        key_place: row.optional(6)?.zip(row.optional(7)?),
    })
}
