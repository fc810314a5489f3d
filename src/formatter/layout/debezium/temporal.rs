//! Dates, times and intervals, over the database's whole range and with Debezium's numbers for the infinities.

use super::schema::{self, Datum, Kind, Schema};
use crate::config::Times;
use crate::formatter::value::Fit;

const SECOND: i128 = 1_000_000;
const DAY: i128 = 86_400 * SECOND;
/// Infinity and its opposite, as days and as milliseconds since 1970.
const ENDLESS_DAYS: [i128; 2] = [2_146_033_979, -2_147_472_691];
const ENDLESS_MILLIS: [i128; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

#[derive(Clone, Copy, Debug)]
pub enum Temporal {
    Date(Unit),
    Time(Unit),
    Timestamp(Unit),
    /// With so many digits of fraction.
    Zoned(usize),
    ZonedTime,
    Interval,
    IntervalText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Milliseconds too, under the name of Connect's own type.
    Connect,
    Millis,
    Micros,
    Nanos,
    Iso,
}

impl Unit {
    /// For a column with so many digits of fraction.
    pub fn of(mode: Times, is_time: bool, digits: usize) -> Self {
        match mode {
            Times::AdaptiveTimeMicroseconds if is_time => Self::Micros,
            Times::Adaptive | Times::AdaptiveTimeMicroseconds if digits <= 3 => Self::Millis,
            Times::Adaptive | Times::AdaptiveTimeMicroseconds | Times::Microseconds => Self::Micros,
            Times::Connect => Self::Connect,
            Times::Isostring => Self::Iso,
            Times::Nanoseconds => Self::Nanos,
        }
    }

    fn count(self, micros: i128) -> i128 {
        match self {
            Self::Connect | Self::Millis => micros.div_euclid(1000),
            Self::Micros | Self::Iso => micros,
            Self::Nanos => micros * 1000,
        }
    }
}

impl Temporal {
    pub fn schema(self) -> Schema {
        let (kind, name) = match self {
            Self::Date(Unit::Connect) => return Kind::Int32.named(schema::DATE),
            Self::Time(Unit::Connect) => return Kind::Int32.named(schema::TIME),
            Self::Timestamp(Unit::Connect) => return Kind::Int64.named(schema::TIMESTAMP),
            Self::Date(Unit::Iso) => (Kind::String, "IsoDate"),
            Self::Date(_) => (Kind::Int32, "Date"),
            Self::Time(Unit::Millis) => (Kind::Int32, "Time"),
            Self::Time(Unit::Micros) => (Kind::Int64, "MicroTime"),
            Self::Time(Unit::Nanos) => (Kind::Int64, "NanoTime"),
            Self::Time(Unit::Iso) => (Kind::String, "IsoTime"),
            Self::Timestamp(Unit::Millis) => (Kind::Int64, "Timestamp"),
            Self::Timestamp(Unit::Micros) => (Kind::Int64, "MicroTimestamp"),
            Self::Timestamp(Unit::Nanos) => (Kind::Int64, "NanoTimestamp"),
            Self::Timestamp(Unit::Iso) => (Kind::String, "IsoTimestamp"),
            Self::Zoned(_) => (Kind::String, "ZonedTimestamp"),
            Self::ZonedTime => (Kind::String, "ZonedTime"),
            Self::Interval => (Kind::Int64, "MicroDuration"),
            Self::IntervalText => (Kind::String, "Interval"),
        };
        kind.named(&format!("io.debezium.time.{name}"))
    }

    pub fn zero(self) -> Option<Datum<'static>> {
        let (like, text) = match self {
            Self::Date(_) => (self, "1970-01-01"),
            Self::Time(_) => (self, "00:00:00"),
            Self::Timestamp(_) => (self, "1970-01-01 00:00:00"),
            Self::Zoned(_) => (Self::Zoned(0), "1970-01-01 00:00:00+00"),
            Self::ZonedTime => (self, "00:00:00+00"),
            Self::Interval | Self::IntervalText => (self, "PT0S"),
        };
        like.read(text).map(|(datum, _)| datum)
    }

    /// For a time that may be negative or longer than a day. None where the type has room for neither.
    pub fn read_span(self, text: &str) -> Option<(Datum<'static>, Fit)> {
        let (sign, size) = text.strip_prefix('-').map_or((1, text), |size| (-1, size));
        match (self, sign * time(size)?) {
            (Self::Time(unit @ (Unit::Micros | Unit::Nanos)), micros) => Some(long(unit.count(micros))),
            (_, micros) if (0..DAY).contains(&micros) => self.read(size),
            _ => None,
        }
    }

    pub fn read(self, text: &str) -> Option<(Datum<'static>, Fit)> {
        let endless = ["infinity", "-infinity"].iter().position(|word| *word == text);
        let exact = |text: String| (Datum::text(text), Fit::Exact);
        Some(match (self, endless) {
            (Self::Zoned(_) | Self::IntervalText, Some(_)) => exact(text.into()),
            (Self::Interval, Some(sign)) => long([i128::MAX, i128::MIN][sign]),
            (Self::Date(unit), _) => {
                let days = endless.map(|sign| ENDLESS_DAYS[sign]).or_else(|| Some(instant(text)? / DAY))?;
                if unit == Unit::Iso { exact(format!("{}Z", date(days))) } else { long(days) }
            }
            (Self::Time(Unit::Iso), _) => {
                let micros = time(text)?;
                (Datum::text(format!("{}Z", clock(micros, None))), if micros < DAY { Fit::Exact } else { Fit::Nearest })
            }
            (Self::Time(unit), _) => long(unit.count(time(text)?)),
            (Self::Timestamp(unit), _) => {
                let micros = endless.map(|sign| ENDLESS_MILLIS[sign] * 1000).or_else(|| instant(text))?;
                if unit == Unit::Iso { exact(iso(micros, None)) } else { long(unit.count(micros)) }
            }
            (Self::Zoned(digits), None) => exact(iso(instant(text)?, Some(digits))),
            (Self::ZonedTime, _) => {
                let (local, offset) = text.split_at(text.find(['+', '-'])?);
                let ahead = time(&offset[1..])? * if offset.starts_with('-') { -1 } else { 1 };
                exact(format!("{}Z", clock(time(local)? - ahead, None)))
            }
            (Self::Interval, None) => {
                const MONTH: i128 = DAY * 487 / 16;
                let sizes = [12 * MONTH, MONTH, DAY, 3600 * SECOND, 60 * SECOND, SECOND];
                let micros = |(part, size): (&str, i128)| Some(millionths(part)? * size / SECOND);
                long(interval(text)?.into_iter().zip(sizes).map(micros).sum::<Option<_>>()?)
            }
            (Self::IntervalText, None) => {
                let [years, months, days, hours, minutes, seconds] = interval(text)?;
                exact(format!("P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S"))
            }
        })
    }
}

