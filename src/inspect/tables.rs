//! Every table, and what becomes of it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

use crate::cancel::Cancel;
use crate::checkpoint::Store;
use crate::config::Settings;
use crate::consumer::topics;
use crate::error::{Kind, Result};
use crate::kafka::Cluster;
use crate::model::{Table, TableName, TableState};
use crate::publish::Requirements;
use crate::stats::{AuditView, SnapshotView, Traffic, View};
use crate::target::in_own_words;
use crate::{apply, reader};

/// The worst come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    SetAside,
    /// The settings take it in, and it cannot be published.
    Unpublished,
    Suspect,
    Copying,
    Published,
    Applied,
    /// Nothing has begun with it yet.
    Waiting,
    Excluded,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::SetAside,
        Self::Unpublished,
        Self::Suspect,
        Self::Copying,
        Self::Published,
        Self::Applied,
        Self::Waiting,
        Self::Excluded,
    ];

    pub fn name(self) -> &'static str {
        ["set aside", "unpublished", "suspect", "copying", "published", "applied", "waiting", "excluded"][self as usize]
    }

    pub fn is_trouble(self) -> bool {
        self < Self::Copying
    }
}

#[derive(Clone, Serialize)]
pub struct Entry {
    #[serde(skip)]
    pub name: TableName,
    /// For a table that the publisher's settings take in.
    #[serde(skip)]
    pub described: Option<Arc<Table>>,
    pub table: String,
    pub state: State,
    /// Why it is in that state.
    pub reason: Option<String>,
    pub topics: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_table: Option<String>,
    /// Since the running instance has started.
    #[serde(rename = "counts")]
    pub traffic: Option<Traffic>,
    pub snapshot: Option<SnapshotView>,
    pub audit: Option<AuditView>,
}

impl Entry {
    fn new(name: &TableName, (state, reason): (State, Option<String>), topics: Vec<String>) -> Self {
        let (table, target_table, traffic, snapshot, audit) = (name.to_string(), None, None, None, None);
        Self {
            name: name.clone(),
            described: None,
            table,
            state,
            reason,
            topics,
            target_table,
            traffic,
            snapshot,
            audit,
        }
    }
}

/// By name, as the database and the stored state have them.
pub fn list(settings: &Settings, cancel: &Cancel) -> Result<Vec<Entry>> {
    let cluster = Cluster::new(settings.for_kafka(), cancel.clone())?;
    let mut all =
        if settings.target.is_some() { of_target(settings, &cluster) } else { of_publisher(settings, &cluster) }?;
    all.sort_by(|one, other| one.table.cmp(&other.table));
    Ok(all)
}

fn of_publisher(settings: &Settings, cluster: &Cluster) -> Result<Vec<Entry>> {
    let (source, mut unfiltered) = (reader::source(&settings.reader), settings.clone());
    (unfiltered.reader.tables, unfiltered.reader.exclude) = Default::default();
    // On MySQL, the patterns may reach into other databases than the URL's, or the URL may name none.
    let chosen = (unfiltered.reader != settings.reader).then(|| source.inventory(settings));
    let found = match (source.inventory(&unfiltered), chosen) {
        (Err(error), None) => return Err(error),
        (Err(error), Some(Err(_))) if error.kind == Kind::Retry => return Err(error),
        (Err(_), Some(Err(error))) => return Err(error),
        (all, chosen) => all.into_iter().chain(chosen.into_iter().flatten()).flat_map(|inventory| inventory.tables),
    };
    let mut hindrances: BTreeMap<_, _> = found.map(|table| (table.name, table.hindrance.map(String::from))).collect();
    let (mut topics, mut described) = (HashMap::new(), HashMap::new());
    for table in source.describe(settings, cluster.cancel())? {
        described.insert(table.name.clone(), table.clone());
        let hindrance = hindrances.entry(table.name.clone()).or_default();
        match Requirements::of(&table, settings) {
            Ok(needed) => {
                _ = topics.insert(
                    table.name.clone(),
                    needed.topics.into_iter().filter(|it| it.table.is_some()).map(|it| it.topic),
                )
            }
            Err(error) => *hindrance = Some(error.cause),
        }
    }
    let states = Store::peek(settings.for_store(), cluster)?.map(|saved| saved.tables).unwrap_or_default();
    states
        .iter()
        .filter(|(_, state)| state.followed)
        .for_each(|(name, _)| _ = hindrances.entry(name.clone()).or_default());
    let entry = |(name, hindrance): (TableName, Option<String>)| {
        let known = states.get(&name);
        let mut own: Vec<_> = topics.remove(&name).into_iter().flatten().collect();
        own.dedup();
        let audit = known.filter(|state| state.followed).map(|state| AuditView::of(&name, state, false));
        let state = state_of(settings.reader.rule_against(&name), known, hindrance);
        own.retain(|_| state.0 != State::Unpublished);
        Entry { audit, described: described.remove(&name), ..Entry::new(&name, state, own) }
    };
    Ok(hindrances.into_iter().map(entry).collect())
}

