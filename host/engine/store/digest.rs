//! A hash of a field's values and global positions that does not depend on its layout.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::{Element, FieldCell, Machine};
use crate::backend::comm::{Call, Merge};
use crate::error::Result;

/// A fingerprint of a field: the same for the same values, on any devices and ranks. All NaNs count
/// as one value. It prints as 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Digest(pub(crate) u64);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Merge for Digest {
    fn merge(&mut self, other: &Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// A bijection in which each bit of the result depends on all of the argument.
fn scramble(mut word: u64) -> u64 {
    word = (word ^ word >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    word = (word ^ word >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    word ^ word >> 32
}

/// A word that holds `len` bytes of floats of this size, with all bits set for each NaN.
fn with_one_nan(word: u64, float_size: Option<usize>, len: usize) -> u64 {
    let half = |shift: u32| match f32::from_bits((word >> shift) as u32).is_nan() {
        true if len == 4 => u64::MAX,
        true => u64::from(u32::MAX) << shift,
        false => 0,
    };
    match float_size {
        Some(8) if f64::from_bits(word).is_nan() => u64::MAX,
        Some(4) => word | half(0) | half(32),
        _ => word,
    }
}

impl Digest {
    /// The digest of consecutive elements, from the one at the C-order index `first` on. The digest
    /// of a whole is the sum of those of its parts.
    pub(crate) fn of_run(element: Element, first: u64, bytes: &[u8]) -> Self {
        let float_size = element.float_size();
        let of_value = |(index, value): (u64, &[u8])| {
            value.chunks(8).fold(scramble(!index), |hash, chunk| {
                let mut word = [0; 8];
                word[..chunk.len()].copy_from_slice(chunk);
                scramble(hash ^ with_one_nan(u64::from_le_bytes(word), float_size, chunk.len()))
            })
        };
        Self(
            (first..)
                .zip(bytes.chunks(element.width.size))
                .map(of_value)
                .fold(0, u64::wrapping_add),
        )
    }

    /// A collective call. The queued work must be done.
    pub(crate) fn of(machine: &Machine, field: &FieldCell, call: Call) -> Result<Self> {
        const RUN: usize = 4096;
        let (element, whole) = (field.element, field.partition.whole());
        let mut sum = [Self::default()];
        field.stored(machine)?.read(machine, &field.partition, &whole, |piece, bytes| {
            let (size, [_, rows, row]) = (element.width.size, piece.extents());
            let runs = bytes.par_chunks(row as usize * size).enumerate().flat_map(|(n, bytes)| {
                let [i, j] = [piece.lo[0] + n as i64 / rows, piece.lo[1] + n as i64 % rows];
                let first = ((i * whole.hi[1] + j) * whole.hi[2] + piece.lo[2]) as u64;
                let runs = bytes.par_chunks(RUN * size).enumerate();
                runs.map(move |(k, bytes)| Self::of_run(element, first + (k * RUN) as u64, bytes).0)
            });
            sum[0]
                .merge(&Self(machine.cpu.pool().install(|| runs.reduce(|| 0, u64::wrapping_add))));
            Ok(())
        })?;
        machine.comm.all_reduce(call, &mut sum)?;
        Ok(sum[0])
    }
}
