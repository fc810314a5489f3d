//! The connection files of the source and the target.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Database;
use super::yaml::Node;
use crate::config::import::{Entry, Import};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const IN_PARAMETER: &AsciiSet = &RESERVED.remove(b'/');

pub fn source(import: &mut Import, mut file: Node, retries: &mut Retries) -> Database {
    for slots in file.remove("replication-slots") {
        let why = "their plug-ins are not ours, so a new slot is made; drop the old ones, or they keep the log";
        import.warn(&slots.entry, why);
    }
    import.add(file.into_entries());
    let kind = import.take("type").expect("it is what makes the file a source");
    let is_mysql = !kind.is("POSTGRESQL");
    let mut parts = vec![kind];
    let mut part = |import: &mut Import, key: &str| {
        let entry = plain(import, key)?;
        parts.push(entry.clone());
        Some(entry.value)
    };
    let encoded = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
    let login = match (part(import, "username"), part(import, "password")) {
        (None, None) => String::new(),
        (Some(user), None) => format!("{}@", encoded(&user)),
        (user, Some(password)) => format!("{}:{}@", encoded(&user.unwrap_or_default()), encoded(&password)),
    };
    let host = part(import, "host").map_or("localhost".into(), |host| bracketed(&host));
    let name = part(import, "database");
    let port = import.take_number("port", 1..=65_535);
    let query = tls(import, is_mysql, &mut parts);
    let url = format!(
        "{}://{login}{host}{}/{}{query}",
        if is_mysql { "mysql" } else { "postgres" },
        port.as_ref().map_or(String::new(), |(_, port)| format!(":{port}")),
        encoded(name.as_deref().unwrap_or_default()),
    );
    import.honour(&parts[0], "reader.url", url);
    parts.iter().chain(port.iter().map(|(entry, _)| entry)).for_each(|entry| import.honoured(entry, "reader.url"));

    if let Some(entry) = import.take("slave-server-ids") {
        import.no_effect(&entry, "the publisher takes a server id of its own");
    }
    common(import, retries);
    Database { name, is_mysql }
}

/// The URL's query. The entries that it is made of are added to `parts`.
fn tls(import: &mut Import, is_mysql: bool, parts: &mut Vec<Entry>) -> String {
    let enabled = import.take_flag("ssl.enable");
    let on = enabled.as_ref().is_some_and(|(_, on)| *on);
    parts.extend(enabled.map(|(entry, _)| entry));
    if !on {
        tls_is_off(import);
        return String::new();
    }
    let names = import.take_flag("ssl.hostname-verification");
    let files = [
        ("ssl.root-cert", "sslrootcert", "ssl-ca"),
        ("ssl.ssl-cert", "sslcert", "ssl-cert"),
        ("ssl.ssl-key", "sslkey", "ssl-key"),
    ];
    let files = files.map(|(key, postgres, mysql)| Some((import.take(key)?, if is_mysql { mysql } else { postgres })));
    let modes = match (&files[0], &names) {
        (None, None | Some((_, false))) => ["sslmode=require", "ssl-mode=REQUIRED"],
        (Some(_), Some((_, false))) => ["sslmode=verify-ca", "ssl-mode=VERIFY_CA"],
        _ => ["sslmode=verify-full", "ssl-mode=VERIFY_IDENTITY"],
    };
    let mut query = format!("?{}", modes[usize::from(is_mysql)]);
    for (entry, parameter) in files.into_iter().flatten() {
        let path = import.base.join(entry.value.trim());
        query += &format!("&{parameter}={}", utf8_percent_encode(&path.to_string_lossy(), IN_PARAMETER));
        parts.push(entry);
    }
    parts.extend(names.map(|(entry, _)| entry));
    query
}

pub fn target(import: &mut Import, mut file: Node, retries: &mut Retries) {
    let mut brokers = vec![];
    for list in file.remove("brokers") {
        for broker in list.children {
            let (at, key) = (broker.entry.clone(), broker.entry.key.clone());
            import.add(broker.into_entries());
            let (host, port) =
                (import.take(&format!("{key}.host")), import.take_number(&format!("{key}.port"), 1..=65_535));
            let (Some(host), Some((port_entry, port))) = (host, port) else {
                import.refuse(&at, "a broker needs a host and a port", "write host: and port: below its name");
                continue;
            };
            brokers.push(format!("{}:{port}", bracketed(&host.value)));
            import.honour(&list.entry, "connector.brokers", brokers.clone());
            [host, port_entry].iter().for_each(|entry| import.honoured(entry, "connector.brokers"));
        }
    }
    import.add(file.into_entries());
    if let Some(entry) = import.take("type")
        && import.word(&entry, &[("KAFKA", ())]).is_some()
    {
        import.honoured(&entry, "the target is Kafka");
    }
    security(import);
    if let Some(entry) = import.take("schema-registry-url") {
        import.no_effect(&entry, super::applier::NO_REGISTRY);
    }
    common(import, retries);
}

