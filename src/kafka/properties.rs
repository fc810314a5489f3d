//! Turns `connector.properties`, in librdkafka's or Java's spelling, into settings that librdkafka takes.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use regex::Regex;

use crate::error::{Error, Result};

pub type Properties = BTreeMap<String, String>;

/// Names that mean the same. The client applies its settings in no fixed order, so only one of each pair may reach it.
const ALIASES: &[(&str, &str)] = &[
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.request.size", "message.max.bytes"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];

/// What a file shared with other programs holds for their sake: Java's plumbing, and a consumer group's behaviour.
const IGNORED: &[&str] = &[
    "allow.auto.create.topics",
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "default.api.timeout.ms",
    "enable.auto.commit",
    "enable.partition.eof",
    "fetch.min.bytes",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "heartbeat.interval.ms",
    "isolation.level",
    "key.deserializer",
    "key.serializer",
    "max.block.ms",
    "max.poll.interval.ms",
    "max.poll.records",
    "metadata.max.idle.ms",
    "metric.reporters",
    "partition.assignment.strategy",
    "session.timeout.ms",
    "socket.connection.setup.timeout.max.ms",
    "ssl.enabled.protocols",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.truststore.password",
    "ssl.truststore.type",
    "value.deserializer",
    "value.serializer",
];

pub fn canonical(name: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name)
}

/// No error shows a value, since any of them may be a secret.
pub fn translate<'a>(given: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Properties> {
    let given: Properties = given.into_iter().map(|(name, value)| (name.trim().to_lowercase(), value.into())).collect();
    let mut properties = Properties::new();
    for (written, value) in &given {
        let name = canonical(written);
        if IGNORED.contains(&name) {
            continue;
        }
        let value = if name.ends_with("password") || name.ends_with("secret") { value } else { value.trim() };
        let in_context = |error: Error| error.context(format_args!("connector.properties: {written}"));
        keeps_promise(name, value).map_err(in_context)?;
        for (name, value) in from_java(name, value, &given).map_err(in_context)? {
            client_takes(name, &value).map_err(in_context)?;
            if properties.insert(name.into(), value.clone()).is_some_and(|earlier| earlier != value) {
                let cause = format!("another property sets {name} too, to another value");
                return Err(in_context(Error::settings(cause, "keep one of the two")));
            }
        }
    }
    Ok(properties)
}

fn keeps_promise(name: &str, value: &str) -> Result<()> {
    let value = value.to_lowercase();
    let number = value.parse::<i64>().ok();
    let (harm, fix) = match name {
        "acks" if value != "all" && value != "-1" => ("could lose messages", "remove it, or set it to all"),
        "enable.idempotence" if value != "true" => ("could repeat and reorder messages", "remove it"),
        "retries" if number == Some(0) => ("turns idempotence off", "remove it"),
        "max.in.flight.requests.per.connection" if number > Some(5) => {
            ("could reorder messages", "set it to 5 or less")
        }
        "queuing.strategy" if value != "fifo" => ("reorders messages", "remove it"),
        "delivery.report.only.error" if value != "false" => ("hides what Kafka has stored", "remove it"),
        "transactional.id" => ("decides which publishers fence each other", "set connector.transactional_id instead"),
        "partitioner" | "partitioner.class" => ("would have no effect", "set connector.shard_function instead"),
        "enabled_events" | "log_level" | "log.queue" | "topic.blacklist" => {
            ("hides faults that the publisher has to see", "remove it")
        }
        _ => return Ok(()),
    };
    Err(Error::settings(format!("this setting {harm}"), fix))
}

fn from_java<'a>(name: &'a str, value: &str, given: &Properties) -> Result<Vec<(&'a str, String)>> {
    let store_is = |store: &str, kind: &str, endings: &[&str]| match given.get(&format!("ssl.{store}.type")) {
        Some(stated) => stated.trim().eq_ignore_ascii_case(kind),
        None => endings.iter().any(|ending| value.to_lowercase().ends_with(ending)),
    };
    Ok(match name {
        "buffer.memory" => {
            let bytes = value.parse::<u64>().map_err(|_| Error::settings("not a number", "give it in bytes"))?;
            vec![("queue.buffering.max.kbytes", bytes.div_ceil(1024).to_string())]
        }
        "socket.send.buffer.bytes" | "socket.receive.buffer.bytes" if value == "-1" => vec![(name, "0".into())],
        "ssl.endpoint.identification.algorithm" if value.is_empty() => vec![(name, "none".into())],
        "ssl.truststore.location" if store_is("truststore", "PEM", &[".pem", ".crt"]) => {
            vec![("ssl.ca.location", value.into())]
        }
        "ssl.truststore.location" => {
            let fix = "export its certificates (keytool -list -rfc -keystore FILE > ca.pem) and set ssl.ca.location";
            return Err(Error::settings("only PEM trust stores are read", fix));
        }
        "ssl.keystore.location" if store_is("keystore", "PEM", &[".pem"]) => {
            vec![("ssl.certificate.location", value.into()), ("ssl.key.location", value.into())]
        }
        "ssl.keystore.location" if store_is("keystore", "JKS", &[".jks"]) => {
            let fix = "convert it with keytool -importkeystore -deststoretype PKCS12";
            return Err(Error::settings("only PEM and PKCS12 key stores are read", fix));
        }
        "sasl.jaas.config" => jaas_login(value)?,
        _ => vec![(name, value.into())],
    })
}

