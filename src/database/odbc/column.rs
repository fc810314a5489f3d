//! A column's type, and the SQL that takes its values out and puts them in without a driver's conversions. Pure.

use super::dialect::ALIAS;
use super::driver::Fetch;
use super::{Dialect, Parameter, Product};
use crate::model::{self, SqlType};

const ORACLE_MOMENT: &str = "'YYYY-MM-DD HH24:MI:SS.FF9'";
const ORACLE_DATE: &str = "'YYYY-MM-DD HH24:MI:SS'";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// As the server spells it.
    pub sql_type: String,
    pub kind: SqlType,
    pub required: bool,
    pub is_generated: bool,
    pub is_identity: bool,
}

/// What `SQLColumns` and `SQLDescribeCol` say of a type.
pub struct Reported<'a> {
    pub name: &'a str,
    pub code: i16,
    pub size: u32,
    pub digits: Option<i32>,
}

impl Reported<'_> {
    /// The type's name with its limits, and what it holds.
    pub fn read(&self, product: Product) -> (String, SqlType) {
        let Self { code, size, digits, .. } = *self;
        let name = self.name.to_lowercase();
        let (name, fraction) =
            (name.trim_end_matches(" identity").trim_end_matches("()"), digits.unwrap_or(0).unsigned_abs());
        let (length, is_unsigned) = (Some(size).filter(|size| (1..1 << 30).contains(size)), name.contains("unsigned"));
        let kind = match (product, name, code) {
            // Without a precision, each of its values has a scale of its own.
            (Product::Oracle, "number", _) if code > 3 || size == 0 || digits.is_none_or(|it| it == -127) => {
                SqlType::Decimal(None)
            }
            (Product::Oracle, "float", _) | (Product::Db2, "decfloat", _) => SqlType::Decimal(None),
            (Product::Oracle, "date", _) => SqlType::Timestamp(0),
            (Product::Oracle, ..) if name.ends_with("time zone") => SqlType::TimestampTz(fraction),
            (Product::SqlServer, "timestamp" | "rowversion", _) => SqlType::integer(64, false),
            (Product::SqlServer, "tinyint", _) => SqlType::integer(8, true),
            (Product::SqlServer, "datetimeoffset", _) => SqlType::TimestampTz(fraction),
            (Product::SqlServer, "time", _) => SqlType::Time(fraction),
            (Product::Generic, "timestamptz" | "timestamp with time zone", _) => SqlType::TimestampTz(fraction),
            (_, "bool" | "boolean", _) | (_, _, -7) => SqlType::Bool,
            (_, _, -6) => SqlType::integer(8, is_unsigned),
            (_, _, 5) => SqlType::integer(16, is_unsigned),
            (_, _, 4) => SqlType::integer(32, is_unsigned),
            (_, _, -5) => SqlType::integer(64, is_unsigned),
            (_, _, 2 | 3) => SqlType::Decimal(length.map(|size| (size as i32, digits.unwrap_or(0)))),
            (_, _, 6..=8) => SqlType::Float { is_double: code != 7, scale: None },
            (_, _, 1 | -8 | -95) => SqlType::Text { length, is_padded: true },
            (_, _, 12 | -9 | -96) => SqlType::Text { length, is_padded: false },
            (_, _, -1 | -10 | -97 | -99 | -350) => SqlType::Text { length: None, is_padded: false },
            (_, _, -2 | -3) => SqlType::Binary { length, is_padded: code == -2 },
            (_, _, -4 | -98) => SqlType::Binary { length: None, is_padded: false },
            (_, _, 9 | 91) => SqlType::Date,
            (_, _, 10 | 92) => SqlType::Time(fraction),
            (_, _, 11 | 93) => SqlType::Timestamp(fraction),
            (_, _, -11) => SqlType::Uuid,
            _ => SqlType::Other,
        };
        let limits = match kind {
            _ if name.contains('(') => String::new(),
            SqlType::Decimal(Some((digits, scale))) if !name.ends_with("money") => format!("({digits},{scale})"),
            SqlType::Text { length: Some(most), .. } | SqlType::Binary { length: Some(most), .. } => {
                format!("({most})")
            }
            SqlType::Text { .. } | SqlType::Binary { .. } if product == Product::SqlServer && name.contains("var") => {
                "(max)".into()
            }
            _ => String::new(),
        };
        (format!("{name}{limits}"), kind)
    }
}

