//! Keeps records on the local disk until their files are written, so that memory holds for any number of open files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::local::local_error;
use crate::error::Result;

pub struct Spool {
    folder: PathBuf,
    /// It has no name, so a crash leaves nothing behind.
    file: Option<File>,
    end: u64,
    streams: Vec<Stream>,
    /// What the streams' tails take.
    buffered: usize,
    memory: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(u32);

/// Records, each behind its length. The first are in the file, and the others in `tail`.
#[derive(Default)]
struct Stream {
    /// Where each begins in the stream, and in the file. No record spans two.
    extents: Vec<(u64, u64)>,
    spilled: u64,
    tail: Vec<u8>,
}

impl Spool {
    pub fn new(folder: PathBuf, memory: usize) -> Self {
        Self { folder, file: None, end: 0, streams: Vec::new(), buffered: 0, memory }
    }

    pub fn size(&self) -> u64 {
        self.end + self.buffered as u64
    }

    pub fn open(&mut self) -> StreamId {
        self.streams.push(Stream::default());
        StreamId(self.streams.len() as u32 - 1)
    }

    /// Returns where `get` finds it.
    #[inline]
    pub fn append(&mut self, id: StreamId, record: &[u8]) -> Result<u64> {
        let stream = &mut self.streams[id.0 as usize];
        let (offset, capacity) = (stream.spilled + stream.tail.len() as u64, stream.tail.capacity());
        stream.tail.extend_from_slice(&(record.len() as u32).to_le_bytes());
        stream.tail.extend_from_slice(record);
        self.buffered += stream.tail.capacity() - capacity;
        if self.buffered > self.memory {
            self.spill().map_err(|error| local_error(&self.folder, &error))?;
        }
        Ok(offset)
    }

    #[cold]
    fn spill(&mut self) -> std::io::Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok)?;
        let file = self.file.insert(file);
        for stream in self.streams.iter_mut().filter(|stream| !stream.tail.is_empty()) {
            let tail = std::mem::take(&mut stream.tail);
            file.write_all_at(&tail, self.end)?;
            stream.extents.push((stream.spilled, self.end));
            (stream.spilled, self.end) = (stream.spilled + tail.len() as u64, self.end + tail.len() as u64);
        }
        self.buffered = 0;
        Ok(())
    }

    fn read(&self, at: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let file = self.file.as_ref().expect("there are extents");
        file.read_exact_at(&mut bytes, at).map(|()| bytes).map_err(|error| local_error(&self.folder, &error))
    }

    pub fn get(&self, id: StreamId, offset: u64) -> Result<Vec<u8>> {
        let stream = &self.streams[id.0 as usize];
        if let Some(start) = offset.checked_sub(stream.spilled) {
            return Ok(records(&stream.tail[start as usize..]).next().expect("`append` gave the offset").into());
        }
        let (start, in_file) = stream.extents[stream.extents.partition_point(|(start, _)| *start <= offset) - 1];
        let at = in_file + offset - start;
        let length = u32::from_le_bytes(self.read(at, 4)?.try_into().expect("four were read"));
        self.read(at + 4, length as usize)
    }

    pub fn each(&self, id: StreamId, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let stream = &self.streams[id.0 as usize];
        let ends = stream.extents.iter().skip(1).map(|(start, _)| *start).chain([stream.spilled]);
        for (&(start, in_file), end) in stream.extents.iter().zip(ends) {
            records(&self.read(in_file, (end - start) as usize)?).try_for_each(&mut visit)?;
        }
        records(&stream.tail).try_for_each(visit)
    }

    /// Takes it out of its workspace, so that it can be read while that is changed. It must be put back.
    pub fn lend(&mut self) -> Self {
        std::mem::replace(self, Self::new(PathBuf::new(), 0))
    }

    /// To be called when no stream is in use.
    pub fn clear(&mut self) {
        (self.file, self.end, self.streams, self.buffered) = (None, 0, Vec::new(), 0);
    }
}

fn records(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    super::record::slots(bytes).filter_map(super::record::Slot::value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_that_take_turns_keep_their_records_through_spills() {
        let mut spool = Spool::new(std::env::temp_dir(), 200);
        let streams = [(); 3].map(|()| spool.open());
        let record = |number: usize| vec![number as u8; number % 40];
        let offsets: Vec<_> =
            (0..100).map(|number| spool.append(streams[number % 3], &record(number)).unwrap()).collect();
        assert!(spool.buffered <= 200 && spool.end > 0);
        (0..100)
            .for_each(|number| assert_eq!(spool.get(streams[number % 3], offsets[number]).unwrap(), record(number)));
        let mut all = Vec::new();
        let keep = |record: &[u8]| {
            all.push(record.to_vec());
            Ok(())
        };
        spool.each(streams[1], keep).unwrap();
        assert_eq!(all, Vec::from_iter((1..100).step_by(3).map(record)));
    }
}
