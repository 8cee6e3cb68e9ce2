//! What the command line says of a matrix's storage before it is built.

use kernweave_device::Float;

use super::Format;
use crate::numerics::sparse::assemble::MOST_ROWS;
use crate::numerics::sparse::source::RowSource;
use crate::numerics::sparse::survey::{Bounds, Extent, Survey};

impl Format {
    /// The format that a matrix on one shard would get, if it can be stored there.
    pub(crate) fn chosen_for(source: &dyn RowSource, rows: u64) -> Option<Self> {
        let survey =
            || Survey::of::<f64>(source, 0..rows, 0..rows, Bounds { columns: rows, base: 1 }).ok();
        let survey = (1..MOST_ROWS).contains(&rows).then(survey)??;
        Self::Auto.resolve::<f64>(&[survey.pattern.extent]).ok()
    }

    /// The bytes of a shard whose rows all have `len` entries, on as many diagonals.
    pub(crate) fn bytes_of_even_rows<T: Float>(self, rows: u64, len: u64) -> u64 {
        let (entries, offsets) = (rows * len, Some((0..len as i64).collect()));
        let extent = Extent { rows, entries, slots: entries, longest_row: len, offsets };
        let format = if self == Self::Auto { Self::Banded } else { self };
        format.lengths::<T>(&extent).bytes::<T>()
    }
}
