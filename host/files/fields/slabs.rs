//! A file that the ranks write together, in whole, aligned slabs from a few writers.
//!
//! Linux's NFS client writes back whole pages, so two hosts that write parts of one page undo each
//! other's bytes. Here the file is sized first, the ranks send their points to the writer of each
//! slab, and that one writes it once.

use std::ops::Range;
use std::path::Path;

use super::values::Values;
use crate::backend::comm::{Call, Comm};
use crate::backend::disk::atomic::{Draft, Pending};
use crate::engine::store::{Cuboid, Machine};
use crate::error::Result;
use crate::files::array::Region;
use crate::files::frame::Frame;

/// A multiple of every page size, and of the usual blocks and stripes of network file systems.
const SLAB: u64 = 4 << 20;
/// Each host has one writer, as far as that stays within these numbers.
const FEWEST_WRITERS: usize = 4;
const MOST_WRITERS: usize = 32;

/// A file in the making, which vanishes unless it is committed. All ranks make each call together.
pub(crate) struct SharedFile<'a> {
    machine: &'a Machine,
    call: Call,
    path: &'a Path,
    len: u64,
    draft: Draft,
    /// Rank 0 has it.
    pub pending: Option<Pending>,
}

impl<'a> SharedFile<'a> {
    /// Fails unless every rank can write the file, however few a small one needs.
    pub fn create(machine: &'a Machine, call: Call, path: &'a Path, len: u64) -> Result<Self> {
        let comm = &machine.comm;
        let pending = comm.on_first_rank(call, "writing", path, || Pending::create(path, len))?;
        let name = comm.share(call, pending.as_ref().map(Pending::draft_name))?;
        let draft = comm.on_file(call, "writing", path, || {
            let draft = Draft::open(path, &name);
            pending.iter().try_for_each(Pending::require_intact).and(draft)
        })?;
        Ok(Self { machine, call, path, len, draft, pending })
    }

    /// Writes a whole file: the `fields` in their `frame`.
    pub(super) fn save(
        machine: &Machine,
        call: Call,
        path: &Path,
        frame: &Frame,
        fields: Vec<Values>,
    ) -> Result<()> {
        let mut len = 0;
        let mut texts = Vec::new();
        let mut placed = Vec::new();
        for (head, values) in frame.heads.iter().zip(fields) {
            texts.push((len, head));
            let start = len + head.len() as u64;
            len = start + values.bytes();
            placed.push((start, values));
        }
        texts.push((len, &frame.tail));
        len += frame.tail.len() as u64;
        let file = SharedFile::create(machine, call, path, len)?;
        file.gather(&Vec::from_iter(Self::slabs_of(0..len)), &placed, |slab| {
            texts.iter().for_each(|(offset, bytes)| slab.put(*offset, bytes));
            file.write(slab)
        })?;
        file.commit()
    }

    /// The numbers of the slabs that hold any of these bytes.
    pub(super) fn slabs_of(bytes: Range<u64>) -> Range<u64> {
        bytes.start / SLAB..bytes.end.div_ceil(SLAB)
    }

    /// Gathers the `fields`, each of which starts at an offset, into the slabs of these numbers.
    /// `finish` gets each slab on its writer.
    pub(super) fn gather(
        &self,
        numbers: &[u64],
        fields: &[(u64, Values)],
        mut finish: impl FnMut(&mut Slab) -> Result<()>,
    ) -> Result<()> {
        let comm = &self.machine.comm;
        fields.iter().try_for_each(|(_, values)| (values.prepare)(self.call))?;
        let writers = writers(comm);
        // Each writer has a stretch of the file, so different ranks serve them at one time.
        let rounds = numbers.len().div_ceil(writers.len());
        let mut slab = Slab { offset: 0, bytes: Vec::new() };
        for round in 0..rounds {
            let mut outcome = Ok(());
            let mut has_slab = false;
            for (&number, &writer) in numbers[round..].iter().step_by(rounds).zip(&writers) {
                let bytes = number * SLAB..self.len.min((number + 1) * SLAB);
                let boxes = boxes_within(fields, &bytes);
                let read = if writer == comm.rank() {
                    has_slab = true;
                    slab.offset = bytes.start;
                    slab.bytes.resize((bytes.end - bytes.start) as usize, 0);
                    self.collect(&boxes, &mut slab)?
                } else {
                    self.contribute(&boxes, writer)?
                };
                outcome = outcome.and(read);
            }
            // Meeting after each round keeps a rank without work from waiting for the whole file.
            comm.on_file(self.call, "writing", self.path, || {
                outcome.and_then(|()| if has_slab { finish(&mut slab) } else { Ok(()) })
            })?;
        }
        Ok(())
    }

