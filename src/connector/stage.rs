//! Holds the messages that the client has not been given yet, and gives them out by partition. Pure.
//!
//! The client sends a request for each partition, and a broker's cost is mostly by the request. A message takes less than
//! half as much memory here as in the client, so messages that wait here make fuller requests.
//!
//! Invariant: the messages of a partition leave in the order in which they came.

use super::tuning::OVERHEAD;
use crate::error::Result;
use crate::model::{Message, Messages};

#[derive(Default)]
pub struct Stage {
    /// Each with the timestamp of its messages.
    batches: Vec<(Messages, i64)>,
    waiting: Vec<Place>,
    /// What the messages take here, and what they would weigh in the client.
    pub size: usize,
    pub weight: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    topic: u32,
    partition: i32,
    batch: u32,
    message: u32,
}

pub struct Staged<'a> {
    pub messages: &'a Messages,
    pub message: &'a Message,
    pub timestamp: i64,
}

impl Stage {
    /// `topic` numbers a message's topic, which several routes may share.
    pub fn push(&mut self, messages: Messages, timestamp: i64, topic: impl Fn(&Message) -> u32) {
        let batch = self.batches.len() as u32;
        let place =
            |(message, it): (u32, &Message)| Place { topic: topic(it), partition: it.partition, batch, message };
        self.waiting.extend((0..).zip(&messages.list).map(place));
        self.size += messages.size() + messages.list.len() * size_of::<Place>();
        self.weight += messages.bytes.len() + messages.list.len() * OVERHEAD;
        self.batches.push((messages, timestamp));
    }

    /// The message that came last.
    pub fn last(&self) -> Option<Staged<'_>> {
        self.waiting.last().map(|&place| self.at(place))
    }

    fn at(&self, place: Place) -> Staged<'_> {
        let (messages, timestamp) = &self.batches[place.batch as usize];
        Staged { messages, message: &messages.list[place.message as usize], timestamp: *timestamp }
    }

    /// Gives out every message, or all but the last, and then the buffers that are done with.
    pub fn release(
        &mut self,
        but_last: bool,
        mut send: impl FnMut(Staged<'_>) -> Result<()>,
        done: impl FnMut(Messages),
    ) -> Result<()> {
        let last = self.waiting.pop_if(|_| but_last);
        self.waiting.sort_unstable();
        self.waiting.iter().try_for_each(|&place| send(self.at(place)))?;
        let kept = last.map(|last| self.batches.swap_remove(last.batch as usize));
        self.batches.drain(..).map(|(messages, _)| messages).for_each(done);
        self.batches.extend(kept);
        self.waiting.clear();
        self.waiting.extend(last.map(|last| Place { batch: 0, ..last }));
        (self.size, self.weight) = (0, 0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Position, RouteId, Span};

    /// Routes 0 and 1 share a topic. A message is told by its position's index.
    fn push(stage: &mut Stage, messages: &[(u32, i32, u32)]) {
        let message = |&(route, partition, index)| Message {
            route: RouteId(route),
            partition,
            position: Position { index, ..Position::default() },
            op: None,
            key: None,
            value: None,
            headers: Span::default(),
        };
        let list = messages.iter().map(message).collect();
        stage.push(Messages { list, ..Messages::default() }, 0, |message| message.route.0 / 2);
    }

    fn release(stage: &mut Stage, but_last: bool) -> Vec<u32> {
        let mut sent = Vec::new();
        let send = |staged: Staged<'_>| {
            sent.push(staged.message.position.index);
            Ok(())
        };
        stage.release(but_last, send, drop).unwrap();
        sent
    }

    #[test]
    fn a_partition_keeps_its_order_across_routes_batches_and_releases() {
        let mut stage = Stage::default();
        push(&mut stage, &[(2, 0, 1), (1, 0, 2), (0, 1, 3), (0, 0, 4)]);
        push(&mut stage, &[(1, 0, 5), (2, 0, 6), (1, 0, 7)]);
        assert_eq!(release(&mut stage, true), [2, 4, 5, 3, 1, 6]);
        assert_eq!(stage.last().map(|last| last.message.position.index), Some(7));
        assert_eq!(release(&mut stage, true), [0; 0]);
        push(&mut stage, &[(0, 1, 8), (0, 0, 9)]);
        assert_eq!(release(&mut stage, false), [7, 9, 8]);
        assert!(stage.last().is_none());
    }
}
