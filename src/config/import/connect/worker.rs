//! The keys of Connect's workers, which users copy into a connector's file.

use super::keys::judge_by;
use crate::config::import::{Entry, Import};

const OWN: &str = "tasks.max tasks.max.enforce tasks type initial_state group.id plugin.path plugin.discovery listeners \
    rest. config. status.storage. offset.storage. offset.flush. admin. consumer. producer. \
    connector.client.config.override.policy connector.plugin.version";

/// Takes the keys of the `producer` or the `consumer`, each with the client's own name for it. A worker's come first, so
/// that the connector's win.
pub fn client_keys(import: &mut Import, client: &str) -> Vec<(Entry, String)> {
    let of_worker =
        |key: &str| ["bootstrap.servers", "security.protocol", "ssl.", "sasl."].iter().any(|it| key.starts_with(it));
    let (general, own) = (format!("{client}."), format!("{client}.override."));
    let overrides = import.take_where(|key| key.starts_with(&own));
    let groups = [
        (0, import.take_where(of_worker)),
        (general.len(), import.take_where(|key| key.starts_with(&general))),
        (own.len(), overrides),
    ];
    let named = |start: usize, entry: Entry| (entry.clone(), entry.key.to_lowercase()[start..].to_owned());
    groups.into_iter().flat_map(|(start, entries)| entries.into_iter().map(move |entry| named(start, entry))).collect()
}

/// For what is left when the connector has taken its keys.
pub fn judge(import: &mut Import) {
    judge_by(import, &[], &[(OWN, "it concerns Kafka Connect's workers")], &[]);
}
