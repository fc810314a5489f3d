//! Reads the clauses of an ALTER TABLE. Pure.
//!
//! Invariant: a clause leaves its table alone only if this file knows it to be harmless.

use super::effect::{Action, ColumnChange, Effect, ForeignKey, PARTITION_DROPPED};
use crate::model::TableName;
use crate::reader::ddl::{Context, Token, Words};

const NOT_HARMLESS: &str = "an ALTER TABLE may have changed its rows";

/// A new column of these types is NULL in every row, unless its definition says more.
const TYPES: &str = "TINYINT SMALLINT MEDIUMINT INT INTEGER BIGINT BOOL BOOLEAN BIT DECIMAL DEC NUMERIC FLOAT DOUBLE REAL \
    DATE TIME DATETIME TIMESTAMP YEAR CHAR CHARACTER NCHAR VARCHAR NVARCHAR BINARY VARBINARY TINYTEXT TEXT MEDIUMTEXT \
    LONGTEXT TINYBLOB BLOB MEDIUMBLOB LONGBLOB ENUM SET JSON UUID INET4 INET6 VECTOR GEOMETRY POINT LINESTRING POLYGON \
    MULTIPOINT MULTILINESTRING MULTIPOLYGON GEOMETRYCOLLECTION";
/// They take one value, and change no row.
const OPTIONS: &str = "ALGORITHM LOCK COMMENT AUTO_INCREMENT CHARSET COLLATE ROW_FORMAT KEY_BLOCK_SIZE AVG_ROW_LENGTH \
    MAX_ROWS MIN_ROWS PACK_KEYS CHECKSUM DELAY_KEY_WRITE STATS_PERSISTENT STATS_AUTO_RECALC STATS_SAMPLE_PAGES \
    COMPRESSION PAGE_COMPRESSED PAGE_COMPRESSION_LEVEL ENCRYPTION ENCRYPTED ENCRYPTION_KEY_ID TABLESPACE AUTOEXTEND_SIZE";
/// The server refuses these if a row does not fit them. Each takes the rest of the statement.
const REPARTITIONS: [&str; 8] = [
    "ADD PARTITION",
    "COALESCE PARTITION",
    "REBUILD PARTITION",
    "OPTIMIZE PARTITION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "REMOVE PARTITIONING",
    "PARTITION BY",
];

struct Alteration<'a> {
    table: &'a TableName,
    columns: Vec<ColumnChange>,
    effects: Vec<Effect>,
}

/// `words` follow `ALTER`. None if it is not known which tables the statement is about.
pub fn read(mut words: Words<'_>) -> Option<Vec<Effect>> {
    words.take("ONLINE");
    let ignores = words.take("IGNORE");
    words.take("ONLINE");
    words.take("TABLE").then_some(())?;
    words.take("IF EXISTS");
    let table = words.table()?;
    words.skip_wait();
    let mut this = Alteration { table: &table, columns: Vec::new(), effects: Vec::new() };
    if ignores {
        this.suspect("an ALTER IGNORE TABLE may have removed rows", true);
    }
    for clause in words.clauses() {
        if this.partitions(clause)? {
            break;
        }
        if this.clause(clause).is_none() {
            // It may name another table.
            (!clause.has("TABLE TABLES RENAME")).then_some(())?;
            this.suspect(NOT_HARMLESS, true);
        }
    }
    Some([Effect::Altered(table.clone(), this.columns)].into_iter().chain(this.effects).collect())
}

