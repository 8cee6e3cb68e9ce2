//! A box of global positions.

use std::array::from_fn;

/// The positions from `lo` up to but without `hi`, on the three internal axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cuboid {
    pub lo: [i64; 3],
    pub hi: [i64; 3],
}

impl Cuboid {
    pub fn extents(&self) -> [i64; 3] {
        from_fn(|axis| (self.hi[axis] - self.lo[axis]).max(0))
    }

    pub fn points(&self) -> u64 {
        self.extents().into_iter().fold(1, |points, extent| points.saturating_mul(extent as u64))
    }

    pub fn is_empty(&self) -> bool {
        self.extents().contains(&0)
    }

    pub fn intersect(&self, other: &Self) -> Self {
        let lo = from_fn(|axis| self.lo[axis].max(other.lo[axis]));
        Self { lo, hi: from_fn(|axis| self.hi[axis].min(other.hi[axis])) }
    }

    pub fn grown(&self, by: [i64; 3]) -> Self {
        Self { lo: from_fn(|a| self.lo[a] - by[a]), hi: from_fn(|a| self.hi[a] + by[a]) }
    }

    /// The same box with another range along one axis.
    pub fn with(mut self, axis: usize, lo: i64, hi: i64) -> Self {
        (self.lo[axis], self.hi[axis]) = (lo, hi);
        self
    }

    /// At most six boxes that hold the points outside `inner`, which must lie within this box.
    pub fn without(&self, inner: &Self) -> Vec<Self> {
        let (mut rest, mut shell) = (*self, Vec::new());
        for axis in 0..3 {
            shell.push(rest.with(axis, rest.lo[axis], inner.lo[axis]));
            shell.push(rest.with(axis, inner.hi[axis], rest.hi[axis]));
            rest = rest.with(axis, inner.lo[axis], inner.hi[axis]);
        }
        shell.retain(|part| !part.is_empty());
        shell
    }

    /// The box in C order as pieces of at most `most` points: whole planes, whole rows or parts of
    /// one row.
    pub fn pieces(self, most: i64) -> impl Iterator<Item = Self> {
        let [_, rows, row] = self.extents().map(|extent| extent.max(1));
        let steps = [most / (rows * row), most / row, most].map(|step| step.max(1));
        let starts =
            move |axis: usize| (self.lo[axis]..self.hi[axis]).step_by(steps[axis] as usize);
        let planes = starts(0).filter(move |_| !self.is_empty());
        let corners = planes
            .flat_map(move |i| starts(1).flat_map(move |j| starts(2).map(move |k| [i, j, k])));
        corners.map(move |lo| Self { lo, hi: from_fn(|a| self.hi[a].min(lo[a] + steps[a])) })
    }

    /// The first position of each row, in C order.
    pub fn rows(self) -> impl Iterator<Item = [i64; 3]> {
        let Self { lo, hi } = self;
        (lo[0]..hi[0]).flat_map(move |i| (lo[1]..hi[1]).map(move |j| [i, j, lo[2]]))
    }
}
