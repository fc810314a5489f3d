//! MySQL and MariaDB as databases that are polled. They list their transactions only to an account with `PROCESS`, and
//! only from a transaction's first read or write, so a delay stands in for that.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::catalog::{Catalog, TableDescription, declared, unless_unavailable};
use super::chunks::{self, TIMEOUT, full_scan};
use super::key_order::{self, agreeing_index};
use super::names::{SERVERS_OWN, is_shadow, table_name};
use super::server::Server;
use super::types::{self, Form, Size};
use super::{session, value};
use crate::cancel::Cancel;
use crate::checkpoint::SourceId;
use crate::config::Settings;
use crate::database::lease::Lease;
use crate::database::mysql::sql::{self, identifier, literal};
use crate::database::mysql::wire::{Fields, lossy, malformed};
use crate::error::{Error, Result};
use crate::model::TableName;
use crate::reader::poll::{self, Clock, Driver, Field, Listed, Lock, Relation};
use crate::reader::snapshot::{Rows, WriteCounter};

pub struct PolledMysql;

impl Driver for PolledMysql {
    fn connect(&self, settings: &Settings, cancel: &Cancel) -> Result<Box<dyn poll::Connection>> {
        let (server, mut connection) = Server::choose(settings, cancel)?;
        connection.timeout = TIMEOUT;
        let database = server.address.database.clone().filter(|name| name != "*");
        if let Some(database) = &database {
            connection.query(&format!("USE {}", identifier(database)))?;
        }
        let (only, catalog) =
            (database.filter(|_| settings.reader.tables.is_empty()), Catalog::new(&server, connection));
        Ok(Box::new(Polled { server, catalog, only, fields: HashMap::new() }))
    }

    fn take_lock(
        &self,
        settings: &Settings,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
    ) -> Result<Option<Box<dyn Lock>>> {
        let (server, mut connection) = Server::choose(settings, cancel)?;
        session::acquire(&server, &mut connection, cancel, busy)?;
        let ping = session::require_writable(&server);
        Ok(Some(Box::new(Lease::keep(connection, cancel, ping))))
    }
}

struct Polled {
    server: Server,
    catalog: Catalog,
    /// Without `reader.tables`, a URL that names a database chooses the tables of that one.
    only: Option<String>,
    fields: HashMap<TableName, Vec<types::Field>>,
}

/// A column of a statement's rows, as the server announces it.
struct Announced {
    name: String,
    collation: u64,
    length: usize,
    kind: u8,
    is_unsigned: bool,
    digits: u8,
}

impl Announced {
    fn read(mut definition: Fields<'_>) -> Result<Self> {
        const UNSIGNED: u64 = 32;
        // The catalog, the database and two names of the table come first.
        (0..4).try_for_each(|_| definition.counted().map(drop))?;
        let name = lossy(definition.counted()?);
        definition.counted().and_then(|_| definition.u8())?;
        let (collation, length, kind) = (definition.number(2)?, definition.number(4)? as usize, definition.u8()?);
        Ok(Self {
            name,
            collation,
            length,
            kind,
            is_unsigned: definition.number(2)? & UNSIGNED != 0,
            digits: definition.u8()?,
        })
    }

    fn field(self, table: &TableName, catalog: &mut Catalog) -> Result<types::Field> {
        let Self { name, collation, length, kind, is_unsigned: unsigned, digits } = self;
        let mut string =
            |size| Ok::<_, Error>(Form::String { size, charset: catalog.charset_of(collation)?, compressed: false });
        let form = match kind {
            1 | 2 => Form::Integer { bytes: kind.into(), unsigned },
            9 => Form::Integer { bytes: 3, unsigned },
            3 => Form::Integer { bytes: 4, unsigned },
            8 => Form::Integer { bytes: 8, unsigned },
            4 => Form::Float,
            5 => Form::Double,
            // The length takes in the point and the sign.
            0 | 246 => {
                let precision = length.saturating_sub(usize::from(digits > 0) + usize::from(!unsigned));
                Form::Decimal { precision: precision.clamp(digits.max(1).into(), 255) as u8, scale: digits }
            }
            13 => Form::Year,
            16 => Form::Bit { bits: length },
            10 | 14 => Form::Date,
            11 => Form::Time(digits.min(6)),
            12 => Form::Datetime(digits.min(6)),
            7 => Form::Timestamp(digits.min(6)),
            245 => Form::Json(4),
            242 => Form::Opaque("vector", 4),
            255 => Form::Opaque("geometry", 4),
            6 | 15 | 247 | 248 | 253 | 254 => string(Size::Varying(length))?,
            249..=252 => string(Size::Large(4))?,
            _ => {
                let cause = format!("column {name} of {table} has a type that is not known (number {kind})");
                return Err(Error::stop(cause, "poll a `query` that casts the column, or leaves it out"));
            }
        };
        Ok(types::Field { name, declared: Some(declared::of_type(&form.declared())), form })
    }
}

