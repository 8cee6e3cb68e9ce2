//! The columns that a shard reads from others, and the messages that bring them.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::backend::comm::Call;
use crate::engine::store::{Machine, Message, Partition};
use crate::error::Result;

/// A shard's numbers for global columns: its own points first, then its ghosts in ascending order.
pub(super) struct Numbering {
    own: Range<u64>,
    /// Runs of ghosts that do not touch, each with the number of its first.
    runs: Vec<(Range<u64>, u64)>,
}

impl Numbering {
    /// `ghosts` ascend by their starts, and may overlap.
    pub fn new(own: Range<u64>, ghosts: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut numbering = Self { own, runs: Vec::new() };
        for range in ghosts {
            let next = numbering.len();
            match numbering.runs.last_mut() {
                Some((run, _)) if range.start <= run.end => run.end = run.end.max(range.end),
                _ => numbering.runs.push((range, next)),
            }
        }
        numbering
    }

    /// The own points and the ghosts.
    pub fn len(&self) -> u64 {
        let after = |(run, first): &(Range<u64>, u64)| first + run.end - run.start;
        self.runs.last().map_or(self.own.end - self.own.start, after)
    }

    pub fn ghosts(&self) -> u64 {
        self.len() - (self.own.end - self.own.start)
    }

    /// # Panics
    /// If the column is neither the shard's own nor a ghost.
    #[inline]
    pub fn local(&self, column: u64) -> u32 {
        if self.own.contains(&column) {
            return (column - self.own.start) as u32;
        }
        let run = self.runs.get(self.runs.partition_point(|it| it.0.end <= column));
        let (run, first) = run.filter(|it| it.0.start <= column).expect(super::format::CHANGED);
        (first + column - run.start) as u32
    }

    pub fn global(&self, column: u32) -> u64 {
        let column = u64::from(column);
        match self.runs.partition_point(|it| it.1 <= column).checked_sub(1) {
            Some(run) => self.runs[run].0.start + column - self.runs[run].1,
            None => self.own.start + column,
        }
    }
}

/// Who sends what to whom, as far as this rank takes part.
pub(super) struct Traffic {
    pub messages: Vec<Message>,
    /// For each of this rank's shards, the points that it sends, in the order of its messages.
    pub exported: Vec<Vec<u32>>,
}

impl Traffic {
    /// Tells each owner which of its points this rank's shards read. All ranks call it together.
    pub fn agree(
        machine: &Machine,
        call: Call,
        partition: &Partition,
        numberings: &[Numbering],
    ) -> Result<Self> {
        let mut points = BTreeMap::<_, u64>::new();
        let mut wishes = vec![Vec::new(); machine.comm.size()];
        for (to, numbering) in machine.local.clone().zip(numberings) {
            for Range { mut start, end } in numbering.runs.iter().map(|it| it.0.clone()) {
                while start < end {
                    let (from, rows) = owner_of(partition, start);
                    let len = end.min(rows.end) - start;
                    wishes[machine.shards[from].rank].extend([to as u64, start, len]);
                    *points.entry((from, to)).or_default() += len;
                    start += len;
                }
            }
        }
        let mut exported = vec![Vec::new(); numberings.len()];
        // Ranks hold the shards in order, so the wishes arrive sorted by their receiver.
        for wishes in machine.comm.all_to_all(call, wishes)? {
            for &[to, start, len] in wishes.as_chunks().0 {
                let (from, rows) = owner_of(partition, start);
                let wanted = (start..start + len).map(|point| (point - rows.start) as u32);
                exported[from - machine.local.start].extend(wanted);
                if !machine.local.contains(&(to as usize)) {
                    *points.entry((from, to as usize)).or_default() += len;
                }
            }
        }
        let message = |((from, to), points)| Message { from, to, points: points as usize };
        Ok(Self { messages: points.into_iter().map(message).collect(), exported })
    }
}

/// The rows of a shard.
pub(super) fn rows_of(partition: &Partition, shard: usize) -> Range<u64> {
    partition.cuts[2][shard] as u64..partition.cuts[2][shard + 1] as u64
}

/// The shard that holds a row, and all its rows.
pub(crate) fn owner_of(partition: &Partition, row: u64) -> (usize, Range<u64>) {
    let shard = partition.block_at(2, row as i64);
    (shard, rows_of(partition, shard))
}
