//! A column's default as Debezium puts it in the schema. It is among the bytes of a key that carries its schema.

use std::sync::LazyLock;

use regex::Regex;

/// The text of the value that stands for the expression: a constant's own, or a zero for a function.
pub fn text(expression: &str, type_name: &str) -> Option<String> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let clock = "(?i:CURRENT_(?:DATE|TIME|TIMESTAMP)|LOCALTIME|LOCALTIMESTAMP)$";
        Regex::new(&format!(r"(?s)^(?:\(?[A-Za-z0-9_.]+\(.*\)|{clock})")).expect("the pattern is a constant")
    });
    static CONSTANT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:\(?'((?:[^']|'')*)'::[^']*|(-?[0-9.]+|true|false))$").expect("the pattern is a constant")
    });
    let zero = match type_name {
        "bool" => "f",
        "int2" | "int4" | "int8" | "float4" | "float8" | "bit" | "varbit" => "0",
        "numeric" => "0.0",
        "bpchar" | "varchar" | "text" | "xml" | "enum" => "",
        "json" | "jsonb" => "{}",
        "uuid" => "00000000-0000-0000-0000-000000000000",
        "date" => "1970-01-01",
        "time" => "00:00:00",
        "timestamp" => "1970-01-01 00:00:00",
        "timestamptz" => "1970-01-01 00:00:00+00",
        "interval" => "PT0S",
        _ => return None,
    };
    if CALL.is_match(expression) {
        return Some(zero.into());
    }
    let found = CONSTANT.captures(expression)?;
    Some(match (found.get(1), found.get(2)) {
        (Some(quoted), _) => quoted.as_str().replace("''", "'"),
        (_, Some(word)) if type_name == "bool" => word.as_str()[..1].into(),
        (_, bare) => bare?.as_str().into(),
    })
}
