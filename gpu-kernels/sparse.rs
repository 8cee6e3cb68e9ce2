//! Sparse matrices times vectors.

use kernweave_device::{Float, Gather, Max, Min, Row, abi, kernel};

#[kernel]
pub fn matvec<T: Float>(a: Row<T>, x: Gather<T>) -> T {
    a.dot(x)
}

#[kernel]
pub fn sum_long_rows<T: Float>(a: Row<T>, x: Gather<T>, tasks: &[[u32; 3]], of_sums: u32) {
    // SAFETY: the executor launches it on a GPU, with a warp for each task.
    unsafe { abi::sum_long_rows(a, x, tasks, of_sums != 0) }
}

/// The entry on the diagonal, or 0 if there is none.
#[kernel]
pub fn diagonal<T: Float>(a: Row<T>) -> T {
    let mut entry = T::ZERO;
    a.for_each(|column, value| {
        if column == a.diagonal() {
            entry = value;
        }
    });
    entry
}

/// The inverse of the row's largest magnitude, or 0 for a row of zeros.
#[kernel]
pub fn inverse_scale<T: Float>(a: Row<T>) -> T {
    let mut largest = T::ZERO;
    a.for_each(|_, value| largest = largest.max(Float::abs(value)));
    if largest == T::ZERO { T::ZERO } else { T::ONE / largest.max(T::MIN_POSITIVE) }
}

/// The inverse of the diagonal entry, unless that is next to nothing in its row.
#[kernel]
pub fn inverse_pivot<T: Float>(a: Row<T>) -> T {
    let of_row = inverse_scale(a);
    let pivot = Float::abs(diagonal(a));
    if pivot * of_row > T::of(1e-9) { T::ONE / pivot.max(T::MIN_POSITIVE) } else { of_row }
}

/// The row's largest magnitude unless that is 0, and its sum relative to that of its magnitudes.
#[kernel]
pub fn profile_row<T: Float>(a: Row<T>) -> (Min<T>, Max<T>, Max<f64>) {
    let mut largest = T::ZERO;
    let mut sum = 0.0;
    let mut magnitudes = 0.0;
    a.for_each(|_, value| {
        largest = largest.max(Float::abs(value));
        sum += value.to_f64();
        magnitudes += Float::abs(value.to_f64());
    });
    if largest == T::ZERO {
        return (Min(T::MAX), Max(T::ZERO), Max(0.0));
    }
    let imbalance = if Float::is_finite(magnitudes) { Float::abs(sum) / magnitudes } else { 1.0 };
    (Min(largest), Max(largest), Max(imbalance))
}
