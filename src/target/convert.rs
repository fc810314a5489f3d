//! Puts a value into the form that a target's column takes, or says why it would not stay the same there. Pure.
//!
//! A server refuses much by itself. The checks here are for what it would do in silence: round, cut, pad, guess or coerce.

use std::borrow::Cow;

use apache_avro::BigDecimal;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::number::{ROUNDED, decimal, fits_double, fits_float, has_ornament, plain_number, with_scale};
use super::{TargetColumn, Traits, json, moment};
use crate::model::{
    ColumnShape, ColumnType, Dialect, Origin, SqlType, TableShape, bytes_text, read_array, write_array,
};

pub const UNKNOWN_LABEL: &str = "it is none of the type's labels";
const NO_NUMBER: &str = "it is no number of that type";
const TOO_LONG: &str = "it is too long";
const OTHER_KIND: &str = "it is a value of another kind";

type Converted<'t> = Result<Cow<'t, str>, &'static str>;

#[derive(Clone, Debug)]
pub struct Converter {
    kind: ColumnType,
    source: SqlType,
    target: SqlType,
    labels: Vec<String>,
    dialect: Dialect,
    money_scale: u8,
    takes_nul: bool,
    /// Text may stand for bytes in base64, or for an array in JSON.
    is_inferred: bool,
    /// The two columns have the same type on the same kind of server.
    is_native: bool,
    /// The type has limits that nothing here knows how to check.
    is_narrowed: bool,
}

impl Converter {
    pub fn new(shape: &TableShape, from: &ColumnShape, to: &TargetColumn, traits: &Traits) -> Self {
        let plain = to.plain_type.trim_end_matches("[]");
        Self {
            kind: from.kind.clone(),
            source: SqlType::parse(from.plain_type(), shape.dialect),
            target: to.kind.clone(),
            labels: to.labels.clone(),
            dialect: traits.dialect,
            money_scale: traits.money_scale,
            takes_nul: traits.takes_nul,
            is_inferred: shape.origin == Origin::Inferred,
            is_native: shape.origin == Origin::Source
                && shape.dialect == traits.dialect
                && from.plain_type() == to.plain_type,
            is_narrowed: (plain.starts_with("interval") && plain != "interval")
                || plain.starts_with("time(")
                || plain == "\"char\"",
        }
    }

    /// Whether every value is taken as it is.
    pub fn is_identity(&self) -> bool {
        self.is_native
            && self.dialect == Dialect::Postgres
            && !matches!(self.target.element(), SqlType::Money | SqlType::Enum)
    }

