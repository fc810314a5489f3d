//! Which edits of the settings a running instance takes in, and which wait for a restart. Pure.

use serde_json::{Map, Value as Json};

use super::Settings;
use super::difference::differences;
use super::effective::without_secrets;
use super::secret::HIDDEN;

impl Settings {
    /// As `config --json` prints them.
    pub fn shown(&self) -> Map<String, Json> {
        without_secrets(self)
    }

    pub fn has_other_table_rules(&self, other: &Self) -> bool {
        (&self.reader.tables, &self.reader.exclude) != (&other.reader.tables, &other.reader.exclude)
            || self.table_blocks != other.table_blocks
    }

    /// A publisher takes in the choice of tables and their rules while it runs.
    pub fn take_table_rules(&mut self, now: &Self) {
        if self.target.is_none() && self.has_other_table_rules(now) {
            (self.reader.tables, self.reader.exclude) = (now.reader.tables.clone(), now.reader.exclude.clone());
            // A new table must not go out before its masks.
            (self.table_blocks, self.formatter.mask_key) = (now.table_blocks.clone(), now.formatter.mask_key.clone());
        }
    }

    /// The keys that differ, but for the secrets that are read again at a reconnect.
    pub fn keys_unlike(&self, saved: &Self) -> Vec<String> {
        let secrets = |Self { formatter, http, .. }: &Self| {
            [formatter.mask_key.clone(), http.token.clone(), http.password.clone(), http.console_password.clone()]
        };
        let names = ["formatter.mask_key", "http.token", "http.password", "http.console_password"];
        let pairs = names.into_iter().zip(secrets(self).into_iter().zip(secrets(saved)));
        let changed = pairs.filter(|(_, (one, other))| one != other).map(|(name, _)| name.to_owned());
        let others = differences(&self.shown(), &saved.shown()).into_iter();
        let others = others.filter(|it| !names.contains(&&*it.key) && it.saved != HIDDEN);
        others.map(|it| it.key).chain(changed).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_come_with_their_rules_and_other_edits_wait() {
        let (mut settings, key) = (Settings::from_toml(""), "mask_key = 'a key of enough letters, surely'");
        let other = Settings::from_toml(&format!("[formatter]\nlayout = 'row'\n{key}\n[reader]\npassword = 'new'"));
        settings.take_table_rules(&other);
        assert_eq!(settings.keys_unlike(&other), ["formatter.layout", "formatter.mask_key"]);
        let rules =
            Settings::from_toml(&format!("[formatter]\n{key}\n[[table]]\nmatch = 's.t'\nmask = {{ a = 'hash' }}"));
        settings.take_table_rules(&rules);
        assert_eq!(settings, rules);
    }
}
