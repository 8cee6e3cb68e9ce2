//! The steps of a solve between its cycles, and the weights of rows, point by point.

use kernweave_device::{Float, Max, Sum, kernel};

use super::verdict::Orders;

/// Scales the residual for a cycle, and gives the correction its first value.
#[kernel]
pub fn begin_cycle<T: Float>(r: &mut T, correction: &mut T, orders: Orders) {
    *r *= T::of(orders.inverse);
    *correction = if orders.carries != 0 { *correction } else { T::ZERO };
}

/// Adds a cycle's correction to `x`, and keeps the old `x` in the correction's place.
#[kernel]
pub fn correct<T: Float>(x: &mut T, correction: &mut T, orders: Orders, shift: T) -> Max<T> {
    let next = *x + T::of(orders.step) * *correction - shift;
    *correction = *x;
    *x = if orders.is_void != 0 { *x } else { next };
    Max(Float::abs(*x))
}

/// The sum of what [`correct`] makes of `x` without a shift.
#[kernel]
pub fn corrected_sum<T: Float>(x: &T, correction: &T, orders: Orders) -> Sum<T> {
    Sum(*x + T::of(orders.step) * *correction)
}

/// Undoes [`correct`] if that is ordered, and leaves the correction that leads from old to new.
#[kernel]
pub fn go_back<T: Float>(x: &mut T, old: &mut T, orders: Orders) {
    if orders.goes_back != 0 {
        (*x, *old) = (*old, (*x - *old) / T::of(orders.step));
    }
}

/// The value without its exponent.
#[kernel]
pub fn significand<T: Float>(value: &T) -> T {
    T::of(f64::from_bits(value.to_f64().to_bits() & !(0x7ff << 52) | 0x3ff << 52))
}

/// Makes the inverse of a row's scale a weight, which is 1 for a row without one.
#[kernel]
pub fn make_weight<T: Float>(inverse: &mut T) {
    let is_usable = inverse.is_finite() && *inverse != T::ZERO;
    *inverse = if is_usable { Float::abs(*inverse) } else { T::ONE };
}

/// A row's residual without what no iteration should chase. The rounding of a penalty row would
/// hide all other rows from a method.
#[inline(always)]
fn unsolved<T: Float>(r: T, b: T, mean: T) -> T {
    (if Float::abs(r) <= T::of(2.0) * T::EPSILON * Float::abs(b) { T::ZERO } else { r }) - mean
}

/// The largest of W b, W r, C r, r and W, for the weights W of the verdict and C of a cycle.
#[kernel]
#[allow(clippy::type_complexity, reason = "a kernel spells out its results")]
pub fn row_extremes<T: Float>(
    r: &T,
    b: &T,
    w: &T,
    c: &T,
    mean: T,
) -> (Max<T>, Max<T>, Max<T>, Max<T>, Max<T>) {
    let r = Float::abs(unsolved(*r, *b, mean));
    (Max(*w * Float::abs(*b)), Max(*w * r), Max(*c * r), Max(r), Max(*w))
}

/// The square of `w b`, after it is multiplied by `factor`.
#[kernel]
pub fn weighted_square<T: Float>(b: &T, w: &T, factor: T) -> Sum<T> {
    let term = *w * *b * factor;
    Sum(term * term)
}

/// The squares of W r, C r and r, each after it is multiplied by its factor.
#[kernel]
pub fn row_squares<T: Float>(
    r: &T,
    b: &T,
    w: &T,
    c: &T,
    mean: T,
    of_weighted: T,
    of_cycle: T,
    of_plain: T,
) -> (Sum<T>, Sum<T>, Sum<T>) {
    let r = unsolved(*r, *b, mean);
    let weighted = *w * r * of_weighted;
    let cycle = *c * r * of_cycle;
    let plain = r * of_plain;
    (Sum(weighted * weighted), Sum(cycle * cycle), Sum(plain * plain))
}

/// Turns a true residual into the one that the next cycle works on.
#[kernel]
pub fn scale_rows<T: Float>(r: &mut T, b: &T, w: &T, mean: T, orders: Orders) {
    let own = if orders.is_scaled != 0 { unsolved(*r, *b, mean) } else { *r - mean };
    *r = if orders.weighs_rows != 0 { *w * own } else { own };
}

#[kernel]
pub fn weigh_if<T: Float>(value: &mut T, weight: &T, condition: u32) {
    *value *= if condition != 0 { *weight } else { T::ONE };
}

#[kernel]
pub fn unweigh_if<T: Float>(value: &mut T, weight: &T, condition: u32) {
    *value = if condition != 0 { *value / *weight } else { *value };
}

/// The weights as a preconditioner, or none.
#[kernel]
pub fn weighted_if<T: Float>(r: &T, weight: &T, factor: T, condition: u32) -> T {
    if condition != 0 { *weight * factor * *r } else { *r }
}
