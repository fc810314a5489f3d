//! A profile of AWS's shared `config` and `credentials` files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::config::read_text;
use crate::error::{Error, Result};

/// The process's environment, without the variables that are empty.
pub type Variables = BTreeMap<String, String>;

/// The profile's keys, in lower case. The default profile need not exist.
pub fn read(name: Option<&str>, variables: &Variables) -> Result<BTreeMap<String, String>> {
    let mut found = None;
    for (variable, usual) in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")] {
        let at_home = || variables.get("HOME").map(|home| PathBuf::from(home).join(".aws").join(usual));
        let Some(file) = variables.get(variable).map(PathBuf::from).or_else(at_home).filter(|file| file.exists())
        else {
            continue;
        };
        if let Some(keys) = section(&read_text(&file, "let this user read it")?, name.unwrap_or("default")) {
            found.get_or_insert_with(BTreeMap::new).extend(keys);
        }
    }
    match (found, name) {
        (None, Some(name)) if name != "default" => Err(Error::settings(
            format!("neither ~/.aws/config nor ~/.aws/credentials has the profile {name:?}"),
            "check target.s3.profile or AWS_PROFILE, and AWS_CONFIG_FILE and AWS_SHARED_CREDENTIALS_FILE",
        )),
        (found, _) => Ok(found.unwrap_or_default()),
    }
}

fn section(text: &str, name: &str) -> Option<Vec<(String, String)>> {
    let (mut found, mut is_inside, mut nested_below) = (None, false, None);
    for line in text.split(['\r', '\n']) {
        let indent = line.len() - line.trim_start().len();
        let line = [" #", " ;", "\t#", "\t;"].iter().fold(line, |line, mark| line.split(mark).next().unwrap_or(line));
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) || nested_below.is_some_and(|outer| indent > outer) {
            continue;
        }
        nested_below = None;
        if let Some((title, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = title.trim().strip_prefix("profile ").unwrap_or(title).trim().trim_matches('"') == name;
            found = found.or(is_inside.then(Vec::new));
        } else if let Some((key, value)) = line.split_once('=') {
            match (value.trim(), &mut found) {
                // The settings of one service follow, indented.
                ("", _) => nested_below = Some(indent),
                (value, Some(keys)) if is_inside => keys.push((key.trim().to_ascii_lowercase(), value.into())),
                _ => {}
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_read_as_people_write_it() {
        let text = "# keys\r\n[default]\r\nregion=a\r\n[ profile  etl ] ; ours\r\ns3 =\r\n  region = nested\r\n\
                    Region = b # near\r\n  AWS_Secret_Access_Key\t=  x/y+z#= \r\n[etl2]\r\nregion = c";
        let pairs = [("region", "b"), ("aws_secret_access_key", "x/y+z#=")];
        assert_eq!(section(text, "etl"), Some(pairs.map(|(key, value)| (key.into(), value.into())).into()));
        assert_eq!(section(text, "et"), None);
    }
}
