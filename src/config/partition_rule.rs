//! An entry of `partition_by`.

use std::fmt;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct PartitionRule {
    pub transform: PartitionTransform,
    pub column: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartitionTransform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    /// Folders by a `strftime` pattern.
    Format(String),
}

impl PartitionRule {
    /// What plain files can be partitioned by, beside their columns.
    pub const KAFKA_PARTITION: &str = "_partition";
    pub const MESSAGE_TIME: &str = "_message_time";

    pub fn is_by_message(&self) -> bool {
        [Self::KAFKA_PARTITION, Self::MESSAGE_TIME].contains(&self.column.as_str())
    }
}

impl TryFrom<String> for PartitionRule {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const FORMS: &str =
            "write a column, or hour(c), day(c), month(c), year(c), bucket(16, c) or format('year=%Y/month=%m', c)";
        let call = r#"^(?:(\w+)\s*\(\s*(?:(?:(\d+)|'([^']+)')\s*,\s*)?("(?:[^"]|"")+"|[^"(),]+?)\s*\)|("(?:[^"]|"")+"|[^"(),]+))$"#;
        let parts = Regex::new(call).expect("the pattern is a constant").captures(text.trim()).ok_or(FORMS)?;
        let [name, count, pattern, inner, alone] = [1, 2, 3, 4, 5].map(|group| parts.get(group).map(|it| it.as_str()));
        let transform = match (&*name.unwrap_or("identity").to_lowercase(), count, pattern) {
            ("identity", None, None) => PartitionTransform::Identity,
            ("year", None, None) => PartitionTransform::Year,
            ("month", None, None) => PartitionTransform::Month,
            ("day", None, None) => PartitionTransform::Day,
            ("hour", None, None) => PartitionTransform::Hour,
            ("bucket", Some(count), None) => {
                let count = count.parse().ok().filter(|count| (1..=100_000).contains(count));
                PartitionTransform::Bucket(count.ok_or("write from 1 to 100000 buckets")?)
            }
            ("format", None, Some(pattern)) => {
                let sample = jiff::fmt::strtime::format(
                    pattern,
                    &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC),
                );
                let folders =
                    Regex::new(r"^[[:alnum:]][\w=.-]*(/[[:alnum:]][\w=.-]*)*$").expect("the pattern is a constant");
                if !sample.is_ok_and(|sample| folders.is_match(&sample)) {
                    return Err("write folders of letters, digits and _ = . -, with %Y, %m, %d, %H or %M");
                }
                PartitionTransform::Format(pattern.into())
            }
            _ => return Err(FORMS),
        };
        let column = inner.or(alone).ok_or(FORMS)?;
        let quoted = column.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        Ok(Self { transform, column: quoted.map_or_else(|| column.into(), |it| it.replace("\"\"", "\"")) })
    }
}

impl fmt::Display for PartitionRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = self.column.chars().all(|c| c.is_alphanumeric() || c == '_');
        let column = if is_plain { self.column.clone() } else { format!("\"{}\"", self.column.replace('"', "\"\"")) };
        match &self.transform {
            PartitionTransform::Identity => f.write_str(&column),
            PartitionTransform::Year => write!(f, "year({column})"),
            PartitionTransform::Month => write!(f, "month({column})"),
            PartitionTransform::Day => write!(f, "day({column})"),
            PartitionTransform::Hour => write!(f, "hour({column})"),
            PartitionTransform::Bucket(count) => write!(f, "bucket({count}, {column})"),
            PartitionTransform::Format(pattern) => write!(f, "format('{pattern}', {column})"),
        }
    }
}

impl From<PartitionRule> for String {
    fn from(rule: PartitionRule) -> Self {
        rule.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_reads_as_people_write_it_and_prints_as_it_reads() {
        let read = |text: &str| PartitionRule::try_from(text.to_owned()).map(|rule| rule.to_string());
        for (written, clean) in [
            (" DAY ( made_at ) ", "day(made_at)"),
            ("bucket(16,id)", "bucket(16, id)"),
            ("first name", "\"first name\""),
            ("month(\"a(\"\")\")", "month(\"a(\"\")\")"),
            ("format('y=%Y/m=%m',_message_time)", "format('y=%Y/m=%m', _message_time)"),
        ] {
            assert_eq!((read(written).as_deref(), read(clean).as_deref()), (Ok(clean), Ok(clean)));
        }
        for wrong in ["", "week(a)", "day(a", "bucket(a)", "bucket(0, a)", "day(2, a)", "a, b", "format('../%Y', a)"] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
