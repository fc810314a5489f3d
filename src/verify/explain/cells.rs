//! A published row, as it is compared and shown. Pure.

use serde_json::{Map, Value as Json};

use crate::formatter::decode::Cell;
use crate::verify::Hidden;
use crate::verify::fields::{Field, NULL};
use crate::verify::hidden::json_of;

/// A row's fields, each with its digest and its value. An absent value is None.
pub type Cells = Vec<(String, u64, Option<Json>)>;

pub fn cells(row: &[Cell<'_>]) -> Cells {
    row.iter().map(|cell| (cell.name.into(), Field::of(cell).value, json_of(cell))).collect()
}

pub fn as_json(row: &[Cell<'_>]) -> Map<String, Json> {
    row.iter().filter_map(|cell| Some((cell.name.into(), json_of(cell)?))).collect()
}

pub fn shown(row: &Cells, hidden: &Hidden) -> Map<String, Json> {
    row.iter().filter_map(|(name, _, value)| Some((name.clone(), hidden.value(name, value.clone()?)?))).collect()
}

/// A row from before a column was added has NULL there.
pub fn differing(wanted: &Cells, found: &Cells) -> Vec<String> {
    let digest_of = |name: &String| found.iter().find(|(own, ..)| own == name).map_or(NULL, |(_, digest, _)| *digest);
    wanted.iter().filter(|(name, digest, _)| digest_of(name) != *digest).map(|(name, ..)| name.clone()).collect()
}
