//! MySQL and MariaDB as a target.

mod catalog;
mod ddl;
mod statements;
pub(super) mod types;

use std::collections::BTreeSet;
use std::time::Duration;

use super::step::Step;
use super::{Alteration, Database, LeaderLock, Refusal, Session, TargetColumn, TargetTable, Traits};
use crate::cancel::{Cancel, TICK};
use crate::config::ConnectionSettings;
use crate::database::lease::{LEASE, Lease, await_lock};
use crate::database::mysql::address::Address;
use crate::database::mysql::connection::Connection;
use crate::database::mysql::server;
use crate::database::mysql::server_error::ServerError;
use crate::database::mysql::sql::{identifier, literal, table};
use crate::error::{Error, Result};
use crate::model::{Dialect, Row, SqlType, TableName, TableShape, bytes_text};

/// Strict, so that the server refuses what it would otherwise adjust. A zero is a value like any other.
const SQL_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION";
const PACKET: usize = 1 << 20;

pub struct Server(server::Server);

pub fn grants(given: &ConnectionSettings<'_>, schemas: &[String]) -> Result<String> {
    let Address { user, database, .. } = Address::parse(given)?;
    let grant = |schema: &String| {
        let rights = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX, DROP, REFERENCES";
        let pattern = identifier(&schema.replace('_', r"\_").replace('%', r"\%"));
        format!(
            "CREATE DATABASE IF NOT EXISTS {};\nGRANT {rights} ON {pattern}.* TO {};",
            identifier(schema),
            literal(&user)
        )
    };
    Ok(BTreeSet::from_iter(database.iter().chain(schemas)).into_iter().map(grant).collect::<Vec<_>>().join("\n"))
}

impl Server {
    pub fn choose(given: &ConnectionSettings<'_>, cancel: &Cancel) -> Result<Self> {
        if Address::parse(given)?.database.is_none() {
            let fix = "write it like \"mysql://user@host/database\"; the target keeps its offsets there";
            return Err(Error::settings("target.url names no database", fix));
        }
        Ok(Self(server::Server::choose(given, cancel)?.0))
    }
}

/// Named locks belong to the server, and their names are short.
fn lock_name(server: &server::Server, purpose: &str) -> String {
    let whole = format!("{} {purpose} {:?}", server.application, server.address.database);
    literal(&format!("cdc {}", hex::encode(&openssl::sha::sha256(whole.as_bytes())[..24])))
}

impl Database for Server {
    fn connect(&self, cancel: &Cancel) -> Result<Box<dyn Session>> {
        let (mut connection, database) = (self.0.connect(cancel)?, self.0.address.database.clone().unwrap_or_default());
        connection.query(&format!("USE {}", identifier(&database)))?;
        connection.query(&format!(
            "SET sql_mode = '{SQL_MODE}', character_set_results = utf8mb4, lock_wait_timeout = 60, foreign_key_checks = 1, \
             unique_checks = 1, sql_safe_updates = 0"
        ))?;
        connection.query("SET SESSION TRANSACTION READ WRITE")?;
        let shown = connection.row("SELECT @@max_allowed_packet, @@binlog_format")?;
        // It takes no locks on gaps, which other targets of this database would wait for.
        if shown.text(1) != "STATEMENT" {
            connection.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        }
        connection.allow_several_statements()?;
        connection.timeout = Duration::MAX;
        let traits = Traits {
            takes_nul: true,
            dialect: Dialect::Mysql,
            product: connection.product(),
            default_schema: database,
            default_template: "{table}",
            has_transactional_ddl: false,
            ignores_case_of_columns: true,
            longest_name: usize::MAX,
            money_scale: 2,
        };
        let (writer_lock, cancel) = (lock_name(&self.0, "writer"), cancel.clone());
        Ok(Box::new(Mysql { connection, traits, largest_packet: shown.get(0)?, unchecked: None, writer_lock, cancel }))
    }

    fn take_lock(
        &self,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
        answered: Box<dyn Fn() + Send>,
    ) -> Result<Box<dyn LeaderLock>> {
        let mut connection = self.0.connect(cancel)?;
        connection.query(&format!("SET wait_timeout = {}", LEASE.as_secs()))?;
        connection.timeout = LEASE;
        let statement = format!("SELECT GET_LOCK({}, 0)", lock_name(&self.0, "leader"));
        await_lock(cancel, busy, || Ok(connection.row(&statement)?.flag(0)))?;
        Ok(Box::new(Lease::keep(connection, cancel, move |connection| {
            // After a switchover the old primary may stay up, and let a privileged user write.
            if connection.row("SELECT @@read_only")?.flag(0) {
                return Err(Error::retry(format!("the database at {} is read-only", connection.host)));
            }
            answered();
            Ok(())
        })))
    }
}