    #[inline]
    pub fn convert<'t>(&self, text: &'t str) -> Converted<'t> {
        match &self.target {
            _ if self.is_identity() => Ok(text.into()),
            _ if !self.takes_nul && text.contains('\0') && !matches!(self.target, SqlType::Binary { .. }) => {
                Err("PostgreSQL's text cannot hold a NUL character")
            }
            SqlType::Array(element) => self.array(text, element),
            scalar => self.scalar(text, &self.kind, scalar),
        }
    }

    fn array<'t>(&self, text: &'t str, target: &SqlType) -> Converted<'t> {
        let (kind, delimiter, (elements, is_flat)) = match &self.kind {
            ColumnType::Array { element, delimiter } => (&**element, *delimiter, elements(text, *delimiter)?),
            ColumnType::Text if self.is_inferred && text.starts_with('[') && !text.contains("]={") => {
                let items: Vec<&serde_json::value::RawValue> = serde_json::from_str(text).map_err(|_| OTHER_KIND)?;
                let item = |item: &str| serde_json::from_str(item).unwrap_or_else(|_| Some(item.to_owned()));
                (&ColumnType::Text, b',', (items.iter().map(|it| item(it.get())).collect(), true))
            }
            ColumnType::Text => (&ColumnType::Text, b',', elements(text, b',')?),
            _ => return Err(OTHER_KIND),
        };
        let converted =
            elements.iter().map(|element| element.as_deref().map(|it| self.scalar(it, kind, target)).transpose());
        let converted: Vec<_> = converted.collect::<Result<_, _>>()?;
        if !is_flat {
            // The server reads each element that has passed as the same value, but for money of another scale.
            return if *target == SqlType::Money && self.money_scale != 2 { Err(ROUNDED) } else { Ok(text.into()) };
        }
        let mut list = String::new();
        write_array(&converted, delimiter, &mut list);
        Ok(list.into())
    }

    fn scalar<'t>(&self, text: &'t str, kind: &ColumnType, target: &SqlType) -> Converted<'t> {
        use ColumnType as Kind;
        let is_special = || matches!(text, "NaN" | "Infinity" | "-Infinity");
        let number = || match kind {
            Kind::Bool => Ok(Cow::from(if text == "t" { "1" } else { "0" })),
            Kind::Text if has_ornament(text) => Err("its sign or its leading zeros would be dropped"),
            _ => plain_number(text).ok_or(NO_NUMBER),
        };
        let within = |min: i128, max: i128| {
            let digits = with_scale(number()?, 0)?;
            let whole =
                digits.split('.').next().and_then(|whole| whole.parse().ok()).filter(|it| (min..=max).contains(it));
            let whole: i128 = whole.ok_or("it is out of range")?;
            Ok(if digits.contains('.') { whole.to_string().into() } else { digits })
        };
        match *target {
            SqlType::Bool => match text {
                "t" | "true" | "1" => Ok("t".into()),
                "f" | "false" | "0" => Ok("f".into()),
                _ => Err(OTHER_KIND),
            },
            SqlType::Integer { min, max } => within(min, max),
            SqlType::Year => within(1901, 2155).or_else(|_| within(0, 0)),
            SqlType::Decimal(_) | SqlType::Float { .. } if is_special() => match self.dialect {
                Dialect::Postgres => Ok(text.into()),
                Dialect::Mysql => Err("MySQL has no NaN and no infinity"),
                Dialect::Odbc => Err("NaN and the infinities do not pass through ODBC"),
            },
            SqlType::Decimal(limits) => limits.map_or_else(number, |(_, scale)| with_scale(number()?, scale)),
            // The sessions' locale takes two digits for the fraction, and the server stores the smallest units.
            SqlType::Money => {
                let amount =
                    with_scale(plain_number(&text.replace(['$', ','], "")).ok_or(NO_NUMBER)?, self.money_scale.into())?
                        .into_owned();
                let units =
                    decimal(&amount).ok_or(NO_NUMBER)?.with_scale(self.money_scale.into()).into_bigint_and_exponent().0;
                Ok(BigDecimal::new(units, 2).to_plain_string().into())
            }
            SqlType::Float { is_double, scale } => {
                let digits = if matches!(kind, Kind::Float | Kind::Double) && text.parse::<f64>().is_ok() {
                    text.into()
                } else {
                    number()?
                };
                scale.map(|scale| with_scale(number()?, scale)).transpose()?;
                let is_same = *kind == Kind::Float
                    || if is_double { *kind == Kind::Double || fits_double(&digits) } else { fits_float(&digits) };
                if is_same { Ok(digits) } else { Err(ROUNDED) }
            }
            SqlType::Text { length, is_padded } => {
                let is_padding = matches!(self.source.element(), SqlType::Text { is_padded: true, .. });
                let text = match kind {
                    Kind::Bool => {
                        if text == "t" {
                            "true"
                        } else {
                            "false"
                        }
                    }
                    _ if is_padded && is_padding => text.trim_end_matches(' '),
                    _ if is_padded && text.ends_with(' ') => return Err("its last spaces would be taken for padding"),
                    _ => text,
                };
                let is_too_long =
                    length.is_some_and(|most| text.len() > most as usize && text.chars().count() > most as usize);
                if is_too_long { Err(TOO_LONG) } else { Ok(text.into()) }
            }
            SqlType::Binary { length, is_padded } => {
                let hex: Cow<'_, str> = match kind {
                    Kind::Bytes => text.into(),
                    Kind::Text if self.is_inferred => {
                        bytes_text(&BASE64_STANDARD.decode(text).map_err(|_| "it is no base64")?).into()
                    }
                    Kind::Text => bytes_text(text.as_bytes()).into(),
                    _ => return Err(OTHER_KIND),
                };
                let digits =
                    hex.strip_prefix("\\x").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
                match (digits.ok_or(OTHER_KIND)?.len() / 2, length.map(|length| length as usize)) {
                    (bytes, Some(most)) if bytes > most => Err(TOO_LONG),
                    (bytes, Some(most)) if bytes < most && is_padded => Err("it would be padded with zeros"),
                    _ => Ok(hex),
                }
            }
            SqlType::Bits(bits) => match kind {
                Kind::Bytes => text.get(2..).and_then(|digits| u64::from_str_radix(digits, 16).ok()).ok_or(TOO_LONG),
                Kind::Text if !self.is_inferred => u64::from_str_radix(text, 2).map_err(|_| OTHER_KIND),
                Kind::Text => Err(OTHER_KIND),
                _ => return within(0, (1 << bits) - 1),
            }
            .map(|number| number.to_string().into()),
            SqlType::Date | SqlType::Time(_) | SqlType::Timestamp(_) | SqlType::TimestampTz(_) => {
                moment::convert(text, target, self.dialect)
            }
            SqlType::Json { is_verbatim } => {
                let text = if *kind != Kind::Bool {
                    text
                } else if text == "t" {
                    "true"
                } else {
                    "false"
                };
                let has_doubles = self.dialect == Dialect::Mysql;
                (!is_verbatim).then(|| json::meaning(text, has_doubles)).transpose().map(|_| text.into())
            }
            SqlType::Enum if self.labels.iter().any(|label| label == text) => Ok(text.into()),
            // MySQL would sort the members, drop a repeated one, and take one in any letter case.
            SqlType::Set => {
                let mut labels = self.labels.iter();
                let is_as_stored = text.is_empty() || text.split(',').all(|member| labels.any(|label| label == member));
                if is_as_stored { Ok(text.into()) } else { Err(UNKNOWN_LABEL) }
            }
            SqlType::Enum => Err(UNKNOWN_LABEL),
            SqlType::Interval if !matches!(kind, Kind::Interval | Kind::Time | Kind::Text) => Err(OTHER_KIND),
            _ if self.is_narrowed && !self.is_native && text.len() > 1 => Err("that type may round it or cut it short"),
            SqlType::Interval | SqlType::Uuid | SqlType::Other | SqlType::Array(_) => Ok(text.into()),
        }
    }

    /// The labels that a value which has been refused for them would need.
    pub fn labels_in(&self, text: &str) -> Vec<String> {
        match self.target {
            SqlType::Array(_) => {
                elements(text, b',').into_iter().flat_map(|(elements, _)| elements).flatten().collect()
            }
            _ => vec![text.into()],
        }
    }

    /// A text that is the same for a converted value and for what the target shows of it, only if they are the same value.
    pub fn canonical(&self, text: &str) -> String {
        let is_list_as_text =
            matches!(self.kind, ColumnType::Array { .. }) && matches!(self.target, SqlType::Text { .. });
        let delimiter = if let ColumnType::Array { delimiter, .. } = self.kind { delimiter } else { b',' };
        let list =
            (matches!(self.target, SqlType::Array(_)) || is_list_as_text).then(|| elements(text, delimiter).ok());
        match list.flatten() {
            Some((elements, true)) => {
                format!(
                    "{:?}",
                    Vec::from_iter(elements.iter().map(|it| it.as_deref().map(|it| self.canonical_scalar(it))))
                )
            }
            Some(_) => text.into(),
            None => self.canonical_scalar(text),
        }
    }

    fn canonical_scalar(&self, text: &str) -> String {
        let (source, target) = (self.source.element(), self.target.element());
        let as_float = |is_double| match is_double {
            true => text.parse::<f64>().ok().map(|number| (number + 0.0).to_string()),
            false => text.parse::<f64>().ok().map(|number| (number as f32 + 0.0).to_string()),
        };
        let canonical = match (source, target) {
            (_, &SqlType::Float { is_double, .. }) | (&SqlType::Float { is_double, .. }, SqlType::Text { .. }) => {
                as_float(is_double)
            }
            (SqlType::Decimal(None), SqlType::Decimal(None)) => None,
            (_, SqlType::Integer { .. } | SqlType::Year | SqlType::Decimal(_) | SqlType::Money) => {
                decimal(&text.replace(['$', ','], "")).map(|number| number.normalized().to_string())
            }
            (_, SqlType::Text { is_padded: true, .. }) => Some(text.trim_end_matches(' ').into()),
            (_, SqlType::Time(_) | SqlType::Timestamp(_) | SqlType::TimestampTz(_)) => {
                moment::convert(text, target, Dialect::Postgres).ok().map(Into::into)
            }
            (_, SqlType::Json { is_verbatim: false }) if !self.is_identity() => json::meaning(text, false).ok(),
            (_, SqlType::Uuid) => Some(text.to_lowercase()),
            _ => None,
        };
        canonical.unwrap_or_else(|| text.into())
    }
}