    /// For the `finish` of [`gather`](Self::gather).
    pub(super) fn write(&self, slab: &Slab) -> Result<()> {
        self.draft.write_at(slab.offset, &slab.bytes)
    }

    /// Puts the file in place, once every slab has been written.
    pub(super) fn commit(self) -> Result<()> {
        let Self { machine: Machine { comm, .. }, call, path, draft, pending, .. } = self;
        let must_flush = pending.is_none() && writers(comm).contains(&comm.rank());
        comm.on_file(
            call,
            "writing",
            path,
            move || if must_flush { draft.flush() } else { Ok(()) },
        )?;
        comm.on_file(call, "writing", path, || pending.map_or(Ok(()), Pending::commit))
    }

    /// Sends this rank's points. The inner error is its own, and the message is sent all the same.
    fn contribute(&self, boxes: &[Part], writer: usize) -> Result<Result<()>> {
        let own = self.machine.local.clone();
        let len = boxes.iter().flat_map(|part| own.clone().map(|shard| part.bytes_on(shard))).sum();
        if len == 0 {
            return Ok(Ok(()));
        }
        let mut message = Vec::with_capacity(len);
        let read = boxes.iter().try_for_each(|part| {
            (part.values.read)(&part.within, &mut |_, bytes| {
                message.extend_from_slice(bytes);
                Ok(())
            })
        });
        message.resize(len, 0);
        self.machine.comm.hand_to(self.call, writer, message).map(|()| read)
    }

    /// Fills a slab with the points of all ranks. The inner error is this rank's own.
    fn collect(&self, boxes: &[Part], slab: &mut Slab) -> Result<Result<()>> {
        let Machine { comm, shards, local, .. } = self.machine;
        let others = || (0..shards.len()).filter(|shard| !local.contains(shard));
        let mut lengths = vec![0; comm.size()];
        for shard in others() {
            lengths[shards[shard].rank] +=
                boxes.iter().map(|part| part.bytes_on(shard)).sum::<usize>();
        }
        let messages = comm.take_from(self.call, &lengths)?;
        let mut unread = Vec::from_iter(messages.iter().map(Vec::as_slice));
        for part in boxes {
            for shard in others() {
                let bytes = unread[shards[shard].rank].split_off(..part.bytes_on(shard));
                part.place(part.on(shard), bytes.expect("the lengths add up"), slab);
            }
        }
        Ok(boxes.iter().try_for_each(|part| {
            (part.values.read)(&part.within, &mut |piece, bytes| {
                part.place(piece, bytes, slab);
                Ok(())
            })
        }))
    }
}

/// The first rank of each host comes before the second of any.
fn writers(comm: &Comm) -> Vec<usize> {
    let node_ranks = comm.node_ranks();
    let hosts = node_ranks.iter().filter(|&&position| position == 0).count();
    let mut ranks = Vec::from_iter(0..comm.size());
    ranks.sort_by_key(|&rank| node_ranks[rank]);
    ranks.truncate(hosts.clamp(FEWEST_WRITERS, MOST_WRITERS));
    ranks.sort();
    ranks
}

