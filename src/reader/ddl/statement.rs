//! Reads the statements that make, alter, rename and drop tables.
//!
//! Invariant: a clause is `Other` only if it is known to leave the columns and the key alone.

use super::column::{self, Definition};
use super::tokens::{Context, Token, split};
use super::words::Words;
use crate::model::TableName;

/// What follows is no column.
const NO_COLUMNS: &str = "CONSTRAINT PRIMARY UNIQUE FOREIGN CHECK";
const MYSQL_INDEXES: &str = "INDEX KEY FULLTEXT SPATIAL";
const MYSQL_OTHER: &str = "ALGORITHM LOCK COMMENT AUTO_INCREMENT ENGINE ROW_FORMAT KEY_BLOCK_SIZE FORCE ENABLE DISABLE \
                           STATS_PERSISTENT STATS_AUTO_RECALC STATS_SAMPLE_PAGES COMPRESSION ENCRYPTION COLLATE \
                           PARTITION REMOVE";
const POSTGRES_OTHER: [&str; 10] = [
    "VALIDATE CONSTRAINT",
    "OWNER TO",
    "RESET",
    "CLUSTER ON",
    "SET WITHOUT",
    "ENABLE TRIGGER",
    "ENABLE ALWAYS TRIGGER",
    "ENABLE REPLICA TRIGGER",
    "DISABLE TRIGGER",
    "ALTER CONSTRAINT",
];

#[derive(Clone, Debug)]
pub enum Ddl {
    Create(Creation),
    Alter(TableName, Vec<Clause>),
    Drop(Vec<TableName>),
    /// One after the other.
    Rename(Vec<(TableName, TableName)>),
    Truncate(Vec<TableName>),
}

#[derive(Clone, Debug)]
pub struct Creation {
    pub table: TableName,
    /// As additions to a table without columns.
    pub clauses: Vec<Clause>,
    /// The table whose columns come first, and whether its key comes along.
    pub like: Option<(TableName, bool)>,
    pub partition_of: Option<TableName>,
    pub unless_exists: bool,
    pub is_temporary: bool,
    pub is_unlogged: bool,
    /// The statement has rows, or the login of another server.
    pub has_values: bool,
}

#[derive(Clone, Debug)]
pub enum Clause {
    /// With whether it says `IF NOT EXISTS`.
    Add(Definition, bool),
    Drop(String),
    Rename(String, String),
    Redefine(String, Definition),
    /// The column, its type as written, and whether an expression makes the new values.
    Retype(String, String, bool),
    Require(String, bool),
    Default(String, Option<String>),
    AddKey(Vec<String>),
    DropKey,
    /// On PostgreSQL it may be the key.
    DropConstraint(String),
    /// The word after `REPLICA IDENTITY`, in lower case.
    Identity(String),
    Charset(String),
    RenameTo(TableName),
    Attach(TableName),
    Detach(TableName),
    Other,
    Unknown,
}

/// None for any other statement, and if it is not known which tables it is about.
pub fn parse(text: &str, context: &Context<'_>) -> Option<Ddl> {
    let tokens = split(text, context);
    let mut words = Words { rest: &tokens, context: *context };
    (tokens.last() != Some(&Token::Unread)).then_some(())?;
    if words.take("CREATE") {
        words.take_any("UNIQUE FULLTEXT SPATIAL");
        if !context.is_postgres && words.take("INDEX") {
            return Some(Ddl::Alter(words.after("ON")?.table()?, vec![Clause::Other]));
        }
        return create(words).map(Ddl::Create);
    } else if words.take("DROP TABLE") || words.take("DROP TABLES") {
        words.take("IF EXISTS");
        return words.clauses().map(|mut clause| clause.table()).collect::<Option<_>>().map(Ddl::Drop);
    } else if words.take("TRUNCATE") {
        words.take("TABLE");
        return words.clauses().map(|mut clause| own_table(&mut clause)).collect::<Option<_>>().map(Ddl::Truncate);
    } else if words.take("RENAME TABLE") || words.take("RENAME TABLES") {
        words.take("IF EXISTS");
        let pair = |mut clause: Words<'_>| Some((clause.table()?, clause.after("TO")?.table()?));
        return words.clauses().map(pair).collect::<Option<_>>().map(Ddl::Rename);
    } else if !context.is_postgres && words.take("DROP INDEX") {
        let is_key = words.rest.iter().filter_map(Token::name).any(|name| name.eq_ignore_ascii_case("PRIMARY"));
        return Some(Ddl::Alter(
            words.after("ON")?.table()?,
            vec![if is_key { Clause::DropKey } else { Clause::Other }],
        ));
    }
    words.take("ALTER").then_some(())?;
    while words.take_any("ONLINE IGNORE") {}
    words.take("TABLE").then_some(())?;
    words.take("IF EXISTS");
    let table = own_table(&mut words)?;
    words.skip_wait();
    let mut clauses = Vec::new();
    for part in words.clauses() {
        // MySQL's clauses about partitions take the rest of the statement.
        if !context.is_postgres && part.rest.get(1).is_some_and(|second| second.is("PARTITION")) {
            clauses.push(Clause::Other);
            break;
        }
        clauses.extend(alteration(part, &table).unwrap_or_else(|| vec![Clause::Unknown]));
    }
    Some(Ddl::Alter(table, clauses))
}

