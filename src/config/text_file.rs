//! Reads the small text files that settings are made of.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::error::{Error, Result};

pub const LIMIT: u64 = 4 << 20;

/// `fix` is the cure for a file that cannot be opened.
pub fn read(path: &Path, fix: &str) -> Result<String> {
    let mut bytes = vec![];
    File::open(path)
        .and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|e| Error::settings(format!("cannot read {}: {e}", path.display()), fix))?;
    decode(&bytes).map_err(|why| {
        Error::settings(format!("{} {why}", path.display()), "check that it is the right file, and save it as UTF-8")
    })
}

/// UTF-8, or what a byte order mark says.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    if bytes.len() as u64 > LIMIT {
        return Err("is larger than 4 MiB");
    }
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    text.map(Into::into).ok_or("is not UTF-8 text")
}

/// The cure for what copying from a page or a chat has left in text that cannot be parsed.
pub fn pasting_slip(text: &str) -> Option<&'static str> {
    if text.lines().any(|line| line.starts_with("```")) {
        Some("remove the lines that begin with ```")
    } else if text.contains(['“', '”', '‘', '’']) {
        Some("use straight quotes in place of the curly ones")
    } else {
        text.contains('\u{a0}').then_some("use ordinary spaces in place of the no-break ones")
    }
}
