//! Reads the rows that meet a condition, a page at a time, each page in a statement of its own.
//!
//! Invariant: a page's place lies after all its rows and before all that follow, so a walk that goes on from it passes
//! over no row and repeats none. Rows that the order leaves level are never parted by `LIMIT`.

use std::collections::BinaryHeap;
use std::time::Instant;

use super::database::Connection;
use super::select::{ALWAYS, Sql, all};
use super::subject::{Subject, Term, digest, value_of};
use crate::cancel::Cancel;
use crate::error::{Error, Kind, Result};
use crate::model::{Place, Tie, Value};
use crate::rate::RateLimit;
use crate::reader::snapshot::Rows;

/// The first page is small, since nothing is known of the rows' width yet.
const FIRST_ROWS: usize = 1000;
/// What a row costs in a heap beside its values.
const HEAPED: usize = 64;

#[derive(Default)]
pub struct Page {
    pieces: Vec<Rows>,
    /// Any further rows of `pieces` belong to the next page.
    pub count: usize,
    /// None if the walk has no order.
    pub place: Option<Place>,
}

pub type Deliver<'a> = &'a mut dyn FnMut(Page) -> Result<()>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walked {
    Partly,
    Wholly,
    /// The relation is locked, or gone.
    NotNow,
    /// It is no longer as it was described.
    Changed,
}

#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub rows: usize,
    /// Of one page. Four are in memory at most.
    pub bytes: usize,
    pub rate: Option<(&'a RateLimit, &'a Cancel)>,
}

pub struct Walk {
    condition: String,
    order: Vec<Term>,
    is_unique: bool,
    descends: bool,
    after: Option<Place>,
    limit: usize,
}

impl Page {
    pub fn each<'a>(&'a self, mut visit: impl FnMut(&[Value<'a>]) -> Result<()>) -> Result<()> {
        let mut left = 0..self.count;
        self.pieces.iter().try_for_each(|rows| rows.each(|row| left.next().map_or(Ok(()), |_| visit(row))))
    }

    /// For a walk whose order leaves no rows level.
    pub fn into_rows(self) -> impl Iterator<Item = Rows> {
        self.pieces.into_iter()
    }

    fn of(rows: Rows, place: Option<Place>) -> Self {
        Self { count: rows.count(), pieces: vec![rows], place }
    }
}

impl Walk {
    pub fn ordered(condition: String, (order, is_unique): (Vec<Term>, bool), after: Option<Place>) -> Self {
        Self { condition, order, is_unique, descends: false, after, limit: FIRST_ROWS }
    }

    /// From here a walk without an order goes by the rows' digests, which takes a scan for each page.
    pub fn first_digest() -> Place {
        Place { values: Vec::new(), tie: Some(Tie::default()) }
    }

    /// In one statement, which cannot be resumed.
    pub fn at_once(condition: String) -> Self {
        Self::ordered(condition, (Vec::new(), false), None)
    }

    /// The rows with the highest values. Only its first page can be read.
    pub fn newest(condition: String, term: Term, limit: usize) -> Self {
        Self { descends: true, limit, ..Self::ordered(condition, (vec![term], true), None) }
    }

