//! Which topics, and which of their records, are read.

use wildmatch::WildMatch;

use crate::config::{FormatSettings, LogOutbox};
use crate::kafka::Record;

pub struct Selection {
    patterns: Vec<String>,
    /// If set, only what this publisher wrote is wanted.
    publisher: Option<String>,
    /// Whether its topics can have names that no pattern foresees.
    any_name: bool,
    internal: Vec<String>,
}

pub(super) enum Verdict {
    Take,
    Skip,
    /// The topic is somebody else's.
    Leave,
}

impl Selection {
    /// Every record of the topics that match. Like a shell's dot files, those that begin with `_` match no leading `*`.
    pub fn matching(patterns: Vec<String>) -> Self {
        Self { patterns, publisher: None, any_name: false, internal: Vec::new() }
    }

    /// What this publisher wrote, in the topics that its settings can lead to.
    pub fn published_by(settings: FormatSettings<'_>, outbox: &LogOutbox) -> Self {
        let FormatSettings { connector, table_blocks, .. } = settings;
        let templates = [&connector.topic].into_iter().chain(&connector.snapshot_topic).chain(&connector.commit_topic);
        let templates = templates.chain(table_blocks.iter().flat_map(|block| &block.topic));
        let patterns = templates.map(|template| template.replace("{schema}", "*").replace("{table}", "*"));
        let has_outbox = outbox.prefix.is_some() || table_blocks.iter().any(|block| block.outbox.is_some());
        Self {
            patterns: patterns
                .chain([settings.dead_letter_topic()])
                .chain(settings.schema_change_topic.map(Into::into))
                .collect(),
            publisher: Some(settings.name.into()),
            any_name: has_outbox || !connector.topic_replace.is_empty(),
            internal: settings.internal_topics.map(Into::into).into(),
        }
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        !self.internal.iter().any(|name| name == topic)
            && (self.foresees(topic) || self.any_name && matches("*", topic))
    }

    /// A pattern that the user gave and that matches none of the topics.
    pub(super) fn unmatched<'t>(&self, topics: impl Iterator<Item = &'t String> + Clone) -> Option<&String> {
        let given = self.patterns.iter().filter(|_| self.publisher.is_none());
        given.into_iter().find(|pattern| !topics.clone().any(|topic| matches(pattern, topic)))
    }

    pub fn takes(&self, record: &Record) -> bool {
        matches!(self.judge(record), Verdict::Take)
    }

    pub(super) fn judge(&self, record: &Record) -> Verdict {
        match (&self.publisher, record.header("cdc.publisher")) {
            (None, _) => Verdict::Take,
            (Some(ours), Some(writer)) if ours.as_bytes() == writer => Verdict::Take,
            _ if self.foresees(record.topic()) => Verdict::Skip,
            _ => Verdict::Leave,
        }
    }

    fn foresees(&self, topic: &str) -> bool {
        self.patterns.iter().any(|pattern| matches(pattern, topic))
    }
}

fn matches(pattern: &str, topic: &str) -> bool {
    (pattern.starts_with('_') || !topic.starts_with('_')) && WildMatch::new(pattern).matches(topic)
}
