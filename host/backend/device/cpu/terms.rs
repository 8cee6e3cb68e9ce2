//! Adds a chunk of terms to an accumulator, in loops that vectorise.

use kernweave_device::abi::{Accumulator, Codec, Operation, Type};
use kernweave_device::{Float, Number};

use crate::backend::device::with_simd;

/// Adds `count` terms of the codec's type, which must lie at `terms`.
pub(super) unsafe fn add(to: &mut Accumulator, codec: Codec, terms: u64, count: usize) {
    use std::slice::from_raw_parts as slice;
    // SAFETY: the caller's promise.
    unsafe {
        match codec {
            Codec(Operation::Sum, Type::F64) => sum(to, slice(terms as *const f64, count)),
            Codec(Operation::Sum, Type::F32) => sum(to, slice(terms as *const f32, count)),
            Codec(how, Type::F32) => fold::<f32, u32>(to, how, slice(terms as _, count)),
            Codec(how, Type::F64) => fold::<f64, u64>(to, how, slice(terms as _, count)),
            Codec(how, Type::I32) => fold::<i32, u32>(to, how, slice(terms as _, count)),
            Codec(how, Type::I64) => fold::<i64, u64>(to, how, slice(terms as _, count)),
            Codec(how, Type::U32) => fold::<u32, u32>(to, how, slice(terms as _, count)),
            Codec(how, Type::U64) => fold::<u64, u64>(to, how, slice(terms as _, count)),
        }
    }
}

/// Adds `count` products of the floats at two addresses, which are of the codec's type.
pub(super) unsafe fn add_products(to: &mut Accumulator, codec: Codec, at: [u64; 2], count: usize) {
    use std::slice::from_raw_parts as slice;
    // SAFETY: the caller's promise.
    unsafe {
        if codec.1 == Type::F64 {
            dot(to, slice(at[0] as *const f64, count), slice(at[1] as *const f64, count));
        } else {
            dot(to, slice(at[0] as *const f32, count), slice(at[1] as *const f32, count));
        }
    }
}

with_simd! {
    fn sum<T: Float>(to: &mut Accumulator, terms: &[T]) {
        add_floats(to, terms.iter().map(|term| term.to_f64()));
    }
}

with_simd! {
    fn dot<T: Float>(to: &mut Accumulator, a: &[T], b: &[T]) {
        add_floats(to, a.iter().zip(b).map(|(&a, &b)| (a * b).to_f64()));
    }
}

/// Slices the terms as if the window held them all, and starts again in the rare case that it
/// does not.
#[inline(always)]
fn add_floats(to: &mut Accumulator, terms: impl ExactSizeIterator<Item = f64> + Clone) {
    loop {
        let (scale, mut sums, mut largest) = (to.scale(), [0_u64; 3], 0_u64);
        for term in terms.clone() {
            largest = largest.max(term.abs().to_bits());
            for (sum, slice) in sums.iter_mut().zip(Accumulator::biased_slices(term * scale)) {
                *sum = sum.wrapping_add(slice);
            }
        }
        let exponent = Accumulator::exponent(f64::from_bits(largest));
        if to.holds(exponent) {
            let bias = Accumulator::biased_slices(0.0);
            for bin in 0..3 {
                let sum = sums[bin].wrapping_sub(bias[bin].wrapping_mul(terms.len() as u64));
                to.counters[bin] = to.counters[bin].wrapping_add(sum as i64);
            }
            return;
        } else if !f64::from_bits(largest).is_finite() {
            return terms.for_each(|term| to.add_float(term));
        }
        to.make_room(exponent);
    }
}

with_simd! {
    fn fold<T: Number, Bits: Copy + Into<u64>>(to: &mut Accumulator, how: Operation, terms: &[Bits]) {
        // A loop vectorises only if its codec is a constant.
        match how {
            Operation::Sum => add_each(to, Codec(Operation::Sum, T::TYPE), terms),
            Operation::Max => add_each(to, Codec(Operation::Max, T::TYPE), terms),
            Operation::Min => add_each(to, Codec(Operation::Min, T::TYPE), terms),
        }
    }
}

#[inline(always)]
fn add_each(to: &mut Accumulator, codec: Codec, terms: &[impl Copy + Into<u64>]) {
    let mut local = *to;
    for &term in terms {
        local.add(codec, term.into());
    }
    *to = local;
}
