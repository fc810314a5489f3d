//! Describes tables: as the catalog has them now, and as the log says they were.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;

use super::declared;
use super::pgoutput::{Relation, RelationColumn};
use super::slot::READABLE_END;
use super::types::Types;
use crate::config::Settings;
use crate::database::postgres::connection::{Connection, Row};
use crate::database::postgres::sql::{list, literal};
use crate::error::Result;
use crate::model::{Column, Declared, Lsn, Table, TableName};

/// The index that gives the table `c` its key: the replica identity if it is an index, else the primary key. A
/// deferrable one is no key, because its values may be doubled in the middle of a statement.
pub const KEY_INDEX: &str = "SELECT i.* FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
    AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END";

/// The tables that hold the rows of `c`: itself, or its partitions at any depth. Unlike `pg_partition_tree`, it takes
/// no lock.
pub const LEAVES: &str = "WITH RECURSIVE tree AS (
        SELECT c.oid, c.relkind UNION ALL
        SELECT k.oid, k.relkind FROM tree JOIN pg_inherits h ON h.inhparent = tree.oid AND tree.relkind = 'p'
        JOIN pg_class k ON k.oid = h.inhrelid)
    SELECT oid FROM tree WHERE relkind = 'r'";

/// The type of the column `a`, as SQL, or that under its domains.
const BASE_TYPE: &str = "WITH RECURSIVE under(id, modifier) AS (
        SELECT a.atttypid, a.atttypmod UNION ALL
        SELECT y.typbasetype, y.typtypmod FROM under JOIN pg_type y ON y.oid = id AND y.typtype = 'd')
    SELECT format_type(id, modifier) FROM under JOIN pg_type y ON y.oid = id AND y.typtype <> 'd'";

/// The operators that agree with `ORDER BY` for the values of the operator class `o`. That class need not sort at all,
/// as in a key `WITHOUT OVERLAPS`, and the operators need not have the usual names, as for `hstore`.
const OPERATORS: &str = "SELECT coalesce(
        json_agg(p.oprnamespace::regnamespace || '.' || p.oprname ORDER BY m.amopstrategy),
        json_build_array('pg_catalog.=', 'pg_catalog.>=', 'pg_catalog.>'))
    FROM pg_opclass b JOIN pg_am ON pg_am.oid = b.opcmethod AND amname = 'btree'
    JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype) = (b.opcfamily, b.opcintype, b.opcintype)
    JOIN pg_operator p ON p.oid = m.amopopr
    WHERE b.opcdefault AND b.opcintype = o.opcintype AND m.amopstrategy >= 3";

/// Whether the log carries the column `a` through the publication `p`, which lists its table as `r` if at all.
pub fn is_logged(version: u32) -> &'static str {
    match version {
        ..15 => "a.attgenerated = ''",
        15..18 => "a.attgenerated = '' AND coalesce(a.attnum = ANY (r.prattrs), true)",
        _ => "coalesce(a.attnum = ANY (r.prattrs), a.attgenerated IN ('', coalesce(p.pubgencols, 's')))",
    }
}

pub struct Catalog {
    pub connection: Connection,
    types: Types,
    publication: String,
    kept: Kept,
}

/// Tables as the catalog had them after every commit below `until`. For those commits, asking it again tells nothing more.
#[derive(Default)]
struct Kept {
    until: Lsn,
    tables: HashMap<u32, (Arc<Table>, Identity)>,
}

/// A table as the catalog has it now, with only the columns that the log carries.
#[derive(Clone, Debug)]
pub struct TableDescription {
    pub id: u32,
    pub table: Arc<Table>,
    pub partitioned: bool,
    /// The key's columns, in the order of their index.
    pub order: Vec<KeyColumn>,
    /// The publication's row filter.
    pub filter: Option<String>,
    pub estimated_rows: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct KeyColumn {
    pub name: String,
    /// The type, as SQL.
    pub cast: String,
    pub is_enum: bool,
    pub collation: String,
    pub operators: Operators,
}

/// Each with its schema. Otherwise an extension's type could be compared as the built-in type that it casts to, and in
/// another order than `ORDER BY` gives.
#[derive(Clone, Debug, Deserialize)]
pub struct Operators {
    pub equal: String,
    pub at_least: String,
    pub greater: String,
}

/// What the log does not say of a table's key.
#[derive(Clone, Default)]
struct Identity {
    key: Vec<String>,
    /// Some partition logs less than whole old rows, whatever the table itself says.
    partial: bool,
}

impl Catalog {
    pub fn new(connection: Connection, settings: &Settings) -> Self {
        Self {
            connection,
            types: Types::default(),
            publication: settings.reader.publication.clone(),
            kept: Kept::default(),
        }
    }

