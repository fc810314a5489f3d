//! Reads which tables there are, whether each can be published safely, and whether it is. It takes no table's lock.

mod tables_query;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::inheritance::{self, Child};
use super::partitions;
use super::retention::is_named_like_partition;
use super::slot::READABLE_END;
use super::user_types::UserTypes;
use crate::config::{Operation, Pattern, Settings};
use crate::database::postgres::connection::Connection;
use crate::database::postgres::sql::literal;
use crate::error::{Error, Result};
use crate::model::{Lsn, Storage, TableName};

/// In the order of `pg_publication`'s columns.
const KINDS: [(Operation, &str); 4] = [
    (Operation::Insert, "inserts"),
    (Operation::Update, "updates"),
    (Operation::Delete, "deletes"),
    (Operation::Truncate, "truncates"),
];

#[derive(Clone, Debug)]
pub struct CatalogScan {
    /// The catalog scan saw all that the log holds up to here.
    pub since: Lsn,
    /// The log up to here holds all that the catalog scan saw.
    pub at: Lsn,
    /// None if it does not exist.
    pub main: Option<Publication>,
    /// The second publication, for tables without a replica identity.
    pub inserts: Option<Publication>,
    /// The tables that match the settings or are listed in one of the publications. Partitions are not among them.
    pub tables: Vec<ScannedTable>,
    /// The ids of all tables, matching or not.
    pub ids: BTreeSet<u32>,
    pub(super) types: Arc<UserTypes>,
    pub(super) children: Vec<Child>,
    /// The partitioned tables that a rule for one of their partitions misses.
    pub missed_rules: Vec<(TableName, Error)>,
    /// The patterns of `reader.exclude` that match no table.
    pub idle_exclusions: Vec<Pattern>,
    /// The tables that are taken for partitions before their attaching or after their detaching, each with its parent.
    pub loose_partitions: Vec<(TableName, TableName)>,
    /// A table is to be added to a publication as soon as it is no longer locked. The watcher sets this.
    pub awaits_table: bool,
}

#[derive(Clone, Debug)]
pub struct Publication {
    pub name: String,
    /// Made by this publisher, which may therefore alter and drop it.
    pub ours: bool,
    pub via_root: bool,
    /// The server could publish stored generated columns, and this does not. An upgrade to version 18 leaves it so.
    pub omits_generated: bool,
    /// The kinds of change that it does not publish, and that some table does not `skip`.
    pub left_out: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    Main,
    Inserts,
}

#[derive(Clone, Debug)]
pub struct ScannedTable {
    pub name: TableName,
    pub matches: bool,
    pub member: Option<Member>,
    /// The publication names it, beside any schema or all tables that it takes in.
    pub listed: bool,
    /// Only the owner may add a table to a publication.
    pub owned: bool,
    pub readable: bool,
    pub logged: bool,
    pub partitioned: bool,
    /// The table or partition whose updates and deletes would fail, or carry no key, if they were published.
    pub unfit: Option<Unfit>,
    pub key: Vec<String>,
    pub storage: Storage,
    /// The partitions that were made as such, and so began empty.
    pub born_here: BTreeSet<u32>,
    /// The partitions that were attached without a row. The watcher fills this in.
    pub empty: BTreeSet<u32>,
    /// Its dropped partitions are retention.
    pub retains: bool,
    /// The partitions that are being detached concurrently. The watcher fills this in.
    pub leaving: BTreeSet<u32>,
    /// If it `retains`: the conditions of the partitions that may have been attached with rows. The watcher fills this in.
    pub conditions: BTreeMap<u32, String>,
    /// For each partition, the transaction that last wrote its row in the catalog, as giving it a new file does.
    pub file_versions: BTreeMap<u32, u64>,
    /// The columns that older rows get a default for.
    pub defaults: BTreeSet<String>,
    /// Partitions that a publication lists by themselves, so that their changes do not come under this name.
    pub listed_partitions: bool,
}

#[derive(Clone, Debug, serde::Deserialize)]
pub struct Unfit {
    /// As SQL.
    pub table: String,
    /// Its identity takes in a generated column that the log does not carry.
    pub generated: bool,
}

