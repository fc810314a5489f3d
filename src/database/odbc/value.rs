//! Checks the text that a driver has returned against its column's type, and gives it the form of `ColumnType`. Pure.

use std::borrow::Cow;

use apache_avro::BigDecimal;
use jiff::civil::{Date, DateTime};

use super::{Column, Dialect, Product};
use crate::error::{Error, Result};
use crate::model::{Cell, Row, SqlType};

pub(super) fn normal_row(row: Row, columns: &[&Column], from: &str, dialect: Dialect) -> Result<Row> {
    // Its sessions are set to show these very forms.
    if dialect.product == Product::Postgres {
        return Ok(row);
    }
    let mut normal_row = Row::with_capacity(columns.len(), row.length());
    for (cell, column) in row.cells().zip(columns) {
        let unfit = || {
            Error::stop(
                format!("column {:?} of {from} has a value that its type {} cannot hold", column.name, column.sql_type),
                "correct the value, or read the column as text through a view or a query",
            )
        };
        match (cell.text(), &column.kind) {
            (None, _) => normal_row.push(Cell::Null),
            (Some(digits), SqlType::Binary { .. }) if dialect.product == Product::Sqlite => {
                normal_row.push_with(|text| text.extend(["\\x", &digits.to_ascii_lowercase()]));
            }
            (Some(digits), kind) if dialect.product == Product::Sqlite => {
                let text =
                    hex::decode(digits).ok().and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(unfit)?;
                normal_row.push(Cell::Text(&normal(&shortest(&text, kind), kind).ok_or_else(unfit)?));
            }
            // MySQL's zero dates, and times beyond a day.
            (
                Some(text),
                kind @ (SqlType::Date | SqlType::Time(_) | SqlType::Timestamp(_) | SqlType::TimestampTz(_)),
            ) if dialect.product == Product::Mysql => {
                normal_row.push(Cell::Text(&normal(text, kind).unwrap_or(text.into())));
            }
            (Some(text), kind) => normal_row.push(Cell::Text(&normal(text, kind).ok_or_else(unfit)?)),
        }
    }
    Ok(normal_row)
}

/// SQLite keeps a decimal as a float, and shows more digits of some floats than it takes to tell them apart.
fn shortest<'t>(text: &'t str, kind: &SqlType) -> Cow<'t, str> {
    let is_float = matches!(kind, SqlType::Decimal(_)) && text.contains('e');
    text.parse::<f64>().ok().filter(|_| is_float).map_or(text.into(), |number| number.to_string().into())
}

fn decimal(text: &str) -> Option<BigDecimal> {
    let number: BigDecimal = text.trim_end_matches('.').parse().ok().filter(|_| !text.contains('_'))?;
    (number.fractional_digit_count().abs() < 10_000).then_some(number)
}

/// Without the zeros that end its fraction. None if it is no time of day.
fn clock(text: &str) -> Option<Cow<'_, str>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if text.len() == 5 {
        return clock(&format!("{text}:00")).map(|it| it.into_owned().into());
    }
    let is_valid = whole.len() == 8
        && whole.as_bytes()[2] == b':'
        && (whole == "24:00:00" || whole.parse::<jiff::civil::Time>().is_ok());
    let fraction =
        Some(fraction.trim_end_matches('0')).filter(|it| is_valid && it.bytes().all(|byte| byte.is_ascii_digit()))?;
    Some(if fraction.is_empty() { whole } else { &text[..9 + fraction.len()] }.into())
}

fn day(text: &str) -> Option<&str> {
    Some(text).filter(|text| text.len() == 10 && text.as_bytes()[4] == b'-' && text.parse::<Date>().is_ok())
}

/// In UTC, if it has a zone.
fn moment(text: &str) -> Option<String> {
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00:00"));
    if time.contains(['Z', '+', '-']) {
        let utc: DateTime = jiff::tz::Offset::UTC.to_datetime(text.parse().ok()?);
        return moment(&utc.to_string());
    }
    Some(format!("{} {}", day(date)?, clock(time)?))
}