/// The bytes of a file from `offset` on.
pub(super) struct Slab {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Slab {
    pub fn number(&self) -> u64 {
        self.offset / SLAB
    }

    /// The part of the file's `bytes` that lies in this slab, as its offset and its indices.
    pub fn overlap(&self, bytes: Range<u64>) -> Option<(u64, Range<usize>)> {
        let start = bytes.start.max(self.offset);
        let end = bytes.end.min(self.offset + self.bytes.len() as u64);
        let index = |at: u64| (at - self.offset) as usize;
        (start < end).then(|| (start, index(start)..index(end)))
    }

    /// Takes in as much as it holds of the `bytes` at `offset` in the file.
    pub fn put(&mut self, offset: u64, bytes: &[u8]) {
        if let Some((start, indices)) = self.overlap(offset..offset + bytes.len() as u64) {
            let bytes = &bytes[(start - offset) as usize..][..indices.len()];
            self.bytes[indices].copy_from_slice(bytes);
        }
    }
}

/// A box of a field whose values start at `offset`.
struct Part<'a> {
    offset: u64,
    values: &'a Values<'a>,
    within: Cuboid,
}

impl Part<'_> {
    fn on(&self, shard: usize) -> Cuboid {
        self.values.partition.box_of(shard).intersect(&self.within)
    }

    fn bytes_on(&self, shard: usize) -> usize {
        (self.on(shard).points() * self.values.width) as usize
    }

    fn place(&self, piece: Cuboid, mut bytes: &[u8], slab: &mut Slab) {
        let unsigned = |numbers: [i64; 3]| numbers.map(|number| number as u64);
        let region = Region {
            shape: unsigned(self.values.partition.whole().hi),
            start: unsigned(piece.lo),
            extent: unsigned(piece.extents()),
        };
        let width = self.values.width;
        for (first, len) in region.runs(usize::MAX) {
            let run = bytes.split_off(..len * width as usize).expect("one value a point");
            slab.put(self.offset + first * width, run);
        }
    }
}

/// The points that have any of the file's `bytes`. One on the border goes to both slabs.
fn boxes_within<'a>(fields: &'a [(u64, Values<'a>)], bytes: &Range<u64>) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    for &(offset, ref values) in fields {
        let [start, end] =
            [bytes.start, bytes.end].map(|at| at.saturating_sub(offset).min(values.bytes()));
        let points = (start / values.width) as i64..end.div_ceil(values.width) as i64;
        let boxes = boxes_of(values.partition.whole().hi, points);
        parts.extend(boxes.into_iter().map(|within| Part { offset, values, within }));
    }
    parts
}

/// At most five boxes that hold these positions of an array in C order: part of a row, rows, planes,
/// rows, and part of a row.
fn boxes_of([_, rows, row]: [i64; 3], mut points: Range<i64>) -> Vec<Cuboid> {
    let plane = rows * row;
    let mut boxes = Vec::new();
    while !points.is_empty() {
        let left = points.end - points.start;
        let lo @ [i, j, k] = [points.start / plane, points.start / row % rows, points.start % row];
        let hi = if k > 0 || left < row {
            [i + 1, j + 1, row.min(k + left)]
        } else if j > 0 || left < plane {
            [i + 1, rows.min(j + left / row), row]
        } else {
            [i + left / plane, rows, row]
        };
        boxes.push(Cuboid { lo, hi });
        points.start += Cuboid { lo, hi }.points() as i64;
    }
    boxes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_boxes_hold_any_run_of_points_in_order() {
        for (start, end) in (0..=60).flat_map(|start| (start..=60).map(move |end| (start, end))) {
            let boxes = boxes_of([5, 3, 4], start..end);
            let points = boxes.iter().flat_map(|part| {
                part.rows().flat_map(|[i, j, k]| (k..part.hi[2]).map(move |k| 12 * i + 4 * j + k))
            });
            assert!(boxes.len() <= 5 && points.eq(start..end), "{start}..{end}");
        }
    }
}
