//! MySQL's part of `check --migration`. A statement is read as the binlog's would be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::catalog::{Catalog, declared};
use super::catalog_scan::{CatalogScan, Scope, foreign_keys};
use super::effect::{ColumnChange, Effect, PARTITION_DROPPED};
use super::names::table_name;
use super::server::Server;
use super::statement::{self, Statement};
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::database::mysql::connection::Flavor;
use crate::error::Result;
use crate::model::{Column, ColumnType, Dialect, OutlineColumn, SourceType, SqlType, TableName};
use crate::reader::ddl::{self, Alteration, Clause, Context, Simulation, Step, Words};

struct Forecast {
    scope: Scope,
    database: String,
    is_mariadb: bool,
    folds_names: bool,
    /// By parent, the published tables whose foreign keys change their rows.
    children: BTreeMap<TableName, BTreeSet<TableName>>,
    /// The columns that the script has dropped, added or redefined, in lower case.
    touched: BTreeSet<(TableName, String)>,
    /// By table and column in lower case. That of a table itself is under the empty name.
    charsets: BTreeMap<(TableName, String), String>,
    counters: BTreeSet<(TableName, String)>,
    /// The tables whose key is a unique index, for want of a primary key.
    keyed_by_index: BTreeSet<TableName>,
}

pub fn simulation<'a>(settings: &Settings, cancel: &Cancel) -> Result<Simulation<'a>> {
    let (server, connection) = Server::choose(settings, cancel)?;
    let mut catalog = Catalog::new(&server, connection);
    let scan = CatalogScan::without_binlog(&mut catalog, &server, settings)?.require_matches(settings)?;
    let tables = scan.published().map(|described| (described.table.name.clone(), described.table.clone())).collect();
    let (mut known, connection) = (ddl::Catalog { tables, ..ddl::Catalog::default() }, &mut catalog.connection);
    let (is_mariadb, folds_names) = (connection.flavor == Flavor::Mariadb, connection.folds_names);
    let (mut charsets, mut counters) = (BTreeMap::new(), BTreeSet::new());
    let mut keyed_by_index: BTreeSet<TableName> = known.tables.keys().cloned().collect();
    for row in connection.query(
        "SELECT TABLE_SCHEMA, TABLE_NAME, '', TABLE_COLLATION, '' FROM information_schema.TABLES \
         UNION ALL SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, COLLATION_NAME, EXTRA FROM information_schema.COLUMNS",
    )? {
        let (table, column) = (table_name(row.text(0), row.text(1), folds_names), row.text(2).to_lowercase());
        if !known.tables.contains_key(&table) {
            known.others.insert(table, None);
        } else if row.text(4).contains("auto_increment") {
            counters.insert((table, column));
        } else if let Some((charset, _)) = row.text(3).split_once('_') {
            charsets.insert((table, column), charset.to_owned());
        }
    }
    let primary = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.STATISTICS WHERE INDEX_NAME = 'PRIMARY'";
    for row in connection.query(primary)? {
        keyed_by_index.remove(&table_name(row.text(0), row.text(1), folds_names));
    }
    let mut children = BTreeMap::<_, BTreeSet<_>>::new();
    for table in known.tables.keys() {
        for parent in foreign_keys(connection, table)?.into_iter().flatten().filter_map(|key| key.parent) {
            children.entry(parent).or_default().insert(table.clone());
        }
    }
    let (scope, database) = (Scope::new(&server, settings), server.address.database.clone().unwrap_or_default());
    let forecast = Forecast {
        scope,
        database,
        is_mariadb,
        folds_names,
        children,
        touched: BTreeSet::new(),
        charsets,
        counters,
        keyed_by_index,
    };
    Ok(Simulation::new(Box::new(forecast), known))
}

