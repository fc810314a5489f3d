//! The settings file that `init` writes.

use super::secrets::looks_secret;
use crate::apply;
use crate::cancel::Cancel;
use crate::config::{Settings, TablePoll, TopicPattern, database_in};
use crate::error::{Error, Result};
use crate::kafka::Cluster;
use crate::model::TableName;
use crate::reader::{self, Inventory, InventoryTable};

/// What the user gave, as given: `${…}` is not replaced.
pub struct InitOptions {
    pub name: Option<String>,
    pub url: String,
    pub brokers: Vec<String>,
    /// For a target, the topics.
    pub tables: Vec<String>,
    pub polls: bool,
}

pub struct Starter {
    pub text: String,
    pub published: usize,
    pub left_out: usize,
    pub has_password: bool,
    /// The published columns that look secret, as `schema.table.column`.
    pub secrets: Vec<String>,
}

impl InitOptions {
    /// Enough settings to look at the database with.
    pub fn draft(&self) -> String {
        self.text(self.name.as_deref().unwrap_or("init"), &[])
    }

    /// `settings` are those of the draft.
    pub fn scan(&self, settings: &Settings) -> Result<Starter> {
        let Inventory { database, has_password, tables } = reader::source(&settings.reader).inventory(settings)?;
        let left_out = tables.iter().filter(|table| table.hindrance.is_some()).count();
        let (mut text, mut secrets) =
            (self.text(&self.name.clone().unwrap_or_else(|| name_for(&database)), &tables), Vec::new());
        let hindered: Vec<_> =
            tables.iter().filter(|table| table.hindrance.is_some()).map(|table| &table.name).collect();
        for table in
            reader::describe(settings, &Cancel::default())?.iter().filter(|table| !hindered.contains(&&table.name))
        {
            // No rule can hide a column of the key.
            let columns =
                table.columns.iter().enumerate().filter(|(place, it)| !table.key.contains(place) && looks_secret(it));
            let names: Vec<_> = columns.map(|(_, column)| column.name.as_str()).collect();
            if !names.is_empty() {
                text += if secrets.is_empty() { SECRETS_ADVICE } else { "\n#" };
                text += &hiding_block(&table.name, &names);
                secrets.extend(names.iter().map(|name| format!("{}.{name}", table.name)));
            }
        }
        Ok(Starter {
            text,
            secrets,
            published: tables.len() - left_out,
            left_out,
            has_password: has_password || self.url.contains("sslpassword"),
        })
    }

    /// Enough settings to reach a target's database and Kafka with.
    pub fn target_draft(&self) -> String {
        let all = ["*".into()];
        self.target_text(
            self.name.as_deref().unwrap_or("init"),
            if self.tables.is_empty() { &all } else { &self.tables },
        )
    }

    /// `settings` are those of the draft.
    pub fn scan_for_target(&self, settings: &Settings) -> Result<Starter> {
        let cancel = Cancel::default();
        apply::stored(settings, &cancel)?;
        let listed = Cluster::new(settings.for_kafka(), cancel)?.list()?;
        let publishers = listed.keys().filter_map(|topic| topic.strip_prefix("_cdc.")?.strip_suffix(".checkpoint"));
        let patterns = match (&self.tables[..], &publishers.collect::<Vec<_>>()[..]) {
            ([], [only]) => vec![format!("{only}.*")],
            ([], all) => {
                let fix = format!("pass --topics '{}.*', or other patterns", all.first().unwrap_or(&"shop"));
                return Err(Error::settings(
                    format!("the cluster has {} publishers, so `init` cannot tell which topics to read", all.len()),
                    fix,
                ));
            }
            (given, _) => given.to_vec(),
        };
        let chosen: Vec<_> = patterns.iter().filter_map(|text| TopicPattern::try_from(text.clone()).ok()).collect();
        let url = apply::section(settings)?.url.expose();
        let database = if apply::section(settings)?.is_lake() { Some("lake".into()) } else { database_in(url) };
        let name =
            self.name.clone().unwrap_or_else(|| name_for(&format!("to_{}", database.unwrap_or("target".into()))));
        Ok(Starter {
            text: self.target_text(&name, &patterns),
            published: listed.keys().filter(|topic| chosen.iter().any(|pattern| pattern.matches(topic))).count(),
            left_out: 0,
            secrets: Vec::new(),
            has_password: url.contains("password")
                || url
                    .split_once("://")
                    .is_some_and(|(_, rest)| rest.split_once('@').is_some_and(|(user, _)| user.contains(':'))),
        })
    }

    fn target_text(&self, name: &str, topics: &[String]) -> String {
        [
            "# `cdcPublisher check` tests these settings, and `cdcPublisher config` prints them with all the defaults.",
            "",
            "# Names the target's offsets, and the consumer group that lag monitors see.",
            &format!("name = {}", quoted(name)),
            "",
            "[connector]",
            &format!("brokers = {}", array(&self.brokers)),
            "",
            "[consumer]",
            &format!("topics = {}", array(topics)),
            "",
            "[target]",
            "# A password can come from elsewhere: user:${DB_PASSWORD}@host, or ${file:PATH}.",
            &format!("url = {}", quoted(&self.url)),
            "# Keeps each table as the source has it. \"history\" adds a row for each change.",
            "mode = \"mirror\"",
            "",
            "[http]",
            "# A publisher on this machine has port 8686.",
            "# listen = \"127.0.0.1:8687\"",
        ]
        .join("\n")
    }

