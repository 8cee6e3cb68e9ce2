//! The types of values in files, and conversions between those that are numbers.

use std::fmt;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use kernweave_device::Number;
use serde::{Deserialize, Serialize};

use crate::engine::store::{Element, Numeral};

/// A type as NumPy spells it: a kind (`f`, `i`, `u`, `V` for a struct, and others) and a size in
/// bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dtype {
    pub(super) kind: u8,
    pub(super) size: usize,
}

/// Holds a number of any [`Dtype`] without rounding it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Numeric {
    Float(f64),
    Integer(i128),
}

impl Dtype {
    pub(crate) const fn of<T: Number>() -> Self {
        use kernweave_device::abi::Type;
        let kind = match T::TYPE {
            Type::F32 | Type::F64 => b'f',
            Type::I32 | Type::I64 => b'i',
            Type::U32 | Type::U64 => b'u',
        };
        Self { kind, size: size_of::<T>() }
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self.kind, b'f' | b'i' | b'u' | b'b')
    }

    /// Whether values of this type can be read as `other`, as far as each fits.
    pub(super) fn converts_to(self, other: Self) -> bool {
        self == other || self.is_number() && other.is_number()
    }

    /// The number in `bytes`, for a type of number.
    #[inline]
    pub(super) fn decode(self, bytes: &[u8], big_endian: bool) -> Numeric {
        let bits = match *bytes {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => u64::from_le_bytes(bytes.try_into().expect("a number has 1, 2, 4 or 8 bytes")),
        };
        let unused = 64 - 8 * self.size;
        let bits = if big_endian { bits.swap_bytes() >> unused } else { bits };
        match (self.kind, self.size) {
            (b'f', 4) => Numeric::Float(f32::from_bits(bits as u32).into()),
            (b'f', _) => Numeric::Float(f64::from_bits(bits)),
            (b'i', _) => Numeric::Integer(((bits << unused) as i64 >> unused).into()),
            _ => Numeric::Integer(bits.into()),
        }
    }

    /// Puts a number into `bytes`, unless it does not fit. Only float types round.
    #[inline]
    pub(super) fn encode(self, number: Numeric, bytes: &mut [u8]) -> Option<()> {
        match (self.kind, self.size, number) {
            (b'f', 4, Numeric::Float(value)) => {
                let narrow = Some(value as f32).filter(|y| y.is_finite() == value.is_finite())?;
                bytes.copy_from_slice(bytes_of(&narrow));
            }
            (b'f', 4, Numeric::Integer(value)) => bytes.copy_from_slice(bytes_of(&(value as f32))),
            (b'f', ..) => bytes.copy_from_slice(bytes_of(&number.to_float())),
            _ => {
                let count = 1_i128 << (8 * self.size);
                let range = if self.kind == b'i' { -count / 2..count / 2 } else { 0..count };
                let value = number.to_integer().filter(|value| range.contains(value))?;
                bytes.copy_from_slice(&value.to_le_bytes()[..self.size]);
            }
        }
        Some(())
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            b'b' => write!(f, "bool"),
            b'S' | b'U' => write!(f, "text"),
            b'V' => write!(f, "structs of {} bytes", self.size),
            kind => write!(f, "{}{}", kind as char, 8 * self.size),
        }
    }
}

impl Numeric {
    /// `None` if it does not fit.
    #[inline]
    pub(crate) fn to<T: Number>(self) -> Option<T> {
        let mut value = T::zeroed();
        Dtype::of::<T>().encode(self, bytes_of_mut(&mut value)).map(|()| value)
    }

    pub(crate) fn to_float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Integer(value) => value as f64,
        }
    }

    fn to_integer(self) -> Option<i128> {
        match self {
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
            Self::Integer(value) => Some(value),
        }
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(value) => write!(f, "{value:e}"),
            Self::Integer(value) => write!(f, "{value}"),
        }
    }
}

/// What a file holds for one point or scalar: an array of components, which may have no axes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<u64>,
}

impl Item {
    pub(crate) fn of<T: Pod>() -> Self {
        const { assert!(size_of::<T>() > 0, "a file cannot hold a type of no bytes") };
        let element = Element::of::<T>();
        let shape = element.shape();
        let kind = match element.number() {
            Some((Numeral::Float, _)) => b'f',
            Some((Numeral::Signed, _)) => b'i',
            Some((Numeral::Unsigned, _)) => b'u',
            None => b'V',
        };
        let size = size_of::<T>() / shape.iter().product::<u64>() as usize;
        Self { dtype: Dtype { kind, size }, shape }
    }

    pub(super) fn components(&self) -> usize {
        self.shape.iter().product::<u64>() as usize
    }

    /// In bytes.
    pub(super) fn size(&self) -> usize {
        self.components() * self.dtype.size
    }

    /// Whether it is one number.
    pub(super) fn is_number(&self) -> bool {
        self.dtype.is_number() && self.shape.is_empty()
    }

    /// The shape of the array that has such an item at each point of `grid`.
    pub(super) fn array_shape(&self, grid: &[u64]) -> Vec<u64> {
        [grid, &self.shape].concat()
    }

    /// The index of the component that is number `n` in C order.
    pub(super) fn index(&self, n: usize) -> Vec<u64> {
        let after = |axis: usize| self.shape[axis + 1..].iter().product::<u64>();
        (0..self.shape.len()).map(|axis| n as u64 / after(axis) % self.shape[axis]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Numeric::{Float, Integer};
    use super::*;

    #[test]
    fn a_value_that_does_not_fit_is_not_converted() {
        assert_eq!([1e39, 0.1].map(|x| Float(x).to::<f32>()), [None, Some(0.1)]);
        let converted = [2.5, f64::NAN, 3e9, 7.0].map(|x| Float(x).to::<i32>());
        assert_eq!(converted, [None, None, None, Some(7)]);
        assert_eq!(Integer(-1).to::<u64>(), None);
        let fits = |kind, n| Dtype { kind, size: 1 }.encode(Integer(n), &mut [0]).is_some();
        assert_eq!([-129, -128, 127, 128].map(|n| fits(b'i', n)), [false, true, true, false]);
        assert_eq!([-1, 0, 255, 256].map(|n| fits(b'u', n)), [false, true, true, false]);
    }
}
