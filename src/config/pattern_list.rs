//! Lists of patterns, or of what has one, that find those for a table without trying all.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::Pattern;
use crate::model::TableName;

/// So few are quicker to try than to look up.
const FEW: usize = 8;

/// The places of the items, by their patterns' schema and table in lower case. A part that is no plain name is empty.
type Index = HashMap<(String, String), Vec<usize>>;

/// In the settings it is a plain list.
#[derive(Clone, Deserialize, Serialize)]
#[serde(transparent)]
pub struct PatternList<T = Pattern> {
    items: Vec<T>,
    /// Made at the first use, and dropped whenever the items may change.
    #[serde(skip)]
    index: OnceLock<Arc<Index>>,
}

impl<T: AsRef<Pattern>> PatternList<T> {
    /// In rising order.
    pub fn places(&self, name: &TableName) -> impl DoubleEndedIterator<Item = usize> {
        let (all, found) = if self.len() <= FEW { (0..self.len(), Vec::new()) } else { (0..0, self.candidates(name)) };
        all.chain(found).filter(move |&place| self.items[place].as_ref().matches(name))
    }

    /// In the list's order.
    pub fn matching(&self, name: &TableName) -> impl Iterator<Item = &T> {
        self.places(name).map(|place| &self.items[place])
    }

    pub fn matches(&self, name: &TableName) -> bool {
        self.places(name).next().is_some()
    }

    /// Whether a pattern has the table's name in full.
    pub fn names(&self, name: &TableName) -> bool {
        self.matching(name).any(|item| item.as_ref().is_one_table())
    }

    /// Those that match none of the tables.
    pub fn unmatched<'n>(&self, names: impl IntoIterator<Item = &'n TableName>) -> Vec<&T> {
        let mut is_matched = vec![false; self.len()];
        names.into_iter().flat_map(|name| self.places(name)).for_each(|place| is_matched[place] = true);
        self.items.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched).map(|(item, _)| item).collect()
    }

    fn candidates(&self, name: &TableName) -> Vec<usize> {
        let index = self.index.get_or_init(|| {
            let (mut index, plain) =
                (Index::new(), |part: String| if part.contains('*') { String::new() } else { part.to_lowercase() });
            for (place, item) in self.items.iter().enumerate() {
                let key = item.as_ref().as_name().map(|name| (plain(name.schema), plain(name.table)));
                index.entry(key.unwrap_or_default()).or_default().push(place);
            }
            Arc::new(index)
        });
        let (schema, table) = (name.schema.to_lowercase(), name.table.to_lowercase());
        let keys = [(&*schema, &*table), (&schema, ""), ("", &table), ("", "")];
        let found = keys.into_iter().filter_map(|(schema, table)| index.get(&(schema.into(), table.into())));
        let mut places: Vec<_> = found.flatten().copied().collect();
        places.sort_unstable();
        places.dedup();
        places
    }
}

impl<T> From<Vec<T>> for PatternList<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, index: OnceLock::new() }
    }
}

impl<T> Default for PatternList<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> Deref for PatternList<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.items
    }
}

impl<T> DerefMut for PatternList<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        self.index.take();
        &mut self.items
    }
}

impl<T: PartialEq> PartialEq for PatternList<T> {
    fn eq(&self, other: &Self) -> bool {
        self.items == other.items
    }
}

impl<T: fmt::Debug> fmt::Debug for PatternList<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items.fmt(f)
    }
}

impl<T: JsonSchema> JsonSchema for PatternList<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        Vec::<T>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<T>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn list(texts: impl IntoIterator<Item = String>) -> PatternList {
        Vec::from_iter(texts.into_iter().map(|text| text.parse().unwrap())).into()
    }

    proptest! {
        #[test]
        fn the_index_finds_what_trying_all_finds(
            texts in prop::collection::vec(r#"[aA*İ]{1,2}\.[aA*Σ?]{1,2}|"a\.a"\.a|!?/a\.[aA]/"#, 0..30),
            (schema, table) in (r"[aA*İ]{1,2}|a\.a", "[aA*Σ?]{1,2}"),
        ) {
            let (list, name) = (list(texts), TableName::new(schema, table));
            let tried: Vec<_> = (0..list.len()).filter(|&place| list[place].matches(&name)).collect();
            prop_assert_eq!(list.unmatched([&name]).len(), list.len() - tried.len());
            prop_assert_eq!(Vec::from_iter(list.places(&name)), tried);
        }
    }

    #[test]
    fn a_name_is_tried_only_against_its_own_patterns_also_after_an_edit() {
        let mut list = list((0..1000).flat_map(|n| [format!("s{n}.t{n}"), format!("s{n}.*"), format!("*.t{n}")]));
        let name = TableName::new("s7", "t7");
        assert_eq!(list.candidates(&name), [21, 22, 23]);
        list.insert(0, "*.*".parse().unwrap());
        assert_eq!(list.candidates(&name), [0, 22, 23, 24]);
    }
}