pub fn inserts_publication(settings: &Settings) -> String {
    format!("{}_inserts", settings.reader.publication)
}

/// The comment that marks a publication as made by this publisher.
pub fn mark(settings: &Settings) -> String {
    format!("Kept by cdcPublisher {}", settings.name)
}

impl CatalogScan {
    pub fn take(connection: &mut Connection, settings: &Settings) -> Result<Self> {
        let log_end = |connection: &mut Connection| connection.row(&format!("SELECT {READABLE_END}"))?.get(0);
        let since = log_end(connection)?;
        let mut main = publication(connection, settings, &settings.reader.publication)?;
        let inserts = publication(connection, settings, &inserts_publication(settings))?;
        let (mut tables, mut ids, mut names) = (Vec::new(), BTreeSet::new(), Vec::new());
        connection.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        let types = Arc::new(UserTypes::read(connection)?);
        for row in connection.query(&(tables_query::statement(connection.version, settings) + "; COMMIT"))? {
            let (id, name) = tables_query::id_and_name(&row)?;
            ids.insert(id);
            names.push(name);
            tables.extend(tables_query::table(&row, &types, settings)?);
        }
        let idle_exclusions = settings.reader.exclude.unmatched(&names).into_iter().cloned().collect();
        let loose_partitions = take_out_loose_partitions(&mut tables, settings);
        // Debezium makes its publication without the kinds that it skips.
        let is_skipped = |&(operation, _): &(Operation, _)| {
            tables
                .iter()
                .filter(|table| table.matches)
                .all(|table| settings.table(&table.name).skip.contains(&operation))
        };
        if let Some(main) = &mut main {
            main.left_out.retain(|name| !KINDS.iter().filter(|(_, kind)| kind == name).any(is_skipped));
        }
        let missed_rules = partitions::missed_rules(connection, settings)?;
        let (children, at) = (inheritance::children(connection)?, log_end(connection)?);
        let awaits_table = false;
        Ok(Self {
            since,
            at,
            main,
            inserts,
            tables,
            ids,
            types,
            children,
            missed_rules,
            idle_exclusions,
            loose_partitions,
            awaits_table,
        })
    }

    /// Whether a table can be truncated unseen, although its settings do not skip truncates.
    pub fn misses_truncates(&self) -> bool {
        self.main.as_ref().is_some_and(|main| main.left_out.iter().any(|kind| kind == "truncates"))
    }
}

/// Otherwise each day's partition would get a topic of its own, and be copied to that when it is detached.
fn take_out_loose_partitions(tables: &mut Vec<ScannedTable>, settings: &Settings) -> Vec<(TableName, TableName)> {
    let parents: Vec<_> = tables.iter().filter(|table| table.retains).map(|table| table.name.clone()).collect();
    let mut loose = Vec::new();
    tables.retain_mut(|table| {
        let is_named = || settings.reader.tables.names(&table.name);
        let parent = parents.iter().find(|parent| is_named_like_partition(&table.name, parent));
        if let Some(parent) = parent.filter(|_| table.matches && !is_named()) {
            loose.push((table.name.clone(), parent.clone()));
            table.matches = false;
        }
        table.matches || table.member.is_some()
    });
    loose
}

fn publication(connection: &mut Connection, settings: &Settings, name: &str) -> Result<Option<Publication>> {
    let rows = connection.query(&format!(
        "SELECT obj_description(oid, 'pg_publication') = {} AND pg_has_role(pubowner, 'USAGE'), pubviaroot,
                pubinsert, pubupdate, pubdelete, pubtruncate, to_jsonb(p)->>'pubgencols' = 'n'
         FROM pg_publication p WHERE pubname = {}",
        literal(&mark(settings)),
        literal(name)
    ))?;
    Ok(rows.first().map(|row| Publication {
        name: name.into(),
        ours: row.flag(0),
        via_root: row.flag(1),
        omits_generated: row.flag(6),
        left_out: (2..).zip(KINDS).filter(|&(column, _)| !row.flag(column)).map(|(_, (_, kind))| kind.into()).collect(),
    }))
}
