//! The accumulator that makes a reduction independent of order, on every device.
//!
//! Bin b of a float sum counts in units of 2^(32b − 1074). A term is cut into signed slices by
//! rounding it to the nearest unit of each bin in turn, from the top. Its slice in a bin depends on
//! the term alone, and counters never carry, so any order and grouping gives the same integers.
//! Only the highest bin that any term reached and the two below it are kept.
//!
//! A slice is at most 2^31, so one accumulator takes 2^32 terms. Those of several shards are
//! merged in 128 bits.

#![allow(missing_docs)]

use bytemuck::{Pod, Zeroable};

const NAN: u32 = 1;
const ABOVE: u32 = 2;
const BELOW: u32 = 4;
const SIGN: u64 = 1 << 63;

/// Adding one of these to a scaled term leaves a bin's slice in the low bits of the sum.
const MAGIC: [f64; 3] = [6755399441055744.0, 1572864.0, 0.0003662109375];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Sum,
    Max,
    Min,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
}

/// Which reduction an accumulator does. Values are passed as their bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Codec(pub Operation, pub Type);

impl Codec {
    #[inline(always)]
    pub fn word(self) -> u64 {
        (self.0 as u64) << 8 | self.1 as u64
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Self {
        let operation = match word >> 8 {
            0 => Operation::Sum,
            1 => Operation::Max,
            _ => Operation::Min,
        };
        let of = match word & 255 {
            0 => Type::F32,
            1 => Type::F64,
            2 => Type::I32,
            3 => Type::I64,
            4 => Type::U32,
            _ => Type::U64,
        };
        Self(operation, of)
    }

    #[inline(always)]
    pub fn is_float_sum(self) -> bool {
        matches!(self, Self(Operation::Sum, Type::F32 | Type::F64))
    }

    /// Merges two counters. An extremum keeps the larger key.
    #[inline(always)]
    pub fn combine(self, a: i64, b: i64) -> i64 {
        if self.0 == Operation::Sum { a.wrapping_add(b) } else { (a as u64).max(b as u64) as i64 }
    }

    /// A number that is larger the better a value is for this extremum, and 0 for the worst.
    #[inline(always)]
    fn key(self, bits: u64) -> u64 {
        let narrow = bits << 32;
        let float = |bits: u64, infinity: u64| {
            let rising = if bits & SIGN == 0 { bits | SIGN } else { !bits };
            let best = if self.0 == Operation::Max { rising } else { !rising };
            if bits & !SIGN > infinity { u64::MAX } else { best - !(infinity | SIGN) }
        };
        let rising = match self.1 {
            Type::F32 => return float(narrow, u64::from(f32::INFINITY.to_bits()) << 32),
            Type::F64 => return float(bits, f64::INFINITY.to_bits()),
            Type::I32 => narrow ^ SIGN,
            Type::I64 => bits ^ SIGN,
            Type::U32 => narrow,
            Type::U64 => bits,
        };
        if self.0 == Operation::Max { rising } else { !rising }
    }

    #[inline(always)]
    fn value_of(self, key: u64) -> u64 {
        let rising = |key: u64| if self.0 == Operation::Max { key } else { !key };
        let float = |infinity: u64| {
            let rising = rising(key.wrapping_add(!(infinity | SIGN)));
            let bits = if rising & SIGN == 0 { !rising } else { rising ^ SIGN };
            if key == u64::MAX { !SIGN } else { bits }
        };
        match self.1 {
            Type::F32 => float(u64::from(f32::INFINITY.to_bits()) << 32) >> 32,
            Type::F64 => float(f64::INFINITY.to_bits()),
            Type::I32 => (rising(key) ^ SIGN) >> 32,
            Type::I64 => rising(key) ^ SIGN,
            Type::U32 => rising(key) >> 32,
            Type::U64 => rising(key),
        }
    }
}

/// A reduction in progress. All zeros is the empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Accumulator {
    /// The lowest bin of the window.
    pub low: u32,
    /// Whether a NaN, +∞ or −∞ was among the terms.
    pub flags: u32,
    /// The window's counters, highest bin first. Other reductions use the first alone.
    pub counters: [i64; 3],
}

impl Accumulator {
    #[inline(always)]
    pub fn add(&mut self, codec: Codec, bits: u64) {
        let word = match codec {
            Codec(Operation::Sum, Type::F32) => {
                return self.add_float(f32::from_bits(bits as u32).into());
            }
            Codec(Operation::Sum, Type::F64) => return self.add_float(f64::from_bits(bits)),
            Codec(Operation::Sum, _) => bits,
            _ => codec.key(bits),
        };
        self.counters[0] = codec.combine(self.counters[0], word as i64);
    }

    #[inline(always)]
    pub fn add_float(&mut self, mut term: f64) {
        let exponent = Self::exponent(term);
        if !self.holds(exponent) {
            if exponent == 2047 {
                self.flags |= if term.is_nan() { NAN } else { ABOVE << (term.to_bits() >> 63) };
                term = 0.0;
            } else {
                self.make_room(exponent);
            }
        }
        let slices = Self::slices(term * self.scale());
        self.counters = [0, 1, 2].map(|i| self.counters[i].wrapping_add(slices[i]));
    }

