//! Reads the source's dates and times, and writes ISO 8601. The calendar is the proleptic Gregorian one.

use jiff::SignedDuration;
use jiff::civil::Date;

use super::Fit;

const EPOCH: Date = Date::constant(1970, 1, 1);
const DAY: i64 = 86_400_000_000;
/// 0001-01-01 and 9999-12-31, between which every common reader can make a date.
const FIRST_DAY: i32 = -719_162;
const LAST_DAY: i32 = 2_932_896;

/// What a count of microseconds stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Since midnight.
    Time,
    /// Since 1970, in no time zone.
    Local,
    /// Since 1970 in UTC.
    Utc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Micros,
    Millis,
}

impl Unit {
    /// Rounds towards the past.
    pub fn count(self, micros: i64) -> i64 {
        match self {
            Self::Micros => micros,
            Self::Millis => micros.div_euclid(1000),
        }
    }
}

/// Whether the formatter writes this day since 1970 as it is.
pub fn is_day_in_range(days: i64) -> bool {
    (FIRST_DAY.into()..=LAST_DAY.into()).contains(&days)
}

/// Days since 1970.
pub fn date(text: &[u8]) -> Option<(i32, Fit)> {
    match text {
        b"infinity" => Some((LAST_DAY, Fit::Nearest)),
        b"-infinity" | [.., b' ', b'B', b'C'] => Some((FIRST_DAY, Fit::Nearest)),
        [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] => {
            let year = i16::from(pair(*y0, *y1)?) * 100 + i16::from(pair(*y2, *y3)?);
            let date = Date::new(year, pair(*m0, *m1)?, pair(*d0, *d1)?).ok().filter(|_| year > 0)?;
            Some(((date.duration_since(EPOCH).as_secs() / 86_400) as i32, Fit::Exact))
        }
        _ if text.get(..5)?.iter().all(u8::is_ascii_digit) => Some((LAST_DAY, Fit::Nearest)),
        _ => None,
    }
}

pub fn micros(clock: Clock, text: &[u8]) -> Option<(i64, Fit)> {
    if clock == Clock::Time {
        return time(text);
    }
    // Only a year of four digits in our era is in range, and any other text is placed by its date alone.
    let in_range = text.get(10) == Some(&b' ') && !text.ends_with(b" BC");
    if !in_range {
        return match date(text)? {
            (FIRST_DAY, Fit::Nearest) => Some((i64::from(FIRST_DAY) * DAY, Fit::Nearest)),
            (LAST_DAY, Fit::Nearest) => Some((i64::from(LAST_DAY + 1) * DAY - 1, Fit::Nearest)),
            _ => None,
        };
    }
    let (days, Fit::Exact) = date(&text[..10])? else { return None };
    let of_day = if clock == Clock::Utc { text[11..].strip_suffix(b"+00")? } else { &text[11..] };
    time(of_day).map(|(micros, fit)| (i64::from(days) * DAY + micros, fit))
}

fn time(text: &[u8]) -> Option<(i64, Fit)> {
    let [h0, h1, b':', m0, m1, b':', s0, s1, rest @ ..] = text else { return None };
    let (hours, minutes, seconds) = (pair(*h0, *h1)?, pair(*m0, *m1)?, pair(*s0, *s1)?);
    let fraction = match rest {
        [] => 0,
        [b'.', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => {
            (0..6).fold(0, |sum, place| sum * 10 + digits.get(place).map_or(0, |digit| i64::from(digit - b'0')))
        }
        _ => return None,
    };
    let micros = ((i64::from(hours) * 60 + i64::from(minutes)) * 60 + i64::from(seconds)) * 1_000_000 + fraction;
    // Oracle, SQL Server and Db2 have finer fractions.
    let fit = if rest.iter().skip(7).all(|&digit| digit == b'0') { Fit::Exact } else { Fit::Nearest };
    Some(if micros < DAY { (micros, fit) } else { (DAY - 1, Fit::Nearest) })
}

fn pair(tens: u8, ones: u8) -> Option<i8> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| ((tens - b'0') * 10 + (ones - b'0')) as i8)
}

/// ISO 8601 text on the stack.
#[derive(Default)]
pub struct Iso {
    text: [u8; 27],
    len: usize,
}

impl Iso {
    pub fn date(days: i32) -> Self {
        let date = EPOCH.saturating_add(SignedDuration::from_hours(i64::from(days) * 24));
        let mut iso = Self::default();
        iso.digits(4, date.year().into()).push(b'-');
        iso.digits(2, date.month().into()).push(b'-');
        iso.digits(2, date.day().into());
        iso
    }

    pub fn clock(clock: Clock, unit: Unit, micros: i64) -> Self {
        let mut iso = Self::default();
        if clock != Clock::Time {
            iso = Self::date(micros.div_euclid(DAY) as i32);
            iso.push(b'T');
        }
        let of_day = micros.rem_euclid(DAY);
        let seconds = of_day / 1_000_000;
        iso.digits(2, seconds / 3600).push(b':');
        iso.digits(2, seconds / 60 % 60).push(b':');
        iso.digits(2, seconds % 60).push(b'.');
        iso.digits(if unit == Unit::Micros { 6 } else { 3 }, unit.count(of_day % 1_000_000));
        if clock == Clock::Utc {
            iso.push(b'Z');
        }
        iso
    }

    pub fn text(&self) -> &[u8] {
        &self.text[..self.len]
    }

    fn push(&mut self, byte: u8) {
        self.text[self.len] = byte;
        self.len += 1;
    }

    fn digits(&mut self, width: usize, number: i64) -> &mut Self {
        let mut rest = number.unsigned_abs();
        for digit in self.text[self.len..self.len + width].iter_mut().rev() {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
        self.len += width;
        self
    }
}