/// None if the type has no such value. Digits are never dropped, so a fraction of a second may have more than six.
pub fn normal<'t>(given: &'t str, kind: &SqlType) -> Option<Cow<'t, str>> {
    let text = given.trim_matches(' ');
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    Some(match *kind {
        SqlType::Bool if is_any(&["1", "t", "true"]) => "t".into(),
        SqlType::Bool => is_any(&["0", "f", "false"]).then_some("f")?.into(),
        SqlType::Integer { min, max } => {
            text.parse::<i128>().ok().filter(|it| (min..=max).contains(it))?.to_string().into()
        }
        SqlType::Decimal(_) | SqlType::Float { .. } if is_any(&["nan", "snan", "-nan"]) => "NaN".into(),
        SqlType::Decimal(_) | SqlType::Float { .. } if is_any(&["inf", "infinity", "~"]) => "Infinity".into(),
        SqlType::Decimal(_) | SqlType::Float { .. } if is_any(&["-inf", "-infinity", "-~"]) => "-Infinity".into(),
        SqlType::Decimal(None) => decimal(text)?.to_plain_string().into(),
        SqlType::Decimal(Some((digits, scale))) => {
            let number = decimal(text)?;
            let scaled = number.with_scale(scale.into());
            let fits = scaled == number && scaled.digits() <= digits.unsigned_abs().into();
            fits.then(|| scaled.to_plain_string())?.into()
        }
        SqlType::Float { is_double: true, .. } => float_text(ryu::Buffer::new().format(text.parse::<f64>().ok()?)),
        SqlType::Float { .. } => float_text(ryu::Buffer::new().format(text.parse::<f64>().ok()? as f32)),
        SqlType::Date => day(text.strip_suffix(" 00:00:00").unwrap_or(text))?.into(),
        SqlType::Time(_) => clock(text)?,
        SqlType::Timestamp(_) => moment(text)?.into(),
        SqlType::TimestampTz(_) => (moment(text)? + "+00").into(),
        SqlType::Uuid => text.trim_matches(['{', '}']).to_ascii_lowercase().into(),
        _ => given.into(),
    })
}

fn float_text(text: &str) -> Cow<'static, str> {
    text.trim_end_matches(".0").replace("inf", "Infinity").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Dialect::Odbc;

    #[test]
    fn each_server_s_spelling_gets_one_form_and_a_misfit_gets_none() {
        for (sql_type, text, wanted) in [
            ("number", "-.5", Some("-0.5")),
            (
                "number",
                "1.2345678901234567890123456789012345678E+70",
                Some(&*format!("12345678901234567890123456789012345678{:033}", 0)),
            ),
            ("decimal(5,2)", "001.5", Some("1.50")),
            ("decimal(5,0)", "12.", Some("12")),
            ("decimal(5,2)", "1.505", None),
            ("decimal(5,2)", "1000", None),
            ("decimal(5,2)", "1,5", None),
            ("integer", "1.5", None),
            ("integer", "2147483648", None),
            ("real", " 1.1000000238418579E+000", Some("1.1")),
            ("float", "1.0000000000000002e+000", Some("1.0000000000000002")),
            ("float", "-Inf", Some("-Infinity")),
            ("datetime2(7)", " 2024-02-03 04:05:06.123456700", Some("2024-02-03 04:05:06.1234567")),
            ("timestamp", "2024-02-03T04:05", Some("2024-02-03 04:05:00")),
            ("timestamptz", "2024-02-03 04:05:06+02:00", Some("2024-02-03 02:05:06+00")),
            ("timestamp", "-0044-03-15 00:00:00", None),
            ("timestamp", "1706933106", None),
            ("date", "2024-02-03 04:05:06", None),
            ("bit", "2", None),
            ("varchar(9)", " a ", Some(" a ")),
        ] {
            assert_eq!(normal(text, &SqlType::parse(sql_type, Odbc)).as_deref(), wanted, "{text} as {sql_type}");
        }
    }
}
