//! Sums, extremes, dot products and norms against exact arithmetic.

use std::cell::RefCell;
use std::fmt::Debug;
use std::str::FromStr;

use kernweave::{Float, Result, World, dot, launch, max, min, norm, sum};
use num_bigint::BigInt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::kernels::{NarrowIntegers, WideIntegers};
use crate::random::{for_all, has_gpu};

everywhere!(
    f64_reductions_keep_their_bound_in_any_order,
    f32_reductions_keep_their_bound_in_any_order,
    sums_round_once_to_the_nearest_even,
    nan_and_the_infinities_are_not_lost,
    integers_wrap_around_and_keep_their_sign,
    a_long_sum_takes_each_point_once_every_time,
);

trait Sample: Float + FromStr<Err: Debug> {
    /// The biased exponent of the largest finite number.
    const TOP: u64;

    /// With the sign and the fraction taken from `noise`.
    fn with_exponent(exponent: u64, noise: u64) -> Self;
}

impl Sample for f64 {
    const TOP: u64 = 2046;

    fn with_exponent(exponent: u64, noise: u64) -> Self {
        Self::from_bits(noise & !(0x7ff << 52) | exponent << 52)
    }
}

impl Sample for f32 {
    const TOP: u64 = 254;

    fn with_exponent(exponent: u64, noise: u64) -> Self {
        Self::from_bits(noise as u32 & !(0xff << 23) | (exponent as u32) << 23)
    }
}

/// Exact numbers count in units of 2^−UNIT, so that 2^−64 of any float is a whole number.
const UNIT: u32 = 1074 + 64;

fn exact(x: f64) -> BigInt {
    let (exponent, fraction) = (x.to_bits() >> 52 & 0x7ff, x.to_bits() & ((1 << 52) - 1));
    let size = BigInt::from(fraction | u64::from(exponent > 0) << 52) << (exponent.max(1) + 63);
    if x < 0.0 { -size } else { size }
}

/// The standard library's parser does the rounding.
fn rounded<T: Sample>(x: BigInt) -> T {
    format!("{}e-{UNIT}", x * BigInt::from(5).pow(UNIT)).parse().unwrap()
}

/// What a sum of `copies` of the terms may be: within n·2^−64·max|term|, and then rounded once.
fn allowed<T: Sample>(terms: &[T], copies: usize) -> [T; 2] {
    let (finite, others): (Vec<_>, Vec<_>) =
        terms.iter().map(|term| term.to_f64()).partition(|term| term.is_finite());
    if !others.is_empty() {
        return [T::of(others.iter().sum()); 2];
    }
    let largest = finite.iter().fold(0.0, |most: f64, term| most.max(term.abs()));
    let total = finite.into_iter().map(exact).sum::<BigInt>() * copies;
    let bound = (exact(largest) >> 64) * terms.len() * copies;
    [rounded(&total - &bound), rounded(total + bound)]
}

/// What the norm of `copies` of these finite values may be, to a few roundings.
fn norm_at_any_scale<T: Sample>(values: &[T], copies: usize) -> [T; 2] {
    let squares = values.iter().map(|value| exact(value.to_f64()).pow(2));
    let norm = (squares.sum::<BigInt>() * copies).sqrt();
    let bound = (&norm >> if size_of::<T>() == 4 { 22 } else { 51 }) + 1;
    [rounded(&norm - &bound), rounded(norm + bound)]
}

#[track_caller]
fn assert_within<T: Float>(found: T, [least, most]: [T; 2]) {
    let holds = if least.is_nan() { found.is_nan() } else { least <= found && found <= most };
    assert!(holds, "{found:e} is not in {least:e}..={most:e}");
}

/// Bits that all NaNs share.
fn bits<T: Float>(x: T) -> u64 {
    if x.is_nan() { u64::MAX } else { x.to_f64().to_bits() }
}

