//! How an index space is cut into blocks, and which shard holds each.

use std::array::from_fn;
use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::Cuboid;

/// The internal axes that stand for those of a layout with `dims` dimensions.
///
/// There are always three. The last is contiguous in memory, and a GPU thread walks the first.
pub(crate) fn axes_of(dims: usize) -> &'static [usize] {
    [&[2][..], &[0, 2], &[0, 1, 2]][dims - 1]
}

/// A tensor product of cuts. A shard holds at most one block.
#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub dims: usize,
    /// For each axis, where each block starts, and then the extent.
    pub cuts: [Vec<i64>; 3],
    /// The shard of each block, in C order.
    pub owners: Vec<usize>,
    /// The axes along which the points are faces, with one on each wall.
    pub faces: [bool; 3],
    /// Whether an empty block gets a halo too, since a kernel on a finer grid reads around it.
    pub halo_when_empty: bool,
    /// Where each of the program's axes lies, which differs in a transposed copy.
    pub order: [usize; 3],
    pub(super) hash: u64,
    pub(super) blocks: Vec<Option<[usize; 3]>>,
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Partition {
    pub fn new(dims: usize, cuts: [Vec<i64>; 3], owners: Vec<usize>, shards: usize) -> Self {
        let [_, rows, row] = cuts.each_ref().map(|cuts| cuts.len() - 1);
        let mut blocks = vec![None; shards];
        for (block, &shard) in owners.iter().enumerate() {
            blocks[shard] = Some([block / row / rows, block / row % rows, block % row]);
        }
        let (faces, order) = ([false; 3], [0, 1, 2]);
        Self { dims, cuts, owners, faces, halo_when_empty: false, order, hash: 0, blocks }.hashed()
    }

    /// One axis, of which each shard in turn has this many points.
    pub fn of_counts(counts: impl IntoIterator<Item = u64>) -> Self {
        let mut cuts = vec![0];
        counts.into_iter().for_each(|count| cuts.push(cuts[cuts.len() - 1] + count as i64));
        let shards = cuts.len() - 1;
        Self::new(1, [vec![0, 1], vec![0, 1], cuts], (0..shards).collect(), shards)
    }

    /// On one axis, the points of a shard.
    pub fn range_of(&self, shard: usize) -> Range<u64> {
        self.cuts[2][shard] as u64..self.cuts[2][shard + 1] as u64
    }

    /// On one axis, the shard that holds a point.
    #[inline]
    pub fn shard_at(&self, point: u64) -> usize {
        self.block_at(2, point as i64)
    }

    /// The number of points on each shard.
    pub fn points(&self) -> impl Iterator<Item = u64> + Clone {
        (0..self.shards()).map(|shard| self.box_of(shard).points())
    }

    /// Call this after changing a field.
    pub(super) fn hashed(self) -> Self {
        let marks = (self.faces, self.halo_when_empty, self.order);
        let identity = (self.dims, &self.cuts, &self.owners, marks);
        Self { hash: FxBuildHasher.hash_one(identity), ..self }
    }

    /// The same cuts with one more point along `axis`, in the last block that has any.
    pub fn with_faces(mut self, axis: usize) -> Self {
        let extent = self.whole().hi[axis];
        self.cuts[axis].iter_mut().skip(1).filter(|cut| **cut == extent).for_each(|cut| *cut += 1);
        self.faces[axis] = true;
        self.hashed()
    }

    /// The same on every rank for equal partitions.
    pub fn hash(&self) -> u64 {
        self.hash
    }

    pub fn axes(&self) -> &'static [usize] {
        axes_of(self.dims)
    }

    /// `width` along the axes in use, and 0 along the others.
    pub fn halo(&self, width: i64) -> [i64; 3] {
        from_fn(|axis| if self.axes().contains(&axis) { width } else { 0 })
    }

    pub fn whole(&self) -> Cuboid {
        Cuboid { lo: [0; 3], hi: self.cuts.each_ref().map(|cuts| cuts[cuts.len() - 1]) }
    }

    pub fn shape(&self) -> Vec<u64> {
        self.axes().iter().map(|&axis| self.whole().hi[axis] as u64).collect()
    }

    /// The number of blocks along each axis.
    pub fn counts(&self) -> [usize; 3] {
        self.cuts.each_ref().map(|cuts| cuts.len() - 1)
    }

    pub fn shards(&self) -> usize {
        self.blocks.len()
    }

    pub fn block_of(&self, shard: usize) -> Option<[usize; 3]> {
        self.blocks[shard]
    }

    pub fn owner(&self, [i, j, k]: [usize; 3]) -> usize {
        let [_, rows, row] = self.counts();
        self.owners[(i * rows + j) * row + k]
    }

    /// The block along `axis` that holds a position inside the grid.
    pub fn block_at(&self, axis: usize, position: i64) -> usize {
        self.cuts[axis].partition_point(|&cut| cut <= position) - 1
    }

    pub fn box_of(&self, shard: usize) -> Cuboid {
        let corner = |block: [usize; 3], far| from_fn(|axis| self.cuts[axis][block[axis] + far]);
        let cuboid = |block| Cuboid { lo: corner(block, 0), hi: corner(block, 1) };
        self.blocks[shard].map(cuboid).unwrap_or_default()
    }

    /// Whether a shard has memory for a field.
    pub fn holds(&self, shard: usize) -> bool {
        self.blocks[shard].is_some() && (self.halo_when_empty || !self.box_of(shard).is_empty())
    }

    /// How far the points of `part`, cut like `other`, lie outside this partition's own blocks.
    /// `None` if the two are not cut alike.
    pub fn overhang(&self, other: &Self, part: &Cuboid) -> Option<i64> {
        if (self.dims, self.counts(), &self.owners) != (other.dims, other.counts(), &other.owners) {
            return None;
        }
        let mut most = 0;
        for axis in 0..3 {
            let cells = |of: &Self| of.whole().hi[axis] - i64::from(of.faces[axis]);
            let mut cuts = self.cuts[axis].iter().zip(&other.cuts[axis]);
            if !cuts.all(|(&mine, &theirs)| mine.min(cells(self)) == theirs.min(cells(other))) {
                return None;
            }
            most = most.max(part.hi[axis] - self.whole().hi[axis]);
        }
        Some(most)
    }
}

