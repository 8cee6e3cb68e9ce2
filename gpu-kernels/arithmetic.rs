//! The operations that expressions of fields and scalars are made of.

use kernweave_device::{Float, Max, Min, Sum, kernel};

#[kernel]
pub fn add<T: Float>(a: &T, b: &T) -> T {
    *a + *b
}

#[kernel]
pub fn subtract<T: Float>(a: &T, b: &T) -> T {
    *a - *b
}

#[kernel]
pub fn multiply<T: Float>(a: &T, b: &T) -> T {
    *a * *b
}

#[kernel]
pub fn divide<T: Float>(a: &T, b: &T) -> T {
    *a / *b
}

#[kernel]
pub fn remainder<T: Float>(a: &T, b: &T) -> T {
    *a % *b
}

/// Rounds twice, like the two operations that it saves the CPU a loop for.
#[kernel]
pub fn add_product<T: Float>(a: &T, b: &T, c: &T) -> T {
    *a + *b * *c
}

#[kernel]
pub fn subtract_product<T: Float>(a: &T, b: &T, c: &T) -> T {
    *a - *b * *c
}

#[kernel]
pub fn negate<T: Float>(a: &T) -> T {
    -*a
}

#[kernel]
pub fn absolute<T: Float>(a: &T) -> T {
    Float::abs(*a)
}

#[kernel]
pub fn square_root<T: Float>(a: &T) -> T {
    Float::sqrt(*a)
}

/// Unlike `f64::max`, this keeps a NaN.
#[kernel]
pub fn larger<T: Float>(a: &T, b: &T) -> T {
    if *b > *a || b.is_nan() { *b } else { *a }
}

#[kernel]
pub fn smaller<T: Float>(a: &T, b: &T) -> T {
    if *b < *a || b.is_nan() { *b } else { *a }
}

#[kernel]
pub fn less<T: Float>(a: &T, b: &T) -> u32 {
    u32::from(*a < *b)
}

#[kernel]
pub fn less_or_equal<T: Float>(a: &T, b: &T) -> u32 {
    u32::from(*a <= *b)
}

#[kernel]
pub fn equal<T: Float>(a: &T, b: &T) -> u32 {
    u32::from(*a == *b)
}

#[kernel]
pub fn finite<T: Float>(a: &T) -> u32 {
    u32::from(a.is_finite())
}

#[kernel]
pub fn not(a: &u32) -> u32 {
    u32::from(*a == 0)
}

#[kernel]
pub fn both(a: &u32, b: &u32) -> u32 {
    u32::from(*a != 0 && *b != 0)
}

#[kernel]
pub fn either(a: &u32, b: &u32) -> u32 {
    u32::from(*a != 0 || *b != 0)
}

#[kernel]
pub fn select<T: Float>(condition: &u32, yes: &T, no: &T) -> T {
    if *condition != 0 { *yes } else { *no }
}

#[kernel]
pub fn total<T: Float>(a: &T) -> Sum<T> {
    Sum(*a)
}

#[kernel]
pub fn dot<T: Float>(a: &T, b: &T) -> Sum<T> {
    Sum(*a * *b)
}

#[kernel]
pub fn maximum<T: Float>(a: &T) -> Max<T> {
    Max(*a)
}

#[kernel]
pub fn minimum<T: Float>(a: &T) -> Min<T> {
    Min(*a)
}

/// Powers of two for a norm whose squares leave the range of `T`.
struct Rescue<T> {
    /// A sum of squares below the square of this may have lost terms.
    tiny: T,
    /// A term below this does not count in a sum that has overflowed.
    huge: T,
    factor: T,
}

#[inline(always)]
fn rescue<T: Float>() -> Rescue<T> {
    let [tiny, huge, factor] = if size_of::<T>() == 4 { [-40, 30, 86] } else { [-450, 400, 600] };
    let power = |exponent: i64| T::of(f64::from_bits(((1023 + exponent) as u64) << 52));
    Rescue { tiny: power(tiny), huge: power(huge), factor: power(factor) }
}

/// The square, and those of a tiny value scaled up and of a huge one scaled down.
#[kernel]
pub fn squares<T: Float>(a: &T) -> (Sum<T>, Sum<T>, Sum<T>) {
    let Rescue { tiny, huge, factor } = rescue::<T>();
    let only_if = |holds: bool| if holds { *a } else { T::ZERO };
    let raised = only_if(Float::abs(*a) < tiny) * factor;
    let lowered = only_if(Float::abs(*a) > huge) * (T::ONE / factor);
    (Sum(*a * *a), Sum(raised * raised), Sum(lowered * lowered))
}

#[kernel]
pub fn root_of_squares<T: Float>(plain: &T, raised: &T, lowered: &T) -> T {
    let Rescue { tiny, factor, .. } = rescue::<T>();
    if *plain < tiny * tiny {
        Float::sqrt(*raised) / factor
    } else if *plain > T::MAX {
        Float::sqrt(*lowered) * factor
    } else {
        Float::sqrt(*plain)
    }
}
