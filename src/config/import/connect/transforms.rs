//! Connect's chain of transforms. Each of their keys changes the data, so one that is not known is refused.

use std::collections::HashMap;

use regex::Regex;
use serde_json::{Map, Value as Json, json};

use super::keys::checked;
use crate::config::import::{Entry, Import};

const SETTING: &str = "a step of the transforms";

/// Sets the list `setting` to the `first` steps, and then the file's.
pub fn translate(import: &mut Import, setting: &str, first: Vec<Json>) {
    let predicates = predicates(import);
    if let Some(list) = import.take("transforms") {
        let step =
            |alias: &str| Keys { import: &mut *import, start: format!("transforms.{alias}.") }.step(&list, &predicates);
        let steps: Vec<_> = first.into_iter().chain(list.items().filter_map(step)).collect();
        import.honour(&list, setting, steps);
    } else if !first.is_empty() {
        import.assume(setting, first);
    }
    for entry in import.take_where(|key| key.starts_with("transforms.") || key.starts_with("predicates.")) {
        import.no_effect(&entry, "its transform or predicate is not in the list of them");
    }
}

/// The topics that each predicate stands for.
fn predicates(import: &mut Import) -> HashMap<String, String> {
    let Some(list) = import.take("predicates") else { return HashMap::new() };
    import.honoured(&list, SETTING);
    let mut predicate = |alias: &str| {
        let mut keys = Keys { import: &mut *import, start: format!("predicates.{alias}.") };
        let class = keys.required("type")?;
        if class.value.rsplit('.').next() != Some("TopicNameMatches") {
            keys.import.refuse(&class, "only predicates on the topic's name can be tested", "use TopicNameMatches");
            return None;
        }
        let pattern = keys.required("pattern")?;
        Some((alias.to_owned(), checked(keys.import, &pattern, pattern.value.clone())?))
    };
    list.items().filter_map(&mut predicate).collect()
}

/// The keys of one transform or predicate.
struct Keys<'a> {
    import: &'a mut Import,
    start: String,
}

