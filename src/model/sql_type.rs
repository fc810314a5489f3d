//! What the name of a column's type says of the values that it holds. Pure.

use serde::{Deserialize, Serialize};

use super::ColumnType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Postgres,
    /// MariaDB too.
    Mysql,
    /// The names that standard SQL, SQLite, Oracle, SQL Server and Db2 have for their types, in lower case.
    Odbc,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SqlType {
    Bool,
    Integer {
        min: i128,
        max: i128,
    },
    Year,
    /// With its precision and scale, if it has limits.
    Decimal(Option<(i32, i32)>),
    Money,
    /// `scale` is that of MySQL's `float(7,2)`, which rounds.
    Float {
        is_double: bool,
        scale: Option<i32>,
    },
    /// The length is in characters.
    Text {
        length: Option<u32>,
        is_padded: bool,
    },
    Binary {
        length: Option<u32>,
        is_padded: bool,
    },
    /// MySQL's, which is a number.
    Bits(u32),
    Date,
    /// With the digits of a second's fraction.
    Time(u32),
    Timestamp(u32),
    TimestampTz(u32),
    Interval,
    Uuid,
    /// One that is not verbatim keeps the meaning, and not the text.
    Json {
        is_verbatim: bool,
    },
    Enum,
    Set,
    Array(Box<Self>),
    Other,
}

/// What stands before `text` or `blob` in MySQL, with the bytes that it holds.
const LARGE: [(&str, Option<u32>); 4] =
    [("tiny", Some(255)), ("", Some(65_535)), ("medium", Some(16_777_215)), ("long", None)];

impl SqlType {
    /// `sql` is as the server shows it: `timestamp(3) with time zone`, `int(10) unsigned`.
    pub fn parse(sql: &str, dialect: Dialect) -> Self {
        if let Some(element) = sql.strip_suffix("[]") {
            return Self::Array(Self::parse(element.trim_end_matches("[]"), dialect).into());
        }
        let (head, rest) = sql.split_once('(').unwrap_or((sql, ""));
        let (inside, tail) = rest.rsplit_once(')').unwrap_or_default();
        let numbers: Vec<i32> = inside.split(',').map_while(|it| it.split_whitespace().next()?.parse().ok()).collect();
        let name = format!("{head}{tail}");
        match dialect {
            Dialect::Postgres => Self::of_postgres(&name, &numbers),
            Dialect::Mysql => Self::of_mysql(&name, &numbers),
            Dialect::Odbc => Self::of_odbc(&name, &numbers),
        }
    }

    fn of_odbc(name: &str, numbers: &[i32]) -> Self {
        let first = numbers.first().map(|number| number.unsigned_abs());
        match name {
            "bit" | "bool" => Self::Bool,
            "int" => Self::integer(32, false),
            "decimal" | "number" => Self::of_postgres("numeric", numbers),
            "binary_float" | "binary_double" | "float" | "double" => {
                Self::Float { is_double: name != "binary_float", scale: None }
            }
            "char" | "nchar" => Self::Text { length: first, is_padded: true },
            "varchar" | "nvarchar" | "varchar2" | "nvarchar2" => Self::Text { length: first, is_padded: false },
            "clob" | "nclob" => Self::Text { length: None, is_padded: false },
            "binary" | "varbinary" | "raw" => Self::Binary { length: first, is_padded: name == "binary" },
            "blob" => Self::Binary { length: None, is_padded: false },
            "time" => Self::Time(first.unwrap_or(6)),
            "timestamp" | "datetime" | "datetime2" => Self::Timestamp(first.unwrap_or(6)),
            "timestamp with local time zone" | "timestamptz" | "datetimeoffset" => {
                Self::TimestampTz(first.unwrap_or(6))
            }
            "uniqueidentifier" => Self::Uuid,
            "boolean"
            | "smallint"
            | "integer"
            | "bigint"
            | "numeric"
            | "real"
            | "double precision"
            | "text"
            | "date"
            | "character"
            | "character varying"
            | "timestamp with time zone" => Self::of_postgres(name, numbers),
            _ => Self::Other,
        }
    }

