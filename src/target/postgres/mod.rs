//! PostgreSQL as a target.

mod catalog;
mod ddl;
mod foreign_keys;
mod statements;
mod types;
mod write;

use std::collections::HashMap;
use std::time::Duration;

use tokio_postgres::{Client, SimpleQueryMessage, Statement};

use super::step::Step;
use super::{Alteration, Database, LeaderLock, Refusal, Session, TargetColumn, TargetTable, Traits};
use crate::cancel::{Cancel, TICK};
use crate::config::ConnectionSettings;
use crate::database::lease::{LEASE, Lease, await_lock};
use crate::database::postgres::address::Address;
use crate::database::postgres::client::Driver;
use crate::database::postgres::connection::{Connection, Purpose};
use crate::database::postgres::server_error::ServerError;
use crate::database::postgres::sql::{identifier, list, literal, table};
use crate::database::postgres::{server, sql};
use crate::error::{Error, Result};
use crate::model::{Cell, Dialect, Row, TableName, TableShape};

/// Rows are found by their keys even where the table's statistics are those of an empty one.
const WRITER_SETTINGS: &str =
    "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET work_mem = '32MB'";

pub struct Server(server::Server);

pub fn grants(given: &ConnectionSettings<'_>, schemas: &[String]) -> Result<String> {
    let Address { user, database, .. } = Address::parse(given)?;
    let (user, database) = (identifier(&user), identifier(&database));
    let mut lines = vec![
        format!("-- Run this in database {}, as the owner of it and of these schemas.", database.escape_debug()),
        format!("GRANT CONNECT, CREATE ON DATABASE {database} TO {user};"),
    ];
    let public = ["public".to_owned()];
    for schema in if schemas.is_empty() { &public } else { schemas }.iter().map(|schema| identifier(schema)) {
        lines.push(format!("CREATE SCHEMA IF NOT EXISTS {schema};"));
        lines.push(format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {user};"));
        lines.push(format!("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {user};"));
        lines.push(format!("GRANT SELECT, USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA {schema} TO {user};"));
    }
    lines.push(
        "-- Only a table's owner can alter it, which following new columns and loading past foreign keys take.".into(),
    );
    Ok(lines.join("\n"))
}

impl Server {
    pub fn choose(given: &ConnectionSettings<'_>, cancel: &Cancel) -> Result<Self> {
        let (server, connection) =
            server::Server::choose(given, None, |connection| Ok(!connection.standby), cancel)?.found;
        if connection.standby {
            return Err(
                Error::retry(format!("{} is a standby", server.host)).with_fix("name the primary in target.url")
            );
        }
        Ok(Self(server))
    }
}

/// That of one of the target's two advisory locks.
fn lock_key(server: &server::Server, purpose: &str) -> u64 {
    let digest = openssl::sha::sha256(format!("{} {purpose}", server.application).as_bytes());
    digest.iter().take(7).fold(0, |key, &byte| key << 8 | u64::from(byte))
}

impl Database for Server {
    fn connect(&self, cancel: &Cancel) -> Result<Box<dyn Session>> {
        let mut connection = self.0.connect_as_application(cancel)?;
        connection.query(WRITER_SETTINGS)?;
        let traits = Traits {
            takes_nul: false,
            dialect: Dialect::Postgres,
            product: format!("PostgreSQL {}", connection.version),
            default_schema: connection.row("SELECT current_schema()")?.optional(0)?.unwrap_or_else(|| "public".into()),
            default_template: "{schema}.{table}",
            has_transactional_ddl: true,
            ignores_case_of_columns: false,
            longest_name: 63,
            money_scale: connection.money_scale,
        };
        let (client, driver) = connection.into_client()?;
        let (server, cancel, (prepared, suspended)) = (self.0.clone(), cancel.clone(), Default::default());
        Ok(Box::new(Postgres {
            client,
            driver,
            traits,
            prepared,
            suspended,
            has_deferred: false,
            server,
            cancel,
            side: None,
        }))
    }

    fn take_lock(
        &self,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
        answered: Box<dyn Fn() + Send>,
    ) -> Result<Box<dyn LeaderLock>> {
        let mut connection = self.0.connect(Purpose::Sql, cancel)?;
        connection.query(&format!("SET idle_session_timeout = {}", LEASE.as_millis()))?;
        connection.timeout = LEASE;
        let statement = format!("SELECT pg_try_advisory_lock({})", lock_key(&self.0, "leader"));
        await_lock(cancel, busy, || Ok(connection.row(&statement)?.flag(0)))?;
        Ok(Box::new(Lease::keep(connection, cancel, move |connection| connection.query("").map(|_| answered()))))
    }
}

struct Postgres {
    client: Client,
    driver: Driver,
    traits: Traits,
    prepared: HashMap<String, Statement>,
    suspended: Vec<foreign_keys::ForeignKey>,
    /// A table that may have a deferrable constraint has been written in this transaction.
    has_deferred: bool,
    server: server::Server,
    cancel: Cancel,
    /// For reading, and for what must be committed before the open transaction can use it.
    side: Option<Connection>,
}

impl Postgres {
    fn try_query(&mut self, sql: &str) -> Result<Result<Vec<Row>, ServerError>> {
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).map_or(Cell::Null, Cell::Text)).collect())
            }
            _ => None,
        };
        Ok(self
            .driver
            .run(self.client.simple_query(sql))?
            .map(|messages| messages.into_iter().filter_map(row).collect()))
    }

    fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.try_query(sql)??)
    }

    /// Within a transaction: after the inner error, all is as it was before.
    fn try_or_undo(&mut self, sql: &str) -> Result<Result<(), ServerError>> {
        let outcome = self.try_query(&format!("SAVEPOINT cdc_try; {sql}; RELEASE SAVEPOINT cdc_try"))?;
        if outcome.is_err() {
            self.query("ROLLBACK TO SAVEPOINT cdc_try; RELEASE SAVEPOINT cdc_try")?;
        }
        Ok(outcome.map(drop))
    }

    fn side(&mut self) -> Result<&mut Connection> {
        let mut side = self.side.take().map_or_else(|| self.server.connect(Purpose::Sql, &self.cancel), Ok)?;
        side.timeout = Duration::MAX;
        Ok(self.side.insert(side))
    }
}

