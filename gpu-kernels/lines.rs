//! Tridiagonal solves and reductions along grid lines, and values on walls.

use core::array::from_fn;

use kernweave_device::abi::{Accumulator, Codec};
use kernweave_device::{Across, Float, Index, Line, LineMut, kernel};

/// Mirrors a value about that on the wall.
#[kernel]
pub fn reflect<T: Float>(value: &mut T, wall: T) {
    *value = wall + (wall - *value);
}

/// The values that a recurrence loads at once. A GPU would otherwise wait for each in turn, since
/// it cannot know that the store before leaves it alone.
const BATCH: usize = 8;

/// Replaces `x[place(0)]`, `x[place(1)]`, … in turn by `next(place, value, the one before)`.
#[inline(always)]
fn recur<T: Float>(
    x: &mut LineMut<T>,
    place: impl Fn(usize) -> usize,
    next: impl Fn(usize, T, T) -> T,
) {
    let (mut before, batched) = (T::ZERO, x.len() / BATCH * BATCH);
    let mut step = |x: &mut LineMut<T>, i: usize, value: T| {
        before = next(place(i), value, before);
        x[place(i)] = before;
    };
    for first in (0..batched).step_by(BATCH) {
        let values: [T; BATCH] = from_fn(|i| x[place(first + i)]);
        for (i, value) in values.into_iter().enumerate() {
            step(x, first + i, value);
        }
    }
    for i in batched..x.len() {
        let value = x[place(i)];
        step(x, i, value);
    }
}

/// Solves with a matrix whose rows are factored into (lower, 1/pivot, upper/pivot, spike). Then
/// takes away the spike, times `corners` · (first, last), which makes the matrix periodic.
#[kernel]
pub fn substitute<T: Float>(mut x: LineMut<T>, rows: &[[T; 4]], corners: [T; 2]) {
    let last = x.len() - 1;
    recur(&mut x, |i| i, |i, b, before| (b - rows[i][0] * before) * rows[i][1]);
    recur(&mut x, |i| last - i, |i, y, after| y - rows[i][2] * after);
    if corners != [T::ZERO; 2] {
        let share = corners[0] * x[0] + corners[1] * x[last];
        recur(&mut x, |i| i, |i, y, _| y - share * rows[i][3]);
    }
}

/// The Thomas algorithm, for a matrix of each line's own.
#[kernel]
pub fn eliminate<T: Float>(
    mut x: LineMut<T>,
    lower: Line<T>,
    diagonal: Line<T>,
    upper: Line<T>,
    mut ratios: LineMut<T>,
) {
    let last = x.len() - 1;
    let (mut ratio, mut y) = (upper[0] / diagonal[0], x[0] / diagonal[0]);
    for i in 1..x.len() {
        let (below, middle, above, b) = (lower[i], diagonal[i], upper[i], x[i]);
        (ratios[i - 1], x[i - 1]) = (ratio, y);
        let inverse = T::ONE / (middle - below * ratio);
        (ratio, y) = (above * inverse, (b - below * y) * inverse);
    }
    (ratios[last], x[last]) = (T::ZERO, y);
    recur(&mut x, |i| last - i, |i, y, after| y - ratios[i] * after);
}

#[inline(always)]
fn bits_of<T: Float>(value: T) -> u64 {
    match size_of::<T>() {
        4 => (value.to_f64() as f32).to_bits().into(),
        _ => value.to_f64().to_bits(),
    }
}

/// Reduces every `lanes`th value of this shard's piece of a line. `lanes` is a power of two.
#[inline(always)]
fn partial<T: Float, const D: usize>(
    field: Across<T, D, 0>,
    at: [i64; D],
    [axis, lanes]: [u32; 2],
    codec: Codec,
) -> Accumulator {
    let (reach, mut next, mut end) = (field.reach(), 0, 0);
    for along in 0..D {
        if along == axis as usize {
            (next, end) =
                (reach[along].start + (at[along] & i64::from(lanes - 1)), reach[along].end);
        }
    }
    let mut so_far = Accumulator::default();
    while next < end {
        let position = from_fn(|along| if along == axis as usize { next } else { at[along] });
        so_far.add(codec, bits_of(field.at(position)));
        next += i64::from(lanes);
    }
    so_far
}

/// The result of a line's partial reductions, which does not depend on how they were divided.
#[kernel]
pub fn merge<T: Float>(partials: Line<Accumulator>, codec: u64) -> T {
    let (codec, mut all) = (Codec::from_word(codec), Accumulator::default());
    for i in 0..partials.len() {
        let mut part = partials[i];
        let low = all.low.max(part.low);
        all.raise(low);
        part.raise(low);
        all.flags |= part.flags;
        all.counters = from_fn(|bin| codec.combine(all.counters[bin], part.counters[bin]));
    }
    match size_of::<T>() {
        4 => T::of(f32::from_bits(all.finish(codec) as u32).into()),
        _ => T::of(f64::from_bits(all.finish(codec))),
    }
}

macro_rules! kernels {
    ($($D:literal: $partial:ident $spread:ident;)*) => {$(
        #[kernel]
        pub fn $partial<T: Float>(
            field: Across<T, $D, 0>,
            Index(at): Index<$D>,
            axis_and_lanes: [u32; 2],
            codec: u64,
        ) -> Accumulator {
            partial(field, at, axis_and_lanes, Codec::from_word(codec))
        }

        /// Reads a field of which this shard holds a single layer along some axes.
        #[kernel]
        pub fn $spread<T: Float>(layers: Across<T, $D, 0>, Index(at): Index<$D>) -> T {
            let reach = layers.reach();
            layers.at(from_fn(|axis| at[axis].min(reach[axis].end - 1).max(reach[axis].start)))
        }
    )*};
}
kernels! {
    1: partial_1 spread_1;
    2: partial_2 spread_2;
    3: partial_3 spread_3;
}
