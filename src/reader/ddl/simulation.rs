//! Follows a script's statements through the tables' definitions, and runs none of them.
//!
//! Invariant: a statement gives no step only if it is known to leave every topic alone. Once one on a table is not
//! understood, neither is any later one on that table.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::outline::{altered, created};
use super::statement::{Clause, Creation, Ddl, parse};
use super::step::{Alteration, Catalog, Server, Step};
use super::tokens::{Context, Token, split};
use super::words::Words;
use crate::error::Result;
use crate::model::{Column, Declared, Outline, Table, TableName};

pub struct Simulation<'a> {
    server: Box<dyn Server + 'a>,
    catalog: Catalog,
    /// The tables whose definitions are no longer known.
    lost: BTreeSet<TableName>,
    dropped: BTreeSet<TableName>,
}

impl<'a> Simulation<'a> {
    pub fn new(server: Box<dyn Server + 'a>, catalog: Catalog) -> Self {
        Self { server, catalog, lost: BTreeSet::new(), dropped: BTreeSet::new() }
    }

    pub fn context(&self) -> Context<'_> {
        self.server.context()
    }

    pub fn run(&mut self, text: &str) -> Result<Vec<Step>> {
        let database = self.context().database.to_owned();
        let context = Context { database: &database, ..self.context() };
        let tokens = split(text, &context);
        let words = Words { rest: &tokens, context };
        if tokens.last() == Some(&Token::Unread) {
            return Ok(Step::unknown("a quote or a comment has no end, or the statement is too long"));
        }
        let mut steps = match parse(text, &context) {
            Some(Ddl::Create(creation)) => self.create(&creation, words)?,
            Some(Ddl::Alter(table, clauses)) => self.alter(text, &table, clauses, words)?,
            Some(Ddl::Drop(tables)) => tables.iter().flat_map(|table| self.drop(table, words)).collect(),
            Some(Ddl::Rename(pairs)) => pairs.iter().flat_map(|(from, to)| self.rename(from, to)).collect(),
            Some(Ddl::Truncate(tables)) => tables.iter().flat_map(|table| self.truncate(table)).collect(),
            None if words.starts_with_any("INSERT UPDATE DELETE REPLACE MERGE") => self.write(words),
            None => return Ok(self.server.other(text, words, &mut self.catalog)),
        };
        if context.is_postgres && words.starts_with_any("TRUNCATE") && words.has("CASCADE") {
            steps.extend(Step::unknown("CASCADE also truncates the tables that refer to these"));
        }
        Ok(steps)
    }

    /// For a table that the settings do not choose.
    fn elsewhere(&self, table: &TableName) -> Vec<Step> {
        match self.catalog.others.contains_key(table) {
            true => Vec::new(),
            false => Step::unknown(format!("there is no table {table}, or the publisher's account cannot see it")),
        }
    }

    fn root_of(&self, table: &TableName) -> Option<TableName> {
        self.catalog.others.get(table).cloned().flatten().filter(|root| self.catalog.tables.contains_key(root))
    }

    fn lose(&mut self, table: &TableName, why: &str) -> Vec<Step> {
        self.lost.insert(table.clone());
        Step::unknown(format!("{table}: {why}"))
    }

    fn create(&mut self, creation: &Creation, words: Words<'_>) -> Result<Vec<Step>> {
        let name = &creation.table;
        let exists = self.catalog.tables.contains_key(name) || self.catalog.others.contains_key(name);
        if exists && creation.unless_exists {
            return Ok(Vec::new());
        } else if exists {
            return Ok(self.lose(name, "it exists already"));
        } else if !creation.has_values {
            self.catalog.empty.insert(name.clone());
        }
        if creation.is_temporary || creation.partition_of.is_some() || !self.server.chooses(name, &self.catalog) {
            let root = creation.partition_of.as_ref().map(|parent| self.root_of(parent).unwrap_or(parent.clone()));
            self.catalog.others.insert(name.clone(), root);
            return Ok(Vec::new());
        } else if creation.is_unlogged {
            self.catalog.others.insert(name.clone(), None);
            return Ok(vec![Step::Unpublished(name.clone(), "it is unlogged")]);
        }
        let like = creation.like.as_ref().and_then(|(other, _)| self.catalog.tables.get(other)).cloned();
        let empty = Arc::new(Table { name: name.clone(), columns: Vec::new(), key: Vec::new() });
        let outline = created(creation, like.as_deref().map(outline_of).as_ref(), &words.context);
        let table = outline.map(|outline| self.assemble(&empty, &outline, false)).transpose()?.flatten();
        self.catalog.tables.insert(name.clone(), table.clone().unwrap_or(empty));
        let mut steps = if creation.has_values { self.copies(words, words, name) } else { Vec::new() };
        steps.extend(match table {
            Some(table) => vec![Step::Created(table, self.dropped.contains(name))],
            None => self.lose(name, "it gets a new topic, but its columns are not understood"),
        });
        Ok(steps)
    }

    fn alter(&mut self, text: &str, name: &TableName, mut clauses: Vec<Clause>, words: Words<'_>) -> Result<Vec<Step>> {
        let new_name =
            clauses.iter().find_map(|it| if let Clause::RenameTo(to) = it { Some(to.clone()) } else { None });
        let mut steps = Vec::new();
        if let Some(before) = self.catalog.tables.get(name).cloned() {
            for clause in &mut clauses {
                if matches!(clause, Clause::DropConstraint(constraint) if self.server.is_key(name, constraint)) {
                    *clause = Clause::DropKey;
                }
            }
            steps = self.change(text, &before, &clauses, words)?;
        } else if let Some(root) = self.root_of(name) {
            let is_harmless =
                |clause: &Clause| matches!(clause, Clause::Other | Clause::RenameTo(_) | Clause::Default(..));
            steps.extend(
                (!clauses.iter().all(is_harmless)).then(|| Step::Unknown(format!("{name} is a partition of {root}"))),
            );
        } else if !words.rest.get(2).is_some_and(|word| word.is("IF")) {
            steps = self.elsewhere(name);
            // MySQL moves rows between tables so.
            let moves = words.has("EXCHANGE CONVERT") || clauses.iter().any(|it| matches!(it, Clause::Attach(_)));
            steps.extend(
                moves.then(|| Step::Unknown(format!("{name} is not published, and may take rows of a table that is"))),
            );
        }
        steps.extend(new_name.into_iter().flat_map(|to| self.rename(name, &to)));
        Ok(steps)
    }

    fn change(&mut self, text: &str, before: &Arc<Table>, clauses: &[Clause], words: Words<'_>) -> Result<Vec<Step>> {
        let name = &before.name;
        if self.lost.contains(name) {
            return Ok(self.lose(name, "an earlier statement on it was not understood"));
        }
        let Some(outline) = altered(&outline_of(before), clauses, &words.context) else {
            return Ok(self.lose(name, "a clause is not understood, or names a column that the table lacks"));
        };
        let is_wider = before.columns.iter().filter(|column| column.in_identity).count() > before.key.len();
        let identity =
            clauses.iter().find_map(|it| if let Clause::Identity(how) = it { Some(how == "full") } else { None });
        let Some(after) = self.assemble(before, &outline, identity.unwrap_or(is_wider))? else {
            return Ok(self.lose(name, "the type of a column is not known"));
        };
        self.catalog.tables.insert(name.clone(), after.clone());
        let alteration = Alteration { text, clauses, before, after: &after, outline: &outline };
        let mut steps = self.server.altered(&alteration, &mut self.catalog);
        steps.retain(|step| !matches!(step, Step::Suspect(table, _) if self.catalog.empty.contains(table)));
        let derives = |clause: &Clause| match clause {
            Clause::Add(new, _) | Clause::Redefine(_, new) => {
                new.column.is_generated || new.column.default.as_ref().is_some_and(|it| it.starts_with('('))
            }
            other => matches!(other, Clause::Retype(.., true)),
        };
        if clauses.iter().any(derives) {
            let own = |column: &String| {
                clauses
                    .iter()
                    .any(|it| matches!(it, Clause::Retype(name, ..) | Clause::Redefine(name, _) if name == column))
            };
            let columns = named_columns(words, before).into_iter().filter(|column| !own(column)).collect();
            steps.push(Step::Copies { from: name.clone(), columns, into: name.clone() });
        }
        steps.insert(0, Step::Changed(before.clone(), after));
        Ok(steps)
    }

    /// None if a type is not known. `has_whole_identity` says that the log has whole old rows.
    fn assemble(&mut self, before: &Table, outline: &Outline, has_whole_identity: bool) -> Result<Option<Arc<Table>>> {
        let (mut columns, logs_generated) = (Vec::new(), self.server.logs_generated());
        for own in outline.columns.iter().filter(|column| !column.is_generated || logs_generated) {
            let old = before.columns.iter().find(|old| Some(&old.name) == own.was.as_ref());
            let column = match old.filter(|old| old.source_type.name == own.sql_type) {
                Some(old) => Some(old.clone()),
                None => self.server.column(own)?,
            };
            let Some(column) = column else { return Ok(None) };
            let mut former_names = old.map(|old| old.former_names.clone()).unwrap_or_default();
            former_names.extend(own.was.clone().filter(|was| *was != own.name));
            let key_place =
                outline.key.iter().position(|name| *name == own.name).map(|place| (place, outline.key.len()));
            let declared = column.declared.as_deref().cloned().unwrap_or_default();
            columns.push(Column {
                name: own.name.clone(),
                in_identity: has_whole_identity || key_place.is_some() || !self.context().is_postgres,
                declared: Some(Arc::new(Declared {
                    required: own.required,
                    default: own.default.clone(),
                    key_place,
                    ..declared
                })),
                former_names,
                ..column
            });
        }
        let key = (0..columns.len()).filter(|&place| outline.key.contains(&columns[place].name)).collect();
        Ok(Some(Arc::new(Table { name: before.name.clone(), columns, key })))
    }

    fn drop(&mut self, table: &TableName, words: Words<'_>) -> Vec<Step> {
        let steps = match (self.catalog.tables.remove(table), self.root_of(table)) {
            (Some(_), _) => vec![Step::Dropped(table.clone())],
            (None, Some(root)) => vec![Step::Retired(root)],
            (None, None) if words.has("EXISTS") => Vec::new(),
            (None, None) => self.elsewhere(table),
        };
        self.catalog.others.remove(table);
        self.catalog.empty.remove(table);
        self.lost.remove(table);
        self.dropped.insert(table.clone());
        steps
    }

    fn rename(&mut self, from: &TableName, to: &TableName) -> Vec<Step> {
        let (table, is_chosen) = (self.catalog.tables.remove(from), self.server.chooses(to, &self.catalog));
        let mut steps = if table.is_some() { vec![Step::Dropped(from.clone())] } else { self.elsewhere(from) };
        let root = self.catalog.others.remove(from).flatten();
        self.catalog.others.values_mut().flatten().filter(|root| *root == from).for_each(|root| root.clone_from(to));
        self.dropped.insert(from.clone());
        self.catalog.empty.remove(from);
        if !is_chosen || root.is_some() {
            self.catalog.others.insert(to.clone(), root);
            return steps;
        }
        steps.push(Step::Inherits { heir: to.clone(), from: from.clone(), how: "has been renamed to" });
        let was_known = !self.lost.remove(from) && table.is_some();
        let (columns, key) = table.map(|table| (table.columns.clone(), table.key.clone())).unwrap_or_default();
        let table = Arc::new(Table { name: to.clone(), columns, key });
        self.catalog.tables.insert(to.clone(), table.clone());
        steps.extend(match was_known {
            true => vec![Step::Created(table, true)],
            false => self.lose(to, "it is published from now on, and its columns are not known"),
        });
        steps
    }

    fn truncate(&self, table: &TableName) -> Vec<Step> {
        match self.root_of(table) {
            Some(root) => vec![Step::Suspect(root, "a partition is truncated".into())],
            None if self.catalog.tables.contains_key(table) => vec![Step::Truncated(table.clone())],
            None => self.elsewhere(table),
        }
    }

    fn write(&mut self, all: Words<'_>) -> Vec<Step> {
        let mut words = all;
        while words.take_any("INSERT UPDATE DELETE REPLACE MERGE LOW_PRIORITY QUICK IGNORE INTO FROM ONLY") {}
        let Some(table) = words.table() else { return Step::unknown("its table is not understood") };
        self.catalog.empty.remove(&table);
        let is_insert = all.starts_with_any("INSERT");
        let mut steps = if is_insert { Vec::new() } else { self.server.cascades(&table) };
        let table = self.root_of(&table).unwrap_or(table);
        if !self.catalog.tables.contains_key(&table) {
            steps.extend(self.elsewhere(&table));
            // A view, a trigger or a join may pass the write on.
            steps.push(Step::Rows(None));
            return steps;
        }
        let read = if is_insert { words.after("SELECT") } else { words.after("SET") };
        let read = read.map(|mut read| read.until("WHERE"));
        steps.extend(read.into_iter().flat_map(|read| self.copies(read, all, &table)));
        steps.push(Step::Rows(Some(table)));
        steps
    }

    /// The columns that `read` names, of the tables that the whole `statement` names.
    fn copies(&self, read: Words<'_>, statement: Words<'_>, into: &TableName) -> Vec<Step> {
        let is_star =
            |pair: &[Token<'_>]| pair[0] == Token::Sign('*') && (pair[1] == Token::Sign(',') || pair[1].is("FROM"));
        let takes_all = read.rest.windows(2).any(is_star)
            || read.rest.windows(2).any(|pair| pair[0].is("AS") && pair[1].is("TABLE"));
        let is_named = |table: &TableName| {
            statement.rest.iter().filter_map(Token::name).any(|name| name.eq_ignore_ascii_case(&table.table))
        };
        let sources = self.catalog.tables.values().filter(|table| is_named(&table.name));
        let step = |table: &Arc<Table>| {
            let all = || table.columns.iter().map(|column| column.name.clone()).collect();
            let columns = if takes_all && table.name != *into { all() } else { named_columns(read, table) };
            Step::Copies { from: table.name.clone(), columns, into: into.clone() }
        };
        sources.map(step).collect()
    }
}

fn outline_of(table: &Table) -> Outline {
    let mut outline = Outline::of(table);
    for (own, column) in outline.columns.iter_mut().zip(&table.columns) {
        own.default = column.declared.as_ref().and_then(|declared| declared.default.clone());
    }
    outline
}

/// Those that are read. One that is assigned and read, as in `SET a = trim(a)`, keeps its values to itself.
fn named_columns(words: Words<'_>, table: &Table) -> Vec<String> {
    let is_read = |column: &&Column| {
        let names_it = |token: &Token<'_>| token.name().is_some_and(|name| name.eq_ignore_ascii_case(&column.name));
        let mut uses = words.clauses().filter(|part| part.rest.iter().any(names_it));
        uses.any(|part| !matches!(part.rest, [first, Token::Sign('='), ..] if names_it(first)))
    };
    table.columns.iter().filter(is_read).map(|column| column.name.clone()).collect()
}
