//! Keeps the changes that a foreign key or a unique index refuses for now.
//!
//! The source may have checked its constraints only at the end of a statement or a transaction, snapshots come in no order that
//! suits them, and others' topics have no order among each other. Such a change is tried again before each commit.
//!
//! Invariant: nothing is committed while a change is parked, and no later change of its row passes it.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Instant;

use super::pending::Pending;
use crate::model::TableName;
use crate::target::batch::Judge;
use crate::target::{Entry, Refusal};

/// Each try of a parked change takes several round trips.
const MOST_PARKED: usize = 1000;

pub struct Parked {
    pub item: Pending,
    /// None if it only waits behind another.
    pub refusal: Option<Refusal>,
    pub since: Instant,
}

#[derive(Default)]
pub struct Parking {
    pub all: Vec<Parked>,
    bytes: usize,
    rows: HashSet<(TableName, u64)>,
}

impl Parking {
    pub fn is_full(&self, memory: usize) -> bool {
        self.all.len() >= MOST_PARKED || self.bytes > memory
    }

    pub fn push(&mut self, parked: Parked) {
        parked.item.entry().into_iter().for_each(|entry| self.rows.extend(rows(entry)));
        self.bytes += parked.item.size;
        self.all.push(parked);
    }

    pub fn take(&mut self) -> Vec<Parked> {
        std::mem::take(self).all
    }

    pub fn tables(&self) -> Vec<TableName> {
        Vec::from_iter(HashSet::<_>::from_iter(self.rows.iter().map(|(table, _)| table.clone())))
    }
}

fn rows(entry: &Entry) -> impl Iterator<Item = (TableName, u64)> {
    entry.rows().map(|row| (entry.to.table.name.clone(), entry.digest(row)))
}

/// Sorts the entries of one run that the database does not take.
pub struct Sorting<'p> {
    parking: &'p Parking,
    /// The rows of `parked`.
    rows: HashSet<(TableName, u64)>,
    stops_at_refusal: bool,
    pub parked: Vec<(usize, Option<Refusal>)>,
    pub refused: Vec<(usize, Refusal)>,
}

impl<'p> Sorting<'p> {
    pub fn new(parking: &'p Parking, stops_at_refusal: bool) -> Self {
        Self { parking, rows: HashSet::new(), stops_at_refusal, parked: Vec::new(), refused: Vec::new() }
    }
}

impl Judge for Sorting<'_> {
    fn must_wait(&self, entry: &Entry) -> bool {
        let is_any = entry.to.is_ordered && !(self.rows.is_empty() && self.parking.rows.is_empty());
        is_any && rows(entry).any(|row| self.rows.contains(&row) || self.parking.rows.contains(&row))
    }

    fn set_aside(&mut self, number: usize, entry: &Entry, refusal: Option<Refusal>) -> ControlFlow<()> {
        let ends = match refusal {
            Some(refusal) if !(refusal.is_conflict && entry.to.is_ordered) => {
                self.refused.push((number, refusal));
                self.stops_at_refusal
            }
            _ => {
                self.rows.extend(rows(entry));
                self.parked.push((number, refusal));
                self.parking.all.len() + self.parked.len() >= MOST_PARKED
            }
        };
        if ends { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}
