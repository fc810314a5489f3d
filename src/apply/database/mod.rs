//! Applies the changes to a database.
//!
//! Invariant: the offsets are committed in the same transaction as the rows, and only between the source's transactions. A crash
//! at any point rolls both back, and the next start reads on from the offsets.

mod parking;
mod pending;
mod transaction;
mod writer;

use transaction::Transaction;
use writer::{Waiting, Writer};

use super::attempt::{Attempt, Resume};
use super::tables::Tables;
use crate::config::OnError;
use crate::error::Result;
use crate::kafka::Cluster;
use crate::target::state::{OFFSETS, Store};
use crate::target::{Database, LeaderLock};

pub fn run(attempt: &Attempt<'_>, database: &dyn Database, lock: &dyn LeaderLock, started: &dyn Fn()) -> Result<()> {
    let Attempt { settings, stats, cancel, .. } = *attempt;
    let target = super::section(settings)?;
    let mut session = database.connect(cancel)?;
    session.become_writer()?;
    // An instance that was frozen until now must not go on as the writer.
    lock.guard(cancel)?;
    let store = &Store::open_or_create(&mut *session, &settings.name)?;
    let cluster = &Cluster::new(settings.for_kafka(), cancel.clone())?;
    let (state, first) = attempt.begin(store.state(&mut *session)?, cluster)?;
    let entries =
        first.iter().map(|((topic, number), (progress, id))| store.offset_entry((topic, *number), *progress, id));
    session.begin()?;
    store.save(&mut *session, &entries.chain([store.state_entry(&state)]).collect::<Vec<_>>())?;
    session.execute("COMMIT")?;
    let (offsets, records) = (store.offsets(&mut *session)?, store.records(&mut *session)?);
    attempt.note_deleted_topics(&offsets, cluster, |topic| {
        store.delete_sql(&*session, OFFSETS, &format!("topic = {}", session.literal(topic)))
    })?;

    let (tables, default_schema) =
        (Tables::new(settings, stats, records.clone()), &session.traits().default_schema.clone());
    let (resume, keeps_dead_letters) =
        (Resume { state: state.clone(), records, default_schema }, target.on_error == OnError::DeadLetter);
    let transaction =
        Transaction::new(session, (tables, offsets), (store, stats), keeps_dead_letters, settings.memory_limit / 8);
    let waiting = Waiting::default();
    let mut writer = Writer { settings, target, stats, store, database, cancel, transaction, state, waiting };
    attempt.run(&mut writer, cluster, resume, started)
}
