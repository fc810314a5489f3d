//! The keys of the S3 sink: the bucket, the login, and what becomes of tombstones.

use super::super::keys::{choose, copy_flag, judge_by};
use crate::config::import::Import;

const FORMATS: [(&str, &str); 3] = [("AvroFormat", "avro"), ("ParquetFormat", "parquet"), ("JsonFormat", "json")];

/// With the values that ask for nothing, the reason and the cure.
const REFUSED: [(&str, &str, &str, &str); 6] = [
    (
        "s3.credentials.provider.class",
        "com.amazonaws.auth.DefaultAWSCredentialsProviderChain com.amazonaws.auth.EnvironmentVariableCredentialsProvider \
         com.amazonaws.auth.InstanceProfileCredentialsProvider com.amazonaws.auth.WebIdentityTokenCredentialsProvider \
         com.amazonaws.auth.profile.ProfileCredentialsProvider \
         software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
        "it names a Java class that logs in, and no role is assumed here",
        "remove it, and give the program the role itself, or its keys",
    ),
    ("s3.sse.customer.key", "", "no key of the customer's is sent", "remove it, and set s3.sse.kms.key.id"),
    ("s3.acl.canned", "private", "no ACL is sent", "remove it, and grant the rights by the bucket's policy"),
    (
        "store.kafka.keys store.kafka.headers",
        "false",
        "keys and headers get no files of their own",
        "remove it; a target with mode = \"raw\" keeps them in columns",
    ),
    ("s3.schema.partition.affix.type", "NONE", "a schema's name is no part of a path", "remove it"),
    ("json.decimal.format", "BASE64", "JSON has a decimal of Avro in base64", "remove it"),
];

const NO_EFFECT: [(&str, &str); 4] = [
    (
        "s3.part.size s3.part.retries s3.retry.backoff.ms s3.wan.mode s3.http.send.expect.continue s3.send.digest \
         s3.elastic.buffer. s3.compression.level partitioner.max.open.files max.write.duration.ms",
        "a target tunes itself, within memory_limit",
    ),
    ("enable.conditional.writes max.files.scan.limit rotate.file.on.partition.change", "each message is in one file"),
    ("s3.credentials.provider.", "no such class is used"),
    (
        "keys.format.class headers.format.class format.bytearray. tombstone.encoded.partition \
         report.null.values.to.dlq s3.object.behavior.on.tagging.error",
        "it concerns what is not written here",
    ),
];

const MISSED: [(&str, &str); 2] = [
    ("s3.proxy.", "a proxy is taken from the variable HTTPS_PROXY"),
    ("s3.object.tagging s3.object.tagging.", "files get no tags"),
];

pub fn translate(import: &mut Import) {
    let store = import.take("s3.bucket.name").map(|entry| (entry.clone(), format!("s3://{}", entry.value.trim())));
    import.assume("target.format", "avro");
    import.assume("target.file_names", "s3-sink");
    import.assume("target.s3.region", "us-west-2");
    let format = super::translate(import, store, &FORMATS);
    for (key, setting) in [
        ("store.url", "endpoint"),
        ("s3.region", "region"),
        ("aws.access.key.id", "access_key_id"),
        ("aws.secret.access.key", "secret_access_key"),
    ] {
        if let Some(entry) = import.take(key) {
            import.honour(&entry, &format!("target.s3.{setting}"), entry.value.trim());
        }
    }
    copy_flag(import, "s3.path.style.access.enabled", "target.s3.path_style");
    encryption(import);
    choose(import, "behavior.on.null.values", "consumer.skip_tombstones", &[("fail", "false"), ("ignore", "true")]);
    if format.as_deref() == Some("json") {
        choose(import, "s3.compression.type", "target.gzip", &[("none", "false"), ("gzip", "true")]);
    } else if let Some(entry) = import.take("s3.compression.type") {
        import.no_effect(&entry, "it concerns JSON");
    }
    judge_by(import, &REFUSED, &NO_EFFECT, &MISSED);
}

fn encryption(import: &mut Import) {
    let key = import.take("s3.sse.kms.key.id");
    key.iter().for_each(|entry| import.honour(entry, "target.s3.kms_key_id", entry.value.trim()));
    let Some(entry) = import.take("s3.ssea.name") else { return };
    match import.word(&entry, &[("AES256", false), ("aws:kms", true)]) {
        Some(true) if key.is_none() => import.honour(&entry, "target.s3.kms_key_id", "alias/aws/s3"),
        Some(true) => import.honoured(&entry, "target.s3.kms_key_id"),
        Some(false) => {
            import.warn(&entry, "files get the bucket's default encryption, which at Amazon is at least this")
        }
        None => {}
    }
}
