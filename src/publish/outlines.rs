//! Decides what the topic of schema changes is told, and applies the tables' rules to that. Pure.
//!
//! Invariant: a table's stored outline is the one of its last message. A new one is stored only at the end of its
//! transaction, because a transaction that fails is read again from its start.

use std::collections::HashMap;

use crate::config::Settings;
use crate::error::Result;
use crate::model::{
    Columns, Evidence, Lsn, Outline, OutlineColumn, Position, SchemaChange, SchemaChangeKind, SchemaEvent, TableName,
    TableStates,
};
use crate::reader::hiding::{ColumnRules, require_column_rules};

/// A longer statement is left out, or its message could be too large.
const LONGEST_STATEMENT: usize = 128 << 10;

pub struct Outlines<'a> {
    settings: &'a Settings,
    /// Where this run began.
    resumed_at: Lsn,
    /// Those of the open transaction.
    pending: HashMap<TableName, Option<Outline>>,
    /// For each table, the commit of its last change in this run. With it the outline before, unless a row showed it.
    replaced: HashMap<TableName, (Lsn, Option<Outline>)>,
}

/// What is to be remembered once the message, if there is one, has been written.
pub struct Update {
    pub change: Option<SchemaChange>,
    outlines: Vec<(TableName, Option<Outline>)>,
    replaced: Option<(Lsn, Option<Outline>)>,
}

impl<'a> Outlines<'a> {
    pub fn new(settings: &'a Settings, resumed_at: Lsn) -> Self {
        Self { settings, resumed_at, pending: HashMap::new(), replaced: HashMap::new() }
    }

    fn known<'s>(&'s self, table: &TableName, states: &'s TableStates) -> Option<&'s Outline> {
        self.pending.get(table).map_or_else(|| states.get(table)?.outline.as_ref(), Option::as_ref)
    }

    /// A reading of the catalog and a copied row are made beside the stream, and may be older than what that has shown.
    fn is_stale(&self, event: &SchemaEvent, states: &TableStates) -> bool {
        match (self.replaced.get(&event.table), event.evidence, &event.columns) {
            (Some(&(commit, _)), Evidence::Catalog { since }, _) => commit >= since,
            (None, Evidence::Catalog { since }, _) => {
                since < self.resumed_at && self.known(&event.table, states).is_some()
            }
            (Some((_, Some(old))), Evidence::Row { transaction: None, .. }, Columns::Known(new)) => {
                old.has_rows_like(new)
            }
            _ => false,
        }
    }

    /// Fails if a hidden column has got a name that shows more of it.
    pub fn judge(&self, event: SchemaEvent, position: Position, states: &TableStates) -> Result<Option<Update>> {
        if self.is_stale(&event, states) {
            return Ok(None);
        }
        let SchemaEvent { table, former, columns, statement, evidence } = event;
        let (transaction, is_logged, creates) = match evidence {
            Evidence::Statement { transaction, creates, .. } => (Some(transaction), true, creates),
            Evidence::Row { transaction, .. } => (transaction, false, false),
            Evidence::Catalog { .. } => (None, false, false),
        };
        let old_name = former.as_ref().unwrap_or(&table);
        let before = self.known(old_name, states).filter(|_| !creates);
        let (kind, mut stored) = match (&columns, before) {
            (Columns::None, None) if !states.get(&table).is_some_and(|state| state.followed) || !is_logged => {
                return Ok(None);
            }
            (Columns::None, _) => (SchemaChangeKind::Drop, None),
            (Columns::Known(new), Some(old)) => (SchemaChangeKind::Alter, Some(descended(new, old, is_logged))),
            (Columns::Known(new), None) if !is_logged => (SchemaChangeKind::Snapshot, Some(new.clone())),
            (Columns::Known(new), None) => (SchemaChangeKind::Alter, Some(new.clone())),
            (Columns::Unknown, _) => {
                (SchemaChangeKind::Alter, before.map(|old| Outline { is_outdated: true, ..old.clone() }))
            }
        };
        let is_known = matches!(columns, Columns::Known(_));
        for column in stored.iter_mut().flat_map(|outline| &mut outline.columns).filter(|_| is_known) {
            if let Some(was) = column.was.as_ref().filter(|was| **was != column.name) {
                require_column_rules(&table, was, &column.name, self.settings)?;
            }
            column.is_hidden = self.is_hidden(&table, &column.name, states);
        }
        let after = stored.as_ref().filter(|_| is_known);
        let is_alike = former.is_none() && before.zip(after).is_some_and(|(old, new)| old.has_rows_like(new));
        let shown_statement = statement.filter(|text| {
            let sides = [(old_name, before, !creates), (&table, after, !matches!(columns, Columns::None))];
            let hides = |(name, outline, is_there): (_, _, bool)| is_there && self.has_rules(name, outline, states);
            !sides.into_iter().any(hides) && self.may_show(text, states)
        });
        let change = SchemaChange {
            kind: if creates { SchemaChangeKind::Create } else { kind },
            before: before.map(|outline| self.shown(old_name, outline, after, states)),
            after: after.map(|outline| self.shown(&table, outline, None, states)),
            statement: shown_statement,
            former: former.clone(),
            table: table.clone(),
            position,
            transaction,
        };
        // What concerns only hidden columns gives no message.
        let is_silent = former.is_none()
            && change.before.as_ref().zip(change.after.as_ref()).is_some_and(|(old, new)| {
                let keeps_nulls =
                    || old.columns.iter().zip(&new.columns).all(|(old, new)| old.required == new.required);
                old.has_rows_like(new) && (!is_logged || (change.statement.is_none() && keeps_nulls()))
            });
        let is_row = matches!(evidence, Evidence::Row { .. });
        if is_alike && is_row && before.is_some_and(|old| !old.is_outdated) {
            return Ok(None);
        }
        let is_cleared = kind == SchemaChangeKind::Drop && !is_logged;
        let replaced =
            (!is_alike && !is_cleared).then(|| (position.commit, before.filter(|_| !is_row && is_known).cloned()));
        stored.iter_mut().flat_map(|outline| &mut outline.columns).for_each(|column| column.was = None);
        let outlines = former.map(|former| (former, None)).into_iter().chain([(table, stored)]).collect();
        Ok(Some(Update { change: (!is_silent).then_some(change), outlines, replaced }))
    }

