//! Connect's chain of transforms, and the predicates that limit them.

mod debezium;
mod kafka;
mod options;

use std::collections::HashMap;

use options::Options;
use serde_json::{Value as Json, json};

use super::keys::checked;
use crate::config::import::{Entry, Import};

/// They only tell other systems of the messages.
const OBSERVERS: [&str; 2] = ["OpenLineage", "ActivateTracingSpan"];

/// The condition of a step for a predicate, and for its negation. None for a predicate that is refused.
type Predicates = HashMap<String, Option<[Json; 2]>>;

/// Sets the list `setting` to the `first` steps, and then the file's. Returns whether the file has any.
pub fn translate(import: &mut Import, setting: &str, first: Vec<Json>) -> bool {
    let predicates = predicates(import);
    let list = import.take("transforms");
    if let Some(list) = &list {
        let step =
            |alias| step(Options { import: &mut *import, start: format!("transforms.{alias}.") }, list, &predicates);
        let steps: Vec<_> = first.into_iter().chain(list.items().filter_map(step)).collect();
        import.honour(list, setting, steps);
    } else if !first.is_empty() {
        import.assume(setting, first);
    }
    for entry in import.take_where(|key| key.starts_with("transforms.") || key.starts_with("predicates.")) {
        import.no_effect(&entry, "its transform or predicate is not in the list of them");
    }
    list.is_some()
}

/// The class without its package, if that begins with `home`. Connect also takes a class by its simple name.
fn stock_class<'e>(class: &'e Entry, home: &str) -> Option<&'e str> {
    let (package, simple) = class.value.trim().rsplit_once('.').unwrap_or((home, class.value.trim()));
    package.starts_with(home).then_some(simple)
}

fn predicates(import: &mut Import) -> Predicates {
    let Some(list) = import.take("predicates") else { return HashMap::new() };
    import.honoured(&list, "the conditions of the transforms");
    let mut predicate = |alias: &str| {
        let mut keys = Options { import: &mut *import, start: format!("predicates.{alias}.") };
        let class = keys.required("type")?;
        match stock_class(&class, "org.apache.kafka") {
            Some("TopicNameMatches") => {
                let pattern = keys.required("pattern")?;
                let topics = checked(keys.import, &pattern, pattern.value.clone())?;
                Some([json!({"topics": topics}), json!({"except_topics": topics})])
            }
            Some("HasHeaderKey") => {
                keys.required("name").map(|name| [json!({"header": name.value}), json!({"except_header": name.value})])
            }
            Some("RecordIsTombstone") => Some([json!({"tombstones": true}), json!({"tombstones": false})]),
            _ => {
                let fix = "use TopicNameMatches, HasHeaderKey or RecordIsTombstone";
                keys.import.refuse(&class, "it is a Java class that is not among Kafka's own predicates", fix);
                None
            }
        }
    };
    list.items().map(|alias| (alias.to_owned(), predicate(alias))).collect()
}

fn step(mut keys: Options<'_>, list: &Entry, predicates: &Predicates) -> Option<Json> {
    let class = keys.import.take(&format!("{}type", keys.start)).or_else(|| keys.required("type"))?;
    let of_debezium = stock_class(&class, "io.debezium");
    let found = (stock_class(&class, "org.apache.kafka").and_then(|class| kafka::step(class, &mut keys)))
        .or_else(|| debezium::step(of_debezium?, &mut keys));
    let is_negated = keys.flag("negate") == Some(true);
    let condition = keys.take(&["predicate"]).map_or(Some(json!({})), |entry| {
        if !predicates.contains_key(&entry.value) {
            keys.import.refuse(&entry, "there is no such predicate", "list it under `predicates`");
        }
        Some(predicates.get(&entry.value)?.as_ref()?[usize::from(is_negated)].clone())
    });
    let Options { import, start } = keys;
    match import.take_flag(&format!("{start}replace.null.with.default")) {
        Some((entry, true)) => import.warn(&entry, "NULL is never replaced by a column's default"),
        Some((entry, false)) => import.honoured(&entry, "NULL stays null"),
        None => {}
    }
    // An alias may have dots, and begin as another one does.
    let start = start.to_lowercase();
    let others: Vec<_> = list.items().map(|alias| format!("transforms.{alias}.").to_lowercase()).collect();
    let is_anothers = |key: &str| others.iter().any(|other| other.len() > start.len() && key.starts_with(other));
    let rest = import.take_where(|key| key.starts_with(&start) && !is_anothers(key));
    let Some((key, settings)) = found else {
        if of_debezium.is_some_and(|class| OBSERVERS.contains(&class)) {
            import.warn(&class, "it changes no message, and no lineage or trace is sent");
        } else {
            let fix = "remove it from `transforms`, and do its work in the consumers or with [[table]] blocks";
            import.refuse(&class, "this transform is not among those that can be done here", fix);
        }
        rest.iter().for_each(|entry| import.no_effect(entry, "its transform is not done"));
        return None;
    };
    import.honoured(&class, format!("a step with `{key}`"));
    rest.iter()
        .for_each(|entry| import.warn(entry, "the transform has no such key, and passes over it in Connect too"));
    let mut step = condition?;
    step[key] = settings?;
    Some(step)
}
