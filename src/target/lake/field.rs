//! The columns of a lake's tables. The rest of the target knows their types by the names of PostgreSQL's. Pure.

use serde::{Deserialize, Serialize};

use crate::model::{ColumnShape, Dialect, SqlType};
use crate::target::TargetColumn;

const MOST_DIGITS: u8 = 38;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scalar {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// With its precision and its scale.
    Decimal(u8, u8),
    Date,
    Timestamp,
    TimestampTz,
    String,
    Uuid,
    Binary,
}

/// A stored format, as part of the state of plain files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// Iceberg finds a column in a file by it, so it outlives a rename.
    pub id: i32,
    pub name: String,
    pub scalar: Scalar,
    /// For a list, the id of its elements.
    pub element_id: Option<i32>,
    pub required: bool,
}

impl Scalar {
    /// With its names in Iceberg, in PostgreSQL and in Hive.
    const NAMED: [(Self, [&'static str; 3]); 11] = [
        (Self::Boolean, ["boolean", "boolean", "boolean"]),
        (Self::Int, ["int", "integer", "int"]),
        (Self::Long, ["long", "bigint", "bigint"]),
        (Self::Float, ["float", "real", "float"]),
        (Self::Double, ["double", "double precision", "double"]),
        (Self::Date, ["date", "date", "date"]),
        (Self::Timestamp, ["timestamp", "timestamp without time zone", "timestamp"]),
        (Self::TimestampTz, ["timestamptz", "timestamp with time zone", "timestamp"]),
        (Self::String, ["string", "text", "string"]),
        (Self::Uuid, ["uuid", "uuid", "string"]),
        (Self::Binary, ["binary", "bytea", "binary"]),
    ];

    /// The one that holds the type's values. A time of day is text, since Spark and Athena read no table that has Iceberg's `time`.
    fn of(source: &SqlType) -> Self {
        match *source {
            SqlType::Bool | SqlType::Bits(1) => Self::Boolean,
            SqlType::Year => Self::Int,
            SqlType::Integer { max, .. } if max <= i32::MAX.into() => Self::Int,
            SqlType::Integer { max, .. } if max <= i64::MAX.into() => Self::Long,
            SqlType::Integer { .. } => Self::Decimal(20, 0),
            SqlType::Decimal(Some((digits, scale)))
                if (0..=digits).contains(&scale) && digits <= MOST_DIGITS.into() =>
            {
                Self::Decimal(digits as u8, scale as u8)
            }
            SqlType::Float { is_double: false, .. } => Self::Float,
            SqlType::Float { .. } => Self::Double,
            SqlType::Binary { .. } | SqlType::Bits(_) => Self::Binary,
            SqlType::Date => Self::Date,
            SqlType::Timestamp(_) => Self::Timestamp,
            SqlType::TimestampTz(_) => Self::TimestampTz,
            SqlType::Uuid => Self::Uuid,
            _ => Self::String,
        }
    }

    fn name(self, language: usize) -> String {
        match self {
            Self::Decimal(digits, scale) => {
                format!("{}({digits},{scale})", ["decimal", "numeric", "decimal"][language])
            }
            _ => Self::NAMED.iter().find(|(own, _)| *own == self).expect("all others are listed").1[language].into(),
        }
    }

    pub fn iceberg_name(self) -> String {
        self.name(0)
    }

    pub fn hive_name(self) -> String {
        self.name(2)
    }

    pub fn from_iceberg(name: &str) -> Option<Self> {
        let decimal = || {
            let (digits, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (digits, scale) = (digits.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=MOST_DIGITS).contains(&digits) && scale <= digits).then_some(Self::Decimal(digits, scale))
        };
        Self::NAMED.iter().find(|(_, names)| names[0] == name).map(|(own, _)| *own).or_else(decimal)
    }

    /// Whether files that have this type can be read as the other.
    pub fn widens_to(self, other: Self) -> bool {
        match (self, other) {
            (Self::Decimal(digits, scale), Self::Decimal(more, same)) => digits <= more && scale == same,
            pair => self == other || matches!(pair, (Self::Int, Self::Long) | (Self::Float, Self::Double)),
        }
    }
}

/// The fewest bytes that hold a decimal of so many digits.
pub fn decimal_width(digits: u8) -> usize {
    (1..16).find(|bytes| 10u128.pow(digits.into()) <= 1 << (8 * bytes - 1)).unwrap_or(16)
}

/// The type that a lake gives to the source's column.
pub fn sql_type_for(column: &ColumnShape, dialect: Dialect) -> String {
    let source = SqlType::parse(column.plain_type(), dialect);
    // The elements of this one have commas in them, and `;` between them.
    let is_list = matches!(source, SqlType::Array(_)) && column.plain_type() != "box[]";
    Scalar::of(source.element()).name(1) + if is_list { "[]" } else { "" }
}

impl Field {
    pub fn required(id: i32, name: &str, scalar: Scalar) -> Self {
        Self { id, name: name.into(), scalar, element_id: None, required: true }
    }

    /// A nullable column of a type that `sql_type_for` has given. It takes the ids after `last_id`.
    pub fn next(name: &str, sql_type: &str, last_id: &mut i32) -> Self {
        let (kind, id) = (SqlType::parse(sql_type, Dialect::Postgres), *last_id + 1);
        let element_id = matches!(kind, SqlType::Array(_)).then_some(id + 1);
        *last_id = element_id.unwrap_or(id);
        Self { id, name: name.into(), scalar: Scalar::of(kind.element()), element_id, required: false }
    }

    pub fn is_list(&self) -> bool {
        self.element_id.is_some()
    }

    pub fn widens_to(&self, other: &Self) -> bool {
        self.is_list() == other.is_list() && self.scalar.widens_to(other.scalar)
    }

    pub fn column(&self) -> TargetColumn {
        let sql_type = self.scalar.name(1) + if self.is_list() { "[]" } else { "" };
        TargetColumn {
            name: self.name.clone(),
            kind: SqlType::parse(&sql_type, Dialect::Postgres),
            cast: sql_type.clone(),
            plain_type: sql_type.clone(),
            sql_type,
            labels: Vec::new(),
            enum_type: None,
            required: self.required,
            is_generated: false,
            is_identity: false,
            compares_loosely: false,
        }
    }
}

/// All at once, so that two columns can swap their names.
pub fn rename(fields: &mut [Field], renames: &[(String, String)]) {
    for field in fields {
        if let Some((_, new)) = renames.iter().find(|(old, _)| *old == field.name) {
            field.name.clone_from(new);
        }
    }
}
