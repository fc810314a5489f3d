//! What can be said of a settings file that may not load.

use std::path::PathBuf;

use regex::Regex;
use sha2::{Digest, Sha256};

use super::base_folder::base_of;
use super::{Checkpoint, Source, import, text_file};

impl Source {
    /// Each `--set` and variable for one of these keys, with the key in lower case.
    fn overrides_of(&self, keys: &[&str]) -> Vec<(String, String)> {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix("CDC_")?.replace("__", "."), value.into_string().ok()?))
        });
        let flags = self.overrides.iter().filter_map(|it| it.split_once('=')).map(|(key, it)| (key.into(), it.into()));
        let all = variables.chain(flags).map(|(key, value): (String, String)| (key.trim().to_lowercase(), value));
        all.filter(|(key, _)| keys.contains(&&**key)).collect()
    }

    /// The same for all commands that mean one instance, whatever the file holds.
    pub fn identity(&self) -> String {
        let path = std::path::absolute(&self.path).unwrap_or_default();
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let mut overrides = self.overrides_of(&["name", "checkpoint.dir"]);
        overrides.sort();
        hex::encode(Sha256::digest(format!("{folder:?} {:?} {overrides:?}", path.file_name())))
    }

    /// The file, and the companion of another tool's file.
    pub fn files(&self) -> Vec<PathBuf> {
        let companion = import::read(&self.path).ok().flatten().map(|import| import.companion);
        [self.path.clone()].into_iter().chain(companion).collect()
    }

    /// Each folder that `checkpoint.dir` may have been. Any line may be the one with the typo, so every value counts.
    pub fn possible_checkpoint_dirs(&self) -> Vec<PathBuf> {
        let base = import::read(&self.path).ok().flatten().map(|import| import.base);
        let base = base.or_else(|| base_of(&self.path).ok()).unwrap_or_default();
        let texts: Vec<_> = self.files().iter().filter_map(|file| text_file::read(file, "").ok()).collect();
        let value = Regex::new(r#"=\s*["']?([^"'#\r\n]*[^"'#\s])"#).expect("the pattern is a constant");
        let values = texts.iter().flat_map(|text| value.captures_iter(text)).map(|found| found[1].into());
        let given = self.overrides_of(&["checkpoint.dir"]).into_iter().map(|(_, value)| value.trim_matches('"').into());
        given.chain([Checkpoint::default().dir]).chain(values).map(|dir: PathBuf| base.join(dir)).collect()
    }
}
