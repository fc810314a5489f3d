//! Writes and reads times as Java's `SimpleDateFormat` does, in UTC and in American English.
//!
//! Its calendar is the Julian one before 15 October 1582.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::config::{DatePart, DatePattern};

pub const DAY: i64 = 86_400_000;
/// The first Gregorian day, counted from 1970.
const REFORM: i64 = -141_427;
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const UTC: &str = "Coordinated Universal Time";
/// With their offsets in hours. Java knows more, most of which stand for several zones.
const ZONES: [(&str, i64); 13] = [
    (UTC, 0),
    ("UTC", 0),
    ("GMT", 0),
    ("CEST", 2),
    ("CET", 1),
    ("EDT", -4),
    ("EST", -5),
    ("CDT", -5),
    ("CST", -6),
    ("MDT", -6),
    ("MST", -7),
    ("PDT", -7),
    ("PST", -8),
];

/// Days since 1970. A month or a day beyond its range carries over.
fn day_number(year: i64, month: i64, day: i64) -> i64 {
    // Years begin in March here, so that a leap day comes last.
    let (year, month) = (year + (month - 3).div_euclid(12), (month - 3).rem_euclid(12));
    let julian = 365 * year + year.div_euclid(4) + (153 * month + 2) / 5 + day - 719_471;
    let gregorian = julian - year.div_euclid(100) + year.div_euclid(400) + 2;
    if gregorian >= REFORM { gregorian } else { julian }
}

