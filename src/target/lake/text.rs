//! Turns the text of a row's values into a record and back. A value that its type would alter is refused. Pure.

use std::fmt::Write;

use jiff::SignedDuration;
use jiff::civil::{self, Date, DateTime};

use super::field::{Field, Scalar};
use super::record::{self, Slot};
use crate::model::{Cell, Row, bytes_text, read_array, write_array};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
pub const MICROS_A_DAY: i64 = 86_400_000_000;
const OTHER_KIND: &str = "it is no value of that type";
const NO_MOMENT: &str = "it is no date or time in the years 1 to 9999";

/// The error has the place of the field, and why it cannot hold its value.
pub fn encode(fields: &[Field], row: &Row, out: &mut Vec<u8>) -> Result<(), (usize, &'static str)> {
    out.clear();
    fields
        .iter()
        .enumerate()
        .try_for_each(|(place, field)| push(field, row.get(place), out).map_err(|why| (place, why)))
}

#[inline]
pub fn push(field: &Field, cell: Cell<'_>, out: &mut Vec<u8>) -> Result<(), &'static str> {
    match cell {
        Cell::Null => record::push(out, Slot::Null),
        Cell::Absent => record::push(out, Slot::Absent),
        Cell::Text(text) if field.is_list() => record::push_with(out, |out| list(field.scalar, text, out))?,
        Cell::Text(text) => scalar(field.scalar, text, out)?,
    }
    Ok(())
}

fn list(element: Scalar, text: &str, out: &mut Vec<u8>) -> Result<(), &'static str> {
    let mut outcome = Ok(());
    let is_flat = read_array(text.as_bytes(), b',', &mut Vec::new(), |item| match item {
        Some(item) => outcome = outcome.and_then(|()| scalar(element, &String::from_utf8_lossy(item), out)),
        None => record::push(out, Slot::Null),
    });
    if is_flat.ok_or(OTHER_KIND)? { outcome } else { Err("a list has one dimension, which begins at 1") }
}

#[inline]
fn scalar(kind: Scalar, text: &str, out: &mut Vec<u8>) -> Result<(), &'static str> {
    let number = match kind {
        Scalar::Boolean => match text {
            "t" | "true" => 1,
            "f" | "false" => 0,
            _ => return Err(OTHER_KIND),
        },
        Scalar::Int => text.parse::<i32>().map_err(|_| OTHER_KIND)?.into(),
        Scalar::Long => text.parse().map_err(|_| OTHER_KIND)?,
        Scalar::Float | Scalar::Double => {
            let number = if kind == Scalar::Float { text.parse::<f32>().map(f64::from) } else { text.parse() };
            let is_named = |number: &f64| number.is_finite() || matches!(text, "NaN" | "Infinity" | "-Infinity");
            number.ok().filter(is_named).ok_or(OTHER_KIND)?.to_bits() as i64
        }
        Scalar::Date => micros(text.parse::<Date>().ok().filter(|_| text.len() == 10).map(Into::into))? / MICROS_A_DAY,
        Scalar::Timestamp | Scalar::TimestampTz => {
            let text = text.strip_suffix("+00").unwrap_or(text);
            // jiff would drop a zone, digits beyond the sixth, and a leap second.
            let is_plain =
                text.len() <= 26 && !text.contains(":60") && !text.bytes().skip(10).any(|it| b"+-[".contains(&it));
            micros(text.parse().ok().filter(|_| is_plain))?
        }
        Scalar::Decimal(digits, scale) => {
            record::push(out, Slot::Value(&unscaled(text, digits, scale)?.to_le_bytes()));
            return Ok(());
        }
        Scalar::String => {
            record::push(out, Slot::Value(text.as_bytes()));
            return Ok(());
        }
        Scalar::Uuid => {
            record::push(out, Slot::Value(uuid::Uuid::try_parse(text).map_err(|_| OTHER_KIND)?.as_bytes()));
            return Ok(());
        }
        Scalar::Binary => {
            let bytes = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()).ok_or(OTHER_KIND)?;
            record::push(out, Slot::Value(&bytes));
            return Ok(());
        }
    };
    record::push_int(out, number);
    Ok(())
}

fn micros(moment: Option<DateTime>) -> Result<i64, &'static str> {
    Ok(moment.filter(|it| it.year() >= 1).ok_or(NO_MOMENT)?.duration_since(EPOCH).as_micros() as i64)
}