/// SQLite takes any name for a type, and any value in a column. A name that it has no rule for is read as text.
pub fn sqlite_type(declared: &str) -> SqlType {
    let declared = declared.to_lowercase();
    match SqlType::parse(&declared.replace(" (", "("), model::Dialect::Odbc) {
        _ if declared.contains("int") && !["point", "interval"].iter().any(|it| declared.contains(it)) => {
            SqlType::integer(64, false)
        }
        SqlType::Float { .. } => SqlType::Float { is_double: true, scale: None },
        // It neither pads nor limits.
        SqlType::Text { .. } => SqlType::Text { length: None, is_padded: false },
        SqlType::Binary { .. } => SqlType::Binary { length: None, is_padded: false },
        kind => kind,
    }
}

impl Column {
    pub fn new(name: &str, sql_type: &str, kind: SqlType) -> Self {
        Self {
            name: name.into(),
            sql_type: sql_type.into(),
            kind,
            required: false,
            is_generated: false,
            is_identity: false,
        }
    }

    /// SQL Server's counter of writes, which is published as a number.
    pub fn is_rowversion(&self, product: Product) -> bool {
        product == Product::SqlServer && matches!(&*self.sql_type, "timestamp" | "rowversion")
    }

    /// Its name within a `SELECT`.
    pub fn reference(&self, dialect: Dialect) -> String {
        format!("{ALIAS}.{}", dialect.identifier(&self.name))
    }

    pub fn selection(&self, dialect: Dialect) -> (String, Fetch) {
        use {Product::*, SqlType::*};
        let name = self.reference(dialect);
        let text = match (dialect.product, &self.kind) {
            // The driver shows a float with 15 digits, cuts text at a NUL, and takes text like `X'00'` for bytes.
            (Sqlite, _) => {
                format!(
                    "CASE typeof({name}) WHEN 'null' THEN NULL WHEN 'real' THEN hex(quote({name})) ELSE hex({name}) END"
                )
            }
            (_, Binary { .. }) => return (name, Fetch::Bytes),
            (Postgres, _) if self.sql_type == "money" => format!("CAST(CAST({name} AS numeric) AS text)"),
            // A cast would drop the padding of `char(n)`, and add a mask to an `inet`.
            (Postgres, _) => format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"),
            (Mysql, kind) => {
                // A FLOAT is else cut to six digits.
                let number = if let Float { .. } = kind {
                    " * 1e0"
                } else if let Bits(_) = kind {
                    " + 0"
                } else {
                    ""
                };
                return (format!("CAST(CONVERT({name}{number} USING utf8mb4) AS BINARY)"), Fetch::Utf8);
            }
            (Oracle, Decimal(_) | Integer { .. }) => format!("TO_CHAR({name}, 'TM9')"),
            (Oracle, Float { .. }) => format!("TO_CHAR({name}, '9.9999999999999999EEEE')"),
            (Oracle, Timestamp(_)) => format!("TO_CHAR(CAST({name} AS TIMESTAMP(9)), 'SYYYY-MM-DD HH24:MI:SS.FF9')"),
            (Oracle, TimestampTz(_)) => format!("TO_CHAR(SYS_EXTRACT_UTC({name}), 'SYYYY-MM-DD HH24:MI:SS.FF9')"),
            (SqlServer, _) if self.is_rowversion(SqlServer) => format!("CONVERT(bigint, {name})"),
            (SqlServer, Decimal(_)) if self.sql_type.ends_with("money") => format!("CONVERT(varchar(50), {name}, 2)"),
            (SqlServer, Decimal(_)) => format!("CONVERT(varchar(50), {name})"),
            (SqlServer, Float { .. }) => format!("CONVERT(varchar(50), {name}, 3)"),
            (SqlServer, Date | Time(_) | Timestamp(_)) => format!("CONVERT(varchar(50), {name}, 121)"),
            (SqlServer, TimestampTz(_)) => {
                format!("CONVERT(varchar(50), CONVERT(datetime2, SWITCHOFFSET({name}, 0)), 121)")
            }
            (SqlServer, Other) => format!("CONVERT(nvarchar(max), {name})"),
            (Db2, Decimal(_)) => format!("VARCHAR({name})"),
            (Db2, Timestamp(_)) => format!("VARCHAR_FORMAT({name}, 'YYYY-MM-DD HH24:MI:SS.FF12')"),
            _ => name,
        };
        (text, Fetch::Text)
    }

