//! Settings go by name, so values that come under another name could escape the rules that hide them. Pure.

use crate::config::{ColumnLength, Layout, Mask, Settings, TableSettings};
use crate::error::{Error, Result};
use crate::model::{Table, TableName, is_same_column, is_spelled_like};

/// `event` joins the two names in a sentence.
pub fn require_rules(former: &TableName, event: &str, name: &TableName, settings: &Settings) -> Result<()> {
    let (old, new) = (settings.table(former), settings.table(name));
    if !settings.reader.matches(name) || hides_as_much(&new, &old) {
        return Ok(());
    }
    Err(Error::settings(
        format!("table {former} {event} {name}, for which no [[table]] block hides what was hidden"),
        format!(
            "give \"{name}\" a block with the same `mask`, `columns`, `exclude_columns` and `where`, or add it to \
             reader.exclude"
        ),
    ))
}

fn hides_as_much(new: &TableSettings, old: &TableSettings) -> bool {
    let masks = |(column, mask): (&String, &Mask)| {
        new.mask.get(column).is_some_and(|new| Shown::of(new).is_within(Shown::of(mask)))
    };
    old.mask.iter().all(masks)
        && old.exclude_columns.iter().all(|column| new.exclude_columns.contains(column))
        && (old.columns.is_none() || old.columns == new.columns)
        && (old.filter.is_none() || old.filter == new.filter)
}

/// Fails if a rule hides the column's old name, and none hides its new name as much.
pub fn require_column_rules(table: &TableName, old_name: &str, new_name: &str, settings: &Settings) -> Result<()> {
    let Some(rule) = ColumnRules::new(table, settings).escaped(old_name, new_name) else { return Ok(()) };
    Err(Error::settings(
        format!(
            "column {old_name:?} of {table} has been renamed to {new_name:?}, which `{rule}` does not hide as it hid \
             the old name"
        ),
        format!("have `{rule}` hide both names, since the log may still hold rows with the old one"),
    ))
}

/// All settings that hide values of one table's columns.
pub struct ColumnRules<'a> {
    table: &'a TableName,
    own: TableSettings,
    settings: &'a Settings,
}

/// What messages show of a hidden column.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shown {
    Nothing,
    Hash,
    /// So many characters.
    Start(usize),
}

impl Shown {
    fn of(mask: &Mask) -> Self {
        match *mask {
            Mask::Null | Mask::Text(_) => Self::Nothing,
            Mask::Hash => Self::Hash,
            Mask::Keep(characters) => Self::Start(characters),
        }
    }

    fn is_within(self, other: Self) -> bool {
        match (self, other) {
            (Self::Start(own), Self::Start(other)) => own <= other,
            _ => self == other || self == Self::Nothing,
        }
    }
}

impl<'a> ColumnRules<'a> {
    pub fn new(table: &'a TableName, settings: &'a Settings) -> Self {
        Self { table, own: settings.table(table), settings }
    }

    pub fn hides(&self, column: &str) -> bool {
        self.hiding(column, true).is_some()
    }

    /// Whether messages have the column, with other values.
    pub fn masks(&self, column: &str) -> bool {
        matches!(self.hiding(column, true), Some(("mask" | "debezium.stars" | "debezium.cut", _)))
    }

    /// Whether a rule hides rows or columns. Those of `[debezium]` count where they match one of `columns`, or where
    /// the columns are not known.
    pub fn hides_any<'c>(&self, columns: Option<impl Iterator<Item = &'c str>>) -> bool {
        let style = &self.settings.debezium;
        let has_patterns = self.own.layout == Layout::Debezium
            && (style.columns.is_some() || style.exclude_columns.is_some() || style.stars.len() + style.cut.len() > 0);
        self.names_columns()
            || self.own.filter.is_some()
            || columns.map_or(has_patterns, |mut columns| columns.any(|column| self.hides(column)))
    }

    /// Each name that `exclude_columns` and `mask` hold, with its rule.
    pub fn hidden_by_name(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let excluded = self.own.exclude_columns.iter().map(|name| ("exclude_columns", name));
        excluded.chain(self.own.mask.keys().map(|name| ("mask", name)))
    }

    pub fn names_columns(&self) -> bool {
        self.own.columns.is_some() || self.hidden_by_name().next().is_some()
    }

    /// The names in the table's block that are not spelled as any of its columns, each with its rule.
    pub fn absent(&self, table: &Table) -> Vec<(&'static str, &String)> {
        let named = self.own.columns.iter().flatten().map(|name| ("columns", name)).chain(self.hidden_by_name());
        named.filter(|(_, name)| !table.columns.iter().any(|column| self.is_same(name, &column.name))).collect()
    }

    /// What the patterns of `[debezium]` are matched against.
    pub fn debezium_name(&self, column: &str) -> String {
        format!("{}.{}", self.table, self.own.rename.get(column).map_or(column, String::as_str))
    }

    fn is_same(&self, one: &str, other: &str) -> bool {
        is_same_column(one, other, self.settings.for_transform().ignores_case)
    }

    /// The rule that hides the old name, if the new name shows more of the same values.
    pub fn escaped(&self, old_name: &str, new_name: &str) -> Option<&'static str> {
        if !self.settings.reader.matches(self.table) {
            return None;
        }
        let (rule, old) = self.hiding(old_name, true)?;
        let new = self.hiding(new_name, is_spelled_like(old_name, new_name));
        let is_hidden = new.is_some_and(|(_, new)| new.is_within(old));
        (!is_hidden).then_some(rule)
    }

    /// `loosely` lets a rule count that differs from the column in letter case or spaces.
    fn hiding(&self, column: &str, loosely: bool) -> Option<(&'static str, Shown)> {
        let own = &self.own;
        let names_it = |name: &String| self.is_same(name, column) || (loosely && is_spelled_like(name, column));
        if own.columns.as_ref().is_some_and(|names| !names.iter().any(|name| self.is_same(name, column))) {
            return Some(("columns", Shown::Nothing));
        } else if own.exclude_columns.iter().any(names_it) {
            return Some(("exclude_columns", Shown::Nothing));
        }
        let mask = own.mask.get(column).or_else(|| Some(own.mask.iter().find(|(name, _)| names_it(name))?.1));
        mask.map(|mask| ("mask", Shown::of(mask))).or_else(|| self.debezium_hiding(column))
    }

    fn debezium_hiding(&self, column: &str) -> Option<(&'static str, Shown)> {
        let style = Some(&self.settings.debezium).filter(|_| self.own.layout == Layout::Debezium)?;
        let full = self.debezium_name(column);
        let length =
            |rules: &[ColumnLength]| Some(rules.iter().find(|rule| rule.columns.matches_in_any_case(&full))?.length);
        if style.columns.as_ref().is_some_and(|columns| !columns.matches(&full)) {
            Some(("debezium.columns", Shown::Nothing))
        } else if style.exclude_columns.as_ref().is_some_and(|columns| columns.matches_in_any_case(&full)) {
            Some(("debezium.exclude_columns", Shown::Nothing))
        } else if length(&style.stars).is_some() {
            Some(("debezium.stars", Shown::Nothing))
        } else if style.hashes.iter().any(|rule| rule.columns.matches_in_any_case(&full)) {
            Some(("debezium.hashes", Shown::Hash))
        } else {
            length(&style.cut).map(|characters| ("debezium.cut", Shown::Start(characters)))
        }
    }
}