/// Cuts `extent` in proportion to weights whose sum is not 0.
pub(crate) fn cut_by_weights(extent: i64, weights: impl Iterator<Item = u64> + Clone) -> Vec<i64> {
    let total: u128 = weights.clone().map(u128::from).sum();
    let sums = weights.scan(0, |sum, weight| {
        *sum += u128::from(weight);
        Some(*sum)
    });
    [0].into_iter().chain(sums.map(|sum| (extent as u128 * sum).div_ceil(total) as i64)).collect()
}

/// The numbers of blocks along the axes that leave the fewest blocks empty and then cut the least
/// surface. Of equals it takes those that spare the last axis, whose faces are scattered in memory.
pub(crate) fn least_surface(dims: usize, shape: [i64; 3], shards: usize) -> [usize; 3] {
    let divisors = |n: usize| (1..=n).filter(move |d| n.is_multiple_of(*d));
    let all =
        divisors(shards).flat_map(|a| divisors(shards / a).map(move |b| [a, b, shards / a / b]));
    let usable = all.filter(|counts| (0..3).all(|a| counts[a] == 1 || axes_of(dims).contains(&a)));
    let cost = |counts: &[usize; 3]| {
        let filled: usize = (0..3).map(|a| counts[a].min(shape[a] as usize)).product();
        let face = |a: usize| shape[(a + 1) % 3] as u128 * shape[(a + 2) % 3] as u128;
        let surface: u128 = (0..3).map(|a| (counts[a] as u128 - 1) * face(a)).sum();
        (shards - filled, surface, counts[2], counts[1])
    };
    usable.min_by_key(cost).expect("the last axis can take all shards")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_that_add_up_to_the_extent_are_exact_sizes() {
        assert_eq!(cut_by_weights(1050, [300, 0, 400, 350].into_iter()), [0, 300, 300, 700, 1050]);
    }

    #[test]
    fn blocks_have_the_least_surface() {
        assert_eq!(least_surface(3, [64, 64, 64], 8), [2, 2, 2]);
        assert_eq!(least_surface(3, [64, 64, 64], 2), [2, 1, 1]);
        assert_eq!(least_surface(2, [10, 1, 1000], 4), [1, 1, 4]);
        assert_eq!(least_surface(1, [1, 1, 3], 7), [1, 1, 7]);
    }
}