struct Mysql {
    connection: Connection,
    traits: Traits,
    largest_packet: usize,
    /// Set while foreign keys go unchecked: the tables that have been written since.
    unchecked: Option<BTreeSet<TableName>>,
    writer_lock: String,
    cancel: Cancel,
}

/// The error itself, unless it is about a row. Most messages quote the value, so few are passed on.
fn refusal(error: ServerError) -> Result<Refusal> {
    let cause = match error.code {
        // No room, a read-only server, or a table that has been altered by hand and that the next attempt describes anew.
        3 | 1030 | 1054 | 1114 | 1146 | 1180 | 1290 | 1836 => {
            return Err(Error::retry(format!("the database says: {} (error {})", error.message, error.code)));
        }
        1062 | 1586 | 1761 | 1762 => "another row has the same value in a unique index".into(),
        1048 | 1138 | 1216 | 1217 | 1264 | 1265 | 1364 | 1406 | 1451 | 1452 | 3819 | 4025 => error.message,
        1644 => "a trigger has raised an error (error 1644)".into(),
        code @ (1118
        | 1267
        | 1292
        | 1300
        | 1366
        | 1367
        | 1411
        | 1416
        | 1525
        | 1526
        | 1690
        | 3140..=3157
        | 3643
        | 3854
        | 3988
        | 4078) => {
            format!("a value is not valid for its column (error {code})")
        }
        _ => return Err(error.into()),
    };
    Ok(Refusal { cause, is_conflict: matches!(error.code, 1062 | 1586 | 1216 | 1217 | 1451 | 1452 | 1761 | 1762) })
}

impl Mysql {
    fn try_execute(&mut self, sql: &str, found: &mut Vec<u64>) -> Result<Result<(), Refusal>> {
        if sql.len() + 64 > self.largest_packet {
            return Ok(Err(Refusal {
                cause: "the row is larger than the server's max_allowed_packet".into(),
                is_conflict: false,
            }));
        }
        self.connection.execute(sql, found)?.map_or_else(|error| refusal(error).map(Err), |()| Ok(Ok(())))
    }
}

impl Session for Mysql {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn become_writer(&mut self) -> Result<()> {
        loop {
            let row = self.connection.row(&format!("SELECT GET_LOCK({0}, 0), IS_USED_LOCK({0})", self.writer_lock))?;
            if row.flag(0) {
                return Ok(());
            } else if let Ok(holder) = row.get::<u64>(1) {
                match self.connection.try_query(&format!("KILL {holder}"))? {
                    Err(error) if error.code != 1094 => return Err(error.into()),
                    _ => self.cancel.sleep(TICK / 4)?,
                }
            }
        }
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.try_execute(sql, &mut Vec::new())?.map_err(|refusal| {
            Error::stop(
                format!("the target's database refuses a statement: {}", refusal.cause),
                "the server's log tells more",
            )
        })
    }

    fn begin(&mut self) -> Result<()> {
        let was_unchecked = self.unchecked.take().is_some();
        self.execute(if was_unchecked { "SET foreign_key_checks = 1; BEGIN" } else { "BEGIN" })
    }

    fn identifier(&self, name: &str) -> String {
        identifier(name)
    }

    fn literal(&self, text: &str) -> String {
        literal(text)
    }

