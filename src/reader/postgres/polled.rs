//! PostgreSQL as a database that is polled. Nothing here needs a right beyond `SELECT`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::catalog::{Catalog, KeyColumn};
use super::chunks::full_scan;
use super::lock;
use super::pgoutput::RelationColumn;
use crate::cancel::Cancel;
use crate::checkpoint::SourceId;
use crate::config::Settings;
use crate::database::lease::Lease;
use crate::database::postgres::connection::{Connection, Row};
use crate::database::postgres::server::Server;
use crate::database::postgres::server_error::ServerError;
use crate::database::postgres::sql::{self, identifier, literal};
use crate::database::postgres::wire::{Fields, malformed};
use crate::error::{Error, Result};
use crate::model::{Column, TableName};
use crate::reader::poll::{self, Clock, Driver, Field, Listed, Lock, OpenTransaction, Relation};
use crate::reader::snapshot::{COUNT_TIMEOUT, Rows, WriteCounter};

/// A statement that sorts or filters a large table can be silent for long.
const TIMEOUT: Duration = Duration::from_secs(3600);

pub struct PolledPostgres;

fn choose(settings: &Settings, cancel: &Cancel) -> Result<(Server, Connection)> {
    let is_primary = |connection: &mut Connection| Ok(!connection.standby);
    Ok(Server::choose(&settings.reader_connection(), settings.reader.encoding, is_primary, cancel)?.found)
}

impl Driver for PolledPostgres {
    fn connect(&self, settings: &Settings, cancel: &Cancel) -> Result<Box<dyn poll::Connection>> {
        let (server, mut connection) = choose(settings, cancel)?;
        connection.require_text(settings)?;
        connection.query("SET lock_timeout = '2s'; SET default_transaction_read_only = on")?;
        connection.timeout = TIMEOUT;
        let [search_path, time_zone] = server.defaults(["search_path", "TimeZone"], cancel)?;
        let search_path = format!("SELECT pg_catalog.set_config('search_path', {}, true)", literal(&search_path));
        let catalog = Catalog::new(connection, settings);
        Ok(Box::new(Polled { server, catalog, search_path, time_zone, casts: HashMap::new() }))
    }

    fn take_lock(
        &self,
        settings: &Settings,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
    ) -> Result<Option<Box<dyn Lock>>> {
        let (server, mut connection) = choose(settings, cancel)?;
        lock::acquire(&server, &mut connection, cancel, busy)?;
        Ok(Some(Box::new(Lease::keep(connection, cancel, |connection| connection.query("").map(drop)))))
    }
}

struct Polled {
    server: Server,
    catalog: Catalog,
    /// The statement that lets the rest of a transaction find names as the role's other sessions do. It gives one row.
    search_path: String,
    /// That of those sessions.
    time_zone: String,
    /// The types of the tables' key columns, as SQL.
    casts: HashMap<TableName, HashMap<usize, String>>,
}

fn unless_unavailable<T>(outcome: Result<T, ServerError>) -> Result<Option<T>> {
    match outcome {
        Err(server_error) if server_error.is_lock_timeout() || server_error.is_missing_table() => Ok(None),
        other => Ok(Some(other?)),
    }
}

impl Polled {
    fn connection(&mut self) -> &mut Connection {
        &mut self.catalog.connection
    }

