//! The one statement that reads all tables for a catalog scan, and its rows.

use std::collections::BTreeMap;

use super::{Member, ScannedTable, inserts_publication};
use crate::config::Settings;
use crate::database::postgres::connection::Row;
use crate::database::postgres::sql::literal;
use crate::error::Result;
use crate::model::{Attribute, Definition, Storage, TableName};
use crate::reader::postgres::catalog::{KEY_INDEX, is_logged};
use crate::reader::postgres::user_types::UserTypes;

pub fn statement(version: u32, settings: &Settings) -> String {
    let in_schema = match version {
        ..15 => "NULL::oid",
        _ => "(SELECT oid FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = n.oid)",
    };
    // From version 18 the log carries stored generated columns, and the server refuses an update whose identity takes
    // in a virtual one. Before that, a generated key column is simply missing from the log.
    let unlogged_identity = match version {
        ..18 => {
            "c.relreplident <> 'f' AND a.attgenerated <> '' AND a.attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])"
        }
        _ => "c.relreplident = 'f' AND a.attgenerated = 'v'",
    };
    format!(
        "SELECT c.oid, n.nspname, c.relname, p.pubname = {main}, member.id,
            pg_has_role(c.relowner, 'USAGE'),
            has_schema_privilege(n.oid, 'USAGE') AND (has_table_privilege(c.oid, 'SELECT') OR NOT EXISTS (
                SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                AND {logged} AND NOT has_column_privilege(c.oid, a.attnum, 'SELECT'))),
            c.relpersistence = 'p', c.relkind = 'p', key.columns, leaves.files, columns.digest, c.relnatts,
            leaves.unfit, leaves.born_here, leaves.defaults, leaves.listed, columns.list, leaves.ties, leaves.versions,
            key.id, c.reltoastrelid, p.xmin, r.oid IS NOT NULL,
            CASE WHEN NOT p.puballtables AND r.oid IS NULL THEN (
                SELECT xmin FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid
                AND refclassid = 'pg_namespace'::regclass LIMIT 1) END,
            c.oid IN (SELECT objid FROM pg_depend
                      WHERE refclassid = 'pg_extension'::regclass AND classid = 'pg_class'::regclass AND deptype = 'e')
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         LEFT JOIN LATERAL (
            SELECT p.oid AS publication, m.id FROM pg_publication p, LATERAL (
                SELECT coalesce(CASE WHEN p.puballtables THEN p.oid END, {in_schema},
                                (SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid)) AS id
                OFFSET 0) m
            WHERE p.pubname IN ({main}, {inserts}) AND c.relpersistence = 'p' AND m.id IS NOT NULL
            ORDER BY p.pubname <> {main} LIMIT 1) member ON true
         LEFT JOIN pg_publication p ON p.oid = member.publication
         LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
         LEFT JOIN LATERAL (
            SELECT (SELECT json_agg(a.attname ORDER BY a.attnum) FROM pg_attribute a
                    WHERE a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])) AS columns,
                   coalesce((SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND conindid = i.indexrelid
                             AND contype IN ('p', 'u') LIMIT 1), i.indexrelid) AS id
            FROM ({KEY_INDEX}) i) key ON true,
         LATERAL (
            SELECT sum(hashtext(a.attnum || ':' || a.xmin))::text AS digest,
                   '[' || string_agg(concat('[', a.attnum, ',', to_json(a.attname), ',', ({logged})::text, ',[', a.atttypid,
                                            ',', a.atttypmod, ',', a.xmin, ']]'), ',')
                          FILTER (WHERE NOT a.attisdropped) || ']' AS list
            FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0) columns,
         LATERAL (
            WITH RECURSIVE tree (id, kind, tie) AS (
                SELECT c.oid, c.relkind, NULL::xid UNION ALL
                SELECT k.oid, k.relkind, h.xmin FROM tree JOIN pg_inherits h ON h.inhparent = tree.id AND tree.kind = 'p'
                JOIN pg_class k ON k.oid = h.inhrelid)
            SELECT json_object_agg(c.oid, c.relfilenode::int8) FILTER (WHERE kind = 'r') AS files,
                   json_object_agg(c.oid, c.xmin::text::int8) FILTER (WHERE kind = 'r' AND c.relispartition) AS versions,
                   json_object_agg(c.oid, tie::text::int8) FILTER (WHERE c.relispartition) AS ties,
                   min(json_build_object('table', c.oid::regclass::text, 'generated', g.generated)::text)
                       FILTER (WHERE kind = 'r' AND (g.generated OR c.relreplident = 'n'
                                                     OR (c.relreplident <> 'f' AND i.indrelid IS NULL))) AS unfit,
                   json_agg(c.oid::int8) FILTER (WHERE c.relispartition AND tie = (
                       SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum = -1)) AS born_here,
                   jsonb_agg(DISTINCT g.defaults) FILTER (WHERE g.defaults IS NOT NULL) AS defaults,
                   bool_or(c.relispartition AND EXISTS (
                       SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
                       WHERE r.prrelid = c.oid AND p.pubname = {main})) AS listed
            FROM tree JOIN pg_class c ON c.oid = tree.id LEFT JOIN LATERAL ({KEY_INDEX}) i ON true,
            LATERAL (SELECT coalesce(bool_or({unlogged_identity}), false) AS generated,
                            jsonb_agg(a.attname) FILTER (WHERE a.atthasmissing) AS defaults
                     FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped) g
         ) leaves
         WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't' AND c.oid >= 16384
           AND n.nspname NOT IN ('pg_catalog', 'information_schema')
         ORDER BY n.nspname, c.relname",
        main = literal(&settings.reader.publication),
        inserts = literal(&inserts_publication(settings)),
        logged = is_logged(version),
    )
}