fn own_table(words: &mut Words<'_>) -> Option<TableName> {
    let _ = words.context.is_postgres && words.take("ONLY");
    words.table().inspect(|_| _ = words.take_sign('*'))
}

fn create(mut words: Words<'_>) -> Option<Creation> {
    words.take("OR REPLACE");
    words.take_any("GLOBAL LOCAL");
    let (is_temporary, is_unlogged) = (words.take_any("TEMP TEMPORARY"), words.take("UNLOGGED"));
    words.take("TABLE").then_some(())?;
    let (unless_exists, table) = (words.take("IF NOT EXISTS"), words.table()?);
    let (mut clauses, mut like) = (Vec::new(), None);
    let partition_of = if words.take("PARTITION OF") { Some(words.table()?) } else { None };
    let parts: Vec<_> = if words.starts_with_any("LIKE") {
        vec![words]
    } else {
        words.brackets().into_iter().flat_map(Words::clauses).collect()
    };
    let mut has_query = words.has("SELECT AS EXECUTE");
    for mut part in parts.into_iter().filter(|part| partition_of.is_none() && !part.is_at_end()) {
        has_query |= part.has("SELECT");
        if part.take("LIKE") {
            let has_key = !part.context.is_postgres || part.has("ALL INDEXES");
            clauses.extend((like.is_some() || !clauses.is_empty() || part.has("EXCLUDING")).then_some(Clause::Unknown));
            like = Some((part.table()?, has_key));
        } else {
            clauses.push(addition(part, false).unwrap_or(Clause::Unknown));
        }
    }
    let options = { words }.until("PARTITION");
    clauses.extend(charset(options).map(Clause::Charset));
    let is_unknown = has_query || options.has("INHERITS OF VERSIONING");
    clauses.extend(is_unknown.then_some(Clause::Unknown));
    let has_values = has_query || words.has("CONNECTION OPTION_LIST") || (words.has("ENGINE") && is_remote(words));
    Some(Creation { table, clauses, like, partition_of, unless_exists, is_temporary, is_unlogged, has_values })
}

/// Such engines take a login, even in a comment.
fn is_remote(words: Words<'_>) -> bool {
    words.has("FEDERATED CONNECT SPIDER SPHINX")
}

fn charset(options: Words<'_>) -> Option<String> {
    let mut value = options.after("CHARSET").or_else(|| options.after("CHARACTER")?.after("SET"))?;
    value.take_sign('=');
    value.column().map(|name| name.to_lowercase())
}

/// A column, a constraint or an index.
fn addition(mut words: Words<'_>, is_column: bool) -> Option<Clause> {
    let is_index = match words.context.is_postgres {
        true => words.starts_with_any("EXCLUDE") && words.has("WITH"),
        false => words.starts_with_any(MYSQL_INDEXES),
    };
    if is_column || !(is_index || words.starts_with_any(NO_COLUMNS)) {
        let unless_exists = words.take("IF NOT EXISTS");
        return Some(Clause::Add(column::read(words)?, unless_exists));
    }
    let Some(mut key) = words.after("PRIMARY") else { return Some(Clause::Other) };
    (!words.has("DEFERRABLE")).then_some(())?;
    key.rest = &key.rest[key.rest.iter().position(|token| *token == Token::Sign('('))?..];
    key.brackets()?.clauses().map(|mut name| name.column()).collect::<Option<_>>().map(Clause::AddKey)
}

