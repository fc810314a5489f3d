//! The Hive-style folder of a row. Pure.

use std::fmt::Write;

use jiff::tz::{Offset, TimeZone};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::config::{PartitionRule, PartitionTransform as Transform, Target};
use crate::error::Result;
use crate::model::TableName;
use crate::target::lake::field::{Field, Scalar};
use crate::target::lake::table::{Origin, Partitioning, taken_name, unfit_rule};
use crate::target::lake::{names, record, text};

/// What Hive writes for NULL, and for the empty text.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
const LONGEST_NAME: usize = 255;
/// What Hive escapes. It leaves characters beyond ASCII as they are.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'{')
    .add(b'[')
    .add(b']')
    .add(b'^');

pub struct Folders {
    levels: Vec<Level>,
    zone: TimeZone,
    /// Times are rounded down to so many microseconds.
    step: i64,
}

struct Level {
    source: Source,
    kind: Scalar,
    /// For `Format`, empty.
    key: String,
    /// For a time, its `strftime` pattern.
    pattern: Option<String>,
}

enum Source {
    /// None if the table lacks it.
    Column(Option<usize>),
    KafkaPartition,
    MessageTime,
}

impl Folders {
    pub fn new(table: &TableName, partitioning: &Partitioning, fields: &[Field], target: &Target) -> Result<Self> {
        let level = |(rule, place): &(PartitionRule, Option<usize>)| {
            let (source, kind) = match (rule.column.as_str(), place) {
                (PartitionRule::KAFKA_PARTITION, None) => (Source::KafkaPartition, Scalar::Int),
                (PartitionRule::MESSAGE_TIME, None) => (Source::MessageTime, Scalar::TimestampTz),
                _ => (Source::Column(*place), place.map_or(Scalar::Timestamp, |place| fields[place].scalar)),
            };
            // Readers pass over a folder that begins with `_`.
            let name = names::segment(rule.column.trim_start_matches('_'));
            let (key, pattern) = match &rule.transform {
                Transform::Year => (name + "_year", Some("%Y")),
                Transform::Month => (name + "_month", Some("%Y-%m")),
                Transform::Day => (name + "_day", Some("%Y-%m-%d")),
                Transform::Hour => (name + "_hour", Some("%Y-%m-%d-%H")),
                Transform::Format(pattern) => (String::new(), Some(pattern.as_str())),
                _ => (name, None),
            };
            let fits = match pattern {
                Some(_) if key.is_empty() && matches!(kind, Scalar::Int | Scalar::Long | Scalar::String) => true,
                Some(_) => matches!(kind, Scalar::Date | Scalar::Timestamp | Scalar::TimestampTz),
                None => !matches!(kind, Scalar::Float | Scalar::Double | Scalar::Binary),
            };
            let fits = fits && place.is_none_or(|place| !fields[place].is_list());
            fits.then(|| Level { source, kind, key, pattern: pattern.map(Into::into) })
                .ok_or_else(|| unfit_rule(table, rule))
        };
        let step = target.time_step.map_or(1, |step| step.as_micros().try_into().unwrap_or(i64::MAX));
        let zone = target
            .time_zone
            .as_deref()
            .map_or(TimeZone::UTC, |name| TimeZone::get(name).expect("the settings have been checked"));
        let folders = Self { levels: partitioning.iter().map(level).collect::<Result<_>>()?, zone, step };
        // Readers take the folder's value for the column's.
        let (keys, is_by_value) = (folders.keys(), |it: &&(PartitionRule, _)| it.0.transform == Transform::Identity);
        let hidden = fields.iter().enumerate().find(|(place, field)| {
            keys.iter().any(|(key, _)| key.eq_ignore_ascii_case(&field.name))
                && partitioning.iter().filter(is_by_value).all(|(_, own)| *own != Some(*place))
        });
        hidden.map_or(Ok(folders), |(_, field)| Err(taken_name(table, &field.name)))
    }

