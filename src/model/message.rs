//! Formatted messages on their way to Kafka, packed into one reused buffer.

use super::{Op, Position};

/// Stands for a pair of a topic and a table (or no table), which is what statistics are kept by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteId(pub u32);

/// What formatting has to know of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub id: RouteId,
    /// The remembered count, which is at least 1.
    pub partitions: i32,
    pub compacted: bool,
}

/// A range of `Messages::bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn len(self) -> usize {
        self.end - self.start
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub route: RouteId,
    pub partition: i32,
    pub position: Position,
    /// None for a message that reports no change of its own: a tombstone that follows a delete, or a notice.
    pub op: Option<Op>,
    pub key: Option<Span>,
    pub value: Option<Span>,
    /// A range of `Messages::headers`. The connector adds `cdc.publisher`, `cdc.position` and `cdc.checkpoint`.
    pub headers: Span,
}

#[derive(Clone, Debug, Default)]
pub struct Messages {
    pub list: Vec<Message>,
    /// Names and values.
    pub headers: Vec<(Span, Span)>,
    pub bytes: Vec<u8>,
}

impl Messages {
    /// In memory.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.list[..]) + size_of_val(&self.headers[..])
    }

    pub fn slice(&self, span: Span) -> &[u8] {
        &self.bytes[span.start..span.end]
    }

    /// The bytes written since `bytes` had the length `start`.
    pub fn span_from(&self, start: usize) -> Span {
        Span { start, end: self.bytes.len() }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Span {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.span_from(start)
    }

    pub fn headers_of(&self, message: &Message) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.headers[message.headers.start..message.headers.end]
            .iter()
            .map(|&(name, value)| (self.slice(name), self.slice(value)))
    }
}
