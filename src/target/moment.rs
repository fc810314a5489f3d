//! Reads dates and times strictly, since a database would round them, drop their zone, or guess. Pure.

use std::borrow::Cow;

use jiff::Timestamp;

use crate::model::{Dialect, SqlType, moment_text};

const NO_MOMENT: &str = "it is no date or time of that type";

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_day(text: &str) -> bool {
    let mut parts = text.split('-');
    [4, 2, 2].iter().all(|&least| parts.next().is_some_and(|part| is_digits(part) && part.len() >= least))
        && parts.next().is_none()
}

/// Without the zeros that end its fraction.
fn clock(text: &str, digits: u32) -> Result<&str, &'static str> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if whole.split(':').count() != 3 || !whole.split(':').all(is_digits) || !is_digits(fraction) {
        return Err(NO_MOMENT);
    }
    match fraction.trim_end_matches('0').len() {
        0 => Ok(whole),
        length if length <= digits as usize => Ok(&text[..whole.len() + 1 + length]),
        _ => Err("its fraction of a second would be rounded"),
    }
}

/// A moment with a zone is given in UTC and without the zone, as the target's sessions take it.
pub fn convert<'t>(text: &'t str, kind: &SqlType, dialect: Dialect) -> Result<Cow<'t, str>, &'static str> {
    let (rest, era) = text.strip_suffix(" BC").map_or((text, ""), |rest| (rest, " BC"));
    let is_infinite = matches!(text, "infinity" | "-infinity");
    if dialect != Dialect::Postgres && (is_infinite || !era.is_empty() || rest.find('-') > Some(4)) {
        return Err("it is outside the years 1 to 9999");
    }
    match *kind {
        SqlType::Time(digits) => {
            let sign = usize::from(text.starts_with('-'));
            Ok(text[..sign + clock(&text[sign..], digits)?.len()].into())
        }
        _ if is_infinite || (*kind == SqlType::Date && is_day(rest)) => Ok(text.into()),
        SqlType::Timestamp(digits) | SqlType::TimestampTz(digits) => {
            let (day, time) = rest.split_once([' ', 'T']).unwrap_or((rest, "00:00:00"));
            let (time, zone) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
            let time = clock(time, digits).and_then(|time| if is_day(day) { Ok(time) } else { Err(NO_MOMENT) })?;
            if !matches!(zone, "" | "Z" | "+00" | "+00:00") {
                let utc = text.parse::<Timestamp>().ok().and_then(|moment| moment_text(moment.as_microsecond()));
                return Ok(utc.ok_or(NO_MOMENT)?.trim_end_matches("+00").to_owned().into());
            }
            let is_as_written = era.is_empty() && text.as_bytes().get(day.len()) == Some(&b' ');
            Ok(if is_as_written {
                text[..day.len() + 1 + time.len()].into()
            } else {
                format!("{day} {time}{era}").into()
            })
        }
        _ => Err(NO_MOMENT),
    }
}