/// The error itself, unless it is about a row. Only the messages of constraints are sure to quote no value.
fn refusal(error: ServerError) -> Result<Refusal> {
    let cause = match error.code.as_str() {
        // The table has been altered by hand. The next attempt describes it anew.
        "42P01" | "42703" => return Err(Error::retry(format!("PostgreSQL: {}", error.message))),
        code if code.starts_with("23") => error.message,
        "22001" => "a value is too long".into(),
        "22003" | "22008" => "a number, a date or a time is out of range".into(),
        "54000" => "the row is too large for the table or for an index".into(),
        code if code.starts_with("22") => format!("a value is not valid for its column (SQLSTATE {code})"),
        code if code.starts_with("P0") || code == "44000" => format!("a trigger has raised an error (SQLSTATE {code})"),
        _ => return Err(error.into()),
    };
    Ok(Refusal { cause, is_conflict: matches!(error.code.as_str(), "23001" | "23503" | "23505" | "23P01") })
}

impl Session for Postgres {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn become_writer(&mut self) -> Result<()> {
        let key = lock_key(&self.server, "writer");
        while self.query(&format!("SELECT WHERE pg_try_advisory_lock({key})"))?.is_empty() {
            self.query(&format!(
                "SELECT pg_terminate_backend(pid) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                 WHERE d.datname = current_database() AND locktype = 'advisory' AND granted AND objsubid = 1
                   AND (classid::int8 << 32 | objid::int8) = {key}"
            ))?;
            self.cancel.sleep(TICK / 4)?;
        }
        Ok(())
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql).map(drop)
    }

    fn begin(&mut self) -> Result<()> {
        (self.has_deferred, self.suspended) = (false, Vec::new());
        self.execute("BEGIN; SET CONSTRAINTS ALL DEFERRED")
    }

    fn identifier(&self, name: &str) -> String {
        identifier(name)
    }

    fn literal(&self, text: &str) -> String {
        literal(text)
    }

    fn find_schema(&mut self, table: &str) -> Result<Option<String>> {
        let rows = self.query(&format!(
            "SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relname = {} AND c.relkind = 'r' AND (pg_table_is_visible(c.oid) OR pg_has_role(c.relowner, 'USAGE'))
             ORDER BY pg_table_is_visible(c.oid) DESC, c.oid LIMIT 1",
            literal(table)
        ))?;
        Ok(rows.first().and_then(|row| row.get(0).text()).map(Into::into))
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<TargetTable>> {
        catalog::describe(self, name)
    }

    fn require_rights(&mut self, name: &TableName, exists: bool) -> Result<()> {
        let (schema, whole) = (literal(&name.schema), literal(&table(name)));
        let rights =
            ["SELECT", "INSERT", "UPDATE", "DELETE"].map(|right| format!("has_table_privilege({whole}, '{right}')"));
        let condition = match exists {
            true => format!("CASE WHEN has_schema_privilege({schema}, 'USAGE') THEN {} END", rights.join(" AND ")),
            false => format!(
                "coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = {schema}),
                          has_database_privilege(current_database(), 'CREATE'))"
            ),
        };
        if !self.query(&format!("SELECT WHERE {condition}"))?.is_empty() {
            return Ok(());
        }
        Err(super::lacks_rights(&sql::readable(name), exists))
    }

    fn column_types(&mut self, shape: &TableShape, create: bool) -> Result<Vec<String>> {
        shape.columns.iter().map(|column| types::of(self, shape, column, create)).collect()
    }

    fn create(&mut self, shape: &TableShape, types: &[String]) -> Result<()> {
        ddl::create(self, shape, types)
    }

    fn alter(&mut self, table: &TargetTable, alteration: &Alteration) -> Result<Result<(), Refusal>> {
        self.prepared.clear();
        ddl::alter(self, table, alteration)
    }

    fn add_labels(&mut self, column: &TargetColumn, labels: &[String]) -> Result<bool> {
        let Some(name) = &column.enum_type else { return Ok(false) };
        types::add_labels(self, name, &column.labels, labels).map(|()| true)
    }

    fn write(&mut self, steps: &[Step<'_>]) -> Result<Result<Vec<usize>, Refusal>> {
        self.has_deferred |= steps.iter().any(|step| step.to.is_ordered);
        write::run(self, steps)?.map_or_else(|error| refusal(error).map(Err), |missing| Ok(Ok(missing)))
    }

    fn truncate(&mut self, tables: &[&TargetTable]) -> Result<()> {
        foreign_keys::suspend_those_into(self, tables)?;
        self.has_deferred |= tables.iter().any(|table| table.is_referenced);
        // TRUNCATE would show an empty table to older snapshots. In one statement, foreign keys are checked after all tables.
        let deletes = tables
            .iter()
            .enumerate()
            .map(|(number, it)| format!("d{number} AS (DELETE FROM {})", statements::own_rows(it)));
        self.execute(&format!("WITH {} SELECT", list(deletes)))
    }

    fn suspend_foreign_keys(&mut self, tables: &[&TableName]) -> Result<()> {
        foreign_keys::suspend_those_of(self, tables)
    }

    fn check_constraints(&mut self) -> Result<Result<(), Refusal>> {
        foreign_keys::check(self)
    }

    fn scan(
        &mut self,
        from: &TargetTable,
        columns: &[usize],
        condition: &str,
        visit: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let names = list(columns.iter().map(|&place| identifier(&from.columns[place].name)));
        Ok(self.side()?.scan(
            &format!("SELECT {names} FROM {} WHERE {condition}", statements::own_rows(from)),
            |mut fields| {
                let values = (0..fields.u16()?).map(|_| Ok(fields.counted()?.map(String::from_utf8_lossy)));
                visit(Row::of(&values.collect::<Result<Vec<_>>>()?))
            },
        )??)
    }

    fn advance_sequences(&mut self, table: &TargetTable) -> Result<Vec<(String, String)>> {
        catalog::advance_sequences(self, table)
    }
}