pub fn id_and_name(row: &Row) -> Result<(u32, TableName)> {
    Ok((row.get(0)?, TableName::new(row.get::<String>(1)?, row.get::<String>(2)?)))
}

/// None for a table that neither matches the settings nor is in one of the publications.
pub fn table(row: &Row, types: &UserTypes, settings: &Settings) -> Result<Option<ScannedTable>> {
    let ((id, name), membership) = (id_and_name(row)?, row.optional(4)?);
    let member = membership.map(|_| if row.flag(3) { Member::Main } else { Member::Inserts });
    let is_named = || settings.reader.tables.names(&name);
    // An extension's own table, such as PostGIS's `spatial_ref_sys`, is not the application's.
    let matches = settings.reader.matches(&name) && (!row.flag(25) || member.is_some() || is_named());
    if !matches && member.is_none() {
        return Ok(None);
    }
    let (mut column_names, mut attributes) = (BTreeMap::new(), BTreeMap::new());
    for (number, name, is_logged, attribute) in row.json::<Vec<(u32, String, bool, Attribute)>>(17)? {
        column_names.insert(number, name);
        attributes.extend(is_logged.then_some((number, attribute)));
    }
    let number = |column| row.optional(column).map(Option::unwrap_or_default);
    let definition = Definition {
        types: types.digests(&attributes),
        attributes,
        partitions: row.json(18)?,
        key: number(20)?,
        toast: number(21)?,
        publication: number(22)?,
        schema: number(24)?,
    };
    Ok(Some(ScannedTable {
        retains: matches && row.flag(8) && settings.retains(&name),
        leaving: Default::default(),
        conditions: BTreeMap::new(),
        name,
        matches,
        member,
        listed: row.flag(23),
        owned: row.flag(5),
        readable: row.flag(6),
        logged: row.flag(7),
        partitioned: row.flag(8),
        key: row.json(9)?,
        storage: Storage {
            id,
            membership: membership.unwrap_or(0),
            files: row.json(10)?,
            columns: row.optional(11)?.unwrap_or_default(),
            column_names,
            width: row.get(12)?,
            definition: Some(definition),
            ..Storage::default()
        },
        unfit: row.json(13)?,
        born_here: row.json(14)?,
        empty: Default::default(),
        file_versions: row.json(19)?,
        defaults: row.json::<Vec<Vec<String>>>(15)?.into_iter().flatten().collect(),
        listed_partitions: row.flag(16),
    }))
}
