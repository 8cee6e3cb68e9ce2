//! The bytes of one member of an archive, stored or deflated, in bounded memory.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::bufread::DeflateDecoder;

use crate::backend::comm::note_progress;

/// Where a member lies, and the length and checksum of its content.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub start: u64,
    pub len: u64,
    pub crc: u32,
    pub is_deflated: bool,
}

/// A file from an offset on. It leaves the file's own position alone.
struct Tail {
    file: Arc<File>,
    offset: u64,
}

impl Read for Tail {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        note_progress();
        Ok(count)
    }
}

enum Stream {
    Stored(BufReader<Tail>),
    Deflated(DeflateDecoder<BufReader<Tail>>),
}

/// Reads a member's content from any position. A step back in a deflated one starts it again.
pub(super) struct MemberReader {
    file: Arc<File>,
    extent: Extent,
    stream: Stream,
    position: u64,
}

impl MemberReader {
    pub fn new(file: &Arc<File>, extent: Extent) -> Self {
        let tail = BufReader::new(Tail { file: file.clone(), offset: extent.start });
        let stream = match extent.is_deflated {
            true => Stream::Deflated(DeflateDecoder::new(tail)),
            false => Stream::Stored(tail),
        };
        Self { file: file.clone(), extent, stream, position: 0 }
    }

    pub fn move_to(&mut self, position: u64) -> io::Result<()> {
        if position < self.position {
            *self = Self::new(&self.file, self.extent);
        }
        let gap = position - self.position;
        match &mut self.stream {
            Stream::Stored(reader) => {
                let buffered = gap.min(reader.buffer().len() as u64);
                io::BufRead::consume(reader, buffered as usize);
                reader.get_mut().offset += gap - buffered;
            }
            Stream::Deflated(decoder) => _ = io::copy(&mut decoder.take(gap), &mut io::sink())?,
        }
        self.position = position;
        Ok(())
    }
}

impl Read for MemberReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.extent.len.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let count = match &mut self.stream {
            Stream::Stored(reader) => reader.read(&mut buffer[..room]),
            Stream::Deflated(decoder) => decoder.read(&mut buffer[..room]),
        }?;
        self.position += count as u64;
        Ok(count)
    }
}
