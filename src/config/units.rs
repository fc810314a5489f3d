//! Durations and sizes, as people write them.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub mod duration {
    use std::time::Duration;

    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        // In lower case, or "5M" would be five months.
        humantime::parse_duration(&String::deserialize(deserializer)?.trim().to_lowercase())
            .ok()
            .filter(|duration| !duration.is_zero() && duration.as_secs() <= 366 * 24 * 3600)
            .ok_or_else(|| {
                Error::custom(r#"write a time above zero and up to a year, with its unit: "500ms", "30s", "5m""#)
            })
    }

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(*duration))
    }
}

pub mod duration_or_never {
    use std::time::Duration;

    use serde::de::IntoDeserializer;

    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        let text = String::deserialize(deserializer)?;
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(None);
        }
        duration::deserialize(text.into_deserializer()).map(Some)
    }

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        match duration {
            Some(duration) => duration::serialize(duration, serializer),
            None => serializer.serialize_str("never"),
        }
    }
}

pub mod duration_or_zero {
    use std::time::Duration;

    use serde::de::IntoDeserializer;

    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        let text = String::deserialize(deserializer)?;
        if humantime::parse_duration(&text.trim().to_lowercase()).is_ok_and(|duration| duration.is_zero()) {
            return Ok(Some(Duration::ZERO));
        }
        duration::deserialize(text.into_deserializer()).map(Some)
    }

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        duration::serialize(&duration.unwrap_or_default(), serializer)
    }
}

pub mod size {
    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>, N: TryFrom<u64>>(deserializer: D) -> Result<N, D::Error> {
        let size = String::deserialize(deserializer)?.trim().parse::<bytesize::ByteSize>().ok();
        size.filter(|size| (1..1 << 60).contains(&size.0))
            .and_then(|size| size.0.try_into().ok())
            .ok_or_else(|| Error::custom(r#"write a size above zero, with its unit: "512KiB", "64MiB", "1GB""#))
    }

    /// In the largest unit that loses nothing.
    pub fn serialize<S: Serializer, N: Copy + TryInto<u64>>(bytes: &N, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: u64 = (*bytes).try_into().unwrap_or(u64::MAX);
        let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1_000_000, "MB"), (1 << 10, "KiB")];
        let (unit, name) = units.into_iter().find(|(unit, _)| bytes.is_multiple_of(*unit)).unwrap_or((1, "B"));
        serializer.collect_str(&format_args!("{}{name}", bytes / unit))
    }
}
