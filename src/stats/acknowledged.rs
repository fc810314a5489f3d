//! Warnings that an operator knows of, and that therefore do not count in `status`.
//!
//! Invariant: an acknowledgement holds for one wording of one warning, until its time is up or the warning has gone.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::view::Acknowledged;
use super::{Inner, Level, Notice, Stats};

/// By the warning's id: until when.
pub type Acknowledgements = BTreeMap<String, Timestamp>;

impl Notice {
    /// None if it is too grave to be acknowledged.
    pub fn id(&self) -> Option<String> {
        (self.level == Level::Warning).then(|| format!("{:08x}", crc32fast::hash(self.cause.as_bytes())))
    }
}

impl Stats {
    /// Without `until`, the warning counts again.
    pub fn acknowledge(&self, id: &str, until: Option<Timestamp>) {
        let all = &mut self.lock().acknowledgements;
        all.remove(id);
        all.extend(until.map(|until| (id.to_owned(), until)));
    }

    /// For a warning that now stands for more, in the same words.
    pub fn renew_notice(&self, key: &str) {
        let mut inner = self.lock();
        let notice = inner.notices.get(key).cloned();
        notice.iter().for_each(|notice| inner.drop_acknowledgement(notice));
    }

    pub fn acknowledgements(&self) -> Acknowledgements {
        let (all, now) = (&mut self.lock().acknowledgements, Timestamp::now());
        all.retain(|_, until| *until > now);
        all.clone()
    }
}

impl Inner {
    pub(super) fn drop_acknowledgement(&mut self, gone: &Notice) {
        gone.id().map(|id| self.acknowledgements.remove(&id));
    }

    /// Those that count, and the others.
    pub(super) fn sorted_notices(&self, now: Timestamp) -> (Vec<Notice>, Vec<Acknowledged>) {
        let (mut counted, mut acknowledged) = (Vec::new(), Vec::new());
        for notice in self.notices.values() {
            match notice.id().and_then(|id| self.acknowledgements.get_key_value(&id)).filter(|(_, until)| **until > now)
            {
                Some((id, &until)) => {
                    acknowledged.push(Acknowledged { id: id.clone(), cause: notice.cause.clone(), until })
                }
                None => counted.push(notice.clone()),
            }
        }
        (counted, acknowledged)
    }
}