    /// What stands for `parameter` in a statement.
    pub fn marker(&self, product: Product) -> String {
        use {Product::*, SqlType::*};
        match (product, &self.kind) {
            (Postgres, _) if self.sql_type == "money" => "CAST(CAST(? AS numeric) AS money)".into(),
            // Text would be compared with a number as a double.
            (Mysql, Integer { min: 0, .. } | Bits(_)) => "CAST(? AS UNSIGNED)".into(),
            (Mysql, Integer { .. }) => "CAST(? AS SIGNED)".into(),
            (Mysql, Decimal(Some((_, scale)))) => format!("CAST(? AS DECIMAL(65, {scale}))"),
            (Sqlite, Integer { .. }) => "CAST(? AS INTEGER)".into(),
            (Oracle, Decimal(_) | Integer { .. }) => "TO_NUMBER(?)".into(),
            (Oracle, Timestamp(_)) if self.sql_type == "date" => format!("TO_DATE(?, {ORACLE_DATE})"),
            (Oracle, Timestamp(_)) => format!("TO_TIMESTAMP(?, {ORACLE_MOMENT})"),
            (Oracle, TimestampTz(_)) => format!("FROM_TZ(TO_TIMESTAMP(?, {ORACLE_MOMENT}), '+00:00')"),
            (SqlServer, _) if self.is_rowversion(SqlServer) => "CONVERT(binary(8), CONVERT(bigint, ?))".into(),
            // As a `datetime2`, its 3 ms would be 3.3333 ms, and equal no text.
            (SqlServer, Timestamp(_)) if self.sql_type.ends_with("datetime") => {
                format!("CONVERT({}, ?, 121)", self.sql_type)
            }
            (SqlServer, Timestamp(_)) => "CONVERT(datetime2, ?, 121)".into(),
            (SqlServer, TimestampTz(_)) => "TODATETIMEOFFSET(CONVERT(datetime2, ?, 121), 0)".into(),
            _ => "?".into(),
        }
    }

    /// Whether `ORDER BY` and `>` agree on it, and the text of a value leads back to that very value.
    pub fn sorts_as_compared(&self, product: Product) -> bool {
        use SqlType::*;
        match self.kind {
            Integer { .. } | Text { .. } | Binary { .. } => true,
            Decimal(_) | Date | Time(_) | Timestamp(_) | TimestampTz(_) => product != Product::Sqlite,
            Uuid | Bool => matches!(product, Product::Postgres | Product::SqlServer),
            _ => false,
        }
    }