    /// For a caller that knows how many rows fit its first page.
    pub fn of_pages(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Reads on until the end, or at least once and until the `deadline`.
    pub fn run(
        &mut self,
        connection: &mut dyn Connection,
        subject: &Subject,
        (limits, deadline): (Limits<'_>, Instant),
        deliver: Deliver<'_>,
    ) -> Result<Walked> {
        let deliver: Deliver<'_> = &mut |page| {
            let count = page.count;
            deliver(page)?;
            limits.rate.map_or(Ok(()), |(rate, cancel)| rate.pay(count, cancel))
        };
        loop {
            let walked = match self.after.clone() {
                Some(Place { values, tie: Some(tie) }) => {
                    self.tied(connection, subject, (values, tie), limits, deliver)
                }
                Some(_) if self.order.is_empty() => Ok(Walked::Wholly),
                None if self.order.is_empty() => self.whole(connection, subject, deliver),
                _ => self.page(connection, subject, limits, deliver),
            };
            match unless_changed(walked, connection, subject)? {
                Walked::Partly if Instant::now() < deadline => {}
                walked => return Ok(walked),
            }
        }
    }

    fn whole(&self, connection: &mut dyn Connection, subject: &Subject, deliver: Deliver<'_>) -> Result<Walked> {
        if !subject.is_current(connection)? {
            return Ok(Walked::Changed);
        }
        let sql = Sql { connection, subject }.all_rows(&self.condition);
        let is_read = connection.read(&subject.relation, &sql, &mut |rows| deliver(Page::of(rows, None)))?;
        Ok(if is_read { Walked::Wholly } else { Walked::NotNow })
    }

    fn page(
        &mut self,
        connection: &mut dyn Connection,
        subject: &Subject,
        limits: Limits<'_>,
        deliver: Deliver<'_>,
    ) -> Result<Walked> {
        let (sql, limit) =
            (Sql { connection, subject }, self.limit.min(if self.descends { usize::MAX } else { limits.rows }));
        let after = self.after.as_ref().map_or(ALWAYS.into(), |place| sql.after(&self.order, &place.values));
        let statement = sql.page(&all([self.condition.clone(), after]), (&self.order, self.descends), limit);
        let (mut page, mut bytes, mut is_cut) = (Page::default(), 0, false);
        let is_read = connection.read(&subject.relation, &statement, &mut |rows| {
            is_cut |= bytes >= limits.bytes && rows.count() > 0;
            if !is_cut && rows.count() > 0 {
                (page.count, bytes) = (page.count + rows.count(), bytes + rows.size());
                page.pieces.push(rows);
            }
            Ok(())
        })?;
        if !is_read || page.count == 0 {
            return Ok(if is_read { Walked::Wholly } else { Walked::NotNow });
        }
        // After the read, so that no row is published under the columns of an earlier time.
        if !subject.is_current(connection)? {
            return Ok(Walked::Changed);
        }
        let is_last = page.count < limit && !is_cut;
        self.limit = (limits.bytes * 3 / 4 / (bytes / page.count).max(1)).max(1);
        (page.count, page.place) = self.end_of(&page, self.is_unique || is_last)?;
        self.after.clone_from(&page.place);
        if page.count > 0 {
            deliver(page)?;
        }
        Ok(if is_last { Walked::Wholly } else { Walked::Partly })
    }

    /// How many of the rows can be published, and the place after them. Unless the page `is_closed`, rows that are level
    /// with its last may follow.
    fn end_of(&self, page: &Page, is_closed: bool) -> Result<(usize, Option<Place>)> {
        let place = |row: &[Value<'_>], tie| {
            let text = |term| String::from_utf8_lossy(value_of(term, row).unwrap_or_default()).into_owned();
            Some(Place { values: self.order.iter().map(text).collect(), tie })
        };
        let mut last = Vec::new();
        page.pieces.iter().last().map_or(Ok(()), |rows| {
            rows.last(|row| {
                last = row.to_vec();
                Ok(())
            })
        })?;
        if is_closed {
            return Ok((page.count, place(&last, None)));
        }
        let (mut count, mut before) = (0, Vec::new());
        page.each(|row| {
            if self.order.iter().any(|term| value_of(term, row) != value_of(term, &last)) {
                count += 1;
                row.clone_into(&mut before);
            }
            Ok(())
        })?;
        Ok((count, if count == 0 { place(&last, Some(Tie::default())) } else { place(&before, None) }))
    }

    /// Scans all rows with these values, and keeps those whose digests come next.
    fn tied(
        &mut self,
        connection: &mut dyn Connection,
        subject: &Subject,
        (values, mut tie): (Vec<String>, Tie),
        limits: Limits<'_>,
        deliver: Deliver<'_>,
    ) -> Result<Walked> {
        let sql = Sql { connection, subject };
        let statement = sql.all_rows(&all([self.condition.clone(), sql.level(&self.order, &values)]));
        let mut next = Lowest { passed: tie, room: limits.bytes * 4, ..Lowest::default() };
        if !connection.read(&subject.relation, &statement, &mut |rows| rows.each(|row| next.offer(row)))? {
            return Ok(Walked::NotNow);
        }
        if !subject.is_current(connection)? {
            return Ok(Walked::Changed);
        }
        let (is_all, mut rows) = (next.ceiling.is_none(), Rows::default());
        for (digest, packed) in next.heap.into_sorted_vec() {
            if rows.is_full() || rows.count() >= limits.rows {
                deliver(Page::of(std::mem::take(&mut rows), Some(Place { values: values.clone(), tie: Some(tie) })))?;
            }
            tie = Tie { digest, count: if digest == tie.digest { tie.count + 1 } else { 1 } };
            rows.push_packed(&packed);
        }
        self.after = Some(Place { values, tie: (!is_all).then_some(tie) });
        deliver(Page::of(rows, self.after.clone())).map(|()| Walked::Partly)
    }
}

/// The rows with the lowest digests beyond `passed`, as many as there is room for. Pure.
#[derive(Default)]
struct Lowest {
    passed: Tie,
    room: usize,
    used: usize,
    heap: BinaryHeap<(u64, Box<[u8]>)>,
    /// The lowest digest of a row that has found no room.
    ceiling: Option<u64>,
    packed: Vec<u8>,
}

impl Lowest {
    fn offer(&mut self, row: &[Value<'_>]) -> Result<()> {
        let digest = row_digest(row, &mut self.packed);
        if digest == self.passed.digest && self.passed.count > 0 {
            self.passed.count -= 1;
        } else if digest >= self.passed.digest && self.ceiling.is_none_or(|ceiling| digest < ceiling) {
            self.used += self.packed.len() + HEAPED;
            self.heap.push((digest, self.packed[..].into()));
        }
        while self.used > self.room
            && self.heap.len() > 1
            && let Some((highest, packed)) = self.heap.pop()
        {
            (self.used, self.ceiling) = (self.used - packed.len() - HEAPED, Some(highest));
        }
        Ok(())
    }
}

/// Leaves the row in `packed`, as `Rows` holds it.
pub fn row_digest(row: &[Value<'_>], packed: &mut Vec<u8>) -> u64 {
    packed.clear();
    packed.extend((row.len() as u16).to_be_bytes());
    for value in row {
        match value {
            Value::Text(text) => {
                packed.extend((text.len() as u32).to_be_bytes());
                packed.extend_from_slice(text);
            }
            Value::Null | Value::Absent => packed.extend(u32::MAX.to_be_bytes()),
        }
    }
    digest(packed)
}

/// A statement that the database refuses may only be out of date.
pub fn unless_changed(walked: Result<Walked>, connection: &mut dyn Connection, subject: &Subject) -> Result<Walked> {
    match walked {
        Err(Error { kind: Kind::Stop, .. }) if subject.is_current(connection) == Ok(false) => Ok(Walked::Changed),
        walked => walked,
    }
}

/// The term's highest value among the rows that meet the condition. It is left in `found`.
pub fn top(
    connection: &mut dyn Connection,
    subject: &Subject,
    (term, condition): (&Term, &str),
    found: &mut Option<String>,
) -> Result<Walked> {
    let statement = Sql { connection, subject }.top(condition, term);
    let is_read = connection.read(&subject.relation, &statement, &mut |rows| {
        rows.each(|row| {
            *found = value_of(term, row).map(|text| String::from_utf8_lossy(text).into());
            Ok(())
        })
    });
    unless_changed(is_read.map(|is_read| if is_read { Walked::Wholly } else { Walked::NotNow }), connection, subject)
}
