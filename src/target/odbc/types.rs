//! Chooses the types of the columns that a target makes through ODBC. What a server has no exact type for becomes text. Pure.

use crate::database::mysql::connection::Flavor;
use crate::database::odbc::{Product, Server};
use crate::model::{Origin, SqlType, TableShape};

/// In characters. The servers limit an index's entries to between 900 and some thousand bytes.
const LONGEST_KEY: u32 = 400;

pub fn flavor(server: &Server) -> Flavor {
    if server.product.contains("MariaDB") { Flavor::Mariadb } else { Flavor::Mysql }
}

/// `listed` is what the driver has, for a server without a dialect.
pub fn of(shape: &TableShape, server: &Server, listed: &[(i16, String, u32)]) -> Vec<String> {
    if server.dialect.product == Product::Mysql {
        return crate::target::mysql::types::of(shape, flavor(server));
    }
    let each = shape.columns.iter().map(|column| {
        let kind = match SqlType::parse(column.plain_type(), shape.dialect) {
            SqlType::Money => SqlType::Decimal(Some((23, 4))),
            SqlType::Year => SqlType::integer(16, false),
            SqlType::Bits(1) => SqlType::Bool,
            SqlType::Bits(_) => SqlType::Binary { length: Some(8), is_padded: false },
            SqlType::Integer { max, .. } if max > i64::MAX.into() => SqlType::Decimal(Some((20, 0))),
            // The numbers of plain JSON would else become text.
            SqlType::Decimal(None)
                if shape.origin == Origin::Inferred && server.dialect.product != Product::Postgres =>
            {
                SqlType::Float { is_double: true, scale: None }
            }
            kind => kind,
        };
        one(&kind, shape.key.contains(&column.name), server.dialect.product, listed)
    });
    each.collect()
}

fn one(kind: &SqlType, is_key: bool, product: Product, listed: &[(i16, String, u32)]) -> String {
    use {Product::*, SqlType::*};
    let exact = match (kind, product) {
        (Bool, SqlServer) => "bit",
        (Bool, Postgres | Sqlite) => "boolean",
        (Bool, Oracle) => "number(1,0)",
        (Bool, _) => "smallint",
        (Integer { max, .. }, Oracle) => &format!("number({},0)", max.ilog10() + 1),
        (Integer { .. }, Sqlite) => "bigint",
        (Integer { max, .. }, _) => {
            ["smallint", "integer", "bigint"][usize::from(*max > 32767) + usize::from(*max > i32::MAX.into())]
        }
        (Decimal(None), Postgres) => "numeric",
        (&Decimal(Some((digits, scale))), _) if (0..=digits).contains(&scale) && digits <= most_digits(product) => {
            &format!("{}({digits},{scale})", if product == Postgres { "numeric" } else { "decimal" })
        }
        (Decimal(_), Postgres) => "numeric",
        (Float { is_double, .. }, Oracle) => {
            if *is_double {
                "binary_double"
            } else {
                "binary_float"
            }
        }
        (Float { is_double: false, .. }, Postgres | SqlServer | Db2) => "real",
        (Float { .. }, _) => "double precision",
        (Date, Oracle) => "timestamp(0)",
        (Date, _) => "date",
        (Time(_), Sqlite) => "time",
        (Time(_), Postgres) => "time without time zone",
        (Time(_), SqlServer) => "time(6)",
        (Timestamp(_), Sqlite) => "timestamp",
        (TimestampTz(_), Sqlite) => "timestamptz",
        (Timestamp(_), Postgres) => "timestamp without time zone",
        (TimestampTz(_), Postgres) => "timestamp with time zone",
        (Timestamp(_), SqlServer) => "datetime2(6)",
        (TimestampTz(_), SqlServer) => "datetimeoffset(6)",
        (TimestampTz(_), Oracle) => "timestamp(6) with time zone",
        (Timestamp(_) | TimestampTz(_), _) => "timestamp(6)",
        (Uuid, SqlServer) => "uniqueidentifier",
        (Uuid, Postgres) => "uuid",
        (Interval, Postgres) => "interval",
        (Json { is_verbatim }, Postgres) => {
            if *is_verbatim {
                "json"
            } else {
                "jsonb"
            }
        }
        (Array(element), Postgres) if !matches!(**element, Other | Enum | Money) => {
            &(one(element, false, product, listed) + "[]")
        }
        (Binary { length, .. }, _) => &bytes(length.or(is_key.then_some(LONGEST_KEY)), product, listed),
        (Text { length, .. }, _) => &text(*length, is_key, product, listed),
        (Uuid | Time(_), _) => &text(Some(36), is_key, product, listed),
        _ => &text(None, is_key, product, listed),
    };
    exact.into()
}