/// Pairs whose first halves lie in a narrow or a wide band of exponents, at times subnormal or next
/// to overflow. Some come again with the opposite sign, and a few are no ordinary numbers.
fn pairs<T: Sample>() -> impl Strategy<Value = Vec<(T, T)>> {
    let middle = T::TOP / 2;
    let lowest = prop_oneof![Just(0), Just(T::TOP - 3), middle - 40..middle, 0..T::TOP];
    let widths = select(vec![1, 4, 40, 130, T::TOP]);
    let special = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
    let specials = prop_oneof![4 => Just(Vec::new()), 1 => vec(select(special.to_vec()), 1..3)];
    let all = (lowest, widths, vec(any::<[u64; 4]>(), 1..400), 0..=100_u64, specials);
    all.prop_map(move |(lowest, width, noise, cancelling, specials)| {
        let mut pairs = Vec::from_iter(specials.into_iter().map(|it| (T::of(it), T::ONE)));
        for [a, b, c, d] in noise {
            let x = T::with_exponent((lowest + a % width).min(T::TOP), b);
            let y = T::with_exponent(middle - 4 + c % 8, c.rotate_left(17));
            pairs.push((x, y));
            pairs.extend((d % 90 < cancelling).then_some((-x, y)));
        }
        pairs
    })
}

/// The sum, the largest and the smallest of x, its dot product with y, and its norm.
fn reduce<T: Float>(world: &World, pairs: &[(T, T)], copies: usize) -> Result<[T; 5]> {
    let layout = world.layout(pairs.len() * copies)?;
    let (x, y) = (layout.field(|i| pairs[i / copies].0)?, layout.field(|i| pairs[i / copies].1)?);
    let [a, b, c, d, e] = [sum(&x), max(&x), min(&x), dot(&x, &y), norm(&x)];
    Ok([a.get()?, b.get()?, c.get()?, d.get()?, e.get()?])
}

/// Returns the bits of the first cases, which all worlds run.
fn reductions_keep_their_bound<T: Sample>(world: &World) -> Result<Vec<[u64; 5]>> {
    const SHARED: u32 = 60;
    let orders = pairs::<T>().prop_flat_map(|it| (Just(it.clone()), Just(it).prop_shuffle()));
    // Many copies spread the terms over threads and blocks.
    let (copies, seen) = (prop_oneof![9 => Just(1), 1 => 100..500_usize], RefCell::new(Vec::new()));
    let cases = if has_gpu(world) { SHARED } else { 3 * SHARED };
    for_all(cases, (orders, copies), |((pairs, shuffled), copies)| {
        let found @ [total, most, least, product, length] = reduce(world, &pairs, copies)?;
        assert_eq!(reduce(world, &shuffled, copies)?.map(bits), found.map(bits));
        let terms = |of: fn(T, T) -> T| Vec::from_iter(pairs.iter().map(|&(x, y)| of(x, y)));
        assert_within(total, allowed(&terms(|x, _| x), copies));
        assert_within(product, allowed(&terms(|x, y| x * y), copies));
        let (squares, sizes) = (allowed(&terms(|x, _| x * x), copies), terms(|x, _| x));
        let in_range = T::MIN_POSITIVE.sqrt() < squares[0] && squares[1].is_finite();
        if in_range || !sizes.iter().all(|x| x.is_finite()) {
            assert_within(length, squares.map(Float::sqrt));
        } else {
            assert_within(length, norm_at_any_scale(&sizes, copies));
        }

        let mut sorted = terms(|x, _| x);
        sorted.sort_by(|a, b| a.to_f64().total_cmp(&b.to_f64()));
        let nan = sorted.iter().find(|x| x.is_nan());
        let ends = [sorted.first(), sorted.last()].map(|end| bits(*nan.or(end).unwrap()));
        assert_eq!([bits(least), bits(most)], ends);
        seen.borrow_mut().push(found.map(bits));
        Ok(())
    });
    Ok(seen.into_inner().into_iter().take(SHARED as usize).collect())
}

fn f64_reductions_keep_their_bound_in_any_order(world: &World) -> Result<Vec<[u64; 5]>> {
    reductions_keep_their_bound::<f64>(world)
}

fn f32_reductions_keep_their_bound_in_any_order(world: &World) -> Result<Vec<[u64; 5]>> {
    reductions_keep_their_bound::<f32>(world)
}

/// The sum, the largest and the smallest.
fn of<T: Float>(world: &World, terms: &[T]) -> Result<[u64; 3]> {
    let [total, most, least, ..] =
        reduce(world, &Vec::from_iter(terms.iter().map(|&x| (x, x))), 1)?;
    Ok([total, most, least].map(bits))
}