    pub fn remember(&mut self, Update { outlines, replaced, .. }: Update) {
        for (table, outline) in outlines {
            self.replaced.extend(replaced.clone().map(|replaced| (table.clone(), replaced)));
            self.pending.insert(table, outline);
        }
    }

    /// To be called between transactions.
    #[inline]
    pub fn settle(&mut self, states: &mut TableStates) {
        if !self.pending.is_empty() {
            self.pending.drain().for_each(|(table, outline)| states.revise(&table, |state| state.outline = outline));
        }
    }

    fn is_hidden(&self, table: &TableName, column: &str, states: &TableStates) -> bool {
        let known = states.get(table).and_then(|state| state.columns.as_ref());
        known.is_some_and(|known| known.hidden.contains(column)) || ColumnRules::new(table, self.settings).hides(column)
    }

    fn has_rules(&self, table: &TableName, outline: Option<&Outline>, states: &TableStates) -> bool {
        let names = outline.map(|outline| outline.columns.iter().map(|column| column.name.as_str()));
        ColumnRules::new(table, self.settings).hides_any(names)
            || outline.is_some_and(|outline| outline.columns.iter().any(|column| column.is_hidden))
            || states.get(table).and_then(|state| state.columns.as_ref()).is_some_and(|known| !known.hidden.is_empty())
    }

    /// A statement about one table can name the columns of another, as a foreign key does.
    fn may_show(&self, statement: &str, states: &TableStates) -> bool {
        let text = statement.to_lowercase();
        let is_named = |table: &TableName| {
            let (name, is_in_word) = (table.table.to_lowercase(), |c: char| c.is_alphanumeric() || c == '_');
            text.match_indices(&name)
                .any(|(at, _)| !text[..at].ends_with(is_in_word) && !text[at + name.len()..].starts_with(is_in_word))
        };
        self.settings.schema_changes.statements
            && statement.len() <= LONGEST_STATEMENT
            && !states.iter().any(|(table, _)| {
                let outline = self.known(table, states);
                outline.is_some() && is_named(table) && self.has_rules(table, outline, states)
            })
    }

    /// A column that was hidden, and is not in the `later` outline, stays hidden even if its rule is gone.
    fn shown(&self, table: &TableName, outline: &Outline, later: Option<&Outline>, states: &TableStates) -> Outline {
        let (rules, renames) = (ColumnRules::new(table, self.settings), self.settings.table(table).rename);
        let published = |name: &String| renames.get(name).unwrap_or(name).clone();
        let show = |column: &OutlineColumn| {
            let is_gone = later.is_none_or(|later| later.column(&column.name).is_none());
            let is_hidden = (column.is_hidden && is_gone) || self.is_hidden(table, &column.name, states);
            let (name, was) = (published(&column.name), column.was.as_ref().map(published));
            if !is_hidden {
                return Some(OutlineColumn { name, was, is_hidden, ..column.clone() });
            }
            // Its labels and its default are values of it.
            rules.masks(&column.name).then(|| OutlineColumn {
                name,
                was,
                is_hidden,
                sql_type: "text".into(),
                ..OutlineColumn::default()
            })
        };
        let columns: Vec<_> = outline.columns.iter().filter_map(show).collect();
        let key = outline.key.iter().map(published).filter(|name| columns.iter().any(|column| column.name == *name));
        Outline { key: key.collect(), columns, charset: outline.charset.clone(), is_outdated: false }
    }
}

/// Fills in which of the old columns each new one is, and what is known of it.
fn descended(new: &Outline, old: &Outline, is_logged: bool) -> Outline {
    let mut new = if is_logged { new.clone() } else { new.clone().with_details_of(old) };
    // Another table with the same columns may have other numbers.
    let is_alike = new.has_rows_like(old);
    let names: Vec<_> = new.columns.iter().map(|column| column.name.clone()).collect();
    for column in &mut new.columns {
        let by_number =
            old.columns.iter().find(|known| !is_alike && known.number.is_some() && known.number == column.number);
        // A row names the last of all the names that its column has had.
        let is_news = |was: &String| is_logged || (old.column(was).is_some() && !names.contains(was));
        column.was = by_number.map(|known| known.name.clone()).or(column.was.take().filter(is_news));
        column.number = column.number.or_else(|| old.column(column.was.as_ref().unwrap_or(&column.name))?.number);
    }
    new
}
