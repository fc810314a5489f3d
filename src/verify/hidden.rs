//! Applies a table's hiding rules to values that were published, perhaps before those rules. Pure.

use serde_json::{Map, Value as Json};

use crate::config::{Mask, Settings, TableSettings};
use crate::formatter::decode::Cell;
use crate::formatter::{debezium, field_name};
use crate::model::{Table, is_spelled_like};

const MASKED: &str = "(masked)";

pub struct Hidden {
    own: TableSettings,
    columns: Vec<String>,
    style: crate::config::Debezium,
}

impl Hidden {
    /// `table` is as the database has it now.
    pub fn new(table: &Table, settings: &Settings) -> Self {
        let columns = table.columns.iter().map(|column| column.name.clone()).collect();
        Self { own: settings.table(&table.name), columns, style: settings.debezium.clone() }
    }

    pub fn hides_nothing(&self) -> bool {
        self.own.mask.is_empty() && self.own.exclude_columns.is_empty() && self.own.columns.is_none()
    }

    /// Whether a layout may give the field's name to this column.
    fn names(&self, column: &str, field: &str) -> bool {
        let renamed = self.own.rename.iter().filter(|(old, _)| is_spelled_like(old, column)).map(|(_, new)| &**new);
        renamed.chain([column]).any(|name| {
            let others = debezium::field_names(name, self.style.field_names).into_iter().chain([field_name(name)]);
            others.chain([name.into()]).any(|name| is_spelled_like(&name, field))
        })
    }

    /// None if the field is left out.
    pub fn value(&self, field: &str, value: Json) -> Option<Json> {
        let (own, is_it) = (&self.own, |column: &String| self.names(column, field));
        // A field that no column has now may be a hidden one's, under an earlier name.
        let is_among = |columns: &[String]| columns.iter().chain(own.add.keys()).any(is_it);
        let is_listed =
            self.hides_nothing() || (is_among(&self.columns) && own.columns.as_deref().is_none_or(is_among));
        let is_digest = |text: &str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let masked = match (own.mask.iter().find(|(column, _)| is_it(column)).map(|(_, mask)| mask), value) {
            (None, value) | (_, value @ Json::Null) => value,
            (Some(Mask::Null), _) => Json::Null,
            (Some(Mask::Text(text)), _) => text.as_str().into(),
            (Some(Mask::Keep(count)), Json::String(text)) => text.chars().take(*count).collect::<String>().into(),
            (Some(Mask::Hash), Json::String(text)) if is_digest(&text) => text.into(),
            _ => MASKED.into(),
        };
        (is_listed && !own.exclude_columns.iter().any(is_it)).then_some(masked)
    }

    /// Without its absent values.
    pub fn row(&self, cells: &[Cell<'_>]) -> Map<String, Json> {
        cells.iter().filter_map(|cell| Some((cell.name.to_owned(), self.value(cell.name, json_of(cell)?)?))).collect()
    }
}

/// None if it is absent.
pub fn json_of(cell: &Cell<'_>) -> Option<Json> {
    cell.exact.map(Json::from).or_else(|| cell.value.map(|value| serde_json::to_value(value).unwrap_or_default()))
}