fn security(import: &mut Import) {
    let set = |import: &mut Import, entry: &Entry, name: &str, value: &str| {
        import.honour(entry, &format!("connector.properties.{name}"), value);
    };
    let auth = import.take("auth-type");
    let (sasl, by_certificate) = auth
        .as_ref()
        .and_then(|entry| {
            import.word(entry, &[("NONE", (false, false)), ("SASL", (true, false)), ("SSL", (false, true))])
        })
        .unwrap_or_default();
    let enabled = import.take_flag("ssl.enable");
    let tls = by_certificate || enabled.as_ref().is_some_and(|(_, on)| *on);
    let protocol = [["PLAINTEXT", "SSL"], ["SASL_PLAINTEXT", "SASL_SSL"]][usize::from(sasl)][usize::from(tls)];
    for entry in auth.iter().chain(enabled.iter().map(|(entry, _)| entry)) {
        set(import, entry, "security.protocol", protocol);
    }
    if let Some(entry) = auth.filter(|_| sasl) {
        set(import, &entry, "sasl.mechanism", "PLAIN");
    }
    for key in ["username", "password"] {
        match plain(import, key) {
            Some(entry) if sasl => set(import, &entry, &format!("sasl.{key}"), &entry.value),
            Some(entry) => import.no_effect(&entry, "auth-type is not SASL"),
            None => {}
        }
    }
    if !tls {
        return tls_is_off(import);
    }
    for (store, java) in [("trust-store", "truststore"), ("key-store", "keystore")] {
        for (key, name) in [("path", "location"), ("password", "password")] {
            if let Some(entry) = plain(import, &format!("ssl.{store}.{key}")) {
                set(import, &entry, &format!("ssl.{java}.{name}"), &entry.value);
            }
        }
    }
    if let Some((entry, checked)) = import.take_flag("ssl.hostname-verification") {
        set(import, &entry, "ssl.endpoint.identification.algorithm", if checked { "https" } else { "none" });
    }
}

fn tls_is_off(import: &mut Import) {
    for entry in import.take_where(|key| key.starts_with("ssl.") || key == "ssl") {
        import.warn(&entry, "ssl.enable is not true");
    }
}

/// Takes a key whose value has to be in the file itself.
fn plain(import: &mut Import, key: &str) -> Option<Entry> {
    let entry = import.take(key)?;
    if entry.value.starts_with("secretsmanager://") {
        let fix = "remove it, and give it in cdcPublisher.toml as ${command:aws secretsmanager get-secret-value ...}";
        import.refuse(&entry, "AWS Secrets Manager is not built in", fix);
        return None;
    }
    Some(entry)
}

fn bracketed(host: &str) -> String {
    let host = host.trim();
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host.into() }
}

/// What both files may hold, and the verdict on the rest.
fn common(import: &mut Import, retries: &mut Retries) {
    let count = import.take_number("max-retries", 0..=i32::MAX.into());
    let wait = import.take_number("retry-wait-duration-ms", 0..=86_400_000);
    if let Some((entry, count)) = count {
        retries.limits.push((entry, count * wait.as_ref().map_or(1000, |(_, wait)| *wait)));
    }
    retries.waits.extend(wait);
    for entry in import.take_where(|key| key == "max-connections") {
        import.no_effect(&entry, "only a snapshot takes more than a few connections, one for each of its threads");
    }
    for entry in import.take_where(|key| key == "socket-timeout-s" || key.ends_with("timeout-sec")) {
        import.no_effect(&entry, "the publisher finds a dead connection by itself");
    }
    import.warn_of_the_rest();
}

/// In milliseconds. We have one rule for source and target, so the more patient of the two holds.
#[derive(Default)]
pub struct Retries {
    limits: Vec<(Entry, i64)>,
    waits: Vec<(Entry, i64)>,
}

impl Retries {
    pub fn honour(self, import: &mut Import) {
        const YEAR: i64 = 365 * 86_400_000;
        for (mut times, key) in [(self.limits, "retry.give_up_after"), (self.waits, "retry.max_backoff")] {
            times.sort_by_key(|(_, time)| *time);
            let Some((entry, longest)) = times.pop() else { continue };
            import.honour(&entry, key, format!("{}ms", longest.clamp(1, YEAR)));
            for (other, time) in times {
                if time == longest {
                    import.honoured(&other, key);
                } else {
                    import
                        .no_effect(&other, format!("the longer time at {} holds for source and target", entry.origin));
                }
            }
        }
    }
}