    /// Those of the tables that exist.
    pub fn describe(&mut self, names: &[&TableName]) -> Result<Vec<TableDescription>> {
        Ok(self.read(&named(names))?.into_iter().map(|(described, _)| described).collect())
    }

    /// As `describe`, and spares `interpret` a statement for each of these tables in what has been committed so far.
    pub fn describe_ahead(&mut self, names: &[&TableName]) -> Result<Vec<Arc<Table>>> {
        let until = self.connection.row(&format!("SELECT {READABLE_END}"))?.get(0)?;
        let found = self.read(&named(names))?;
        let tables = found.iter().map(|(described, _)| described.table.clone()).collect();
        let kept = found.into_iter().map(|(described, identity)| (described.id, (described.table, identity)));
        self.kept = Kept { until, tables: kept.collect() };
        Ok(tables)
    }

    /// Has `describe_ahead` hold for the commits below `end`: for the tables that it holds for now, and for `more`.
    pub fn describe_until<'t>(&mut self, end: Lsn, more: impl Iterator<Item = &'t Arc<Table>>) -> Result<()> {
        if self.kept.until < end {
            let kept = std::mem::take(&mut self.kept).tables.into_values().map(|(table, _)| table.name.clone());
            let names: BTreeSet<_> = kept.chain(more.map(|table| table.name.clone())).collect();
            self.describe_ahead(&Vec::from_iter(&names))?;
        }
        Ok(())
    }

    /// The table that the rows of the transaction at `commit` belong to. Only a key that the log does not name comes from
    /// today's catalog, or else from `remembered_key`.
    pub fn interpret(&mut self, relation: &Relation, commit: Lsn, remembered_key: &[String]) -> Result<Table> {
        if commit >= self.kept.until {
            self.kept = Kept::default();
        }
        let is_same = |(logged, column): (&RelationColumn, &Column)| {
            let source = &column.source_type;
            (&logged.name, logged.type_id, logged.modifier) == (&column.name, source.id, source.modifier)
        };
        let kept = self.kept.tables.get(&relation.id).cloned().filter(|(table, _)| {
            table.columns.len() == relation.columns.len() && relation.columns.iter().zip(&table.columns).all(is_same)
        });
        let mut identity = Identity::default();
        if relation.full_identity || relation.columns.iter().all(|column| !column.in_identity) {
            let has = |name: &String| relation.columns.iter().any(|column| column.name == *name);
            let now = match &kept {
                Some((_, identity)) => Some(identity.clone()),
                None => self.read(&format!("c.oid = {}", relation.id))?.pop().map(|(_, identity)| identity),
            };
            identity = match now {
                Some(now) if now.key.iter().all(has) && (relation.full_identity || !now.key.is_empty()) => now,
                now => Identity { key: remembered_key.into(), partial: now.is_some_and(|now| now.partial) },
            };
        }
        let declared = match kept {
            Some((table, _)) => table.columns.iter().filter_map(|column| column.declared.clone()).collect(),
            None => declared::read(&mut self.connection, &[relation])?.concat(),
        };
        self.assemble(relation, &identity, declared)
    }

    /// A table, a view or a query with these columns. A query's `id` is zero.
    pub fn assemble_polled(
        &mut self,
        (id, name): (u32, &TableName),
        columns: Vec<RelationColumn>,
        key: &[KeyColumn],
    ) -> Result<Table> {
        let identity = Identity { key: key.iter().map(|key| key.name.clone()).collect(), partial: false };
        let relation = Relation { id, name: name.clone(), full_identity: false, columns };
        let declared = declared::read(&mut self.connection, &[&relation])?.concat();
        self.assemble(&relation, &identity, declared)
    }

    fn assemble(&mut self, relation: &Relation, identity: &Identity, declared: Vec<Arc<Declared>>) -> Result<Table> {
        let places = |wanted: &dyn Fn(&RelationColumn) -> bool| -> Vec<usize> {
            (0..).zip(&relation.columns).filter(|(_, column)| wanted(column)).map(|(place, _)| place).collect()
        };
        let mut key = places(&|column| column.in_identity && !relation.full_identity);
        if key.is_empty() {
            key = places(&|column| identity.key.contains(&column.name));
        }
        if key.len() < identity.key.len() {
            key.clear();
        }
        let whole = relation.full_identity && !identity.partial;
        let mut declared = declared.into_iter();
        let mut columns = Vec::with_capacity(relation.columns.len());
        for (place, column) in relation.columns.iter().enumerate() {
            let (kind, source_type) = self.types.resolve(&mut self.connection, column.type_id, column.modifier)?;
            let in_identity = whole || key.contains(&place);
            columns.push(Column {
                name: column.name.clone(),
                kind,
                source_type,
                in_identity,
                declared: declared.next(),
                former_names: Vec::new(),
            });
        }
        Ok(Table { name: relation.name.clone(), columns, key })
    }

