//! Works out a table's columns after a statement from those before it.

use super::column::{Definition, Place};
use super::statement::{Clause, Creation};
use super::tokens::Context;
use crate::model::{Outline, OutlineColumn, is_same_column};

/// `like` is the outline of the table that the statement copies, if it is known.
pub fn created(creation: &Creation, like: Option<&Outline>, context: &Context<'_>) -> Option<Outline> {
    let mut start = Outline::default();
    if let Some((_, has_key)) = creation.like {
        start = like?.clone();
        start.key.retain(|_| has_key);
    }
    // A key may be named before its columns.
    let mut clauses = creation.clauses.clone();
    clauses.sort_by_key(|clause| matches!(clause, Clause::AddKey(_)));
    let mut outline = altered(&start, &clauses, context)?;
    outline.columns.iter_mut().for_each(|column| column.was = None);
    Some(outline)
}

/// Each column that was there before has its name of then in `was`. None if a clause is not understood, or does not fit.
pub fn altered(before: &Outline, clauses: &[Clause], context: &Context<'_>) -> Option<Outline> {
    let mut edit = Edit { outline: before.clone(), is_postgres: context.is_postgres };
    edit.outline.columns.iter_mut().for_each(|column| column.was = Some(column.name.clone()));
    // Both servers drop first.
    let (drops, others): (Vec<_>, Vec<_>) =
        clauses.iter().partition(|clause| matches!(clause, Clause::Drop(_) | Clause::DropKey));
    drops.into_iter().chain(others).try_for_each(|clause| edit.apply(clause))?;
    let mut outline = edit.outline;
    // Until here the key has had the names from before.
    for name in &mut outline.key {
        let is_it = |other: &String| is_same_column(other, name, !context.is_postgres);
        let old = outline.columns.iter().position(|column| column.was.as_ref().is_some_and(is_it));
        let place = old.or_else(|| outline.columns.iter().position(|column| is_it(&column.name)))?;
        outline.columns[place].required = true;
        name.clone_from(&outline.columns[place].name);
    }
    Some(outline)
}

struct Edit {
    outline: Outline,
    is_postgres: bool,
}

impl Edit {
    /// A clause names a column as it was called before the statement, so that two can swap names.
    fn find(&self, name: &str) -> Option<usize> {
        let is_it = |other: &String| is_same_column(other, name, !self.is_postgres);
        let old = self.outline.columns.iter().position(|column| column.was.as_ref().is_some_and(is_it));
        old.or_else(|| self.named(name))
    }

    fn named(&self, name: &str) -> Option<usize> {
        self.outline.columns.iter().position(|column| is_same_column(&column.name, name, !self.is_postgres))
    }

    fn column(&mut self, name: &str) -> Option<&mut OutlineColumn> {
        self.find(name).map(|place| &mut self.outline.columns[place])
    }

    fn apply(&mut self, clause: &Clause) -> Option<()> {
        match clause {
            Clause::Add(new, true) if self.named(&new.column.name).is_some() => {}
            Clause::Add(new, _) => self.insert(new, None, self.outline.columns.len())?,
            Clause::Drop(name) => {
                let Some(place) = self.find(name) else { return Some(()) };
                let (gone, key) = (self.outline.columns.remove(place), &mut self.outline.key);
                // PostgreSQL drops the whole key with any of its columns.
                let drops_key = self.is_postgres && key.contains(&gone.name);
                key.retain(|name| !drops_key && *name != gone.name);
            }
            Clause::Rename(old, new) => self.column(old)?.name.clone_from(new),
            Clause::Redefine(old, new) => {
                let place = self.find(old)?;
                let old = self.outline.columns.remove(place);
                self.insert(new, old.was, place)?;
            }
            Clause::Retype(name, sql_type, _) => self.column(name)?.sql_type.clone_from(sql_type),
            Clause::Require(name, required) => self.column(name)?.required = *required,
            Clause::Default(name, default) => self.column(name)?.default.clone_from(default),
            Clause::AddKey(names) => self.outline.key.clone_from(names),
            Clause::DropKey => self.outline.key.clear(),
            Clause::Charset(name) => self.outline.charset = Some(name.clone()),
            Clause::DropConstraint(_)
            | Clause::Identity(_)
            | Clause::RenameTo(_)
            | Clause::Attach(_)
            | Clause::Detach(_)
            | Clause::Other => {}
            Clause::Unknown => return None,
        }
        Some(())
    }

    fn insert(&mut self, new: &Definition, was: Option<String>, usual_place: usize) -> Option<()> {
        let place = match &new.place {
            None => usual_place,
            Some(Place::First) => 0,
            Some(Place::After(name)) => self.named(name)? + 1,
        };
        if new.is_key {
            self.outline.key = vec![was.clone().unwrap_or_else(|| new.column.name.clone())];
        }
        self.outline.columns.insert(place, OutlineColumn { was, ..new.column.clone() });
        Some(())
    }
}
