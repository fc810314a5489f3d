//! Applies the changes to a lake.
//!
//! Invariant: a commit is made only between two of the source's transactions. Changes go into the lake's spool as they come, and
//! cannot be taken back. To commit what came before a transaction that cannot be finished, the run starts again and commits there.

mod changes;
mod writer;

use std::sync::Mutex;

use changes::Changes;
use writer::Writer;

use super::attempt::{Attempt, Resume};
use crate::error::Result;
use crate::kafka::Cluster;
use crate::model::Partition;
use crate::target::lake::Lake;
use crate::target::{LeaderLock, Stored};

/// The message before which the next run is to commit.
pub type Barrier = Mutex<Option<(Partition, i64)>>;

pub fn run(attempt: &Attempt<'_>, lock: &dyn LeaderLock, barrier: &Barrier, started: &dyn Fn()) -> Result<()> {
    let Attempt { settings, cancel, .. } = *attempt;
    let mut lake = Lake::open(settings, super::section(settings)?, cancel)?;
    let cluster = &Cluster::new(settings.for_kafka(), cancel.clone())?;
    let (state, first) = attempt.begin(lake.state()?, cluster)?;
    // An instance that was frozen until now must not go on as the writer.
    lock.guard(cancel)?;
    lake.begin(state.clone(), first)?;
    attempt.note_deleted_topics(lake.committed_offsets(), cluster, |_| "take it out of consumer.topics".into())?;
    let (records, default_schema) = (lake.records()?, &lake.catalog().traits().default_schema.clone());
    let changes = Changes::new(attempt, lake, records.clone())?;
    let mut writer = Writer::new(attempt, changes, state.clone(), lock, barrier);
    attempt.run(&mut writer, cluster, Resume { state, records, default_schema }, started)
}
