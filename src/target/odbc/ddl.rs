//! Makes and alters a target's tables through ODBC.

use std::sync::LazyLock;

use regex::Regex;

use super::{Odbc, types};
use crate::database::odbc::Product;
use crate::error::{Error, Kind, Result};
use crate::model::{ColumnShape, Dialect, Origin, SqlType, TableName, TableShape};
use crate::target::{Alteration, Refusal, Session, TargetColumn, TargetTable};

/// With a collation in which no two different keys are equal.
fn collated(session: &Odbc, sql_type: &str) -> String {
    let is_text =
        matches!(SqlType::parse(sql_type, session.traits.dialect), SqlType::Text { .. } | SqlType::Enum | SqlType::Set);
    match session.product() {
        Product::Mysql if is_text => {
            let collation = crate::target::mysql::types::collation(types::flavor(&session.server));
            format!("{sql_type} CHARACTER SET utf8mb4 COLLATE {collation}")
        }
        Product::SqlServer if is_text => format!("{sql_type} COLLATE Latin1_General_100_BIN2"),
        _ => sql_type.into(),
    }
}

fn names(session: &Odbc, columns: &[String]) -> String {
    columns.iter().map(|name| session.identifier(name)).collect::<Vec<_>>().join(", ")
}

/// Each column comes with its type, and whether it is required.
fn definition<'c>(
    session: &Odbc,
    name: &TableName,
    columns: impl Iterator<Item = (&'c String, &'c String, bool)>,
    key: &[String],
) -> String {
    let null = if matches!(session.product(), Product::Mysql | Product::SqlServer) { " NULL" } else { "" };
    let column = |(name, sql_type, required): (&String, &String, bool)| {
        let null = if required || key.contains(name) { " NOT NULL" } else { null };
        format!("{} {}{null}", session.identifier(name), collated(session, sql_type))
    };
    let parts = columns.map(column).chain((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", names(session, key))));
    let engine = if session.product() == Product::Mysql { " ENGINE = InnoDB" } else { "" };
    format!("CREATE TABLE {} ({}){engine}", session.table_sql(name), parts.collect::<Vec<_>>().join(", "))
}

pub fn create(session: &mut Odbc, shape: &TableShape, types: &[String]) -> Result<()> {
    let schema = &shape.name.schema;
    if matches!(session.product(), Product::Postgres | Product::Mysql | Product::SqlServer)
        && *schema != session.server.default_schema
    {
        let sql = match session.product() {
            Product::Postgres => "SELECT 1 FROM pg_namespace WHERE nspname = ?",
            _ => "SELECT 1 FROM INFORMATION_SCHEMA.SCHEMATA WHERE SCHEMA_NAME = ?",
        };
        if session.connection.rows(sql, &[schema])?.is_empty() {
            session.execute(&format!("CREATE SCHEMA {}", session.identifier(schema)))?;
        }
    }
    let columns = shape.columns.iter().zip(types).filter(|(column, _)| column.has_type());
    let sql =
        definition(session, &shape.name, columns.map(|(it, sql_type)| (&it.name, sql_type, it.required)), &shape.key);
    match session.execute(&sql) {
        // Another target of this database has made a table that they share.
        Err(_) if !session.is_open && !session.server.columns(&mut session.connection, &shape.name)?.is_empty() => {
            Ok(())
        }
        Err(Error { kind: Kind::Stop, cause, .. }) => Err(Error::stop(
            format!("table {} cannot be made in the target: {cause}", shape.name),
            "make it by hand; or use `rename`, `exclude_columns` or `target_table` in a [[table]] block",
        )),
        outcome => outcome,
    }
}

pub fn create_writers(session: &mut Odbc, name: TableName) -> Result<()> {
    let columns = [("target", "character varying(40)"), ("token", "character varying(40)"), ("commits", "bigint")];
    let columns = columns.map(|(name, sql_type)| ColumnShape::new(name, sql_type)).into();
    let shape =
        TableShape { name, origin: Origin::Raw, dialect: Dialect::Postgres, columns, key: vec!["target".into()] };
    let types = session.column_types(&shape, true)?;
    create(session, &shape, &types)
}

pub fn alter(session: &mut Odbc, table: &TargetTable, alteration: &Alteration) -> Result<Result<(), Refusal>> {
    let statements = statements(session, table, alteration)?;
    if !session.traits.has_transactional_ddl {
        return run(session, &statements);
    }
    session.in_transaction(|session| {
        session.execute("SAVEPOINT cdc_alter")?;
        let outcome = run(session, &statements)?;
        let undo = if outcome.is_err() { "ROLLBACK TO SAVEPOINT cdc_alter; " } else { "" };
        session.execute(&format!("{undo}RELEASE SAVEPOINT cdc_alter")).map(|()| outcome)
    })
}

fn run(session: &mut Odbc, statements: &[String]) -> Result<Result<(), Refusal>> {
    for sql in statements {
        if let Err(error) = session.connection.try_execute(sql)? {
            return session.refusal(error).map(Err);
        }
    }
    Ok(Ok(()))
}

fn by_hand(table: &TargetTable, alteration: &Alteration) -> Error {
    Error::stop(
        format!("through ODBC, the target cannot make this change to table {}: {alteration}", table.name),
        "alter the table by hand, and start again",
    )
}

fn statements(session: &mut Odbc, table: &TargetTable, alteration: &Alteration) -> Result<Vec<String>> {
    use Product::*;
    let (product, whole, dialect) = (session.product(), session.table_sql(&table.name), session.server.dialect);
    let (name, alter) =
        (|name: &str| dialect.identifier(name), |action: String| format!("ALTER TABLE {whole} {action}"));
    let own = |column: &str| {
        table.place_of(column).map(|place| &table.columns[place]).ok_or_else(|| by_hand(table, alteration))
    };
    let mut statements = match (alteration, product) {
        (Alteration::Add { column, sql_type }, _) => {
            vec![alter(format!("ADD {} {}", name(column), collated(session, sql_type)))]
        }
        (Alteration::Clear(column), _) => vec![format!("UPDATE {whole} SET {} = NULL", name(column))],
        (Alteration::Rename(renames), Mysql) => {
            let each = renames.iter().map(|(old, new)| format!("RENAME COLUMN {} TO {}", name(old), name(new)));
            vec![alter(each.collect::<Vec<_>>().join(", "))]
        }
        // A crash between two of them would leave names that nothing remembers.
        (Alteration::Rename(renames), _) if renames.len() > 1 && !session.traits.has_transactional_ddl => {
            return Err(by_hand(table, alteration));
        }
        (Alteration::Rename(renames), _) => {
            let rename = |old: &str, new: &str| match product {
                SqlServer => format!(
                    "EXEC sp_rename {}, {}, 'COLUMN'",
                    dialect.literal(&format!("{whole}.{}", name(old))),
                    dialect.literal(new)
                ),
                _ => alter(format!("RENAME COLUMN {} TO {}", name(old), name(new))),
            };
            let passing = || renames.iter().zip(1..).map(|(names, number)| (names, format!("cdc_renamed_{number}")));
            match &renames[..] {
                [(old, new)] => vec![rename(old, new)],
                _ => passing()
                    .map(|((old, _), it)| rename(old, &it))
                    .chain(passing().map(|((_, new), it)| rename(&it, new)))
                    .collect(),
            }
        }
        (_, Sqlite) => rebuild(session, table, alteration)?,
        (Alteration::Retype { column, sql_type }, _) => vec![alter(match product {
            Postgres => {
                // A cast to a type with a length would cut text short.
                let cast = if sql_type.starts_with("character varying") { "text" } else { sql_type };
                format!("ALTER COLUMN {0} TYPE {sql_type} USING CAST({0} AS {cast})", name(column))
            }
            Mysql | SqlServer => {
                redefine(session, table, own(column)?, Some(sql_type))?.ok_or_else(|| by_hand(table, alteration))?
            }
            Oracle => format!("MODIFY ({} {sql_type})", name(column)),
            _ => format!("ALTER COLUMN {} SET DATA TYPE {sql_type}", name(column)),
        })],
        (Alteration::AllowNull(column), _) => vec![alter(match product {
            Mysql | SqlServer => {
                redefine(session, table, own(column)?, None)?.ok_or_else(|| by_hand(table, alteration))?
            }
            Oracle => format!("MODIFY ({} NULL)", name(column)),
            _ => format!("ALTER COLUMN {} DROP NOT NULL", name(column)),
        })],
        (Alteration::Key(columns), _) if !columns.is_empty() => {
            vec![alter(format!("ADD PRIMARY KEY ({})", names(session, columns)))]
        }
        (Alteration::Key(_), Postgres | SqlServer) => {
            let sql = "SELECT CONSTRAINT_NAME FROM INFORMATION_SCHEMA.TABLE_CONSTRAINTS \
                       WHERE CONSTRAINT_TYPE = 'PRIMARY KEY' AND TABLE_SCHEMA = ? AND TABLE_NAME = ?";
            vec![alter(format!(
                "DROP CONSTRAINT {}",
                name(&session.connection.text(sql, &[&table.name.schema, &table.name.table])?)
            ))]
        }
        (Alteration::Key(_), _) => vec![alter("DROP PRIMARY KEY".into())],
    };
    if product == Db2 && matches!(alteration, Alteration::Retype { .. } | Alteration::AllowNull(_)) {
        // It would then take no rows until a REORG, which commits.
        statements.clear();
    }
    if statements.is_empty() { Err(by_hand(table, alteration)) } else { Ok(statements) }
}

/// For servers that take a column's whole definition. Without a new type, it is to take NULL. None if the column has a
/// default or the like, which that would drop.
fn redefine(
    session: &mut Odbc,
    table: &TargetTable,
    column: &TargetColumn,
    new_type: Option<&String>,
) -> Result<Option<String>> {
    let (verb, more) = match session.product() {
        Product::Mysql => {
            ("MODIFY", "coalesce(column_default, 'NULL') <> 'NULL' OR extra <> '' OR column_comment <> ''")
        }
        _ => ("ALTER COLUMN", "0"),
    };
    let sql = format!(
        "SELECT COLLATION_NAME, {more} FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND COLUMN_NAME = ?"
    );
    let rows = session.connection.rows(&sql, &[&table.name.schema, &table.name.table, &column.name])?;
    let Some(row) = rows.first().filter(|row| row.get(1).text() == Some("0")) else { return Ok(None) };
    let sql_type = new_type.unwrap_or(&column.sql_type);
    let full = match (collated(session, sql_type), row.get(0).text()) {
        (full, Some(collation)) if full != *sql_type => format!("{sql_type} COLLATE {collation}"),
        (full, _) => full,
    };
    let null = if column.required && new_type.is_some() { "NOT NULL" } else { "NULL" };
    Ok(Some(format!("{verb} {} {full} {null}", session.identifier(&column.name))))
}

/// SQLite cannot alter a column, so the table is copied. Empty if the table has more to it than the copy would.
fn rebuild(session: &mut Odbc, table: &TargetTable, alteration: &Alteration) -> Result<Vec<String>> {
    static MORE: LazyLock<Regex> = LazyLock::new(|| {
        let words = "default|check|references|unique|collate|as|on|without|strict|autoincrement|using|desc";
        Regex::new(&format!(r#"(?i)"[^"]*"|\b({words})\b"#)).expect("the pattern is a constant")
    });
    let sql = "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql IS NOT NULL";
    let found = session.connection.rows(sql, &[&table.name.table])?;
    let has_more = |sql: &str| MORE.captures_iter(sql).any(|it| it.get(1).is_some());
    if table.is_referenced || found.iter().any(|row| row.get(0).text().is_none_or(has_more)) {
        return Ok(Vec::new());
    }
    let columns = table.columns.iter().map(|own| match alteration {
        Alteration::Retype { column, sql_type } if *column == own.name => (&own.name, sql_type, own.required),
        Alteration::AllowNull(column) if *column == own.name => (&own.name, &own.sql_type, false),
        _ => (&own.name, &own.sql_type, own.required),
    });
    let key = if let Alteration::Key(key) = alteration { key } else { table.primary_key() };
    let (copy, whole) = (TableName::new(&table.name.schema, "cdc_rebuilt"), session.table_sql(&table.name));
    Ok(vec![
        definition(session, &copy, columns, key),
        format!("INSERT INTO cdc_rebuilt SELECT * FROM {whole}"),
        format!("DROP TABLE {whole}"),
        // Otherwise a view of the table would fail the rename.
        "PRAGMA legacy_alter_table = ON".into(),
        format!("ALTER TABLE cdc_rebuilt RENAME TO {whole}"),
        "PRAGMA legacy_alter_table = OFF".into(),
    ])
}
