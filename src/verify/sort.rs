//! Sorts any number of byte strings in bounded memory, through temporary files that have no name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;

use crate::error::{Error, Result};

/// So many files of one size are merged into one, which bounds the files that are open.
const FAN_IN: usize = 32;

pub struct Sorter {
    memory: usize,
    bytes: Vec<u8>,
    items: Vec<Range<usize>>,
    /// Sorted files, by how often their contents have been merged.
    levels: Vec<Vec<File>>,
}

/// The items, rising.
pub struct Sorted {
    files: Vec<BufReader<File>>,
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
}

impl Sorter {
    pub fn new(memory: usize) -> Self {
        Self { memory, bytes: Vec::new(), items: Vec::new(), levels: Vec::new() }
    }

    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.items.push(start..self.bytes.len());
        if self.bytes.len() + size_of_val(&self.items[..]) >= self.memory {
            self.spill().map_err(no_room)
        } else {
            Ok(())
        }
    }

    pub fn sorted(mut self) -> Result<Sorted> {
        self.spill().and_then(|()| Sorted::of(self.levels.into_iter().flatten())).map_err(no_room)
    }

    fn spill(&mut self) -> io::Result<()> {
        self.items.sort_unstable_by_key(|item| &self.bytes[item.clone()]);
        let mut file = store(self.items.drain(..).map(|item| Ok(&self.bytes[item])))?;
        self.bytes.clear();
        for level in &mut self.levels {
            level.push(file);
            if level.len() < FAN_IN {
                return Ok(());
            }
            let mut merged = Sorted::of(level.drain(..))?;
            file = store(std::iter::from_fn(|| merged.pop().transpose()))?;
        }
        self.levels.push(vec![file]);
        Ok(())
    }
}

fn store(items: impl Iterator<Item = io::Result<impl AsRef<[u8]>>>) -> io::Result<File> {
    let mut out = BufWriter::new(tempfile::tempfile()?);
    for item in items {
        let item = item?;
        out.write_all(&u32::try_from(item.as_ref().len()).map_err(io::Error::other)?.to_le_bytes())?;
        out.write_all(item.as_ref())?;
    }
    let mut file = out.into_inner()?;
    file.rewind().map(|()| file)
}

impl Sorted {
    fn of(files: impl Iterator<Item = File>) -> io::Result<Self> {
        let mut sorted = Self { files: files.map(BufReader::new).collect(), heads: BinaryHeap::new() };
        (0..sorted.files.len()).try_for_each(|file| sorted.refill(file)).map(|()| sorted)
    }

    fn refill(&mut self, place: usize) -> io::Result<()> {
        let (file, mut length) = (&mut self.files[place], [0; 4]);
        if !file.fill_buf()?.is_empty() {
            file.read_exact(&mut length)?;
            let mut item = vec![0; u32::from_le_bytes(length) as usize];
            file.read_exact(&mut item)?;
            self.heads.push(Reverse((item, place)));
        }
        Ok(())
    }

    fn pop(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(Reverse((item, file))) = self.heads.pop() else { return Ok(None) };
        self.refill(file).map(|()| Some(item))
    }
}

impl Iterator for Sorted {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.pop().map_err(no_room).transpose()
    }
}

fn no_room(error: io::Error) -> Error {
    Error::stop(
        format!("cannot keep a temporary file in {}: {error}", std::env::temp_dir().display()),
        "set TMPDIR to a folder with room",
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(12))]

        #[test]
        fn items_come_back_in_order_however_little_memory_there_is(
            mut items in prop::collection::vec(prop::collection::vec(0..3_u8, 0..5), 0..1500),
            memory in prop_oneof![Just(1_usize), 1..200_usize, Just(1 << 20)],
        ) {
            let mut sorter = Sorter::new(memory);
            for item in &items {
                sorter.push(|out| out.extend(item)).unwrap();
                prop_assert!(sorter.bytes.len() < memory && sorter.levels.iter().all(|level| level.len() < FAN_IN));
            }
            items.sort();
            prop_assert_eq!(sorter.sorted().unwrap().collect::<Result<Vec<_>>>().unwrap(), items);
        }
    }
}