    /// Selects one value, which differs when the description would, or when a name has passed to another column.
    pub fn fingerprint(&self, TableDescription { id, table, .. }: &TableDescription) -> String {
        let logged = |column: &Column| RelationColumn {
            name: column.name.clone(),
            in_identity: false,
            type_id: column.source_type.id,
            modifier: column.source_type.modifier,
        };
        let columns = table.columns.iter().map(logged).collect();
        let relation = Relation { id: *id, name: table.name.clone(), full_identity: false, columns };
        let numbers = format!("SELECT attnum, attname FROM pg_attribute WHERE attrelid = {id} ORDER BY attnum");
        let parts =
            [self.statement(&named(&[&table.name])), numbers].into_iter().chain(declared::statement(&[&relation]));
        format!("SELECT concat({})", list(parts.map(|sql| format!("ARRAY(SELECT part::text FROM ({sql}) part)"))))
    }

    fn statement(&self, condition: &str) -> String {
        let version = self.connection.version;
        let filter = match version {
            ..15 => "NULL",
            // A publication that also takes in the table's whole schema ignores the filter.
            _ => {
                "CASE WHEN NOT EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = n.oid)
                      THEN pg_get_expr(r.prqual, r.prrelid) END"
            }
        };
        let logged = is_logged(version);
        format!(
            "SELECT c.oid, n.nspname, c.relname, c.relreplident = 'f', c.relkind = 'p', {filter},
                (SELECT json_agg(json_build_array(a.attname, a.atttypid::int8, a.atttypmod) ORDER BY a.attnum)
                 FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND {logged}),
                (SELECT json_agg(json_build_object('name', a.attname, 'cast', ({BASE_TYPE}),
                            'is_enum', o.opcintype = 'anyenum'::regtype,
                            'collation', a.attcollation::regcollation::text,
                            'operators', ({OPERATORS})) ORDER BY place)
                 FROM ({KEY_INDEX}) i, generate_series(0, i.indnkeyatts - 1) place, pg_attribute a, pg_opclass o
                 WHERE a.attrelid = c.oid AND a.attnum = i.indkey[place] AND o.oid = i.indclass[place]),
                leaves.partial, leaves.estimate
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             LEFT JOIN pg_publication p ON p.pubname = {}
             LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid,
             LATERAL (SELECT bool_or(l.relreplident <> 'f') AS partial,
                             (sum(l.reltuples::float8) FILTER (WHERE l.reltuples >= 0))::int8 AS estimate
                      FROM ({LEAVES}) leaf JOIN pg_class l USING (oid)) leaves
             WHERE c.relkind IN ('r', 'p') AND {condition}",
            literal(&self.publication)
        )
    }

    fn read(&mut self, condition: &str) -> Result<Vec<(TableDescription, Identity)>> {
        let rows = self.connection.query(&self.statement(condition))?;
        let column = |(name, type_id, modifier)| RelationColumn { name, in_identity: false, type_id, modifier };
        let relation = |row: &Row| {
            Ok(Relation {
                id: row.get(0)?,
                name: TableName::new(row.get::<String>(1)?, row.get::<String>(2)?),
                full_identity: row.flag(3),
                columns: row.json::<Vec<_>>(6)?.into_iter().map(column).collect(),
            })
        };
        let relations = rows.iter().map(relation).collect::<Result<Vec<_>>>()?;
        let declared = declared::read(&mut self.connection, &Vec::from_iter(&relations))?;
        let mut found = BTreeMap::new();
        for ((row, relation), declared) in rows.into_iter().zip(relations).zip(declared) {
            let order: Vec<KeyColumn> = row.json(7)?;
            let identity = Identity { key: order.iter().map(|key| key.name.clone()).collect(), partial: row.flag(8) };
            let described = TableDescription {
                id: relation.id,
                table: Arc::new(self.assemble(&relation, &identity, declared)?),
                partitioned: row.flag(4),
                order,
                filter: row.optional(5)?,
                estimated_rows: row.optional(9)?,
            };
            found.insert(relation.name, (described, identity));
        }
        Ok(found.into_values().collect())
    }
}

fn named(names: &[&TableName]) -> String {
    let pair = |name: &&TableName| format!("({}::name, {}::name)", literal(&name.schema), literal(&name.table));
    match names {
        [] => "false".into(),
        _ => format!("(n.nspname, c.relname) IN (VALUES {})", list(names.iter().map(pair))),
    }
}
