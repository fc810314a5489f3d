//! What a logged statement means for the transaction, and for the rows of tables. Pure.
//!
//! Invariant: a statement leaves the tables alone only if it is known to be harmless, and it truncates, drops or renames
//! a table only if all of it is understood. Columns are never taken from DDL, so no statement can garble a row.

use super::alter;
use super::effect::Effect;
use super::names::table_name;
use crate::model::TableName;
use crate::reader::ddl::{Context, Token, Words, split};

const NOT_UNDERSTOOD: &str = "the binlog has a statement that is not understood";

/// Creating, altering or dropping these changes no row. `ALGORITHM`, `DEFINER` and `SQL` begin views and routines.
const OTHER_OBJECTS: &str = "USER ROLE VIEW TRIGGER PROCEDURE FUNCTION AGGREGATE PACKAGE LIBRARY EVENT SERVER INSTANCE \
    TABLESPACE UNDO LOGFILE RESOURCE ALGORITHM DEFINER SQL";
const HARMLESS: [&str; 14] = [
    "GRANT",
    "REVOKE",
    "RENAME USER",
    "SET PASSWORD",
    "SET DEFAULT ROLE",
    "FLUSH",
    "OPTIMIZE",
    "ANALYZE TABLE",
    "ANALYZE TABLES",
    "ALTER DATABASE",
    "ALTER SCHEMA",
    "INSTALL",
    "UNINSTALL",
    "RELEASE SAVEPOINT",
];
/// A new table of these engines has no rows.
const LOCAL_ENGINES: [&str; 5] = ["innodb", "myisam", "aria", "memory", "rocksdb"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    /// With the XA transaction's id.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    /// It changes rows, and was logged in place of them. These are the tables that it may mean.
    Writes(Vec<TableName>),
    Defines(Vec<Effect>),
}

pub fn read(text: &str, context: &Context<'_>) -> Statement {
    let tokens = split(text, context);
    let mut words = Words { rest: &tokens, context: *context };
    if words.take("SET STATEMENT") {
        // The event has the mode that is set here, but the server read the text under the session's.
        let sets_mode = tokens.iter().filter_map(Token::name).any(|name| name.eq_ignore_ascii_case("sql_mode"));
        match words.after("FOR").filter(|_| !(sets_mode && text.contains(['"', '\\', '[']))) {
            Some(statement) => words = statement,
            None => return Statement::Defines(vec![Effect::AllSuspect(NOT_UNDERSTOOD)]),
        }
    }
    let id = || text.split_whitespace().nth(2).unwrap_or_default().to_lowercase();
    let savepoint = || tokens.last().and_then(Token::name).unwrap_or_default().to_owned();
    match () {
        () if words.take("BEGIN") || words.take("XA START") => Statement::Begin,
        () if words.take("COMMIT") => Statement::Commit,
        () if words.take("ROLLBACK TO") => Statement::RollbackTo(savepoint()),
        () if words.take("ROLLBACK") => Statement::Rollback,
        () if words.take("SAVEPOINT") => Statement::Savepoint(savepoint()),
        () if words.take("XA END") => Statement::XaEnd(id()),
        () if words.take("XA COMMIT") => Statement::XaCommit(id()),
        () if words.take("XA ROLLBACK") => Statement::XaRollback(id()),
        () if is_harmless(words) => Statement::Defines(Vec::new()),
        () => match written(words) {
            Some(tables) => Statement::Writes(tables),
            None => Statement::Defines(effects(words).unwrap_or_else(|| vec![Effect::AllSuspect(NOT_UNDERSTOOD)])),
        },
    }
}

fn is_harmless(mut words: Words<'_>) -> bool {
    if words.is_at_end() || HARMLESS.iter().any(|start| words.take(start)) {
        return true;
    }
    let replaces = words.take("CREATE OR REPLACE");
    let creates = words.take("CREATE");
    (replaces || creates || words.take_any("ALTER DROP"))
        && (words.take_any(OTHER_OBJECTS)
            || words.take("SPATIAL REFERENCE")
            || (!creates && !replaces && words.take("TEMPORARY"))
            || (creates && words.take_any("DATABASE SCHEMA"))
            || (!replaces && words.take("SEQUENCE")))
}

fn written(mut words: Words<'_>) -> Option<Vec<TableName>> {
    if words.take("LOAD DATA") || words.take("LOAD XML") {
        return Some(Vec::from_iter(words.after("TABLE")?.table()));
    }
    if words.take_any("INSERT REPLACE") {
        while words.take_any("LOW_PRIORITY DELAYED HIGH_PRIORITY IGNORE INTO") {}
        return Some(Vec::from_iter(words.table()));
    }
    if words.take_any("UPDATE DELETE") {
        while words.take_any("LOW_PRIORITY QUICK IGNORE FROM") {}
        words.rest = words.rest.split(|token| token.is_any("SET WHERE")).next()?;
    } else if !words.take_any("WITH SELECT DO CALL") {
        return None;
    }
    let mut tables = Vec::new();
    while !words.is_at_end() {
        match words.table() {
            Some(table) => tables.push(table),
            None => words.rest = &words.rest[1..],
        }
    }
    Some(tables)
}

