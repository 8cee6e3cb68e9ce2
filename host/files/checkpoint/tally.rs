//! The CRC-32 of an array, put together from pieces in any order.
//!
//! A CRC is linear: that of the whole is the XOR, over the pieces, of each piece's CRC shifted past
//! the bytes that follow it in the whole.

use std::collections::BTreeMap;

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

/// What one process has written or read of each array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tally(BTreeMap<String, Share>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Share {
    crc: u32,
    bytes: u64,
}

/// The CRC of pieces in ascending order, shifted to the end of the last.
#[derive(Default)]
pub(super) struct Pieces {
    share: Share,
    end: u64,
}

impl Pieces {
    pub(super) fn add(&mut self, offset: u64, bytes: &[u8]) {
        let end = offset + bytes.len() as u64;
        self.share.crc = shifted(self.share.crc, end - self.end) ^ crc32fast::hash(bytes);
        self.share.bytes += bytes.len() as u64;
        self.end = end;
    }
}

impl Tally {
    /// Counts pieces of the array `name`, whose values take `total` bytes.
    pub(super) fn add(&mut self, name: &str, total: u64, pieces: Pieces) {
        let share = self.0.entry(name.into()).or_default();
        share.crc ^= shifted(pieces.share.crc, total - pieces.end);
        share.bytes += pieces.share.bytes;
    }

    /// The same for one piece, which starts at `offset` among the values.
    pub(crate) fn add_run(&mut self, name: &str, total: u64, offset: u64, bytes: &[u8]) {
        let mut pieces = Pieces::default();
        pieces.add(offset, bytes);
        self.add(name, total, pieces);
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }
}

/// The CRC of `head` and the `total` bytes of the array `name`, if the tallies cover as many.
pub(super) fn combined(
    tallies: &[Tally],
    name: &str,
    head: &[u8],
    total: u64,
) -> Result<u32, String> {
    let (mut crc, mut bytes) = (shifted(crc32fast::hash(head), total), 0);
    for share in tallies.iter().filter_map(|tally| tally.0.get(name)) {
        crc ^= share.crc;
        bytes += share.bytes;
    }
    if bytes != total {
        return Err(format!("the regions of `{name}` cover {bytes} bytes of {total}"));
    }
    Ok(crc)
}

fn shifted(crc: u32, bytes: u64) -> u32 {
    let mut hasher = Hasher::new_with_initial(crc);
    hasher.combine(&Hasher::new_with_initial_len(0, bytes));
    hasher.finalize()
}
