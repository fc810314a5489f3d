//! Reads tables, columns and keys from a catalog.
//!
//! The drivers of PostgreSQL, MySQL and SQLite make up limits for types that have none, and some list no primary keys, so those
//! servers are asked in SQL. All others are asked through ODBC's own calls.

use super::column::{Reported, sqlite_type};
use super::dialect::Qualifier;
use super::driver::Listing;
use super::{Column, Connection, Product, Server};
use crate::error::{Error, Result};
use crate::model::{self, Row, SqlType, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    /// An expression or a prefix has an empty name.
    pub columns: Vec<String>,
    pub is_primary: bool,
    pub is_unique: bool,
    pub is_partial: bool,
}

const SYSTEM_SCHEMAS: &str = "information_schema pg_catalog mysql performance_schema sys system syscat sysibm sysibmadm sysstat \
    systools audsys ctxsys dbsnmp dvsys gsmadmin_internal lbacsys mdsys ojvmsys olapsys orddata ordsys outln wmsys xdb";
const POSTGRES_TABLE: &str = "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE n.nspname = ? AND c.relname = ? AND c.relkind IN ('r', 'p', 'v', 'm', 'f'))";

fn text(row: &Row, place: usize) -> &str {
    row.get(place).text().unwrap_or_default()
}

fn flag(row: &Row, place: usize) -> bool {
    !matches!(text(row, place), "" | "0" | "f")
}

impl Server {
    /// The name in a row of ODBC's catalog, which has the catalog, the schema and the table from `at` on.
    fn name_in(&self, row: &Row, at: usize) -> TableName {
        let schema = match self.dialect.qualifier {
            Qualifier::Schema => text(row, at + 1).trim_end(),
            Qualifier::Catalog => text(row, at),
            Qualifier::None => "main",
        };
        TableName::new(schema, text(row, at + 2))
    }

    /// Some calls take a name for a pattern, so the rows of other tables are dropped. `at` is where a row names the table.
    fn list(&self, connection: &mut Connection, listing: Listing, name: &TableName, at: usize) -> Result<Vec<Row>> {
        let part = |qualifier| if self.dialect.qualifier == qualifier { name.schema.clone() } else { String::new() };
        let mut rows =
            connection.list(listing, [part(Qualifier::Catalog), part(Qualifier::Schema), name.table.clone()])?;
        rows.retain(|row| self.name_in(row, at) == *name);
        Ok(rows)
    }

    /// The users' tables and views, each with whether it is a view.
    pub fn tables(&self, connection: &mut Connection) -> Result<Vec<(TableName, bool)>> {
        let sql = match self.dialect.product {
            Product::Postgres => {
                "SELECT n.nspname, c.relname, c.relkind IN ('v', 'm') FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
                 WHERE c.relkind IN ('r', 'p', 'v', 'm') AND NOT c.relispartition AND c.relpersistence <> 't'"
            }
            Product::Mysql => {
                "SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables \
                 WHERE table_type <> 'SEQUENCE' AND table_schema = coalesce(DATABASE(), table_schema)"
            }
            Product::Sqlite => "SELECT 'main', name, type = 'view' FROM sqlite_master WHERE type IN ('table', 'view')",
            _ => "",
        };
        let mut tables: Vec<_> = if sql.is_empty() {
            let rows = connection.list(Listing::Tables, Default::default())?;
            let rows = rows.iter().filter(|row| matches!(text(row, 3), "TABLE" | "BASE TABLE" | "VIEW"));
            rows.map(|row| (self.name_in(row, 0), text(row, 3) == "VIEW")).collect()
        } else {
            connection
                .rows(sql, &[])?
                .iter()
                .map(|row| (TableName::new(text(row, 0), text(row, 1)), flag(row, 2)))
                .collect()
        };
        tables.retain(|(name, _)| {
            !SYSTEM_SCHEMAS.split(' ').any(|it| it.eq_ignore_ascii_case(&name.schema))
                && !name.table.starts_with("sqlite_")
        });
        Ok(tables)
    }

    /// Empty if there is no such table.
    pub fn columns(&self, connection: &mut Connection, name: &TableName) -> Result<Vec<Column>> {
        let (product, names) = (self.dialect.product, [&*name.schema, &*name.table]);
        let rows = match product {
            Product::Postgres => connection.rows(
                &format!(
                    "SELECT a.attname, CASE WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod) \
                     ELSE format_type(a.atttypid, a.atttypmod) END, a.attnotnull, a.attgenerated <> '', a.attidentity = 'a' \
                     FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid \
                     WHERE a.attrelid = {POSTGRES_TABLE} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
                ),
                &names,
            )?,
            Product::Mysql => connection.rows(
                "SELECT column_name, CONVERT(column_type USING utf8mb4), is_nullable = 'NO', extra REGEXP 'VIRTUAL|STORED|PERSISTENT', 0 \
                 FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position",
                &names,
            )?,
            Product::Sqlite if name.schema != "main" => Vec::new(),
            Product::Sqlite => connection.rows(
                "SELECT name, lower(type), \"notnull\" OR (pk AND lower(type) = 'integer'), hidden > 1, 0 \
                 FROM pragma_table_xinfo(?) WHERE hidden <> 1 ORDER BY cid",
                &names[1..],
            )?,
            _ => {
                let rows = self.list(connection, Listing::Columns, name, 0)?;
                return self.with_known_zones(rows.iter().map(|row| listed_column(row, product)).collect());
            }
        };
        let column = |row: &Row| Column {
            required: flag(row, 2),
            is_generated: flag(row, 3),
            is_identity: flag(row, 4),
            ..Column::new(text(row, 0), text(row, 1), parse(text(row, 1), product))
        };
        Ok(rows.iter().map(column).collect())
    }