/// With whether they are a flat list.
fn elements(text: &str, delimiter: u8) -> Result<(Vec<Option<String>>, bool), &'static str> {
    let mut all = Vec::new();
    let each = |element: Option<&[u8]>| all.push(element.map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
    let is_flat = read_array(text.as_bytes(), delimiter, &mut Vec::new(), each).ok_or(OTHER_KIND)?;
    Ok((all, is_flat))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(from: &str, text: &str, to: &str, dialect: Dialect) -> Result<String, &'static str> {
        let source = SqlType::parse(from, Dialect::Postgres);
        let converter = Converter {
            kind: source.kind(),
            source,
            target: SqlType::parse(to, dialect),
            labels: vec!["a".into(), "b".into()],
            dialect,
            money_scale: 0,
            takes_nul: dialect == Dialect::Mysql,
            is_inferred: false,
            is_native: false,
            is_narrowed: false,
        };
        converter.convert(text).map(Into::into)
    }

    #[test]
    fn a_value_that_the_server_would_alter_in_silence_is_refused() {
        use Dialect::*;
        for (from, text, to, dialect) in [
            ("numeric", "1.005", "numeric(9,2)", Postgres),
            ("numeric", "150", "numeric(9,-2)", Postgres),
            ("numeric", "1.5", "int", Mysql),
            ("numeric[]", "{{1,1.005}}", "numeric(9,2)[]", Postgres),
            ("bigint", "9007199254740993", "double precision", Postgres),
            ("double precision", "0.123456789", "float", Mysql),
            ("double precision", "NaN", "double", Mysql),
            ("text", "ab  ", "character varying(3)", Postgres),
            ("text", "ab ", "char(5)", Mysql),
            ("text", "now", "timestamp with time zone", Postgres),
            ("text", "007", "integer", Postgres),
            ("text", "A", "enum('a','b')", Mysql),
            ("text", "b,a", "set('a','b')", Mysql),
            ("bytea", "\\x01", "binary(2)", Mysql),
            ("integer", "20240203", "date", Mysql),
            ("integer", "69", "year", Mysql),
            ("timestamp without time zone", "2024-02-03 04:05:06.5", "datetime", Mysql),
            ("timestamp without time zone", "2024-02-03 04:05:06", "date", Postgres),
            ("date", "0044-03-15 BC", "date", Mysql),
            ("json", r#"{"a":1,"a":2}"#, "jsonb", Postgres),
            ("jsonb", "[0.12345678901234567890]", "json", Mysql),
            ("money", "1.5", "money", Postgres),
        ] {
            assert!(converted(from, text, to, dialect).is_err(), "{from} {text} as {to}");
        }
    }

    #[test]
    fn the_same_value_is_given_in_the_targets_form() {
        use Dialect::*;
        for (from, text, to, dialect, wanted) in [
            ("numeric", "12.00", "int", Mysql, "12"),
            ("double precision", "1e21", "decimal(30,0)", Mysql, "1000000000000000000000"),
            ("boolean", "t", "tinyint(1)", Mysql, "1"),
            ("character(4)", "ab  ", "char(4)", Mysql, "ab"),
            ("text", "2024-02-03T04:05:06.500+02:00", "datetime(1)", Mysql, "2024-02-03 02:05:06.5"),
            (
                "timestamp with time zone",
                "0044-03-15 12:00:00+00 BC",
                "timestamp without time zone",
                Postgres,
                "0044-03-15 12:00:00 BC",
            ),
            ("money", "1234", "money", Postgres, "12.34"),
        ] {
            assert_eq!(converted(from, text, to, dialect).as_deref(), Ok(wanted), "{from} {text} as {to}");
        }
    }
}