/// None outside the years that jiff has.
pub fn moment(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

fn unscaled(text: &str, digits: u8, scale: u8) -> Result<i128, &'static str> {
    let (sign, plain) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return Err("a decimal holds only finite numbers");
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let padding = usize::from(scale).checked_sub(fraction.len()).ok_or("it would be rounded")?;
    if whole.len() > usize::from(digits - scale) {
        return Err("it is out of range");
    }
    let number = whole.bytes().chain(fraction.bytes()).fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    Ok(sign * number * 10i128.pow(padding as u32))
}

pub fn decode<'f>(fields: impl IntoIterator<Item = &'f Field>, record: &[u8]) -> Row {
    let texts = fields.into_iter().zip(record::slots(record)).map(|(field, slot)| Some(of(field, slot.value()?)));
    Row::of(&texts.collect::<Vec<_>>())
}

pub fn of(field: &Field, value: &[u8]) -> String {
    if !field.is_list() {
        return of_scalar(field.scalar, value);
    }
    let elements: Vec<_> = record::slots(value).map(|slot| Some(of_scalar(field.scalar, slot.value()?))).collect();
    let mut list = String::new();
    write_array(&elements, b',', &mut list);
    list
}

pub fn of_scalar(kind: Scalar, value: &[u8]) -> String {
    let clock =
        |micros: i64, form: &str| moment(micros).map_or_else(|| micros.to_string(), |it| it.strftime(form).to_string());
    match kind {
        Scalar::Boolean => if record::int(value) == 0 { "f" } else { "t" }.into(),
        Scalar::Int | Scalar::Long => record::int(value).to_string(),
        Scalar::Float | Scalar::Double => {
            let (number, buffer) = (record::float(value), &mut ryu::Buffer::new());
            let digits = if kind == Scalar::Float { buffer.format(number as f32) } else { buffer.format(number) };
            digits.trim_end_matches(".0").replace("inf", "Infinity")
        }
        Scalar::Decimal(_, scale) => {
            let (number, unit) = (record::decimal(value), 10u128.pow(scale.into()));
            let mut text = format!("{}{}", if number < 0 { "-" } else { "" }, number.unsigned_abs() / unit);
            if scale > 0 {
                let _ = write!(text, ".{:01$}", number.unsigned_abs() % unit, scale.into());
            }
            text
        }
        Scalar::Date => clock(record::int(value).saturating_mul(MICROS_A_DAY), "%Y-%m-%d"),
        Scalar::Timestamp => clock(record::int(value), "%Y-%m-%d %H:%M:%S%.f"),
        Scalar::TimestampTz => clock(record::int(value), "%Y-%m-%d %H:%M:%S%.f+00"),
        Scalar::String => String::from_utf8_lossy(value).into(),
        Scalar::Uuid => uuid::Uuid::from_slice(value).map_or_else(|_| bytes_text(value), |it| it.to_string()),
        Scalar::Binary => bytes_text(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(sql_type: &str, text: &str) -> Option<String> {
        let (field, mut record) = (Field::next("c", sql_type, &mut 0), Vec::new());
        push(&field, Cell::Text(text), &mut record).ok()?;
        Some(of(&field, record::slot(&record, 0).value()?))
    }

    #[test]
    fn a_value_comes_back_as_it_went_in_or_is_refused() {
        let cases: [(&str, &[&str], &[&str]); 8] = [
            ("integer", &["-2147483648"], &["2147483648", "1.5", ""]),
            ("real", &["0.1", "-0", "NaN", "-Infinity"], &["1e60", "inf"]),
            ("numeric(5,2)", &["-0.05", "999.99"], &["1000", "0.001", "NaN", "1e2", "-"]),
            (
                "numeric(38,0)",
                &["-99999999999999999999999999999999999999"],
                &["100000000000000000000000000000000000000"],
            ),
            (
                "date",
                &["0001-01-01", "1969-12-31", "9999-12-31"],
                &["infinity", "0001-01-01 BC", "0000-00-00", "2024-01-01 10:00"],
            ),
            (
                "timestamp with time zone",
                &["1969-12-31 23:59:59.999999+00", "9999-12-31 23:59:59+00"],
                &[
                    "10000-01-01 00:00:00",
                    "2024-01-01 00:00:00-05",
                    "2024-01-01 00:00:00.0000001",
                    "2016-12-31 23:59:60",
                ],
            ),
            ("text[]", &["{}", r#"{a,NULL,"NULL","","x,y"}"#], &["{{a}}", "[0:0]={a}"]),
            ("bytea", &["\\x", "\\x00ff"], &["00", "\\x0"]),
        ];
        for (sql_type, held, refused) in cases {
            held.iter().for_each(|text| assert_eq!(kept(sql_type, text).as_deref(), Some(*text)));
            refused.iter().for_each(|text| assert_eq!(kept(sql_type, text), None, "{text}"));
        }
    }
}