    /// The columns of a query in brackets.
    pub fn result_columns(&self, connection: &mut Connection, query: &str) -> Result<Vec<Column>> {
        let (product, sql) = (self.dialect.product, self.dialect.select("*", query, "1 = 0", "", None));
        let described = connection.describe_result(sql)?.map_err(|error| connection.error(error))?;
        let column = |it: &super::driver::Described| {
            let name = format!(
                "{}{}",
                it.type_name,
                if it.is_unsigned && product == Product::Mysql { " unsigned" } else { "" }
            );
            let size = it.size.try_into().unwrap_or(0);
            let (sql_type, kind) =
                Reported { name: &name, code: it.code, size, digits: Some(it.digits.into()) }.read(product);
            // These drivers guess the limits of a result's column.
            let kind = match (product, kind) {
                (Product::Sqlite, _) => sqlite_type(&it.type_name),
                (Product::Postgres, _) if it.type_name == "timestamptz" => SqlType::TimestampTz(6),
                (Product::Mysql, _) if name.to_lowercase().starts_with("timestamp") => SqlType::TimestampTz(6),
                (Product::Postgres, _) if matches!(&*it.type_name, "timetz" | "bit" | "oid") => SqlType::Other,
                (Product::Postgres, _) if it.type_name == "money" => {
                    return Column::new(&it.name, "money", SqlType::Decimal(None));
                }
                (Product::Mysql, SqlType::Bool) => SqlType::Bits(1),
                (Product::Postgres, SqlType::Decimal(_)) => SqlType::Decimal(None),
                (Product::Postgres | Product::Mysql, SqlType::Timestamp(_)) => SqlType::Timestamp(6),
                (Product::Postgres | Product::Mysql, SqlType::Time(_)) => SqlType::Time(6),
                (_, SqlType::Text { .. }) => SqlType::Text { length: None, is_padded: false },
                (_, kind) => kind,
            };
            Column { required: it.required && product != Product::Sqlite, ..Column::new(&it.name, &sql_type, kind) }
        };
        self.with_known_zones(described.iter().map(column).collect())
    }

    fn with_known_zones(&self, columns: Vec<Column>) -> Result<Vec<Column>> {
        match columns.iter().find(|column| !self.is_in_utc && matches!(column.kind, SqlType::TimestampTz(_))) {
            Some(column) => Err(Error::stop(
                format!("column {:?} has a time zone, and the ODBC session cannot be set to UTC", column.name),
                "cast it to text or to a plain timestamp in a view or a query; in a target, give it one of those types",
            )),
            None => Ok(columns),
        }
    }

    pub fn indexes(&self, connection: &mut Connection, name: &TableName) -> Result<Vec<Index>> {
        let names = [&*name.schema, &*name.table];
        // Each row has an index's name, one of its columns, and whether it is primary, unique and partial.
        let parts = match self.dialect.product {
            Product::Postgres => connection.rows(
                &format!(
                    "SELECT i.indexrelid, a.attname, i.indisprimary, i.indisunique, i.indpred IS NOT NULL OR NOT i.indimmediate \
                     FROM pg_index i CROSS JOIN unnest(i.indkey) WITH ORDINALITY k(number, place) \
                     LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number \
                     WHERE i.indrelid = {POSTGRES_TABLE} AND k.place <= i.indnkeyatts ORDER BY 1, k.place"
                ),
                &names,
            )?,
            Product::Mysql => connection.rows(
                "SELECT index_name, IF(sub_part IS NULL, column_name, ''), index_name = 'PRIMARY', non_unique = 0, 0 \
                 FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? ORDER BY index_name, seq_in_index",
                &names,
            )?,
            Product::Sqlite => connection.rows(
                "SELECT '', name, 1, 1, 0, pk FROM pragma_table_info(?) WHERE pk > 0 UNION ALL \
                 SELECT l.name, i.name, 0, l.\"unique\", l.partial, i.seqno FROM pragma_index_list(?) l, pragma_index_info(l.name) i \
                 WHERE l.origin <> 'pk' ORDER BY 1, 6",
                &[names[1]; 2],
            )?,
            _ => {
                let mut key = self.list(connection, Listing::PrimaryKey, name, 0)?;
                key.sort_by_key(|row| text(row, 4).parse::<u32>().ok());
                let part = |cells: [&str; 5]| Row::of(&cells.map(Some));
                let indexes = self.list(connection, Listing::Indexes, name, 0)?;
                let other = |row: &Row| {
                    let [is_unique, is_partial] = [!flag(row, 3), flag(row, 12)].map(|it| if it { "1" } else { "0" });
                    part([text(row, 5), text(row, 8), "0", is_unique, is_partial])
                };
                let key = key.iter().map(|row| part(["", text(row, 3), "1", "1", "0"]));
                key.chain(indexes.iter().filter(|row| flag(row, 6)).map(other)).collect()
            }
        };
        let index = |parts: &[Row]| Index {
            columns: parts.iter().map(|part| text(part, 1).into()).collect(),
            is_primary: flag(&parts[0], 2),
            is_unique: flag(&parts[0], 3),
            is_partial: flag(&parts[0], 4),
        };
        Ok(parts.chunk_by(|one, next| text(one, 0) == text(next, 0)).map(index).collect())
    }

