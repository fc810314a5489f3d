//! The rules for a target in a lake. A key that has no effect on the chosen format is refused, never ignored.

use std::path::Path;
use std::time::Duration;

use super::origins::Origins;
use super::{LakeFormat, PartitionRule, PartitionTransform, Settings, Target, TargetMode};
use crate::error::Result;

const FOR_LAKES: [&str; 7] = ["format", "commit_every", "partition_by", "file_size", "s3", "hdfs", "kerberos"];
const FOR_ICEBERG: [&str; 3] = ["deletes", "keep_snapshots", "max_snapshots"];
const FOR_FILES: [&str; 9] = [
    "records",
    "skip_tombstones",
    "time_zone",
    "time_step",
    "schema_folders",
    "file_rows",
    "file_names",
    "history_columns",
    "compatibility",
];

pub fn default_commit_every() -> Duration {
    Duration::from_secs(60)
}

pub fn default_file_size() -> u64 {
    128 << 20
}

pub fn default_keep_snapshots() -> Duration {
    Duration::from_secs(24 * 3600)
}

pub fn default_max_snapshots() -> usize {
    500
}

impl Target {
    pub fn is_lake(&self) -> bool {
        let scheme = self.url.expose().split_once("://").map(|(scheme, _)| scheme.to_lowercase());
        matches!(scheme.as_deref(), Some("file" | "s3" | "s3a" | "hdfs"))
    }

    pub fn has_plain_files(&self) -> bool {
        self.is_lake() && self.format != LakeFormat::Iceberg
    }

    /// What a key of `[target]` is for, if that is not this target.
    pub(super) fn other_use_of(&self, key: &str) -> Option<&'static str> {
        let is_iceberg = self.is_lake() && self.format == LakeFormat::Iceberg;
        match key {
            "password" if self.is_lake() => Some("a database"),
            "gzip" if !self.is_lake() || self.format != LakeFormat::Json => Some("JSON files"),
            _ if key.starts_with("hive") && self.format == LakeFormat::Json => Some("Parquet or Avro files"),
            _ if FOR_LAKES.contains(&key) && !self.is_lake() => Some("a lake"),
            _ if (FOR_ICEBERG.contains(&key) || key.starts_with("catalog")) && !is_iceberg => Some("Iceberg tables"),
            _ if (FOR_FILES.contains(&key) || key.starts_with("hive")) && !self.has_plain_files() => {
                Some("plain files")
            }
            _ => None,
        }
    }
}

pub fn complete(Settings { target, status, .. }: &mut Settings, base: &Path, origins: &Origins) {
    let Some(target) = target.as_mut().filter(|target| target.is_lake()) else { return };
    let is_given = |key: &str| origins.given.contains_key(key);
    if target.has_plain_files() && !is_given("target.mode") {
        target.mode = TargetMode::History;
    }
    // A change that waits for its commit is no sign of trouble.
    for (key, lag) in [("status.warn_lag", &mut status.warn_lag), ("status.max_lag", &mut status.max_lag)] {
        *lag += if is_given(key) { Duration::ZERO } else { target.commit_every };
    }
    let Target { catalog, catalog_warehouse, catalog_token_url, catalog_scope, time_zone, hive, .. } = target;
    for text in [catalog, catalog_warehouse, catalog_token_url, catalog_scope, time_zone, hive].into_iter().flatten() {
        *text = text.trim().into();
    }
    target.catalog_ca_file = target.catalog_ca_file.take().map(|path| base.join(path));
}

pub fn check(settings: &Settings, target: &Target, origins: &Origins) -> Result<()> {
    if target.is_lake() && !cfg!(feature = "lake") {
        let cause = "target.url is a lake, and this program was built without the feature `lake`";
        return Err(origins.error("target.url", cause, "build it with its default features"));
    }
    for key in origins.given.keys() {
        let own = match key.split(['.', '[', ']']).filter(|part| !part.is_empty()).collect::<Vec<_>>()[..] {
            ["consumer", own @ ("records" | "skip_tombstones")] => own,
            ["target", own, ..] | ["table", _, own @ "partition_by", ..] => own,
            _ => continue,
        };
        if let Some(other) = target.other_use_of(own) {
            let cause = format!("{key} is a setting for {other}, which this target does not write");
            return Err(origins.error(key, cause, "remove it, or correct target.url or target.format"));
        } else if own.starts_with("catalog_") && target.catalog.is_none() {
            return Err(origins.error(key, format!("{key} needs target.catalog"), "set that, or remove this"));
        }
    }
    for (key, url) in [("target.catalog", &target.catalog), ("target.catalog_token_url", &target.catalog_token_url)] {
        let is_plain = |url: reqwest::Url| {
            ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.query().is_none()
        };
        if url.as_ref().is_some_and(|url| !url.parse().is_ok_and(is_plain)) {
            let fix = r#"write it like "https://host/path", with the login in catalog_token or catalog_credential"#;
            return Err(origins.error(key, format!("{key} is no plain HTTP address"), fix));
        }
    }
    if target.catalog_token.is_some() && target.catalog_credential.is_some() {
        let cause = "target.catalog_token and target.catalog_credential rule each other out";
        return Err(origins.error("target.catalog_token", cause, "remove one"));
    }
    if target.time_zone.as_ref().is_some_and(|zone| jiff::tz::TimeZone::get(zone).is_err()) {
        return Err(
            origins.wrong_value("target.time_zone", r#"write a zone that this machine knows, such as "Europe/Berlin""#)
        );
    }
    if target.time_step.is_some_and(|step| step.as_millis() == 0) {
        return Err(origins.wrong_value("target.time_step", r#"write at least "1ms""#));
    }
    let blocks = (0..).zip(settings.table_blocks.iter());
    let blocks = blocks.map(|(index, it)| (format!("table[{index}]"), it.mode, it.partition_by.as_ref()));
    for (section, mode, rules) in blocks.chain([("target".into(), Some(target.mode), Some(&target.partition_by))]) {
        if target.has_plain_files() && mode == Some(TargetMode::Mirror) {
            let fix = r#"plain files take "history" or "raw"; a mirror needs format = "iceberg""#;
            return Err(origins.wrong_value(&format!("{section}.mode"), fix));
        }
        let rules = rules.map_or(&[][..], Vec::as_slice);
        for (place, rule) in rules.iter().enumerate() {
            if let Some(why) = hindrance(rule, target).or(rules[..place].contains(rule).then_some("it is there twice"))
            {
                let key = format!("{section}.partition_by");
                return Err(origins.error(&key, format!("{key} cannot have {rule}: {why}"), "remove it"));
            }
        }
    }
    Ok(())
}

fn hindrance(rule: &PartitionRule, target: &Target) -> Option<&'static str> {
    let is_for_files = rule.is_by_message() || matches!(rule.transform, PartitionTransform::Format(_));
    match rule.transform {
        PartitionTransform::Bucket(_) if target.has_plain_files() => Some("only Iceberg has buckets"),
        _ if is_for_files && !target.has_plain_files() => Some("only plain files take that"),
        _ => None,
    }
}
