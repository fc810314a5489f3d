//! Users' names as the names of folders and of Avro's fields. Pure.

use sha2::{Digest, Sha256};

use crate::model::TableName;

/// A name with any other character gets `_` for each, and a digest that keeps it apart from the others.
fn clean(name: &str, is_first: impl Fn(char) -> bool, is_legal: impl Fn(char) -> bool) -> String {
    if name.starts_with(&is_first) && name.chars().all(&is_legal) {
        return name.into();
    }
    let plain = name.replace(|c: char| !is_legal(c), "_");
    format!("{}{plain}_{}", if plain.starts_with(is_first) { "" } else { "x" }, hex::encode(&Sha256::digest(name)[..4]))
}

/// Engines disagree on whether a `%` in a table's path is an escape, and pass over a folder that begins with `_`.
pub fn segment(name: &str) -> String {
    clean(name, |c| c.is_ascii_alphanumeric(), |c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

pub fn folder(table: &TableName) -> String {
    format!("{}/{}", segment(&table.schema), segment(&table.table))
}

pub fn avro(name: &str) -> String {
    clean(name, |c| c.is_ascii_alphabetic() || c == '_', |c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_its_folder_or_meets_another() {
        assert_eq!(folder(&TableName::new("public", "order-lines")), "public/order-lines");
        let all = ["..", "../x", ".._x", "_cdc", "a b", "a/b", "ü"].map(segment);
        assert!(all.iter().all(|it| !it.contains('/') && !it.starts_with(['.', '_'])), "{all:?}");
        assert_eq!(std::collections::BTreeSet::from_iter(&all).len(), all.len());
    }
}
