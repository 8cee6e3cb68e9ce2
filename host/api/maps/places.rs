//! The points of a layout, counted shard by shard.

use std::ops::Range;

use crate::engine::store::Partition;

/// Gives each point a *place*: its number in C order within its shard, after all points of the shards
/// before. On one axis that is the point's global index.
pub(crate) struct Places<'a> {
    partition: &'a Partition,
    /// The first place of each shard, and then their number.
    cuts: Vec<u64>,
    is_plain: bool,
}

impl<'a> Places<'a> {
    pub fn of(partition: &'a Partition) -> Self {
        let mut cuts = vec![0];
        partition.points().for_each(|count| cuts.push(cuts[cuts.len() - 1] + count));
        Self { partition, cuts, is_plain: partition.dims == 1 && partition.owners.is_sorted() }
    }

    /// Whether each place is the global index.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    pub fn on(&self, shard: usize) -> Range<u64> {
        self.on_all(shard..shard + 1)
    }

    pub fn on_all(&self, shards: Range<usize>) -> Range<u64> {
        self.cuts[shards.start]..self.cuts[shards.end]
    }

    #[inline]
    pub fn shard_of(&self, place: u64) -> usize {
        self.cuts.partition_point(|&cut| cut <= place) - 1
    }

    /// That of the point with this index in C order.
    #[inline]
    pub fn place(&self, global: u64) -> u64 {
        if self.is_plain {
            return global;
        }
        let position = unravel(global as i64, self.partition.whole().hi);
        let block = [0, 1, 2].map(|axis| self.partition.block_at(axis, position[axis]));
        let shard = self.partition.owner(block);
        let own = self.partition.box_of(shard);
        self.cuts[shard] + ravel([0, 1, 2].map(|axis| position[axis] - own.lo[axis]), own.extents())
    }

    #[inline]
    pub fn global(&self, place: u64) -> u64 {
        if self.is_plain {
            return place;
        }
        let shard = self.shard_of(place);
        let own = self.partition.box_of(shard);
        let within = unravel((place - self.cuts[shard]) as i64, own.extents());
        ravel([0, 1, 2].map(|axis| own.lo[axis] + within[axis]), self.partition.whole().hi)
    }
}

fn ravel([i, j, k]: [i64; 3], [_, rows, row]: [i64; 3]) -> u64 {
    ((i * rows + j) * row + k) as u64
}

fn unravel(index: i64, [_, rows, row]: [i64; 3]) -> [i64; 3] {
    [index / row / rows, index / row % rows, index % row]
}
