//! Partitions that are made from others: coarser, on fewer shards, or in whole lines.

use std::array::from_fn;
use std::cmp::Reverse;

use super::{Partition, cut_by_weights};

impl Partition {
    /// Other cuts, and the shard for each of their blocks.
    fn recut(&self, cuts: [Vec<i64>; 3], owner: impl Fn([usize; 3]) -> usize) -> Self {
        let [planes, rows, row] = cuts.each_ref().map(|cuts| cuts.len() - 1);
        let owners =
            (0..planes * rows * row).map(|n| owner([n / row / rows, n / row % rows, n % row]));
        Self::new(self.dims, cuts, owners.collect(), self.shards())
    }

    /// The lengths of the blocks along an axis.
    pub fn lengths(&self, axis: usize) -> impl Iterator<Item = i64> + Clone {
        self.cuts[axis].windows(2).map(|pair| pair[1] - pair[0])
    }

    /// Whether each point lies on the same shard and the same axes in both.
    pub fn is_cut_like(&self, other: &Self) -> bool {
        (&self.cuts, &self.owners, self.order) == (&other.cuts, &other.owners, other.order)
    }

    /// The same blocks with other lengths along one axis.
    pub fn with_lengths(&self, axis: usize, lengths: impl Iterator<Item = i64>) -> Self {
        let mut other = self.clone();
        other.cuts[axis].truncate(1);
        lengths.fold(0, |start, length| {
            other.cuts[axis].push(start + length);
            start + length
        });
        other.faces[axis] = false;
        other.hashed()
    }

    /// The same blocks on a coarser grid, where `parent(axis, position)` is the coarse position.
    /// A coarse point lies on the shard of the last of its fine points.
    pub fn coarsened(&self, parent: impl Fn(usize, i64) -> i64) -> Self {
        let cuts = from_fn(|axis| self.cuts[axis].iter().map(|&cut| parent(axis, cut)).collect());
        let coarse = self.recut(cuts, |block| self.owner(block));
        let loses = |shard| !self.box_of(shard).is_empty() && coarse.box_of(shard).is_empty();
        Self { halo_when_empty: (0..self.shards()).any(loses), ..coarse }.hashed()
    }

    /// Joins neighbouring blocks until they have `least` points on average, or are one.
    pub fn gathered(&self, least: u64) -> Self {
        let counts = self.counts();
        if self.owners.len() == 1 || self.whole().points() >= least * self.owners.len() as u64 {
            return self.clone();
        }
        let axis = (0..3).max_by_key(|&axis| counts[axis]).expect("three axes");
        let mut cuts = self.cuts.clone();
        let kept = (0..counts[axis]).step_by(2).chain([counts[axis]]);
        cuts[axis] = kept.map(|cut| self.cuts[axis][cut]).collect();
        let owner = |block: [usize; 3]| {
            let pair = self.lengths(axis).enumerate().skip(2 * block[axis]).take(2);
            self.owner(replaced(block, axis, longest(pair)))
        };
        self.recut(cuts, owner).gathered(least)
    }

    /// Blocks of whole lines along `axis`. The shards that shared some lines divide them among
    /// themselves, each in proportion to what it held.
    pub fn in_lines(&self, axis: usize) -> Self {
        let sharing = self.counts()[axis];
        if sharing == 1 {
            return self.clone();
        }
        let mut cuts = self.cuts.clone();
        cuts[axis] = vec![0, self.whole().hi[axis]];
        let others = self.axes().iter().copied().filter(|&other| other != axis);
        // The first that is long enough, which spares the contiguous axis.
        let room = |other: usize| self.lengths(other).max().unwrap_or(0).min(sharing as i64);
        let Some(other) = others.min_by_key(|&other| Reverse(room(other))) else {
            let largest = longest(self.lengths(axis).enumerate());
            return self.recut(cuts, |block| self.owner(replaced(block, axis, largest)));
        };
        let divide = |pair: &[i64]| {
            let (start, shares) = (pair[0], self.lengths(axis).map(|length| length as u64));
            cut_by_weights(pair[1] - start, shares).into_iter().skip(1).map(move |cut| start + cut)
        };
        cuts[other] = [0].into_iter().chain(self.cuts[other].windows(2).flat_map(divide)).collect();
        self.recut(cuts, |block| {
            let (before, share) = (block[other] / sharing, block[other] % sharing);
            self.owner(replaced(replaced(block, other, before), axis, share))
        })
    }

    /// The same blocks, stored with the contiguous axis and the one before it exchanged.
    pub fn transposed(&self) -> Self {
        let mut order = [0, 1, 2];
        order.swap(self.axes()[self.dims - 2], 2);
        let cuts = order.map(|axis| self.cuts[axis].clone());
        Self { order, ..self.recut(cuts, |block| self.owner(order.map(|axis| block[axis]))) }
            .hashed()
    }
}

fn replaced(mut block: [usize; 3], axis: usize, by: usize) -> [usize; 3] {
    block[axis] = by;
    block
}

/// The number of the first of the longest blocks.
fn longest(blocks: impl Iterator<Item = (usize, i64)>) -> usize {
    blocks.min_by_key(|&(_, length)| Reverse(length)).expect("an axis has a block").0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_by_three() -> Partition {
        Partition::new(2, [vec![0, 6, 12], vec![0, 1], vec![0, 10, 10, 30]], (0..6).collect(), 6)
    }

    #[test]
    fn lines_stay_among_the_shards_that_shared_them() {
        let rows = two_by_three().in_lines(2);
        assert_eq!(rows.cuts, [vec![0, 2, 2, 6, 8, 8, 12], vec![0, 1], vec![0, 30]]);
        assert_eq!(rows.owners, [0, 1, 2, 3, 4, 5]);
        let columns = two_by_three().in_lines(0);
        assert_eq!(columns.cuts[2], [0, 5, 10, 10, 10, 20, 30]);
        assert_eq!(columns.owners, [0, 3, 1, 4, 2, 5]);
    }

    #[test]
    fn small_grids_gather_step_by_step_on_shards_that_had_points() {
        let owners = |least| two_by_three().gathered(least).owners;
        assert_eq!(owners(60), [0, 1, 2, 3, 4, 5]);
        assert_eq!(owners(90), [0, 2, 3, 5]);
        assert_eq!(owners(1000), [2]);
    }
}