    /// The names of the folders' levels, with their types in Hive.
    pub fn keys(&self) -> Vec<(String, String)> {
        let mut keys = Vec::new();
        for Level { key, kind, pattern, .. } in &self.levels {
            let is_typed = pattern.is_none() && matches!(kind, Scalar::Int | Scalar::Long | Scalar::Date);
            match pattern.as_ref().filter(|_| key.is_empty()) {
                Some(pattern) => pattern.split('/').for_each(|part| {
                    let name = part
                        .split_once('=')
                        .map_or_else(|| format!("level{}", keys.len() + 1), |(name, _)| name.into());
                    keys.push((name, "string".into()));
                }),
                None => keys.push((key.clone(), if is_typed { kind.hive_name() } else { "string".into() })),
            }
        }
        keys
    }

    /// With a `/` after each level. The error is the place of a value that is too long for a folder's name.
    #[inline]
    pub fn of(&self, row: &[u8], origin: Origin<'_>, out: &mut String) -> Result<(), usize> {
        out.clear();
        for Level { source, kind, key, pattern } in &self.levels {
            let of_message = match source {
                Source::KafkaPartition => Some(i64::from(origin.stamp.partition.number).to_le_bytes()),
                _ => origin.time.map(i64::to_le_bytes),
            };
            let (value, place) = match source {
                Source::Column(place) => (place.and_then(|place| record::slot(row, place).value()), place.unwrap_or(0)),
                _ => (of_message.as_ref().map(|bytes| &bytes[..]), 0),
            };
            let start = out.len();
            if !key.is_empty() {
                out.extend([key, "="]);
            }
            match (pattern, value) {
                (Some(pattern), value) => match value.and_then(|value| self.time(*kind, value, pattern)) {
                    Some(text) => out.push_str(&text),
                    None => {
                        let none = |part: &str| format!("{}{NO_VALUE}", part.find('=').map_or("", |at| &part[..=at]));
                        out.push_str(&Vec::from_iter(pattern.split('/').map(none)).join("/"));
                    }
                },
                (None, None) => out.push_str(NO_VALUE),
                (None, Some(value)) if *kind == Scalar::Boolean => {
                    out.push_str(if value[0] == 0 { "false" } else { "true" })
                }
                (None, Some(value)) => escape(&text::of_scalar(*kind, value), out),
            }
            if pattern.is_none() && out.len() - start > LONGEST_NAME {
                return Err(place);
            }
            out.push('/');
        }
        Ok(())
    }

    /// A date, or a timestamp without a zone, is taken as it is. An integer counts milliseconds since 1970.
    fn time(&self, kind: Scalar, value: &[u8], pattern: &str) -> Option<String> {
        let local = |micros: i64| {
            let offset = self.zone.to_offset(jiff::Timestamp::from_microsecond(micros).ok()?);
            Some(micros + i64::from(offset.seconds()) * 1_000_000)
        };
        let micros = match kind {
            Scalar::Date => record::int(value) * text::MICROS_A_DAY,
            Scalar::Timestamp => record::int(value),
            Scalar::TimestampTz => local(record::int(value)).unwrap_or(record::int(value)),
            Scalar::String => local(instant(str::from_utf8(value).ok()?)?)?,
            _ => local(record::int(value).checked_mul(1000)?)?,
        };
        jiff::fmt::strtime::format(pattern, text::moment(micros - micros.rem_euclid(self.step))?).ok()
    }
}

/// The microseconds since 1970, of milliseconds or of ISO 8601. That is in UTC unless it has an offset.
fn instant(text: &str) -> Option<i64> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let written = || text.parse::<jiff::Timestamp>().ok().or_else(in_utc).map(|it| it.as_microsecond());
    text.parse::<i64>().map_or_else(|_| written(), |millis| millis.checked_mul(1000))
}

fn escape(value: &str, out: &mut String) {
    // Readers take these for NULL before they undo the escapes.
    let (first, rest) = value.split_at(usize::from(value == NO_VALUE || value.eq_ignore_ascii_case("null")));
    first.bytes().for_each(|byte| _ = write!(out, "%{byte:02X}"));
    for character in rest.chars() {
        match character.is_ascii() {
            true => out.extend(utf8_percent_encode(character.encode_utf8(&mut [0; 4]), ESCAPED)),
            false => out.push(character),
        }
    }
    out.extend(value.is_empty().then_some(NO_VALUE));
}

/// The value of each level of a folder.
pub fn values(folder: &str) -> Vec<String> {
    let value =
        |level: &str| percent_decode_str(level.split_once('=').map_or(level, |it| it.1)).decode_utf8_lossy().into();
    folder.split('/').map(value).collect()
}
