//! Which columns are published, under which names, and with which values.

use std::collections::HashSet;

use super::mask::Mask;
use super::{Rules, Scratch};
use crate::config::TransformSettings;
use crate::error::{Error, Result};
use crate::model::{Change, Column, ColumnType, SourceType, Table, Value, is_same_column};

/// Where each published column's value comes from.
pub struct Projection(Vec<Source>);

enum Source {
    Column(usize),
    Masked(usize, Mask),
    Constant(String),
}

impl Projection {
    /// The shaped table, and the projection unless rows fit that table as they are. `key` is in the source's places.
    pub fn new(rules: Rules, key: &[usize], settings: TransformSettings<'_>) -> Result<(Table, Option<Self>)> {
        let Rules { table, own, .. } = rules;
        // A rule that hides a column may name one that is absent.
        for name in own.rename.keys().filter(|name| !own.mask.contains_key(*name)) {
            rules.column("rename", name)?;
        }
        let secret = settings.mask_key;
        let mut shaped = Table { name: table.name.clone(), columns: Vec::new(), key: Vec::new() };
        let mut sources = Vec::new();
        for (place, column) in table.columns.iter().enumerate() {
            let hides = |rule: &String| table.is_hidden_by(rule, &column.name);
            let is_named = |name: &String| is_same_column(name, &column.name, settings.ignores_case);
            let listed = own.columns.as_ref().is_none_or(|names| names.iter().any(is_named));
            let excluded = own.exclude_columns.iter().any(hides);
            let mask = own.mask.get(&column.name).or_else(|| Some(own.mask.iter().find(|(rule, _)| hides(rule))?.1));
            if key.contains(&place) {
                let hidden_by = [(!listed, "columns"), (excluded, "exclude_columns"), (mask.is_some(), "mask")];
                if let Some((_, rule)) = hidden_by.into_iter().find(|&(hidden, _)| hidden) {
                    return Err(Error::settings(
                        format!("`{rule}` would hide {:?}, which is a key column of {}", column.name, table.name),
                        "choose another key with `key_columns`, or add the table to reader.exclude",
                    ));
                }
                shaped.key.push(shaped.columns.len());
            }
            if !listed || excluded {
                continue;
            }
            let mut names: Vec<_> = (column.former_names.iter().chain([&column.name]))
                .map(|name| own.rename.get(name).unwrap_or(name).clone())
                .collect();
            names.dedup();
            let mut column = Column { name: names.pop().unwrap_or_default(), former_names: names, ..column.clone() };
            sources.push(match mask.map(|mask| Mask::new(mask, secret)) {
                None => Source::Column(place),
                Some(Some(mask)) => {
                    // Its default, its labels and its constraints are not those of what is published.
                    column.declared = None;
                    if !matches!(mask, Mask::Null) {
                        column.kind = ColumnType::Text;
                    }
                    Source::Masked(place, mask)
                }
                Some(None) => {
                    let cause = format!("the `hash` mask of {} has no secret", table.name);
                    return Err(Error::settings(cause, "set `formatter.mask_key`"));
                }
            });
            shaped.columns.push(column);
        }
        for (name, text) in &own.add {
            let source_type = SourceType { name: "text".into(), id: 0, modifier: -1 };
            shaped.columns.push(Column {
                name: name.clone(),
                kind: ColumnType::Text,
                source_type,
                in_identity: false,
                declared: None,
                former_names: Vec::new(),
            });
            sources.push(Source::Constant(text.clone()));
        }
        check_distinct(&shaped)?;
        let unchanged =
            sources.len() == table.columns.len() && sources.iter().all(|source| matches!(source, Source::Column(_)));
        Ok((shaped, (!unchanged).then_some(Self(sources))))
    }

    pub fn project<R>(&self, change: &Change, scratch: &mut Scratch, publish: impl FnOnce(&Change) -> R) -> R {
        let rows = || change.before.into_iter().chain(change.after);
        scratch.digests.clear();
        for row in rows() {
            scratch.digests.extend(self.0.iter().filter_map(|source| match source {
                Source::Masked(place, mask) => mask.digest(row[*place]),
                Source::Column(_) | Source::Constant(_) => None,
            }));
        }
        let mut digests = scratch.digests.iter();
        let mut values: Vec<Value> = std::mem::take(&mut scratch.values);
        for row in rows() {
            values.extend(self.0.iter().map(|source| match source {
                Source::Column(place) => row[*place],
                Source::Masked(place, mask) => mask.apply(row[*place], &mut digests),
                Source::Constant(text) => Value::Text(text.as_bytes()),
            }));
        }
        let (before, after) = values.split_at(change.before.map_or(0, |_| self.0.len()));
        let published = publish(&Change {
            before: change.before.and(Some(before)),
            after: change.after.and(Some(after)),
            ..*change
        });
        // Collecting an emptied vector keeps its allocation, and ends its borrow of the change.
        values.clear();
        scratch.values = values.into_iter().map(|_| Value::Null).collect();
        published
    }
}

fn check_distinct(shaped: &Table) -> Result<()> {
    let mut seen = HashSet::new();
    match shaped.columns.iter().find(|column| !seen.insert(&column.name)) {
        Some(twice) => Err(Error::settings(
            format!("{} would be published with two columns named {:?}", shaped.name, twice.name),
            "choose another name in `rename` or `add`",
        )),
        None => Ok(()),
    }
}