/// The foreign key in the definition of a column or of a constraint, if there is one and it changes rows.
pub fn foreign_key(mut words: Words<'_>, child: &TableName) -> Option<Effect> {
    let names = |list: Option<Words<'_>>| {
        let names = list.into_iter().flat_map(Words::clauses).filter_map(|mut clause| clause.column());
        names.map(|name| name.to_lowercase()).collect::<Vec<_>>()
    };
    let context = Context { database: &child.schema, ..words.context };
    let mut target = Words { context, ..words.after("REFERENCES")? };
    let (parent, referenced) = (target.table(), names(target.brackets()));
    let (mut on_delete, mut on_update) = (None, None);
    while let Some(after) = target.after("ON") {
        target = after;
        let rule = if target.take("DELETE") { &mut on_delete } else { &mut on_update };
        target.take("UPDATE");
        *rule =
            if target.take("CASCADE") { Some(Action::Cascade) } else { target.take("SET").then_some(Action::SetNull) };
    }
    on_delete.or(on_update)?;
    let columns = match words.after("FOREIGN") {
        Some(key) => {
            words.rest = &key.rest[key.rest.iter().position(|token| *token == Token::Sign('(')).unwrap_or(0)..];
            names(words.brackets())
        }
        None => names(Some(words)),
    };
    Some(Effect::References(ForeignKey { parent, child: child.clone(), referenced, columns, on_delete, on_update }))
}