impl Polled {
    /// The order of the key, and the index that it needs. Only these character sets have a character for all their bytes.
    fn key_order(&mut self, described: &TableDescription) -> Result<(Vec<usize>, Option<String>)> {
        const WHOLE: [&str; 6] = ["utf8mb4", "utf8mb3", "utf8", "ascii", "latin1", "binary"];
        let (places, mut has_strings) = (Vec::from_iter(described.order.iter().map(|(place, _)| *place)), false);
        for key in key_order::keys(described) {
            match &key.form {
                Form::String { charset, .. } if WHOLE.contains(&&*charset.name) => has_strings = true,
                Form::String { .. } | Form::Choice(_) | Form::Opaque(..) => return Ok((Vec::new(), None)),
                _ => {}
            }
        }
        if !has_strings {
            return Ok((places, None));
        }
        let index = agreeing_index(described, &mut self.catalog.connection)?;
        Ok(index.map(|name| (places, Some(format!("FORCE INDEX ({})", identifier(&name))))).unwrap_or_default())
    }

    fn describe_table(&mut self, described: TableDescription, from: String) -> Result<Relation> {
        const PLACE_IN_INDEX: usize = 3;
        const COLUMN: usize = 4;
        let (key_order, key_hint) = self.key_order(&described)?;
        let indexes = self.catalog.connection.query(&format!("SHOW INDEX FROM {from}"))?;
        let known = |own: &types::Field| Field {
            is_nullable: own.declared.as_ref().map(|declared| !declared.required),
            is_indexed: Some(
                indexes.iter().any(|part| (part.text(PLACE_IN_INDEX), part.text(COLUMN)) == ("1", &own.name)),
            ),
            ..field(own)
        };
        let TableDescription { table, fields: own, estimated_rows, .. } = described;
        let fields = own.iter().map(known).collect();
        self.fields.insert(table.name.clone(), own);
        Ok(Relation { table, fields, from, key_order, key_hint, compares_rows: false, id: 0, estimated_rows })
    }
}

fn field(own: &types::Field) -> Field {
    let digits = if let Form::Datetime(digits) | Form::Timestamp(digits) = own.form { digits.min(6) } else { 0 };
    let tick = Duration::from_micros(10_u64.pow(6 - u32::from(digits)));
    Field { selected: value::selection(own), tick, ..Field::named(identifier(&own.name)) }
}

impl poll::Connection for Polled {
    fn source(&self) -> SourceId {
        let database = self.server.address.database.clone().unwrap_or_else(|| "*".into());
        SourceId { system: self.server.flavor.name().into(), database, ..SourceId::default() }
    }

