//! Turns the changes of one version of a table into writes to the target's table. Pure.

use std::rc::Rc;

use super::Mapping;
use crate::config::TargetMode;
use crate::model::{Cell, Op, Row, RowChange, Stamp, moment_text};
use crate::target::convert::{Converter, UNKNOWN_LABEL};
use crate::target::{Destination, Traits, Write};

pub struct Binding {
    pub to: Rc<Destination>,
    pub mode: TargetMode,
    /// For each of the target's columns, the place of its value in a change's row.
    pub columns: Vec<Option<(usize, Converter)>>,
    /// The places and the names of the source's columns that are written.
    sources: Vec<(usize, String)>,
    /// A change's rows are the target's as they are.
    is_identity: bool,
    /// An update finds its row only by the old one.
    needs_old_row: bool,
}

/// Why a change cannot be written as the table is.
pub enum Unfit {
    /// The column takes no NULL.
    Null(usize),
    /// The column's enum lacks some of these labels.
    Labels(usize, Vec<String>),
    Value(usize, &'static str),
    Change(&'static str),
}

impl Binding {
    /// `places` are those of the mapping's columns in the target's table. `width` is that of the source's rows.
    pub fn new(
        to: Rc<Destination>,
        mapping: &Mapping,
        places: &[Option<usize>],
        width: usize,
        traits: &Traits,
    ) -> Self {
        let Mapping { mode, shape, sources, has_other_key, .. } = mapping;
        let mut columns = vec![None; to.table.columns.len()];
        for (number, place) in places.iter().enumerate().filter_map(|(number, place)| Some((number, (*place)?))) {
            let converter = Converter::new(shape, &shape.columns[number], &to.table.columns[place], traits);
            columns[place] = Some((if *mode == TargetMode::History { number } else { sources[number] }, converter));
        }
        let is_same = |(place, column): (usize, &Option<(usize, Converter)>)| {
            column.as_ref().is_some_and(|(source, converter)| *source == place && converter.is_identity())
        };
        let is_identity =
            *mode != TargetMode::History && columns.len() == width && columns.iter().enumerate().all(is_same);
        let sources = sources.iter().zip(&shape.columns).map(|(&place, column)| (place, column.name.clone())).collect();
        Self { needs_old_row: *has_other_key || to.key.is_empty(), to, mode: *mode, columns, sources, is_identity }
    }

    pub fn describe(&self, unfit: &Unfit) -> String {
        let column = |place: &usize| {
            let column = &self.to.table.columns[*place];
            format!("column {:?} ({})", column.name, column.sql_type)
        };
        match unfit {
            Unfit::Null(place) => format!("{} takes no NULL", column(place)),
            Unfit::Labels(place, _) => format!("{} cannot hold a value: {UNKNOWN_LABEL}", column(place)),
            Unfit::Value(place, why) => format!("{} cannot hold a value: {why}", column(place)),
            Unfit::Change(why) => (*why).into(),
        }
    }

    /// The change keeps its rows unless this succeeds.
    pub fn write(&self, change: &mut RowChange, stamp: &Stamp) -> Result<Write, Unfit> {
        if self.mode == TargetMode::History {
            return self
                .convert(&self.history_row(change, stamp), |_| true)
                .and_then(|row| self.fit(row))
                .map(Write::Insert);
        }
        let key = &self.to.key;
        let has_key = |row: &Row| key.iter().all(|&place| row.get(place).text().is_some());
        let is_whole =
            |row: &Row| !row.has_absent() || self.sources.iter().all(|(place, _)| row.get(*place) != Cell::Absent);
        let before = change.before.as_ref().filter(|before| !key.is_empty() || is_whole(before));
        let from =
            before.map(|before| self.convert(before, |place| key.is_empty() || key.contains(&place))).transpose()?;
        let from = from.filter(has_key);
        let unknown = Unfit::Change(match key.is_empty() {
            true => "the table has no key, and the message has no whole old row; `key_columns` can name a key",
            false if self.needs_old_row => {
                "the message lacks a column of `key_columns`, which takes REPLICA IDENTITY FULL at the source"
            }
            false => "the message has no value for a column of the key",
        });
        let Some(after) = &change.after else { return from.map(Write::Delete).ok_or(unknown) };
        let (is_whole, converted) =
            (is_whole(after), (!self.is_identity).then(|| self.convert(after, |_| true)).transpose()?);
        self.require_values(converted.as_ref().unwrap_or(after))?;
        if !has_key(converted.as_ref().unwrap_or(after))
            || (self.needs_old_row && change.op == Op::Update && from.is_none())
        {
            return Err(unknown);
        }
        let to = converted.or_else(|| change.after.take()).unwrap_or_default();
        Ok(match from.filter(|from| key.is_empty() || key.iter().any(|&place| from.get(place) != to.get(place))) {
            Some(from) => Write::Move { from, to, is_whole },
            None if !is_whole && !key.is_empty() => Write::Patch(to),
            None if change.op == Op::Update => Write::Upsert(to),
            None => Write::Insert(to),
        })
    }

    fn fit(&self, row: Row) -> Result<Row, Unfit> {
        self.require_values(&row).map(|()| row)
    }

    /// MySQL would put a number or the time in the place of such a NULL.
    fn require_values(&self, row: &Row) -> Result<(), Unfit> {
        let mut columns = self.to.table.columns.iter().enumerate();
        let null =
            columns.find(|(place, column)| column.required && !column.is_generated && row.get(*place) == Cell::Null);
        null.map_or(Ok(()), |(place, _)| Err(Unfit::Null(place)))
    }

    /// The row with a cell for each of the target's columns, of which only the `wanted` ones have values.
    pub fn convert(&self, row: &Row, wanted: impl Fn(usize) -> bool) -> Result<Row, Unfit> {
        let mut converted = Row::with_capacity(self.columns.len(), row.length());
        for (place, column) in self.columns.iter().enumerate() {
            let is_left_out = self.to.table.columns[place].is_generated && !self.to.key.contains(&place);
            match column
                .as_ref()
                .filter(|_| wanted(place) && !is_left_out)
                .map(|(source, converter)| (row.get(*source), converter))
            {
                Some((Cell::Text(text), converter)) => match converter.convert(text) {
                    Ok(text) => converted.push(Cell::Text(&text)),
                    Err(UNKNOWN_LABEL) => return Err(Unfit::Labels(place, converter.labels_in(text))),
                    Err(why) => return Err(Unfit::Value(place, why)),
                },
                other => converted.push(other.map_or(Cell::Absent, |(cell, _)| cell)),
            }
        }
        Ok(converted)
    }

    /// The new row, or the old one of a delete, and then what the mode adds.
    fn history_row(&self, change: &RowChange, stamp: &Stamp) -> Row {
        let (mut row, mut absent) = (Row::default(), Vec::new());
        for (place, name) in &self.sources {
            let cell = change.after.as_ref().or(change.before.as_ref()).map_or(Cell::Null, |row| row.get(*place));
            absent.extend((cell == Cell::Absent).then_some(name));
            row.push(if cell == Cell::Absent { Cell::Null } else { cell });
        }
        let by_offset = || format!("{:05}-{:019}", stamp.partition.number, stamp.offset);
        let added = [
            Some(change.op.name().into()),
            Some(stamp.position.map_or_else(by_offset, |position| position.to_string())),
            change.transaction.as_deref().map(Into::into),
            change.committed_at.and_then(moment_text),
            (!absent.is_empty()).then(|| serde_json::json!(absent).to_string()),
        ];
        added.iter().for_each(|text| row.push(text.as_deref().map_or(Cell::Null, Cell::Text)));
        row
    }
}