    /// The columns of the statement's rows.
    fn columns(&mut self, statement: &str) -> Result<Result<Vec<RelationColumn>, ServerError>> {
        let connection = &mut self.catalog.connection;
        connection.send_query(&format!("{}; {statement}", self.search_path))?;
        let (mut columns, mut server_error) = (Vec::new(), None);
        loop {
            match connection.receive()? {
                (b'T', mut fields) => {
                    let column = |fields: &mut Fields<'_>| {
                        let name = String::from_utf8_lossy(fields.terminated()?).into_owned();
                        let (_table, _number, type_id, _size) =
                            (fields.u32()?, fields.u16()?, fields.u32()?, fields.u16()?);
                        let (modifier, _format) = (fields.u32()?.cast_signed(), fields.u16()?);
                        Ok(RelationColumn { name, in_identity: false, type_id, modifier })
                    };
                    columns = (0..fields.u16()?).map(|_| column(&mut fields)).collect::<Result<_>>()?;
                }
                (b'E', fields) => server_error = Some(ServerError::parse(fields)?),
                (b'Z', _) => return Ok(server_error.map_or(Ok(columns), Err)),
                _ => {}
            }
        }
    }

    fn describe_query(&mut self, name: &TableName, query: &str) -> Result<Option<Relation>> {
        let from = format!("({query}\n) AS polled");
        let columns = match self.columns(&format!("SELECT * FROM {from} LIMIT 0"))? {
            Err(server_error) if server_error.is_lock_timeout() => return Ok(None),
            Err(server_error) if server_error.code.starts_with("42") && server_error.code != "42501" => {
                return Err(Error::from(server_error).with_fix("correct the `query` of its [[table]] block"));
            }
            columns => columns?,
        };
        let table = Arc::new(self.catalog.assemble_polled((0, name), columns, &[])?);
        let fields = table.columns.iter().map(field).collect();
        let (key_order, key_hint) = (Vec::new(), None);
        Ok(Some(Relation {
            table,
            fields,
            from,
            key_order,
            key_hint,
            compares_rows: true,
            id: 0,
            estimated_rows: None,
        }))
    }

    /// With the columns that the role may read, generated ones too.
    fn describe_table(&mut self, name: &TableName) -> Result<Option<Relation>> {
        let rows = self.connection().query(&format!(
            "SELECT c.oid, c.relkind, a.attname, a.atttypid, a.atttypmod, a.attnotnull,
                    EXISTS (SELECT FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am m ON m.oid = x.relam
                            WHERE i.indrelid = c.oid AND i.indkey[0] = a.attnum AND i.indisvalid AND i.indpred IS NULL
                              AND m.amname = 'btree'),
                    has_column_privilege(c.oid, a.attnum, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'), c.relfilenode
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
             WHERE n.nspname = {} AND c.relname = {} ORDER BY a.attnum",
            literal(&name.schema),
            literal(&name.table)
        ))?;
        let Some(first) = rows.first() else { return Ok(None) };
        let (id, kind, rows) =
            (first.get::<u32>(0)?, first.get::<String>(1)?, Vec::from_iter(rows.iter().filter(|row| row.flag(7))));
        if rows.is_empty() {
            let fix = "`cdcPublisher check --sql` prints the statements for the database's administrator";
            return Err(Error::stop("this role may not read it", fix));
        }
        let columns = rows.iter().map(|row| {
            Ok(RelationColumn { name: row.get(2)?, in_identity: false, type_id: row.get(3)?, modifier: row.get(4)? })
        });
        let (columns, described) = (columns.collect::<Result<Vec<_>>>()?, self.catalog.describe(&[name])?.pop());
        let (mut keys, estimated_rows) = described.map(|it| (it.order, it.estimated_rows)).unwrap_or_default();
        // A part of a key is no key.
        if !keys.iter().all(|key| columns.iter().any(|column| column.name == key.name)) {
            keys.clear();
        }
        let table = Arc::new(self.catalog.assemble_polled((id, name), columns, &keys)?);
        let known = |(column, row): (&Column, &&Row)| Field {
            is_nullable: matches!(&*kind, "r" | "p").then(|| !row.flag(5)),
            is_indexed: matches!(&*kind, "r" | "p" | "m").then(|| row.flag(6)),
            ..field(column)
        };
        let mut fields = Vec::from_iter(table.columns.iter().zip(&rows).map(known));
        let place = |key: &KeyColumn| table.key.iter().copied().find(|&place| table.columns[place].name == key.name);
        let key_order = Vec::from_iter(keys.iter().filter_map(place));
        for (key, &place) in keys.iter().zip(&key_order) {
            let operators = [&key.operators.equal, &key.operators.at_least, &key.operators.greater];
            fields[place].operators =
                operators.map(|it| it.strip_prefix("pg_catalog.").map_or(format!("OPERATOR({it})"), Into::into));
            if key.is_enum {
                fields[place].operand += &format!("::{}", key.cast);
            }
        }
        self.casts.insert(name.clone(), key_order.iter().copied().zip(keys.into_iter().map(|key| key.cast)).collect());
        // A table's heirs are polled under their own names.
        let from = format!("{}{}", if kind == "r" { "ONLY " } else { "" }, sql::table(name));
        Ok(Some(Relation {
            table,
            fields,
            from,
            key_order,
            key_hint: None,
            compares_rows: true,
            // A truncate or a rewrite gives the table another file.
            id: u64::from(first.get::<u32>(8)?) << 32 | u64::from(id),
            estimated_rows,
        }))
    }
}

