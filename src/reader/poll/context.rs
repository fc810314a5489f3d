//! What the turns of all tables share.

use super::link::Link;
use super::rounds::Rounds;
use super::walk::Limits;
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::rate::RateLimit;
use crate::stats::Stats;

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub stats: &'a Stats,
    pub link: Link<'a>,
    pub rounds: Rounds,
    pub rate: Option<RateLimit>,
    /// The time that someone waits for all tables to reach.
    pub goal: Option<i64>,
    /// What the other tables' digests take.
    pub known_bytes: usize,
}

pub fn limits<'a>(context: &Context<'_>, rate: Option<(&'a RateLimit, &'a Cancel)>) -> Limits<'a> {
    let rows = context.settings.snapshot.chunk_rows.min(rate.map_or(usize::MAX, |(rate, _)| rate.burst()));
    Limits { rows, bytes: context.settings.memory_limit / 32, rate }
}