    fn list(&mut self) -> Result<Vec<Listed>> {
        let only = self.only.as_ref().map_or("true".into(), |name| format!("TABLE_SCHEMA = {}", literal(name)));
        let rows = self.catalog.connection.query(&format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES
             WHERE TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED', 'VIEW') AND {only} AND TABLE_SCHEMA NOT IN ('{}')",
            SERVERS_OWN.join("', '")
        ))?;
        let listed = rows.iter().map(|row| {
            let name = table_name(row.text(0), row.text(1), self.catalog.connection.folds_names);
            // The copy that a tool makes to alter a table is polled, like a view, only if it is named.
            Listed { is_view: row.text(2) == "VIEW" || is_shadow(&name), name }
        });
        Ok(listed.collect())
    }

    fn describe(&mut self, name: &TableName, query: Option<&str>) -> Result<Option<Relation>> {
        const NO_SUCH_TABLE: u16 = 1146;
        let (from, mut announced) =
            (query.map_or_else(|| sql::table(name), |it| format!("({it}\n) AS polled")), Vec::new());
        let column = |definition: Fields<'_>| Announced::read(definition).map(|column| announced.push(column));
        match self.catalog.connection.answer_to(&format!("SELECT * FROM {from} LIMIT 0"), column, |_| Ok(()))? {
            Err(refusal) if query.is_some() && matches!(refusal.code, NO_SUCH_TABLE | 1046 | 1054 | 1060 | 1064) => {
                return Err(Error::from(refusal).with_fix("correct the `query` of its [[table]] block"));
            }
            outcome => {
                if unless_unavailable(outcome)?.is_none() {
                    return Ok(None);
                }
            }
        }
        let described = if query.is_none() { self.catalog.describe_one(name)? } else { None };
        // What keeps a table out of the binlog does not keep it from being read.
        if let Some(described) = described.filter(|it| it.obstacle.is_none()) {
            return self.describe_table(described, from).map(Some);
        }
        let own = announced.into_iter().map(|it| it.field(name, &mut self.catalog)).collect::<Result<Vec<_>>>()?;
        let (table, fields) = (types::table(name, own.iter(), &[]), own.iter().map(field).collect());
        self.fields.insert(name.clone(), own);
        let (key_order, key_hint) = (Vec::new(), None);
        Ok(Some(Relation {
            table,
            fields,
            from,
            key_order,
            key_hint,
            compares_rows: false,
            id: 0,
            estimated_rows: None,
        }))
    }

    fn constant(&self, relation: &Relation, column: usize, text: &str) -> String {
        let own = self.fields.get(&relation.table.name).and_then(|fields| fields.get(column));
        own.map_or("NULL".into(), |own| value::constant(&own.form, text))
    }

    fn read(&mut self, relation: &Relation, sql: &str, deliver: &mut dyn FnMut(Rows) -> Result<()>) -> Result<bool> {
        let Some(fields) = self.fields.get(&relation.table.name) else { return Ok(false) };
        let (mut rows, mut misfit) = (Rows::default(), None);
        let outcome = self.catalog.connection.scan(sql, |row| {
            misfit = misfit.take().or_else(|| chunks::push(&mut rows, fields, row).err());
            if rows.is_full() && misfit.is_none() { deliver(std::mem::take(&mut rows)) } else { Ok(()) }
        })?;
        misfit.map_or(Ok(()), Err)?;
        unless_unavailable(outcome)?.map_or(Ok(false), |()| deliver(rows).map(|()| true))
    }

    fn clock(&mut self) -> Result<Clock> {
        let offset = |at: &str| format!("TIMESTAMPDIFF(SECOND, {at}, CONVERT_TZ({at}, '+00:00', @@global.time_zone))");
        let row = self.catalog.connection.row(&format!(
            "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', NOW(6)), {}, {}, {}",
            offset("NOW()"),
            offset("NOW() - INTERVAL 1 HOUR"),
            offset("NOW() + INTERVAL 1 HOUR")
        ))?;
        let offset = |column| Offset::from_seconds(row.get(column)?).map_err(|_| malformed());
        let now = Timestamp::from_microsecond(row.get(0)?).map_err(|_| malformed())?;
        Ok(Clock { now, offset: offset(1)?, offset_an_hour_ago: offset(2)?, offset_in_an_hour: offset(3)? })
    }

    /// Each server of a group that takes writes on all of them counts on from its own last id.
    fn disorder(&mut self, relation: &Relation, column: usize) -> Result<Option<Error>> {
        let step: u64 = self.catalog.connection.row("SELECT @@global.auto_increment_increment")?.get(0)?;
        let (table, column) = (&relation.table.name, &relation.table.columns[column].name);
        let cause = format!(
            "auto_increment_increment is {step}: if several servers write {table}, its {column:?} comes out of order, \
             and polls miss rows"
        );
        Ok((step > 1).then(|| Error::stop(cause, "poll by `timestamp`, or write to one server only")))
    }

    fn grants(&mut self, tables: &[TableName]) -> Result<Vec<String>> {
        let account = self.catalog.connection.account()?;
        let database = self.server.address.database.iter().filter(|_| tables.is_empty());
        let objects = tables.iter().map(sql::table).chain(database.map(|name| format!("{}.*", identifier(name))));
        Ok(objects.map(|object| format!("GRANT SELECT ON {object} TO {account};")).collect())
    }

    fn count(&mut self, relation: &Relation) -> Result<Option<u64>> {
        full_scan::count(&mut self.catalog, &relation.table.name)
    }

    fn write_counters(&mut self) -> Result<BTreeMap<TableName, WriteCounter>> {
        full_scan::write_counters(&mut self.catalog)
    }

    fn is_locked(&mut self) -> Result<bool> {
        let held = format!("SELECT IS_USED_LOCK({})", literal(&self.server.application));
        Ok(self.catalog.connection.row(&held)?.flag(0))
    }
}
