//! The partitioners, which choose a message's folder.

use super::super::keys::judge_by;
use super::simple_class;
use crate::config::import::{Entry, Import};
use crate::config::{PartitionRule, PartitionTransform};

const SETTING: &str = "target.partition_by";
const OWN_KEYS: &str =
    "partition.field.name partition.duration.ms path.format timezone timestamp.extractor timestamp.field";

#[derive(Clone, Copy)]
enum Class {
    Default,
    Field,
    /// With the pattern that the class has built in.
    Time(Option<&'static str>),
}

const CLASSES: [(&str, Class); 5] = [
    ("DefaultPartitioner", Class::Default),
    ("FieldPartitioner", Class::Field),
    ("TimeBasedPartitioner", Class::Time(None)),
    ("DailyPartitioner", Class::Time(Some("year=%Y/month=%m/day=%d"))),
    ("HourlyPartitioner", Class::Time(Some("year=%Y/month=%m/day=%d/hour=%H"))),
];

pub fn translate(import: &mut Import) {
    import.assume(SETTING, [PartitionRule::KAFKA_PARTITION]);
    if let Some(entry) = import.take("partitioner.class")
        && let Some(class) = import.word(&simple_class(&entry), &CLASSES)
    {
        let rules = match class {
            Class::Default => Some(vec![PartitionRule::KAFKA_PARTITION.into()]),
            Class::Field => by_fields(import),
            Class::Time(pattern) => by_time(import, pattern).map(|rule| vec![rule]),
        };
        import.honour(&entry, SETTING, rules.unwrap_or_default());
    }
    judge_by(
        import,
        &[],
        &[(OWN_KEYS, "the partitioner does not use it"), ("locale", "no month or day is spelled out")],
        &[],
    );
}

fn required(import: &mut Import, key: &str) -> Option<Entry> {
    let entry = import.take(key);
    match &entry {
        Some(entry) => import.honoured(entry, SETTING),
        None => import.require(key, "add it, as the partitioner needs it too"),
    }
    entry
}

/// A dot in the name leads into a nested record.
fn rule(import: &mut Import, entry: &Entry, field: &str, transform: PartitionTransform) -> Option<String> {
    if field.contains('.') {
        let fix = "bring it to the top with a transform, such as Flatten with the delimiter _";
        import.refuse(entry, "a nested field cannot choose a folder", fix);
        return None;
    }
    Some(PartitionRule { transform, column: field.into() }.to_string())
}

fn by_fields(import: &mut Import) -> Option<Vec<String>> {
    let entry = required(import, "partition.field.name")?;
    entry.items().map(|field| rule(import, &entry, field, PartitionTransform::Identity)).collect()
}

fn by_time(import: &mut Import, built_in: Option<&str>) -> Option<String> {
    if let Some(entry) = import.take("timezone") {
        import.honour(&entry, "target.time_zone", entry.value.trim());
    }
    let pattern = built_in.map(Into::into).or_else(|| own_pattern(import));
    let extractor = import.take("timestamp.extractor");
    let extractor = extractor.unwrap_or_else(|| Entry::new("timestamp.extractor", "Wallclock", "the sink's default"));
    let word =
        extractor.value.trim().trim_start_matches("io.confluent.connect.storage.partitioner.TimeBasedPartitioner$");
    let word = Entry { value: word.trim_end_matches("TimestampExtractor").into(), ..extractor.clone() };
    let is_by_field = import.word(&word, &[("Wallclock", false), ("Record", false), ("RecordField", true)])?;
    match word.is("Wallclock") {
        true => {
            import.warn(&extractor, "a message's own time chooses its folder, and not the time at which it is read")
        }
        false => import.honoured(&extractor, SETTING),
    }
    let field = is_by_field.then(|| import.take("timestamp.field")).flatten();
    field.iter().for_each(|entry| import.honoured(entry, SETTING));
    let usual = if is_by_field { "timestamp" } else { PartitionRule::MESSAGE_TIME };
    let name = field.as_ref().map_or(usual, |entry| entry.value.trim());
    let transform = PartitionTransform::Format(pattern.clone().unwrap_or_default());
    pattern.and(rule(import, field.as_ref().unwrap_or(&extractor), name, transform))
}

fn own_pattern(import: &mut Import) -> Option<String> {
    if let Some((entry, millis)) = import.take_number("partition.duration.ms", 1..=i64::from(u32::MAX)) {
        import.honour(&entry, "target.time_step", format!("{millis}ms"));
    }
    let entry = required(import, "path.format")?;
    let is_fit = |pattern: &String| PartitionRule::try_from(format!("format('{pattern}', c)")).is_ok();
    let pattern = strftime(entry.value.trim().trim_matches('/')).filter(is_fit);
    if pattern.is_none() {
        let fix =
            "write it with YYYY, MM, dd, HH and mm, and other letters in single quotes, as 'year'=YYYY/'month'=MM";
        import.refuse(&entry, "it is no pattern of folders that can be used here", fix);
    }
    pattern
}

/// From a pattern of Joda-Time, in which `Y` is the calendar's year, and `x` that of the week.
fn strftime(mut joda: &str) -> Option<String> {
    let mut pattern = String::new();
    while let Some(first) = joda.chars().next() {
        if let Some(quoted) = joda.strip_prefix('\'') {
            let (text, rest) = quoted.split_once('\'').filter(|(text, _)| !text.is_empty() && !text.contains('%'))?;
            pattern += text;
            joda = rest;
            continue;
        }
        let (run, rest) = joda.split_at(joda.len() - joda.trim_start_matches(first).len());
        pattern += match run {
            "YYYY" | "yyyy" | "Y" | "y" => "%Y",
            "YY" | "yy" => "%y",
            "xxxx" => "%G",
            "ww" => "%V",
            "MM" => "%m",
            "M" => "%-m",
            "dd" => "%d",
            "d" => "%-d",
            "DDD" => "%j",
            "HH" => "%H",
            "H" => "%-H",
            "mm" => "%M",
            "m" => "%-M",
            "ss" => "%S",
            _ if first.is_ascii_alphabetic() || first == '%' => return None,
            text => text,
        };
        joda = rest;
    }
    Some(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jodas_patterns_are_translated_or_refused() {
        assert_eq!(strftime("'year'=YYYY/'month'=MM/'day'=dd/'h'=H").unwrap(), "year=%Y/month=%m/day=%d/h=%-H");
        assert_eq!(strftime("yyyyMMdd/xxxx-'W'ww").unwrap(), "%Y%m%d/%G-W%V");
        assert_eq!(["dt=yyyy", "MMMM", "'open", "'%d'", "hh"].map(strftime), [const { None }; 5]);
    }
}