impl ddl::Server for Forecast {
    fn context(&self) -> Context<'_> {
        let Self { database, is_mariadb, folds_names, .. } = self;
        Context { database, is_mariadb: *is_mariadb, folds_names: *folds_names, ..Context::default() }
    }

    fn chooses(&self, table: &TableName, _: &ddl::Catalog) -> bool {
        self.scope.matches(table)
    }

    fn column(&mut self, own: &OutlineColumn) -> Result<Option<Column>> {
        let kind = match SqlType::parse(&own.sql_type, Dialect::Mysql) {
            SqlType::Integer { max, .. } if max > i128::from(i64::MAX) => {
                ColumnType::Decimal { precision: 20, scale: 0 }
            }
            SqlType::Integer { max, .. } if max <= i128::from(i32::MAX) => ColumnType::Int,
            SqlType::Year => ColumnType::Int,
            SqlType::Decimal(Some((precision @ ..=38, scale))) => {
                ColumnType::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            other => other.kind(),
        };
        Ok(Some(Column {
            name: own.name.clone(),
            kind,
            source_type: SourceType { name: own.sql_type.clone(), id: 0, modifier: -1 },
            in_identity: true,
            declared: Some(Arc::new(declared::of_type(&own.sql_type))),
            former_names: Vec::new(),
        }))
    }

    fn logs_generated(&self) -> bool {
        true
    }

    fn is_key(&self, _: &TableName, _: &str) -> bool {
        false
    }

    fn altered(&mut self, alteration: &Alteration<'_>, _: &mut ddl::Catalog) -> Vec<Step> {
        let Statement::Defines(effects) = statement::read(alteration.text, &self.context()) else {
            return Step::unknown("it is not understood");
        };
        let (mut steps, table) = (Vec::new(), &alteration.before.name);
        let moves_key =
            alteration.clauses.iter().any(|it| matches!(it, Clause::DropConstraint(_) | Clause::Redefine(..)));
        let has_no_primary_key = alteration.before.key.is_empty() || self.keyed_by_index.contains(table);
        let has_index_as_key = has_no_primary_key && !alteration.before.key.is_empty();
        if (has_index_as_key && moves_key) || (has_no_primary_key && alteration.text.to_lowercase().contains("unique"))
        {
            steps.extend(Step::unknown(format!("{table} has no primary key, so a unique index decides its key")));
        }
        for effect in effects {
            match effect {
                Effect::Altered(table, changes) => {
                    let causes = changes.iter().filter_map(|change| self.cause(change, alteration));
                    steps.extend(causes.map(|cause| Step::Suspect(table.clone(), cause)));
                }
                Effect::Suspect { table, cause: PARTITION_DROPPED, .. } => steps.push(Step::Retired(table)),
                Effect::Suspect { table, cause, .. } if self.scope.matches(&table) => {
                    steps.push(Step::Suspect(table, cause.into()))
                }
                Effect::Inherits { heir, from, how } if self.scope.matches(&heir) => {
                    steps.push(Step::Inherits { heir, from, how })
                }
                Effect::AllSuspect(cause) => {
                    steps.extend(Step::unknown(format!("every table becomes suspect: {cause}")))
                }
                Effect::References(key) => {
                    key.parent
                        .into_iter()
                        .for_each(|parent| _ = self.children.entry(parent).or_default().insert(key.child.clone()));
                }
                _ => {}
            }
        }
        steps
    }

    fn cascades(&self, table: &TableName) -> Vec<Step> {
        let cause = || format!("a change of {table} may cascade to it through a foreign key");
        self.children.get(table).into_iter().flatten().map(|child| Step::Suspect(child.clone(), cause())).collect()
    }

    fn other(&mut self, text: &str, mut words: Words<'_>, _: &mut ddl::Catalog) -> Vec<Step> {
        if words.take("USE") {
            self.database = words.column().unwrap_or_default();
            return Vec::new();
        } else if words.starts_with_any("SET")
            && words.has("sql_log_bin binlog_format binlog_row_image sql_mode STATEMENT")
        {
            return Step::unknown("it may change how statements are read or logged");
        } else if words.starts_with_any("SET START BEGIN COMMIT SAVEPOINT LOCK UNLOCK SHOW") {
            return Vec::new();
        } else if words.starts_with_any("CALL DO SELECT WITH PREPARE EXECUTE") {
            return Step::unknown("what it runs is not looked into");
        }
        match statement::read(text, &self.context()) {
            Statement::Defines(effects) if effects.is_empty() => Vec::new(),
            _ => Step::unknown("it is not among the statements that are known"),
        }
    }
}

impl Forecast {
    /// Why `Definition` would have the table suspect, if it would.
    fn cause(
        &mut self,
        change: &ColumnChange,
        Alteration { before, after, outline, .. }: &Alteration<'_>,
    ) -> Option<String> {
        let (ColumnChange::Added(name, _)
        | ColumnChange::Dropped(name)
        | ColumnChange::Redefined(name)
        | ColumnChange::Renamed(name, _)) = change;
        let is_first = self.touched.insert((before.name.clone(), name.to_lowercase()));
        let find = |columns: &[Column]| {
            columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase()).cloned()
        };
        let keeps_values = match change {
            ColumnChange::Added(..) => is_first,
            ColumnChange::Redefined(_) => {
                let (old, new) = find(&before.columns).zip(find(&after.columns))?;
                is_first && !self.is_rewritten(&before.name, outline.column(&new.name)?) && is_wider(&old, &new)
            }
            ColumnChange::Dropped(_) | ColumnChange::Renamed(..) => true,
        };
        (!keeps_values).then(|| format!("the values of column {name} may be rewritten"))
    }

    /// Whether the definition changes values in a way that the name of its type does not show.
    fn is_rewritten(&self, table: &TableName, new: &OutlineColumn) -> bool {
        let (column, written) = ((table.clone(), new.name.to_lowercase()), new.written.as_deref().unwrap_or_default());
        let charset = new.charset.as_ref().or(self.charsets.get(&(table.clone(), String::new())));
        let charsets = self.charsets.get(&column).zip(charset);
        charsets.is_some_and(|(was, is)| was != is && !(was.starts_with("utf8") && is.as_str() == "utf8mb4"))
            || (new.is_counter && !self.counters.contains(&column))
            || (matches!(new.sql_type.as_str(), "float" | "double") && written.contains([',', ' ']))
            || (new.sql_type.starts_with("decimal") && written.contains("unsigned"))
    }
}

fn is_wider(old: &Column, new: &Column) -> bool {
    let [was, is] = [old, new].map(|column| column.declared.as_deref().cloned().unwrap_or_default());
    let [from, to] = [old, new].map(|column| SqlType::parse(&column.source_type.name, Dialect::Mysql));
    (was.required || !is.required)
        && match (&from, &to) {
            (SqlType::Integer { .. }, SqlType::Integer { .. }) => {
                to.holds(&from) && old.is_wide_integer() == new.is_wide_integer()
            }
            (SqlType::Decimal(Some((_, was))), SqlType::Decimal(Some((_, is)))) => was == is && to.holds(&from),
            (SqlType::Text { is_padded: true, length: was }, SqlType::Text { is_padded: true, length: is }) => {
                is >= was
            }
            (SqlType::Text { is_padded: false, .. }, SqlType::Text { .. })
            | (SqlType::Binary { is_padded: false, .. }, SqlType::Binary { .. }) => to.holds(&from),
            _ => from == to && is.labels.starts_with(&was.labels),
        }
}
