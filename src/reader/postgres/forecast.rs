//! PostgreSQL's part of `check --migration`. It foretells what `table_diff` would find at the next catalog scan.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::catalog::{Catalog, KEY_INDEX};
use super::pgoutput::RelationColumn;
use super::retention::is_named_like_partition;
use super::server::Server;
use super::{session, types};
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::database::postgres::sql::{self, identifier, literal};
use crate::error::Result;
use crate::model::{Column, ColumnType, Declared, OutlineColumn, SourceType, TableName};
use crate::reader::ddl::{self, Alteration, Clause, Context, Simulation, Step, Token, Words};

/// Making, altering or dropping these changes no row and no column, unless it cascades.
const OTHER_OBJECTS: &str =
    "VIEW MATERIALIZED RECURSIVE FUNCTION PROCEDURE AGGREGATE TRIGGER SEQUENCE STATISTICS ROLE USER GROUP";
const HARMLESS: &str =
    "BEGIN START COMMIT END SAVEPOINT RELEASE LOCK GRANT COMMENT ANALYZE REINDEX REFRESH SHOW RESET SET";
const VARCHAR: u32 = 1043;
const NUMERIC: u32 = 1700;

struct Forecast<'a> {
    settings: &'a Settings,
    catalog: Catalog,
    /// The first schema of the script's `search_path`.
    schema: String,
    /// The index that gives a table its key, and so the constraint of that name.
    keys: BTreeSet<(TableName, String)>,
    /// The enums that the script has made.
    enums: BTreeSet<TableName>,
    /// The names that the script's tables have lost.
    dropped_columns: BTreeSet<(TableName, String)>,
}

pub fn simulation<'a>(settings: &'a Settings, cancel: &Cancel) -> Result<Simulation<'a>> {
    let tables = session::describe(settings, cancel)?.into_iter().map(|table| (table.name.clone(), table)).collect();
    let (mut known, mut keys) = (ddl::Catalog { tables, ..ddl::Catalog::default() }, BTreeSet::new());
    let (_, mut connection) = Server::choose(settings, cancel)?;
    for row in connection.query(&format!(
        "SELECT n.nspname, c.relname, rn.nspname, r.relname, (SELECT relname FROM ({KEY_INDEX}) i JOIN pg_class k ON k.oid = i.indexrelid)
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_class r ON c.relispartition AND r.oid = pg_partition_root(c.oid)
        LEFT JOIN pg_namespace rn ON rn.oid = r.relnamespace WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')"
    ))? {
        let name = TableName::new(row.get::<String>(0)?, row.get::<String>(1)?);
        let root = row.optional::<String>(2)?.zip(row.optional::<String>(3)?).map(|(schema, table)| TableName::new(schema, table));
        match known.tables.contains_key(&name) {
            true => keys.extend(row.optional(4)?.map(|index| (name, index))),
            false => _ = known.others.insert(name, root),
        }
    }
    let (catalog, (enums, dropped_columns)) = (Catalog::new(connection, settings), Default::default());
    Ok(Simulation::new(
        Box::new(Forecast { settings, catalog, schema: "public".into(), keys, enums, dropped_columns }),
        known,
    ))
}

