//! Keeps the tables of `docs/settings.md` equal to the types' doc comments.

use std::fmt::Write;

use super::effective::inline;
use super::shape::{Field, SETTINGS, Shape, join};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
const MARK: &str = "<!-- The rest is generated from src/config: UPDATE_DOCS=1 cargo test settings_page -->\n";

fn section_of(field: &Field) -> Option<(String, &[Field])> {
    match &field.shape {
        Shape::Section(fields) => Some((format!("[{}]", field.name), fields)),
        Shape::List { item, .. } if !item.fields().is_empty() => Some((format!("[[{}]]", field.name), item.fields())),
        _ => None,
    }
}

fn values(shape: &Shape) -> String {
    match shape {
        Shape::Text => "text".into(),
        Shape::Duration => "time".into(),
        Shape::Size => "size".into(),
        Shape::Flag => "`true`, `false`".into(),
        Shape::Whole { .. } => shape.allowed().replace("a whole number from ", "").replace(" up", " or more"),
        Shape::Choice { .. } => format!("`{}`", shape.allowed().replace("one of ", "").replace(", ", "`, `")),
        Shape::List { item, .. } => format!("list of {}", values(item).replace("table", "tables")),
        Shape::Map(item) => format!("table of {}", values(item)),
        Shape::Properties => "table of text".into(),
        Shape::Section(_) => "table".into(),
    }
}

fn rows<'a>(page: &mut String, path: &str, fields: impl IntoIterator<Item = &'a Field>) {
    for field in fields {
        let key = join(path, &field.name);
        assert!(!field.doc.is_empty(), "{key} has no doc comment");
        let default = match inline(&field.default).as_str() {
            _ if field.required => "required".into(),
            "null" | "[]" | "{  }" => String::new(),
            value => format!("`{value}`"),
        };
        writeln!(page, "| `{key}` | {} | {default} | {} |", values(&field.shape), field.doc).unwrap();
        rows(page, &key, section_of(field).map_or(&[][..], |(_, fields)| fields));
    }
}

fn tables() -> String {
    const HEAD: &str = "| Key | Values | Default | Meaning |\n|---|---|---|---|\n";
    let mut page = format!("\n## Top level\n\n{HEAD}");
    rows(&mut page, "", SETTINGS.fields().iter().filter(|field| section_of(field).is_none()));
    for field in SETTINGS.fields() {
        if let Some((title, fields)) = section_of(field) {
            write!(page, "\n## `{title}`\n\n{}\n\n{HEAD}", field.doc).unwrap();
            rows(&mut page, if field.name == "table" { "" } else { &field.name }, fields);
        }
    }
    page
}

#[test]
fn the_settings_page_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let current = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/settings.md is stale: run UPDATE_DOCS=1 cargo test settings_page");
    }
}