    fn of_postgres(name: &str, numbers: &[i32]) -> Self {
        let first = numbers.first().map(|number| number.unsigned_abs());
        match name {
            "boolean" => Self::Bool,
            "smallint" => Self::integer(16, false),
            "integer" => Self::integer(32, false),
            "bigint" => Self::integer(64, false),
            "oid" => Self::integer(32, true),
            "numeric" => Self::Decimal(numbers.first().map(|&digits| (digits, numbers.get(1).copied().unwrap_or(0)))),
            "money" => Self::Money,
            "real" | "double precision" => Self::Float { is_double: name != "real", scale: None },
            "text" | "character varying" => Self::Text { length: first, is_padded: false },
            "character" | "bpchar" => Self::Text { length: first, is_padded: first.is_some() },
            "name" => Self::Text { length: Some(63), is_padded: false },
            "bytea" => Self::Binary { length: None, is_padded: false },
            "date" => Self::Date,
            "time without time zone" => Self::Time(first.unwrap_or(6)),
            "timestamp without time zone" => Self::Timestamp(first.unwrap_or(6)),
            "timestamp with time zone" => Self::TimestampTz(first.unwrap_or(6)),
            "uuid" => Self::Uuid,
            "json" | "jsonb" => Self::Json { is_verbatim: name == "json" },
            "enum" => Self::Enum,
            _ if name == "interval" || name.starts_with("interval ") => Self::Interval,
            _ => Self::Other,
        }
    }

    fn of_mysql(name: &str, numbers: &[i32]) -> Self {
        let (first, is_unsigned) = (numbers.first().map(|number| number.unsigned_abs()), name.contains(" unsigned"));
        let large = |prefix: &str| LARGE.iter().find(|(name, _)| *name == prefix).map(|&(_, length)| length);
        match name.split(' ').next().unwrap_or_default() {
            "tinyint" => Self::integer(8, is_unsigned),
            "smallint" => Self::integer(16, is_unsigned),
            "mediumint" => Self::integer(24, is_unsigned),
            "int" => Self::integer(32, is_unsigned),
            "bigint" => Self::integer(64, is_unsigned),
            "year" => Self::Year,
            "decimal" => Self::Decimal(Some((*numbers.first().unwrap_or(&10), *numbers.get(1).unwrap_or(&0)))),
            word @ ("float" | "double") => Self::Float { is_double: word == "double", scale: numbers.get(1).copied() },
            word @ ("char" | "varchar") => Self::Text { length: first, is_padded: word == "char" },
            word @ ("binary" | "varbinary") => Self::Binary { length: first, is_padded: word == "binary" },
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geometrycollection" | "geomcollection" | "vector" => Self::Binary { length: None, is_padded: false },
            "bit" => Self::Bits(first.unwrap_or(1)),
            "date" => Self::Date,
            "time" => Self::Time(first.unwrap_or(0)),
            "datetime" => Self::Timestamp(first.unwrap_or(0)),
            "timestamp" => Self::TimestampTz(first.unwrap_or(0)),
            "uuid" => Self::Uuid,
            "json" => Self::Json { is_verbatim: false },
            "enum" => Self::Enum,
            "set" => Self::Set,
            word => match (word.strip_suffix("text").and_then(large), word.strip_suffix("blob").and_then(large)) {
                (Some(length), _) => Self::Text { length, is_padded: false },
                (_, Some(length)) => Self::Binary { length, is_padded: false },
                _ => Self::Other,
            },
        }
    }

    pub fn integer(bits: u32, is_unsigned: bool) -> Self {
        let min = if is_unsigned { 0 } else { -(1 << (bits - 1)) };
        Self::Integer { min, max: min + (1 << bits) - 1 }
    }

