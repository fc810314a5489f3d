//! Holds the transforms against what the real ones gave for the same messages, as `scripts/transforms` has recorded it.

use serde_json::{Value as Json, json};

use super::*;
use crate::config::Source;

const RECORDED: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transforms/recorded.json.zz"));

/// Reads them from a connector's file.
fn steps(config: &Json) -> Vec<TransformStep> {
    let mut file = config.clone();
    for (key, value) in [("connector.class", "MySqlConnector"), ("database.hostname", "db"), ("topic.prefix", "shop")] {
        file[key] = value.into();
    }
    let folder = tempfile::tempdir().unwrap();
    let source =
        Source { path: folder.path().join("connector.json"), overrides: vec!["connector.brokers=kafka".into()] };
    std::fs::write(&source.path, file.to_string()).unwrap();
    source.load().unwrap_or_else(|error| panic!("{config}: {}", error.cause)).debezium.transforms
}

fn outcome(steps: &[TransformStep], message: &Json) -> Json {
    fn bytes(text: &Json) -> &[u8] {
        text.as_str().unwrap_or("null").as_bytes()
    }
    let [key, value] = ["key", "value"].map(|part| Read::from_exact_json(bytes(&message[part])).unwrap());
    let headers: Vec<_> =
        message["headers"].as_array().unwrap().iter().map(|it| (bytes(&it[0]), bytes(&it[1]))).collect();
    let incoming = Incoming {
        topic: message["topic"].as_str().unwrap(),
        place: (3, 42),
        timestamp: message["timestamp"].as_i64(),
        parts: [Ok((&key, None)), Ok((&value, None))],
        rewrites: [true; 2],
        headers: &headers,
    };
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    match Transformer::default().apply(steps, &incoming) {
        Ok(Some(Transformed { topic, parts, headers })) => {
            let [key, value] = parts.map(|part| part.flatten().map(text));
            let headers: Vec<_> = headers.into_iter().map(|(name, value)| (name, text(value))).collect();
            json!({"topic": topic, "key": key, "value": value, "headers": headers})
        }
        Ok(None) => "dropped".into(),
        Err(_) => "fails".into(),
    }
}

/// Java gives the fields of data without a schema in the order of their hashes.
fn in_any_order(mut outcome: Json) -> Json {
    for part in ["key", "value"] {
        if let Some(text) =
            outcome.get_mut(part).filter(|text| text.as_str().is_some_and(|text| !text.starts_with(r#"{"schema":"#)))
        {
            *text = serde_json::from_str(text.as_str().unwrap()).unwrap();
        }
    }
    outcome
}

/// Some of the real transforms fail on a key or a value that is null, which is passed on here.
fn passes_null(steps: &[TransformStep], message: &Json) -> bool {
    let is_null = |part: &str| message[part].as_str().is_none_or(|text| text.ends_with(r#""payload": null}"#));
    steps.iter().any(|step| (step.key.is_some() && is_null("key")) || (step.value.is_some() && is_null("value")))
}

#[test]
fn the_transforms_give_what_the_real_ones_gave() {
    let cases: Vec<Json> =
        serde_json::from_slice(&miniz_oxide::inflate::decompress_to_vec_zlib(RECORDED).unwrap()).unwrap();
    let (mut compared, mut differences) = (0, Vec::new());
    for case in &cases {
        let steps = steps(&case["config"]);
        for (place, run) in case["runs"].as_array().unwrap().iter().enumerate() {
            let (theirs, ours) = (in_any_order(run[1].clone()), in_any_order(outcome(&steps, &run[0])));
            compared += 1;
            if theirs != ours && !(theirs == "fails" && passes_null(&steps, &run[0])) {
                differences.push(json!({"config": case["config"], "place": place, "message": run[0], "theirs": theirs, "ours": ours}).to_string());
            }
        }
    }
    assert!(compared > 1000);
    assert!(differences.is_empty(), "{} of {compared} differ:\n{}", differences.len(), differences.join("\n"));
}
