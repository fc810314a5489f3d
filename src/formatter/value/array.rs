//! Reads PostgreSQL's array literal.

use super::Fit;

/// Calls `each` with every element in storage order, None standing for NULL. The array fits a flat list exactly if
/// it has one dimension that starts at 1.
pub fn elements(
    text: &[u8],
    delimiter: u8,
    unescaped: &mut Vec<u8>,
    mut each: impl FnMut(Option<&[u8]>),
) -> Option<Fit> {
    let open = if text.starts_with(b"[") { text.iter().position(|&byte| byte == b'=')? + 1 } else { 0 };
    let mut rest = text[open..].strip_prefix(b"{")?.strip_suffix(b"}")?;
    let fit = if open > 0 || rest.starts_with(b"{") { Fit::Nearest } else { Fit::Exact };
    while let [first, tail @ ..] = rest {
        if *first == delimiter || matches!(first, b'{' | b'}') {
            rest = tail;
        } else if *first == b'"' {
            rest = unquote(tail, unescaped)?;
            each(Some(unescaped));
        } else {
            let end = rest.iter().position(|&byte| byte == delimiter || byte == b'}').unwrap_or(rest.len());
            each(Some(&rest[..end]).filter(|word| *word != b"NULL"));
            rest = &rest[end..];
        }
    }
    Some(fit)
}

/// Copies an element up to its closing quote, and returns what follows.
fn unquote<'a>(mut rest: &'a [u8], element: &mut Vec<u8>) -> Option<&'a [u8]> {
    element.clear();
    loop {
        let at = rest.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
        element.extend_from_slice(&rest[..at]);
        if rest[at] == b'"' {
            return Some(&rest[at + 1..]);
        }
        element.push(*rest.get(at + 1)?);
        rest = &rest[at + 2..];
    }
}