    /// The form in which its values come out of a topic. Money comes as plain digits.
    pub fn kind(&self) -> ColumnType {
        match self {
            Self::Bool | Self::Bits(1) => ColumnType::Bool,
            Self::Integer { .. } | Self::Year => ColumnType::Long,
            Self::Decimal(_) | Self::Money => ColumnType::Numeric,
            Self::Float { is_double: false, .. } => ColumnType::Float,
            Self::Float { .. } => ColumnType::Double,
            Self::Binary { .. } | Self::Bits(_) => ColumnType::Bytes,
            Self::Date => ColumnType::Date,
            Self::Time(_) => ColumnType::Time,
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::TimestampTz(_) => ColumnType::TimestampTz,
            Self::Interval => ColumnType::Interval,
            Self::Uuid => ColumnType::Uuid,
            Self::Array(element) => ColumnType::Array { element: element.kind().into(), delimiter: b',' },
            Self::Text { .. } | Self::Json { .. } | Self::Enum | Self::Set | Self::Other => ColumnType::Text,
        }
    }

    /// Itself, unless it is an array.
    pub fn element(&self) -> &Self {
        if let Self::Array(element) = self { element } else { self }
    }

    /// Whether it is sure to take each value of `other` as it is.
    pub fn holds(&self, other: &Self) -> bool {
        let is_as_long =
            |own: &Option<u32>, other: &Option<u32>| own.is_none_or(|own| other.is_some_and(|it| it <= own));
        match (self, other) {
            (Self::Text { length: None, is_padded: false }, other) => !matches!(other, Self::Binary { .. }),
            (Self::Integer { min, max }, Self::Integer { min: low, max: high }) => min <= low && high <= max,
            (Self::Decimal(None), Self::Decimal(_) | Self::Integer { .. }) => true,
            (Self::Decimal(Some((digits, scale))), Self::Decimal(Some((other_digits, other_scale)))) => {
                other_scale <= scale && other_digits - other_scale <= digits - scale
            }
            (Self::Decimal(Some((digits, scale))), Self::Integer { max, .. }) => {
                0 <= *scale && (max.ilog10() as i32) < digits - scale
            }
            (Self::Float { is_double, scale: None }, Self::Float { is_double: other, .. }) => is_double >= other,
            (Self::Text { length, is_padded: false }, Self::Text { length: other, .. })
            | (Self::Binary { length, is_padded: false }, Self::Binary { length: other, .. }) => {
                is_as_long(length, other)
            }
            (Self::Time(digits), Self::Time(other))
            | (Self::Timestamp(digits), Self::Timestamp(other))
            | (Self::TimestampTz(digits), Self::TimestampTz(other)) => other <= digits,
            (Self::Array(element), Self::Array(other)) => element.holds(other),
            (Self::Enum | Self::Set | Self::Other, _) => false,
            _ => self == other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_holds_only_those_whose_every_value_it_keeps() {
        let postgres = |sql| SqlType::parse(sql, Dialect::Postgres);
        let mysql = |sql| SqlType::parse(sql, Dialect::Mysql);
        for (wide, narrow) in [
            (postgres("bigint"), mysql("int(10) unsigned zerofill")),
            (postgres("numeric(20,0)"), mysql("bigint unsigned")),
            (postgres("numeric(9,3)"), mysql("decimal(8,2)")),
            (postgres("timestamp with time zone[]"), postgres("timestamp(3) with time zone[]")),
            (mysql("mediumtext"), postgres("character varying(70000)")),
            (mysql("longblob"), mysql("binary(4)")),
        ] {
            assert!(wide.holds(&narrow) && !narrow.holds(&wide), "{wide:?} against {narrow:?}");
        }
        assert!(!postgres("numeric(9,3)").holds(&postgres("numeric(9,2)")));
        assert_eq!(mysql("enum('a)','(b')"), SqlType::Enum);
    }
}
