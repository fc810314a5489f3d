//! What a target keeps in its own database, and commits with the rows. These tables are a stored format.
//!
//! Several targets share the tables. Each row begins with its target's name.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Destination, Entry, Session, Traits, Write, fold};
use crate::config::TargetMode;
use crate::error::{Error, Result};
use crate::model::{
    Cell, ColumnShape, Dialect, Offsets, Origin, Position, Progress, Received, Row, Stamp, TableName, TableShape,
    bytes_text,
};

pub const VERSION: u32 = 1;
pub const REJECTED: &str = "cdc_rejected";
pub const WARNINGS: &str = "cdc_warnings";
pub const OFFSETS: &str = "cdc_offsets";
const TARGETS: &str = "cdc_targets";
const TABLES: &str = "cdc_tables";

const NAME: &str = "character varying(40)";
const TOPIC: &str = "character varying(249)";
const SUBJECT: &str = "character varying(300)";
const MOMENT: &str = "timestamp with time zone";

/// Each with the number of columns in its key, which are the first. `cdc_targets` comes last, so that it shows that all are there.
type Layout = (&'static str, usize, &'static [(&'static str, &'static str)]);
const LAYOUTS: [Layout; 5] = [
    (
        OFFSETS,
        3,
        &[
            ("target", NAME),
            ("topic", TOPIC),
            ("partition_id", "integer"),
            ("next_offset", "bigint"),
            ("position", "text"),
            ("topic_id", "text"),
        ],
    ),
    (TABLES, 2, &[("target", NAME), ("table_name", SUBJECT), ("state", "text")]),
    (WARNINGS, 2, &[("target", NAME), ("subject", SUBJECT), ("cause", "text"), ("raised_at", MOMENT)]),
    (
        REJECTED,
        4,
        &[
            ("target", NAME),
            ("topic", TOPIC),
            ("partition_id", "integer"),
            ("offset", "bigint"),
            ("position", "text"),
            ("cause", "text"),
            ("key", "bytea"),
            ("data", "bytea"),
            ("rejected_at", MOMENT),
        ],
    ),
    (TARGETS, 1, &[("target", NAME), ("version", "integer"), ("state", "text")]),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetState {
    /// `consumer.topics`, for the other targets of this database to see.
    pub topics: Vec<String>,
    /// What `checkpoint skip` has named.
    pub skip: BTreeSet<String>,
    /// When it had last read all that there was. It is written about once a minute.
    pub caught_up_at: Option<Timestamp>,
}

/// What is remembered of one of the target's tables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableRecord {
    pub table: TableName,
    pub mode: TargetMode,
    /// The latest shape of its messages.
    pub source: TableShape,
    pub topics: BTreeSet<String>,
    /// The target has made the table itself.
    pub is_own: bool,
    pub columns: Vec<Kept>,
    /// Where `source` began. An earlier message does not alter the table.
    #[serde(default)]
    pub since: Option<Position>,
    /// That of the last truncate, which every partition repeats.
    #[serde(default)]
    pub truncated: Option<Position>,
    /// Digests of the keys that an update has not found. A snapshot may still bring their rows.
    #[serde(default)]
    pub missing: BTreeSet<u64>,
    /// Set while DDL is under way that is no part of a transaction, and must not be repeated.
    #[serde(default)]
    pub intent: Option<Intent>,
}

impl TableRecord {
    pub fn new(table: TableName, mode: TargetMode, source: TableShape) -> Self {
        let (topics, columns, missing) = Default::default();
        Self {
            table,
            mode,
            source,
            topics,
            is_own: false,
            columns,
            since: None,
            truncated: None,
            missing,
            intent: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// Under its name in the target.
    pub column: ColumnShape,
    #[serde(default)]
    pub is_dropped: bool,
}

/// If the table still has the columns `before`, the DDL has not been run, and the record's columns are still `columns`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub before: Vec<String>,
    pub columns: Vec<Kept>,
}

pub struct Store {
    target: String,
    pub schema: String,
    tables: BTreeMap<&'static str, Rc<Destination>>,
}

pub fn is_own_table(name: &str) -> bool {
    LAYOUTS.iter().any(|(own, ..)| *own == name)
}

fn damaged(table: &str) -> Error {
    Error::stop(
        format!("the target's own table {table} is damaged"),
        "put it back from a backup, or begin anew with `cdcPublisher teardown`",
    )
}

fn parse<T: DeserializeOwned>(row: &Row, place: usize, table: &str) -> Result<T> {
    row.get(place).text().and_then(|text| serde_json::from_str(text).ok()).ok_or_else(|| damaged(table))
}

fn text(row: &Row, place: usize) -> String {
    row.get(place).text().unwrap_or_default().into()
}

fn json(value: &impl Serialize) -> Option<String> {
    Some(serde_json::to_string(value).expect("the maps have keys that JSON takes"))
}

fn now() -> Option<String> {
    Some(Timestamp::now().strftime("%Y-%m-%d %H:%M:%S%.6f").to_string())
}

impl Store {
    /// None if no target has ever run in this database.
    pub fn open(session: &mut dyn Session, target: &str) -> Result<Option<Self>> {
        let Some(schema) = session.find_schema(TARGETS)? else { return Ok(None) };
        let mut tables = BTreeMap::new();
        for (name, key, columns) in LAYOUTS {
            let table = session.describe(&TableName::new(&schema, name))?;
            let table =
                table.filter(|table| table.names().iter().take(columns.len()).eq(columns.iter().map(|(name, _)| name)));
            tables.insert(name, Rc::new(Destination::new(table.ok_or_else(|| damaged(name))?, (0..key).collect())));
        }
        Ok(Some(Self { target: target.into(), schema, tables }))
    }

