//! The keys that converters pass on to a schema registry's client: Confluent's or Apicurio's.

use super::keys::among;
use crate::config::import::{Entry, Import, client};

/// What has been read for one of the key and the value, which the other has to agree with.
pub type Shared = Vec<Entry>;

/// For the keys below `key`.
pub fn confluent(import: &mut Import, key: &str, shared: &mut Shared) {
    for entry in import.take_where(|known| known.starts_with(&format!("{key}."))) {
        let name = entry.key[key.len() + 1..].to_lowercase().replace("key.subject", "value.subject");
        match name.as_str() {
            "schemas.enable" | "schemas.cache.config" | "max.schemas.per.subject" | "enhanced.avro.schema.support" => {
                import.no_effect(&entry, "it does not change the Avro that is written");
            }
            "ignore.default.for.nullables" => import.no_effect(&entry, "NULL is never replaced by a column's default"),
            "scrub.invalid.names" => import.no_effect(&entry, "names that Avro forbids are always adjusted"),
            "connect.meta.data" | "auto.register.schemas" if entry.is("true") => {
                import.honoured(&entry, "it is always so")
            }
            "use.latest.version" | "normalize.schemas" if entry.is("false") => {
                import.honoured(&entry, "it is always so")
            }
            "connect.meta.data" | "use.latest.version" | "use.schema.id" | "normalize.schemas" => {
                import.refuse(&entry, "each message has the schema that the converter makes by default", "remove it");
            }
            _ if name.contains("ssl.") => {
                import
                    .warn(&entry, "give the registry's certificates as PEM: registry.ca_file, cert_file and key_file");
            }
            _ if agrees(import, &entry, Entry::new(&name, &entry.value, ""), shared) => {
                client::translate_as(import, &entry, &name)
            }
            _ => {}
        }
    }
}

/// The same for Apicurio's converters, whose version is that of the API in their URL. Returns where Avro has its id.
pub fn apicurio(import: &mut Import, key: &str, shared: &mut Shared) -> &'static str {
    let own = |name: &str| format!("{key}.apicurio.registry.{name}");
    let Some(url) = import.take(&own("url")) else {
        import.require(&own("url"), "add it, as the converter needs it too");
        return "usual";
    };
    let address = url.value.trim().trim_end_matches('/');
    let is_third = address.ends_with("/v3");
    let mut agreed = vec![];
    match address.strip_suffix("/v2").or(address.strip_suffix("/v3")) {
        Some(start) => agreed.push((url.clone(), "registry.url", format!("{start}/v2"))),
        None => import.refuse(&url, "it is no address of Apicurio's API", "write one that ends in /apis/registry/v2"),
    }
    let mut flag = |name: &str| {
        let (entry, on) = import.take_flag(&own(name))?;
        import.honoured(&entry, "debezium.schema_id");
        Some(on)
    };
    let (in_headers, as_confluent) = (flag("headers.enabled").unwrap_or(!is_third), flag("as-confluent") == Some(true));
    let handlers = [
        ("Legacy4ByteIdHandler", true),
        ("Default4ByteIdHandler", true),
        ("DefaultIdHandler", false),
        ("Legacy8ByteIdHandler", false),
    ];
    let is_short = import.take(&own("id-handler")).and_then(|entry| {
        import.honoured(&entry, "debezium.schema_id");
        import.word(&simple_class(&entry), &handlers)
    });
    let ids = import
        .take(&own("use-id"))
        .and_then(|it| Some((import.word(&it, &[("globalId", "global"), ("contentId", "content")])?, it)));
    let (kind, entry) = ids.unwrap_or((if is_third { "content" } else { "global" }, url.clone()));
    agreed.push((entry, "registry.apicurio", kind.into()));
    let strategies = [
        ("TopicIdStrategy", "topic"),
        ("TopicRecordIdStrategy", "topic-record"),
        ("QualifiedRecordIdStrategy", "record"),
    ];
    if let Some(entry) = import.take(&own("artifact-resolver-strategy"))
        && let Some(strategy) = import.word(&simple_class(&entry), &strategies)
    {
        agreed.push((entry, "registry.subject_strategy", strategy.into()));
    }
    for (name, setting) in [
        ("username", "registry.username"),
        ("password", "registry.password"),
        ("service.token.endpoint", "registry.oauth.token_url"),
        ("client.id", "registry.oauth.client_id"),
        ("client.secret", "registry.oauth.client_secret"),
        ("client.scope", "registry.oauth.scope"),
    ] {
        let entry = import.take_any(&[&format!("{key}.apicurio.auth.{name}"), &own(&format!("auth.{name}"))]);
        agreed.extend(entry.map(|entry| (entry.clone(), setting, entry.value)));
    }
    for (entry, setting, value) in agreed {
        if agrees(import, &entry, Entry::new(setting, &value, ""), shared) {
            import.honour(&entry, setting, value);
        }
    }
    let start = own("").to_lowercase();
    for entry in import.take_where(|known| known.starts_with(&start)) {
        let name = entry.key[start.len()..].to_lowercase();
        if among("auto-register auto-register. find-latest check-period-ms retry-count retry-backoff-ms")(&name) {
            import.no_effect(&entry, "each message has its own schema, which is registered if it is new");
        } else if among("artifact. headers. avro. schema-resolver")(&name) {
            import.refuse(
                &entry,
                "schemas are registered and named in messages only as the converter does by default",
                "remove it",
            );
        } else {
            import.warn(&entry, "it is not a known key");
        }
    }
    match is_short.unwrap_or(is_third) || as_confluent {
        _ if in_headers => "header",
        true => "usual",
        false => "long",
    }
}

fn simple_class(entry: &Entry) -> Entry {
    Entry { value: entry.value.rsplit('.').next().unwrap_or_default().into(), ..entry.clone() }
}

/// Refuses the entry if the other converter gives the setting in `meaning` another value.
pub fn agrees(import: &mut Import, entry: &Entry, meaning: Entry, shared: &mut Shared) -> bool {
    let differs = shared.iter().any(|known| known.key == meaning.key && known.value != meaning.value);
    if differs {
        import.refuse(entry, "keys and values share one registry and its settings", "give both the same value");
    }
    shared.push(meaning);
    !differs
}