    fn text(&self, name: &str, tables: &[InventoryTable]) -> String {
        let mut lines = vec![
            "# `cdcPublisher check` tests these settings, and `cdcPublisher config` prints them with all the defaults."
                .into(),
            String::new(),
            "# Names the topics, and on PostgreSQL the replication slot and the publication.".into(),
            format!("name = {}", quoted(name)),
            String::new(),
            "[reader]".into(),
            "# A password can come from elsewhere: user:${DB_PASSWORD}@host, or ${file:PATH}.".into(),
            format!("url = {}", quoted(&self.url)),
        ];
        lines.extend(self.polls.then(|| "method = \"poll\"".into()));
        lines.push(match &self.tables[..] {
            [] => "# All tables are published, new ones too. To choose some: tables = [\"public.orders\", \"sales.*\"]"
                .into(),
            patterns => format!("tables = {}", array(patterns)),
        });
        let excluded =
            tables.iter().filter_map(|table| Some(format!("    {},  # {}", pattern(&table.name), table.hindrance?)));
        let excluded: Vec<_> = excluded.collect();
        if !excluded.is_empty() {
            lines.push(format!("exclude = [\n{}\n]", excluded.join("\n")));
        }
        lines.extend([
            String::new(),
            "[connector]".into(),
            format!("brokers = {}", array(&self.brokers)),
            "topic = \"{name}.{schema}.{table}\"".into(),
            "# Kafka keeps each row's latest message for good, so a new consumer can rebuild the table.".into(),
            "compact = true".into(),
            String::new(),
            "[audit]".into(),
            "# Compares every table with its topic this often, in the background, and mends what differs.".into(),
            if self.polls { "every = \"1h\"  # this is what finds deletes" } else { "every = \"24h\"" }.into(),
            "repair = true".into(),
        ]);
        let has_block = |table: &&InventoryTable| table.hindrance.is_none() && (!table.has_key || table.poll.is_some());
        for table in tables.iter().filter(has_block) {
            lines.push(format!("\n[[table]]\nmatch = {}", pattern(&table.name)));
            lines.extend(table.poll.as_ref().map(poll_line));
            lines.extend((!table.has_key).then(|| "compact = false  # it has no key".into()));
        }
        lines.join("\n")
    }
}

const SECRETS_ADVICE: &str = "\n\n# These columns look secret, and are published as they are. Remove a block's `# ` to leave its columns out,\n\
                              # or write mask = { column = \"null\" } in its last line's place to keep the fields.\n#";

/// In comments, since it is only a guess.
fn hiding_block(table: &TableName, columns: &[&str]) -> String {
    let names: Vec<_> = columns.iter().map(|name| name.replace("${", "$${")).collect();
    let block = format!("[[table]]\nmatch = {}\nexclude_columns = {}", pattern(table), array(&names));
    block.lines().map(|line| format!("\n# {line}")).collect()
}

fn poll_line(poll: &TablePoll) -> String {
    let named = |key: &str, column: &String| format!("{key} = {}", quoted(&column.replace("${", "$${")));
    let id = poll.incrementing.iter().map(|column| named("incrementing", column));
    let cursor = Vec::from_iter(id.chain(poll.timestamp.iter().map(|column| named("timestamp", column)))).join(", ");
    match (poll.is_whole(), poll.timestamp.is_empty()) {
        (true, _) => "poll = { only_changes = true }  # each poll reads the whole table".into(),
        (_, true) => format!("poll = {{ {cursor} }}  # a guess: its ids must rise, and only the audit finds updates"),
        (_, false) => format!("poll = {{ {cursor} }}  # a guess: each insert and update must set that time"),
    }
}

/// The nearest thing to the database's name that a publisher may be called.
fn name_for(database: &str) -> String {
    let plain = database.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' });
    let lead = if database.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "db_" };
    lead.chars().chain(plain).take(40).collect()
}

/// A TOML string of the pattern that matches this table alone.
fn pattern(name: &TableName) -> String {
    if name.to_string().contains('*') {
        return quoted(&format!("/{}/", regex::escape(&name.to_string())));
    }
    let part = |text: &str| match text.chars().all(|c| c.is_alphanumeric() || c == '_') {
        true => text.to_owned(),
        false => format!("\"{}\"", text.replace('"', "\"\"").replace("${", "$${")),
    };
    quoted(&format!("{}.{}", part(&name.schema), part(&name.table)))
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn array(texts: &[String]) -> String {
    toml::Value::from(texts.to_vec()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_database_gives_a_legal_name() {
        assert_eq!(["Shop-EU", "2024", "größe"].map(name_for), ["shop_eu", "db_2024", "gr__e"]);
        assert_eq!(name_for(&"x".repeat(63)).len(), 40);
    }
}