/// None if it is not known which tables the statement is about.
fn effects(mut words: Words<'_>) -> Option<Vec<Effect>> {
    (words.rest.last() != Some(&Token::Unread)).then_some(())?;
    let effects = match () {
        () if words.take("TRUNCATE") => truncate(words),
        () if words.take("CREATE") => create(words),
        () if words.take("DROP") => drop(words),
        () if words.take("ALTER") => alter::read(words),
        () if words.take("RENAME TABLE") || words.take("RENAME TABLES") => renames(words),
        () if words.take("REPAIR TABLE") || words.take("REPAIR TABLES") => words
            .clauses()
            .map(|mut clause| Some(Effect::suspect(&clause.table()?, "it has been repaired", true)))
            .collect(),
        () => None,
    }?;
    Some(if words.context.is_in_doubt { effects.iter().flat_map(Effect::without_acting).collect() } else { effects })
}

fn truncate(mut words: Words<'_>) -> Option<Vec<Effect>> {
    words.take("TABLE");
    let table = words.table()?;
    words.skip_wait();
    let _ = words.take("DROP STORAGE") || words.take("REUSE STORAGE");
    words.is_at_end().then(|| vec![Effect::Truncated(table)])
}

fn create(mut words: Words<'_>) -> Option<Vec<Effect>> {
    let replaces = words.take("OR REPLACE");
    if replaces && words.take_any("DATABASE SCHEMA") {
        return dropped_database(words);
    }
    if words.take("TEMPORARY") {
        words.take_any("TABLE SEQUENCE");
        words.take("IF NOT EXISTS");
        return Some(vec![Effect::Temporary(words.table()?)]);
    }
    if words.take("SEQUENCE") {
        return Some(vec![Effect::suspect(&words.table()?, "a sequence may have replaced it", true)]);
    }
    if !words.take("TABLE") {
        return index(words);
    }
    let (maybe, table) = (words.take("IF NOT EXISTS"), words.table()?);
    let mut effects = Vec::from_iter(replaces.then(|| Effect::Dropped(table.clone())));
    let is_empty = !maybe && !has_query(words);
    let keys =
        words.brackets().into_iter().flat_map(Words::clauses).filter_map(|part| alter::foreign_key(part, &table));
    let keys: Vec<_> = keys.collect();
    let is_local = words.after("ENGINE").is_none_or(|mut engine| {
        engine.take_sign('=');
        engine.column().is_some_and(|name| LOCAL_ENGINES.contains(&name.to_lowercase().as_str()))
    });
    effects.push(if is_empty && is_local { Effect::Created(table) } else { Effect::MaybeCreated(table) });
    Some([effects, keys].concat())
}

/// Where rows are logged, the server leaves the query out.
fn has_query(words: Words<'_>) -> bool {
    let lists_rows = |pair: &[Token<'_>]| pair[0].is("VALUES") && !pair[1].is_any("LESS IN");
    words.has("SELECT TABLE") || words.rest.windows(2).any(lists_rows)
}

fn drop(mut words: Words<'_>) -> Option<Vec<Effect>> {
    if words.take_any("DATABASE SCHEMA") {
        words.take("IF EXISTS");
        return dropped_database(words).filter(|_| words.rest.len() == 1);
    }
    if !words.take_any("TABLE TABLES") {
        return index(words);
    }
    words.take("IF EXISTS");
    let dropped = |mut clause: Words<'_>| {
        let table = clause.table()?;
        clause.skip_wait();
        clause.take_any("RESTRICT CASCADE");
        clause.is_at_end().then_some(Effect::Dropped(table))
    };
    words.clauses().map(dropped).collect()
}

fn dropped_database(words: Words<'_>) -> Option<Vec<Effect>> {
    let name = words.rest.first()?.name().filter(|name| !name.contains(char::REPLACEMENT_CHARACTER))?;
    Some(vec![Effect::DroppedDatabase(table_name(name, "", words.context.folds_names).schema)])
}

/// An index may be the table's key.
fn index(mut words: Words<'_>) -> Option<Vec<Effect>> {
    words.take_any("UNIQUE FULLTEXT SPATIAL VECTOR");
    words.take("INDEX").then_some(())?;
    Some(vec![Effect::Altered(words.after("ON")?.table()?, Vec::new())])
}

/// Only what is left at the end counts, so that a swap through a third name drops nothing.
fn renames(mut words: Words<'_>) -> Option<Vec<Effect>> {
    words.take("IF EXISTS");
    let mut effects: Vec<Effect> = Vec::new();
    for mut clause in words.clauses() {
        let from = clause.table()?;
        clause.skip_wait();
        let to = clause.take("TO").then(|| clause.table())?.filter(|_| clause.is_at_end())?;
        let first = effects.iter().find_map(|effect| match effect {
            Effect::Inherits { heir, from: first, .. } if *heir == from => Some(first),
            _ => None,
        });
        let renamed = Effect::renamed(&from, first.unwrap_or(&from), &to);
        effects.retain(|effect| effect.table() != Some(&from) && effect.table() != Some(&to));
        effects.extend(renamed);
    }
    Some(effects)
}

#[cfg(test)]
mod tests;