fn alteration(mut words: Words<'_>, table: &TableName) -> Option<Vec<Clause>> {
    let is_postgres = words.context.is_postgres;
    let clause = if words.take("ADD") {
        let is_column = words.take("COLUMN");
        return match words.brackets() {
            Some(list) => list.clauses().map(|part| addition(part, false)).collect(),
            None => Some(vec![addition(words, is_column)?]),
        };
    } else if words.take("DROP") {
        removal(words)?
    } else if words.take("RENAME") {
        rename(words, table)?
    } else if !is_postgres && words.starts_with_any("MODIFY CHANGE") {
        let names_both = words.take_token()?.is("CHANGE");
        words.take("COLUMN");
        words.take("IF EXISTS");
        let old = if names_both { words.column()? } else { { words }.column()? };
        Clause::Redefine(old, column::read(words)?)
    } else if is_postgres && POSTGRES_OTHER.iter().any(|start| words.take(start)) {
        Clause::Other
    } else if words.take("ALTER") {
        column_change(words)?
    } else if !is_postgres {
        let is_default = words.starts_with_any("DEFAULT CHARSET CHARACTER");
        (is_default || words.starts_with_any(MYSQL_OTHER)).then_some(())?;
        (!is_remote(words) && !words.has("CONNECTION")).then_some(())?;
        charset(words).map_or(Clause::Other, Clause::Charset)
    } else if words.take("REPLICA IDENTITY") {
        Clause::Identity(words.column()?)
    } else if words.take("SET SCHEMA") {
        Clause::RenameTo(TableName::new(words.column()?, &table.table))
    } else if words.take("ATTACH PARTITION") {
        Clause::Attach(words.table()?)
    } else if words.take("DETACH PARTITION") {
        Clause::Detach(words.table()?)
    } else {
        (words.take("SET") && words.brackets().is_some()).then_some(Clause::Other)?
    };
    Some(vec![clause])
}

fn removal(mut words: Words<'_>) -> Option<Clause> {
    if words.take("PRIMARY KEY") {
        return Some(Clause::DropKey);
    } else if words.take("CONSTRAINT") || (!words.context.is_postgres && words.take_any("INDEX KEY FOREIGN CHECK")) {
        words.take("KEY");
        words.take("IF EXISTS");
        let name = words.column()?;
        return Some(if name.eq_ignore_ascii_case("PRIMARY") { Clause::DropKey } else { Clause::DropConstraint(name) });
    }
    words.take("COLUMN");
    words.take("IF EXISTS");
    let name = words.column()?;
    words.take_any("RESTRICT CASCADE");
    words.is_at_end().then_some(Clause::Drop(name))
}

fn rename(mut words: Words<'_>, table: &TableName) -> Option<Clause> {
    let is_postgres = words.context.is_postgres;
    if words.take_any(if is_postgres { "CONSTRAINT" } else { "INDEX KEY" }) {
        return Some(Clause::Other);
    } else if words.take("COLUMN") || (is_postgres && !words.starts_with_any("TO")) {
        words.take("IF EXISTS");
        let (old, _, new) = (words.column()?, words.take("TO"), words.column()?);
        return words.is_at_end().then_some(Clause::Rename(old, new));
    }
    words.take_any("TO AS");
    Some(Clause::RenameTo(if is_postgres { TableName::new(&table.schema, words.column()?) } else { words.table()? }))
}

fn column_change(mut words: Words<'_>) -> Option<Clause> {
    if !words.context.is_postgres && words.take_any("INDEX KEY CHECK CONSTRAINT") {
        return Some(Clause::Other);
    }
    words.take("COLUMN");
    let name = words.column()?;
    const HARMLESS: [&str; 8] = [
        "SET STATISTICS",
        "SET STORAGE",
        "SET COMPRESSION",
        "SET VISIBLE",
        "SET INVISIBLE",
        "ADD GENERATED",
        "DROP IDENTITY",
        "RESTART",
    ];
    Some(match () {
        () if words.take("TYPE") || words.take("SET DATA TYPE") => {
            Clause::Retype(name, words.until("USING COLLATE").text(), words.has("USING"))
        }
        () if words.take("SET NOT NULL") => Clause::Require(name, true),
        () if words.take("DROP NOT NULL") => Clause::Require(name, false),
        () if words.take("SET DEFAULT") => Clause::Default(name, column::default(&mut words)),
        () if words.take("DROP DEFAULT") => Clause::Default(name, None),
        () => HARMLESS.iter().any(|start| words.take(start)).then_some(Clause::Other)?,
    })
}