fn state_of(rule: Option<String>, state: Option<&TableState>, hindrance: Option<String>) -> (State, Option<String>) {
    match state {
        _ if rule.is_some() => (State::Excluded, rule),
        Some(TableState { quarantined: Some(cause), .. }) => (State::SetAside, Some(cause.clone())),
        Some(TableState { followed: true, suspect: Some(cause), .. }) => (State::Suspect, Some(cause.clone())),
        Some(TableState { followed: true, snapshot: Some(_), .. }) => (State::Copying, None),
        Some(TableState { followed: true, .. }) => (State::Published, None),
        _ if hindrance.is_some() => (State::Unpublished, hindrance),
        _ => (
            State::Waiting,
            Some("the publisher has not taken it up; if that lasts, `cdcPublisher check` says why".into()),
        ),
    }
}

fn of_target(settings: &Settings, cluster: &Cluster) -> Result<Vec<Entry>> {
    let mut stored = apply::stored(settings, cluster.cancel()).map_err(in_own_words)?;
    let (warnings, mut unwritten, mut all) =
        (stored.warnings()?, topics::chosen(&cluster.list()?, &settings.consumer), Vec::new());
    for record in stored.records()? {
        let is_its = |subject: &str| {
            subject == record.table.to_string()
                || subject.strip_prefix("topic ").is_some_and(|it| record.topics.contains(it))
        };
        let state = match warnings.iter().find(|[subject, ..]| is_its(subject)) {
            _ if !record.topics.iter().any(|topic| settings.consumer.has_topic(topic)) => {
                (State::Excluded, Some("consumer.topics no longer matches its topic".into()))
            }
            Some([_, cause, _]) => (State::Suspect, Some(cause.clone())),
            None => (State::Applied, None),
        };
        record.topics.iter().for_each(|topic| _ = unwritten.remove(topic));
        let target_table = Some(format!("{} ({})", record.table, record.mode));
        all.push(Entry {
            target_table,
            ..Entry::new(&record.source.name, state, record.topics.iter().cloned().collect())
        });
    }
    let waiting = |topic: String| {
        let state = (State::Waiting, Some("no row of this topic has been applied".into()));
        Entry { table: topic.clone(), ..Entry::new(&TableName::new("", &topic), state, vec![topic]) }
    };
    Ok(all.into_iter().chain(unwritten.into_keys().map(waiting)).collect())
}

/// Adds what the running instance knows, which is newer. A table that only it knows of is added too.
pub fn bring_up_to_date(all: &mut Vec<Entry>, view: &View) {
    let mut places: HashMap<_, _> = all.iter().enumerate().map(|(place, entry)| (entry.table.clone(), place)).collect();
    let working = if view.is_target { State::Applied } else { State::Published };
    let listed = all.len();
    for table in view.audits.iter().map(|audit| &audit.table).chain(view.tables.keys().filter(|_| view.is_target)) {
        places.entry(table.clone()).or_insert_with(|| {
            let (schema, own) = table.split_once('.').unwrap_or(("", table));
            all.push(Entry::new(&TableName::new(schema, own), (working, None), Vec::new()));
            all.len() - 1
        });
    }
    for route in &view.routes {
        let place = route.table.as_ref().and_then(|table| places.get(table)).filter(|place| **place >= listed);
        place.into_iter().for_each(|&place| all[place].topics.push(route.topic.clone()));
    }
    for entry in all.iter_mut() {
        entry.traffic = view.tables.get(&entry.table).copied().or((entry.state <= working).then(Traffic::default));
    }
    for snapshot in &view.snapshots {
        places.get(&snapshot.table).into_iter().for_each(|&place| all[place].snapshot = Some(snapshot.clone()));
    }
    for audit in &view.audits {
        let entry = &mut all[places[&audit.table]];
        (entry.state, entry.reason) = match (&audit.set_aside, &audit.suspect, &entry.snapshot) {
            (Some(cause), ..) => (State::SetAside, Some(cause.clone())),
            (_, Some(cause), _) => (State::Suspect, Some(cause.clone())),
            (.., Some(snapshot)) if !snapshot.finished => (State::Copying, None),
            (.., None) if entry.state == State::Copying => (State::Copying, None),
            _ => (State::Published, None),
        };
        (entry.audit, entry.traffic) = (Some(audit.clone()), entry.traffic.or(Some(Traffic::default())));
    }
}
