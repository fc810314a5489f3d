//! Loads the checkpoint, and keeps it through each Kafka commit, for both stores.
//!
//! Invariant: the database is told only what the file holds, or could not be made to hold. So the `file` store never
//! confirms a pending checkpoint, and the `kafka` store's backup is never behind the slot.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::commit_probe::CommitProbe;
use super::file::{self, Contents, Writing};
use super::headers::LastPublished;
use super::record::{Checkpoint, Saved, Tables};
use super::topic::{self, Entry, Reach};
use crate::config::{self, ReadFrom, StoreSettings};
use crate::error::{Error, Result};
use crate::kafka::{Cluster, TopicInfo};
use crate::model::{Forgotten, Lsn};

const WRITE_EVERY: Duration = Duration::from_secs(1);

/// A place in the log that a restart will never ask for again. Only a store can make one.
#[derive(Clone, Copy, Debug)]
pub struct Durable(Lsn);

impl Durable {
    pub fn lsn(self) -> Lsn {
        self.0
    }
}

pub struct Store {
    path: PathBuf,
    /// None for the `file` store.
    topic: Option<TopicInfo>,
    contents: Contents,
    /// Nothing has been committed since it was opened.
    is_new: bool,
    /// When the file was last written, and whether it lacks something.
    written: Instant,
    behind: bool,
    /// The messages since then, and how many of them, or how long a time, call for the next write.
    messages: u64,
    every: (u64, Duration),
    /// A write of the backup that is under way, and what may be confirmed after it.
    writing: Option<(Writing, Durable)>,
    /// The backup cannot be written, and the log has said so.
    failing: bool,
    durable: Option<Durable>,
}

/// The outcome of a look for the checkpoint.
#[derive(Default)]
pub struct Found {
    pub saved: Option<Saved>,
    /// What the data topics hold, if they had to be asked.
    pub last_published: LastPublished,
    /// The checkpoint topic lacks what its backup knows to have been committed there.
    pub is_stale: bool,
}

impl Store {
    /// A recent checkpoint, read without disturbing a running publisher.
    pub fn peek(settings: StoreSettings<'_>, cluster: &Cluster) -> Result<Option<Saved>> {
        let name = &settings.checkpoint.topic;
        if settings.checkpoint.store == config::Store::Kafka
            && settings.checkpoint.read_from != ReadFrom::File
            && cluster.describe(&[name])?.remove(0).is_some()
            && let Some(saved) = topic::read(cluster, name, Reach::Settled)?
        {
            return Ok(Some(saved));
        }
        if settings.checkpoint.store == config::Store::Kafka && settings.checkpoint.read_from == ReadFrom::Kafka {
            return Ok(None);
        }
        Ok(file::read(settings)?.map(|contents| contents.saved))
    }

    /// The checkpoint that holds. Earlier producers must have been fenced. `topics` are the data topics.
    pub fn load(settings: StoreSettings<'_>, cluster: &Cluster, topics: &BTreeSet<String>) -> Result<Found> {
        let (name, store) = (&settings.checkpoint.topic, settings.checkpoint.store);
        let info = if store == config::Store::Kafka { cluster.describe(&[name])?.remove(0) } else { None };
        let from = if store == config::Store::Kafka { settings.checkpoint.read_from } else { ReadFrom::File };
        let in_topic = info
            .as_ref()
            .filter(|_| from != ReadFrom::File)
            .map(|_| topic::read(cluster, name, Reach::All))
            .transpose()?
            .flatten();
        let in_file = match file::read(settings) {
            _ if from == ReadFrom::Kafka => None,
            Err(error) if in_topic.is_some() => {
                tracing::warn!("{}; it is only a backup, and will be replaced", error.cause);
                None
            }
            other => other?,
        };
        let topic_id = info.and_then(|info| info.id);
        let same_topic = |file: &Contents| file.saved.checkpoint.store == store && file.topic_id == topic_id;
        if let Some(Saved { checkpoint, .. }) = &in_topic
            && in_file.as_ref().is_none_or(same_topic)
        {
            let is_stale = topic_id.is_some()
                && in_file.as_ref().is_some_and(|file| file.saved.checkpoint.rank() > checkpoint.rank());
            // Without transactions there is no fence, and a dead instance's checkpoint can arrive late.
            if !is_stale || settings.delivery == config::Delivery::Guaranteed {
                return Ok(Found { saved: in_topic, is_stale, ..Found::default() });
            }
        }
        let in_file = in_file.map(|Contents { mut saved, pending, .. }| {
            if let Some((next, commit_probe)) = pending
                && commit_probe.was_committed(cluster)?
            {
                saved.advance(next);
            }
            Ok::<_, Error>(saved)
        });
        let saved = in_topic.into_iter().chain(in_file.transpose()?).max_by_key(|saved| saved.checkpoint.rank());
        if from == ReadFrom::File && saved.is_some() {
            return Ok(Found { saved, ..Found::default() });
        }
        if from == ReadFrom::File && topic_id.is_some() {
            return Err(Error::stop(
                format!("checkpoint.read_from is \"file\", and there is no {}", file::path(settings).display()),
                "restore the file, or set checkpoint.read_from to \"all\"",
            ));
        }
        let last_published = LastPublished::find(
            cluster,
            settings.name,
            &saved.iter().flat_map(Saved::topics).chain(topics).cloned().collect(),
        )?;
        Ok(match saved {
            Some(mut saved) => {
                tracing::warn!(
                    "topic {name} is gone or new: resuming from the backup file and the data topics' headers"
                );
                if let Some(later) =
                    last_published.checkpoint.clone().filter(|later| later.rank() > saved.checkpoint.rank())
                {
                    saved.catch_up(later);
                }
                let cursor = saved.checkpoint.cursor;
                let beyond =
                    last_published.position.is_some_and(|last| last.epoch >= cursor.epoch && Some(last) > cursor.last);
                if beyond && settings.delivery == config::Delivery::Guaranteed {
                    return Err(Error::stop(
                        "the topics hold messages beyond the last checkpoint that can be found",
                        "`cdcPublisher checkpoint reset --from file` goes on, and may repeat them",
                    ));
                }
                Found { saved: Some(saved), last_published, is_stale: false }
            }
            None => Found { saved: None, last_published, is_stale: false },
        })
    }