    /// Adds the terms of another. Together they must be fewer than 2^32.
    #[inline(always)]
    pub fn merge(&mut self, codec: Codec, mut other: Self) {
        let low = self.low.max(other.low);
        self.raise(low);
        other.raise(low);
        self.flags |= other.flags;
        let ([a, b, c], [d, e, f]) = (self.counters, other.counters);
        self.counters = [codec.combine(a, d), codec.combine(b, e), codec.combine(c, f)];
    }

    /// The biased exponent.
    #[inline(always)]
    pub fn exponent(term: f64) -> u32 {
        (term.to_bits() >> 52) as u32 & 2047
    }

    /// Whether a term is finite and below half a unit of the bin above the window.
    #[inline(always)]
    pub fn holds(&self, exponent: u32) -> bool {
        exponent < (32 * self.low + 44).min(2047)
    }

    /// The power of two that makes the unit of the window's highest bin 1.
    #[inline(always)]
    pub fn scale(&self) -> f64 {
        f64::from_bits(u64::from(2033 - 32 * self.low) << 52)
    }

    /// The slices of a scaled term that the window [`holds`](Self::holds).
    #[inline(always)]
    pub fn slices(term: f64) -> [i64; 3] {
        let [a, b, c] = Self::biased_slices(term);
        let slice = |biased: u64, magic: f64| biased.wrapping_sub(magic.to_bits()) as i64;
        [slice(a, MAGIC[0]), slice(b, MAGIC[1]), slice(c, MAGIC[2])]
    }

    /// The slices, each plus a constant that a loop can take off once for all its terms.
    #[inline(always)]
    pub fn biased_slices(mut rest: f64) -> [u64; 3] {
        let mut slice = |magic: f64| {
            let rounded = rest + magic;
            rest -= rounded - magic;
            rounded.to_bits()
        };
        [slice(MAGIC[0]), slice(MAGIC[1]), slice(MAGIC[2])]
    }

    /// Moves the window just far enough up for a finite term that it does not hold.
    #[inline(always)]
    pub fn make_room(&mut self, exponent: u32) {
        self.raise((exponent - 12) / 32);
    }

    /// Moves the window up, which drops the bins that leave it.
    #[inline(always)]
    pub fn raise(&mut self, low: u32) {
        self.counters = Self::shifted(self.counters, low - self.low);
        self.low = low;
    }

    /// The counters of a window that has moved up `by` bins.
    #[inline(always)]
    pub fn shifted<C: Copy + Default>([a, b, c]: [C; 3], by: u32) -> [C; 3] {
        let pick =
            |when: u32, counter: C, otherwise: C| if by == when { counter } else { otherwise };
        let none = C::default();
        [pick(0, a, none), pick(0, b, pick(1, a, none)), pick(0, c, pick(1, b, pick(2, a, none)))]
    }

    /// The bits of the result.
    #[inline(always)]
    pub fn finish(&self, codec: Codec) -> u64 {
        let [a, b, c] = self.counters;
        Self::finish_wide(codec, self.low, self.flags, [a.into(), b.into(), c.into()])
    }

    /// The bits of the result, from counters of fewer than 96 bits.
    #[inline(always)]
    pub fn finish_wide(codec: Codec, low: u32, flags: u32, counters: [i128; 3]) -> u64 {
        match codec {
            Codec(Operation::Sum, Type::F32) => round::<24, 8>(low, flags, counters),
            Codec(Operation::Sum, Type::F64) => round::<53, 11>(low, flags, counters),
            Codec(Operation::Sum, _) => counters[0] as u64,
            _ => codec.value_of(counters[0] as u64),
        }
    }
}

/// Rounds a window once, to nearest and ties to even, to a float with these field widths.
#[inline(always)]
fn round<const PRECISION: i32, const EXPONENT: i32>(
    low: u32,
    flags: u32,
    [a, b, c]: [i128; 3],
) -> u64 {
    let infinity = ((1 << EXPONENT) - 1) << (PRECISION - 1);
    let sign = 1 << (EXPONENT + PRECISION - 1);
    match flags {
        0 => {}
        ABOVE => return infinity,
        BELOW => return infinity | sign,
        _ => return infinity | 1 << (PRECISION - 2),
    }
    // The sum is `upper`·2^32 + `lower` units. If that needs more than 128 bits, `lower` is far
    // below the rounding position and only matters as not being zero.
    let (upper, lower) = ((a << 32) + b + (c >> 32), c & 0xffff_ffff);
    let mut unit = 32 * low as i32 - 1074;
    let total = if upper.unsigned_abs() >> 94 == 0 {
        upper << 32 | lower
    } else {
        unit += 32;
        upper | i128::from(lower != 0)
    };
    if total == 0 {
        return 0;
    }
    // The leading 63 bits, with the last set if any below them is.
    let zeros = total.unsigned_abs().leading_zeros();
    let aligned = total.unsigned_abs() << zeros;
    let bits = (aligned >> 65) as u64 | u64::from(aligned << 63 != 0);
    let bias = (1 << (EXPONENT - 1)) - 1;
    let exponent = unit + 127 - zeros as i32 + bias;
    let dropped = 63 - PRECISION + (1 - exponent).max(0);
    let magnitude = if exponent > 2 * bias {
        infinity
    } else if dropped > 63 {
        0
    } else {
        let kept = (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
        (((exponent - 1).max(0) as u64) << (PRECISION - 1)) + kept
    };
    if total < 0 { magnitude | sign } else { magnitude }
}
