//! What is known of one key from one message or one row, as bytes that sort by table, key and order of publishing.

use bytes::{Buf, BufMut};

use super::fields::Field;
use crate::model::{Lsn, Position};

/// Where a message stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The highest so far in its partition, so that a partition keeps its order whatever its headers say.
    pub position: Position,
    /// Which of the table's topics.
    pub topic: u8,
    pub partition: i32,
    pub offset: i64,
    /// It was published after the check began.
    pub recent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// A message sets these fields. An update leaves its absent ones as they were.
    Set {
        at: Place,
        is_update: bool,
        fields: Vec<Field>,
    },
    Deleted {
        at: Place,
    },
    /// The table has this row, under this `RowKey` in JSON.
    Stored {
        source_key: Vec<u8>,
        fields: Vec<Field>,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub table: u32,
    /// A JSON array of the key's values.
    pub key: Vec<u8>,
    pub fact: Fact,
}

const MESSAGE: u8 = 0;
const STORED: u8 = 1;

impl Entry {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_u32(self.table);
        put_bytes(&self.key, out);
        let fields = match &self.fact {
            Fact::Deleted { at } => return put_place(at, out),
            Fact::Set { at, is_update, fields } => {
                put_place(at, out);
                out.put_u8((*is_update).into());
                fields
            }
            Fact::Stored { source_key, fields } => {
                out.put_u8(STORED);
                put_bytes(source_key, out);
                fields
            }
        };
        for field in fields {
            out.put_u64(field.name);
            out.put_u64(field.value);
        }
    }

    /// The bytes are those that `write` gave.
    pub fn read(mut bytes: &[u8]) -> Self {
        let from = &mut bytes;
        let (table, key) = (from.get_u32(), get_bytes(from));
        let fact = match (from.get_u8() == MESSAGE).then(|| get_place(from)) {
            None => Fact::Stored { source_key: get_bytes(from), fields: get_fields(from) },
            Some(at) if from.is_empty() => Fact::Deleted { at },
            Some(at) => Fact::Set { at, is_update: from.get_u8() != 0, fields: get_fields(from) },
        };
        Self { table, key, fact }
    }
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

fn get_bytes(from: &mut &[u8]) -> Vec<u8> {
    let length = from.get_u32() as usize;
    from.copy_to_bytes(length).into()
}

fn put_place(&Place { position, topic, partition, offset, recent }: &Place, out: &mut Vec<u8>) {
    out.put_u8(MESSAGE);
    out.put_u16(position.epoch);
    out.put_u64(position.commit.0);
    out.put_u64(position.change.0);
    out.put_u32(position.index);
    out.put_u16(position.part);
    out.put_u8(topic);
    out.put_i32(partition);
    out.put_i64(offset);
    out.put_u8(recent.into());
}

fn get_place(from: &mut &[u8]) -> Place {
    Place {
        position: Position {
            epoch: from.get_u16(),
            commit: Lsn(from.get_u64()),
            change: Lsn(from.get_u64()),
            index: from.get_u32(),
            part: from.get_u16(),
        },
        topic: from.get_u8(),
        partition: from.get_i32(),
        offset: from.get_i64(),
        recent: from.get_u8() != 0,
    }
}

fn get_fields(from: &[u8]) -> Vec<Field> {
    from.chunks_exact(16).map(|mut field| Field { name: field.get_u64(), value: field.get_u64() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keys_entries_sort_in_the_order_of_publishing_with_its_row_last_and_read_back() {
        let at = |commit, offset| Place {
            position: Position { commit: Lsn(commit), ..Position::default() },
            offset,
            ..Place::default()
        };
        let fields = || vec![Field { name: 7, value: 9 }];
        let entries = [
            Fact::Set { at: at(255, 300), is_update: true, fields: fields() },
            Fact::Deleted { at: at(256, 255) },
            Fact::Set { at: Place { recent: true, ..at(256, 256) }, is_update: false, fields: Vec::new() },
            Fact::Stored { source_key: b"k".into(), fields: fields() },
        ]
        .map(|fact| Entry { table: 1, key: b"[1]".into(), fact });
        let written = entries.each_ref().map(|entry| {
            let mut bytes = Vec::new();
            entry.write(&mut bytes);
            bytes
        });
        assert!(written.is_sorted());
        assert_eq!(written.map(|bytes| Entry::read(&bytes)), entries);
    }
}