fn field(column: &Column) -> Field {
    let digits = column.declared.as_ref().and_then(|it| u32::try_from(it.modifier).ok()).map_or(6, |it| it.min(6));
    Field { tick: Duration::from_micros(10_u64.pow(6 - digits)), ..Field::named(identifier(&column.name)) }
}

impl poll::Connection for Polled {
    fn source(&self) -> SourceId {
        SourceId { system: "PostgreSQL".into(), database: self.server.address.database.clone(), ..SourceId::default() }
    }

    fn list(&mut self) -> Result<Vec<Listed>> {
        let rows = self.connection().query(
            "SELECT n.nspname, c.relname, c.relkind NOT IN ('r', 'p')
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND c.relpersistence <> 't'
               AND c.oid >= 16384 AND n.nspname NOT IN ('pg_catalog', 'information_schema')",
        )?;
        let name = |row: &Row| Ok::<_, Error>(TableName::new(row.get::<String>(0)?, row.get::<String>(1)?));
        rows.iter().map(|row| Ok(Listed { name: name(row)?, is_view: row.flag(2) })).collect()
    }

    fn describe(&mut self, name: &TableName, query: Option<&str>) -> Result<Option<Relation>> {
        self.casts.remove(name);
        match query {
            Some(query) => self.describe_query(name, query),
            None => self.describe_table(name),
        }
    }

    fn constant(&self, relation: &Relation, column: usize, text: &str) -> String {
        let cast = self.casts.get(&relation.table.name).and_then(|casts| casts.get(&column));
        cast.map_or_else(|| literal(text), |cast| format!("{}::{cast}", literal(text)))
    }

    fn read(&mut self, _: &Relation, sql: &str, deliver: &mut dyn FnMut(Rows) -> Result<()>) -> Result<bool> {
        let (mut rows, mut is_setting) = (Rows::default(), true);
        let outcome = self.catalog.connection.scan(&format!("{}; {sql}", self.search_path), |row| {
            if !std::mem::take(&mut is_setting) {
                rows.push_packed(row.0);
            }
            if rows.is_full() { deliver(std::mem::take(&mut rows)) } else { Ok(()) }
        })?;
        unless_unavailable(outcome)?.map_or(Ok(false), |()| deliver(rows).map(|()| true))
    }

    /// A standby that has more to replay has only got to the time of the last commit that it has replayed.
    fn clock(&mut self) -> Result<Clock> {
        let statement = format!(
            "SET LOCAL TimeZone = {};
             SELECT (extract(epoch FROM t) * 1000000)::int8, extract(timezone FROM t)::int,
                    extract(timezone FROM t - interval '1 hour')::int, extract(timezone FROM t + interval '1 hour')::int
             FROM coalesce(CASE WHEN pg_is_in_recovery() AND coalesce(pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn(), true)
                                THEN pg_last_xact_replay_timestamp() END, clock_timestamp()) t",
            literal(&self.time_zone)
        );
        let row = self.connection().row(&statement)?;
        let offset = |column| Offset::from_seconds(row.get(column)?).map_err(|_| malformed());
        let now = Timestamp::from_microsecond(row.get(0)?).map_err(|_| malformed())?;
        Ok(Clock { now, offset: offset(1)?, offset_an_hour_ago: offset(2)?, offset_in_an_hour: offset(3)? })
    }