/// The year, in which 0 is 1 BC, the month and the day.
fn date(days: i64) -> (i64, i64, i64) {
    let shifted = days + if days >= REFORM { 719_468 } else { 719_470 };
    let centuries = if days >= REFORM { (4 * shifted + 3).div_euclid(146_097) } else { 0 };
    let quarters = 4 * (shifted + centuries - centuries.div_euclid(4)) + 3;
    let (year, day) = (quarters.div_euclid(1461), quarters.rem_euclid(1461) / 4);
    let month = (5 * day + 2) / 153;
    (year + i64::from(month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

pub fn format(pattern: &DatePattern, millis: i64) -> String {
    let (days, time) = (millis.div_euclid(DAY), millis.rem_euclid(DAY));
    let ((year, month, day), weekday, hour) = (date(days), (days + 4).rem_euclid(7), time / 3_600_000);
    // A week begins on Sunday, and belongs to the year that it ends in.
    let saturday = days + 6 - weekday;
    let week_year = date(saturday).0;
    let mut out = String::new();
    for &part in &pattern.parts {
        let (letter, count) = match part {
            DatePart::Field(letter, count) => (letter, count),
            DatePart::Literal(c) => {
                out.push(c);
                continue;
            }
        };
        let name = |name: &'static str| if count > 3 { name } else { &name[..3] };
        let of_era = |year: i64| (if year > 0 { year } else { 1 - year }) % if count == 2 { 100 } else { i64::MAX };
        let field = match letter {
            'G' => Err(if year > 0 { "AD" } else { "BC" }),
            'y' => Ok(of_era(year)),
            'Y' if count == 2 => Ok(week_year % 100),
            'Y' => Ok(week_year),
            'M' | 'L' if count > 2 => Err(name(MONTHS[month as usize - 1])),
            'M' | 'L' => Ok(month),
            'w' => Ok((saturday - day_number(week_year, 1, 1)) / 7 + 1),
            'W' => Ok((saturday - day_number(year, month, 1)) / 7 + 1),
            'D' => Ok(days - day_number(year, 1, 1) + 1),
            'd' => Ok(day),
            'F' => Ok((days - day_number(year, month, 1)) / 7 + 1),
            'E' => Err(name(WEEKDAYS[weekday as usize])),
            'u' => Ok((weekday + 6) % 7 + 1),
            'a' => Err(if hour < 12 { "AM" } else { "PM" }),
            'H' => Ok(hour),
            'k' => Ok((hour + 23) % 24 + 1),
            'K' => Ok(hour % 12),
            'h' => Ok((hour + 11) % 12 + 1),
            'm' => Ok(time / 60_000 % 60),
            's' => Ok(time / 1000 % 60),
            'S' => Ok(time % 1000),
            'z' => Err(if count > 3 { UTC } else { "UTC" }),
            'Z' => Err("+0000"),
            _ => Err("Z"),
        };
        match field {
            Ok(number) => write!(out, "{number:0width$}", width = count + usize::from(number < 0))
                .expect("a String takes every write"),
            Err(word) => out.push_str(word),
        }
    }
    out
}

/// As Connect writes any `java.util.Date`: the value, and not its schema, decides whether that is a time, a day or both.
pub fn connect_text(millis: i64) -> String {
    let pattern = match millis {
        ..DAY => "HH:mm:ss.SSS'Z'",
        _ if millis % DAY == 0 => "yyyy-MM-dd",
        _ => "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'",
    };
    format(&constant(pattern), millis)
}

pub fn constant(pattern: &str) -> DatePattern {
    pattern.to_owned().try_into().expect("the pattern is a constant")
}

/// As lenient as Java: a field beyond its range carries over, and what follows the pattern is ignored. None also for
/// a pattern that counts weeks.
pub fn parse(pattern: &DatePattern, mut text: &str) -> Option<i64> {
    let (mut year, mut month, mut day, mut is_bc) = (1970, 1, 1, false);
    let (mut hour, mut half_day_hour, mut afternoon, mut millis) = (None, 0, 0, 0);
    for (place, &part) in pattern.parts.iter().enumerate() {
        let (letter, count) = match part {
            DatePart::Field(letter, count) => (letter, count),
            DatePart::Literal(c) => {
                text = text.strip_prefix(c)?;
                continue;
            }
        };
        text = text.trim_start_matches([' ', '\t']);
        let is_number = |letter, count| !("GEazZX".contains(letter) || ("ML".contains(letter) && count > 2));
        let abuts =
            matches!(pattern.parts.get(place + 1), Some(&DatePart::Field(next, count)) if is_number(next, count));
        let before = text.len();
        let number = if is_number(letter, count) { number(&mut text, abuts.then_some(count))? } else { 0 };
        match letter {
            'G' => is_bc = word(&mut text, ["BC", "AD"])? == 0,
            'y' if count <= 2 && before - text.len() == 2 && number >= 0 => year = near_year(number),
            'y' => year = number,
            'M' | 'L' if count > 2 => month = name(&mut text, &MONTHS)? + 1,
            'M' | 'L' => month = number,
            'D' => (month, day) = (1, number),
            'd' => day = number,
            'E' => drop(name(&mut text, &WEEKDAYS)?),
            'u' => {}
            'a' => afternoon = 12 * word(&mut text, ["AM", "PM"])? as i64,
            'H' => hour = Some(number),
            'k' => hour = Some(if number == 24 { 0 } else { number }),
            'K' => half_day_hour = number,
            'h' => half_day_hour = if number == 12 { 0 } else { number },
            'm' => millis += number * 60_000,
            's' => millis += number * 1000,
            'S' => millis += number,
            'z' | 'Z' => millis -= zone(&mut text)? * 60_000,
            'X' => millis -= iso_zone(&mut text, count)? * 60_000,
            _ => return None,
        }
    }
    let days = day_number(if is_bc { 1 - year } else { year }, month, day);
    days.checked_mul(DAY)?.checked_add(hour.unwrap_or(half_day_hour + afternoon) * 3_600_000 + millis)
}

/// A year of two digits lies within 80 years before today and 20 after.
fn near_year(digits: i64) -> i64 {
    let first = i64::from(TimeZone::UTC.to_datetime(Timestamp::now()).year()) - 80;
    first + (digits - first).rem_euclid(100)
}

fn number(text: &mut &str, width: Option<usize>) -> Option<i64> {
    let within = width.map_or(Some(*text), |width| text.get(..width))?;
    let sign = usize::from(within.starts_with('-'));
    let (digits, rest) = text.split_at(sign + within[sign..].bytes().take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits.parse::<i32>().ok().map(i64::from)
}

/// The place of the first of the words that the text begins with, in any letter case.
fn word<'w>(text: &mut &str, words: impl IntoIterator<Item = &'w str>) -> Option<usize> {
    let begins =
        |(_, word): &(usize, &str)| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    let (place, word) = words.into_iter().enumerate().find(begins)?;
    *text = &text[word.len()..];
    Some(place)
}

fn name(text: &mut &str, names: &[&str]) -> Option<i64> {
    let spellings = names.iter().copied().chain(names.iter().map(|name| &name[..3]));
    word(text, spellings).map(|place| (place % names.len()) as i64)
}

/// In minutes.
fn zone(text: &mut &str) -> Option<i64> {
    if text.starts_with(['+', '-']) {
        return offset(text, Some(""));
    }
    match ZONES[word(text, ZONES.map(|(name, _)| name))?] {
        ("GMT", _) if text.starts_with(['+', '-']) => offset(text, Some(":")),
        (_, hours) => Some(hours * 60),
    }
}

fn iso_zone(text: &mut &str, count: usize) -> Option<i64> {
    match text.strip_prefix('Z') {
        Some(rest) => Some(0).inspect(|_| *text = rest),
        None => offset(text, [None, Some(""), Some(":")][count - 1]),
    }
}

/// `separator` comes before the minutes, if there are any.
fn offset(text: &mut &str, separator: Option<&str>) -> Option<i64> {
    let sign = [1, -1][word(text, ["+", "-"])?];
    let hours = number(text, Some(2)).filter(|hours| (0..24).contains(hours))?;
    let Some(separator) = separator else { return Some(sign * hours * 60) };
    *text = text.strip_prefix(separator)?;
    Some(sign * (hours * 60 + number(text, Some(2)).filter(|minutes| (0..60).contains(minutes))?))
}