impl Keys<'_> {
    fn step(mut self, list: &Entry, predicates: &HashMap<String, String>) -> Option<Json> {
        let class = self.required("type")?;
        let simple = class.value.rsplit('.').next().unwrap_or_default();
        let (name, part) =
            simple.split_once('$').map_or((simple, String::new()), |(name, part)| (name, part.to_lowercase()));
        let is_stock =
            ["org.apache.kafka.", "io.debezium.transforms."].iter().any(|home| class.value.starts_with(home));
        let (key, settings) = match (name, part.as_str()) {
            _ if !is_stock && simple != class.value => ("", None),
            ("ExtractNewRecordState", "") => ("unwrap", self.unwrap()),
            ("EventRouter", "") => ("outbox", self.outbox()),
            ("RegexRouter", "") => {
                let (pattern, with) = (self.required("regex"), self.required("replacement"));
                (
                    "route",
                    pattern.zip(with).and_then(|(pattern, with)| self.route(&pattern, &pattern.value, &with.value)),
                )
            }
            ("ValueToKey", "") => ("value_to_key", self.required("fields").map(|entry| entry.items().collect())),
            ("ReplaceField" | "MaskField" | "InsertField" | "ExtractField", part @ ("key" | "value")) => {
                (part, self.edit(name))
            }
            _ => ("", None),
        };
        let mut step = json!({ key: settings });
        let negated = self.flag("negate") == Some(true);
        if let Some(entry) = self.take(&["predicate"]) {
            match predicates.get(&entry.value) {
                Some(topics) => step[if negated { "except_topics" } else { "topics" }] = topics.as_str().into(),
                None => self.import.refuse(&entry, "there is no such predicate", "list it under `predicates`"),
            }
        }
        self.take(&["replace.null.with.default"]);
        // An alias may have dots, and begin as another one does.
        let start = self.start.to_lowercase();
        let others: Vec<_> = list.items().map(|alias| format!("transforms.{alias}.").to_lowercase()).collect();
        let is_anothers = |key: &str| others.iter().any(|other| other.len() > start.len() && key.starts_with(other));
        let rest = self.import.take_where(|key| key.starts_with(&start) && !is_anothers(key));
        if key.is_empty() {
            let fix = "remove it from `transforms`, and do its work in the consumers or with [[table]] blocks";
            self.import.refuse(&class, "this transform is not among those that can be done here", fix);
            rest.iter().for_each(|entry| self.import.no_effect(entry, "its transform is refused"));
            return None;
        }
        for entry in rest {
            match entry.value.is_empty() || entry.is("false") {
                true => self.import.no_effect(&entry, "it asks for nothing"),
                false => self.import.refuse(&entry, "this transform cannot do that here", "remove it"),
            }
        }
        (!step[key].is_null()).then_some(step)
    }

    fn unwrap(&mut self) -> Option<Json> {
        let mut settings = Map::new();
        let modes = [
            ("tombstone", ("null", false)),
            ("delete-to-tombstone", ("tombstone", false)),
            ("drop", ("drop", false)),
            ("rewrite", ("rewrite", false)),
            ("rewrite-with-tombstone", ("rewrite", true)),
        ];
        // Before version 2.5 there were two keys, and deletes were dropped unless they said otherwise.
        let old_deletes =
            self.word("delete.handling.mode", &[("drop", "drop"), ("none", "null"), ("rewrite", "rewrite")]);
        let old_tombstones = self.flag("drop.tombstones").map(|dropped| !dropped);
        let old = (old_deletes.is_some() || old_tombstones.is_some())
            .then(|| (old_deletes.unwrap_or("drop"), old_tombstones.unwrap_or(false)));
        if let Some((deletes, tombstones)) = self.word("delete.tombstone.handling.mode", &modes).or(old) {
            settings.extend([("deletes".into(), deletes.into()), ("tombstones".into(), tombstones.into())]);
        }
        for part in ["fields", "headers"] {
            let added = self.take(&[&format!("add.{part}")]);
            settings.extend(added.map(|entry| (format!("add_{part}"), entry.items().collect())));
            let prefix = self.take_even_empty(&format!("add.{part}.prefix"));
            settings.extend(prefix.map(|entry| (format!("{part}_prefix"), entry.value.into())));
        }
        Some(settings.into())
    }

    fn outbox(&mut self) -> Option<Json> {
        let mut settings = Map::new();
        let columns = [
            ("table.field.event.id", "id"),
            ("table.field.event.key", "key"),
            ("table.field.event.payload", "payload"),
            ("route.by.field", "route_by"),
        ];
        for (key, setting) in columns {
            settings.extend(self.take(&[key]).map(|entry| (setting.into(), entry.value.into())));
        }
        for (key, setting) in
            [("table.expand.json.payload", "expand"), ("route.tombstone.on.empty.payload", "tombstone_if_empty")]
        {
            settings.extend(self.flag(key).map(|on| (setting.into(), on.into())));
        }
        let (pattern, with) = (self.take(&["route.topic.regex"]), self.take(&["route.topic.replacement"]));
        if let Some(entry) = pattern.as_ref().or(with.as_ref()) {
            let pattern = pattern.as_ref().map_or("(?<routedByValue>.*)", |entry| &entry.value);
            let with = with.as_ref().map_or("outbox.event.${routedByValue}", |entry| &entry.value);
            settings.insert("topic".into(), self.route(entry, pattern, with)?);
        }
        self.word("table.json.payload.null.behavior", &[("ignore", ())]);
        self.word("table.op.invalid.behavior", &[("warn", ()), ("error", ())]);
        if let Some(entry) = self.take(&["table.fields.additional.placement"]) {
            for placement in entry.items() {
                let (column, setting, name) = match placement.split(':').collect::<Vec<_>>()[..] {
                    [column, "header", ref name @ ..] => (column, "add_headers", name.first().copied()),
                    [column, "envelope", ref name @ ..] => (column, "add_fields", name.first().copied()),
                    _ => {
                        self.import.refuse(
                            &entry,
                            "a column can go to a header or into the value",
                            "write column:header or column:envelope",
                        );
                        return None;
                    }
                };
                let spec = name.map_or(column.into(), |name| format!("{column}:{name}"));
                settings.entry(setting).or_insert(json!([])).as_array_mut()?.push(spec.into());
            }
        }
        Some(settings.into())
    }

    fn edit(&mut self, class: &str) -> Option<Json> {
        let list = |entry: Entry| entry.items().collect::<Json>();
        let text = |entry: Entry| Json::from(entry.value);
        let settings = match class {
            "ReplaceField" => vec![
                ("include", self.take(&["include", "whitelist"]).map(list)),
                ("exclude", self.take(&["exclude", "blacklist"]).map(list)),
                ("rename", self.take(&["renames"]).and_then(|entry| self.renames(&entry))),
            ],
            "MaskField" => {
                vec![("hide", self.required("fields").map(list)), ("hide_with", self.take(&["replacement"]).map(text))]
            }
            "InsertField" => {
                let constant = self
                    .take(&["static.field"])
                    .and_then(|field| Some((field.value, self.required("static.value")?.value)));
                vec![
                    ("topic_field", self.take(&["topic.field"]).map(text)),
                    ("timestamp_field", self.take(&["timestamp.field"]).map(text)),
                    ("add", constant.map(|(field, value)| json!({ field: value }))),
                ]
            }
            _ => vec![("extract", self.required("field").map(text))],
        };
        Some(settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    fn renames(&mut self, entry: &Entry) -> Option<Json> {
        let pairs: Option<Json> = entry.items().map(|pair| pair.split_once(':')).collect();
        if pairs.is_none() {
            self.import.refuse(entry, "it is not a list of pairs", "write old:new,old:new");
        }
        pairs
    }

    /// Java's pattern has to match the whole name, and its `$1` ends with the last digit that still names a group.
    fn route(&mut self, entry: &Entry, pattern: &str, with: &str) -> Option<Json> {
        let pattern = format!("^(?:{})$", checked(self.import, entry, pattern.into())?);
        let regex = Regex::new(&pattern).ok()?;
        let (mut ours, mut rest) = (String::new(), with.chars().peekable());
        while let Some(c) = rest.next() {
            if c != '$' {
                ours += &(if c == '\\' { rest.next().unwrap_or(c) } else { c }).to_string().replace('$', "$$");
                continue;
            }
            let mut group = String::new();
            if rest.next_if_eq(&'{').is_some() {
                group.extend(rest.by_ref().take_while(|&c| c != '}'));
            } else {
                let is_group = |number: String| number.parse().is_ok_and(|number: usize| number < regex.captures_len());
                while let Some(digit) = rest.next_if(|digit| is_group(format!("{group}{digit}"))) {
                    group.push(digit);
                }
            }
            if group.parse::<usize>().is_err() && !regex.capture_names().any(|name| name == Some(&group)) {
                self.import.refuse(
                    entry,
                    "the replacement names a group that the expression lacks",
                    "correct one of them",
                );
                return None;
            }
            ours += &format!("${{{group}}}");
        }
        Some(json!({"pattern": pattern, "with": ours}))
    }

    fn take(&mut self, spellings: &[&str]) -> Option<Entry> {
        let keys: Vec<_> = spellings.iter().map(|key| format!("{}{key}", self.start)).collect();
        let entry = self.import.take_any(&keys.iter().map(String::as_str).collect::<Vec<_>>());
        entry.inspect(|entry| self.import.honoured(entry, SETTING))
    }

    fn take_even_empty(&mut self, key: &str) -> Option<Entry> {
        let key = format!("{}{key}", self.start).to_lowercase();
        let entries = self.import.take_where(|known| known == key);
        entries.into_iter().inspect(|entry| self.import.honoured(entry, SETTING)).last()
    }

    fn required(&mut self, key: &str) -> Option<Entry> {
        let entry = self.take(&[key]);
        if entry.is_none() {
            self.import.require(&format!("{}{key}", self.start), "add it, as Connect needs it too");
        }
        entry
    }

    fn flag(&mut self, key: &str) -> Option<bool> {
        self.take(&[key]).and_then(|entry| self.import.flag(&entry))
    }

    fn word<T: Clone>(&mut self, key: &str, words: &[(&str, T)]) -> Option<T> {
        self.take(&[key]).and_then(|entry| self.import.word(&entry, words))
    }
}