    /// The SQL for a value in the form of `value::normal`.
    pub fn constant(&self, text: &str, dialect: Dialect) -> String {
        use {Product::*, SqlType::*};
        let is_number = text.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let digits = text.strip_prefix("\\x").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let literal = match (dialect.product, &self.kind, digits) {
            (Postgres, ..) => dialect.literal(text),
            (SqlServer, Binary { .. }, Some(digits)) => format!("0x{digits}"),
            (Oracle, Binary { .. }, Some(digits)) => format!("HEXTORAW('{digits}')"),
            (Db2, Binary { .. }, Some(digits)) => format!("BX'{digits}'"),
            (_, Binary { .. }, Some(digits)) => format!("X'{digits}'"),
            (_, Bool, _) => if text == "t" { "1" } else { "0" }.into(),
            (_, Integer { .. } | Decimal(_), _)
                if is_number && !text.starts_with("--") && !self.is_rowversion(dialect.product) =>
            {
                return text.into();
            }
            // The driver turns these into its server's own SQL.
            (Generic, Timestamp(_) | TimestampTz(_), _) => {
                format!("{{ts {}}}", dialect.literal(text.trim_end_matches("+00")))
            }
            (Generic, Date, _) => format!("{{d {}}}", dialect.literal(text)),
            (_, TimestampTz(_), _) => dialect.literal(text.trim_end_matches("+00")),
            _ => dialect.literal(text),
        };
        self.marker(dialect.product).replace('?', &literal)
    }

    /// `text` is in the form of `value::normal`, or of a target's converter. The error says why it cannot be sent as it is.
    pub fn parameter(&self, text: Option<&str>, product: Product) -> Result<Parameter, &'static str> {
        let Some(text) = text else {
            return Ok(if let SqlType::Binary { .. } = self.kind {
                Parameter::Bytes(None)
            } else {
                Parameter::Text(None)
            });
        };
        Ok(match self.kind {
            _ if product == Product::Oracle
                && matches!((text, &self.kind), ("", _) | ("\\x", SqlType::Binary { .. })) =>
            {
                return Err("Oracle would store an empty value as NULL");
            }
            SqlType::Binary { .. } => {
                Parameter::Bytes(Some(hex::decode(text.trim_start_matches("\\x")).map_err(|_| "it is not bytes")?))
            }
            _ if text.contains('\0') => return Err("an ODBC driver may cut it at its NUL character"),
            _ if product == Product::Postgres => text.into(),
            SqlType::Bool => if text == "t" { "1" } else { "0" }.into(),
            SqlType::Float { is_double: true, .. } => Parameter::Double(text.parse().map_err(|_| "it is no number")?),
            SqlType::Float { .. } => Parameter::Double(text.parse::<f32>().map_err(|_| "it is no number")?.into()),
            SqlType::TimestampTz(_) => text.trim_end_matches("+00").into(),
            _ => text.into(),
        })
    }
}

/// The condition for the rows whose `columns` sort after these values. Its first part lets an index be used.
pub fn after(columns: &[&Column], values: &[String], dialect: Dialect) -> String {
    let compare = |place: usize, operator: &str| {
        format!("{} {operator} {}", columns[place].reference(dialect), columns[place].constant(&values[place], dialect))
    };
    let last = columns.len() - 1;
    let leading: String =
        (0..last).map(|place| format!("{} AND ({} OR ", compare(place, ">="), compare(place, ">"))).collect();
    format!("{leading}{}{}", compare(last, ">"), ")".repeat(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_never_taken_for_a_float() {
        let kind = |product, name, code, size, digits| Reported { name, code, size, digits }.read(product).1;
        assert_eq!(kind(Product::Oracle, "NUMBER", 8, 38, None), SqlType::Decimal(None));
        assert_eq!(kind(Product::Oracle, "NUMBER", 6, 38, Some(0)), SqlType::Decimal(None));
        assert_eq!(kind(Product::Oracle, "FLOAT", 6, 126, None), SqlType::Decimal(None));
        assert_eq!(kind(Product::Oracle, "NUMBER", 3, 9, Some(2)), SqlType::Decimal(Some((9, 2))));
        assert_eq!(kind(Product::Db2, "DECFLOAT", -360, 34, None), SqlType::Decimal(None));
        assert_eq!(kind(Product::SqlServer, "timestamp", -2, 8, None), SqlType::integer(64, false));
        assert_eq!(kind(Product::SqlServer, "numeric() identity", 2, 18, Some(0)), SqlType::Decimal(Some((18, 0))));
    }
}