    /// Makes the checkpoint topic if it is needed. Nothing is stored before the first commit, which must list
    /// all tables.
    pub fn open(
        settings: StoreSettings<'_>,
        cluster: &Cluster,
        checkpoint: Checkpoint,
        forgotten: &Forgotten,
    ) -> Result<Self> {
        let topic = match settings.checkpoint.store {
            config::Store::Kafka => Some(cluster.internal_topic(&settings.checkpoint.topic, &topic::CONFIG)?),
            config::Store::File => None,
        };
        let topic_id = topic.as_ref().and_then(|topic| topic.id.clone());
        Ok(Self {
            path: file::path(settings),
            topic,
            contents: Contents {
                saved: Saved { checkpoint, tables: Tables::new(), forgotten: forgotten.clone() },
                pending: None,
                topic_id,
            },
            is_new: true,
            written: Instant::now(),
            behind: false,
            messages: 0,
            every: (settings.checkpoint.every_messages, settings.checkpoint.every.min(WRITE_EVERY)),
            writing: None,
            failing: false,
            durable: None,
        })
    }

    pub fn remove(settings: StoreSettings<'_>, cluster: &Cluster) -> Result<()> {
        if settings.checkpoint.store == config::Store::Kafka {
            cluster.delete(&[&settings.checkpoint.topic])?;
        }
        file::remove(settings)
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.contents.saved.checkpoint
    }

    pub fn topic(&self) -> Option<&TopicInfo> {
        self.topic.as_ref()
    }

    /// Numbers the checkpoint that the next commit will store, along with the tables that have changed.
    pub fn next(&self, mut checkpoint: Checkpoint, tables: Tables) -> Saved {
        checkpoint.sequence = self.checkpoint().sequence + 1;
        checkpoint.tables_at = if tables.is_empty() { self.checkpoint().tables_at } else { checkpoint.sequence };
        checkpoint.skip.retain(|&position| Some(position) > checkpoint.cursor.last);
        Saved::new(checkpoint, tables)
    }

    /// What the transaction must write to the checkpoint topic.
    pub fn entries(&self, next: &Saved) -> Vec<Entry> {
        topic::entries(next, &self.contents.saved, self.is_new)
    }

    /// To be called when all of a transaction's messages are in Kafka, and before it is committed.
    pub fn prepare(&mut self, next: &Saved, commit_probe: CommitProbe) -> Result<()> {
        if self.topic.is_none() {
            self.contents.pending = Some((next.clone(), commit_probe));
            self.write()?;
        }
        Ok(())
    }

    pub fn count(&mut self, messages: usize) {
        self.messages += messages as u64;
    }

    pub fn committed(&mut self, next: Saved) -> Result<()> {
        let recorded = self.topic.is_some() || self.contents.pending.take().is_some();
        self.contents.saved.advance(next);
        (self.behind, self.is_new) = (true, false);
        if recorded { Ok(()) } else { self.write() }
    }

    /// Brings the file up to date, if it is time for that or `now`, and says what may be confirmed. A busy disk can take
    /// a second over that, so messages do not wait for the backup unless `now`.
    pub fn durable(&mut self, now: bool) -> Result<Option<Durable>> {
        if let Some((writing, durable)) = self.writing.take_if(|(writing, _)| now || writing.is_done()) {
            self.wrote(writing.outcome(), durable)?;
        }
        let due = now || self.messages >= self.every.0 || self.written.elapsed() >= self.every.1;
        if self.behind && due && self.writing.is_none() {
            if now || self.topic.is_none() {
                self.write()?;
            } else {
                self.writing = Some((Writing::start(&self.path, &self.contents), self.note_write()));
            }
        }
        Ok(self.durable)
    }

    fn write(&mut self) -> Result<()> {
        let durable = self.note_write();
        self.wrote(file::write(&self.path, &self.contents), durable)
    }

    /// Returns what may be confirmed once the present contents are written.
    fn note_write(&mut self) -> Durable {
        (self.written, self.behind, self.messages) = (Instant::now(), false, 0);
        Durable(self.checkpoint().cursor.lsn)
    }

    fn wrote(&mut self, outcome: Result<()>, durable: Durable) -> Result<()> {
        match outcome {
            Ok(()) => self.failing = false,
            Err(error) if self.topic.is_none() => return Err(error),
            Err(Error { cause, .. }) if !std::mem::replace(&mut self.failing, true) => {
                tracing::warn!("{cause}; publishing goes on without a backup of the checkpoint");
            }
            Err(_) => {}
        }
        crate::crash::crash_point("file-written");
        self.durable = Some(durable);
        Ok(())
    }
}

impl Saved {
    /// Those that the tables have been written to.
    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.tables.values().filter_map(|state| state.placement.as_ref()).flat_map(|placement| placement.topics.keys())
    }

    /// Takes on a later checkpoint from a header, which comes without the tables' states.
    pub fn catch_up(&mut self, later: Checkpoint) {
        if later.tables_at != self.checkpoint.tables_at {
            tracing::warn!(
                "the tables' latest states went with the checkpoint: a poll or an unfinished copy may repeat rows, and \
                 `cdcPublisher verify` shows whether a row still had to be read again"
            );
        }
        self.checkpoint = later;
    }
}
