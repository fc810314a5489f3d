//! The ways in which any connector's keys are read.

use crate::config::import::{Entry, Import, name};

/// Sets our `name` after the connector's, or else after `otherwise`. Returns the connector's.
pub fn name(import: &mut Import, otherwise: &str) -> Option<Entry> {
    let entry = import.take("name");
    match &entry {
        Some(entry) => import.honour(entry, "name", name::of_text(entry.value.trim())),
        None => import.assume("name", name::of_text(otherwise)),
    }
    entry
}

/// Connect also takes a class by its simple name, and a connector's without the word `Connector`.
pub fn is_class(entry: &Entry, class: &str) -> bool {
    let simple = class.rsplit('.').next().unwrap_or(class);
    [class, simple, simple.trim_end_matches("Connector")].iter().any(|name| entry.is(name))
}

/// Sets our `setting` to what the key's word stands for.
pub fn choose(import: &mut Import, key: &str, setting: &str, words: &[(&str, &str)]) {
    if let Some(entry) = import.take(key)
        && let Some(word) = import.word(&entry, words)
    {
        import.honour(&entry, setting, word);
    }
}

pub fn copy_flag(import: &mut Import, key: &str, setting: &str) {
    if let Some((entry, on)) = import.take_flag(key) {
        import.honour(&entry, setting, on);
    }
}

/// The expression, if it is one that can be used here.
pub fn checked(import: &mut Import, entry: &Entry, expression: String) -> Option<String> {
    if regex::Regex::new(&expression).is_ok() {
        return Some(expression);
    }
    let fix = "write it without look-around, back references and possessive quantifiers";
    import.refuse(entry, "it is not a regular expression that can be used here", fix);
    None
}

/// Gives verdicts on keys that are not translated. Each row begins with names, of which one that ends in a dot stands for
/// all that begin so. A refused row goes on with the values that ask for nothing, the reason and the cure, and the others
/// with the reason. The `missed` keys give a warning.
pub fn judge_by(
    import: &mut Import,
    refused: &[(&str, &str, &str, &str)],
    no_effect: &[(&str, &str)],
    missed: &[(&str, &str)],
) {
    for &(names, harmless, why, fix) in refused {
        for entry in import.take_where(among(names)) {
            match entry.value.is_empty() || harmless.split(' ').any(|value| entry.is(value)) {
                true => import.no_effect(&entry, "it asks for what is done anyway"),
                false => import.refuse(&entry, why, fix),
            }
        }
    }
    for &(names, why) in no_effect {
        import.take_where(among(names)).iter().for_each(|entry| import.no_effect(entry, why));
    }
    for &(names, why) in missed {
        import.take_where(among(names)).iter().for_each(|entry| import.warn(entry, why));
    }
}

pub fn among(names: &str) -> impl Fn(&str) -> bool {
    move |key| names.split(' ').any(|name| key == name || (name.ends_with('.') && key.starts_with(name)))
}