fn sums_round_once_to_the_nearest_even(world: &World) -> Result<()> {
    let (half, tiny) = (f64::EPSILON / 2.0, f64::from_bits(1));
    let wide: [(&[f64], f64); 7] = [
        (&[1.0, half], 1.0),
        (&[1.0, half, half / 256.0], 1.0 + 2.0 * half),
        (&[1.0, half, half, half], 1.0 + 4.0 * half),
        (&[1e16, 1.0, -1e16], 1.0),
        (&[tiny, tiny, f64::MIN_POSITIVE, -f64::MIN_POSITIVE, tiny], f64::from_bits(3)),
        (&[f64::MAX, f64::MAX, -f64::MAX], f64::MAX),
        (&[-f64::MAX, -f64::MAX], f64::NEG_INFINITY),
    ];
    for (terms, expected) in wide {
        assert_eq!(of(world, terms)?[0], bits(expected), "{terms:?}");
    }
    let half = f32::EPSILON / 2.0;
    let narrow: [(&[f32], f32); 3] = [
        // By way of an f64 this would be a tie, and round down.
        (&[1.0, half, 2.0_f32.powi(-60)], 1.0 + 2.0 * half),
        (&[f32::from_bits(1); 5], f32::from_bits(5)),
        (&[f32::MAX, f32::MAX, -f32::MAX], f32::MAX),
    ];
    for (terms, expected) in narrow {
        assert_eq!(of(world, terms)?[0], bits(expected), "{terms:?}");
    }
    Ok(())
}

fn nan_and_the_infinities_are_not_lost(world: &World) -> Result<()> {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let cases = [
        ([1.0, inf, -3.0], [inf, inf, -3.0]),
        ([-inf, -inf, -inf], [-inf, -inf, -inf]),
        ([inf, 2.0, -inf], [nan, inf, -inf]),
        ([inf, 2.0, nan], [nan; 3]),
        ([-nan, 2.0, -inf], [nan; 3]),
        ([-0.0, 0.0, -0.0], [0.0, 0.0, -0.0]),
    ];
    for (terms, expected) in cases {
        assert_eq!(of(world, &terms)?, expected.map(bits), "{terms:?}");
        assert_eq!(of(world, &terms.map(|x| x as f32))?, expected.map(bits), "{terms:?}");
    }
    Ok(())
}

fn integers_wrap_around_and_keep_their_sign(world: &World) -> Result<()> {
    let edges = select(vec![0, u64::MAX, 1 << 63, (1 << 63) - 1, 1 << 31, (1 << 31) - 1]);
    let values = prop_oneof![vec(edges, 1..4), vec(any::<u64>(), 1..2000)];
    for_all(30, values, |values| {
        let x = world.layout(values.len())?.field(|i| values[i])?;
        macro_rules! check {
            ($Kernel:ident, $Signed:ty, $Plain:ty) => {
                let ([mut a, mut b, mut c], [mut d, mut e, mut f]) =
                    ([0; 3].map(|it| world.scalar(it)), [0; 3].map(|it| world.scalar(it)));
                launch($Kernel, (&mut a, &mut b, &mut c, &mut d, &mut e, &mut f), &x);
                check!(a b c, $Signed);
                check!(d e f, $Plain);
            };
            ($total:ident $most:ident $least:ident, $T:ty) => {
                let all = || values.iter().map(|&value| value as $T);
                let expected = [all().reduce(<$T>::wrapping_add), all().max(), all().min()];
                assert_eq!([$total.get()?, $most.get()?, $least.get()?].map(Some), expected);
            };
        }
        check!(NarrowIntegers, i32, u32);
        check!(WideIntegers, i64, u64);
        Ok(())
    });
    Ok(())
}

/// At this length a GPU's blocks draw their tiles, from a counter that each launch leaves at 0.
fn a_long_sum_takes_each_point_once_every_time(world: &World) -> Result<()> {
    const POINTS: usize = (1 << 21) + 777;
    let mut x = world.layout(POINTS)?.field(|i| i as f64)?;
    for times in [2, 4, 8] {
        x *= 2.0;
        assert_eq!(sum(&x).get()?, (times * POINTS * (POINTS - 1) / 2) as f64);
    }
    Ok(())
}
