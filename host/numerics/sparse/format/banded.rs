//! Whole diagonals, one after the other, with no column numbers.

use std::ops::Range;

use kernweave_device::{Float, abi};

use super::{Arrays, CHANGED, Frame, Lengths, Places, Scheme, Slot, Visit, padding, stored};
use crate::api::maps::ghosts::Numbering;
use crate::numerics::sparse::source::RowSource;
use crate::numerics::sparse::survey::{Extent, Pattern, Piece};

/// The bytes of a GPU's memory transaction, on which each band starts.
const LINE: u64 = 128;

pub(super) struct Banded;

fn offsets(extent: &Extent) -> &[i64] {
    extent.offsets.as_deref().expect("the matrix is banded")
}

/// A band's ghosts, which lie on one side of the shard. It finds them by adding a constant, so it
/// takes all from the first column `outside` that it passes to the last.
fn span(rows: &Range<u64>, offset: i64, outside: &[u64]) -> Option<Range<u64>> {
    let before = |row: u64| outside.partition_point(|&it| it < row.saturating_add_signed(offset));
    let passed = &outside[before(rows.start)..before(rows.end)];
    Some(*passed.first()?..passed.last()? + 1)
}

/// An odd number of lines, so that the bands of a row do not compete for one cache set.
fn stride<T>(rows: u64) -> u64 {
    let line = LINE / size_of::<T>() as u64;
    (rows.div_ceil(line) | 1) * line
}

impl<T: Float> Scheme<T> for Banded {
    fn tag(&self) -> abi::Format {
        abi::Format::Banded
    }

    fn lengths(&self, extent: &Extent) -> Lengths {
        let stride = stride::<T>(extent.rows);
        Lengths { values: stride * offsets(extent).len() as u64, stride, ..Lengths::default() }
    }

    fn number(&self, Pattern { rows, extent, .. }: &Pattern, outside: &[u64]) -> Numbering {
        let spans = offsets(extent).iter().filter_map(|&offset| span(rows, offset, outside));
        Numbering::new(rows.clone(), spans)
    }

    fn bands(&self, Frame { pattern, numbering }: &Frame, outside: &[u64]) -> Vec<u64> {
        let word = |&offset: &i64| {
            let ghost = span(&pattern.rows, offset, outside).map(|span| span.start);
            let near = |ghost: u64| ghost.wrapping_sub(pattern.rows.start) as u32;
            let shift = ghost.map_or(0, |ghost| numbering.local(ghost).wrapping_sub(near(ghost)));
            u64::from(shift) << 32 | u64::from(offset as u32)
        };
        offsets(&pattern.extent).iter().map(word).collect()
    }

    fn lay_out(&self, frame: &Frame, piece: &Piece, source: &dyn RowSource) -> Arrays<T> {
        let places = Scheme::<T>::places(self, frame, piece).values.into_iter();
        let mut bands: Vec<_> =
            places.map(|at| (at.start, vec![padding(); (at.end - at.start) as usize])).collect();
        let offsets = offsets(&frame.pattern.extent);
        source.for_each_filled_row(piece.rows.clone(), &mut |row, columns, values| {
            let mut bands = offsets.iter().zip(&mut bands);
            for (&column, &value) in columns.iter().zip(values) {
                let offset = column.wrapping_sub(row) as i64;
                let (_, (_, band)) = bands.find(|band| *band.0 == offset).expect(CHANGED);
                band[(row - piece.rows.start) as usize] = stored(value);
            }
        });
        Arrays { values: bands, ..Arrays::default() }
    }

    fn places(&self, Frame { pattern, .. }: &Frame, Piece { rows, .. }: &Piece) -> Places {
        let values = (0..offsets(&pattern.extent).len() as u64).map(|band| {
            let start = band * stride::<T>(pattern.extent.rows) + rows.start - pattern.rows.start;
            start..start + rows.end - rows.start
        });
        Places { values: values.collect(), ..Places::default() }
    }

    fn walk(&self, frame: &Frame, piece: &Piece, arrays: &Arrays<T>, visit: &mut Visit<T>) {
        for (i, row) in piece.rows.clone().enumerate() {
            for (&offset, (first, band)) in
                offsets(&frame.pattern.extent).iter().zip(&arrays.values)
            {
                let column = row.wrapping_add_signed(offset);
                visit(Slot { row, column, number: first + i as u64, value: band[i] });
            }
        }
    }
}