    pub fn open_or_create(session: &mut dyn Session, target: &str) -> Result<Self> {
        let schema = session.find_schema(TARGETS)?.unwrap_or_else(|| session.traits().default_schema.clone());
        for (name, key, columns) in LAYOUTS {
            let name = TableName::new(&schema, name);
            if session.describe(&name)?.is_none() {
                let columns: Vec<_> = columns.iter().map(|(name, sql_type)| ColumnShape::new(name, sql_type)).collect();
                let key = columns[..key].iter().map(|column| column.name.clone()).collect();
                let shape = TableShape { name, origin: Origin::Raw, dialect: Dialect::Postgres, columns, key };
                let types = session.column_types(&shape, false)?;
                session.create(&shape, &types)?;
            }
        }
        Self::open(session, target)?.ok_or_else(|| damaged(TARGETS))
    }

    /// Where a new store would be.
    pub fn first_table(traits: &Traits) -> TableName {
        TableName::new(&traits.default_schema, TARGETS)
    }

    fn own(&self, session: &dyn Session) -> String {
        session.equals("target", &self.target)
    }

    fn own_rows(&self, session: &mut dyn Session, table: &str, columns: &[usize]) -> Result<Vec<Row>> {
        let condition = self.own(session);
        self.rows(session, table, columns, &condition)
    }

