//! A lake's URL.

use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub enum Location {
    Folder(PathBuf),
    S3(Remote),
    Hdfs(Remote),
}

#[derive(Debug, PartialEq)]
pub struct Remote {
    pub root: String,
    /// The bucket, or the name node or name service.
    pub authority: String,
    /// With no slash at either end.
    pub prefix: String,
}

fn bad(why: &str) -> Error {
    let fix = "write it as file:///data/lake, s3://bucket/lake or hdfs://namenode:8020/lake";
    Error::settings(format!("target.url {why}"), fix)
}

impl Location {
    pub fn parse(url: &str, folder: &Path) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once(':').ok_or_else(|| bad("has no scheme"))?;
        let scheme = scheme.to_ascii_lowercase();
        match scheme.as_str() {
            "file" => local(rest, folder).map(Self::Folder),
            "s3" | "s3a" => remote(&scheme, rest).map(Self::S3),
            "hdfs" => remote(&scheme, rest).map(Self::Hdfs),
            _ => Err(bad("names no kind of lake")),
        }
    }
}

/// Engines disagree on whether these end a location's path.
fn require_plain(path: &str) -> Result<()> {
    match path.contains(['?', '#']) || path.contains(char::is_control) {
        true => Err(bad("has a ?, a # or a control character, with which other engines could not read the lake")),
        false => Ok(()),
    }
}

fn local(rest: &str, folder: &Path) -> Result<PathBuf> {
    let path = match rest.strip_prefix("//") {
        Some(path) if path.starts_with('/') || path.starts_with("./") || path.starts_with("../") => path,
        Some(path) if path.starts_with("localhost/") => &path["localhost".len()..],
        Some(_) => return Err(bad("names a host, where a folder's path needs a third slash")),
        None if rest.is_empty() => return Err(bad("names no folder")),
        None => rest,
    };
    let path = percent_decode_str(path).decode_utf8().map_err(|_| bad("is not UTF-8 once it is decoded"))?;
    let mut whole = PathBuf::new();
    for part in folder.join(&*path).components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            part => whole.push(part),
        }
    }
    require_plain(&whole.to_string_lossy())?;
    if whole.parent().is_none() { Err(bad("names no folder")) } else { Ok(whole) }
}

fn remote(scheme: &str, rest: &str) -> Result<Remote> {
    let rest = rest.strip_prefix("//").ok_or_else(|| bad("lacks the // after its scheme"))?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let is_hdfs = scheme == "hdfs";
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || is_hdfs && ":[]".contains(c);
    if authority.is_empty() || !authority.chars().all(is_allowed) {
        return Err(bad(match is_hdfs {
            true => "must begin with a name node or a name service, and no login",
            false => "must begin with a bucket's name; the server and the keys go into [target.s3]",
        }));
    }
    require_plain(path)?;
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    if parts.iter().any(|part| [".", ".."].contains(part)) {
        return Err(bad("has . or .. in its path"));
    }
    let prefix = parts.join("/");
    let root = format!("{scheme}://{authority}/{prefix}").trim_end_matches('/').into();
    Ok(Remote { root, authority: authority.into(), prefix })
}
