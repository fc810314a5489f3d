//! Gives a type of MySQL's the name that the binlog's description of it has.

use super::tokens::Token;
use super::words::Words;
use crate::model::OutlineColumn;

const SYNONYMS: [(&str, &str); 17] = [
    ("integer", "int"),
    ("int1", "tinyint"),
    ("int2", "smallint"),
    ("int3", "mediumint"),
    ("int4", "int"),
    ("int8", "bigint"),
    ("bool", "tinyint"),
    ("boolean", "tinyint"),
    ("serial", "bigint"),
    ("dec", "decimal"),
    ("numeric", "decimal"),
    ("fixed", "decimal"),
    ("real", "double"),
    ("float8", "double"),
    ("character", "char"),
    ("nchar", "char"),
    ("nvarchar", "varchar"),
];
const PLAIN: &str = "tinytext text mediumtext longtext tinyblob blob mediumblob longblob date json uuid inet4 inet6";
const SHAPES: &str = "geometry point linestring polygon multipoint multilinestring multipolygon geometrycollection \
                      geomcollection";

/// Fills in `sql_type` and `written`, and what the type implies. None if the type is not known for sure.
pub fn read(words: &mut Words<'_>, column: &mut OutlineColumn) -> Option<()> {
    let written = words.column()?.to_lowercase();
    let mut name = SYNONYMS.iter().find(|(other, _)| *other == written).map_or(&*written, |&(_, name)| name);
    words.take("PRECISION");
    name = if words.take("VARYING") { "varchar" } else { name };
    let inside = words.brackets();
    let numbers: Vec<u32> =
        inside.into_iter().flat_map(Words::clauses).filter_map(|it| it.text().parse().ok()).collect();
    let mut is_unsigned = written == "serial";
    while words.starts_with_any("UNSIGNED SIGNED ZEROFILL") {
        is_unsigned |= !words.take_token()?.is("SIGNED");
    }
    let (first, sign) = (numbers.first().copied(), if is_unsigned { " unsigned" } else { "" });
    let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
    column.sql_type = match name {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => format!("{name}{sign}"),
        "decimal" => format!("decimal({},{})", first.unwrap_or(10), numbers.get(1).unwrap_or(&0)),
        "float" if numbers.len() == 1 && first > Some(24) => "double".into(),
        "float" | "double" | "year" | "vector" => name.into(),
        "bit" | "char" | "binary" => format!("{name}({})", first.unwrap_or(1)),
        "varchar" | "varbinary" => format!("{name}({})", first?),
        "time" | "datetime" | "timestamp" => {
            first.filter(|&it| it > 0).map_or(name.into(), |it| format!("{name}({it})"))
        }
        "enum" | "set" => format!("{name}({})", labels(inside?)?.join(",")),
        "json" if words.context.is_mariadb => "longtext".into(),
        _ if is_among(SHAPES) => "geometry".into(),
        _ if is_among(PLAIN) && inside.is_none() => name.into(),
        _ => return None,
    };
    let size = inside.filter(|_| !numbers.is_empty()).map(|it| format!("({})", it.text())).unwrap_or_default();
    column.written = Some(format!("{written}{size}{sign}"));
    (column.required, column.is_counter) = (written == "serial", written == "serial");
    Some(())
}

fn labels(list: Words<'_>) -> Option<Vec<String>> {
    let label = |label: Words<'_>| match label.rest {
        [Token::Text(text)] if text.starts_with('\'') && !text.contains('\\') => Some((*text).to_owned()),
        [Token::Text(text)] if !text[1..text.len() - 1].contains(['\\', '\'', '"']) => Some(text.replace('"', "'")),
        _ => None,
    };
    list.clauses().map(label).collect()
}