    fn find_schema(&mut self, table: &str) -> Result<Option<String>> {
        let schema = self.traits.default_schema.clone();
        Ok(self.describe(&TableName::new(&schema, table))?.map(|_| schema))
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<TargetTable>> {
        catalog::describe(&mut self.connection, name)
    }

    fn require_rights(&mut self, name: &TableName, exists: bool) -> Result<()> {
        let whole = table(name);
        let statement = if exists {
            format!("REPLACE INTO {whole} SELECT * FROM {whole}")
        } else {
            format!("CREATE TABLE {whole} (id int)")
        };
        match self.connection.try_query(&format!("PREPARE cdc_trial FROM {}", literal(&statement)))? {
            Err(error) if error.is_denied() => Err(super::lacks_rights(&whole, exists)),
            _ => Ok(()),
        }
    }

    fn column_types(&mut self, shape: &TableShape, _: bool) -> Result<Vec<String>> {
        Ok(types::of(shape, self.connection.flavor))
    }

    fn create(&mut self, shape: &TableShape, types: &[String]) -> Result<()> {
        ddl::create(self, shape, types)
    }

    fn alter(&mut self, table: &TargetTable, alteration: &Alteration) -> Result<Result<(), Refusal>> {
        ddl::alter(self, table, alteration)
    }

    fn add_labels(&mut self, _: &TargetColumn, _: &[String]) -> Result<bool> {
        Ok(false)
    }

    fn write(&mut self, steps: &[Step<'_>]) -> Result<Result<Vec<usize>, Refusal>> {
        self.unchecked.iter_mut().for_each(|tables| tables.extend(steps.iter().map(|step| step.to.table.name.clone())));
        let (mut packet, mut reported, mut found) = (String::new(), Vec::new(), Vec::new());
        let size = PACKET.min(self.largest_packet / 4);
        let mut all = steps.iter().flat_map(|step| statements::of(step, size)).peekable();
        while let Some((sql, entry)) = all.next() {
            packet.extend([if packet.is_empty() { "" } else { ";" }, &sql]);
            reported.push(entry);
            if all.peek().is_none_or(|(next, _)| packet.len() + next.len() > size)
                && let Err(refusal) = self.try_execute(&std::mem::take(&mut packet), &mut found)?
            {
                return Ok(Err(refusal));
            }
        }
        Ok(Ok(reported.into_iter().zip(found).filter_map(|(entry, found)| entry.filter(|_| found == 0)).collect()))
    }

    fn truncate(&mut self, tables: &[&TargetTable]) -> Result<()> {
        if tables.iter().any(|table| table.is_referenced) || self.unchecked.is_some() {
            self.suspend_foreign_keys(&tables.iter().map(|table| &table.name).collect::<Vec<_>>())?;
        }
        // TRUNCATE would end the transaction.
        tables.iter().try_for_each(|it| self.execute(&format!("DELETE FROM {}", table(&it.name))))
    }

    fn suspend_foreign_keys(&mut self, tables: &[&TableName]) -> Result<()> {
        self.unchecked.get_or_insert_default().extend(tables.iter().copied().cloned());
        self.execute("SET foreign_key_checks = 0")
    }

    fn check_constraints(&mut self) -> Result<Result<(), Refusal>> {
        let Some(tables) = &self.unchecked else { return Ok(Ok(())) };
        if let Some(cause) = catalog::broken_foreign_key(&mut self.connection, tables)? {
            return Ok(Err(Refusal { cause, is_conflict: true }));
        }
        self.unchecked = None;
        self.execute("SET foreign_key_checks = 1").map(Ok)
    }

    fn scan(
        &mut self,
        from: &TargetTable,
        columns: &[usize],
        condition: &str,
        visit: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let columns: Vec<_> = columns.iter().map(|&place| &from.columns[place]).collect();
        let selection = |column: &&TargetColumn| match column.kind {
            // A FLOAT is else cut to six digits.
            SqlType::Float { .. } => format!("{} * 1e0", identifier(&column.name)),
            SqlType::Bits(_) => format!("CAST({} AS UNSIGNED)", identifier(&column.name)),
            _ => identifier(&column.name),
        };
        let names = columns.iter().map(selection).collect::<Vec<_>>().join(", ");
        Ok(self.connection.scan(
            &format!("SELECT {names} FROM {} WHERE {condition}", table(&from.name)),
            |mut fields| {
                let text = |column: &&TargetColumn| {
                    let is_binary = matches!(column.kind, SqlType::Binary { .. });
                    Ok(fields
                        .nullable()?
                        .map(|bytes| if is_binary { bytes_text(bytes) } else { String::from_utf8_lossy(bytes).into() }))
                };
                visit(Row::of(&columns.iter().map(text).collect::<Result<Vec<_>>>()?))
            },
        )??)
    }

    fn advance_sequences(&mut self, table: &TargetTable) -> Result<Vec<(String, String)>> {
        catalog::advance_sequences(&mut self.connection, table)
    }
}
