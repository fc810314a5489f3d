//! Debezium's lists of regular expressions.

use crate::config::import::connect::keys::checked;
use crate::config::import::{Entry, Import};

/// Takes a list of regular expressions, which Debezium matches against whole names in any letter case, as one.
pub fn take_list(import: &mut Import, keys: &[&str]) -> Option<(Entry, String)> {
    let entry = import.take_any(keys)?;
    any_of(import, &entry).map(|expression| (entry, expression))
}

pub fn any_of(import: &mut Import, entry: &Entry) -> Option<String> {
    let text = entry.value.replace(r"\,", r"\x2c");
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    let unanchored = |item: &str| {
        let item = item.strip_prefix('^').unwrap_or(item);
        item.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(item).to_owned()
    };
    let items: Vec<_> = items.map(|item| checked(import, entry, unanchored(item))).collect::<Option<_>>()?;
    Some(format!("(?i:{})", items.join("|")))
}