fn long(number: i128) -> (Datum<'static>, Fit) {
    match i64::try_from(number) {
        Ok(number) => (Datum::Int(number), Fit::Exact),
        Err(_) => (Datum::Int(if number > 0 { i64::MAX } else { i64::MIN }), Fit::Nearest),
    }
}

/// Microseconds since 1970 of a date, or of a timestamp in UTC or in no zone.
fn instant(text: &str) -> Option<i128> {
    let (text, before_our_era) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let (day, of_day) = text.split_once(' ').unwrap_or((text, "00"));
    let mut parts = day.split('-').map(|part| part.parse::<u32>().ok().map(i128::from));
    let (year, month, day) = (parts.next()??, parts.next()??, parts.next()??);
    // The year is taken to begin in March, so that a leap day is its last.
    let year = (if before_our_era { 1 - year } else { year }) - i128::from(month <= 2);
    let of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    let days = year * 365 + year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400) + of_year - 719_468;
    Some(days * DAY + time(of_day.strip_suffix("+00").unwrap_or(of_day))?)
}

/// Microseconds of `hh`, `hh:mm` or `hh:mm:ss.f`.
fn time(text: &str) -> Option<i128> {
    text.split(':').zip([3600, 60, 1]).map(|(part, seconds)| Some(millionths(part)? * seconds)).sum()
}

