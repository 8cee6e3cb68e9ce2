//! Reductions along an axis, and the way from their results back to every point.
//!
//! Each shard reduces its own piece of each line, so only the accumulators travel.

use std::panic::Location;
use std::rc::Rc;

use kernweave_device::Float;
use kernweave_device::abi::{Accumulator, Codec, Operation};

use super::launch_along;
use crate::api::field::no_such_axis;
use crate::gpu_kernels::lines as kernels;
use crate::{Error, Field, Layout, launch};

/// A piece of a line is shared by up to a warp's threads, each of which gets at least so many terms.
const MOST_LANES: i64 = 32;
const LEAST_TERMS: i64 = 32;

impl<T: Float> Field<T> {
    /// The sum of each line along `axis`, as a field on [`Grid::lines`](crate::Grid::lines). It is
    /// rounded like [`sum`](crate::sum), so it does not depend on the layout.
    #[track_caller]
    #[must_use]
    pub fn sum_along(&self, axis: usize) -> Self {
        self.reduced_along(axis, Operation::Sum)
    }

    /// The mean of each line along `axis`; see [`sum_along`](Self::sum_along).
    #[track_caller]
    #[must_use]
    pub fn mean_along(&self, axis: usize) -> Self {
        let mut mean = self.sum_along(axis);
        mean /= (self.layout().points() / mean.layout().points()) as f64;
        mean
    }

    /// The largest value of each line along `axis`, or NaN if it has one.
    #[track_caller]
    #[must_use]
    pub fn max_along(&self, axis: usize) -> Self {
        self.reduced_along(axis, Operation::Max)
    }

    /// The smallest value of each line along `axis`, or NaN if it has one.
    #[track_caller]
    #[must_use]
    pub fn min_along(&self, axis: usize) -> Self {
        self.reduced_along(axis, Operation::Min)
    }

    #[track_caller]
    fn reduced_along(&self, axis: usize, operation: Operation) -> Self {
        let (layout, partition) = (self.layout(), &self.layout().partition);
        let Some(&internal) = partition.axes().get(axis) else {
            layout.runtime.fail(no_such_axis(axis, partition.dims));
            return self.scratch_like();
        };
        let longest = partition.lengths(internal).max().unwrap_or(0);
        let lanes = 1 << (longest / LEAST_TERMS).clamp(1, MOST_LANES).ilog2();
        let lengths = partition.lengths(internal).map(|length| lanes * length.signum());
        let pieces = Layout::new(&layout.runtime, partition.with_lengths(internal, lengths));

        let (mut partials, codec) =
            (pieces.scratch::<Accumulator>(), Codec(operation, T::TYPE).word());
        let inputs = (self, [axis as u32, lanes as u32], codec);
        match partition.dims {
            1 => launch(kernels::Partial1, &mut partials, inputs),
            2 => launch(kernels::Partial2, &mut partials, inputs),
            _ => launch(kernels::Partial3, &mut partials, inputs),
        }
        let mut result = layout.one_a_line(internal).scratch();
        launch_along(axis, kernels::Merge, &mut result, (&partials, codec));
        result
    }

    /// A field on `grid` that repeats this one along each axis where this one has a single point.
    ///
    /// Used at once, as in `u -= &u.mean_along(1).spread(&grid)`, it is never stored.
    #[track_caller]
    #[must_use]
    pub fn spread(&self, grid: &Layout) -> Self {
        let (mut spread, own) = (grid.scratch(), &self.layout().partition);
        let (extents, mut layers) = (own.whole().hi, (*grid.partition).clone());
        let fits = |axis: usize| [1, layers.whole().hi[axis]].contains(&extents[axis]);
        if !Rc::ptr_eq(self.runtime(), &grid.runtime) {
            // This fails in both worlds, as any statement that mixes them.
            spread.set(self);
            return spread;
        }
        if own.dims != layers.dims || !(0..3).all(fits) {
            let (label, from, to) = (self.cell().label(), own.shape(), layers.shape());
            let cause = format!("{label} has shape {from:?}, which does not spread to {to:?}");
            self.runtime().fail(Error::statement(Location::caller(), cause));
            return spread;
        }
        // Each block gets a layer of its own.
        for axis in (0..3).filter(|&axis| extents[axis] == 1) {
            layers = layers.with_lengths(axis, grid.partition.lengths(axis).map(i64::signum));
        }
        let copy =
            (!layers.is_cut_like(own)).then(|| Layout::new(self.runtime(), layers).scratch());
        let copy = copy.map(|mut copy| {
            copy.recut_from(self);
            copy
        });
        let layers = copy.as_ref().unwrap_or(self);
        match own.dims {
            1 => launch(kernels::Spread1, &mut spread, layers),
            2 => launch(kernels::Spread2, &mut spread, layers),
            _ => launch(kernels::Spread3, &mut spread, layers),
        }
        spread
    }
}