fn jaas_login(entry: &str) -> Result<Vec<(&'static str, String)>> {
    let option = Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#).expect("a pattern");
    let escape = Regex::new(r"\\(.)").expect("a pattern");
    let find = |name: &str| {
        let found = option.captures_iter(entry).find(|found| &found[1] == name)?;
        let text = found.iter().skip(2).flatten().next()?;
        Some(escape.replace_all(text.as_str(), "$1").into_owned())
    };
    match (find("username"), find("password")) {
        (Some(user), Some(password)) => Ok(vec![("sasl.username", user), ("sasl.password", password)]),
        _ => Err(Error::settings(
            "only a login with a username and a password is read",
            "use librdkafka's sasl.* properties for other mechanisms",
        )),
    }
}

fn client_takes(name: &str, value: &str) -> Result<()> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => Err(Error::settings(
            "the Kafka client has no such property",
            "correct or remove it; librdkafka's CONFIGURATION.md lists the names",
        )),
        Err(error) => {
            let why = match error {
                KafkaError::ClientConfig(_, why, ..) if value.is_empty() => why,
                KafkaError::ClientConfig(_, why, ..) => why.replace(&format!("\"{value}\""), "given"),
                _ => "it holds a NUL character".into(),
            };
            Err(Error::settings(format!("the Kafka client refuses the value: {}", why.trim()), "correct or remove it"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Kind;

    fn translated(given: &[(&str, &str)]) -> Vec<String> {
        translate(given.iter().copied()).unwrap().iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn java_spellings_become_librdkafkas() {
        let given = [
            ("Max.Request.Size ", " 5000000 "),
            ("buffer.memory", "33554432"),
            ("key.serializer", "org.apache.kafka.common.serialization.StringSerializer"),
            ("queue.buffering.max.ms", "7"),
            ("acks", "all"),
            ("ssl.endpoint.identification.algorithm", ""),
            ("ssl.truststore.location", "/etc/ca"),
            ("ssl.truststore.type", "pem"),
            ("sasl.jaas.config", r#"a.PlainLoginModule required password = "p\" username=x;" username='cdc';"#),
        ];
        let want = [
            "acks=all",
            "linger.ms=7",
            "message.max.bytes=5000000",
            "queue.buffering.max.kbytes=32768",
            "sasl.password=p\" username=x;",
            "sasl.username=cdc",
            "ssl.ca.location=/etc/ca",
            "ssl.endpoint.identification.algorithm=none",
        ];
        assert_eq!(translated(&given), want);
    }

    #[test]
    fn harmful_and_unknown_properties_are_refused_by_name() {
        for (name, value) in [
            ("acks", "1"),
            ("request.required.acks", "0"),
            ("enable.idempotence", "False"),
            ("max.in.flight", "6"),
            ("message.send.max.retries", "0"),
            ("transactional.id", "mine"),
            ("delivery.report.only.error", "true"),
            ("lingr.ms", "5"),
            ("linger.ms", "-4"),
            ("ssl.keystore.location", "client.jks"),
        ] {
            let error = translate([(name, value)]).unwrap_err();
            assert_eq!(error.kind, Kind::Settings);
            assert!(error.cause.starts_with(&format!("connector.properties: {name}: ")), "{error}");
        }
    }

    #[test]
    fn two_spellings_must_agree() {
        assert!(translate([("linger.ms", "1"), ("queue.buffering.max.ms", "2")]).is_err());
        assert_eq!(translated(&[("linger.ms", "1"), ("queue.buffering.max.ms", "1")]), ["linger.ms=1"]);
    }

    #[test]
    fn a_refused_value_is_not_shown() {
        for name in ["security.protocol", "sasl.pasword", "sasl.jaas.config", "debug", "linger.ms"] {
            let error = translate([(name, "hunter2")]).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
