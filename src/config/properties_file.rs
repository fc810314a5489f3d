//! Java properties files.

use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use crate::error::{Error, Result};

pub struct Line {
    pub key: String,
    pub value: String,
    /// `file:line`.
    pub origin: String,
}

pub fn parse(path: &Path, text: &str) -> Result<Vec<Line>> {
    let mut lines = vec![];
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        // The parser's own report may quote the line.
        let line = line.map_err(|error| {
            let origin = format!("{}:{}", path.display(), error.line_number().unwrap_or(1));
            Error::settings(
                format!("{origin}: this is not a line of Java properties"),
                r"write key=value, with \\ for a backslash",
            )
        })?;
        let origin = format!("{}:{}", path.display(), line.line_number());
        if let LineContent::KVPair(key, value) = line.consume_content() {
            // Java's Kafka client trims values too.
            lines.push(Line { key, value: value.trim().into(), origin });
        }
    }
    Ok(lines)
}