impl ddl::Server for Forecast<'_> {
    fn context(&self) -> Context<'_> {
        Context { database: &self.schema, is_postgres: true, ..Context::default() }
    }

    fn chooses(&self, table: &TableName, catalog: &ddl::Catalog) -> bool {
        let is_loose = |parent: &TableName| is_named_like_partition(table, parent) && self.settings.retains(parent);
        self.settings.reader.matches(table) && !catalog.tables.keys().any(is_loose)
    }

    /// The script's text reaches the server only as the argument of a function that looks a type up.
    fn column(&mut self, own: &OutlineColumn) -> Result<Option<Column>> {
        let written = &own.sql_type;
        for name in [written.clone(), format!("{}.{written}", identifier(&self.schema))] {
            let rows = self.catalog.connection.try_query(&format!(
                "SELECT oid, CASE WHEN typoutput = 'array_out'::regproc THEN typelem ELSE oid END FROM pg_type WHERE oid = to_regtype({})",
                literal(&name)
            ))?;
            if let Some(row) = rows.unwrap_or_default().first() {
                let modifier = modifier(row.get(1)?, written);
                let column =
                    RelationColumn { name: own.name.clone(), in_identity: false, type_id: row.get(0)?, modifier };
                return Ok(self
                    .catalog
                    .assemble_polled((0, &TableName::new("", "")), vec![column], &[])?
                    .columns
                    .pop());
            }
        }
        let tokens = ddl::split(written, &self.context());
        let mut words = Words { rest: &tokens, context: self.context() };
        Ok(words.table().filter(|name| words.is_at_end() && self.enums.contains(name)).map(|name| Column {
            name: own.name.clone(),
            kind: ColumnType::Text,
            source_type: SourceType { name: sql::readable(&name), id: 0, modifier: -1 },
            in_identity: false,
            declared: Some(Arc::new(Declared { type_name: "enum".into(), modifier: -1, ..Declared::default() })),
            former_names: Vec::new(),
        }))
    }

    fn logs_generated(&self) -> bool {
        self.catalog.connection.version >= 18
    }

    fn is_key(&self, table: &TableName, constraint: &str) -> bool {
        self.keys.contains(&(table.clone(), constraint.into())) || constraint == format!("{}_pkey", table.table)
    }

    fn altered(&mut self, alteration: &Alteration<'_>, catalog: &mut ddl::Catalog) -> Vec<Step> {
        let Alteration { before, after, clauses, outline, .. } = *alteration;
        let (table, mut steps) = (&before.name, Vec::new());
        let suspect = |cause: String| Step::Suspect(table.clone(), cause);
        let gone =
            before.columns.iter().filter(|old| outline.columns.iter().all(|own| own.was.as_ref() != Some(&old.name)));
        self.dropped_columns.extend(gone.map(|old| (table.clone(), old.name.clone())));
        for (own, new) in after.columns.iter().filter_map(|new| Some((outline.column(&new.name)?, new))) {
            let name = &own.name;
            let has_using = clauses.iter().any(|it| matches!(it, Clause::Retype(column, _, true) if column == name));
            steps.extend(match before.columns.iter().find(|old| Some(&old.name) == own.was.as_ref()) {
                Some(old) if old.name != *name => {
                    self.dropped_columns.insert((table.clone(), old.name.clone()));
                    Some(suspect(format!("column {} is renamed", old.name)))
                }
                Some(old) if has_using || !keeps_values(old, new) => {
                    Some(suspect(format!("the values of column {name} are rewritten")))
                }
                Some(_) => None,
                None if own.default.is_some() || own.is_counter || own.is_generated => {
                    Some(suspect(format!("column {name} is added with values")))
                }
                None if self.dropped_columns.contains(&(table.clone(), name.clone())) => {
                    Some(suspect(format!("column {name} is dropped and added again")))
                }
                None if new.declared.as_ref().is_some_and(|it| it.is_domain) => {
                    Some(Step::Unknown(format!("{table}: the domain of column {name} may give it values")))
                }
                None => None,
            });
        }
        for clause in clauses {
            match clause {
                Clause::AddKey(_) | Clause::DropKey => steps.push(suspect("its key is replaced".into())),
                Clause::Identity(how) if how == "nothing" => {
                    steps.push(Step::Unpublished(table.clone(), "it has no replica identity"))
                }
                Clause::Identity(how) if how == "using" => {
                    steps.push(Step::Unknown(format!("{table}: that index becomes its key")))
                }
                Clause::Attach(partition) => {
                    steps.extend((!catalog.empty.contains(partition)).then(|| Step::Attached(table.clone())));
                    steps.extend(catalog.tables.remove(partition).map(|_| Step::Dropped(partition.clone())));
                    catalog.others.insert(partition.clone(), Some(table.clone()));
                }
                Clause::Detach(partition) => {
                    steps.push(Step::Retired(table.clone()));
                    catalog.others.insert(partition.clone(), None);
                    if self.chooses(partition, catalog) {
                        let own = Arc::new(crate::model::Table { name: partition.clone(), ..after.clone() });
                        catalog.others.remove(partition);
                        catalog.tables.insert(partition.clone(), own.clone());
                        let (heir, from) = (partition.clone(), table.clone());
                        steps.extend([
                            Step::Inherits { heir, from, how: "has detached its partition" },
                            Step::Created(own, true),
                        ]);
                    }
                }
                _ => {}
            }
        }
        steps
    }

    fn other(&mut self, _: &str, mut words: Words<'_>, catalog: &mut ddl::Catalog) -> Vec<Step> {
        if words.starts_with_any("SET RESET") && words.has("search_path SCHEMA") {
            let value = words.after("search_path").or(words.after("SCHEMA")).map(|mut value| {
                let _ = value.take("TO") || value.take_sign('=');
                value
            });
            self.schema = match value.and_then(|value| value.rest.first()) {
                Some(Token::Text(text)) => text.trim_matches('\'').into(),
                Some(token) if !token.is("DEFAULT") => value.and_then(|mut value| value.column()).unwrap_or_default(),
                _ => "public".into(),
            };
            return Vec::new();
        } else if words.take_sign('\\') {
            return if words.take_any("set echo timing restrict unrestrict") {
                Vec::new()
            } else {
                Step::unknown("it is a command of psql's")
            };
        } else if words.starts_with_any(HARMLESS) || (words.take("VACUUM") && !words.has("FULL")) {
            return Vec::new();
        } else if words.starts_with_any("DO CALL SELECT WITH") {
            return Step::unknown("what it runs is not looked into");
        } else if words.take("ALTER TYPE") {
            return self
                .enum_change(words, catalog)
                .unwrap_or_else(|| Step::unknown("it may change the values of the type's columns"));
        }
        let (creates, drops) = (words.take("CREATE"), words.take("DROP"));
        if drops && words.has("CASCADE") {
            return Step::unknown("CASCADE may drop tables and columns");
        }
        words.take("OR REPLACE");
        words.take_any("UNIQUE CONSTRAINT TEMP TEMPORARY");
        let is_harmless = if creates && words.take("TYPE") {
            self.enums.extend(words.table().filter(|_| words.take("AS ENUM")));
            true
        } else if drops && words.take("INDEX") {
            !words
                .rest
                .iter()
                .filter_map(Token::name)
                .any(|name| self.keys.iter().any(|(_, index)| index.eq_ignore_ascii_case(name)))
        } else if creates || drops {
            words.take_any(OTHER_OBJECTS)
                || words.take_any("INDEX TYPE DOMAIN EXTENSION")
                || (words.take("SCHEMA") && !words.has("TABLE"))
        } else {
            words.take("ALTER")
                && (words.take_any(OTHER_OBJECTS) || words.take("INDEX") || words.take("DEFAULT PRIVILEGES"))
        };
        if is_harmless { Vec::new() } else { Step::unknown("it is not among the statements that are known") }
    }
}