    /// The tables whose foreign keys refer to this one, and whether it has any of its own.
    pub fn foreign_keys(&self, connection: &mut Connection, name: &TableName) -> Result<(Vec<TableName>, bool)> {
        let sql = match self.dialect.product {
            Product::Postgres => {
                "SELECT cn.nspname a, c.relname b, pn.nspname c, p.relname d FROM pg_constraint k \
                 JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace \
                 JOIN pg_class p ON p.oid = k.confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace"
            }
            Product::Mysql => {
                "SELECT constraint_schema a, table_name b, unique_constraint_schema c, referenced_table_name d \
                 FROM information_schema.referential_constraints"
            }
            Product::Sqlite => {
                "SELECT 'main' a, m.name b, 'main' c, k.\"table\" d FROM sqlite_master m, pragma_foreign_key_list(m.name) k"
            }
            _ => {
                let referrers = self.list(connection, Listing::Referrers, name, 0)?;
                let has_own = !self.list(connection, Listing::ForeignKeys, name, 4)?.is_empty();
                return Ok((referrers.iter().map(|row| self.name_in(row, 4)).collect(), has_own));
            }
        };
        let rows = connection.rows(&format!("SELECT * FROM ({sql}) k WHERE b = ? OR d = ?"), &[&*name.table; 2])?;
        let at = |row: &Row, place| TableName::new(text(row, place), text(row, place + 1));
        let referrers = rows.iter().filter(|row| at(row, 2) == *name).map(|row| at(row, 0)).collect();
        Ok((referrers, rows.iter().any(|row| at(row, 0) == *name)))
    }

    /// False where the server cannot be asked.
    pub fn has_triggers(&self, connection: &mut Connection, name: &TableName) -> Result<bool> {
        let from = match self.dialect.product {
            Product::Postgres => {
                &format!("pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D' AND tgrelid = {POSTGRES_TABLE}")
            }
            Product::Mysql => "information_schema.triggers WHERE event_object_schema = ? AND event_object_table = ?",
            Product::Sqlite => "sqlite_master WHERE type = 'trigger' AND ? = 'main' AND tbl_name = ? COLLATE NOCASE",
            Product::Oracle => "all_triggers WHERE status = 'ENABLED' AND table_owner = ? AND table_name = ?",
            Product::SqlServer => {
                "sys.triggers WHERE is_disabled = 0 AND OBJECT_SCHEMA_NAME(parent_id) = ? AND OBJECT_NAME(parent_id) = ?"
            }
            Product::Db2 => "syscat.triggers WHERE tabschema = ? AND tabname = ?",
            Product::Generic => return Ok(false),
        };
        Ok(!connection.rows(&format!("SELECT 1 FROM {from}"), &[&name.schema, &name.table])?.is_empty())
    }

    /// The driver's own names for ODBC's types: each one's code, its name, and its greatest size. The best for a code is first.
    pub fn type_names(&self, connection: &mut Connection) -> Result<Vec<(i16, String, u32)>> {
        let entry = |row: &Row| {
            Some((text(row, 1).parse().ok()?, text(row, 0).to_lowercase(), text(row, 2).parse().unwrap_or(0)))
        };
        Ok(connection.list(Listing::Types, Default::default())?.iter().filter_map(entry).collect())
    }
}

fn parse(sql_type: &str, product: Product) -> SqlType {
    match product {
        Product::Postgres if sql_type == "money" => SqlType::Decimal(None),
        Product::Postgres if sql_type == "money[]" => SqlType::Other,
        Product::Postgres => SqlType::parse(sql_type, model::Dialect::Postgres),
        Product::Mysql => SqlType::parse(sql_type, model::Dialect::Mysql),
        _ => sqlite_type(sql_type),
    }
}

fn listed_column(row: &Row, product: Product) -> Column {
    let (code, size) = (text(row, 4).parse().unwrap_or(0), text(row, 6).parse().unwrap_or(0));
    let (sql_type, kind) = Reported { name: text(row, 5), code, size, digits: text(row, 8).parse().ok() }.read(product);
    let column = Column::new(text(row, 3), &sql_type, kind);
    let is_identity = text(row, 5).ends_with(" identity");
    Column { required: text(row, 10) == "0", is_generated: column.is_rowversion(product), is_identity, ..column }
}