impl Alteration<'_> {
    fn suspect(&mut self, cause: &'static str, gap: bool) {
        self.effects.push(Effect::suspect(self.table, cause, gap));
    }

    /// Whether the clause is about partitions. None if it names another table that cannot be read.
    fn partitions(&mut self, mut words: Words<'_>) -> Option<bool> {
        let inherits =
            |heir: &TableName, from: &TableName, how| Effect::Inherits { heir: heir.clone(), from: from.clone(), how };
        let (table, other) = (self.table, words.after("TABLE").and_then(|mut words| words.table()));
        if words.take("DROP PARTITION") {
            self.suspect(PARTITION_DROPPED, true);
        } else if words.take("TRUNCATE PARTITION") {
            self.suspect("a partition has been truncated", true);
        } else if words.take("CONVERT PARTITION") {
            let other = other?;
            self.suspect(PARTITION_DROPPED, true);
            self.effects.extend([inherits(&other, table, "has detached its partition"), Effect::MovedIn(other)]);
        } else if words.take("EXCHANGE PARTITION") {
            let other = other?;
            for (heir, from) in [(table, &other), (&other, table)] {
                self.effects.push(Effect::suspect(heir, "a partition has been exchanged", true));
                self.effects.push(inherits(heir, from, "has exchanged rows with"));
            }
        } else if words.take("CONVERT TABLE") {
            let other = other?;
            self.suspect("a partition has been attached", false);
            self.effects.extend([inherits(table, &other, "has become a partition of"), Effect::Dropped(other)]);
        } else {
            return Some(REPARTITIONS.iter().any(|start| words.take(start)) || self.reorganizes(words));
        }
        Some(true)
    }

    /// New ranges must cover the old ones, but rows that new lists leave out are deleted.
    fn reorganizes(&mut self, mut words: Words<'_>) -> bool {
        let found = words.take("REORGANIZE PARTITION");
        if found && !words.has("LESS") {
            self.suspect("its partitions have been reorganized", true);
        }
        found
    }

    /// None if it is not understood.
    fn clause(&mut self, mut words: Words<'_>) -> Option<()> {
        if words.take("ADD") {
            self.add(words)
        } else if words.take("DROP") {
            self.drop(words)
        } else if words.take("RENAME INDEX") || words.take("RENAME KEY") {
            Some(())
        } else if words.take("RENAME COLUMN") {
            words.take("IF EXISTS");
            let (old, _, new) = (words.column()?, words.take("TO"), words.column()?);
            self.rename(old, new);
            words.is_at_end().then_some(())
        } else if words.take("RENAME") {
            let _ = words.take_any("TO AS") || words.take_sign('=');
            let to = words.table().filter(|_| words.is_at_end())?;
            self.effects.extend(Effect::renamed(self.table, self.table, &to).into_iter().filter(|_| to != *self.table));
            Some(())
        } else if words.rest.first().is_some_and(|first| first.is_any("MODIFY CHANGE")) {
            self.redefine(words)
        } else if words.take("ALTER") {
            if words.take_any("INDEX KEY CHECK CONSTRAINT") {
                return Some(());
            }
            words.take("COLUMN");
            words.take("IF EXISTS");
            words.column()?;
            ["SET DEFAULT", "DROP DEFAULT", "SET VISIBLE", "SET INVISIBLE"]
                .iter()
                .any(|how| words.take(how))
                .then_some(())
        } else {
            options(words)
        }
    }

    fn add(&mut self, mut words: Words<'_>) -> Option<()> {
        if words.rest.first()?.is_any("CONSTRAINT FOREIGN") {
            self.effects.extend(foreign_key(words, self.table));
            return (!words.has("PRIMARY")).then_some(());
        }
        if words.take_any("INDEX KEY UNIQUE FULLTEXT SPATIAL CHECK") || words.take("VECTOR INDEX") {
            return Some(());
        }
        (!words.take("PRIMARY")).then_some(())?;
        words.take("COLUMN");
        words.take("IF NOT EXISTS");
        match words.brackets() {
            Some(list) => {
                list.clauses().try_for_each(|column| self.add_column(column))?;
                words.is_at_end().then_some(())
            }
            None => self.add_column(words),
        }
    }

    fn add_column(&mut self, mut words: Words<'_>) -> Option<()> {
        self.effects.extend(foreign_key(words, self.table));
        let (name, kind) = (words.column()?, words.take_token()?);
        // Whether a TIMESTAMP takes NULL by itself depends on a setting of the session.
        self.columns.push(ColumnChange::Added(name, !kind.is("TIMESTAMP") || words.has("NULL")));
        kind.is_any(TYPES).then_some(())?;
        while !words.is_at_end() && !words.take("REFERENCES") {
            if words.take("CHARACTER SET") || words.take_any("CHARSET COLLATE COMMENT AFTER SRID") {
                words.take_token()?;
            } else if !(words.brackets().is_some()
                || words.take("DEFAULT NULL")
                || words.take("UNIQUE KEY")
                || words.take_any("NULL UNSIGNED SIGNED ZEROFILL PRECISION VARYING BINARY")
                || words.take_any("FIRST UNIQUE CHECK VISIBLE INVISIBLE"))
            {
                self.suspect("a column has been added with a default", false);
                break;
            }
        }
        Some(())
    }

    fn drop(&mut self, mut words: Words<'_>) -> Option<()> {
        // A catalog scan finds out if the index was the table's key.
        if words.take_any("INDEX KEY FOREIGN CHECK CONSTRAINT") {
            return (!words.rest.iter().filter_map(Token::name).any(|name| name.eq_ignore_ascii_case("PRIMARY")))
                .then_some(());
        }
        (!words.take("PRIMARY")).then_some(())?;
        words.take("COLUMN");
        words.take("IF EXISTS");
        self.columns.push(ColumnChange::Dropped(words.column()?));
        words.take_any("RESTRICT CASCADE");
        words.is_at_end().then_some(())
    }

    fn redefine(&mut self, mut words: Words<'_>) -> Option<()> {
        let names_both = words.take_token()?.is("CHANGE");
        words.take("COLUMN");
        words.take("IF EXISTS");
        let old = words.column()?;
        let new = if names_both { words.column()? } else { old.clone() };
        if new == old {
            self.columns.push(ColumnChange::Redefined(new));
        } else {
            self.rename(old, new);
        }
        if words.has("AS") {
            self.suspect("a generated column has been defined anew", false);
        }
        (!words.has("PRIMARY VERSIONING")).then_some(())
    }

    fn rename(&mut self, old: String, new: String) {
        if old != new {
            self.columns.push(ColumnChange::Renamed(old, new));
            self.suspect("a column has been renamed", false);
        }
    }
}

/// Table options need no commas between them.
fn options(mut words: Words<'_>) -> Option<()> {
    while !words.is_at_end() && !REPARTITIONS.iter().any(|start| words.take(start)) {
        let alone = ["FORCE", "ENABLE KEYS", "DISABLE KEYS", "WITH VALIDATION", "WITHOUT VALIDATION", "DEFAULT"];
        if alone.iter().any(|option| words.take(option)) {
            continue;
        }
        let is_engine = words.take("ENGINE");
        (is_engine || words.take("CHARACTER SET") || words.take_any(OPTIONS)).then_some(())?;
        words.take_sign('=');
        let value = words.take_token()?;
        (!is_engine || value.name()?.eq_ignore_ascii_case("InnoDB")).then_some(())?;
    }
    Some(())
}
