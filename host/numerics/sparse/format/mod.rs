//! The storage formats, and the choice among them. `Row` in the device crate reads what these write.

mod banded;
mod csr;
#[cfg(feature = "cli")]
mod forecast;
mod sell;

use std::fmt;
use std::ops::Range;

use kernweave_device::Float;
use kernweave_device::abi::{self, LONG_ROW, MAX_BANDS};

use super::source::RowSource;
use super::survey::{Extent, Pattern, Piece};
use crate::api::maps::ghosts::{CHANGED, Numbering};
use crate::engine::store::LongRow;
use crate::error::{Error, Result};

/// How a [`Matrix`](crate::Matrix) is stored. Products have the same bits in all formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// The one in which a product moves the fewest bytes on a GPU.
    #[default]
    Auto,
    /// Whole diagonals without column numbers, for a matrix with at most 32 of them.
    Banded,
    /// Sliced ELL: 32 rows at a time, padded to their longest. A matrix with a row of more than
    /// 256 entries gets [`Csr`](Self::Csr) instead.
    Sell,
    /// Compressed sparse rows.
    Csr,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["auto", "banded", "sell", "csr"][*self as usize])
    }
}

impl Format {
    /// The format for a matrix whose shards have these extents, with values of `T`.
    pub(super) fn resolve<T: Float>(self, shards: &[Extent]) -> Result<Self> {
        let whole = shards.iter().fold(Extent::default(), Extent::merge);
        let (is_banded, has_long_rows) =
            (whole.offsets.is_some(), whole.longest_row > LONG_ROW as u64);
        let cost = |format: &Self| -> u64 {
            let bytes = shards.iter().map(|shard| format.lengths::<T>(shard).bytes::<T>());
            // In CSR neighbouring threads read far apart, and fetch sectors that they use in part.
            bytes.sum::<u64>() * if *format == Self::Csr { 3 } else { 2 }
        };
        match self {
            Self::Banded if !is_banded => Err(Error::Input(format!(
                "the banded format holds at most {MAX_BANDS} diagonals, within 2^31 of the main \
                 one, and this matrix has others or is rectangular; use the format auto, sell or csr"
            ))),
            _ if has_long_rows => Ok(Self::Csr),
            Self::Auto => {
                let usable = &[Self::Banded, Self::Sell, Self::Csr][usize::from(!is_banded)..];
                Ok(usable.iter().copied().min_by_key(cost).expect("CSR holds any matrix"))
            }
            chosen => Ok(chosen),
        }
    }

    pub(super) fn lengths<T: Float>(self, extent: &Extent) -> Lengths {
        self.scheme::<T>().lengths(extent)
    }

    pub(super) fn scheme<T: Float>(self) -> &'static dyn Scheme<T> {
        match self {
            Self::Banded => &banded::Banded,
            Self::Sell => &sell::Sell,
            Self::Csr => &csr::Csr,
            Self::Auto => unreachable!("a format is resolved before it is used"),
        }
    }
}

/// The lengths of a shard's arrays.
#[derive(Clone, Copy, Default)]
pub(super) struct Lengths {
    pub values: u64,
    pub columns: u64,
    pub starts: u64,
    /// The largest number among the starts.
    pub last_start: u64,
    /// The values from one band to the next.
    pub stride: u64,
}

impl Lengths {
    pub fn bytes<T>(self) -> u64 {
        self.values.saturating_mul(size_of::<T>() as u64).saturating_add(self.bytes_of_indices())
    }

    pub fn bytes_of_indices(self) -> u64 {
        self.columns.saturating_add(self.starts).saturating_mul(4)
    }
}

/// A piece's share of a shard's arrays: each is a list of runs, with the place of their first items.
#[derive(Default)]
pub(super) struct Arrays<T> {
    pub values: Vec<(u64, Vec<T>)>,
    pub columns: Vec<(u64, Vec<u32>)>,
    pub starts: Vec<(u64, Vec<u32>)>,
    pub long_rows: Vec<LongRow>,
}

/// The places of those runs.
#[derive(Default)]
pub(super) struct Places {
    pub values: Vec<Range<u64>>,
    pub columns: Vec<Range<u64>>,
    pub starts: Vec<Range<u64>>,
}

/// Where a shard's entries lie, and how it numbers their columns.
pub(super) struct Frame {
    pub pattern: Pattern,
    pub numbering: Numbering,
}

/// One way to lay rows out in arrays.
pub(super) trait Scheme<T>: Sync {
    fn tag(&self) -> abi::Format;

    fn lengths(&self, extent: &Extent) -> Lengths;

    /// Numbers the columns of a shard whose entries have the ascending columns `outside` it.
    fn number(&self, pattern: &Pattern, outside: &[u64]) -> Numbering {
        Numbering::new(pattern.columns.clone(), outside.iter().map(|&column| column..column + 1))
    }

    /// The words of the bands.
    fn bands(&self, _: &Frame, _outside: &[u64]) -> Vec<u64> {
        Vec::new()
    }

    fn lay_out(&self, frame: &Frame, piece: &Piece, source: &dyn RowSource) -> Arrays<T>;

    /// Where `lay_out` puts a piece.
    fn places(&self, frame: &Frame, piece: &Piece) -> Places;

    /// The reverse of `lay_out`: shows `visit` each slot row by row, padding included.
    fn walk(&self, frame: &Frame, piece: &Piece, arrays: &Arrays<T>, visit: &mut Visit<T>);
}

/// A place for a value.
#[derive(Clone, Copy)]
pub(super) struct Slot<T> {
    pub row: u64,
    pub column: u64,
    /// Its place among the shard's values.
    pub number: u64,
    pub value: T,
}

pub(super) type Visit<'a, T> = dyn FnMut(Slot<T>) + 'a;

fn padding<T: Float>() -> T {
    -T::ZERO
}

pub(super) fn is_padding<T: Float>(value: T) -> bool {
    value.to_f64().to_bits() == padding::<f64>().to_bits()
}

/// An entry as it is stored. Adding +0 turns −0, which marks padding, into +0.
#[inline]
fn stored<T: Float>(value: f64) -> T {
    T::of(value) + T::ZERO
}