/// SQLite keeps a decimal as a float.
fn most_digits(product: Product) -> i32 {
    match product {
        Product::Postgres => 1000,
        Product::Oracle | Product::SqlServer => 38,
        Product::Db2 => 31,
        Product::Sqlite => 15,
        Product::Mysql | Product::Generic => 18,
    }
}

fn listed_name(listed: &[(i16, String, u32)], codes: [i16; 2], otherwise: &str) -> String {
    let found = codes.iter().find_map(|code| listed.iter().find(|(own, ..)| own == code));
    found.map_or(otherwise, |(_, name, _)| name).into()
}

fn text(length: Option<u32>, is_key: bool, product: Product, listed: &[(i16, String, u32)]) -> String {
    let short =
        if is_key { Some(length.unwrap_or(LONGEST_KEY).min(LONGEST_KEY)) } else { length.filter(|&it| it <= 250) };
    match (product, short) {
        (Product::Postgres, _) => length.map_or("text".into(), |most| format!("character varying({most})")),
        (Product::Sqlite, _) => "text".into(),
        (Product::Oracle, Some(most)) => format!("varchar2({most} char)"),
        (Product::Oracle, None) => "clob".into(),
        // A character may take two of its units, and four of Db2's.
        (Product::SqlServer, Some(most)) => format!("nvarchar({})", (most * 2).min(450)),
        (Product::SqlServer, None) => "nvarchar(max)".into(),
        (Product::Db2, Some(most)) => format!("varchar({})", (most * 4).min(if is_key { LONGEST_KEY } else { 1000 })),
        (Product::Db2, None) => "clob(1G)".into(),
        (_, Some(most)) => format!("varchar({most})"),
        (_, None) => listed_name(listed, [-10, -1], "clob"),
    }
}

fn bytes(length: Option<u32>, product: Product, listed: &[(i16, String, u32)]) -> String {
    match (product, length.filter(|&it| it <= 1000)) {
        (Product::Postgres, _) => "bytea".into(),
        (Product::Oracle, Some(most)) => format!("raw({most})"),
        (Product::SqlServer | Product::Db2, Some(most)) => format!("varbinary({most})"),
        (Product::SqlServer, None) => "varbinary(max)".into(),
        (Product::Db2, None) => "blob(1G)".into(),
        _ => listed_name(listed, [-4, -3], "blob"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Dialect;

    #[test]
    fn each_type_that_is_made_holds_the_source_s_values() {
        let sources = "smallint,integer,bigint,numeric,numeric(15),numeric(35),numeric(70),real,double precision,text,bytea,\
            character varying(9),character varying(9000),timestamp without time zone,jsonb,interval,integer[]";
        for product in [Product::Sqlite, Product::Oracle, Product::SqlServer, Product::Db2, Product::Generic] {
            for source in sources.split(',').map(|sql| SqlType::parse(sql, Dialect::Postgres)) {
                let made = one(&source, false, product, &[]);
                assert!(
                    SqlType::parse(&made.to_lowercase(), Dialect::Odbc).holds(&source),
                    "{source:?} as {made} in {product:?}"
                );
            }
        }
    }
}
