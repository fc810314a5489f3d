//! Folds problems that differ only in the names and numbers that they hold. Pure.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::LazyLock;

use regex::Regex;

use super::units::count;

/// So many are shown one by one.
const FEW: usize = 3;

/// What is in quotes, has a dot in it as `schema.table` does, or is a number.
static NAMES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:"[^"]*"|[^\s"'`(),;:.]+)(?:\.(?:"[^"]*"|[^\s"'`(),;:.]+))+|"[^"]*"|[0-9][0-9,]*"#)
        .expect("the pattern is a constant")
});

/// Keeps the order. The first of many alike comes with a line that names the next few. `text` also gives what else they must share.
pub fn fold<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    text: impl Fn(&T) -> (K, &str),
) -> Vec<(T, Option<String>)> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<(usize, T)>>::new());
    for (order, item) in items.into_iter().enumerate() {
        let (kind, words) = text(&item);
        let place = *places.entry((kind, NAMES.replace_all(words, "…").into_owned())).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push((order, item));
    }
    let mut kept = Vec::new();
    for mut group in groups {
        let more = (group.len() > FEW).then(|| others(&Vec::from_iter(group.iter().map(|(_, item)| text(item).1))));
        group.truncate(if more.is_some() { 1 } else { FEW });
        kept.extend(group.into_iter().map(|(order, item)| (order, (item, more.clone()))));
    }
    kept.sort_by_key(|(order, _)| *order);
    kept.into_iter().map(|(_, item)| item).collect()
}

fn others(texts: &[&str]) -> String {
    let own_name = |text: &&str| {
        let mut pairs = NAMES.find_iter(texts[0]).zip(NAMES.find_iter(text));
        pairs.find(|(first, own)| first.as_str() != own.as_str()).map(|(_, own)| own.as_str().to_owned())
    };
    let names: Vec<_> = texts[1..].iter().take(FEW).filter_map(own_name).collect();
    format!(
        "and {} more like it: {}{}",
        count(texts.len() as u64 - 1),
        names.join(", "),
        if texts.len() > FEW + 1 { ", …" } else { "" }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_problems_of_one_wording_are_folded() {
        let keyless = ["s.a", "s.\"b c\"", "s.d", "s.e", "s.f"].map(|name| format!("table {name} has no key"));
        let all = ["s.x is locked".to_owned()].into_iter().chain(keyless).chain(["s.y is locked".into()]);
        let folded = fold(all, |text| ((), text));
        let lines: Vec<_> = folded.iter().map(|(text, more)| (&**text, more.as_deref())).collect();
        let more = Some("and 4 more like it: s.\"b c\", s.d, s.e, …");
        assert_eq!(lines, [("s.x is locked", None), ("table s.a has no key", more), ("s.y is locked", None)]);
    }
}