    /// Every transaction holds a lock on its virtual id from its start, long before it has a real one. To draw from a
    /// sequence it takes a lock that it keeps to its end. The prepared ones are listed last, so that none slips between.
    fn open_transactions(&mut self) -> Result<Option<Vec<OpenTransaction>>> {
        if self.catalog.connection.standby {
            return Ok(None);
        }
        let rows = self.connection().query(
            "SELECT l.pid || ' ' || l.virtualtransaction, 'process ' || l.pid, false,
                    bool_or(l.locktype = 'relation' AND l.mode NOT IN ('AccessShareLock', 'ShareUpdateExclusiveLock'))
             FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
             WHERE l.pid IS NOT NULL AND (a.pid IS NULL OR coalesce(a.datname = current_database(), true)
                   AND a.usesysid IS NOT NULL AND a.application_name IS DISTINCT FROM current_setting('application_name'))
             GROUP BY l.pid, l.virtualtransaction HAVING bool_or(l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock');
             SELECT transaction::text, 'the prepared ' || quote_literal(gid), true, true
             FROM pg_prepared_xacts WHERE database = current_database()",
        )?;
        let open = rows.iter().map(|row| {
            Ok(OpenTransaction {
                id: row.get(0)?,
                owner: row.get(1)?,
                is_prepared: row.flag(2),
                has_written: row.flag(3),
            })
        });
        open.collect::<Result<_>>().map(Some)
    }

    fn disorder(&mut self, relation: &Relation, column: usize) -> Result<Option<Error>> {
        let (table, column) = (&relation.table.name, &relation.table.columns[column].name);
        let rows = self.connection().query(&format!(
            "SELECT s.seqrelid::regclass, s.seqcache, s.seqincrement < 0 OR s.seqcycle
             FROM pg_attribute a, pg_sequence s
             WHERE a.attrelid = {} AND a.attname = {} AND (s.seqcache > 1 OR s.seqincrement < 0 OR s.seqcycle) AND s.seqrelid IN (
                SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND (refobjid, refobjsubid) = (a.attrelid, a.attnum)
                UNION SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON d.oid = objid AND classid = 'pg_attrdef'::regclass
                WHERE (d.adrelid, d.adnum) = (a.attrelid, a.attnum))",
            relation.id as u32,
            literal(column)
        ))?;
        let Some(row) = rows.first() else { return Ok(None) };
        let sequence: String = row.get(0)?;
        let (flaw, cure) = match row.flag(2) {
            true => ("counts down or cycles".into(), "poll by `timestamp`".into()),
            false => (
                format!("has CACHE {}", row.get::<i64>(1)?),
                format!("ALTER SEQUENCE {sequence} CACHE 1;   or poll by `timestamp`"),
            ),
        };
        let cause = format!(
            "the sequence of {column:?} in {table} {flaw}, so it hands out ids out of order, and polls miss rows"
        );
        Ok(Some(Error::stop(cause, cure)))
    }

    fn grants(&mut self, tables: &[TableName]) -> Result<Vec<String>> {
        let role = identifier(&self.server.address.user);
        let mut schemas = Vec::from_iter(tables.iter().map(|table| identifier(&table.schema)));
        schemas.dedup();
        let usage = schemas.into_iter().map(|schema| format!("GRANT USAGE ON SCHEMA {schema} TO {role};"));
        Ok(usage
            .chain(tables.iter().map(|table| format!("GRANT SELECT ON {} TO {role};", sql::table(table))))
            .collect())
    }

    fn count(&mut self, relation: &Relation) -> Result<Option<u64>> {
        const QUERY_CANCELED: &str = "57014";
        let (limit, from) = (COUNT_TIMEOUT.as_millis(), &relation.from);
        match self
            .connection()
            .try_query(&format!("SET LOCAL statement_timeout = {limit}; SELECT count(*) FROM {from}"))?
        {
            Err(server_error) if server_error.code == QUERY_CANCELED => Ok(None),
            counted => unless_unavailable(counted)?.and_then(|rows| rows.first().map(|row| row.get(0))).transpose(),
        }
    }

    fn write_counters(&mut self) -> Result<BTreeMap<TableName, WriteCounter>> {
        full_scan::write_counters(&mut self.catalog)
    }

    fn is_locked(&mut self) -> Result<bool> {
        lock::is_held_at(&self.server, &mut self.catalog.connection)
    }
}
