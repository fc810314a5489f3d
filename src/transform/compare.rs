//! Orders the source's text of two values as the database orders the values.

use std::cmp::Ordering;

use jiff::civil;
use jiff::tz::Offset;

use crate::model::{Column, ColumnType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Bool,
    /// Of any size, compared digit by digit.
    Number,
    Float,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    /// `uuid` and `bytea`, whose text is in lower case.
    Hex,
    /// By code point, whatever the collation.
    Text,
    /// Text whose trailing spaces do not count.
    Padded,
    /// Only equal or not: the text of an enum, say, tells nothing of its order.
    Unordered,
}

impl Order {
    /// None for a type whose equal values can have different texts.
    pub fn of(column: &Column) -> Option<Self> {
        Some(match column.kind {
            ColumnType::Bool => Self::Bool,
            ColumnType::Int | ColumnType::Long | ColumnType::Decimal { .. } | ColumnType::Numeric => Self::Number,
            ColumnType::Float | ColumnType::Double => Self::Float,
            ColumnType::Date => Self::Date,
            ColumnType::Time => Self::Time,
            ColumnType::Timestamp => Self::Timestamp,
            ColumnType::TimestampTz => Self::TimestampTz,
            ColumnType::Uuid | ColumnType::Bytes => Self::Hex,
            ColumnType::Text => match column.source_type.name.split('(').next() {
                Some("text" | "character varying" | "varchar" | "name") => Self::Text,
                Some("character" | "char" | "bpchar") => Self::Padded,
                _ => Self::Unordered,
            },
            ColumnType::Money { .. } | ColumnType::Interval | ColumnType::Array { .. } => return None,
        })
    }

    /// A constant of the predicate, in the form that the source gives such values. None if it is not one of them.
    pub fn constant(self, text: &str) -> Option<String> {
        let word = text.trim().to_ascii_lowercase();
        let spaced = |moment: civil::DateTime| moment.to_string().replace('T', " ");
        match (self, word.as_str()) {
            (Self::Text | Self::Padded | Self::Unordered, _) => Some(text.into()),
            (Self::Bool, "t" | "true" | "yes" | "on" | "1") => Some("t".into()),
            (Self::Bool, "f" | "false" | "no" | "off" | "0") => Some("f".into()),
            (Self::Bool, _) => None,
            (Self::Number, "nan") => Some("NaN".into()),
            (Self::Number, "infinity" | "-infinity") => Some(word.replacen('i', "I", 1)),
            (Self::Number, _) => {
                let digits = word.strip_prefix('-').unwrap_or(&word).replacen('.', "", 1);
                (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(word)
            }
            (Self::Float, _) => word.parse::<f64>().is_ok().then_some(word),
            (Self::Hex, _) => {
                let hex = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
                let uuid = word.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && word.split('-').all(hex);
                (uuid || word.strip_prefix("\\x").is_some_and(hex)).then_some(word)
            }
            (Self::Time, _) => word.parse::<civil::Time>().ok().map(|time| time.to_string()),
            (_, "infinity" | "-infinity") => Some(word),
            (Self::Date, _) => word.parse::<civil::Date>().ok().map(|date| date.to_string()),
            (Self::Timestamp, _) => word.parse().ok().map(spaced),
            (Self::TimestampTz, _) => {
                word.parse().map(|moment| Offset::UTC.to_datetime(moment)).or_else(|_| word.parse()).ok().map(spaced)
            }
        }
    }

    pub fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Self::Bool | Self::Time | Self::Hex | Self::Text | Self::Unordered => a.cmp(b),
            Self::Padded => unpadded(a, b' ').cmp(unpadded(b, b' ')),
            Self::Number => {
                let ((rank, a), (other_rank, b)) = (number(a), number(b));
                rank.cmp(&other_rank).then(if rank < 0 { b.cmp(&a) } else { a.cmp(&b) })
            }
            Self::Float => {
                // In the database NaN equals itself and is above everything else.
                let [a, b] =
                    [a, b].map(|text| str::from_utf8(text).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN));
                a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
            }
            Self::Date | Self::Timestamp | Self::TimestampTz => moment(a).cmp(&moment(b)),
        }
    }
}

/// The count of whole digits, those digits, and the fraction's.
type Magnitude<'a> = (usize, &'a [u8], &'a [u8]);

/// A rank from minus infinity to NaN that is 0 for zero, and what sorts by size within it.
fn number(text: &[u8]) -> (i8, Magnitude<'_>) {
    let (rank, digits) = match text {
        b"-Infinity" => return (-2, Magnitude::default()),
        b"Infinity" => return (2, Magnitude::default()),
        b"NaN" => return (3, Magnitude::default()),
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    let mut parts = digits.splitn(2, |&byte| byte == b'.');
    let (whole, fraction) = (parts.next().unwrap_or_default(), unpadded(parts.next().unwrap_or_default(), b'0'));
    let whole = &whole[whole.iter().take_while(|&&byte| byte == b'0').count()..];
    (if whole.is_empty() && fraction.is_empty() { 0 } else { rank }, (whole.len(), whole, fraction))
}

/// The year, and the rest of the text, which sorts bytewise.
fn moment(text: &[u8]) -> (i64, &[u8]) {
    let (era, text) = match text {
        b"infinity" => return (i64::MAX, &[]),
        b"-infinity" => return (i64::MIN, &[]),
        _ => text.strip_suffix(b" BC").map_or((1, text), |text| (-1, text)),
    };
    let text = text.strip_suffix(b"+00").unwrap_or(text);
    let (year, rest) = text.split_at(text.iter().take(9).take_while(|byte| byte.is_ascii_digit()).count());
    (era * year.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')), rest)
}

fn unpadded(text: &[u8], padding: u8) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != padding).map_or(0, |last| last + 1)]
}