fn millionths(number: &str) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let fraction = fraction.get(..6).unwrap_or(fraction);
    let fraction = i128::from(fraction.parse::<u32>().ok()?) * 10i128.pow(6u32.checked_sub(fraction.len() as u32)?);
    Some(i128::from(whole.parse::<i64>().ok()?) * SECOND + if whole.starts_with('-') { -fraction } else { fraction })
}

/// The years, months, days, hours, minutes and seconds of an interval in ISO 8601.
fn interval(text: &str) -> Option<[&str; 6]> {
    let text = text.strip_prefix('P')?;
    let (days, time) = text.split_once('T').unwrap_or((text, ""));
    let mut parts = ["0"; 6];
    for (first, half, letters) in [(0, days, "YMD"), (3, time, "HMS")] {
        for part in half.split_inclusive(|c: char| c.is_ascii_uppercase()) {
            let (number, letter) = part.split_at_checked(part.len() - 1)?;
            parts[first + letters.find(letter)?] = number;
        }
    }
    Some(parts)
}

fn iso(micros: i128, digits: Option<usize>) -> String {
    format!("{}T{}Z", date(micros.div_euclid(DAY)), clock(micros, digits))
}

fn date(days: i128) -> String {
    let days = days as i64 + 719_468;
    let (era, of_era) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let years = (of_era - of_era / 1460 + of_era / 36_524 - of_era / 146_096) / 365;
    let of_year = of_era - (365 * years + years / 4 - years / 100);
    let since_march = (5 * of_year + 2) / 153;
    let (month, day) = ((since_march + 2) % 12 + 1, of_year - (153 * since_march + 2) / 5 + 1);
    match era * 400 + years + i64::from(month <= 2) {
        year @ 0..=9999 => format!("{year:04}-{month:02}-{day:02}"),
        year => format!("{year:+05}-{month:02}-{day:02}"),
    }
}

/// The time of day, with a fraction of so many digits, or else of as few as it needs.
fn clock(micros: i128, digits: Option<usize>) -> String {
    let micros = micros.rem_euclid(DAY) as i64;
    let seconds = micros / 1_000_000;
    let mut text =
        format!("{:02}:{:02}:{:02}.{:06}", seconds / 3600, seconds / 60 % 60, seconds % 60, micros % 1_000_000);
    let kept = text.trim_end_matches('0').len().max("hh:mm:ss.".len() + digits.unwrap_or(0));
    text.truncate(kept);
    text.truncate(text.trim_end_matches('.').len());
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn dates_agree_with_a_calendar_library(days in -719_162i64..=2_932_896) {
            let text = jiff::civil::date(1970, 1, 1).saturating_add(jiff::Span::new().days(days)).to_string();
            prop_assert_eq!(instant(&text), Some(i128::from(days) * DAY));
            prop_assert_eq!(date(days.into()), text);
        }
    }

    #[test]
    fn what_overflows_64_bits_does_not_wrap() {
        let nearest = |number| Some((Datum::Int(number), Fit::Nearest));
        assert_eq!(Temporal::Timestamp(Unit::Micros).read("294276-12-31 23:59:59.999999"), nearest(i64::MAX));
        assert_eq!(Temporal::Timestamp(Unit::Nanos).read("0001-01-01 00:00:00"), nearest(i64::MIN));
        assert_eq!(Temporal::Interval.read("P-178000000Y"), nearest(i64::MIN));
    }
}
