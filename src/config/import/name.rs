//! Our names and patterns for what a foreign file calls otherwise.

use std::path::Path;

use super::listing;

/// A publisher's name that only this text gives.
pub fn of_text(text: &str) -> String {
    let stem = stem(text);
    if stem == text { stem } else { format!("{stem}_{}", digest(text.as_bytes())) }
}

/// A publisher's name for the installation in `home`, since every installation has a folder called `label`. Once the
/// publisher has run, its folder in `checkpoints` keeps the name, wherever the installation is moved.
pub fn of_installation(label: &str, home: &Path, checkpoints: &Path) -> String {
    let prefix = format!("{}_", stem(label));
    let fresh = format!("{prefix}{}", digest(home.as_os_str().as_encoded_bytes()));
    let folders = listing(checkpoints).unwrap_or_default();
    let mut names: Vec<&str> = folders.iter().filter_map(|folder| folder.file_name()?.to_str()).collect();
    names.retain(|name| name.strip_prefix(&prefix).is_some_and(|rest| rest.len() == 8 && hex::decode(rest).is_ok()));
    match names[..] {
        [kept] => kept.into(),
        _ => fresh,
    }
}

fn stem(text: &str) -> String {
    let lead = (!text.starts_with(|c: char| c.is_ascii_alphabetic())).then_some('p');
    let legal = text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' });
    lead.into_iter().chain(legal).take(31).collect()
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(&openssl::sha::sha256(bytes)[..4])
}

/// The pattern for these names of the form `schema_table`, in any letter case. `*` is any text, and any `_` may be the
/// one between the two.
pub fn joined_pattern(names: &[&str]) -> String {
    let part = |c: char| match c {
        '*' => ".*".into(),
        '_' => "[._]".into(),
        _ => regex::escape(c.encode_utf8(&mut [0; 4])),
    };
    let names: Vec<String> = names.iter().map(|name| name.chars().map(part).collect()).collect();
    format!("/(?i){}/", names.join("|"))
}
