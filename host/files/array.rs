//! Boxes of C-ordered arrays, and the types of their elements.

use bytemuck::cast;
use kernweave_device::Number;
use kernweave_device::abi::Type;
use serde::{Deserialize, Serialize};

// Values go to disk as they lie in memory, under headers that say "little-endian".
const _: () = assert!(cfg!(target_endian = "little"));

/// The bytes that a reader or writer converts at a time.
pub(super) const CHUNK: usize = 1 << 16;

/// A box of an array. An array of fewer than three axes has leading axes of length 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    /// Of the whole array.
    pub(crate) shape: [u64; 3],
    pub(crate) start: [u64; 3],
    pub(crate) extent: [u64; 3],
}

impl Region {
    /// From one number an axis, for up to three axes.
    pub(crate) fn new(shape: &[u64], start: &[u64], extent: &[u64]) -> Self {
        Self { shape: padded(shape, 1), start: padded(start, 0), extent: padded(extent, 1) }
    }

    #[cfg(test)]
    pub(crate) fn whole(shape: &[u64]) -> Self {
        Self::new(shape, &[], shape)
    }

    pub(crate) fn points(&self) -> u64 {
        self.extent.iter().product()
    }

    /// Panics unless this is a region of `len` points inside an array of `shape`.
    #[track_caller]
    pub(crate) fn assert_fits(&self, shape: &[u64], len: usize) {
        let inside = (0..3).all(|axis| self.start[axis] + self.extent[axis] <= self.shape[axis]);
        assert!(self.shape == padded(shape, 1) && inside, "{self:?} is not inside {shape:?}");
        assert_eq!(self.points(), len as u64, "one value for each point of {self:?}");
    }

    /// The stretches of at most `most` points that are contiguous in the whole array, in ascending
    /// order: the position of the first point, and the length.
    pub(crate) fn runs(self, most: usize) -> impl Iterator<Item = (u64, usize)> {
        let [_, rows, cols] = self.shape;
        let (planes, lines, len) = match self.extent {
            _ if self.points() == 0 => (0, 0, 0),
            [_, m, n] if [m, n] == [rows, cols] => (1, 1, self.points()),
            [l, m, n] if n == cols => (l, 1, m * n),
            [l, m, n] => (l, m, n),
        };
        let [i, j, k] = self.start;
        let plane = move |i| (j..j + lines).map(move |j| (i * rows + j) * cols + k);
        (i..i + planes).flat_map(plane).flat_map(move |first| {
            let piece = move |done| (first + done, (most as u64).min(len - done) as usize);
            (0..len).step_by(most).map(piece)
        })
    }

    /// The same box of the transposed array.
    pub(super) fn transposed(self) -> Self {
        let flip = |[a, b, c]: [u64; 3]| [c, b, a];
        Self { shape: flip(self.shape), start: flip(self.start), extent: flip(self.extent) }
    }

    /// The index in the whole array of the region's point number `n`.
    pub(super) fn index(&self, n: u64) -> [u64; 3] {
        let [_, rows, cols] = self.extent;
        let local = [n / cols / rows, n / cols % rows, n % cols];
        std::array::from_fn(|axis| self.start[axis] + local[axis])
    }
}

/// `numbers`, after as many times `fill` as it takes to make three.
pub(super) fn padded(numbers: &[u64], fill: u64) -> [u64; 3] {
    assert!(numbers.len() <= 3, "at most three axes");
    let mut all = [fill; 3];
    all[3 - numbers.len()..].copy_from_slice(numbers);
    all
}

/// The bytes of an array whose points take `size` each, unless no file could hold that many.
pub(super) fn byte_len(shape: &[u64], size: usize) -> Option<u64> {
    // Empty axes count as 1 in the test, so that no product of some of the axes overflows later.
    let most = shape.iter().try_fold(size as u64, |bytes, &len| bytes.checked_mul(len.max(1)))?;
    (most < 1 << 62).then_some(if shape.contains(&0) { 0 } else { most })
}

/// A type of number, as NumPy spells it: a kind (`f`, `i`, `u` and others) and a size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dtype {
    pub(super) kind: u8,
    pub(super) size: usize,
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind {
            b'b' => write!(f, "bool"),
            b'U' => write!(f, "text"),
            kind => write!(f, "{}{}", kind as char, 8 * self.size),
        }
    }
}

/// A type that arrays on disk can hold.
pub(crate) trait Element: bytemuck::Pod {
    const DTYPE: Dtype;

    /// `None` if the value does not fit. Only float types round.
    fn from_float(value: f64) -> Option<Self>;
    fn from_integer(value: i128) -> Option<Self>;
    fn to_float(self) -> f64;
    /// `None` for a float type.
    fn to_integer(self) -> Option<i128>;
}

impl<T: Number> Element for T {
    const DTYPE: Dtype = {
        let kind = match T::TYPE {
            Type::F32 | Type::F64 => b'f',
            Type::I32 | Type::I64 => b'i',
            Type::U32 | Type::U64 => b'u',
        };
        Dtype { kind, size: size_of::<T>() }
    };

    fn from_float(value: f64) -> Option<Self> {
        match T::TYPE {
            Type::F32 => {
                Some(value as f32).filter(|y| y.is_finite() == value.is_finite()).map(cast)
            }
            Type::F64 => Some(cast(value)),
            _ => Self::from_integer((value.fract() == 0.0).then_some(value as i128)?),
        }
    }

    fn from_integer(value: i128) -> Option<Self> {
        match T::TYPE {
            Type::F32 => Some(cast(value as f32)),
            Type::F64 => Some(cast(value as f64)),
            Type::I32 => i32::try_from(value).ok().map(cast),
            Type::I64 => i64::try_from(value).ok().map(cast),
            Type::U32 => u32::try_from(value).ok().map(cast),
            Type::U64 => u64::try_from(value).ok().map(cast),
        }
    }

    fn to_float(self) -> f64 {
        match T::TYPE {
            Type::F32 => cast::<T, f32>(self).into(),
            Type::F64 => cast(self),
            _ => self.to_integer().expect("an integer type") as f64,
        }
    }

    fn to_integer(self) -> Option<i128> {
        match T::TYPE {
            Type::F32 | Type::F64 => None,
            Type::I32 => Some(cast::<T, i32>(self).into()),
            Type::I64 => Some(cast::<T, i64>(self).into()),
            Type::U32 => Some(cast::<T, u32>(self).into()),
            Type::U64 => Some(cast::<T, u64>(self).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::{cut_shapes, octants, positions, seeded};

    #[test]
    fn whole_planes_are_one_run() {
        let region = Region::new(&[9, 4, 5], &[2, 0, 0], &[3, 4, 5]);
        assert_eq!(region.runs(99).collect::<Vec<_>>(), [(40, 60)]);
    }

    #[test]
    fn a_value_that_does_not_fit_is_not_converted() {
        assert_eq!((f32::from_float(1e39), f32::from_float(0.1)), (None, Some(0.1)));
        assert_eq!([2.5, f64::NAN, 3e9, 7.0].map(i32::from_float), [None, None, None, Some(7)]);
        assert_eq!(u64::from_integer(-1), None);
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn runs_list_the_points_of_a_region_in_order((shape, cut) in cut_shapes(), most in 1..9usize) {
            for region in octants(shape, cut) {
                let points = region.runs(most).flat_map(|(first, len)| first..first + len as u64);
                prop_assert_eq!(points.map(|n| n as f64).collect::<Vec<_>>(), positions(&region));
            }
        }
    }
}