    fn rows(&self, session: &mut dyn Session, table: &str, columns: &[usize], condition: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        session.scan(&self.tables[table].table, columns, condition, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    fn entry(&self, table: &str, values: &[Option<String>]) -> Entry {
        let cells = values.iter().map(|value| value.as_deref().map_or(Cell::Null, Cell::Text));
        Entry {
            to: self.tables[table].clone(),
            write: Write::Upsert([Cell::Text(&self.target)].into_iter().chain(cells).collect()),
        }
    }

    pub fn save(&self, session: &mut dyn Session, entries: &[Entry]) -> Result<()> {
        session.write(&fold::steps(entries.iter(), true))?.map(drop).map_err(|refusal| {
            Error::stop(
                format!("the database refuses a row of the target's own tables: {}", refusal.cause),
                "remove the constraint or the trigger that has been added to them",
            )
        })
    }

    /// Those of all targets of this database.
    pub fn states(&self, session: &mut dyn Session) -> Result<BTreeMap<String, TargetState>> {
        let mut states = BTreeMap::new();
        for row in self.rows(session, TARGETS, &[0, 1, 2], "1 = 1")? {
            match parse(&row, 1, TARGETS)? {
                VERSION => drop(states.insert(text(&row, 0), parse(&row, 2, TARGETS)?)),
                version if text(&row, 0) == self.target => {
                    return Err(Error::stop(
                        format!(
                            "the target's state has format version {version}, and this release reads version {VERSION}"
                        ),
                        "run the release of cdcPublisher that wrote it, or a later one",
                    ));
                }
                _ => {}
            }
        }
        Ok(states)
    }

    pub fn state(&self, session: &mut dyn Session) -> Result<Option<TargetState>> {
        Ok(self.states(session)?.remove(&self.target))
    }

    pub fn state_entry(&self, state: &TargetState) -> Entry {
        self.entry(TARGETS, &[json(&VERSION), json(state)])
    }

    pub fn offsets(&self, session: &mut dyn Session) -> Result<Offsets> {
        let entry = |row: Row| {
            let position = row.get(3).text().map(|text| text.parse().map_err(|_| damaged(OFFSETS))).transpose()?;
            let progress = Progress { next: parse(&row, 2, OFFSETS)?, position };
            Ok(((text(&row, 0), parse(&row, 1, OFFSETS)?), (progress, row.get(4).text().map(Into::into))))
        };
        self.own_rows(session, OFFSETS, &[1, 2, 3, 4, 5])?.into_iter().map(entry).collect()
    }

    pub fn offset_entry(
        &self,
        (topic, partition): (&str, i32),
        progress: Progress,
        topic_id: &Option<String>,
    ) -> Entry {
        let position = progress.position.map(|position| position.to_string());
        self.entry(OFFSETS, &[Some(topic.into()), json(&partition), json(&progress.next), position, topic_id.clone()])
    }

    pub fn records(&self, session: &mut dyn Session) -> Result<Vec<TableRecord>> {
        self.own_rows(session, TABLES, &[2])?.iter().map(|row| parse(row, 0, TABLES)).collect()
    }

    /// What other targets remember of the table, each with its name.
    pub fn others_records(&self, session: &mut dyn Session, table: &TableName) -> Result<Vec<(String, TableRecord)>> {
        let condition = format!("NOT {} AND {}", self.own(session), session.equals("table_name", &table.to_string()));
        let rows = self.rows(session, TABLES, &[0, 2], &condition)?;
        Ok(rows.iter().filter_map(|row| Some((text(row, 0), parse(row, 1, TABLES).ok()?))).collect())
    }

    pub fn record_entry(&self, record: &TableRecord) -> Entry {
        self.entry(TABLES, &[Some(record.table.to_string()), json(record)])
    }

    /// Has each table count as one that has never been written.
    pub fn forget_tables(&self, session: &mut dyn Session) -> Result<()> {
        self.delete(session, TABLES, "")
    }

    /// Why a table, or those of a topic, may differ from the source: the subject, the cause, and when it was raised.
    pub fn warnings(&self, session: &mut dyn Session) -> Result<Vec<[String; 3]>> {
        let rows = self.own_rows(session, WARNINGS, &[1, 2, 3])?;
        Ok(rows.iter().map(|row| [0, 1, 2].map(|place| text(row, place))).collect())
    }

    pub fn warning_entry(&self, subject: &str, cause: &str) -> Entry {
        self.entry(WARNINGS, &[Some(subject.into()), Some(cause.into()), now()])
    }

    /// With `raised_at`, a warning that has been raised again since stays.
    pub fn clear_warning(&self, session: &mut dyn Session, subject: &str, raised_at: Option<&str>) -> Result<()> {
        let same = raised_at.map(|at| format!(" AND {}", session.equals("raised_at", at))).unwrap_or_default();
        let condition = session.equals("subject", subject) + &same;
        self.delete(session, WARNINGS, &condition)
    }

    pub fn has_rejected(&self, session: &mut dyn Session) -> Result<bool> {
        let (table, condition) = self.rejected(session);
        session.has_rows(table, &condition)
    }

    /// The table of dead letters, and the condition for this target's.
    pub fn rejected(&self, session: &dyn Session) -> (&super::TargetTable, String) {
        (&self.tables[REJECTED].table, self.own(session))
    }

    pub fn rejected_entry(&self, stamp: &Stamp, cause: &str, message: Option<&Received>) -> Entry {
        let bytes = |part: fn(&Received) -> &Option<Box<[u8]>>| part(message?).as_deref().map(bytes_text);
        let place = [Some(stamp.partition.topic.clone()), json(&stamp.partition.number), json(&stamp.offset)];
        let (position, cause) = (stamp.position.map(|position| position.to_string()), Some(cause.replace('\0', " ")));
        self.entry(
            REJECTED,
            &[&place[..], &[position, cause, bytes(|it| &it.key), bytes(|it| &it.value), now()]].concat(),
        )
    }

    /// The statement that removes those of this target's rows that meet the condition.
    pub fn delete_sql(&self, session: &dyn Session, table: &str, condition: &str) -> String {
        let condition = if condition.is_empty() { String::new() } else { format!(" AND {condition}") };
        format!(
            "DELETE FROM {} WHERE {}{condition}",
            session.table_sql(&TableName::new(&self.schema, table)),
            self.own(session)
        )
    }

    pub fn delete(&self, session: &mut dyn Session, table: &str, condition: &str) -> Result<()> {
        session.execute(&self.delete_sql(session, table, condition))
    }

    /// Removes all that this target keeps but its dead letters, and then the tables that no target needs. Returns those.
    pub fn tear_down(self, session: &mut dyn Session) -> Result<Vec<TableName>> {
        session.begin()?;
        [OFFSETS, TABLES, WARNINGS, TARGETS].iter().try_for_each(|table| self.delete(session, table, ""))?;
        session.execute("COMMIT")?;
        let mut dropped = Vec::new();
        let is_last = !session.has_rows(&self.tables[TARGETS].table, "1 = 1")?;
        dropped.extend(session.resign(is_last)?);
        if is_last {
            let has_dead_letters = session.has_rows(&self.tables[REJECTED].table, "1 = 1")?;
            for (table, ..) in LAYOUTS.iter().rev().filter(|(table, ..)| *table != REJECTED || !has_dead_letters) {
                dropped.push(TableName::new(&self.schema, *table));
                session.execute(&format!("DROP TABLE {}", session.table_sql(&TableName::new(&self.schema, *table))))?;
            }
        }
        Ok(dropped)
    }
}
