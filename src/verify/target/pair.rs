//! A source's table and the target's table for it. It reduces the rows of both to what they must have in common.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::rounds::Seen;
use crate::apply::{self, Binding, Fitting, Mapping};
use crate::config::{Layout, Settings, TargetMode};
use crate::consumer::shape_of_schema;
use crate::error::{Error, Result};
use crate::formatter::{plain_money, row_schema};
use crate::model::{Cell, Change, ColumnType, Op, Position, Row, Table, TableName, Value};
use crate::reader::snapshot::Rows;
use crate::target::Stored;
use crate::transform::{Scratch, Transform};

/// A row's values as the target spells them. None stands for NULL.
pub type Texts = Vec<Option<String>>;

pub struct Pair {
    pub table: Arc<Table>,
    /// In the target.
    pub name: TableName,
    transform: Transform,
    scratch: Scratch,
    /// None if the target has no such table.
    binding: Option<Binding>,
    /// The target's columns that are compared.
    places: Vec<usize>,
    /// The source's columns that the target has not got, with their places in the published rows. They must be NULL.
    pub lacking: Vec<String>,
    lacking_places: Vec<usize>,
    /// For each column of the source's key, its place in the target's table. Empty unless the two have the same key.
    key: Vec<usize>,
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Pair {
    /// The inner error says why there is nothing to compare.
    pub fn new(
        table: Arc<Table>,
        topic: &str,
        publisher: &Settings,
        (settings, stored): (&Settings, &mut dyn Stored),
    ) -> Result<Result<Self, String>> {
        let own = publisher.table(&table.name);
        if own.outbox.is_some() || !matches!(own.layout, Layout::Envelope | Layout::Row) {
            return Ok(Err("only tables in the `envelope` and `row` layouts are compared with a target".into()));
        } else if !own.skip.is_empty() || !own.when_changed.is_empty() || !own.when_all_changed.is_empty() {
            return Ok(Err("its settings leave some of its changes out".into()));
        }
        let transform = Transform::new(&table, &own, publisher.for_transform())?;
        let published = transform.table();
        let Some(shape) = shape_of_schema(&row_schema(&published, &publisher.for_formatter())?) else {
            return Ok(Err("it has no schema".into()));
        };
        let mut catalog = stored.catalog();
        let mapping = Mapping::new(&shape, topic, settings, catalog.traits())?;
        if mapping.mode != TargetMode::Mirror {
            return Ok(Err(format!("the target writes it in {} mode", mapping.mode)));
        }
        let name = mapping.shape.name.clone();
        let (described, sources) = (catalog.describe(&name)?, mapping.sources.clone());
        let binding = Fitting::new(apply::section(settings)?, (&shape, true, None), mapping, None, described)?
            .bind(None, catalog.traits())?;
        let columns = binding.as_ref().map_or(&[][..], |binding| &binding.columns);
        let place_of =
            |source: usize| columns.iter().position(|column| column.as_ref().is_some_and(|(own, _)| *own == source));
        let lacking_places: Vec<_> = sources.iter().copied().filter(|&source| place_of(source).is_none()).collect();
        let published_name =
            |&place: &usize| own.rename.get(&table.columns[place].name).unwrap_or(&table.columns[place].name);
        let in_target =
            |place| place_of(published.columns.iter().position(|column| column.name == *published_name(place))?);
        let key: Vec<_> = table.key.iter().filter_map(in_target).collect();
        let is_same_key = binding
            .as_ref()
            .is_some_and(|it| it.to.key.len() == table.key.len() && it.to.key.iter().all(|place| key.contains(place)));
        Ok(Ok(Self {
            places: sources.iter().filter_map(|&source| place_of(source)).collect(),
            lacking: lacking_places.iter().map(|&place| published.columns[place].name.clone()).collect(),
            key: if is_same_key { key } else { Vec::new() },
            lacking_places,
            table,
            name,
            transform,
            binding,
            scratch: Scratch::default(),
        }))
    }

    /// Its rows cannot be sent again one by one.
    pub fn is_keyless(&self) -> bool {
        self.key.is_empty()
    }

    pub fn column_name(&self, number: usize) -> String {
        let own =
            self.binding.as_ref().zip(self.places.get(number)).map(|(it, &place)| &it.to.table.columns[place].name);
        own.or_else(|| self.lacking.get(number - self.places.len())).cloned().unwrap_or_default()
    }

    pub fn key_json(&self, key: &[String]) -> Map<String, Json> {
        let entry = |(&place, text): (&usize, &String)| {
            let column = &self.table.columns[place];
            let number = text.parse::<i64>().ok().filter(|_| matches!(column.kind, ColumnType::Int | ColumnType::Long));
            (column.name.clone(), number.map_or_else(|| text.as_str().into(), Json::from))
        };
        self.table.key.iter().zip(key).map(entry).collect()
    }

    /// `texts` are by `places`, and then by `lacking`. None stands for NULL.
    fn seen(&self, texts: &[Option<String>], key: Vec<String>) -> Seen {
        let digests: Vec<_> = texts.iter().map(digest).collect();
        if self.is_keyless() {
            let whole = [digest(&digests), digest((1, &digests))];
            return Seen {
                identity: whole.into_iter().flat_map(u64::to_be_bytes).collect(),
                key: Vec::new(),
                digests: vec![whole[0]],
            };
        }
        let text =
            |place: &usize| &texts[self.places.iter().position(|own| own == place).expect("the key is compared")];
        Seen { identity: crate::verify::json(&Vec::from_iter(self.key.iter().map(text))), key, digests }
    }

    pub fn each_of_source(
        &mut self,
        table: &Arc<Table>,
        rows: &Rows,
        visit: &mut impl FnMut(Seen) -> Result<()>,
    ) -> Result<()> {
        let columns = |table: &Table| {
            Vec::from_iter(table.columns.iter().map(|column| (column.name.clone(), column.kind.clone())))
        };
        if columns(table) != columns(&self.table) {
            return Err(Error::stop("its columns have changed during the check", "try again later"));
        }
        rows.each(|values| match self.source_texts(Op::Snapshot, values)? {
            Some(texts) => visit(self.seen(&texts, table.key_of(values).unwrap_or_default())),
            None => Ok(()),
        })
    }

    /// By `places`, and then by `lacking`. None if the publisher's rules drop the row, which `where` does to no delete.
    fn source_texts(&mut self, op: Op, values: &[Value<'_>]) -> Result<Option<Texts>> {
        let (published, is_delete) = (self.transform.table(), op == Op::Delete);
        let (before, after) = (is_delete.then_some(values), (!is_delete).then_some(values));
        let change = Change { op, position: Position::default(), transaction: None, before, after };
        let texts = |shaped: &Change<'_>| {
            let text = |(value, column): (&Value<'_>, &crate::model::Column)| {
                let Value::Text(text) = *value else { return None };
                Some(plain_money(&column.kind, text).unwrap_or_else(|| String::from_utf8_lossy(text).into()))
            };
            Vec::from_iter(shaped.after.or(shaped.before).unwrap_or_default().iter().zip(&published.columns).map(text))
        };
        let Some(mut texts) = self.transform.apply(&change, &mut self.scratch, texts)? else { return Ok(None) };
        let converters = self.places.iter().filter_map(|&place| self.binding.as_ref()?.columns[place].as_ref());
        // A value that the target cannot hold differs from whatever it has.
        let in_target = converters.map(|(source, converter)| {
            let text = texts[*source].as_deref()?;
            Some(converter.convert(text).map_or_else(|_| format!("\0{text}"), |text| converter.canonical(&text)))
        });
        let mut all: Vec<_> = in_target.collect();
        all.extend(self.lacking_places.iter().map(|&place| texts[place].take()));
        Ok(Some(all))
    }

    fn target_texts(&self, binding: &Binding, row: &Row) -> Texts {
        let canonical =
            |(cell, &place): (Cell<'_>, &usize)| Some(binding.columns[place].as_ref()?.1.canonical(cell.text()?));
        let mut texts: Vec<_> = row.cells().zip(&self.places).map(canonical).collect();
        texts.resize(self.places.len() + self.lacking.len(), None);
        texts
    }

    /// The published names of the columns that `find` gives.
    pub fn published_names(&self) -> Vec<String> {
        let published = self.transform.table();
        let sources = self.places.iter().filter_map(|&place| Some(self.binding.as_ref()?.columns[place].as_ref()?.0));
        sources.map(|source| published.columns[source].name.clone()).chain(self.lacking.clone()).collect()
    }

    /// What the target should have of one row of the source, and what it has. `values` need only hold the key, unless the row
    /// `exists`. None if the target's table does not find its rows by these values.
    pub fn find(
        &mut self,
        values: &[Value<'_>],
        exists: bool,
        stored: &mut dyn Stored,
    ) -> Result<Option<[Option<Texts>; 2]>> {
        let wanted = if exists { self.source_texts(Op::Snapshot, values)? } else { None };
        let known = self.source_texts(Op::Delete, values)?.unwrap_or_default();
        let Some(binding) = &self.binding else { return Ok(Some([wanted, None])) };
        let number_of = |place: &usize| self.places.iter().position(|own| own == place);
        let key = binding.to.key.iter().map(|place| Some((*place, known.get(number_of(place)?)?.clone()?)));
        let Some(key) = key.collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()) else { return Ok(None) };
        let mut found = None;
        if key.iter().all(|(_, text)| !text.starts_with('\0')) {
            stored.scan_for(&binding.to.table, &self.places, &key, &mut |row| {
                let texts = self.target_texts(binding, &row);
                if key.iter().filter_map(|(place, _)| number_of(place)).all(|number| texts[number] == known[number]) {
                    found = Some(texts);
                }
                Ok(())
            })?;
        }
        Ok(Some([wanted, found]))
    }

    pub fn each_of_target(&self, stored: &mut dyn Stored, mut visit: impl FnMut(Seen) -> Result<()>) -> Result<()> {
        let Some(binding) = &self.binding else { return Ok(()) };
        stored.scan(&binding.to.table, &self.places, &mut |row: Row| {
            let texts = self.target_texts(binding, &row);
            let source_text = |(place, &source): (&usize, &usize)| {
                let text = row.get(self.places.iter().position(|own| own == place)?).text()?;
                Some(as_in_source(&self.table.columns[source].kind, text))
            };
            visit(self.seen(&texts, self.key.iter().zip(&self.table.key).filter_map(source_text).collect()))
        })
    }
}

/// A key of a row that only the target has.
fn as_in_source(kind: &ColumnType, text: &str) -> String {
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    match kind {
        ColumnType::Bool => if matches!(text, "t" | "1") { "t" } else { "f" }.into(),
        ColumnType::Time | ColumnType::Timestamp => trimmed(text.trim_end_matches("+00")),
        ColumnType::TimestampTz if !text.contains("+00") && !text.ends_with("infinity") => trimmed(text) + "+00",
        _ => text.into(),
    }
}