impl Forecast<'_> {
    fn enum_change(&self, mut words: Words<'_>, catalog: &mut ddl::Catalog) -> Option<Vec<Step>> {
        let (name, adds) = (sql::readable(&words.table()?), words.take("ADD VALUE"));
        (adds || words.take("RENAME VALUE")).then_some(())?;
        let (label, mut steps) = (words.rest.iter().rfind(|token| matches!(token, Token::Text(_))), Vec::new());
        let Some(Token::Text(label)) = label else { return None };
        let is_of_it = |column: &Column| {
            let base = column.declared.as_ref().and_then(|declared| declared.base_type.as_ref());
            base.unwrap_or(&column.source_type.name).trim_end_matches("[]") == name
        };
        for table in catalog.tables.values_mut().filter(|table| table.columns.iter().any(is_of_it)) {
            let before = table.clone();
            let columns = Arc::make_mut(table).columns.iter_mut().filter(|column| is_of_it(column));
            // Only that the labels differ matters here.
            columns
                .flat_map(|column| &mut column.declared)
                .for_each(|it| Arc::make_mut(it).labels.push((*label).into()));
            steps.push(Step::Changed(before, table.clone()));
            steps.extend((!adds).then(|| Step::Suspect(table.name.clone(), "an enum label is renamed".into())));
        }
        Some(steps)
    }
}

/// As the server packs the numbers in a type's brackets.
fn modifier(element: u32, written: &str) -> i32 {
    let inside = written.split_once('(').and_then(|(_, rest)| rest.split_once(')')).map_or("", |(inside, _)| inside);
    let numbers: Vec<i32> =
        inside.split(',').map_while(|number| number.trim().parse::<i16>().ok().map(i32::from)).collect();
    match (element, &numbers[..]) {
        (NUMERIC, [precision, rest @ ..]) => (precision << 16 | rest.first().map_or(0, |scale| scale & 0x7ff)) + 4,
        (1042, []) if !written.starts_with("bpchar") => 5,
        (VARCHAR | 1042, _) => inside.trim().parse::<i32>().map_or(-1, |length| length.saturating_add(4)),
        (1083 | 1114 | 1184 | 1266 | 1560 | 1562, [number]) => *number,
        _ => -1,
    }
}

/// The server keeps a table's files if no stored value needs a look.
fn keeps_values(old: &Column, new: &Column) -> bool {
    let (old, new) = (&old.source_type, &new.source_type);
    let is_wider = new.modifier == -1 || (old.id == new.id && old.modifier != -1 && new.modifier >= old.modifier);
    old == new || (types::publish_alike((old.id, old.modifier), (new.id, new.modifier)) && is_wider)
}
