//! What a column's definition says beside the form of its values: the type's own name, its labels and its default. Pure.

use super::TableDescription;
use crate::database::mysql::connection::Flavor;
use crate::database::mysql::sql::{labels, literal};
use crate::model::Declared;
use crate::reader::mysql::types::{Field, Form};

/// From a type as SQL, such as `int(5) unsigned zerofill` or `enum('a','b')`.
pub fn of_type(sql: &str) -> Declared {
    let (name, rest) = sql.split_at(sql.find(['(', ' ']).unwrap_or(sql.len()));
    let inside = rest.strip_prefix('(').unwrap_or_default();
    let is_choice = matches!(name, "enum" | "set");
    Declared {
        type_name: if !is_choice && rest.contains("unsigned") { format!("{name} unsigned") } else { name.into() },
        modifier: inside.split([',', ')']).next().and_then(|number| number.parse().ok()).unwrap_or(-1),
        own_type_name: sql.into(),
        labels: if is_choice { labels(inside) } else { Vec::new() },
        ..Declared::default()
    }
}

/// A default as `SHOW CREATE TABLE` has it. `shown` and `extra` are from `information_schema`, where MySQL leaves the
/// quotes off a constant.
pub fn default(flavor: Flavor, form: &Form, shown: &str, extra: &str) -> String {
    let is_bytes = matches!(form, Form::String { charset, .. } if charset.is_binary()) && shown.starts_with("0x");
    let is_sql = is_bytes || matches!(form, Form::Bit { .. }) || extra.contains("DEFAULT_GENERATED");
    if flavor == Flavor::Mariadb || is_sql { shown.into() } else { quoted(shown) }
}

/// Gives a column of the binlog what only the catalog knows, as far as today's column is still like it.
pub fn complete(field: &mut Field, today: Option<&TableDescription>) {
    let Some(Declared { required, .. }) = field.declared else { return };
    let is_like = |own: &&Field| own.name == field.name && own.form.family() == field.form.family();
    let today = today.and_then(|today| today.fields.iter().find(is_like));
    let (sql, default) = (field.form.declared(), today.and_then(|today| today.declared.as_ref()?.default.clone()));
    let same = today.filter(|today| today.form.declared() == sql).and_then(|today| today.declared.clone());
    field.declared = Some(Declared { required, default, ..same.unwrap_or_else(|| of_type(&sql)) });
}

/// As the server shows text in a definition.
pub fn quoted(text: &str) -> String {
    literal(text).replace('\n', r"\n").replace('\r', r"\r")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_read_back_as_they_were_quoted() {
        let wanted = ["", "a,b", "it's", "'", "c:\\d\n\0", ") unsigned"];
        let declared = of_type(&format!("enum({})", wanted.map(quoted).join(",")));
        assert_eq!((&*declared.type_name, declared.labels), ("enum", wanted.map(String::from).into()));
    }
}
